from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sequoia_like import UserError
from sequoia_like.settings import IncrementalRLSetting
from sequoia_like.settings.rl.lanes import Lanes
from sequoia_like.settings.rl.tasks import TaskSet
from tests.support.data import tiny
from tests.support.envs import Bandit, Counter, OneState, counters
from tests.support.spies import spy_on, trained

CLASSIC = ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1"]


def task_set(**options):
    return TaskSet(IncrementalRLSetting(**options), seed=0)


def trajectory(tasks, task, action, earlier_task=None):
    with closing(Lanes(tasks, 1)) as lanes:
        if earlier_task is not None:
            lanes.reset(0, earlier_task, seed=0)
        lanes.reset(0, task, seed=5)
        return torch.cat(
            [lanes.step(torch.tensor([action]), [0])[0].next_x for _ in range(5)]
        ).numpy()


def push(tasks):
    return 0 if isinstance(tasks.action_space, spaces.Discrete) else [1.0]


def test_a_heavy_cart_reaches_the_dynamics():
    class FromRest(gym.Wrapper):
        def reset(self, **arguments):
            return self.env.reset(options={"low": 0.0, "high": 0.0})

    tasks = task_set(
        dataset=lambda: FromRest(gym.make("CartPole-v1")), task_schedule=[{}, {"masscart": 10}]
    )
    assert trajectory(tasks, 0, 1)[0, 1] == pytest.approx(0.195, abs=1e-3)
    assert trajectory(tasks, 1, 1)[0, 1] == pytest.approx(0.01995, abs=1e-5)


@pytest.mark.parametrize("env_id", CLASSIC)
def test_task_zero_is_the_registered_environment_even_after_another_task(env_id):
    tasks, env = task_set(dataset=env_id, nb_tasks=2), gym.make(env_id)
    env.reset(seed=5)
    action = push(tasks)
    expected = [env.step(np.array(action, dtype=env.action_space.dtype)[()])[0] for _ in range(5)]
    assert np.array_equal(trajectory(tasks, 0, action, earlier_task=1), expected)
    assert not np.allclose(trajectory(tasks, 1, action), expected)


@pytest.mark.parametrize("env_id", CLASSIC)
def test_every_parameter_reaches_the_dynamics(env_id):
    defaults = task_set(dataset=env_id).physics.defaults
    tasks = task_set(
        dataset=env_id,
        task_schedule=[{}, *({name: 1.5 * value} for name, value in defaults.items())],
    )
    plain = trajectory(tasks, 0, push(tasks))
    for task, name in enumerate(defaults, 1):
        assert not np.array_equal(trajectory(tasks, task, push(tasks)), plain), name


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_permuted_tasks_are_the_same_dynamics_seen_differently(env_id):
    tasks = task_set(dataset=env_id, shift="permute", nb_tasks=6)
    for task in range(6):
        told = tasks.describe(task)
        action = told["action_order"][0] if push(tasks) == 0 else [1.0 * told["action_signs"][0]]
        expected = (
            trajectory(tasks, 0, action)[:, told["observation_order"]] * told["observation_signs"]
        )
        got = trajectory(tasks, task, push(tasks))
        assert np.allclose(got, expected) and all(map(tasks.observation_space.contains, got))


def test_permuted_tasks_are_distinct_even_from_mirror_images():
    tasks = task_set(dataset="MountainCar-v0", shift="permute", nb_tasks=4)
    told = [tasks.describe(task) for task in range(4)]
    assert (
        len({(*task["observation_order"], np.prod(task["observation_signs"])) for task in told})
        == 4
    )
    with pytest.raises(UserError, match=r"too small .* Lower nb_tasks"):
        task_set(dataset="MountainCar-v0", shift="permute", nb_tasks=5)


@pytest.mark.parametrize("shift", ["physics", "permute"])
def test_more_tasks_leave_the_first_ones_as_they_were(shift):
    assert task_set(shift=shift, nb_tasks=3).describe(2) == task_set(
        shift=shift, nb_tasks=6
    ).describe(2)


def test_physics_drift_linearly_between_the_middles_of_tasks():
    setting = tiny(
        "continual_rl",
        dataset=Counter,
        task_schedule=[{"tag": 0}, {"tag": 8}],
        train_steps_per_task=8,
        num_envs=1,
    )
    assert (
        spy_on(setting).fits[0].rewards.next_x[:, 1].tolist()
        == [0] * 5 + [1, 2, 3, 4, 5, 6, 7] + [8] * 4
    )


class Camera(OneState):
    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (5, 6, 3), np.uint8), mode=spaces.Discrete(3)
    )
    action_space = spaces.Discrete(2, start=7)

    def reset(self, seed=None, options=None):
        return {"image": np.full((5, 6, 3), [0, 51, 255], np.uint8), "mode": 2}, {}

    def step(self, action):
        assert action in (7, 8)
        return self.reset()[0], 0.0, True, False, {}


def test_observations_become_float_with_channels_first():
    x = spy_on(tiny("incremental_rl", dataset=Camera)).fits[0].observations.x
    assert x["image"].shape[1:] == (3, 5, 6) and x["image"][0, :, 0, 0].tolist() == pytest.approx(
        [0, 0.2, 1]
    )
    assert x["mode"][0].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "dataset", ["FrozenLake-v1", "Blackjack-v1", "MountainCarContinuous-v0", "Acrobot-v1", Camera]
)
def test_other_environments_train(dataset):
    results = trained(
        tiny("multi_task_rl" if dataset is Camera else "incremental_rl", dataset=dataset)
    ).results
    assert np.isfinite(results.transfer_matrix).all() and results.statistics["updates"] == 12


SHARED = Counter()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"task_schedule": [{}, {"mascart": 10}]}, "Did you mean 'masscart'"),
        ({"task_schedule": [{}, {"total_mass": 10}]}, "no parameter 'total_mass'"),
        ({"task_schedule": [{}, {"length": 0}]}, "cannot be 0"),
        ({"task_schedule": [{}]}, "nb_tasks is 2, but task_schedule makes 1"),
        ({"task_schedule": [{}, {}], "shift": "permute"}, "cannot go with"),
        ({"dataset": "CartPol-v1"}, "CartPole"),
        ({"dataset": "FrozenLake-v1", "shift": "physics"}, "No physics"),
        ({"dataset": ["CartPole-v1", "Pendulum-v1"]}, "Only channels and discrete"),
        ({"dataset": counters(1, 1), "shift": "permute"}, "shift has no effect"),
        ({"dataset": lambda: SHARED}, "new environment on each call"),
        ({"dataset": lambda: gym.make("CartPole-v1"), "max_episode_steps": 900}, "limit of 500"),
        ({"dataset": lambda: Bandit(np.nan)}, "NaN"),
        (
            {"dataset": OneState, "max_episode_steps": None, "test_episodes_per_task": 1},
            "Set max_episode_steps",
        ),
        ({"train_steps_per_task": 3}, "too few"),
    ],
)
def test_bad_tasks_are_refused(options, cause):
    with pytest.raises(UserError, match=cause):
        spy_on(tiny("incremental_rl", **options))
