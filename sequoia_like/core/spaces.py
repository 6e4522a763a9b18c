"""Facts about Gymnasium spaces that settings and methods both need."""

import numpy as np
from gymnasium.spaces import Box


def centre_and_radius(box: Box) -> tuple[np.ndarray, np.ndarray]:
    """The map from [-1, 1] to the bounds. It is the identity for a dimension without two bounds."""
    bounded = box.bounded_below & box.bounded_above & (box.high > box.low)
    low, high = np.where(bounded, box.low, -1), np.where(bounded, box.high, 1)
    return (low / 2 + high / 2).astype(np.float32), (high / 2 - low / 2).astype(np.float32)
