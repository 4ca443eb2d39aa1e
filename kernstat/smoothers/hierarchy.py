"""Nested boxes over large data, from which cells of any size are cut without another sort."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.smoothers import backend
from kernstat.smoothers.order import Order, by_group, ranges, sort_rows
from kernstat.smoothers.partition import Partition

# A box with so few places is not halved.
LEAF = 16


def loops() -> ModuleType:
    """Return the compiled loops."""
    return backend.load("kernstat.smoothers.jit.boxes")


def is_nested(nobs: int) -> bool:
    """Return whether so many rows are held in a hierarchy."""
    return nobs > sizes.EXACT_ROWS and backend.can_compile()


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The distinct places, in an order in which every box is a run.

    Each combination of levels is a root. A box is tight about its places, and is halved along its
    longest side. Its lower half is the next box.

    Attributes
    ----------
    places : Partition
        The rows at each place.
    x : ndarray
        The places, with a row for each axis.
    metric : ndarray
        What multiplies the differences along each axis.
    starts, stops, upper : ndarray
        For each box: its run of places, and its upper half or else 0.
    corners : ndarray
        For each box, its low and then its high corner.
    size : ndarray
        The root mean square of each box's sides.
    roots : ndarray
        The outermost boxes.
    """

    places: Partition
    x: Array
    metric: Array
    starts: Array
    stops: Array
    upper: Array
    corners: Array
    size: Array
    roots: Array

    @classmethod
    def of(cls, points: Points, metric: Array, tiebreaks: Sequence[Array] = ()) -> Hierarchy:
        """Arrange some rows. With `tiebreaks`, nothing depends on the order in which they came."""
        groups = points.groups() if points.codes.shape[1] else None
        order = sort_rows([*points.x.T, *([] if groups is None else [groups]), *tiebreaks])
        if groups is not None:
            order = order.then(Order(by_group(order.sort(groups))))
        n, d = points.x.shape
        rows = np.arange(n) if order.rows is None else order.rows
        x = np.empty((d + 1, n))
        x[:d], x[d] = order.sort(points.x).T, np.arange(n)
        heads = np.cumsum(np.r_[0, n if groups is None else np.bincount(groups)])
        new = np.r_[True, (x[:d, 1:] != x[:d, :-1]).any(axis=0)]
        new[heads[:-1]] = True
        if tied := not new.all():
            firsts = np.flatnonzero(new)
            x, heads = x.take(firsts, axis=1), firsts.searchsorted(heads)
            x[d] = np.arange(len(firsts))
        most = 2 * x.shape[1]
        links, waiting = np.empty((3, most), np.intp), np.empty((most, 3), np.intp)
        waiting[: len(heads) - 1] = np.c_[heads[:-1], heads[1:], -np.ones_like(heads[1:])][::-1]
        out = (links, np.empty((most, 2 * d)), np.empty(most))
        count = loops().halve(x, metric * 1.0, LEAF, waiting, len(heads) - 1, out, np.empty(most))
        moved, starts = x[d].astype(np.intp), np.arange(n)
        if tied:
            counts = np.diff(firsts, append=n)[moved]
            moved, starts = ranges(firsts[moved], firsts[moved] + counts), counts.cumsum() - counts
        first, stop, upper = links[:, :count].copy()
        corners, size, roots = (
            out[1][:count].copy(),
            out[2][:count].copy(),
            first.searchsorted(heads[:-1]),
        )
        places = Partition(starts, n, rows.take(moved))
        return cls(places, x[:d], metric * 1.0, first, stop, upper, corners, size, roots)

    def settled(self) -> Hierarchy:
        """Return the hierarchy of the same rows once they are put in its order."""
        return replace(self, places=replace(self.places, order=None))

    @cached_property
    def counts(self) -> Array:
        """The number of places in each box."""
        return self.stops - self.starts

    @cached_property
    def is_minor(self) -> Array:
        """Which boxes are a small part of their root, as a polynomial needs in any window."""
        whole = np.repeat(self.counts[self.roots], np.diff(self.roots, append=len(self.size)))
        return self.counts * min(4 ** (len(self.x) + 1), 512) <= whole

    def rows_at(self, places: Array) -> Array:
        """Return a row at each of some places, drawn evenly from those that are there."""
        starts = self.places.starts[places]
        if len(self.places) < self.places.nobs:
            starts = starts + (places * 0.618034 % 1 * self.places.counts[places]).astype(np.intp)
        return starts if self.places.order is None else self.places.order[starts]

    def cut(self, small: Array) -> Array:
        """Return, in order, the outermost boxes that are `small` or have no halves."""
        boxes = np.flatnonzero(small | (self.upper == 0))
        covered = np.maximum.accumulate(self.stops[boxes])
        return boxes[np.r_[True, covered[1:] > covered[:-1]]]

    def within(self, boxes: Array, size: Array) -> Array:
        """Return, in order, the largest parts of some boxes that do not exceed their `size`."""
        parts = []
        while len(boxes):
            large = (self.size[boxes] > size) & (self.upper[boxes] > 0)
            parts.append(boxes[~large])
            boxes, size = np.r_[boxes[large] + 1, self.upper[boxes[large]]], np.tile(size[large], 2)
        return np.sort(np.concatenate(parts))

    def about(self, count: int) -> Array:
        """Return about `count` boxes, none with more places than it must have."""
        # Each halving adds one box.
        halved = self.counts[self.counts > len(self.places) // (4 * count)]
        more = min(max(count - len(self.roots), 0), len(halved) - 1)
        return self.cut(self.counts <= -np.partition(-halved, more)[more])

    def runs(self, starts: Array) -> Partition:
        """Return the cells of rows that start at some places."""
        return replace(self.places, starts=self.places.starts[starts])

    def radii(self, at_rows: Callable[[Array], Array]) -> Array:
        """Return about the least window radius in each box, given the radius at any rows.

        It is measured at the middle of a few cells, under the metric of the boxes.
        """
        cells = self.about(sizes.SEARCH_CELLS)
        starts, stops = self.starts[cells], self.stops[cells]
        measured = at_rows(self.rows_at((starts + stops) // 2))
        boxes_per_cell = np.diff(self.starts.searchsorted(starts), append=len(self.size))
        cell = np.repeat(np.arange(len(cells)), boxes_per_cell)
        radii, outer = measured[cell], np.flatnonzero(self.stops > stops[cell])
        ends = np.column_stack([cell[outer], starts.searchsorted(self.stops[outer])])
        radii[outer] = np.minimum.reduceat(np.r_[measured, np.inf], ends.ravel())[::2]
        return radii

    def cells(self, sides: Array) -> Partition:
        """Return the largest boxes that are no wider than their `sides`, or else their places."""
        small = self.is_minor & (self.size <= sides)
        boxes = self.cut(small)
        opened, starts = ~small[boxes] | (self.counts[boxes] <= len(self.x) + 1), self.starts[boxes]
        return self.runs(ranges(starts, np.where(opened, self.stops[boxes], starts + 1)))
