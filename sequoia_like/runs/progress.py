"""Progress bars, drawn only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

# Told the pass number and the batches done in that pass.
Reporter = Callable[[int, int], None]
_LISTENERS: list[Callable[[], None]] = []


@contextmanager
def listening(listener: Callable[[], None]) -> Iterator[None]:
    """Within this, a run calls `listener` whenever its method asks for training data."""
    _LISTENERS.append(listener)
    try:
        yield
    finally:
        _LISTENERS.remove(listener)


def _tell_listeners(passes: int, done: int) -> None:
    for listener in _LISTENERS:
        listener()


@contextmanager
def progress_bar(title: str, batches: int, wanted: bool) -> Iterator[Reporter]:
    if not (wanted and sys.stderr.isatty()):
        yield _tell_listeners
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("batches"),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        bar = progress.add_task(title, total=batches)

        def report(passes: int, done: int) -> None:
            _tell_listeners(passes, done)
            # Rich stops the clock of a bar that has once been full.
            progress.tasks[0].finished_time = None
            suffix = f", pass {passes}" if passes > 1 else ""
            progress.update(bar, completed=done, description=title + suffix)

        yield report
