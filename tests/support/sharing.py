"""Parts for studies on GPUs that are only described, and for runs that lack memory."""

import json
import os
from pathlib import Path

import torch

from sequoia_like.core.seeding import derive_seed
from sequoia_like.experiments.engines.local import _in_worker
from sequoia_like.methods import Strategy
from tests.support.simulated_gpu import SimulatedGPU
from tests.support.waiting import wait_for

NO_MEMORY = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 7.79 GiB of "
    "which 1.02 GiB is free. Of the allocated memory 6.10 GiB is allocated by PyTorch."
)


def in_worker_with_gpu(function):
    def simulated():
        with SimulatedGPU():
            return function()

    return _in_worker(simulated)


class Tenant(Strategy):
    """Notes in the folder NOTES what each attempt of its run was given.

    It goes on from its third update only when `meets` attempts have begun. In its first attempt,
    the run with the seed `starves` lacks memory in the second task.
    """

    class HParams:
        meets: int = 0
        starves: int = -1

    def configure(self, setting):
        self.updates = 0

    def after_step(self, step):
        self.updates += 1
        notes = Path(os.environ["NOTES"])
        seed = next(s for s in range(9) if derive_seed(s, "method") == self.setting.seed)
        if self.updates == 1:
            given = {"pid": os.getpid(), "visible": os.environ.get("CUDA_VISIBLE_DEVICES")}
            self.attempt = len(list(notes.glob(f"{seed}_*")))
            (notes / f"{seed}_{self.attempt}").write_text(json.dumps(given))
        if self.updates == 3:
            wait_for(lambda: len(list(notes.iterdir())) >= self.hparams.meets, seconds=120)
        if self.updates == 8 and (seed, self.attempt) == (self.hparams.starves, 0):
            raise torch.OutOfMemoryError(NO_MEMORY)


class Greedy(Strategy):
    """Asks for more memory than any GPU has."""

    def after_step(self, step):
        torch.empty(2**44, dtype=torch.uint8, device=self.setting.device)
