"""The strategies' say in Dreamer's own training loop."""

import math
from functools import cached_property
from typing import Any

import torch

from sequoia_like.core.batch import ForwardPass
from sequoia_like.core.errors import UserError
from sequoia_like.core.profile import timed
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.replay_buffer import ReplayBuffer
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.dreamer.networks import Networks
from sequoia_like.methods.networks.modes import evaluating
from sequoia_like.methods.strategies.base import Step, Strategy

_NEVER_CALLED = (
    *("prepare_task", "divert_rows", "add_rows", "wrap_encoder", "edit_logits", "replace_loss"),
    *("parameter_groups", "prepare_evaluation", "replace_prediction", "other_predictions"),
)


def why_not_in_dreamer(strategy: type[Strategy]) -> str | None:
    if not strategy.acts_on_weights:
        return "it is no penalty on the weights and no plasticity strategy, as dreamer needs"
    hook = next(filter(strategy.overrides, _NEVER_CALLED), None)
    return hook and f"it defines {hook}, which dreamer does not call"


class LazyStep(Step):
    """Dreamer's losses come from sequences, so a pass over the rows is made only if it is read."""

    _learner: Networks

    def __init__(self, learner: Networks, rows: Rows) -> None:
        vars(self).update(rows=rows, added={}, is_new=False, _learner=learner)

    @cached_property
    def forward_pass(self) -> ForwardPass:
        return self._learner(self.rows.observations)


def attach(strategy: Strategy, networks: Networks, setting: SettingView, length: int) -> None:
    """`length` is that of a sequence. A task's sample is kept as whole ones."""
    strategy.attach(networks, setting)
    networks.mount(strategy.lasting_name, strategy.modules())
    if (steps := strategy.sample_size) == 0:
        return
    if (strategy.task_length or math.inf) < (least := setting.batch_size * length):
        raise UserError(
            f"{strategy.name} would consolidate every {strategy.task_length} steps, but the lanes "
            f"take {least} to play a sequence each. Raise its consolidate_every."
        )
    strategy.task_sample = ReplayBuffer(steps and math.ceil(steps / length), strategy.generator)


def end_task(strategy: Strategy, networks: Networks) -> None:
    """The sample's latent states are those of the model as it is now."""
    sample = None
    if len(strategy.task_sample):
        sequences: Any = strategy.task_sample.rows
        with evaluating(networks), torch.no_grad():
            latents, _ = networks.world.observe(sequences, sample=False)
        sample = networks.as_rows(sequences, latents)[: strategy.sample_size]
    strategy.task_sample.clear()
    with timed(strategy.name, whole=True):
        if strategy.on_task_end(sample) is not None:
            raise UserError(f"{strategy.name} asks for a Phase, and dreamer cannot train one.")
