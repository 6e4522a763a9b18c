"""SimpleCIL, FeCAM, first-task adaptation and RanPAC's search, against their formulas."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from sequoia_like import Observations, UserError
from sequoia_like.methods.closed_form import base
from sequoia_like.methods.closed_form.ranpac import best_penalty
from tests.support.data import images, tiny
from tests.support.spies import same, trained
from tests.support.transformers import WIDTH, pictures, shallow


@pytest.fixture
def data(monkeypatch):
    """Classes that overlap, with unlike sizes and spreads, and sums that come in several parts."""
    monkeypatch.setattr(base, "_ROWS_AT_ONCE", 16)
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(4), [30, 8, 20, 3])
    x = rng.normal(size=(4, 5))[y] + rng.normal(size=(len(y), 5)) * rng.uniform(0.2, 2, (4, 5))[y]
    return x.astype(np.float32), y, 2 * rng.normal(size=(300, 5)).astype(np.float32)


def predictions(name, data, **options):
    x, y, others = data
    setting = tiny("incremental_sl", dataset=(x, y, x, y), val_fraction=0)
    method = trained(setting, name, **options)
    return method.get_actions(
        Observations(torch.tensor(others)), setting.view().action_space
    ).y_pred


def unit(x):
    return x / np.linalg.norm(x.astype(float), axis=-1, keepdims=True)


def test_simplecil(data):
    x, y, others = data
    means = np.stack([x[y == label].mean(0) for label in range(4)])
    wanted = (unit(others) @ unit(means).T).argmax(1)
    assert predictions("simplecil", data).tolist() == wanted.tolist()
    assert predictions("ncm", data).tolist() != wanted.tolist()


@pytest.mark.parametrize(("first", "second"), [(1, 0), (0.5, 1)])
def test_fecam(first, second, data):
    x, y, others = data
    distances, eye = [], np.eye(5)
    for own in (unit(x[y == label]) for label in range(4)):
        covariance = np.cov(own.T)
        on, off = covariance.diagonal().mean(), covariance[eye == 0].mean()
        shrunk = covariance + first * on * eye + second * off * (1 - eye)
        correlation = shrunk / np.sqrt(np.outer(shrunk.diagonal(), shrunk.diagonal()))
        gaps = unit(others) - own.mean(0)
        distances.append([gap @ np.linalg.solve(correlation, gap) for gap in gaps])
    given = predictions("fecam", data, diagonal_shrinkage=first, other_shrinkage=second)
    assert given.tolist() == np.argmin(distances, 0).tolist()


def test_fecam_refuses_features_whose_covariances_would_not_fit():
    with pytest.raises(UserError, match="GB for the classes' covariances"):
        trained(tiny("incremental_sl", dataset=images(side=64, channels=3)), "fecam")


@pytest.mark.parametrize(("noise", "size"), [(0.1, 8), (3, 8), (1, 60)])
def test_the_search_picks_the_penalty_that_scikit_learn_finds_best(noise, size):
    rng = np.random.default_rng(0)
    h = rng.normal(size=(50, size)) + 2
    y = h @ rng.normal(size=(size, 3)) / size**0.5 + noise * rng.normal(size=(50, 3))
    errors = {
        penalty: ((Ridge(penalty).fit(h[:40], y[:40]).predict(h[40:]) - y[40:]) ** 2).sum()
        for penalty in (10.0**power for power in range(-8, 9))
    }
    assert errors[best_penalty(torch.tensor(h), torch.tensor(y))] == pytest.approx(
        min(errors.values())
    )


def test_ranpac_solves_with_the_penalty_that_it_found(data):
    x, y, others = data
    setting = tiny("incremental_sl", dataset=(x, y, x, y), val_fraction=0)
    method = trained(setting, "ranpac", search_ridge=True, projection_size=30)
    h, new = (method.lift(torch.tensor(each).double()) for each in (x, others))
    wanted = Ridge(method.penalty).fit(h, np.eye(4)[y]).predict(new).argmax(1)
    given = method.get_actions(Observations(torch.tensor(others)), setting.view().action_space)
    assert given.y_pred.tolist() == wanted.tolist() and "ridge" not in method.results.config


def adapted(name, data, **options):
    setting = tiny("incremental_sl", dataset=data, val_fraction=0)
    usual = {"encoder": shallow, "adapter_size": 4, "first_task_epochs": 3}
    return trained(setting, name, **usual | {"first_task_learning_rate": 0.3} | options)


def test_aper_has_the_means_of_both_features_and_adapts_on_the_first_task_alone():
    x, y, *test = images(channels=3)
    method, other = (
        adapted("aper", (own, y, *test))
        for own in (x, np.where((y < 2)[:, None, None, None], x, 0))
    )
    assert same(method.encoder.state_dict(), other.encoder.state_dict())
    transformer, given = method.encoder.network.transformer, torch.tensor(x) / 255
    original, changed = transformer.backbone(given), transformer(given)
    assert (original - changed).abs().max() > 1e-3
    sums = torch.cat([original, changed], 1).view(4, -1, 2 * WIDTH).sum(1)
    torch.testing.assert_close(method._all_sums()["hy"].T.float(), sums, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["ncm", "slda", "ranpac", "fecam"])
def test_every_closed_form_learner_can_adapt(name):
    small = {"projection_size": 8} if name == "ranpac" else {}
    method = adapted(name, images(channels=3), adapt_first_task=True, **small)
    x = pictures()
    assert not torch.allclose(method.encoder(x), method.encoder.network.transformer.backbone(x))
    assert method.feature_size == WIDTH and np.isfinite(method.results.transfer_matrix).all()
