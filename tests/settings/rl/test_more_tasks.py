"""MuJoCo, pixels, MiniGrid, and forward transfer by area."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from pytorch_lightning import Callback

from sequoia_like import Config, Method, Results, UserError
from sequoia_like.experiments import make_experiment
from sequoia_like.methods.encoders.built_in import grid
from sequoia_like.settings import (
    IncrementalRLSetting,
    IncrementalSLSetting,
    MultiTaskRLSetting,
    TaskIncrementalRLSetting,
)
from sequoia_like.settings.rl.physics import physics_of
from tests.support.agents import short, small
from tests.support.crashes import assert_resumes_exactly
from tests.support.envs import Bandit, Counter
from tests.support.spies import same_model, spy_on, trained

TINY = {"num_envs": 1, "test_episodes_per_task": 1, "max_episode_steps": 6}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """MuJoCo writes its warnings to a file in the working directory."""
    monkeypatch.chdir(tmp_path)


def trajectory(env):
    env.reset(seed=0)
    return np.array([env.step(np.full(env.action_space.shape, 0.5))[0] for _ in range(40)])


@pytest.mark.parametrize(
    "name",
    [
        "HalfCheetah-v5",
        "Hopper-v5",
        "Walker2d-v5",
        "Swimmer-v5",
        "InvertedPendulum-v5",
        "InvertedDoublePendulum-v5",
        "Ant-v5",
        "Humanoid-v5",
        "HumanoidStandup-v5",
        "Pusher-v5",
    ],
)
def test_each_mujoco_parameter_changes_the_dynamics_and_can_be_undone(name):
    env = gym.make(name).unwrapped
    physics, usual = physics_of(env), trajectory(env)
    for parameter, default in physics.defaults.items():
        physics.apply(env, {parameter: default / 4 or 9.81})
        assert np.abs(trajectory(env) - usual).max() > 0.05, parameter
        physics.apply(env, {parameter: default})
        np.testing.assert_allclose(trajectory(env), usual, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "parameter"),
    [("Pusher-v5", "friction"), ("Swimmer-v5", "gravity"), ("InvertedPendulum-v5", "friction")],
)
def test_a_schedule_of_what_has_no_effect_is_refused(name, parameter):
    with pytest.raises(UserError, match=f"{parameter} has no effect"):
        IncrementalRLSetting(dataset=name, task_schedule=[{}, {parameter: 4}]).view()
    env = gym.make(name).unwrapped
    physics, usual = physics_of(env), trajectory(env)
    physics.apply(env, {parameter: 4})
    np.testing.assert_allclose(trajectory(env), usual, atol=1e-6)
    assert parameter not in physics.drawn


def test_physics_that_would_hardly_change_the_task_are_refused():
    with pytest.raises(UserError, match="No physics are known"):
        IncrementalRLSetting(dataset="Reacher-v5", shift="physics").view()


def test_a_space_that_cannot_be_flattened_asks_for_a_wrapper():
    with pytest.raises(UserError, match="Wrap the environment"):
        IncrementalRLSetting(dataset="minigrid:MiniGrid-Empty-5x5-v0").view()


@pytest.mark.slow
def test_mujoco_tasks_are_drawn_and_resume(tmp_path):
    setting = short(IncrementalRLSetting, "sac", dataset="Hopper-v5", shift=None)
    assert_resumes_exactly(tmp_path, setting, "sac", 20, small("sac"), checkpoint_every=12)
    first, second = (task["parameters"] for task in Results.load(tmp_path / "whole").tasks)
    assert first == {"gravity": 9.81, "mass": 1, "friction": 1}
    assert all(second[name] != value for name, value in first.items())


@pytest.mark.parametrize(
    "name",
    ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"],
)
def test_pixels_are_stacked_frames_without_a_display(name, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    setting = IncrementalRLSetting(
        dataset=name, pixels=True, nb_tasks=1, train_steps_per_task=8, **TINY
    )
    fit = spy_on(setting).fits[0]
    x, next_x = fit.observations.x, fit.rewards.next_x
    assert x.shape == (8, 4, 64, 64) and 0 <= x.min() < x.max() <= 1
    assert torch.equal(next_x[:, :3], x[:, 1:]) and not torch.equal(x[0, 3], next_x[5, 3])
    # A new episode holds no frame of the last.
    assert fit.observations.done[6] and (x[6] == x[6, 0]).all()


def test_states_can_be_stacked_too():
    setting = IncrementalRLSetting(
        dataset=Counter, frame_stack=2, nb_tasks=1, train_steps_per_task=4, **TINY
    )
    assert spy_on(setting).fits[0].observations.x[:, ::2].tolist() == [
        [0, 0],
        [0, 1],
        [1, 2],
        [0, 0],
    ]


def test_pixels_need_an_environment_that_renders():
    with pytest.raises(UserError, match="render_mode"):
        spy_on(IncrementalRLSetting(dataset=Counter, pixels=True))


@pytest.mark.slow
def test_an_agent_trains_on_pixels_and_resumes(tmp_path):
    setting = IncrementalRLSetting(pixels=True, nb_tasks=2, train_steps_per_task=10, **TINY)
    options = {"encoder": "conv", "minibatch_size": 2}
    assert_resumes_exactly(tmp_path, setting, "sac", 6, options, checkpoint_every=3)


def test_the_grid_encoder_reads_codes_as_categories():
    cells = torch.tensor([[[[2, 10]], [[0, 5]]]]) / 255
    one_hot = grid(gym.spaces.Box(0, 1, (2, 1, 2)))[0](cells)
    assert one_hot[0, :, 0].nonzero().tolist() == [[2, 0], [10, 1], [16, 0], [21, 1]]


@pytest.mark.slow
def test_the_minigrid_preset_learns_its_empty_room():
    options = {"dataset": "minigrid:MiniGrid-Empty-Random-5x5-v0", "nb_tasks": 1}
    run = make_experiment(
        preset="minigrid_rooms", train_steps_per_task=20000, rollout_length=32, **options
    )
    results = run.run()
    assert results.initial_scores[0] < 0.6 and results.objective > 0.85


def test_a_wrapper_that_cannot_take_pictures_is_named():
    with pytest.raises(UserError, match=r"wrappers are given pictures.*ImgObsWrapper"):
        make_experiment(preset="minigrid_rooms", pixels=True).run()


class Climber(Method):
    """Its action rises by 1 in 40 steps, from 2, whatever the task."""

    def configure(self, setting):
        self.steps = 0

    def fit(self, train_env, valid_env):
        for observations, _ in train_env:
            train_env.send(self.get_actions(observations, None))
            self.steps += 1

    def get_actions(self, observations, action_space):
        return torch.full((observations.batch_size, 1), 2 + self.steps / 40)


def test_forward_transfer_auc_by_hand(tmp_path):
    bandits = [partial(Bandit, best, continuous=True) for best in (4, 6)]
    setting = IncrementalRLSetting(
        dataset=bandits, train_steps_per_task=40, score_bounds=(-4, 0), **TINY
    )
    results = setting.apply(
        Climber(), Config(eval_every=15, reference_runs=True, output_dir=tmp_path)
    )
    # Task 0 goes from −2 to −1. Task 1 goes from −3 to −2, but from −4 to −3 from scratch.
    assert results.auc == pytest.approx([5 / 8, 3 / 8])
    assert results.reference_auc == pytest.approx([5 / 8, 1 / 8])
    assert Results.load(tmp_path).forward_transfer_auc == pytest.approx((0 + 2 / 7) / 2)
    assert setting.apply(Climber(), Config(eval_every=15)).forward_transfer_auc is None


@pytest.mark.slow
def test_reference_runs_are_the_learner_alone_and_leave_the_method_trained():
    setting = short(TaskIncrementalRLSetting, "sac", score_bounds=(-150, 0))
    config, options = Config(eval_every=32, reference_runs=True), small("sac", reset_optimizer=True)
    plain, packed = (trained(setting, name, config, **options) for name in ("sac", "sac+packnet"))
    assert plain.results.reference_auc == packed.results.reference_auc
    assert plain.results.auc[0] == plain.results.reference_auc[0]
    assert plain.results.auc[1] != plain.results.reference_auc[1]
    assert same_model(plain, trained(setting, "sac", **options))


@pytest.mark.parametrize(
    ("setting", "need"),
    [
        (IncrementalRLSetting(), "score_bounds"),
        (MultiTaskRLSetting(score_bounds=(0, 1)), "an RL setting with tasks in turn"),
        (IncrementalSLSetting(), "an RL setting"),
    ],
)
def test_reference_runs_need_bounds_and_tasks_in_turn(setting, need):
    with pytest.raises(UserError, match=f"reference_runs needs {need}"):
        trained(setting, config=Config(eval_every=10, reference_runs=True))


def test_no_transfer_is_0_wherever_the_curves_points_fall():
    class Quick(Climber):
        def on_task_switch(self, task_id):
            self.steps = 0

        def get_actions(self, observations, action_space):
            return torch.full((observations.batch_size, 1), 4.0 if 5 < self.steps < 79 else 2.0)

    bandits = [partial(Bandit, 4, continuous=True)] * 3
    setting = IncrementalRLSetting(
        dataset=bandits, train_steps_per_task=80, score_bounds=(-2, 0), **TINY
    )
    results = setting.apply(Quick(), Config(eval_every=30, reference_runs=True))
    assert results.forward_transfer_auc == 0 and len(set(results.auc)) > 1


def test_reference_runs_write_nothing_of_the_users():
    class Counting(Callback):
        fits = 0

        def on_train_start(self, *_):
            self.fits += 1

    options = small("ppo", trainer_options={"callbacks": [callback := Counting()]})
    setting = short(IncrementalRLSetting, "ppo", score_bounds=(0, 12))
    trained(setting, "ppo", Config(eval_every=64, reference_runs=True), **options)
    assert callback.fits == 2


def test_the_grid_encoder_refuses_pictures():
    with pytest.raises(UserError, match="Use conv"):
        trained(IncrementalRLSetting(pixels=True, **TINY), encoder="grid")
