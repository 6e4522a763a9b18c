"""An ordinary step makes the host wait for the GPU nowhere."""

import pytest
import torch

from sequoia_like import Config, Method, UserError
from sequoia_like.core.transfers import on_host
from sequoia_like.methods import BaselineMethod, Strategy, catalogue
from sequoia_like.methods.agents.shared.off_policy import OffPolicy
from sequoia_like.methods.data.replay_buffer import ReplayBuffer
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.driver.lightning.fitting import Fitting
from sequoia_like.settings import SETTINGS
from sequoia_like.settings.evaluation import Evaluator
from sequoia_like.settings.sl import batches
from tests.support.agents import short, small
from tests.support.data import images, tiny
from tests.support.pairs import BRISK
from tests.support.spies import spy_on, trained

ON_GPU = Config(device="cuda")
REPLAY = ["er", "derpp", "er_ace", "agem", "icarl", "scr", "dgr", "gdumb"]
PENALTIES = ["ewc", "si", "mas", "l2", "lwf", "l2_init"]
CLASS_INCREMENTAL = ["wa", "bic", "lucir", "der_expand", "foster"]
AUGMENT = ["crop", "flip", "resized_crop", "color_jitter", "grey", "cutout"]
# Only the first batches are checked for clamped pixels, and the loss is read in every fiftieth.
FIRST_ORDINARY, LOSS_INTERVAL = 21, 50


@pytest.fixture
def steps(gpu, monkeypatch):
    """The waits of each ordinary step of SL, from fetching its data to storing its rows."""
    found, step, evaluate = [], Fitting.training_step, Evaluator.evaluate

    def not_counted(*arguments):
        before, scores = len(gpu.waits), evaluate(*arguments)
        del gpu.waits[before:]
        return scores

    def watched(fitting):
        before, is_first, update = len(gpu.waits), not fitting.updates, fitting.updater.updates
        output = step(fitting)
        is_logged = fitting.trainer.is_last_batch or fitting.trainer.should_stop
        is_logged |= update % LOSS_INTERVAL in (0, LOSS_INTERVAL - 1)
        if update >= FIRST_ORDINARY and not (is_first or is_logged):
            found.append(gpu.waits[before:])
        return output

    # Where boundaries are hidden, an evaluation comes within a step.
    monkeypatch.setattr(Evaluator, "evaluate", not_counted)
    monkeypatch.setattr(Fitting, "training_step", watched)
    return found


def cifar_like(kind, **options):
    data = images(side=4, channels=3, train=24)
    usual = {"dataset": data, "batch_size": 4, "normalize": "cifar10", "val_fraction": 0}
    return tiny(kind, **usual | options)


def run(setting, name, **options):
    brisk = {part: BRISK[part] for part in name.split("+") if part in BRISK}
    epochs = {} if name == "gdumb" or setting.name.startswith("continual") else {"max_epochs": 2}
    brisk |= {"gdumb": {"epochs": 8, "buffer_size": 12}} if name == "gdumb" else {}
    return trained(setting, name, ON_GPU, **{"hidden": [8]} | brisk | epochs | options)


def assert_none(steps):
    assert len(steps) >= 10
    assert {wait for step in steps for wait in step} == set()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", ["incremental_sl", "task_incremental_sl"])
@pytest.mark.parametrize("name", ["baseline", *REPLAY, *PENALTIES])
def test_baseline_replay_and_penalties(name, kind, steps):
    run(cifar_like(kind), name, augment=["crop", "flip"])
    assert_none(steps)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", CLASS_INCREMENTAL)
def test_class_incremental_methods(name, steps):
    run(cifar_like("incremental_sl"), name, active_classes="seen")
    assert_none(steps)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("kind", "setting_options", "name", "options"),
    [
        ("task_incremental_sl", {}, "derpp+ewc", {"augment": AUGMENT, "max_grad_norm": 1}),
        ("task_incremental_sl", {}, "er", {"er": {"buffer": "balanced", "buffer_size": 8}}),
        ("task_incremental_sl", {}, "er", {"er": {"buffer": "herding", "replay": "pooled"}}),
        ("incremental_sl", {"normalize": None}, "er", {"optimizer": "sgd_momentum"}),
        ("incremental_sl", {}, "er", {"multihead": True, "task_inference": "prototype"}),
        ("incremental_sl", {}, "er", {"precision": "bf16", "lr_schedule": "cosine"}),
        ("incremental_sl", {}, "baseline", {"active_classes": "current"}),
        ("domain_incremental_sl", {"shift": "permute"}, "er", {}),
        ("domain_incremental_sl", {"shift": "rotate"}, "er", {}),
        ("continual_sl", {"batch_size": 2}, "er_ace", {}),
        ("incremental_sl", {"transforms": [lambda x: 2 * x - 1], "normalize": None}, "er", {}),
    ],
)
def test_other_ways_through_a_step(kind, setting_options, name, options, steps):
    run(cifar_like(kind, **setting_options), name, **options)
    assert_none(steps)


def test_data_that_does_not_fit_is_prefetched_and_gives_the_same_run(steps, monkeypatch):
    kept = run(cifar_like("incremental_sl"), "er")
    monkeypatch.setattr(batches, "_MOST_FOR_DATA", 0)
    fetched = run(cifar_like("incremental_sl"), "er")
    assert_none(steps)
    torch.testing.assert_close(fetched.model.state_dict(), kept.model.state_dict())


