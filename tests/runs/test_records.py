"""The scores in a checkpoint, and the rows of `metrics.csv`."""

from pathlib import Path

import torch

from sequoia_like.core import formats
from sequoia_like.core.metrics import ClassificationMetrics
from sequoia_like.core.results.transfer import CurvePoint
from sequoia_like.runs.metrics_log import MetricsLog
from sequoia_like.settings.scoreboard import Scoreboard
from sequoia_like.settings.source import Evaluation


def test_the_scores_of_a_checkpoint_of_format_1_are_upgraded():
    def episodes(total, successes=0):
        sums = {"total_return": total, "total_length": 9, "n_successes": successes, "n_judged": 2}
        return {"__type__": "EpisodeMetrics", "n_episodes": 2, **sums}

    scores = {
        "initial": [episodes(2), episodes(4)],
        "rows": [[episodes(6), episodes(8)], [episodes(10, 1), episodes(12, 2)]],
        "row_steps": [40, 80],
        "curve": [{"step": 50, "row": 1, "scores": [3.5, 4.5]}],
        "online": [episodes(3), episodes(7)],
        **{"fits": 2, "train_steps": 80, "valid_steps": 0, "seconds": {"train": 1, "eval": 2}},
        **{name: [] for name in ("probes", "auc", "reference_auc", "__objects__")},
    }
    board = Scoreboard(2)
    board.load_state_dict(
        formats.CHECKPOINT.upgraded({"format": 1, "scores": scores}, Path())["scores"]
    )
    fields = board.result_fields()
    assert fields["initial_scores"].tolist() == [1, 2]
    assert fields["transfer_matrix"].tolist() == [[3, 4], [5, 6]]
    assert fields["curve"] == [CurvePoint(50, 1, [3.5, 4.5])]
    assert (fields["online"], fields["success_rate"]) == (2.5, 0.75)
    assert fields["objective_name"] == "episode_return"


def test_more_tasks_add_no_objects_to_a_checkpoints_scores():
    def objects(value):
        parts = value.values() if isinstance(value, dict) else value
        return sum(map(objects, parts)) if isinstance(value, dict | list) else 1

    def saved(tasks):
        board, metrics = Scoreboard(tasks), [ClassificationMetrics(2, torch.tensor(1))] * tasks
        board.begin(metrics)
        evaluation = Evaluation(metrics, lambda row, step: {"accuracy": 0.5, "top5": 1.0})
        for step in range(tasks):
            board.add_curve_point(step, evaluation)
            board.add_row(step, evaluation)
        return objects(board.state_dict() | {"row_steps": None})

    assert saved(30) == saved(2)


def test_earlier_rows_get_the_later_columns_and_resuming_drops_what_came_after(tmp_path):
    log = MetricsLog(path := tmp_path / "metrics.csv", 0)
    for step, values in enumerate([{"a": 0.0}, {"b,é": 0.1}, {"c": 2.0, "a": 3.0}]):
        log.log_metrics(values, step)
    log.save()
    assert path.read_text("utf-8") == 'step,a,"b,é",c\n0,0.0,,\n1,,0.1,\n2,3.0,,2.0\n'
    MetricsLog(path, 2).save()
    assert path.read_text("utf-8") == 'step,a,"b,é"\n0,0.0,\n1,,0.1\n'
