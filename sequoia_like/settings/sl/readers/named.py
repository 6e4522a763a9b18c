"""The data sets that have a name."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np

from sequoia_like.core.errors import UserError
from sequoia_like.settings.sl.data import LabelledData
from sequoia_like.settings.sl.readers.idx import load_idx_folder, read_idx


def _fixed_split(x: np.ndarray, y: np.ndarray, stratify: bool) -> list[np.ndarray]:
    """Like a published test set, this one does not change with the run's seed."""
    from sklearn.model_selection import train_test_split

    return train_test_split(x, y, test_size=0.2, random_state=0, stratify=y if stratify else None)


def _digits(data_dir: Path) -> LabelledData:
    from sklearn.datasets import load_digits

    digits = load_digits()
    x_train, x_test, y_train, y_test = _fixed_split(
        digits.images.astype(np.uint8), digits.target, stratify=True
    )
    return LabelledData.from_arrays(x_train, y_train, x_test, y_test, pixel_max=16)


def _diabetes(data_dir: Path) -> LabelledData:
    from sklearn.datasets import load_diabetes

    # scikit-learn's own scaling has seen the test rows.
    x, y = load_diabetes(return_X_y=True, scaled=False)
    x_train, x_test, y_train, y_test = _fixed_split(x, y, stratify=False)
    mean, std = x_train.mean(axis=0), x_train.std(axis=0)
    return LabelledData.from_arrays((x_train - mean) / std, y_train, (x_test - mean) / std, y_test)


def _download(files: dict[str, tuple[str, list[str]]], folder: Path) -> None:
    """`files` maps a name to its MD5 sum and its addresses. Only a whole file gets its name."""
    from torchvision.datasets.utils import check_integrity, download_url

    for name, (md5, urls) in files.items():
        cause, partial_name = "", f".{name}.{os.getpid()}.partial"
        for url in urls:
            if check_integrity(folder / name, md5):
                break
            try:
                download_url(url, folder, partial_name, md5)
                (folder / partial_name).replace(folder / name)
            except (OSError, RuntimeError, HTTPException) as error:
                cause = " ".join(str(error).split())
            finally:
                if (folder / partial_name).exists():
                    (folder / partial_name).unlink()
        if not check_integrity(folder / name, md5):
            raise UserError(
                f"Cannot download {urls[0]} ({cause}). Put {', '.join(files)} in {folder}."
            )


def _mnist_like(class_name: str, data_dir: Path) -> LabelledData:
    from torchvision import datasets

    # torchvision's own loader unpacks in place, and trusts a file that was cut short.
    source, folder = getattr(datasets, class_name), data_dir / class_name / "raw"
    try:
        return load_idx_folder(folder)
    except (UserError, FileNotFoundError):
        files = {
            name: (md5, [mirror + name for mirror in source.mirrors])
            for name, md5 in source.resources
        }
    _download(files, folder)
    x_train, y_train, x_test, y_test = (read_idx(folder / name) for name in files)
    return LabelledData.from_arrays(x_train, y_train, x_test, y_test)


def _cifar(class_name: str, data_dir: Path) -> LabelledData:
    from torchvision import datasets

    source: Any = getattr(datasets, class_name)

    def read(root: Path) -> LabelledData:
        train, test = source(root, train=True), source(root, train=False)
        return LabelledData.from_arrays(train.data, train.targets, test.data, test.targets)

    try:
        return read(data_dir)
    except RuntimeError:
        _download({source.filename: (source.tgz_md5, [source.url])}, data_dir)
    with tempfile.TemporaryDirectory() as scratch:
        root = data_dir if os.access(data_dir, os.W_OK) else Path(scratch)
        datasets.utils.extract_archive(data_dir / source.filename, root)
        return read(root)


NAMED: dict[str, Callable[[Path], LabelledData]] = {
    "digits": _digits,
    "diabetes": _diabetes,
    "mnist": partial(_mnist_like, "MNIST"),
    "fashion_mnist": partial(_mnist_like, "FashionMNIST"),
    "kmnist": partial(_mnist_like, "KMNIST"),
    "cifar10": partial(_cifar, "CIFAR10"),
    "cifar100": partial(_cifar, "CIFAR100"),
}
