"""Which discrete actions a method may take, in its own numbering."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sequoia_like.settings.rl.tasks import TaskSet


class ActionMasks:
    def __init__(self, tasks: TaskSet) -> None:
        count = int(tasks.action_space.n)  # type: ignore[attr-defined]
        of_task, own = np.divmod(np.arange(tasks.count * count), count)
        native = tasks.in_native_form(own, of_task).reshape(tasks.count, count)
        spaces: list[Any] = [
            tasks.native_spaces[tasks.factory_index(t)] for t in range(tasks.count)
        ]
        # For each task, where each of a method's actions lies in the environment's mask.
        self._places = native - np.array([[each.start] for each in spaces])
        self._exists = np.ones_like(native, dtype=bool)
        if tasks.masks_missing_actions:
            self._exists = np.arange(count) < np.array([[each.n] for each in spaces])

    def allowed(self, native_masks: np.ndarray, task_of_lane: np.ndarray) -> Tensor:
        given = np.take_along_axis(native_masks, self._places[task_of_lane], 1)
        return torch.from_numpy(given & self._exists[task_of_lane])
