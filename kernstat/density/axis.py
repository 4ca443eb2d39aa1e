"""The scale on which a density is smoothed, and the cells that cover it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.density.sample import Sample
from kernstat.smoothers.order import distinct

# From one cell to the next, the width grows by at most about this share.
GROWTH = 0.3


class Axis(NamedTuple):
    """The support of a density, with the logarithm of the distance taken at either end or both.

    At a finite end that is not `logged` the density has a hard edge.
    """

    low: float = -np.inf
    high: float = np.inf
    logged: tuple[bool, bool] = (False, False)

    def forward(self, x: Array) -> Array:
        """Return the scale at some values inside the support."""
        if not any(self.logged):
            return x
        with np.errstate(divide="ignore"):
            below = np.log(np.maximum(x - self.low, 0)) if self.logged[0] else np.zeros_like(x)
            return below - (np.log(np.maximum(self.high - x, 0)) if self.logged[1] else 0.0)

    def back(self, t: Array) -> Array:
        """Undo `forward`."""
        if all(self.logged):
            return self.low + (self.high - self.low) * special.expit(t)
        if any(self.logged):
            distance = np.exp(np.minimum(t if self.logged[0] else -t, 700))
            return self.low + distance if self.logged[0] else self.high - distance
        return t

    def log_slope(self, t: Array) -> Array:
        """Return the logarithm of the scale's derivative, where it is `t`."""
        if all(self.logged):
            return np.logaddexp(0, t) + np.logaddexp(0, -t) - np.log(self.high - self.low)
        return -t if self.logged[0] else t * self.logged[1]

    @property
    def limits(self) -> Array:
        """The ends of the scale."""
        return self.forward(np.array([self.low, self.high]))


