"""Strategies that add, freeze and thaw parameters, or change options, as the tasks go by."""

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback
from torch import nn

from sequoia_like import Config, Loss, Observations, SequoiaWarning, UserError, load_method
from sequoia_like.methods import BaselineMethod, Phase, Strategy, make_method
from tests.support.agents import short, small
from tests.support.data import SETTINGS, blobs, tiny
from tests.support.pairs import undo_the_end
from tests.support.spies import Recorder, recorded, same, same_model

THREE = tiny("incremental_sl", dataset=blobs(range(6)), nb_tasks=3)
SMALL = {"hidden": (8, 8), "max_epochs": 2}


class Adapters(Strategy):
    """A residual layer for each task, hooked in after the encoder. The older ones are frozen."""

    def configure(self, setting):
        self.layers = nn.ModuleList()

    def modules(self):
        return self.layers

    def on_task_start(self, task_id):
        self.layers.requires_grad_(False).eval()
        size = self.learner.representation_size
        self.layers.append(layer := nn.Sequential(nn.Dropout(0.2), nn.Linear(size, size)))
        self.learner.encoder.register_forward_hook(lambda _, x, h: h + layer(h))


class Listed(Adapters):
    """It keeps a plain list, and `modules` has nothing to give at first."""

    def configure(self, setting):
        self.scales = []

    def modules(self):
        return nn.ParameterList(self.scales) if self.scales else None

    def on_task_start(self, task_id):
        self.scales.append(nn.Parameter(torch.ones(task_id + 1)))

    def extra_loss(self, step):
        return Loss("scales", sum(scale.square().sum() for scale in self.scales))


class Branch(nn.Module):
    def __init__(self, base):
        super().__init__()
        # DDP draws on the global generator in each step, so its new layers would start elsewhere.
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.base, self.branch = base, nn.Linear(base.in_features, base.out_features)

    def forward(self, x):
        return self.base(x) + self.branch(x)


class Wrapping(Strategy):
    """In the second task it wraps a layer, whose parameters thereby get new names."""

    def on_task_start(self, task_id):
        if task_id == 1:
            self.learner.encoder[1] = Branch(self.learner.encoder[1])


class Thawing(Strategy):
    def configure(self, setting):
        self.learner.encoder.requires_grad_(False)

    def on_task_start(self, task_id):
        self.learner.encoder.requires_grad_(task_id == 1)


class Calibrating(Strategy):
    """At each task's end, a parameter with a row for each sample, and a phase that trains it."""

    sample_size = 9

    def configure(self, setting):
        self.tables = nn.ParameterDict()

    def modules(self):
        return self.tables

    def on_task_end(self, sample):
        self.tables[str(len(self.tables))] = nn.Parameter(torch.ones(sample.batch_size))
        return Phase(sample, 2)

    def extra_loss(self, step):
        return Loss("tables", sum(t.sum() for t in self.tables.values())) if self.tables else None


class Lazy(Strategy):
    """It makes its parameter in the middle of a task."""

    saved = ("updates",)

    def configure(self, setting):
        self.holder, self.updates = nn.Module(), 0

    def modules(self):
        return self.holder

    def after_step(self, step):
        self.updates += 1
        if self.updates == 3:
            self.holder.shift = nn.Parameter(torch.ones(2))

    def extra_loss(self, step):
        return Loss("shift", self.holder.shift.sum()) if self.updates >= 3 else None


class Rates(Adapters):
    def parameter_groups(self):
        return [{"params": self.layers[-1].parameters(), "lr": 0.5}] if self.layers else []


class Cooling(Strategy):
    class HParams:
        heat: float = 1.0

    def on_task_start(self, task_id):
        self.hparams.heat /= 2

    def extra_loss(self, step):
        return Loss("heat", self.hparams.heat * step.forward_pass.representations.square().mean())


