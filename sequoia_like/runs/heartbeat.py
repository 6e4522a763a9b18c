"""`status.json`, by which another process or machine can tell that a run is alive, and how far."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sequoia_like.core import formats
from sequoia_like.core.errors import WriteFailed
from sequoia_like.core.files import atomic_write

STATUS = "status.json"
_SECONDS_BETWEEN_BEATS = 10
# Generous, since machines' clocks differ and shared file systems show changes late.
_LONGEST_SILENCE = 120


def _machine() -> str:
    """Where a process number means the same. Containers may share a host's name, but not this."""
    space = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {space.readlink()}" if space.exists() else ""


def is_alive(status: dict[str, Any]) -> bool:
    is_here = status["machine"] and status["machine"] == _machine()
    if is_here and not Path("/proc", str(status["process"])).exists():
        return False
    return status["state"] == "running" and time.time() - status["time"] < _LONGEST_SILENCE


@contextmanager
def beating(directory: Path | None, progress: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """From a thread, since an evaluation or a strategy's own work may take any time."""
    if directory is None:
        yield
        return
    has_ended, who = threading.Event(), {"machine": _machine(), "process": os.getpid()}

    def write(state: str, reason: str = "") -> None:
        status = {"state": state, "reason": reason, "time": time.time()} | who | progress()
        # The run's own writes report a full disk.
        with suppress(WriteFailed), atomic_write(directory / STATUS) as file:
            file.write(json.dumps(formats.STATUS.stamped(status)).encode())

    def beat() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_BEATS):
            write("running")

    write("running")
    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        try:
            yield
        finally:
            has_ended.set()
            thread.join()
    except Exception as error:
        write("failed", f"{type(error).__name__}: {error}")
        raise
    except BaseException:
        write("interrupted")
        raise
    (directory / STATUS).unlink(missing_ok=True)
