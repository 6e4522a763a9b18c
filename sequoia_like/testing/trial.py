"""The checks on one setting. All but that of the parameters compare runs with one another."""

import csv
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from sequoia_like.core.config import Config
from sequoia_like.core.errors import UserError
from sequoia_like.core.phrases import listed
from sequoia_like.core.state import checksum
from sequoia_like.experiments.stored import load_method
from sequoia_like.runs.directory import METRICS
from sequoia_like.settings.launch import dry_run
from sequoia_like.testing.answers import Questions, where_batch_matters
from sequoia_like.testing.attributes import (
    attributes_of,
)
from sequoia_like.testing.causes import (
    described,
    lost_between,
    lost_in,
    users_own,
    why_disturbed,
    why_lost,
    why_unsavable,
    why_unsteady,
    without_caches,
)
from sequoia_like.testing.outcomes import Outcome
from sequoia_like.testing.problems import Problem
from sequoia_like.testing.report import PASSED, Findings, Verdict, failed, skipped
from sequoia_like.testing.subjects import Subject
from sequoia_like.testing.watched_run import Trace

# The shares of training at which a run is stopped: within the first task, and within the second.
_STOPS = (0.2, 0.54)
_EXTRA_EVALUATIONS = 4


def _log_in(directory: Path) -> list[dict[str, str]]:
    with (directory / METRICS).open(encoding="utf-8", newline="") as file:
        return [{name: v for name, v in row.items() if v} for row in csv.DictReader(file)]


