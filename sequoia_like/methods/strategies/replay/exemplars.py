"""The memory of all replay strategies: a buffer that can also herd, and classify by its means."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.absence import AS_CONFIGURED
from sequoia_like.core.batch import ForwardPass
from sequoia_like.core.distributions import MASKED, Categorical, Prediction, categorical_of
from sequoia_like.core.state import unpack
from sequoia_like.methods.data.pixels import as_floats
from sequoia_like.methods.data.replay_buffer import ReplayBuffer
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.modes import in_batches

Selection = Literal["reservoir", "balanced", "herding"]
# A task and a label. Where tasks share their labels, each has exemplars of its own.
Class = tuple[int, int]


def herd(features: Tensor, count: int) -> Tensor:
    """Rows, none twice, each of which brings the mean of those chosen nearest to that of all."""
    centred = features - features.mean(0)
    # ‖sum of the chosen + row‖², less the part that is the same for all rows.
    costs, chosen = centred.square().sum(1), []
    for _ in range(min(count, len(features))):
        # An index without dimensions would be read, and make a GPU wait.
        chosen.append(best := costs.argmin(0, keepdim=True))
        costs += 2 * (centred @ centred[best][0])
        costs.index_fill_(0, best, torch.inf)
    return torch.cat(chosen)


def unit_features(learner: Learner, rows: Rows) -> Tensor:
    """The representations in evaluation mode, without augmentation, and of length 1."""
    return F.normalize(in_batches(learner, learner.represent, rows.observations))


def positions_by_class(rows: Rows | None) -> dict[Class, Tensor]:
    if rows is None:
        return {}
    labels, tasks = rows.rewards.y, rows.observations.task_labels
    keys = torch.stack([torch.zeros_like(labels) if tasks is None else tasks, labels], 1)
    return {tuple(key.tolist()): (keys == key).all(1).nonzero()[:, 0] for key in keys.unique(dim=0)}


class Exemplars(ReplayBuffer):
    """With `herding`, each `add` must bring all the samples of its classes."""

    # In release 0.1.0 it was iCaRL's alone, and saved its `rows` in place of these.
    when_absent: dict[str, Any] = dict.fromkeys({*ReplayBuffer.saved} - {"_levels"}, AS_CONFIGURED)

    def __init__(
        self,
        learner: Learner,
        generator: torch.Generator,
        selection: Selection,
        total: int,
        per_class: int | None = None,
    ) -> None:
        """`per_class` takes the place of `total`."""
        capacity = total if per_class is None else None
        if selection == "herding":
            super().__init__(capacity, generator, "latest")
        else:
            super().__init__(capacity, generator, selection, per_class)
        self._learner, self._herds, self._fixed_quota = learner, selection == "herding", per_class
        self.forget_means()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state.get("rows") is not None:
            self._hold(as_floats(unpack(state["rows"])))
        self.forget_means()

    def forget_means(self) -> None:
        """Call this when the network has changed."""
        self._means: dict[Class, Tensor] | None = None

    def _quota(self, classes: int) -> int:
        return self._fixed_quota or max(1, self.capacity // classes)

    def _hold(self, rows: Rows) -> None:
        self.clear()
        super().add(rows)

    def add(self, rows: Rows) -> None:
        """Herding chooses anew for these rows' classes. The others keep their first exemplars."""
        self.forget_means()
        if not self._herds:
            return super().add(rows)
        held = self.rows if len(self) else None
        old, new = positions_by_class(held), positions_by_class(rows)
        quota, features = self._quota(len(old | new)), unit_features(self._learner, rows)
        parts = [rows[own[herd(features[own], quota)]] for own in new.values()]
        if held is not None:
            parts += [held[own[:quota]] for key, own in old.items() if key not in new]
        self._hold(Rows.cat(parts))

    def _class_means(self, unfinished: ReplayBuffer) -> dict[Class, Tensor]:
        arrived, held = (each.rows if len(each) else None for each in (unfinished, self))
        waiting, stored = positions_by_class(arrived), positions_by_class(held)
        quota, rows_of = self._quota(len(waiting | stored) or 1), dict[Class, Rows]()
        if arrived is not None:
            rows_of |= {key: arrived[own[:quota]] for key, own in waiting.items()}
        if held is not None:
            rows_of |= {key: held[own] for key, own in stored.items()}
        return {
            key: F.normalize(unit_features(self._learner, rows).mean(0), dim=0)
            for key, rows in rows_of.items()
        }

    def classify(
        self, forward_pass: ForwardPass, unfinished: ReplayBuffer, tasks_are_told: bool
    ) -> Prediction | None:
        """By the nearest mean. Until a task has ended, its first rows stand in for its exemplars.

        The logits are the cosines to the means. A class without exemplars is masked.
        """
        if self._means is None:
            self._means = self._class_means(unfinished)
        if not self._means:
            return None
        means = torch.stack(list(self._means.values()))
        tasks, labels = torch.tensor(list(self._means), device=means.device).T
        # Between unit vectors, the nearest is the one with the largest product.
        cosines = F.normalize(forward_pass.representations.to(means.dtype)) @ means.T
        told, head = forward_pass.observations.task_labels, categorical_of(forward_pass).logits
        if told is not None and tasks_are_told:
            cosines = cosines.masked_fill(tasks != told[:, None], MASKED)
        logits = torch.full_like(head, MASKED)
        logits.scatter_reduce_(1, labels.expand_as(cosines), cosines.to(head.dtype), "amax")
        has_means = cosines.amax(1) > MASKED / 2
        return Prediction(
            torch.where(has_means, labels[cosines.argmax(1)], forward_pass.actions.y_pred),
            Categorical(torch.where(has_means[:, None], logits, head)),
        )
