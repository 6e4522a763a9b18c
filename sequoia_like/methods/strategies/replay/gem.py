"""Gradient episodic memory (Lopez-Paz and Ranzato, 2017).

With G the gradients on each old task's memory: if any of G g is negative, g ← g + Gᵀv, where v
minimises ‖g + Gᵀv‖² subject to v ≥ margin. With margin 0 that is the nearest gradient with G g ≥ 0.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls
from torch import Tensor

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.errors import TrainingDiverged, UserError
from sequoia_like.core.options import Count, NonNegative
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.pixels import as_bytes, as_floats
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.strategies.base import Step
from sequoia_like.methods.strategies.consolidating import warn_if_one_task
from sequoia_like.methods.strategies.maths.gradients import FlatGradient
from sequoia_like.methods.strategies.replay.base import BufferStrategy
from sequoia_like.methods.strategies.replay.exemplars import Selection


def project(g: Tensor, old: Tensor, margin: float) -> Tensor:
    """`old` has a row for each old task. Both are float64."""
    products = (old @ g).cpu().numpy()
    # With loss scaling a gradient can overflow, and the step is then skipped.
    if (products >= 0).all() or not g.isfinite().all():
        return g
    gram = (old @ old.T).cpu().numpy()
    if not np.isfinite(gram).all():
        raise TrainingDiverged("A gradient is not finite. Try a lower learning_rate.")
    # The ridge is for tasks whose gradients are zero or parallel.
    root = cholesky(gram + np.diag(1e-10 * gram.diagonal() + 1e-100))
    # With v = margin + u, this is non-negative least squares in u.
    target = solve_triangular(root, products + margin * gram.sum(1), trans="T")
    return g + g.new_tensor(margin + nnls(root, -target)[0]) @ old


class GEM(BufferStrategy):
    """Gradient episodic memory: project the gradient so that no old task's loss rises."""

    @dataclass
    class HParams(BufferStrategy.HParams):
        # The total capacity of the replay buffer (episodic memory), in samples. Each task gets an
        # equal part.
        buffer_size: Count = 200
        # The minimum weight of each old task's gradient in a projection (the memory strength).
        # Larger values favour the old tasks.
        margin: NonNegative = tunable(0.5, low=0, high=1)
        # How each task's samples are chosen: reservoir, balanced or herding. Unset:
        # reservoir, or balanced with rows_per_class.
        buffer: Selection | None = None

        when_absent = {"buffer": None, "rows_per_class": None}

    needs = Needs("sl", boundaries=True)
    saved = ("memories", "task")

    def configure(self, setting: SettingView) -> None:
        warn_if_one_task(self.name, setting)
        options = self.hparams
        options.buffer = options.buffer or ("balanced" if options.rows_per_class else "reservoir")
        share = self.make_buffer(options.buffer, setting.nb_tasks).capacity
        # The task's sample is a reservoir itself.
        self.sample_size = share if options.buffer == "reservoir" else None
        if not share:
            raise UserError(f"{self.name}.buffer_size is below the {setting.nb_tasks} tasks.")
        self.memories: dict[int, Rows] = {}
        self.task = 0

    def on_extended(self, previous: SettingView) -> None:
        """Each old task gives up a part of its memory."""
        for task, rows in self.memories.items():
            self.memories[task] = self._share_of(as_floats(rows, self.setting.normalisation))

    def _share_of(self, rows: Rows) -> Rows:
        chosen = self.make_buffer(self.hparams.buffer, self.setting.nb_tasks)
        chosen.add(rows)
        return as_bytes(chosen.rows, self.setting.normalisation)

    def on_task_start(self, task_id: int) -> None:
        self.task = task_id

    def edit_gradients(self, step: Step) -> None:
        if memories := [rows for task, rows in self.memories.items() if task != self.task]:
            gradient = FlatGradient(self.learner)
            old = torch.stack(
                [
                    gradient.of_loss_on(as_floats(rows, self.setting.normalisation))
                    for rows in memories
                ]
            ).double()
            gradient.replace_with(project(gradient.vector.double(), old, self.hparams.margin))

    def on_task_end(self, sample: Rows | None) -> None:
        assert sample is not None
        if self.sample_size is None:
            self.memories[self.task] = self._share_of(sample)
        else:
            self.memories[self.task] = as_bytes(sample, self.setting.normalisation)

    def statistics(self) -> dict[str, float]:
        return {"buffer_bytes": sum(rows.nbytes for rows in self.memories.values())}
