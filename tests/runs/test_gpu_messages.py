import pickle
import re
import subprocess
import sys
from contextlib import contextmanager
from types import FunctionType

import pytest
import torch

from sequoia_like import Config, Method, UserError
from sequoia_like.experiments import run_study
from sequoia_like.methods import make_method
from sequoia_like.runs.idle_gpu import say_gpu_is_idle
from sequoia_like.settings import launch
from tests.support.data import blobs, tiny
from tests.support.sharing import NO_MEMORY


def failing(*args, **kwargs):
    raise torch.OutOfMemoryError(NO_MEMORY)


class Hungry(Method):
    class HParams:
        precision: str = "32"

    error = None

    def fit(self, train_env, valid_env):
        raise self.error

    def get_actions(self, observations, action_space):
        return torch.zeros(observations.batch_size, dtype=torch.long)


def message_of(setting, method, **config):
    with pytest.raises(UserError) as caught:
        tiny(setting).apply(method, Config(**config))
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), torch.OutOfMemoryError)
    return str(caught.value)


def flags_in(message):
    return [flag for flag in re.findall(r"--([\w.]*\w)", message) if flag != "precision"]


@pytest.mark.parametrize(
    ("setting", "name", "flags"),
    [
        ("incremental_sl", "baseline", "batch_size"),
        ("incremental_sl", "ewc+er", "batch_size er.replay_batch_size er.buffer_size"),
        ("incremental_rl", "a2c", "num_envs rollout_length"),
        ("incremental_rl", "dqn", "minibatch_size buffer_size num_envs"),
    ],
)
def test_training_names_the_options_that_the_run_has(setting, name, flags, monkeypatch):
    method = make_method(name)
    monkeypatch.setattr(method, "fit", failing)
    assert flags_in(message_of(setting, method)) == flags.split()


@pytest.mark.parametrize(
    ("setting", "hook", "flags"),
    [
        ("incremental_sl", "get_actions", ["eval_batch_size"]),
        ("incremental_sl", "prepare_evaluation", ["batch_size"]),
        ("incremental_sl", "configure", ["batch_size"]),
        ("incremental_rl", "get_actions", []),
    ],
)
def test_only_predicting_counts_as_evaluation(setting, hook, flags, monkeypatch):
    method = make_method("baseline")
    named = FunctionType(failing.__code__.replace(co_name=hook), globals())
    monkeypatch.setattr(method, hook, named)
    assert flags_in(message_of(setting, method)) == flags


def test_so_does_an_evaluation_in_the_midst_of_training(monkeypatch):
    method = make_method("baseline")
    switch = lambda task: monkeypatch.setattr(method, "get_actions", failing)  # noqa: E731
    monkeypatch.setattr(method, "on_task_switch", switch)
    message = message_of("incremental_sl", method, eval_every=2, eval_batch_size=16)
    assert "in evaluation. Lower --eval_batch_size (now 16)" in message


def test_a_gpu_may_be_full_before_the_method_is_configured(monkeypatch):
    monkeypatch.setattr(launch, "seeded_globals", contextmanager(failing))
    assert flags_in(message_of("incremental_sl", make_method("er")))[0] == "batch_size"


@pytest.mark.parametrize(("precision", "more"), [("32", ", or use --precision bf16"), ("16", "")])
def test_the_whole_message(precision, more):
    method = Hungry(precision=precision)
    method.error = torch.OutOfMemoryError(NO_MEMORY)
    assert message_of("incremental_sl", method) == (
        f"The GPU ran out of memory. Lower --batch_size (now 8){more}. (CUDA out of memory. Tried "
        "to allocate 2.00 GiB. GPU 0 has a total capacity of 7.79 GiB of which 1.02 GiB is free.)"
    )


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported",
        "CUDA driver error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "Triton Error [CUDA]: out of memory",
        "NCCL error: unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'",
    ],
)
def test_the_libraries_own_failures_count(text, is_wrapped):
    method = Hungry()
    method.error = UserError("The augmentation failed.") if is_wrapped else RuntimeError(text)
    method.error.__cause__ = RuntimeError(text) if is_wrapped else None
    assert flags_in(message_of("incremental_sl", method)) == ["batch_size"]


@pytest.mark.parametrize(
    "text", ["CUDA error: device-side assert triggered", "DefaultCPUAllocator: can't allocate"]
)
def test_other_errors_are_left_alone(text):
    method = Hungry()
    method.error = RuntimeError(text)
    with pytest.raises(RuntimeError) as caught:
        tiny("incremental_sl").apply(method)
    assert caught.value is method.error


@pytest.mark.cuda
def test_a_real_gpu_runs_out():
    message = message_of(
        "incremental_sl", make_method("tests.support.sharing:Greedy"), device="cuda"
    )
    assert "Lower --batch_size" in message and "Tried to allocate" in message


@pytest.fixture
def notes_with(monkeypatch, capsys):
    def count(gpus, run):
        say_gpu_is_idle.cache_clear()
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        run()
        return capsys.readouterr().err.count("--device auto")

    return count


@pytest.mark.parametrize(("gpus", "progress", "notes"), [(1, True, 1), (1, False, 0), (0, True, 0)])
def test_runs_on_the_cpu_say_once_that_a_gpu_is_idle(gpus, progress, notes, notes_with):
    def run():
        for _ in range(2):
            tiny("incremental_sl").apply(make_method("ncm"), Config(progress=progress))

    assert notes_with(gpus, run) == notes


@pytest.mark.parametrize(
    ("options", "notes"), [({}, 1), ({"device": "cpu"}, 0), ({"progress": False}, 0)]
)
def test_a_study_says_so_unless_the_cpu_was_chosen(options, notes, notes_with, tmp_path):
    study = {"setting": "incremental_sl", "dataset": blobs(), "nb_tasks": 2, "methods": ["ncm"]}
    assert (
        notes_with(1, lambda: run_study(cell=0, output_dir=tmp_path, **study, **options)) == notes
    )


@pytest.mark.cuda
@pytest.mark.slow
def test_a_real_gpu_is_found_without_starting_cuda():
    program = """
import os, torch
from sequoia_like.runs.idle_gpu import has_gpu
assert has_gpu()
if os.fork() == 0:
    torch.zeros(1, device="cuda")
    os._exit(0)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True)
