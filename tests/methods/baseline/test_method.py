import io
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from sequoia_like import Config, Observations, UserError
from sequoia_like.methods import BaselineMethod, make_method
from sequoia_like.settings import SETTINGS, IncrementalSLSetting
from tests.support.data import SL_NAMES, blobs, images, tiny
from tests.support.spies import same, same_model, trained, weights_of


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("method", ["baseline", "random"])
def test_it_runs_on_all_thirteen(name, method):
    results = trained(tiny(name), method).results
    assert np.isfinite(results.transfer_matrix).all()
    assert results.transfer_matrix.shape == (
        1 if name.startswith(("traditional", "multi")) else 2,
        2,
    )
    if method == "baseline" and name.endswith("_sl"):
        assert results.transfer_matrix[-1, -1] > 0.9
    elif method == "baseline":
        assert results.statistics["steps_used"] == 240


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", SL_NAMES)
def test_regression_beats_the_mean_on_all_supervised_settings(name):
    results = trained(SETTINGS[name](dataset="diabetes", nb_tasks=2)).results
    assert (results.objective_name, results.lower_is_better) == ("mse", True)
    # Predicting the training mean gives 5128 on this test set.
    assert 2000 < results.transfer_matrix[-1, -1] < 4700


def test_class_incremental_fine_tuning_forgets_and_replay_does_not():
    setting = IncrementalSLSetting()
    forgetful, replaying = (trained(setting, name).results for name in ("baseline", "er"))
    assert 0.17 < forgetful.objective < 0.22 and forgetful.forgetting > 0.95
    assert replaying.objective > 0.85


@pytest.mark.parametrize(
    ("name", "chance"), [("incremental_sl", 0.1), ("task_incremental_sl", 0.5)]
)
def test_random_is_at_chance(name, chance):
    setting = SETTINGS[name](dataset=blobs(range(10), test=300))
    assert trained(setting, "random").results.objective == pytest.approx(chance, abs=0.03)


@pytest.mark.parametrize(
    ("encoder", "parameters"),
    [("conv", None), ("slim_resnet18", 1_094_750), ("resnet18", 11_173_962)],
)
def test_image_encoders_train_even_on_a_last_batch_of_one(encoder, parameters):
    setting = tiny(
        "traditional_sl",
        dataset=images(channels=3, classes=10, train=1, test=1),
        batch_size=9,
        val_fraction=0,
    )
    statistics = trained(setting, encoder=encoder, max_epochs=1).results.statistics
    # The published sizes of the CIFAR-10 networks.
    assert statistics["updates"] == 2 and parameters in (None, statistics["parameters"])


def sized_encoder(space):
    return nn.Linear(space.shape[0], 5)


@pytest.mark.parametrize(
    "encoder", [nn.Linear(6, 5), lambda: nn.Linear(6, 5), sized_encoder, "torch.nn:Flatten"]
)
def test_users_encoders(encoder):
    assert (
        trained(tiny("traditional_sl"), encoder=encoder, learning_rate=0.05).results.objective == 1
    )


def test_a_users_module_is_copied_so_that_runs_are_independent():
    encoder = nn.Linear(6, 5)
    before = weights_of(encoder)
    first, second = (trained(tiny("incremental_sl"), encoder=encoder) for _ in range(2))
    assert same(before, weights_of(encoder)) and not same(before, weights_of(first.model.encoder))
    assert same_model(first, second)


def test_evaluation_keeps_modes_and_buffers_and_frozen_layers_stay_frozen():
    frozen = nn.BatchNorm1d(6).eval().requires_grad_(False)
    encoder = nn.Sequential(frozen, nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout())
    method = trained(tiny("task_incremental_sl"), "ewc", encoder=encoder)
    assert same(weights_of(frozen), weights_of(method.model.encoder[0]))
    before = weights_of(method.model)
    observations = Observations(torch.randn(20, 6), torch.arange(20) % 2)
    first, second = (method.get_actions(observations, None).distribution.logits for _ in range(2))
    assert torch.equal(first, second) and same(before, weights_of(method.model))
    assert [layer.training for layer in method.model.encoder] == [False, True, True, True]


