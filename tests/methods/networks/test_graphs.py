"""A run with CUDA graphs learns what an eager one learns, or runs eagerly and says why."""

import random

import pytest
import torch
from torch import nn

from sequoia_like import Config, Loss, UserError, load_method
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.methods import BaselineMethod, Strategy
from sequoia_like.methods.agents.sac import SAC, SACHead
from sequoia_like.methods.agents.shared.off_policy import OffPolicy
from sequoia_like.methods.networks.graphs import Capture
from sequoia_like.settings import SETTINGS
from tests.support.agents import short, small
from tests.support.data import images, tiny
from tests.support.pairs import BRISK
from tests.support.spies import trained

ON_GPU = Config(device="cuda")


@pytest.fixture(autouse=True)
def repeatable(gpu, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


def convolutions():
    layers = nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 2), nn.Dropout(0.2)
    return nn.Sequential(*layers)


def pictures(kind="incremental_sl"):
    """An epoch has seven batches of 4, and one of 2."""
    return tiny(kind, dataset=images(side=4, channels=3, train=15), batch_size=4, val_fraction=0)


def both(setting, name="baseline", strategy=None, **options):
    def run(graphs):
        if strategy is None:
            return trained(setting, name, ON_GPU, cuda_graphs=graphs, **options)
        method = BaselineMethod(strategies=[strategy()], cuda_graphs=graphs, **options)
        setting.apply(method, ON_GPU)
        return method

    eager, graphed = run(False), run(True)
    torch.testing.assert_close(
        graphed.model.state_dict(), eager.model.state_dict(), rtol=1e-3, atol=1e-4
    )
    return eager, graphed


def supervised(name="baseline", kind="incremental_sl", **options):
    usual = {"encoder": convolutions, "optimizer": "sgd", "learning_rate": 0.03, "max_epochs": 2}
    brisk = {name: BRISK[name]} if name in BRISK else {}
    return both(pictures(kind), name, **usual | brisk | options)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("derpp", {"derpp": {"passes": "separate"}, "augment": ["crop", "flip"]}),
        *((name, {}) for name in ("baseline", "er", "agem", "gem", "lwf", "si", "icarl")),
        *((name, {}) for name in ("bic", "der_expand", "foster", "scr")),
        ("ewc", {"ewc": {"coefficient": 1}}),
        ("er", {"kind": "task_incremental_sl"}),
        ("er", {"precision": "bf16"}),
        ("er", {"precision": "16"}),
        ("er", {"freeze_encoder": True, "augment": ["flip"]}),
        ("er", {"trainer_options": {"profiler": "simple"}}),
    ],
)
def test_the_encoders_graphs_give_the_eager_weights(name, options, gpu):
    supervised(name, **options)
    assert gpu.replays > 20


def test_a_strategy_can_keep_outputs_and_gradients_and_differentiate_twice(gpu):
    class Keeping(Strategy):
        def configure(self, setting):
            self.kept = []

        def extra_loss(self, step):
            features, weight = step.forward_pass.representations, self.learner.encoder[0].weight
            [slope] = torch.autograd.grad(features.square().sum(), weight, retain_graph=True)
            self.kept += [features.detach(), slope]

        def after_step(self, step):
            self.kept.append(self.learner.encoder[0].weight.grad)

    eager, graphed = (method.strategies[0].kept for method in supervised(strategy=Keeping))
    torch.testing.assert_close(graphed, eager, rtol=1e-3, atol=1e-3)
    assert gpu.replays > 20


