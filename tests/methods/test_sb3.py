from functools import partial

import pytest

from sequoia_like import Config, UserError
from sequoia_like.methods import make_method
from sequoia_like.settings import ContinualRLSetting, IncrementalRLSetting, TraditionalRLSetting
from tests.support.agents import short
from tests.support.crashes import Crash, measured
from tests.support.envs import Cue
from tests.support.spies import same, trained

_BUFFERED = {"batch_size": 16, "learning_starts": 16, "buffer_size": 500, "train_freq": 1}
ARGUMENTS = {
    "ppo": {"n_steps": 12, "batch_size": 24, "n_epochs": 2},
    "a2c": {},
    "dqn": _BUFFERED | {"target_update_interval": 20},
    "sac": _BUFFERED,
    "td3": _BUFFERED,
}


def options(agent):
    arguments = ARGUMENTS[agent] | {"policy_kwargs": {"net_arch": [16]}}
    return {"arguments": arguments, "learning_rate": 0.01}


@pytest.mark.parametrize("agent", ARGUMENTS)
def test_it_learns_within_the_budget(agent):
    cue = partial(Cue, continuous=agent in ("sac", "td3"))
    setting = TraditionalRLSetting(dataset=cue, nb_tasks=1, train_steps_per_task=604, num_envs=4)
    results = trained(setting, f"sb3.{agent}", **options(agent)).results
    assert results.objective == 1 and results.statistics["train_steps"] == 604


@pytest.mark.parametrize("agent", ARGUMENTS)
def test_it_resumes_at_a_boundary(agent, tmp_path):
    setting, name = short(IncrementalRLSetting, agent), f"sb3.{agent}"
    whole, first = trained(setting, name, **options(agent)), make_method(name, **options(agent))

    def crash_in_second_task(task):
        if task:
            raise Crash

    first.on_task_switch = crash_in_second_task
    with pytest.raises(Crash):
        setting.apply(first, Config(output_dir=tmp_path))
    rest = trained(setting, name, Config(output_dir=tmp_path, resume=True), **options(agent))
    assert rest.results.resumed_at == [{"step": 128, "exact": True}]
    assert same(whole.agent.policy.state_dict(), rest.agent.policy.state_dict())
    assert measured(whole.results) == measured(rest.results)


def test_evaluation_within_a_fit_leaves_training_alone():
    setting = short(ContinualRLSetting, "sac")
    first, second = (
        trained(setting, "sb3.sac", Config(eval_every=every), **options("sac"))
        for every in (None, 30)
    )
    assert same(first.agent.policy.state_dict(), second.agent.policy.state_dict())


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        ({"checkpoint_every": 5}, {}, "saves between tasks"),
        ({}, {"gama": 1}, "Did you mean 'gamma'"),
        ({}, {"seed": 1}, "cannot set seed"),
    ],
)
def test_refusals(config, arguments, message, tmp_path):
    config = Config(output_dir=tmp_path, **config)
    with pytest.raises(UserError, match=message):
        trained(IncrementalRLSetting(), "sb3.ppo", config, arguments=arguments)
