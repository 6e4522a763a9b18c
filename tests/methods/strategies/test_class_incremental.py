"""BiC, WA, LUCIR, DER and FOSTER against their formulas, across task boundaries."""

import copy
import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sequoia_like import Observations, UserError
from sequoia_like.methods import BaselineMethod, Strategy, make_method
from sequoia_like.methods.factory import find
from sequoia_like.methods.strategies.replay.exemplars import herd
from tests.support.crashes import assert_resumes_exactly
from tests.support.data import blobs, tiny
from tests.support.spies import same, same_model, trained, weights_of

NAMES = ["wa", "bic", "lucir", "der_expand", "foster"]
SGD = {"optimizer": "sgd_momentum", "learning_rate": 0.05, "weight_decay": 0.01}


def with_batch_norm():
    return nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.Tanh())


def three_tasks(**options):
    """Of three, two and two classes."""
    data = blobs(range(7), train=12)
    defaults = {"dataset": data, "increment": [3, 2, 2], "nb_tasks": None, "val_fraction": 0}
    return tiny("incremental_sl", **defaults | options)


class Snapshots(Strategy):
    """Copies of the network before each update, and before and after each task's end."""

    def configure(self, setting):
        self.updates, self.ended = [], []

    def copied(self):
        parts = self.learner.encoder, self.learner.get_classifier(), self.learner.strategy_modules
        encoder, head, extra = copy.deepcopy(parts)
        return SimpleNamespace(encoder=encoder, head=head, extra=extra)

    def on_task_start(self, task_id):
        self.updates.append([])

    def add_rows(self, rows):
        self.updates[-1].append(before := self.copied())
        before.x, before.y = rows.observations.x, rows.rewards.y
        return []

    def edit_gradients(self, step):
        own = [*self.learner.encoder.parameters(), *self.learner.get_classifier().parameters()]
        self.updates[-1][-1].gradients = [p.grad.clone() for p in own if p.requires_grad]

    def after_step(self, step):
        self.updates[-1][-1].after = self.copied()

    def on_task_end(self, sample):
        self.ended.append(self.copied())
        self.ended[-1].encoder.eval()


def watch(name, **own):
    strategy, spy = find(name)(**{"rows_per_class": 4} | own), Snapshots()
    options = SGD | {"encoder": with_batch_norm, "max_epochs": 2}
    spy.method = BaselineMethod(strategies=[strategy, spy], **options)
    spy.results, spy.strategy = three_tasks().apply(spy.method), strategy
    return spy


def logits(network, x):
    return network.head(network.encoder(x))


def distilled(student, teacher):
    return F.cross_entropy(student / 2, (teacher.detach() / 2).softmax(1))


def assert_gradients(loss, update):
    own = [p for p in (*update.encoder.parameters(), *update.head.parameters()) if p.requires_grad]
    torch.testing.assert_close(update.gradients, list(torch.autograd.grad(loss, own)))


def assert_aligned(spy):
    before, after = spy.updates[2][-1].after.head, spy.ended[2].head
    gamma = before.weight[:5].norm(dim=1).mean() / before.weight[5:].norm(dim=1).mean()
    assert abs(gamma - 1) > 0.01
    expected = torch.cat([before.weight[:5], gamma * before.weight[5:]])
    torch.testing.assert_close((after.weight, after.bias), (expected, before.bias))


def test_wa_distils_from_the_aligned_network():
    spy = watch("wa")
    now = spy.updates[2][3]
    own, then = logits(now, now.x), logits(spy.ended[1], now.x)
    loss = 2 / 7 * F.cross_entropy(own, now.y) + 5 / 7 * distilled(own[:, :5], then[:, :5])
    assert_gradients(loss, now)
    assert_aligned(spy)
    first = spy.updates[0][1]
    assert_gradients(F.cross_entropy(logits(first, first.x)[:, :3], first.y), first)


