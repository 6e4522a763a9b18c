"""A process that calls the functions that it is sent, and ends with its parent.

The ranks of DDP and the workers of a study, of A3C and of `env_workers` are all started in this
way. A fork of the parent would inherit torch's threads, and a new interpreter takes seconds to
import torch. So on Linux a server imports it once, and forks each child.
"""

import dataclasses
import io
import multiprocessing
import os
import pickle
import pkgutil
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any
from unittest.mock import patch

import cloudpickle
from threadpoolctl import threadpool_limits

from sequoia_like.core.errors import UserError, WorkerFailed, WorkerLost
from sequoia_like.core.options import option_types
from sequoia_like.runs.interruption import STOP_SIGNALS

_START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"
_PRELOAD = "sequoia_like.preload"
# In a child, its end of the pipe for answers.
_to_parent: Connection | None = None


class _Pickler(cloudpickle.Pickler):
    """A script's classes travel by value, and their options have to survive that."""

    def reducer_override(self, value: Any) -> Any:
        if value is dataclasses.MISSING:
            return pkgutil.resolve_name, ("dataclasses:MISSING",)
        is_scripts = isinstance(value, type) and value.__module__ == "__main__"
        if is_scripts and "__dataclass_fields__" in vars(value):
            # As text, they would name what only the script has imported.
            value.__annotations__ = value.__annotations__ | option_types(value)
        return super().reducer_override(value)


def pickled(value: Any) -> bytes:
    try:
        _Pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise UserError(f"The options cannot be sent to another process: {error}.") from error


@contextmanager
def _starting() -> Iterator[None]:
    paths = os.pathsep.join(path or os.curdir for path in sys.path)
    current = multiprocessing.current_process()
    with (
        ExitStack() as restoring,
        # Otherwise the child would run the user's script again.
        patch.multiple(sys.modules["__main__"], __spec__=None, __file__=None, create=True),
        # The fork server must import this very package, wherever the parent found it.
        patch.dict(os.environ, PYTHONPATH=paths, PYTHONSAFEPATH="1"),
    ):
        # A worker of a user's Pool may have children too: these never outlive their parent.
        restoring.callback(setattr, current, "daemon", current.daemon)
        current.daemon = False
        yield


class Child:
    """`threads` limits the pools of NumPy and SciPy, which would each take every core.

    A scheduler may signal every process of a job. A child that `has_own_runs` then writes its own
    checkpoint. Any other serves the parent's run, so it goes on until the parent has written one.

    `variables` are added to its environment before it can start CUDA, which reads them only once.
    """

    def __init__(
        self, threads: int, has_own_runs: bool = False, variables: Mapping[str, str] | None = None
    ) -> None:
        context: Any = multiprocessing.get_context(_START_METHOD)
        if _START_METHOD == "forkserver":
            context.set_forkserver_preload([_PRELOAD])
        their_calls, self._calls = context.Pipe(duplex=False)
        # It is readable when `result` would not wait.
        self.answers, their_answers = context.Pipe(duplex=False)
        environment = {**os.environ, **(variables or {})}
        arguments = (their_calls, their_answers, environment, threads, has_own_runs)
        self.process = context.Process(target=_serve, args=arguments, daemon=False)
        try:
            with their_calls, their_answers, _starting():
                self.process.start()
        except (EOFError, OSError) as error:
            raise WorkerLost(f"A worker process could not be started: {error!r}.") from error

    def start(self, function: Callable[[], Any]) -> None:
        message = pickled(function)
        # If it has gone, `result` says so.
        with suppress(OSError):
            self._calls.send_bytes(message)

    def result(self, on_news: Callable[[Any], None] = lambda news: None) -> Any:
        """`on_news` gets what the function gives to `tell_parent` on its way."""
        try:
            while len(answer := pickle.loads(self.answers.recv_bytes())) == 1:
                on_news(*answer)
            value, error = answer
        except (EOFError, OSError):
            self.process.join()
            status = self.process.exitcode
            cause = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise WorkerLost(f"The worker process {cause}.") from None
        if error is not None:
            raise error
        return value

    def call(self, function: Callable[[], Any]) -> Any:
        self.start(function)
        return self.result()

    def ask_to_stop(self) -> None:
        self._calls.close()

    def wait_for_end(self) -> None:
        # Not `join`, which returns at once if a signal to the whole group has ended the server.
        with suppress(EOFError, OSError):
            while True:
                self.answers.recv_bytes()


def tell_parent(news: Any) -> None:
    if _to_parent is not None:
        with suppress(OSError):
            _to_parent.send_bytes(pickled((news,)))


def stop_children(children: Sequence[Child], at_once: bool = False) -> None:
    """Unless `at_once`, or interrupted, a child that is in a run first writes a checkpoint."""
    try:
        for child in children:
            child.ask_to_stop()
        for child in () if at_once else children:
            child.wait_for_end()
    finally:
        for child in children:
            child.process.kill()
            child.process.join()
            child.answers.close()


def _listen(
    connection: Connection, calls: queue.SimpleQueue, is_busy: threading.Event, has_own_runs: bool
) -> None:
    with suppress(EOFError, OSError):
        while True:
            message = connection.recv_bytes()
            is_busy.set()
            calls.put(message)
    calls.put(None)
    if is_busy.is_set() and has_own_runs:
        os.kill(os.getpid(), signal.SIGTERM)
    elif is_busy.is_set():
        # It has nothing to save, and may be waiting for an answer that will never come.
        os._exit(1)


def _answer(message: bytes) -> bytes:
    try:
        return pickled((pickle.loads(message)(), None))
    except UserError as error:
        return pickled((None, error))
    except Exception:
        return pickled((None, WorkerFailed(traceback.format_exc())))


def _serve(
    requests: Connection,
    answers: Connection,
    environment: Mapping[str, str],
    threads: int,
    has_own_runs: bool,
) -> None:
    global _to_parent
    _to_parent = answers
    for number in () if has_own_runs else STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # What the terminal sends is for the parent, which decides how its children end.
    if hasattr(os, "setsid"):
        os.setsid()
    # The server has the environment of the time when it was started.
    os.environ.clear()
    os.environ.update(environment)
    os.environ.update({f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "MKL", "OPENBLAS")})
    # What a method prints must stay out of a study's table.
    os.dup2(2, 1)
    calls: queue.SimpleQueue = queue.SimpleQueue()
    is_busy = threading.Event()
    listening = partial(_listen, requests, calls, is_busy, has_own_runs)
    threading.Thread(target=listening, daemon=True).start()
    import_module(_PRELOAD)
    threadpool_limits(threads)
    for message in iter(calls.get, None):
        answer = _answer(message)
        is_busy.clear()
        with suppress(OSError):
            answers.send_bytes(answer)
