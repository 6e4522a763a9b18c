import csv
import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from sequoia_like import Results, UserError
from sequoia_like.core.results.transfer import CurvePoint
from sequoia_like.experiments import Report
from sequoia_like.experiments.report.curves import curve_of
from sequoia_like.experiments.report.differences import differences_to
from sequoia_like.experiments.report.estimates import estimate, holm, interquartile_mean, mean
from sequoia_like.main import main

AWKWARD = '=1+<script>"a"</script> | *b* _c_ [d](e) &amp; 50% $x^2$ \\input{f} -- `g`'


def made(method="er", seed=0, score=0.5, name="accuracy", **fields):
    usual = {
        "setting": "incremental_sl",
        "transfer_matrix": [[1, 0], [score, score]],
        "initial_scores": [0, 0],
        "seconds": {"train": 1.0, "eval": 0.5},
    }
    return Results(
        method=method,
        seed=seed,
        objective_name=name,
        lower_is_better=name == "mse",
        **usual | fields,
    )


def store(folder, *runs):
    for results in runs:
        own = folder / str(len(list(folder.iterdir())))
        own.mkdir()
        (own / "results.json").write_text(json.dumps(results.to_dict()))
    return Report.load(folder)


def seeds(method, scores, first=0, **fields):
    return [made(method, seed, score, **fields) for seed, score in enumerate(scores, first)]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("count", range(1, 12))
def test_the_interquartile_mean_is_scipys(count):
    values = np.random.default_rng(count).normal(size=(3, count))
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25, axis=1))


@pytest.mark.parametrize("count", [2, 3, 8, 100])
def test_the_interval_and_the_test_are_scipys(count):
    a, b = np.random.default_rng(0).normal(size=(2, count))
    for own, theirs in (
        (estimate(mean, a), stats.ttest_1samp(a, 0)),
        (estimate(mean, a, b), stats.ttest_rel(a, b)),
    ):
        assert (own.low, own.high, own.p) == pytest.approx(
            (*theirs.confidence_interval(), theirs[1])
        )


def test_the_interquartile_means_interval_by_hand():
    # Winsorised, these are 2, 2, 3, 7, 7, whose squares about their mean add up to 26.8.
    own = estimate(interquartile_mean, [3, -50, 7, 2, 90])
    assert (own.value, own.high) == pytest.approx((4, 4 + 4.30265 * (26.8 / (3 * 2)) ** 0.5), 1e-5)


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("statistic", [mean, interquartile_mean])
def test_intervals_of_few_seeds_cover_the_truth(statistic, count):
    samples = np.random.default_rng(0).normal(size=(1500, count))
    intervals = [estimate(statistic, values) for values in samples]
    assert 0.925 < np.mean([each.low < 0 < each.high for each in intervals]) < 0.97


def test_holms_correction_by_hand():
    assert holm([0.04, 0.01, 0.03], 3) == pytest.approx([0.06, 0.03, 0.06])
    assert holm([0.3, 0.01], 6) == pytest.approx([1, 0.06])


def test_the_best_of_equal_methods_is_seldom_called_better():
    def is_any_clear(scores):
        by_seed = {name: dict(enumerate(own)) for name, own in enumerate(scores)}
        found = differences_to(scores.mean(1).argmax(), by_seed, mean, is_chosen_by_score=True)
        return any(each.is_clear for each in found.values())

    studies = np.random.default_rng(0).normal(size=(500, 6, 5))
    assert 0 < np.mean(list(map(is_any_clear, studies))) < 0.06


def test_the_seeds_that_would_settle_a_call_give_a_test_its_power():
    own = estimate(mean, [-0.3, 0.7, 1.7])
    count = own.seeds_to_settle(0.05)
    power = stats.nct.sf(stats.t.ppf(0.975, count - 1), count - 1, 0.7 * count**0.5)
    assert 0.78 < power < 0.85


def test_a_table_says_which_rows_cannot_be_told_from_the_best(tmp_path):
    scores = {"a": [0.8, 0.9, 0.85], "b": [0.81, 0.86, 0.83], "c": [0.2, 0.31, 0.24]}
    report = store(tmp_path, *(run for name, own in scores.items() for run in seeds(name, own)))
    assert re.search(r"b cannot be told from a. About \d+ more seeds", report.to_markdown())
    table = report.to_dataframe()
    assert table.like_best.tolist() == [True, True, False]
    assert table.difference_p[2] == pytest.approx(3 * stats.ttest_rel(scores["a"], scores["c"])[1])
    assert table.forgetting_difference[2] == pytest.approx(0.6)
    named = Report.load(tmp_path, versus="a").to_dataframe()
    assert named.difference_p[2] == pytest.approx(table.difference_p[2] * 2 / 3)


