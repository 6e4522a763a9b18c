"""Writing files so that a reader never sees half of one."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sequoia_like.core.errors import WriteFailed


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Within this, the system's refusals become `WriteFailed`."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # torch.save raises an error of its own, on top of the one that has the cause.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise WriteFailed(cause.errno, cause.strerror or str(cause), str(path)) from error


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def has_locks(directory: Path) -> bool:
    """Some network file systems have none. filelock would raise, or wait for nobody."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=directory) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def remove_partial_files(directory: Path) -> None:
    """Clear away what a killed process was writing."""
    for path in directory.glob(".*.[0-9]*.partial"):
        path.unlink()
