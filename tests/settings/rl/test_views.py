"""`as_gymnasium` and `split`."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from sequoia_like import UserError
from sequoia_like.core.errors import BudgetExhausted, ProtocolError
from sequoia_like.settings import (
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalSLSetting,
    MultiTaskRLSetting,
)
from tests.support.envs import counters
from tests.support.spies import with_fit

SWITCHING = {"dataset": counters(3, 5), "train_steps_per_task": 120, "num_envs": 4}


@pytest.mark.filterwarnings("ignore:.*WARN", "ignore:spy stopped after")
@pytest.mark.parametrize("dataset", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("setting_class", [ContinualRLSetting, MultiTaskRLSetting])
def test_the_view_passes_gymnasiums_check(setting_class, dataset):
    checked = []
    setting = setting_class(dataset=dataset, nb_tasks=2, test_episodes_per_task=1)
    setting.apply(with_fit(lambda env, _: checked.append(check_env(env.as_gymnasium()))))
    assert checked


@pytest.mark.parametrize("setting_class", [DiscreteTaskAgnosticRLSetting, MultiTaskRLSetting])
def test_the_view_plays_the_whole_budget_and_schedule(setting_class):
    steps = []

    def fit(env, _):
        view = env.as_gymnasium()
        while True:
            before, _ = view.reset()
            is_over = False
            while not is_over:
                after, _, is_over, _, info = view.step(0)
                steps.append((before, after, info.get("task_label")))
                before = after
            with pytest.raises(gym.error.ResetNeeded):
                view.step(0)

    results = setting_class(**SWITCHING).apply(with_fit(fit))
    assert len(steps) == results.statistics["train_steps"] == 240
    assert all(after[0] == before[0] + 1 for before, after, _ in steps)
    tags, labels = [after[1] for _, after, _ in steps], [label for *_, label in steps]
    if setting_class is MultiTaskRLSetting:
        assert labels == tags and set(tags) == {0, 1}
    else:
        assert tags == [0] * 120 + [1] * 120 and set(labels) == {None}
        assert results.row_steps == [120, 240] and results.online == 240 / 64


def test_a_handle_that_was_overtaken_takes_no_step_past_a_boundary_before_the_evaluation():
    def fit(env, _):
        slow, quick = env.split(2)
        next(iter(slow))
        for _ in itertools.islice(quick, 60):
            quick.send(torch.zeros(2))
        slow.send(torch.zeros(2))

    assert DiscreteTaskAgnosticRLSetting(**SWITCHING).apply(with_fit(fit)).row_steps == [120, 122]


def test_handles_share_the_budget_and_show_no_more_than_the_environment():
    played, kept = [], []

    def play(pickled):
        handle = pickle.loads(pickled)
        for observations, _ in handle:
            played.append((observations, handle.send(torch.zeros(2))))
        kept.append(handle)

    def fit(env, _):
        pickles = [pickle.dumps(handle) for handle in env.split(2)]
        assert not any(b"Counter" in pickled for pickled in pickles)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(play, pickles))
        with pytest.raises(BudgetExhausted):
            kept[0].send(torch.zeros(2))
        kept[0].log({"from_a_handle": 1})

    results = DiscreteTaskAgnosticRLSetting(**SWITCHING).apply(with_fit(fit))
    assert len(played) == 120 and results.row_steps == [120, 240]
    for observations, rewards in played:
        assert observations.task_labels is None
        assert torch.equal(observations.done, observations.x[:, 0] == 0)
        assert torch.equal(rewards.next_x[:, 0], observations.x[:, 0] + 1)
    assert {tag for observations, _ in played for tag in observations.x[:, 1].tolist()} == {0, 1}
    with pytest.raises(ProtocolError, match="closed"):
        next(iter(kept[0]))


@pytest.mark.parametrize(
    ("setting", "fit", "error"),
    [
        (MultiTaskRLSetting(), lambda env, _: env.split(3), UserError),
        (MultiTaskRLSetting(), lambda env, _: env.as_gymnasium(8), UserError),
        (MultiTaskRLSetting(), lambda _, valid: valid.split(2), ProtocolError),
        (IncrementalSLSetting(), lambda env, _: env.as_gymnasium(), ProtocolError),
    ],
)
def test_refusals(setting, fit, error):
    with pytest.raises(error, match="lane"):
        setting.apply(with_fit(fit))
