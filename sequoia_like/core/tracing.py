"""While `torch.export` traces a prediction, no tensor has values, not even the task labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# The task of all samples in the program that is being traced.
TRACED_TASK: ContextVar[int | None] = ContextVar("traced task", default=None)


@contextmanager
def tracing_task(task: int) -> Iterator[None]:
    token = TRACED_TASK.set(task)
    try:
        yield
    finally:
        TRACED_TASK.reset(token)
