"""An RL run's trained agent, on an environment's raw observations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from sequoia_like.core.batch import Observations
from sequoia_like.core.config import Config
from sequoia_like.core.errors import UserError
from sequoia_like.core.method import Method
from sequoia_like.core.user_code import importing_from
from sequoia_like.experiments.trained.model import checked_tasks
from sequoia_like.runs.stored_run import StoredRun
from sequoia_like.settings import get_setting
from sequoia_like.settings.actions import checked_actions
from sequoia_like.settings.history import setting_of
from sequoia_like.settings.rl.extended import source_from
from sequoia_like.settings.rl.remote import RemoteEpisode
from sequoia_like.settings.rl.statistics import hand_over


class Agent:
    """What `load_model` gives for an RL run. It plays one episode at a time."""

    def __init__(
        self, run: StoredRun, method: Method, options: Mapping[str, Any], env: Any
    ) -> None:
        self.method, self.view, self._env = method, run.view, env
        self._directory, self._seed = run.manifest["working_directory"], options["seed"]
        self._statistics = run.source_state.get("statistics", {})
        earlier = run.latest_source_state.get("history", {}).get("origins", [])
        first = earlier[-1]["tasks"][-1] + 1 if earlier else 0
        origins: list[Any] = [*earlier, {"config": options, "tasks": [first]}]
        self._origins = {origin["tasks"][0]: origin for origin in origins}
        self._episodes: dict[int, RemoteEpisode] = {}
        self._playing: int | None = None
        self._objects = [options["dataset"], options["wrappers"]]

    def _episode_of(self, task: int) -> RemoteEpisode:
        if task not in self._episodes:
            first = max(number for number in self._origins if number <= task)
            with importing_from(self._directory):
                kind = get_setting(self.view.name)
                setting = setting_of(self._origins[first], kind, objects=self._objects)
                tasks = source_from(setting, Config(seed=self._seed), self.view, first).tasks
                tasks.statistics.assign(self._statistics)
                episode = RemoteEpisode(tasks, task - first)
            # Those are of wrappers that the user's own environment has.
            if others := {k: self._statistics[k] for k in episode.others & self._statistics.keys()}:
                hand_over(others, self._env)
            self._episodes[task] = episode
        return self._episodes[task]

    def reset(self) -> None:
        """Call it before the first observation of each episode."""
        self._playing = None

    def act(self, observation: Any, task: int | None = None, *, action_mask: Any = None) -> Any:
        """The action for the environment's `step`. The run's wrappers are applied on the way."""
        view, is_told = self.view, self.view.assumptions.test_task_labels
        number = int(checked_tasks(task, view))
        if self._playing not in (None, number):
            raise UserError("The task has changed within an episode. Call reset first.")
        episode, is_first = self._episode_of(number), self._playing is None
        allowed = episode.allowed(action_mask)

        def choose(x: Any, is_start: bool) -> np.ndarray:
            labels = torch.tensor([number]) if is_told else None
            seen = Observations(x, labels, torch.tensor([is_start]), action_mask=allowed)
            answer = self.method.get_actions(seen, view.action_space)
            return checked_actions(answer, 1, view.action_space).numpy()

        action = episode.action_after(observation, is_first, choose)
        self._playing = number
        return action
