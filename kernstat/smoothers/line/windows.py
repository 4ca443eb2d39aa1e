"""Which rows each window holds, with one predictor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.smoothers.backend import SWEEP
from kernstat.smoothers.base import EDGE, GAUSSIAN_FAR, GAUSSIAN_NEAR
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.spacing import Bridges
from kernstat.smoothers.windows import Ruler, Ties


@dataclass(frozen=True, eq=False)
class Line:
    """A sorted predictor with its ties collapsed.

    Attributes
    ----------
    x : ndarray
        The distinct values.
    ranked : ndarray
        The value of every row.
    before : ndarray
        The number of rows below each distinct value, then their total. Empty without ties.
    memo : dict
        The windows at the rows, for the last span.
    """

    x: Array
    ranked: Array
    before: Array
    memo: dict = field(default_factory=dict)

    @classmethod
    def of(cls, ranked: Array) -> Line:
        """Collapse the ties of a sorted array."""
        new = ranked[1:] != ranked[:-1]
        if new.all():
            return cls(ranked, ranked, np.empty(0, dtype=np.intp))
        before = np.concatenate([[0], np.flatnonzero(new) + 1, [len(ranked)]])
        return cls(ranked[before[:-1]], ranked, before)

    @property
    def tied(self) -> bool:
        """Whether the rows outnumber the distinct values."""
        return len(self.before) > 0

    @cached_property
    def widest_gap(self) -> float:
        """The greatest distance between neighbouring values."""
        return float(np.diff(self.x).max(initial=0))

    @cached_property
    def ties(self) -> Ties:
        """How the rows share the distinct values, if any do."""
        return Ties.of(np.diff(self.before))

    @cached_property
    def places(self) -> Partition:
        """The sets of rows that share a value."""
        if self.tied:
            return Partition(self.before[:-1], len(self.ranked))
        return Partition(np.arange(len(self.x)), len(self.x))

    def total(self, values: Array) -> Array:
        """Sum one value for each row into one for each distinct value."""
        return np.add.reduceat(values, self.before[:-1]) if self.tied else values

    def repeat(self, values: Array) -> Array:
        """Give every row the value of its distinct value, along the last axis."""
        return np.repeat(values, np.diff(self.before), axis=-1) if self.tied else values


class Windows(NamedTuple):
    """Windows at sorted points: ``x[lo:mid]`` lies left of each and ``x[mid:hi]`` right."""

    at: Array
    h: Array
    lo: Array
    mid: Array
    hi: Array

    def take(self, index: Array | slice) -> Windows:
        """Return some of the windows."""
        return Windows(*(each[index] for each in self))


@dataclass(frozen=True, eq=False)
class WindowRule(Ruler):
    """Finds the windows of a smoother, whose attributes it holds, for a `slope` or a value."""

    line: Line
    ruler: Array
    slope: bool = False

    @property
    def nobs(self) -> int:
        """The number of rows."""
        return len(self.ruler)

    def bridges(self, at: Array) -> Bridges | None:
        """Return the windows of the points in gaps, which only the direct solver takes."""
        return self.window.bridges(self, at[:, None])

    def windows(
        self, at: Array, reach: float = GAUSSIAN_NEAR, among: Array | None = None
    ) -> Windows:
        """Return the windows at sorted points. A Gaussian's holds `reach` standard deviations.

        Its edges are places `among` some sorted nodes, if these are given.
        """
        line, may_grow = self.line, self.window.span is not None or self.widened
        if may_grow or self.kernel.compact:
            radius, edges = self._ungrown(at)
        else:
            radius = self.radius(at)
        for grow in (self._enough_rows, self._separated) if may_grow and len(at) else ():
            short, least = grow(at, radius, edges)
            if len(short):
                radius, edges = radius.copy(), edges.copy()
                radius[short] = np.maximum(radius[short], least)
                edges[:, short] = self._enclose(at[short], radius[short], self.slack)
        if self.kernel.compact:
            return Windows(at, radius, *edges)
        h = radius / self.kernel.radius
        radius = h * reach
        if reach == GAUSSIAN_FAR:
            right = np.clip(np.searchsorted(line.x, at), 1, len(line.x) - 1)
            radius += np.minimum(np.abs(at - line.x[right - 1]), np.abs(line.x[right] - at))
        return Windows(at, h, *self._enclose(at, radius, 1.0, among))

    def _ungrown(self, at: Array) -> tuple[Array, Array]:
        """Return the radii and edges. Those of a span at the rows serve several passes."""
        line, span = self.line, self.window.span
        own = self.window.counts_rows and len(line.x) in sizes.KEPT_WINDOWS and len(at) > 1
        key = (span, at[0], at[1], len(at)) if own and np.may_share_memory(at, line.x) else None
        if (found := line.memo.get(key)) is None:
            radius = self.radius(at)
            found = radius, self._enclose(at, radius, self.slack)
            if key:
                for other in [each for each in list(line.memo) if each[0] != span]:
                    line.memo.pop(other, None)
                line.memo[key] = found
        return found

    def _enough_rows(self, at: Array, radius: Array, edges: Array) -> tuple[Array, Array]:
        """Return the windows that may hold too little, and the radii that they need."""
        line, (lo, _, hi) = self.line, edges
        distinct, rows = self.degree + (not self.ridge), (self.degree + 3) * self.widened
        values = self.window.places(line.ties) if line.tied else 0
        few = hi - lo < max(distinct, values * self.slope)
        if self.widened:
            # Windows that are nearly short are checked too, so that the width has no jumps.
            held = line.before[hi] - line.before[lo] if line.tied else hi - lo
            few = (hi - lo < max(2 * distinct, values)) | (held < 3 * rows)
        short = np.flatnonzero(few)
        if not len(short):
            return short, radius[:0]
        needed, own, alone = _needed_distance(line, at[short], distinct, rows)
        # Where it can, a window takes in no more than it must, and so follows each value's mean.
        tight = (own >= 3 * rows) & (not self.slope)
        margin = (
            0.5 if (self.widened or self.window.automatic) and not self.kernel.compact else 1.001
        )
        least = needed * np.where(tight, margin, 1.5)
        least = np.where(needed > 0, least, alone)
        if values > distinct:
            least = np.maximum(least, self._nearest(line.x, at[short], values))
        return short, least

    def _separated(self, at: Array, radius: Array, edges: Array) -> tuple[Array, Array]:
        """Return the windows in which near ties may pass for distinct values, and their radii.

        A corrected fit across a gap, or a slope beside one, needs values that lie well apart.
        """
        x, distinct = self.line.x, self.degree + 1
        if not self.widened or distinct < 2 or self.line.widest_gap * 3 * distinct < radius.min():
            return edges[0, :0], radius[:0]
        step, (lo, mid, hi) = radius / (3 * distinct), edges
        if self.slope:
            first = max(lo.min() - 1, 0)
            gaps = first + np.flatnonzero(np.diff(x[first : hi.max() + 1]) > step.min())
            suspect = np.searchsorted(gaps, lo - 1) < np.searchsorted(gaps, hi)
        else:
            suspect = np.minimum(at - x[mid - 1], x[np.minimum(mid, len(x) - 1)] - at) > step
        short = np.flatnonzero(suspect & (at >= x[0]) & (at <= x[-1]))
        least, rising = radius[short], np.arange(len(short))
        for _ in range(6):
            if len(rising):
                step = least[rising] / (3 * distinct)
                wider = 1.5 * _spaced_distance(x, at[short[rising]], step, distinct)
                grown = wider > least[rising]
                rising = rising[grown]
                least[rising] = wider[grown]
        return short, least

    @property
    def slack(self) -> float:
        """The multiple of its radius within which a window holds a row."""
        closed = self.kernel.flat and self.window.span is None
        return 1 + EDGE if closed else 1 - EDGE

    def compiles(self, count: int) -> bool:
        """Return whether a pass over so many points is for compiled code."""
        return SWEEP.suits(max(count, self.nobs))

    def radius(self, at: Array) -> Array:
        """Return the half-width of the window at each point, before any growth."""
        return self.window.radius(self, at[:, None])

    def nearest(self, x: Array, rank: int) -> Array:
        """Return the distance from each sorted point to its `rank`-th nearest row."""
        return self._nearest(self.ruler, x[:, 0], rank)

    def _nearest(self, ranked: Array, at: Array, rank: int) -> Array:
        radius = np.empty(len(at))
        find = SWEEP.load().nearest_radius if self.compiles(len(at)) else nearest_radius
        find(ranked, at, rank, radius)
        return radius

    def _enclose(self, at: Array, radius: Array, slack: float, x: Array | None = None) -> Array:
        x = self.line.x if x is None else x
        edges = np.empty((3, len(at)), dtype=np.intp)
        if len(at):
            edges[:, 0] = x.searchsorted((at[0] - radius[0], at[0], at[0] + radius[0]))
            # A walk passes every row, and a search only some for each point.
            few = len(x) > 100 * len(at) + 20_000
            find = SWEEP.load().enclose if self.compiles(len(at)) and not few else enclose
            find(x, at, radius, slack, edges)
        return edges


def _needed_distance(line: Line, at: Array, distinct: int, rows: int) -> tuple[Array, Array, Array]:
    """Return the distance within which there are enough distinct values and rows.

    Also return the rows at each point itself, and a radius that holds only those.
    """
    reach = max(distinct, rows, 2)
    index = np.searchsorted(line.x, at)[:, None] + np.arange(-reach, reach)
    real = (index >= 0) & (index < len(line.x))
    index = np.clip(index, 0, len(line.x) - 1)
    distance = np.where(real, np.abs(line.x[index] - at[:, None]), np.inf)
    counts = line.before[index + 1] - line.before[index] if line.tied else real
    order = np.argsort(distance, axis=1)
    distance = np.take_along_axis(distance, order, axis=1)
    held = np.cumsum(np.take_along_axis(counts, order, axis=1), axis=1)
    last = np.minimum(np.maximum((held < rows).sum(axis=1), distinct - 1), real.sum(axis=1) - 1)
    own, alone = held[:, 0] * (distance[:, 0] == 0), np.minimum(distance[:, 1] / 2, 1e300)
    return distance[np.arange(len(at)), last], own, alone


def _spaced_distance(x: Array, at: Array, step: Array, count: int) -> Array:
    """Return the distance to the `count`-th nearest of values that are at least `step` apart.

    Where there are not so many, it is the distance to the farthest value.
    """
    first = np.minimum(np.searchsorted(x, at - step / 2), len(x) - 1)
    left, right, distances = x[first] - step, x[first], []
    for _ in range(count):
        above, below = np.searchsorted(x, right), np.searchsorted(x, left) - 1
        right = np.where(above < len(x), x[np.minimum(above, len(x) - 1)], np.inf)
        left = np.where(below >= 0, x[below], -np.inf)
        distances += [np.abs(right - at), at - left]
        left, right = left - step, right + step
    nearest = np.partition(distances, count - 1, axis=0)[count - 1]
    return np.minimum(nearest, np.maximum(at - x[0], x[-1] - at))


def _first(guess: Array, total: int, before: Callable[[Array], Array]) -> Array:
    """Return the first index that is not `before` each answer, which rounding may have moved."""
    low, high = np.maximum(guess - 1, 0), np.minimum(guess, total - 1)
    if not total or (((guess == 0) | before(low)) & ((guess == total) | ~before(high))).all():
        return guess
    found = np.zeros(len(guess), dtype=np.intp)
    for bit in reversed(range(total.bit_length())):
        probe = np.minimum(found + 2**bit, total)
        found = np.where(before(probe - 1), probe, found)
    return found


# These two give the very results of the compiled walks of the same names.
def nearest_radius(ranked: Array, at: Array, rank: int, radius: Array) -> None:
    """Fill `radius` with the distance from each sorted point to its `rank`-th nearest row."""
    left, right = ranked[: len(ranked) - rank], ranked[rank:]
    guess = np.searchsorted(left / 2 + right / 2, at)
    first = _first(guess, len(left), lambda i: at - left[i] > right[i] - at)
    np.maximum(at - ranked[first], ranked[first + rank - 1] - at, out=radius)


def enclose(x: Array, at: Array, radius: Array, slack: float, edges: Array) -> None:
    """Fill the rows of `edges` with lo, mid and hi."""
    reach, mid = radius * slack, x.searchsorted(at)
    lo = _first(x.searchsorted(at - reach, "right"), len(x), lambda i: at - x[i] >= reach)
    hi = _first(x.searchsorted(at + reach), len(x), lambda i: x[i] - at < reach)
    edges[:] = np.minimum(lo, mid), mid, np.maximum(hi, mid)
