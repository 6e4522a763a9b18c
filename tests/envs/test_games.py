"""MinAtar and Atari, from the real packages."""

import numpy as np
import pytest

from sequoia_like import Config, Results, SequoiaWarning
from sequoia_like.methods import make_method
from sequoia_like.settings.rl.tasks import TaskSet
from tests.support.crashes import Crash, Stop
from tests.support.data import tiny


def played(env, seed, steps=150):
    seen = [env.reset(seed=seed)[0]]
    for action in np.random.default_rng(0).integers(6, size=steps):
        observation, _, terminated, *_ = env.step(action)
        seen.append(observation)
        if terminated:
            break
    return np.stack(seen).tobytes()


@pytest.mark.parametrize(("name", "seeds"), [("MinAtar/Seaquest-v0", 60), ("atari/Qbert", 4)])
def test_a_seed_alone_decides_an_episode(name, seeds):
    make = TaskSet(
        tiny("incremental_rl", dataset=name, nb_tasks=1, max_episode_steps=99), 0
    ).factories[0]
    used = make()
    episodes = [played(used, seed) for seed in range(seeds)]
    assert episodes == [played(make(), seed) for seed in range(seeds)]
    assert len(set(episodes)) > seeds // 2


def test_minatars_games_go_together():
    games = ["MinAtar/Breakout-v0", "MinAtar/Seaquest-v0"]
    with pytest.warns(SequoiaWarning, match="set reference_scores"):
        tasks = TaskSet(tiny("incremental_rl", dataset=games), 0)
    assert tasks.observation_space.shape == (10, 10, 10)
    for index, codec in enumerate(tasks.codecs):
        observation, x = tasks.factories[index]().reset(seed=0)[0], np.zeros((1, 10, 10, 10))
        codec.write(observation, {None: x}, 0)
        assert (x[0, 0] == observation[..., 0]).all()


def test_coras_metrics_by_hand():
    # As returns, the rows are 2 0 4, 10 5 4, 6 20 8 and 5 10 2.
    scores = (np.array([[2, 0, 4], [10, 5, 4], [6, 20, 8], [5, 10, 2]]) - 1) / 2
    results = Results(
        **{"setting": "", "method": "", "seed": 0, "lower_is_better": False},
        objective_name="normalised_return",
        initial_scores=scores[0],
        transfer_matrix=scores[1:],
        tasks=[{"reference_scores": [1, 3]}] * 3,
    )
    assert results.isolated_forgetting == pytest.approx(10 * (4 / 10 + 1 / 10 + 10 / 20) / 3)
    assert results.isolated_transfer == pytest.approx(10 * (5 / 20 + 0 / 8 + 4 / 8) / 3)


def test_ataris_learner_has_lives_and_clipped_rewards_but_the_game_is_scored():
    setting = tiny(
        "incremental_rl",
        dataset="atari/SpaceInvaders",
        nb_tasks=1,
        num_envs=1,
        train_steps_per_task=700,
        test_episodes_per_task=1,
        max_episode_steps=None,
    )
    results = setting.apply(method := make_method("dqn", hidden=[2], warmup_steps=690, n_steps=1))
    rewards = method.routine.buffer.rows.rewards
    assert set(rewards.y.tolist()) == {0, 1} and rewards.terminated.sum() >= 3
    assert results.online >= 5 * rewards.y[:300].sum() > 0


@pytest.mark.slow
def test_two_atari_games_resume(tmp_path, monkeypatch):
    def run(**config):
        games = ["atari/Krull", "atari/MsPacman"]
        setting = tiny(
            "task_incremental_rl",
            dataset=games,
            frame_stack=4,
            train_steps_per_task=1600,
            max_episode_steps=150,
            test_episodes_per_task=1,
            reference_scores=dict.fromkeys(games, (0, 1000)),
        )
        options = {"encoder": "nature", "updates_per_step": 0.01, "minibatch_size": 4}
        method = make_method("dqn", warmup_steps=100, **options)
        method.use_strategies([Stop()])
        return setting.apply(method, Config(**config))

    whole, config = run(), {"output_dir": tmp_path, "checkpoint_every": 700}
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Stop, "at", 29)
        run(**config)
    resumed = run(**config, resume=True)
    assert resumed.resumed_at == [{"step": 2800, "exact": True}]
    assert (resumed.online, resumed.statistics) == (whole.online, whole.statistics)
    assert (resumed.transfer_matrix == whole.transfer_matrix).all()
    assert resumed.statistics["buffer_bytes"] < 1600 * 7500
