"""Images of any type, action masks, several choices in one action, time limits and workers."""

import os
import signal
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from sequoia_like import (
    Config,
    Method,
    MultiCategorical,
    SequoiaWarning,
    UserError,
    WorkerFailed,
    extend_run,
    load_method,
    load_model,
)
from sequoia_like.core.distributions import MASKED
from sequoia_like.methods import make_method
from sequoia_like.methods.strategies.maths.fisher import exact_fisher
from tests.support.agents import SMALL
from tests.support.data import tiny
from tests.support.systems import SYSTEMS

# Each release of Gymnasium has one version of it.
TAXI = max(name for name in gym.registry if name.startswith("Taxi-"))


class Showing(gym.Env):
    """Its observation is always the same sample of its space."""

    def __init__(self, space, actions=None):
        self.observation_space, self.action_space = space, actions or Discrete(2)
        space.seed(0)
        self.shown = space.sample()

    def reset(self, *, seed=None, options=None):
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.shown, float(np.sum(action)), False, False, {}


class Watching(Method):
    def fit(self, train_env, valid_env):
        pass

    def get_actions(self, observations, action_space):
        self.seen = observations
        return torch.zeros(observations.batch_size)


def first_seen(*spaces, **options):
    makers = [lambda space=space: Showing(space) for space in spaces]
    setting = tiny("task_incremental_rl", dataset=makers, nb_tasks=len(makers), **options)
    setting.apply(method := Watching())
    return method.seen.x[method.seen.task_labels == 0][0].numpy()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
@pytest.mark.parametrize(
    ("shape", "is_last"),
    [((10, 10, 6), True), ((6, 10, 10), False), ((12, 9, 3), True), ((3, 4, 4), False)],
)
def test_one_rule_finds_the_channels(shape, is_last, dtype):
    scale = 255 if dtype is np.uint8 else 1
    shown = Showing(space := Box(0, scale, shape, dtype)).shown / scale
    assert first_seen(space) == pytest.approx(np.moveaxis(shown, 2, 0) if is_last else shown)


def test_channels_are_padded_and_stacked():
    few, many = (Box(0, 1, (5, 5, count), bool) for count in (4, 6))
    shown = np.moveaxis(Showing(few).shown, 2, 0)
    padded = first_seen(few, many)
    assert padded.shape == (6, 5, 5) and (padded[:4] == shown).all() and not padded[4:].any()
    assert (first_seen(few, frame_stack=2) == np.concatenate([shown] * 2)).all()


def test_an_option_settles_a_cube():
    shown = Showing(cube := Box(0, 1, (5, 5, 5), bool)).shown
    with pytest.warns(SequoiaWarning, match="Set image_layout"):
        assert (first_seen(cube) == shown).all()
    assert (first_seen(cube, image_layout="channels_last") == np.moveaxis(shown, 2, 0)).all()
    with pytest.raises(UserError, match="image_layout has no effect"):
        first_seen(Box(0, 1, (5,)), image_layout="channels_last")


def test_images_beside_vectors():
    space = Dict(view=Box(0, 1, (6, 6, 2), bool), speed=Box(-1, 1, (3,)))
    setting = tiny("incremental_rl", dataset=lambda: Showing(space))
    setting.apply(method := make_method("ppo+ewc", encoder="minatar", rollout_length=8, epochs=1))
    assert method.model.representation_size == 128 + 3


@pytest.mark.mostly_slow
@pytest.mark.parametrize("actions", [MultiDiscrete([2, 4], start=[0, -1]), MultiBinary(3)])
@pytest.mark.parametrize(
    "name", ["reinforce", "a2c+mas", "ppo+ewc", "ppo+clone", "ppo+lwf", "trpo"]
)
def test_several_choices_in_one_action(name, actions):
    setting = tiny(
        "task_incremental_rl",
        dataset=lambda: Showing(Box(0, 1, (3,)), actions),
        max_episode_steps=2,
        train_steps_per_task=320,
    )
    options = {} if name == "reinforce" else {"rollout_length": 8}
    results = setting.apply(make_method(name, learning_rate=0.02, hidden=[8], **options))
    # Each part's highest value.
    assert results.transfer_matrix[0, 0] == 2 * 3


