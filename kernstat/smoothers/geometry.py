"""Distances and kernel weights with several predictors and factors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.kernels import Kernel
from kernstat.smoothers.base import EDGE, GAUSSIAN_NEAR, Window


def trimmed_sd(x: Array) -> float:
    """Return the standard deviation without the outer tenths, or with them if that is 0."""
    cut = int(np.ceil(0.1 * len(x)))
    inner = np.sort(x)[cut : len(x) - cut]
    return float((inner if len(inner) > 1 and inner[0] < inner[-1] else x).std(ddof=1))


class Neighbours(NamedTuple):
    """The rows near some points: their numbers, K(u)/K(0) by point, and each point's radius."""

    index: Array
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
    ordered : tuple of bool
        Which factors are ordered.
    """

    scales: Array
    measured: Array
    highest: tuple[int, ...]
    ordered: tuple[bool, ...]

    @classmethod
    def of(cls, points: Points, measured: Array, ordered: tuple[bool, ...]) -> Geometry:
        """Measure the data."""
        scales = np.array([trimmed_sd(x) for x in points.x.T])
        return cls(scales, measured, tuple(len(np.unique(x)) - 1 for x in points.x.T), ordered)

    def unit(self, window: Window) -> Array:
        """Return the length of a radius of 1 along each predictor."""
        if window.bandwidth is None or callable(window.bandwidth):
            return self.scales
        return np.where(self.measured, window.bandwidth, self.scales)

    def neighbours(
        self, data: Points, at: Points, kernel: Kernel, window: Window, stretch: float
    ) -> Neighbours:
        """Weight the data for a compact set of points, in windows `stretch` times as wide."""
        from scipy.spatial.distance import cdist

        centre, unit = at.x.mean(axis=0), self.unit(window)
        rows = ((data.x.T - centre[:, None]) / unit[:, None])[self.measured]
        points = ((at.x - centre) / unit)[:, self.measured]
        product = window.span is None and kernel.compact
        index = self._candidates(rows, points, kernel, window, stretch)
        rows = rows[:, index].T
        if window.span is None:
            width = window.bandwidth
            radius = width(at.x[:, 0]) / unit[0] if callable(width) else np.ones(len(at))
            radius = radius * stretch
        if product:
            slack = 1 + EDGE if kernel.name == "uniform" else 1.0
            weight = np.ones((len(at), len(index)))
            for point, row in zip(points.T, rows.T, strict=True):
                weight *= kernel.shape(np.abs(point[:, None] - row) / (radius[:, None] * slack))
        else:
            distance = cdist(points, np.ascontiguousarray(rows))
            if window.span is not None:
                rank, widen = window.rank(len(data))
                radius = _nearest(distance, rank, stretch) * widen / kernel.radius
            distance *= (1 + EDGE * kernel.compact) / radius[:, None]
            weight = kernel.shape(distance)
        for j, lam in enumerate(window.lambdas):
            levels, place = np.unique(at.codes[:, j], return_inverse=True)
            apart = np.abs(levels[:, None] - data.codes[index, j])
            table = lam ** np.arange(apart.max(initial=0) + 1.0)
            weight *= table[apart if self.ordered[j] else np.minimum(apart, 1)][place]
        return Neighbours(index, weight, radius)

    @staticmethod
    def _candidates(
        rows: Array, points: Array, kernel: Kernel, window: Window, stretch: float
    ) -> Array:
        """Return the rows that can lie in some point's window, by the triangle inequality."""
        if rows.shape[1] <= 512 or callable(window.bandwidth) or stretch > 1:
            return np.arange(rows.shape[1])
        if window.span is None and kernel.compact:
            near = np.abs(rows) <= np.abs(points).max(axis=0)[:, None] + 1.001
            return np.flatnonzero(near.all(axis=0))
        distance = np.sqrt(np.einsum("ij,ij->j", rows, rows))
        extent = np.linalg.norm(points, axis=1).max()
        if window.span is None:
            return np.flatnonzero(distance <= distance.min() + 2 * extent + GAUSSIAN_NEAR)
        rank, widen = window.rank(len(distance))
        radius = (np.partition(distance, rank - 1)[rank - 1] + extent) * widen
        reach = radius if kernel.compact else radius / kernel.radius * GAUSSIAN_NEAR
        return np.flatnonzero(distance <= (reach + extent) * 1.000001)


def _nearest(distance: Array, rank: int, stretch: float) -> Array:
    """Return each point's distance to its `rank`-th nearest row, past any rows tied with it."""
    radius = np.partition(distance, rank - 1, axis=1)[:, rank - 1]
    for j in np.flatnonzero(radius == 0):
        apart = distance[j][distance[j] > 0]
        radius[j] = apart.min() if len(apart) else 1.0
    return radius * stretch
