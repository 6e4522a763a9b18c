"""Keeping the problems and methods that were asked for, under the names that were given."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.experiments.report.gathering import Comparison, Findings
from sequoia_like.experiments.report.options import ReportOptions


def _problem(text: str, titles: Mapping[Comparison, set[str]], option: str) -> Comparison:
    exact = [each for each, own in titles.items() if text in own]
    fitting = exact or [each for each, own in titles.items() if any(text in title for title in own)]
    if len(fitting) != 1:
        listed = "; ".join(each.title for each in fitting or titles)
        count = "several problems" if fitting else "nothing in this report. Its problems are"
        raise UserError(f"In {option}, {text!r} fits {count}: {listed or 'none'}.")
    return fitting[0]


def _refuse_namesakes(names: list[str], where: str) -> None:
    for name in (name for name in names if names.count(name) > 1):
        raise UserError(f"With these names, {where} would have {name!r} twice.")


def _renamed(
    problems: list[Comparison], names: Mapping[str, str], columns: Collection[str]
) -> list[Comparison]:
    methods = {row.name for each in problems for row in each.contenders}
    titles = {each: {each.title} for each in problems}
    new_titles = {
        _problem(old, titles, "names"): new
        for old, new in names.items()
        if old not in methods and old not in columns
    }
    renamed = [
        Comparison(
            new_titles.get(each, each.title),
            [replace(row, name=names.get(row.name, row.name)) for row in each.contenders],
            without_runs=[names.get(name, name) for name in each.without_runs],
        )
        for each in problems
    ]
    _refuse_namesakes([each.title for each in renamed], "the report")
    for each in renamed:
        _refuse_namesakes([row.name for row in each.contenders], each.title)
    return renamed


def selected(findings: Findings, options: ReportOptions, columns: Collection[str]) -> Findings:
    """A problem or a method may be asked for by either name. Sweeps stay as they are."""
    before = [each for each in findings.comparisons if each.sweep is None]
    problems = _renamed(before, options.names, columns)
    titles = {new: {old.title, new.title} for old, new in zip(before, problems, strict=True)}
    problems = [_problem(text, titles, "problems") for text in options.problems] or problems
    if len(set(problems)) < len(problems):
        raise UserError("problems names one problem twice.")
    known = list(dict.fromkeys(row.name for each in problems for row in each.contenders))
    for name in (wanted := [options.names.get(name, name) for name in options.methods]):
        if name not in known:
            raise UserError(f"No method is named {name!r}. {suggest(name, known)}")
    for each in problems if wanted else ():
        each.contenders = [row for row in each.contenders if row.name in wanted]
        each.without_runs = [name for name in each.without_runs if name in wanted]
        if options.problems and not each.contenders:
            raise UserError(f"{each.title} has none of these methods.")
    sweeps = [each for each in findings.comparisons if each.sweep is not None]
    return replace(findings, comparisons=[each for each in problems if each.contenders] + sweeps)
