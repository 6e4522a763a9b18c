"""Maximally interfered retrieval (Aljundi et al., 2019), written with the public names alone.

Of some candidates from the buffer, replay those whose loss a gradient step on the incoming batch
would raise most. After `pip install examples/plugin`:

sequoia-like --setting incremental_sl --method mir --optimizer sgd --learning_rate 0.1
"""

from dataclasses import dataclass

import torch
from torch.func import functional_call

from sequoia_like import Needs, SettingView, UserError
from sequoia_like.methods import AddedRows, ReplayBuffer, Rows, Step, Strategy, evaluating


class MIR(Strategy):
    """Replay the stored rows that the incoming batch would harm most."""

    @dataclass
    class HParams:
        # Rows that the buffer holds.
        buffer_size: int = 200
        # Rows that are scored in each update. As many are replayed as a batch has.
        candidates: int = 50

    needs = Needs("sl")
    role = "protects"
    saved = ("buffer",)

    def configure(self, setting: SettingView) -> None:
        if self.hparams.candidates <= setting.batch_size:
            raise UserError("mir.candidates must exceed batch_size, or there is nothing to choose.")
        self.buffer = ReplayBuffer(self.hparams.buffer_size, self.generator)

    def add_rows(self, rows: Rows) -> list[AddedRows]:
        if not len(self.buffer):
            return []
        candidates = self.buffer.sample(self.hparams.candidates)
        with evaluating(self.learner):
            harm = self.losses(candidates, self.weights_after(rows)) - self.losses(candidates, {})
        replayed = candidates[harm.argsort(descending=True)[: self.setting.batch_size]]
        share = replayed.batch_size / (replayed.batch_size + rows.batch_size)
        return [AddedRows(self.name, replayed, share)]

    def weights_after(self, rows: Rows) -> dict[str, torch.Tensor]:
        parameters = self.learner.protected_parameters()
        loss = self.learner.get_loss(self.learner(rows.observations), rows).loss
        gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
        rate = self.learner.optimizers().param_groups[0]["lr"]
        return {
            name: parameters[name] - rate * g for name, g in zip(parameters, gradients, strict=True)
        }

    @torch.no_grad()
    def losses(self, rows: Rows, weights: dict[str, torch.Tensor]) -> torch.Tensor:
        forward_pass = functional_call(self.learner, weights, (rows.observations,))
        return -forward_pass.actions.distribution.log_prob(self.learner.answers(rows))

    def after_step(self, step: Step) -> None:
        if step.is_new:
            self.buffer.add(step.rows)

    def statistics(self) -> dict[str, float]:
        return {"buffer_bytes": self.buffer.nbytes}
