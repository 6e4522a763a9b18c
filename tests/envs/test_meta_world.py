"""These need the extra metaworld, which pins another MuJoCo than the other tests have."""

import numpy as np
import pytest

from sequoia_like.experiments import make_experiment
from sequoia_like.settings.rl.tasks import TaskSet
from tests.support.data import tiny

pytest.importorskip("metaworld")
pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "name",
    [
        *("metaworld/hammer", "metaworld/stick-pull", "metaworld/handle-press-side"),
        {"Meta-World/MT1": {"env_name": "reach-v3", "seed": 0}},
    ],
)
def test_a_seed_alone_decides_an_episode_and_its_goal(name):
    def played(env, seed):
        env.reset(seed=seed)
        actions = np.random.default_rng(0).uniform(-1, 1, (9, 4)).astype("f4")
        return [env.step(action)[0] for action in actions][-1]

    make = TaskSet(tiny("incremental_rl", dataset=name, nb_tasks=1), 0).factories[0]
    used = make()
    first, second, again = (played(used, seed) for seed in (0, 1, 0))
    assert (first == again).all() and (second == played(make(), 1)).all()
    assert first[-3:].any() and (first != second).any()


def test_the_quick_preset_runs_with_clonex():
    short = {"train_steps_per_task": 120, "warmup_steps": 100, "exploration_steps": 110}
    short |= {"test_episodes_per_task": 1, "max_episode_steps": 10, "eval_every": None}
    results = make_experiment(preset="cw_quick", method="sac+clone", num_envs=2, **short).run()
    assert results.objective_name == "success" and results.transfer_matrix.shape == (3, 3)