def test_a_gradient_of_a_gradient_is_refused():
    class Curvature(Strategy):
        def extra_loss(self, step):
            total = step.forward_pass.representations.square().sum()
            [slope] = torch.autograd.grad(total, self.learner.encoder[0].weight, create_graph=True)
            return Loss(self.name, 1e-4 * slope.square().sum())

    with pytest.raises(UserError, match="Set cuda_graphs to false"):
        supervised(strategy=Curvature)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "change",
    [
        lambda encoder: setattr(encoder[4], "p", 0.5),
        lambda encoder: encoder[1].eval(),
        lambda encoder: encoder[0].requires_grad_(False),
        lambda encoder: setattr(encoder[0].weight, "data", encoder[0].weight.data * 2),
        lambda encoder: encoder.__setitem__(2, nn.Tanh()),
    ],
    ids=["attribute", "mode", "freezing", "memory", "layer"],
)
def test_a_change_within_a_task_reaches_the_next_update(change, gpu):
    class Changing(Strategy):
        updates = 0

        def after_step(self, step):
            self.updates += 1
            if self.updates == 5:
                change(self.learner.encoder)

    supervised(strategy=Changing)
    assert gpu.replays > 20


class Odd(nn.Linear):
    def __init__(self, oddity):
        super().__init__(48, 6)
        self.oddity = oddity

    def forward(self, x):
        return self.oddity(super().forward(x.flatten(1)))


class Listed(nn.Linear):
    def __init__(self):
        super().__init__(48, 6)
        self.scale = nn.Parameter(torch.ones(6))
        self.scales = [self.scale]

    def forward(self, x):
        return self.scales[0] * super().forward(x.flatten(1))


def hooked():
    encoder = convolutions()
    encoder[0].register_forward_hook(lambda module, inputs, output: 2 * output)
    return encoder


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("encoder", "reason"),
    [
        (lambda: Odd(lambda h: h if h.sum() > 0 else 2 * h), "it waits for the GPU"),
        (hooked, "it has hooks"),
        (lambda: Odd(lambda h: torch.cuda.synchronize() or h), "it waits for the GPU"),
        (Listed, "it reaches a parameter through a list"),
    ],
)
def test_an_encoder_that_cannot_be_captured_runs_eagerly_and_says_why(encoder, reason, gpu):
    with pytest.warns(SequoiaWarning, match=f"without a CUDA graph, because {reason}") as said:
        supervised(encoder=encoder)
    assert gpu.replays == 0 and sum("CUDA graph" in str(each.message) for each in said) == 1


def test_so_does_one_that_draws_on_the_cpu(gpu):
    with pytest.warns(SequoiaWarning, match="draws random numbers on the CPU"):
        supervised(encoder=lambda: Odd(lambda h: h * random.random()))
    assert gpu.replays == 0


def test_so_does_one_that_counts_its_calls(gpu):
    class Annealed(nn.Linear):
        factor = 1.0

        def forward(self, x):
            self.factor *= 0.99
            return self.factor * super().forward(x.flatten(1))

    with pytest.warns(SequoiaWarning, match="attributes change from update to update"):
        supervised(encoder=lambda: Annealed(48, 6), max_epochs=4)
    assert gpu.replays == 0


def test_so_does_a_recurrent_layer_of_torch():
    class Recurrent(nn.GRU):
        def forward(self, x):
            return super().forward(x.flatten(2))[0][:, -1]

    with pytest.warns(SequoiaWarning, match="The encoder runs without a CUDA graph"):
        supervised(encoder=lambda: Recurrent(16, 6, batch_first=True))


def test_the_checks_leave_no_trace_in_what_a_pass_changes_in_place(gpu):
    class Averaging(nn.Linear):
        def __init__(self):
            super().__init__(48, 6)
            self.mean = nn.Parameter(torch.zeros(6), requires_grad=False)

        def forward(self, x):
            h = super().forward(x.flatten(1))
            if self.training:
                self.mean.lerp_(h.detach().mean(0), 0.1)
            return h - self.mean

    supervised(encoder=Averaging)
    assert gpu.replays > 20


def test_without_room_for_a_check_it_goes_on_eagerly(monkeypatch):
    def no_room(capture):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Capture, "_is_right", no_room)
    with pytest.warns(SequoiaWarning, match="does not fit into the GPU's memory"):
        supervised()


