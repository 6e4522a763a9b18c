"""The tasks of an RL run that extends another: its environment is one more task."""

from dataclasses import replace
from typing import Any

from sequoia_like.core.config import Config
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.metrics import Metrics
from sequoia_like.core.seeding import derive_seed
from sequoia_like.core.state import pack
from sequoia_like.core.view import SettingView
from sequoia_like.settings.history import History, setting_of
from sequoia_like.settings.rl.options import RLOptions
from sequoia_like.settings.rl.source import ReinforcementSource
from sequoia_like.settings.source import Evaluation, Moment, Predictor, Stream, TaskSource


def source_from(
    setting: RLOptions, config: Config, view: SettingView, first_task: int
) -> ReinforcementSource:
    """One run's own tasks, for the method of a run that has them from `first_task` on."""
    # Otherwise each new task would have the first one's episodes.
    seed = derive_seed(config.seed, "task", first_task) if first_task else config.seed
    source = ReinforcementSource(setting, replace(config, seed=seed))
    source.tasks.fit_into(view.observation_space, view.action_space, first_task)
    return source


class ExtendedEnvironments(TaskSource):
    """Each run so far has its own source. They share spaces and wrappers' statistics."""

    has_validation = True

    def __init__(self, setting: RLOptions, config: Config, history: History) -> None:
        before, self._history = history.view, history
        self.observation_space, self.action_space = before.observation_space, before.action_space
        self.has_byte_images, task = before.has_byte_images, before.nb_tasks
        self.nb_tasks, self.visits = task + 1, [*history.row_tasks, task]
        self.nb_fits = before.nb_fits + 1
        self._own = own = source_from(setting, config, before, task)
        if own.nb_tasks > 1:
            raise UserError("A run is extended by one task at a time, and so by one environment.")
        self.batch_size, self.budget = own.batch_size, own.budget
        self.resolved_options, self.moot_options = own.resolved_options, own.moot_options
        self._sources, self.objective_name = {task: own}, own.objective_name
        objects = [setting.dataset, setting.wrappers, *config.old_datasets]
        for origin in history.origins:
            first = origin["tasks"][0]
            try:
                earlier = setting_of(origin, type(setting), objects=objects)
                source = source_from(earlier, config, before, first)
            except UserError as error:
                warn(f"The tasks {origin['tasks']} are not scored. {error}")
                continue
            if source.objective_name != own.objective_name:
                raise UserError("All tasks of a run need one score, and reference_scores or none.")
            if own.tasks.has_masks and not source.tasks.has_masks and first == 0:
                raise UserError(
                    "The run has learned without action masks, so an extension cannot have them. "
                    "Set action_masks to false."
                )
            # What the method has stored has masks, and so must all that joins it.
            own.tasks.has_masks |= source.tasks.has_masks
            source.pool = own.pool
            self._sources[first] = source
            source.tasks.statistics = own.tasks.statistics.joined_with(source.tasks.statistics)
        self.has_running_inputs = any(each.has_running_inputs for each in self._sources.values())

    def train_stream(self, fit: int) -> Stream:
        return self._own.train_stream(0)

    def valid_stream(self, fit: int) -> Stream:
        return self._own.valid_stream(0)

    def evaluate(
        self, predict: Predictor, subset: int | None, until: Moment | None = None
    ) -> Evaluation:
        by_task: list[Metrics | None] = [None] * self.nb_tasks
        for first, source in sorted(self._sources.items()):
            by_task[first : first + source.nb_tasks] = source.evaluate(predict, subset).by_task
        return Evaluation(by_task)

    def describe_tasks(self) -> list[dict[str, Any]]:
        return [*self._history.tasks, *self._own.describe_tasks()]

    def close(self) -> None:
        self._own.close()

    def state_dict(self) -> dict[str, Any]:
        return self._own.state_dict() | {"history": pack(vars(self._history))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._own.load_state_dict(state)
