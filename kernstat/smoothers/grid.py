"""Cells that are cut in advance, so that any rows can be summed into them without a sort.

The sums of different rows simply add, whether those come from threads, partitions or machines.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from types import ModuleType

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.smoothers import backend
from kernstat.smoothers.cells import Moments


def locate(cuts: Array, x: Array) -> Array:
    """Return the number of the last of some rising cuts at or below each value, or else 0."""
    found = np.zeros(len(x), dtype=np.intp)
    _loops().locate(np.array(cuts), _readable(x), found)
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
        corners, width = self.corners(np.arange(self.size)).x, 1 + x.shape[1] + len(columns)
        out = np.zeros((self.size, width * (width + 1) // 2))
        step = 1 << 14
        block = np.ones((1 + width, step))
        for start in range(0, len(labels), step):
            part = slice(start, start + step)
            own = block[:, : len(labels[part])]
            own[0] = 1.0 if weights is None else weights[part]
            for row, column in zip(own[2:], [*x.T, *columns], strict=True):
                row[:] = column[part]
            _loops().add_products(_readable(labels[part]), block, corners, out)
        return out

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


def _loops() -> ModuleType:
    return backend.load("kernstat.smoothers.jit.cells")


def _readable(values: Array) -> Array:
    """Return a view of the one array type that the loops are compiled for."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view
