"""Small data sets and settings."""

import gzip
import struct

import numpy as np

from sequoia_like.settings import SETTINGS
from sequoia_like.settings.sl.datasets import load_dataset

SL_NAMES = [name for name in SETTINGS if name.endswith("_sl")]
RL_NAMES = [name for name in SETTINGS if name.endswith("_rl")]


def blobs(labels=range(4), train=24, test=9, features=6, seed=0):
    """Well separated classes, sorted by class."""
    rng, labels = np.random.default_rng(seed), list(labels)
    centres = 3 * rng.normal(size=(len(labels), features))

    def part(count):
        x = np.repeat(centres, count, 0) + 0.3 * rng.normal(size=(len(labels) * count, features))
        return x, np.repeat(labels, count)

    return *part(train), *part(test)


def lines(train=48, test=12):
    """Regression, with targets far from [-1, 1]."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(train + test, 6))
    y = 100 + 10 * x @ rng.normal(size=6)
    return x[:train], y[:train], x[train:], y[train:]


def tagged(classes=6, train=20, test=7):
    """A sample's features are its class, its number, and 1 if it is a test sample."""

    def part(count, is_test):
        y = np.repeat(np.arange(classes), count)
        return np.stack([y, np.arange(len(y)), np.full(len(y), is_test)], 1), y

    return *part(train, 0), *part(test, 1)


def images(side=8, channels=1, classes=4, train=12, test=3):
    rng = np.random.default_rng(0)

    def part(count):
        x = rng.integers(256, size=(classes * count, channels, side, side), dtype=np.uint8)
        return x, np.repeat(np.arange(classes), count)

    return *part(train), *part(test)


def tiny(name, **options):
    """A setting of two tasks that trains in a moment."""
    if name.endswith("_sl"):
        defaults = {"dataset": blobs(), "nb_tasks": 2, "batch_size": 8}
    else:
        defaults = {
            "nb_tasks": 2,
            "train_steps_per_task": 120,
            "num_envs": 4,
            "test_episodes_per_task": 2,
            "max_episode_steps": 15,
        }
    return SETTINGS[name](**defaults | options)


def loaded(dataset, data_dir=None, **options):
    return load_dataset(SETTINGS["incremental_sl"](dataset=dataset, **options), data_dir)


def write_idx_folder(folder, arrays, zipped=False):
    names = (
        "train-images-idx3-ubyte",
        "train-labels-idx1-ubyte",
        "t10k-images-idx3-ubyte",
        "t10k-labels-idx1-ubyte",
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in zip(names, arrays, strict=True):
        array = np.squeeze(array).astype(np.uint8)
        content = struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()
        if zipped:
            name, content = f"{name}.gz", gzip.compress(content)
        (folder / name).write_bytes(content)
    return folder
