"""PackNet (Mallya and Lazebnik, 2018): train, prune the free weights, retrain, freeze.

A task runs with its own weights and those of earlier tasks; the others count as 0. Biases and
normalisation layers are the first task's. The last task keeps all that is left.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sequoia_like.core.batch import Inputs
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.options import ShareBelowOne
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.networks.learner import Encode
from sequoia_like.methods.networks.units import layers_of
from sequoia_like.methods.networks.weights import with_weights
from sequoia_like.methods.strategies.base import Step
from sequoia_like.methods.strategies.consolidating import warn_if_one_task
from sequoia_like.methods.strategies.isolation.base import IsolationStrategy, with_fixed_buffers
from sequoia_like.methods.strategies.phase import Phase

_FREE = torch.iinfo(torch.int16).max


class PackNet(IsolationStrategy, name="packnet"):
    """PackNet: prune, retrain and freeze some weights for each task."""

    @dataclass
    class HParams:
        # The fraction of the free weights that is pruned after a task, and so left for later ones.
        # Unset: every task gets the same number of weights.
        prune: ShareBelowOne | None = None
        # The length of retraining after pruning, as a fraction of the task's updates. In SL it is
        # added after those updates, and in RL it takes up the last of them.
        retrain: ShareBelowOne = 0.25

    saved = ("owners", "is_pruned", "updates")

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        warn_if_one_task(self.name, setting)
        weights = {layer.weight for layer in layers_of(self.learner.encoder)}
        # For each weight, its task's place in the order in which tasks first came.
        self.owners = {
            name: torch.full_like(parameter, _FREE, dtype=torch.int16)
            for name, parameter in self.parameters.items()
            if parameter in weights
        }
        if not self.owners:
            raise UserError(f"{self.name} finds no Linear or Conv2d layer in the encoder.")
        self.is_pruned, self.updates = False, 0
        self.sample_size = None if setting.assumptions.kind == "sl" else 0

    def on_extended(self, previous: SettingView) -> None:
        raise UserError(
            f"{self.name} has shared out all its weights among the {previous.nb_tasks} tasks that "
            "it knew of, and has none left for another."
        )

    def finish_tasks(self) -> None:
        if not self.is_pruned:
            self._claim(prune=0)
        self.is_pruned, self.updates = False, 0
        self._freeze_but(_FREE)

    def _freeze_but(self, owner: int) -> None:
        masks = {name: owners != owner for name, owners in self.owners.items()}
        if self.finished:
            masks = {
                n: torch.ones_like(p, dtype=torch.bool) for n, p in self.parameters.items()
            } | masks
        self.freeze(masks)

    @torch.no_grad()
    def _claim(self, prune: float) -> None:
        """The current task takes each layer's largest free weights, and the rest become 0."""
        place = self._place(self.current[0])
        for name, owners in self.owners.items():
            free, weight = owners == _FREE, self.parameters[name]
            ranks = weight[free].abs().argsort(stable=True).argsort()
            owners[free] = torch.where(ranks < int(prune * len(ranks)), _FREE, place).to(owners)
            weight.masked_fill_(owners == _FREE, 0)

    def _place(self, task: int) -> int:
        return self.finished.index(task) if task in self.finished else len(self.finished)

    def _prune_if_due(self) -> bool:
        to_come = self.setting.nb_tasks - len(self.finished) - len(self.current)
        if self.is_pruned or not self.current or not to_come:
            return False
        share = self.hparams.prune
        self._claim(to_come / (to_come + 1) if share is None else share)
        self._freeze_but(len(self.finished))
        self.is_pruned = True
        return True

    def wrap_encoder(self, task_id: int, x: Inputs, encode: Encode) -> Tensor:
        encoder, weights = self.learner.encoder, {}
        if task_id in self.finished:
            weights = {name: parameter.detach() for name, parameter in self.parameters.items()}
            for name, owners in self.owners.items():
                weights[name] = weights[name].masked_fill(owners > self._place(task_id), 0)
        run = partial(with_weights, encoder, weights, partial(encode, x))
        return with_fixed_buffers(encoder, run) if self.finished else run()

    def after_step(self, step: Step) -> None:
        super().after_step(step)
        self.updates += bool(self.current)
        # Old rollouts cannot retrain an on-policy learner, so in RL the stream does it.
        is_late = self.learner.progress.in_fit >= 1 - self.hparams.retrain
        if is_late and self.setting.assumptions.kind == "rl":
            self._prune_if_due()

    def on_task_end(self, sample: Rows | None) -> Phase | None:
        if sample is not None:
            updates = round(self.hparams.retrain * self.updates)
            return Phase(sample, updates) if self._prune_if_due() else None
        # Early stopping may have come before the pruning, or brought back weights from before it.
        is_unpruned = any(self.parameters[n][o == _FREE].any() for n, o in self.owners.items())
        self._prune_if_due()
        self.restore_frozen()
        if self.is_pruned and is_unpruned and self.hparams.retrain:
            warn(
                f"{self.name} has pruned without retraining, since the task ended too soon. "
                f"Give it more updates, or raise {self.name}.retrain."
            )
        return None