def test_several_choices_against_their_joint_distribution():
    logits = torch.randn(2, 1, 2, 3, requires_grad=True)
    p, q = (
        MultiCategorical(x.masked_fill(torch.arange(6).view(2, 3) == 2, MASKED)) for x in logits
    )
    actions = torch.cartesian_prod(torch.arange(2), torch.arange(3))
    log_p, log_q = (torch.cat([each.log_prob(a[None]) for a in actions]) for each in (p, q))
    torch.testing.assert_close(p.entropy()[0], -(log_p.exp() * log_p).sum())
    torch.testing.assert_close(p.kl(q)[0], (log_p.exp() * (log_p - log_q)).sum())

    def squared_gradients(values):
        return (
            torch.stack([torch.autograd.grad(v, logits, retain_graph=True)[0] for v in values]) ** 2
        )

    fisher = torch.einsum("a,a...->...", log_p.exp(), squared_gradients(log_p))
    torch.testing.assert_close(squared_gradients(p.fisher_factors()[0]).sum(0), fisher)


class Passing(gym.Wrapper):
    pass


class Fussy(gym.Env):
    """Action 2 would be the best, but it is legal only where the observation does not tell."""

    observation_space, action_space = Box(0, 1, (2,)), Discrete(4, start=1)

    def _next(self):
        self.legal = self.np_random.permutation([1, 1, 0, 0]).astype(np.int8)
        return np.float32([0.2, 0.7]), {"action_mask": self.legal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._next()

    def step(self, action):
        assert self.legal[action - 1]
        observation, info = self._next()
        return observation, float(action == 2), False, False, info


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "name",
    [
        *("dqn+clone", "ppo+ewc", "ppo+lwf", "pqn+clone", "sac+mas", "acer", "trpo", "a2c"),
        *("reinforce", "a3c", "random", "dreamer"),
    ],
)
def test_no_illegal_action_is_taken(name):
    options = (SMALL | SYSTEMS).get(name.partition("+")[0], {})
    results = tiny("task_incremental_rl", dataset=Fussy).apply(make_method(name, **options))
    assert 0 < results.online < 15


def test_a_q_target_leaves_illegal_actions_out():
    method = make_method("dqn", **SMALL["dqn"] | {"n_steps": 1, "gamma": 1})
    tiny("incremental_rl", dataset=Fussy, nb_tasks=1).apply(method)
    method.model.polyak_update(1)
    rows = method.routine.buffer.rows
    q = method.model.heads[0].network(method.model.encoder(rows.rewards.next_x))
    best = q.masked_fill(~rows.rewards.next_action_mask, -torch.inf).amax(1)
    assert (best < q.amax(1)).any()
    torch.testing.assert_close(method.model.bootstrapped(rows), rows.rewards.y + best)


def test_the_fisher_information_and_sacs_temperature_follow_the_mask():
    method = make_method("sac", **SMALL["sac"], target_entropy=1.3, temperature=0.5)
    tiny("incremental_rl", dataset=Fussy, nb_tasks=1, wrappers=[Passing]).apply(method)
    seen = method.routine.buffer.rows.observations
    assert method.model.heads[0]._entropy_wanted(seen) == pytest.approx(0.65)
    forced = replace(seen, action_mask=torch.eye(4, dtype=torch.bool)[[1] * seen.batch_size])
    sums = [sum(map(torch.sum, exact_fisher(method.model, x).values())) for x in (seen, forced)]
    assert sums[0] > 0.01 and sums[1] < 1e-10


def test_a_loaded_or_extended_agent_keeps_its_masks(tmp_path):
    method = make_method("dqn", **SMALL["dqn"], buffer="keep")
    setting = tiny("incremental_rl", dataset=f"{__name__}:Fussy", nb_tasks=1)
    setting.apply(method, Config(output_dir=tmp_path / "run"))
    agent, seen = load_model(tmp_path / "run"), np.float32([0.2, 0.7])
    assert [agent.act(seen, action_mask=mask) for mask in np.eye(4)] == [1, 2, 3, 4]
    with pytest.raises(UserError, match="trained with action masks"):
        agent.act(seen)
    extend_run(tmp_path / "run", lambda: Showing(Box(0, 1, (2,)), Discrete(4)), tmp_path / "next")
    masks = load_method(tmp_path / "next").routine.buffer.rows.observations.action_mask
    assert masks.sum(1).tolist() == [2] * 120 + [4] * 120


