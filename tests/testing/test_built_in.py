"""Every built-in method and strategy passes the checks. `make grid` runs them on more settings."""

import numpy as np
import pytest

from sequoia_like.methods import catalogue
from sequoia_like.methods.factory import Recipe
from sequoia_like.settings import SETTINGS
from sequoia_like.testing.problems import usual_settings
from sequoia_like.testing.report import CHECKS
from tests.support.agents import SMALL
from tests.support.checks import assert_passes
from tests.support.data import RL_NAMES
from tests.support.pairs import APPLICABLE
from tests.support.systems import SYSTEMS

CONTINUOUS_SETTINGS = ("discrete_task_agnostic_rl", "task_incremental_rl")
WITH_PARAMETERS = {*catalogue.METHODS, "hat", "pnn", "ae", "vae", "rotation"}
WITH_PARAMETERS -= {"ncm", "slda", "ranpac", "simplecil", "aper", "fecam", "random"}
WITH_PARAMETERS |= {name for name, own in catalogue.STRATEGIES.items() if own.needs.transformer}


def with_more_state(name, setting):
    """Options that give a checkpoint more to hold, and an evaluation more to disturb."""
    learner, _, strategy = name.partition("+")
    options = {"normalize_observations": True} if learner in SMALL | SYSTEMS else {}
    if learner in SYSTEMS:
        options["lr_schedule"] = "linear"
        options |= {} if learner == "dreamer" else {"diagnostics_every": 7}
    if learner in ("ppo", "trpo", "a3c") and strategy != "pnn":
        options["recurrent"] = SETTINGS[setting].assumptions.stream == "switches"
    return options


def beyond_checking(name, setting):
    """The checks that have nothing to show."""
    parts, assumptions = name.split("+"), SETTINGS[setting].assumptions
    checks = set() if WITH_PARAMETERS & {*parts} else {"parameters"}
    if name == "random":
        checks |= {"resume", "load", "batch"}
    if parts[0] == "dreamer" and setting not in CONTINUOUS_SETTINGS:
        # So young a policy has one favourite of CartPole's two actions.
        checks |= {"load", "batch"}
    if name.startswith("sb3.") and not assumptions.fit_per_task:
        checks.add("resume")
    if name in ("l2", "ewc", "si", "mas", "lwf", "clone", "gem", "packnet", "dgr"):
        checks |= {*CHECKS} if assumptions.stream == "mixed" else set()
    return checks


def covering(cells):
    """Some cells among which are each setting, and each learner and strategy in SL and in RL."""

    def traits(cell):
        return {cell[1], *((part, cell[1][-2:]) for part in cell[0].split("+"))}

    shuffled = [cells[index] for index in np.random.default_rng(0).permutation(len(cells))]
    left, chosen = set().union(*map(traits, cells)), []
    while left:
        chosen.append(max(shuffled, key=lambda cell: len(traits(cell) & left)))
        left -= traits(chosen[-1])
    return chosen


def shows_much(name, setting):
    learner, _, strategy = name.partition("+")
    assumptions = SETTINGS[setting].assumptions
    if strategy:
        # No tiny problem has both goals and images.
        has_no_problem = learner in SYSTEMS and catalogue.STRATEGIES[strategy].needs.images
        # A tiny stream's episodes give it too few updates for a strategy to come between them.
        is_too_short = learner == "reinforce" and not assumptions.boundaries_told
        # Many strategies never act where tasks are mixed.
        return not (has_no_problem or is_too_short or assumptions.stream == "mixed")
    return name == "random" or beyond_checking(name, setting) <= {"parameters"}


SAMPLE = [
    (name.removeprefix("baseline+"), setting)
    for name, setting in covering([cell for cell in APPLICABLE if shows_much(*cell)])
]
# GDumb trains for each evaluation in the first, and at each task's end in the second.
SAMPLE += [("gdumb", "continual_sl"), ("gdumb", "incremental_sl")]
SAMPLE += [("lwf+agem+shrink_perturb+derpp", "task_incremental_sl")]
EVERYTHING = [
    pytest.param(name, setting, marks=pytest.mark.grid)
    for name in (*catalogue.METHODS, *catalogue.STRATEGIES)
    for setting in (RL_NAMES if name in SMALL | SYSTEMS else usual_settings(Recipe.parse(name)))
    if Recipe.parse(name).why_not_applicable(SETTINGS[setting]) is None
]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("name", "setting"), sorted({*SAMPLE}))
def test_a_sample_passes(name, setting):
    assert_passes(
        name, setting, but=beyond_checking(name, setting), **with_more_state(name, setting)
    )


@pytest.mark.parametrize(("name", "setting"), EVERYTHING)
def test_everything_passes(name, setting):
    assert_passes(
        name, setting, but=beyond_checking(name, setting), **with_more_state(name, setting)
    )
