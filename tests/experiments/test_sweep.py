from functools import partial

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
import yaml

from sequoia_like import Method, Results, UserError, tunable
from sequoia_like.core.errors import TrainingDiverged
from sequoia_like.core.search import Space
from sequoia_like.experiments import make_experiment, run_study, run_sweep
from sequoia_like.experiments.engines.jobs import registered
from sequoia_like.experiments.studies.dry_run import DryRunner
from sequoia_like.experiments.studies.spaces import plan_search
from sequoia_like.experiments.studies.trials import Dimension, suggest_draws
from sequoia_like.main import main


def searched(space=None, **options):
    options = {"setting": "incremental_sl"} | options
    return plan_search(options, space or {}, registered(), DryRunner(True, None))


@pytest.mark.slow
def test_mse_is_minimised_on_validation_data_and_a_longer_sweep_goes_on(tmp_path):
    class Constant(Method):
        class HParams:
            guess: float = tunable(9.0, low=0, high=10)

        def fit(self, train_env, valid_env):
            if self.hparams.guess < 1:
                raise TrainingDiverged("too low")

        def get_actions(self, observations, action_space):
            return torch.full((observations.batch_size, 1), self.hparams.guess)

    # The test data would choose 8.
    x, noise = np.zeros((40, 3)), np.linspace(-0.01, 0.01, 40)
    sweep = {
        "setting": "traditional_sl",
        "nb_tasks": 1,
        "method": Constant,
        "dataset": (x, 3 + noise, x, 8 + noise),
    }
    with pytest.warns(match="best.yaml lacks dataset"):
        short = run_sweep(output_dir=tmp_path / "a", max_runs=6, **sweep)
        first = (tmp_path / "a/trial_005/seed_0/results.json").stat().st_mtime_ns
        longer = run_sweep(output_dir=tmp_path / "a", max_runs=16, **sweep)
        whole = run_sweep(output_dir=tmp_path / "b", max_runs=16, parallel_runs=1, **sweep)
    assert (tmp_path / "a/trial_005/seed_0/results.json").stat().st_mtime_ns == first
    assert longer.trials == whole.trials and longer.trials[:6] == short.trials
    for trial in whole.trials:
        guess = trial.values.get("guess", 9)
        assert trial.score == (None if guess < 1 else pytest.approx((guess - 3) ** 2, abs=0.1))
    assert whole.best.values["guess"] == pytest.approx(3, abs=1) and not whole.has_errors
    assert yaml.safe_load(whole.best_config.read_text())["guess"] == whole.best.values["guess"]
    listed = pd.read_csv(tmp_path / "b/trials.csv")["guess"].tolist()
    assert listed == pytest.approx([9, *(trial.values["guess"] for trial in whole.trials[1:])])


@pytest.mark.slow
def test_the_best_config_repeats_the_best_trial_and_is_then_scored_on_test(tmp_path, capsys):
    flags = "sweep --setting incremental_sl --method er --max_steps 4 --max_runs 6 --seeds 0 1"
    space = "{hidden: [[4], [16, 16]], er: {buffer_size: {low: 10, high: 99}}}"
    arguments = [*flags.split(), "--parallel_runs", "1", "--output_dir", str(tmp_path)]
    assert main([*arguments, "--space", space]) == 0
    scores = [
        np.mean([Results.load(run).objective for run in trial.iterdir()])
        for trial in sorted(tmp_path.glob("trial_*"))
    ]
    best = tmp_path / "best.yaml"
    again = [
        make_experiment(config=best, seed=seed, threads=1, evaluate_on="validation").run()
        for seed in (0, 1)
    ]
    assert len(set(scores)) == 3 and np.mean([run.objective for run in again]) == max(scores)
    assert make_experiment(config=best).config.evaluate_on == "test"
    assert len((tmp_path / "trials.csv").read_text().splitlines()) == 4
    assert main(arguments) == 2 and "a sweep with other space" in capsys.readouterr().err
    arguments[arguments.index("--max_steps") + 1] = "5"
    assert main([*arguments, "--space", space]) == 2 and "max_steps: 4" in capsys.readouterr().err


