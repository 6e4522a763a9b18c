"""Streams of environment steps, for training and for validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from sequoia_like.core.batch import Observations, Rewards, Trajectories
from sequoia_like.core.errors import warn
from sequoia_like.core.metrics import EpisodeMetrics
from sequoia_like.core.seeding import derive_seed
from sequoia_like.settings.rl.demonstrations import demonstrate
from sequoia_like.settings.rl.lanes import LONGEST_UNLIMITED_EPISODE, Lanes
from sequoia_like.settings.rl.tasks import TaskSet
from sequoia_like.settings.rl.workers import WorkerPool
from sequoia_like.settings.source import LaneStream, Stream

# Some environments pass their seed on to code that takes 32 bits.
SEED_RANGE = 2**31


class _Playing(Stream):
    def __init__(self, tasks: TaskSet, pool: WorkerPool, num_envs: int, is_training: bool) -> None:
        self.batch_size = num_envs
        self._tasks = tasks
        self._lanes = Lanes(tasks, num_envs, is_training, pool)

    def request(self) -> tuple[Observations, None]:
        return self._lanes.observations(), None

    def close(self) -> None:
        self._lanes.close()


class TrainingStream(_Playing, LaneStream):
    """Visits follow one another; a lane takes up a new task when its episode ends.

    In a drifting stream each visit is pure at its middle. Between two middles, physics are
    interpolated at every step; other tasks are drawn for each episode with a sliding probability.
    """

    saved = ("_rng", "_visit_of_lane", "_steps_of_visit")

    def __init__(
        self,
        tasks: TaskSet,
        pool: WorkerPool,
        visits: Sequence[int | None],
        drifts: bool,
        steps_per_visit: int,
        num_envs: int,
        seed: int,
    ) -> None:
        super().__init__(tasks, pool, num_envs, is_training=True)
        self._visits = visits
        self._drifts = drifts
        self._steps_per_visit = steps_per_visit
        self._length = len(visits) * steps_per_visit // num_envs
        self._rng = np.random.default_rng(seed)
        self.budget = self._length * num_envs
        self.online = EpisodeMetrics()
        self._visit_of_lane = np.zeros(num_envs, dtype=int)
        self._steps_of_visit = np.zeros(len(visits), dtype=int)
        for lane in range(num_envs):
            self._reset(lane)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lanes": self._lanes.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.episodes_restarted = not self._lanes.replay(state["lanes"])
        if self.episodes_restarted:
            for lane in range(self.batch_size):
                self._steps_of_visit[self._visit_of_lane[lane]] += self._lanes.episode(
                    lane
                ).total_length
                self._reset(lane)

    def __len__(self) -> int:
        return self._length

    def boundaries_passed(self) -> int:
        return min(self.steps // self._steps_per_visit, len(self._visits) - 1)

    def _blend(self) -> tuple[int, int, float]:
        """The two tasks between which the stream is drifting, and the second one's weight."""
        last = len(self._visits) - 1
        time = min(max(self.steps / self._steps_per_visit - 0.5, 0), last)
        return self._visits[int(time)] or 0, self._visits[min(int(time) + 1, last)] or 0, time % 1

    def _drifted_parameters(self) -> dict[str, float]:
        if not self._drifts:
            return {}
        earlier, later, weight = self._blend()
        start, end = self._tasks.parameters[earlier], self._tasks.parameters[later]
        return {name: value + weight * (end[name] - value) for name, value in start.items()}

    def demonstrations(self, steps: int, seed: int) -> Trajectories | None:
        return demonstrate(self._tasks, steps, seed)

    def restart(self, lane: int, seed: int) -> None:
        if self._lanes.is_between_lives(lane):
            return
        self._steps_of_visit[self._visit_of_lane[lane]] += self._lanes.episode(lane).total_length
        self._reset(lane, np.random.default_rng(seed))

    def _reset(self, lane: int, rng: np.random.Generator | None = None) -> None:
        rng = rng or self._rng
        self._visit_of_lane[lane] = visit = self.boundaries_passed()
        task = self._visits[visit]
        if task is None:
            task = int(rng.integers(self._tasks.count))
        elif self._drifts:
            earlier, later, weight = self._blend()
            task = later if rng.random() < weight else earlier
        self._lanes.reset(lane, task, int(rng.integers(SEED_RANGE)), self._drifted_parameters())

    def respond(self, actions: Tensor) -> Rewards:
        return self._step(actions, range(self.batch_size))

    def respond_in(self, lanes: slice, actions: Tensor) -> Rewards:
        for_all = actions.new_zeros(self.batch_size, *actions.shape[1:])
        for_all[lanes] = actions
        return self._step(for_all, range(self.batch_size)[lanes])[lanes]

    def _step(self, actions: Tensor, lanes: range) -> Rewards:
        if parameters := self._drifted_parameters():
            for lane in lanes:
                self._lanes.set_parameters(lane, parameters)
        rewards, ended = self._lanes.step(actions, lanes)
        self.steps += len(lanes)
        self.position = self.steps // self.batch_size
        for lane in ended:
            episode = self._lanes.episode(lane)
            self.online = episode + self.online
            self._steps_of_visit[self._visit_of_lane[lane]] += episode.total_length
            self._reset(lane)
        if self.position >= self._length and not (self._drifts and self._tasks.shift == "physics"):
            self._warn_of_crowded_out_visits()
        return rewards

    def _warn_of_crowded_out_visits(self) -> None:
        steps = self._steps_of_visit.copy()
        for lane, visit in enumerate(self._visit_of_lane):
            steps[visit] += self._lanes.episode(lane).total_length
        if steps.min() < self._steps_per_visit / 2:
            warn(
                f"Episodes outlast their tasks, which got {steps.tolist()} steps in place of "
                f"{self._steps_per_visit} each. Raise train_steps_per_task, or lower num_envs."
            )


class ValidationStream(_Playing):
    """Each pass starts the same episodes, and ends when every lane has finished its first.

    Its rewards and endings are those of the return that is scored, also with score success.
    """

    def __init__(
        self, tasks: TaskSet, pool: WorkerPool, task_of_lane: Sequence[int], seed: int
    ) -> None:
        super().__init__(tasks, pool, len(task_of_lane), is_training=False)
        self._task_of_lane = task_of_lane
        self._seed = seed
        self._unfinished: set[int] = set()

    def __len__(self) -> int:
        return max(limit or LONGEST_UNLIMITED_EPISODE for limit in self._tasks.time_limits)

    @property
    def exhausted(self) -> bool:
        return not self._unfinished

    def _reset(self, lane: int) -> None:
        seed = derive_seed(self._seed, lane, self.position) % SEED_RANGE
        self._lanes.reset(lane, self._task_of_lane[lane], seed)

    def begin_pass(self) -> None:
        self.passes += 1
        self.position = 0
        self._unfinished = set(range(self.batch_size))
        for lane in range(self.batch_size):
            self._reset(lane)

    def respond(self, actions: Tensor) -> Rewards:
        self.position += 1
        self.steps += self.batch_size
        rewards, ended = self._lanes.step(actions, range(self.batch_size))
        rewards = self._lanes.as_scored(rewards, ended)
        self._lanes.refuse_endless_episodes()
        self._unfinished.difference_update(ended)
        for lane in ended:
            self._reset(lane)
        return rewards
