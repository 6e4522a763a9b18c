"""The baseline's network."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from sequoia_like.core.batch import ForwardPass, Inputs, Observations, map_tensors
from sequoia_like.core.distributions import Distribution
from sequoia_like.core.loss import Loss
from sequoia_like.methods.baseline.heads.base import OutputHead
from sequoia_like.methods.baseline.inference import TaskInference
from sequoia_like.methods.baseline.multihead import MultiHead, by_task, task_groups
from sequoia_like.methods.driver.learner import Encode, Learner, Network
from sequoia_like.methods.driver.modes import sparing_batch_norm
from sequoia_like.methods.driver.rows import Rollout, Rows, Targets


class BaselineModel(Learner):
    """An encoder, run once on a batch, and then each row's head."""

    def __init__(
        self,
        encoder: nn.Module,
        heads: Sequence[OutputHead],
        task_inference: TaskInference | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = MultiHead(heads)
        self.task_inference = task_inference

    def forward(self, observations: Observations) -> ForwardPass:
        representations = self.represent(observations)
        if self.task_inference is not None:
            if observations.task_labels is None:
                tasks = self.task_inference(self.heads, observations, representations)
                observations = replace(observations, task_labels=tasks)
            elif self.training:
                self.task_inference.record(self.heads.groups(observations), representations)
        return ForwardPass(observations, representations, self.heads(observations, representations))

    def represent(self, observations: Observations) -> Tensor:
        if not self.encoder_wrappers:
            return self._encode(observations.x)
        assert observations.task_labels is not None
        return by_task(task_groups(observations.task_labels), self._encode_task, observations.x)

    def _encode(self, x: Inputs) -> Tensor:
        with sparing_batch_norm(self.encoder, x):
            return self.encoder(x).flatten(1)

    def _encode_task(self, task: int, x: Inputs) -> Tensor:
        encode: Encode = self._encode
        for wrap in self.encoder_wrappers:
            encode = partial(wrap, task, encode=encode)  # type: ignore[call-arg]
        return encode(x)

    def distribution(self, x: Inputs, task: int) -> Distribution:
        representations = self._encode_task(task, x)
        labels = torch.full((len(representations),), task, device=representations.device)
        return self.heads.run_head(task, Observations(x, labels), representations).distribution

    @property
    def representation_size(self) -> int:
        return self.heads[0].spec.input_size

    @property
    def nb_heads(self) -> int:
        return len(self.heads)

    def head_distribution(self, forward_pass: ForwardPass, task: int) -> Distribution:
        observations, representations = forward_pass.observations, forward_pass.representations
        labels = torch.full((len(representations),), task, device=representations.device)
        observations = replace(observations, task_labels=labels)
        return self.heads.run_head(task, observations, representations).distribution

    def every_output(self, observations: Observations) -> list[Tensor]:
        inputs = observations, self.represent(observations)
        outputs = [head(*inputs).distribution.outputs() for head in self.heads]
        return outputs + [head.value(*inputs) for head in self.heads if head.has_critic]

    def observe(self, rows: Rows) -> None:
        self.heads.observe(rows.observations, rows.rewards)
        if self.task_inference is not None and rows.observations.task_labels is not None:
            self.task_inference.last.copy_(rows.observations.task_labels[-1])

    def get_loss(self, forward_pass: ForwardPass, rows: Rows) -> Loss:
        return self.heads.get_loss(forward_pass, rows.actions, rows.rewards)

    def targets(self, rollout: Rollout) -> Targets:
        if not self.heads[0].has_critic:
            return self.heads.targets(rollout)
        # A successor is valued by the head of the task in which its step was played.
        successors = replace(rollout.observations, x=rollout.rewards.next_x)
        both = map_tensors(
            lambda *parts: torch.cat(parts).flatten(0, 1).to(self.device),
            rollout.observations,
            successors,
        )
        values = (
            self.heads.values(both, self.represent(both)).float().cpu().view(2, *rollout.used.shape)
        )
        return self.heads.targets(replace(rollout, values=values[0], next_values=values[1]))

    def to_environment(self, sample: Tensor) -> Tensor:
        return self.heads[0].to_environment(sample)

    def answers(self, rows: Rows) -> Tensor:
        if rows.actions is not None:
            return rows.actions.y_pred
        return self.heads[0].from_environment(rows.rewards.y)

    def parameters_of(self, network: Network, trained: bool = True) -> dict[str, nn.Parameter]:
        flags = self.heads.trained.tolist()
        heads = [head for head, flag in zip(self.heads, flags, strict=True) if flag or not trained]
        actor = {*self.encoder.parameters(), *(p for h in heads for p in h.actor_parameters())}
        wanted = set() if network == "critic" else actor
        if network != "actor":
            wanted = wanted | ({p for head in heads for p in head.parameters()} - actor)
        return {name: p for name, p in self.named_parameters() if p in wanted and p.requires_grad}

    def take_idle_parameters(self) -> list[nn.Parameter]:
        return self.heads.take_idle_parameters()
