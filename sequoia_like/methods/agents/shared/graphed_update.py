"""An off-policy update as one CUDA graph, from the forward pass to the optimiser's step.

Small networks spend nearly all their time on a GPU in launching kernels. The draw from the buffer
stays outside the graph, so the buffer may grow and move.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sequoia_like.core.batch import map_tensors, tensors_of
from sequoia_like.core.loss import Loss
from sequoia_like.core.profile import timed
from sequoia_like.core.transfers import HOST_COPIES, on_host
from sequoia_like.core.user_code import is_built_in
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.driver.update import Updater
from sequoia_like.methods.networks.graphs import Capture, Graphs
from sequoia_like.methods.networks.structure import held_tensors, is_hooked, state_key

_WHAT = "The agent's whole update"


def _terms(loss: Loss) -> list[Tensor]:
    return [loss.loss, *(term for part in loss.losses.values() for term in _terms(part))]


def _with_terms(loss: Loss, terms: Iterator[Tensor]) -> Loss:
    total = next(terms)
    return Loss(loss.name, total, {k: _with_terms(part, terms) for k, part in loss.losses.items()})


def _moments(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [tensor for state in optimizer.state.values() for tensor in state.values()]


class _GraphedUpdate:
    def __init__(self, updater: Updater, rows: Rows) -> None:
        learner, optimizer = updater.learner, updater.optimisation.optimizer
        self._groups, self._rows = optimizer.param_groups, rows.map(Tensor.clone)
        # In tensors, so that a schedule reaches the graph.
        self._rates = [torch.zeros((), device=learner.device) for _ in self._groups]
        self._rates_set: list[float] = []
        labels = rows.observations.task_labels
        self._set_rates()
        self._shape: list[Loss] = []
        stage = partial(self._stage, updater, self._rows, labels, self._rates, self._shape)
        state = [*held_tensors(learner), *_moments(optimizer)]
        self._capture = Capture([stage], state, learner.device)

    @staticmethod
    def _stage(
        updater: Updater, rows: Rows, labels: Tensor | None, rates: list[Tensor], shape: list[Loss]
    ) -> Sequence[Tensor]:
        if labels is not None and rows.observations.task_labels is not None:
            HOST_COPIES.put(rows.observations.task_labels, on_host(labels))
        with _capturable(updater.optimisation.optimizer, rates):
            shape[:] = [updater.bare_update(rows)]
        return [torch.stack(_terms(shape[0]))]

    def _set_rates(self) -> None:
        if self._rates_set != (rates := [group["lr"] for group in self._groups]):
            self._rates_set = rates
            for tensor, rate in zip(self._rates, rates, strict=True):
                tensor.fill_(rate)

    def __call__(self, rows: Rows) -> Loss:
        map_tensors(Tensor.copy_, self._rows, rows)
        self._set_rates()
        [terms] = self._capture.replay()
        return _with_terms(self._shape[0], iter(terms.clone()))


@contextmanager
def _capturable(optimizer: torch.optim.Optimizer, rates: Sequence[Tensor]) -> Iterator[None]:
    groups, before = optimizer.param_groups, [dict(group) for group in optimizer.param_groups]
    for group, rate in zip(groups, rates, strict=True):
        group.update(lr=rate, capturable=True)
    try:
        with warnings.catch_warnings():
            # The eager runs, with which the graph is compared, bring this on.
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            yield
    finally:
        for group, own in zip(groups, before, strict=True):
            group.update(own)


def _obstacle(updater: Updater, busy_heads: int) -> str | None:
    learner: Any = updater.learner
    head, groups = learner.heads[0], updater.optimisation.optimizer.param_groups
    if updater.strategies:
        return f"the hooks of {updater.strategies[0].name} must run in each update"
    if updater.goes_through_lightning:
        return "a callback, a plugin or loss scaling must see each update"
    if not (is_built_in(learner) and vars(type(head)).get("is_capturable")):
        return f"{type(head).__name__} may depend on more than its tensors"
    if not all(group.get("fused") and "betas" in group for group in groups):
        return "its optimizer is not adam or adamw"
    if busy_heads > 1:
        return "its batches mix the tasks of several heads"
    return "its networks have hooks or a patched forward" if is_hooked(learner) else None


def graphed_update(graphs: Graphs, updater: Updater, rows: Rows) -> Loss | None:
    """None if the update has not been made, and is to be made eagerly."""
    learner: Any = updater.learner
    tasks = learner.heads.groups(rows.observations)
    if reason := _obstacle(updater, len(tasks)):
        graphs.say(_WHAT, reason)
        return None
    if updater.diagnostics is not None and updater.diagnostics.is_due(updater.updates):
        return None
    optimizer, [(task, _)] = updater.optimisation.optimizer, tasks
    (state, held), moments = state_key(learner.encoder, learner.heads[task]), _moments(optimizer)
    key = (
        (task, learner.focus, state, *map(id, (optimizer.param_groups, *moments))),
        tuple(tensor.shape for tensor in tensors_of(rows)),
        tuple((group["betas"], group["weight_decay"]) for group in optimizer.param_groups),
        (updater.options.max_grad_norm, *vars(learner.heads[task].hparams).values()),
    )
    make = partial(_GraphedUpdate, updater, rows)
    with timed("graphed updates", whole=True):
        loss = graphs.run(_WHAT, key, (held, moments), make, rows)
    if loss is not None:
        graphs.next_update()
        updater.count_bare_update(loss)
    return loss
