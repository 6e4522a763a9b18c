"""Going on from a finished run."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

from sequoia_like import Config, Method, Results, UserError, extend_run, load_method, load_model
from sequoia_like.core.state import checksum
from sequoia_like.experiments import Report, make_experiment, resume
from sequoia_like.experiments.trained.extending import gains_and_losses
from sequoia_like.main import main
from sequoia_like.methods import BaselineMethod, catalogue
from tests.support.data import blobs, images, lines, tiny
from tests.support.envs import Counter
from tests.support.own_files import run, write_flowers, write_pictures
from tests.support.pairs import checkpoints, refusal, tiny_run, write_images

pytestmark = pytest.mark.filterwarnings("ignore:.*until the run is extended")
NAMES = ("x_train", "y_train", "x_test", "y_test")


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_classes(name, data, classes):
    x, y, x_test, y_test = data
    own, own_test = np.isin(y, classes), np.isin(y_test, classes)
    np.savez(name, x_train=x[own], y_train=y[own], x_test=x_test[own_test], y_test=y_test[own_test])
    return name


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_pictures_of_new_classes_are_learned_without_the_old_training_files(capsys):
    first = run("first", write_pictures(Path("a"), ["red", "green"], noise=10), nb_tasks=1)
    shutil.rmtree("a/train")
    before = contents("first")
    write_pictures(Path("b"), ["blue", "black"], side=9, noise=10)
    assert (
        main(["extend", "first", "--dataset", "b", "--output_dir", "next", "--max_epochs", "40"])
        == 0
    )
    printed, results = capsys.readouterr().out, Results.load("next")
    assert contents("first") == before and results.config["extends"] == str(
        Path("first").absolute()
    )
    assert results.labels == ["green", "red", "black", "blue"] and results.pooled_last == 1
    assert results.transfer_matrix.tolist() == [[first.objective, 0], [1, 1]]
    assert "accuracy went from 0.0000 to 1.0000" in printed and "None of them got worse" in printed

    shutil.rmtree("first"), shutil.rmtree("b/train")
    third = extend_run("next", write_pictures(Path("c"), ["yellow", "red"], noise=10), "third")
    assert third.transfer_matrix.shape == (3, 3) and third.config["max_epochs"] == 40
    model = load_model("third")
    assert model.labels == [*results.labels, "yellow"]
    for task, folder in enumerate("abc"):
        files = sorted(Path(folder).glob("test/*/*"))
        hits = model.predict(files) == [file.parent.name for file in files]
        assert hits.mean() == third.transfer_matrix[-1, task] > 0.8


def test_test_data_that_is_gone_or_changed_is_not_scored_until_it_is_named(capsys):
    run("first", write_flowers(Path("a"), [0, 1]), "baseline", target="kind", nb_tasks=1)
    shutil.copytree("a", "moved")
    changed = pd.read_csv("a/test.csv")
    changed.loc[3, "size"] += 1
    changed.to_csv("a/test.csv", index=False)
    write_flowers(Path("b"), [2, 3])
    with pytest.warns(match=r"tasks \[0\] are not scored"):
        results = extend_run("first", "b", "next")
    assert np.isnan([results.transfer_matrix[1, 0], Results.load("next").objective]).all()
    assert results.pooled_last is None and results.forgetting is None
    assert main(["resume", "next"]) == 0 and "tasks [0] is unknown" in capsys.readouterr().out
    with pytest.warns(match="next is not ranked"):
        Report.load(".")

    found = extend_run("first", "b", "again", old_datasets="moved")
    assert found.forgetting > 0.5 and found.features == Results.load("first").features
    assert found.transfer_matrix[1, 1] == results.transfer_matrix[1, 1]


@pytest.mark.parametrize("method", ["ncm", "slda", "ranpac", "simplecil", "fecam"])
def test_a_chain_of_closed_form_runs_is_the_one_run(method):
    data = images(side=3, classes=6)
    options = {"val_fraction": 0} | ({"projection_size": 20} if method == "ranpac" else {})
    whole = run("whole", data, method, nb_tasks=3, **options)
    run("0", write_classes("0.npz", data, [0, 1]), method, nb_tasks=1, **options)
    for task in (1, 2):
        own = write_classes(f"{task}.npz", data, [2 * task, 2 * task + 1])
        chained = extend_run(str(task - 1), own, str(task))
    assert np.tril(chained.transfer_matrix).tolist() == np.tril(whole.transfer_matrix).tolist()
    shares = (load_model(name).predict_proba(data[2]) for name in ("whole", "2"))
    np.testing.assert_allclose(*shares, atol=1e-6)


def test_weights_moments_penalties_and_buffers_carry_over_and_new_rates_apply():
    data = blobs(range(6))
    run("first", write_classes("a.npz", data, [0, 1, 2, 3]), "derpp+ewc+lwf")
    options = {"max_steps": 1, "learning_rate": 0.02}
    extend_run("first", write_classes("b.npz", data, [4, 5]), "next", **options)
    checkpoints(Path("next"))[-1].unlink()
    old = load_method("first")
    with pytest.warns(match="not at the end of training"):
        new = load_method("next")
    x, (old_head, new_head) = torch.randn(5, 6), (m.model.get_classifier() for m in (old, new))
    torch.testing.assert_close(
        new_head(new.model.encoder(x))[:, :4], old_head(old.model.encoder(x))
    )
    before, after = (
        m.model.optimizer.state[h.weight] for m, h in ((old, old_head), (new, new_head))
    )
    assert torch.equal(after["exp_avg"], torch.cat([before["exp_avg"], torch.zeros(2, 256)]))
    assert new.model.optimizer.param_groups[0]["lr"] == 0.02
    stored = [m.strategies[0].buffer.rows for m in (old, new)]
    assert torch.equal(stored[0].observations.x, stored[1].observations.x)
    assert torch.equal(stored[0].extras["outputs"], stored[1].extras["outputs"][:, :4])


SETTINGS = ("incremental_sl", "task_incremental_sl")
METHODS = [*(f"baseline+{name}" for name in catalogue.STRATEGIES), "aper", "random"]
PAIRS = [(m, s) for m in METHODS for s in SETTINGS if refusal(m, s) is None and "packnet" not in m]
PAIRS += [
    ("baseline+er+si", f"{name}_sl")
    for name in ("continual", "discrete_task_agnostic", "domain_incremental")
]
PAIRS += [("baseline+er", "traditional_sl"), ("baseline+er", "multi_task_sl")]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("method", "setting"), PAIRS)
def test_every_method_goes_on_and_resumes_without_its_parent(method, setting):
    write_images()
    first = make_experiment(**tiny_run(method, setting), output_dir="first").run()
    more = {"coda_prompt.pool_size": 9} if "coda" in method else {}
    new = write_classes("new.npz", images(side=3, classes=6), [4, 5])
    results = extend_run("first", new, "next", **more)
    assert results.transfer_matrix[:-1, :-1].tolist() == first.transfer_matrix.tolist()
    assert np.isfinite(results.transfer_matrix[-1]).all() and len(results.tasks) == 3
    whole = checksum(load_method("next").state_dict())

    shutil.rmtree("first")
    Path("next/results.json").unlink(), checkpoints(Path("next"))[-1].unlink()
    np.testing.assert_array_equal(resume("next").transfer_matrix, results.transfer_matrix)
    assert checksum(load_method("next").state_dict()) == whole


@pytest.mark.parametrize("method", ["hat", "pnn"])
def test_isolated_tasks_keep_their_scores(method):
    data = images(side=3, classes=6, test=30)
    first = run("first", write_classes("a.npz", data, [0, 1, 2, 3]), method, "task_incremental_sl")
    results = extend_run("first", write_classes("b.npz", data, [4, 5]), "next")
    assert results.transfer_matrix[-1, :2].tolist() == first.transfer_matrix[-1].tolist()


def test_permuted_tasks_are_scored_as_before_and_earlier_models_are_kept():
    np.savez("a.npz", **dict(zip(NAMES, data := images(test=30), strict=True)))
    first = run("first", "a.npz", "ncm", shift="permute", keep_checkpoints="tasks")
    results = extend_run("first", "a.npz", "next")
    shutil.rmtree("first")
    for row, scores in enumerate(results.transfer_matrix):
        model = load_model("next", after_task=row)
        for task in range(row + 1):
            assert (model.predict(data[2], task) == data[3]).mean() == pytest.approx(scores[task])
    assert results.transfer_matrix[1, 2] == first.transfer_matrix[1, 0]
    in_last = f"{results.tasks[2]['train_samples']} training samples in the last"
    assert in_last in results.summary() and in_last in Report.load("next").to_paper_table()


@pytest.mark.parametrize(
    ("method", "first", "then", "message"),
    [
        (
            "packnet",
            {"setting": "task_incremental_sl"},
            {},
            "shared out all its weights among the 2",
        ),
        ("er", {"lr_schedule": "cosine", "reset_schedule": False}, {}, "has run out"),
        ("er", {}, {"hidden": [8]}, r"hidden was \[256, 256\], and an extension cannot"),
        ("er", {}, {"er.buffer_size": 9}, "buffer_size was 200"),
        ("er", {}, {"target_type": "regression"}, "target_type has no effect"),
        ("er", {}, {"seed": 1}, "seed was 0"),
        ("er", {}, {"nb_tasks": 2}, "nb_tasks has no effect in an extension"),
        ("er", {}, {"output_dir": "first/next"}, "is never changed"),
        ("er", {}, {"dataset": blobs(features=3)}, r"shape \(6,\), but these have shape \(3,\)"),
        ("er", {}, {"dataset": blobs(["Aa", "x"])}, "'Aa' was spelt 'aa' before"),
        ("er", {"setting": "domain_incremental_sl"}, {"dataset": blobs("xyz")}, "one label space"),
        ("er", {"evaluate_on": "validation"}, {}, "scored on test data"),
    ],
)
def test_what_cannot_go_on_says_why_before_training(method, first, then, message):
    np.savez("a.npz", **dict(zip(NAMES, blobs(["aa", "b", "c", "d"]), strict=True)))
    run("first", "a.npz", method, max_steps=2, **first)
    with pytest.raises(UserError, match=message):
        extend_run("first", **{"dataset": blobs("xy"), "output_dir": "next"} | then)
    assert not Path("next/run.json").exists()


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("method", "setting"),
    [
        *((name, "task_incremental_rl") for name in ("ppo+ewc", "dqn", "sac+clone", "a2c+pnn")),
        *(("a2c+l2", "continual_rl"), ("ppo", "traditional_rl"), ("td3", "incremental_rl")),
    ],
)
def test_an_agent_goes_on_in_a_new_environment(method, setting):
    options = tiny_run(method, setting) | {"shift": "physics"}
    first = make_experiment(**options, output_dir="first").run()
    change = {"g": 3} if "Pendulum" in options["dataset"] else {"gravity": 3}
    results = extend_run("first", output_dir="next", task_schedule=[change])
    assert results.tasks[2]["parameters"] == change and np.isfinite(results.objective)
    assert results.transfer_matrix[:-1, :-1].tolist() == first.transfer_matrix.tolist()
    if "pnn" in method:
        assert results.forgetting == 0

    shutil.rmtree("first")
    Path("next/results.json").unlink(), checkpoints(Path("next"))[-1].unlink()
    np.testing.assert_array_equal(resume("next").transfer_matrix, results.transfer_matrix)
    assert len(extend_run("next", options["dataset"], "third").tasks) == 4


def test_an_extended_agent_is_warned_of_running_statistics_and_claims_no_permutation():
    options = {"nb_tasks": 1, "wrappers": ["NormalizeObservation"], "dataset": "CartPole-v1"}
    options = tiny_run("a2c+pnn", "task_incremental_rl") | options | {"shift": None}
    make_experiment(**options, output_dir="first").run()
    with pytest.warns(match="pnn will forget"):
        results = extend_run("first", Counter, "next")
    assert results.config["shift"] == "permute" and "permute" not in results.summary()


def test_a_smaller_environment_is_padded_and_a_larger_one_is_refused():
    options = tiny_run("ppo", "incremental_rl") | {"nb_tasks": 1}
    for name in ("Acrobot-v1", "CartPole-v1"):
        make_experiment(**options | {"dataset": name}, output_dir=name).run()
    assert extend_run("Acrobot-v1", "CartPole-v1", "next").transfer_matrix[1].tolist() == [-7, 7]
    with pytest.raises(UserError, match="fewer channels or discrete actions, but not more"):
        extend_run("CartPole-v1", "Acrobot-v1", "other")


def test_each_data_set_keeps_its_own_scale_and_the_parent_gives_the_score_before():
    run("first", "digits", "er", max_steps=9, nb_classes=4, hidden=[16])
    x, y, x_test, y_test = images(classes=2)
    results = extend_run("first", (x, y + 10, x_test, y_test + 10), "next")
    stored = load_method("next").strategies[0].buffer.rows
    assert stored.observations.x[stored.rewards.y >= 4].max() == 1
    assert results.transfer_matrix[1, 2] == 0 and np.isfinite(results.objective)


class Means(Method):
    def configure(self, setting):
        self.sums = np.zeros((setting.action_space.n, 6))

    def fit(self, train_env, valid_env):
        for observations, rewards in train_env:
            np.add.at(self.sums, rewards.y.numpy(), observations.x.numpy())

    def get_actions(self, observations, action_space):
        return (observations.x.numpy() @ self.sums.T).argmax(1)

    def state_dict(self):
        return {"state": (self.sums,)}

    def load_state_dict(self, state):
        [self.sums] = state["state"]


def test_a_users_own_arrays_grow():
    x, y = np.eye(6).repeat(10, 0), np.arange(6).repeat(10)
    names = [write_classes(f"{own[0]}.npz", (x, y, x, y), own) for own in ([0, 1, 2, 3], [4, 5])]
    tiny("incremental_sl", dataset=names[0]).apply(Means(), Config(output_dir="first"))
    assert extend_run("first", names[1], "next", method=Means()).objective == 1


def test_other_histories_are_not_ranked_together():
    data = blobs(range(6))
    for name, classes in (("ncm", [0, 1]), ("slda", [2, 3])):
        run(name, write_classes(f"{name}.npz", data, classes), name, nb_tasks=1)
        extend_run(name, write_classes("new.npz", data, [4, 5]), f"both/{name}")
    assert len(Report.load("both")._rankings) == 2


def test_an_agents_python_objects_serve_its_earlier_tasks_too():
    wrappers = [gym.wrappers.NormalizeObservation]
    options = tiny_run("a2c", "incremental_rl") | {"nb_tasks": 1, "dataset": "Acrobot-v1"}
    make_experiment(
        **options, output_dir="first", keep_checkpoints="tasks", wrappers=wrappers
    ).run()
    assert np.isfinite(extend_run("first", "CartPole-v1", "next", wrappers=wrappers).objective)
    assert load_model("next", wrappers=wrappers).act(np.zeros(4), task=1) in (0, 1)
    assert load_model("next", wrappers=wrappers, after_task=0).act(np.zeros(6)) in (0, 1, 2)


def test_a_curves_metrics_are_undefined_if_an_earlier_task_is_not_scored():
    options = {"target": "kind", "nb_tasks": 1, "eval_every": 2}
    assert run("first", write_flowers(Path("a"), [0, 1]), "baseline", **options).a_auc is not None
    shutil.rmtree("a")
    with pytest.warns(match="not scored"):
        extend_run("first", write_flowers(Path("b"), [2, 3]), "next")
    assert Results.load("next").a_auc is None


def test_test_samples_of_earlier_classes_do_not_hide_a_task_from_the_next_extension():
    x, y, x_test, y_test = data = images(side=3, classes=6, test=30)
    run("first", write_classes("a.npz", data, [0, 1]), "ncm", nb_tasks=1)
    own, so_far = np.isin(y, [2, 3]), y_test < 4
    np.savez("b.npz", x_train=x[own], y_train=y[own], x_test=x_test[so_far], y_test=y_test[so_far])
    extend_run("first", "b.npz", "next")
    assert np.isfinite(extend_run("next", write_classes("c.npz", data, [4, 5]), "third").objective)


def test_hiros_worker_takes_a_new_rate_and_a_learned_temperature_cannot_be_set():
    options = tiny_run("hiro", "incremental_rl") | {"manager_entropy": True}
    environment = make_experiment(**options, output_dir="first").run().config["dataset"]
    with pytest.raises(UserError, match="temperature"):
        extend_run("first", environment, "refused", temperature=0.123)
    extend_run("first", environment, "next", learning_rate=0.0123)
    optimiser = load_method("next").worker.updater.optimisation.optimizer
    assert optimiser.param_groups[0]["lr"] == 0.0123


def test_a_model_that_was_saved_later_is_not_kept_as_an_earlier_tasks(monkeypatch):
    monkeypatch.setattr(BaselineMethod, "resumes_within_fit", False)
    config = Config(output_dir="run", keep_checkpoints="tasks")
    tiny("discrete_task_agnostic_sl", nb_tasks=2).apply(BaselineMethod(), config)
    with pytest.raises(UserError, match=r"no model from after task 0. It has those of \[1\]"):
        load_model("run", after_task=0)


def test_a_folder_that_has_grown_is_refused_since_it_would_be_split_afresh():
    folder = write_pictures(Path("a"), ["red", "green"], train=30) / "train"
    run("first", folder, "ncm", nb_tasks=1)
    write_pictures(Path("a"), ["blue", "black"], train=30)
    refusal = pytest.raises(UserError, match="test samples of task 0 are among the new training")
    with pytest.warns(UserWarning, match="not scored"), refusal:
        extend_run("first", folder, "next")

    # Where each picture keeps its side, the old ones are only replayed.
    run("second", "a", "ncm", nb_tasks=1)
    assert np.isfinite(extend_run("second", write_pictures(Path("a"), ["yellow"]), "b").objective)
    shutil.copy("a/test/red/0.png", "a/train/red/copy.png")
    shutil.copy("a/test/red/1.png", "a/train/red/another.png")
    with pytest.warns(UserWarning, match="10% of the test samples of task 0"):
        extend_run("b", "a", "c")


def test_the_classes_that_are_still_scored_are_shown_under_either_form_of_an_accent(capsys):
    def month(name, colours, accented):
        write_pictures(Path(name), colours, noise=10)
        for part in ("train", "test"):
            Path(name, part, "red").rename(Path(name, part, accented))
        return name

    run("first", month("a", ["green", "red"], "ros\u00e9"), "ncm", nb_tasks=1)
    shutil.rmtree("a")
    dataset = month("b", ["blue", "red"], "rose\u0301")
    with pytest.warns(UserWarning, match="Nor was it found in elsewhere"):
        results = extend_run("first", dataset, "next", old_datasets=["elsewhere"])
    assert results.labels == ["green", "ros\u00e9", "blue"] and results.pooled_last is None
    np.testing.assert_equal(results.class_accuracy().iloc[-1].to_numpy(), [np.nan, 1, 1])
    assert "The new classes are: 'blue'." in gains_and_losses(results)
    assert "does worst: 1.00 on 5 test samples" in gains_and_losses(results)


def test_without_a_new_class_the_weakest_of_the_known_ones_is_named():
    x, y, x_test, y_test = blobs()
    run("first", write_classes("a.npz", (x, y, x_test, y_test), range(4)), "ncm", nb_tasks=1)
    # Three of the nine new test samples of class 2 look like class 0.
    x_test[18:21] = x_test[:3]
    text = gains_and_losses(extend_run("first", (x, y, x_test, y_test), "next"))
    assert "No class is new. Of all classes, 2 does worst: 0.83 on 18 test samples." in text


def test_a_regression_is_extended_without_a_word_on_classes():
    np.savez("a.npz", **dict(zip(NAMES, lines(), strict=True)))
    run("first", "a.npz", "baseline", nb_tasks=1, max_steps=2)
    text = gains_and_losses(extend_run("first", "a.npz", "next"))
    assert "mse went from" in text and "class" not in text


def test_rows_of_numbers_get_a_warning_only_if_most_old_test_rows_recur():
    x, y, x_test, y_test = data = blobs(test=10)
    run("first", write_classes("a.npz", data, range(4)), "ncm", nb_tasks=1)

    def extend_with(count):
        train = np.concatenate([x, x_test[:count]]), np.concatenate([y, y_test[:count]])
        extend_run("first", (*train, x_test, y_test), f"with {count}")

    # Any warning would be an error here.
    extend_with(19)
    with pytest.warns(UserWarning, match="About 50% of the test samples of task 0"):
        extend_with(20)
