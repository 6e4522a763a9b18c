"""Writing files so that a reader never sees half of one."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

_ORIGINALS: ContextVar[Mapping[str, str]] = ContextVar("originals")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def standing_in(originals: Mapping[str, str]) -> Iterator[None]:
    """For a run on another machine: within this, its copies of files are recorded as the user's."""
    token = _ORIGINALS.set(originals)
    try:
        yield
    finally:
        _ORIGINALS.reset(token)


def as_recorded(path: str | os.PathLike[str]) -> str:
    return _ORIGINALS.get({}).get(os.fspath(path), os.fspath(path))


def remove_partial_files(directory: Path) -> None:
    """Clear away what a killed process was writing."""
    for path in directory.glob(".*.[0-9]*.partial"):
        path.unlink()
