"""The points at which a band is given by default."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points, commonest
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
    ranges = np.array([trimmed_range(x, True) for x in points.ranked])
    ranges = ranges if period is None else points.x.min() + np.array([[0, period]])
    linear = points.linear.mean(axis=0)
    if len(ranges) > 2:
        within = [
            (x >= low) & (x <= high) for x, (low, high) in zip(points.x.T, ranges, strict=True)
        ]
        inside = np.flatnonzero(np.logical_and.reduce(within))
        inside = sort_values(points.x[inside, 0])[0].sort(inside)
        rows = points[inside[:: len(inside) // 500 + 1]]
        return replace(rows, linear=np.tile(linear, (len(rows), 1)))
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
    narrowest = np.quantile(smoother.bandwidths(probes), 0.1) * smoother.kernel.radius
    return int(np.clip(4 * (high - low) / narrowest, sizes.GRID_POINTS, sizes.MAX_GRID_POINTS)) | 1