def assert_resumes_and_loads(setting, make, tmp_path, every):
    whole = make()
    results = setting.apply(whole, Config(output_dir=tmp_path, checkpoint_every=every))
    loaded = load_method(tmp_path, make())
    assert same_model(whole, loaded)
    view = setting.view()
    seen = Observations(torch.randn(5, *view.observation_space.shape), torch.zeros(5).long())
    outputs = [m.model.eval()(seen).actions.distribution.outputs() for m in (whole, loaded)]
    assert torch.equal(*outputs)

    undo_the_end(tmp_path)
    config = Config(output_dir=tmp_path, checkpoint_every=every, resume=True)
    again = setting.apply(resumed := make(), config)
    assert 0 < again.resumed_at[0]["step"] < results.statistics["train_steps"]
    assert np.array_equal(again.transfer_matrix, results.transfer_matrix)
    assert same_model(whole, resumed)


GROWERS = [Adapters, Listed, Wrapping, Thawing, Calibrating, Lazy, Rates, Cooling]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("every", [None, 29], ids=["between tasks", "in mid-task"])
@pytest.mark.parametrize("strategy", GROWERS)
def test_it_resumes_and_loads(strategy, every, tmp_path):
    def make():
        return BaselineMethod(strategies=[strategy()], **SMALL)

    assert_resumes_and_loads(THREE, make, tmp_path, every)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("grower", ["Wrapping", "Thawing"])
@pytest.mark.parametrize("other", ["ewc+si+lwf", "mas+l2+icarl", "l2_init+shrink_perturb", "gdumb"])
def test_built_in_strategies_follow(other, grower, tmp_path):
    def make():
        own = {"gdumb": {"epochs": 1}, "hidden": (8, 8)} if other == "gdumb" else SMALL
        return make_method(f"{other}+{__name__}:{grower}", **own)

    assert_resumes_and_loads(THREE, make, tmp_path, 14 if other == "gdumb" else 29)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("agent", ["ppo", "dqn", "sac"])
def test_agents_and_their_target_networks_follow(agent, tmp_path):
    def make():
        return make_method(f"{agent}+{__name__}:Wrapping", **small(agent))

    assert_resumes_and_loads(short(SETTINGS["incremental_rl"], agent), make, tmp_path, 192)
    weights = load_method(tmp_path, make()).model.state_dict()
    assert ("trailing.encoder/1/branch/weight" in weights) == (agent != "ppo")


def test_a_penalty_follows_a_parameter_to_its_new_name():
    method = make_method(f"ewc+{__name__}:Wrapping", ewc={"decay": 1}, **SMALL)
    tiny("incremental_sl").apply(method)
    weights = method.strategies[0].penalty.weights
    assert {"encoder.1.base.weight", "encoder.1.branch.weight"} <= weights.keys()
    assert "encoder.1.weight" not in weights


@pytest.mark.parametrize("other", ["packnet", "cbp"])
def test_those_that_cannot_follow_say_so(other):
    with pytest.raises(UserError, match="another strategy"):
        tiny("task_incremental_sl").apply(make_method(f"{other}+{__name__}:Wrapping", **SMALL))


def test_a_new_parameter_takes_the_optimisers_steps_in_its_own_task_alone():
    run = recorded(THREE, Adapters(), optimizer="sgd", learning_rate=0.1, **SMALL)
    for task in range(3):
        name = f"strategy_modules.adapters.{task}.1.weight"
        first, second = run.stepped[12 * task : 12 * task + 2]
        step = -0.1 * run.gradients[12 * task + 1][name]
        torch.testing.assert_close(second[name], first[name] + step)
        assert step.any() and torch.equal(run.weights[task + 1][name], run.weights[3][name])


def test_what_is_thawed_trains():
    start, *after = recorded(THREE, Thawing(), **SMALL).weights
    moves = zip([start, *after], after, strict=False)
    assert [same(before, now, "encoder") for before, now in moves] == [True, False, True]


@pytest.mark.parametrize("strategy", [Listed, Calibrating, Lazy])
def test_parameters_train_wherever_they_are_made(strategy):
    own = list(recorded(THREE, strategy(), **SMALL).learner.strategy_modules.parameters())
    assert own and all((parameter < 1).all() for parameter in own)