def corrected(network, x):
    pairs = network.extra["bic"]
    parts = zip(logits(network, x).split([3, 2, 2], 1), pairs, strict=True)
    return torch.cat([alpha * z + beta for z, (alpha, beta) in parts], 1)


def test_bic_fits_two_numbers_on_samples_that_it_has_not_trained_on():
    spy = watch("bic", held_out=0.5, optimizer="learner", epochs=1)
    now = spy.updates[2][3]
    own, then = corrected(now, now.x), corrected(spy.ended[1], now.x)
    loss = 2 / 7 * F.cross_entropy(own, now.y) + 5 / 7 * distilled(own[:, :5], then[:, :5])
    assert_gradients(loss, now)

    # Two of each class's 4 exemplars or 12 samples are missing from both epochs.
    x, y = (torch.cat([getattr(u, name) for u in spy.updates[1]]) for name in "xy")
    assert [len(x[y == c].unique(dim=0)) for c in range(5)] == [2, 2, 2, 10, 10]
    before, after = spy.updates[1][-1].after, spy.ended[1]
    assert same(weights_of(before.encoder), weights_of(after.encoder))
    assert same(weights_of(before.head), weights_of(after.head))
    assert [pair.tolist() == [1, 0] for pair in after.extra["bic"]] == [True, False, True]
    assert spy.ended[2].extra["bic"][1].equal(after.extra["bic"][1])


def test_bics_correction_is_a_step_down_the_held_out_loss():
    spy = Snapshots()
    bic = find("bic")(rows_per_class=4, optimizer="learner", epochs=1)
    options = {"optimizer": "sgd", "learning_rate": 0.1, "max_epochs": 1}
    three_tasks().apply(BaselineMethod(strategies=[bic, spy], encoder=with_batch_norm, **options))
    x, y = map(torch.as_tensor, blobs(range(7), train=12)[:2])
    x, network = x.float(), spy.updates[1][-1].after
    features = F.normalize(spy.ended[0].encoder(x)).detach()
    exemplars = [12 * c + herd(features[y == c], 4) for c in range(3)]
    pool = torch.cat([*exemplars, torch.arange(36, 60)])
    held = pool[torch.cdist(x[pool], torch.cat([u.x for u in spy.updates[1]])).amin(1) > 0.02]
    assert y[held].tolist() == [0, 1, 2, 3, 4]
    network.encoder.eval()
    pair = network.extra["bic"][1].requires_grad_()
    loss = F.cross_entropy(corrected(network, x[held])[:, :5], y[held])
    expected = pair - 0.1 * torch.autograd.grad(loss, pair)[0]
    torch.testing.assert_close(spy.ended[1].extra["bic"][1], expected)


def test_lucir_keeps_features_and_old_weights_and_a_margin():
    spy = watch("lucir", negatives=2)
    now = next(u for u in spy.updates[2][1:] if 1 < (u.y < 5).sum() < len(u.y))
    f = now.encoder(now.x)
    cosines = F.normalize(f) @ F.normalize(now.head.weight).T
    loss = F.cross_entropy(now.head.scale * cosines, now.y)
    then = spy.ended[1].encoder(now.x).detach()
    loss += 5 * math.sqrt(5 / 2) * F.cosine_embedding_loss(f, then, torch.ones(len(f)))
    old = cosines[now.y < 5]
    true = old.gather(1, now.y[now.y < 5, None]).expand(-1, 2)
    loss += F.margin_ranking_loss(true, old[:, 5:], torch.ones_like(true), 0.5)
    now.head.weight.register_hook(lambda gradient: gradient * (torch.arange(7) >= 5)[:, None])
    assert_gradients(loss, now)
    assert spy.ended[2].head.weight[:5].equal(spy.ended[1].head.weight[:5])
    assert spy.ended[2].head.scale != 1

    x = torch.as_tensor(blobs(range(7), train=12)[0][60:72]).float()
    direction = F.normalize(F.normalize(spy.ended[1].encoder(x)).mean(0), dim=0)
    length = spy.ended[1].head.weight[:5].norm(dim=1).mean()
    torch.testing.assert_close(spy.updates[2][0].head.weight[5], length * direction)


