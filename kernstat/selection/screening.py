"""Score windows on one predictor from the moments of bins, at a cost free of n."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array
from kernstat.fits.criteria import Criteria, gaussian_llf, press
from kernstat.smoothers.line.smoother import LineSmoother
from kernstat.smoothers.windows import Window

# A window holds between this many bins and twice as many, or more.
PER_WINDOW = 20


class Bins(NamedTuple):
    """Runs of rows: the first of each, its weight, its means, and its centred sums of products."""

    first: Array
    mass: Array
    x: Array
    y: Array
    xx: Array
    xy: Array
    yy: Array


def _merge(first: Array, starts: Array, w: Array | None, x: Array, y: Array) -> Bins:
    """Return the moments of the runs of weighted points that begin at `starts`."""
    counts = np.diff(starts, append=len(x))

    def total(values: Array) -> Array:
        return np.add.reduceat(values if w is None else values * w, starts)

    mass = counts.astype(float) if w is None else np.add.reduceat(w, starts)
    mean_x = np.clip(total(x) / mass, x[starts], x[starts + counts - 1])
    mean_y = total(y) / mass
    dx, dy = np.repeat(mean_x, counts), np.repeat(mean_y, counts)
    dx -= x
    dy -= y
    xy = total(dx * dy)
    xx, yy = total(np.square(dx, out=dx)), total(np.square(dy, out=dy))
    return Bins(first, mass, mean_x, mean_y, xx, xy, yy)


@dataclass(eq=False)
class Screen:
    """Nested bins of the data, each level twice as coarse as the last.

    A bin at level k spans at most 2**k mean spacings of x and, for spans, at most 2**k rows.

    Attributes
    ----------
    smoother : LineSmoother
        The smoother on the rows.
    y : ndarray
        The response.
    floor : float
        The loss below which differences are rounding.
    """

    smoother: LineSmoother
    y: Array
    floor: float
    _levels: dict[int, Bins] = field(default_factory=dict)

    def __post_init__(self) -> None:
        x, n = self.smoother.line.ranked, self.smoother.nobs
        self._spacing = (x[-1 - n // 100] - x[n // 100] or x[-1] - x[0]) / n
        self._finest = 1 if n < 4000 else 2 if n < 100_000 else 5
        self._coarsest = max(int(np.log2(n / np.clip(n / 32, 256, 2048))), self._finest)
        self._log_weight = self.smoother.log_weight

    def criteria(self, window: Window) -> Criteria | None:
        """Return the criteria of a window, or None if it is too small for any bins."""
        n = self.smoother.nobs
        if window.span is None:
            assert isinstance(window.bandwidth, np.ndarray)
            reach = 2 * window.bandwidth[0] * self.smoother.kernel.radius / self._spacing
        else:
            reach = window.span * n
        level = min(int(np.floor(np.log2(reach / PER_WINDOW))), self._coarsest)
        line = self.smoother.line
        if len(line.x) <= min(n / 2, max(n >> max(level, 0), 2048)):
            level = -1
        elif level < 1 and reach < 8 << self._finest:
            return None
        elif reach >= 8 << self._finest:
            level = max(level, self._finest)
        bins = self._level(level, window.span is not None)
        if level >= 0 and len(bins.x) < 64:
            return None
        smoother = self.smoother.merged(bins.x, bins.mass).but(window=window)
        (fitted,), _, leverage = smoother.evaluate(None, [bins.y])
        slope = _slope(bins.x, fitted)
        squares = (
            bins.mass * (bins.y - fitted) ** 2 + bins.yy + slope * (slope * bins.xx - 2 * bins.xy)
        )
        hat, ssr = leverage * bins.mass, max(float(squares.sum()), self.floor)

        def left_out() -> float:
            own = hat / np.diff(bins.first, append=n)
            return max(press(smoother, bins.y, squares, own), self.floor)

        return Criteria(n, float(hat.sum()), ssr, gaussian_llf(ssr, n, self._log_weight), left_out)

    def _level(self, level: int, by_rank: bool) -> Bins:
        """Return the bins of a level; those of level -1 are the distinct values."""
        if level not in self._levels:
            line = self.smoother.line
            if level > self._finest:
                below = self._level(level - 1, by_rank)
                cuts = self._cuts(line.ranked[below.first], below.first if by_rank else None, level)
                bins = _merge(below.first[cuts], cuts, below.mass, below.x, below.y)
                within = (np.add.reduceat(sums, cuts) for sums in below[4:])
                bins = Bins(*bins[:4], *map(np.add, bins[4:], within))
            else:
                first = line.before[:-1] if line.tied else np.arange(len(line.x))
                if level >= 0:
                    first = first[self._cuts(line.x, first if by_rank else None, level)]
                bins = _merge(first, first, self.smoother.weights, line.ranked, self.y)
            self._levels[level] = bins
        return self._levels[level]

    def _cuts(self, x: Array, rank: Array | None, level: int) -> Array:
        cell = x - x[0]
        # The odd factor keeps the cuts off the points of a regular grid, where rounding decides.
        cell *= 0.7071 / (self._spacing * 2**level)
        np.floor(cell, out=cell)
        if rank is not None:
            cell += rank >> level
        return np.flatnonzero(np.r_[True, cell[1:] != cell[:-1]])


def _slope(x: Array, y: Array) -> Array:
    """Return the slope at each point, from the differences to its neighbours."""
    gaps = np.diff(x)
    steps = np.diff(y) / gaps
    inner = (steps[:-1] * gaps[1:] + steps[1:] * gaps[:-1]) / (gaps[1:] + gaps[:-1])
    return np.concatenate([steps[:1], inner, steps[-1:]])
