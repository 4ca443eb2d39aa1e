"""The weighted moments of cells of rows, which summarise large data.

A cell's means serve wherever a window holds many cells. With its sums of products they give the
loss of any fit that is linear across it, and nodes that a smooth kernel cannot tell from its rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.lazy import cached_property
from kernstat.smoothers.order import Order
from kernstat.smoothers.partition import Partition

# Rows are summed in pieces that fit the cache.
CHUNK = 1 << 15


class Moments(NamedTuple):
    """Each cell's weight, the means of some columns, and their sums of products about those."""

    mass: Array
    mean: Array
    scatter: Array

    @classmethod
    def of(cls, columns: Sequence[Array], weights: Array | None, cells: Partition) -> Moments:
        """Measure some columns of the rows."""
        ends = np.r_[0 : cells.nobs : CHUNK, cells.nobs]
        starts, parts = np.union1d(cells.starts, ends[:-1]), []
        for low, high in pairwise(ends):
            rows = slice(low, high) if cells.order is None else cells.order[low:high]
            runs = Partition(starts[slice(*starts.searchsorted([low, high]))] - low, high - low)
            own = None if weights is None else weights[rows]
            parts.append(_measure([column[rows] for column in columns], own, runs))
        pieces = cls(*map(np.concatenate, zip(*parts, strict=True)))
        if len(starts) == len(cells):
            return pieces
        return pieces.merged(Partition(starts.searchsorted(cells.starts), len(starts)))

    def merged(self, unions: Partition) -> Moments:
        """Return the moments of unions of the cells, which need not come from the same rows."""
        between = _measure(list(self.mean.T), self.mass, unions)
        return between._replace(scatter=between.scatter + unions.total(self.scatter))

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


def _measure(columns: list[Array], weights: Array | None, cells: Partition) -> Moments:
    def weighted(values: Array) -> Array:
        return values if weights is None else values * weights

    mass = cells.mass(weights)
    means = [cells.total(weighted(column)) / (mass + 1e-300) for column in columns]
    offsets = [column - cells.repeat(mean) for column, mean in zip(columns, means, strict=True)]
    scatter = np.empty((len(mass), len(columns), len(columns)))
    for j, k in combinations_with_replacement(range(len(columns)), 2):
        scatter[:, j, k] = scatter[:, k, j] = cells.total(weighted(offsets[j] * offsets[k]))
    return Moments(mass, np.transpose(means), scatter)


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Two nodes for each of the d predictors in a cell: its centre ± √d times a principal axis.

    They have the cell's moments, and their responses lie on its plane. So a kernel that is smooth
    across a cell gives them nearly the same Z'WZ and Z'Wy as it gives the rows.

    Attributes
    ----------
    cells : Partition
        The cells.
    rows : Points
        The rows.
    row_weights : ndarray or None
        Their weights.
    """

    cells: Partition
    rows: Points
    row_weights: Array | None

    @cached_property
    def _moments(self) -> Moments:
        return Moments.of(list(self.rows.x.T), self.row_weights, self.cells)

    @cached_property
    def _arms(self) -> tuple[Array, Array]:
        """The steps from the centres to the nodes, and the dual vectors, by axis and cell."""
        d = self.rows.x.shape[1]
        variances, axes, unit = self._moments.principal_axes(d)
        length, axes = np.sqrt(d * variances).T[:, :, None], axes.transpose(2, 0, 1)
        return axes * length * unit, d * axes / np.where(length > 0, length, np.inf) / unit

    @cached_property
    def points(self) -> Points:
        """The nodes."""
        arms = self._arms[0]
        x = (self._moments.mean + np.array([arms, -arms])).reshape(-1, len(arms))
        codes = np.tile(self.rows.codes[self.cells.firsts], (2 * len(arms), 1))
        return Points(x, codes, np.empty((len(x), 0)))

    @property
    def weights(self) -> Array:
        """The weights of the nodes."""
        count = 2 * self.rows.x.shape[1]
        return np.tile(self._moments.mass / count, count)

    @cached_property
    def _projection(self) -> Array:
        """What each row gives to its cell's mean and to each tilt, in the order of the cells."""
        runs, order = Partition(self.cells.starts, self.cells.nobs), Order(self.cells.order)
        weights = 1.0 if self.row_weights is None else order.sort(self.row_weights)
        shares = weights / runs.repeat(self._moments.mass)
        pairs = zip(self.rows.x.T, self._moments.mean.T, strict=True)
        offsets = [(order.sort(x) - runs.repeat(centre)) * shares for x, centre in pairs]
        tilts = [sum(map(np.multiply, map(runs.repeat, dual.T), offsets)) for dual in self._arms[1]]
        return np.array([shares, *tilts])

    def _totals(self, parts: Array) -> Array:
        return np.add.reduceat(parts, self.cells.starts, axis=-1)

    def response(self, y: Array) -> Array:
        """Return the nodes' values of a response."""
        totals = self._totals(self._projection * Order(self.cells.order).sort(y))
        return np.array([totals[0] + totals[1:], totals[0] - totals[1:]]).ravel()

    def variance(self, v: Array) -> Array:
        """Return the variances that the nodes would have if they were independent."""
        count = 2 * self.rows.x.shape[1]
        means = self._totals(Order(self.cells.order).sort(v) * self._projection[0] ** 2)
        return np.tile(means * count, count)

    def transposed(self, u: Array) -> Array:
        """Apply the transpose of `response`."""
        plus, minus = u.reshape(2, self.rows.x.shape[1], -1)
        totals = np.vstack([(plus + minus).sum(axis=0), plus - minus])
        back = np.einsum("ji,ji->i", np.repeat(totals, self.cells.counts, 1), self._projection)
        return Order(self.cells.order).restore(back)
