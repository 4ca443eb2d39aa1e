"""Ways to cut the rows into cells of neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.smoothers.order import Order, by_group, distinct, sort_rows, tiles


def group_rows(points: Points) -> list[Array]:
    """Return the rows of each combination of levels."""
    if not points.codes.shape[1]:
        return [np.arange(len(points))]
    groups = points.groups()
    return np.split(by_group(groups), np.cumsum(np.bincount(groups))[:-1])


@dataclass(frozen=True, eq=False)
class Partition:
    """A partition of the rows: cell j holds ``order[starts[j]:starts[j + 1]]``.

    With no `order`, the cells are runs of the rows as they stand.
    """

    starts: Array
    nobs: int
    order: Array | None = None

    @classmethod
    def runs(cls, ranked: Array, count: int) -> Partition:
        """Cut sorted values into about `count` equal runs, keeping ties together."""
        marks = ranked[:: max(len(ranked) // count, 1)]
        return cls(distinct(np.searchsorted(ranked, marks)), len(ranked))

    @classmethod
    def grid(cls, points: Points, sides: Array) -> Partition:
        """Cut the rows by a regular grid that mixes no levels."""
        return cls.ties([*points.codes.T, *np.floor(points.x / sides).T])

    @classmethod
    def ties(cls, columns: Sequence[Array] | Array) -> Partition:
        """Join the rows that agree in every column, in the order of their values."""
        order = sort_rows(columns)
        changes = np.zeros(len(columns[0]), dtype=bool)
        changes[0] = True
        for column in map(order.sort, columns):
            changes[1:] |= column[1:] != column[:-1]
        return cls(np.flatnonzero(changes), len(changes), order.rows)

    @classmethod
    def boxes(
        cls,
        points: Points,
        count: int,
        groups: Array | None = None,
        weights: Array | None = None,
        aspect: Sequence[float] = (),
    ) -> Partition:
        """Cut the rows into at least `count` compact boxes that mix no levels or `groups`.

        With one predictor, they are in the order of their centres under `weights`.
        """
        if groups is not None:
            points = replace(points, codes=np.column_stack([points.codes, groups]))
        x, size = points.x, max(len(points) // count, 1)
        boxes = [
            rows[tile]
            for rows in group_rows(points)
            for tile in tiles(x.take(rows, 0), size, aspect)
        ]

        def joined(parts: list[Array]) -> Partition:
            return cls(np.cumsum([0, *map(len, parts[:-1])]), len(x), np.concatenate(parts))

        if x.shape[1] == 1:
            centres = joined(boxes).mean(x, weights)[:, 0]
            boxes = [boxes[j] for j in np.argsort(centres, kind="stable")]
        return joined(boxes)

    def merged(self, outer: Partition) -> Partition:
        """Return the unions of these cells that `outer`, a partition of them, makes."""
        if len(self.starts) == self.nobs and self.order is None:
            return outer
        return Partition.ties([self.repeat(outer.repeat(np.arange(len(outer), dtype=float)))])

    def joined(self, counts: Array, count: int) -> Partition:
        """Join consecutive cells into about `count` that hold equal sums of the rows' `counts`."""
        totals = self.total(counts)
        runs = (np.cumsum(totals) - totals / 2) * (count / totals.sum()) // 1
        return replace(self, starts=self.starts[np.diff(runs, prepend=-1) > 0])

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def counts(self) -> Array:
        """The number of rows in each cell."""
        return np.diff(self.starts, append=self.nobs)

    @property
    def firsts(self) -> Array:
        """One row of each cell."""
        return self.starts if self.order is None else self.order[self.starts]

    def total(self, values: Array) -> Array:
        """Sum one value for each row, along the first axis, into one for each cell."""
        return np.add.reduceat(Order(self.order).sort(values), self.starts)

    def sums(self, weights: Array | None = None) -> Any:
        """Return the SciPy sparse array that gives each cell's weighted total."""
        from scipy.sparse import csr_array

        rows = np.arange(self.nobs) if self.order is None else self.order
        values = np.ones(self.nobs) if weights is None else Order(self.order).sort(weights)
        return csr_array((values, rows, np.r_[self.starts, self.nobs]), (len(self), self.nobs))

    def total_columns(self, sparse: Any) -> Any:
        """Sum the columns of a SciPy sparse array, one for each row, into one for each cell."""
        return sparse @ self.sums().T

    def mean(self, values: Array, weights: Array | None = None) -> Array:
        """Return the weighted mean of each cell."""
        if weights is None:
            return (self.total(values).T / self.counts).T
        return (self.total((values.T * weights).T).T / self.total(weights)).T

    def variance(self, v: Array, weights: Array | None) -> Array:
        """Return the variance of each cell's weighted mean, given the rows'."""
        return self.total(v if weights is None else v * weights**2) / self.mass(weights) ** 2

    def mass(self, weights: Array | None) -> Array:
        """Return the total weight of each cell."""
        return self.counts.astype(float) if weights is None else self.total(weights)

    def centres(self, points: Points, weights: Array | None = None) -> Points:
        """Return the centre of each cell."""
        x = self.mean(points.x, weights)
        if self.order is None and points.on_line:
            # Rounding must not carry the mean of tied values past a neighbour.
            x = np.clip(x, points.x[self.starts], points.x[self.starts + self.counts - 1])
        linear = x[:, :0]
        if points.linear.shape[1]:
            linear = points.columns.summed(self.sums(weights)) / self.mass(weights)[:, None]
        return Points(x, points.codes[self.firsts], linear)

    def repeat(self, values: Array) -> Array:
        """Give every row the value of its cell."""
        ordered = np.repeat(values, self.counts, axis=0)
        return ordered if self.order is None else Order(self.order).restore(ordered)
