"""Where a level of a factor has rows, so that its fit is no extrapolation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernstat.common.arrays import Array, Points, order_statistics
from kernstat.common.lazy import cached_property


def bulk(ranked: Array) -> float:
    """Return the distance between the 5% and 95% quantiles of sorted values, or else the range."""
    return float(np.ptp(order_statistics(ranked, [0.05, 0.95], True)) or ranked[-1] - ranked[0])


@dataclass(frozen=True, eq=False)
class Support:
    """The stretches of each numeric predictor that sets of the rows cover.

    Attributes
    ----------
    points : Points
        The rows.
    """

    points: Points

    @cached_property
    def _axes(self) -> list[tuple[Array, float]]:
        return list(zip(self.points.x.T, map(bulk, self.points.ranked), strict=True))

    def beyond(self, at: Array, rows: Array) -> Array:
        """Return which points lie, along some axis, well outside or between some rows."""
        far = np.zeros(len(at), dtype=bool)
        for x, (values, width) in zip(at.T, self._axes, strict=True):
            known = np.sort(values[rows])
            # By chance, few rows stop well short of the ends.
            margin = min(max(0.1 * width, 5 * (known[-1] - known[0]) / len(known)), width / 2)
            far |= (x < known[0] - margin) | (x > known[-1] + margin)
            reach = max(width / 4, margin)
            for j in np.flatnonzero(np.diff(known) > 2 * reach):
                far |= (x > known[j] + reach) & (x < known[j + 1] - reach)
        return far

    def overlap(self, first: Array, second: Array) -> bool:
        """Return whether the ranges of two sets of rows meet along every axis."""
        pairs = ((x[first], x[second]) for x, _ in self._axes)
        return all(max(a.min(), b.min()) <= min(a.max(), b.max()) for a, b in pairs)

    def outside_level(self, at: Points) -> Array:
        """Return which points lie beyond the rows of one of their own levels."""
        outside = np.zeros(len(at), dtype=bool)
        for wanted, codes in zip(at.codes.T, self.points.codes.T, strict=True):
            for level in np.unique(wanted):
                outside[wanted == level] |= self.beyond(at.x[wanted == level], codes == level)
        return outside