def halving(optimizer):
    return torch.optim.lr_scheduler.StepLR(optimizer, 18, 0.5)


@pytest.mark.parametrize("callbacks", [[], [Callback()]])
def test_a_group_has_its_own_rate_and_the_schedule_spans_the_growth(callbacks):
    options = {
        "optimizer": "sgd",
        "learning_rate": 0.1,
        "trainer_options": {"callbacks": callbacks},
    }
    run = recorded(THREE, Rates(), lr_schedule=halving, reset_schedule=False, **options, **SMALL)
    for update, factor in ((1, 1), (13, 1), (19, 0.5), (30, 0.5)):
        own = f"strategy_modules.rates.{update // 12}.1.weight"
        for name, rate in ((own, 0.5), ("encoder.1.weight", 0.1)):
            moved = run.stepped[update][name] - run.stepped[update - 1][name]
            torch.testing.assert_close(moved, -factor * rate * run.gradients[update][name])


def test_the_other_parameters_keep_their_moments():
    grown, plain = (recorded(THREE, *own, **SMALL).weights[-1] for own in ([Listed()], []))
    assert same(plain, grown)


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        (lambda own: {"params": own, "learning_rate": 1}, "has no option 'learning_rate'"),
        (lambda own: {"params": [nn.Parameter(torch.ones(1))]}, "neither the learner's"),
        (lambda own: own, "needs its params"),
    ],
)
def test_a_wrong_group_is_refused(group, cause):
    class Wrong(Strategy):
        def parameter_groups(self):
            return [group(list(self.learner.encoder.parameters()))]

    with pytest.raises(UserError, match=cause):
        recorded(THREE, Wrong())


class Unhooked(Strategy):
    def modules(self):
        self.layers = nn.ModuleList([nn.Linear(8, 1), nn.Linear(8, 1)])
        return self.layers


class HalfUsed(Unhooked):
    def extra_loss(self, step):
        return Loss("half", self.layers[0](step.forward_pass.representations).mean())


class Forgetful(HalfUsed):
    modules = Strategy.modules

    def configure(self, setting):
        self.layers = [nn.Linear(8, 1)]


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (Unhooked, "no gradient in a task"),
        (HalfUsed, r"half_used\.1\.weight got no gradient in any task"),
        (Forgetful, r"Return them from modules\(\)"),
    ],
)
def test_parameters_that_do_not_train_are_reported(strategy, message):
    with pytest.warns(SequoiaWarning, match=message):
        recorded(THREE, strategy(), **SMALL)


class Editing(BaselineMethod):
    option, value = "learning_rate", 0.01

    def on_task_switch(self, task_id):
        super().on_task_switch(task_id)
        if task_id == 1:
            setattr(self.hparams, self.option, self.value)


@pytest.mark.filterwarnings("ignore:.*starts afresh")
def test_a_changed_learning_rate_takes_effect_for_that_run(tmp_path):
    run = Recorder()
    method = Editing(strategies=[run], optimizer="sgd", learning_rate=0.1, **SMALL)
    for _ in range(2):
        THREE.apply(method)
        for update, rate in ((1, 0.1), (12, 0.01), (30, 0.01)):
            before, now = (run.stepped[u]["encoder.1.weight"] for u in (update - 1, update))
            expected = -rate * run.gradients[update]["encoder.1.weight"]
            torch.testing.assert_close(now - before, expected)
    assert_resumes_and_loads(THREE, lambda: Editing(**SMALL), tmp_path, 29)


def test_a_change_that_cannot_take_effect_is_refused():
    method = Editing(**SMALL)
    method.option, method.value = "optimizer", "sgd"
    with pytest.raises(UserError, match="Changing optimizer during a run"):
        THREE.apply(method)


@pytest.mark.slow
def test_growth_in_two_processes_is_that_in_one():
    def weights(**options):
        method = make_method(f"{__name__}:Wrapping+{__name__}:Listed", **SMALL, **options)
        THREE.apply(method, Config(threads=1))
        return method.model.state_dict()

    torch.testing.assert_close(weights(trainer_options={"devices": 2}), weights())
