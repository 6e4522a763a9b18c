"""Noticing wrappers that learn in a way of their own, which a run cannot share or save."""

import copy
from contextlib import closing
from typing import Any

import torch
from gymnasium.utils.env_checker import data_equivalence

from sequoia_like.core.seeding import seeded_globals
from sequoia_like.settings.rl.inspection import legal_sample
from sequoia_like.settings.rl.own_return import Meter
from sequoia_like.settings.rl.statistics import places
from sequoia_like.settings.rl.tasks import TaskSet

_STEPS = 20


def _play(env: Any, meter: Meter, seed: int) -> tuple[list[Any], list[Any]]:
    """What the wrappers gave, and what they were given."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    with seeded_globals(seed, torch.device("cpu")):
        outer, inner = [copy.deepcopy(meter.start(seed))], [copy.deepcopy(meter.latest[0])]
        info = meter.reset_info
        for _ in range(_STEPS):
            observation, reward, terminated, truncated, info = env.step(legal_sample(actions, info))
            outer.append(copy.deepcopy((observation, float(reward))))
            inner.append(copy.deepcopy((meter.latest[0], meter.take())))
            if terminated or truncated:
                break
    return outer, inner


def _differ(first: list[Any], second: list[Any]) -> bool:
    return not data_equivalence(tuple(first), tuple(second), exact=True)


def warn_of_wrappers_that_remember(tasks: TaskSet) -> None:
    """Play the start of an episode twice, with another in between."""
    for factory, names in zip(tasks.factories, tasks.users_wrappers, strict=True):
        if not names:
            continue
        with seeded_globals(0, torch.device("cpu")), closing(factory()) as env:
            tasks.statistics.lend(places(env), frozen=True)
            meter = Meter(env)
            (outer, inner), _, (outer_again, inner_again) = (
                _play(env, meter, seed) for seed in (0, 1, 0)
            )
        has_restarted = outer_again[0] is not None
        if has_restarted and _differ(outer, outer_again) and not _differ(inner, inner_again):
            tasks.warn_once(
                f"A wrapper ({', '.join(names)}) remembers earlier episodes, or draws random "
                "numbers without the seed. What it learns starts afresh in each lane, task and "
                "evaluation, and is in no checkpoint. Keep its statistics in a "
                "gymnasium.wrappers.utils.RunningMeanStd, which a run shares and saves, or set "
                "wrapper_statistics to separate."
            )
