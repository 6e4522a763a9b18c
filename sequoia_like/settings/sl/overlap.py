"""Noticing that an extension's data holds the test samples of earlier tasks.

That happens when a folder grows and is split afresh. Each task keeps the checksums of a few of its
test samples, so the earlier data is not needed.
"""

from collections.abc import Sequence

import numpy as np

from sequoia_like.core.errors import UserError, warn
from sequoia_like.settings.sl.data import Part, row_checksums

_MOST_KEPT = 64
# Checksums collide, and data has a few copies by chance. Rows of numbers may well all recur.
_SOME, _MOST = 0.05, 0.5


def markers_of(checksums: np.ndarray) -> np.ndarray:
    """The lowest checksums are a random choice, whatever the order of the samples."""
    return np.unique(checksums)[:_MOST_KEPT]


def check_overlap(train: Part, markers: Sequence[np.ndarray], are_images: bool) -> None:
    if not any(map(len, markers)):
        return
    new = row_checksums(train.x, train.y)
    shares = [np.isin(own, new).sum() / max(1, len(own)) for own in markers]
    task = int(np.argmax(shares))
    message = (
        f"About {shares[task]:.0%} of the test samples of task {task} are among the new training "
        "samples, so the scores would be too high. Give only the data that the run has not seen."
    )
    if shares[task] >= _MOST and are_images:
        raise UserError(message)
    if shares[task] >= (_SOME if are_images else _MOST):
        warn(message)
