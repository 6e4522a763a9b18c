import json
import os
from pathlib import Path

import psutil
import pytest
import torch

from sequoia_like import Results, UserError
from sequoia_like.experiments import run_study
from sequoia_like.experiments.engines import local
from sequoia_like.experiments.engines.jobs import Demands, Job, Outcome
from sequoia_like.experiments.engines.placement import (
    GIB,
    Gpu,
    Placement,
    measuring,
    named_gpus,
    survey,
)
from sequoia_like.runs.progress import progress_bar
from tests.support.data import blobs
from tests.support.sharing import in_worker_with_gpu

SMALL = {"setting": "incremental_sl", "dataset": blobs(), "nb_tasks": 2, "batch_size": 8}
SMALL |= {"hidden": [8], "max_epochs": 1}
TENANT = "tests.support.sharing:Tenant"
FINISHED, STARVED = Outcome("finished"), Outcome("failed", is_out_of_memory=True)


def gpus(*free, total=None):
    return [Gpu(str(n), int(each * GIB), (total or each) * GIB) for n, each in enumerate(free)]


def jobs(count, **demands):
    kind = Demands(uses_gpu=True, **demands)
    return [Job(f"run {n}", {}, Path(), kind) for n in range(count)]


def seated(placement, runs):
    """The GPUs that each gets, or None if it waits."""
    given = (placement.place(job) for job in runs)
    return [each and each["CUDA_VISIBLE_DEVICES"] for each in given]


def test_runs_of_unknown_size_get_a_gpu_each():
    assert seated(Placement(gpus(16, 15.9, 8)), jobs(4)) == ["0", "1", "2", None]


def test_measured_runs_share_evenly_and_more_closely_once_one_has_finished():
    placement, runs = Placement(gpus(16, 16)), jobs(9)
    assert seated(placement, runs[:3]) == ["0", "1", None]
    placement.note_peak(runs[0], 2 * GIB)
    assert seated(placement, runs[2:7]) == ["0", "1", "0", "1", None]
    assert not placement.release(runs[0], FINISHED)
    assert seated(placement, runs[6:]) == ["0", "0", "1"]


def test_a_run_that_grows_keeps_others_out():
    placement, runs = Placement(gpus(16)), jobs(3)
    placement.place(runs[0])
    placement.note_peak(runs[0], GIB)
    assert seated(placement, runs[1:2]) == ["0"]
    placement.note_peak(runs[1], 3 * GIB)
    placement.note_peak(runs[0], 2 * GIB)
    assert seated(placement, runs[2:]) == [None]


@pytest.mark.parametrize(("peak", "seat"), [(1, "0"), (4, None)])
def test_one_new_kind_at_a_time_joins_a_gpu_that_is_half_free(peak, seat):
    placement, [first] = Placement(gpus(16)), jobs(1)
    placement.place(first)
    placement.note_peak(first, peak * GIB)
    assert seated(placement, jobs(1) + jobs(1)) == [seat, None]


def test_a_gpu_that_others_have_filled_is_used_only_if_there_is_no_better():
    assert seated(Placement(gpus(2, 0, 16, total=16)), jobs(2)) == ["2", None]
    assert seated(Placement(gpus(0, total=16)), jobs(2)) == ["0", None]


def test_a_named_gpu_is_kept_under_its_own_number():
    placement, named = Placement(gpus(16, 8)), jobs(2, named_gpus=(1,))
    assert [placement.place(job) for job in named] == [{}, None]
    assert seated(placement, jobs(2)) == ["0", None]
    assert named_gpus(named) == {1} and named_gpus(named + jobs(1)) is None


def test_ranks_have_their_gpus_to_themselves():
    placement, runs, singles = Placement(gpus(16, 16, 16)), jobs(2, processes=2), jobs(2)
    assert seated(placement, runs[:1]) == ["0,1"]
    for job in (runs[0], singles[0]):
        placement.note_peak(job, GIB)
    assert seated(placement, [runs[1], *singles]) == [None, "2", "2"]
    with pytest.raises(UserError, match="needs 4 GPUs, and there are 3"):
        placement.check(*jobs(1, processes=4))


