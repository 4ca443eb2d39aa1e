"""A few numbers from which a stateful transform learns what it would from all the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernstat.common.arrays import Array

_SHARES = np.linspace(0, 1, 4097)


@dataclass(frozen=True, eq=False)
class Distribution:
    """The count, mean, variance and evenly spaced quantiles of some values. These add."""

    count: int
    mean: float
    variance: float
    quantiles: Array

    @classmethod
    def of(cls, values: Any) -> Distribution:
        """Summarise some numbers."""
        x = np.sort(np.asarray(values, dtype=float))
        return cls(len(x), x.mean(), x.var(), x[np.rint(_SHARES * (len(x) - 1)).astype(int)])

    def __add__(self, other: Distribution) -> Distribution:
        count = self.count + other.count
        share, gap = other.count / count, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        values = np.r_[self.quantiles, other.quantiles]
        order = np.argsort(values, kind="stable")
        mass = np.repeat([1 - share, share], len(_SHARES))[order]
        ranks = np.cumsum(mass) - mass / 2
        quantiles = np.interp(_SHARES, (ranks - ranks[0]) / np.ptp(ranks), values[order])
        return Distribution(count, self.mean + share * gap, variance, quantiles)

    def like(self, transform: Any) -> Array:
        """Return values with the same moments, for patsy's scalings; else the same quantiles."""
        import patsy

        if transform not in (patsy.center, patsy.standardize):
            return self.quantiles
        signs = np.resize([-1.0, 1.0], min(self.count // 2 * 2, 100_000))
        return self.mean + signs * self.variance**0.5
