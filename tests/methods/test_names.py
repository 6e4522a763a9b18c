"""The name that a class gets, and the one that release 0.1.0 gave it."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from sequoia_like import (
    Config,
    Loss,
    UserError,
    load_method,
    register_method,
    register_strategy,
    tunable,
)
from sequoia_like.core.seeding import torch_generator
from sequoia_like.experiments import Report, make_experiment, resume, run_study, run_sweep
from sequoia_like.experiments.info import about, overview
from sequoia_like.main import main
from sequoia_like.methods import BaselineMethod, Strategy, make_method
from sequoia_like.methods.registry import STRATEGIES
from tests.support.data import tiny
from tests.support.pairs import undo_the_end
from tests.support.spies import Spy, same_model, trained

SMALL = {"setting": "incremental_sl", "nb_tasks": 2, "hidden": [4], "max_steps": 3}


def strategy(title="DoRA", **keywords):
    """With `name="do_ra"`, it is what release 0.1.0 made of a class named DoRA."""

    class Noise(Strategy):
        """Pull the weights about at random."""

        class HParams:
            rank: int = tunable(2, low=1, high=9)

        def configure(self, setting):
            self.first_draw = torch.rand(1, generator=self.generator)
            self.scale = nn.Linear(1, 1)

        def modules(self):
            return self.scale

        def extra_loss(self, step):
            pull = self.scale(torch.randn(1, generator=self.generator)) * self.hparams.rank
            return Loss(self.name, pull.sum() * next(self.learner.encoder.parameters()).sum())

    return type(title, (Noise,), {"__doc__": Noise.__doc__}, **keywords)


@pytest.mark.parametrize(
    "pair",
    [
        *("DoRA dora", "DoRAStrategy dora", "InfDoRA inf_dora", "ODoRA odora", "MyDoRA my_dora"),
        *("DoRAAdapter dora_adapter", "BiC bi_c", "MyLwF my_lwf", "MyDERpp my_derpp"),
        *("DualPrompt dual_prompt", "L3P l3p", "HIDEPrompt hide_prompt", "MyEWC my_ewc"),
        *("OnlineEWC online_ewc", "DoNothing do_nothing"),
        # The package has an lwf, an icarl and a derpp of its own.
        *("LwF lw_f", "iCaRL i_ca_rl", "DERpp de_rpp"),
    ],
)
def test_a_class_is_named_by_its_words(pair):
    title, name = pair.split()
    assert register_strategy(strategy(title)).name == name


def test_either_name_gives_the_results_of_release_0_1_0(tmp_path):
    setting = tiny("incremental_sl")
    old = BaselineMethod(strategies=[strategy(name="do_ra")(rank=3)], max_steps=3)
    setting.apply(old)
    register_strategy(strategy())
    for name, options in (("dora", {"do_ra": {"rank": 3}}), ("do_ra", {"dora.rank": 3})):
        new = trained(setting, name, max_steps=3, **options)
        assert same_model(old, new)
        assert (new.results.method, new.results.config["dora"]) == ("dora", {"rank": 3})
    with pytest.raises(UserError, match=r"dora\.rank is given twice"):
        make_method("dora", dora={"rank": 1}, do_ra={"rank": 2})
    assert "do_ra" not in overview() and "--dora.rank" in about("do_ra")


def test_a_name_that_was_chosen_seeds_the_generator_as_it_did():
    register_strategy(name="dora")(strategy())
    # As an entry point does.
    STRATEGIES.add(strategy("MoE"), "moe")
    for name in ("dora", "moe"):
        [made] = trained(tiny("incremental_sl"), name, max_steps=1).strategies
        generator = torch_generator(made.setting.seed, "strategy", name)
        assert made.first_draw == torch.rand(1, generator=generator)


def test_a_class_keeps_its_former_name_if_the_other_is_taken():
    register_strategy(strategy("Dora"))
    assert register_strategy(strategy()).name == "do_ra"
    assert [each.name for each in make_method("dora+do_ra").strategies] == ["dora", "do_ra"]


def test_a_method_answers_to_both_names():
    register_method(type("MoEMethod", (Spy,), {}))
    assert make_method("mo_e").name == make_method("moe").name == "moe"


DoRA = strategy()


@pytest.mark.parametrize("prefix", ["dora", "do_ra"])
def test_flags_and_files_take_either_prefix(prefix, tmp_path):
    method = "tests.methods.test_names:DoRA"
    (tmp_path / "a.yaml").write_text(f"{prefix}: {{rank: 5}}")
    experiment = make_experiment(config=tmp_path / "a.yaml", method=method, **SMALL)
    assert experiment.method.strategies[0].hparams.rank == 5
    flags = f"--setting incremental_sl --method {method} --max_steps 1 --{prefix}.rank 7"
    assert main([*shlex.split(flags), "--output_dir", str(tmp_path / "run")]) == 0
    assert json.loads((tmp_path / "run/run.json").read_text())["config"]["dora"] == {"rank": 7}


def upgrade():
    STRATEGIES.added.clear()
    return register_strategy(strategy())


def test_runs_under_the_former_name_load_resume_and_pool(tmp_path):
    register_strategy(strategy(name="do_ra"))
    options = SMALL | {"method": "do_ra", "do_ra": {"rank": 3}}
    old = [make_experiment(**options, seed=s, output_dir=tmp_path / str(s)) for s in range(3)]
    whole = [experiment.run().transfer_matrix for experiment in old]
    upgrade()
    assert same_model(old[0].method, load_method(tmp_path / "0"))
    undo_the_end(tmp_path / "1")
    assert np.array_equal(resume(tmp_path / "1").transfer_matrix, whole[1])
    undo_the_end(tmp_path / "2")
    config = Config(seed=2, output_dir=tmp_path / "2", resume=True)
    with pytest.raises(UserError, match=r"dora\.rank was 3, and is now 2"):
        old[2].setting.apply(make_method("dora", hidden=[4], max_steps=3), config)
    again = make_experiment(**options, seed=2, output_dir=tmp_path / "2", resume=True)
    again.run()
    assert same_model(old[2].method, again.method)
    table = Report.load(tmp_path).to_dataframe()
    assert (list(table.method), list(table.seeds)) == (["dora"], [3])


@pytest.mark.slow
def test_a_study_and_a_sweep_under_the_former_name_go_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared = SMALL | {"parallel_runs": 1}
    sweep = shared | {"method": "do_ra", "output_dir": "sweep"}
    old = register_strategy(strategy(name="do_ra"))
    run_study(methods=[old], seeds=[0], output_dir="study", **shared)
    short = run_sweep(max_runs=2, **sweep)
    new = upgrade()
    table = run_study(methods=[new], seeds=[0, 1], output_dir="study", **shared).report
    assert list(table.to_dataframe().seeds) == [2] and len(list(Path().glob("study/*/*/*"))) == 2
    longer = run_sweep(max_runs=3, **sweep)
    assert longer.trials[1].values["dora.rank"] == short.trials[1].values["do_ra.rank"]
    assert longer.trials[2].score is not None


def test_a_users_class_keeps_a_name_that_a_later_release_has_built_in():
    with pytest.warns(match="not the built-in wa"):
        own = register_strategy(strategy("WA"))
    with pytest.warns(match="not the built-in scr"):
        learner = register_method(type("SCRMethod", (Spy,), {}))
    assert type(make_method("wa").strategies[0]) is own and type(make_method("scr")) is learner
    assert STRATEGIES.names().count("wa") == 1 and "Weight aligning" not in overview()
    with pytest.raises(UserError, match="is taken"):
        register_strategy(strategy("EWC"))
