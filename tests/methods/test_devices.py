"""The learners on a GPU, and checkpoints that change device."""

import numpy as np
import pytest
import torch

from sequoia_like import Config, Observations, UserError, load_method
from sequoia_like.core.spaces import zeros_in
from sequoia_like.methods import catalogue
from sequoia_like.methods.closed_form import base as closed_form
from sequoia_like.settings import TaskIncrementalRLSetting, TraditionalRLSetting
from sequoia_like.settings.actions import checked_actions
from tests.support.agents import SMALL, short, small
from tests.support.data import tiny
from tests.support.spies import trained
from tests.support.systems import SYSTEMS, maze
from tests.support.transformers import TINY

DEVICE = "cuda"

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.mostly_slow]
CLOSED_FORM = {
    "ncm": {},
    "slda": {},
    "simplecil": {},
    "fecam": {},
    "aper": {"encoder": TINY, "first_task_epochs": 2},
    "ranpac": {"projection_size": 40},
}
# These have GPU tests of their own, here or with the baseline and the strategies.
APART = {"baseline", "a2c", "a3c", "random", *CLOSED_FORM}
_BUFFERED = {"batch_size": 16, "learning_starts": 16, "train_freq": 1}
SB3 = {
    "sb3.ppo": {"n_steps": 12, "batch_size": 24, "n_epochs": 2},
    "sb3.a2c": {},
    "sb3.dqn": _BUFFERED,
    "sb3.sac": _BUFFERED,
    "sb3.td3": _BUFFERED,
}


def usual_case(name):
    if name in SYSTEMS:
        return maze(TaskIncrementalRLSetting), SYSTEMS[name]
    setting = short(TaskIncrementalRLSetting, name.removeprefix("sb3."))
    if name in SB3:
        return setting, {"arguments": SB3[name] | {"policy_kwargs": {"net_arch": [16]}}}
    return setting, small(name) if name in SMALL else {"hidden": (8, 8)}


def weights(method):
    """Parameters and buffers, such as target networks and running statistics."""
    if hasattr(method, "agent"):
        return dict(method.agent.policy.state_dict())
    worker = method.worker.model.state_dict(prefix="worker.") if hasattr(method, "worker") else {}
    return {**method.model.state_dict(), **worker}


def devices(tensors):
    return {tensor.device.type for tensor in tensors.values()}


def assert_trains_and_loads_on_the_cpu(setting, name, options, directory):
    method = trained(setting, name, Config(device=DEVICE, output_dir=directory), **options)
    assert np.isfinite(method.results.transfer_matrix).all()
    assert method.results.statistics["updates"] > 0
    assert devices(weights(method)) == {DEVICE}

    loaded, view = load_method(directory), setting.view()
    assert devices(weights(loaded)) == {"cpu"}
    torch.testing.assert_close(weights(loaded), weights(method), rtol=0, atol=0, check_device=False)
    seen = Observations(zeros_in(view.observation_space, 3), torch.zeros(3, dtype=torch.long))
    # It raises unless there is a finite action for each row.
    checked_actions(loaded.get_actions(seen, view.action_space), 3, view.action_space)


@pytest.mark.parametrize("name", [name for name in catalogue.METHODS if name not in APART])
def test_it_trains_on_the_device_and_loads_on_the_cpu(name, tmp_path):
    setting, options = usual_case(name)
    assert_trains_and_loads_on_the_cpu(setting, name, options, tmp_path)


@pytest.mark.parametrize(
    ("name", "dataset", "more"),
    [
        ("ppo", "Pendulum-v1", {"recurrent": True, "memory_size": 4}),
        ("sac", "CartPole-v1", {"diagnostics_every": 3}),
        ("dreamer", "CartPole-v1", {}),
        ("dreamer+ewc+redo", "CartPole-v1", {"buffer": "episode_reservoir", "redo": {"every": 3}}),
        ("hiro", None, {"manager_entropy": True, "worker_entropy": True}),
        ("spirl", None, {"decoder": "closed_loop"}),
    ],
)
def test_variants_whose_tensors_take_other_paths(name, dataset, more, tmp_path):
    setting, options = usual_case(learner := name.partition("+")[0])
    if dataset is not None:
        setting = short(TaskIncrementalRLSetting, learner, dataset=dataset)
    options = options | more | {"normalize_observations": True}
    assert_trains_and_loads_on_the_cpu(setting, name, options, tmp_path)


def test_dreamer_on_pixels(tmp_path):
    # On a GPU, fused Adam is strict about the layout of the decoder's channels-last weights.
    setting = maze(TraditionalRLSetting, pixels=True, image_size=12, frame_stack=1, nb_tasks=1)
    assert_trains_and_loads_on_the_cpu(setting, "dreamer", SYSTEMS["dreamer"], tmp_path)


@pytest.mark.parametrize(("made_on", "loaded_on"), [(DEVICE, "cpu"), ("cpu", DEVICE)])
@pytest.mark.parametrize("name", [*CLOSED_FORM, "er_ace", "icarl", "packnet"])
def test_state_outside_the_network_follows_it(name, made_on, loaded_on, tmp_path, monkeypatch):
    # So that a closed-form learner has sums, and also rows that wait to be added.
    monkeypatch.setattr(closed_form, "_ROWS_AT_ONCE", 56)
    setting = tiny("task_incremental_sl")
    options = CLOSED_FORM.get(name, {"hidden": (12, 12), "max_epochs": 1})
    method = trained(setting, name, Config(device=made_on, output_dir=tmp_path), **options)
    loaded = load_method(tmp_path, device=loaded_on)
    seen, space = Observations(torch.randn(6, 6), torch.arange(6) % 2), setting.view().action_space
    first, second = (m.get_actions(seen, space).y_pred.cpu() for m in (method, loaded))
    assert torch.equal(first, second)


def test_an_encoder_that_is_on_the_device_already():
    encoder = torch.nn.Linear(6, 8).to(DEVICE)
    method = trained(tiny("incremental_sl"), config=Config(device=DEVICE), encoder=encoder)
    assert devices(weights(method)) == devices(encoder.state_dict()) == {DEVICE}


@pytest.mark.parametrize("setting", ["task_incremental_sl", "task_incremental_rl"])
def test_chance_needs_nothing_of_the_device(setting):
    results = trained(tiny(setting), "random", Config(device=DEVICE)).results
    assert np.isfinite(results.transfer_matrix).all()


def test_a3c_refuses_a_gpu():
    setting, options = usual_case("a3c")
    with pytest.raises(UserError, match="The workers of a3c run on the CPU"):
        trained(setting, "a3c", Config(device=DEVICE), **options)
