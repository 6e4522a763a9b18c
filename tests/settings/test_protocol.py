import dataclasses
import random

import numpy as np
import pytest
import torch

from sequoia_like import BudgetExhausted, Config, Results, UserError
from sequoia_like.core.errors import ProtocolError, SequoiaWarning, TrainingDiverged
from sequoia_like.settings import SETTINGS
from tests.support.data import tagged, tiny
from tests.support.envs import counters
from tests.support.spies import Spy, same_model, spy_on, trained, with_fit


def test_a_hidden_boundary_is_evaluated_before_any_of_the_next_task_is_served():
    # Tasks of 40 in batches of 16: the third batch crosses a boundary, the sixth starts at one.
    spy = spy_on(
        tiny(
            "discrete_task_agnostic_sl", dataset=tagged(), nb_tasks=3, batch_size=16, val_fraction=0
        )
    )
    assert spy.evaluated_after == [0, 2, 5, 8]
    assert [observations.batch_size for observations, _ in spy.fits[0].train] == [16] * 7 + [8]


def test_a_hidden_boundary_cuts_no_episode():
    spy = spy_on(
        tiny(
            "discrete_task_agnostic_rl", dataset=counters(4, 4), train_steps_per_task=6, num_envs=1
        )
    )
    assert spy.fits[0].observations.x.T.tolist() == [[0, 1, 2, 3] * 3, [0] * 8 + [1] * 4]
    assert spy.evaluated_after == [0, 6, 12]


@pytest.mark.parametrize("name", ["task_incremental_sl", "task_incremental_rl"])
def test_tasks_recur_under_their_own_label(name):
    spy = spy_on(tiny(name, nb_tasks=None, task_sequence=[1, 0, 1], cycles=2))
    assert spy.switches == spy.results.row_tasks == [1, 0, 1, 1, 0, 1]
    assert [fit.observations.task_labels.unique().item() for fit in spy.fits] == spy.switches
    assert spy.results.transfer_matrix.shape == (6, 2)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("incremental_sl", {"task_sequence": [0, 2]}, "must visit each"),
        ("incremental_rl", {"task_sequence": [0, 0]}, "must visit each"),
        ("traditional_sl", {"cycles": 2}, "cycles has no effect"),
        ("incremental_sl", {"nb_task": 2}, "Did you mean 'nb_tasks'"),
        ("incremental_rl", {"batch_size": 2}, "no option 'batch_size'"),
    ],
)
def test_bad_settings_are_refused(name, options, cause):
    with pytest.raises(UserError, match=cause):
        spy_on(tiny(name, **options))