@pytest.mark.slow
def test_three_heads_load_in_a_new_process(tmp_path):
    method = trained(SETTINGS["task_incremental_sl"](nb_tasks=3), "er+ewc+l2", max_epochs=1)
    observations = Observations(torch.rand(30, 1, 8, 8), torch.arange(30) % 3)
    torch.save([method.state_dict(), vars(observations)], tmp_path / "saved.pt")
    program = """
import torch
from sequoia_like import Config, Observations
from sequoia_like.methods import make_method
from sequoia_like.settings import TaskIncrementalSLSetting
state, observations = torch.load("saved.pt", weights_only=True)
method = make_method("er+ewc+l2")
method.configure(TaskIncrementalSLSetting(nb_tasks=3).view(Config(seed=9, threads=1)))
method.load_state_dict(state)
logits = method.predict(Observations(**observations)).distribution.logits
torch.save([logits, method.strategies[0].buffer.sample(5).rewards.y], "answer.pt")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    logits, replayed = torch.load(tmp_path / "answer.pt")
    torch.testing.assert_close(logits, method.predict(observations).distribution.logits)
    assert torch.equal(replayed, method.strategies[0].buffer.sample(5).rewards.y)


def test_a_loaded_method_goes_on_exactly_like_the_original():
    class Reloading(BaselineMethod):
        def on_task_switch(self, task_id):
            torch.save(self.state_dict(), file := io.BytesIO())
            self.configure(self.setting)
            self.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
            super().on_task_switch(task_id)

    setting, options = (
        tiny("incremental_sl", nb_tasks=4),
        {"er": {"buffer": "balanced", "buffer_size": 9, "weighting": "by_task"}},
    )
    plain = trained(setting, "er+ewc+l2", **options)
    setting.apply(reloading := Reloading(strategies=make_method("er+ewc+l2", **options).strategies))
    assert same_model(plain, reloading)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("incremental_sl", {"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ("incremental_sl", {"learning_rate": -1}, "above 0"),
        ("incremental_sl", {"gamma": 0.9}, "gamma has no effect with ClassificationHead"),
        ("incremental_sl", {"hidden_neurons": 9}, "without hidden_layers"),
        ("incremental_sl", {"encoder": "conv"}, "needs images"),
        ("incremental_sl", {"encoder": "resnet"}, "Did you mean 'resnet"),
        ("incremental_sl", {"encoder": "nowhere:thing"}, "Cannot load"),
        ("incremental_sl", {"encoder": nn.Linear(3, 3)}, "fails on samples of shape"),
        ("incremental_sl", {"encoder": nn.Linear(6, 3), "hidden": 4}, "hidden has no effect"),
        ("incremental_sl", {"output_head": "regression"}, "does not suit"),
        ("incremental_sl", {"task_inference": "last"}, "without multihead"),
        ("incremental_sl", {"reset_schedule": False}, "constant lr_schedule"),
        ("task_incremental_sl", {"active_classes": "seen"}, "with multihead"),
        ("incremental_sl", {"max_epochs": 1, "early_stopping_patience": 2}, "with one epoch"),
        ("continual_sl", {"multihead": True}, "needs task labels"),
        ("continual_sl", {"max_epochs": 2}, "passes once"),
        ("continual_sl", {"max_steps": 2}, "max_steps has no effect"),
        ("continual_sl", {"early_stopping_patience": 2}, "no validation"),
        ("traditional_sl", {"reset_optimizer": True}, "no boundaries"),
        ("incremental_rl", {"max_epochs": 2}, "no effect in RL"),
        ("incremental_rl", {"output_head": "classification"}, "does not suit"),
        ("incremental_rl", {"min_episodes_before_update": 2}, "with rollout_mode n_step"),
        ("incremental_rl", {"normalize_returns": True}, "with A2CHead"),
    ],
)
def test_options_that_are_wrong_or_idle_are_refused(name, options, cause):
    with pytest.raises(UserError, match=cause):
        trained(tiny(name), **options)


def test_options_may_come_as_an_object():
    method = BaselineMethod(BaselineMethod.HParams(hidden=(3,)), max_epochs=1)
    config = tiny("incremental_sl").apply(method).config
    assert (config["hidden"], config["max_epochs"], config["output_head"]) == (
        [3],
        1,
        "classification",
    )


@pytest.mark.filterwarnings("ignore:.*starts afresh")
def test_the_heads_defaults_yield_to_an_object_a_subclass_and_an_edit():
    class Slow(BaselineMethod):
        @dataclass
        class HParams(BaselineMethod.HParams):
            learning_rate: float = 1e-5

    edited = make_method("ewc")
    edited.hparams.learning_rate, edited.strategies[0].hparams.coefficient = 0.05, 7
    methods = {
        1e-3: BaselineMethod(BaselineMethod.HParams(learning_rate=1e-3)),
        1e-5: Slow(),
        0.05: edited,
    }
    for rate, method in methods.items():
        assert tiny("incremental_rl").apply(method).config["learning_rate"] == rate
    # What one setting settled does not stick: only the edits do.
    config = tiny("task_incremental_sl").apply(edited).config
    assert (config["learning_rate"], config["ewc"]["coefficient"]) == (0.05, 7)
    assert (config["hidden"], config["multihead"]) == ([256, 256], True)


@pytest.mark.parametrize(
    ("name", "method"), [("task_incremental_sl", "er+ewc+l2"), ("task_incremental_rl", "a2c+ewc")]
)
def test_on_a_gpu(name, method, gpu):
    method = trained(tiny(name), method, Config(device="cuda"))
    assert method.model.device.type == "cuda" and np.isfinite(method.results.transfer_matrix).all()