@dataclass(frozen=True, eq=False)
class Histogram:
    """Cells that cover an axis, as narrow as the rows are close, with smoothly changing widths.

    Attributes
    ----------
    sample : Sample
        The values.
    axis : Axis
        The scale.
    count : int
        About how many cells the bulk of the rows gets.
    widest : float
        The widest that a cell among the rows may be.
    """

    sample: Sample
    axis: Axis
    count: int
    widest: float = np.inf

    def quantiles(self, shares: Array) -> Array:
        """Return the quantiles of the rows, on the scale."""
        ends = self.axis.forward(self.sample.values[[0, -1]])
        return np.clip(self.axis.forward(self.sample.at_shares(shares)), *ends)

    @cached_property
    def edges(self) -> Array:
        """The edges of the cells, on the scale. They reach far into any open end."""
        sample, (low, high) = self.sample, self.axis.limits
        runs = int(np.clip(sample.nobs / 6, 2, self.count))
        # The outermost runs are halved down to a few rows.
        ends = 0.5 ** np.arange(1, max(np.log2(sample.nobs / runs / 2), 1)) / runs
        marks = np.unique(self.quantiles(np.r_[np.arange(runs + 1) / runs, ends, 1 - ends]))
        if self.widest < np.inf:
            occupied = distinct(np.floor((sample.values - marks[0]) / self.widest))
            if len(occupied) > sizes.MAX_DENSITY_CELLS:
                raise ValueError(
                    f"With bounds or a period, the rows may fill {sizes.MAX_DENSITY_CELLS // 4:,} "
                    f"bandwidths, not {len(occupied) // 4:,}. Widen it, or leave it to be chosen."
                )
            marks = np.union1d(marks, marks[0] + occupied * self.widest)
        marks = marks[np.r_[True, np.diff(marks) > 1e-13 * np.abs(marks[1:])]]
        lengths = np.minimum(np.diff(marks) * min(1.5 * runs / self.count, 1), self.widest)
        steps = np.minimum(np.r_[lengths[0], lengths], np.r_[lengths, lengths[-1]])
        steps = np.maximum(steps, self._heaping(marks) / 4)
        reach = max(2 * (marks[-1] - marks[0]), 36 * self.widest if self.widest < np.inf else 0)
        low, high = max(low, marks[0] - reach), min(high, marks[-1] + reach)
        edges = _graded(marks, steps, low, high)
        return self._on_lattice(edges) if sample.step and self.widest == np.inf else edges

    def _on_lattice(self, edges: Array) -> Array:
        """Move the edges that lie among rounded values halfway between two of them."""
        values, step, axis = self.sample.values, self.sample.step, self.axis
        x = axis.back(edges[1:-1])
        nearest = values[np.minimum(np.searchsorted(values, x), len(values) - 1)]
        halfway = nearest + (np.floor((x - nearest) / step) + 0.5) * step
        moved = np.sort(axis.forward(halfway[(halfway > axis.low) & (halfway < axis.high)]))
        moved = np.r_[edges[0], moved[(moved > edges[0]) & (moved < edges[-1])], edges[-1]]
        return moved[np.r_[True, np.diff(axis.back(moved)) > 1e-3 * step]]

    @cached_property
    def centres(self) -> Array:
        """The middle of each cell."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    @cached_property
    def widths(self) -> Array:
        """The width of each cell."""
        return np.diff(self.edges)

    @cached_property
    def resolution(self) -> Array:
        """The finest detail that the rows can show at each cell."""
        return np.maximum(self.widths, self._heaping(self.centres))

    def _heaping(self, at: Array) -> Array:
        """Return the step between any heaps near some places, on the scale."""
        if self.sample.heaps is None:
            return np.zeros(len(at))
        places, steps = self.sample.heaps[:, :, None]
        centres = self.axis.forward(places)
        steps = steps * np.exp(self.axis.log_slope(centres))
        # No value is rounded by more than half its distance from the origin of a log scale.
        steps = np.minimum(steps, 0.5 if any(self.axis.logged) else np.inf)
        u = np.minimum(np.abs(at - centres) / (1.25 * steps), 10)
        return (steps * np.exp(-u * u / 2)).max(axis=0, initial=0)

    @cached_property
    def scales(self) -> Array:
        """A length for each cell, which grows where the rows are sparse."""
        first = np.linspace(0, 0.65, 27)
        low, high = np.split(self.quantiles(np.r_[first, first + 0.35])[:, None], 2)
        radii = np.maximum(self.centres - low, high - self.centres) + self.widths.min()
        # A soft minimum of the distances that hold a third of the rows.
        near = radii.min(axis=0) * np.mean((radii.min(axis=0) / radii) ** 4, axis=0) ** -0.25
        usual = np.exp(np.average(np.log(near), weights=self.counts))
        ratio, law = near / usual, tuning.DENSITY_LAW
        # Far from all rows, a window reaches back to them.
        return usual * ratio**law * (1 + (ratio / 8) ** 2) ** ((1 - law) / 2)

    @cached_property
    def _cuts(self) -> Array:
        """Where each cell starts among the values."""
        values = self.sample.values
        return np.r_[0, np.searchsorted(values, self.axis.back(self.edges[1:-1])), len(values)]

    @cached_property
    def counts(self) -> Array:
        """The effective number of rows in each cell."""
        rows, cuts = self.sample, self._cuts
        totals = np.diff(cuts) * 1.0
        if rows.mass is not None:
            totals[totals > 0] = np.add.reduceat(rows.mass, cuts[:-1][totals > 0])
        return totals * (self.sample.nobs / totals.sum())

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        """One or two places for the rows of each cell, with their mean and spread, and counts."""
        values, mass, cuts = self.sample.values, self.sample.mass, self._cuts
        used = np.diff(cuts) > 0
        first, last, counts = cuts[:-1][used], cuts[1:][used] - 1, self.counts[used]
        size, low, high = last - first + 1, values[first], values[last]
        totals = np.add.reduceat(values if mass is None else values * mass, first)
        mean = totals / (size if mass is None else np.add.reduceat(mass, first))
        # Within a narrow cell, values are spread evenly.
        sd = (high - low) * np.sqrt((size + 1) / 12 / np.maximum(size - 1, 1))
        sd, two = np.clip(sd, 0, np.maximum(np.minimum(mean - low, high - mean), 0)), high > low
        places = np.r_[np.where(two, mean - sd, low), (mean + sd)[two]]
        return self.axis.forward(places), np.r_[counts / (1 + two), counts[two] / 2]


def _graded(marks: Array, spacing: Array, low: float, high: float) -> Array:
    """Return edges from `low` to `high`, at most `spacing` apart at the marks."""
    stops = np.r_[low, marks, high]
    room = np.maximum(np.diff(stops)[1:], np.diff(stops)[:-1]) / spacing
    steps = 1.4 ** np.arange(min(np.log(room.max() + 1) / np.log(1.4) + 1, 200))
    offsets = spacing[room > 2, None] * np.r_[-steps, steps]
    near = (offsets > -np.diff(stops)[:-1][room > 2, None]) & (
        offsets < np.diff(stops)[1:][room > 2, None]
    )
    x = np.unique(np.r_[stops, (marks[room > 2, None] + offsets)[near]])
    size = np.full(len(x), np.inf)
    size[np.searchsorted(x, marks)] = spacing
    slope = GROWTH * (x - marks[len(marks) // 2])
    rising, falling = (
        np.minimum.accumulate(size - slope),
        np.minimum.accumulate((size + slope)[::-1]),
    )
    size = np.maximum(np.minimum(rising + slope, falling[::-1] - slope), spacing.min())
    passed = np.r_[0, np.cumsum(np.diff(x) * 2 / (size[1:] + size[:-1]))]
    return np.unique(np.interp(np.linspace(0, passed[-1], int(passed[-1]) + 2), passed, x))
