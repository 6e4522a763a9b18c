"""A paper's table and figures, the tidy frames, and what a report says of protocol and tuning."""

import re

import numpy as np
import pytest
from scipy import stats

from sequoia_like import UserError
from sequoia_like.core.results.transfer import CurvePoint
from sequoia_like.experiments import Report, run_study, run_sweep
from sequoia_like.experiments.records import write_record
from sequoia_like.main import main
from tests.experiments.test_report import AWKWARD, Page, made, seeds, store
from tests.support.data import blobs

RL = {"name": "episode_return", "setting": "incremental_rl"}


@pytest.fixture
def two_problems(tmp_path):
    store(
        tmp_path,
        *seeds("a", [0.8, 0.9, 0.85], statistics={"stored_bytes": 123456}),
        *seeds("b", [0.81, 0.86, 0.83]),
        *seeds("c", [0.2, 0.31, 0.24]),
        *seeds("a", [0, 100, 200, 300, 9000], **RL),
    )
    return tmp_path


def rows(folder, **options):
    body = Report.load(folder, **options).to_paper_table().partition("\\midrule\n")[2]
    return body.partition("\\bottomrule")[0].replace(r"$\pm$", "±").splitlines()


def test_a_papers_table_by_hand(two_problems):
    assert rows(two_problems, metrics=["objective"]) == [
        # The mean, and not the interquartile mean of 200.
        r"a & \textbf{85.0} ± 5.0 & 1920.0 ± 3959.4 \\",
        r"b & \underline{83.3} ± 2.5 & -- \\",
        r"c & 25.0 ± 5.6 & -- \\",
    ]
    chosen = {"methods": ["c", "b"], "metrics": ["forgetting"], "percent": False, "decimals": 2}
    assert rows(two_problems, spread="se", **chosen) == [
        rf"c & 0.75 ± {stats.sem([0.2, 0.31, 0.24]):.2f} \\",
        r"b & \textbf{0.17} ± 0.01 \\",
    ]
    (row,) = rows(two_problems, methods="a", spread="none", metrics=["stored_bytes", "objective"])
    assert row == r"a & 123k & 85.0 & 200.0 \\"
    low, high = stats.ttest_1samp([80, 90, 85], 0).confidence_interval()
    assert f"[{low:.1f}, {high:.1f}]" in rows(two_problems, spread="interval")[0]


def test_rows_without_seeds_in_common_are_not_tied(tmp_path):
    report = store(tmp_path, *seeds("a", [0.9, 0.8]), *seeds("b", [0.1, 0.2], first=1))
    assert "underline{" not in report.to_paper_table()
    for text in (report.to_paper_table(), report.summary()):
        assert "in common with the best: b." in text and "cannot be told" not in text


def test_a_method_whose_runs_all_failed_is_named(tmp_path):
    (tmp_path / "problem/a").mkdir(parents=True)
    store(tmp_path / "problem/a", made("a"))
    cell = {"name": "b (λ=1)", "problem": "problem", "seed": 0, "failure": "No luck."}
    write_record(tmp_path / "problem/b/0/cell.json", cell)
    assert r"Runs of b ($\lambda$=1) failed" in Report.load(tmp_path).to_paper_table()


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"shift": "permute"}, "each of which has the same 50 training and 20 test samples"),
        ({"shared_test_set": True}, "with 100 training samples and one test set for all"),
        ({"extends": "old", "max_epochs": 4}, "The last task's training has 4 epochs"),
        ({"buffer_size": 50, "clone": {"buffer_size": 5}}, "a memory of 55 samples"),
    ],
)
def test_the_protocol_of_less_usual_runs(config, said, tmp_path):
    tasks = [{"train_samples": 50, "scored_samples": 20}] * 2
    assert said in store(tmp_path, made(config=config, tasks=tasks)).to_markdown()


def test_the_flags_choose_and_name(two_problems):
    names = "{b: Mine, _rl: Games, objective: ACC}"
    flags = ["--problems", "Games", "_sl", "--methods", "Mine", "a", "--label", "tab:x"]
    assert main(["report", str(two_problems), "--names", names, "--caption", "50%", *flags]) == 0
    table = (two_problems / "report-table.tex").read_text()
    assert r"\caption{50\%}\label{tab:x}" in table and "\nMine & -- & -- & " in table
    assert r"{c}{Games} & \multicolumn{2}{c}{incremental\_sl}" in table and r"ACC (\%)" in table
    assert "| c |" not in (two_problems / "report.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["z"]}, "No method is named"),
        ({"methods": ["a", "a"]}, "twice"),
        ({"metrics": ["forgeting"]}, "Did you mean"),
        ({"problems": ["incremental"]}, "several problems"),
        ({"problems": ["_rl"], "methods": ["b"]}, "No method is named"),
        ({"names": {"a": "b"}}, "twice"),
        ({"names": {"zz": "b"}}, "fits nothing"),
        ({"label": "a}b"}, "such as tab:main"),
        ({"sread": "se"}, "Did you mean"),
    ],
)
def test_a_choice_that_cannot_be_followed_is_refused(options, message, two_problems):
    with pytest.raises(UserError, match=message):
        Report.load(two_problems, **options)


