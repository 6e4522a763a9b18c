"""Blurry streams: i-Blurry (Koh et al., 2022) and Si-Blurry (Moon et al., 2023).

Every class belongs to one task. A disjoint class has all its training samples there, and a share
of the other classes' samples is spread over all tasks.
"""

from collections.abc import Sequence

import numpy as np

from sequoia_like.core.errors import UserError
from sequoia_like.core.seeding import numpy_generator
from sequoia_like.settings.sl.options import SLOptions
from sequoia_like.settings.sl.splits import equal_sizes
from sequoia_like.settings.sl.stream import Picks

_MOST_DRAWS = 10_000


def _random_sizes(total: int, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.diff(np.sort(rng.integers(total + 1, size=count - 1)), prepend=0, append=total)


class Blur:
    """The tasks take their classes in the class order, which is random unless it is given."""

    def __init__(self, setting: SLOptions, n_classes: int, nb_tasks: int, seed: int) -> None:
        disjoint_share = 0.5 if setting.disjoint_share is None else setting.disjoint_share
        n_disjoint = round(disjoint_share * n_classes)
        if nb_tasks < 2 or nb_tasks > n_classes:
            raise UserError(f"A blurry stream needs 2 to {n_classes} tasks, not {nb_tasks}.")
        if setting.blurry_share and n_disjoint == n_classes:
            raise UserError("blurry_share has no effect: all classes are disjoint. Set it to 0.")
        usual_share = 0.1 if n_disjoint < n_classes else 0.0
        self._share = usual_share if setting.blurry_share is None else setting.blurry_share
        self._is_random, self._seed = setting.blurry_sizes == "random", seed
        self.options = {
            "disjoint_share": disjoint_share,
            "blurry_share": self._share,
            "blurry_sizes": setting.blurry_sizes or "equal",
        }
        rng = numpy_generator(seed, "blurry classes")
        disjoint, blurry = self._class_counts(n_disjoint, n_classes - n_disjoint, nb_tasks, rng)
        self.increments: list[int] = (disjoint + blurry).tolist()
        # A mask over the classes.
        self.is_disjoint = np.concatenate(
            [rng.permutation(size) < n for size, n in zip(self.increments, disjoint, strict=True)]
        )

    def _class_counts(
        self, n_disjoint: int, n_blurry: int, nb_tasks: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self._is_random:
            # The classes that are left over go to opposite ends, which keeps the tasks even.
            return equal_sizes(n_disjoint, nb_tasks), equal_sizes(n_blurry, nb_tasks)[::-1]
        for _ in range(_MOST_DRAWS):
            disjoint, blurry = (_random_sizes(n, nb_tasks, rng) for n in (n_disjoint, n_blurry))
            if (disjoint + blurry).all():
                return disjoint, blurry
        raise UserError(
            f"Random sizes hardly ever give each of {nb_tasks} tasks one of "
            f"{n_disjoint + n_blurry} classes. Lower nb_tasks, or set blurry_sizes to equal."
        )

    def spread(self, by_task: Sequence[Picks], classes: np.ndarray) -> list[Picks]:
        """The tasks' training samples after the exchange, given each sample's class."""
        rng, picks = numpy_generator(self._seed, "blurry samples"), np.concatenate(by_task)
        tasks, is_blurry = range(len(by_task)), ~self.is_disjoint[classes[picks[:, 0]]]
        own = [rng.permutation(np.flatnonzero(is_blurry & (picks[:, 1] == t))) for t in tasks]
        if self._is_random:
            quotas = _random_sizes(round(self._share * is_blurry.sum()), len(tasks), rng)
        else:
            quotas = np.array([round(self._share * len(rows)) for rows in own])
        pool = np.concatenate([rows[:quota] for rows, quota in zip(own, quotas, strict=True)])
        if self._is_random:
            # A task may have less than its quota to give, and then all receive less in proportion.
            received = np.diff(quotas.cumsum() * len(pool) // max(quotas.sum(), 1), prepend=0)
        else:
            received = equal_sizes(len(pool), len(tasks))
        picks[rng.permutation(pool), 1] = np.repeat(tasks, received)
        spread = [picks[picks[:, 1] == task] for task in tasks]
        if not all(map(len, spread)):
            raise UserError("A task is left without training samples. Lower blurry_share.")
        return spread
