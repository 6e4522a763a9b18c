"""The streams and the evaluation of an RL run."""

import copy
from contextlib import closing
from typing import Any

from sequoia_like.core.config import Config
from sequoia_like.core.metrics import EpisodeMetrics
from sequoia_like.core.seeding import derive_seed, numpy_generator
from sequoia_like.core.state import pack, unpack
from sequoia_like.settings.rl.lanes import Lanes
from sequoia_like.settings.rl.memory import warn_of_wrappers_that_remember
from sequoia_like.settings.rl.options import RLOptions
from sequoia_like.settings.rl.stream import SEED_RANGE, TrainingStream, ValidationStream
from sequoia_like.settings.rl.tasks import TaskSet
from sequoia_like.settings.rl.workers import WorkerPool
from sequoia_like.settings.source import Evaluation, Moment, Predictor, Stream, TaskSource

MOST_EVALUATION_LANES = 64


class ReinforcementSource(TaskSource):
    has_validation = True

    def __init__(self, setting: RLOptions, config: Config) -> None:
        self._setting, self._config = setting, config
        self.tasks = tasks = TaskSet(setting, config.seed)
        self.pool = WorkerPool(setting.env_workers)
        self.objective_name = tasks.objective_name
        self.observation_space, self.action_space = tasks.observation_space, tasks.action_space
        self.nb_tasks = tasks.count
        self.batch_size = setting.num_envs
        self.score_bounds = setting.score_bounds or ((0.0, 1.0) if tasks.scores_success else None)
        self.has_running_inputs = tasks.statistics.scale_observations
        self.resolved_options = {
            "nb_tasks": tasks.count,
            "shift": tasks.shift,
            "frame_stack": setting.frames,
            "image_size": setting.side,
        }
        self.moot_options, self.has_byte_images = tasks.moot_options, tasks.has_byte_images
        is_mixed = setting.assumptions.stream == "mixed"
        self._steps_per_visit = setting.train_steps_per_task * (tasks.count if is_mixed else 1)
        self._plan(setting.visits(tasks.count))

    def _plan(self, visits: list[int | None]) -> None:
        self.visits = visits
        steps = self._steps_per_visit * len(self._visits_of_fit(0))
        self.budget = steps - steps % self.batch_size

    def only(self, task: int) -> TaskSource:
        alone = copy.copy(self)
        alone.tasks = self.tasks.untrained()
        alone._plan([task])
        return alone

    def state_dict(self) -> dict[str, Any]:
        return {"statistics": pack(self.tasks.statistics.values())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tasks.statistics.assign(unpack(state.get("statistics", {})))

    def _visits_of_fit(self, fit: int) -> list[int | None]:
        return [self.visits[fit]] if self._setting.assumptions.fit_per_task else self.visits

    def train_stream(self, fit: int) -> Stream:
        if fit == 0 and self._setting.wrapper_statistics == "shared":
            warn_of_wrappers_that_remember(self.tasks)
        return TrainingStream(
            self.tasks,
            self.pool,
            self._visits_of_fit(fit),
            drifts=self._setting.assumptions.stream == "drifts",
            steps_per_visit=self._steps_per_visit,
            num_envs=self.batch_size,
            seed=derive_seed(self._config.seed, "train episodes", fit),
        )

    def valid_stream(self, fit: int) -> Stream:
        task = self.visits[fit]
        tasks = list(range(self.nb_tasks)) if task is None else [task]
        seed = derive_seed(self._config.seed, "valid episodes", fit)
        return ValidationStream(
            self.tasks, self.pool, tasks * self._setting.test_episodes_per_task, seed
        )

    def _quotas(self, subset: int | None) -> list[list[tuple[int, int]]]:
        """The task and the seed of each episode of each lane, the same in every evaluation."""
        seed, purpose = self._config.seed, f"{self._config.evaluate_on} episodes"
        episodes = [
            (task, derive_seed(seed, purpose, task, number) % SEED_RANGE)
            for task in range(self.nb_tasks)
            for number in range(self._setting.test_episodes_per_task)[:subset]
        ]
        # Shuffled, so that a lane's position does not give its task away.
        episodes = [episodes[i] for i in numpy_generator(seed, "lanes").permutation(len(episodes))]
        count = min(len(episodes), MOST_EVALUATION_LANES)
        return [episodes[lane::count] for lane in range(count)]

    def evaluate(
        self, predict: Predictor, subset: int | None, until: Moment | None = None
    ) -> Evaluation:
        # Taking the first episodes to finish would favour short ones, hence the quotas.
        quotas = self._quotas(subset)
        metrics = [EpisodeMetrics()] * self.nb_tasks
        wanted = range(self.nb_tasks) if until is None else self.begun(until.row)

        # A lane idles once it has no wanted episode left. The wanted ones thus keep their lane and
        # their time, and a policy that samples its actions makes the same draws for them.
        def goes_on(lane: int) -> bool:
            return any(task in wanted for task, _ in quotas[lane])

        with closing(Lanes(self.tasks, len(quotas), pool=self.pool)) as lanes:
            playing = list(filter(goes_on, range(len(quotas))))
            for lane, quota in enumerate(quotas):
                lanes.reset(lane, *quota.pop())
            while playing:
                _, ended = lanes.step(predict(lanes.observations()).y_pred, playing)
                for lane in ended:
                    metrics[lanes.task_of_lane[lane]] += lanes.episode(lane)
                    if goes_on(lane):
                        lanes.reset(lane, *quotas[lane].pop())
                    else:
                        playing.remove(lane)
                lanes.refuse_endless_episodes()
        if self.tasks.scores_success and not any(each.n_judged for each in metrics):
            self.tasks.warn_once(
                "The score is success, but no episode of this evaluation had success or is_success "
                "in its info. Its scores of 0 are right only if the environment says so on success "
                "alone."
            )
        return Evaluation(list(metrics)).of_tasks(wanted)

    def close(self) -> None:
        self.pool.close()

    def describe_tasks(self) -> list[dict[str, Any]]:
        return [self.tasks.describe(task) for task in range(self.nb_tasks)]
