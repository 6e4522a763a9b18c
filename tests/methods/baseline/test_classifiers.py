"""The cosine head, and which classes a head trains and predicts among."""

import pytest
import torch
from torch.nn import functional as F

from sequoia_like import Observations
from sequoia_like.methods.strategies.replay.er import ER
from tests.support.data import blobs, tiny
from tests.support.spies import gradients_of, recorded, same_model, trained, with_state


def raw_logits(model, rows):
    return model.heads[0].network(model.encoder(rows.observations.x))


@pytest.mark.parametrize("learns", [False, True])
def test_the_cosine_head(learns):
    options = {"output_head": "cosine", "cosine_scale": 4, "learn_scale": learns, "max_epochs": 2}
    method, x = trained(tiny("traditional_sl"), **options), torch.randn(3, 6)
    layer, features = method.model.get_classifier(), method.model.encoder(x)
    expected = layer.scale * F.cosine_similarity(features[:, None], layer.weight, dim=2)
    torch.testing.assert_close(method.predict(Observations(x)).distribution.logits, expected)
    assert (layer.scale != 4) == learns and method.results.objective == 1


def test_the_loss_covers_the_current_task_and_a_replayed_row_all_classes_seen():
    setting = tiny("incremental_sl", dataset=blobs(range(6)), nb_tasks=3)
    er = ER(fill="task_end", buffer_size=8)
    recorder = recorded(setting, er, active_classes="current", max_steps=2, hidden=[8])
    step, model = recorder.steps[3], with_state(recorder.method.model, recorder.stepped[2])
    replayed = step.added["er"][0]
    loss = F.cross_entropy(raw_logits(model, step.rows)[:, 2:4], step.rows.rewards.y - 2)
    loss += F.cross_entropy(raw_logits(model, replayed)[:, :4], replayed.rewards.y)
    torch.testing.assert_close(recorder.gradients[3], gradients_of(loss / 2, model))


def test_without_boundaries_the_current_classes_are_the_batchs():
    setting = tiny("discrete_task_agnostic_sl", val_fraction=0)
    recorder = recorded(setting, active_classes="current", hidden=[8])
    rows, model = recorder.steps[-1].rows, with_state(recorder.method.model, recorder.stepped[-2])
    loss = F.cross_entropy(raw_logits(model, rows)[:, 2:], rows.rewards.y - 2)
    torch.testing.assert_close(recorder.gradients[-1], gradients_of(loss, model))


def test_the_classes_that_are_tested_change_no_importance():
    setting = tiny("incremental_sl", dataset=blobs(range(6)), nb_tasks=3)
    options = {"hidden": [8], "max_epochs": 1}
    assert same_model(
        *(trained(setting, "mas", test_classes=c, **options) for c in ("all", "seen"))
    )


def test_a_head_can_train_on_all_classes_and_be_tested_on_those_seen():
    options = {"max_steps": 1, "learning_rate": 1e-6, "hidden": [8]}
    setting = tiny("incremental_sl", dataset=blobs(range(12)), increment=[1, 11], nb_tasks=None)
    plain, among_seen = (recorded(setting, test_classes=c, **options) for c in ("all", "seen"))
    torch.testing.assert_close(plain.gradients, among_seen.gradients)
    assert among_seen.results.transfer_matrix[0].tolist() == [1, 0]
    assert plain.results.transfer_matrix[0, 0] < 1
