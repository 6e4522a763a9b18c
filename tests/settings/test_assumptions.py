"""A spy in each of the thirteen settings, held against the table in docs/guides/settings.md."""

import gc
import types

import numpy as np
import pytest
import torch

from sequoia_like import Method, Observations, UserError
from sequoia_like.settings import SETTINGS, ClassIncrementalSetting, Setting, get_setting
from sequoia_like.settings.source import Stream, TaskSource
from tests.support.data import tagged
from tests.support.envs import counters
from tests.support.spies import Spy, spy_on, with_fit

# Stream, boundaries told, labels in training, labels at test, calls of fit with three tasks.
TABLE = {
    "continual": ("drifts", False, False, False, 1),
    "discrete_task_agnostic": ("switches", False, False, False, 1),
    "incremental": ("switches", True, True, False, 3),
    "domain_incremental": ("switches", True, True, False, 3),
    "task_incremental": ("switches", True, True, True, 3),
    "traditional": ("mixed", True, True, False, 1),
    "multi_task": ("mixed", True, True, True, 1),
}
BELOW = {
    "continual": set(TABLE),
    "discrete_task_agnostic": set(TABLE) - {"continual"},
    "incremental": set(TABLE) - {"continual", "discrete_task_agnostic"},
    "domain_incremental": {"domain_incremental"},
    "task_incremental": {"task_incremental", "multi_task"},
    "traditional": {"traditional", "multi_task"},
    "multi_task": {"multi_task"},
}


def three_tasks(name):
    if name.endswith("_sl"):
        return SETTINGS[name](dataset=tagged(train=50), nb_tasks=3, batch_size=8)
    return SETTINGS[name](dataset=counters(3, 3, 3), train_steps_per_task=120, num_envs=2)


def true_tasks(name, observations):
    return (observations.x[:, 0] // 2 if name.endswith("_sl") else observations.x[:, 1]).long()


def test_there_are_thirteen_and_an_alias():
    assert len(SETTINGS) == 13
    assert (
        get_setting("class_incremental_sl") is ClassIncrementalSetting is SETTINGS["incremental_sl"]
    )


@pytest.mark.parametrize("name", SETTINGS)
def test_each_setting_shows_what_the_table_says(name):
    stream, told, train_labels, test_labels, fits = TABLE[name[:-3]]
    spy = spy_on(three_tasks(name))

    assert len(spy.fits) == fits
    assert spy.switches == (list(range(fits)) if told else [])
    assert (spy.view.task_classes is not None) == (told and name.endswith("_sl"))
    assert spy.results.transfer_matrix.shape == (1 if stream == "mixed" else 3, 3)
    assert len(spy.evaluations) == 1 + len(spy.results.transfer_matrix)

    train = Observations.cat([fit.observations for fit in spy.fits])
    test = Observations.cat(spy.evaluations[-1])
    for observations, has_labels in ((train, train_labels), (test, test_labels)):
        if has_labels:
            assert torch.equal(observations.task_labels, true_tasks(name, observations))
        else:
            assert observations.task_labels is None

    tasks = true_tasks(name, train).numpy()
    is_sorted, thirds = (
        (np.diff(tasks) >= 0).all(),
        [set(part) for part in np.array_split(tasks, 3)],
    )
    assert is_sorted == (stream == "switches")
    assert (thirds[0] == thirds[2] == {0, 1, 2}) == (stream == "mixed")

    for number, fit in enumerate(spy.fits):
        assert (fit.valid is not None) == told
        if told:
            valid = Observations.cat([observations for observations, _ in fit.valid])
            assert set(true_tasks(name, valid).tolist()) == (
                {0, 1, 2} if stream == "mixed" else {number}
            )

    # The first test batch mixes all tasks, in no order.
    first = true_tasks(name, spy.evaluations[-1][0]).numpy()
    assert (
        set(first) == {0, 1, 2}
        and (np.diff(first) < 0).sum() > 3
        and (first != np.arange(len(first)) % 3).any()
    )
    if name.endswith("_sl"):
        assert not train.x[:, 2].any() and test.x[:, 2].all()


@pytest.mark.parametrize("target", SETTINGS)
def test_a_method_applies_to_its_target_and_all_below(target):
    class Targeted(Spy, target_setting=SETTINGS[target]):
        pass

    applies = {
        name for name, setting in SETTINGS.items() if Targeted.why_not_applicable(setting) is None
    }
    assert applies == {stem + target[-3:] for stem in BELOW[target[:-3]]} & set(SETTINGS)


def test_a_method_is_refused_outside_its_targets_and_action_spaces():
    class Both(Spy, target_setting=(SETTINGS["multi_task_sl"], SETTINGS["multi_task_rl"])):
        action_spaces = (type(None),)

    with pytest.raises(UserError, match="written for multi_task_sl and multi_task_rl"):
        three_tasks("incremental_sl").apply(Both())
    with pytest.raises(UserError, match="has Discrete"):
        three_tasks("multi_task_rl").apply(Both())
    assert all(Method.why_not_applicable(setting) is None for setting in SETTINGS.values())


def reachable(*roots):
    seen, waiting = {}, list(roots)
    while waiting:
        item = waiting.pop()
        if id(item) not in seen and not isinstance(item, type | types.ModuleType):
            seen[id(item)] = item
            is_function = isinstance(item, types.FunctionType)
            waiting += list(item.__closure__ or ()) if is_function else gc.get_referents(item)
    return list(seen.values())


@pytest.mark.parametrize(
    "name", ["incremental_sl", "continual_sl", "incremental_rl", "continual_rl"]
)
def test_nothing_given_to_a_method_leads_to_the_data_or_the_schedule(name):
    found = []

    def fit(train_env, valid_env):
        batches = iter(train_env)
        found.extend(reachable(spy.view, train_env, valid_env, next(batches), batches))
        spy.play(train_env, [])

    spy = with_fit(fit)
    three_tasks(name).apply(spy)
    assert len(found) > 20
    assert not [item for item in found if isinstance(item, Setting | TaskSource | Stream)]
