"""Processes that each play their own lanes and differentiate the learner's loss on them.

The shared model and its optimiser live in the main process, where the strategies have their say.
A worker is sent the weights before each segment, and answers with its rows and gradients.
"""

import multiprocessing
import signal
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

import cloudpickle
import torch

from sequoia_like.core.environment import Environment
from sequoia_like.core.errors import WorkerFailed, warn
from sequoia_like.core.metrics import GradientUsageMetric
from sequoia_like.core.seeding import derive_seed
from sequoia_like.core.wire import receive, send
from sequoia_like.methods.driver.collector import Collector
from sequoia_like.methods.driver.cuts import Cut
from sequoia_like.methods.driver.feeds import Feed, Portion
from sequoia_like.methods.driver.learner import Learner
from sequoia_like.methods.driver.memory import as_sequences
from sequoia_like.methods.driver.update import Computed


def _weights(learner: Learner) -> list[torch.Tensor]:
    return [*learner.parameters(), *learner.buffers()]


def _differentiated(learner: Learner, portion: Portion) -> Portion:
    rows = as_sequences(portion.rows, portion.continues)
    loss = learner.get_loss(learner(rows.observations), rows)
    learner.zero_grad()
    loss.loss.backward()
    gradients = {name: p.grad for name, p in learner.named_parameters() if p.grad is not None}
    return replace(portion, rollout=None, computed=Computed(loss.detach(), gradients))


def _work(connection: Connection, env: Environment, cut: Cut) -> None:
    # A signal to the whole group is for the main process, which may want one more checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    torch.set_num_threads(1)
    try:
        pickled, state = receive(connection)
        learner = cloudpickle.loads(pickled)
        collector, weights = (
            Collector(env, learner, cut, lambda policy: policy.sample()),
            _weights(learner),
        )
        if state is not None:
            collector.load_state_dict(state)
        while True:
            shared, seed = receive(connection)
            with torch.no_grad():
                torch._foreach_copy_(weights, shared)
            torch.default_generator.manual_seed(seed)
            portion = collector.next_portion()
            send(
                connection, (portion and _differentiated(learner, portion), collector.state_dict())
            )
    except Exception:
        # If the main process has gone, there is nobody to tell.
        with suppress(OSError):
            send(connection, traceback.format_exc())


def _context() -> Any:
    """A plain fork breaks autograd on a machine with a GPU, and each spawn imports torch anew."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sequoia_like.methods.agents.a3c"])
    return context


class WorkerFeed(Feed):
    """It holds the environment's lock except while it waits, so evaluation sees whole updates."""

    saved = ("_states", "_turn", "usage")
    usage: GradientUsageMetric

    def __init__(
        self,
        env: Environment,
        learner: Learner,
        cut: Cut,
        generator: torch.Generator,
        count: int,
        in_turns: bool,
    ) -> None:
        self._env, self._learner, self._cut, self._generator = env, learner, cut, generator
        self._in_turns = in_turns
        # Between segments a worker's whole state is here, where a checkpoint can take it.
        self._states: list[Any] = [None] * count
        self._turn = 0
        self.usage = GradientUsageMetric()
        self._connections: list[Any] = []
        self._processes: list[Any] = []
        self._playing: list[int] = []
        self._cleanup, self._holding = ExitStack(), ExitStack()

    def _start(self) -> None:
        context, pickled = _context(), cloudpickle.dumps(self._learner)
        self._cleanup.push(self._holding)
        self._holding.enter_context(self._env.lock)
        for handle in self._env.split(len(self._states)):
            ours, theirs = context.Pipe()
            self._connections.append(self._cleanup.enter_context(ours))
            with theirs:
                process = context.Process(target=_work, args=(theirs, handle, self._cut))
                try:
                    process.start()
                except (EOFError, OSError) as error:
                    # Ctrl-C also reaches the process that makes workers, while it is starting.
                    self._env.allow_checkpoint()
                    raise WorkerFailed(f"A worker could not be started: {error}") from error
            self._cleanup.callback(process.join)
            self._cleanup.callback(process.kill)
            self._processes.append(process)
        for worker, state in enumerate(self._states):
            self._tell(worker, (pickled, state))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if lost := self._env.steps - self.usage.used - self.usage.dropped:
            self.usage += GradientUsageMetric(dropped=lost)
            warn(f"{lost} steps that asynchronous workers had under way are dropped.")

    def close(self) -> None:
        self._cleanup.close()

    @property
    def done(self) -> float:
        share = self._env.steps / (len(self._env) * self._env.batch_size)
        # Segments that are under way have yet to be learned from.
        return min(share, 1 - 1e-9) if self._playing else share

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        self._holding.close()
        yield
        self._holding.enter_context(self._env.lock)

    def _tell(self, worker: int, message: Any) -> None:
        try:
            # A worker that is waiting for the environment would not read.
            with self._unlocked():
                send(self._connections[worker], message)
        except OSError:
            self._report_death(worker)

    def _report_death(self, worker: int) -> NoReturn:
        self._processes[worker].join()
        hint = (
            ""
            if any(self._states)
            else " A script must start runs under `if __name__ == '__main__'`."
        )
        raise WorkerFailed(
            f"Worker {worker} died with exit code {self._processes[worker].exitcode}.{hint}"
        ) from None

    def _set_off(self, workers: Sequence[int]) -> None:
        for worker in workers:
            seed = derive_seed(int(torch.randint(2**62, (), generator=self._generator)))
            self._tell(worker, (_weights(self._learner), seed))
            self._playing.append(worker)

    def _await_answer(self) -> Portion | None:
        with self._unlocked():
            ready = wait(self._connections)
        # The one that has waited longest. One that is not playing can only have died.
        worker = next(
            index
            for index in (*self._playing, *range(len(self._states)))
            if self._connections[index] in ready
        )
        try:
            answer = receive(self._connections[worker])
        except (EOFError, OSError):
            self._report_death(worker)
        if isinstance(answer, str):
            raise WorkerFailed(f"Worker {worker} failed:\n{answer}")
        self._playing.remove(worker)
        portion, self._states[worker] = answer
        return portion

    def next_portion(self) -> Portion | None:
        if not self._processes:
            self._start()
        if self._env.steps < len(self._env) * self._env.batch_size:
            self._env.allow_checkpoint()
            idle = [worker for worker in range(len(self._states)) if worker not in self._playing]
            self._set_off([self._turn] if self._in_turns else idle)
            self._turn = (self._turn + 1) % len(self._states)
        portion = self._await_answer()
        if portion is not None:
            self.usage += GradientUsageMetric(portion.rows.batch_size)
        return portion
