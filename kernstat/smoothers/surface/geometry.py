"""Distances and kernel weights with several predictors and factors."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.kernels import Kernel, shape_of_square
from kernstat.smoothers.base import EDGE, GAUSSIAN_NEAR, Window

# From this many rows on, the weights are worth compiling.
LARGE = 3000


def trimmed_sd(x: Array) -> float:
    """Return the standard deviation without the outer tenths, or with them if that is 0."""
    cut = int(np.ceil(0.1 * len(x)))
    inner = np.sort(x)[cut : len(x) - cut]
    return float((inner if len(inner) > 1 and inner[0] < inner[-1] else x).std(ddof=1))


def _distinct(x: Array, enough: int) -> int:
    """Count the distinct values, up to `enough`."""
    return enough if len(np.unique(x[:1000])) >= enough else min(len(np.unique(x)), enough)


class Rank(NamedTuple):
    """A span's radius: `factor` times the distance to the `rank`-th nearest of some rows."""

    rank: int
    start: int
    stop: int
    factor: float


class Neighbours(NamedTuple):
    """The rows near some points: their numbers, K(u)/K(0) by point, and each point's radius."""

    near: Array
    weight: Array
    radius: Array


@dataclass(frozen=True, eq=False)
class Geometry:
    """How the predictors measure distance.

    Attributes
    ----------
    scales : ndarray
        What each numeric predictor is divided by.
    measured : ndarray
        Which of them enter the distance; the others are conditionally parametric.
    highest : tuple of int
        The highest power of each that its distinct values identify.
    box : ndarray
        Their least and greatest values, as two rows.
    ordered : tuple of bool
        Which factors are ordered.
    ruler : callable, optional
        Gives a span's radius at some points, where the rows only stand in for the data.
    """

    scales: Array
    measured: Array
    highest: tuple[int, ...]
    box: Array
    ordered: tuple[bool, ...]
    ruler: Callable[[Points], Array] | None = None

    @classmethod
    def of(cls, points: Points, measured: Array, ordered: tuple[bool, ...]) -> Geometry:
        """Measure the data."""
        scales = np.array([trimmed_sd(x) for x in points.x.T])
        box = np.array([(x.min(), x.max()) for x in points.x.T]).T
        return cls(scales, measured, tuple(_distinct(x, 8) - 1 for x in points.x.T), box, ordered)

    def unit(self, window: Window) -> Array:
        """Return the length of a radius of 1 along each predictor."""
        if window.bandwidth is None or callable(window.bandwidth):
            return self.scales
        return np.where(self.measured, window.bandwidth, self.scales)

    def farthest(self, at: Points, window: Window) -> Array:
        """Return a bound on the distance from each point to any row."""
        corner = np.maximum(at.x - self.box[0], self.box[1] - at.x) / self.unit(window)
        return np.linalg.norm(corner[:, self.measured], axis=1)

    def neighbours(
        self, data: Points, at: Points, kernel: Kernel, window: Window, stretch: float
    ) -> Neighbours:
        """Weight the data for a compact set of points, in windows `stretch` times as wide."""
        centre, unit = at.x.mean(axis=0), self.unit(window)
        axes = np.flatnonzero(self.measured)
        rows = np.array([(data.x[:, j] - centre[j]) / unit[j] for j in axes])
        points = ((at.x - centre) / unit)[:, axes]
        width, radial = window.bandwidth, window.span is not None or not kernel.compact
        radius = stretch * (width(at.x[:, 0]) / unit[0] if callable(width) else np.ones(len(at)))
        if self.ruler is not None:
            radius, window = radius * self.ruler(at), Window(lambdas=window.lambdas)
        index, inner, outer = _candidates(rows, points, kernel, window, radius.max(), radial)
        rows = rows.take(index, axis=1)
        if radial:
            span = None
            if window.span is not None:
                rank, widen = window.rank(len(data))
                span = Rank(rank - inner, inner, outer, widen / kernel.radius)
            weight, radius = _radial_weights(kernel, points, rows, radius, span, len(data) > LARGE)
        else:
            weight = _product_weights(kernel, points, rows, radius)
        if window.lambdas:
            weight *= self._factor_weights(at, data.codes[index], window.lambdas)
        return Neighbours(index, weight, radius)

    def _factor_weights(self, at: Points, rows: Array, lambdas: tuple[float, ...]) -> Array:
        """Return the Li-Racine kernel between the levels of some points and some rows."""
        _, first, place = np.unique(at.cells(), return_index=True, return_inverse=True)
        weight = np.ones((len(first), len(rows)))
        for levels, codes, lam, ordered in zip(
            at.codes[first].T, rows.T, lambdas, self.ordered, strict=True
        ):
            apart = np.abs(levels[:, None] - codes)
            weight *= (
                (lam ** np.arange(apart.max(initial=0) + 1.0))[apart]
                if ordered
                else np.where(apart, lam, 1.0)
            )
        return weight[place]