def test_lucirs_fine_tuning_moves_the_head_alone():
    spy = watch("lucir", epochs=2)
    before, after = spy.updates[2][-1].after, spy.ended[2]
    assert same(weights_of(before.encoder), weights_of(after.encoder))
    assert (before.head.weight != after.head.weight).any(1).all()


def test_der_adds_a_copy_and_leaves_the_old_encoders_as_they_were():
    spy = watch("der_expand")
    start, previous = spy.updates[2][0], spy.ended[1]
    assert same(weights_of(start.encoder[2]), weights_of(previous.encoder[1]))
    assert start.head.weight[:5, :10].equal(previous.head.weight[:5])
    for task in range(2):
        assert same(weights_of(spy.ended[2].encoder[task]), weights_of(spy.ended[task].encoder[-1]))

    now = spy.updates[2][3]
    features = [previous.encoder[0](now.x), previous.encoder[1](now.x), now.encoder[2](now.x)]
    loss = F.cross_entropy(now.head(torch.cat(features, 1)), now.y)
    loss += F.cross_entropy(now.extra["der_expand"](features[2]), (now.y - 4).clamp(min=0))
    assert_gradients(loss, now)
    assert_aligned(spy)


def class_weights(beta, counts):
    weights = (1 - beta) / (1 - beta ** torch.tensor(counts))
    return weights / weights.mean()


def test_foster_boosts_the_student_of_the_task_before():
    spy = watch("foster")
    now, previous = spy.updates[2][3], spy.ended[1]
    assert len(previous.encoder) == 1
    features = [previous.encoder(now.x).detach(), now.encoder[1](now.x)]
    own = now.head(torch.cat(features, 1))
    loss = F.cross_entropy(own / class_weights(0.96, [4] * 5 + [12] * 2), now.y)
    loss += F.cross_entropy(now.extra["foster"].auxiliary(features[1]), now.y)
    loss += distilled(own[:, :5], logits(previous, now.x)[:, :5])
    assert_gradients(loss, now)


@pytest.mark.parametrize("scored", ["student", "boosted"])
def test_fosters_student_steps_toward_the_weighted_softmax(scored):
    class Zeroed(find("foster"), name="foster"):
        def classifier_for(self, branches, earlier):
            layer = super().classifier_for(branches, earlier)
            layer.weight.data[~self.old], layer.bias.data[~self.old] = 0, 0
            return layer

    spy, foster = Snapshots(), Zeroed(rows_per_class=4, epochs=1, scored=scored)
    method = BaselineMethod(strategies=[foster, spy], encoder=with_batch_norm, max_epochs=1, **SGD)
    three_tasks(batch_size=64).apply(method)
    [update], student = spy.updates[1], spy.ended[0]
    student.encoder.train()
    update.after.encoder.eval()
    student.head.weight.data[3:], student.head.bias.data[3:] = 0, 0
    targets = (logits(update.after, update.x)[:, :5] / 2).softmax(1).detach()
    targets *= class_weights(0.97, [4, 4, 4, 12, 12])
    loss = F.cross_entropy(logits(student, update.x)[:, :5] / 2, F.normalize(targets, p=1))
    # No weight decay.
    expected = [
        p - 0.05 * torch.autograd.grad(loss, p, retain_graph=True)[0]
        for p in student.encoder.parameters()
    ]
    torch.testing.assert_close(list(spy.updates[2][0].encoder[0].parameters()), expected)
    assert len(spy.ended[1].encoder) == (1 if scored == "student" else 2)
    scored_parameters = [*method.model.encoder.parameters(), *spy.ended[2].head.parameters()]
    assert method.statistics()["parameters"] == sum(p.numel() for p in scored_parameters)


