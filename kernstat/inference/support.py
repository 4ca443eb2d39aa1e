"""Where the rows lie: the default grid of a band, and the stretches that a level covers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points, commonest, order_statistics
from kernstat.common.lazy import cached_property
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.order import sort_values


def trimmed_range(x: Array, ranked: bool = False) -> tuple[float, float]:
    """Return the range, cut a twentieth of their distance past the 1% and 99% quantiles."""
    x = x if ranked else np.sort(x)
    place = np.array([0.01, 0.99]) * (len(x) - 1)
    below = place.astype(int)
    low, high = x[below] + (place - below) * (x[below + 1] - x[below])
    margin = (high - low) / 20 or np.inf
    return max(x[0], low - margin), min(x[-1], high + margin)


def sound_range(ranked: Array) -> tuple[float, float]:
    """Return the trimmed range, carried on to the ends as far as the rows follow each other."""
    low, high = trimmed_range(ranked, True)

    def onward(start: float, beyond: Array) -> float:
        steps = np.abs(np.diff(beyond, prepend=start))
        near = np.logical_and.accumulate((steps < (high - low) / 4) & (steps.cumsum() < high - low))
        return beyond[near][-1] if near.any() else start

    first, last = np.searchsorted(ranked, [low, high])
    return onward(low, ranked[:first][::-1]), onward(high, ranked[last:])


def default_grid(smoother: Smoother) -> Points:
    """Return a grid over the data that is fine beside the smoother's windows."""
    local = smoother.local()
    return grid_over(smoother.points, partial(_fine_enough, local))


def grid_over(
    points: Points,
    fine: Callable[[float, float], int],
    period: float | None = None,
) -> Points:
    """Return a grid over the data for each common cell of the factors, at the mean linear terms.

    With three numeric predictors or more a grid is mostly empty space, so rows take its place.
    `fine` gives the number of points between two ends of a curve.
    """
    lone = len(points.ranked) == 1
    ranges = np.array([sound_range(x) if lone else trimmed_range(x, True) for x in points.ranked])
    ranges = ranges if period is None else points.x.min() + np.array([[0, period]])
    linear = points.linear.mean(axis=0)
    if len(ranges) > 2:
        within = [
            (x >= low) & (x <= high) for x, (low, high) in zip(points.x.T, ranges, strict=True)
        ]
        inside = np.flatnonzero(np.logical_and.reduce(within))
        inside = sort_values(points.x[inside, 0])[0].sort(inside)
        rows = points[inside[:: len(inside) // 500 + 1]]
        return replace(rows, linear=np.tile(linear, (len(rows), 1)), random=None)
    codes = points.codes[:1]
    if codes.shape[1]:
        cells = points.groups()
        codes = points.codes[np.unique(cells, return_index=True)[1][commonest(cells, 64)]]
    count = 25 if len(ranges) == 2 else fine(*ranges[0])
    axes = np.meshgrid(*np.linspace(ranges[:, 0], ranges[:, 1], count).T, indexing="ij")
    x = np.column_stack([axis.ravel() for axis in axes])
    total = len(x) * len(codes)
    return Points(
        np.tile(x, (len(codes), 1)), np.repeat(codes, len(x), axis=0), np.tile(linear, (total, 1))
    )


def _fine_enough(smoother: Smoother, low: float, high: float) -> int:
    probes = smoother.points[np.linspace(0, smoother.nobs - 1, 33).astype(int)]
    radius = min((each.kernel.radius for each in smoother.smooths()), default=1.0)
    narrowest = smoother.bandwidths(probes).min() * radius
    return int(np.clip(4 * (high - low) / narrowest, sizes.GRID_POINTS, sizes.MAX_GRID_POINTS)) | 1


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


def is_crowded(x: Array) -> bool:
    """Return whether three tenths of some values lie within a tenth of the range of their bulk."""
    ranked = np.sort(x[:: len(x) // 2000 + 1])
    count = int(0.3 * len(ranked))
    return count > 6 and bool(np.min(ranked[count:] - ranked[:-count]) <= bulk(ranked) / 10)
