"""Confusions, kinds of errors, saved predictions, costs and the probes that need the data."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import confusion_matrix

from sequoia_like import (
    Categorical,
    Config,
    Method,
    Prediction,
    Results,
    UserError,
    at_task_ends,
    extend_run,
)
from sequoia_like.core.memory import stored_bytes
from sequoia_like.core.results.analysis import calibration_error
from sequoia_like.methods import make_method
from sequoia_like.settings.probes.built_in import centred_gram
from tests.support.crashes import Crash, Stop
from tests.support.data import blobs, lines, tagged, tiny

LETTERS = np.array(list("abcdef"))


class Scripted(Method):
    """Takes class k of `tagged` data for `answers[k]`, with a probability of 0.75."""

    def __init__(self, answers):
        super().__init__()
        self.answers = torch.tensor(answers)

    def fit(self, train_env, valid_env):
        list(train_env)

    def get_actions(self, observations, action_space):
        answers = self.answers[observations.x[:, 0].long()]
        odds = 1 + (3 * (action_space.n - 1) - 1) * torch.eye(action_space.n)[answers]
        return Prediction(answers, Categorical(odds.log()))


def lettered(name="incremental_sl", **options):
    x, y, x_test, y_test = tagged(test=5)
    return tiny(name, dataset=(x, LETTERS[y], x_test, LETTERS[y_test]), nb_tasks=3, **options)


@pytest.mark.parametrize("evaluate_tasks", ["all", "begun"])
def test_errors_by_hand(evaluate_tasks, tmp_path):
    config = Config(evaluate_tasks=evaluate_tasks, output_dir=tmp_path)
    # a and e are right, b and c are another class of their task, d and f are in another task.
    lettered().apply(Scripted([0, 0, 3, 5, 4, 2]), config)
    results = Results.load(tmp_path)
    assert results.analysis == {
        "wrong_class_error": pytest.approx([1 / 2, 2 / 4, 2 / 6]),
        "wrong_task_error": pytest.approx([0, 1 / 4, 2 / 6]),
        "newest_task_share": pytest.approx([1, 1 / 4, 2 / 6]),
        "calibration_error": pytest.approx([0.75 - 1 / 2, 0.75 - 1 / 4, 0.75 - 2 / 6]),
    }
    assert results.metrics["wrong_task_error"] == pytest.approx(1 / 3)
    matrix = results.confusion_matrix(1)
    assert (matrix.loc["d", "f"], matrix.loc["b", "a"], matrix.to_numpy().sum()) == (5, 5, 20)
    np.testing.assert_equal(results.class_accuracy().loc[1].tolist(), [1, 0, 0, 0, np.nan, np.nan])


def test_classes_that_share_an_output():
    results = lettered("domain_incremental_sl").apply(Scripted([0, 1, 1, 1, 0, 0]))
    assert results.confusion_matrix().loc["c"].to_dict() == {"a/c/e": 0, "b/d/f": 5}
    assert results.class_accuracy().iloc[-1].tolist() == [1, 1, 0, 1, 1, 0]
    assert list(results.analysis) == ["calibration_error"]


def test_calibration_by_hand():
    confidence, is_right = np.array([1, 0.95, 0.5, 0.52]), np.array([True, False, True, True])
    assert calibration_error(confidence, is_right) == pytest.approx((0.95 + 0.98) / 4)


def test_saved_predictions_lead_back_to_the_table(tmp_path):
    x, y, _, _ = blobs(range(6), features=2, train=30)
    table = pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "kind": LETTERS[y]}).sample(frac=1)
    table.to_csv(tmp_path / "data.csv", index=False)
    options = {"dataset": tmp_path / "data.csv", "target": "kind", "class_order": "random"}
    results = tiny("incremental_sl", nb_classes=4, **options).apply(
        make_method("baseline", max_epochs=1),
        Config(save_predictions=True, output_dir=tmp_path / "run"),
    )
    for row in range(2):
        saved = pd.read_csv(tmp_path / f"run/predictions/row_00{row}.csv")
        assert saved.label.tolist() == table.kind.iloc[saved.row - 2].tolist()
        assert (
            saved.groupby("task").correct.mean().tolist() == results.transfer_matrix[row].tolist()
        )
    theirs = confusion_matrix(saved.label, saved.prediction, labels=results.labels)
    assert (results.confusion_matrix().to_numpy() == theirs).all()
    assert saved.probability.between(0.25, 1).all()


def test_saved_predictions_name_their_images_in_an_extension_too(tmp_path):
    for folder, kinds in (("old", "ab"), ("new", "cd")):
        for kind in kinds:
            (tmp_path / folder / kind).mkdir(parents=True)
            for number in range(10):
                image = Image.new("L", (2, 2), ord(kind) + 9 * number)
                image.save(tmp_path / folder / kind / f"{number}.png")
    config = Config(save_predictions=True, output_dir=tmp_path / "run")
    tiny("incremental_sl", dataset=tmp_path / "old", nb_tasks=1).apply(make_method("ncm"), config)
    results = extend_run(tmp_path / "run", tmp_path / "new", tmp_path / "next")
    saved = pd.read_csv(tmp_path / "next/predictions/row_001.csv")
    assert [file.split("/")[-2] for file in saved.file] == list(saved.label) == list("aabbccdd")
    assert results.class_accuracy().notna().sum(axis=1).tolist() == [2, 4]
    assert results.analysis["wrong_task_error"][0] is None


def test_saved_predictions_in_regression(tmp_path):
    config = Config(save_predictions=True, output_dir=tmp_path)
    results = tiny("incremental_sl", dataset=lines()).apply(make_method("baseline"), config)
    saved = pd.read_csv(tmp_path / "predictions/row_001.csv")
    assert ((saved.target - saved.prediction) ** 2).mean() == pytest.approx(results.objective, 1e-4)
    with pytest.raises(UserError, match="without classes"):
        results.confusion_matrix()


def test_a_thousand_classes_leave_the_results_small(tmp_path):
    setting = tiny("incremental_sl", dataset=tagged(1000, 1, 2), nb_tasks=10, val_fraction=0)
    setting.apply(Scripted(list(range(1000))), Config(output_dir=tmp_path))
    stored = json.loads((tmp_path / "results.json").read_bytes())
    assert len(json.dumps(stored)) < 25_000 and (tmp_path / "confusion.npz").stat().st_size < 40_000


def test_stored_bytes_count_each_view_of_a_tensor_and_tied_weights_once():
    mask, network = torch.ones(8, dtype=torch.bool), torch.nn.Linear(2, 2)
    assert stored_bytes([mask, mask.view(8, 1), mask[:3]], network) == 8 + 8 + 3
    layer = torch.nn.Linear(3, 3, bias=False)
    assert stored_bytes([torch.nn.Sequential(layer, layer), network], network) == 4 * 9


def test_stored_bytes_count_what_a_strategy_keeps():
    def costs(name, **options):
        return tiny("incremental_sl").apply(make_method(name, max_epochs=1, **options)).statistics

    plain, replay = costs("baseline"), costs("er", er={"buffer_size": 10})
    assert plain["stored_bytes"] == 0 < replay["stored_bytes"] == replay["buffer_bytes"]
    agent = tiny("incremental_rl").apply(make_method("dqn", hidden=[4])).statistics
    assert agent["stored_bytes"] == agent["buffer_bytes"] + 4 * agent["parameters"]
    # An importance and an anchor for each weight.
    assert costs("ewc")["stored_bytes"] == 2 * 4 * plain["parameters"]


PROBES = ["linear_probe", "cka", "stability_gap"]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", ["incremental_sl", "task_incremental_sl", "continual_sl"])
def test_probes_change_no_training_and_resume(name, tmp_path, monkeypatch):
    def run(**config):
        method = make_method("baseline", hidden=[8])
        method.use_strategies([Stop()])
        return tiny(name, dataset=blobs(range(6)), nb_tasks=3).apply(method, Config(**config))

    plain, probed = run(), run(probes=PROBES)
    assert (plain.transfer_matrix == probed.transfer_matrix).all()
    assert plain.analysis == probed.analysis
    config = {"probes": PROBES, "output_dir": tmp_path, "checkpoint_every": 1}
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Stop, "at", probed.row_steps[1] + 2)
        run(**config)
    resumed = run(**config, resume=True)
    assert (resumed.probes, resumed.analysis) == (probed.probes, probed.analysis)
    assert resumed.confusion_matrix(0).equals(probed.confusion_matrix(0))


class Turning(Scripted):
    """Its features turn and grow with the second task, and are noise after the third."""

    def on_task_switch(self, task_id):
        self.task = task_id

    def get_features(self, observations):
        one_hot = torch.eye(6)[observations.x[:, 0].long()]
        if self.task == 2:
            return torch.randn(len(one_hot), 3)
        return 5 * one_hot.flip(1) + 1 if self.task else one_hot


def test_the_linear_probe_and_cka_on_known_features():
    setting = tiny("incremental_sl", dataset=tagged(train=60, test=60), nb_tasks=3)
    _, turned, noise = setting.apply(Turning([0] * 6), Config(probes=PROBES[:2])).probes
    assert turned["linear_probe"] == 1 and turned["cka"] == [pytest.approx(1), None, None]
    assert noise["linear_probe"] < 0.25 and np.abs(noise["cka"][:2]).max() < 0.06


def test_the_centred_gram_gives_the_unbiased_hsic():
    x, y, n = torch.randn(9, 4).double(), torch.randn(9, 2).double(), 9
    a, b = ((each @ each.T).fill_diagonal_(0) for each in (x, y))
    # Song et al. (2012), without the common factor.
    hsic = (a @ b).trace() + a.sum() * b.sum() / ((n - 1) * (n - 2)) - 2 * (a @ b).sum() / (n - 2)
    assert float((centred_gram(x) * centred_gram(y)).sum()) == pytest.approx(float(hsic))


def test_the_stability_gap_by_hand():
    class Dipping(Scripted):
        def fit(self, train_env, valid_env):
            for step, _ in enumerate(train_env, 1):
                if self.task == 1:
                    self.answers[:2] = torch.tensor({2: [5, 5]}.get(step, [0, 5]))

        def on_task_switch(self, task_id):
            self.task = task_id

    probes = lettered().apply(Dipping(list(range(6))), Config(probes=["stability_gap"])).probes
    assert [each["earlier_tasks_change"] for each in probes[:3]] == [-0.5, -1, -0.5]
    gaps = [(p["stability_gap"], p["stability_recovery"]) for p in probes if "stability_gap" in p]
    assert gaps == [(1, 0.5), (0, 0)]


def test_a_probe_with_labels_that_gives_an_array_at_task_ends(tmp_path):
    @at_task_ends
    def counts(method, observations, labels):
        assert (observations.x[:, 0] == labels).all() and observations.task_labels is None
        return labels.bincount()

    config = Config(probes=[counts], eval_every=2, eval_batch_size=7, output_dir=tmp_path)
    results = lettered().apply(Scripted([0] * 6), config)
    assert Results.load(tmp_path).probes == [
        {"step": step, "counts": [5] * 6} for step in results.row_steps
    ]
    assert pd.read_csv(tmp_path / "metrics.csv")["probe/counts"].dropna().tolist() == [5] * 3


def test_a_probes_one_entry_is_a_number():
    config = Config(probes=[lambda method: {"one": torch.tensor([0.5])}])
    assert lettered().apply(Scripted([0] * 6), config).probes[0]["one"] == 0.5


def test_labels_do_not_reach_the_method():
    class Nosy(Scripted):
        def named_probes(self):
            return {"peek": lambda method, observations, labels: 0}

    with pytest.raises(UserError, match="cannot have the labels"):
        lettered().apply(Nosy([0] * 6), Config(probes=["peek"]))

    def teach(method, observations, labels):
        next(method.model.parameters()).data.add_(labels.float().mean())
        return 0

    with pytest.raises(UserError, match="changed the method's state"):
        lettered().apply(make_method("baseline"), Config(probes=[teach]))


@pytest.mark.parametrize(
    ("setting", "config", "message"),
    [
        ("incremental_rl", {"probes": ["cka"]}, "needs a supervised setting"),
        ("incremental_rl", {"probes": [lambda a, b, c: 0]}, "asks for labels"),
        ("incremental_rl", {"save_predictions": True}, "no test samples"),
        ("traditional_sl", {"probes": ["stability_gap"]}, "one after another"),
        ("incremental_sl", {"probes": ["linear_probe"]}, "get_features"),
    ],
)
def test_what_cannot_be_measured_is_refused(setting, config, message, tmp_path):
    with pytest.raises(UserError, match=message):
        tiny(setting).apply(Scripted([0]), Config(output_dir=tmp_path, **config))