@pytest.mark.parametrize("name", NAMES)
def test_it_remembers_and_predicts_only_classes_that_it_has_seen(name):
    options = {"learning_rate": 0.02, "hidden": [32], "max_epochs": 8}
    method = trained(three_tasks(class_order=[6, 0, 4, 2, 5, 1, 3]), name, **options)
    assert method.results.transfer_matrix[0].tolist() == [1, 0, 0]
    assert method.results.objective > 0.9
    assert method.predict(Observations(torch.randn(5, 6))).others.keys() == {"head", "nearest_mean"}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "own"),
    [
        *((name, {}) for name in ("foster", "wa", "der_expand")),
        ("foster", {"scored": "boosted"}),
        ("der_expand", {"replay": "apart"}),
        ("bic", {"epochs": 2}),
        ("lucir", {"epochs": 1}),
    ],
)
def test_it_resumes_exactly(name, own, tmp_path):
    options = SGD | {"encoder": with_batch_norm, "max_epochs": 2, name: own | {"buffer_size": 21}}
    options |= {"lr_schedule": "step", "lr_milestones": [1], "first_task_learning_rate": 0.02}
    assert_resumes_exactly(tmp_path, three_tasks(), name, 5, options, checkpoint_every=2)


@pytest.mark.parametrize(
    ("name", "setting", "options", "cause"),
    [
        ("wa", {"shift": "permute", "increment": None}, {}, "a class comes in several tasks"),
        ("wa", {}, {"multihead": True}, "one head for all tasks"),
        ("wa", {}, {"output_head": "cosine"}, "linear head"),
        ("der_expand", {}, {"hidden_layers": 1}, "without hidden_layers"),
        ("foster", {}, {"freeze_encoder": True}, "no weights to train"),
        ("bic", {}, {"bic": {"rows_per_class": 1}}, "two exemplars a class"),
        ("bic", {}, {"active_classes": "current"}, "trains all classes seen"),
        ("gdumb", {}, {"active_classes": "current"}, "trains all classes seen"),
        ("foster", {}, {"lr_schedule": "step", "first_task_milestones": [1]}, "lr_milestones"),
        ("lucir", {"monitor_training_performance": True}, {}, "withholds their labels"),
    ],
)
def test_what_cannot_work_is_refused_before_training(name, setting, options, cause):
    method = make_method(name, **options)
    with pytest.raises(UserError, match=cause):
        three_tasks(**setting).apply(method)
    assert not hasattr(method, "updater") or not method.updater.updates


@pytest.mark.parametrize("other", ["ae", "rotation", "ewc", "cbp"])
def test_an_encoder_that_grows_combines_with_none_that_needs_it_fixed(other):
    with pytest.raises(UserError, match="cannot follow"):
        make_method(f"der_expand+{other}")


@pytest.mark.parametrize("other", ["ewc", "si", "l2", "l2_init"])
def test_a_penalty_follows_lucirs_new_head_in_either_order(other):
    first, second = (
        trained(three_tasks(), name, max_steps=3, hidden=[8])
        for name in (f"{other}+lucir", f"lucir+{other}")
    )
    torch.testing.assert_close(weights_of(first.model.heads), weights_of(second.model.heads))
    assert not same_model(trained(three_tasks(), "lucir", max_steps=3, hidden=[8]), first)


def test_a_phase_gives_a_users_optimiser_only_what_it_takes():
    def sgd(parameters, lr):
        made.append(lr)
        return torch.optim.SGD(parameters, lr)

    made = []
    trained(three_tasks(), "foster", optimizer=sgd, learning_rate=0.02, max_steps=1)
    assert set(made) == {0.02}


def test_foster_warns_of_a_class_that_its_weights_would_favour():
    with pytest.warns(match="very small class"):
        trained(three_tasks(), "foster", foster={"rows_per_class": 1}, max_steps=1)
