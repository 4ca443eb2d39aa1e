"""Weighted values that stand in for the rows of a density of one variable.

Few distinct values are counted as they are. More are summed in cells, which are cut anew where the
first pass shows a heap, or ends that the sample lacked.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Chunk, Points
from kernstat.data.partitioned.nearest import Nearest
from kernstat.data.partitioned.sums import Sums
from kernstat.density.bandwidths import normal_reference
from kernstat.density.sample import Counted
from kernstat.density.specification import DensitySpecification
from kernstat.exceptions import KernstatWarning, warn
from kernstat.regression.partitioned.cells import Cells, Pooling
from kernstat.smoothers.grid import CellGrid
from kernstat.smoothers.partition import group_rows

# With the sample's, these make four passes.
MOST_PASSES = 3


class Level(NamedTuple):
    """One level's values in rising order, their weights, and the rows for which they stand."""

    x: Array
    weights: Array
    counted: Counted

    def ruler(self, count: int) -> Array:
        """Return `count` evenly spaced order statistics of the rows."""
        upto = np.cumsum(self.counted.counts)
        ranks = np.rint(np.linspace(0, upto[-1] - 1, count)) + 0.5
        return self.x[np.searchsorted(upto, ranks)]


def pool_levels(
    total: Callable[[Callable[[Chunk], Sums]], Sums],
    specification: DensitySpecification,
    sample: Points,
    nobs: int,
) -> list[Level]:
    """Return the stand-ins of each level. `total` sums a measure over all the rows."""
    groups, x = group_rows(sample), specification.wrapped(sample.x)[:, 0]
    count = int(
        np.clip(sizes.ALL_VALUES / len(groups), sizes.LEVEL_VALUES[0], sizes.LEVEL_VALUES[-1])
    )
    # A step in the kernel shows where in its cell each row lies.
    count *= 4 if specification.kernel.flat else 1
    ends = specification.circle or (x.min(), x.max())
    tallies = {}
    for j, rows in enumerate(groups):
        values = np.sort(x[rows])
        quantiles = np.interp(np.linspace(0, 1, count // 2), np.linspace(0, 1, len(rows)), values)
        tallies[j] = _Tally(specification, quantiles, ends, nobs * len(rows) / len(x))
    first = sums = total(partial(_measure, specification, tallies, True))
    levels: dict[int, Level] = {}
    for left in reversed(range(MOST_PASSES)):
        for j, tally in list(tallies.items()):
            table: Nearest = first[f"table {j}"]
            cells = tally.pooling.cells(sums[f"cells {j}"])
            moved = table.ends != tally.ends and specification.circle is None
            if table.is_whole:
                counts, mass, squares = table.sums
                levels[j] = Level(table.values[:, None], mass, Counted(counts, mass**2 / squares))
            elif left and (moved or (_is_heap(cells) & ~_is_point(cells)).any()):
                tallies[j] = tally.recut(cells, table.ends)
                continue
            else:
                tally.check(cells)
                levels[j] = _spread(cells, table, tally.most_nodes // len(groups))
            del tallies[j]
        if tallies:
            sums = total(partial(_measure, specification, tallies, False))
    return [levels[j] for j in range(len(groups))]


@dataclass(eq=False)
class _Tally:
    """The cells of one level, from what is known of its quantiles, ends and number of rows."""

    specification: DensitySpecification
    quantiles: Array
    ends: tuple[float, float]
    nobs: float

    def __post_init__(self) -> None:
        (low, high), count = self.ends, 2 * len(self.quantiles)
        first, self.centre, third = np.quantile(self.quantiles, [0.25, 0.5, 0.75])
        spread = (third - first) / 1.349 or self.quantiles.std()
        width, kernel = self.specification.bandwidth, self.specification.kernel
        width = spread * normal_reference(self.nobs, 1) if isinstance(width, str) else width[0]
        # Two moments of a cell tell a smooth kernel nearly all, and one with corners less.
        self.step = width / (256 if kernel.flat else 32 if kernel.compact else 2)
        below, above = np.arcsinh((np.r_[low, high] - self.centre) / spread)
        inwards = np.geomspace(1e-10, 1, count // 32)
        cuts = np.r_[
            self.quantiles,
            self.centre + self.step * np.arange(-count // 4, count // 4),
            self.centre + spread * np.sinh(np.linspace(below, above, count // 8)),
            low + (self.centre - low) * inwards,
            high - (high - self.centre) * inwards,
            self.ends,
        ]
        values, repeats = np.unique(np.clip(cuts, low, high), return_counts=True)
        # The ends, and values that many rows share, get cells of their own.
        values = np.union1d(values, np.nextafter(np.r_[low, values[repeats > 1]], np.inf))
        self.pooling = Pooling(CellGrid((), (values,)), np.array([[low], [high]]))

    @property
    def most_nodes(self) -> int:
        """The nodes for all levels. A sum of wide Gaussians needs only two for each cell."""
        own = self.specification
        edged = own.circle is not None or bool(np.isfinite(own.bounds).any())
        searched = str(own.bandwidth) in ("auto", "cv")
        return sizes.DENSITY_NODES * (edged or searched or own.kernel.compact)

    def recut(self, cells: Cells, ends: tuple[float, float]) -> _Tally:
        """Return cells that follow the quantiles of all the rows, and so close in on any heap."""
        mean, upto = cells.moments.mean[:, 0], np.cumsum(cells.counts)
        offset = np.abs(mean - self.pooling.grid.cuts[0][cells.labels])
        half = np.maximum(3**0.5 * _deviations(cells), 1e-5 * offset)
        ranks, places = np.c_[upto - cells.counts, upto], np.c_[mean - half, mean + half]
        even = np.linspace(0, upto[-1], len(self.quantiles))
        quantiles = np.interp(even, ranks.ravel(), places.ravel())
        return replace(self, quantiles=quantiles, ends=ends, nobs=upto[-1])

    def check(self, cells: Cells) -> None:
        """Warn if many rows lie in cells that are wide beside the kernel."""
        wide = (_deviations(cells) > self.step) & (cells.counts > 2)
        share = cells.counts[wide].sum() / cells.counts.sum()
        if share > 0.01 and str(self.specification.bandwidth) != "auto":
            warn(
                f"{share:.0%} of the rows of the Dask frame were summed in cells that are wide "
                "beside the bandwidth, so the density there is smoother than it asks. Widen it, "
                "or leave it out.",
                KernstatWarning,
            )


def _measure(
    specification: DensitySpecification, tallies: dict[int, _Tally], tables: bool, chunk: Chunk
) -> Sums:
    x, sums = specification.wrapped(chunk.points.x), Sums()
    codes = chunk.points.codes
    groups: dict[int, Any] = {0: slice(None)}
    if codes.shape[1]:
        groups = {codes[rows[0], 0]: rows for rows in group_rows(chunk.points)}
    for j, tally in tallies.items():
        rows = groups.get(j, slice(0))
        own = x[rows]
        weights, counts = (v if v is None else v[rows] for v in (chunk.weights, chunk.counts))
        sums[f"cells {j}"] = tally.pooling.measure(Points.numeric(own), [], weights, counts)
        if tables:
            limit = 2 * len(tally.quantiles)
            sums[f"table {j}"] = Nearest.of(own[:, 0], weights, counts, tally.centre, limit)
    return sums


def _deviations(cells: Cells) -> Array:
    return np.sqrt(cells.moments.scatter[:, 0, 0] / cells.moments.mass)


def _is_heap(cells: Cells) -> Array:
    share = min(64 / cells.pooling.grid.size, 0.015)
    return cells.counts > max(share * cells.counts.sum(), 8)


def _is_point(cells: Cells) -> Array:
    """Return which cells hold one value, or a heap that leaves hardly any room for others."""
    bulk = np.ptp(np.quantile(cells.moments.mean[:, 0], [0.25, 0.75]))
    return _deviations(cells) <= 1e-8 * bulk * _is_heap(cells)


def _spread(cells: Cells, table: Nearest, most: int) -> Level:
    """Return evenly spaced nodes with the mean and the variance of each cell."""
    number = np.clip(cells.counts, 1, max(most // len(cells.counts), 2)).astype(int)
    number[_is_point(cells)] = 1
    own = np.repeat(np.arange(len(number)), number)
    steps = np.arange(len(own)) - (np.cumsum(number) - (number + 1) / 2)[own]
    apart = _deviations(cells) * np.sqrt(12 / np.maximum(number**2 - 1, 1))
    x = np.clip(cells.moments.mean[own, 0] + steps * apart[own], *table.ends)
    x, place = np.unique(x, return_inverse=True)
    counts, mass, squares = (
        np.bincount(place, (each / number)[own])
        for each in (cells.counts, cells.moments.mass, cells.squares)
    )
    # A point mass says nothing of how the other rows are repeated.
    usual = table.sums[0] <= max(counts.sum() / 50, table.sums[0].min())
    stretch = table.values[usual], table.sums[0, usual]
    return Level(x[:, None], mass, Counted(counts, mass**2 / squares, stretch))
