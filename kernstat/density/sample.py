"""What one variable's values show before any smoothing: rounding, repeats, point masses, edges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, effective_count
from kernstat.common.lazy import cached_property
from kernstat.common.rounding import grid_step
from kernstat.smoothers.order import sort_values, sorted_copy


class End(NamedTuple):
    """One end of the values.

    Attributes
    ----------
    edge : float
        Where they would stop, if they stop abruptly.
    power : float
        The share of the rows within d of the end grows as d to this power: 1 at a hard edge,
        less at a pole, and more in a smooth tail.
    error : float
        The standard error of `power`.
    """

    edge: float
    power: float
    error: float


class Counted(NamedTuple):
    """The rows for which some weighted values, in rising order, stand.

    Attributes
    ----------
    counts, worth : ndarray
        The number of rows at each, and of rows of equal weight that those are worth.
    stretch : (ndarray, ndarray) or None
        Where the values are not the rows' own, a run of those that are, and their counts.
    """

    counts: Array
    worth: Array
    stretch: tuple[Array, Array] | None = None


def effective_rows(weights: Array, counted: Counted | None) -> float:
    """Return the number of rows of equal weight that some weighted values are worth."""
    if counted is None:
        return effective_count(weights)
    return 1 / float(((weights / weights.sum()) ** 2 / counted.worth).sum())


@dataclass(frozen=True, eq=False)
class Sample:
    """The values of one variable, apart from any point masses.

    Attributes
    ----------
    values : ndarray
        The distinct values, in order.
    mass : ndarray or None
        The weight of each; None if all have 1.
    nobs : float
        The number of independent rows of equal weight that they are worth.
    step : float
        The unit that they were rounded to, or 0.
    copies : float
        How many times the typical row is repeated, beyond what rounding explains.
    atoms : tuple of (float, float)
        Each point mass, with its share of all the weight.
    """

    values: Array
    mass: Array | None
    nobs: float
    step: float = 0.0
    copies: float = 1.0
    atoms: tuple[tuple[float, float], ...] = ()

    @classmethod
    def of(cls, x: Array, weights: Array | None, counted: Counted | None = None) -> Sample:
        """Examine some values."""
        if (given := weights) is None:
            ranked = sorted_copy(x)
        else:
            order, ranked = sort_values(np.ascontiguousarray(x))
            weights = order.sort(given)
        if (new := ranked[1:] != ranked[:-1]).all() and counted is None:
            return cls(ranked, weights, len(x) if weights is None else effective_count(weights))
        starts = np.r_[0, np.flatnonzero(new) + 1]
        # Sums of decimals differ in their last bits, and are still the same value.
        starts = starts[np.r_[True, np.diff(ranked[starts]) > 4e-16 * np.abs(ranked[starts[1:]])]]
        values, counts = ranked[starts], np.diff(starts, append=len(x))
        mass = counts * 1.0 if weights is None else np.add.reduceat(weights, starts)
        lengths, counts = counts, np.add.reduceat(counted.counts, starts) if counted else counts
        heaped = _point_masses(counts)
        atoms = tuple(
            zip(values[heaped].tolist(), (mass[heaped] / mass.sum()).tolist(), strict=True)
        )
        nobs = counts[~heaped].sum()
        if weights is not None:
            kept = ~np.repeat(heaped, lengths)
            nobs = effective_rows(weights[kept], counted and Counted(counts, counted.worth[kept]))
        values, counts, mass = values[~heaped], counts[~heaped], mass[~heaped]
        if counted and counted.stretch:
            step = grid_step(counted.stretch[0]) if counted.stretch[1].max() > 1 else 0.0
            copies = _copies(*counted.stretch, step)
            return cls(values, mass, max(nobs / copies, 2.0), step, copies, atoms)
        step = grid_step(values) if counts.max() > 1 else 0.0
        copies = _copies(values, counts, step)
        common = counts > counts.mean()
        if step and copies > 3 and common.sum() > 8 and counts[common].sum() > 0.7 * counts.sum():
            # Most rows were rounded more coarsely than the rest, as ages are to fives.
            coarse, origin = grid_step(values[common]), values[counts.argmax()]
            if coarse > 1.5 * step:
                return cls.of(origin + np.rint((x - origin) / coarse) * coarse, given, counted)
        return cls(values, mass, max(nobs / copies, 2.0), step, copies, atoms)

    @classmethod
    def as_given(cls, x: Array, weights: Array | None, counted: Counted | None = None) -> Sample:
        """Take some values as they are, allowing for nothing."""
        values, inverse = np.unique(x, return_inverse=True)
        nobs = len(x) if weights is None else effective_rows(weights, counted)
        return cls(values, np.bincount(inverse, weights) * 1.0, nobs)

    def at_shares(self, shares: Array) -> Array:
        """Return quantiles, with each rounded value spread over its step."""
        values = self.values
        if self.mass is None:
            place = np.clip(shares * len(values) - 0.5, 0, len(values) - 1)
            below = np.minimum(place.astype(int), len(values) - 2)
            return values[below] + (place - below) * (values[below + 1] - values[below])
        return np.interp(shares, *self._cumulative)

    @cached_property
    def _cumulative(self) -> tuple[Array, Array]:
        assert self.mass is not None
        shares = self.mass / self.mass.sum()
        upto, values, half = np.cumsum(shares), self.values, self.step / 2
        if not half:
            return upto - shares / 2, values
        return np.c_[upto - shares, upto].ravel(), np.c_[values - half, values + half].ravel()

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the normal with the same 10% and 90% quantiles."""
        return float(np.ptp(self.at_shares(np.array([0.1, 0.9])))) / 2.563

    def end(self, side: int) -> End:
        """Describe the lower end, for a `side` of -1, or the upper, for 1."""
        count = int(min(tuning.END_ROWS * self.nobs**0.6, self.nobs / 2, 1000)) + 2
        shares = (np.arange(count) + 0.5) / max(self.nobs, count)
        near = self.at_shares(1 - shares if side > 0 else shares)
        apart, last = np.abs(near - near[0]) + 1e-300, self.values[0 if side < 0 else -1]
        # A density that rises from a hard edge shows that edge only in the nearest rows.
        power, error = min(
            (-1 / np.mean(np.log(apart[1 : k - 1] / apart[k - 1]) - 1e-9), k**-0.5)
            for k in {count, min(count, max(count // 3, 40))}
        )
        gap = apart[min(count - 1, 10)] / min(count - 1, 10)
        if gap < self.step:
            return End(last + side * self._overhang(side), power, error)
        return End(self.rounded(last, side, (0.0, gap, 7 * gap)), power, error)

    def _overhang(self, side: int) -> float:
        """Return 0 if the last value has about half its due, as a rounded edge gives it."""
        assert self.mass is not None
        first, second, third = np.resize(self.mass[::-side], 3)
        due = second * np.clip(second / third, 0.7, 1.5)
        return 0.0 if len(self.mass) > 6 and 0.35 < first / due < 0.7 else self.step / 2

    @cached_property
    def _unit(self) -> float:
        """The power of ten that is about as large as the range of the rows."""
        return float(10 ** np.floor(np.log10(3.2 * self.spread) + 0.3))

    def roundness(self, side: int, edge: float) -> float:
        """Return the evidence, in log-likelihood, that an edge has from being a round number."""
        unit = self._unit
        if abs(edge / unit - round(edge / unit)) > 1e-9:
            return 0.0
        seventh = self.at_shares(np.array([0.5 + side * (0.5 - min(7 / self.nobs, 0.5))]))[0]
        return max(-float(np.log(abs(seventh - edge) / unit + 1e-9)), 0.0)

    def rounded(self, last: float, side: int, distances: tuple[float, float, float]) -> float:
        """Return a round number in a range of distances past a value, or else the middle one."""
        least, usual, most = distances
        unit = self._unit
        nearest = side * np.ceil((side * last + least) / unit - 1e-12) * unit
        # Dates count from the first, which is no round number for that.
        near = abs(nearest - last) <= most and (nearest != last or self.step)
        return float(nearest + 0.0 if near else last + side * usual)


def _point_masses(counts: Array) -> Array:
    """Return which values have far more rows than any near them, so long as others are left."""
    heaped = np.zeros(len(counts), dtype=bool)
    for j in np.flatnonzero(counts > max(counts.sum() / 50, 8)) if len(counts) > 9 else ():
        near = np.r_[counts[max(j - 12, 0) : j], counts[j + 1 : j + 13]]
        # Two more point masses may lie nearby, but not next to it.
        beside = counts.take(np.r_[j - 1 if j else 1, j + 1 if j + 1 < len(counts) else j - 1])
        heaped[j] = counts[j] > tuning.HEAP * (max(np.sort(near)[-3:][0], beside.max()) + 2)
    return heaped & (len(counts) - heaped.sum() > 8)


def _copies(values: Array, counts: Array, step: float) -> float:
    """Return how much more the counts vary from step to step than independent rows' would."""
    # Apart from rounding, neighbouring values have empty places between them.
    gaps = np.clip(np.rint(np.diff(values) / step), 1, 5) if step else np.full(len(values) - 1, 5)
    line = np.bincount(np.r_[0, np.cumsum(gaps)].astype(int), counts)
    if len(line) < 16:
        return 1.0
    variance = np.convolve(line, [1, -4, 6, -4, 1], "valid") ** 2
    expected = np.convolve(line, [1, 16, 36, 16, 1], "valid")
    # The median of several stretches is safe from a peak or an edge.
    starts = np.unique(np.searchsorted(np.cumsum(expected), np.arange(5) / 5 * expected.sum()))
    ratio = np.median(np.add.reduceat(variance, starts) / np.add.reduceat(expected, starts))
    return float(ratio) if ratio > 1.15 + 6 * (step > 0) / len(values) ** 0.5 else 1.0
