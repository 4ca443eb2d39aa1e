"""Distances and kernel weights with several predictors and factors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.kernels import Kernel
from kernstat.smoothers.base import EDGE, GAUSSIAN_NEAR, Window

CACHED = 30_000


def trimmed_sd(x: Array) -> float:
    """Return the standard deviation without the outer tenths, or with them if that is 0."""
    cut = int(np.ceil(0.1 * len(x)))
    inner = np.sort(x)[cut : len(x) - cut]
    return float((inner if len(inner) > 1 and inner[0] < inner[-1] else x).std(ddof=1))


def _distinct(x: Array, enough: int) -> int:
    """Count the distinct values, up to `enough`."""
    return enough if len(np.unique(x[:1000])) >= enough else min(len(np.unique(x)), enough)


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
        weight = np.empty((len(at), len(index)))
        # A few points at a time, so that every pass stays in the cache.
        step = 1 + CACHED // max(len(index), 1)
        for start in range(0, len(at), step):
            part = slice(start, start + step)
            if not radial:
                _product_weights(kernel, points[part], rows, radius[part], weight[part])
                continue
            squares = _squared_distances(points[part], rows, weight[part])
            if window.span is not None:
                rank, widen = window.rank(len(data))
                radius[part] *= _nearest(squares, rank, inner, outer) * widen / kernel.radius
            squares *= (1 + 2 * EDGE * (kernel.outer == 0 < kernel.inner)) / radius[part, None] ** 2
            kernel.shape_of_square(squares)
        for j, lam in enumerate(window.lambdas):
            levels, place = np.unique(at.codes[:, j], return_inverse=True)
            apart = np.abs(levels[:, None] - data.codes[index, j])
            table = lam ** np.arange(apart.max(initial=0) + 1.0)
            weight *= table[apart if self.ordered[j] else np.minimum(apart, 1)][place]
        return Neighbours(index, weight, radius)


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


def _squared_distances(points: Array, rows: Array, out: Array) -> Array:
    np.square(np.subtract(points[:, :1], rows[0], out=out), out=out)
    for point, row in zip(points.T[1:], rows[1:], strict=True):
        offset = point[:, None] - row
        out += np.square(offset, out=offset)
    return out


def _product_weights(kernel: Kernel, points: Array, rows: Array, radius: Array, out: Array) -> None:
    out[:] = 1.0
    scale = (1 - EDGE if kernel.name == "uniform" else 1.0) / radius[:, None]
    for point, row in zip(points.T, rows, strict=True):
        out *= kernel.shape(np.abs(point[:, None] - row) * scale)


def _nearest(squares: Array, rank: int, inner: int, outer: int) -> Array:
    """Return each point's distance to its `rank`-th nearest row, past any rows tied with it."""
    place = rank - 1 - inner
    # Positive floats sort as their bits do, and integers are partitioned faster.
    radius = np.partition(squares[:, inner:outer].view(np.int64), place)[:, place].view(float)
    for j in np.flatnonzero(radius == 0):
        apart = squares[j][squares[j] > 0]
        radius[j] = apart.min() if len(apart) else 1.0
    return np.sqrt(radius)
