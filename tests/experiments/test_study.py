import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from sequoia_like import Method, Results, UserError
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.experiments import make_experiment, run_study
from sequoia_like.experiments.flags import open_flags
from sequoia_like.experiments.studies.grid import folder_name
from sequoia_like.main import main
from tests.support.data import blobs, lines
from tests.support.pairs import undo_the_end
from tests.support.waiting import wait_for

MISHAP = "tests.support.crashes:Mishap"
SMALL = {"dataset": blobs(), "nb_tasks": 2, "batch_size": 8, "hidden": [8], "max_epochs": 1}
DIGITS = "--setting incremental_sl --nb_tasks 2 --hidden 8 --max_steps 6"
NPZ_KEYS = ("x_train", "y_train", "x_test", "y_test")
ROOT = Path(__file__).parents[2]


def alone(**options):
    return make_experiment(threads=1, **options).run().transfer_matrix


def matrix(cell):
    return Results.load(cell.directory).transfer_matrix


def config_of(directory, cell, **options):
    [done] = run_study(output_dir=directory, seeds=0, cell=cell, **options).cells
    return Results.load(done.directory).config


@pytest.mark.slow
def test_the_grid_gives_the_numbers_of_single_runs_and_then_only_what_was_added(tmp_path):
    class First(Method):
        def fit(self, train_env, valid_env):
            print("A method's own output stays out of the way.")

        def get_actions(self, observations, action_space):
            return torch.zeros(observations.batch_size, dtype=torch.long)

    shared = SMALL | {"settings": ["incremental_sl", "task_incremental_sl"], "output_dir": tmp_path}
    methods = [First, "a2c", {"method": "er", "name": "ER/5\xa0%", "er": {"buffer_size": 5}}]
    first = run_study(methods=methods, seeds=[3], **shared)
    assert [(c.method, c.state) for c in first.cells] == 2 * [
        ("first", "finished"),
        ("a2c", "skipped"),
        ("ER/5\xa0%", "finished"),
    ]
    assert "does not apply" in first.skipped[0].reason and not first.failed
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*/*/*")}

    second = run_study(methods=[*methods, "baseline"], seeds=[3, 1], parallel_runs=1, **shared)
    assert {path: path.stat().st_mtime_ns for path in written} == written
    for cell in (cell for cell in second.cells if cell.method == "ER/5\xa0%"):
        own = {"setting": cell.problem, "seed": cell.seed, "er": {"buffer_size": 5}}
        assert np.array_equal(matrix(cell), alone(method="er", **SMALL, **own))
    table = second.report.to_dataframe()
    assert len(table) == 6 and set(table.seeds) == {2}
    assert set(table[table.method == "first"].objective) == {0.25}
    assert all((tmp_path / f"report.{kind}").exists() for kind in ("html", "csv", "md", "tex"))


@pytest.mark.slow
def test_failed_and_killed_runs_are_recorded_and_later_resumed(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MISHAPS", str(tmp_path))
    for order in ("0.kill", "1.raise"):
        (tmp_path / order).touch()
    folder = tmp_path / "study"
    flags = f"study {DIGITS} --methods er+{MISHAP} --seeds 0 1 2 --parallel_runs 1"
    assert main([*shlex.split(flags), "--output_dir", str(folder)]) == 1
    printed = capsys.readouterr().out
    assert "killed by signal 9" in printed and "as ordered" in printed and "1 of 3" in printed
    assert "killed by signal 9" in (folder / "report.html").read_text("utf-8")

    assert main(["resume", str(folder)]) == 0
    assert "Left out" not in capsys.readouterr().out
    for seed in (0, 1):
        [run] = folder.glob(f"*/*/seed_{seed}")
        results = Results.load(run)
        small = {"nb_tasks": 2, "hidden": [8], "max_steps": 6, "seed": seed}
        expected = alone(setting="incremental_sl", method="er", **small)
        assert results.resumed_at and np.array_equal(results.transfer_matrix, expected)