def test_a_method_that_ignores_the_mask_is_told():
    with pytest.warns(SequoiaWarning, match="action mask forbids"):
        tiny("incremental_rl", dataset=TAXI, nb_tasks=1, test_episodes_per_task=9).apply(Watching())
    setting = tiny("incremental_rl", dataset=TAXI, nb_tasks=1, action_masks=False)
    setting.apply(method := Watching())
    assert method.seen.action_mask is None


def test_actions_that_a_task_lacks_can_be_masked():
    makers = [lambda n=n: Showing(Box(0, 1, (2,)), Discrete(n)) for n in (2, 3)]
    tiny("task_incremental_rl", dataset=makers, mask_missing_actions=True).apply(own := Watching())
    assert (own.seen.action_mask.sum(1) == 2 + own.seen.task_labels).all()


@pytest.mark.parametrize("dataset", ["MountainCar-v0", lambda: gym.make("MountainCar-v0", 9, True)])
@pytest.mark.parametrize(("counts", "steps"), [("steps", 6), ("frames", 2)])
def test_the_time_limit_counts_the_agents_steps(counts, steps, dataset):
    class Repeating(gym.Wrapper):
        def step(self, action):
            return [self.env.step(action) for _ in range(3)][-1]

    setting = tiny(
        "incremental_rl",
        dataset=dataset,
        wrappers=[Repeating],
        max_episode_steps=6,
        time_limit_counts=counts,
        scored_return="wrapped",
    )
    assert setting.apply(Watching()).objective == -steps


def test_scores_are_normalised_by_task():
    names, scores = ["MountainCar-v0", "Acrobot-v1"], {"MountainCar-v0": [-20, -10]}
    with pytest.raises(UserError, match="reference_scores lacks Acrobot-v1"):
        tiny("incremental_rl", dataset=names, reference_scores=scores).apply(Watching())
    scores["Acrobot-v1"] = [-16, -12]
    results = tiny("incremental_rl", dataset=names, reference_scores=scores).apply(Watching())
    assert results.objective_name == "normalised_return"
    assert results.transfer_matrix[-1].tolist() == [0.5, 0.25]
    method = make_method("a2c", validate_every=1)
    tiny("traditional_rl", dataset=names, reference_scores=scores).apply(method)
    assert method.validation_history[-1]["val/loss"] == pytest.approx(-0.375)


@pytest.mark.mostly_slow
@pytest.mark.filterwarnings("ignore:A wrapper")
@pytest.mark.parametrize(
    "options",
    [
        {"dataset": TAXI, "wrappers": [{"ClipReward": {"min_reward": 0, "max_reward": 1}}]},
        {"dataset": "CartPole-v1"},
        {"dataset": ["MinAtar/Breakout-v0", "MinAtar/Breakout-v1"]},
    ],
)
@pytest.mark.filterwarnings("ignore:These games")
def test_workers_change_no_result(options):
    def run(workers):
        method = make_method("ppo", **SMALL["ppo"])
        results = tiny("continual_rl", env_workers=workers, **options).apply(method)
        return results.transfer_matrix.tolist(), results.online, method.model.state_dict()

    alone, shared = run(0), run(3)
    assert alone[:2] == shared[:2]
    torch.testing.assert_close(alone[2], shared[2], rtol=0, atol=0)


@pytest.mark.slow
def test_a_worker_that_dies_is_named_and_the_run_resumes(tmp_path):
    parent = os.getpid()

    class Dying(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 20 and os.environ.get("DIES") == "1" and os.getpid() != parent:
                os.kill(os.getpid(), signal.SIGKILL)
            return self.env.step(action)

    def run(workers, **config):
        setting = tiny("incremental_rl", wrappers=[Dying], env_workers=workers)
        return setting.apply(make_method("ppo", **SMALL["ppo"]), Config(**config))

    config = {"output_dir": tmp_path, "checkpoint_every": 8}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIES", "1")
        with pytest.raises(WorkerFailed, match=r"Environment worker 0 of 2 .* signal 9"):
            run(2, **config)
    resumed, whole = run(3, **config, resume=True), run(0)
    assert resumed.resumed_at[0]["step"] > 0 and resumed.online == whole.online
    assert (resumed.transfer_matrix == whole.transfer_matrix).all()


def test_workers_refuse_shared_statistics():
    with pytest.raises(UserError, match="cannot share"):
        tiny("incremental_rl", wrappers=["NormalizeObservation"], env_workers=2).apply(Watching())
