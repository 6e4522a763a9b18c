"""SimpleCIL (Zhou et al., 2024): argmax cos(f, μ), with μ the mean of a class's raw features."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor
from torch.nn import functional as F

from sequoia_like.methods.closed_form.base import ClosedFormMethod, Sums
from sequoia_like.settings import IncrementalSLSetting


class SimpleCIL(ClosedFormMethod, name="simplecil"):
    """SimpleCIL: the nearest class mean of frozen features, by cosine."""

    def solve(self, sums: Sums) -> tuple[Tensor, Tensor]:
        return F.normalize(sums["hy"], dim=0), sums["y"] * 0


class APER(SimpleCIL, name="aper", target_setting=IncrementalSLSetting):
    """APER: SimpleCIL on a transformer's own features, and those adapted to the first task."""

    @dataclass(kw_only=True)
    class HParams(SimpleCIL.HParams):
        # Train adapters in a transformer on the first task, before its features are frozen.
        adapt_first_task: bool = True
        # After adaptation, use the adapted features alone, or both those and the original ones.
        adapted_features: Literal["alone", "both"] = "both"
