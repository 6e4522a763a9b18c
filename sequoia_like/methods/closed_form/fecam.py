"""FeCAM (Goswami et al., 2023): argmin (f − μ)ᵀR⁻¹(f − μ), on features f of length 1.

Each class has a mean μ and a covariance Σ. R is the correlation matrix of
Σ + γ₁·(Σ's mean diagonal entry)·I + γ₂·(its mean other entry)·(11ᵀ − I).
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.errors import UserError
from sequoia_like.core.options import NonNegative, Positive
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.closed_form.base import ClosedFormMethod, Sums

_MOST_GB = 8


class FeCAM(ClosedFormMethod, name="fecam"):
    """FeCAM: the nearest class mean of frozen features, by each class's Mahalanobis distance."""

    @dataclass
    class HParams(ClosedFormMethod.HParams):
        # The covariance shrinkage on the diagonal, gamma 1.
        diagonal_shrinkage: Positive = tunable(1.0, low=0.1, high=100, log=True)
        # The covariance shrinkage off the diagonal, gamma 2.
        other_shrinkage: NonNegative = 0.0

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        if (size := 16 * len(setting.no_classes()) * self.feature_size**2 / 1e9) > _MOST_GB:
            raise UserError(
                f"{self.name} would need {size:.0f} GB for the classes' covariances. Use an "
                f"encoder with fewer than {self.feature_size} features."
            )

    def lift(self, features: Tensor) -> Tensor:
        return F.normalize(features)

    def sums_by_class(self, h: Tensor, y: Tensor) -> Sums:
        members = {label: h[y[:, label] > 0] for label in y.argmax(1).unique().tolist()}
        return {f"hh {label}": own.T @ own for label, own in members.items()}

    def _inverse_correlation(self, scatter: Tensor) -> Tensor:
        size, options = len(scatter), self.hparams
        # One sample has no covariance, and its class then has the Euclidean distance.
        if (trace := scatter.trace()) < 1e-12:
            return torch.eye(size).to(scatter)
        shrunk = scatter + options.other_shrinkage * (scatter.sum() - trace) / max(
            1, size**2 - size
        )
        shrunk.diagonal().copy_(scatter.diagonal() + options.diagonal_shrinkage * trace / size)
        deviations = shrunk.diagonal().sqrt()
        return torch.linalg.inv(shrunk / deviations / deviations[:, None])

    def solve(self, sums: Sums) -> tuple[Tensor, Tensor]:
        """The means, and the inverses of R. A covariance's own scale plays no part in R."""
        means = (sums["hy"] / sums["y"].clamp(min=1)).T
        inverses = means.new_zeros(len(means), self.feature_size, self.feature_size)
        for label in sums["y"].nonzero()[:, 0].tolist():
            scatter = sums[f"hh {label}"].addr(means[label], sums["hy"][:, label], alpha=-1)
            inverses[label] = self._inverse_correlation(scatter)
        return means, inverses

    def scores(self, h: Tensor, means: Tensor, inverses: Tensor) -> Tensor:
        gaps = (h - mean for mean in means)
        distances = [(gap @ own * gap).sum(1) for gap, own in zip(gaps, inverses, strict=True)]
        return -torch.stack(distances, 1)
