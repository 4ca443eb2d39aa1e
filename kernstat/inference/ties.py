"""How much the rows at one place share, beyond the curve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points, effective_count, hashed_rows
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import Fit, Within
from kernstat.smoothers.kernels import KERNELS
from kernstat.smoothers.order import distinct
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


def _heaps(counts: Array) -> Array:
    """Return which places are heaps, such as the rows at 0, which must not speak for the rest."""
    usual = np.ones(len(counts), dtype=bool)
    for _ in range(4):
        usual = counts <= tuning.HEAPED * counts[usual].mean()
    return ~usual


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
        drawn = distinct(np.sort(bits))[: sizes.LARGE_ROWS]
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
        usual = ~_heaps(total)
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


def variance_components(fit: Fit, variance: Array, copies: float, keen: bool = False) -> Components:
    """Split the `variance` of each row of weight 1, where places clearly vary more than their rows.

    The rows' distances from their mean show what is not shared. Each mean's distance from a
    polynomial through its neighbours shows the rest, whatever the curve. A `keen` estimate also
    takes weak, fine waves for offsets, which costs a test less than to miss offsets does.
    """
    smoother, y = fit.base, fit.y
    places, w = smoother.places, smoother.weights
    if not has_ties(smoother, fit.within) or has_few_values(fit) or not variance.max() > 0:
        return Components(copies=copies)
    # Where the response is constant, its rounding must not count as a spread.
    variance = np.maximum(variance, 1e-4 * variance.mean())
    counts, mass = places.mass(fit.counts), places.mass(w)
    usual = ~_heaps(counts)
    means, repeats = places.mean(y, w), (counts - 1)[usual].sum()
    if repeats < 5 + len(usual) / 50:
        return Components(copies=copies)
    squares = smoother.weighted((y - places.repeat(means)) ** 2)
    squares = squares if fit.within is None else squares + fit.within.squares
    # Where all the rows of a place are copies, the variance is taken as it was given.
    df = np.maximum(counts[usual] - copies, 0).sum()
    own = places.total(squares / variance)[usual].sum() / df if df > 0.2 * repeats else 1.0
    unit = places.mean(variance, w) / mass
    parts = [unit * own * np.minimum(copies, counts), unit * place_sizes(fit, places)]
    some = np.flatnonzero(usual)[:: len(usual) // sizes.COMPARED_PLACES + 1]

    def distances(weights: Array, wide: bool) -> _Distances:
        fitted, norms, hat = _among_neighbours(smoother, some, means, weights, parts, wide)
        units, kept = np.array(parts)[:, some] * (1 - 2 * hat) + norms, hat < 0.999
        squares = (means[some] - fitted)[kept] ** 2
        return _Distances(squares, np.maximum(units[:, kept], 0), weights[some][kept])

    narrow = distances(np.ones(len(mass)), False)
    wide = distances(np.minimum(mass, mass[usual].max()), True)
    # Where an event ends a row's exposure, the lightest means are wild, and the narrow fit sees
    # little else. So the wide one must find something.
    if len(narrow.squares) < 8 or not (most := wide.shared(2, repeats)):
        return Components(copies=copies)
    # The narrow fit's residuals are correlated, and tell less. The wide one's estimate serves
    # unless they are clearly smaller, for then it is the curve that it has missed.
    agrees = narrow.ratios(np.array([most]))[0] > np.exp(-4 * (3 / len(narrow.squares)) ** 0.5)
    shared = max(narrow.shared(5, repeats), most * (keen and agrees))
    return Components(own, shared, copies) if shared else Components(copies=copies)


class _Distances(NamedTuple):
    """The squared residuals of places, whose means are ``units[0] + b * units[1]``."""

    squares: Array
    units: Array
    weights: Array

    def ratios(self, b: Array) -> Array:
        """Return their mean ratio to that, in which a few real steps count little."""
        ratios = self.squares / (self.units[0] + b[:, None] * self.units[1] + 1e-300)
        return np.average(np.minimum(ratios, 7), axis=1, weights=self.weights) / 0.985

    def shared(self, noise: float, repeats: float) -> float:
        """Return b, or 0 if it is unclear. Each ratio adds `noise` to the variance of their sum."""
        error = (noise / effective_count(self.weights) + 2 / repeats) ** 0.5
        if not (found := self.ratios(np.zeros(1))[0] - 1) > 2 * error:
            return 0.0
        # What chance could explain is taken off, and less of it as the evidence grows.
        trials, chance = np.geomspace(1e3, 1e-7, 400), max(3 * error - found, 0.0)
        return float(np.exp(np.interp(1 + chance, self.ratios(trials), np.log(trials))))


class Sharing(NamedTuple):
    """The places of one curve: their `place_sizes`, what rows share, and each one's correlation."""

    places: Partition
    sizes: Array
    parts: Components
    correlations: Array
    points: Points

    @classmethod
    def of(cls, fit: Fit, variance: Array, copies: float) -> Sharing:
        """Examine a lone smooth, given the `variance` of each row at a weight of 1.

        A heap is taken as many independent places of the usual size, which share only as much more
        as its mean's distance from the curve of the others clearly shows.
        """
        places, w, parts = (
            fit.base.places,
            fit.base.weights,
            variance_components(fit, variance, copies, keen=True),
        )
        size, correlations = place_sizes(fit, places), np.full(len(places), parts.correlation)
        counts = places.mass(fit.counts)
        if parts.shared and (heaps := _heaps(counts)).any():
            correlations[heaps] *= np.minimum(
                np.average(size, weights=counts * ~heaps) / size[heaps], 1
            )
            unit, means = places.mean(variance, w) / places.mass(w), places.mean(fit.y, w)
            v = unit * (parts.own * copies + correlations * size * (parts.own + parts.shared))
            some = np.flatnonzero(heaps)
            fitted, (norms,), _ = _among_neighbours(fit.base, some, means, 1e-9 + ~heaps, [v], True)
            whole, off = (unit * size)[some], (means[some] - fitted) ** 2 - 4 * (norms + v[some])
            # Far from the others, the distance tells little.
            off = off.clip(0) / (1 + norms / (parts.shared * whole)) ** 2
            correlations[some] = np.fmin(correlations[some] + off / whole, parts.correlation)
        return cls(places, size, parts, correlations, fit.base.points[places.firsts])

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


def _among_neighbours(
    smoother: Smoother, some: Array, means: Array, weights: Array, v: list[Array], wide: bool
) -> tuple[Array, Array, Array]:
    """Return a fit to the means nearest some places, its variance under each `v`, and its hat.

    Unless it is `wide`, the means are as few as the polynomial allows.
    """
    single = smoother.moved(smoother.points[smoother.places.firsts], weights)
    points = single.points
    degree, cells = (3 if points.x.shape[1] == 1 else 2), points.groups().max() + 1
    terms = smoother.terms(degree)
    neighbours = terms + 2 if smoother.on_line else 2 * terms * cells
    neighbours = max(neighbours, wide * tuning.VARIANCE_NEIGHBOURS * len(points) ** 0.5)
    window = Nearest(min(neighbours / len(points), 1.0), (0.0,) * points.codes.shape[1])
    narrow = single.but(window=window, kernel=KERNELS["uniform"], degree=degree, widened=False)
    (fitted,), norms, leverage = narrow.evaluate(points[some], [means], v)
    return fitted, norms, leverage * weights[some]
