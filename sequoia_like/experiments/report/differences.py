"""Each method's difference to one of them, with its test corrected for the number of tests."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from sequoia_like.experiments.report.estimates import (
    CONFIDENCE,
    Estimate,
    Statistic,
    estimate,
    holm,
)

K = TypeVar("K")
LEVEL = 1 - CONFIDENCE


@dataclass(frozen=True)
class Difference:
    """On the seeds that both methods have."""

    estimate: Estimate
    # After Holm's correction. None with one seed.
    p: float | None
    # The level at which that correction tests it.
    level: float

    @property
    def is_clear(self) -> bool:
        return self.p is not None and self.p < LEVEL


def differences_to(
    reference: K,
    scores: Mapping[K, Mapping[int, float]],
    statistic: Statistic,
    is_chosen_by_score: bool,
) -> dict[K, Difference]:
    """`scores` has each method's by seed.

    Any method might have come out best, so to compare with the best is to test every pair.
    """
    theirs, found = scores.get(reference, {}), {}
    for name, own in scores.items():
        if name != reference and (seeds := sorted(own.keys() & theirs.keys())):
            found[name] = estimate(statistic, *([each[s] for s in seeds] for each in (own, theirs)))
    tested = {name: p for name, each in found.items() if (p := each.p) is not None}
    count = len(tested) * (len(tested) + 1) // 2 if is_chosen_by_score else len(tested)
    corrected = dict(zip(tested, holm(list(tested.values()), count), strict=True))
    level = LEVEL / max(1, count - sum(p < LEVEL for p in corrected.values()))
    return {name: Difference(each, corrected.get(name), level) for name, each in found.items()}
