"""The tasks of an RL run: which environment, with which physics or permutation."""

import copy
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from sequoia_like.core.errors import NoEffect, UserError, warn
from sequoia_like.core.plain import to_plain
from sequoia_like.core.seeding import numpy_generator
from sequoia_like.core.spaces import parts_of
from sequoia_like.envs.packages import is_a_game, is_of_a_benchmark
from sequoia_like.settings.rl import mistakes
from sequoia_like.settings.rl.frames import Stacked
from sequoia_like.settings.rl.images import ImageRule
from sequoia_like.settings.rl.inspection import habits_of
from sequoia_like.settings.rl.making import (
    EnvironmentFactory,
    has_action_wrapper,
    time_limit,
    users_wrappers,
)
from sequoia_like.settings.rl.observations import (
    as_space,
    has_byte_images,
    has_stacked_frames,
)
from sequoia_like.settings.rl.options import RLOptions
from sequoia_like.settings.rl.own_return import has_only_our_shaping, shaping_wrappers
from sequoia_like.settings.rl.permutations import Permutations
from sequoia_like.settings.rl.physics import parameters_of_tasks, physics_of
from sequoia_like.settings.rl.shared_spaces import SharedSpaces
from sequoia_like.settings.rl.statistics import Statistics


class TaskSet(SharedSpaces):
    # In an extended run, the number by which a method knows the first of these tasks.
    first_task = 0

    def __init__(self, setting: RLOptions, seed: int) -> None:
        self.moot_options: tuple[str, ...] = ()
        self._warnings: set[str] = set()
        listed = isinstance(setting.dataset, tuple)
        makers = setting.dataset if isinstance(setting.dataset, tuple) else (setting.dataset,)
        self.factories = [
            EnvironmentFactory(
                maker,
                setting.wrappers,
                setting.max_episode_steps,
                setting.side,
                setting.frames,
                ImageRule(setting.image_layout, setting.join_frames),
            )
            for maker in makers
        ]
        with ExitStack() as stack:
            envs = [stack.enter_context(closing(factory())) for factory in self.factories]
            self._read_spaces(envs)
            self._read_wrappers(envs, setting)
            self._read_images(envs, setting)
            self.physics = physics_of(envs[0].unwrapped)
            self.time_limits = [time_limit(env) for env in envs]
            is_plain = not listed and self.factories[0].adds_nothing_to(envs[0])
            # The class of the one environment, if it is Gymnasium's own and has no wrappers.
            self.plain_class = type(envs[0].unwrapped) if is_plain else None
            self._read_references(envs, setting)
            for env, codec, factory in zip(envs, self.codecs, self.factories, strict=True):
                if users_wrappers(env) or not is_of_a_benchmark(env):
                    mistakes.check_answers(env, codec, factory.name)
            self._read_habits(envs, setting)

        schedule = setting.task_schedule
        self.shift: str | None = None
        if listed:
            self.count = setting.task_count(len(makers), "the list of environments")
        else:
            self.count = setting.task_count(len(schedule) if schedule else None, "task_schedule")
            self.shift = setting.shift or (
                "physics" if schedule or self.physics.drawn else "permute"
            )
        # Every task sets the same parameters, so that none is left over from another task.
        self.parameters = (
            parameters_of_tasks(
                self.physics, setting.task_schedule, self.count, seed, self.factories[0].name
            )
            if self.shift == "physics"
            else [{}] * self.count
        )
        self.permutations: Permutations | None = None
        if self.shift == "permute" and self.count > 1:
            rng = numpy_generator(seed, "permute")
            self.permutations = Permutations(self.boxes, self.action_space, self.count, rng)
            self.boxes = {
                key: self.permutations.bounds(key, box) for key, box in self.boxes.items()
            }
        self.observation_space = as_space(self.boxes)
        doubts = [*mistakes.cut_actions(self.action_space), *mistakes.twin_functions(makers)]
        if schedule and not self.physics.is_known:
            with closing(self.factories[0]()) as env:
                doubts += mistakes.idle_parameters(env, self.physics, self.parameters)
            if setting.assumptions.stream == "drifts":
                doubts += mistakes.whole_numbers_that_drift(self.physics.defaults, self.parameters)
        for doubt in doubts:
            self.warn_once(doubt)

    def _read_wrappers(self, envs: list[gym.Env[Any, Any]], setting: RLOptions) -> None:
        self.frames = setting.frames
        self.users_wrappers = [users_wrappers(env) for env in envs]
        self.shaping_wrappers = sorted({name for env in envs for name in shaping_wrappers(env)})
        self.is_metered = setting.scored_return == "environment" and bool(self.shaping_wrappers)
        found = Statistics(envs)
        self.statistics = found if setting.wrapper_statistics == "shared" else Statistics([])
        self._untrained = copy.deepcopy(self.statistics)
        self.are_wrappers_ours = all(map(has_only_our_shaping, envs))
        self._note(scored_return=self.shaping_wrappers, wrapper_statistics=found)
        if setting.env_workers and self.statistics:
            raise UserError(
                "env_workers cannot share the wrappers' running statistics. Use the method's "
                "normalize_observations, or set wrapper_statistics to separate."
            )

    def _note(self, **matters: Any) -> None:
        self.moot_options += tuple(name for name, reason in matters.items() if not reason)

    def _read_images(self, envs: list[gym.Env[Any, Any]], setting: RLOptions) -> None:
        unstacked = [env.env if isinstance(env, Stacked) else env for env in envs]
        rules = [(self.factories[0].images.for_env(e), e.observation_space) for e in unstacked]
        self.has_byte_images = all(has_byte_images(space, rule) for rule, space in rules)
        parts = [(rule, part) for rule, space in rules for part in parts_of(space).values()]
        has_channels = any(len(part.shape or ()) > 2 for _, part in parts)
        if setting.image_layout.startswith("channels") and not has_channels:
            raise NoEffect("image_layout", "on observations without three axes")
        for rule, part in (pair for pair in parts if pair[0].is_ambiguous(pair[1])):
            self.warn_once(
                f"An observation of shape {part.shape} may have its channels first or last, and "
                f"they are taken to be {'last' if rule.has_channels_last(part) else 'first'}. Set "
                "image_layout to channels_first or channels_last."
            )

        def matters(rule: ImageRule, part: Any) -> bool:
            others = [replace(rule, layout=layout) for layout in ("auto", "bytes_only")]
            is_settled = setting.image_layout != "auto" and others[0].is_ambiguous(part)
            return is_settled or any(o.effect_on(part) != rule.effect_on(part) for o in others)

        self._note(
            join_frames=any(has_stacked_frames(space) for _, space in rules),
            image_layout=any(matters(*pair) for pair in parts),
        )

    def _read_references(self, envs: list[gym.Env[Any, Any]], setting: RLOptions) -> None:
        names, given = [factory.name for factory in self.factories], setting.reference_scores
        for name in (name for name in names if given is not None and name not in given):
            raise UserError(f"reference_scores lacks {name}. Add it, or set the option to none.")
        self.references = None if given is None else [given[name] for name in names]
        self.scores_success = setting.score == "success"
        self.objective_name = "normalised_return" if given is not None else None
        self.objective_name = "success" if self.scores_success else self.objective_name
        games = {name for name, env in zip(names, envs, strict=True) if is_a_game(env)}
        if given is None and len(games) > 1:
            self.warn_once(
                "These games' returns differ in size, so their mean favours the largest. To "
                "normalise them, set reference_scores."
            )

    def _read_habits(self, envs: list[gym.Env[Any, Any]], setting: RLOptions) -> None:
        pairs = zip(envs, self.factories, strict=True)
        habits = [habits_of(env, factory.may_repeat_within_limit) for env, factory in pairs]
        for factory, own in zip(self.factories, habits, strict=True):
            factory.limits_outside = own.repeats_actions and setting.time_limit_counts == "steps"
        gives_masks = any(own.gives_masks for own in habits)
        self.reads_masks = gives_masks and setting.action_masks
        if self.reads_masks and any(map(has_action_wrapper, envs)):
            self.reads_masks = False
            self.warn_once(
                "A wrapper changes the actions, so the environment's action_mask is ignored. Set "
                "action_masks to false, or let a plain Wrapper change the actions and the mask."
            )
        self.masks_missing_actions = setting.mask_missing_actions
        self.has_masks = self.reads_masks or self.masks_missing_actions
        if self.masks_missing_actions and not isinstance(self.action_space, Discrete):
            raise NoEffect("mask_missing_actions", "without discrete actions")
        repeats = any(own.repeats_actions for own in habits)
        self._note(action_masks=gives_masks, time_limit_counts=repeats)

    def fit_into(self, inputs: gym.Space[Any], actions: gym.Space[Any], first_task: int) -> None:
        """For a method that was built for other tasks, whose spaces may be larger."""
        own, self.first_task = self.boxes, first_task
        self._widen_to(inputs, actions)
        if any(box.shape != self.boxes[key].shape for key, box in own.items()):
            # Its own simulation in arrays has no room for the padding.
            self.plain_class = None

    def untrained(self) -> Self:
        """The same tasks, whose wrappers have learned nothing."""
        tasks = copy.copy(self)
        tasks.statistics = copy.deepcopy(self._untrained)
        return tasks

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            warn(message)

    def in_native_form(self, actions: np.ndarray, tasks: np.ndarray, gains: Any = 1) -> np.ndarray:
        """A method's actions, as their tasks' environments take them."""
        space = self.action_space
        if self.permutations is not None:
            actions = self.permutations.actions(actions, tasks)
        if isinstance(space, Discrete):
            if self.shift is None:
                return self.native_actions[tasks, actions]
            return self.native_actions[0][actions]
        if isinstance(space, Box):
            actions = (np.minimum(np.maximum(actions, space.low), space.high).T * gains).T
        return actions.astype(space.dtype)

    def factory_index(self, task: int) -> int:
        return task if self.shift is None else 0

    def score_of(self, task: int, episode_return: float) -> float:
        if self.references is None:
            return episode_return
        low, high = self.references[self.factory_index(task)]
        return (episode_return - low) / (high - low)

    def describe(self, task: int) -> dict[str, Any]:
        described: dict[str, Any] = {"environment": self.factories[self.factory_index(task)].name}
        if arguments := self.factories[self.factory_index(task)].given_arguments:
            described["arguments"] = to_plain(arguments)
        if self.references is not None:
            described["reference_scores"] = self.references[self.factory_index(task)]
        if self.shift == "physics":
            described["parameters"] = self.parameters[task]
        return described | ({} if self.permutations is None else self.permutations.describe(task))
