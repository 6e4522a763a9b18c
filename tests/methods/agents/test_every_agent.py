"""What must hold for each agent."""

import csv
from dataclasses import replace
from functools import partial

import pytest
import torch

from sequoia_like import Config, Observations, UserError, load_method
from sequoia_like.experiments import make_experiment
from sequoia_like.methods import make_method
from sequoia_like.methods.data.recurrent_state import without_memory
from sequoia_like.settings import (
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
    TaskIncrementalRLSetting,
    TraditionalRLSetting,
)
from tests.support.agents import CONTINUOUS, SMALL, short, small
from tests.support.envs import Counter, Cue, Steady
from tests.support.spies import Recorder, same, same_model, trained

each_agent = pytest.mark.parametrize("agent", SMALL)
RECURRENT = ["ppo", "trpo", "a3c"]


def one_task(make_env, steps, **options):
    options = {"num_envs": 4, "test_episodes_per_task": 20} | options
    return TraditionalRLSetting(dataset=make_env, nb_tasks=1, train_steps_per_task=steps, **options)


def recorded(setting, name, **options):
    method = make_method(f"{name}+tests.support.spies:Recorder", **options)
    recorder = method.strategies[-1]
    assert isinstance(recorder, Recorder)
    recorder.method, recorder.results = method, setting.apply(method)
    return recorder


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("agent", "continuous"),
    [(agent, agent in CONTINUOUS) for agent in SMALL]
    + [("ppo", True), ("trpo", True), ("a3c", True), ("sac", False)],
)
def test_it_learns_to_follow_a_cue(agent, continuous):
    setting = one_task(partial(Cue, continuous=continuous), 600)
    options = small(agent, hidden=(16,), learning_rate=0.01)
    if agent in ("ddpg", "td3"):
        # An actor that outruns its critic saturates, and little noise would never bring it back.
        options |= {"hidden": (32,), "learning_rate": 0.003, "warmup_steps": 100}
        options |= {"exploration_noise": 0.7}
    assert trained(setting, agent, **options).results.objective == 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize("agent", RECURRENT)
def test_only_the_recurrent_variant_remembers_a_cue(agent):
    setting = one_task(partial(Cue, delay=2), 4800, num_envs=16, test_episodes_per_task=60)
    options = small(agent, learning_rate=0.01) | ({} if agent == "a3c" else {"minibatch_size": 64})
    assert trained(setting, agent, **options).results.objective < 0.7
    assert trained(setting, agent, recurrent=True, memory_size=8, **options).results.objective == 1


@pytest.mark.mostly_slow
@each_agent
def test_evaluation_and_diagnostics_leave_training_alone(agent, tmp_path):
    options = small(agent, normalize_observations=True)
    options |= {"recurrent": True} if agent in RECURRENT else {}
    setting = short(DiscreteTaskAgnosticRLSetting, agent)
    config = Config(eval_every=28, output_dir=tmp_path)
    watched = trained(setting, agent, config, diagnostics_every=3, **options)
    assert len(watched.results.curve) == 9
    assert same_model(watched, trained(setting, agent, **options))
    with (tmp_path / "metrics.csv").open() as file:
        names = {name.removeprefix("diagnostics/") for name in next(csv.reader(file))}
    values = {"value_mean"} if agent in RECURRENT else {"q_mean", "q_variance", "kl_to_target"}
    values -= {"kl_to_target"} if agent == "pqn" else set()
    assert names >= values | {
        "entropy",
        "actor_gradient_norm",
        "gradient_variance",
        "kl_to_previous",
    }
    assert ("temperature" in names) == (agent == "sac")


@pytest.mark.mostly_slow
@pytest.mark.parametrize("agent", SMALL)
def test_a_time_limit_is_no_terminal_state(agent):
    setting = one_task(partial(Steady, agent in CONTINUOUS), 1200, max_episode_steps=2)
    options = small(agent, gamma=0.5, learning_rate=0.02, lr_schedule="linear")
    options |= {"tau": 0.2} if agent in CONTINUOUS else {}
    options |= {"temperature": 1e-4, "learn_temperature": False} if agent == "sac" else {}
    options |= {"critic_epochs": 4} if agent == "trpo" else {}
    recorder = recorded(setting, agent, **options)
    model, rows = recorder.method.model, recorder.steps[-1].rows
    values = model.diagnose(model(rows.observations), rows)
    # 1/(1 − γ). Were the limit terminal, the state would be worth 4/3.
    assert values.get("q_mean", values.get("value_mean")).item() == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("agent", ["dqn", "sac", "acer"])
def test_a_buffer_holds_true_transitions(agent):
    options = small(agent) | ({"n_steps": 1} if agent == "dqn" else {})
    rows = trained(one_task(Counter, 96), agent, **options).routine.buffer.rows
    before, after = rows.observations.x[..., 0].flatten(), rows.rewards.next_x[..., 0].flatten()
    assert set(zip(before.tolist(), after.tolist(), strict=True)) == {(0, 1), (1, 2), (2, 3)}
    assert torch.equal(rows.rewards.terminated.flatten(), after == 3) and len(after) == 96


