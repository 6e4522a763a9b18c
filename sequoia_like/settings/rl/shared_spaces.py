"""The one observation space and the one action space in which a method sees all tasks."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from sequoia_like.core.errors import UserError
from sequoia_like.core.spaces import have_same_choices, parts_of
from sequoia_like.settings.rl.frames import Stacked
from sequoia_like.settings.rl.images import ImageRule
from sequoia_like.settings.rl.making import EnvironmentFactory
from sequoia_like.settings.rl.observations import ObservationCodec, hull


class SharedSpaces:
    factories: list[EnvironmentFactory]
    observation_space: gym.Space[Any]
    # The space of each part of an observation, as a method sees it.
    boxes: dict[str | None, Box]
    action_space: gym.Space[Any]
    # For each environment, what it calls each of a method's discrete actions.
    native_actions: np.ndarray

    def _read_spaces(self, envs: list[gym.Env[Any, Any]]) -> None:
        # `Stacked` has converted its frames already.
        converted, rule = ImageRule("bytes_only", False), self.factories[0].images
        self.codecs = [
            ObservationCodec(
                env.observation_space, converted if isinstance(env, Stacked) else rule.for_env(env)
            )
            for env in envs
        ]
        # Tasks may differ in their number of channels and of discrete actions, which are padded.
        shapes = [{key: box.shape[1:] for key, box in codec.boxes.items()} for codec in self.codecs]
        self.native_spaces = spaces = [env.action_space for env in envs]
        discrete = [space for space in spaces if isinstance(space, Discrete)]
        for task, env in enumerate(envs):
            if shapes[task] != shapes[0] or (
                len(discrete) < len(envs) and spaces[task] != spaces[0]
            ):
                raise UserError(
                    f"Task 0 has {envs[0].observation_space} and {spaces[0]}, but task {task} has "
                    f"{env.observation_space} and {spaces[task]}. Only channels and discrete "
                    "actions may differ."
                )
        self.boxes = {key: hull([codec.boxes[key] for codec in self.codecs]) for key in shapes[0]}
        if not isinstance(spaces[0], Discrete | Box | MultiDiscrete | MultiBinary):
            raise UserError(
                f"Actions in {spaces[0]} cannot be given as a tensor. Wrap the environment."
            )
        self.action_space = spaces[0]
        if discrete:
            count = max(int(space.n) for space in discrete)
            self.action_space = Discrete(count)
            # Methods count from 0. An action that a task lacks stands for its first one.
            self.native_actions = np.array(
                [
                    [space.start + (action if action < space.n else 0) for action in range(count)]
                    for space in discrete
                ]
            )

    def _widen_to(self, inputs: gym.Space[Any], actions: gym.Space[Any]) -> None:
        boxes = parts_of(inputs)
        fits = boxes.keys() == self.boxes.keys() and all(
            own.shape[1:] == boxes[key].shape[1:] and own.shape[0] <= boxes[key].shape[0]
            for key, own in self.boxes.items()
        )
        if isinstance(actions, Discrete) and isinstance(self.action_space, Discrete):
            if fits := fits and self.action_space.n <= actions.n:
                lacking = self.native_actions[:, [0] * int(actions.n - self.action_space.n)]
                self.native_actions = np.concatenate([self.native_actions, lacking], 1)
        elif actions != self.action_space and not have_same_choices(actions, self.action_space):
            fits = False
        if not fits:
            raise UserError(
                f"The agent was built for {inputs} and {actions}, but {self.factories[0].name} has "
                f"{self.observation_space} and {self.action_space}. A further task may have fewer "
                "channels or discrete actions, but not more, and must otherwise be the same."
            )
        self.boxes, self.action_space = boxes, actions
