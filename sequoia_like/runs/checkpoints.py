"""Checkpoint files. The last two are kept, in case the newest is damaged."""

import shutil
import time
import zipfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from sequoia_like.core import formats
from sequoia_like.core.devices import load_onto
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.files import atomic_write, writing
from sequoia_like.core.lasting import with_lasting
from sequoia_like.runs.directory import CHECKPOINTS, PARTS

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
        self._folder, self._parts = directory / CHECKPOINTS, directory / PARTS
        # For the checkpoints whose parts are known, so that none is read again at each save.
        self._known_parts: dict[Path, list[str]] = {}

    def _paths(self) -> list[Path]:
        """Oldest first."""
        paths = (path for path in self._folder.glob("*.pt") if path.stem.isdigit())
        return sorted(paths, key=lambda path: int(path.stem))

    def save(self, state: dict[str, Any], after_tasks: Iterable[int] = ()) -> None:
        """It is also kept for good, as the model from the end of each of `after_tasks`."""
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
        older, names = self._paths(), list[str]()
        state = with_lasting(state, partial(self._put_aside, names))
        state |= {"parts": names} if names else {}
        number = int(older[-1].stem) + 1 if older else 0
        # Those first, since a run that resumes from the numbered one does not come back here.
        for name in (*map(_AFTER_TASK.format, after_tasks), f"{number:06}.pt"):
            with atomic_write(self._folder / name) as file:
                torch.save(formats.CHECKPOINT.stamped(state), file)
            self._known_parts[self._folder / name] = names
        for path in older[: 1 - _KEPT]:
            path.unlink()
        self._remove_unused_parts()

    def _put_aside(self, names: list[str], name: str, value: torch.Tensor) -> None:
        names.append(name)
        if not (path := self._parts / f"{name}.pt").exists():
            with writing(self._parts):
                self._parts.mkdir(exist_ok=True)
            with atomic_write(path) as file:
                torch.save(value, file)

    def _remove_unused_parts(self) -> None:
        if not self._parts.exists():
            return
        known, paths = self._known_parts, self._folder.glob("*.pt")
        self._known_parts = {
            path: known[path] if path in known else _parts_of(path) for path in paths
        }
        used = {name for names in self._known_parts.values() for name in names}
        for part in self._parts.glob("*.pt"):
            if part.stem not in used:
                part.unlink()

    def _load(
        self, path: Path, device: torch.device, removes_damaged: bool = False
    ) -> dict[str, Any] | None:
        """None if it is damaged, or one of its parts is."""
        if not _is_whole(path):
            return None
        state = formats.CHECKPOINT.upgraded(load_onto(device, path), path)
        if not (parts := {name: self._parts / f"{name}.pt" for name in state.get("parts", ())}):
            return state
        if damaged := [part for part in parts.values() if not (part.exists() and _is_whole(part))]:
            # Otherwise a run that makes the same part again would not write it.
            for part in damaged if removes_damaged else ():
                part.unlink(missing_ok=True)
            return None
        return with_lasting(state, lambda name, _: load_onto(device, parts[name]))

    def exist(self) -> bool:
        return bool(self._paths())

    def _keep(self, parent: "Checkpoints", path: Path, name: str) -> None:
        for part in _parts_of(path) if parent._parts.exists() else ():
            _copy(parent._parts / f"{part}.pt", self._parts / f"{part}.pt")
        _copy(path, self._folder / name)

    def keep_those_of(self, parent: "Checkpoints", last_task: int | None) -> None:
        for path in parent._folder.glob(_AFTER_TASK.format("*")):
            self._keep(parent, path, path.name)
        if last_task is not None:
            self._keep(parent, parent._paths()[-1], _AFTER_TASK.format(last_task))

    def load_kept(self, task: int, device: torch.device) -> dict[str, Any]:
        if not (path := self._folder / _AFTER_TASK.format(task)).exists():
            kept = [path.stem.split("_")[-1] for path in self._folder.glob(_AFTER_TASK.format("*"))]
            remedy = (
                f"It has those of {sorted(map(int, kept))}."
                if kept
                else "A run keeps them with keep_checkpoints tasks."
            )
            raise UserError(f"{self._folder.parent} has no model from after task {task}. {remedy}")
        if (state := self._load(path, device)) is None:
            raise UserError(f"The checkpoint {path} is damaged.")
        return state

    def load_latest(self, device: torch.device, set_damaged_aside: bool) -> dict[str, Any] | None:
        for path in reversed(self._paths()):
            if (state := self._load(path, device, set_damaged_aside)) is None:
                warn(f"The checkpoint {path} is damaged, and is passed over.")
                if set_damaged_aside:
                    # Otherwise it would count as one of the two that are kept.
                    path.replace(path.with_suffix(".damaged"))
                continue
            return state
        return None


def _copy(source: Path, target: Path) -> None:
    with writing(target.parent), source.open("rb") as original:
        target.parent.mkdir(exist_ok=True)
        with atomic_write(target) as file:
            shutil.copyfileobj(original, file)


def _parts_of(path: Path) -> list[str]:
    if not _is_whole(path):
        return []
    return list(torch.load(path, "cpu", weights_only=True, mmap=True).get("parts", ()))


def _is_whole(path: Path) -> bool:
    # torch writes checksums, but does not check them.
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
        return False
