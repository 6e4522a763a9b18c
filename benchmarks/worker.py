"""A process that runs functions by name, so that a crash or a hang costs only one of them."""

import contextlib
import importlib
import multiprocessing
import os
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

_SECONDS_TO_EXIT = 5


class Failed(Exception):
    """Its message is one line. The traceback, if there is one, is its note."""


def _serve(connection: Connection, log: Path | None) -> None:
    with Path(log or os.devnull).open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
            stream.reconfigure(line_buffering=True)
    # A peer's loader workers start as they would in its own script, and are not spawned.
    multiprocessing.set_start_method(None, force=True)
    while (job := connection.recv()) is not None:
        name, arguments = job
        module, function = name.split(":")
        try:
            answer = getattr(importlib.import_module(module), function)(**arguments)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            first_line = str(error).strip().partition("\n")[0]
            answer = Failed(f"{type(error).__name__}: {first_line}")
            answer.add_note(traceback.format_exc(-6))
        connection.send(answer)


class Worker:
    """The process starts when it is needed, and ends after a failure: CUDA's errors persist."""

    def __init__(self, log: Path | None = None) -> None:
        """What the functions print is added to `log`."""
        self._log, self._process = log, None

    def call(self, name: str, arguments: dict[str, Any], seconds: float | None = None) -> Any:
        """`name` is module:function."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self._log))
            self._process.start()
            theirs.close()
        try:
            self._connection.send((name, arguments))
            if not self._connection.poll(seconds):
                self._process.kill()
                answer = Failed(f"It was stopped after {seconds:.0f} seconds.")
            else:
                answer = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join(_SECONDS_TO_EXIT)
            answer = Failed(f"Its process ended with the code {self._process.exitcode}.")
        if isinstance(answer, Failed):
            self.close()
            raise answer
        return answer

    def close(self) -> None:
        if self._process is None:
            return
        with contextlib.suppress(ConnectionError):
            self._connection.send(None)
        self._process.join(_SECONDS_TO_EXIT)
        self._process.kill()
        self._connection.close()
        self._process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
