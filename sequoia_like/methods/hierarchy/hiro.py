"""Hierarchical RL with off-policy correction (Nachum et al., 2018).

Every c steps a manager gives a worker a goal, and learns from reward_scale·Σr. Since the worker
changes, a stored goal is relabelled: of itself, the displacement that followed, and Gaussian draws
around that, it becomes the one under which today's worker best repeats the stored actions.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from gymnasium.spaces import Box

from sequoia_like.core.batch import Actions
from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Fraction, Index, Positive, coerce, option_types
from sequoia_like.core.search import DISCOUNTS, tunable
from sequoia_like.core.seeding import derive_seed
from sequoia_like.core.view import SettingView
from sequoia_like.methods.agents.goal import GoalSAC, GoalSACHead, GoalTD3, GoalTD3Head
from sequoia_like.methods.baseline.heads.base import OutputHead
from sequoia_like.methods.data.feeds import Portion
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.driver.options import OptimiserOptions
from sequoia_like.methods.hierarchy.base import Hierarchy, HighLevelRoutine
from sequoia_like.methods.hierarchy.worker import GoalSpace, Worker
from sequoia_like.methods.strategies.base import Strategy

_DRAWS = 8
# The deviation of those draws, as a share of goal_range.
_SPREAD = 0.5
# What the worker takes from the manager, unless `worker` says otherwise.
_INHERITED = (
    *option_types(OptimiserOptions),
    *("hidden", "activation", "layer_norm", "normalize_observations", "diagnostics_every"),
    *("minibatch_size", "warmup_steps", "tau", "buffer", "buffer_size"),
)
# These belong to a Trainer, a collector or several heads, and the worker has none.
_NOT_FOR_WORKERS = {*option_types(GoalTD3.HParams), "n_steps"} - {*_INHERITED, "encoder"}


@dataclass
class ManagerOptions:
    # The discount factor of the manager (the high-level policy), applied once for each segment.
    gamma: Fraction = tunable(0.99, choices=DISCOUNTS)
    # The number of gradient updates of the manager for each environment step.
    updates_per_step: Positive = 0.1
    # The manager's reward is the sum of a segment's rewards, multiplied by this.
    reward_scale: Positive = 0.1
    # Relabel the stored goals (off-policy correction). If false, the manager learns from the goals
    # that it originally set.
    relabel: bool = True


class ManagerHead(GoalTD3Head):
    @dataclass
    class HParams(ManagerOptions, GoalTD3Head.HParams):
        pass


class SoftManagerHead(GoalSACHead):
    @dataclass
    class HParams(ManagerOptions, GoalSACHead.HParams):
        pass


class ManagerRoutine(HighLevelRoutine):
    controller: Worker

    def start_fit(self) -> None:
        super().start_fit()
        self.controller.agent.updater.optimisation.start_fit()
        self.controller.agent.routine.start_fit()

    def learn(self, portion: Portion, most: int) -> Iterator[Loss]:
        rows, segments, worker = portion.rows, portion.rollout, self.controller
        assert rows.actions is not None and segments is not None
        goals = self.learner.to_environment(rows.actions.y_pred.cpu())
        worker_losses = worker.learn(segments, goals, self.learner.progress.in_fit)
        if self.options.relabel:
            rows = replace(rows, extras=worker.record(segments)).to(self.learner.device)
        for loss in super().learn(replace(portion, rows=rows), most):
            yield sum(worker_losses, loss)

    def relabelled(self, rows: Rows) -> tuple[Rows, torch.Tensor]:
        """Also marks the rows whose goals have changed."""
        assert rows.actions is not None and rows.extras is not None
        head: Any = self.learner.heads[0]
        space, given = self.controller.space, rows.actions.y_pred
        moved = space.position(rows.rewards.next_x) - space.position(rows.observations.x)
        observed = moved / head.radius
        noise = torch.randn(_DRAWS, *given.shape, generator=self.generator).to(given.device)
        others = torch.cat([observed[None], observed + _SPREAD * noise]).clamp(-1, 1)
        candidates = torch.cat([given[None], head.unsquash(others)])
        best = self.controller.misfits(rows.extras, head.radius * head.squash(candidates)).argmin(0)
        chosen = Actions(candidates[best, torch.arange(len(best))])
        return Rows(rows.observations, rows.rewards, chosen), best > 0

    def update(self) -> Loss:
        if not self.options.relabel:
            return super().update()
        rows, has_changed = self.relabelled(self.buffer.draw(self.options.minibatch_size))
        loss = self.updater.update(rows)
        return loss + Loss(loss.name, metrics={"relabelled": has_changed.float().mean()})

    def take_diagnostics(self) -> list[tuple[int, dict[str, float]]]:
        return super().take_diagnostics() + [
            (self.updater.updates, {f"worker/{name}": value for name, value in values.items()})
            for _, values in self.controller.agent.routine.take_diagnostics()
        ]


class HIRO(Hierarchy, name="hiro"):
    """Hierarchical RL: a manager sets goals, and a worker learns to reach them."""

    @dataclass
    class HParams(Hierarchy.HParams):
        # The number of steps for which each of the manager's goals lasts, c.
        segment_length: Count = 10
        # The indices of achieved_goal, or of a plain observation, that make up the goal space.
        # Unset: all of them.
        goal_entries: tuple[Index, ...] | None = None
        # How far away a goal can be: one number, or one for each of the goal's entries. Unset: a
        # quarter of each entry's range.
        goal_range: tuple[Positive, ...] | None = None
        # The indices of the observation that the worker does not see, such as its position.
        hide_from_worker: tuple[Index, ...] = ()
        # Give the manager an entropy bonus. It is then a gc_sac agent, and takes its options.
        manager_entropy: bool = False
        # Give the worker an entropy bonus. It is then a gc_sac agent, and takes its options.
        worker_entropy: bool = False
        # The hyperparameters of the worker (the low-level policy), such as
        # '{gamma: 0.9, updates_per_step: 0.5}'.
        worker: Mapping[str, Any] | None = None

    saved = ("worker",)
    action_spaces = (Box,)
    fixed_head = ManagerHead
    routine_class = ManagerRoutine

    @classmethod
    def _possible_heads(cls, kind: str | None, given: Mapping[str, Any]) -> list[type[OutputHead]]:
        is_soft = coerce("manager_entropy", given.get("manager_entropy", False), bool)
        return [SoftManagerHead, ManagerHead] if is_soft else [ManagerHead, SoftManagerHead]

    def unused_options(self, setting: SettingView) -> dict[str, str]:
        own = {"early_stopping_patience": "in hiro, where it would restore only the manager"}
        return super().unused_options(setting) | own

    @classmethod
    def why_not_with(cls, strategy: type[Strategy], setting: Any) -> str | None:
        if strategy.role == "isolates":
            return "it cannot isolate hiro's tasks, which share a worker"
        if strategy.needs.images:
            return "it needs images, and hiro takes vectors"
        return super().why_not_with(strategy, setting)

    def command_space(self, setting: SettingView) -> Box:
        self._goals = GoalSpace(setting.observation_space, self.hparams)
        return self._goals.box

    def make_controller(self, setting: SettingView) -> Worker:
        options, own = self.own_options(), self.hparams.worker or {}
        kind = GoalSAC if self.hparams.worker_entropy else GoalTD3
        # Another optimiser has rates of its own.
        skipped = {
            *self._unused,
            *(("learning_rate", "weight_decay") if "optimizer" in own else ()),
        }
        inherited = {name: options[name] for name in _INHERITED if name not in skipped}
        view = replace(
            setting,
            observation_space=self._goals.worker_space,
            seed=derive_seed(setting.seed, "worker"),
        )
        try:
            if idle := sorted(own.keys() & _NOT_FOR_WORKERS):
                raise UserError(f"{idle[0]} has no effect.")
            self.worker = kind(**inherited | dict(own), multihead=False)
            self.worker.optional = frozenset(inherited.keys() - own.keys())
            self.worker.configure(view)
        except UserError as error:
            raise UserError(f"In the worker's options: {error}") from error
        if self.worker.updater.optimisation.follows_validation:
            raise UserError("The worker is not validated, so its lr_schedule cannot follow that.")
        return Worker(self.worker, self._goals, self.hparams.segment_length)

    def load_extended(self, state: Any, grown: Any, previous: SettingView) -> None:
        optimisation = self.worker.updater.optimisation
        optimisation.check_extension()
        super().load_extended(state, grown, previous)
        optimisation.extend()

    def statistics(self) -> dict[str, float]:
        own, workers = super().statistics(), self.worker.statistics()
        summed = ("parameters", "buffer_bytes", "stored_bytes")
        both = {name: own[name] + workers[name] for name in summed}
        return own | both | {"worker_updates": workers["updates"]}
