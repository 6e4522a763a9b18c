"""Common mistakes in users' environments, found by playing one that is then thrown away."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box

from sequoia_like.core.errors import UserError
from sequoia_like.core.plain import identified
from sequoia_like.core.seeding import seeded_globals
from sequoia_like.settings.rl.inspection import legal_sample
from sequoia_like.settings.rl.observations import ObservationCodec
from sequoia_like.settings.rl.physics import Physics

_ANSWERS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}
_STEPS = 200


def _first_answers(env: gym.Env[Any, Any]) -> dict[str, Any]:
    """As far as it gets. A random action may be illegal, and the run will show any other error."""
    answers: dict[str, Any] = {}
    with suppress(Exception), seeded_globals(0, torch.device("cpu")):
        answers["reset"] = env.reset(seed=0)
        env.action_space.seed(0)
        answers["step"] = env.step(legal_sample(env.action_space, answers["reset"][1]))
    return answers


def check_answers(env: gym.Env[Any, Any], codec: ObservationCodec, name: str) -> None:
    answers = _first_answers(env)
    # A wrapper fails on a malformed answer before that can be seen from outside.
    judged = answers if len(answers) == len(_ANSWERS) else _first_answers(env.unwrapped) | answers
    for call, parts in _ANSWERS.items():
        answer = judged.get(call, parts)
        if not isinstance(answer, tuple | list) or len(answer) != len(parts):
            raise UserError(f"{call} of {name} must return ({', '.join(parts)}), as in Gymnasium.")
    for call, (observation, *_) in answers.items():
        if fault := codec.misfit(observation):
            raise UserError(
                f"{call} of {name} gave an observation that does not fit its observation_space, "
                f"{env.observation_space}: {fault}."
            )
    reward = answers["step"][1] if "step" in answers else 0
    try:
        np.zeros(1)[0] = reward
    except (TypeError, ValueError):
        raise UserError(f"The reward of {name} must be one number, not {reward!r}.") from None


def cut_actions(space: gym.Space[Any]) -> Iterator[str]:
    if isinstance(space, Box) and not np.issubdtype(space.dtype, np.floating):
        yield (
            f"The actions in {space} are learned as real numbers, and then lose their fractions, "
            "so 0.9 becomes 0. Give the Box the dtype float32, or use MultiDiscrete."
        )


def twin_functions(makers: Sequence[Any]) -> Iterator[str]:
    first_tasks: dict[tuple[Any, str], int] = {}
    for task, maker in enumerate(makers):
        if not inspect.isfunction(maker):
            continue
        first = first_tasks.setdefault((maker.__code__, identified(maker)), task)
        if makers[first] is not maker:
            yield (
                f"The functions of tasks {first} and {task} make the same environment. A lambda "
                "in a loop sees only the loop's last value, so use functools.partial. To repeat a "
                "task, list one function twice."
            )
            return


def whole_numbers_that_drift(
    defaults: Mapping[str, Any], parameters: Sequence[Mapping[str, float]]
) -> Iterator[str]:
    for name in _varied(parameters):
        if isinstance(defaults[name], int | np.integer):
            yield (
                f"The environment's {name} is a whole number, but it drifts through fractions. If "
                "that is meant, make it a float. Otherwise use discrete_task_agnostic_rl."
            )


def _varied(parameters: Sequence[Mapping[str, float]]) -> list[str]:
    return [name for name in parameters[0] if len({task[name] for task in parameters}) > 1]


def idle_parameters(
    env: gym.Env[Any, Any], physics: Physics, parameters: Sequence[Mapping[str, float]]
) -> Iterator[str]:
    """A schedule sets attributes, which `reset` and `step` must then read."""
    bare, read = env.unwrapped, set[str]()
    kind: Any = type(bare)
    # Code that runs when one is set may pass its value on.
    if kind.__setattr__ is not object.__setattr__:
        return
    names = [n for n in _varied(parameters) if not hasattr(getattr(kind, n, None), "__set__")]
    # The last task's, unless that leaves a value as it was built.
    given = {n: next(t[n] for t in parameters[::-1] if t[n] != getattr(bare, n)) for n in names}
    physics.apply(bare, given)
    attributes = vars(bare)

    def noting(self: Any, name: str) -> Any:
        read.add(name)
        return kind.__getattribute__(self, name)

    try:
        with seeded_globals(0, torch.device("cpu")):
            bare.__class__ = type(kind.__name__, (kind,), {"__getattribute__": noting})
            info = env.reset(seed=0)[1]
            overwritten = [name for name in names if np.any(attributes[name] != given[name])]
            env.action_space.seed(0)
            for _ in range(_STEPS):
                if read >= {*names}:
                    break
                *_, terminated, truncated, info = env.step(legal_sample(env.action_space, info))
                info = env.reset()[1] if terminated or truncated else info
    except Exception:
        # A random action may be illegal.
        return
    for name in names:
        if name in overwritten or not read & {name, "__dict__"}:
            fault = (
                "its reset overwrites it"
                if name in overwritten
                else (f"it did not read that in {_STEPS} random steps")
            )
            yield (
                f"task_schedule sets the attribute {name} of {kind.__name__}, but {fault}, so the "
                "tasks may all be the same. To pass it to the constructor, give dataset an "
                "environment with arguments for each task."
            )