@pytest.mark.slow
@pytest.mark.parametrize("is_of_release_0_1_0", [False, True])
def test_resume_finishes_what_every_command_asked_for(
    is_of_release_0_1_0, tmp_path, monkeypatch, capsys
):
    study = tmp_path / "study"

    def ask(flags, cell):
        common = f"study --nb_tasks 2 --hidden 8 --output_dir {study}"
        assert main([*common.split(), *flags.split(), "--cell", str(cell)]) == 0
        record = json.loads((study / "study.json").read_text())
        # Only now, since cell refuses it.
        record["options"]["parallel_runs"] = 1
        if is_of_release_0_1_0:
            del record["pairs"]
        (study / "study.json").write_text(json.dumps(record))

    (tmp_path / "elsewhere").mkdir()
    np.savez(tmp_path / "elsewhere/data.npz", **dict(zip(NPZ_KEYS, blobs(), strict=True)))
    monkeypatch.chdir(tmp_path / "elsewhere")
    own_data = "--setting task_incremental_sl --dataset data.npz"
    ask(f"{own_data} --methods ewc baseline --max_steps 2 --seeds 0 1", cell=0)
    monkeypatch.chdir(tmp_path)
    ask("--setting incremental_sl --methods er --max_steps 3 --seeds 0 1 2", cell=0)
    ask("--setting incremental_sl --methods er --max_steps 3 --seeds 3 4", cell=1)
    whole = Results.load(study / "incremental_sl/er/seed_0").transfer_matrix
    undo_the_end(study / "incremental_sl/er/seed_0")
    capsys.readouterr()

    # No run of that baseline began, so release 0.1.0 left no trace of its options.
    assert main(["resume", str(study)]) == int(is_of_release_0_1_0)
    assert ("options were not recorded" in capsys.readouterr().out) == is_of_release_0_1_0
    runs = {
        path.parent.relative_to(study).as_posix(): Results.load(path)
        for path in study.rglob("results.json")
    }
    methods = ["ewc"] if is_of_release_0_1_0 else ["ewc", "baseline"]
    assert {name: (run.seed, run.config["max_steps"]) for name, run in runs.items()} == {
        **{f"incremental_sl/er/seed_{seed}": (seed, 3) for seed in range(5)},
        **{f"task_incremental_sl/{m}/seed_{seed}": (seed, 2) for m in methods for seed in (0, 1)},
    }
    first = runs["incremental_sl/er/seed_0"]
    assert first.resumed_at and np.array_equal(first.transfer_matrix, whole)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopping_a_study_saves_its_run_and_leaves_no_worker(number, status, tmp_path):
    (tmp_path / "0.slow").touch()
    slow = tmp_path / "slow"
    flags = f"study --setting traditional_sl --methods {MISHAP} --seeds 0 --output_dir"
    command = [sys.executable, "-m", "sequoia_like.main", *flags.split(), tmp_path / "study"]
    environment = os.environ | {"MISHAPS": str(tmp_path)}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=-1, text=True) as study:
        wait_for(lambda: (slow.exists() and slow.read_text()) or study.poll() is not None)
        worker = psutil.Process(int(slow.read_text()))
        study.send_signal(number)
        # The worker holds this pipe too, until it has gone.
        assert "Traceback" not in study.stderr.read() and study.wait() == status
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE
    [checkpoint] = tmp_path.glob("study/*/*/seed_0/checkpoints/*.pt")
    assert torch.load(checkpoint, weights_only=True)["step"] >= 8


