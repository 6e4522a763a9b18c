"""Programs of torch.export."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from sequoia_like import load_model
from sequoia_like.experiments import make_experiment
from sequoia_like.main import main
from tests.support.data import images, lines
from tests.support.own_files import run, write_flowers
from tests.support.pairs import tiny_run, write_images

pytestmark = pytest.mark.slow
ONLY_TORCH = """
import json, sys
sys.modules.update(dict.fromkeys(["sequoia_like", "gymnasium", "pytorch_lightning", "torchvision"]))
import torch
files = {"about.json": ""}
program = torch.export.load("model.pt2", extra_files=files).module()
labels = json.loads(files["about.json"])["labels"]
print(json.dumps([labels[n] for n in program(torch.load("x.pt"))["prediction"]]))
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(*flags):
    assert main(["export", "run", "model.pt2", *flags]) == 0
    files = {"about.json": ""}
    return torch.export.load("model.pt2", extra_files=files).module(), json.loads(
        files["about.json"]
    )


def test_it_runs_without_this_package_on_pictures_of_any_size():
    x, y, x_test, y_test = images(channels=3)
    data = x, np.array(list("abcd"))[y], x_test, np.array(list("abcd"))[y_test]
    run("run", data, encoder="slim_resnet18", normalize="cifar10", max_epochs=2)
    exported()
    torch.save(larger := torch.from_numpy(images(side=13, channels=3)[0]), "x.pt")
    printed = subprocess.run([sys.executable, "-c", ONLY_TORCH], capture_output=True, text=True)
    assert json.loads(printed.stdout or "0") == load_model("run").predict(larger).tolist(), printed


@pytest.mark.parametrize(
    ("method", "setting"),
    [
        *(
            (f"baseline+{name}", "incremental_sl")
            for name in ["icarl", "bic", "lucir", "der_expand"]
        ),
        *(
            (f"baseline+{name}", "incremental_sl")
            for name in ["foster", "scr", "slca", "olora", "l2p"]
        ),
        *((f"baseline+{name}", "incremental_sl") for name in ("dualprompt", "coda_prompt")),
        *((name, "incremental_sl") for name in ("ncm", "ranpac", "fecam", "aper")),
        *((f"baseline+{name}", "task_incremental_sl") for name in ["ewc", "hat", "pnn", "packnet"]),
        ("slda", "task_incremental_sl"),
    ],
)
def test_each_kind_of_method_gives_the_same_answers(method, setting):
    write_images()
    make_experiment(**tiny_run(method, setting), output_dir="run").run()
    task, x = 1 if "task" in setting else None, images(side=3)[0]
    outputs = exported(*["--task", "1"] * bool(task))[0](torch.from_numpy(x))
    model = load_model("run")
    np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(x, task), atol=1e-5)
    assert outputs["prediction"].tolist() == model.predict(x, task).tolist()


def test_a_table_is_given_as_numbers_and_the_places_of_categories():
    run("run", write_flowers(Path("data"), [0, 1, 2, 3]), target="kind")
    (program, about), frame = exported(), pd.read_csv("data/test.csv")
    assert about["columns"] == {"size": [], "soil": ["7", "clay", "sand"], "time": []}
    coded = frame.assign(soil=frame.soil.map(about["columns"]["soil"].index))[[*about["columns"]]]
    shares = program(torch.tensor(coded.to_numpy()))["probabilities"]
    np.testing.assert_allclose(shares, load_model("run").predict_proba(frame), atol=1e-5)


def test_regression_is_in_the_targets_units():
    run("run", data := lines(), "baseline")
    predicted = exported()[0](torch.tensor(data[2]).float())["prediction"]
    np.testing.assert_allclose(predicted[:, 0], load_model("run").predict(data[2]), 1e-5)


@pytest.mark.parametrize(
    ("method", "setting", "options", "message"),
    [
        ("baseline", "incremental_sl", {"multihead": True}, "task_inference picks a head"),
        ("baseline", "task_incremental_sl", {}, "give task"),
        ("random", "incremental_sl", {}, "random cannot be exported"),
        ("a2c", "incremental_rl", {}, "An agent cannot be exported"),
    ],
)
def test_what_cannot_be_exported_says_why(capsys, method, setting, options, message):
    write_images()
    make_experiment(**tiny_run(method, setting) | options, output_dir="run").run()
    assert main(["export", "run", "model.pt2"]) == 2 and message in capsys.readouterr().err
    assert not Path("model.pt2").exists()
