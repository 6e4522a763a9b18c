"""A task's wrappers, around an environment that somebody else steps.

Wrappers call `step` and wait for its answer, but here the answer comes with the next call. So a
step is tried on a copy of them, until the observations so far are enough to finish it.
"""

import copy
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor

from sequoia_like.core.errors import UserError
from sequoia_like.core.spaces import parts_of
from sequoia_like.settings.rl.masks import ActionMasks
from sequoia_like.settings.rl.observations import as_inputs
from sequoia_like.settings.rl.statistics import places
from sequoia_like.settings.rl.tasks import TaskSet


class _Stepped(Exception):
    """Its argument is the action, whose outcome is not known yet."""


class _StandIn(gym.Env[Any, Any]):
    """It gives the observations that it has been given. With pixels, those are the pictures."""

    def __init__(self, like: gym.Env[Any, Any]) -> None:
        self.observation_space, self.action_space = like.observation_space, like.action_space
        self.render_mode, self.metadata = like.render_mode, like.metadata
        self.waiting: list[Any] = []
        self._latest: Any = None

    def __deepcopy__(self, memo: Any) -> "_StandIn":
        return self

    def reset(self, **arguments: Any) -> Any:
        return self.step(None)[0], {}

    def step(self, action: Any) -> Any:
        if not self.waiting:
            raise _Stepped(action)
        self._latest = self.waiting.pop(0)
        return self._latest, 0.0, False, False, {}

    def render(self) -> Any:
        return self._latest


class RemoteEpisode:
    def __init__(self, tasks: TaskSet, task: int) -> None:
        self._tasks, self._task = tasks, np.array([task])
        index = tasks.factory_index(task)
        self._factory, self._codec = tasks.factories[index], tasks.codecs[index]
        with closing(self._factory.bare()) as env:
            self._stand_in = _StandIn(env)
            # The keys of the statistics that the environment keeps within itself.
            self.others = places(env).keys()
        self._wrapped: Any = None
        self._action: Any = None
        self._since_step: list[Any] = []

    def _check(self, observation: Any) -> None:
        parts = parts_of(self._stand_in.observation_space).items()
        for key, part in () if self._factory.has_pixels else parts:
            if key is not None and not (isinstance(observation, dict) and key in observation):
                raise UserError(f"The observation has no {key!r}.")
            own = observation if key is None else observation[key]
            if isinstance(part, gym.spaces.Box) and _shape_of(own) != part.shape:
                raise UserError(
                    f"The agent takes one observation of shape {part.shape}, not {_shape_of(own)}."
                    + " Of what reset returns, give the first part." * isinstance(own, tuple)
                )
        if self._factory.has_pixels and len(_shape_of(observation) or ()) != 3:
            raise UserError("The agent was trained on pixels, so give it what render returns.")

    def _inputs(self, observation: Any) -> Any:
        arrays = {key: np.zeros((1, *box.shape), "f4") for key, box in self._tasks.boxes.items()}
        self._codec.write(observation, arrays, 0)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise UserError("The observation is NaN or infinite.")
        shuffled = self._tasks.permutations
        return as_inputs(arrays if shuffled is None else shuffled.observations(arrays, self._task))

    def allowed(self, given: Any) -> Tensor | None:
        """From the environment's own action mask to the method's."""
        tasks = self._tasks
        if (given is None) == tasks.reads_masks:
            raise UserError(
                'The agent was trained with action masks. Give action_mask=info["action_mask"].'
                if given is None
                else "action_mask has no effect: the agent was trained without this task's masks."
            )
        if not tasks.has_masks:
            return None
        native = np.ones((1, tasks.native_actions.shape[1]), dtype=bool)
        if given is not None:
            count = self._stand_in.action_space.n  # type: ignore[attr-defined]
            if _shape_of(given) != (count,) or not np.any(given):
                raise UserError(f"action_mask must have {count} entries, and allow an action.")
            native[0, :count] = given
        return ActionMasks(tasks).allowed(native, self._task)

    def _advance(self) -> Any:
        """The wrappers' next observation. They are left as they were if `_Stepped` is raised."""
        self._stand_in.waiting, trial = list(self._since_step), copy.deepcopy(self._wrapped)
        outcome = trial.reset() if self._action is None else trial.step(self._action)
        self._wrapped, self._since_step = trial, []
        return outcome[0]

    def action_after(
        self, observation: Any, is_first: bool, choose: Callable[[Any, bool], np.ndarray]
    ) -> Any:
        """`choose` maps the method's inputs, and whether they start an episode, to its actions."""
        self._check(observation)
        try:
            if is_first:
                self._wrapped = self._factory.wrapped(self._stand_in)
                self._tasks.statistics.lend(places(self._wrapped), frozen=True)
                self._action, self._since_step = None, []
            # An environment may write its next observation into the same array.
            self._since_step.append(copy.deepcopy(observation))
            while True:
                actions = choose(self._inputs(self._advance()), self._action is None)
                [self._action] = self._tasks.in_native_form(actions, self._task)
        except _Stepped as stepped:
            [action] = stepped.args
            if action is None:
                raise UserError("A wrapper resets the environment, which act cannot do.") from None
            return action.item() if isinstance(action, np.generic) else action
        except (AttributeError, KeyError) as error:
            raise UserError(
                f"A wrapper needs more of the environment than its observations: {error!r}. Wrap "
                "the environment yourself, and use load_method."
            ) from error


def _shape_of(value: Any) -> tuple[int, ...] | None:
    try:
        return np.shape(value)
    except ValueError:
        return None
