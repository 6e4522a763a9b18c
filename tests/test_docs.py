"""The examples in the manual run as they are written."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from sequoia_like.experiments import Report
from sequoia_like.experiments.info import applicability
from sequoia_like.main import main

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs/start/tutorial.md"
TRAINED = ROOT / "docs/guides/trained-models.md"
# Without the pages that `make docs` generates.
PAGES = [
    ROOT / "README.md",
    *sorted({*ROOT.glob("docs/**/*.md")} - {*ROOT.glob("docs/reference/generated/*")}),
]
EXAMPLES = [
    pytest.param(
        language,
        code,
        id=f"{page.stem}-{number}",
        marks=[pytest.mark.plots, pytest.mark.slow] if "make_plots" in code else [],
    )
    for page in PAGES
    if page not in (TUTORIAL, TRAINED)
    for number, (language, code) in enumerate(
        re.findall(r"```(python|sh|yaml)\n(.*?)```", page.read_text("utf-8"), re.S)
    )
    if language != "sh" or re.search(r"^sequoia-like ", code, re.M)
]


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    """A study would start one for each core, and the tests run two at a time."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_example(language, code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if language == "python":
        exec(compile(code, "example", "exec", dont_inherit=True), {"__name__": __name__})
    elif language == "yaml":
        Path("example.yaml").write_text(code)
        command = ["study"] if "methods:" in code else ["sweep"] if "max_runs:" in code else []
        assert main([*command, "--config", "example.yaml"]) == 0
    else:
        for line in re.findall(r"^sequoia-like (.*)", code, re.M):
            assert main(shlex.split(line)) == 0
    assert capsys.readouterr().out


@pytest.mark.slow
def test_pictures_go_through_training_predicting_extending_and_exporting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", TRAINED.read_text("utf-8"), re.S):
        if language == "python":
            exec(compile(code, "example", "exec", dont_inherit=True), names)
        for line in re.findall(r"^sequoia-like (.*)", code, re.M):
            assert main(shlex.split(line)) == 0
    assert Path("predictions.csv").read_text().count(",red,") == 20


SHORTER = {"--max_runs 16": "--max_runs 1", "0 1 2 3 4": "0 1", "20000": "5120"}


@pytest.mark.slow
@pytest.mark.plots
@pytest.mark.parametrize("changes", [SHORTER, pytest.param({}, marks=pytest.mark.grid)])
def test_the_tutorial_ends_with_a_table_of_two_problems_and_a_figure(
    changes, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    text = TUTORIAL.read_text("utf-8")
    for old, new in changes.items():
        text = text.replace(old, new)
    for language, file, code in re.findall(r"```(python|sh|yaml) ?(\S*)\n(.*?)```", text, re.S):
        if file:
            assert len(code.splitlines()) < 40
            Path(file).write_text(code)
        elif language == "python":
            exec(code)
        else:
            assert not any(main(shlex.split(line)[1:]) for line in code.splitlines())
    del sys.modules["echo"]
    assert Path("paper/report.tex").read_text().count(r"\begin{table}") == 2
    table = Path("paper/report-table.tex").read_text()
    assert table.count(r"\multicolumn") == 2 and "were tuned" in table
    assert re.search(r"^Echo( & [^&]+ \$\\pm\$ [\d.]+){4} ", table, re.M)
    for included in re.findall(r"{(paper/.*)}", text):
        assert Path(included).stat().st_size > 500
    scores = Report.load("paper").to_dataframe().set_index("method").objective
    assert len(scores) == 8 and scores["Echo"] > 2 * scores["baseline"]


def test_links_lead_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists() and "generated/" not in file, (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in slugs, (page.name, file, anchor)


def test_the_table_of_what_applies_where_is_the_generated_one():
    page = (ROOT / "docs/guides/methods.md").read_text("utf-8")
    assert f"```text\n{applicability()}\n```" in page
