"""The options precision and compile."""

import pytest
import torch
from torch import nn

from sequoia_like import Config, Observations, UserError, load_method
from sequoia_like.experiments.stored import resume
from sequoia_like.methods import BaselineMethod, Strategy
from sequoia_like.methods.networks import compiling
from sequoia_like.methods.networks.runner import EncoderRunner
from sequoia_like.methods.strategies.maths.fisher import exact_fisher
from tests.support.data import images, tiny
from tests.support.pairs import undo_the_end
from tests.support.spies import same_model, trained

HALVES = {"bf16": torch.bfloat16, "16": torch.float16}
SEEN = []


class Noting(nn.Linear):
    def __init__(self):
        super().__init__(6, 8)

    def forward(self, x):
        output = super().forward(x)
        SEEN.append((self.training, output.dtype, torch.get_float32_matmul_precision()))
        return output


@pytest.fixture(autouse=True)
def nothing_seen():
    SEEN.clear()


def seen_in_the_run():
    # The first call finds the size of the encoder's output.
    return set(SEEN[2:])


@pytest.mark.parametrize("precision", ["bf16", 16])
def test_the_encoder_trains_and_is_evaluated_in_half_precision_and_the_rest_is_not(precision):
    types = set()

    class Looking(Strategy):
        def extra_loss(self, step):
            features = step.forward_pass.representations
            types.update({features.dtype, (features @ features.T).dtype})

    method = BaselineMethod(
        strategies=[Looking()], encoder=Noting, precision=precision, learning_rate=0.02
    )
    results = tiny("task_incremental_sl").apply(method)
    half = HALVES[str(precision)]
    assert seen_in_the_run() == {(True, half, "highest"), (False, half, "highest")}
    assert types == {torch.float32}
    assert results.objective > 0.9 and results.config["precision"] == str(precision)


def test_full_precision_is_the_default():
    method = trained(tiny("incremental_sl"), encoder=Noting, max_epochs=1)
    assert {dtype for _, dtype, _ in SEEN} == {torch.float32}
    assert method.results.config["precision"] == "32"


@pytest.mark.parametrize(("name", "options"), [("ncm", {}), ("er", {"freeze_encoder": True})])
def test_frozen_features_have_the_precision_and_a_cache_keeps_them_apart(name, options, tmp_path):
    network, x = Noting(), torch.randn(16, 6)

    def features(precision):
        given = options | {"encoder": network, "feature_cache": tmp_path, "precision": precision}
        method = trained(tiny("incremental_sl"), name, **given)
        return getattr(method, "model", method).encoder(x)

    with torch.no_grad():
        full = network(x)
        with torch.autocast("cpu", torch.bfloat16):
            half = network(x).float()
    assert not torch.equal(full, half)
    for precision, wanted in (("32", full), ("bf16", half), ("32", full)):
        assert torch.equal(features(precision), wanted)


def test_the_fisher_information_is_in_full_precision():
    model = trained(tiny("incremental_sl"), precision="bf16", max_epochs=1).model
    observations = Observations(torch.randn(5, 6))
    own = exact_fisher(model, observations)
    model.runner = EncoderRunner()
    torch.testing.assert_close(own, exact_fisher(model, observations), rtol=0, atol=0)


def test_float16_scales_its_loss_so_that_small_gradients_survive():
    gradients = []

    class Faint(Strategy):
        def replace_loss(self, step):
            return 1e-8 * self.learner.get_loss(step.forward_pass, step.rows)

        def edit_gradients(self, step):
            gradients.append(self.learner.encoder.weight.grad.clone())

    for precision in (32, 16):
        method = BaselineMethod(
            strategies=[Faint()], encoder=Noting, precision=precision, max_steps=1
        )
        tiny("traditional_sl").apply(method)
    full, half = gradients
    assert (half - full).norm() < 0.01 * full.norm()


def test_a_pass_whose_loss_is_not_scaled_avoids_float16():
    trained(tiny("incremental_sl"), "agem", encoder=Noting, precision=16, max_epochs=1)
    training = [dtype for is_training, dtype, _ in SEEN[2:] if is_training]
    # In the second task, each update has a pass on the buffer too.
    assert training[-4:] == [torch.float16, torch.float32] * 2