def _candidates(
    rows: Array, points: Array, kernel: Kernel, window: Window, stretch: float, radial: bool
) -> tuple[Array, int, int]:
    """Return the rows that can lie in some point's window, by the triangle inequality.

    They are ordered so that each point's span ends among those between the two counts returned.
    """
    count = rows.shape[1]
    if count <= 512 or (stretch > 1 and window.span is not None):
        return np.arange(count), 0, count
    if not radial:
        near = np.abs(rows) <= np.abs(points).max(axis=0)[:, None] + 1.001 * stretch
        return np.flatnonzero(near.all(axis=0)), 0, 0
    distance = np.sqrt(np.einsum("ij,ij->j", rows, rows))
    margin = 2.000001 * np.linalg.norm(points, axis=1).max()
    if window.span is None:
        reach = stretch if kernel.compact else distance.min() + margin / 2 + GAUSSIAN_NEAR * stretch
        return np.flatnonzero(distance <= reach + margin / 2), 0, 0
    rank, widen = window.rank(count)
    radius = np.partition(distance, rank - 1)[rank - 1]
    if radius <= margin:
        # Ties may leave a window with no width, and then the next value sets it, however far.
        radius = max(radius, distance[distance > margin].min(initial=distance.max()))
        limits = [-1.0, radius * 1.000001 + margin]
    else:
        limits = [radius * 0.999999 - margin, radius * 1.000001 + margin]
    widen *= 1.0 if kernel.compact else GAUSSIAN_NEAR / kernel.radius
    inside, within = distance <= limits[0], distance <= limits[1]
    groups = [np.flatnonzero(inside), np.flatnonzero(within & ~inside)]
    if widen > 1:
        groups.append(np.flatnonzero(~within & (distance <= limits[1] * widen)))
    return np.concatenate(groups), len(groups[0]), len(groups[0]) + len(groups[1])


def _radial_weights(
    kernel: Kernel, points: Array, rows: Array, radius: Array, span: Rank | None, large: bool
) -> tuple[Array, Array]:
    """Return the weights, and the radii: times the distances that a `span` gives, if any."""
    extent = np.einsum("ij,ij->i", points, points)
    # BLAS is quickest, but loses digits where the points are many windows apart.
    for quick in (kernel.inner != 1, False):
        squares = _squares_by_blas(points, rows, extent) if quick else _squares(points, rows)
        reach = radius * _nearest(squares, span, quick) if span else radius
        if not quick or extent.max() < 400 * reach.min() ** 2:
            break
    scales = (1 + 2 * EDGE * kernel.compact) / reach**2
    if kernel.compact and large:
        from kernstat.smoothers.surface.compiled import weigh

        weigh(squares, scales, kernel.inner, kernel.outer)
        return squares, reach
    if not kernel.compact:
        # In place: fresh arrays of this size cost more than the exponential.
        return np.exp(np.multiply(squares, -0.5 * scales[:, None], out=squares), out=squares), reach
    squares *= scales[:, None]
    return shape_of_square(np.abs(squares, out=squares), kernel.inner, kernel.outer), reach


def _squares_by_blas(points: Array, rows: Array, extent: Array) -> Array:
    left = np.column_stack([-2 * points, extent, np.ones(len(points))])
    return left @ np.vstack([rows, np.ones(rows.shape[1]), np.einsum("ij,ij->j", rows, rows)])


def _squares(points: Array, rows: Array) -> Array:
    squares = np.square(points[:, :1] - rows[0])
    for point, row in zip(points.T[1:], rows[1:], strict=True):
        squares += np.square(point[:, None] - row)
    return squares


def _product_weights(kernel: Kernel, points: Array, rows: Array, radius: Array) -> Array:
    scale = (1 - EDGE if kernel.name == "uniform" else 1.0) / radius[:, None]
    factors = (
        kernel.shape((at[:, None] - row) * scale) for at, row in zip(points.T, rows, strict=True)
    )
    return reduce(operator.imul, factors)


def _nearest(squares: Array, span: Rank, rounded: bool) -> Array:
    """Return each point's distance to the row that ends its span, past any rows tied with it.

    Ties cannot be told in `rounded` squares, and there give 0.
    """
    rank, start, stop, factor = span
    # Positive floats sort as their bits do, and integers are partitioned faster.
    radius = np.partition(squares[:, start:stop].view(np.int64), rank - 1)[:, rank - 1].view(float)
    for j in np.flatnonzero((radius <= 0) & (not rounded)):
        apart = squares[j][squares[j] > 0]
        radius[j] = apart.min() if len(apart) else 1.0
    return factor * np.sqrt(np.maximum(radius, 0))
