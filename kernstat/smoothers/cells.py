"""The weighted moments of cells of rows, which summarise large data.

A cell's means serve wherever a window holds many cells. With its sums of products they give the
loss of any fit that is linear across it, and nodes that a smooth kernel cannot tell from its rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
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


def quadrature(cells: Partition, rows: Points, weights: Array | None) -> tuple[Points, Array]:
    """Return two nodes for each of the d predictors in a cell, and their weights.

    They lie at its centre ± √d times a principal axis, and have its moments. So a kernel that is
    smooth across a cell gives them nearly the same Z'WZ as it gives the rows.
    """
    moments, d = Moments.of(list(rows.x.T), weights, cells), rows.x.shape[1]
    variances, axes, unit = moments.principal_axes(d)
    arms = axes.transpose(2, 0, 1) * np.sqrt(d * variances).T[:, :, None] * unit
    x = (moments.mean + np.array([arms, -arms])).reshape(-1, d)
    codes = np.tile(rows.codes[cells.firsts], (2 * d, 1))
    return Points(x, codes, np.empty((len(x), 0))), np.tile(moments.mass / (2 * d), 2 * d)