def test_ranks_and_differences_by_hand(tmp_path):
    spread = np.array([0.1, 0.3, 0.5, 0.7])
    # The seeds differ far more than the methods, and only seeds 1 to 3 are shared.
    report = store(tmp_path, *seeds("a", spread + 0.02), *seeds("b", spread[1:], first=1))
    b, a = report.to_dataframe().itertuples()
    assert (b.method, b.rank, a.rank, a.paired_seeds, a.seconds) == ("b", 1, 2, 3, 1.5)
    assert (b.objective, a.objective, a.forgetting) == pytest.approx((0.5, 0.42, 0.58))
    assert (a.difference, a.difference_low, a.difference_high) == pytest.approx((0.02,) * 3)
    assert a.objective_low < 0.2 and np.isnan(b.difference)
    assert "+0.020 [+0.020, +0.020] (3 paired)" in report.to_markdown()
    assert "a did better than b on the seeds in common" in report.to_markdown()
    other = Report.load(tmp_path, versus="a").to_dataframe()
    assert other.difference[0] == pytest.approx(-0.02)


def test_lower_error_ranks_first_and_equals_share_a_rank(tmp_path):
    runs = [made(name, score=x, name="mse") for name, x in (("a", 3e3), ("b", 2e3), ("c", 2e3))]
    table = store(tmp_path, *runs).to_dataframe()
    assert list(zip(table.method, table["rank"], strict=True)) == [("b", 1), ("c", 1), ("a", 3)]


def test_a_table_says_where_budgets_differ(tmp_path):
    configs = {
        "er": {"max_epochs": 2, "max_steps": None, "er": {"buffer_size": 50}},
        "derpp": {"max_epochs": 6, "max_steps": None, "derpp": {"buffer_size": 500}},
        "ewc": {"max_epochs": 6, "max_steps": None},
        "ncm": {},
    }
    report = store(tmp_path, *(made(name, config=config) for name, config in configs.items()))
    said = (
        "The budgets differ: max_epochs is 6 for derpp and ewc, 2 for er; "
        "buffer_size is 500 for derpp, 50 for er."
    )
    for text in (report.summary(), report.to_markdown(), report.to_html(), report.to_latex()):
        assert said in " ".join(text.replace("\\_", "_").split())
    table = report.to_dataframe().set_index("method")
    assert table.max_epochs.dropna().to_dict() == {"derpp": 6, "ewc": 6, "er": 2}
    assert "max_steps" not in table


def test_rl_has_the_interquartile_mean(tmp_path):
    runs = seeds("ppo", [0, 100, 200, 300, 9000], name="episode_return", setting="incremental_rl")
    assert store(tmp_path, *runs).to_dataframe().objective[0] == 200


def test_one_seed_shows_no_interval(tmp_path):
    report = store(tmp_path, made("a"), made("b", score=0.4))
    assert report.to_dataframe().filter(regex="_(low|high)$").isna().all(axis=None)
    for text in (report.to_markdown(), report.to_latex(), report.summary(), report.to_html()):
        assert "0.400" in text and not re.search(r"\d \[|\[\d", text)


def test_only_seeds_of_one_experiment_are_pooled(tmp_path):
    def run(seed, size=5, evaluated_on="test", **config):
        config |= {"er": {"buffer_size": size}, "seed": seed}
        return made(seed=seed, config={"dataset": "digits"} | config, evaluated_on=evaluated_on)

    runs = [run(0), run(0), run(1, threads=4), run(2, size=9), run(3, dataset="mnist")]
    table = store(tmp_path, *runs, run(4, evaluated_on="validation")).to_dataframe()
    assert sorted(zip(table.problem, table.method, table.seeds, strict=True)) == [
        ("incremental_sl on digits", "er (er.buffer_size=5)", 2),
        ("incremental_sl on digits", "er (er.buffer_size=9)", 1),
        ("incremental_sl on digits, validation data", "er", 1),
        ("incremental_sl on mnist", "er", 1),
    ]


