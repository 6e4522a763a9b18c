"""Acting in an environment without a graph, and turning the steps into rows."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sequoia_like.core.batch import Actions, Observations, Rewards
from sequoia_like.core.distributions import Distribution, Prediction, distribution_of
from sequoia_like.core.environment import Environment
from sequoia_like.core.metrics import EpisodeMetrics, GradientUsageMetric, Metrics
from sequoia_like.core.state import Stateful
from sequoia_like.methods.data.feeds import Feed, Portion
from sequoia_like.methods.data.recurrent_state import RecurrentState
from sequoia_like.methods.data.rows import Rollout
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.modes import evaluating
from sequoia_like.methods.rollouts.cuts import Cut


class EpisodeCounter(Stateful):
    """Sums each lane's rewards, and hands over the episodes that have finished."""

    saved = ("_returns", "_lengths", "_finished")

    def __init__(self, lanes: int) -> None:
        self._returns, self._lengths = np.zeros(lanes), np.zeros(lanes, dtype=int)
        self._finished = EpisodeMetrics()

    def add(self, rewards: Rewards, counted: np.ndarray | bool = True) -> np.ndarray:
        """Returns which lanes' episodes ended."""
        assert rewards.terminated is not None and rewards.truncated is not None
        ended = rewards.terminated.numpy() | rewards.truncated.numpy()
        self._returns += rewards.y.numpy()
        self._lengths += 1
        if any(ended.tolist()):
            new = ended & counted
            self._finished += EpisodeMetrics(
                int(new.sum()), float(self._returns[new].sum()), int(self._lengths[new].sum())
            )
            self._returns[ended] = self._lengths[ended] = 0
        return ended

    def abandon(self, restarted: np.ndarray) -> bool:
        """Forget the episodes of lanes that have restarted. Returns whether any was under way."""
        was_under_way = bool(self._lengths[restarted].any())
        self._returns[restarted] = self._lengths[restarted] = 0
        return was_under_way

    def take(self) -> EpisodeMetrics:
        finished, self._finished = self._finished, EpisodeMetrics()
        return finished


class Collector(Feed):
    """Holds steps across updates for as long as the cut needs them."""

    saved = ("_cut", "_length", "_steps", "_episodes", "_memory", "usage")
    usage: GradientUsageMetric

    def __init__(
        self,
        env: Environment,
        learner: Learner,
        cut: Cut,
        explore: Callable[[Distribution], Tensor],
        act_otherwise: Callable[[Observations], Tensor | None] = lambda observations: None,
    ) -> None:
        self._act_otherwise = act_otherwise
        self._env, self._learner, self._cut, self._explore = env, learner, cut, explore
        self._memory = RecurrentState(learner.memory_size)
        self._batches, self._length = iter(env), len(env) - env.steps // env.batch_size
        self._steps: deque[tuple[Observations, Actions, Rewards]] = deque()
        self._episodes = EpisodeCounter(env.batch_size)
        self.usage = GradientUsageMetric()
        self._is_resuming = False

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._is_resuming = True

    def _drop_broken_episodes(self, observations: Observations) -> None:
        """Steps from before a restart must not be joined to those after it."""
        assert observations.done is not None
        self._is_resuming = False
        if self._episodes.abandon(observations.done.numpy()):
            self._cut.forget()
            self._steps.clear()

    @property
    def done(self) -> float:
        return self._cut.now / self._length if self._length else 1.0

    def _act_until_due(self) -> None:
        learner, cut, is_due = self._learner, self._cut, False
        on_cpu = learner.device.type == "cpu"
        while not is_due and cut.now < self._length:
            batch = next(self._batches, None)
            if batch is None:
                # Other workers have taken the rest of the budget.
                self._length = cut.now
                return
            observations = self._memory.recall(batch[0])
            if self._is_resuming:
                self._drop_broken_episodes(observations)
            forward_pass = learner(observations if on_cpu else observations.to(learner.device))
            # A Normal's deviation can be a view of a parameter.
            policy = distribution_of(forward_pass).map(Tensor.clone if on_cpu else Tensor.cpu)
            if (sample := self._act_otherwise(forward_pass.observations)) is None:
                sample = self._explore(policy)
            rewards = self._env.send(learner.to_environment(sample))
            if learner.memory_size:
                self._memory.keep(forward_pass.representations)
                rewards = replace(rewards, next_x=self._memory.successor(rewards.next_x))
            self._steps.append((observations, Prediction(sample, policy), rewards))
            is_due = cut.is_due(self._episodes.add(rewards))
            self._forget_old_steps()

    def _forget_old_steps(self) -> None:
        while len(self._steps) > self._cut.now - self._cut.keep_from:
            self._steps.popleft()

    def next_portion(self) -> Portion | None:
        with evaluating(self._learner), torch.no_grad():
            with torch.inference_mode():
                self._act_until_due()
            if not self._steps:
                return None
            observations, actions, rewards = zip(*self._steps, strict=True)
            cutting = self._cut.take(is_last=self.done == 1)
            self._forget_old_steps()
            usage = GradientUsageMetric(int(cutting.used.sum()), cutting.dropped)
            self.usage += usage
            if not usage.used:
                return None
            used = torch.from_numpy(cutting.used)
            rollout = Rollout(
                Observations.stack(observations),
                Actions.stack(actions),
                Rewards.stack(rewards),
                used,
            )
            targets = self._learner.targets(rollout)
        rows, continues = rollout.as_rows(targets)
        metrics: dict[str, Metrics] = {usage.name: usage}
        if (episodes := self._episodes.take()).n_episodes:
            metrics[episodes.name] = episodes
        portion = Portion(rows, metrics=metrics, continues=continues, rollout=rollout)
        if self._cut.backward_per_episode:
            starts = (~continues).nonzero()[:, 0].tolist()
            return replace(portion, sizes=np.diff([*starts, len(continues)]).tolist())
        return portion
