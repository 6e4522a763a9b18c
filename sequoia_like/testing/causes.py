"""The likely cause of a failure, found by comparing attributes."""

import itertools

from sequoia_like.core.phrases import listed
from sequoia_like.core.state import Stateful, checksum
from sequoia_like.core.user_code import is_built_in
from sequoia_like.testing.attributes import (
    Attributes,
    attribute_in,
    differing,
    without_modes,
)
from sequoia_like.testing.outcomes import Outcome
from sequoia_like.testing.watched_run import Trace


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).rstrip('.')}"


def _parts(outcome: Outcome) -> list[object]:
    method = outcome.trace.method
    return [method, *getattr(method, "strategies", ())]


def users_own(paths: list[str], outcome: Outcome) -> list[str]:
    """Where any of these differ, the package's own attributes only follow suit."""
    own = {type(part).__name__ for part in _parts(outcome) if not is_built_in(type(part))}
    return [path for path in paths if path.partition(".")[0] in own]


def without_caches(paths: list[str], outcome: Outcome) -> list[str]:
    """What an evaluation changes, though training does not notice, need not be saved."""
    caches = set(map(attribute_in, outcome.trace.changed_by_evaluation))
    return [path for path in paths if attribute_in(path) not in caches]


def lost_between(saved: Attributes, restored: Attributes) -> list[str]:
    return differing(without_modes(saved), without_modes(restored))


def lost_in(attempts: list[Trace]) -> list[str]:
    """What was otherwise after a checkpoint had been loaded than when it was taken."""
    lost: dict[str, str] = {}
    for before, after in itertools.pairwise(attempts):
        for path in lost_between(before.stopped, after.restored or before.stopped):
            lost.setdefault(attribute_in(path), path)
    return list(lost.values())


def why_lost(paths: list[str], whole: Outcome) -> str:
    if not paths:
        return (
            "No attribute is seen to be lost, so look for state in a local variable of fit, in a "
            "closure, in a hook, or in whether a module is in training mode."
        )
    paths = users_own(paths, whole) or paths
    names = listed(without_caches(paths, whole) or paths)
    place = "`saved`" if isinstance(whole.trace.method, Stateful) else "state_dict"
    return f"The checkpoint does not restore {names}: likely missing from {place}."


def why_unsteady(first: Outcome, second: Outcome | None) -> str:
    seen = ""
    if second is not None:
        if names := differing(first.trace.configured, second.trace.configured):
            seen = f"The two differ already before training, in {listed(names)}. "
        elif names := users_own(differing(first.attributes, second.attributes), first):
            seen = f"The two differ in {listed(names)}. "
    return seen + (
        "Build all state in configure, keep none in the class or in a module, and draw from the "
        "global generators or from one that is seeded with setting.seed."
    )


def why_disturbed(evaluated: Outcome | None) -> str:
    names = [] if evaluated is None else list(evaluated.trace.changed_by_evaluation)
    return (f"An evaluation changes {listed(names)}. " if names else "") + (
        "An evaluation can come in mid-task, and must leave weights, modes, counters and the "
        "method's own generators as they were. It may draw from the global generators."
    )


def why_unsavable(outcome: Outcome) -> str:
    names = []
    for part in _parts(outcome):
        for name in part._saved_names() if isinstance(part, Stateful) else ():
            # Its own state_dict, with this name alone.
            holder = type("Holder", (Stateful,), {"saved": (name,)})()
            try:
                setattr(holder, name, getattr(part, name))
                checksum(holder.state_dict())
            except (AttributeError, TypeError):
                names.append(f"{type(part).__name__}.{name}")
    return f"Look at {listed(names)} in `saved`." if names else "Look at state_dict."