def test_two_results_for_one_seed_are_refused(tmp_path):
    with pytest.raises(UserError, match="same options and seed"):
        store(tmp_path, made(score=0.1), made(score=0.9))


def test_damaged_and_unfinished_runs_are_named(tmp_path):
    store(tmp_path, *seeds("er", [0.1, 0.2]))
    (tmp_path / "1/results.json").write_text('{"format": 1, "sett')
    (tmp_path / "begun").mkdir()
    (tmp_path / "begun/run.json").write_text("{}")
    with pytest.warns(match="Cannot read results"):
        summary = Report.load(tmp_path).summary()
    assert "Left out 1: Cannot read" in summary and "Left out begun" in summary


def test_the_formats_hold_the_same_table(tmp_path):
    report = store(tmp_path, *seeds("a", [0.25, 0.5, 1]), *seeds("b", [0.2, 0.3, 0.4]))
    stored = pd.read_csv(io.StringIO(report.to_csv()))
    pd.testing.assert_frame_equal(stored, report.to_dataframe())
    for text in (report.to_markdown(), report.to_latex(), "".join(Page(report.to_html()).texts)):
        assert "0.300 [0.052, 0.548]" in text


def test_names_stay_text(tmp_path):
    config = {"dataset": "<b>x.csv", "note": "</pre><script>"}
    report = store(tmp_path, made(AWKWARD, config=config), made("b", score=0.1, config=config))
    page = Page(report.to_html())
    assert AWKWARD in page.texts and "script" not in page.tags
    assert "incremental_sl on <b>x.csv" in page.texts
    markdown = Page(MarkdownIt().enable("table").render(report.to_markdown()))
    assert AWKWARD in markdown.texts
    assert markdown.tags == {"h2", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert next(csv.DictReader(io.StringIO(report.to_csv())))["method"] == f"'{AWKWARD}"
    assert (
        r"\_c\_ [d](e) \&amp; 50\% \$x\textasciicircum{}2\$ \textbackslash{}input\{f\} -{}-"
        in report.to_latex()
    )
    assert AWKWARD in report.summary()


@pytest.mark.parametrize("tasks", [1, 3, 40])
def test_the_page_refers_to_nothing_outside(tasks, tmp_path):
    fields = {"transfer_matrix": np.zeros((tasks, tasks)), "initial_scores": np.zeros(tasks)}
    runs = [made(f"m{number}", name="mse", **fields) for number in range(12)]
    html = store(tmp_path, *runs).to_html()
    page = Page(html)
    assert ("img" in page.tags) == (tasks == 40) and "nan" not in html
    assert all(link.startswith(("#", "data:")) for link in page.links) and "url(" not in html


def test_curves_by_hand():
    curve = [CurvePoint(5, 0, [0.6, 0.2]), CurvePoint(15, 1, [0.8, 0.4])]
    results = made(score=0.7, curve=curve, row_steps=[10, 30])
    places, begun = curve_of(results, seen_only=True)
    assert places.tolist() == [0.5, 1, 1.25, 2]
    assert begun == pytest.approx([0.6, 1, 0.6, 0.7])
    assert curve_of(results, seen_only=False)[1] == pytest.approx([0, 0.4, 0.5, 0.6, 0.7])


def test_a_curve_has_one_test_set(tmp_path):
    curve = [CurvePoint(5, 0, [0.6, 0.2]), CurvePoint(10, 0, [0.7, 0.3])]
    fields = {"score": 0.7, "curve": curve, "row_steps": [10, 30]}
    results = made(**fields, config={"eval_subset": 4})
    assert np.allclose(curve_of(results, seen_only=True), [[1, 2], [1, 0.7]])
    assert np.allclose(curve_of(results, seen_only=True, subset=4), [[0.5, 1], [0.6, 0.7]])
    html = store(tmp_path, made("better", score=0.9), results).to_html()
    # Both are in the two charts of the whole test set. The second has two more, in its own colour.
    lines = re.findall(r'<g class="([^"]+)"><title>(\w+)</title>\s*<polygon', html)
    assert [name for _, name in lines] == ["er", "better", "er", "better", "er", "er"]
    assert len(set(lines)) == 2 and html.count("all tasks, with eval_subset 4") >= 1


def test_the_command(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2 and "no finished run" in capsys.readouterr().err
    store(tmp_path, made("replay"))
    assert main(["report", str(tmp_path), "--versus", "replai"]) == 2
    assert "Did you mean 'replay'" in capsys.readouterr().err
    assert main(["report", str(tmp_path), "--output_dir", str(tmp_path / "paper")]) == 0
    assert len(list(tmp_path.glob("paper/report.*"))) == 4


def test_a_large_error_leaves_the_small_ones_their_digits(tmp_path):
    runs = [made(name, score=x, name="mse") for name, x in (("a", 0.012), ("b", 4000))]
    assert "0.01200" in store(tmp_path, *runs).to_markdown()


def test_seeds_that_tie_only_in_the_middle_give_no_certainty():
    scores = [0.9, 0.25, 0.5, 0.5]
    own = estimate(interquartile_mean, scores)
    assert own.value == 0.5
    assert own.high - own.value == pytest.approx(stats.sem(scores) * stats.t.ppf(0.975, 3))
    assert estimate(interquartile_mean, scores, [0.4] * 4).p > 0.05
    assert estimate(interquartile_mean, [0.5] * 4).high == 0.5


def test_a_caption_says_if_the_mean_has_another_winner(tmp_path):
    steady, lucky = [5, 5.1, 5.2, 5.3], [1, 4, 4.5, 40]
    runs = [*seeds("a", steady, name="episode_return"), *seeds("b", lucky, name="episode_return")]
    store(tmp_path, *runs)
    assert "By the plain mean, b would be first." in Report.load(tmp_path).summary()


def test_means_that_tie_to_rounding_have_no_other_winner(tmp_path):
    first, second = [0, 0.3, 0.3, 0.3, 0.3], [0.2, 0.2, 0.2, 0.2, 0.4]
    store(tmp_path, *seeds("a", first, name="success"), *seeds("b", second, name="success"))
    assert "would be first" not in Report.load(tmp_path).summary()


def test_a_run_that_never_heard_of_success_had_none(tmp_path):
    rates = enumerate([0.6, None, 0.3])
    store(tmp_path, *(made(seed=s, name="episode_return", success_rate=rate) for s, rate in rates))
    assert Report.load(tmp_path).to_dataframe()["success_rate"].tolist() == [pytest.approx(0.3)]


def test_a_table_says_who_has_another_classifier_or_keeps_all_the_data(tmp_path):
    def run(method, accuracy, size):
        pooled = {"accuracy": accuracy, "head": [1, 0.2], "nearest_mean": [1, 0.6]}
        config = {"method": method, method: {"buffer_size": size}}
        return made(method, pooled=pooled, config=config, tasks=[{"train_samples": 50}] * 2)

    report = store(tmp_path, run("icarl", [1, 0.6], 99), run("er", [1, 0.2], 100))
    for text in (report.summary(), report.to_paper_table()):
        assert "For icarl the classifier is the nearest mean" in text
        assert "The memory of er is no smaller than the training set." in text


def test_a_caption_is_silent_if_the_mean_has_the_same_winner(tmp_path):
    high, low = [5, 5.1, 5.2, 5.3], [1, 4, 4.5, 6]
    runs = [*seeds("a", high, name="episode_return"), *seeds("b", low, name="episode_return")]
    assert "plain mean" not in store(tmp_path, *runs).summary()


def test_a_problem_that_knows_no_success_gets_no_rate_from_another(tmp_path):
    judged = made(name="episode_return", setting="incremental_rl", success_rate=0.6)
    report = store(tmp_path, judged, made(name="episode_return", setting="continual_rl"))
    assert {results.success_rate for results in report.results} == {0.6, None}


def test_a_classifier_that_all_rows_have_is_no_caveat(tmp_path):
    pooled = {"accuracy": [1, 0.6], "head": [1, 0.2], "nearest_mean": [1, 0.6]}
    report = store(tmp_path, made("icarl", pooled=pooled), made("scr", pooled=pooled))
    assert "the classifier is" not in report.summary() + report.to_paper_table()


def test_a_folder_with_only_an_unscored_run_names_it_in_full(tmp_path):
    refusal = pytest.raises(UserError, match="no finished run that can be ranked")
    with pytest.warns(match=re.escape(f"{tmp_path / '0'} is not ranked")), refusal:
        store(tmp_path, made(transfer_matrix=[[1, 0], [np.nan, 1]]))
