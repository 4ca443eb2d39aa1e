"""How much the rows at one place share, beyond the curve."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.smoothers.base import Smoother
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

    def inflation(
        self, places: Partition, weights: Array | None, rows: Array | None = None
    ) -> Array:
        """Return, for each row, what multiplies the variance of the mean at its place."""
        share = self.correlation
        return places.repeat((1 - share) * self.copies + share * _sizes(places, weights, rows))


def _sizes(places: Partition, weights: Array | None, rows: Array | None) -> Array:
    if rows is not None:
        return places.total(rows)
    if weights is None:
        return places.counts
    return places.total(np.sqrt(weights)) ** 2 / places.mass(weights)


def has_ties(smoother: Smoother) -> bool:
    """Return whether enough rows repeat a place to show, and to matter, what they share."""
    count = len(smoother.places.starts)
    return smoother.nobs - count >= 5 + count / 50


def has_few_values(smoother: Smoother) -> bool:
    """Return whether the means at the places are the curve itself, and share nothing beyond it."""
    firsts = smoother.places.firsts
    if len(np.unique(smoother.points.x[firsts[:: len(firsts) // 500 + 1], 0])) > tuning.FEW_VALUES:
        return False
    x = smoother.points.x[firsts]
    values = max(len(np.unique(column)) for column in x.T)
    return values <= tuning.FEWEST_VALUES or values <= min(
        tuning.FEW_VALUES, smoother.nobs / len(x) / 2
    )


def count_copies(smoother: Smoother, y: Array) -> float:
    """Return how often the typical row is repeated whole, as in a bootstrap sample; often 1.

    A rounded response repeats by chance too, about as often between neighbouring places.
    """
    if not has_ties(smoother):
        return 1.0
    places = smoother.places
    counts = places.counts
    # A place with a large share of the rows would decide alone, and is slow to search.
    chosen = np.flatnonzero(counts <= max(smoother.nobs / 8, 8))
    chosen = chosen[chosen // 2 % (smoother.nobs // sizes.LARGE_ROWS + 1) == 0]
    if len(chosen) < 8:
        return 1.0
    place = places.repeat(np.searchsorted(chosen, np.arange(len(counts))) * 1.0)
    kept = places.repeat(np.isin(np.arange(len(counts)), chosen))
    place, y, counts = place[kept], y[kept], counts[chosen]

    def matches(key: Array) -> Array:
        same = Partition.ties([key, y])
        return np.bincount(key[same.firsts].astype(int), same.counts * (same.counts - 1.0))

    own, couple = matches(place), np.arange(len(counts)) // 2
    across = matches(place // 2) - np.bincount(couple, own)
    pairs = np.bincount(couple, counts) ** 2 - np.bincount(couple, counts**2)
    expected = across.sum() / max(pairs.sum(), 1) * (counts - 1)
    weights = np.minimum(counts, max(len(y) / 50, 4)) * (expected < 2)
    if np.count_nonzero(weights) < 8 or counts[weights > 0].sum() < len(y) / 2:
        return 1.0
    extra = np.minimum(own / counts - expected, 9)
    mean = np.average(extra, weights=weights)
    error = np.linalg.norm(weights * (extra - mean)) / weights.sum()
    # The chance of a match may well be twice as high within a place as across two.
    clear = mean - 1.5 * np.average(expected, weights=weights) > max(0.25, 3 * error)
    return 1 + float(mean) if clear else 1.0


def variance_components(
    smoother: Smoother, y: Array, variance: Array, copies: float, rows: Array | None = None
) -> Components:
    """Split the `variance` of each row of weight 1, where places clearly vary more than their rows.

    The rows' distances from their mean show what is not shared. Each mean's distance from a
    polynomial through its neighbours shows the rest, whatever the curve. Stand-ins give the
    `rows` that each stands for.
    """
    places, w = smoother.places, smoother.weights
    if not has_ties(smoother) or has_few_values(smoother) or not variance.max() > 0:
        return Components(copies=copies)
    # Where the response is constant, its rounding must not count as a spread.
    variance = np.maximum(variance, 1e-4 * variance.mean())
    # A heap, such as the rows at 0, may vary in a way of its own, and must not speak for the rest.
    usual = places.counts <= 20 * places.counts.mean()
    means, repeats = places.mean(y, w), (places.counts - 1)[usual].sum()
    if repeats < 5 + len(usual) / 50:
        return Components(copies=copies)
    within = places.total(smoother.weighted((y - places.repeat(means)) ** 2) / variance)[
        usual
    ].sum()
    # Where all the rows of a place are copies, the variance is taken as it was given.
    df = np.maximum(places.counts[usual] - copies, 0).sum()
    own = within / df if df > 0.2 * repeats else 1.0
    unit = variance[places.firsts] / places.mass(w)
    parts = [unit * own * np.minimum(copies, places.counts), unit * _sizes(places, w, rows)]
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


def _off_neighbours(smoother: Smoother, means: Array, v: list[Array]) -> tuple[Array, Array]:
    """Return the squared residuals of a very narrow fit, and their variance under each `v`."""
    single = smoother.at_places()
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