@pytest.mark.parametrize("limit", [None, 3])
def test_a_target_of_several_steps_stops_at_its_episodes_end(limit):
    setting = one_task(partial(Counter, 4, rewards=[1, 2, 4, 8]), 48, max_episode_steps=limit)
    method = trained(setting, "dqn", **small("dqn", n_steps=2, gamma=0.5))
    rows = method.routine.buffer.rows
    rewards = rows.rewards
    columns = rows.observations.x[:, 0], rewards.y, rewards.next_x[:, 0], rewards.discounts
    held = set(zip(*(column.tolist() for column in (*columns, rewards.terminated)), strict=True))
    ends = {(2, 4, 3, 0.5, False)} if limit else {(2, 8, 4, 0.25, True), (3, 8, 4, 0.5, True)}
    assert held == {(0, 2, 2, 0.25, False), (1, 4, 3, 0.25, False), *ends} and len(rewards.y) == 48
    output = method.model.heads[0].network[0]
    torch.nn.init.zeros_(output.weight)
    torch.nn.init.constant_(output.bias, 10)
    method.model.polyak_update(1)
    wanted = rewards.y + 10 * rewards.discounts * ~rewards.terminated
    assert torch.equal(method.model.bootstrapped(rows), wanted)


@each_agent
def test_a_budget_that_ends_within_a_rollout(agent):
    long = {"ppo": "rollout_length", "trpo": "rollout_length", "acer": "rollout_length"}
    options = small(agent) | ({long[agent]: 128} if agent in long else {})
    setting = short(TraditionalRLSetting, agent, nb_tasks=1, train_steps_per_task=102)
    costs = trained(setting, agent, **options).results.statistics
    assert costs["train_steps"] == costs["steps_used"] == 100 and costs["updates"] > 0


@pytest.mark.mostly_slow
@each_agent
def test_each_task_trains_its_own_head(agent):
    options = small(agent, weight_decay=0.1)
    start, first, second = recorded(
        short(TaskIncrementalRLSetting, agent), agent, **options
    ).weights
    assert same(start, first, "heads.heads.1") and not same(start, first, "heads.heads.0")
    assert same(first, second, "heads.heads.0") and not same(first, second, "heads.heads.1")
    start, end = recorded(short(MultiTaskRLSetting, agent), agent, **options).weights
    assert not same(start, end, "heads.heads.0") and not same(start, end, "heads.heads.1")


@pytest.mark.mostly_slow
@each_agent
def test_the_normaliser_has_seen_every_step_and_is_in_the_checkpoint(agent, tmp_path):
    setting = one_task(partial(Cue, continuous=agent in CONTINUOUS, offset=100), 200)
    options = small(agent, normalize_observations=True)
    method = trained(setting, agent, Config(output_dir=tmp_path), **options)
    [moments] = method.model.normaliser.moments
    assert moments.count == 200 and moments.mean[0].tolist() == pytest.approx([100, 101], abs=0.2)
    observations = Observations(100 + torch.randn(20, 2))
    first, second = (m.predict(observations).distribution for m in (method, load_method(tmp_path)))
    assert torch.equal(first.outputs(), second.outputs())


PENALTIES = ["l2", "ewc", "mas", "si", "lwf", "clone", "l2_init", "ae"]
RESETS = {
    "cbp": {"maturity": 0, "replacement_rate": 0.1},
    "redo": {"every": 2, "threshold": 0.9},
    "shrink_perturb": {},
}


@pytest.mark.mostly_slow
@each_agent
def test_strategies_change_training_but_not_at_strength_0(agent):
    options = small(agent) | ({"recurrent": True, "memory_size": 4} if agent == "ppo" else {})
    options |= {"layer_norm": False}
    setting = short(TaskIncrementalRLSetting, agent, train_steps_per_task=64)
    plain = trained(setting, agent, **options).model.state_dict()
    for name, own in (dict.fromkeys(PENALTIES, None) | RESETS).items():
        changed = trained(setting, f"{agent}+{name}", **options, **{name: own or {}})
        assert not same(plain, changed.model.state_dict(), "encoder"), name
    names = ["l2", "ewc", "mas", "clone"]
    off = {name: {"coefficient": 0} for name in names}
    assert same(
        plain, trained(setting, "+".join([agent, *names]), **options, **off).model.state_dict()
    )


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("agent", "strategy", "options"),
    [(agent, strategy, {}) for agent in SMALL for strategy in ("packnet", "pnn")]
    + [("trpo", "packnet", {"recurrent": True})],
)
def test_isolation_forgets_nothing(agent, strategy, options):
    method = make_method(
        f"{agent}+{strategy}", **small(agent, normalize_observations=True, **options)
    )
    setting = short(TaskIncrementalRLSetting, agent, train_steps_per_task=256)
    x = torch.randn(5, *setting.view().observation_space.shape)

    def outputs(method):
        policies = [method.predict(Observations(x, torch.full((5,), task))) for task in (0, 1)]
        return {str(task): p.distribution.outputs().sum() for task, p in enumerate(policies)}

    start, first, second = setting.apply(method, Config(probes=(outputs,))).probes
    assert start["0"] != first["0"] == second["0"] and first["1"] != second["1"]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("agent", ["ppo", "dqn", "td3"])
