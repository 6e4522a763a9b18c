"""A trained agent on raw observations."""

import gymnasium as gym
import numpy as np
import pytest

from sequoia_like import UserError, load_model
from sequoia_like.core.seeding import derive_seed
from sequoia_like.experiments import make_experiment
from sequoia_like.settings.rl.stream import SEED_RANGE
from tests.support.pairs import tiny_run

PENDULUM = {"dataset": "Pendulum-v1", "max_episode_steps": 12}


def played(agent, task, has_pixels, frames=12):
    """The return of the run's own test episode, which here is played on a plain environment."""
    env = gym.make("Pendulum-v1", frames, render_mode="rgb_array" if has_pixels else None)
    observation, _ = env.reset(seed=derive_seed(0, "test episodes", task, 0) % SEED_RANGE)
    agent.reset()
    total, has_ended = 0.0, False
    while not has_ended:
        action = agent.act(env.render() if has_pixels else observation, task=task)
        assert action in env.action_space
        observation, reward, _, has_ended, _ = env.step(action)
        total += reward
    return total


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"setting": "incremental_rl", "recurrent": True},
        {"frame_stack": 3, "wrappers": ["NormalizeObservation"], "normalize_observations": True},
        {"wrappers": [{"MaxAndSkipObservation": {"skip": 3}}]},
        {"wrappers": [{"RescaleAction": {"min_action": 0.0, "max_action": 0.1}}]},
        pytest.param({"pixels": True, "image_size": 16}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_it_gets_the_runs_own_returns(tmp_path, options):
    options = tiny_run("ppo", "task_incremental_rl") | PENDULUM | {"learning_rate": 0.02} | options
    results, agent = make_experiment(**options, output_dir=tmp_path).run(), load_model(tmp_path)
    # The limit counts the agent's steps.
    frames = 36 if "MaxAndSkip" in str(options) else 12
    returns = [played(agent, task, "pixels" in options, frames) for task in (0, 1, 0)]
    assert returns == pytest.approx(results.transfer_matrix[-1, [0, 1, 0]], rel=1e-5)
    assert returns[0] != pytest.approx(results.initial_scores[0], rel=1e-5)


def test_what_is_no_observation_is_named(tmp_path):
    make_experiment(**tiny_run("a2c", "incremental_rl"), output_dir=tmp_path).run()
    agent = load_model(tmp_path)
    assert agent.act([0, 0, 0, 0]) in (0, 1)
    for observation, message in (
        (np.zeros(3), r"of shape \(4,\), not \(3,\)"),
        (gym.make("CartPole-v1").reset(), "give the first part"),
        (np.full(4, np.nan), "NaN"),
    ):
        agent.reset()
        with pytest.raises(UserError, match=message):
            agent.act(observation)
