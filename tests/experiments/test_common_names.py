"""An option that has a name of its own in one method also takes the name that the others use."""

import json
from dataclasses import dataclass

import pytest

from sequoia_like import Results, UserError
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.experiments import make_experiment, run_study, run_sweep
from sequoia_like.main import main
from sequoia_like.methods import make_method
from sequoia_like.methods.factory import find

RUN = {"setting": "incremental_rl", "nb_tasks": 1, "num_envs": 2, "train_steps_per_task": 16}
RUN |= {"test_episodes_per_task": 1, "max_episode_steps": 5, "hidden": [4], "rollout_length": 8}


def configs(directory, methods, **options):
    options = RUN | {"methods": methods, "seeds": 0, "output_dir": directory} | options
    cells = [run_study(**options, cell=cell).cells[0] for cell in range(len(methods))]
    return [Results.load(cell.directory).config for cell in cells]


@pytest.mark.parametrize(
    ("method", "common", "own", "value"),
    [
        ("a3c", "rollout_length", "t_max", 7),
        ("reinforce", "normalize_advantages", "normalize_returns", False),
        ("trpo+ewc", "epochs", "critic_epochs", 3),
        ("spirl", "segment_length", "skill_length", 4),
        ("spirl", "latent_size", "skill_size", 3),
        ("spirl", "exploration_share", "omega_share", 0.5),
    ],
)
def test_both_names_set_the_same_option(method, common, own, value, capsys):
    learner = find(method.partition("+")[0])
    for options in ({common: value}, {own: value}):
        assert make_method(method, **options).given == learner(**options).given == {own: value}
        experiment = make_experiment(setting="incremental_rl", method=method, **options)
        assert experiment.method.given == {own: value}
    with pytest.raises(UserError, match="are the same option"):
        make_method(method, **{common: value, own: value})
    assert main(["--setting", "incremental_rl", "--method", method, "--help"]) == 0
    shown = capsys.readouterr().out
    assert f"--{common} " in shown and f"--{own} " not in shown


@pytest.mark.parametrize(
    ("in_file", "flag"), [("epochs", "critic_epochs"), ("critic_epochs", "epochs")]
)
def test_a_flag_overrides_a_file_that_has_the_other_name(in_file, flag, tmp_path):
    (file := tmp_path / "run.json").write_text(json.dumps(RUN | {"method": "trpo", in_file: 5}))
    assert main(["--config", str(file), f"--{flag}", "2", "--output_dir", str(tmp_path / "a")]) == 0
    assert Results.load(tmp_path / "a").config["critic_epochs"] == 2


def test_a_subclass_keeps_its_own_option_of_the_common_name():
    class Mine(find("trpo")):
        @dataclass
        class HParams(find("trpo").HParams):
            epochs: int = 1

    assert Mine(epochs=3, critic_epochs=2).given == {"epochs": 3, "critic_epochs": 2}


def test_a_study_gives_one_flag_to_all_methods(tmp_path):
    ppo, trpo = configs(tmp_path / "all", ["ppo", "trpo"], epochs=2)
    assert ppo["epochs"] == trpo["critic_epochs"] == 2
    assert configs(tmp_path / "alone", ["trpo"], epochs=2)[0]["critic_epochs"] == 2

    ppo, trpo = configs(tmp_path / "both", ["ppo", "trpo"], epochs=2, critic_epochs=3)
    assert (ppo["epochs"], trpo["critic_epochs"]) == (2, 3)
    with pytest.raises(UserError, match="No run of the study uses epochs"):
        configs(tmp_path / "idle", ["trpo"], epochs=2, critic_epochs=3)

    with pytest.warns(SequoiaWarning, match="trpo runs with its own epochs 1"):
        ppo, trpo = configs(tmp_path / "own", ["ppo", {"method": "trpo", "epochs": 1}], epochs=2)
    assert (ppo["epochs"], trpo["critic_epochs"]) == (2, 1)


def test_a_study_of_the_first_release_goes_on_as_it_began(tmp_path):
    configs(tmp_path, ["trpo"])
    with pytest.raises(UserError, match="critic_epochs"):
        configs(tmp_path, ["ppo", "trpo"], epochs=2)

    path = tmp_path / "incremental_rl/trpo/seed_0/run.json"
    manifest = json.loads(path.read_bytes())
    del manifest["when_absent"]
    path.write_text(json.dumps(manifest))
    ppo, trpo = configs(tmp_path, ["ppo", "trpo"], epochs=2, seeds=1)
    assert (ppo["epochs"], trpo["critic_epochs"]) == (2, 10)
    # So does a pair that had not begun.
    ppo, trpo = configs(tmp_path, ["ppo", "trpo"], epochs=2, setting="task_incremental_rl")
    assert (ppo["epochs"], trpo["critic_epochs"]) == (2, 10)


@pytest.mark.slow
def test_a_sweep_searches_an_option_by_its_common_name(tmp_path):
    space = {"epochs": [1, 2], "max_kl": None, "learning_rate": None}
    sweep = run_sweep(**RUN, method="trpo", space=space, max_runs=2, output_dir=tmp_path)
    assert sweep.trials[1].values["critic_epochs"] in (1, 2)