@pytest.mark.parametrize(
    "look",
    [
        lambda y: y.sum().item(),
        lambda y: y[y > 0],
        lambda y: y + torch.ones(len(y)).to(y.device),
    ],
    ids=["read", "data-dependent shape", "blocking copy"],
)
def test_each_kind_of_wait_is_noticed(look, steps):
    class Looking(Strategy):
        def after_step(self, step):
            look(step.rows.rewards.y)

    method = BaselineMethod(strategies=[Looking()], hidden=[8], max_epochs=2)
    cifar_like("incremental_sl").apply(method, ON_GPU)
    assert steps and all(steps)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("sac", "td3", "ddpg", "dqn", "sac+ewc", "dqn+clone")),
        ("sac", {"buffer": "keep", "normalize_observations": True}),
    ],
)
def test_updates_of_off_policy_agents(name, options, gpu, monkeypatch):
    found, learn, agent = [], OffPolicy.learn, name.split("+")[0]

    def watched(routine, portion, most):
        before = len(gpu.waits)
        for loss in learn(routine, portion, most):
            if routine.updater.updates % LOSS_INTERVAL != 1:
                found.append(gpu.waits[before:])
            yield loss
            before = len(gpu.waits)

    monkeypatch.setattr(OffPolicy, "learn", watched)
    setting = short(SETTINGS["task_incremental_rl"], agent, train_steps_per_task=64)
    trained(setting, name, ON_GPU, **small(agent, **options))
    assert_none(found)


def test_every_replay_and_penalty_strategy_is_listed():
    folders = ("replay", "regularisation", "class_incremental")
    names = {n for n, kind in catalogue.STRATEGIES.items() if any(f in kind.path for f in folders)}
    # GEM solves its quadratic programme on the CPU, and clone is for RL.
    assert names - {*REPLAY, *PENALTIES, *CLASS_INCREMENTAL} == {"gem", "clone"}


@pytest.mark.parametrize("normalize", [None, "cifar10"])
def test_a_buffer_on_the_gpu_holds_the_bytes_that_one_on_the_cpu_holds(normalize, gpu):
    setting = cifar_like("incremental_sl", normalize=normalize)
    on_cpu, on_gpu = (
        trained(setting, "er", Config(device=device), max_epochs=1).strategies[0].buffer
        for device in ("cpu", "cuda")
    )
    assert on_gpu.rows.observations.x.is_cuda
    assert on_gpu.nbytes == on_cpu.nbytes == 96 * (3 * 4 * 4 + 8 + 8)
    assert torch.equal(on_gpu.rows.observations.x.cpu(), on_cpu.rows.observations.x)


@pytest.mark.parametrize("change", [lambda x: x + 0.001, lambda x: x.add_(0.001)])
def test_images_that_a_strategy_has_changed_are_not_rounded_to_bytes(change, gpu):
    class Keeping(Strategy):
        def configure(self, setting):
            self.buffer, self.given = ReplayBuffer(None, self.generator), []

        def after_step(self, step):
            observations = step.rows.observations
            if len(self.buffer):
                observations = observations.map(lambda t: change(t) if t.ndim == 4 else t)
            self.given.append(observations.x.clone())
            self.buffer.add(Rows(observations, step.rows.rewards))

    method = BaselineMethod(strategies=[keeping := Keeping()], hidden=[8], max_epochs=1)
    cifar_like("incremental_sl").apply(method, ON_GPU)
    assert torch.equal(keeping.buffer.rows.observations.x, torch.cat(keeping.given))


@pytest.mark.parametrize(
    "change",
    [lambda rows: rows.observations.x.data.add_(0.3), lambda rows: rows.rewards.y.data.zero_()],
)
def test_a_change_that_torch_does_not_count_is_an_error(change, gpu):
    class Changing(Strategy):
        def after_step(self, step):
            change(step.rows)

    with pytest.raises(UserError, match=r"changed a batch through `\.data`"):
        cifar_like("incremental_sl").apply(BaselineMethod(strategies=[Changing()]), ON_GPU)


def test_the_hosts_copy_of_labels_follows_a_change_in_place(gpu):
    rows = spy_on(tiny("task_incremental_sl")).fits[1].observations.to("cuda")
    part = type(rows).cat([rows[:2], rows.take(torch.tensor([3]))])
    before = len(gpu.waits)
    assert on_host(part.task_labels).tolist() == [1, 1, 1] and len(gpu.waits) == before
    part.task_labels[1:].add_(4)
    assert on_host(part.task_labels).tolist() == [1, 5, 5]


@pytest.mark.parametrize(("asks", "device"), [(False, "cpu"), (True, "cuda")])
def test_a_users_method_gets_batches_on_the_gpu_only_if_it_asks(asks, device, gpu):
    seen = set()

    class Own(Method):
        takes_batches_on_device = asks

        def fit(self, train_env, valid_env):
            seen.update(t.device.type for o, r in train_env for t in (o.x, o.task_labels, r.y))

        def get_actions(self, observations, action_space):
            seen.add(observations.x.device.type)
            return torch.zeros(observations.batch_size)

    tiny("incremental_sl").apply(Own(), ON_GPU)
    assert seen == {device}


def test_the_model_and_its_optimiser_stay_on_the_gpu(gpu):
    places = []

    class Locating(Strategy):
        def on_task_end(self, sample):
            states = self.learner.optimizer.state.values()
            assert {state["exp_avg"].device.type for state in states} == {"cuda"}
            places.append([parameter.data_ptr() for parameter in self.learner.parameters()])

    method = BaselineMethod(hidden=[8], max_epochs=1, strategies=[Locating()])
    tiny("incremental_sl").apply(method, ON_GPU)
    assert places[0] == places[1]
    assert not [wait for wait in gpu.waits if "tear_down" in wait]
