import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, IterableDataset, TensorDataset
from torchvision import datasets
from torchvision.transforms import v2

from sequoia_like import Config, UserError
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.settings import SETTINGS
from sequoia_like.settings.sl.readers.samples import StreamedInputs
from tests.support.data import blobs, images, loaded, tiny, write_idx_folder
from tests.support.spies import same_model, spy_on, trained

NAMES = ("x_train", "y_train", "x_test", "y_test")


def test_npz_with_a_split_or_with_tasks(tmp_path):
    np.savez(tmp_path / "split.npz", **dict(zip(NAMES, blobs(["a", "b", "c", "d"]), strict=True)))
    assert trained(tiny("traditional_sl", dataset=tmp_path / "split.npz")).results.objective == 1
    x, y, *_ = blobs(train=40)
    np.savez_compressed(tmp_path / "whole.npz", X=x, y=y.astype(float), task=np.where(y == 0, 9, 5))
    results = trained(
        tiny(
            "multi_task_sl",
            dataset=tmp_path / "whole.npz",
            target_type="classification",
            test_fraction=0.25,
        )
    ).results
    assert [(task["name"], task["classes"], task["scored_samples"]) for task in results.tasks] == [
        (5, [1, 2, 3], 30),
        (9, [0], 10),
    ]
    assert results.objective == 1


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (
            {"x_test": np.full((36, 6), np.inf)},
            {},
            "data.npz, x_test has a NaN or infinite value in row 0",
        ),
        ({"y_train": np.zeros(3, int)}, {}, "data.npz, y_train has 3 rows"),
        ({"y_train": np.array([None] * 96)}, {}, "the array y_train"),
        ({"labels": 1}, {}, "It needs x, y"),
        ({"task_train": np.zeros(96, int)}, {}, "Only one of"),
        ({}, {"memory_limit_gb": 1e-6}, "memory_limit_gb"),
        ({}, {"test_fraction": 0.5}, "test_fraction has no effect"),
        ({}, {"target": "y"}, "target has no effect"),
    ],
)
def test_a_faulty_npz_is_explained(tmp_path, change, options, cause):
    np.savez(tmp_path / "data.npz", **dict(zip(NAMES, blobs(), strict=True)) | change)
    with pytest.raises(UserError, match=cause):
        loaded(tmp_path / "data.npz", **options)
    (tmp_path / "data.npz").write_bytes((tmp_path / "data.npz").read_bytes()[:-30])
    with pytest.raises(UserError, match="cut short"):
        loaded(tmp_path / "data.npz")


SHADES = {"black": 10, "dark": 90, "light": 170, "white": 250}


def write_images(root, count=10):
    """Each class is one shade, in mixed sizes, modes and formats."""
    forms = [
        ("RGB", (8, 6), "png"),
        ("L", (16, 12), "JPG"),
        ("RGBA", (8, 6), "png"),
        ("I;16", (4, 3), "png"),
        ("CMYK", (8, 6), "tiff"),
    ]
    for label, shade in SHADES.items():
        (root / label / ".ipynb_checkpoints").mkdir(parents=True)
        for junk in (".DS_Store", "._0.png", "Thumbs.db"):
            (root / label / junk).write_text("junk")
        for number in range(count):
            mode, size, suffix = forms[number % len(forms)]
            value = shade + number // 5
            image = (
                Image.new(mode, size, value * 257)
                if mode == "I;16"
                else Image.new("L", size, value).convert(mode)
            )
            image.save(root / label / f"{number}.{suffix}")
    return root


def test_an_image_folder_with_mixed_files(tmp_path):
    data = loaded(write_images(tmp_path))
    assert (
        data.train.x.shape == (32, 3, 6, 8)
        and data.pixel_max == 255 * 257
        and len(data.test.y) == 8
    )
    assert (
        np.abs(
            data.train.x.flatten(1).numpy() / 257
            - np.array([[SHADES[label]] for label in data.train.y])
        ).max()
        <= 2
    )
    assert loaded(tmp_path, image_size=5).train.x.shape[1:] == (3, 5, 5)
    setting = tiny("multi_task_sl", dataset=tmp_path, image_size=1)
    assert trained(setting, max_epochs=40).results.objective == 1


def test_train_and_test_folders_and_stray_files(tmp_path):
    write_images(tmp_path / "Train"), write_images(tmp_path / "test", count=1)
    (tmp_path / "test/dark/notes.txt").write_text("x")
    with pytest.warns(SequoiaWarning, match=r"Skipping 1 file .*notes\.txt"):
        data = loaded(tmp_path)
    assert (len(data.train.y), data.test.y.tolist()) == (40, list(SHADES))