@pytest.mark.parametrize(
    ("share", "seats"),
    [(0.1, 10 * ["0", "1"]), (0.4, 2 * ["0", "1"]), (1, ["0", "1"]), (2, ["0,1"])],
)
def test_gpus_per_run_takes_the_place_of_measuring(share, seats):
    placement, runs = Placement(gpus(7.7, 7.7), share), jobs(len(seats) + 1)
    placement.note_peak(runs[0], 100 * GIB)
    assert seated(placement, runs) == [*seats, None]


@pytest.mark.parametrize("share", [None, 0.1])
def test_a_run_without_memory_gets_ever_more_until_it_fails_alone(share):
    placement, [hungry], others, company = Placement(gpus(40), share), jobs(1), jobs(40), []
    for job in (hungry, others[0]):
        placement.note_peak(job, GIB)
    is_retried = True
    while is_retried and len(company) < 10:
        placement.place(hungry)
        sharing = [job for job in others if placement.place(job)]
        company.append(len(sharing))
        is_retried = placement.release(hungry, STARVED)
        for job in sharing:
            placement.release(job, Outcome("lost"))
    assert company == ([12, 11, 9, 5, 0] if share is None else [9, 8, 6, 2, 0])


def test_a_run_too_large_for_a_small_gpu_waits_for_the_large_one():
    placement, runs = Placement(gpus(80, 8)), jobs(2)
    assert seated(placement, runs) == ["0", "1"]
    assert placement.release(runs[1], STARVED) and seated(placement, runs[1:]) == [None]
    assert not placement.release(runs[0], STARVED) and seated(placement, runs[1:]) == ["0"]


def test_a_gpu_that_admits_one_process_is_not_shared_again():
    placement, runs = Placement(gpus(16), 0.25), jobs(3)
    assert seated(placement, runs) == 3 * ["0"]
    taken = Outcome("failed", "CUDA error: CUDA-capable device(s) is/are busy or unavailable")
    assert placement.release(runs[1], taken)
    assert not placement.release(runs[2], Outcome("failed", "another fault"))
    assert seated(placement, runs[1:2]) == [None]
    placement.release(runs[0], FINISHED)
    assert seated(placement, runs[1:2]) == ["0"] and not placement.release(runs[1], taken)


@pytest.mark.parametrize(
    ("listed", "names"),
    [(None, ["0", "1"]), ("3, 1,-1,2", ["3", "1"]), ("GPU-8a,GPU-f0", ["GPU-8a", "GPU-f0"])],
)
def test_gpus_are_named_as_the_environment_names_them(listed, names, monkeypatch):
    def memory(index):
        if index:
            raise RuntimeError("CUDA error: out of memory")
        return 5, 8

    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": listed} if listed else {})
    for name, fake in {"init": int, "device_count": lambda: 2, "mem_get_info": memory}.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    assert survey(None) == [Gpu(names[0], 5, 8), Gpu(names[1], 0, 0)]
    assert survey({1})[0].free == 0


@pytest.mark.parametrize(
    ("steps", "seconds", "outcome", "expected"),
    [(3, 0, STARVED, [2, 3]), (3, 60, STARVED, []), (1, 0, STARVED, []), (3, 60, FINISHED, [3])],
)
def test_a_peak_counts_only_after_some_training(steps, seconds, outcome, expected, monkeypatch):
    made, reports = [], []
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda gpu: len(made))

    def run():
        with progress_bar("", steps, wanted=False) as report:
            for step in range(steps):
                made.append(step)
                report(1, step)
        return outcome

    assert measuring(run, 0, seconds, reports.append) is outcome and reports == expected


