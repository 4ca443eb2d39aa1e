"""The weighted moments of cells of rows, which summarise large data.

A cell's means serve wherever a window holds many cells. With its sums of products they give the
loss of any fit that is linear across it, and nodes that a smooth kernel cannot tell from its rows.
Cells that are cut in advance take any rows without a sort, and their sums simply add.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.smoothers.backend import load
from kernstat.smoothers.order import Order
from kernstat.smoothers.partition import Partition


class Moments(NamedTuple):
    """Each cell's weight, the means of some columns, and their sums of products about those."""

    mass: Array
    mean: Array
    scatter: Array

    @classmethod
    def of(cls, columns: Sequence[Array], weights: Array | None, cells: Partition) -> Moments:
        """Measure some columns of the rows."""
        *columns, weights = map(Order(cells.order).sort, [*columns, weights])
        cells = Partition(cells.starts, cells.nobs)

        def weighted(values: Array) -> Array:
            return values if weights is None else values * weights

        mass = cells.mass(weights)
        means = [cells.total(weighted(column)) / (mass + 1e-300) for column in columns]
        offsets = [column - cells.repeat(mean) for column, mean in zip(columns, means, strict=True)]
        scatter = np.empty((len(mass), len(columns), len(columns)))
        for j, k in combinations_with_replacement(range(len(columns)), 2):
            scatter[:, j, k] = scatter[:, k, j] = cells.total(weighted(offsets[j] * offsets[k]))
        return cls(mass, np.transpose(means), scatter)

    def principal_axes(self, count: int) -> tuple[Array, Array, Array]:
        """Return (variances, axes, units) of the first `count` columns, each over its unit."""
        mean = self.mean[:, :count]
        cov = self.scatter[:, :count, :count] / (self.mass + 1e-300)[:, None, None]
        unit = np.ptp(mean[self.mass > 0], axis=0) + np.sqrt(np.einsum("jii->ji", cov).max(axis=0))
        unit[unit == 0] = 1.0
        variances, axes = np.linalg.eigh(cov / unit / unit[:, None])
        # Tied values spread by no more than their rounding.
        rounding = ((1e-14 * mean / unit) ** 2).sum(axis=1, keepdims=True)
        return variances * (variances > 1e-9 * variances[:, -1:] + rounding), axes, unit

    def along_axes(self, variances: Array, axes: Array, unit: Array) -> tuple[Array, Array]:
        """Return the last column's products with some `principal_axes`, and their own squares.

        The ratio is its slope along each, which is 0 where the rows do not spread.
        """
        products = ((self.scatter[:, -1:, : len(unit)] / unit) @ axes)[:, 0]
        return products, np.where(variances > 0, variances * self.mass[:, None], np.inf)

    def about_planes(self) -> tuple[Array, Array]:
        """Return the last column's sums of squares about its regression, and that one's rank."""
        variances, axes, unit = self.principal_axes(self.mean.shape[1] - 1)
        products, squares = self.along_axes(variances, axes, unit)
        explained = products**2 / squares
        left = np.maximum(self.scatter[:, -1, -1] - explained.sum(axis=1), 0)
        return left, np.count_nonzero(variances, axis=1)


class Cubature(NamedTuple):
    """A cubature rule of degree 2 for each run of rows.

    A run's nodes are the corners of a simplex. They have its mean and covariance, and their
    responses lie on its plane. So a kernel that is smooth across the run gives them nearly the same
    Z'WZ and Z'Wy as it gives the rows.

    Attributes
    ----------
    runs, groups : Partition
        The rows of each run, and its nodes.
    mass, shares : ndarray
        The weight of each run, and each row's share of it.
    basis, corners : list of ndarray
        1 and the standardised offsets from the run's centre, at the rows and at the nodes.
    """

    runs: Partition
    groups: Partition
    mass: Array
    shares: Array
    basis: list[Array]
    corners: list[Array]

    @classmethod
    def of(cls, x: Array, weights: Array | None, runs: Partition) -> Cubature:
        """Condense runs of the columns of `x`."""
        mass = runs.mass(weights)
        shares = (1.0 if weights is None else weights) / runs.repeat(mass + 1e-300)
        basis, ranks = [np.ones(runs.nobs)], [np.zeros(len(runs), np.intp)]
        # The simplices face both ways, so that their third moments cancel.
        sign = 1 - 2 * (np.arange(len(runs)) % 2)
        for column in x:
            # Counted from the first row, tied values spread by exactly 0.
            offset = column - runs.repeat(column[runs.starts])
            whole = runs.total(shares * offset**2)
            for each in basis:
                offset -= each * runs.repeat(runs.total(shares * each * offset))
            left = runs.total(shares * offset**2)
            spreads = (left > 1e-10 * whole + 1e-290) & (ranks[-1] + 1 < runs.counts)
            basis.append(offset * runs.repeat(sign * spreads / np.sqrt(left + 1e-300)))
            ranks.append(ranks[-1] + spreads)
        counts = ranks[-1] + 1
        groups = Partition(np.cumsum(counts) - counts, counts.sum())
        k, corners = np.arange(groups.nobs) - groups.repeat(groups.starts), [np.ones(groups.nobs)]
        for before, m in pairwise(ranks):
            # Helmert's contrasts are the corners of a simplex with mean 0 and unit covariance.
            scale, own = (
                (m - before) * np.sqrt(counts / np.maximum(m * (m + 1), 1)),
                groups.repeat(m),
            )
            corners.append(((k < own) - own * (k == own)) * groups.repeat(scale))
        return cls(runs, groups, mass, shares, basis, corners)

    def nodes(self, x: Array, codes: Array) -> tuple[Points, Array]:
        """Return the nodes and their weights, given the same `x` and the levels of each run."""
        x, counts = np.transpose([*map(self.response, x)]), self.groups.counts
        return Points(x, codes.repeat(counts, 0), x[:, :0]), np.repeat(self.mass / counts, counts)

    def response(self, y: Array) -> Array:
        """Return the nodes' values of a column, which lie on each run's plane through it."""
        first = y[self.runs.starts]
        parts, out = (y - self.runs.repeat(first)) * self.shares, self.groups.repeat(first)
        for each, corner in zip(self.basis, self.corners, strict=True):
            out += corner * self.groups.repeat(self.runs.total(each * parts))
        return out

    def variance(self, v: Array) -> Array:
        """Return the variances that the nodes would have if they were independent."""
        return self.groups.repeat(self.runs.total(v * self.shares**2) * self.groups.counts)

    def transposed(self, u: Array) -> Array:
        """Apply the transpose of `response`."""
        pairs = zip(self.basis, self.corners, strict=True)
        return self.shares * sum(a * self.runs.repeat(self.groups.total(b * u)) for a, b in pairs)