def test_settings_are_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        tiny("multi_task_sl").nb_tasks = 3


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "name", ["incremental_sl", "continual_sl", "incremental_rl", "continual_rl"]
)
def test_evaluations_do_not_change_training(name):
    setting, options = tiny(name), {}
    if name.endswith("_sl"):
        options["encoder"] = torch.nn.Sequential(
            torch.nn.Linear(6, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout()
        )
    else:
        options["deterministic_evaluation"] = False
    plain = trained(setting, "ewc", **options)
    watched = trained(
        setting,
        "ewc",
        Config(eval_every=1 if name.endswith("_sl") else 28, eval_subset=1),
        **options,
    )
    assert len(watched.results.curve) > 5 and watched.results.anytime is not None
    assert same_model(plain, watched)
    assert np.array_equal(plain.results.transfer_matrix, watched.results.transfer_matrix)


def test_evaluation_leaves_every_random_stream_of_training_alone():
    class Gambler(Spy):
        def act(self, observations, action_space):
            draw = action_space.sample() + np.random.randint(2) + random.randrange(2)
            return (draw + torch.randint(2, (observations.batch_size,))) % 2

    played = []
    for config in (Config(), Config(eval_every=20)):
        tiny("incremental_rl").apply(gambler := Gambler(), config)
        played.append(gambler.fits[-1].observations.x)
    assert torch.equal(*played)


def test_eval_every_scores_a_fixed_subset_and_counts_steps_across_tasks():
    spy = spy_on(
        tiny("incremental_sl", dataset=tagged(), batch_size=10, val_fraction=0),
        eval_every=4,
        eval_subset=3,
    )
    assert [(point.step, point.row) for point in spy.results.curve] == [(4, 0), (8, 1), (12, 1)]
    assert [evaluation[0].batch_size for evaluation in spy.evaluations] == [42, 6, 42, 6, 6, 42]
    assert torch.equal(spy.evaluations[1][0].x, spy.evaluations[4][0].x)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", ["incremental_sl", "incremental_rl"])
@pytest.mark.filterwarnings("ignore:.*starts afresh")
def test_one_seed_repeats_and_another_changes_weights_batches_and_tasks(name):
    setting = tiny(name)
    first, other = trained(setting), trained(setting, config=Config(seed=1))
    weights = first.model
    again = setting.apply(first)
    assert weights is not first.model and np.array_equal(
        again.transfer_matrix, first.results.transfer_matrix
    )
    assert all(map(torch.equal, weights.parameters(), first.model.parameters()))
    assert not same_model(first, other)
    batches = [spy_on(setting, seed=seed).fits[0].train[0][0].x for seed in (0, 1)]
    assert not set(batches[0].flatten().tolist()) >= set(batches[1].flatten().tolist())
    if name.endswith("_rl"):
        assert first.results.tasks[1] != other.results.tasks[1]


def test_a_run_leaves_global_state_as_it_was():
    def state():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    before = state()
    assert trained(tiny("incremental_sl"), config=Config(threads=2)).results.config["threads"] == 2
    assert state() == before


def test_stepping_past_the_budget_ends_the_fit():
    raised = []

    def fit(train_env, valid_env):
        batches = iter(train_env)
        try:
            for _ in range(128):
                next(batches, None)
                train_env.send(np.zeros(3, dtype=int))
        except BudgetExhausted:
            raised.append(train_env.steps)
            raise

    results = tiny("incremental_rl", train_steps_per_task=100, num_envs=3).apply(with_fit(fit))
    assert raised == [99, 99] and results.statistics["train_steps"] == 198


def test_a_new_iterator_goes_on_from_the_unanswered_observations():
    def fit(train_env, valid_env):
        next(iter(train_env))
        spy.play(train_env, played)

    played, spy = [], with_fit(fit)
    tiny(
        "traditional_rl", dataset=counters(3), nb_tasks=1, train_steps_per_task=4, num_envs=1
    ).apply(spy)
    assert [observations.x[0, 0] for observations, _ in played] == [0, 1, 2, 0]


def test_an_old_environment_cannot_be_kept():
    kept = []

    def fit(train_env, valid_env):
        kept.append(train_env)
        list(kept[0])

    with pytest.raises(ProtocolError, match="closed"):
        tiny("incremental_sl").apply(with_fit(fit))
    assert len(kept) == 2


@pytest.mark.parametrize(
    "setting", [tiny("incremental_rl"), tiny("continual_sl", monitor_training_performance=True)]
)
def test_observations_and_answers_take_turns(setting):
    with pytest.raises(ProtocolError, match="Call send"):
        setting.apply(with_fit(lambda train_env, valid_env: list(train_env)))
    with pytest.raises(ProtocolError, match="get the next observations"):
        setting.apply(with_fit(lambda train_env, valid_env: train_env.send([0])))


@pytest.mark.parametrize(
    ("answer", "error", "cause"),
    [
        (lambda n: torch.zeros(n, 4), ProtocolError, "not logits"),
        (lambda n: torch.zeros(1), ProtocolError, "one for each"),
        (lambda n: torch.full((n,), 4), ProtocolError, "outside"),
        (lambda n: torch.full((n,), 0.5), ProtocolError, "whole numbers"),
        (lambda n: torch.full((n,), torch.nan), TrainingDiverged, "NaN"),
        (lambda n: None, ProtocolError, "None"),
    ],
)
def test_malformed_answers_are_never_scored(answer, error, cause):
    spy = Spy()
    spy.act = lambda observations, space: answer(observations.batch_size)
    with pytest.raises(error, match=cause):
        tiny("incremental_sl").apply(spy)


def test_leaving_a_stream_early_is_flagged():
    with pytest.warns(SequoiaWarning, match="tasks that it never saw"):
        results = tiny("continual_sl").apply(
            with_fit(lambda train_env, valid_env: next(iter(train_env)))
        )
    assert results.transfer_matrix.shape == (2, 2)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        (
            tiny(
                "discrete_task_agnostic_rl",
                dataset=counters(9, 9, 9),
                nb_tasks=3,
                train_steps_per_task=4,
                num_envs=1,
            ),
            r"got \[9, 0, 3\] steps",
        ),
        (tiny("discrete_task_agnostic_sl", batch_size=64), "within one batch"),
        (tiny("incremental_sl", monitor_training_performance=True), "second pass"),
    ],
)
def test_numbers_that_would_mislead_are_flagged(setting, cause):
    with pytest.warns(SequoiaWarning, match=cause):
        trained(setting)


def test_the_output_directory_is_checked_before_training_and_never_overwritten(tmp_path):
    setting = SETTINGS["traditional_sl"]()
    first = spy_on(setting, output_dir=tmp_path / "run").results
    assert Results.load(tmp_path / "run").to_dict() == first.to_dict()
    for directory, cause in (
        (tmp_path / "run", "finished run"),
        (tmp_path / "run/results.json/x", "Cannot write"),
    ):
        with pytest.raises(UserError, match=cause):
            setting.apply(spy := Spy(), Config(output_dir=directory))
        assert not hasattr(spy, "fits")
