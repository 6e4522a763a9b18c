"""Two real processes on the CPU, held against one."""

import csv
from collections import Counter
from functools import partial

import numpy as np
import psutil
import pytest
import torch
from torch import nn

from sequoia_like import Config, UserError
from sequoia_like.core.errors import WorkerFailed
from sequoia_like.methods import catalogue, make_method
from sequoia_like.runs import distributed
from tests.support.data import blobs, images, lines, tagged, tiny
from tests.support.pairs import BRISK
from tests.support.ranks import Noting
from tests.support.transformers import TINY

TWO = {"trainer_options": {"strategy": "ddp", "devices": 2}}
# Neither a batch nor a task divides evenly, and the last batch has one row.
UNEVEN = {"dataset": blobs(train=25, test=11), "batch_size": 7, "val_fraction": 0}
SGD = {"optimizer": "sgd_momentum", "learning_rate": 0.01, "hidden": [12, 12], "max_epochs": 2}


def outcome(setting, name, options, **config):
    method = make_method(name, **options)
    results = setting.apply(method, Config(threads=1, **config))
    return results, torch.cat([p.detach().flatten() for p in method.model.parameters()])


def assert_close(one, two, name=""):
    assert torch.allclose(one[1], two[1], atol=1e-4), name
    assert np.allclose(one[0].transfer_matrix, two[0].transfer_matrix, rtol=1e-4), name


@pytest.mark.slow
def test_two_processes_match_one_and_resume_and_only_the_first_writes(tmp_path, monkeypatch):
    setting, name = tiny("incremental_sl", **UNEVEN), "ewc+er+tests.support.ranks:Wayward"
    options = SGD | {"ewc": {"coefficient": 10}}
    monkeypatch.setenv("WAYWARD", "nothing")
    one = outcome(setting, name, options, output_dir=tmp_path / "one")
    monkeypatch.setenv("WAYWARD", "die")
    with pytest.raises(WorkerFailed, match=r"Rank 1: .* killed"):
        outcome(setting, name, options | TWO, output_dir=tmp_path / "two")
    monkeypatch.setenv("WAYWARD", "nothing")
    two = outcome(setting, name, options | TWO, output_dir=tmp_path / "two", resume=True)
    assert_close(one, two)
    assert two[0].resumed_at and two[0].statistics == one[0].statistics
    steps = [
        [row["step"] for row in csv.DictReader((tmp_path / run / "metrics.csv").open())]
        for run in ("one", "two")
    ]
    assert steps[0] == steps[1]


@pytest.mark.slow
def test_each_sample_is_encoded_by_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES", str(tmp_path))
    setting = tiny("traditional_sl", dataset=tagged(train=20, test=7), nb_tasks=3, val_fraction=0)
    outcome(setting, "baseline", TWO | {"encoder": Noting(), "max_epochs": 1})
    notes = [(tmp_path / rank).read_text().splitlines() for rank in "01"]
    for own in notes:
        assert sum(note.endswith("0 True") for note in own) == 60
        assert sum(note.endswith("1 False") for note in own) == 42
    seen = Counter(notes[0] + notes[1])
    assert {seen[f"{number} 0 True"] for number in range(120)} == {1}
    # Once before training, and once after.
    assert {seen[f"{number} 1 False"] for number in range(42)} == {2}


@pytest.mark.slow
def test_two_processes_gather_top5_and_further_classifiers():
    setting = tiny("incremental_sl", **UNEVEN | {"dataset": blobs(range(8), 9, 11)})
    one, two = (outcome(setting, "icarl", options)[0] for options in (SGD, SGD | TWO))
    assert set(one.pooled) == {"accuracy", "top5", "head", "nearest_mean"}
    assert one.pooled == two.pooled


def cases():
    brisk = {
        "cbp": {"replacement_rate": 0.02, "maturity": 1},
        "redo": {"every": 3},
        "gdumb": {"epochs": 1, "buffer_size": 12},
        "icarl": {"buffer_size": 12},
        "ewc": {"coefficient": 10},
        **{name: BRISK[name] for name in ("coda_prompt", "inflora", "slca")},
        # Dropout draws other masks in each shard.
        **{name: {"dropout": 0} for name in ("lora", "olora")},
    }
    for name, entry in catalogue.STRATEGIES.items():
        data = {"dataset": images()} if entry.needs.images else {}
        for setting in ("incremental_sl", "task_incremental_sl"):
            if not entry.needs.unmet_by((made := tiny(setting, **UNEVEN | data)).assumptions):
                options = SGD | ({name: brisk[name]} if name in brisk else {})
                if entry.needs.transformer:
                    options["encoder"] = TINY
                    del options["hidden"]
                yield made, name, options | ({"max_epochs": None} if name == "gdumb" else {})
                break
    yield tiny("multi_task_sl", **UNEVEN), "baseline", SGD
    yield tiny("continual_sl", dataset=lines()), "er", SGD | {"max_epochs": 1}
    yield tiny("incremental_sl"), "er", SGD | {"early_stopping_patience": 1, "max_grad_norm": 0.1}


def run_all(cases):
    return [outcome(*case) for case in cases]


@pytest.mark.slow
def test_every_strategy_matches_one_process():
    """In one pair of processes, since starting them takes longer than all the runs."""
    layers = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout())
    noisy = {"encoder": layers, "max_epochs": 5, "learning_rate": 0.02}
    mixed = noisy | {"trainer_options": {"precision": "bf16-mixed"}}
    work = [
        *cases(),
        (tiny("traditional_sl"), "baseline", noisy),
        (tiny("multi_task_sl"), "er", mixed),
    ]
    with distributed.leading(2, "cpu", 1, partial(run_all, work)):
        *together, with_noise, with_precision = run_all(work)
    for case, two in zip(work, together, strict=False):
        assert_close(outcome(*case), two, case[1])
    assert with_noise[0].objective == with_precision[0].objective == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "error", "cause"),
    [
        ("raise", WorkerFailed, "KeyError: 'as ordered'"),
        ("drift", UserError, "come to differ"),
        ("starve", torch.OutOfMemoryError, "Lower --batch_size"),
    ],
)
def test_a_rank_that_goes_wrong_ends_the_run(order, error, cause, monkeypatch):
    monkeypatch.setenv("WAYWARD", order)
    before = psutil.Process().children()
    with pytest.raises(error, match=cause):
        outcome(tiny("incremental_sl"), "tests.support.ranks:Wayward", SGD | TWO)
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(
    ("setting", "options", "cause"),
    [
        ("incremental_rl", {"devices": 2}, "cannot run distributed in RL"),
        ("incremental_sl", {"devices": 2, "strategy": "fsdp"}, "strategy must be ddp"),
        ("incremental_sl", {"devices": 2, "num_nodes": 2}, "needs torchrun"),
        ("incremental_sl", {"strategy": "ddp"}, "need a number as devices"),
    ],
)
def test_what_cannot_run_distributed_says_so(setting, options, cause):
    with pytest.raises(UserError, match=cause):
        outcome(tiny(setting), "baseline", {"trainer_options": options})


def test_under_torchrun_a_method_for_one_process_says_so(monkeypatch):
    names = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    for name, value in (names | {"TORCHELASTIC_RUN_ID": "test"}).items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(UserError, match="started 2 processes, but ncm runs in 1"):
        tiny("incremental_sl").apply(make_method("ncm"))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_match_one():
    case = tiny("incremental_sl", **UNEVEN), "er"
    assert_close(outcome(*case, SGD, device="cuda"), outcome(*case, SGD | TWO, device="cuda"))
