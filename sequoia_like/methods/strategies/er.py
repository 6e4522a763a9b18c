"""Experience replay (Chaudhry et al., 2019): train each batch together with stored rows.

Loss: (1 − s)·L(incoming) + s·L(replayed). With `equal` weighting every row counts alike;
with `by_task`, s = 1 − 1/t in the t-th task (van de Ven et al., 2022).
"""

from dataclasses import dataclass
from typing import Literal

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.errors import UserError
from sequoia_like.core.options import Count
from sequoia_like.core.view import SettingView
from sequoia_like.methods.driver.buffer import ReplayBuffer
from sequoia_like.methods.driver.rows import Rows
from sequoia_like.methods.driver.strategy import AddedRows, Step, Strategy


class ER(Strategy):
    """Experience replay from a small buffer."""

    @dataclass
    class HParams:
        # Rows that the buffer holds.
        buffer_size: Count = 200
        # Rows replayed in each update. Unset: the setting's batch_size.
        replay_batch_size: Count | None = None
        # Keep a uniform sample of the stream, or as many rows of each class.
        buffer: Literal["reservoir", "balanced"] = "reservoir"
        # Store rows as they come, or when their task ends.
        fill: Literal["stream", "task_end"] = "stream"
        # Weight all rows equally, or give the t-th task's own rows 1/t of the loss.
        weighting: Literal["equal", "by_task"] = "equal"

    needs = Needs("sl")
    saved = ("buffer", "tasks_seen")

    def configure(self, setting: SettingView) -> None:
        options = self.hparams
        for option, value in (("fill", "task_end"), ("weighting", "by_task")):
            if getattr(options, option) == value and not setting.assumptions.fit_per_task:
                raise UserError(
                    f"{self.name}.{option} {value} needs task boundaries, and {setting.name} "
                    "tells none."
                )
        if options.buffer == "balanced" and not setting.is_classification:
            raise UserError(f"{self.name}.buffer balanced needs classes, but this is regression.")
        if (options.replay_batch_size or 0) > options.buffer_size:
            raise UserError(f"{self.name}.replay_batch_size is larger than its buffer_size.")
        options.replay_batch_size = options.replay_batch_size or min(
            setting.batch_size, options.buffer_size
        )
        self.buffer = ReplayBuffer(options.buffer_size, self.generator, options.buffer)
        self.sample_size = None if options.fill == "task_end" else 0
        self.tasks_seen: list[int] = []

    def on_task_start(self, task_id: int) -> None:
        self.tasks_seen = sorted({*self.tasks_seen, task_id})

    def add_rows(self, rows: Rows) -> list[AddedRows]:
        by_task = self.hparams.weighting == "by_task"
        if not len(self.buffer) or (by_task and len(self.tasks_seen) == 1):
            return []
        replayed = self.buffer.sample(self.hparams.replay_batch_size)
        by_rows = replayed.batch_size / (replayed.batch_size + rows.batch_size)
        return [
            AddedRows(self.name, replayed, 1 - 1 / len(self.tasks_seen) if by_task else by_rows)
        ]

    def after_step(self, step: Step) -> None:
        if step.is_new and self.hparams.fill == "stream":
            self.buffer.add(step.rows)

    def on_task_end(self, sample: Rows | None) -> None:
        if sample is not None:
            self.buffer.add(sample)

    def statistics(self) -> dict[str, float]:
        return {"buffer_bytes": self.buffer.nbytes}
