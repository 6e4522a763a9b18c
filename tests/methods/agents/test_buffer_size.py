"""The default capacity of the replay buffer, and stored runs that were given a smaller one."""

import json
from functools import partial

import numpy as np
import pytest
from gymnasium.wrappers import DtypeObservation

from sequoia_like import Config, UserError
from sequoia_like.experiments import run_study, run_sweep
from sequoia_like.methods import make_method
from tests.support.data import tiny
from tests.support.envs import Film
from tests.support.spies import trained

STACK = {"FrameStackObservation": {"stack_size": 4}}
PIXELS = 4 * 20 * 20
SMALL = {"nb_tasks": 1, "train_steps_per_task": 24, "max_episode_steps": 3}


def film(**options):
    return tiny("incremental_rl", dataset=partial(Film, (20, 20)), **SMALL | options)


@pytest.mark.parametrize(
    ("options", "bytes_per_pixel"),
    [
        ({"wrappers": STACK}, 1),
        ({"frame_stack": 4}, 1),
        ({"wrappers": [STACK, partial(DtypeObservation, dtype=np.float64)]}, 4),
    ],
)
def test_the_default_buffer_is_sized_for_what_is_stored(options, bytes_per_pixel):
    results = trained(film(**options), "dqn", hidden=[4]).results
    capacity, stored = results.config["buffer_size"], results.statistics["buffer_bytes"]
    assert capacity == 2**31 // (2 * PIXELS * bytes_per_pixel)
    assert capacity * stored / 24 == pytest.approx(2**31, rel=0.02)


def test_dreamer_stores_one_observation_for_a_step():
    method = make_method("dreamer", sequence_length=4, conv_depth=2)
    method.configure(tiny("incremental_rl", dataset=partial(Film, (64, 64, 3))).view())
    assert method.hparams.buffer_size == 2**31 // (64 * 64 * 3)


FORMER = 2**31 // (8 * PIXELS)


@pytest.mark.parametrize("size", [FORMER, 100])
def test_a_script_resumes_a_run_that_has_the_former_default(size, tmp_path):
    setting, method = film(frame_stack=4), make_method("dqn", hidden=[4])
    setting.apply(make_method("dqn", hidden=[4], buffer_size=size), Config(output_dir=tmp_path))
    if size != FORMER:
        with pytest.raises(UserError, match="buffer_size was 100"):
            setting.apply(method, Config(output_dir=tmp_path, resume=True))
        return
    setting.apply(method, Config(output_dir=tmp_path, resume=True))
    assert method.routine.buffer.capacity == FORMER
    assert setting.apply(method).config["buffer_size"] == 2**31 // (2 * PIXELS)


def test_dqn_resumes_with_the_defaults_that_it_began_with(tmp_path):
    setting, old = film(), {"gamma": 0.99, "n_steps": 3, "final_epsilon": 0.05, "huber_delta": 10}
    setting.apply(make_method("dqn", hidden=[4], **old), Config(output_dir=tmp_path))
    again = Config(output_dir=tmp_path, resume=True)
    assert old.items() <= setting.apply(make_method("dqn", hidden=[4]), again).config.items()
    with pytest.raises(UserError, match="n_steps was 3"):
        setting.apply(make_method("dqn", hidden=[4], n_steps=5), again)


OPTIONS = SMALL | {
    "dataset": {"tests.support.envs:Film": {"shape": [20, 20]}},
    "frame_stack": 4,
    "hidden": [4],
    "test_episodes_per_task": 1,
    "progress": False,
}


def sizes_in(directory):
    return [
        json.loads(p.read_bytes())["config"]["buffer_size"] for p in directory.rglob("run.json")
    ]


@pytest.mark.slow
def test_a_study_goes_on_with_the_former_default(tmp_path):
    study = partial(run_study, settings=["incremental_rl"], methods=["dqn"], output_dir=tmp_path)
    study(seeds=[0], buffer_size=FORMER, **OPTIONS)
    study(seeds=[0, 1], **OPTIONS)
    assert sizes_in(tmp_path) == [FORMER] * 2


@pytest.mark.slow
def test_a_sweep_goes_on_with_the_former_default(tmp_path):
    sweep = partial(run_sweep, setting="incremental_rl", method="dqn", output_dir=tmp_path)
    sweep(max_runs=1, seeds=[0], buffer_size=FORMER, **OPTIONS)
    sweep(max_runs=2, seeds=[0], **OPTIONS)
    assert sizes_in(tmp_path) == [FORMER] * 2
