"""The metric that heads a table, and the published figures beside it."""

import csv
import io
import re

import pytest
import yaml

from sequoia_like import Config, Results, UserError
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.core.results.transfer import CurvePoint
from sequoia_like.experiments import Report, make_experiment, presets, run_sweep
from sequoia_like.experiments.report.known_data import why_taken_for
from sequoia_like.experiments.stored import resume
from sequoia_like.main import main
from sequoia_like.methods import make_method
from tests.experiments.test_report import AWKWARD, Page, made, store
from tests.support.data import blobs, lines, tiny

UNEQUAL = [{"scored_samples": 30}, {"scored_samples": 10}]


def two_methods(headline=None, **fields):
    """By task `even` is better, 0.6 to 0.5. By sample `first` is, 0.7 to 0.6."""
    return [
        made(
            name,
            transfer_matrix=[[1, 0], last],
            tasks=UNEQUAL,
            **{"config": {"headline": headline}} | fields,
        )
        for name, last in (("even", [0.6, 0.6]), ("first", [0.9, 0.1]))
    ]


def test_the_headline_ranks_and_the_objective_stays_what_it_is(tmp_path):
    runs = two_methods("pooled_average")
    runs[0].seconds = {"train": 3.0}
    report = store(tmp_path, *runs)
    first, even = report.to_dataframe().itertuples()
    assert (first.method, first.headline, first.objective) == ("first", "pooled_average", 0.5)
    assert (first.pooled_average, even.difference) == pytest.approx((0.85, -0.05))
    text = report.to_markdown()
    assert "| pooled last | pooled average | difference to first in pooled average |" in text
    assert "| 2 | even | 1 | 0.600 | 0.800 | -0.050 |" in text
    assert "Pooled last is the accuracy over all samples" in text
    page = Page(report.to_html()).texts
    assert "first: 0.850 at 1.5" in page and "accuracy on all tasks" in page
    assert "| 1 | even | 1 | 0.600 |" in Report.load(tmp_path, headline="objective").to_markdown()


@pytest.mark.parametrize(
    ("name", "headline", "best"),
    [
        ("accuracy", "forgetting", "high"),
        ("mse", "forgetting", "low"),
        ("mse", "backward_transfer", "low"),
        ("mse", "average_incremental", "low"),
    ],
)
def test_each_headline_has_its_own_direction(tmp_path, name, headline, best):
    store(tmp_path, made("low", score=0.2, name=name), made("high", score=0.8, name=name))
    assert Report.load(tmp_path, headline=headline).to_dataframe().method[0] == best


@pytest.mark.parametrize(
    ("headlines", "caption"),
    [
        ((None, "pooled_last"), "Ranked by pooled last"),
        (("forgetting", "pooled_last"), "Final test accuracy.*different headlines"),
        (("head_last", None), "Final test accuracy.*head_last is undefined for even, first"),
    ],
)
def test_headlines_do_not_split_a_table(tmp_path, headlines, caption):
    runs = [run for seed, name in enumerate(headlines) for run in two_methods(name, seed=seed)]
    report = store(tmp_path, *runs)
    assert list(report.to_dataframe().seeds) == [2, 2]
    assert re.search(caption, report.summary())


def test_curves_on_other_schedules_do_not_rank(tmp_path):
    curve = [CurvePoint(1, 0, [1, 0])]
    runs = [made(f"m{n}", curve=curve, config={"eval_every": n}) for n in (1, 2)]
    store(tmp_path, *runs)
    with pytest.raises(UserError, match="differ in eval_every"):
        Report.load(tmp_path, headline="anytime")


def test_the_report_command_takes_a_headline(tmp_path, capsys):
    store(tmp_path, *two_methods())
    assert main(["report", str(tmp_path), "--headline", "pooled_last"]) == 0
    assert "difference to first" in capsys.readouterr().out
    for name, cause in (("poled_last", "mean 'pooled_last'"), ("a_auc", "undefined for")):
        assert main(["report", str(tmp_path), "--headline", name]) == 2
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("headline", "setting", "options", "cause"),
    [
        ("poled_last", "incremental_sl", {}, "Did you mean 'pooled_last'"),
        ("a_auc", "incremental_sl", {}, "needs eval_every"),
        ("pooled_last", "incremental_rl", {}, "needs a classification"),
        ("pooled_last", "incremental_sl", {"dataset": lines()}, "needs a classification"),
        ("top5_last", "incremental_sl", {}, "more than five classes"),
        ("nearest_mean_last", "incremental_sl", {}, "herds exemplars"),
        ("forgetting", "traditional_sl", {}, "several tasks"),
        ("online", "incremental_sl", {}, "monitor_training_performance"),
        ("success_rate", "incremental_sl", {}, "an RL setting"),
    ],
)
def test_a_headline_that_the_run_cannot_have_is_refused(headline, setting, options, cause):
    with pytest.raises(UserError, match=cause):
        tiny(setting, **options).apply(make_method("baseline"), Config(headline=headline))


def test_a_run_resumes_under_another_headline(tmp_path):
    options = {"setting": "incremental_sl", "dataset": blobs(), "max_epochs": 1}
    make_experiment(**options, output_dir=tmp_path, headline="forgetting").run()
    (tmp_path / "results.json").unlink()
    make_experiment(**options, output_dir=tmp_path, headline="pooled_last", resume=True).run()
    assert Results.load(tmp_path).config["headline"] == "pooled_last"


