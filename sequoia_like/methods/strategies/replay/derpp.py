"""Dark experience replay++ (Buzzega et al., 2020).

Loss: L(incoming) + α·MSE(outputs, the outputs stored with the rows) + β·L(replayed), on two
independent draws. The outputs are those at the time of storing.
"""

from dataclasses import dataclass, replace
from typing import Literal

from torch import Tensor

from sequoia_like.core.distributions import distribution_of
from sequoia_like.core.growing import with_columns
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import NonNegative
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.networks.modes import in_batches
from sequoia_like.methods.strategies.base import AddedRows, Step
from sequoia_like.methods.strategies.replay.base import ReplayStrategy


class DERpp(ReplayStrategy, name="derpp"):
    """Dark experience replay++: replay of stored logits and of labels."""

    @dataclass
    class HParams(ReplayStrategy.HParams):
        # The weight of the distillation loss: the squared error to the stored logits.
        alpha: NonNegative = tunable(0.1, low=0.01, high=1, log=True)
        # The weight of the loss on replayed labels. 0 gives plain DER.
        beta: NonNegative = tunable(0.5, low=0.1, high=2, log=True)
        # Offer a sample to the replay buffer in every update that uses it. If false, the stored
        # logits are the first epoch's, from a network that has not yet learned the task.
        offer_again: bool = True
        # The incoming batch and the two replayed ones share one forward pass (joint), or each has
        # its own (separate). It matters only to batch norm.
        passes: Literal["joint", "separate"] = "joint"

        when_absent = {"offer_again": True, "passes": "joint"}

    def to_store(self, rows: Rows, step: Step | None) -> Rows:
        if step is None:
            then = in_batches(
                self.learner, lambda part: distribution_of(self.learner(part)), rows.observations
            )
        else:
            then = distribution_of(step.forward_pass)
        return replace(rows, extras={"outputs": then.outputs(), "active": then.active_outputs()})

    def on_extended(self, previous: SettingView) -> None:
        if self.setting.is_classification:
            self.buffer.change_extras(self._with_new_classes)

    def _with_new_classes(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        """A head that had had their outputs all along would have given them its lowest logits."""
        extras = {k: with_columns(own, len(self.setting.no_classes())) for k, own in stored.items()}
        if self.learner.nb_heads == 1:
            known = stored["outputs"].shape[1]
            extras["outputs"][:, known:] = stored["outputs"].amin(1, keepdim=True)
            extras["active"][:, known:] = stored["active"].all(1, keepdim=True)
        return extras

    def add_rows(self, rows: Rows) -> list[AddedRows]:
        weights = {"outputs": self.hparams.alpha, "labels": self.hparams.beta}
        return [
            AddedRows(
                f"{self.name} {part}", self.draw(), own_pass=self.hparams.passes == "separate"
            )
            for part, weight in weights.items()
            if weight and len(self.buffer)
        ]

    def extra_loss(self, step: Step) -> Loss | None:
        terms = {}
        if drawn := step.added.get(f"{self.name} outputs"):
            rows, now = drawn
            assert rows.extras is not None
            active = rows.extras["active"]
            errors = (distribution_of(now).outputs() - rows.extras["outputs"]).square() * active
            terms["outputs"] = self.hparams.alpha * errors.sum() / active.sum()
        if drawn := step.added.get(f"{self.name} labels"):
            rows, now = drawn
            terms["labels"] = self.hparams.beta * self.learner.get_loss(now, rows).loss
        return Loss.of_terms(self.name, terms) if terms else None
