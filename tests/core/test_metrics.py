import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, mean_absolute_error, mean_squared_error

from sequoia_like import (
    ClassificationMetrics,
    EpisodeMetrics,
    GradientUsageMetric,
    RegressionMetrics,
)

batch_sizes = st.lists(st.integers(1, 9), min_size=1, max_size=5)


def in_batches(kind, y_pred, y, sizes):
    return sum(map(kind.from_predictions, y_pred.split(sizes), y.split(sizes)))


@given(batch_sizes)
def test_accuracy_in_batches_matches_scikit_learn(sizes):
    logits, y = torch.randn(sum(sizes), 3), torch.randint(3, (sum(sizes),))
    total = in_batches(ClassificationMetrics, logits, y, sizes)
    assert total.accuracy == pytest.approx(accuracy_score(y, logits.argmax(1)))


@given(batch_sizes, st.integers(1, 3))
def test_regression_in_batches_matches_scikit_learn(sizes, outputs):
    y_pred, y = torch.randn(2, sum(sizes), outputs).double()
    total = in_batches(RegressionMetrics, y_pred, y, sizes)
    assert total.mse == pytest.approx(mean_squared_error(y, y_pred))
    assert total.mae == pytest.approx(mean_absolute_error(y, y_pred))


def test_a_vector_against_a_column_does_not_broadcast():
    y = torch.arange(4.0)
    assert RegressionMetrics.from_predictions(y, y[:, None]).mse == 0


def test_episodes_and_usage_add_by_count():
    episodes = EpisodeMetrics(1, 10.0, 5, 1, 1) + EpisodeMetrics(3, 2.0, 3)
    assert (episodes.mean_return, episodes.mean_length, episodes.success_rate) == (3, 2, 0.25)
    assert EpisodeMetrics(1, 1.0, 1).success_rate is None
    assert (GradientUsageMetric(1, 1) + GradientUsageMetric(8, 0)).objective == 0.9


def test_empty_metrics_are_no_score_and_kinds_do_not_mix():
    assert math.isnan(ClassificationMetrics().accuracy)
    with pytest.raises(TypeError):
        ClassificationMetrics(1, 1) + RegressionMetrics(1, 1.0, 1.0)
