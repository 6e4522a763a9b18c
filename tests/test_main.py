import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from sequoia_like.core.options import option_types
from sequoia_like.experiments.info import applicability, preset_as_yaml
from sequoia_like.experiments.option_table import option_table
from sequoia_like.experiments.option_topics import TOPIC_OF
from sequoia_like.experiments.presets import load_preset, preset_names
from sequoia_like.experiments.reference_pages import write_pages
from sequoia_like.experiments.studies.study import StudyOptions
from sequoia_like.experiments.studies.sweep import SweepOptions
from sequoia_like.main import main
from sequoia_like.methods import Strategy, catalogue
from sequoia_like.methods.factory import Recipe
from sequoia_like.methods.papers import papers_of
from sequoia_like.methods.registry import METHODS, STRATEGIES
from sequoia_like.settings import SETTINGS
from tests.support.data import images, write_idx_folder

PROGRAM = [sys.executable, "-m", "sequoia_like.main"]


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        assert main(shlex.split(line)) == status
        return capsys.readouterr()

    return run


@pytest.mark.plots
def test_a_run_prints_its_matrix_and_writes_results_and_plots(run, tmp_path):
    write_idx_folder(tmp_path / "my data", images())
    printed = run(
        f"--setting class_incremental_sl --method er --dataset '{tmp_path}/my data' --increment "
        "3 1 --class_order 3 1 0 2 "
        "--er.buffer_size=7 --hidden 8 --max_epochs 1 --monitor_training_performance --seed 5 "
        "--output_dir "
        f"{tmp_path}/run"
    )
    stored = json.loads((tmp_path / "run/results.json").read_text())
    head = {
        "format": 1,
        "setting": "incremental_sl",
        "method": "er",
        "seed": 5,
        "objective_name": "accuracy",
        "lower_is_better": False,
    }
    assert head.items() <= stored.items() and set(stored["seconds"]) == {"train", "eval"}
    assert stored["labels"] == [3, 1, 0, 2] and stored["config"]["er"]["buffer_size"] == 7
    assert stored["metrics"]["online"] is not None and stored["metrics"]["anytime"] is None
    last_row = next(line for line in printed.out.splitlines() if line.startswith("after task 1"))
    assert last_row.split()[3:] == [f"{score:.4f}" for score in stored["transfer_matrix"][1]]
    assert (tmp_path / "run/transfer_matrix.png").read_bytes().startswith(
        b"\x89PNG"
    ) and not printed.err


def test_mappings_and_a_heads_options_can_be_flags(run, tmp_path):
    run(
        "--setting incremental_rl --output_head policy --normalize_returns false "
        "--train_steps_per_task 400 "
        "--task_schedule '{}' '{masscart: 1e1}' --trainer_options '{log_every_n_steps: 1}' "
        f"--output_dir {tmp_path}"
    )
    stored = json.loads((tmp_path / "results.json").read_text())
    assert [task["parameters"] for task in stored["tasks"]] == [{"masscart": 1}, {"masscart": 10}]
    assert stored["config"]["normalize_returns"] is False


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--setting incremental", "Did you mean 'incremental_sl'"),
        ("--setting incremental_sl --method ewcc", "Did you mean 'ewc'"),
        ("--setting incremental_sl --max-epochs 1", "Did you mean '--max_epochs'"),
        ("--setting incremental_sl --max_epoch 1", "Did you mean '--max_epochs'"),
        ("--setting incremental_sl --max_epochs many", "max_epochs must be"),
        ("--setting incremental_sl --max_epochs", "expected one argument"),
        ("--setting incremental_sl --gamma 0.9", "--gamma has no effect"),
        ("--setting incremental_sl --er.buffer_size 9", "does not use er"),
        ("--setting incremental_sl --dataset digit", "Did you mean 'digits'"),
        ("--setting incremental_sl --device tpu", "no device 'tpu'"),
        ("--setting incremental_sl --seed 1 2", "Unexpected argument '2'"),
        ("--setting incremental_sl --method a2c", "does not apply"),
        ("--setting incremental_rl --method er", "er needs a supervised setting"),
        ("--setting incremental_rl --task_schedule '{gravity: [}'", "Cannot read --task_schedule"),
        ("--setting incremental_sl --encoder torch.nn:Linear", "Cannot call the encoder"),
        ("--setting incremental_sl --lr_schedule torch.optim.lr_scheduler:StepLR", "step_size"),
        ("--setting incremental_sl --trainer_options '{logger: csv}'", "Lightning objects"),
        ("--setting incremental_sl --trainer_options '{callbacks: [Timer]}'", "Lightning objects"),
        ("--setting incremental_rl --method ppo --n_steps 8", "Did you mean '--rollout_length'"),
        ("--setting incremental_rl --method sac --ent_coef 1", "Did you mean '--temperature'"),
        ("--setting incremental_rl --method ppo --batch_size 8", "_rl. Did you mean '--minibatch"),
        ("--setting incremental_sl --epochs 2", "Did you mean '--max_epochs'"),
        ("--setting incremental_rl --task_schedule '{g: [1, 2]}' '{}'", "[1, 2] is not a number"),
        ("--setting incremental_sl --method der++", "derpp"),
        ("--setting incremental_sl --method mine.py:Mine", "Leave out the .py"),
        ("--setting incremental_sl --encoder torch.nn:LayerNorm", "given the observation space"),
        ("--preset cifar100", "cifar100_b0_inc10, cifar100_b50_inc10"),
        ("check mine.py", "mine:ClassName"),
        ("--method er", "Choose a setting"),
        ("--seting incremental_sl", "Did you mean '--setting'"),
        ("--preset cartpole", "Did you mean 'cartpole_conflict'"),
        ("--config nowhere.yaml", "Cannot read nowhere.yaml"),
        ("inf", "Did you mean 'info'"),
        ("info ewk", "Did you mean 'ewc'"),
    ],
)
def test_a_mistake_exits_with_2_and_one_message(run, line, cause):
    printed = run(line, status=2)
    assert cause in printed.err and printed.err.count("\n") == 1 and not printed.out