def test_photographs_are_turned_upright_and_numbered_classes_sort_as_numbers(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for label in ("10", "9"):
        (tmp_path / label).mkdir()
        for number in range(3):
            Image.fromarray(np.repeat([[0] * 8 + [255] * 8], 8, 0).astype(np.uint8)).save(
                tmp_path / label / f"{number}.jpg", exif=exif
            )
    data = loaded(tmp_path)
    assert (
        data.train.x.shape[1:] == (1, 16, 8)
        and data.train.x[0, 0, 0].max() < 9 < data.train.x[0, 0, -1].min()
    )
    assert np.unique(data.train.y).tolist() == [9, 10]


@pytest.mark.parametrize("options", [{}, {"memory_limit_gb": 1e-9, "num_workers": 2}])
@pytest.mark.parametrize("kept", [0, 50])
def test_a_truncated_image_is_named_before_training(tmp_path, options, kept):
    path = write_images(tmp_path) / "light/5.png"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match=r"^Cannot read the image .*light/5\.png"):
        loaded(tmp_path, **options)


def test_the_wrong_level_of_folders_is_not_taken_for_the_classes(tmp_path):
    write_images(tmp_path / "first")
    for _ in range(2):
        with pytest.raises(UserError, match="Give the folder of class folders"):
            loaded(tmp_path)
        write_images(tmp_path / str(len(list(tmp_path.iterdir()))))


def test_a_drawing_on_a_transparent_ground_stays_visible(tmp_path):
    drawing = Image.new("RGBA", (2, 1))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    assert loaded(ConcatDataset([[(drawing, 0), (drawing, 1)] * 3])).train.x[0, 0].tolist() == [
        [0, 255]
    ]
    with pytest.raises(UserError, match="32-bit"):
        loaded(ConcatDataset([[(Image.new("F", (2, 1)), 0)]]))


@pytest.mark.parametrize("names", [["day2", "day10"], [20240102.0, 20240103.0]])
def test_tasks_keep_their_natural_order(names):
    x, y, *_ = blobs()
    results = spy_on(tiny("incremental_sl", dataset=(x, y, names[::-1] * 48))).results
    assert [task["name"] for task in results.tasks] == names
    with pytest.raises(UserError, match="only one class"):
        spy_on(tiny("incremental_sl", dataset=(x, 0 * y)))


def test_an_empty_class_folder_is_refused(tmp_path):
    (write_images(tmp_path) / "grey").mkdir()
    with pytest.raises(UserError, match="grey has no images"):
        loaded(tmp_path)


def test_streaming_gives_the_same_run_with_any_number_of_workers(tmp_path):
    def run(**options):
        setting = tiny("incremental_sl", dataset=tmp_path, **options)
        return trained(
            setting, "er", Config(eval_every=3), max_epochs=2, encoder=torch.nn.Dropout()
        )

    assert isinstance(loaded(write_images(tmp_path), memory_limit_gb=1e-9).train.x, StreamedInputs)
    in_memory = run()
    for workers in (0, 2):
        streamed = run(memory_limit_gb=1e-9, num_workers=workers)
        assert same_model(in_memory, streamed) and streamed.results.curve == in_memory.results.curve


def tensor_datasets():
    x_train, y_train, x_test, y_test = map(torch.tensor, blobs())
    return TensorDataset(x_train, y_train), TensorDataset(x_test, y_test)


class Iterated(IterableDataset):
    def __iter__(self):
        return zip(*blobs(["a", "b", "c", "d"])[:2], strict=True)


def test_torch_datasets_equal_their_arrays():
    from_arrays = trained(tiny("incremental_sl"))
    for dataset in (tensor_datasets(), tensor_datasets, f"{__name__}:tensor_datasets"):
        assert same_model(from_arrays, trained(tiny("incremental_sl", dataset=dataset)))
    assert trained(tiny("traditional_sl", dataset=Iterated())).results.objective == 1


def test_a_torchvision_dataset_of_pictures_and_one_with_a_random_transform(tmp_path):
    write_idx_folder(tmp_path / "MNIST/raw", images())
    data = loaded([datasets.MNIST(tmp_path, train=flag) for flag in (True, False)])
    assert np.array_equal(data.train.x, images()[0]) and np.array_equal(data.test.y, images()[3])
    with pytest.raises(UserError, match="is random"):
        loaded(datasets.MNIST(tmp_path, transform=v2.RandomHorizontalFlip(0.01)))


def test_a_faulty_dataset_is_explained():
    x = torch.zeros(300, 2).index_fill(0, torch.tensor([280]), torch.nan)
    with pytest.raises(UserError, match="NaN or infinite value in row 280"):
        loaded(TensorDataset(x, torch.zeros(300).long()))
    with pytest.raises(UserError, match="must be"):
        loaded(TensorDataset(x))


