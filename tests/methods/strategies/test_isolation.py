"""PackNet, HAT and progressive networks."""

from functools import partial

import pytest
import torch
from torch import nn

from sequoia_like import Config, Observations, UserError
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.methods.strategies.isolation.hat import HAT
from sequoia_like.methods.strategies.isolation.packnet import PackNet
from sequoia_like.methods.strategies.isolation.pnn import PNN
from tests.support.data import blobs, images, lines, tiny
from tests.support.spies import gradients_of, recorded, same, trained


def outputs_after_each_task(setting, name, **options):
    """By evaluation, and then by task."""
    x, outputs = torch.randn(6, *setting.view().observation_space.shape), []

    def probe(method):
        tasks = [Observations(x, torch.full((6,), task)) for task in range(3)]
        outputs.append([method.predict(task).distribution.outputs() for task in tasks])
        return 0

    trained(setting, name, Config(probes=[probe]), **options)
    return outputs


def normalised():
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout()
    return nn.Sequential(*layers, nn.Linear(144, 8), nn.LayerNorm(8))


HEAVY = {"optimizer": "adamw", "weight_decay": 0.5, "learning_rate": 0.01, "max_steps": 8}
CASES = {
    "mlp": ({"dataset": blobs(range(6))}, HEAVY),
    "conv": (
        {"dataset": images(classes=6)},
        HEAVY | {"encoder": "conv", "optimizer": "sgd_momentum"},
    ),
    "regression": ({"dataset": lines()}, HEAVY),
    "early stopping": (
        {"dataset": blobs(range(6))},
        HEAVY | {"validate_every": 1, "early_stopping_patience": 1},
    ),
    "norms": ({"dataset": images(classes=6)}, HEAVY | {"encoder": normalised}),
    "rl": ({}, {}),
    "rl, stopped early": (
        {},
        {"validate_every": 2, "early_stopping_patience": 2, "critic": "shared"},
    ),
}


@pytest.mark.mostly_slow
@pytest.mark.filterwarnings("ignore:.*without retraining")
@pytest.mark.parametrize(
    ("name", "case"),
    [(n, c) for n in ("packnet", "pnn") for c in CASES] + [("hat", c) for c in list(CASES)[:4]],
)
def test_nothing_is_forgotten_to_the_bit_and_each_task_trains(name, case):
    fields, options = CASES[case]
    kind = "task_incremental_sl" if fields else "task_incremental_rl"
    order = [2, 0, 1]
    setting = tiny(kind, nb_tasks=3, task_sequence=order, **fields)
    outputs = outputs_after_each_task(setting, name, **options)
    for place, task in enumerate(order, 1):
        assert not torch.equal(outputs[place - 1][task], outputs[place][task])
        assert all(torch.equal(outputs[place][task], later[task]) for later in outputs[place:])


@pytest.mark.parametrize("name", ["packnet", "pnn", "hat"])
def test_a_revisit_trains_its_head_and_harms_no_other_task(name):
    setting = tiny(
        "task_incremental_sl", dataset=blobs(range(6)), nb_tasks=3, task_sequence=[0, 1, 0, 2, 1]
    )
    outputs = outputs_after_each_task(setting, name, **HEAVY)
    assert not torch.equal(outputs[2][0], outputs[3][0])
    assert torch.equal(outputs[2][1], outputs[4][1]) and torch.equal(outputs[4][2], outputs[5][2])
    assert torch.equal(outputs[3][0], outputs[5][0])


def test_packnet_keeps_the_largest_weights_shares_them_equally_and_retrains():
    setting = tiny("task_incremental_sl", dataset=blobs(range(6)), nb_tasks=3)
    recorder = recorded(setting, packnet := PackNet(), hidden=[10], max_steps=8)
    owners, before = packnet.owners["1.weight"], recorder.stepped[7]["encoder.1.weight"]
    assert (owners == 0).sum() == (owners == 1).sum() == 20
    assert before[owners == 0].abs().min() > before[owners != 0].abs().max()
    assert len(recorder.steps) == 10 + 10 + 8
    after = recorder.stepped[9]["encoder.1.weight"]
    assert (after[owners != 0] == 0).all() and not torch.equal(
        after[owners == 0], before[owners == 0]
    )
    assert same(recorder.stepped[9], recorder.stepped[-1], "encoder.1.bias")


def test_in_rl_packnet_retrains_on_the_end_of_the_stream():
    recorder = recorded(tiny("task_incremental_rl"), PackNet(prune=0.75, retrain=0.5))
    zeros = [
        float((weights["encoder.1.weight"] == 0).float().mean()) for weights in recorder.stepped
    ]
    assert len(zeros) == 12 and zeros[:6] == [0, 0, 0, 0.75, 0.75, 0.75]


