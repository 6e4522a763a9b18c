"""The formats of the files that users keep, and the steps that bring old ones up to date.

To change a file's layout, append a function to its `upgrades`. That raises its format number.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import Version

from sequoia_like.core.errors import UserError
from sequoia_like.core.version import VERSION

Content = dict[str, Any]
_PACKAGE = "sequoia-like"


@dataclass(frozen=True)
class Format:
    # The first takes the content of format 1 to format 2, the next from 2 to 3, and so on.
    upgrades: tuple[Callable[[Content], Content], ...] = ()
    key: str = "format"

    @property
    def number(self) -> int:
        return len(self.upgrades) + 1

    def stamped(self, content: Mapping[str, Any]) -> Content:
        """With the format's number and, unless it has `versions` already, this release's."""
        return {self.key: self.number, "versions": {_PACKAGE: VERSION}, **content}

    def upgraded(self, stored: Any, path: Path) -> Content:
        """What was read from `path`, in today's format."""
        number = stored.get(self.key) if isinstance(stored, dict) else None
        if type(number) is not int or number < 1:
            raise UserError(f"{path} is not a file of {_PACKAGE}: it lacks a valid {self.key}.")
        # Within one format, a newer release may have options and state that this one would miss.
        release = stored.get("versions", {}).get(_PACKAGE, VERSION)
        is_later = Version(release).release[:2] > Version(VERSION).release[:2]
        if is_later or number > self.number:
            sign = f"was written by {release}" if is_later else f"has format {number}"
            raise UserError(
                f"{path} is from a newer release of {_PACKAGE}: it {sign}. This is {VERSION}, "
                f"which reads up to format {self.number}. Upgrade to open it."
            )
        for upgrade in self.upgrades[number - 1 :]:
            stored = upgrade(stored)
        return stored | {self.key: self.number}


def _scores_as_arrays(checkpoint: Content) -> Content:
    """Format 1 had the metrics of every task at every evaluation."""
    import numpy as np

    from sequoia_like.core.state import pack, unpack

    old = unpack(checkpoint["scores"])
    evaluations = [old["initial"], *old["rows"]]
    scores = np.array([[task.objective for task in metrics] for metrics in evaluations])
    curve = [[point["step"], point["row"], *point["scores"]] for point in old["curve"]]
    new = {
        "initial": scores[0],
        "rows": scores[1:],
        "curve": np.array(curve, float).reshape(-1, 2 + scores.shape[1]),
        "latest": sum(evaluations[-1]),
        "online": sum(old["online"]) if old["online"] else None,
    }
    return checkpoint | {"scores": checkpoint["scores"] | pack(new)}


RUN = Format()
CHECKPOINT = Format((_scores_as_arrays,))
RESULTS = Format()
STUDY = Format()
SWEEP = Format()
CELL = Format()
STATUS = Format()
SKILLS = Format(key="skills_format")
