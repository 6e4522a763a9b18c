"""From the `dataset` option to data in memory."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.settings.sl.data import LabelledData
from sequoia_like.settings.sl.idx import load_idx_folder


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


def _from_torchvision(class_name: str, data_dir: Path) -> LabelledData:
    from torchvision import datasets

    make = getattr(datasets, class_name)
    try:
        train, test = (make(data_dir, train=part, download=True) for part in (True, False))
    except (OSError, RuntimeError) as error:
        if hasattr(make, "resources"):
            files, folder = [name for name, _ in make.resources], data_dir / class_name / "raw"
        else:
            files, folder = [make.filename], data_dir
        cause = " ".join(str(error).split())
        raise UserError(
            f"Cannot get {class_name} ({cause}). Put {', '.join(files)} in {folder}."
        ) from error
    return LabelledData.from_arrays(train.data, train.targets, test.data, test.targets)


DATASETS: dict[str, Callable[[Path], LabelledData]] = {
    "digits": _digits,
    "diabetes": _diabetes,
    "mnist": partial(_from_torchvision, "MNIST"),
    "fashion_mnist": partial(_from_torchvision, "FashionMNIST"),
    "kmnist": partial(_from_torchvision, "KMNIST"),
    "cifar10": partial(_from_torchvision, "CIFAR10"),
    "cifar100": partial(_from_torchvision, "CIFAR100"),
}


def load_dataset(dataset: Any, data_dir: Path) -> LabelledData:
    if isinstance(dataset, str) and dataset in DATASETS:
        return DATASETS[dataset](data_dir)
    if isinstance(dataset, str | os.PathLike):
        path = Path(dataset).expanduser()
        if path.is_dir():
            return load_idx_folder(path)
        if path.exists():
            raise UserError(
                f"The dataset {path} is a file. Give the folder that holds the IDX files."
            )
        raise UserError(
            f"The dataset {str(dataset)!r} is neither a folder nor a built-in name. "
            f"{suggest(dataset, DATASETS)}"
        )
    if isinstance(dataset, tuple | list) and len(dataset) == 4:
        return LabelledData.from_arrays(*dataset)
    raise UserError("dataset must be a name, a folder, or (x_train, y_train, x_test, y_test).")
