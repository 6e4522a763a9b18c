"""Split Fashion-MNIST as every side runs it: its data, its network and its sizes."""

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

HIDDEN, BATCH_SIZE, EVALUATION_BATCH_SIZE, TASKS, BUFFER_SIZE = 400, 128, 512, 5, 1000
Data = tuple[Tensor, Tensor, Tensor, Tensor]


def load(folder: str) -> Data:
    """Training images and labels, and then test images and labels. Images are bytes."""

    def read(name: str, header: int) -> Tensor:
        content = gzip.decompress((Path(folder) / f"{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    train, test = (
        (
            read(f"{part}-images-idx3", 16).view(-1, 28, 28),
            read(f"{part}-labels-idx1", 8).long(),
        )
        for part in ("train", "t10k")
    )
    return *train, *test


def as_floats(data: Data) -> Data:
    return data[0] / 255, data[1], data[2] / 255, data[3]


def network() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        *(nn.Linear(784, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU()),
        nn.Linear(HIDDEN, 10),
    )
