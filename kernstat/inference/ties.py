"""How much the rows at one place share, beyond the curve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points, hashed_rows
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import Fit, Within
from kernstat.smoothers.kernels import KERNELS
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.windows import Nearest


class Components(NamedTuple):
    """The parts of a row's variance, as multiples of a first estimate of it.

    Attributes
    ----------
    own, shared : float
        What varies between the rows of a place, and what they have in common.
    copies : float
        How many times the typical row occurs.
    """

    own: float = 1.0
    shared: float = 0.0
    copies: float = 1.0

    @property
    def correlation(self) -> float:
        """The correlation of two different rows at one place."""
        return self.shared / (self.own + self.shared)

    def text(self, names: Sequence[str]) -> str:
        """Say what the rows share that have the same values of some predictors."""
        found = [f"their correlation is {self.correlation:.2g}"] if self.shared else []
        found += [f"a row occurs {self.copies:.2g} times on average"] if self.copies > 1 else []
        return (
            f"Rows with the same {' and '.join(names)} share more than the curve "
            f"({' and '.join(found)}), so the fit does not follow each value, and the intervals "
            "allow for it."
        )

    def inflation(self, sizes: Array) -> Array:
        """Return what multiplies the variance of the mean at places of some `place_sizes`."""
        return (1 - self.correlation) * self.copies + self.correlation * sizes


def place_sizes(fit: Fit, places: Partition) -> Array:
    """Return the effective number of rows at each place."""
    if fit.within is not None:
        return fit.within.sizes[places.firsts]
    if (weights := fit.base.weights) is None:
        return places.counts
    return places.total(np.sqrt(weights)) ** 2 / places.mass(weights)


def has_ties(smoother: Smoother, within: Within | None = None) -> bool:
    """Return whether enough rows repeat a place to show, and to matter, what they share."""
    if within is None:
        nobs, count = smoother.nobs, len(smoother.places)
    else:
        nobs, count = round(within.counts.sum()), round(np.sum(within.counts / within.sizes))
    return bool(nobs - count >= 5 + count / 50)


def has_few_values(fit: Fit) -> bool:
    """Return whether the means at the places are the curve itself, and share nothing beyond it."""
    smoother = fit.base
    firsts = smoother.places.firsts
    if len(np.unique(smoother.points.x[firsts[:: len(firsts) // 500 + 1], 0])) > tuning.FEW_VALUES:
        return False
    x = smoother.points.x[firsts]
    values = max(len(np.unique(column)) for column in x.T)
    return values <= tuning.FEWEST_VALUES or values <= min(tuning.FEW_VALUES, fit.nobs / len(x) / 2)


class Distinct(NamedTuple):
    """A random `share` of the distinct rows, and how often each occurs. Those of rows add."""

    points: Points
    y: Array
    counts: Array
    share: float

    @classmethod
    def of(cls, points: Points, y: Array, counts: Array | None = None) -> Distinct:
        """Draw rows by a hash of their values, so that the copies of a row come together."""
        bits = hashed_rows([*points.x.T, *points.codes.T, y])
        drawn = np.unique(bits)[: sizes.LARGE_ROWS]
        rows = np.flatnonzero(bits <= drawn[-1])
        index, firsts = np.searchsorted(drawn, bits[rows]), np.empty(len(drawn), dtype=np.intp)
        firsts[index] = rows
        share = 1.0 if len(drawn) < sizes.LARGE_ROWS else float(drawn[-1]) / 2.0**64
        own = Points(points.x[firsts], points.codes[firsts], np.empty((len(firsts), 0)))
        return cls(
            own,
            y[firsts],
            np.bincount(index, None if counts is None else counts[rows]) * 1.0,
            share,
        )

    def __add__(self, other: Distinct) -> Distinct:  # type: ignore[override]
        points = Points.joined([self.points, other.points])
        return Distinct.of(points, np.r_[self.y, other.y], np.r_[self.counts, other.counts])

    @property
    def _places(self) -> Partition:
        return Partition.ties([*self.points.codes.T, *self.points.x.T])

    def per_place(self) -> float:
        """Return how many rows there are at the place of a typical row, outside any heap."""
        total, squares = map(self._places.total, (self.counts, self.counts**2))
        usual = total <= 20 * total.mean()
        return float(
            (squares + (total**2 - squares) / self.share)[usual].sum() / total[usual].sum()
        )

    def copies(self) -> float:
        """Return how often the typical row is repeated whole, as in a bootstrap sample; often 1.

        A rounded response repeats by chance too, about as often between neighbouring places.
        """
        places = self._places
        counts, place = places.total(self.counts), places.repeat(np.arange(len(places)))
        drawn_together = places.total(self.counts * (self.counts - 1)) / counts
        # Few places show the rows that were not drawn, so neighbours pool them.
        seen, run = counts - 1 - drawn_together, np.arange(len(places)) // 64
        unseen = np.bincount(run, seen * counts) / np.bincount(run, counts) * (1 / self.share - 1)
        # A place with a large share of the rows would decide alone.
        usual, couple = counts <= max(counts.sum() / 8, 8), np.arange(len(counts)) // 2

        def matches(key: Array) -> Array:
            same = Partition.ties([key * 1.0, self.y])
            return np.bincount(key[same.firsts], same.total(self.counts) ** 2)

        own, whole = matches(place), np.bincount(couple, ~usual) == 0
        across = matches(place // 2) - np.bincount(couple, own)
        pairs = np.bincount(couple, counts) ** 2 - np.bincount(couple, counts**2)
        expected = across[whole].sum() / max(pairs[whole].sum(), 1) * (counts - 1 + unseen[run])
        weights = np.minimum(counts, max(counts[usual].sum() / 50, 4)) * (usual & (expected < 2))
        if np.count_nonzero(weights) < 8 or counts[weights > 0].sum() < counts[usual].sum() / 2:
            return 1.0
        found = drawn_together + (own / counts - 1 - drawn_together) / self.share
        extra = np.minimum(found - expected, 9)
        mean = np.average(extra, weights=weights)
        error = np.linalg.norm(weights * (extra - mean)) / weights.sum()
        # The chance of a match may well be twice as high within a place as across two.
        clear = mean - 1.5 * np.average(expected, weights=weights) > max(0.25, 3 * error)
        return 1 + float(mean) if clear else 1.0


def variance_components(fit: Fit, variance: Array, copies: float) -> Components:
    """Split the `variance` of each row of weight 1, where places clearly vary more than their rows.

    The rows' distances from their mean show what is not shared. Each mean's distance from a
    polynomial through its neighbours shows the rest, whatever the curve.
    """
    smoother, y = fit.base, fit.y
    places, w = smoother.places, smoother.weights
    if not has_ties(smoother, fit.within) or has_few_values(fit) or not variance.max() > 0:
        return Components(copies=copies)
    # Where the response is constant, its rounding must not count as a spread.
    variance = np.maximum(variance, 1e-4 * variance.mean())
    # A heap, such as the rows at 0, may vary in a way of its own, and must not speak for the rest.
    counts = places.mass(fit.counts)
    usual = counts <= 20 * counts.mean()
    means, repeats = places.mean(y, w), (counts - 1)[usual].sum()
    if repeats < 5 + len(usual) / 50:
        return Components(copies=copies)
    squares = smoother.weighted((y - places.repeat(means)) ** 2)
    squares = squares if fit.within is None else squares + fit.within.squares
    # Where all the rows of a place are copies, the variance is taken as it was given.
    df = np.maximum(counts[usual] - copies, 0).sum()
    own = places.total(squares / variance)[usual].sum() / df if df > 0.2 * repeats else 1.0
    unit = variance[places.firsts] / places.mass(w)
    parts = [unit * own * np.minimum(copies, counts), unit * place_sizes(fit, places)]
    squares, units = _off_neighbours(smoother, means, parts)
    error = (5 / max(len(squares), 1) + 2 / repeats) ** 0.5

    def excess(shared: Array) -> Array:
        # A few real steps must not pass for offsets at every place.
        ratios = squares / (units[0] + shared[:, None] * units[1] + 1e-300)
        return np.minimum(ratios, 7).mean(axis=1) - 0.985

    found = float(excess(np.zeros(1))[0]) if len(squares) >= 8 else 0.0
    if not found > 2 * error:
        return Components(copies=copies)
    # What chance could explain is taken off, and less of it as the evidence grows.
    trials, chance = np.geomspace(1e3, 1e-7, 400), max(3 * error - found, 0.0)
    return Components(own, float(np.exp(np.interp(chance, excess(trials), np.log(trials)))), copies)


class Sharing(NamedTuple):
    """The places of one curve, their `place_sizes`, and what their rows share."""

    places: Partition
    sizes: Array
    parts: Components

    @classmethod
    def of(cls, fit: Fit, variance: Array, copies: float) -> Sharing:
        """Examine a lone smooth, given the `variance` of each row at a weight of 1."""
        places = fit.base.places
        return cls(places, place_sizes(fit, places), variance_components(fit, variance, copies))

    @property
    def level(self) -> float:
        """What multiplies the variances, since the fit has taken some of what is shared."""
        return float(np.clip(self.parts.own + self.parts.shared, 1.0, 1.5))

    @property
    def typical(self) -> float:
        """What multiplies the variance of the mean at a typical place."""
        return float(np.median(self.parts.inflation(self.sizes)))

    def df(self, independent: float) -> float:
        """Return the degrees of freedom of a variance, given those of independent rows."""
        copies, typical = self.parts.copies, self.typical
        # The variance function too rests on fewer independent rows.
        rows = copies + max(typical - copies, 0) * self.parts.correlation
        # Each place gives about 0.4 of a degree of freedom to the part that is shared.
        shared = max(1 - copies / typical, 0) ** 2 / (0.4 * len(self.places))
        return float(max(1 / (rows / independent + shared + 1e-300), 4))


def _off_neighbours(smoother: Smoother, means: Array, v: list[Array]) -> tuple[Array, Array]:
    """Return the squared residuals of a very narrow fit, and their variance under each `v`."""
    single = smoother.moved(smoother.points[smoother.places.firsts], None)
    points = single.points
    degree, cells = (3 if points.x.shape[1] == 1 else 2), points.groups().max() + 1
    terms = smoother.terms(degree)
    neighbours = terms + 2 if smoother.on_line else 2 * terms * cells
    window = Nearest(min(neighbours / len(points), 1.0), (0.0,) * points.codes.shape[1])
    narrow = single.but(window=window, kernel=KERNELS["uniform"], degree=degree, widened=False)
    some = np.arange(0, len(points), len(points) // sizes.COMPARED_PLACES + 1)
    (fitted,), norms, hat = narrow.evaluate(points[some], [means], v)
    units = np.array(v)[:, some] * (1 - 2 * hat) + norms
    kept = hat < 0.999
    return ((means[some] - fitted) ** 2)[kept], np.maximum(units[:, kept], 0)
