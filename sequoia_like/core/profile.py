"""Where a run's time goes, for the option `profile`."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_UNTIMED = nullcontext()
_OTHER = "other"


class Profile:
    """Each moment counts for one part: the innermost, unless an outer one is taken whole."""

    def __init__(self, finish_work: Callable[[], None]) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._finish_work, self._clock = finish_work, time.perf_counter()
        self._part, self._is_whole, self._thread = _OTHER, False, threading.get_ident()

    def _switch_to(self, part: str, is_whole: bool) -> None:
        # A GPU's work would otherwise count for whichever part next waits for it.
        self._finish_work()
        before, self._clock = self._clock, time.perf_counter()
        self.seconds[self._part] += self._clock - before
        self._part, self._is_whole = part, is_whole

    @contextmanager
    def timing(self, part: str, is_whole: bool) -> Iterator[None]:
        if self._is_whole or threading.get_ident() != self._thread:
            yield
            return
        outer = self._part
        self._switch_to(part, is_whole)
        try:
            yield
        finally:
            self._switch_to(outer, False)

    def table(self) -> str:
        total, width = sum(self.seconds.values()), max(map(len, [*self.seconds, "Part"]))
        parts = sorted(self.seconds.items(), key=lambda item: (item[0] == _OTHER, -item[1]))
        lines = [f"{name:{width}}  {own:8.2f}  {own / total:5.0%}" for name, own in parts]
        return "\n".join([f"{'Part':{width}}   Seconds  Share", *lines])


_running: list[Profile] = []


@contextmanager
def profiling(finish_work: Callable[[], None]) -> Iterator[Profile]:
    _running.append(profile := Profile(finish_work))
    try:
        yield profile
        profile._switch_to(_OTHER, False)
    finally:
        _running.pop()


def timed(part: str, whole: bool = False) -> AbstractContextManager[None]:
    """Count the time within this for a part of the profile. With `whole`, all that it calls too."""
    return _running[-1].timing(part, whole) if _running else _UNTIMED
