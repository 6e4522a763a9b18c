"""What release 0.1.0 stored goes on after options and state have been added."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from sequoia_like import (
    AS_CONFIGURED,
    Config,
    Results,
    UserError,
    load_method,
    register_method,
    register_strategy,
)
from sequoia_like.core import formats
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.core.search import tunable
from sequoia_like.core.state import Stateful
from sequoia_like.experiments import Report, make_experiment, resume, run_study
from sequoia_like.experiments.engines import choice
from sequoia_like.experiments.studies import study
from sequoia_like.main import main
from sequoia_like.methods import BaselineMethod, Strategy, make_method
from sequoia_like.methods.strategies.regularisation.ewc import EWC
from sequoia_like.methods.strategies.replay.er import ER
from tests.support.data import tiny
from tests.support.pairs import checkpoints, undo_the_end
from tests.support.stored_names import undeclared
from tests.support.storing import STORED, unpack_release

pytestmark = pytest.mark.filterwarnings("ignore:.*other versions")


class HereEngine(study._InProcess):
    """A worker would not see what a test has added."""

    def run(self, jobs):
        for job in jobs:
            self.submit(job)
            yield self.next_outcome()


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_release("0.1.0", tmp_path))
    monkeypatch.setattr(choice, "LocalEngine", HereEngine)


def add_trial_names(monkeypatch, strategy, declared=True):
    """Three options and a saved name. `jolt` wrecks training unless it has its old value."""

    @dataclass
    class HParams(strategy.HParams):
        harmless: float = tunable(2.0, low=1, high=3)
        settled_later: int | None = None
        jolt: float = 100.0
        when_absent = {"jolt": 0.0} if declared else {}

    configure, after_step = strategy.configure, strategy.after_step

    def configure_too(self, setting):
        configure(self, setting)
        self.hparams.settled_later = self.hparams.settled_later or setting.batch_size
        self.trial_count = 0

    def after_step_too(self, step):
        after_step(self, step)
        self.trial_count += 1
        next(self.learner.parameters()).detach().add_(self.hparams.jolt)

    changes = {"HParams": HParams, "configure": configure_too, "after_step": after_step_too}
    changes["saved"] = (*strategy.saved, "trial_count")
    changes["when_absent"] = {"trial_count": 1000} if declared else {}
    for name, value in changes.items():
        monkeypatch.setattr(strategy, name, value, raising=False)


def test_a_run_resumes_and_loads(stored, monkeypatch):
    directory = Path("runs/baseline+er+ewc+si+lwf+cbp+vae")
    shutil.copytree(directory, "untouched")
    whole, before = resume("untouched"), load_method("untouched")
    add_trial_names(monkeypatch, ER)
    with pytest.warns(SequoiaWarning, match="not at the end"):
        assert load_method(directory).strategies[0].trial_count == 1000

    results = resume(directory)
    assert results.config["er"]["jolt"] == 0 and results.config["er"]["harmless"] == 2
    assert np.array_equal(results.transfer_matrix, whole.transfer_matrix)
    after = load_method(directory)
    torch.testing.assert_close(after.model.state_dict(), before.model.state_dict(), rtol=0, atol=0)
    assert after.strategies[0].trial_count > 1000
    # A second interruption, now of a run that the new code has written to.
    undo_the_end(directory)
    assert np.array_equal(resume(directory).transfer_matrix, whole.transfer_matrix)


def test_a_study_resumes_grows_and_pools(stored, monkeypatch):
    add_trial_names(monkeypatch, ER)
    assert main(["resume", "study"]) == 0
    options = json.loads(Path("study/study.json").read_bytes())["options"]
    table = run_study(**options | {"seeds": [0, 1, 2]}).report.to_dataframe()
    assert dict(zip(table.method, table.seeds, strict=True)) == {"baseline": 3, "er": 3}
    assert Results.load("study/incremental_sl/er/seed_2").config["er"]["jolt"] == 0
    with pytest.raises(UserError, match=r"er\.harmless was 2\.0, and is now 3\.0"):
        run_study(**options | {"er": {"harmless": 3}})

    # Runs of their own pool with the study's only where they mean the same.
    single = {k: v for k, v in options.items() if k not in ("settings", "methods", "seeds")}
    single |= {"setting": "incremental_sl", "method": "er"}
    for seed, own in ((3, {"jolt": 0}), (4, {}), (5, {"jolt": 0, "settled_later": 1})):
        make_experiment(**single | {"output_dir": f"study/{seed}"}, seed=seed, er=own).run()
    table = Report.load("study").to_dataframe()
    assert dict(zip(table.method, table.seeds, strict=True)) == {
        "baseline": 3,
        "er (er.jolt=0.0, er.settled_later=4)": 4,
        "er (er.jolt=100.0, er.settled_later=4)": 1,
        "er (er.jolt=0.0, er.settled_later=1)": 1,
    }


def test_a_sweep_resumes_and_grows_in_its_own_space(stored, monkeypatch):
    add_trial_names(monkeypatch, EWC)
    before = json.loads(Path("sweep/sweep.json").read_bytes())
    assert main(["resume", "sweep"]) == 0
    Path("more.yaml").write_text(yaml.safe_dump(before["options"] | {"max_runs": 3}))
    assert main(["sweep", "more.yaml"]) == 0
    after = json.loads(Path("sweep/sweep.json").read_bytes())
    assert after["trials"] == 3 and after["design"] == before["design"]
    assert all("ewc.harmless" not in draws for draws in after["draws"])
    assert Results.load("sweep/trial_002/seed_0").config["ewc"]["jolt"] == 0
    assert make_experiment(config="sweep/best.yaml").method.strategies[0].hparams.jolt == 0


@pytest.mark.filterwarnings("ignore:.*not at the end")
def test_forgetting_the_line_fails_a_test_and_is_named_to_the_user(stored, monkeypatch):
    add_trial_names(monkeypatch, ER, declared=False)
    missed = undeclared((STORED / "0.1.0.names.txt").read_text())
    assert {"options of er: jolt", "state of ER: trial_count"} <= set(missed)
    for reopen in (resume, load_method):
        with pytest.raises(UserError, match=r"lacks ER\.trial_count.*when_absent"):
            reopen("study/incremental_sl/er/seed_1")


def test_a_plugins_seeds_pool_although_the_report_cannot_import_it(tmp_path):
    class Scaled(Strategy):
        pass

    class Later(Strategy, name="scaled"):
        class HParams:
            factor: float = 1.0

    runs = [Scaled(), Later(), Later(factor=1), Later(factor=2)]
    for seed, strategy in enumerate(runs):
        method = BaselineMethod(strategies=[strategy], max_epochs=1)
        tiny("incremental_sl").apply(method, Config(seed=seed, output_dir=tmp_path / str(seed)))
    table = Report.load(tmp_path).to_dataframe()
    assert dict(zip(table.method, table.seeds, strict=True)) == {
        "baseline+scaled (scaled.factor=1.0)": 3,
        "baseline+scaled (scaled.factor=2.0)": 1,
    }


def test_the_entries_of_a_mapping_are_no_options_that_could_be_absent(tmp_path):
    for seed, options in enumerate([{"log_every_n_steps": 5}, {}]):
        method = make_method("baseline", max_epochs=1, trainer_options=options)
        tiny("incremental_sl").apply(method, Config(seed=seed, output_dir=tmp_path / str(seed)))
    assert Report.load(tmp_path).to_dataframe().seeds.tolist() == [1, 1]


def test_a_run_that_was_resumed_still_knows_which_options_were_unset(tmp_path):
    @register_strategy
    class Sized(Strategy):
        class HParams:
            size: int | None = None

        def configure(self, setting):
            self.hparams.size = self.hparams.size or 7

    run = {"setting": "incremental_sl", "nb_tasks": 2, "max_steps": 1, "output_dir": tmp_path}
    assert make_experiment(method="sized", **run).run().when_absent["sized.size"] == 7
    undo_the_end(tmp_path)
    assert resume(tmp_path).when_absent["sized.size"] == 7


def test_a_method_keeps_the_flag_of_an_option_whose_name_the_run_has_since_taken(tmp_path):
    class Batched(BaselineMethod):
        @dataclass
        class HParams(BaselineMethod.HParams):
            eval_batch_size: int = 7
            profile: str = "plain"

    register_method(Batched)
    run = {"setting": "incremental_sl", "method": "batched", "max_steps": 1, "output_dir": tmp_path}
    experiment = make_experiment(**run, eval_batch_size=3, profile="fancy")
    own, config = experiment.method.hparams, experiment.config
    assert (own.eval_batch_size, own.profile) == (3, "fancy")
    assert (config.eval_batch_size, config.profile) == (None, False)
    both = make_experiment(**run, eval_batch_size=5, **{"method.eval_batch_size": 3})
    assert (both.config.eval_batch_size, both.method.hparams.eval_batch_size) == (5, 3)

    # As release 0.1.0 stored it.
    experiment.run()
    undo_the_end(tmp_path)
    manifest = json.loads((tmp_path / "run.json").read_text())
    del manifest["when_absent"]
    manifest["config"]["eval_batch_size"] = manifest["config"].pop("method.eval_batch_size")
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(manifest["config"]))
    assert resume(tmp_path).config["method.eval_batch_size"] == 3


def test_new_buffers_modules_and_generators_say_what_they_are():
    class Network(torch.nn.Linear):
        when_absent = {"count": 3, "extra": AS_CONFIGURED}

    class Part(Stateful):
        saved = ("network",)

    old, new = Part(), type("Later", (Part,), {"saved": ("generator",)})()
    old.network, new.network, new.generator = Network(2, 2), Network(2, 2), torch.Generator()
    new.network.register_buffer("count", torch.zeros(2))
    new.network.extra = torch.nn.Sequential(torch.nn.Linear(2, 2))
    extra, generator = new.network.extra[0].weight.clone(), new.generator
    type(new).when_absent = {"generator": AS_CONFIGURED}
    new.load_state_dict(old.state_dict())
    assert torch.equal(new.network.weight, old.network.weight) and new.generator is generator
    assert new.network.count.tolist() == [3, 3] and torch.equal(new.network.extra[0].weight, extra)

    new.network.register_buffer("forgotten", torch.zeros(1))
    with pytest.raises(UserError, match=r"lacks Network\.forgotten"):
        new.load_state_dict(old.state_dict())


def test_upgrade_steps_run_in_order_from_the_files_own_format():
    steps = tuple(lambda file, n=n: file | {"steps": [*file["steps"], n]} for n in (2, 3))
    third = formats.Format(steps)
    assert third.stamped({})["format"] == 3
    for number, taken in ((1, [2, 3]), (2, [3]), (3, [])):
        stored = {"format": number, "steps": []}
        assert third.upgraded(stored, Path("file")) == {"format": 3, "steps": taken}


@pytest.mark.parametrize("newer", [{"format": 99}, {"versions": {"sequoia-like": "99.0.0"}}])
@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("runs/ncm/run.json", "resume runs/ncm"),
        ("runs/ncm/checkpoints", "resume runs/ncm"),
        ("study/incremental_sl/er/seed_0/results.json", "resume study/incremental_sl/er/seed_0"),
        ("study/incremental_sl/er/seed_0/cell.json", "report study"),
        ("study/study.json", "resume study"),
        ("sweep/sweep.json", "resume sweep"),
    ],
)
def test_a_file_from_a_newer_release_is_refused(file, command, newer, stored, capsys):
    if (path := Path(file)).is_dir():
        path = checkpoints(path.parent)[-1]
        torch.save(torch.load(path) | newer, path)
    else:
        path.write_text(json.dumps(json.loads(path.read_bytes()) | newer))
    content = path.read_bytes()
    assert main(command.split()) == 2
    assert f"{path.name} is from a newer release" in capsys.readouterr().err
    assert path.read_bytes() == content
