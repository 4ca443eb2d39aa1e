"""Which rows each window holds, with one predictor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array


@dataclass(frozen=True, eq=False)
class Line:
    """A sorted predictor with its ties collapsed.

    Attributes
    ----------
    x : ndarray
        The distinct values.
    ranked : ndarray
        The value of every row, from which spans are measured.
    before : ndarray
        The number of rows below each distinct value, then their total. Empty without ties.
    tied : bool
        Whether a smoother's rows outnumber the distinct values.
    """

    x: Array
    ranked: Array
    before: Array
    tied: bool

    @classmethod
    def of(cls, ranked: Array) -> Line:
        """Collapse the ties of a sorted array."""
        new = ranked[1:] != ranked[:-1]
        if new.all():
            return cls(ranked, ranked, np.empty(0, dtype=np.intp), False)
        before = np.concatenate([[0], np.flatnonzero(new) + 1, [len(ranked)]])
        return cls(ranked[before[:-1]], ranked, before, True)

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
        return Windows(*(field[index] for field in self))


def nearest_radius(ranked: Array, at: Array, rank: int, radius: Array) -> None:
    """Fill `radius` with the distance from each sorted point to its `rank`-th nearest row."""
    last, first = len(ranked) - rank, 0
    for j in range(len(at)):
        point, stride = at[j], 4
        # Gallop, then halve. The last steps add comparisons, which spares mispredicted branches.
        while stride >= 4:
            probe = first + stride - 1
            if probe < last and point - ranked[probe] > ranked[probe + rank] - point:
                first, stride = probe + 1, stride * 2
            else:
                stride >>= 2 if stride > 8 else 1
        start = first
        for probe in range(start, start + 3):
            if probe < last:
                first += point - ranked[probe] > ranked[probe + rank] - point
        radius[j] = max(point - ranked[first], ranked[first + rank - 1] - point)


def enclose(x: Array, at: Array, radius: Array, slack: float, edges: Array) -> None:
    """Fill the rows of `edges` with lo, mid and hi, walking from the guess in its first column."""
    n = len(x)
    lo, mid, hi = edges[0, 0], edges[1, 0], edges[2, 0]
    for j in range(len(at)):
        point, reach = at[j], radius[j] * slack
        while mid < n and x[mid] < point:
            mid += 1
        while lo > 0 and point - x[lo - 1] < reach:
            lo -= 1
        while hi > 0 and x[hi - 1] - point >= reach:
            hi -= 1
        while lo + 3 < n and point - x[lo + 3] >= reach:
            lo += 4
        while hi + 3 < n and x[hi + 3] - point < reach:
            hi += 4
        left, right = lo, hi
        for step in range(3):
            lo += left + step < n and point - x[left + step] >= reach
            hi += right + step < n and x[right + step] - point < reach
        edges[0, j], edges[1, j], edges[2, j] = min(lo, mid), mid, max(hi, mid)


def grown_radius(line: Line, at: Array, distinct: int, rows: int) -> Array:
    """Return a radius that holds enough distinct values and rows, all with real weight."""
    reach = max(distinct, rows, 2)
    index = np.searchsorted(line.x, at)[:, None] + np.arange(-reach, reach)
    real = (index >= 0) & (index < len(line.x))
    index = np.clip(index, 0, len(line.x) - 1)
    distance = np.where(real, np.abs(line.x[index] - at[:, None]), np.inf)
    counts = line.before[index + 1] - line.before[index] if len(line.before) else real
    order = np.argsort(distance, axis=1)
    distance = np.take_along_axis(distance, order, axis=1)
    held = np.cumsum(np.take_along_axis(counts, order, axis=1), axis=1)
    last = np.minimum(np.maximum((held < rows).sum(axis=1), distinct - 1), real.sum(axis=1) - 1)
    needed = distance[np.arange(len(at)), last]
    # A window that needs only the rows at its own point stops short of the next value.
    return np.where(needed > 0, 1.5 * needed, np.minimum(distance[:, 1] / 2, 1e300))
