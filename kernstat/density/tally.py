"""The rows of one variable, summed by value or, where a Dask frame has too many, by cell."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.order import sort_values, sorted_copy


class Tally(NamedTuple):
    """A frequency table. Each entry is a distinct value, or a narrow cell with its mean.

    Attributes
    ----------
    values : ndarray
        In rising order.
    mass, squares, counts : ndarray or None
        The sums of each entry's weights and of their squares, and its rows; None where all are 1.
    deviations : ndarray or None
        For cells, the standard deviation within each.
    stretch : Tally or None
        For cells, a run of the distinct values, which shows how the rows are tied.
    """

    values: Array
    mass: Array | None = None
    squares: Array | None = None
    counts: Array | None = None
    deviations: Array | None = None
    stretch: Tally | None = None

    @classmethod
    def of(cls, x: Array, weights: Array | None) -> Tally:
        """Count some rows."""
        if weights is None:
            return cls(sorted_copy(x)).merged()
        order, ranked = sort_values(np.ascontiguousarray(x))
        mass = order.sort(weights) / weights[0]
        return cls(ranked, mass, mass * mass).merged()

    def merged(self) -> Tally:
        """Return the table with one entry for equal values."""
        values = self.values
        if (new := values[1:] != values[:-1]).all():
            return self
        starts = np.r_[0, np.flatnonzero(new) + 1]
        # Sums of decimals differ in their last bits, and are still the same value.
        starts = starts[np.r_[True, np.diff(values[starts]) > 4e-16 * np.abs(values[starts[1:]])]]
        sizes = np.diff(starts, append=len(values)) * 1.0
        sums: Any = (sizes if v is None else np.add.reduceat(v, starts) for v in self[1:4])
        return Tally(values[starts], *sums)

    def table(self) -> Array:
        """Return the values, their three sums and their deviations, as rows."""
        pairs = zip(self[:5], (0, 1, 1, 1, 0), strict=True)
        return np.array([np.full(len(self.values), d) if v is None else v for v, d in pairs], float)

    def joined(self, starts: Array) -> Tally:
        """Return the cells that begin at some entries."""
        sizes = np.diff(starts, append=len(self.values))
        sums = [sizes * 1.0 if v is None else np.add.reduceat(v, starts) for v in self[1:4]]
        apart = self.values - np.repeat(self.values[starts], sizes)
        squares = apart * apart if self.deviations is None else apart**2 + self.deviations**2
        mean, square = (
            np.add.reduceat(v if self.mass is None else v * self.mass, starts) / sums[0]
            for v in (apart, squares)
        )
        return Tally._make(
            [self.values[starts] + mean, *sums, np.abs(square - mean**2) ** 0.5, None]
        )

    def part(self, entries: Array) -> Tally:
        """Return some of the entries."""
        return Tally._make([*(a if a is None else a[entries] for a in self[:5]), self.stretch])

    def scaled(self, factors: Array) -> Tally:
        """Return the table with each entry's weights multiplied by a factor."""
        mass, squares = (1 if each is None else each for each in self[1:3])
        return self._replace(mass=mass * factors, squares=squares * factors**2)

    @property
    def nobs(self) -> float:
        """The number of rows of equal weight that all the rows are worth."""
        if self.mass is None or self.squares is None:
            return len(self.values)
        return max(float(self.mass.sum() ** 2 / self.squares.sum()), 1.0)

    @property
    def rows(self) -> Array:
        """The number of rows in each entry."""
        return np.ones(len(self.values)) if self.counts is None else self.counts

    @property
    def ties(self) -> Array:
        """The number of rows at each value; within a cell, as many as is usual, or a heap."""
        if self.stretch is None or self.deviations is None:
            return self.rows
        usual = np.minimum(self.rows, self.stretch.rows.mean())
        return np.where(
            (self.deviations > 0) & (self.rows < self.rows.sum() / 50), usual, self.rows
        )

    def order_statistics(self, most: int) -> Array:
        """Return the values at evenly spaced ranks, or at all of them."""
        upto = np.cumsum(self.rows)
        ranks = np.rint(np.linspace(0, upto[-1] - 1, min(round(upto[-1]), most)))
        return self.values[np.searchsorted(upto, ranks, "right")]

    @property
    def ends(self) -> Array:
        """Both ends of each of the even spreads that have the cells' means and variances."""
        assert self.deviations is not None
        half, gaps = 3**0.5 * self.deviations, np.diff(self.values)
        # Neighbours that would overlap are narrowed alike.
        room = gaps / np.maximum(half[1:] + half[:-1], gaps + 1e-300)
        half *= np.minimum(np.r_[1, room], np.r_[room, 1])
        return np.maximum.accumulate(np.c_[self.values - half, self.values + half].ravel())

    def split(self, edges: Array) -> Tally:
        """Return the table with any cells cut at some edges."""
        if self.deviations is None:
            return self
        ends, whole = self.ends, np.arange(len(self.values) + 1)
        marks = np.union1d(whole, np.interp(edges, ends, np.repeat(whole, 2)[1:-1]))
        cells, shares = marks[:-1].astype(np.intp), np.diff(marks)
        low, high = ends[2 * cells], ends[2 * cells + 1]
        mass, squares = (each if each is None else each[cells] * shares for each in self[1:3])
        values = low + (high - low) * (marks[:-1] - cells + shares / 2)
        return Tally(values, mass, squares, deviations=(high - low) * shares / 12**0.5)
