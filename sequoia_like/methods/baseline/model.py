"""The baseline's network."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sequoia_like.core import ranks
from sequoia_like.core.batch import Actions, ForwardPass, Inputs, Observations, Rewards, map_tensors
from sequoia_like.core.distributions import Distribution, Prediction, categorical_of
from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.methods.baseline.heads.base import OutputHead
from sequoia_like.methods.baseline.heads.classification import ClassificationHead
from sequoia_like.methods.baseline.inference import TaskInference
from sequoia_like.methods.baseline.multihead import MultiHead, by_task, task_groups
from sequoia_like.methods.data.rows import Rollout, Rows
from sequoia_like.methods.encoders.frozen import FrozenEncoder
from sequoia_like.methods.encoders.transformer.adapted import Transformer, WithExtras
from sequoia_like.methods.networks.learner import Encode, Learner, Network
from sequoia_like.methods.networks.modes import sparing_batch_norm
from sequoia_like.methods.networks.normaliser import Normaliser


class BaselineModel(Learner):
    """A shared encoder (backbone), run once on a batch, followed by each sample's output head."""

    def __init__(
        self,
        encoder: nn.Module,
        heads: Sequence[OutputHead],
        task_inference: TaskInference | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = MultiHead(heads, self.logit_editors)
        self.task_inference = task_inference
        self.normaliser: Normaliser | None = None
        self._joining: WithExtras | None = None
        # By focus. It is made on first use, when the strategies have added their modules.
        self._idle_in: dict[str, list[nn.Parameter]] | None = None

    def normalised(self, observations: Observations) -> Observations:
        if self.normaliser is None:
            return observations
        return replace(observations, x=self.normaliser(observations.x, observations.task_labels))

    def forward_in_shards(self, observations: Observations) -> ForwardPass:
        # Only the encoder's: with the whole batch's outputs, no loss or strategy sees a difference.
        if ranks.place().size == 1:
            return self(observations)
        return self._forward(observations, partial(ranks.in_shards, self._with_extras))

    def forward_for_loss(self, observations: Observations) -> ForwardPass:
        if self.focus != "critic" or self.heads[0].critic_reads_encoder:
            return self.forward_in_shards(observations)
        self.heads.mark_busy(observations)
        nothing = self._no_representations(observations)
        return ForwardPass(observations, nothing, Actions(nothing))

    def _no_representations(self, observations: Observations) -> Tensor:
        return torch.empty(observations.batch_size, 0, device=self.device)

    def forward(self, observations: Observations) -> ForwardPass:
        return self._forward(observations, self._with_extras)

    @property
    def _prompted(self) -> Transformer | None:
        encoder = self.encoder
        return encoder if isinstance(encoder, Transformer) and encoder.prompters else None

    def _with_extras(self, observations: Observations) -> Tensor:
        if (prompted := self._prompted) is None:
            return self._represent(observations)
        if self._joining is None:
            # Not as a part of this module, which has the encoder already.
            vars(self)["_joining"] = WithExtras(prompted)
        return self.runner(vars(self)["_joining"], observations.x)

    def _forward(
        self, observations: Observations, represent: Callable[[Observations], Tensor]
    ) -> ForwardPass:
        seen = self.normalised(observations)
        representations, extras = represent(seen), None
        if (prompted := self._prompted) is not None:
            representations, extras = prompted.split(representations)
        if self.task_inference is not None:
            if observations.task_labels is None:
                if torch.compiler.is_exporting():
                    raise UserError("task_inference picks a head for each sample in Python.")
                tasks = self.task_inference(self.heads, seen, representations)
                observations, seen = (replace(o, task_labels=tasks) for o in (observations, seen))
            elif self.training:
                self.task_inference.record(self.heads.groups(observations), representations)
        prediction = self.heads.forward(seen, representations)
        return ForwardPass(observations, representations, prediction, extras)

    def represent(self, observations: Observations) -> Tensor:
        return self._represent(self.normalised(observations))

    def _represent(self, observations: Observations) -> Tensor:
        if not self.encoder_wrappers:
            return self._encode(observations.x)
        assert observations.task_labels is not None
        return by_task(task_groups(observations.task_labels), self._encode_task, observations.x)

    def _encode(self, x: Inputs) -> Tensor:
        encoder = self.encoder
        with sparing_batch_norm(encoder, x):
            # A frozen one has the runner within it, behind its cache.
            is_frozen = isinstance(encoder, FrozenEncoder)
            return (encoder(x) if is_frozen else self.runner(encoder, x)).flatten(1)

    def _encode_task(self, task: int, x: Inputs) -> Tensor:
        encode: Encode = self._encode
        if self.encoder_wrappers:
            # A wrapper that works in place must not reach the stored rows.
            x = map_tensors(Tensor.clone, x)
        for wrap in self.encoder_wrappers:
            encode = partial(wrap, task, encode=encode)  # type: ignore[call-arg]
        return encode(x)

    def distribution(self, x: Inputs, task: int) -> Distribution:
        x = x if self.normaliser is None else self.normaliser(x, task)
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
        observations = self.normalised(replace(observations, task_labels=labels))
        return self.heads.run_head(task, observations, representations).distribution

    def forward_from(self, observations: Observations, representations: Tensor) -> ForwardPass:
        prediction = self.heads.forward(self.normalised(observations), representations)
        return ForwardPass(observations, representations, prediction)

    def _classifying_head(self) -> ClassificationHead:
        head = self.heads[0]
        if self.nb_heads > 1 or not isinstance(head, ClassificationHead) or len(head.network) > 1:
            raise UserError(
                "This method needs one classification head for all tasks, without hidden_layers."
            )
        return head

    def get_classifier(self) -> nn.Module:
        return self._classifying_head().network[0]

    def set_classifier(self, layer: Any) -> None:
        head = self._classifying_head()
        head.network[0] = layer.to(self.device)
        head.spec = replace(head.spec, input_size=layer.weight.shape[1])
        self.heads.find_parameters()

    def every_output(self, observations: Observations) -> list[Tensor]:
        inputs = self.normalised(observations), self.represent(observations)
        outputs = [head(*inputs).distribution.outputs() for head in self.heads]
        return outputs + [values for head in self.heads for values in head.critic_outputs(*inputs)]

    def observe(self, rows: Rows) -> None:
        self.heads.observe(rows.observations, rows.rewards)
        # Where tasks are told, the rows may be exemplars of older ones.
        tasks = None if self.heads[0].spec.boundaries_told else rows.observations.task_labels
        if self.task_inference is not None and tasks is not None:
            self.task_inference.last.copy_(tasks[-1])

    def around_step(self) -> AbstractContextManager[None]:
        head = self.heads[0]
        if isinstance(head, ClassificationHead) and head.masks_by_task:
            return head.sparing_other_classes()
        return super().around_step()

    def as_tested(self, forward_pass: ForwardPass) -> ForwardPass:
        head = self.heads[0]
        if not isinstance(head, ClassificationHead) or head.hparams.test_classes != "seen":
            return forward_pass
        among_seen = categorical_of(forward_pass).among(head.seen)
        return replace(forward_pass, actions=Prediction(among_seen.mode(), among_seen))

    def after_learning(self, rows: Rows) -> None:
        # Not sooner, so that a rollout is learned from with the statistics that it was played with.
        if self.normaliser is not None:
            self.normaliser.add(rows.observations)

    def _as_heads_see(self, forward_pass: ForwardPass) -> ForwardPass:
        if self.normaliser is None:
            return forward_pass
        return replace(forward_pass, observations=self.normalised(forward_pass.observations))

    def get_loss(self, forward_pass: ForwardPass, rows: Rows) -> Loss:
        seen = self._as_heads_see(forward_pass)
        return self.heads.get_loss(seen, rows.actions, rows.rewards, self.focus)

    def diagnose(self, forward_pass: ForwardPass, rows: Rows) -> dict[str, Tensor]:
        def of_head(task: int, *parts: Any) -> dict[str, Tensor]:
            return self.heads[task].diagnose(*parts)

        groups = self.heads.groups(forward_pass.observations)
        by_row = by_task(groups, of_head, self._as_heads_see(forward_pass), rows.actions)
        summary: dict[str, Tensor] = {}
        for name, values in by_row.items():
            if name in ("q", "value"):
                summary |= {
                    f"{name}_mean": values.mean(),
                    f"{name}_variance": values.var(correction=0),
                }
            else:
                summary[name] = values.mean()
        return summary

    def targets(self, rollout: Rollout) -> Rewards:
        if not self.heads[0].has_critic:
            return self.heads.targets(rollout)
        both = map_tensors(
            lambda *parts: torch.cat(parts).flatten(0, 1), rollout.observations, rollout.successors
        ).to(self.device)
        seen = self.normalised(both)
        represent = (
            self._represent if self.heads[0].critic_reads_encoder else self._no_representations
        )
        values = self.heads.values(seen, represent(seen))
        values = values.float().cpu().view(2, *rollout.used.shape)
        return self.heads.targets(replace(rollout, values=values[0], next_values=values[1]))

    def to_environment(self, sample: Tensor) -> Tensor:
        return self.heads[0].to_environment(sample)

    def answers(self, rows: Rows) -> Tensor:
        if rows.actions is not None:
            return rows.actions.y_pred
        return self.heads[0].from_environment(rows.rewards.y)

    def parameters_of(
        self, network: Network, trained: bool = True, frozen: bool = False
    ) -> dict[str, nn.Parameter]:
        flags = self.heads.trained.tolist()
        heads = [head for head, flag in zip(self.heads, flags, strict=True) if flag or not trained]
        actor = {*self.encoder.parameters(), *(p for h in heads for p in h.actor_parameters())}
        wanted = set() if network == "critic" else actor
        if network != "actor":
            wanted = wanted | {p for head in heads for p in head.critic_parameters()}
        return {
            name: p
            for name, p in self.named_parameters()
            if p in wanted and (frozen or p.requires_grad)
        }

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        self._idle_in = None
        self.heads.find_parameters()

    def take_idle_parameters(self) -> list[nn.Parameter]:
        idle = self.heads.take_idle_parameters()
        if self.focus == "both":
            return idle
        if self._idle_in is None:
            critic = list(self.parameters_of("critic", trained=False).values())
            self._idle_in = {"actor": critic, "critic": list({*self.parameters()} - {*critic})}
        return idle + self._idle_in[self.focus]
