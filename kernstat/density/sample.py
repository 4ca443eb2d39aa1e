"""The values of one variable: their tally, and the rounding, repeats and edges that they show."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.common.rounding import grid_step
from kernstat.density import ties
from kernstat.smoothers.order import sort_values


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
            return cls(np.sort(x)).merged()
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
            (self.deviations > 0) & (self.rows < self.rows.sum() / 400), usual, self.rows
        )

    def order_statistics(self, most: int) -> Array:
        """Return the values at evenly spaced ranks, or at all of them."""
        upto = np.cumsum(self.rows)
        ranks = np.rint(np.linspace(0, upto[-1] - 1, min(round(upto[-1]), most)))
        return self.values[np.searchsorted(upto, ranks, "right")]

    def spread(self, count: int) -> Tally:
        """Return the weights with any cell as so many even values, of its mean and variance."""
        if self.deviations is None:
            return self
        steps = np.linspace(-1, 1, count)
        values = (self.values[:, None] + self.deviations[:, None] * steps / steps.std()).ravel()
        order = np.argsort(values, kind="stable")
        return Tally(values[order], *(v[order // count] / count for v in self.table()[1:3]))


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
    frequencies : tuple of (float, float)
        For counts and scores, the same of every value.
    dispersion : float
        The variance of the independent rows at a value over their mean; over 1 if some are heaps.
    heaps : ndarray or None
        The values that were rounded more coarsely than `step`, and their own steps, as two rows.
    """

    values: Array
    mass: Array | None
    nobs: float
    step: float = 0.0
    copies: float = 1.0
    atoms: tuple[tuple[float, float], ...] = ()
    frequencies: tuple[tuple[float, float], ...] = ()
    dispersion: float = 1.0
    heaps: Array | None = None

    @classmethod
    def of(
        cls, tally: Tally, periodic: bool, support: tuple[float, float] = (-np.inf, np.inf)
    ) -> Sample:
        """Examine some rows. Any outside the `support` of the density are point masses."""
        if tally.counts is None or tally.mass is None:
            return cls(tally.values, tally.mass, tally.nobs)
        heaped = ties.point_masses(tally.ties, tally.counts.sum(), periodic)
        heaped |= (tally.values < support[0]) | (tally.values > support[1])
        shares, places = tally.mass / tally.mass.sum(), tally.values[heaped].tolist()
        if tally.deviations is not None:
            # The other rows of its cell move a point mass by less than their deviation.
            digits = -np.floor(np.log10(tally.deviations[heaped] + 1e-300)).astype(int)
            places = list(map(round, places, digits.tolist()))
        atoms = tuple(zip(places, shares[heaped].tolist(), strict=True))
        rest = tally.part(~heaped)
        known = rest.stretch or rest
        values, counts = known.values, known.rows
        step = grid_step(values) if counts.max() > 1 else 0.0
        dispersion = copies = ties.overdispersion(values, counts, step)
        # Rows that were all repeated alike are copies, however they were rounded.
        repeats = float(np.gcd.reduce(counts.astype(np.int64))) if len(values) > 9 else 1.0
        if dispersion > 1 and ties.are_rounded(values, counts / repeats):
            copies = repeats
        rounded = copies in (1, repeats)
        heaps = ties.heaps(rest.values, rest.ties / copies, step) if rounded else None
        if known is not rest and heaps is not None and heaps.size:
            # The stretch is too short to hold the heaps that the cells show.
            dispersion = max(dispersion, float(rest.ties @ rest.ties / rest.ties.sum()))
        frequencies: Any = ()
        rows = np.where(heaped, 1, tally.rows / copies)
        if (
            known is rest
            and not periodic
            and ties.are_counts(tally.values, rows, dispersion > copies)
        ):
            frequencies = tuple(zip(tally.values.tolist(), shares.tolist(), strict=True))
        found = step, copies, atoms, frequencies, max(dispersion / copies, 1), heaps
        return cls(rest.values, rest.mass, max(rest.nobs / copies, 2.0), *found)

    def bound(self, side: int) -> float:
        """Return a point mass beyond all the values on one side, which bounds them, or infinity."""
        last = self.values[0 if side < 0 else -1]
        beyond = (side * place for place, _ in self.atoms if side * place > side * last)
        return side * max(beyond, default=np.inf)

    @cached_property
    def coarsest(self) -> float:
        """The step to which the typical row in a heap was rounded, or 0 if they are few."""
        if self.heaps is None or self.mass is None:
            return 0.0
        places, steps = self.heaps[:, self.heaps[1].argsort()]
        upto = np.cumsum(self.mass[np.searchsorted(self.values, places)]) / self.mass.sum()
        return float(steps[np.searchsorted(upto, upto[-1] / 2)]) if upto[-1:].sum() > 0.05 else 0.0

    def last_step(self, side: int) -> float:
        """Return the step of the rounding, or of any heaps, at one end."""
        if self.heaps is None:
            return self.step
        places, steps = self.heaps
        return steps[np.abs(places - self.values[0 if side < 0 else -1]) < 1.1 * steps].max(
            initial=self.step
        )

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

    def end(self, side: int) -> tuple[float, float, float]:
        """Describe the lower end, for a `side` of -1, or the upper, for 1.

        Return where the values would stop if they stop abruptly, a power, and its standard error.
        The share of the rows within d of the end grows as d to that power: 1 at a hard edge, less
        at a pole, and more in a smooth tail.
        """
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
            return last + side * self._overhang(side), power, error
        return self.rounded(last, side, (0.0, gap, 7 * gap)), power, error

    def tail(self, side: int, end: float) -> float:
        """Return the scale of a thin tail around the last row, or 0 if the `end` there is sure.

        About one new row in n falls beyond the last. Only a point mass, zero, a round number or
        many rows at the last step of a rounding show that none can.
        """
        last = self.values[0 if side < 0 else -1]
        shares = np.minimum(np.array([10, self.nobs**0.5]) / self.nobs, 0.5)
        inner = self.at_shares(0.5 + side * (0.5 - shares))
        crowded = abs(inner[0] - last) < self.step
        natural = np.isfinite(end) and (end % (100 * self._unit) == 0 or end == self.bound(side))
        sure = natural or (np.isfinite(end) and (crowded or self.roundness(side, end) > 3))
        return 0.0 if sure else max(abs(inner[1] - last), self.step)

    def is_flat(self, side: int) -> bool:
        """Return whether the last step of a rounding has many rows, and nearly the next one's."""
        assert self.mass is not None
        (first, second), (a, b) = self.mass[::-side][:2], self.values[::-side][:2]
        many = first / self.mass.sum() * self.nobs > 20
        return bool(many and 0.7 < first / second < 1.5 and abs(a - b) < 1.5 * self.step)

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
        if abs(self.bound(side) - last) <= max(most, usual):
            return self.bound(side)
        unit = self._unit
        nearest = side * np.ceil((side * last + least) / unit - 1e-12) * unit
        # Dates count from about the first, which is no round number for that.
        near = abs(nearest - last) <= most and (abs(nearest - last) > usual / 100 or self.step)
        return float(nearest + 0.0 if near else last + side * usual)
