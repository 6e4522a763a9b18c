"""Tasks that reorder observations and actions, and flip their signs."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from sequoia_like.core.errors import UserError
from sequoia_like.core.spaces import centre_and_radius
from sequoia_like.settings.rl.observations import Arrays

_TRIES = 1000


class Permutations:
    """Task 0 changes nothing. Images have their pixels reordered, and keep their signs."""

    def __init__(
        self,
        boxes: dict[Any, Box],
        action_space: Space[Any],
        nb_tasks: int,
        rng: np.random.Generator,
    ) -> None:
        self._action_space = action_space
        self._images = {key for key, box in boxes.items() if len(box.shape) == 3}
        sizes = {
            key: math.prod(box.shape[1:] if key in self._images else box.shape)
            for key, box in boxes.items()
        }
        tasks = [{key: (np.arange(size), np.ones(size)) for key, size in sizes.items()}]
        taken = {self._fingerprint(tasks[0])}
        while len(tasks) < nb_tasks:
            draws = (
                {key: self._draw(size, key not in self._images, rng) for key, size in sizes.items()}
                for _ in range(_TRIES)
            )
            task = next((draw for draw in draws if self._fingerprint(draw) not in taken), None)
            if task is None:
                raise UserError(
                    f"These observations are too small for {nb_tasks} distinct permuted tasks. "
                    "Lower nb_tasks, give a task_schedule, or list an environment for each task."
                )
            tasks.append(task)
            taken.add(self._fingerprint(task))
        self._orders = {key: np.stack([task[key][0] for task in tasks]) for key in sizes}
        self._signs = {
            key: np.stack([task[key][1] for task in tasks]).astype("f4") for key in sizes
        }

        size = (
            int(action_space.n)
            if isinstance(action_space, Discrete)
            else math.prod(action_space.shape or ())
        )
        # A stream of their own for each task keeps the first tasks the same whatever nb_tasks is.
        actions = [self._draw(size, True, child) for child in rng.spawn(nb_tasks - 1)]
        self._action_orders = np.stack([np.arange(size), *(order for order, _ in actions)])
        self._action_signs = np.stack([np.ones(size), *(signs for _, signs in actions)])

    @staticmethod
    def _draw(size: int, signed: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return rng.permutation(size), rng.choice([-1.0, 1.0], size) if signed else np.ones(size)

    @staticmethod
    def _fingerprint(task: dict[Any, tuple[np.ndarray, np.ndarray]]) -> bytes:
        # Flipping every sign gives the mirror image of CartPole, which is the same problem.
        orders, signs = (np.concatenate(parts) for parts in zip(*task.values(), strict=True))
        return orders.tobytes() + (signs * signs[0] if len(signs) > 1 else signs).tobytes()

    def bounds(self, key: Any, box: Box) -> Box:
        """Bounds that hold for any permutation, so that they tell nothing of the chosen ones."""
        low, high = box.low.min(), box.high.max()
        if key not in self._images:
            high = max(-low, high)
            low = -high
        return Box(low, high, box.shape)

    def observations(self, arrays: Arrays, tasks: np.ndarray) -> Arrays:
        permuted: Arrays = {}
        for key, array in arrays.items():
            orders, signs = self._orders[key][tasks, None], self._signs[key][tasks, None]
            planes = array.reshape(len(array), -1, orders.shape[-1])
            permuted[key] = (np.take_along_axis(planes, orders, 2) * signs).reshape(array.shape)
        return permuted

    def actions(self, actions: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        space = self._action_space
        if isinstance(space, Discrete):
            return self._action_orders[tasks, actions]
        if not isinstance(space, Box):
            return actions
        # Dimensions may have different bounds, so they are exchanged on a common scale.
        centre, radius = centre_and_radius(space)
        unit = ((actions - centre) / radius).reshape(len(actions), -1)
        unit = np.take_along_axis(unit, self._action_orders[tasks], 1) * self._action_signs[tasks]
        return centre + radius * unit.reshape(actions.shape)

    def describe(self, task: int) -> dict[str, Any]:
        described = {}
        for key in self._orders:
            name = "observation" if key is None else f"observation_{key}"
            described[f"{name}_order"] = self._orders[key][task].tolist()
            described[f"{name}_signs"] = self._signs[key][task].astype(int).tolist()
        if isinstance(self._action_space, Discrete | Box):
            described["action_order"] = self._action_orders[task].tolist()
        if isinstance(self._action_space, Box):
            described["action_signs"] = self._action_signs[task].astype(int).tolist()
        return described
