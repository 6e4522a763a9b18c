"""Parts that show what each process of a distributed run does."""

import os
import signal
from pathlib import Path

import torch
from torch import nn

from sequoia_like.core.ranks import place
from sequoia_like.methods import Strategy


class Noting(nn.Linear):
    """For `tagged` data: notes the samples that this process encodes."""

    def __init__(self):
        super().__init__(3, 8)

    def forward(self, x):
        with Path(os.environ["NOTES"], str(place().rank)).open("a") as file:
            file.writelines(f"{int(row[1])} {int(row[2])} {self.training}\n" for row in x)
        return super().forward(x / 100)


class Wayward(Strategy):
    """On rank 1, does what WAYWARD says in the second task."""

    def on_task_start(self, task_id):
        order = os.environ["WAYWARD"] if task_id == 1 and place().rank == 1 else None
        if order == "raise":
            raise KeyError("as ordered")
        if order == "starve":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        if order == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        self.drifts = order == "drift"

    def after_step(self, step):
        with torch.no_grad():
            next(self.learner.parameters()).add_(0.01 * self.drifts)
