"""A Python process that calls what it is sent, and ends with its parent.

Unlike those of `multiprocessing`, it forks none of torch's threads and runs no script again.
"""

import dataclasses
import gc
import io
import os
import pickle
import pkgutil
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, BinaryIO

import cloudpickle

from sequoia_like.core.errors import UserError, WorkerFailed, WorkerLost
from sequoia_like.core.options import option_types
from sequoia_like.runs.garbage import collect_garbage_seldom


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


def thread_limits(threads: int) -> dict[str, str]:
    """For the pools of NumPy and SciPy, which would each take every core."""
    return {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}


class Child:
    def __init__(self, environment: Mapping[str, str], imports: Sequence[str] = ()) -> None:
        paths = os.pathsep.join(path or os.curdir for path in sys.path)
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *imports],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **environment, "PYTHONPATH": paths},
            # Ctrl-C is for the parent. A second signal would cost a run its last checkpoint.
            start_new_session=True,
        )

    def start(self, function: Callable[[], Any]) -> None:
        message = pickled(function)
        # If it has gone, `result` says so.
        with suppress(OSError):
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()

    def result(self) -> Any:
        try:
            value, error = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            status = self.process.wait()
            cause = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise WorkerLost(f"The worker process {cause}.") from None
        if error is not None:
            raise error
        return value

    def call(self, function: Callable[[], Any]) -> Any:
        self.start(function)
        return self.result()


def dismiss(children: Iterable[Child], at_once: bool = False) -> None:
    """Unless `at_once`, or interrupted, a child that is in a run first writes a checkpoint."""
    processes = [child.process for child in children]
    try:
        for process in processes:
            with suppress(OSError):
                process.stdin.close()
        for process in () if at_once else processes:
            process.wait()
    finally:
        for process in processes:
            process.kill()
            process.wait()
            process.stdout.close()


def _listen(requests: BinaryIO, calls: queue.SimpleQueue, is_busy: threading.Event) -> None:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            message = pickle.load(requests)
            is_busy.set()
            calls.put(message)
    calls.put(None)
    if is_busy.is_set():
        os.kill(os.getpid(), signal.SIGTERM)


def _answer(message: bytes) -> bytes:
    try:
        return pickled((pickle.loads(message)(), None))
    except UserError as error:
        return pickled((None, error))
    except Exception:
        return pickled((None, WorkerFailed(traceback.format_exc())))


def _serve(imports: Sequence[str]) -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What a method reads or prints must stay out of the messages.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    calls: queue.SimpleQueue = queue.SimpleQueue()
    is_busy = threading.Event()
    is_busy.set()
    threading.Thread(target=_listen, args=(requests, calls, is_busy), daemon=True).start()
    collect_garbage_seldom()
    for module in imports:
        import_module(module)
    gc.freeze()
    for message in iter(calls.get, None):
        answer = _answer(message)
        is_busy.clear()
        with suppress(OSError):
            answers.write(answer)
            answers.flush()
        # A run's model and buffers hang in cycles.
        gc.collect()


if __name__ == "__main__":
    _serve(sys.argv[1:])
