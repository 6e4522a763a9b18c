"""Programs and files that were written for a release keep working."""

import functools
import json
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from sequoia_like import Observations, Results, __version__, extend_run, load_method, load_model
from sequoia_like.experiments import Report, make_experiment, resume
from sequoia_like.main import main
from tests.support.data import images
from tests.support.pairs import checkpoints
from tests.support.stored_names import undeclared
from tests.support.storing import FIRST_RUNS, STORED, answers, runs_of, unpack_release
from tests.support.surface import PINNED, documented, surface

VERSIONS = sorted({__version__, *(p.name.removesuffix(".tar.xz") for p in STORED.glob("*.xz"))})
# Other libraries or another CPU round differently.
pytestmark = pytest.mark.filterwarnings("ignore:.*(other versions|did not return to its saved)")


def test_the_reference_lists_what_the_packages_export():
    for module, names in documented().items():
        assert sorted(names) == sorted(import_module(module).__all__)


@pytest.mark.plots
def test_names_and_flags_are_as_pinned():
    pinned, now = set(PINNED.read_text("utf-8").splitlines()), set(surface())
    assert not pinned - now, "Programs rely on these."
    assert not now - pinned, "If these are meant to be public: python -m tests.support.surface"


@pytest.mark.parametrize("version", VERSIONS)
def test_each_new_option_and_saved_name_says_what_it_is_when_absent(version):
    assert not undeclared((STORED / f"{version}.names.txt").read_text("utf-8"))


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return functools.cache(lambda version: unpack_release(version, tmp_path_factory.mktemp("old")))


@pytest.mark.mostly_slow
@pytest.mark.filterwarnings("ignore:.*needs the statistics of training")
@pytest.mark.parametrize(("version", "method"), [(v, m) for v in VERSIONS for m in runs_of(v)])
def test_a_stored_run_loads_and_resumes(version, method, unpacked, monkeypatch):
    monkeypatch.chdir(unpacked(version))
    directory, expected = Path("runs", method), json.loads(Path("expected.json").read_bytes())
    with pytest.warns(match="not at the end of training"):
        assert answers(directory) == pytest.approx(expected[method]["answers"], abs=1e-4)
    again = make_experiment(config=directory / "config.yaml", output_dir="again")
    assert again.method.name == method

    results, whole = resume(directory), expected[method]["results"]
    assert results.resumed_at[0]["step"] > 0
    assert results.transfer_matrix[0].tolist() == whole["transfer_matrix"][0]
    np.testing.assert_allclose(results.transfer_matrix, whole["transfer_matrix"], 0.02)
    if results.objective_name == "accuracy":
        sizes = [task["scored_samples"] for task in results.tasks]
        assert results.pooled_last == pytest.approx(
            np.average(results.transfer_matrix[-1], weights=sizes)
        )
        assert len(results.pooled["accuracy"]) == len(results.transfer_matrix)
        assert results.pooled_average is not None
    assert results.statistics.get("updates") == whole["statistics"].get("updates")


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_a_stored_extension_resumes_and_its_parent_is_extended_again(
    version, unpacked, monkeypatch
):
    monkeypatch.chdir(unpacked(version))
    whole = json.loads(Path("extended.json").read_bytes())
    for results in (resume("extended"), extend_run("parent", "more.npz", "once_more")):
        np.testing.assert_allclose(
            results.transfer_matrix, np.array(whole["transfer_matrix"], float), 0.02
        )
    assert load_model("extended").labels == list(range(6))
    assert load_model("parent", after_task=0).view.nb_tasks == 2


@pytest.mark.mostly_slow
@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_study_and_sweep_open_and_resume(version, unpacked, monkeypatch, capsys):
    monkeypatch.chdir(unpacked(version))
    path = Path("study/incremental_sl/er/seed_0/results.json")
    stored, loaded = json.loads(path.read_bytes()), Results.load(path).to_dict()
    assert loaded["metrics"]["pooled_last"] is not None
    loaded["metrics"] = {name: loaded["metrics"][name] for name in stored["metrics"]}
    assert {key: loaded[key] for key in stored} == stored
    assert "1 of 2" in Report.load("study").summary()
    best = make_experiment(config="sweep/best.yaml").run()
    assert main(["resume", "study"]) == main(["resume", "sweep"]) == 0
    assert len(Report.load("study").results) == 4
    again = make_experiment(config="sweep/best.yaml").run()
    assert again.config == best.config | {"tuning_trials": 2}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "method", [*FIRST_RUNS["incremental_sl"], "baseline+hat", "ppo+clone", "sac"]
)
def test_a_run_from_before_extensions_predicts_and_is_extended(method, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_release("0.1.0", tmp_path))
    directory, whole = Path("runs", method), json.loads(Path("expected.json").read_bytes())
    # Its last checkpoint was not stored, so the one before it stands in.
    checkpoint = torch.load(path := checkpoints(directory)[-1])
    results = whole[method]["results"] | {"format": 1}
    checkpoint["scores"]["rows"] += checkpoint["scores"]["rows"][-1:]
    checkpoint["scores"] |= {"fits": 2, "row_steps": results["row_steps"]}
    checkpoint["method"] |= {"fitting": None} if "fitting" in checkpoint["method"] else {}
    torch.save(checkpoint, path)
    (directory / "results.json").write_text(json.dumps(results))

    if results["objective_name"] != "accuracy":
        environment = results["config"]["dataset"]
        env = gym.make(environment)
        assert load_model(directory).act(env.reset()[0], task=1) in env.action_space
        assert np.isfinite(extend_run(directory, environment, "next").transfer_matrix[2]).all()
        return
    x, task = np.load("images.npz")["x_test"], 1 if "hat" in method else None
    labels = None if task is None else torch.full((len(x),), task)
    own = load_method(directory)
    direct = own.get_actions(
        Observations(torch.tensor(x / 255).float(), labels), own.setting.action_space
    )
    assert load_model(directory).predict(x, task).tolist() == direct.y_pred.tolist()
    x, y, x_test, y_test = images(side=3, classes=2)
    new, data = (x, y + 4, x_test, y_test + 4), np.load("images.npz")
    hits = (
        load_model(directory).predict(data["x_test"], task and data["y_test"] // 2)
        == data["y_test"]
    )
    results["transfer_matrix"][-1] = scores = hits.reshape(2, -1).mean(1).tolist()
    (directory / "results.json").write_text(json.dumps(results))
    extended = extend_run(directory, new, "next", keep_checkpoints="tasks")
    assert np.isfinite(extended.transfer_matrix[2]).all() and extended.labels == list(range(6))
    assert load_model("next", after_task=1).labels == [0, 1, 2, 3]

    # As if the file had been overwritten with as many other samples.
    results["transfer_matrix"][-1][0] = abs(scores[0] - 0.3)
    (directory / "results.json").write_text(json.dumps(results))
    with pytest.warns(match="Task 0 is not scored"):
        assert np.isnan(extend_run(directory, new, "other").transfer_matrix[2, 0])
