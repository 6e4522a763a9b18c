import csv
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.utilities import rank_zero_only
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sequoia_like import Config, Observations, Results, UserError
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.experiments import run_study
from sequoia_like.methods import make_method
from tests.support.crashes import Crash
from tests.support.data import tiny
from tests.support.spies import same_model, trained, with_fit
from tests.support.waiting import wait_for


def column(path, name):
    with path.open() as file:
        return {int(row["step"]): float(row[name]) for row in csv.DictReader(file) if row[name]}


def test_the_csv_log_has_one_step_axis_across_tasks(tmp_path):
    config = Config(output_dir=tmp_path, loggers=[CSVLogger(tmp_path, "own", 0)])
    results = trained(tiny("incremental_rl"), "a2c+ewc", config).results
    for path in (tmp_path / "metrics.csv", tmp_path / "own/version_0/metrics.csv"):
        assert column(path, "eval/task_1") == dict(
            zip(
                [0, 120, 240],
                [results.initial_scores[1], *results.transfer_matrix[:, 1]],
                strict=True,
            )
        )
        assert list(column(path, "train/a2c/critic/loss")) == [120, 240]
        assert list(column(path, "train/ewc/loss")) == [240]
        assert column(path, "results/objective") == {240: results.objective}


def crashed_and_resumed(tmp_path, **config):
    """Twelve updates for each task. It stops after update 20, and goes on from step 15."""
    method = make_method("er+tests.support.crashes:Stop", max_epochs=2)
    config |= {"output_dir": tmp_path, "checkpoint_every": 15}
    method.strategies[-1].at = 20
    with pytest.raises(Crash):
        tiny("incremental_sl").apply(method, Config(**config))
    method.strategies[-1].at = None
    return tiny("incremental_sl").apply(method, Config(**config, resume=True))


@pytest.mark.plots
def test_tensorboard_shows_one_unbroken_run(tmp_path):
    results = crashed_and_resumed(tmp_path, tensorboard=True)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/er/loss")] == [6, 12, 18, 24]
    assert events.Scalars("results/objective")[0].value == pytest.approx(results.objective)
    assert set(events.Tags()["images"]) == {"plots/scores", "plots/transfer_matrix"}
    assert (
        b"buffer_size: 200" in events.Tensors("config/text_summary")[0].tensor_proto.string_val[0]
    )


def test_a_run_logs_whatever_slurm_task_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 3)
    trained(tiny("incremental_sl"), config=Config(loggers=CSVLogger(tmp_path, "own", 0)))
    assert column(tmp_path / "own/version_0/metrics.csv", "eval/mean")


def test_a_method_can_log_values_and_images(tmp_path):
    def fit(train_env, valid_env):
        list(train_env)
        train_env.log({"mine": torch.tensor(0.5)})
        train_env.log_image("sample", torch.rand(1, 4, 6))

    tiny("incremental_sl").apply(with_fit(fit), Config(output_dir=tmp_path, tensorboard=True))
    assert column(tmp_path / "metrics.csv", "mine") == {6: 0.5, 12: 0.5}
    pictures = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Images("sample")
    assert [(picture.step, picture.height, picture.width) for picture in pictures] == [
        (6, 4, 6),
        (12, 4, 6),
    ]


@pytest.fixture
def unused_server():
    """Some versions of wandb call their server even offline. This one stands in for it."""
    requests = []

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.path)
            self.send_error(400)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
    assert not requests


@pytest.fixture
def offline_wandb(tmp_path_factory, monkeypatch, unused_server):
    home = tmp_path_factory.mktemp("wandb")
    settings = {
        "MODE": "offline",
        "BASE_URL": unused_server,
        "ERROR_REPORTING": "false",
        "SILENT": "true",
        "CONSOLE": "off",
        "_DISABLE_STATS": "true",
        "_DISABLE_META": "true",
    }
    for name, value in (
        settings | dict.fromkeys(["CONFIG_DIR", "CACHE_DIR", "DATA_DIR"], str(home))
    ).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    import wandb

    yield
    wandb.teardown()


@pytest.mark.plots
def test_a_resumed_run_continues_the_same_wandb_run(tmp_path, offline_wandb):
    results = crashed_and_resumed(tmp_path, wandb=True, wandb_project="trial")
    run_id = json.loads((tmp_path / "run.json").read_text())["id"]
    files = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{run_id}.wandb"}
    texts = (b"trial", b"buffer_size", b"train/er/loss", b"results/forgetting")
    # An older wandb may still be writing when `finish` has returned.
    wait_for(lambda: all(text in files[-1].read_bytes() for text in texts))
    (table,) = files[-1].parent.glob("files/media/table/transfer_matrix*")
    assert [
        row[1:] for row in json.loads(table.read_text())["data"]
    ] == results.transfer_matrix.tolist()
    assert len(list(files[-1].parent.glob("files/media/images/plots/*.png"))) == 2


