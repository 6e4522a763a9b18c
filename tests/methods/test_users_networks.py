"""Encoders as users write them, and the cache of a frozen one's features."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sequoia_like import Config, Observations, SequoiaWarning, UserError
from sequoia_like.methods import BaselineMethod, ClassificationHead, Strategy
from sequoia_like.methods.factory import find
from sequoia_like.settings import IncrementalRLSetting, IncrementalSLSetting
from tests.support.agents import SMALL, short
from tests.support.data import blobs, tiny
from tests.support.spies import recorded, same_model, trained

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm` is deprecated")


class Dividing(nn.Linear):
    def __init__(self, inputs, in_place):
        torch.manual_seed(0)
        super().__init__(inputs, 8)
        self.in_place = in_place

    def forward(self, x):
        return super().forward(x.div_(4) if self.in_place else x / 4)


def case(name):
    if name in SMALL:
        options = SMALL[name]
        return short(IncrementalRLSetting, name), 3 if name == "sac" else 4, options
    return tiny("task_incremental_sl"), 6, {"max_epochs": 2}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", ["er", "ewc", "lwf", "pnn", "ae", "ppo", "dqn", "sac"])
def test_an_encoder_that_works_in_place_learns_the_same(name):
    setting, inputs, options = case(name)
    first, second = (trained(setting, name, encoder=Dividing(inputs, b), **options) for b in (0, 1))
    assert same_model(first, second)


@pytest.mark.parametrize("name", ["er", "ewc", "lwf"])
def test_a_head_that_works_in_place_learns_the_same(name):
    def learned(divide):
        class DividingHead(ClassificationHead):
            def forward(self, observations, representations):
                return super().forward(observations, divide(representations, 4))

        options = {"encoder": "flatten", "output_head": DividingHead, "max_epochs": 2}
        return trained(tiny("incremental_sl"), name, **options)

    assert same_model(learned(torch.div), learned(torch.Tensor.div_))


ADAPTED = """
import torch
torch.manual_seed(0)
encoder = torch.nn.Sequential(torch.nn.Linear(6, 8))
layer = encoder[0]
layer.adapter = adapter = torch.nn.Linear(6, 8)
"""


@pytest.mark.parametrize(
    "code",
    [
        "layer.register_forward_hook(lambda m, x, y: y + adapter(*x))",
        "layer.register_forward_hook(lambda m, x, y, a=adapter: y + a(*x))",
        "layer.register_forward_hook((lambda a: lambda m, x, y: y + a(*x))(adapter))",
        "layer.forward = lambda x: torch.nn.Linear.forward(layer, x) + adapter(x)",
        "layer.forward = (lambda old: lambda x: old(x) + adapter(x))(layer.forward)",
    ],
)
def test_the_hooks_of_a_copied_encoder_call_its_own_layers(code):
    def learned(code):
        names = {}
        exec(ADAPTED + code, names)
        return trained(tiny("incremental_sl"), encoder=names["encoder"], max_epochs=1)

    by_argument = "layer.register_forward_hook(lambda m, x, y: y + m.adapter(*x))"
    assert same_model(learned(code), learned(by_argument))


def test_a_factory_that_hands_out_a_trained_network_is_warned_of():
    shared = nn.Linear(6, 8)
    trained(tiny("incremental_sl"), encoder=lambda: shared, max_epochs=1)
    with pytest.warns(SequoiaWarning, match="an earlier run has trained"):
        trained(tiny("incremental_sl"), encoder=lambda: shared, max_epochs=1)


@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
@pytest.mark.parametrize("name", ["baseline", "ewc", "lwf", "pnn", "sac"])
def test_weight_norm_trains(name, norm):
    setting, inputs, options = case(name)
    encoder = nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), norm(nn.Linear(8, 8)))
    learned = trained(setting, name, encoder=encoder, **options).model.encoder
    pairs = zip(encoder.parameters(), learned.parameters(), strict=True)
    assert not any(torch.equal(*pair) for pair in pairs)


class RunningCentre(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(6))

    def forward(self, x):
        if self.training:
            self.mean = self.mean.lerp(x.detach().mean(0), 0.1)
        return x - self.mean


@pytest.mark.parametrize(
    ("name", "first"),
    [
        *((name, RunningCentre) for name in ("packnet", "hat", "pnn")),
        ("packnet", lambda: nn.utils.spectral_norm(nn.Linear(6, 6))),
        ("packnet", lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6))),
    ],
)
def test_isolation_holds_to_the_bit_for_any_buffer(name, first):
    x, outputs = Observations(torch.randn(9, 6), torch.zeros(9).long()), []

    def probe(method):
        outputs.append(method.predict(x).distribution.logits)
        return 0

    setting = tiny("task_incremental_sl", dataset=blobs(range(6)), nb_tasks=3)
    encoder = nn.Sequential(first(), nn.Linear(6, 8), nn.ReLU())
    trained(setting, name, Config(probes=[probe]), encoder=encoder, max_epochs=2)
    assert not torch.equal(*outputs[:2]) and all(torch.equal(outputs[1], o) for o in outputs[2:])


def tokens():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 4
    return np.stack([rng.integers(50, size=200), 100 + 7 * y], 1), y


class Indexing(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.table = nn.Parameter(torch.randn(shape))

    def forward(self, ids):
        return F.embedding(ids, self.table).sum(1)


@pytest.mark.parametrize("name", ["baseline", "er+ewc"])
@pytest.mark.parametrize("encoder", [nn.Embedding, nn.EmbeddingBag, Indexing])
def test_integer_ids_are_learned(encoder, name):
    setting = IncrementalSLSetting(dataset=tokens(), nb_tasks=2)
    method = trained(setting, name, encoder=encoder(200, 8), learning_rate=0.05)
    assert method.results.transfer_matrix[0, 0] == 1


def test_fractions_are_no_ids():
    with pytest.raises(UserError, match="not whole numbers"):
        trained(tiny("incremental_sl"), encoder=nn.Embedding(200, 8))


class Dropping(nn.Linear):
    def forward(self, x):
        return F.dropout(super().forward(x), 0.5, self.training)


@pytest.mark.parametrize("name", ["ppo", "trpo", "a2c", "reinforce"])
@pytest.mark.parametrize("encoder", [Dropping(4, 8), nn.Sequential(nn.Linear(4, 8), nn.Dropout())])
def test_the_policy_that_is_updated_is_the_one_that_acted(encoder, name):
    class First(Strategy):
        step = None

        def after_step(self, step):
            First.step = First.step or step

    options = {"strategies": [First()], "encoder": encoder} | SMALL.get(name, {})

    short(IncrementalRLSetting, name).apply(find(name)(**options))
    acted, updated = First.step.rows.actions, First.step.forward_pass.actions
    torch.testing.assert_close(updated.distribution.logits, acted.distribution.logits)


def backbone():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8))


class Hooked(Strategy):
    def configure(self, setting):
        self.adapter = nn.Linear(6, 8)
        nn.init.zeros_(self.adapter.weight)
        [layer] = [m for m in self.learner.encoder.modules() if isinstance(m, nn.Linear)]
        layer.register_forward_hook(lambda _, x, h: h + self.adapter(x[0]))

    def modules(self):
        return self.adapter


def test_adapters_in_a_frozen_encoder_train():
    recorded(tiny("incremental_sl"), hooked := Hooked(), encoder=backbone, freeze_encoder=True)
    assert hooked.adapter.weight.all()


def reestimate(network, step):
    network[1].train()
    network(step.rows.observations.x)
    network[1].eval()


@pytest.mark.parametrize(
    "change",
    [
        reestimate,
        lambda network, step: network[0].weight.data.mul_(0.9),
        lambda network, step: setattr(network[1], "eps", 5.0),
    ],
)
def test_a_changed_encoder_has_other_features_and_leaves_the_shared_ones_alone(change, tmp_path):
    class Changing(Strategy):
        def after_step(self, step):
            change(self.learner.encoder.network, step)

    def features(*strategies):
        options = {"freeze_encoder": True, "feature_cache": tmp_path, "max_epochs": 1}
        tiny("incremental_sl").apply(
            method := BaselineMethod(strategies=strategies, encoder=backbone, **options)
        )
        x = torch.tensor(np.concatenate(blobs()[::2])).float()
        torch.testing.assert_close(method.model.encoder(x), method.model.encoder.network(x))
        return method.model.encoder(x)

    assert not torch.allclose(features(Changing()), features())


def test_an_encoder_that_returns_more_than_its_features_is_refused():
    with pytest.raises(UserError, match="its features alone, since the method adds the heads"):
        trained(tiny("incremental_sl"), encoder=nn.GRU(6, 4))
