"""Which tasks an evaluation scores, and in what batches."""

import json

import numpy as np
import pytest
import torch

from sequoia_like import Config, Observations, Results, UserError
from sequoia_like.core.errors import NoEffect
from sequoia_like.experiments import resume
from sequoia_like.methods import make_method
from tests.support.crashes import Crash, assert_resumes_exactly, logged, stopping
from tests.support.data import blobs, images, tagged, tiny
from tests.support.spies import Spy, same_model, spy_on, trained

SIX = {"dataset": blobs(range(6), train=12), "nb_tasks": 3, "val_fraction": 0}
SMALL = {"hidden": [8], "learning_rate": 0.02}
ONCE = SMALL | {"max_epochs": 1}
BLURRY = {"blurry_share": 0.3, "disjoint_share": 0.5}
BEGUN = {"evaluate_tasks": "begun"}
SHARED = {"domains": [blobs(), blobs(seed=1), blobs(seed=2)], "shared_test_set": True}


def both(setting, name, options, **config):
    return [
        trained(setting, name, Config(evaluate_tasks=tasks, **config), **options)
        for tasks in ("all", "begun")
    ]


def assert_only_skips(whole, part, first_rows):
    def masked(scores, row):
        return np.where(np.array(first_rows) <= row, scores, np.nan)

    assert np.isnan(part.initial_scores).all()
    np.testing.assert_array_equal(
        part.transfer_matrix, [masked(each, row) for row, each in enumerate(whole.transfer_matrix)]
    )
    np.testing.assert_array_equal(
        [point.scores for point in part.curve], [masked(p.scores, p.row) for p in whole.curve]
    )
    assert part.metrics == whole.metrics | {"forward_transfer": None}
    for name in ("objective", "pooled", "pooled_curve", "probes", "row_steps", "statistics"):
        assert getattr(part, name) == getattr(whole, name)


@pytest.mark.parametrize(
    ("name", "options", "first_rows"),
    [
        ("incremental_sl", {}, [0, 1, 2]),
        ("task_incremental_sl", {"task_sequence": [2, 0, 2, 1]}, [1, 3, 0]),
        ("traditional_sl", {}, [0, 0, 0]),
        ("discrete_task_agnostic_sl", {"batch_size": 7, "cycles": 2}, [0, 1, 2]),
        ("continual_sl", {}, [0, 1, 2]),
        ("incremental_sl", BLURRY, [0, 1, 2]),
        ("discrete_task_agnostic_sl", BLURRY | {"batch_size": 5}, [0, 1, 2]),
        ("domain_incremental_sl", SHARED | {"dataset": None}, [0, 1, 2]),
    ],
)
def test_skipping_changes_no_other_number_in_sl(name, options, first_rows):
    setting = tiny(name, **SIX | options)
    learner = ONCE if setting.assumptions.boundaries_told else SMALL
    whole, part = both(setting, "er", learner, eval_every=2, eval_subset=7)
    assert same_model(whole, part)
    assert_only_skips(whole.results, part.results, first_rows)


@pytest.mark.parametrize(
    ("name", "episodes"), [("task_incremental_rl", 2), ("continual_rl", 2), ("incremental_rl", 30)]
)
def test_skipping_changes_no_other_number_in_rl_even_if_actions_are_sampled(name, episodes):
    setting = tiny(name, nb_tasks=3, train_steps_per_task=60, test_episodes_per_task=episodes)
    options = {"hidden": [8], "deterministic_evaluation": False}
    whole, part = both(setting, "a2c", options, eval_every=80)
    assert same_model(whole, part)
    assert_only_skips(whole.results, part.results, [0, 1, 2])


def test_episodes_of_later_tasks_are_not_played():
    spy = spy_on(tiny("task_incremental_rl"), **BEGUN)
    before, first, _ = spy.evaluations
    is_later = first[0].task_labels == 1
    assert not before and is_later.any()
    assert torch.equal(first[0].x[is_later], first[-1].x[is_later])


def test_samples_of_later_tasks_are_not_predicted():
    spy = spy_on(tiny("incremental_sl", dataset=tagged(), nb_tasks=3), **BEGUN)
    assert not spy.evaluations[0]
    classes = [sorted(Observations.cat(each).x[:, 0].tolist()) for each in spy.evaluations[1:]]
    assert classes == [np.repeat(range(count), 7).tolist() for count in (2, 4, 6)]


def test_rows_that_share_an_evaluation_each_have_their_own_tasks():
    class Quitter(Spy):
        def fit(self, train_env, valid_env):
            pass

    results = tiny("discrete_task_agnostic_sl", **SIX).apply(Quitter(), Config(**BEGUN))
    np.testing.assert_array_equal(
        results.transfer_matrix, [[0.5, np.nan, np.nan], [0.5, 0, np.nan], [0.5, 0, 0]]
    )


