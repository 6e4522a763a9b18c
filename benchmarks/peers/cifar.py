"""The images and the shortened protocols that both sides of a CIFAR comparison are given."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

# Training images, their labels, test images and their labels. Images are bytes, channels last.
Data = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# For each score, its value in percent after each task.
Scores = dict[str, list[float]]
CLASS_ORDER_SEED = 1993


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rate: float
    milestones: tuple[int, ...] = ()
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Protocol:
    # The number of new classes in each task.
    increments: tuple[int, ...]
    # Images of each class.
    train_images: int
    test_images: int
    batch_size: int
    buffer_size: int
    schedule: Schedule
    first_schedule: Schedule | None = None
    augment: bool = True
    # For Mammoth: its ResNet-18 with 20 filters in place of 64.
    slim: bool = False
    # For PyCIL: a fixed number of exemplars for each class, in place of buffer_size.
    rows_per_class: int | None = None


def _classes(split: Path, count: int | None) -> list[Path]:
    found = sorted(path for path in split.glob("*") if path.is_dir())
    if len(found) < (count or 1):
        raise SystemExit(f"{split} has only {len(found)} folders of classes.")
    return found[:count]


def images_in_each(folder: Path, nb_classes: int) -> tuple[int, int]:
    """How many training and test images each of the first classes has, at the least."""
    splits = (_classes(folder / split, nb_classes) for split in ("train", "test"))
    train, test = (min(len(list(path.iterdir())) for path in classes) for classes in splits)
    return train, test


@cache
def load(folder: Path, train_images: int, test_images: int, nb_classes: int | None = None) -> Data:
    """The first images of the first classes, by file name."""
    arrays = []
    for split, count in (("train", train_images), ("test", test_images)):
        classes = _classes(folder / split, nb_classes)
        files = [file for path in classes for file in sorted(path.iterdir())[:count]]
        if len(files) != count * len(classes):
            raise SystemExit(f"{folder / split} has a class with fewer than {count} images.")
        arrays.append(np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files]))
        arrays.append(np.arange(len(classes)).repeat(count))
    return tuple(arrays)


@cache
def synthetic(train_images: int, test_images: int, nb_classes: int) -> Data:
    """Each class is a coarse pattern under noise, and is still itself after a crop and a flip."""
    random, arrays = np.random.default_rng(0), []
    half = random.normal(128, 24, (nb_classes, 4, 2, 3))
    patterns = np.concatenate([half, half[:, :, ::-1]], 2)
    for count in (train_images, test_images):
        labels = np.arange(nb_classes).repeat(count)
        coarse = random.normal(patterns[labels], 24).astype(np.int16).repeat(8, 1).repeat(8, 2)
        images = coarse + random.integers(-32, 33, coarse.shape, np.int16)
        arrays += [images.clip(0, 255).astype(np.uint8), labels]
    return tuple(arrays)


def channels_first(data: Data) -> Data:
    x_train, y_train, x_test, y_test = data
    return x_train.transpose(0, 3, 1, 2), y_train, x_test.transpose(0, 3, 1, 2), y_test