def test_a_run_in_float16_resumes_with_its_scale(tmp_path):
    setting = tiny("incremental_sl", dataset="digits", batch_size=128)
    method = trained(setting, "er", Config(output_dir=tmp_path), precision=16, max_epochs=1)
    assert method.state_dict()["scaler"]["_growth_tracker"] > 0
    undo_the_end(tmp_path)
    resume(tmp_path)
    again = load_method(tmp_path)
    assert same_model(again, method)
    assert again.state_dict()["scaler"] == method.state_dict()["scaler"]


def test_tf32_holds_during_the_run_alone(gpu):
    trained(tiny("incremental_sl"), config=Config(device="cuda"), encoder=Noting, precision="tf32")
    assert {matmul for _, _, matmul in seen_in_the_run()} == {"high"}
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("er", {"precision": "tf32"}, "no effect as tf32 on the CPU"),
        ("er", {"cuda_graphs": True}, "no effect on the CPU"),
        ("er", {"precision": "bf16-mixed"}, "must be '32' or 'tf32' or 'bf16' or '16'"),
        ("ncm", {"precision": "bf16"}, "no effect with the encoder flatten"),
        ("ncm", {"compile": True}, "no effect with the encoder flatten"),
        (
            "er",
            {"precision": "bf16", "trainer_options": {"precision": "bf16-mixed"}},
            "Use the option precision alone",
        ),
    ],
)
def test_what_cannot_work_is_refused(name, options, message):
    with pytest.raises(UserError, match=message):
        trained(tiny("incremental_sl"), name, **options)


@pytest.fixture
def compilations(monkeypatch):
    """The real tracer, with a backend that needs no C++ compiler."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    compiled = torch.compile(compiling._call, dynamic=False, backend=backend)
    monkeypatch.setattr(compiling, "_compiled", lambda: compiled)
    return graphs


def uneven_tasks():
    data = images(side=4, channels=3, classes=10, train=7)
    return tiny("incremental_sl", dataset=data, nb_tasks=None, increment=[2, 3, 1, 4], batch_size=5)


def with_batch_norm():
    return nn.Sequential(nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 2))


@pytest.mark.slow
def test_it_compiles_once_for_all_tasks_and_batch_sizes(compilations):
    options = {"encoder": with_batch_norm, "max_epochs": 2, "optimizer": "sgd"}
    # On the CPU, torch has other convolutions for 16 rows and more, and compiles for those apart.
    compiled = trained(uneven_tasks(), "er+lwf", Config(eval_batch_size=7), compile=True, **options)
    # For training, for evaluation, and for the teacher.
    assert 2 <= len(compilations) <= 3
    eager = trained(uneven_tasks(), "er+lwf", **options)
    torch.testing.assert_close(compiled.model.state_dict(), eager.model.state_dict())


@pytest.mark.slow
def test_a_hook_that_comes_after_compiling_is_called(compilations):
    class Hooking(Strategy):
        def on_task_start(self, task_id):
            if task_id == 1:
                self.learner.encoder[2].register_forward_hook(lambda layer, x, y: 2 * y)

    def run(compiles):
        method = BaselineMethod(
            strategies=[Hooking()], encoder=with_batch_norm, optimizer="sgd", compile=compiles
        )
        uneven_tasks().apply(method)
        return method.model.state_dict()

    compiled = run(True)
    assert compilations
    torch.testing.assert_close(compiled, run(False))


@pytest.mark.slow
def test_a_failing_compiler_gives_a_clear_error(monkeypatch):
    def backend(graph, inputs):
        raise OSError("no C++ compiler")

    torch.compiler.reset()
    monkeypatch.setattr(
        compiling, "_compiled", lambda: torch.compile(compiling._call, backend=backend)
    )
    with pytest.raises(UserError, match=r"torch\.compile fails on the encoder.*no C\+\+ compiler"):
        trained(tiny("incremental_sl"), compile=True)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_real_compiler_gives_the_eager_weights(device):
    torch.compiler.reset()
    options = {"encoder": with_batch_norm, "max_epochs": 2, "optimizer": "sgd"}
    eager, compiled = (
        trained(uneven_tasks(), "er", Config(device=device), **options | more).model.state_dict()
        for more in ({}, {"compile": True, "cuda_graphs": device == "cuda"})
    )
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-3)