@pytest.mark.parametrize("probe", ["weight_norm", "effective_rank"])
def test_probes_keep_their_values(probe):
    whole, part = both(tiny("incremental_sl", **SIX), "baseline", ONCE, probes=[probe])
    assert [each["step"] for each in part.results.probes] == [0, 3, 6, 9]
    assert_only_skips(whole.results, part.results, [0, 1, 2])


@pytest.mark.slow
@pytest.mark.parametrize("probes", [[], ["effective_rank"]])
def test_all_ranks_skip_and_batch_alike(probes):
    setting, config = (
        tiny("incremental_sl", **SIX),
        Config(**BEGUN, eval_batch_size=5, probes=probes),
    )
    one = trained(setting, config=config, **ONCE).results
    two = trained(setting, config=config, **ONCE, trainer_options={"devices": 2}).results
    np.testing.assert_array_equal(two.transfer_matrix, one.transfer_matrix)


@pytest.mark.plots
def test_files_and_tables_have_no_number_for_a_skipped_task(tmp_path):
    results = spy_on(tiny("incremental_sl"), **BEGUN, eval_every=4, output_dir=tmp_path).results
    stored = json.loads((tmp_path / "results.json").read_bytes(), parse_constant=pytest.fail)
    assert stored["transfer_matrix"] == [[0.5, None], [0.5, 0]]
    assert stored["initial_scores"] == [None, None] and stored["curve"][0]["scores"] == [0.5, None]
    loaded = Results.load(tmp_path)
    assert loaded.to_dict() == stored and np.isnan(loaded.curve[0].scores[1])
    assert "nan" not in results.summary() and "before training" not in results.summary()
    assert [sorted(row) for row in logged(tmp_path) if "eval/task_0" in row] == [
        ["eval/task_0", "step"],
        ["eval/mean", "eval/task_0", "eval/task_1", "step"],
    ]
    assert "nan" not in (tmp_path / "metrics.csv").read_text()
    plots = results.make_plots()
    texts = [text.get_text() for text in plots["transfer_matrix"].axes[0].texts]
    assert texts == ["0.5000", "0.5000", "0.0000"]
    mean = plots["scores"].axes[0].lines[-1]
    assert "begun" in mean.get_label() and mean.get_ydata()[[1, -1]].tolist() == [0.5, 0.25]


def test_a_run_that_skips_resumes_exactly(tmp_path):
    setting = tiny("incremental_sl", **SIX)
    assert_resumes_exactly(
        tmp_path, setting, "er", 3, ONCE, **BEGUN, checkpoint_every=2, eval_every=2
    )


def test_what_needs_skipped_scores_is_refused_before_training():
    with pytest.raises(UserError, match="forward_transfer needs evaluate_tasks all"):
        tiny("incremental_sl").apply(spy := Spy(), Config(**BEGUN, headline="forward_transfer"))
    assert not spy.fits
    with pytest.raises(UserError, match="reference_runs needs evaluate_tasks all"):
        Config(**BEGUN, reference_runs=True, eval_every=10)


@pytest.mark.parametrize(
    ("side", "asked", "sizes"), [(8, None, [80]), (32, None, [64, 16]), (8, 30, [30, 30, 20])]
)
def test_the_size_of_an_evaluations_batches(side, asked, sizes):
    setting = tiny("incremental_sl", dataset=images(side, channels=3, test=20))
    batches = spy_on(setting, eval_batch_size=asked).evaluations[-1]
    assert [batch.batch_size for batch in batches] == sizes


def test_rl_has_no_eval_batch_size():
    with pytest.raises(NoEffect, match="eval_batch_size has no effect in RL"):
        tiny("incremental_rl").apply(make_method("random"), Config(eval_batch_size=8))


def test_a_run_resumes_with_another_batch_size_or_a_profile_but_not_other_tasks(tmp_path):
    setting, local = tiny("incremental_sl", **SIX), {"output_dir": tmp_path, "resume": True}
    whole = setting.apply(stopping("er", **ONCE))
    with pytest.raises(Crash):
        setting.apply(stopping("er", 5, **ONCE), Config(output_dir=tmp_path, eval_batch_size=50))
    with pytest.raises(UserError, match="evaluate_tasks was 'all', and is now 'begun'"):
        setting.apply(stopping("er", **ONCE), Config(**local, **BEGUN))
    setting.apply(stopping("er", **ONCE), Config(**local, eval_batch_size=4, profile=True))
    results = resume(tmp_path)
    assert results.resumed_at and np.array_equal(results.transfer_matrix, whole.transfer_matrix)
    assert results.config["eval_batch_size"] == 4 and "profile" not in results.config