def locate(cuts: Array, x: Array) -> Array:
    """Return the number of the last of some rising cuts at or below each value, or else 0."""
    found, view = np.zeros(len(x), dtype=np.intp), np.ascontiguousarray(x).view()
    # The loop is then compiled for one array type alone.
    view.flags.writeable = False
    load("kernstat.smoothers.jit.cells").locate(np.array(cuts), view, found)
    return found


def cuts_along(x: Array, count: int) -> Array:
    """Return the lower edges of about `count` cells that follow both the quantiles and the range.

    A value that many rows share gets a cell of its own.
    """
    values, counts = np.unique(x, return_counts=True)
    if 2 * len(values) <= count:
        return np.union1d(values, np.nextafter(values[counts > 1], np.inf))
    passed = np.linspace(0, 0.75, len(values)) + 0.25 * (values - values[0]) / np.ptp(values)
    heaps = values[counts > max(4 * len(x) / count, 2)]
    even = values if len(values) <= count else np.interp(np.arange(count) / count, passed, values)
    return np.unique(np.r_[even, heaps, np.nextafter(heaps, np.inf)])


@dataclass(frozen=True, eq=False)
class CellGrid:
    """The product of the levels of some factors and of cells along some predictors.

    Attributes
    ----------
    levels : tuple of int
        The number of each factor's levels.
    cuts : tuple of ndarray
        The lower edges of the cells along each predictor. The outer cells are open.
    """

    levels: tuple[int, ...]
    cuts: tuple[Array, ...]

    @classmethod
    def over(cls, points: Points, count: int) -> CellGrid:
        """Return about `count` cells in all, from a sample that holds every level."""
        levels = tuple(int(codes.max()) + 1 for codes in points.codes.T)
        left = count / math.prod(levels)
        cuts: dict[int, Array] = {}
        # What a predictor of few values does not need goes to the others.
        for j in np.argsort([len(np.unique(x)) for x in points.x.T], kind="stable"):
            side = left ** (1 / (points.x.shape[1] - len(cuts)))
            cuts[j] = cuts_along(points.x[:, j], max(round(side), 4))
            left /= len(cuts[j])
        return cls(levels, tuple(cuts[j] for j in sorted(cuts)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each factor, and then along each predictor."""
        return (*self.levels, *map(len, self.cuts))

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    def labels(self, points: Points) -> Array:
        """Return the cell of each row."""
        first, *rest = chain(points.codes.T, map(locate, self.cuts, points.x.T))
        for index, length in zip(rest, self.shape[1:], strict=True):
            first = first * length + index
        return np.ascontiguousarray(first, dtype=np.intp)

    def corners(self, cells: Array) -> Points:
        """Return the levels and the lower edges of some cells."""
        index, count = np.array(np.unravel_index(cells, self.shape)), len(self.levels)
        x = np.column_stack([cuts[j] for cuts, j in zip(self.cuts, index[count:], strict=True)])
        return Points(x, index[:count].T, x[:, :0])

    def sums(
        self, labels: Array, x: Array, columns: Sequence[Array], weights: Array | None
    ) -> Array:
        """Return, for each cell, the weighted sums of the products of 1, x and some columns.

        They are the lower triangle, row by row. x counts from the cell's corner, and the columns
        should lie near 0, so that no digits are lost.
        """
        offsets = x - self.corners(np.arange(self.size)).x.take(labels, axis=0)
        factors, sums = [np.ones(len(x)), *offsets.T, *columns], []
        for j, factor in enumerate(factors):
            weighted = factor if weights is None else factor * weights
            sums += [np.bincount(labels, weighted * each, self.size) for each in factors[: j + 1]]
        return np.stack(sums, axis=1, dtype=float)

    def moments(self, sums: Array) -> tuple[Array, Moments]:
        """Return the cells that hold any weight, and the moments of their x and columns."""
        cells, width = np.flatnonzero(sums[:, 0] > 0), math.isqrt(2 * sums.shape[1])
        products, (rows, columns) = np.empty((len(cells), width, width)), np.tril_indices(width)
        products[:, rows, columns] = products[:, columns, rows] = sums[cells]
        mass, totals = products[:, 0, 0], products[:, 0, 1:]
        mean = totals / mass[:, None]
        scatter = products[:, 1:, 1:] - totals[:, :, None] * mean[:, None]
        # What is left of a column that is constant in a cell is rounding.
        varies = np.einsum("jii->ji", scatter) > 1e-11 * np.einsum("jii->ji", products)[:, 1:]
        scatter *= varies[:, :, None] & varies[:, None]
        mean[:, : len(self.cuts)] += self.corners(cells).x
        return cells, Moments(mass, mean, scatter)