def test_an_array_runs_one_cell_each_and_the_last_reports(tmp_path):
    study = SMALL | {"setting": "incremental_sl", "methods": ["ppo", "er"], "seeds": [5, 6]}
    listed = run_study(output_dir=tmp_path / "s", dry_run=True, **study).cells
    assert [(c.method, c.seed) for c in listed] == [("ppo", 5), ("er", 5), ("ppo", 6), ("er", 6)]
    assert not (tmp_path / "s").exists()
    for number, state in ((3, "finished"), (0, "skipped"), (1, "finished")):
        results = run_study(output_dir=tmp_path, cell=number, **study)
        assert [(cell.number, cell.state) for cell in results.cells] == [(number, state)]
        assert (tmp_path / "report.html").exists() == (number == 1)
    with pytest.raises(UserError, match="they are 0 to 3"):
        run_study(output_dir=tmp_path, cell=4, **study)


def test_a_shared_option_goes_to_the_runs_that_use_it(tmp_path):
    study = SMALL | {
        "settings": ["continual_sl", "incremental_sl"],
        "methods": ["ncm", "ewc"],
        "ewc.consolidate_every": 3,
    }
    assert config_of(tmp_path, 1, **study)["ewc"]["consolidate_every"] == 3
    assert "consolidate_every" not in config_of(tmp_path, 3, **study)["ewc"]
    assert "max_epochs" not in config_of(tmp_path, 2, **study)


def test_a_tuned_config_gives_its_method_and_not_its_problem(tmp_path):
    tuned = tmp_path / "best.yaml"
    tuned.write_text(
        "setting: incremental_sl\nmethod: er\nnb_tasks: 4\nseed: 9\nevaluate_on: validation\n"
        "batch_size: 4\nlearning_rate: 0.02\ner: {buffer_size: 7}\n"
    )
    study = SMALL | {"setting": "incremental_sl", "methods": [tuned, "baseline"]}
    with pytest.warns(SequoiaWarning) as caught:
        own, other = (config_of(tmp_path, cell, learning_rate=0.5, **study) for cell in (0, 1))
    assert {str(each.message) for each in caught if each.category is SequoiaWarning} == {
        "The config of er is for nb_tasks 4, and is run with 2.",
        "er runs with its own batch_size 4, and not with the study's 8.",
        "er runs with its own learning_rate 0.02, and not with the study's 0.5.",
    }
    assert (own["learning_rate"], own["er"]["buffer_size"], own["batch_size"]) == (0.02, 7, 4)
    assert (own["nb_tasks"], own["seed"], own["evaluate_on"]) == (2, 0, "test")
    assert (other["learning_rate"], other["batch_size"]) == (0.5, 8)


def test_pairs_that_the_data_rules_out_are_skipped(tmp_path):
    def states(**study):
        return [c.state for c in run_study(output_dir=tmp_path, dry_run=True, **study).cells[:2]]

    regression = {"setting": "incremental_sl", "dataset": lines(), "methods": ["er_ace", "er"]}
    pendulum = {"setting": "continual_rl", "dataset": "Pendulum-v1", "methods": ["dqn", "sac"]}
    assert states(**regression) == states(**pendulum) == ["skipped", "waiting"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lerning_rate": 1}, "Did you mean 'learning_rate'"),
        ({"backbone": "mlp"}, "Did you mean 'encoder'"),
        ({"ewc": {"coefficient": 1}}, "No run of the study uses ewc.coefficient"),
        ({"task_inference": "last"}, "task_inference has no effect without multihead"),
        ({"methods": [{"method": "er", "max_epochs": 2}]}, "er has its own value"),
        ({"methods": [{"method": "er", "gamma": 0.5}]}, "No run of er uses gamma"),
        ({"methods": [{"method": "er", "nb_tasks": 1}]}, "belongs to the whole study"),
        ({"methods": ["er", "er"]}, "listed twice"),
        ({"methods": ["ewcc"]}, "Did you mean 'ewc'"),
        ({"methods": ["ppo"]}, "No method applies"),
        ({"methods": []}, "Choose the methods"),
        ({"seeds": [1, 1]}, "each seed once"),
        ({"learning_rate": -1}, "baseline on incremental_sl: learning_rate must be"),
        ({"ray_address": "auto"}, "no effect without the engine ray"),
        ({"threads": 2, "cpus_per_run": 1}, "more than cpus_per_run"),
        ({"output_dir": None}, "output_dir is needed"),
    ],
)
def test_mistakes_are_refused_before_any_run(options, cause, tmp_path):
    study = SMALL | {"setting": "incremental_sl", "methods": ["baseline", "er"]}
    with pytest.raises(UserError, match=cause):
        run_study(**study | {"output_dir": tmp_path / "s", "dry_run": True} | options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"max_epochs": 2}, "max_epochs was 1"), ({"dataset": blobs(seed=1)}, "data has changed")],
)
def test_finished_runs_are_not_passed_off_as_those_of_other_options(change, cause, tmp_path):
    study = SMALL | {
        "setting": "incremental_sl",
        "methods": "er",
        "output_dir": tmp_path,
        "cell": 0,
    }
    run_study(seeds=[4], **study)
    for seeds in ([4], [0]):
        with pytest.raises(UserError, match=cause):
            run_study(seeds=seeds, **study | change)


