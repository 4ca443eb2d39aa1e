"""Stand in for the rows of each small cell by a few points with the same means and covariances."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.lazy import cached_property
from kernstat.smoothers.partition import Partition


@dataclass(frozen=True, eq=False)
class Cells:
    """A grid of cubes over the rows, which mixes no levels.

    Attributes
    ----------
    points : Points
        The rows.
    unit : ndarray
        The side of a cube along each predictor.
    """

    points: Points
    unit: Array

    @cached_property
    def pool(self) -> Partition:
        """The rows of each cube."""
        key = self.points.cells() * 1.0
        for x, side in zip(self.points.x.T, self.unit, strict=True):
            place = np.floor(x / side)
            place -= place.min()
            key = key * (place.max() + 1) + place
        return Partition.by_key(key)

    @cached_property
    def rows(self) -> Array:
        """The rows in the order of their cubes and in units of a side, with one axis to a row."""
        return np.array(
            [
                (x / side)[self.pool.order]
                for x, side in zip(self.points.x.T, self.unit, strict=True)
            ]
        )


@dataclass(frozen=True, eq=False)
class StandIns:
    """2d points for each cell: its centre, plus and minus √d times each principal axis.

    Their responses lie on the plane fitted in the cell. So a kernel that is smooth across a cell
    gives them nearly the same Z'WZ and Z'Wy as it gives the rows.

    Attributes
    ----------
    points : Points
        The stand-ins.
    weights : ndarray
        Their weights.
    pool : Partition
        The cells.
    shares : ndarray
        Each row's share of its cell's weight, in the order of the cells.
    scores : ndarray
        Each row's place along each principal axis, standardised and times √d.
    """

    points: Points
    weights: Array
    pool: Partition
    shares: Array
    scores: Array

    @classmethod
    def of(cls, cells: Cells, weights: Array | None) -> StandIns:
        """Summarise the weighted rows of each cell."""
        pool, runs, d = cells.pool, Partition(cells.pool.starts, cells.pool.nobs), len(cells.unit)
        mass = pool.mass(weights)
        shares = (1.0 if weights is None else weights[pool.order]) / runs.repeat(mass)
        centres = np.array([runs.total(x * shares) for x in cells.rows])
        offsets = [x - runs.repeat(centre) for x, centre in zip(cells.rows, centres, strict=True)]
        cov = np.array([[runs.total(a * b * shares) for a in offsets] for b in offsets])
        variances, axes = np.linalg.eigh(cov.T)
        # Rounding must not part tied rows.
        spread = np.sqrt(d * variances * (variances > 1e-12))
        inverse = axes * (d * (spread > 0) / np.maximum(spread, 1e-6))[:, None]
        scores = [
            sum(runs.repeat(inverse[:, j, k]) * offsets[j] for j in range(d)) for k in range(d)
        ]
        arms = (axes * spread[:, None]).transpose(2, 0, 1)
        x = (centres.T + np.array([arms, -arms])).reshape(-1, d) * cells.unit
        codes = np.tile(cells.points.codes[pool.firsts], (2 * d, 1))
        points = Points(x, codes, np.empty((len(x), 0)))
        return cls(points, np.tile(mass / (2 * d), 2 * d), pool, shares, np.array(scores))

    def response(self, y: Array) -> Array:
        """Return the stand-ins' values of a response."""
        parts = y[self.pool.order] * self.shares
        mean, tilts = (
            np.add.reduceat(each, self.pool.starts, axis=-1)
            for each in (parts, parts * self.scores)
        )
        return np.array([mean + tilts, mean - tilts]).ravel()

    def variance(self, v: Array) -> Array:
        """Return the variances that the stand-ins would have if they were independent."""
        means = np.add.reduceat(v[self.pool.order] * self.shares**2, self.pool.starts)
        return np.tile(means * 2 * len(self.scores), 2 * len(self.scores))

    def transposed(self, u: Array) -> Array:
        """Apply the transpose of `response`."""
        plus, minus = u.reshape(2, len(self.scores), -1)
        mean, tilts = (
            np.repeat(each, self.pool.counts, axis=-1)
            for each in ((plus + minus).sum(axis=0), plus - minus)
        )
        out = np.empty(self.pool.nobs)
        out[self.pool.order] = self.shares * (mean + (tilts * self.scores).sum(axis=0))
        return out
