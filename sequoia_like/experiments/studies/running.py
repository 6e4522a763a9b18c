"""Seeing jobs through an engine: recording how each ends, with one display for all."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from sequoia_like.core.errors import warn
from sequoia_like.core.phrases import last_line
from sequoia_like.core.results.results import Results
from sequoia_like.core.results.tables import format_score
from sequoia_like.experiments.engines.base import Engine
from sequoia_like.experiments.engines.jobs import Job, Outcome
from sequoia_like.experiments.headline import Headline
from sequoia_like.experiments.records import CELL, read_record, write_record
from sequoia_like.runs.directory import is_finished


def announce(job: Job, identity: Mapping[str, object]) -> None:
    """A report can then tell a run that is missing from one that was never asked for."""
    if not (job.directory / CELL).exists():
        write_record(job.directory / CELL, {**identity, "failure": None})


def record_failure(directory: Path, cause: str | None) -> None:
    record = read_record(directory / CELL)
    if record["failure"] != cause:
        write_record(directory / CELL, record | {"failure": cause})


def _score_of(results: Results) -> str:
    headline = Headline.named(results.config.get("headline"))
    score = headline.of(results)
    shown = "undefined" if score is None else format_score(score, results.objective_name)
    return f"{headline.name(results)} {shown}"


class Runner:
    def __init__(self, engine: Engine, advance: Callable[[str | None], None]) -> None:
        self.failures: dict[Job, Outcome] = {}
        self._engine, self._advance = engine, advance
        self._warned: set[str] = set()

    def run(self, jobs: Sequence[Job]) -> None:
        """Finish those that are not finished."""
        due = [job for job in jobs if not is_finished(job.directory)]
        for _ in range(len(jobs) - len(due)):
            self._advance(None)
        for job, outcome in self._engine.run(due):
            record_failure(job.directory, outcome.cause or None)
            for message in outcome.warnings:
                if message not in self._warned:
                    self._warned.add(message)
                    warn(f"{job.title}: {message}")
            if outcome.status == "finished":
                self._advance(f"{job.title}: {_score_of(Results.load(job.directory))}")
            else:
                self.failures[job] = outcome
                self._advance(f"{job.title} FAILED: {last_line(outcome.cause)}")


@contextmanager
def display(total: int, wanted: bool) -> Iterator[Callable[[str | None], None]]:
    """A line for each run that ends and, on a terminal, a bar below them."""
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    has_bar = wanted and sys.stderr.isatty()
    progress = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
    bar = progress.add_task("runs", total=total)

    def advance(line: str | None) -> None:
        progress.advance(bar)
        if wanted and line is not None:
            print(f"[{progress.tasks[0].completed:.0f}/{total}] {line}", file=sys.stderr)

    with progress if has_bar else nullcontext():
        yield advance
