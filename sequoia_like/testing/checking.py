"""Running the checks on each setting that a method or a strategy applies to."""

import tempfile
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sequoia_like.core.errors import NoEffect, SequoiaWarning, UserError
from sequoia_like.core.method import Method
from sequoia_like.core.phrases import listed
from sequoia_like.core.seeding import seeded_globals
from sequoia_like.methods.factory import find
from sequoia_like.methods.registry import METHODS, STRATEGIES
from sequoia_like.methods.strategies.base import Strategy
from sequoia_like.runs.runtime import torch_threads
from sequoia_like.settings import SETTINGS, get_setting
from sequoia_like.testing.causes import described
from sequoia_like.testing.movement import Movement
from sequoia_like.testing.problems import problems, usual_settings
from sequoia_like.testing.report import CHECKS, PASSED, RUN, CheckReport, Findings, failed, skipped
from sequoia_like.testing.subjects import Subject
from sequoia_like.testing.trial import Trial


def check_strategy(cls: type[Strategy] | str, **options: Any) -> CheckReport:
    """Check a strategy, given as a class or by name, with the baseline as its learner.

    `options` are the strategy's own. It prints which checks ran on which settings, and raises
    `AssertionError` with the likely cause if one fails.
    """
    found: Any = find(cls) if isinstance(cls, str) and "+" not in cls else cls
    if not STRATEGIES.accepts(found):
        raise UserError(
            f"check_strategy needs a Strategy class or its name, not {cls!r}. For a method or a "
            "combination, use check_method."
        )
    name = cls if isinstance(cls, str) and ":" not in cls else found.name
    return _shown(check(Subject.of_strategy(found, name, options)))


def check_method(cls: type[Method] | str, **options: Any) -> CheckReport:
    """Check a method, given as a class or by a name such as `ppo+ewc`.

    `options` are the class's own, or those that `make_method` takes. It prints which checks ran on
    which settings, and raises `AssertionError` with the likely cause if one fails.
    """
    if isinstance(cls, str):
        return _shown(check(Subject.named(cls, options)))
    if not METHODS.accepts(cls):
        raise UserError(
            f"check_method needs a Method class or its name, not {cls!r}. For a strategy, use "
            "check_strategy."
        )
    return _shown(check(Subject.of_method(cls, options)))


def _shown(report: CheckReport) -> CheckReport:
    print(report.summary())
    if failures := report.failures():
        raise AssertionError("\n".join(failures)) from report.error
    return report


def check(subject: Subject, settings: Iterable[str] = ()) -> CheckReport:
    """Raises only where nothing can be checked, or an option is wrong."""
    names = [get_setting(name).name for name in settings] or usual_settings(subject.recipe)
    report, movements = CheckReport(subject.recipe.name), []
    idle: list[dict[str, NoEffect]] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        seeded_globals(0, torch.device("cpu")),
        torch_threads(1),
        torch.enable_grad(),
    ):
        subject.build()
        for name in dict.fromkeys(names):
            if reason := subject.recipe.why_not_applicable(SETTINGS[name]):
                report.refused[name] = f"{reason}."
                continue
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", SequoiaWarning)
                trial, dropped = _first_trial(subject, name, Path(folder, name), report)
                if trial is None:
                    continue
                said = [str(w.message) for w in caught if w.category is SequoiaWarning]
                trial.findings.notes += [f"it warns: {message}" for message in said]
                trial.compare_runs()
                movements.append(Movement.of(trial))
            idle.append(dropped)
    if not report.findings:
        tried = [n for n in names if not subject.recipe.why_not_applicable(SETTINGS[n])]
        reasons = " ".join(dict.fromkeys(report.refused[name] for name in tried or names))
        raise UserError(f"{report.name} runs on none of the tiny settings: {reasons}")
    for option, refusal in idle[0].items() if idle else ():
        if all(option in dropped for dropped in idle):
            raise refusal
    for movement in movements:
        _conclude(movement, [m for m in movements if m.trial.kind == movement.trial.kind])
    return report


def _first_trial(
    subject: Subject, setting: str, folder: Path, report: CheckReport
) -> tuple[Trial | None, dict[str, NoEffect]]:
    """On the first kind of data that it runs on, less the options that have no effect there."""
    crashes: dict[str, Exception] = {}
    refusals: list[UserError] = []
    for problem in problems(setting):
        dropped: dict[str, NoEffect] = {}
        while True:
            try:
                trial = Trial(replace(subject, idle=frozenset(dropped)), problem, folder)
            except UserError as error:
                if isinstance(error, NoEffect) and error.option in subject.options.keys() - dropped:
                    dropped[error.option] = error
                    continue
                refusals.append(error)
            except Exception as error:
                crashes[problem.data] = error
            else:
                report.findings[setting] = trial.findings
                trial.findings.notes += [
                    f"with {data}, it raises {described(error)}." for data, error in crashes.items()
                ] + [str(refusal) for refusal in dropped.values()]
                return trial, dropped
            break
    for data, crash in list(crashes.items())[:1]:
        verdicts = dict.fromkeys(CHECKS, skipped("it does not get through a run."))
        reason = (
            f"it raises {described(crash)}. Take sizes from the setting's spaces. If it is not "
            "meant for this setting, say so in a strategy's `needs` or a method's `target_setting`."
        )
        report.findings[setting] = Findings(data, verdicts | {RUN: failed(reason)}, error=crash)
    if not crashes:
        report.refused[setting] = str(refusals[0])
    return None, {}


def _conclude(movement: Movement, of_kind: list[Movement]) -> None:
    subject, findings = movement.trial.subject, movement.trial.findings
    if movement.inert:
        reason = (
            f"{listed(movement.inert)} changed no weight and no answer in so short a run. If it "
            "should act here, give options that make it act sooner."
        )
        if subject.includes_learner or len(movement.inert) < len(subject.recipe.strategies):
            findings.notes.append(reason)
        else:
            # They have shown only that the baseline is sound.
            findings.verdicts = {
                check: skipped(reason) if verdict is PASSED else verdict
                for check, verdict in findings.verdicts.items()
            }
    findings.verdicts["parameters"] = movement.verdict(of_kind)