@pytest.mark.plots
def test_names_stay_text_in_the_papers_files(tmp_path):
    report = store(tmp_path, made(AWKWARD), made("[b]", score=0.1), made(r"_$\oops$", score=0.2))
    report.save()
    for text in (report.to_paper_table(), report.to_appendix()):
        assert r"\input" not in text and "\n[b]" not in text
    figure = report.make_plots()["incremental_sl-tasks_begun"]
    assert [text.get_text() for text in figure.legends[0].get_texts()][1:] == [r"_$\oops$", "[b]"]
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[1, 100], [2, 50]]
    files = {path.name: path.read_bytes() for path in (tmp_path / "report-figures").iterdir()}
    assert len(files) == 6 and b"/Type3" not in files["incremental_sl-tasks_begun.pdf"]
    assert files["incremental_sl-transfer_matrices.png"].startswith(b"\x89PNG")
    figure.savefig(tmp_path / "report-figures/mine.pdf")
    Report.load(tmp_path, names={"incremental_sl": "new"}).save()
    left = {path.stem.partition("-")[0] for path in (tmp_path / "report-figures").iterdir()}
    assert left == {"new", "mine"}
    assert b"/Type3" not in (tmp_path / "report-figures/mine.pdf").read_bytes()


def test_the_frames(tmp_path):
    fields = {
        "row_steps": [10, 30],
        "curve": [CurvePoint(15, 1, [0.8, 0.4])],
        "probes": [{"step": 11, "gap": 0.3}, {"step": 30, "cka": [0.9, None]}],
        "config": {"method": "er", "er": {"buffer_size": 5}},
    }
    report = store(tmp_path, *seeds("mine", [0.5, 0.7], **fields))
    runs, tasks, steps = map(report.to_dataframe, ("run", "task", "step"))
    assert runs[["seed", "objective", "seconds"]].values.tolist() == [[0, 0.5, 1.5], [1, 0.7, 1.5]]
    for frame in (runs, tasks, steps):
        names = frame[["method", "option.method", "er.buffer_size"]].drop_duplicates()
        assert names.values.tolist() == [["mine", "er", 5]]
    matrix = tasks[tasks.seed == 1].pivot(index="row", columns="task", values="score")
    assert matrix.values.tolist() == [[0, 0], [1, 0], [0.7, 0.7]]
    own = steps[steps.seed == 1]
    assert own.kind.tolist() == ["start", "task end", "probe", "curve", "task end"]
    assert own.tasks_trained.tolist() == [0, 1, 1.05, 1.25, 2]
    np.testing.assert_allclose(own.mean_begun, [np.nan, 1, np.nan, 0.6, 0.7])
    assert own["probe/cka"].iloc[-1] == [0.9, None]
    assert "mean of cka" in Page(report.to_html()).texts
    with pytest.raises(UserError, match="level must be"):
        report.to_dataframe("seed")


@pytest.mark.slow
def test_from_a_sweep_to_a_table_that_states_its_protocol(tmp_path):
    x, y, x_test, y_test = blobs(["ant", "<bee>", "cat", "dog"])
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    common = {"setting": "incremental_sl", "dataset": tmp_path / "data.npz", "nb_tasks": 2}
    common |= {"max_epochs": 1, "parallel_runs": 1}
    sweep = run_sweep(method="er", max_runs=2, output_dir=tmp_path / "tuned", **common)
    methods = [sweep.best_config, "baseline"]
    run_study(methods=methods, seeds=[0], output_dir=tmp_path / "study", **common)
    report = Report.load(tmp_path)
    texts = " ".join(Page(report.to_html()).texts)
    assert (
        "The setting incremental_sl has 2 tasks of 2 classes, with 88 training and 36 test "
        "samples. Training has 1 epoch a task, batches of 32, the encoder mlp and a memory of 200 "
        "samples (er). These were tuned: er with 2 trials. No tuning is recorded for baseline."
    ) in texts
    assert re.search(r"mistakes .*<bee>|mistakes .*ant", texts) and "Wrong task error" in texts
    trials = report.to_dataframe().query("problem.str.startswith('Sweep of er in tuned')")
    assert sorted(trials.method) == ["trial 0", "trial 1"] and trials.learning_rate.nunique() == 2
    assert "trial 0" not in report.to_paper_table()
    appendix = report.to_appendix()
    assert "dataset = data.npz" in appendix and r"er.buffer\_size = 200" in appendix


def test_curves_on_other_schedules_have_no_best(tmp_path):
    for every, score in ((1, 1.0), (2, 0.5)):
        curve = [CurvePoint(1, 0, [score, 0])]
        store(tmp_path, *seeds(f"m{every}", [0.8, 0.9], curve=curve, config={"eval_every": every}))
    table = "".join(rows(tmp_path, metrics=["anytime"]))
    assert "50.0" in table and "textbf" not in table


def test_a_local_encoders_folder_stays_out_of_the_paper(tmp_path):
    store(tmp_path, *seeds("a", [0.8, 0.9], config={"encoder": "hf//home/author/models/tiny"}))
    table = Report.load(tmp_path).to_paper_table()
    assert "hf/tiny" in table and "author" not in table


def test_the_columns_of_continual_world_say_which_measures_they_are(tmp_path):
    store(tmp_path, made(name="success", auc=[0.6, 0.6], reference_auc=[0.2, 0.2]))
    report = Report.load(tmp_path, metrics=["cw_forgetting", "forward_transfer_auc"])
    assert re.search(r"Forgetting \(CW\).* & Forward transfer \(AUC\)", report.to_paper_table())
