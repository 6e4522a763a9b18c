import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

from sequoia_like import Config, Observations, Results, UserError, load_method
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.core.files import atomic_write
from sequoia_like.main import main
from sequoia_like.methods import make_method
from tests.support.data import images, tiny, write_idx_folder
from tests.support.spies import same_model, trained


@pytest.mark.plots
def test_a_run_directory_repeats_from_elsewhere_and_loads_without_its_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_idx_folder(tmp_path / "data", images())
    assert (
        main(
            [
                "--setting",
                "task_incremental_sl",
                "--method",
                "er",
                "--dataset",
                "data",
                "--nb_tasks",
                "2",
                "--output_dir",
                "a",
            ]
        )
        == 0
    )
    files = {
        str(path.relative_to("a"))
        for path in tmp_path.glob("a/**/*.*")
        for path in [path.relative_to(tmp_path)]
    }
    assert files - {".lock"} == {
        "confusion.npz",
        "run.json",
        "config.yaml",
        "metrics.csv",
        "results.json",
        "scores.png",
        "transfer_matrix.png",
        "checkpoints/000000.pt",
        "checkpoints/000001.pt",
    }
    assert json.loads((tmp_path / "a/run.json").read_text())["versions"]["torch"].startswith(
        torch.__version__[:4]
    )

    monkeypatch.chdir(tmp_path / "a")
    assert main(["--config", "config.yaml", "--output_dir", "../b"]) == 0
    shutil.rmtree(tmp_path / "data")
    method = load_method(".")
    assert same_model(method, load_method("../b")) and not method.training
    _, _, x, y = map(torch.tensor, images())
    right = method.get_actions(Observations(x / 255, y // 2), None).y_pred == y
    assert right.float().mean().item() == pytest.approx(Results.load(".").objective)


def test_a_policy_loads_with_its_action_bounds(tmp_path):
    method = trained(
        tiny("incremental_rl", dataset="Pendulum-v1"), "a2c+ewc", Config(output_dir=tmp_path)
    )
    observations = Observations(100 + torch.randn(5, 3))
    assert torch.equal(
        *(each.get_actions(observations, None).y_pred for each in (method, load_method(tmp_path)))
    )


def test_a_method_made_of_python_objects_is_passed_in(tmp_path, capsys):
    method = trained(
        tiny("incremental_sl"), config=Config(output_dir=tmp_path), encoder=nn.Linear(6, 3)
    )
    with pytest.raises(UserError, match="Python objects as encoder"):
        load_method(tmp_path)
    assert same_model(
        method, load_method(tmp_path, make_method("baseline", encoder=nn.Linear(6, 3)))
    )
    (tmp_path / "results.json").unlink()
    assert main(["resume", str(tmp_path)]) == 2 and "Config(resume=True)" in capsys.readouterr().err
    max(tmp_path.glob("checkpoints/*")).unlink()
    with pytest.warns(SequoiaWarning, match="not at the end of training"):
        load_method(tmp_path, method)


def test_resume_of_a_finished_run_prints_it_and_changes_nothing(tmp_path, capsys):
    results = trained(tiny("incremental_sl"), config=Config(output_dir=tmp_path)).results
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    assert main(["resume", str(tmp_path)]) == 0
    assert (
        capsys.readouterr().out == f"{results.summary()}\n\nResults and plots are in {tmp_path}\n"
    )
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*.*")}


def test_other_folders_and_later_formats_are_refused(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("mine")
    assert main(["--setting", "continual_sl", "--output_dir", str(tmp_path)]) == 2
    assert main(["resume", str(tmp_path)]) == 2
    (tmp_path / "run.json").write_text('{"format": 2}')
    assert main(["resume", str(tmp_path)]) == 2
    messages = capsys.readouterr().err.splitlines()
    assert all(map(str.__contains__, messages, ["not from a run", "holds no run", "newer release"]))
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_refused_run_does_not_block_its_directory(tmp_path):
    with pytest.raises(UserError):
        trained(tiny("incremental_sl"), config=Config(output_dir=tmp_path), gamma=0.5)
    assert np.isfinite(
        trained(tiny("incremental_sl"), config=Config(output_dir=tmp_path)).results.objective
    )


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_write(tmp_path / "file") as file:
        file.write(b"half")
        raise ZeroDivisionError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_study_in_place_of_a_run_points_to_one_of_its_runs(tmp_path):
    with pytest.raises(UserError, match=r"it has no run\.json\.$"):
        load_method(tmp_path)
    run = tmp_path / "incremental_sl/ncm/seed_0"
    trained(tiny("incremental_sl"), "ncm", Config(output_dir=run))
    with pytest.raises(UserError, match="It is a study") as refusal:
        load_method(tmp_path)
    assert str(refusal.value).endswith(f"one of its runs is {run}.")