def wandb_run_of(directory):
    """What Weights & Biases holds of a study's first run, while that is under way."""
    import wandb

    seen = {}

    def look(method, observations):
        names = ("name", "group", "project", "id", "job_type", "dir")
        seen.update({name: getattr(wandb.run, name) for name in names})
        return {}

    options = {"setting": "traditional_sl", "max_steps": 1, "probes": [look], "wandb": True}
    methods = [{"method": "er", "name": "Replay"}]
    assert not run_study(methods=methods, seeds=3, cell=0, output_dir=directory, **options).failed
    return seen


def test_a_studys_wandb_runs_are_named_and_grouped(tmp_path, offline_wandb):
    run = wandb_run_of(tmp_path)
    assert (run["name"], run["group"]) == ("traditional_sl/Replay/seed_3", "traditional_sl/Replay")


def test_wandbs_own_variables_are_honoured(tmp_path, offline_wandb, monkeypatch):
    variables = {"NAME": "a", "RUN_GROUP": "b", "PROJECT": "c", "JOB_TYPE": "d", "RUN_ID": "e"}
    for name, value in (variables | {"DIR": str(tmp_path)}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    with pytest.warns(SequoiaWarning, match="WANDB_RUN_ID is not used"):
        run = wandb_run_of(tmp_path / "study")
    assert [run[name] for name in ("name", "group", "project", "job_type")] == [*"abcd"]
    assert run["id"] != "e" and run["dir"].startswith(str(tmp_path / "wandb"))
    config = Config(output_dir=tmp_path / "alone", wandb=True)
    trained(tiny("traditional_sl"), config=config, max_steps=1)
    assert len(list(tmp_path.glob("wandb/offline-run-*/run-e.wandb"))) == 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize("action", ["log_hyperparams", "log_metrics", "save", "finalize"])
def test_a_logger_that_fails_loses_no_result_and_changes_none(tmp_path, action):
    def fail(*arguments):
        random.random(), torch.rand(1)
        raise ConnectionError("gone")

    logger, options = CSVLogger(tmp_path, "own"), {"encoder": torch.nn.Dropout()}
    setattr(logger, action, fail)
    with pytest.warns(SequoiaWarning, match="CSVLogger failed.*gone") as caught:
        method = trained(
            tiny("incremental_sl"), config=Config(output_dir=tmp_path, loggers=logger), **options
        )
    assert sum(issubclass(warning.category, SequoiaWarning) for warning in caught) == 1
    assert same_model(method, trained(tiny("incremental_sl"), **options))
    assert Results.load(tmp_path).objective == method.results.objective


def weight_norm(method):
    return method.model.encoder[1].weight.norm()


def test_probes_reach_the_results_and_the_log_and_leave_training_alone(tmp_path):
    def noisy(method):
        return {"logit": method.predict(Observations(torch.randn(1, 6))).distribution.logits.max()}

    method = trained(
        tiny("incremental_sl"),
        config=Config(output_dir=tmp_path, probes=[weight_norm, noisy]),
        max_epochs=1,
    )
    probes = Results.load(tmp_path).probes
    assert [(entry["step"], len(entry)) for entry in probes] == [(0, 3), (6, 3), (12, 3)]
    assert (
        probes[-1]["weight_norm"]
        == weight_norm(method)
        == column(tmp_path / "metrics.csv", "probe/weight_norm")[12]
    )
    assert same_model(method, trained(tiny("incremental_sl"), max_epochs=1))


def test_a_probe_that_changes_the_method_is_refused():
    def updates_batch_norm(method):
        return method.model.encoder(torch.randn(4, 6)).sum()

    with pytest.raises(UserError, match="probe changed"):
        trained(
            tiny("incremental_sl"),
            config=Config(probes=updates_batch_norm),
            encoder=torch.nn.BatchNorm1d(6),
        )


@pytest.mark.parametrize(
    "options", [{"wandb": True}, {"tensorboard": True}, {"resume": True}, {"wandb_project": "x"}]
)
def test_options_that_need_another_are_refused(options):
    with pytest.raises(UserError, match="has no effect without"):
        Config(**options)