class Trial:
    def __init__(self, subject: Subject, problem: Problem, folder: Path) -> None:
        """Makes the first run, and raises what that raises."""
        self.subject, self._setting, self._folder = subject, problem.setting, folder
        self.findings, self.kind = Findings(problem.data), problem.setting.assumptions.kind
        trace = Trace(subject.build(), follows_parameters=True)
        if trace.method.processes() > 1:
            raise UserError("The checks run in one process. Leave out the devices.")
        trace.run(self._setting, self._config())
        untrained = subject.build()
        with closing(self._setting.make_source(self._config())) as source:
            dry_run(self._setting, source, untrained, self._config())
            self._questions = Questions(problem.test_batches(), source.action_space)
        self.first = Outcome.of(trace, self._questions)
        self.steps = int(self.first.results["statistics"]["train_steps"])
        answers = self._questions.answers(untrained)
        moved = trace.parameters is not None and any(h.moved for h in trace.parameters.histories)
        self._answers_anew = checksum(answers) != checksum(self.first.answers)
        self.has_learned = moved or self._answers_anew

    def _config(self, **options: Any) -> Config:
        return Config(threads=1, progress=False, **options)

    def run(self, subject: Subject, follows_parameters: bool = False, **config: Any) -> Outcome:
        trace = Trace(subject.build(), follows_parameters=follows_parameters)
        trace.run(self._setting, self._config(**config))
        return Outcome.of(trace, self._questions)

    def compare_runs(self) -> None:
        verdicts = self.findings.verdicts
        verdicts["batch"] = self._caught(self._check_batches)
        whole, config = self._repeat()
        if whole is None:
            rest = skipped("another failure must be put right first.")
            verdicts |= {
                name: verdicts.get(name, rest) for name in ("evaluation", "resume", "load")
            }
        elif not whole.trace.method.can_resume:
            verdicts["resume"] = verdicts["load"] = skipped(
                "it lacks state_dict or load_state_dict."
            )
        elif whole.unsavable is not None:
            verdicts["resume"] = failed(
                f"its state cannot be saved ({described(whole.unsavable)}). " + why_unsavable(whole)
            )
            verdicts["load"] = skipped("no checkpoint can be written.")
        else:
            verdicts["load"] = self._caught(lambda: self._check_loading(whole, config))
            verdicts["resume"] = self._caught(lambda: self._check_resuming(whole, config))

    def _caught(self, check: Callable[[], Verdict]) -> Verdict:
        try:
            return check()
        except Exception as error:
            return failed(f"it {self._raising(error)}.")

    def _raising(self, error: Exception) -> str:
        self.findings.error = self.findings.error or error
        return f"raises {described(error)}"

    def _rerun(self, **config: Any) -> tuple[Outcome | None, str | None]:
        """With what sets it apart from the first run, in words that follow "it"."""
        try:
            outcome = self.run(self.subject, **config)
        except Exception as error:
            return None, self._raising(error)
        difference = self.first.difference(outcome)
        return outcome, difference and f"ends with {difference}"

    def _repeat(self) -> tuple[Outcome | None, dict[str, Any]]:
        """Checks the seed and evaluation. Returns a run that has a directory, with its config."""
        verdicts = self.findings.verdicts
        every = self.steps // (_EXTRA_EVALUATIONS + 1)
        evaluating: dict[str, Any] = {"eval_every": every} if every else {}
        verdicts["seed"] = PASSED
        # One run settles both, unless something is wrong.
        config = evaluating | {"output_dir": self._folder / "evaluated"}
        whole, difference = self._rerun(**config)
        if difference is None:
            verdicts["evaluation"] = PASSED if every else skipped("it takes too few steps.")
            return whole, config
        again, difference = self._rerun()
        if difference is not None:
            verdicts["seed"] = failed(
                f"a second run {difference}. {why_unsteady(self.first, again)}"
            )
            return None, {}
        evaluated, difference = self._rerun(**evaluating)
        verdicts["evaluation"] = PASSED
        if difference is not None:
            verdicts["evaluation"] = failed(
                f"evaluated more often, it {difference}. {why_disturbed(evaluated)}"
            )
        config = {"output_dir": self._folder / "whole"}
        whole, with_checkpoints = self._rerun(**config)
        if with_checkpoints is not None:
            verdicts["resume"] = failed(
                f"with checkpoints, it {with_checkpoints}. state_dict must change nothing."
            )
            return None, {}
        if difference is None:
            verdicts["seed"] = failed(f"only some runs are alike. {why_unsteady(self.first, None)}")
            return None, {}
        return whole, config

    def _check_batches(self) -> Verdict:
        method, questions = self.first.trace.method, self._questions
        if where := where_batch_matters(method, questions):
            return failed(
                f"a sample gets another answer {where}. Look for statistics or a choice of task "
                "that are taken over the batch, for batch norm in training mode, and for state "
                "that one call leaves to the next."
            )
        if questions.are_answered_by_chance(method):
            return skipped("its answers are random, and come without a distribution.")
        if questions.are_answered_alike(self.first.answers):
            return skipped("it gives all samples the same answer.")
        return PASSED

    def _check_loading(self, whole: Outcome, config: dict[str, Any]) -> Verdict:
        fresh = None if self.subject.is_named else self.subject.build()
        loaded = load_method(config["output_dir"], fresh)
        lost = lost_between(whole.attributes, attributes_of(loaded))
        try:
            if checksum(self._questions.answers(loaded)) == checksum(whole.answers):
                unchanged = skipped(f"{self.steps} steps of training changed none of its answers.")
                return PASSED if self._answers_anew else unchanged
            fault = "answers otherwise than the trained one"
        except Exception as error:
            fault = self._raising(error)
        return failed(f"the loaded method {fault}. {why_lost(lost, whole)}")

    def _check_resuming(self, whole: Outcome, config: dict[str, Any]) -> Verdict:
        directory = self._folder / "pieces"
        # Also where the last task starts.
        stops = [int(share * self.steps) + 1 for share in _STOPS] + whole.results["row_steps"][
            -2:-1
        ]
        attempts: list[Trace] = []
        fault = None
        try:
            for stop in [*stops, None]:
                attempts.append(Trace(self.subject.build(), stop))
                options = config | {"output_dir": directory, "resume": len(attempts) > 1}
                attempts[-1].run(self._setting, self._config(**options))
                if attempts[-1].results is not None:
                    break
            pieces = Outcome.of(attempts[-1], self._questions)
        except Exception as error:
            fault = self._raising(error)
        else:
            # Those that differ between whole runs, such as times, say nothing.
            counts = whole.other_statistics(pieces) - whole.other_statistics(self.first)
            if difference := whole.difference_with_curve(pieces):
                fault = f"ends with {difference} than a whole one"
            elif counts:
                fault = f"ends with other statistics ({listed(sorted(counts))}) than a whole one"
        lost = lost_in(attempts)
        if fault is not None:
            is_known = lost or attempts[-1].restored
            cause = why_lost(lost, whole) if is_known else "Its checkpoint does not load."
            return failed(f"a resumed run {fault}. {cause}")
        if unseen := users_own(without_caches(lost, whole), whole):
            self.findings.notes.append(
                f"a checkpoint does not restore {listed(unseen)}, which made no difference in so "
                "short a run."
            )
        if _log_in(directory) != _log_in(config["output_dir"]):
            self.findings.notes.append("a resumed run logs other values than a whole one.")
        return self._resuming_shown(attempts)

    def _resuming_shown(self, attempts: list[Trace]) -> Verdict:
        if len(attempts) == 1:
            return skipped("it takes checkpoints only between tasks, and is told of none here.")
        if not any(attempt.stopped_within_fit for attempt in attempts):
            self.findings.notes.append("it was resumed between tasks, having no checkpoint within.")
        return PASSED if self.has_learned else skipped(f"it learned nothing in {self.steps} steps.")