def test_a_module_in_the_working_directory_is_found(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    Path("own_encoder.py").write_text("from torch.nn import Flatten as make")
    assert "objective" in run("--setting continual_sl --encoder own_encoder:make").out


def test_help_shows_the_options_of_the_chosen_pair(run):
    supervised = " ".join(run("--setting incremental_sl --method er --help").out.split())
    reinforcement = " ".join(run("--setting incremental_rl --method a2c+ewc -h").out.split())
    assert (
        "--er.buffer_size VALUE The capacity of the replay buffer, in samples. (default: 200)"
        in supervised
    )
    assert (
        "--increment" in supervised
        and "--gamma" not in supervised
        and "--num_envs" not in supervised
    )
    assert all(
        text in reinforcement
        for text in ("--gamma", "--num_envs", "--ewc.coefficient", "(default: 64 64)")
    )


def test_help_has_the_common_options_first_and_then_the_strategys(run):
    text = run("--setting incremental_sl --method er --help").out
    marks = ("common options:", "--dataset", "options of er:", "optimisation:", "--wandb ")
    places = [text.index(f"\n{'  ' * mark.startswith('-')}{mark}") for mark in marks]
    assert places == sorted(places)


def test_each_shared_option_has_a_topic_and_each_topic_names_only_options():
    tables = [
        option_table(SETTINGS[f"incremental_{kind}"], Recipe.parse(method), {})
        for kind, method in (("sl", "baseline"), ("rl", "sac"))
    ]
    known = {(option.owner, name) for table in tables for name, option in table.items()}
    assert {owner for owner, _ in known - TOPIC_OF.keys()} == {"learner"}
    for command, own in (("study", StudyOptions), ("sweep", SweepOptions)):
        known |= {(command, name) for name in option_types(own)}
    assert TOPIC_OF.keys() <= known


@pytest.mark.parametrize(("command", "first"), [("study", "--methods"), ("sweep", "--max_runs")])
def test_help_for_many_runs_has_the_common_options_first(run, command, first):
    text = run(f"{command} --help").out
    assert f"common options:\n  {first}" in text
    assert "where runs are executed:\n  --engine" in text[text.index("--output_dir") :]


@pytest.mark.parametrize(("kind", "method"), [("sl", "baseline"), ("rl", "ppo")])
def test_help_leaves_out_what_the_kind_of_setting_refuses(run, kind, method, tmp_path):
    pair = f"--setting incremental_{kind} --method {method}"
    table = option_table(SETTINGS[f"incremental_{kind}"], Recipe.parse(method), {})
    shown = re.findall(r"^  --(\w+)", run(f"{pair} --help").out, re.M)
    hidden = table.keys() - set(shown)
    assert ("max_epochs" if kind == "rl" else "normalize_observations") in hidden
    for name in hidden:
        default = table[name].default
        value = not default if isinstance(default, bool) else "flip" if name == "augment" else 2
        needed = f"--eval_every 9 --output_dir {tmp_path / name}"
        error = run(f"{pair} {needed} --{name} {value}", status=2).err
        assert re.search(f"{name} (has no effect in {kind.upper()}|needs an RL setting)", error)


def test_help_names_the_values_that_a_description_leaves_out(run):
    text = " ".join(run("--setting incremental_sl --help").out.split())
    assert "Its named values are last, tasks." in text and "are test, validation" not in text


@pytest.mark.parametrize("name", ["", "ewc", "incremental_sl", "online_cifar100"])
def test_info_fits_the_terminal_and_loses_no_letter(run, name, monkeypatch):
    def info(columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        return run(f"info {name}").out

    narrow, wide = info(80), info(1000)
    assert max(map(len, wide.splitlines())) > 80
    assert Counter(re.findall(r"\w", narrow)) == Counter(re.findall(r"\w", wide))
    # Folding these would spoil them.
    whole = applicability() + preset_as_yaml(load_preset("online_cifar100"))
    assert all(len(line) <= 80 or line in whole for line in narrow.splitlines())
    assert name or applicability() in narrow


def test_info_on_a_learner_for_both_kinds_has_the_options_of_both(run):
    assert all(flag in run("info baseline").out for flag in ("--augment", "--normalize_obs"))
    assert "--augment" not in run("info ppo").out


def test_info_on_a_strategy_opens_with_it(run):
    assert run("info ewc").out.startswith("ewc: Elastic")


def test_info_gives_the_paper_to_cite(run):
    assert "Cite: Schulman et al. (2017). Proximal Policy Opt" in (out := run("info ppo+ewc").out)
    assert "Cite: Kirkpatrick et al. (2017)" in out
    uncited = {name for name in catalogue.METHODS | catalogue.STRATEGIES if not papers_of(name)}
    assert uncited == {"baseline", "random", "l2", "ae"}


def test_the_generated_reference_has_every_method_preset_and_flag(tmp_path):
    write_pages(tmp_path)
    text = "".join(path.read_text("utf-8") for path in tmp_path.iterdir())
    for name in (*catalogue.METHODS, *catalogue.STRATEGIES, *preset_names()):
        assert f"# `{name}`" in text
    assert all(f"`--{flag}`" in text for flag in ("ewc.fisher", "kl_scale", "num_envs", "seeds"))


def test_info_lists_and_describes_everything(run):
    names = [*SETTINGS, *METHODS.names(), *STRATEGIES.names(), *preset_names()]
    assert set(names) <= {line.split()[0] for line in run("info").out.splitlines() if line}
    assert all(run(f"info {name}").out for name in names)
    assert "no: er needs a supervised setting" in run("info er+ewc").out


def test_the_programs_own_words_suit_any_console(run):
    lines = (
        "info",
        "--setting continual_sl",
        "--setting continual_sl --method er+ewc+l2 -h",
        "--setting continual_rl -h",
    )
    assert all(run(line).out.isascii() for line in lines)


def test_help_and_info_need_no_torch():
    program = """
import sys
from sequoia_like.main import main
main(["--help"]), main(["info"])
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


@pytest.mark.slow
def test_the_script_and_the_module_are_one_program():
    script = Path(sys.executable).with_name("sequoia-like")
    outputs = [
        subprocess.run([*program, "info"], capture_output=True, check=True).stdout
        for program in ([script], PROGRAM)
    ]
    assert outputs[0] == outputs[1] != b""


@pytest.mark.slow
def test_a_terminal_gets_progress_bars_and_a_terminated_run_does_not_exit_with_0():
    ours, theirs = pty.openpty()
    arguments = ["--setting", "incremental_sl", "--max_epochs", "500", "--threads", "1"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*PROGRAM, *arguments], stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        while b"task 0 (1 of 5), pass" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 128 + signal.SIGTERM
    os.close(ours)


@pytest.mark.filterwarnings("ignore:.*has no checkpoint yet")
def test_an_interrupted_run_says_how_to_go_on(run, tmp_path, monkeypatch):
    class Interrupting(Strategy):
        def after_step(self, step):
            raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    STRATEGIES.add(Interrupting, "interrupting")
    line = "--setting continual_sl --method interrupting"
    assert "If it had an output_dir: sequoia-like resume DIR" in run(line, status=130).err
    for again in (f"{line} --output_dir 'my run'", "resume 'my run'"):
        assert "To go on: sequoia-like resume 'my run'" in run(again, status=130).err


def test_a_missing_module_gets_no_hint_about_a_files_name(run):
    said = run("--setting incremental_sl --method mine:Mine", status=2).err
    assert "Cannot load the method 'mine:Mine'" in said and ".py" not in said
