"""Pools of neighbouring rows, which stand in for large data where an average will do."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.smoothers.order import sort_values


def halve(x: Array, rows: Array) -> list[Array]:
    """Split some rows of `x` at the median of the coordinate that spreads most."""
    axis = x[rows[:: len(rows) // 256 + 1]].var(axis=0).argmax()
    order = np.argpartition(x[rows, axis], len(rows) // 2)
    return [rows[order[: len(rows) // 2]], rows[order[len(rows) // 2 :]]]


def leaves(x: Array, size: int, groups: list[Array] | None = None) -> list[Array]:
    """Split the rows of `x`, or some groups of them, into compact sets of at most `size`."""
    todo, done = list(groups or [np.arange(len(x))]), []
    while todo:
        rows = todo.pop()
        if len(rows) > size:
            todo += halve(x, rows)
        elif len(rows):
            done.append(rows)
    return done


def cell_rows(points: Points) -> list[Array]:
    """Return the rows of each combination of levels."""
    if not points.codes.shape[1]:
        return [np.arange(len(points))]
    cells = points.cells()
    return np.split(np.argsort(cells, kind="stable"), np.cumsum(np.bincount(cells))[:-1])


@dataclass(frozen=True, eq=False)
class Pool:
    """A partition of the rows: pool j holds ``order[starts[j]:starts[j + 1]]``.

    With no `order`, the pools are runs of the rows as they stand.
    """

    starts: Array
    nobs: int
    order: Array | None = None

    @classmethod
    def runs(cls, ranked: Array, count: int) -> Pool:
        """Cut sorted values into about `count` equal runs, keeping ties together."""
        marks = ranked[:: max(len(ranked) // count, 1)]
        return cls(np.unique(np.searchsorted(ranked, marks)), len(ranked))

    @classmethod
    def by_key(cls, key: Array) -> Pool:
        """Pool the rows that share a key."""
        order, ranked = sort_values(key)
        starts = np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1]])
        return cls(starts, len(key), np.arange(len(key)) if order.rows is None else order.rows)

    @classmethod
    def boxes(cls, points: Points, count: int, groups: Array | None = None) -> Pool:
        """Cut the rows into at least `count` compact boxes that mix no levels or `groups`."""
        if groups is not None:
            points = replace(points, codes=np.column_stack([points.codes, groups]))
        x = points.x / points.x.std(axis=0)
        boxes = leaves(x, -(-len(x) // count), cell_rows(points))
        boxes.sort(key=lambda rows: x[rows, 0].mean())
        starts = np.cumsum([0, *map(len, boxes[:-1])])
        return cls(starts, len(x), np.concatenate(boxes))

    @property
    def counts(self) -> Array:
        """The number of rows in each pool."""
        return np.diff(self.starts, append=self.nobs)

    @property
    def firsts(self) -> Array:
        """One row of each pool."""
        return self.starts if self.order is None else self.order[self.starts]

    def total(self, values: Array) -> Array:
        """Sum one value for each row, along the first axis, into one for each pool."""
        return np.add.reduceat(values if self.order is None else values[self.order], self.starts)

    def mean(self, values: Array, weights: Array | None = None) -> Array:
        """Return the weighted mean of each pool."""
        if weights is None:
            return (self.total(values).T / self.counts).T
        return (self.total((values.T * weights).T).T / self.total(weights)).T

    def mass(self, weights: Array | None) -> Array:
        """Return the total weight of each pool."""
        return self.counts.astype(float) if weights is None else self.total(weights)

    def centres(self, points: Points, weights: Array | None = None) -> Points:
        """Return the centre of each pool."""
        x = self.mean(points.x, weights)
        if self.order is None:
            # Rounding must not carry the mean of tied values past a neighbour.
            x = np.clip(x, points.x[self.starts], points.x[self.starts + self.counts - 1])
        linear = points.linear[self.firsts]
        if linear.shape[1]:
            linear = self.mean(points.linear, weights)
        return Points(x, points.codes[self.firsts], linear)

    def pairs(self, x: Array, weights: Array) -> Array:
        """Return the places and weights of two points a pool that match its first four moments."""
        mass = self.total(weights)
        share = weights / self.repeat(mass + 1e-300)
        mean = x[self.firsts] + self.total((x - self.repeat(x[self.firsts])) * share)
        offset = x - self.repeat(mean)
        share *= offset * offset
        variance = self.total(share) + 1e-300
        lean = self.total(share * offset) / variance / 2
        gap = np.sqrt(lean**2 + variance)
        upper = (1 - lean / gap) / 2
        return np.array(
            [np.r_[mean + lean - gap, mean + lean + gap], np.r_[mass * (1 - upper), mass * upper]]
        )

    def repeat(self, values: Array) -> Array:
        """Give every row the value of its pool."""
        ordered = np.repeat(values, self.counts)
        if self.order is None:
            return ordered
        out = np.empty_like(ordered)
        out[self.order] = ordered
        return out
