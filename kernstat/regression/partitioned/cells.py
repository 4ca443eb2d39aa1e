"""The moments of cells of rows, and the nodes of a quadrature that has the same."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points, combinations
from kernstat.common.lazy import cached_property
from kernstat.data.partitioned.sums import Sums
from kernstat.smoothers.cells import CellGrid, Moments
from kernstat.smoothers.fit import Within
from kernstat.smoothers.partition import Partition


class Nodes(NamedTuple):
    """Weighted points in the order of their first predictor, each one's cell, and what is left."""

    points: Points
    y: Array
    weights: Array
    cells: Array
    within: Within

    def time_blocks(self, axis: int, count: int) -> Array:
        """Return each node's time: its value, or one of `count` equal blocks if those are many."""
        times = Partition.ties([self.points.x[:, axis] * 1.0])
        times = times if len(times) <= count else times.joined(self.within.counts, count)
        return times.repeat(np.arange(len(times)))


@dataclass(frozen=True, eq=False)
class Pooling:
    """The way in which rows are summed into cells.

    Attributes
    ----------
    grid : CellGrid
        The cells.
    ends : ndarray
        The least and the greatest value of each predictor, as two rows.
    fourth : bool
        Whether to sum the fourth moment of the last column too, as a series needs.
    """

    grid: CellGrid
    ends: Array
    fourth: bool = False

    @classmethod
    def over(cls, sample: Points, count: int, fourth: bool = False) -> Pooling:
        """Return about `count` cells, from a sample that holds every level and the extremes."""
        grid, ends = CellGrid.over(sample, count), np.array([sample.x.min(0), sample.x.max(0)])
        # With cells of their own, the ends of the data stay where they are.
        outer = np.transpose([np.nextafter(ends[0], np.inf), ends[1]])
        return cls(replace(grid, cuts=tuple(map(np.union1d, grid.cuts, outer))), ends, fourth)

    def measure(
        self,
        points: Points,
        columns: list[Array],
        weights: Array | None,
        counts: Array | None,
    ) -> Sums:
        """Return the sums of some rows, of which each may stand for several."""
        labels, size = self.grid.labels(points), self.grid.size
        mass = counts if weights is None else weights if counts is None else weights * counts
        sums = Sums(products=self.grid.sums(labels, points.x, columns, mass))
        if weights is not None:
            sums["counts"] = np.bincount(labels, counts, size)
            sums["squares"] = np.bincount(labels, mass * weights, size)
        if self.fourth:
            sums["fourth"] = self.grid.sums(labels, points.x, [columns[-1] ** 2, columns[-1]], mass)
        return sums

    def cells(self, sums: Sums) -> Cells:
        """Return the cells that hold rows."""
        labels, moments = self.grid.moments(sums["products"])
        counts, squares = (sums.get(name, sums["products"][:, 0]) for name in ("counts", "squares"))
        spread = np.full(len(labels), 2.0)
        if self.fourth:
            mass, mean, scatter = self.grid.moments(sums["fourth"])[1]
            (square, both), (_, plain) = scatter[:, -2:, -2:].T
            about_mean = square - 4 * mean[:, -1] * (both - mean[:, -1] * plain)
            spread = np.maximum(about_mean, 0) * mass / np.where(plain > 0, plain**2, np.inf)
        return Cells(self, labels, moments, counts[labels] * 1.0, squares[labels], spread)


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
    spread : ndarray
        As in `Within`.
    """

    pooling: Pooling
    labels: Array
    moments: Moments
    counts: Array
    squares: Array
    spread: Array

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

    def nodes(self, limits: tuple[float, float], per_place: float, heavy: float) -> Nodes:
        """Return points that tell as much of a smooth of the last column as the rows do.

        Each cell gets two along each axis in which its rows spread, on its own plane and within
        some `limits`. Where cells are few these repeat, so that no fit lacks points. `per_place`
        rows share a value in a cell that has several, and `heavy` is as in `Within`.
        """
        moments, d = self.moments, len(self.pooling.grid.cuts)
        variances, axes, unit = moments.principal_axes(d)
        left, rank = moments.about_planes()
        base = np.maximum(2 * rank, 1)
        repeats = np.clip(self.counts // base, 1, max(sizes.SMALL_ROWS // base.sum(), 1))
        number = base * repeats.astype(int)
        cells = np.repeat(np.arange(len(base)), number)
        place = (np.arange(len(cells)) - (np.cumsum(number) - number)[cells]) % base[cells]
        axis, sign = d - 1 - place // 2, (2.0 * (place % 2) - 1) * (rank[cells] > 0)
        variance, direction = variances[cells, axis], axes[cells, :, axis]
        arm = sign * np.sqrt(rank[cells] * variance)
        products, squares = moments.along_axes(variances, axes, unit)
        tilt = arm * products[cells, axis] / squares[cells, axis]

        weights = (moments.mass / number)[cells]
        mean = moments.mean[cells, -1]
        room = np.maximum(np.where(tilt > 0, limits[1] - mean, mean - limits[0]), 0)
        with np.errstate(over="ignore"):
            kept = np.minimum.reduceat(room / (np.abs(tilt) + 1e-300), np.cumsum(number) - number)
        kept = np.minimum(kept, 1)
        left += (1 - kept**2) * np.bincount(cells, weights * tilt**2)
        y = np.clip(mean + tilt * kept[cells], *limits)
        x = moments.mean[cells, :d] + arm[:, None] * direction * unit
        points, counts = self._within_range(x, cells), self.counts / number
        shared = np.where(rank > 0, np.clip(self.counts / base, 1, per_place), self.counts)
        parts = counts, shared, left / number, counts - 1, np.full(len(base), heavy), self.spread
        order = np.argsort(points.x[:, 0], kind="stable")
        within = Within(*(each[cells[order]] for each in parts))
        return Nodes(points[order], y[order], weights[order], cells[order], within)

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


@dataclass(frozen=True, eq=False)
class Unions:
    """Cells that also part the rows by cluster, on which a selector sees what clusters share.

    Clusters are merged into a few dozen unions, which are as independent as they are.
    """

    pooling: Pooling

    @classmethod
    def over(cls, sample: Points) -> Unions:
        """Return the cells, from a sample that holds every level and the extremes."""
        own = Pooling.over(sample, sizes.FINE_CELLS // (1 + sample.on_line))
        return cls(replace(own, grid=replace(own.grid, levels=(*own.grid.levels, sizes.UNIONS))))

    def measure(self, points: Points, keys: Any, *columns: Any) -> Sums:
        """Return the sums of some rows, given the hashes of their clusters."""
        unions = (keys % np.uint64(sizes.UNIONS)).astype(np.intp)
        return self.pooling.measure(replace(points, codes=np.c_[points.codes, unions]), *columns)

    def nodes(self, sums: Sums, *options: Any) -> tuple[Nodes, Array]:
        """Return the `Cells.nodes`, and the union of each."""
        nodes = self.pooling.cells(sums).nodes(*options)
        codes = nodes.points.codes
        groups = combinations([codes[:, -1]], len(codes))
        return nodes._replace(points=replace(nodes.points, codes=codes[:, :-1])), groups
