"""What Continual World and ClonEx add to SAC."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from sequoia_like import Config
from sequoia_like.methods import Strategy, make_method
from tests.support.crashes import Crash, Stop
from tests.support.data import tiny


class Leaning(gym.Env):
    observation_space, action_space = Box(0, 1, (2,)), Box(-1, 1, (1,))

    def __init__(self, side=1):
        self.side = side

    def reset(self, *, seed=None, options=None):
        return np.float32([0.2, 0.7]), {}

    def step(self, action):
        reward = self.side * float(action[0])
        return np.float32([0.2, 0.7]), reward, False, False, {"success": reward > 0}


def setting(**options):
    sides = [{Leaning: {"side": side}} for side in (-1, 1, 1)]
    options |= {"train_steps_per_task": 60, "max_episode_steps": 3, "num_envs": 2}
    return tiny("task_incremental_rl", dataset=sides, nb_tasks=3, **options)


class Scripting(Strategy):
    """The first head leans left, and the others right."""

    def on_task_start(self, task_id):
        for task, head in enumerate(self.learner.heads):
            head.actor[-1].weight.data.zero_()
            head.actor[-1].bias.data = torch.tensor([2.0 if task else -2.0, -9.0])
        self.critics = [[p.clone() for p in h.critics[0].parameters()] for h in self.learner.heads]


def sac(*strategies, **options):
    method = make_method("sac", warmup_steps=20, minibatch_size=4, learning_rate=1e-4, **options)
    method.use_strategies(strategies)
    return method


def test_each_earlier_head_plays_and_then_the_best():
    method = sac(Scripting(), exploration="best_head", exploration_steps=60, hidden=[4])
    results = setting(score="success").apply(method)
    actions = method.routine.buffer.rows.actions.y_pred.view(30, 2)
    assert (actions[:3, 0] < -1.9).all() and (actions[:3, 1] > 1.9).all()
    assert (actions[3:] > 1.9).all() and results.statistics["updates"] == 3 * 40
    assert results.objective_name == "success" and results.transfer_matrix[-1].tolist() == [1] * 3
    assert results.metrics["cw_forgetting"] == 0


def test_critics_are_carried_but_for_their_last_layer():
    method = sac(carry_critics=True, encoder="continual_world", updates_per_step=0.05)
    setting().apply(method)
    method.on_task_switch(0)
    new, _, old = (list(head.critics[1].parameters()) for head in method.model.heads)
    assert list(map(torch.equal, new, old)) == [True] * 10 + [False] * 2
    assert new[0].shape == (256, 2 + 1)


def test_exploring_resumes(tmp_path, monkeypatch):
    def run(**config):
        options = {"exploration": "best_head", "exploration_steps": 50, "carry_critics": True}
        setting().apply(method := sac(Stop(), hidden=[4], **options), Config(**config))
        return method.model.state_dict()

    whole, config = run(), {"output_dir": tmp_path, "checkpoint_every": 14}
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Stop, "at", 95)
        run(**config)
    torch.testing.assert_close(run(**config, resume=True), whole, rtol=0, atol=0)