@pytest.mark.parametrize(
    ("share", "cause"), [(0.5, "no effect unless device is cuda"), (1.5, "a whole number")]
)
def test_gpus_per_run_works_or_is_refused(share, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        run_study(methods=["er"], gpus_per_run=share, dry_run=True, output_dir=tmp_path, **SMALL)


@pytest.fixture
def notes(tmp_path, monkeypatch):
    """What each attempt was given, by its seed and its number."""
    (folder := tmp_path / "notes").mkdir()
    monkeypatch.setenv("NOTES", str(folder))
    monkeypatch.setattr(local, "cpu_count", lambda: 8)
    monkeypatch.setattr(local, "_SECONDS_TO_MEASURE", 0)
    return lambda: {path.name: json.loads(path.read_text()) for path in sorted(folder.iterdir())}


def describe(monkeypatch, *names):
    monkeypatch.setattr(local, "survey", lambda wanted: [Gpu(n, 8 * GIB, 8 * GIB) for n in names])
    monkeypatch.setattr(local, "_in_worker", in_worker_with_gpu)


def study(directory, method, **options):
    return run_study(methods=[method], output_dir=directory / "study", **SMALL, **options)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_workers_get_their_gpus_and_share_them_while_the_first_still_run(
    device, notes, tmp_path, monkeypatch
):
    describe(monkeypatch, "GPU-a", "GPU-b")
    done = study(tmp_path, TENANT, seeds=[0, 1, 2, 3], device=device, **{"tenant.meets": 4})
    assert [cell.state for cell in done.cells] == 4 * ["finished"]
    assert [each["visible"] for each in notes().values()] == 2 * ["GPU-a", "GPU-b"]
    assert {Results.load(cell.directory).config["device"] for cell in done.cells} == {"cuda"}
    assert list(done.report.to_dataframe().seeds) == [4]


@pytest.mark.slow
def test_a_run_that_lacks_memory_in_company_is_resumed(notes, tmp_path, monkeypatch, capsys):
    describe(monkeypatch, "0")
    tenant = {"tenant.meets": 2, "tenant.starves": 1}
    done = study(tmp_path, TENANT, seeds=[0, 1], device="cuda", **tenant)
    assert not done.failed and Results.load(done.cells[1].directory).resumed_at
    assert list(notes()) == ["0_0", "1_0", "1_1"]
    assert "seed 1 lacked room" in capsys.readouterr().err


@pytest.mark.slow
def test_one_at_a_time_each_has_a_new_worker_and_lack_of_memory_is_final(
    notes, tmp_path, monkeypatch
):
    describe(monkeypatch, "0", "1")
    options = {"device": "cuda", "parallel_runs": 1, "tenant.starves": 1}
    [failed] = study(tmp_path, TENANT, seeds=[0, 1], **options).failed
    assert failed.seed == 1 and "Lower --batch_size (now 8)" in failed.reason
    workers = {each["pid"] for each in notes().values()}
    assert len(workers) == 2 and not any(map(psutil.pid_exists, workers))


@pytest.mark.slow
def test_runs_on_the_cpu_pass_those_that_wait_for_a_gpu(notes, tmp_path, monkeypatch):
    describe(monkeypatch, "5")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    # The first on the GPU ends only when both on the CPU have begun.
    on_gpu = {"method": TENANT, "name": "gpu", "device": "cuda", "tenant.meets": 3}
    options = SMALL | {"seeds": [0, 1], "gpus_per_run": 1, "output_dir": tmp_path / "study"}
    assert not run_study(methods=[on_gpu, TENANT], **options).failed
    assert (notes()["1_0"]["visible"], notes()["1_1"]["visible"]) == (None, "5")


@pytest.mark.cuda
@pytest.mark.slow
def test_real_gpus_are_all_used_and_shared(notes, tmp_path):
    count = torch.cuda.device_count()
    seeds = list(range(min(count + 1, 8)))
    done = study(tmp_path, TENANT, seeds=seeds, device="cuda", **{"tenant.meets": len(seeds)})
    assert not done.failed
    assert len({each["visible"] for each in notes().values()}) == min(count, 8)
    assert {Results.load(cell.directory).config["device"] for cell in done.cells} == {"cuda"}


@pytest.mark.cuda
@pytest.mark.slow
def test_a_real_gpu_can_be_named(tmp_path):
    device = f"cuda:{torch.cuda.device_count() - 1}"
    [cell] = study(tmp_path, "er", seeds=[0], device=device).cells
    assert Results.load(cell.directory).config["device"] == device