def test_flags_prevail_over_the_file(tmp_path):
    file = tmp_path / "study.yaml"
    file.write_text(
        "settings: [traditional_sl]\nmethods: [er]\nmax_steps: 1\n"
        "er: {buffer_size: 9, fill: task_end}"
    )
    flags = f"{file} --setting incremental_sl --er.buffer_size=5 --cell 0 --output_dir {tmp_path}"
    assert main(["study", *flags.split()]) == 0
    stored = Results.load(tmp_path / "incremental_sl/er/seed_0").config["er"]
    assert (stored["buffer_size"], stored["fill"]) == (5, "task_end")


def test_open_flags():
    assert open_flags(shlex.split("a.yaml --x -1e-3 2 --on --m er '{k: 1}' --y=3")) == {
        "config": "a.yaml",
        "x": ["-1e-3", "2"],
        "on": True,
        "m": ["er", {"k": 1}],
        "y": "3",
    }


def test_any_name_gets_a_folder_of_its_own_within_the_study():
    names = ["er", "ER", "..", "../er", "a/b", "a_b", "é", "x" * 300, "x" * 301]
    folders = [folder_name(name) for name in names]
    assert len({folder.casefold() for folder in folders}) == len(names)
    assert all(Path(f).name == f and f[0] != "." and len(f) < 100 for f in folders)


def test_methods_that_ran_on_different_data_share_no_table(tmp_path):
    study = SMALL | {"setting": "incremental_sl", "seeds": 0, "cell": 0, "output_dir": tmp_path}
    run_study(methods="er", **study)
    with pytest.raises(UserError, match="different data"):
        run_study(methods="baseline", **study | {"dataset": blobs(seed=1)})


def test_a_configs_preset_yields_to_the_studys_flags(tmp_path):
    tuned = tmp_path / "best.yaml"
    tuned.write_text("preset: split_mnist_class\ndataset: digits\nmethod: baseline\nhidden: [8]")
    study = {"setting": "incremental_sl", "val_fraction": 0, "max_steps": 2, "hidden": 8}
    config = config_of(tmp_path, 0, methods=[tuned, {"method": "ppo", "gamma": 0.9}], **study)
    assert (config["max_steps"], config["batch_size"]) == (2, 128)


@pytest.mark.slow
def test_a_script_with_its_own_strategy_needs_no_guard(tmp_path):
    (tmp_path / "script.py").write_text("""
from __future__ import annotations
from sequoia_like import register_strategy
from sequoia_like.core.options import Count
from sequoia_like.experiments import run_study
from sequoia_like.methods import Strategy

@register_strategy
class Mine(Strategy):
    class HParams:
        size: Count = 1

    def statistics(self):
        return {"buffer_bytes": self.hparams.size}

options = {"setting": "traditional_sl", "max_steps": 1, "seeds": [0], "mine": {"size": 7}}
study = run_study(methods=["mine"], output_dir="out", **options)
print(study.report.to_dataframe().buffer_bytes[0])
""")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == b"7.0", done.stderr.decode()
