"""What must hold for Dreamer, the hierarchies and the goal-conditioned agents alike."""

import pytest
import torch

from sequoia_like import Config, UserError
from sequoia_like.settings import (
    DiscreteTaskAgnosticRLSetting,
    TaskIncrementalRLSetting,
)
from tests.support.spies import same_model, trained
from tests.support.systems import SYSTEMS, maze

each_system = pytest.mark.parametrize("name", SYSTEMS)


@pytest.mark.mostly_slow
@each_system
def test_evaluation_and_diagnostics_leave_training_alone(name, tmp_path):
    setting = maze(DiscreteTaskAgnosticRLSetting)
    watching = {"strips_every": 3} if name == "dreamer" else {"diagnostics_every": 3}
    config = Config(eval_every=28, output_dir=tmp_path)
    watched = trained(setting, name, config, **SYSTEMS[name], **watching)
    plain = trained(setting, name, **SYSTEMS[name])
    assert same_model(watched, plain) and watched.results.objective == plain.results.objective
    assert plain.results.statistics["updates"] > 10 and plain.results.success_rate == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hiro", "spirl"])
def test_strategies_act_on_the_upper_level(name):
    setting = maze(TaskIncrementalRLSetting)
    plain = trained(setting, name, **SYSTEMS[name])
    for strategy in ("ewc", "mas", "clone", "lwf", "l2_init"):
        changed = trained(setting, f"{name}+{strategy}", **SYSTEMS[name])
        assert not torch.equal(plain.model.encoder[1].weight, changed.model.encoder[1].weight)


def test_isolated_skill_policies_forget_nothing():
    setting = maze(TaskIncrementalRLSetting, train_steps_per_task=256)
    results = trained(setting, "spirl+packnet", **SYSTEMS["spirl"]).results
    assert results.forgetting == 0 and results.transfer_matrix[0, 0] != results.initial_scores[0]


@pytest.mark.parametrize(
    ("name", "setting_options", "options", "message"),
    [
        ("gc_td3", {"dataset": "Pendulum-v1"}, {}, "needs a dictionary"),
        ("hiro", {"dataset": "CartPole-v1"}, {}, "needs Box actions"),
        ("hiro", {"pixels": True}, {}, "needs vectors"),
        ("hiro+packnet", {}, {}, "share a worker"),
        ("hiro", {}, {"goal_range": (1, 1, 1)}, "one number or 2"),
        ("hiro", {}, {"goal_entries": (2,)}, "below 2"),
        ("hiro", {}, {"temperature": 0.1}, "temperature has no effect"),
        ("hiro", {}, {"worker": {"gama": 0.9}}, "worker's options.*gamma"),
        ("hiro", {}, {"worker": {"max_steps": 9}}, "max_steps has no effect"),
        ("hiro", {}, {"segment_length": 40}, "too few"),
        ("hiro", {}, {"n_steps": 2}, "n_steps has no effect"),
        ("spirl", {"dataset": "Pendulum-v1"}, {}, "no scripted controller"),
        ("spirl", {}, {"skill_length": 12}, "No episode"),
        ("spirl", {}, {"skills": "a.pt"}, "no effect with saved skills"),
        ("dreamer+clone", {}, {}, "no penalty on the weights"),
        ("dreamer+ewc", {}, {"ewc": {"fisher": "empirical"}}, "is sampled or exact"),
        (
            "dreamer",
            {"num_envs": 8},
            {"buffer": "episode_reservoir", "buffer_size": 7},
            "each lane",
        ),
        ("dreamer", {}, {"sequence_length": 40}, "too few"),
        ("dreamer", {}, {"conv_depth": 4}, "no effect without images"),
        ("dreamer", {}, {"pcont": False, "pcont_scale": 1}, "no effect without pcont"),
    ],
)
def test_refusals(name, setting_options, options, message):
    with pytest.raises(UserError, match=message):
        setting = maze(TaskIncrementalRLSetting, **setting_options)
        trained(setting, name, **SYSTEMS[name.split("+")[0]] | options)