@pytest.mark.slow
def test_a_sweep_optimises_the_headline(tmp_path):
    options = {"setting": "incremental_sl", "hidden": [8], "max_epochs": 1, "parallel_runs": 1}
    sweep = run_sweep(**options, max_runs=3, headline="forgetting", output_dir=tmp_path)
    scores = [Results.load(run).forgetting for run in sorted(tmp_path.glob("trial_*/seed_0"))]
    assert [trial.score for trial in sweep.trials] == scores and len(set(scores)) == 3
    assert sweep.best.score == min(scores) and "validation forgetting" in sweep.summary()


@pytest.fixture
def preset(tmp_path, monkeypatch):
    figures = [
        {"method": "er", "pooled_last": 0.61},
        {"method": "er", "with": {"er.buffer_size": 50}, "pooled_last": 0.72, "note": "Large."},
        {"method": "derpp", "pooled_last": 0.83, "differs": "It cheats."},
    ]
    content = {
        "description": "",
        "setting": "incremental_sl",
        "dataset": "digits",
        "nb_tasks": 2,
        "val_fraction": 0,
        "batch_size": 400,
        "hidden": [4],
        "methods": {"er": {"er": {"rows_per_class": 2}}},
        "published": {
            "samples": {"train": 1437, "test": 360},
            "sources": [{"source": AWKWARD, "figures": figures}],
        },
    }
    figures[1]["with"]["er.rows_per_class"] = None
    (tmp_path / "presets").mkdir()
    (tmp_path / "presets/paper.yaml").write_text(yaml.safe_dump(content))
    monkeypatch.setattr(presets, "FOLDER", tmp_path / "presets")

    def reported(**options):
        options = {"preset": "paper", "method": "er", "output_dir": tmp_path / "run"} | options
        make_experiment(**options).run()
        return Report.load(tmp_path / "run")

    return reported


def record_of(report):
    return next(csv.DictReader(io.StringIO(report.to_csv())))


@pytest.mark.parametrize(
    ("options", "figure", "departures"),
    [
        ({}, "0.61", ""),
        ({"seed": 3, "eval_every": 5, "num_workers": None}, "0.61", ""),
        ({"er.buffer_size": 50}, "0.72", ""),
        ({"max_epochs": 2}, "0.61", "Here, max_epochs is 2, not the default."),
        ({"learning_rate": "0.01"}, "0.61", "Here, learning_rate is 0.01, not 0.001."),
        ({"er.buffer_size": 200}, "0.61", "Here, er.rows_per_class is unused, not 2."),
        ({"method": "derpp"}, "0.83", "It cheats."),
        ({"setting": "discrete_task_agnostic_sl"}, "0.61", "the setting is discrete_task_agnostic"),
        ({"evaluate_on": "validation", "val_fraction": 0.5}, "0.61", "on validation data"),
    ],
)
def test_a_figure_says_how_the_run_departs_from_its_protocol(preset, options, figure, departures):
    report = preset(**options)
    record = record_of(report)
    assert record["published_pooled_last"] == figure
    assert departures in record["published_departures"]
    assert bool(departures) == bool(record["published_departures"])
    for text in (report.summary(), report.to_markdown(), report.to_latex(), report.to_html()):
        assert figure in text and (f"{figure} (other protocol)" in text) == bool(departures)
        assert ("do not follow the published protocol" in text) == bool(departures)


def test_a_source_stays_text(preset):
    report = preset()
    page = Page(report.to_html())
    assert "script" not in page.tags and any(AWKWARD in text for text in page.texts)
    assert r"\input" not in report.to_latex() and "<script>" not in report.to_markdown()
    assert record_of(report)["published_source"] == f"'{AWKWARD}"


def test_other_data_gets_no_figure(preset):
    report = preset(dataset=blobs())
    assert "0.61" not in report.summary() and "not known to be digits" in report.summary()
    assert "published_pooled_last" not in record_of(report)


@pytest.mark.parametrize(
    ("path", "labels", "sign"),
    [
        ("/data/pictures", ["cat", "dog"], "the names of its classes"),
        ("/data/CIFAR-10.npz", [0, 1], "its name"),
        ("/data/cifar100.npz", [0, 1], None),
        ("/data/cifar10", ["cat", "monkey"], None),
    ],
)
def test_a_folder_stands_in_by_its_classes_or_its_name(path, labels, sign):
    assert why_taken_for("cifar10", made(labels=labels, config={"dataset": path})) == sign


def test_a_run_outlives_its_preset_and_can_be_compared_without_one(preset, tmp_path):
    preset()
    file = tmp_path / "presets/paper.yaml"
    file.rename(file.with_stem("renamed"))
    (tmp_path / "run/results.json").unlink()
    assert resume(tmp_path / "run").config["compare_with"] == "paper"
    with pytest.warns(SequoiaWarning, match="Unknown preset 'paper'"):
        assert "published" not in Report.load(tmp_path / "run").summary()
    record = record_of(Report.load(tmp_path / "run", compare_with="renamed"))
    assert (record["published_pooled_last"], record["published_departures"]) == ("0.61", "")


def test_a_preset_without_figures_is_nothing_to_compare_with():
    assert make_experiment(preset="split_mnist_class").config.compare_with is None
    with pytest.raises(UserError, match="no published figures"):
        make_experiment(setting="incremental_sl", compare_with="split_mnist_class")


@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.01}])
def test_a_papers_table_names_the_rows_that_depart_from_the_protocol(preset, options):
    table = preset(**options).to_paper_table()
    assert ("The runs of er depart from the published protocol." in table) == bool(options)
