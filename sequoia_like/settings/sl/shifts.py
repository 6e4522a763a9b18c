"""Shifts that change the inputs: every task has all the samples, each in its own way."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.errors import UserError
from sequoia_like.core.seeding import numpy_generator
from sequoia_like.core.transfers import Constant


class Permute:
    """Each task reorders the features, or the pixels of all channels alike. Task 0 does not."""

    def __init__(self, shape: Sequence[int], nb_tasks: int, seed: int) -> None:
        self._size = math.prod(shape[1:]) if len(shape) == 3 else math.prod(shape)
        if nb_tasks > math.factorial(min(self._size, 20)):
            raise UserError(
                f"{self._size} features have too few orders for {nb_tasks} permuted tasks."
            )
        rng = numpy_generator(seed, "permute")
        orders = {tuple(range(self._size)): None}
        while len(orders) < nb_tasks:
            orders[tuple(rng.permutation(self._size).tolist())] = None
        self._orders = Constant(torch.tensor(list(orders)))

    def __call__(self, x: Tensor, tasks: Tensor) -> Tensor:
        planes = x.reshape(x.shape[0], -1, self._size)
        orders = self._orders.on(x.device)
        return planes.gather(2, orders[tasks][:, None].expand_as(planes)).view_as(x)

    def describe(self, task: int) -> dict[str, Any]:
        return {"permutation": self._orders.tensor[task].tolist()}


class Rotate:
    """Task t of T turns images anticlockwise by 180·t/T degrees."""

    def __init__(self, shape: Sequence[int], nb_tasks: int, seed: int) -> None:
        if len(shape) != 3 or min(shape[1:]) < 2:
            raise UserError(f"shift rotate needs images, but a sample has shape {tuple(shape)}.")
        self._degrees = torch.arange(nb_tasks) * 180 / nb_tasks
        cos, sin = self._degrees.deg2rad().cos(), self._degrees.deg2rad().sin()
        # The grid's coordinates run from -1 to 1 on both axes, whatever the image's proportions.
        aspect, zero = shape[1] / shape[2], torch.zeros(nb_tasks)
        matrices = torch.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero], 1)
        grids = F.affine_grid(matrices.view(-1, 2, 3), [nb_tasks, *shape], align_corners=False)
        self._grids = Constant(grids)

    def __call__(self, x: Tensor, tasks: Tensor) -> Tensor:
        turned = F.grid_sample(x, self._grids.on(x.device)[tasks], align_corners=False)
        return torch.where((tasks == 0).view(-1, 1, 1, 1), x, turned)

    def describe(self, task: int) -> dict[str, Any]:
        return {"degrees": round(self._degrees[task].item(), 4)}


INPUT_SHIFTS: dict[str, type[Permute] | type[Rotate]] = {"permute": Permute, "rotate": Rotate}
