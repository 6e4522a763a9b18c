"""Each closed-form learner against scikit-learn, fitted on all the data at once."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.covariance import shrunk_covariance
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid

from sequoia_like import Config, Observations, UserError, load_method
from sequoia_like.methods import make_method
from sequoia_like.methods.closed_form import base
from sequoia_like.settings import SETTINGS
from tests.support.crashes import Crash
from tests.support.data import SL_NAMES, blobs, lines, tiny
from tests.support.spies import trained

SMALL = {"ncm": {}, "slda": {"shrinkage": 0.2}, "ranpac": {"projection_size": 40, "ridge": 3}}


@pytest.fixture(autouse=True)
def several_additions(monkeypatch):
    monkeypatch.setattr(base, "_ROWS_AT_ONCE", 24)


def overlapping():
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(5), [40, 2, 25, 60, 13])
    x = (rng.normal(size=(5, 6))[y] + rng.normal(size=(len(y), 6))) @ rng.normal(size=(6, 6))
    return x.astype(np.float32), y, x.astype(np.float32), y


def ridge(method, x, y, queries):
    projection = method.projection.numpy()
    h = np.maximum(x @ projection, 0)
    fitted = Ridge(alpha=3 * h.var(0).mean()).fit(h, y)
    return fitted.predict(np.maximum(queries @ projection, 0))


def joint_solution(name, method, x, y, queries):
    if name == "ncm":
        return NearestCentroid().fit(x, y).predict(queries)
    if name == "ranpac":
        return ridge(method, x, np.eye(5)[y], queries).argmax(1)
    means = np.stack([x[y == label].mean(0) for label in range(5)])
    covariance = shrunk_covariance(np.cov((x - means[y]).T, bias=True), 0.2)
    return cdist(queries, means, "mahalanobis", VI=np.linalg.inv(covariance)).argmin(1)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize(
    ("setting", "order"),
    [
        ("incremental_sl", [0, 1, 2, 3, 4]),
        ("incremental_sl", [3, 1, 4, 0, 2]),
        ("continual_sl", [4, 2, 0, 1, 3]),
    ],
)
def test_it_equals_the_joint_solution_whatever_the_order(name, setting, order):
    x, y, *_ = data = overlapping()
    made = SETTINGS[setting](
        dataset=data, class_order=order, increment=[2, 1, 2], val_fraction=0, batch_size=7
    )
    method, queries = trained(made, name, **SMALL[name]), 2 * torch.randn(500, 6)
    ours = method.get_actions(Observations(queries), method.setting.action_space).y_pred
    expected = joint_solution(name, method, x.astype(float), y, queries.double().numpy())
    assert len(set(expected)) >= 4 and np.array(order)[ours].tolist() == expected.tolist()


def test_ranpac_does_regression_and_the_others_refuse():
    x, y, x_test, _ = data = lines()
    setting = tiny("traditional_sl", dataset=data, nb_tasks=1, val_fraction=0)
    method = trained(setting, "ranpac", **SMALL["ranpac"])
    ours = method.get_actions(
        Observations(torch.tensor(x_test).float()), method.setting.action_space
    )
    np.testing.assert_allclose(ours.y_pred.flatten(), ridge(method, x, y, x_test), rtol=1e-4)
    with pytest.raises(UserError, match="needs Discrete"):
        trained(setting, "slda")


@pytest.mark.filterwarnings("ignore:.*within one batch")
@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("setting", SL_NAMES)
def test_it_learns_in_each_setting_even_from_one_row_at_a_time(name, setting):
    made = tiny(setting, dataset=blobs(train=6), batch_size=1, monitor_training_performance=True)
    results = trained(made, name, **SMALL[name]).results
    assert results.objective > (0.7 if "domain" in setting else 0.95) and results.online > 0.5


def test_unseen_classes_and_those_of_other_tasks_are_not_predicted():
    setting = tiny("incremental_sl", dataset=overlapping(), increment=[3, 2], nb_tasks=None)
    assert trained(setting, "ncm").results.transfer_matrix[0, 1] == 0
    method = trained(tiny("task_incremental_sl"), "ncm")
    told = Observations(5 * torch.randn(100, 6), torch.ones(100).long())
    assert set(method.get_actions(told, method.setting.action_space).y_pred.tolist()) == {2, 3}


@pytest.mark.parametrize("name", SMALL)
def test_it_resumes_to_the_bit_and_loads(name, tmp_path):
    setting, calls = (
        tiny("incremental_sl", dataset=overlapping(), nb_tasks=None, increment=[3, 2]),
        [],
    )

    def crash_once(method):
        calls.append(None)
        if len(calls) == 4:
            raise Crash
        return 0

    whole = trained(setting, name, **SMALL[name])
    config = {
        "output_dir": tmp_path,
        "checkpoint_every": 2,
        "eval_every": 5,
        "probes": [crash_once],
    }
    with pytest.raises(Crash):
        setting.apply(make_method(name, **SMALL[name]), Config(**config))
    resumed = trained(setting, name, Config(resume=True, **config), **SMALL[name])
    assert resumed.results.resumed_at[0]["step"] > 0
    for other in (resumed, load_method(tmp_path)):
        torch.testing.assert_close(other._all_sums(), whole._all_sums(), atol=0, rtol=0)
