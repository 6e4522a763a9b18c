import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sequoia_like import Results, UserError
from sequoia_like.core.results.transfer import CurvePoint


def results(matrix, initial=None, **fields):
    defaults = {
        "setting": "s",
        "method": "m",
        "seed": 0,
        "objective_name": "accuracy",
        "lower_is_better": False,
    }
    initial = np.zeros(len(matrix[0])) if initial is None else initial
    return Results(transfer_matrix=matrix, initial_scores=initial, **defaults | fields)


def test_two_tasks_by_hand():
    got = results([[0.9, 0], [0.5, 0.9]], [0.1, 0.1])
    assert got.objective == pytest.approx(0.7)
    assert got.metrics == pytest.approx(
        {
            "average_incremental": 0.8,
            "forgetting": 0.4,
            "backward_transfer": -0.4,
            "forward_transfer": -0.1,
            "forward_transfer_auc": None,
            "online": None,
            "anytime": None,
            "min_accuracy": None,
        }
    )


def test_forgetting_starts_at_the_best_score_since_the_task_was_trained():
    got = results([[0.5, 0.99, 0], [0.8, 0.6, 0], [0.4, 0.7, 1]])
    assert got.forgetting == pytest.approx((0.4 - 0.1) / 2)
    assert got.backward_transfer == pytest.approx((-0.1 + 0.1) / 2)


@given(st.integers(2, 5), st.integers(0, 999))
def test_an_error_behaves_like_the_opposite_of_a_score(tasks, seed):
    scores = np.random.default_rng(seed).random((tasks + 1, tasks))
    good, bad = (
        results(scores[1:], scores[0]),
        results(1 - scores[1:], 1 - scores[0], lower_is_better=True),
    )
    for name in ("forgetting", "backward_transfer", "forward_transfer"):
        assert bad.metrics[name] == pytest.approx(good.metrics[name])
    assert bad.average_incremental == pytest.approx(1 - good.average_incremental)
    assert good.forgetting >= -good.backward_transfer - 1e-12


def test_with_revisits_the_first_visit_is_the_diagonal():
    got = results([[0.3, 0.8], [0.9, 0.2], [0.5, 0.9]], [0.1, 0.2], row_tasks=[1, 0, 1])
    assert got.average_incremental == pytest.approx((0.8 + 0.55 + 0.7) / 3)
    assert got.backward_transfer == pytest.approx((-0.4 + 0.1) / 2)
    assert got.forward_transfer == pytest.approx(0.2)


def test_a_mixed_stream_has_no_transfer():
    got = results([[0.2, 0.4]])
    assert got.average_incremental == pytest.approx(0.3)
    assert got.forgetting is got.backward_transfer is got.forward_transfer is None


@pytest.mark.parametrize(("lower_is_better", "worst"), [(False, 0.3), (True, 0.6)])
def test_curve_metrics_by_hand(lower_is_better, worst):
    curve = [
        CurvePoint(1, 0, [0.1, 0.9]),
        CurvePoint(2, 1, [0.3, 0.5]),
        CurvePoint(3, 1, [0.6, 0.8]),
    ]
    got = results(np.eye(2), curve=curve, lower_is_better=lower_is_better)
    assert got.anytime == pytest.approx((0.1 + 0.4 + 0.7) / 3)
    assert got.min_accuracy == worst


@pytest.mark.plots
def test_saving_and_loading_loses_nothing(tmp_path):
    saved = results(
        np.eye(2),
        online=0.5,
        success_rate=0.25,
        curve=[CurvePoint(1, 0, [0.1, 0.9])],
        labels=["é", "b"],
    )
    saved.save_to_dir(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "results.json",
        "scores.png",
        "transfer_matrix.png",
    }
    assert Results.load(tmp_path).to_dict() == saved.to_dict()
    assert Results.load(tmp_path / "results.json").to_log_dict()["success_rate"] == 0.25


@pytest.mark.plots
@pytest.mark.parametrize(
    ("subset", "joined", "apart"),
    [(None, [[0, 0.4, 0.9, 0.5, 0.8]], []), (5, [[0.4, 0.5]], [[0, 0.9, 0.8]])],
)
def test_each_line_of_the_scores_has_one_test_set(subset, joined, apart):
    curve = [CurvePoint(5, 0, [0.4, 0]), CurvePoint(15, 1, [0.5, 0])]
    got = results(
        [[0.9, 0], [0.8, 0]], curve=curve, row_steps=[10, 20], config={"eval_subset": subset}
    )
    first_task = [line for line in got.make_plots()["scores"].axes[0].lines if line.get_c() == "C0"]
    assert [list(line.get_ydata()) for line in first_task if line.get_ls() == "-"] == joined
    assert [list(line.get_ydata()) for line in first_task if line.get_ls() != "-"] == apart


def test_a_file_with_only_the_required_fields_loads(tmp_path):
    stored = {
        "format": 1,
        "setting": "incremental_sl",
        "method": "er",
        "seed": 0,
        "objective_name": "accuracy",
        "lower_is_better": False,
        "objective": 0.91,
        "transfer_matrix": [[0.99, 0.0], [0.88, 0.94]],
        "initial_scores": [0.1, 0.1],
        "metrics": {"forgetting": 0.11},
        "seconds": {"train": 1.2, "eval": 0.1},
    }
    (tmp_path / "results.json").write_text(json.dumps(stored))
    assert Results.load(tmp_path).forgetting == pytest.approx(0.11)


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format": 2}', "format 2"), ('{"form', "Unterminated"), ("{}", "lacks")]
)
def test_an_unreadable_file_is_explained(tmp_path, text, cause):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(UserError, match=cause):
        Results.load(tmp_path)


def test_names_stay_text_and_wide_matrices_are_shown_whole(tmp_path):
    got = results(np.full((23, 23), 0.1234), method=r"[bold]$\x$:smile:")
    assert got.method in got.summary()
    assert got.summary().count("0.1234") >= 23 * 23
    got.save_to_dir(tmp_path)


def test_a_summary_says_how_the_data_was_divided():
    tasks = [{"train_samples": 900, "scored_samples": size} for size in (30, 10)]
    text = results(np.eye(2), tasks=tasks, labels=list("abc")).summary()
    assert "2 tasks, 3 classes and 1,800 training samples. Each task has 10 to 30 test" in text
    text = results(np.eye(1), tasks=tasks[:1], objective_name="mse").summary()
    assert "has 1 task and 900 training samples. Each task has 30 test samples." in text
    assert "The run has" not in results(np.eye(2)).summary()
    text = results(np.eye(2), tasks=tasks, config={"shift": "rotate"}).summary()
    assert "2 tasks and 900 training samples" in text


def test_one_task_is_not_said_to_be_permuted():
    fields = {"objective_name": "episode_return", "config": {"shift": "permute"}}
    assert "permute" in results(np.eye(2), **fields).summary()
    assert "permute" not in results(np.eye(1), **fields).summary()


@pytest.mark.parametrize("headline", [None, "pooled_last"])
def test_a_metric_that_equals_another_is_shown_only_as_the_headline(headline):
    got = results(np.eye(2), tasks=[{"scored_samples": 5}] * 2, config={"headline": headline})
    assert ("pooled_last" in got.summary()) == bool(headline)
    assert "pooled_average" not in got.summary()
