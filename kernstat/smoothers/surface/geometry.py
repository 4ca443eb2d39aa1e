"""Distances and kernel weights with several predictors and factors."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.smoothers.base import EDGE
from kernstat.smoothers.kernels import Kernel, shape_of_square
from kernstat.smoothers.windows import Window


def trimmed_sd(x: Array) -> float:
    """Return the standard deviation of sorted values, without the outer tenths unless that is 0."""
    cut = int(np.ceil(0.1 * len(x)))
    inner = x[cut : len(x) - cut]
    return float((inner if len(inner) > 1 and inner[0] < inner[-1] else x).std(ddof=1))


@dataclass(frozen=True, eq=False)
class Geometry:
    """How the predictors measure distance.

    Attributes
    ----------
    scales : ndarray
        What each numeric predictor is divided by.
    measured : ndarray
        Which of them enter the distance; the others are conditionally parametric.
    distinct : tuple of int
        How many distinct values each has.
    box : ndarray
        Their least and greatest values, as two rows.
    ordered : tuple of bool
        Which factors are ordered.
    """

    scales: Array
    measured: Array
    distinct: tuple[int, ...]
    box: Array
    ordered: tuple[bool, ...]

    @classmethod
    def of(cls, points: Points, measured: Array, ordered: tuple[bool, ...]) -> Geometry:
        """Measure the data."""
        columns = [np.sort(x) for x in points.x.T]
        scales = np.array([trimmed_sd(x) for x in columns])
        distinct = tuple(int(np.count_nonzero(x[1:] != x[:-1])) + 1 for x in columns)
        box = np.transpose([x[[0, -1]] for x in columns])
        return cls(scales, measured, distinct, box, ordered)

    @property
    def highest(self) -> tuple[int, ...]:
        """The highest power of each predictor that its distinct values identify."""
        return tuple(min(count, 8) - 1 for count in self.distinct)

    def unit(self, window: Window) -> Array:
        """Return the length of a radius of 1 along each predictor."""
        if window.bandwidth is None or callable(window.bandwidth):
            return self.scales
        return np.where(self.measured, window.bandwidth, self.scales)

    def farthest(self, at: Points, window: Window) -> Array:
        """Return a bound on the distance from each point to any row."""
        corner = np.maximum(at.x - self.box[0], self.box[1] - at.x) / self.unit(window)
        return np.linalg.norm(corner[:, self.measured], axis=1)

    def nearest(self, data: Points, at: Array, rank: int) -> Array:
        """Return the distance from each point to its `rank`-th nearest row.

        Where ties make that 0, it is the distance to the next value.
        """
        radius, step = np.empty(len(at)), (1 << 15) // len(data) + 1
        rows = np.asfortranarray(data.x)
        for start in range(0, len(at), step):
            squares = reduce(
                operator.iadd, self._squares(at[start : start + step], rows, self.scales)
            )
            # Positive floats sort as their bits do, and integers are partitioned faster.
            squares.view(np.int64).partition(rank - 1)
            found = radius[start : start + step] = squares[:, rank - 1]
            for j in np.flatnonzero(found == 0):
                radius[start + j] = min(squares[j][squares[j] > 0], default=1.0)
        return np.sqrt(radius)

    def weights(
        self, data: Points, at: Points, radius: Array, kernel: Kernel, window: Window
    ) -> Array:
        """Return K(u)/K(0) for each of a compact set of points, and each row."""
        unit, scales = self.unit(window), edge_factor(kernel, window) / radius[:, None] ** 2
        parts: Iterable[Array] = self._squares(at.x, data.x, unit)
        if is_radial(kernel, window):
            parts = [reduce(operator.iadd, parts)]
        scaled = (np.multiply(squares, scales, out=squares) for squares in parts)
        weight = reduce(
            operator.imul, (shape_of_square(each, kernel.inner, kernel.outer) for each in scaled)
        )
        if window.lambdas:
            weight *= self.factor_weights(at, data.codes, window.lambdas)
        return weight

    def _squares(self, at: Array, rows: Array, unit: Array) -> Iterator[Array]:
        """Yield the squared differences along each measured axis, in `unit`."""
        for j in np.flatnonzero(self.measured):
            apart = at[:, j, None] - np.ascontiguousarray(rows[:, j])
            apart *= 1 / unit[j]
            yield np.square(apart, out=apart)

    def factor_weights(self, at: Points, rows: Array, lambdas: tuple[float, ...]) -> Array:
        """Return the Li-Racine kernel between the levels of some points and some rows."""
        _, first, place = np.unique(at.groups(), return_index=True, return_inverse=True)
        weight = np.ones((len(first), len(rows)))
        for levels, codes, lam, ordered in zip(
            at.codes[first].T, rows.T, lambdas, self.ordered, strict=True
        ):
            apart = np.abs(levels[:, None] - codes)
            steps = np.arange(apart.max(initial=0) + 1.0)
            weight *= (lam ** (steps if ordered else np.minimum(steps, 1)))[apart]
        return weight[place]


def is_radial(kernel: Kernel, window: Window) -> bool:
    """Return whether the weight depends on the distance alone, and is no product over axes."""
    return window.span is not None or not kernel.compact


def edge_factor(kernel: Kernel, window: Window) -> float:
    """Return the factor on u² that settles rows on the edge: out of a span, and in a box."""
    if window.span is not None:
        return 1 + 2 * EDGE * kernel.compact
    return 1 - 2 * EDGE * kernel.flat
