import gzip
import pickle

import numpy as np
import pytest
import torch
from torchvision import datasets

from sequoia_like import UserError
from tests.support.data import blobs, images, loaded, write_idx_folder


def assert_holds(data, arrays):
    assert data.train.x.dtype == torch.uint8 and data.pixel_max == 255
    for got, expected in zip(
        (data.train.x, data.train.y, data.test.x, data.test.y), arrays, strict=True
    ):
        assert np.array_equal(got, expected)


def test_the_bundled_sets(tmp_path):
    digits, diabetes = loaded("digits", tmp_path), loaded("diabetes", tmp_path)
    assert (digits.train.x.shape, len(digits.test.x), digits.train.x.max()) == (
        (1437, 1, 8, 8),
        360,
        digits.pixel_max,
    )
    assert diabetes.is_regression and diabetes.train.y.max() > 300
    # Scaled by the training rows alone.
    assert diabetes.train.x.mean(0).abs().max() < 1e-5 < diabetes.test.x.mean(0).abs().min()


@pytest.mark.parametrize("zipped", [False, True])
def test_idx_folders(tmp_path, zipped):
    assert_holds(loaded(write_idx_folder(tmp_path, images(), zipped), tmp_path), images())


def test_idx_folders_as_downloads_leave_them(tmp_path):
    write_idx_folder(tmp_path, images())
    (tmp_path / "train-images-idx3-ubyte").rename(tmp_path / "train-images.idx3-ubyte")
    (tmp_path / "t10k-images-idx3-ubyte").rename(tmp_path / "emnist-test-images-idx3-ubyte.gz")
    labels = tmp_path / "train-labels-idx1-ubyte"
    labels.with_suffix(".gz").write_bytes(gzip.compress(labels.read_bytes()))
    (tmp_path / "._train-labels-idx1-ubyte").write_bytes(b"resource fork")
    assert_holds(loaded(str(tmp_path), tmp_path), images())


@pytest.mark.parametrize(
    ("zipped", "damage", "cause"),
    [
        (False, lambda path: path.write_bytes(path.read_bytes()[:-1]), "t10k-labels.* cut short"),
        (False, lambda path: path.write_bytes(path.read_bytes()[:6]), "t10k-labels.* cut short"),
        (True, lambda path: path.write_bytes(path.read_bytes()[:-9]), "Cannot read .*t10k-labels"),
        (False, lambda path: path.write_text("<html>"), "not an IDX file"),
        (False, lambda path: path.unlink(), "has no t10k-labels"),
        (False, lambda path: path.write_bytes(b"\0\0\x08\x01\0\0\0\x01\0"), "y_test has 1 rows"),
        (
            False,
            lambda path: path.with_suffix(".gz").write_bytes(path.read_bytes()[:-1] + b"9"),
            "differ",
        ),
    ],
)
def test_damaged_idx_folders_are_explained(tmp_path, zipped, damage, cause):
    damage(next(write_idx_folder(tmp_path, images(), zipped).glob("t10k-labels*")))
    with pytest.raises(UserError, match=cause):
        loaded(tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("name", "folder"),
    [("mnist", "MNIST"), ("fashion_mnist", "FashionMNIST"), ("kmnist", "KMNIST")],
)
def test_torchvision_reads_the_mnist_family(tmp_path, name, folder):
    write_idx_folder(tmp_path / folder / "raw", images())
    assert_holds(loaded(name, tmp_path), images())


@pytest.mark.parametrize(("name", "key"), [("cifar10", "labels"), ("cifar100", "fine_labels")])
def test_torchvision_reads_cifar(tmp_path, monkeypatch, name, key):
    arrays, source = images(side=32, channels=3), getattr(datasets, name.upper())
    folder = tmp_path / source.base_folder
    folder.mkdir()
    for file, x, y in (("train", *arrays[:2]), ("test", *arrays[2:])):
        (folder / file).write_bytes(pickle.dumps({"data": x.reshape(len(x), -1), key: y.tolist()}))
        # Small stand-in files, in the real format, have no published checksum.
        monkeypatch.setattr(source, f"{file}_list", [[file, None]])
    (folder / "meta").write_bytes(pickle.dumps({"names": list("abcd")}))
    monkeypatch.setattr(source, "meta", {"filename": "meta", "key": "names", "md5": None})
    assert_holds(loaded(name, tmp_path), arrays)


def test_a_failed_download_says_where_the_files_go(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.KMNIST, "mirrors", [(tmp_path / "no-mirror").as_uri() + "/"])
    with pytest.raises(UserError, match=r"Put train-images-idx3-ubyte\.gz.* in .*KMNIST/raw"):
        loaded("kmnist", tmp_path)


def test_arrays_in_any_usual_form(tmp_path):
    x_train, y_train, x_test, y_test = arrays = images(channels=3)
    channels_last = [x.transpose(0, 2, 3, 1) for x in (x_train, x_test)]
    given = (
        torch.tensor(channels_last[0]),
        y_train.tolist(),
        channels_last[1],
        y_test[:, None].astype(object),
    )
    assert_holds(loaded(given, tmp_path), arrays)


def with_value(array, row, value):
    array = array.astype(float if isinstance(value, float) else object)
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("index", "change", "cause"),
    [
        (0, lambda x: with_value(x, 5, np.nan), "x_train has a NaN or infinite value in row 5"),
        (2, lambda x: with_value(x, 1, 1e300), "x_test has a NaN or infinite value in row 1"),
        (2, lambda x: x[:, :3], "shape"),
        (2, lambda x: x[:0], "x_test holds no samples"),
        (0, lambda x: with_value(x, 0, "red"), "must hold numbers"),
        (1, lambda y: y[1:], "y_train has 95 rows, but x_train has 96"),
        (1, lambda y: with_value(y, 2, None), "no label in row 2"),
        (1, lambda y: np.eye(4, dtype=int)[y], "one-hot"),
        (3, lambda y: y.astype(float), "Only one of"),
    ],
)
def test_bad_arrays_are_named(tmp_path, index, change, cause):
    arrays = list(blobs())
    arrays[index] = change(arrays[index])
    with pytest.raises(UserError, match=cause):
        loaded(arrays, tmp_path)


def test_an_unknown_name_gets_the_nearest(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'fashion_mnist'"):
        loaded("fashion-mnist", tmp_path)