def test_continuum_datasets_and_its_catalogue(tmp_path):
    from continuum.datasets import InMemoryDataset

    x_train, y_train, x_test, y_test = arrays = images(side=28)
    write_idx_folder(tmp_path / "MNIST/raw", arrays)
    expected = trained(tiny("incremental_sl", dataset=arrays), max_epochs=1)
    pair = InMemoryDataset(x_train[:, 0], y_train), InMemoryDataset(x_test[:, 0], y_test)
    for dataset in (pair, "continuum/MNIST"):
        assert same_model(
            expected,
            trained(
                tiny("incremental_sl", dataset=dataset),
                config=Config(data_dir=tmp_path),
                max_epochs=1,
            ),
        )
    with pytest.raises(UserError, match="Did you mean 'CIFAR100'"):
        loaded("continuum/CIFAR1000", tmp_path)


def test_continuum_image_paths(tmp_path):
    from continuum.datasets import InMemoryDataset
    from continuum.tasks import TaskType

    paths = sorted(write_images(tmp_path).glob("*/[0-9]*"))
    dataset = InMemoryDataset(
        np.array(list(map(str, paths))), np.arange(40) // 10, data_type=TaskType.IMAGE_PATH
    )
    assert torch.equal(loaded(dataset).train.x, loaded(tmp_path).train.x)


@pytest.mark.parametrize("from_files", [False, True])
def test_continuum_bounding_boxes_are_clamped_as_it_clamps_them(tmp_path, from_files):
    from continuum.datasets import InMemoryDataset
    from continuum.tasks import TaskType

    x, y = images(channels=3)[0].transpose(0, 2, 3, 1), images()[1]
    dataset = InMemoryDataset(x, y)
    if from_files:
        paths = [str(tmp_path / f"{number}.png") for number in range(len(x))]
        for image, path in zip(x, paths, strict=True):
            Image.fromarray(image).save(path)
        dataset = InMemoryDataset(np.array(paths), y, data_type=TaskType.IMAGE_PATH)
    dataset.bounding_boxes = np.array([[-3, 2, 5, 20]] * len(x))
    ours = loaded((dataset, dataset)).train.x
    assert np.array_equal(ours, x[:, 2:, :5].transpose(0, 3, 1, 2))
    assert torch.equal(ours[0] / 255, dataset.to_taskset()[0][0])


def test_continuum_ctrl_streams(tmp_path, monkeypatch):
    from continuum.datasets import InMemoryDataset, ctrl

    def small(data_path, train, download):
        x = np.full((20 if train else 10, 32, 32, 3), train, np.uint8)
        return InMemoryDataset(x, np.arange(len(x)) % 10)

    for name in ("MNIST", "DTD", "FashionMNIST", "SVHN", "CIFAR10"):
        monkeypatch.setattr(ctrl, name, small)
    data = loaded("continuum/CTRLminus", tmp_path)
    assert (data.train.x.unique().tolist(), data.test.x.unique().tolist()) == ([1], [0])
    assert np.unique(data.test.tasks, return_counts=True)[1].tolist() == [10] * 6


def test_a_continuum_dataset_without_a_split_is_not_tested_on_its_training_set(tmp_path):
    for number, image in enumerate(images()[0]):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        Image.fromarray(image[0]).save(tmp_path / f"{number % 2}/{number}.png")
    data = loaded("continuum/ImageFolderDataset", tmp_path)
    assert (len(data.train.y), len(data.test.y)) == (38, 10)


def test_continuum_scenarios_keep_their_tasks_labels_and_transformations():
    from continuum import ClassIncremental, Rotations
    from continuum.datasets import InMemoryDataset

    x_train, y_train, x_test, y_test = images()
    parts = InMemoryDataset(x_train[:, 0], y_train), InMemoryDataset(x_test[:, 0], y_test)
    makers = [
        lambda part: ClassIncremental(part, increment=[3, 1], class_order=[2, 0, 3, 1]),
        lambda part: Rotations(part, list_degrees=[0, 90], shared_label_space=True),
    ]
    for make in makers:
        scenarios = [make(part) for part in parts]
        spy = spy_on(SETTINGS["incremental_sl"](dataset=scenarios, val_fraction=0))
        for fit, task_set in zip(spy.fits, scenarios[0], strict=True):
            ours = {
                (tuple(x.flatten().tolist()), y.item())
                for x, y in zip(fit.observations.x, fit.rewards.y, strict=True)
            }
            assert ours == {
                (tuple(x.flatten().tolist()), y)
                for x, y, _ in map(task_set.__getitem__, range(len(task_set)))
            }
