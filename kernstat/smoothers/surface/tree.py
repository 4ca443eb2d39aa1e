"""The rows in compact leaves, so that a window finds its own without looking at the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import thread_map
from kernstat.smoothers.backend import LANES, RAMP, SCAN, aligned
from kernstat.smoothers.hierarchy import Hierarchy
from kernstat.smoothers.order import Order, by_group, packed, slabs
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.windows import Ties


def coordinates(points: Points) -> Array:
    """Return what a tree's boxes bound: the numeric predictors, and then the levels."""
    return np.ascontiguousarray(np.hstack([points.x, points.codes]))


def _in_lanes(columns: Sequence[Array], count: int) -> Array:
    """Cut columns of `count` values into runs of LANES, and fill up the last run with 0."""
    filled = aligned(len(columns), -(-count // LANES), LANES)
    filled[:, -1] = 0.0
    for lanes, column in zip(filled, columns, strict=True):
        lanes.ravel()[:count] = column
    return filled


def _enclose(boxes: Array) -> Array:
    """Merge runs of boxes. A box is a column: its low corner, its high corner and its rows."""
    d, starts = len(boxes) // 2, np.arange(0, boxes.shape[1], LANES)
    parts = zip((np.minimum, np.maximum, np.add), np.split(boxes, [d, 2 * d]), strict=True)
    return np.vstack([merge.reduceat(part, starts, axis=1) for merge, part in parts])


@dataclass(frozen=True, eq=False)
class Tree:
    """Leaves of LANES rows, in branches of LANES leaves. It is built on first use.

    Attributes
    ----------
    points : Points
        The rows.
    measured : ndarray
        Which numeric predictors enter the distance.
    given : Order, optional
        The order of the rows, if it is not to be by their place alone.
    hierarchy : callable, optional
        On large data, returns the nested boxes whose order the rows follow.
    memo : dict
        Work that smoothers of other degrees or weights would repeat.
    """

    points: Points
    measured: Array
    given: Order | None = None
    hierarchy: Callable[[], Hierarchy] | None = None
    memo: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def order(self) -> Array:
        """The rows, leaf by leaf."""
        return np.arange(len(self.points)) if self._order.rows is None else self._order.rows

    @cached_property
    def _order(self) -> Order:
        if self.given is not None:
            return self.given
        if self.hierarchy is not None:
            return Order(self.hierarchy().places.order)
        x = self.points.x.T[self.measured]
        # Branches are packed first, and then each is halved evenly along the axes into leaves.
        within = [LANES**2 >> round(math.log2(LANES) * k / len(x)) for k in range(len(x))]
        return Order(packed(x, slabs(x.shape[1], len(x), LANES**2) + within))

    def nested(self, metric: Array) -> Hierarchy:
        """Return boxes that are about as long as they are wide under a metric."""
        if self.hierarchy is not None and np.array_equal(self.hierarchy().metric, metric):
            return self.hierarchy()
        if "nested" not in self.memo or not np.array_equal(self.memo["nested"].metric, metric):
            self.memo["nested"] = Hierarchy.of(self.points, metric)
        return self.memo["nested"]

    def separating(self, factors: tuple[int, ...]) -> Tree:
        """Return a tree whose leaves hardly mix the levels of some factors."""
        if not factors or len(self.points) <= sizes.TREE_ROWS or self.hierarchy or self.given:
            return self
        if factors not in self.memo:
            cells = self.points.groups(factors).take(self.order)
            self.memo[factors] = Tree(
                self.points, self.measured, Order(self.order[by_group(cells)])
            )
        return self.memo[factors]

    @cached_property
    def places(self) -> Partition:
        """The sets of rows that share their predictors and levels."""
        if self.hierarchy is not None:
            return self.hierarchy().places
        return Partition.ties([*self.points.x.T, *self.points.codes.T])

    @cached_property
    def untied(self) -> tuple[Tree, Ties] | None:
        """The tree of the distinct places and how the rows share them, if many do."""
        places, repeated = Points.numeric(self.points.x).distinct()
        if repeated is None:
            return None
        return Tree(places, self.measured), Ties.of(np.bincount(repeated))

    def arranged(self, columns: Sequence[Array]) -> Array:
        """Return each column by leaf and lane, with 0 in the lanes left over."""
        # A constant column is the same in any order.
        ordered = [self._order.sort(each) if each.strides[0] else each for each in columns]
        return _in_lanes(ordered, len(self.points))

    def restored(self, arranged: Array) -> Array:
        """Undo `arranged`."""
        if self._order.rows is None:
            return arranged.reshape(len(arranged), LANES * arranged.shape[1])[:, : len(self.points)]
        columns = np.empty((len(arranged), len(self.order)))
        for column, values in zip(columns, arranged, strict=True):
            column[self.order] = values.ravel()[: len(self.order)]
        return columns

    @cached_property
    def x(self) -> Array:
        """The numeric predictors, by leaf and lane. The last row fills the lanes left over."""
        x = self.arranged(list(self.points.x.T))
        last = (len(self.points) - 1) % LANES
        x[:, -1, last:] = x[:, -1, last, None]
        return x

    @cached_property
    def codes(self) -> Array:
        """The factors' levels, by leaf and lane."""
        return self.arranged(list(self.points.codes.T))

    @cached_property
    def boxes(self) -> Array:
        """The box of each leaf."""
        count, starts = len(self.points), np.arange(0, len(self.points), LANES)
        columns = [each.ravel()[:count] for each in (*self.x, *self.codes)]
        corners = [merge.reduceat(x, starts) for merge in (np.minimum, np.maximum) for x in columns]
        return np.array([*corners, np.diff(starts, append=count)])

    @cached_property
    def levels(self) -> tuple[Array, ...]:
        """The boxes of the branches and of the leaves, LANES at a time."""
        both = (_enclose(self.boxes), self.boxes)
        return tuple(_in_lanes(list(boxes), boxes.shape[1]) for boxes in both)

    def parts(self, at: Array, rows: float, most: int) -> list[Array]:
        """Share out neighbouring points by the sizes alone, so that threads change no result."""
        work = len(at) * (rows + 200)
        count = 2 * math.ceil(work**0.5 / 5000) if work > 5e5 else 1
        order = packed(at.T[self.measured], slabs(len(at), self.measured.sum(), 1))
        return np.array_split(order, min(count, most, len(at)))

    def nearest(self, at: Array, metric: Array, rank: int) -> Array:
        """Return the distance from each point to its `rank`-th nearest row, past any ties at 0."""
        question, (asked, points, known) = (rank, *metric), self.memo.get("nearest", (None,) * 3)
        if asked == question and np.array_equal(points, at):
            return known
        x, levels, radius = self.x, self.levels, np.empty(len(at))
        guess = 2 * (rank / len(self.points)) ** (1 / self.measured.sum())

        def work(part: Array) -> None:
            own, found = np.ascontiguousarray(at[part]), np.full(len(part), guess)
            leaves, gradient = np.empty(x.shape[1], dtype=np.uint64), np.zeros(len(x))
            space = (leaves, RAMP[None], aligned(*x.shape[1:]), gradient)
            SCAN.load().nearest(x, levels, own, metric, rank, space, found)
            radius[part] = found

        list(thread_map(work, self.parts(at, 20 * rank**0.5, len(at))))
        self.memo["nearest"] = question, at.copy(), radius
        return radius

    def near(self, at: Array, metric: Array, reach: float, radial: bool, beyond: bool) -> Array:
        """Return the rows of the leaves within `reach` of the box around some `coordinates`.

        Differences are multiplied by `metric`. A reach that is not `radial` is along each axis,
        and one that is `beyond` starts at the nearest row. The nearest leaf is always returned.
        """
        if len(self.points) <= sizes.TREE_ROWS:
            return np.arange(len(self.points))
        lows, highs = np.split(self.boxes[:-1], 2)
        below = (lows - at.max(axis=0)[:, None]) * metric[:, None]
        above = (at.min(axis=0)[:, None] - highs) * metric[:, None]
        gaps = np.maximum(np.maximum(below, above), 0)
        if beyond:
            extent = (highs - lows + np.ptp(at, axis=0)[:, None]) * metric[:, None]
            reach += np.linalg.norm(gaps + extent, axis=0).min()
        distance = np.linalg.norm(gaps, axis=0) if radial else gaps.max(axis=0)
        leaves = np.flatnonzero(distance <= max(1.001 * reach, distance.min()))
        places = (leaves[:, None] * LANES + np.arange(LANES)).ravel()
        return self.order[places[places < len(self.order)]]