def test_the_first_replay_is_checked():
    own = random.Random(0)
    with pytest.warns(SequoiaWarning, match="its first replay differed from the eager result"):
        trained(
            pictures(),
            config=ON_GPU,
            encoder=lambda: Odd(lambda h: h * own.random()),
            cuda_graphs=True,
            max_epochs=1,
        )


def test_a_later_check_finds_what_no_key_shows():
    factor = [1.0]

    class Annealing(Strategy):
        def after_step(self, step):
            factor[0] *= 0.9

    method = BaselineMethod(
        strategies=[Annealing()], encoder=lambda: Odd(lambda h: h * factor[0]), cuda_graphs=True
    )
    with pytest.raises(UserError, match=r"Replay 10 .* differs .* may be wrong"):
        pictures().apply(method, ON_GPU)


def agents(name, kind="task_incremental_rl", **options):
    agent = name.split("+")[0]
    return both(short(SETTINGS[kind], agent), name, **small(agent, **options))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("sac", "td3", "ddpg", "dqn")),
        ("sac", {"lr_schedule": "cosine", "max_grad_norm": 0.1, "reset_optimizer": True}),
        ("sac", {"normalize_observations": True, "diagnostics_every": 12, "n_steps": 2}),
        ("td3", {"kind": "continual_rl", "optimizer": "adamw", "precision": "bf16"}),
    ],
)
def test_a_whole_update_is_one_graph_with_the_eager_weights_and_log(name, options, gpu):
    eager, graphed = agents(name, **options)
    updates = eager.results.statistics["updates"]
    assert graphed.results.statistics["updates"] == updates
    # Each capture is checked with further replays.
    assert 0.5 * updates < gpu.replays < 1.5 * updates


def test_graphs_leave_the_diagnostics_as_they_were(tmp_path):
    def logged(graphs):
        config = Config(device="cuda", output_dir=tmp_path / str(graphs))
        options = small("sac", diagnostics_every=9, cuda_graphs=graphs)
        trained(short(SETTINGS["task_incremental_rl"], "sac"), "sac", config, **options)
        return (config.output_dir / "metrics.csv").read_text().count("\n")

    assert logged(True) == logged(False) > 7


def test_the_losses_of_a_graphed_update_are_its_own(monkeypatch):
    losses, update = [], OffPolicy.update
    monkeypatch.setattr(OffPolicy, "update", lambda own: losses.append(update(own)) or losses[-1])
    agents("sac")
    eager, graphed = losses[: len(losses) // 2], losses[len(losses) // 2 :]
    for own, wanted in zip(graphed, eager, strict=True):
        assert own.to_log_dict() == pytest.approx(wanted.to_log_dict(), rel=1e-3, abs=1e-4)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("sac+ewc", {}, "the hooks of ewc"),
        ("dqn", {"optimizer": "rmsprop"}, "its optimizer is not adam"),
        ("td3", {"buffer": "keep"}, "its batches mix the tasks"),
    ],
)
def test_an_update_that_cannot_be_captured_says_why(name, options, reason):
    with pytest.warns(SequoiaWarning, match=f"whole update runs without .* because {reason}"):
        agents(name, **options)


def test_a_users_head_is_not_captured():
    class OwnHead(SACHead):
        pass

    class Own(SAC):
        fixed_head = OwnHead

    with pytest.warns(SequoiaWarning, match="OwnHead may depend on more than its tensors"):
        short(SETTINGS["task_incremental_rl"], "sac").apply(
            Own(cuda_graphs=True, **small("sac")), ON_GPU
        )


def test_a_method_that_used_graphs_and_tf32_loads_on_the_cpu(tmp_path):
    config = Config(device="cuda", output_dir=tmp_path)
    method = trained(pictures(), "er", config, cuda_graphs=True, precision="tf32", max_epochs=1)
    assert (method.results.config["cuda_graphs"], method.results.config["precision"]) == (
        True,
        "tf32",
    )
    loaded = load_method(tmp_path).model.state_dict()
    torch.testing.assert_close(loaded, method.model.state_dict(), check_device=False)
