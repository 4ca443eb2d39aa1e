"""Cells of rows, and the few weighted rows that stand in for them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.data.partitioned.sums import OneCluster, Sums
from kernstat.smoothers.cells import Moments
from kernstat.smoothers.grid import CellGrid


class Nodes(NamedTuple):
    """Rows with precision weights, in the order of their first predictor.

    With them go each one's cell, and the number of real rows that it stands for.
    """

    points: Points
    y: Array
    weights: Array
    cells: Array
    counts: Array


@dataclass(frozen=True, eq=False)
class Pooling:
    """The way in which rows are summed into cells.

    Attributes
    ----------
    grid : CellGrid
        The cells.
    ends : ndarray
        The least and the greatest value of each predictor, as two rows.
    """

    grid: CellGrid
    ends: Array

    @classmethod
    def over(cls, sample: Points, count: int) -> Pooling:
        """Return about `count` cells, from a sample that holds every level and the extremes."""
        grid, ends = CellGrid.over(sample, count), np.array([sample.x.min(0), sample.x.max(0)])
        # With cells of their own, the ends of the data stay where they are.
        outer = np.transpose([np.nextafter(ends[0], np.inf), ends[1]])
        return cls(replace(grid, cuts=tuple(map(np.union1d, grid.cuts, outer))), ends)

    def measure(
        self,
        points: Points,
        columns: list[Array],
        weights: Array | None,
        counts: Array | None,
        clusters: Array | None = None,
    ) -> Sums:
        """Return the sums of some rows, of which each may stand for several."""
        labels, size = self.grid.labels(points), self.grid.size
        mass = counts if weights is None else weights if counts is None else weights * counts
        sums = Sums(products=self.grid.sums(labels, points.x, columns, mass))
        if weights is not None:
            sums["counts"] = np.bincount(labels, counts, size)
            sums["squares"] = np.bincount(labels, mass * weights, size)
        if clusters is not None:
            sums["cluster"] = OneCluster.of(clusters, labels, size)
        return sums

    def cells(self, sums: Sums) -> Cells:
        """Return the cells that hold rows."""
        labels, moments = self.grid.moments(sums["products"])
        counts, squares = (sums.get(name, sums["products"][:, 0]) for name in ("counts", "squares"))
        clusters = sums["cluster"].keys[labels] if "cluster" in sums else None
        return Cells(self, labels, moments, counts[labels] * 1.0, squares[labels], clusters)


@dataclass(frozen=True, eq=False)
class Cells:
    """The moments of the predictors, and then of any other columns, in each cell.

    Attributes
    ----------
    pooling : Pooling
        How they were summed.
    labels : ndarray
        Their numbers in its grid.
    moments : Moments
        Their moments.
    counts, squares : ndarray
        Their numbers of rows, and their sums of squared weights.
    clusters : ndarray or None
        The hash of one cluster in each.
    """

    pooling: Pooling
    labels: Array
    moments: Moments
    counts: Array
    squares: Array
    clusters: Array | None

    @cached_property
    def _codes(self) -> Array:
        return self.pooling.grid.corners(self.labels).codes

    @property
    def centres(self) -> Points:
        """Their centres."""
        x = self.moments.mean[:, : len(self.pooling.grid.cuts)]
        return self._within_range(x, np.arange(len(x)))

    def _within_range(self, x: Array, cells: Array) -> Points:
        return Points(np.clip(x, *self.pooling.ends), self._codes[cells], x[:, :0])

    def ruler(self) -> Points:
        """Return unweighted rows that are spread as the real ones, among which to measure spans."""
        total, moments, d = self.counts.sum(), self.moments, len(self.pooling.grid.cuts)
        size = int(min(total, sizes.RULER_ROWS[d > 1]))
        ranks, upto = (np.arange(size) + 0.5) * (total / size), np.cumsum(self.counts)
        # Every level has a row, however rare it is.
        firsts = np.flatnonzero(np.diff(self._codes, axis=0, prepend=-1).any(axis=1))
        known = np.searchsorted(upto, ranks)
        rare = firsts[~np.diff(np.searchsorted(known, np.r_[firsts, len(upto)])).astype(bool)]
        cells, ranks = np.r_[known, rare], np.r_[ranks, upto[rare] - self.counts[rare] / 2]
        # Along one axis they fill a cell evenly, and along the others by irrational steps.
        steps = np.arange(len(cells))[:, None] * np.sqrt([2.0, 3, 5, 7, 11][: d - 1]) % 1
        shares = np.c_[steps, 1 - (upto[cells] - ranks) / self.counts[cells]]
        widths = np.sqrt(12 * np.einsum("jii->ji", moments.scatter)[:, :d] / moments.mass[:, None])
        x = moments.mean[cells, :d] + (shares - 0.5) * widths[cells]
        x[[x.argmin(axis=0), x.argmax(axis=0)], np.arange(d)] = self.pooling.ends
        return self._within_range(x, cells)

    def nodes(
        self, limits: tuple[float, float] = (-np.inf, np.inf), sampled: bool = False
    ) -> Nodes:
        """Return a small dataset that tells as much of a smooth of the last column as the rows do.

        Each cell gets two nodes along each axis in which its rows spread, on its own plane. Where
        the cells are few, these repeat. What the plane leaves free is noise of the size that
        their weights imply, so that variances can be estimated as from real rows. The responses
        stay within some `limits`.
        """
        moments, d = self.moments, len(self.pooling.grid.cuts)
        variances, axes, unit = moments.principal_axes(d)
        left, rank = moments.about_planes()
        base = np.maximum(2 * rank, 1)
        repeats = np.clip(self.counts // base, 1, max(sizes.NODES // base.sum(), 1))
        number = base * repeats.astype(int)
        cells = np.repeat(np.arange(len(base)), number)
        place = (np.arange(len(cells)) - (np.cumsum(number) - number)[cells]) % base[cells]
        axis, sign = d - 1 - place // 2, (2.0 * (place % 2) - 1) * (rank[cells] > 0)
        variance, direction = variances[cells, axis], axes[cells, :, axis]
        arm = sign * np.sqrt(rank[cells] * variance)
        products, squares = moments.along_axes(variances, axes, unit)
        tilt = arm * products[cells, axis] / squares[cells, axis]

        weights = (moments.mass / number)[cells]
        spread = left / np.maximum(self.counts - 1 - rank, 1)
        spread *= self.squares * self.counts / moments.mass**2 if sampled else 1
        noise = _beside_planes(cells, cells * d + axis, sign)
        size = np.bincount(cells, weights * noise**2)
        free = (number - 1 - rank) * spread / np.where(size > 1e-20 * moments.mass, size, np.inf)
        mean, step = moments.mean[cells, -1], tilt + noise * np.sqrt(free)[cells]
        room = np.maximum(np.where(step > 0, limits[1] - mean, mean - limits[0]), 0)
        with np.errstate(over="ignore"):
            kept = np.minimum.reduceat(room / (np.abs(step) + 1e-300), np.cumsum(number) - number)
        y = np.clip(mean + step * np.minimum(kept, 1)[cells], *limits)

        points = self._within_range(
            moments.mean[cells, :d] + arm[:, None] * direction * unit, cells
        )
        order = np.argsort(points.x[:, 0], kind="stable")
        return Nodes(
            points[order],
            y[order],
            weights[order],
            cells[order],
            (self.counts / number)[cells[order]],
        )

    def planes(self, nodes: Nodes, values: Array) -> Planes:
        """Return the function that is linear in each cell, and has some values at its nodes."""
        grid, d = self.pooling.grid, len(self.pooling.grid.cuts)
        sums = grid.sums(self.labels[nodes.cells], nodes.points.x, [values - values[0]], None)
        moments = grid.moments(sums)[1]
        variances, axes, unit = moments.principal_axes(d)
        along = np.divide(*moments.along_axes(variances, axes, unit))
        slopes, table = (axes @ along[:, :, None])[:, :, 0] / unit, np.zeros((1 + d, grid.size))
        level = values[0] + moments.mean[:, -1] - (slopes * moments.mean[:, :d]).sum(axis=1)
        table[:, self.labels] = [level, *slopes.T]
        return Planes(grid, table)


@dataclass(frozen=True, eq=False)
class Planes:
    """A function of the rows that made some cells: its intercept and slopes in each."""

    grid: CellGrid
    table: Array

    def __call__(self, points: Points, labels: Array | None = None) -> Array:
        """Return the value at some of those rows."""
        labels = self.grid.labels(points) if labels is None else labels
        values = self.table[0].take(labels)
        for slopes, x in zip(self.table[1:], points.x.T, strict=True):
            values += slopes.take(labels) * x
        return values


def _beside_planes(cells: Array, lines: Array, sign: Array) -> Array:
    """Return noise that has mean 0 in each cell, and no slope along any of its lines of nodes."""
    noise = np.random.default_rng(0).standard_normal(len(cells))
    noise -= sign * (np.bincount(lines, sign * noise) / np.maximum(np.bincount(lines), 1))[lines]
    return noise - (np.bincount(cells, noise) / np.bincount(cells))[cells]