def test_a_dict_of_observations_and_an_encoder_of_the_users(agent):
    from gymnasium.spaces import Dict
    from gymnasium.wrappers import TransformObservation

    class Pick(torch.nn.Linear):
        def forward(self, x):
            return super().forward(without_memory(x)["cue"]).relu()

    def make_env():
        env = Cue(continuous=agent in CONTINUOUS)
        return TransformObservation(env, lambda x: {"cue": x}, Dict(cue=env.observation_space))

    options = SMALL[agent] | {"encoder": Pick(2, 16), "learning_rate": 0.01}
    method = trained(one_task(make_env, 600), agent, normalize_observations=True, **options)
    assert method.results.objective == 1


@pytest.mark.parametrize(
    ("name", "setting_options", "options", "message"),
    [
        ("dqn", {"dataset": "Pendulum-v1"}, {}, "needs Discrete actions"),
        ("td3", {}, {}, "needs Box actions"),
        ("sac+er", {}, {}, "needs a supervised setting"),
        ("dqn+packnet", {}, {"buffer": "keep"}, "packnet needs buffer reset"),
        ("ppo+pnn", {}, {"recurrent": True}, "cannot be recurrent"),
        ("sac", {}, {"recurrent": True}, "no option 'recurrent'"),
        ("ppo", {}, {"sequence_length": 4}, "no effect without recurrent"),
        ("ppo", {}, {"updates_per_batch": 4}, "updates_per_batch has no effect"),
        ("dqn", {}, {"warmup_steps": 64}, "would bring no update"),
        ("dqn", {}, {"deterministic_evaluation": False}, "has no effect"),
        ("dqn+redo", {}, {"redo": {"network": "critic"}}, "has none"),
        ("sac", {}, {"target_entropy": 0.7}, "above 0.693"),
        ("a3c", {}, {"workers": 3}, "cannot be shared equally"),
        ("acer", {}, {"buffer_size": 10}, "would hold nothing"),
    ],
)
def test_refusals(name, setting_options, options, message):
    setting = TaskIncrementalRLSetting(train_steps_per_task=64, **setting_options)
    with pytest.raises(UserError, match=message):
        trained(setting, name, **options)


@pytest.mark.parametrize(
    ("buffer", "old_rows"), [("reset", (0, 0)), ("keep", (22, 22)), ("reservoir", (60, 90))]
)
def test_the_buffer_at_a_boundary(buffer, old_rows):
    options = small("dqn", buffer=buffer, buffer_size=150)
    rows = trained(short(IncrementalRLSetting, "dqn"), "dqn", **options).routine.buffer.rows
    assert old_rows[0] <= (rows.observations.task_labels == 0).sum() <= old_rows[1]


@pytest.mark.parametrize("lanes", [1, 8])
def test_update_ratios_count_transitions(lanes):
    setting = short(TraditionalRLSetting, "dqn", num_envs=lanes)
    assert trained(setting, "dqn", **small("dqn")).results.statistics["updates"] == (256 - 16) / 4


def test_patience_does_not_run_out_in_the_warm_up():
    options = small("dqn", warmup_steps=64, validate_every=2, early_stopping_patience=2)
    assert trained(short(TraditionalRLSetting, "dqn"), "dqn", **options).results.statistics[
        "updates"
    ]


def test_targets_start_each_task_from_the_learners_weights():
    recorder = recorded(
        short(IncrementalRLSetting, "dqn"), "dqn", **small("dqn", target_update_every=99)
    )
    _, first, second = recorder.weights
    assert torch.equal(second["trailing.encoder/1/weight"], first["encoder.1.weight"])


def test_strategies_see_observations_as_the_network_does():
    setting = TaskIncrementalRLSetting(
        dataset=[partial(Cue, offset=100)] * 2, train_steps_per_task=256
    )
    options = small("ppo", normalize_observations=True, learning_rate=1e-12)
    recorder = recorded(setting, "ppo+lwf+ae", **options)
    lwf, ae, _ = recorder.method.strategies
    assert ae.extra_loss(recorder.steps[-1]).loss < 2
    lwf.teacher.freeze()
    recorder.method.model.normaliser.moments[0].mean += 1
    step = recorder.steps[-1]
    step = replace(step, forward_pass=recorder.method.model(step.rows.observations))
    assert lwf.extra_loss(step).loss == 0


def test_encoders_that_do_not_suit():
    setting = short(TraditionalRLSetting, "ppo")
    encoder = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8))
    with pytest.warns(match="batch norm"), pytest.raises(UserError, match="past max_kl"):
        trained(setting, "trpo", encoder=encoder)
    trained(setting, "trpo", encoder=encoder, freeze_encoder=True)
    with pytest.raises(UserError, match="spoil the input of grid"):
        make_experiment(preset="minigrid_rooms", normalize_observations=True).run()
