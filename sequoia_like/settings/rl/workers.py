"""Stepping the lanes in other processes. Each holds some of them, in a vectorised environment."""

import itertools
import random
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sequoia_like.core.errors import WorkerFailed, WorkerLost
from sequoia_like.runs.children import Child, stop_children
from sequoia_like.settings.rl.tasks import TaskSet
from sequoia_like.settings.rl.vector_envs import Outcomes, VectorEnv

# A method of `VectorEnv` by its name, and its arguments.
Order = tuple[Any, ...]
# In a worker, its part of each vectorised environment that is open.
_HELD: dict[int, VectorEnv] = {}
_NUMBERS = itertools.count()


def _open(key: int, kind: type[VectorEnv], *arguments: Any) -> None:
    _HELD[key] = kind(*arguments)


def _close(key: int) -> None:
    _HELD.pop(key).close()


def _shown(envs: VectorEnv) -> list[np.ndarray]:
    return [*envs.x.values(), *([] if envs.masks is None else [envs.masks])]


def _step(envs: VectorEnv, layout: Any, actions: bytes, lanes: list[int]) -> tuple[Any, ...]:
    shape, dtype = layout
    *columns, verdicts = envs.step(np.ndarray(shape, dtype, bytearray(actions)), lanes)
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    return [rows[lane] for lane in lanes], verdicts


def _carry_out(key: int, orders: Sequence[Order], lanes: list[int]) -> tuple[Any, ...]:
    """The last order's answer, and what has become of the lanes.

    Arrays travel as bytes or lists, since pickling them would take most of a step's overhead.
    """
    envs, answer = _HELD[key], None
    for name, *arguments in orders:
        if name == "reset":
            # Forked workers would otherwise make the same draws, in an environment that uses these.
            random.seed(arguments[1])
            np.random.seed(arguments[1])
        answer = _step(envs, *arguments) if name == "step" else getattr(envs, name)(*arguments)
    readings = [envs.reading(lane) for lane in lanes] if envs.tasks.is_metered else ()
    return answer, [[array[lane].tobytes() for lane in lanes] for array in _shown(envs)], readings


class WorkerPool:
    """The processes, which all the streams and evaluations of a run share."""

    def __init__(self, size: int) -> None:
        self.size, self._children = size, list[Child]()

    def call(self, functions: Mapping[int, Any]) -> dict[int, Any]:
        """Each worker's function, all at once."""
        while len(self._children) < self.size:
            self._children.append(Child(threads=1))
        worker, answers = 0, {}
        try:
            for worker, function in functions.items():
                self._children[worker].start(function)
            for worker in functions:
                answers[worker] = self._children[worker].result()
        except BaseException as error:
            # The others' answers would be taken for those to the next call.
            self.close()
            if not isinstance(error, WorkerFailed):
                raise
            hint = " A run with an output_dir can be resumed." * isinstance(error, WorkerLost)
            raise type(error)(
                f"Environment worker {worker} of {self.size} failed. {error}{hint}"
            ) from None
        return answers

    @property
    def is_running(self) -> bool:
        return bool(self._children)

    def close(self) -> None:
        children, self._children = self._children, []
        stop_children(children, at_once=True)


class WorkersVectorEnv(VectorEnv):
    """Lane k is worker k's, modulo their number. Orders wait until an answer is needed."""

    def __init__(
        self, kind: type[VectorEnv], pool: WorkerPool, tasks: TaskSet, count: int, is_training: bool
    ) -> None:
        super().__init__(tasks, count, is_training)
        self._pool, self._key = pool, next(_NUMBERS)
        self._waiting: list[list[Order]] = [[] for _ in range(min(pool.size, count))]
        self._readings = [(0.0, False)] * count
        self._tell_all(partial(_open, self._key, kind, tasks, count, is_training))

    def _tell_all(self, function: Any) -> None:
        self._pool.call(dict.fromkeys(range(len(self._waiting)), function))

    def _order(self, name: str, lane: int, *arguments: Any) -> None:
        self._waiting[lane % self._pool.size].append((name, lane, *arguments))

    def _carry_out(self, lanes_of: Mapping[int, list[int]]) -> dict[int, Any]:
        calls = {w: partial(_carry_out, self._key, self._waiting[w], lanes_of[w]) for w in lanes_of}
        replies = self._pool.call(calls)
        lanes = [lane for worker in replies for lane in lanes_of[worker]]
        for part, array in enumerate(_shown(self)):
            rows = b"".join(row for _, shown, _ in replies.values() for row in shown[part])
            array[lanes] = np.ndarray((len(lanes), *array.shape[1:]), array.dtype, rows)
        for worker, (_, _, readings) in replies.items():
            self._waiting[worker] = []
            for lane, reading in zip(lanes_of[worker], readings, strict=False):
                self._readings[lane] = reading
        return {worker: answer for worker, (answer, _, _) in replies.items()}

    def _ask(self, name: str, lane: int, *arguments: Any) -> Any:
        self._order(name, lane, *arguments)
        return self._carry_out({(worker := lane % self._pool.size): [lane]})[worker]

    def choose(self, lane: int, task: int) -> None:
        self._order("choose", lane, task)

    def set_parameters(self, lane: int, parameters: Mapping[str, float]) -> None:
        self._order("set_parameters", lane, parameters)

    def reset(self, lane: int, seed: int) -> None:
        self._ask("reset", lane, seed)

    def step(self, actions: np.ndarray, lanes: Sequence[int]) -> Outcomes:
        lanes_of: dict[int, list[int]] = {}
        for lane in lanes:
            lanes_of.setdefault(lane % self._pool.size, []).append(lane)
        packed = (actions.shape, actions.dtype.str), actions.tobytes()
        for worker, own in lanes_of.items():
            self._waiting[worker].append(("step", *packed, own))
        rows, verdicts = [(0.0, False, False)] * self.count, dict[int, bool]()
        for worker, (own_rows, own_verdicts) in self._carry_out(lanes_of).items():
            verdicts |= own_verdicts
            for lane, row in zip(lanes_of[worker], own_rows, strict=True):
                rows[lane] = row
        rewards, terminated, truncated = map(np.array, zip(*rows, strict=True))
        return Outcomes(rewards, terminated, truncated, verdicts)

    def reading(self, lane: int) -> tuple[float, bool]:
        return self._readings[lane]

    def clear_reading(self, lane: int) -> None:
        self._readings[lane] = (0.0, self._readings[lane][1])
        self._order("clear_reading", lane)

    def next_life(self, lane: int) -> bool:
        return bool(self._ask("next_life", lane))

    def close(self) -> None:
        if self._pool.is_running:
            self._tell_all(partial(_close, self._key))
