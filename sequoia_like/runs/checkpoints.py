"""Checkpoint files. The last two are kept, in case the newest is damaged."""

import shutil
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from sequoia_like.core import formats
from sequoia_like.core.devices import load_onto
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.files import atomic_write, writing
from sequoia_like.runs.directory import CHECKPOINTS

_KEPT = 2
_AFTER_TASK = "after_task_{}.pt"
_USUAL_MINUTES = 10


class Cadence:
    """When a checkpoint is due within a task: by the steps, or by the clock."""

    def __init__(self, steps: int | None, minutes: float | None, step: int) -> None:
        self._steps, self._seconds = steps, 60 * (minutes or _USUAL_MINUTES)
        self.restart(step)

    def restart(self, step: int) -> None:
        self._last_step, self._last_time = step, time.monotonic()

    def is_due(self, step: int) -> bool:
        if self._steps is not None and step // self._steps > self._last_step // self._steps:
            return True
        return time.monotonic() - self._last_time >= self._seconds


class Checkpoints:
    def __init__(self, directory: Path) -> None:
        self._folder = directory / CHECKPOINTS

    def _paths(self) -> list[Path]:
        """Oldest first."""
        paths = (path for path in self._folder.glob("*.pt") if path.stem.isdigit())
        return sorted(paths, key=lambda path: int(path.stem))

    def save(self, state: dict[str, Any], after_tasks: Iterable[int] = ()) -> None:
        """It is also kept for good, as the model from the end of each of `after_tasks`."""
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
        older = self._paths()
        number = int(older[-1].stem) + 1 if older else 0
        # Those first, since a run that resumes from the numbered one does not come back here.
        for name in (*map(_AFTER_TASK.format, after_tasks), f"{number:06}.pt"):
            with atomic_write(self._folder / name) as file:
                torch.save(formats.CHECKPOINT.stamped(state), file)
        for path in older[: 1 - _KEPT]:
            path.unlink()

    def exist(self) -> bool:
        return bool(self._paths())

    def _keep(self, path: Path, name: str) -> None:
        with writing(self._folder), path.open("rb") as original:
            self._folder.mkdir(exist_ok=True)
            with atomic_write(self._folder / name) as file:
                shutil.copyfileobj(original, file)

    def keep_those_of(self, parent: "Checkpoints", last_task: int | None) -> None:
        for path in parent._folder.glob(_AFTER_TASK.format("*")):
            self._keep(path, path.name)
        if last_task is not None:
            self._keep(parent._paths()[-1], _AFTER_TASK.format(last_task))

    def load_kept(self, task: int, device: torch.device) -> dict[str, Any]:
        if not (path := self._folder / _AFTER_TASK.format(task)).exists():
            kept = [path.stem.split("_")[-1] for path in self._folder.glob(_AFTER_TASK.format("*"))]
            remedy = (
                f"It has those of {sorted(map(int, kept))}."
                if kept
                else "A run keeps them with keep_checkpoints tasks."
            )
            raise UserError(f"{self._folder.parent} has no model from after task {task}. {remedy}")
        if not _is_whole(path):
            raise UserError(f"The checkpoint {path} is damaged.")
        return formats.CHECKPOINT.upgraded(load_onto(device, path), path)

    def load_latest(self, device: torch.device, set_damaged_aside: bool) -> dict[str, Any] | None:
        for path in reversed(self._paths()):
            if not _is_whole(path):
                warn(f"The checkpoint {path} is damaged, and is passed over.")
                if set_damaged_aside:
                    # Otherwise it would count as one of the two that are kept.
                    path.replace(path.with_suffix(".damaged"))
                continue
            return formats.CHECKPOINT.upgraded(load_onto(device, path), path)
        return None


def _is_whole(path: Path) -> bool:
    # torch writes checksums, but does not check them.
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
        return False
