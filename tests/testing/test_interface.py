"""`check_strategy`, `check_method` and `sequoia-like check`, as their users call them."""

import os
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from sequoia_like import Loss, Method, Needs, UserError
from sequoia_like.core.seeding import global_fingerprint
from sequoia_like.main import main
from sequoia_like.methods import Strategy, registry
from sequoia_like.settings import MultiTaskSLSetting
from sequoia_like.testing import check_method, check_strategy
from tests.support.checks import report_on

PLUGIN = Path(__file__).parents[2] / "examples/plugin"


@pytest.mark.slow
def test_a_local_class_is_checked_with_its_options_and_leaves_no_trace(
    tmp_path, monkeypatch, capsys
):
    rates = set()

    class Local(Strategy):
        @dataclass
        class HParams:
            rate: float = 1.0
            # The checks have a small value for the built-in options of this name.
            epochs: int = 7

        needs = Needs("sl", test_task_labels=True)

        def extra_loss(self, step):
            rates.add((self.hparams.rate, self.hparams.epochs))
            return Loss("local", self.hparams.rate * step.forward_pass.representations.mean())

    def global_state():
        shared = [dict(os.environ), list(warnings.filters), list(sys.path), Path.cwd()]
        return [*shared, global_fingerprint(), torch.get_num_threads(), registry.STRATEGIES.names()]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    report_on("baseline", "multi_task_sl")  # Libraries set variables when they are first used.
    before, files = global_state(), list(tmp_path.iterdir())
    report = check_strategy(Local, rate=0.5)
    assert global_state() == before and list(tmp_path.iterdir()) == files
    assert rates == {(0.5, 7)}
    assert report.passed["resume"] == ["task_incremental_sl", "multi_task_sl"]
    shown = " ".join(capsys.readouterr().out.split())
    assert "task_incremental_sl classes (1) ok ok ok ok ok" in shown
    assert "(1) Not checked: it has no trainable parameters of its own." in shown
    assert "Not run on continual_sl, incremental_sl and domain_incremental_sl: local needs" in shown


def test_a_failure_is_an_assertion_error_with_the_methods_own_error_as_its_cause():
    class Faulty(Method, target_setting=MultiTaskSLSetting):
        def fit(self, train_env, valid_env):
            raise KeyError("own")

        def get_actions(self, observations, action_space):
            return torch.zeros(observations.batch_size)

    with pytest.raises(AssertionError, match=r"faulty .* multi_task_sl .*KeyError") as raised:
        check_method(Faulty)
    assert isinstance(raised.value.__cause__, KeyError)


@pytest.mark.slow
def test_data_that_it_cannot_handle_is_named_but_is_no_failure():
    class ForClasses(Strategy):
        def extra_loss(self, step):
            return Loss("logits", step.forward_pass.actions.distribution.logits.square().mean())

    report = report_on(ForClasses, "domain_incremental_sl")
    [note] = report.notes
    assert not report.failures() and note.startswith("with regression, it raises AttributeError")


@pytest.mark.slow
def test_an_option_is_left_out_only_where_it_has_no_effect():
    options = {"l2": {"consolidate_every": 3}}
    report = report_on("l2", "continual_sl", "multi_task_sl", **options)
    note = "l2.consolidate_every has no effect where boundaries are told."
    assert report.notes[note] == ["multi_task_sl"]
    with pytest.raises(UserError, match=note):
        report_on("l2", "multi_task_sl", **options)


class Abstract(Method):
    pass


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check_strategy(Strategy()), "needs a Strategy class"),
        (lambda: check_strategy("ppo"), "use check_method"),
        (lambda: check_method(Strategy), "use check_strategy"),
        (lambda: check_method(Abstract), "does not define fit and get_actions"),
        (lambda: check_strategy("ewc", coeficient=1), "Did you mean 'coefficient'"),
        (lambda: check_method("ppo", ewc={"coefficient": 1}), "has no strategy 'ewc'"),
        (lambda: check_method("ppo+er"), "er needs a supervised setting"),
        (lambda: check_method("er", trainer_options={"devices": 2}), "in one process"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(UserError, match=message):
        call()


@pytest.mark.slow
def test_the_command_takes_a_combination_with_flags(capsys):
    line = "check ppo+ewc --setting incremental_rl --ewc.coefficient 0 --hidden 8 8"
    assert main(line.split()) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "incremental_rl discrete actions ok ok ok ok ok ok" in shown
    assert "ewc changed no weight and no answer" in shown


def test_the_command_finds_a_class_in_the_working_directory(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("leaky.py").write_text(
        "from sequoia_like.methods import Strategy\n"
        "class Leaky(Strategy):\n"
        "    steps = 0\n"
        "    def after_step(self, step):\n"
        "        self.steps += 1\n"
        "        self.learner.encoder[1].bias.data += self.steps / 100\n"
    )
    assert main(["check", "leaky:Leaky", "--setting", "multi_task_sl"]) == 1
    del sys.modules["leaky"]
    shown = capsys.readouterr()
    assert "FAILED" in shown.out and "does not restore Leaky.steps" in shown.err


@pytest.mark.slow
def test_a_plugin_is_checked_by_its_name(monkeypatch, capsys):
    monkeypatch.syspath_prepend(PLUGIN)
    from example_mir import MIR

    registry.STRATEGIES.add(MIR, "retrieval")
    line = "check retrieval --setting multi_task_sl --retrieval.candidates 12"
    assert main(line.split()) == 0
    assert "multi_task_sl classes (1) ok ok ok ok ok" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check", "required: name"),
        ("check ewcc", "Did you mean 'ewc'"),
        ("check ewc si", "one name at a time"),
        ("check ewc --ewc.coefficient x", "ewc.coefficient must be"),
        ("check ewc --seed 1", "no option 'seed'"),
        ("check ewc --setting incremental", "Unknown setting"),
    ],
)
def test_the_command_refuses(line, message, capsys):
    assert main(line.split()) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize("kind", [UserError, ValueError])
def test_the_command_shows_a_traceback_unless_the_error_explains_itself(kind, capsys):
    class Fussy(Strategy):
        def load_state_dict(self, state):
            raise kind("It cannot go on.")

    registry.STRATEGIES.add(Fussy, "fussy")
    assert main(["check", "fussy", "--setting", "multi_task_sl"]) == 1
    said = capsys.readouterr().err
    assert "It cannot go on" in said and ("Traceback" in said) == (kind is ValueError)