def test_a_column_reads_the_older_one_at_each_layer():
    method = recorded(tiny("task_incremental_sl"), pnn := PNN(), hidden=[5, 4], max_steps=6).method
    (old, new), (into_layer, into_head) = pnn.columns, pnn.laterals[1][0]
    assert into_layer.weight.any() and into_head.weight.any()
    x = torch.randn(3, 6)
    old_1, new_1 = old[1](x).relu(), new[1](x).relu()
    old_2, new_2 = old[3](old_1).relu(), (new[3](new_1) + old_1 @ into_layer.weight.T).relu()
    ours = method.model.eval().represent(Observations(x, torch.ones(3).long()))
    torch.testing.assert_close(ours, new_2 + old_2 @ into_head.weight.T)


def test_hat_anneals_in_each_epoch_and_compensates_the_embeddings_gradient():
    setting = tiny("task_incremental_sl", val_fraction=0, batch_size=16)
    recorder = recorded(setting, HAT(s_max=4), hidden=[12], max_steps=5)
    embeddings = "strategy_modules.hat"
    # Epochs of three batches; the second is cut to two.
    for t, s in enumerate([0.25, 2.125, 4, 0.25, 4], 5):
        weights = nn.ParameterDict(
            {
                k.replace(".", " "): v
                for k, v in recorder.stepped[t - 1].items()
                if v.is_floating_point()
            }
        )
        w, rows = {k.replace(" ", "."): v for k, v in weights.items()}, recorder.steps[t].rows
        e, free = w[f"{embeddings}.1"], w[f"{embeddings}.0"] <= 0
        gates = (s * e).sigmoid()
        h = (rows.observations.x @ w["encoder.1.weight"].T + w["encoder.1.bias"]).relu() * gates
        logits = h @ w["heads.heads.1.network.0.weight"].T + w["heads.heads.1.network.0.bias"]
        loss = nn.functional.cross_entropy(logits, rows.rewards.y - 2) + 0.75 * gates[free].mean()
        expected = gradients_of(loss, weights)
        factor = 4 * (torch.cosh(s * e) + 1) / (s * (torch.cosh(e) + 1))
        got = recorder.gradients[t]
        torch.testing.assert_close(
            got[f"{embeddings}.1"], factor * expected["strategy_modules hat 1"]
        )
        torch.testing.assert_close(
            got["encoder.1.weight"], expected["encoder 1 weight"] * free[:, None]
        )


@pytest.mark.slow
def test_hats_penalty_frees_units():
    def in_use(coefficient):
        recorded(tiny("task_incremental_sl"), hat := HAT(coefficient=coefficient), max_epochs=15)
        return (hat.embeddings[0] > 0).float().mean()

    assert in_use(0.75) < in_use(0) - 0.15


def test_packnet_warns_where_early_stopping_leaves_no_retraining():
    with pytest.warns(SequoiaWarning, match=r"without retraining.* raise packnet\.retrain"):
        trained(tiny("task_incremental_rl"), "packnet", validate_every=1, early_stopping_patience=1)


def test_packnets_retraining_has_a_schedule_of_its_own():
    schedule = partial(torch.optim.lr_scheduler.OneCycleLR, max_lr=0.01, total_steps=8)
    method = trained(tiny("task_incremental_sl"), "packnet", max_steps=8, lr_schedule=schedule)
    assert method.results.statistics["updates"] == 8 + 2 + 8


def three_layers(frozen):
    """The last is frozen, or else tied to the one before."""
    layers = [nn.Linear(64, 64) for _ in range(3)]
    if frozen:
        layers[2].requires_grad_(False)
    else:
        layers[2].weight = layers[1].weight
    return nn.Sequential(nn.Flatten(), *layers)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("packnet", {"multihead": False}, "needs multihead"),
        ("pnn", {"freeze_encoder": True}, "no weights to train"),
        ("hat", {"encoder": normalised}, "one chain"),
        ("hat", {"encoder": three_layers(frozen=True)}, "one chain"),
        ("hat", {"encoder": three_layers(frozen=False)}, "one chain"),
        ("hat", {"encoder": "slim_resnet18"}, "one chain"),
        ("packnet", {"encoder": nn.BatchNorm2d(1)}, "no Linear or Conv2d"),
    ],
)
def test_networks_that_would_forget_are_refused(name, options, cause):
    with pytest.raises(UserError, match=cause):
        trained(tiny("task_incremental_sl", dataset=images()), name, **options)