@pytest.mark.slow
def test_a_study_takes_what_was_tuned_and_its_own_flags_override_the_rest(tmp_path):
    problem = {"setting": "incremental_sl", "nb_tasks": 2, "batch_size": 512}
    fixed = {"max_epochs": 2, "hidden": [4], "er.buffer_size": 50}
    best = run_sweep(method="er", max_runs=1, output_dir=tmp_path / "sweep", **problem, **fixed)
    assert yaml.safe_load(best.best_config.read_text()) == {
        "method": "er",
        "learning_rate": 0.001,
        "tuning_trials": 1,
        "tuned_with": problem | fixed,
    }

    def study(name, **options):
        options |= {"methods": [best.best_config, "derpp"], "output_dir": tmp_path / name}
        report = [run_study(seeds=0, cell=c, **problem, **options) for c in (0, 1)][-1].report
        return report, {run.method: run.config for run in report.results}

    report, configs = study("typed", max_epochs=6, **{"derpp.buffer_size": 50})
    assert configs["er"]["max_epochs"] == configs["derpp"]["max_epochs"] == 6
    assert configs["er"]["hidden"] == [4] and "budgets" not in report.summary()
    with pytest.warns(match="er runs with its own learning_rate 0.001, and not with the study's"):
        report, configs = study("untyped", learning_rate=0.01)
    assert (configs["er"]["learning_rate"], configs["derpp"]["learning_rate"]) == (0.001, 0.01)
    assert "The budgets differ: max_epochs is" in report.to_markdown()


def test_what_is_searched():
    assert set(searched(method="ewc").dimensions) == {"learning_rate", "ewc.coefficient"}
    assert set(searched(method="ewc", learning_rate=0.1).dimensions) == {"ewc.coefficient"}
    assert set(searched({"learning_rate": None}, method="ewc").dimensions) == {"ewc.coefficient"}
    # The temperature does nothing in regression.
    assert "lwf.temperature" in searched(method="lwf").dimensions
    assert "lwf.temperature" not in searched(method="lwf", dataset="diabetes").dimensions
    whole = searched({"batch_size": {"low": 8, "high": 64}}).dimensions
    assert whole["batch_size"].is_whole and not whole["learning_rate"].is_whole


def test_a_preset_without_validation_data_gets_some():
    run = searched(preset="split_mnist_class", dataset="digits").run.resolved
    assert (run["val_fraction"], run["evaluate_on"]) == (0.1, "validation")


@pytest.mark.parametrize(
    ("space", "options", "cause"),
    [
        ({"lerning_rate": [1]}, {}, "Did you mean 'learning_rate'"),
        ({"method": ["er", "ewc"]}, {}, "Unknown option method"),
        ({"learning_rate": {"low": -1, "high": 1}}, {}, "must be a number above 0"),
        ({"learning_rate": {"low": 2, "high": 1}}, {}, "low the smaller"),
        ({"learning_rate": {"lo": 2}}, {}, "Did you mean 'low'"),
        ({"learning_rate": 0.1}, {}, "list of choices"),
        ({"learning_rate": [1]}, {"learning_rate": 1}, "both set and in the space"),
        ({"nb_tasks": [2, 5]}, {}, "changes the problem"),
        ({"task_inference": ["last"]}, {}, "no effect without multihead"),
        ({}, {"method": "random"}, "No option is left"),
        ({}, {"val_fraction": 0}, "needs a val_fraction"),
    ],
)
def test_bad_spaces_are_refused(space, options, cause):
    with pytest.raises(UserError, match=cause):
        searched(space, **options)


def test_it_never_selects_on_test_data(tmp_path):
    with pytest.raises(UserError, match="never on test"):
        run_sweep(setting="incremental_sl", evaluate_on="test", output_dir=tmp_path)


@pytest.mark.parametrize("lower_is_better", [True, False])
def test_suggestions_move_toward_better_scores_and_away_from_failures(lower_is_better):
    dimensions = {"x": Dimension(Space(low=0, high=1), is_whole=False)}
    history = [({"x": x}, None if 0.4 < x < 0.6 else x) for x in np.linspace(0, 1, 30).tolist()]
    draws = [each["x"] for each in suggest_draws(dimensions, history, lower_is_better, 5)]
    assert np.median(draws) < 0.3 if lower_is_better else np.median(draws) > 0.7


def test_the_samplers_arguments_do_not_depend_on_optunas_defaults(monkeypatch):
    dimensions = {name: Dimension(Space(low=0, high=1), is_whole=False) for name in "xy"}
    points = np.random.default_rng(0).random((20, 2)).tolist()
    history = [({"x": x, "y": y}, (x - 0.3) ** 2 + (y - 0.6) ** 2) for x, y in points]
    rounds, sampler = [], optuna.samplers.TPESampler
    # Those of Optuna 4 and of Optuna 5.
    for default in (False, True):
        with_defaults = partial(sampler, constant_liar=default, multivariate=default)
        monkeypatch.setattr(optuna.samplers, "TPESampler", with_defaults)
        rounds.append(suggest_draws(dimensions, history, True, 4))
    assert rounds[0] == rounds[1]


def test_no_value_is_tried_twice_while_another_is_left():
    dimensions = {"x": Dimension(Space(choices=(0.3, 1, 3, 10)), is_whole=False)}
    draws = suggest_draws(dimensions, [], True, 4, defaults={"x": 1.0})
    assert sorted(dimensions["x"].value(each["x"]) for each in draws[1:]) == [0.3, 3, 10]
