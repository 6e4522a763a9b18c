"""Environments stepped side by side, each in a task of its own."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from sequoia_like.core.batch import Inputs, Observations, Rewards
from sequoia_like.core.errors import UserError
from sequoia_like.core.metrics import EpisodeMetrics
from sequoia_like.core.state import pack, unpack
from sequoia_like.settings.rl.array_envs import ARRAY_ENVS
from sequoia_like.settings.rl.masks import ActionMasks
from sequoia_like.settings.rl.observations import as_inputs
from sequoia_like.settings.rl.tasks import TaskSet
from sequoia_like.settings.rl.vector_envs import GymnasiumVectorEnv, VectorEnv
from sequoia_like.settings.rl.workers import WorkerPool, WorkersVectorEnv

# An evaluation has to end, also where the environment sets no time limit.
LONGEST_UNLIMITED_EPISODE = 10_000


def vector_env_class(tasks: TaskSet) -> type[VectorEnv]:
    return ARRAY_ENVS.get(tasks.plain_class, GymnasiumVectorEnv)


class Lanes:
    """Nothing resets by itself, so a step is always a true transition within one task.

    An episode here is the one that is scored. If wrappers end theirs sooner, as at the loss of a
    life, the method sees each of those end and the next begin.
    """

    def __init__(
        self, tasks: TaskSet, count: int, is_training: bool = False, pool: WorkerPool | None = None
    ) -> None:
        self.count, self._is_training = count, is_training
        self.task_of_lane = np.zeros(count, dtype=np.int64)
        self._tasks = tasks
        kind = vector_env_class(tasks)
        make = partial(WorkersVectorEnv, kind, pool) if pool and pool.size else kind
        self._envs: VectorEnv = make(tasks, count, is_training)
        self._masks = None if self._envs.masks is None else ActionMasks(tasks)
        self._x = self._envs.x
        self._is_first = np.zeros(count, dtype=bool)
        self._returns = np.zeros(count)
        # The returns that are scored, and what the latest step added to them.
        self._scores = np.zeros(count) if tasks.is_metered else self._returns
        self._scored_rewards = np.zeros(count)
        self._lengths = np.zeros(count, dtype=np.int64)
        self._succeeded = np.zeros(count, dtype=bool)
        self._judged = np.zeros(count, dtype=bool)
        self._gains = np.ones(count)
        # For each lane: the arguments of its last reset, then each action and change of physics.
        self._histories: list[list[Any]] = [[] for _ in range(count)]
        # The history and the return of each lane's previous episode.
        self._previous: list[tuple[list[Any], float]] = [([], 0.0)] * count

    def reset(
        self, lane: int, task: int, seed: int, parameters: Mapping[str, float] | None = None
    ) -> None:
        self._previous[lane] = (self._histories[lane], float(self._returns[lane]))
        self._histories[lane] = [(task, seed, parameters)]
        self.task_of_lane[lane] = task
        self._envs.choose(lane, task)
        self.set_parameters(lane, parameters or self._tasks.parameters[task])
        self._envs.reset(lane, seed)
        self._is_first[lane] = True
        self._returns[lane] = self._lengths[lane] = self._succeeded[lane] = self._judged[lane] = 0
        self._scores[lane] = 0
        self._check_observations([lane])

    @property
    def _wrapped(self) -> GymnasiumVectorEnv:
        assert isinstance(self._envs, GymnasiumVectorEnv)
        return self._envs

    def _place(self, lane: int) -> str:
        task, seed, _ = self._histories[lane][0]
        step = f"step {self._lengths[lane]}" if self._lengths[lane] else "the reset"
        kind = "a training" if self._is_training else "an evaluation"
        name = self._tasks.describe(task)["environment"]
        return f"In task {task} ({name}), at {step} of {kind} episode with the seed {seed}"

    def _check_observations(self, lanes: Sequence[int]) -> None:
        for key, x in self._x.items():
            # Several times quicker than `isfinite`, which then has the last word.
            if math.isfinite(
                np.vdot(x, x) if len(lanes) > 1 else np.vdot(x[lanes[0]], x[lanes[0]])
            ):
                continue
            for lane in lanes:
                for entry in np.argwhere(~np.isfinite(x[lane])).tolist():
                    part = "" if key is None else f"[{key!r}]"
                    raise UserError(
                        f"{self._place(lane)}, observation{part}{entry} is {x[lane][*entry]}. "
                        "It cannot be NaN or infinite."
                    )

    def _check_rewards(self, rewards: np.ndarray) -> None:
        if not math.isfinite(sum(rewards.tolist())):
            lane = int(np.isfinite(rewards).argmin())
            raise UserError(
                f"{self._place(lane)}, the reward is {rewards[lane]}. It cannot be NaN or infinite."
            )

    def set_parameters(self, lane: int, parameters: Mapping[str, float]) -> None:
        if parameters:
            self._envs.set_parameters(lane, parameters)
            self._gains[lane] = self._tasks.physics.action_gain(parameters)
            self._histories[lane].append(parameters)

    def observations(self) -> Observations:
        labels, done = self.task_of_lane + self._tasks.first_task, self._is_first.copy()
        return Observations(
            self._inputs(), *map(torch.from_numpy, (labels, done)), action_mask=self._allowed()
        )

    def _allowed(self) -> Tensor | None:
        if self._masks is None or self._envs.masks is None:
            return None
        return self._masks.allowed(self._envs.masks, self.task_of_lane)

    def _inputs(self) -> Inputs:
        if self._tasks.permutations is None:
            return as_inputs({key: array.copy() for key, array in self._x.items()})
        return as_inputs(self._tasks.permutations.observations(self._x, self.task_of_lane))

    def step(self, actions: Tensor, lanes: Sequence[int]) -> tuple[Rewards, list[int]]:
        """Step some lanes; the others keep their row. Also returns the lanes that ended."""
        given = actions.numpy()
        if (allowed := self._allowed()) is not None and not allowed.numpy()[
            lanes, given[lanes]
        ].all():
            self._tasks.warn_once(
                "The method takes actions that the action mask forbids. It should read "
                "observations.action_mask."
            )
        rewards, *ends, verdicts = self._envs.step(
            self._tasks.in_native_form(given, self.task_of_lane, self._gains), lanes
        )
        plain, success = given.tolist(), np.zeros(self.count, dtype=bool)
        for lane in lanes:
            self._histories[lane].append(plain[lane])
        for lane, verdict in verdicts.items():
            success[lane], self._judged[lane] = verdict, True
            self._succeeded[lane] |= verdict
        stepped = slice(None) if len(lanes) == self.count else lanes
        self._returns += rewards
        self._lengths[stepped] += 1
        self._is_first[stepped] = False
        self._check_observations(lanes)
        self._check_rewards(rewards)
        y, terminated, truncated, succeeded = map(
            torch.from_numpy, (rewards.astype(np.float32), *ends, success)
        )
        ended = (ends[0] | ends[1]).nonzero()[0].tolist()
        outcome = Rewards(
            y, terminated, truncated, succeeded, self._inputs(), next_action_mask=self._allowed()
        )
        return outcome, self._score(lanes, ended, ends[1]) if self._tasks.is_metered else ended

    def _score(self, lanes: Sequence[int], ended: list[int], truncated: np.ndarray) -> list[int]:
        """Add the environments' own rewards. Returns the lanes whose scored episode has ended."""
        ended = [lane for lane in ended if truncated[lane] or not self._goes_on(lane)]
        self._scored_rewards = np.zeros(self.count)
        for lane in lanes:
            self._scored_rewards[lane] = self._envs.reading(lane)[0]
            self._envs.clear_reading(lane)
        self._check_rewards(self._scored_rewards)
        self._scores += self._scored_rewards
        for lane in ended:
            # A wrapper that repeats actions sums their rewards in another order.
            if not math.isclose(
                self._scores[lane], self._returns[lane], rel_tol=1e-4, abs_tol=1e-5
            ):
                self._say_what_is_scored(
                    "changes the rewards. Training gets the changed ones, but scores are the "
                    "environment's own returns"
                )
        return ended

    def _goes_on(self, lane: int) -> bool:
        if not self._envs.reading(lane)[1]:
            return False
        self._say_what_is_scored(
            "ends episodes before the environment does. Evaluation plays on, and scores the "
            "environment's whole episodes"
        )
        self._is_first[lane] = goes_on = self._envs.next_life(lane)
        self._check_observations([lane])
        return goes_on

    def _say_what_is_scored(self, difference: str) -> None:
        if self._tasks.are_wrappers_ours:
            return
        self._tasks.warn_once(
            f"A wrapper ({', '.join(self._tasks.shaping_wrappers)}) {difference}. To score the "
            "wrapped returns, set scored_return to wrapped."
        )

    def as_scored(self, rewards: Rewards, ended: list[int]) -> Rewards:
        """What `step` has just returned, with the rewards and the endings that are scored."""
        if not self._tasks.is_metered and self._tasks.references is None:
            return rewards
        assert rewards.terminated is not None
        has_ended = torch.from_numpy(np.isin(np.arange(self.count), ended))
        earned = self._scored_rewards if self._tasks.is_metered else rewards.y.numpy()
        # An episode's last step also brings the score of a return of 0.
        scores = [
            self._tasks.score_of(task, reward) - self._tasks.score_of(task, 0) * (lane not in ended)
            for lane, (task, reward) in enumerate(
                zip(self.task_of_lane.tolist(), earned, strict=True)
            )
        ]
        y = torch.from_numpy(np.array(scores, np.float32))
        return replace(rewards, y=y, terminated=rewards.terminated & has_ended)

    def is_between_lives(self, lane: int) -> bool:
        return bool(self._is_first[lane] and self._lengths[lane])

    def episode(self, lane: int) -> EpisodeMetrics:
        """The lane's episode so far. It is a success if any of its steps was."""
        score = self._tasks.score_of(self.task_of_lane[lane], float(self._scores[lane]))
        return EpisodeMetrics(
            1,
            float(self._succeeded[lane]) if self._tasks.scores_success else score,
            int(self._lengths[lane]),
            int(self._succeeded[lane]),
            int(self._judged[lane]),
        )

    def refuse_endless_episodes(self) -> None:
        if None in self._tasks.time_limits and self._lengths.max() > LONGEST_UNLIMITED_EPISODE:
            raise UserError(
                f"An episode has not ended after {LONGEST_UNLIMITED_EPISODE:,} steps, and the "
                "environment has no time limit. Set max_episode_steps."
                + " If a wrapper ends the episodes, set scored_return to wrapped."
                * self._tasks.is_metered
            )

    def state_dict(self) -> dict[str, Any]:
        """An episode is saved as its seed and its actions. No environment is pickled."""
        current = list(zip(self._histories, self._returns, strict=True))
        state = {"previous": self._previous, "current": current, "x": self._x}
        # In an extension, the statistics may all be those of earlier tasks.
        if self._tasks.statistics and isinstance(self._envs, GymnasiumVectorEnv):
            state["wrappers"] = self._envs.wrapper_state()
        return pack(state)

    def replay(self, state: dict[str, Any]) -> bool:
        """Play the saved episodes again. Returns whether every lane arrived where it had been.

        The previous episode shows up an environment that remembers more than one.
        """
        state, matches = unpack(state), []
        with self._wrapped.replaying(state["wrappers"]) if "wrappers" in state else nullcontext():
            for lane in range(self.count):
                for history, total in (state["previous"][lane], state["current"][lane]):
                    matches.append(not history or self._play(lane, *history))
                    if self._tasks.statistics.scale_rewards:
                        # The scale of all but the latest rewards is not kept.
                        self._returns[lane] = total
                    matches.append(not history or self._returns[lane] == total)
        return all(matches) and all(
            np.array_equal(self._x[key], x) for key, x in state["x"].items()
        )

    def _play(self, lane: int, start: tuple[Any, ...], *events: Any) -> bool:
        """Returns false if the episode ends too soon."""
        dtype = torch.float32 if isinstance(self._tasks.action_space, Box) else torch.long
        self.reset(lane, *start)
        has_ended = False
        for event in events:
            if has_ended:
                return False
            if isinstance(event, dict):
                self.set_parameters(lane, event)
            else:
                action = torch.tensor(event, dtype=dtype)
                has_ended = bool(self.step(action.expand(self.count, *action.shape), [lane])[1])
        return True

    def close(self) -> None:
        self._envs.close()
