"""The named selectors of the plain density.

Every selector works with the Gaussian kernel, and the result is converted to the model's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, effective_count
from kernstat.common.rounding import grid_step
from kernstat.density.plain import Density, shares_of
from kernstat.density.sample import Tally
from kernstat.exceptions import SelectionWarning, warn
from kernstat.smoothers.kernels import Kernel, amse_bandwidth, get_kernel
from kernstat.smoothers.order import sort_rows
from kernstat.smoothers.partition import Partition

SELECTORS = ("plugin", "rot", "cv")
GAUSSIAN = get_kernel("gaussian")
# Selectors look no lower than this fraction of the rule of thumb.
NARROWEST = 1 / 100
MAX_BINS = 1 << 20


def select_bandwidth(tally: Tally, kernel: Kernel, selector: str) -> Array:
    """Return the bandwidth that one of `SELECTORS` chooses for one variable."""
    tally = tally.scaled(_heap_discount(tally.ties))
    scale, step = _scale(tally), _step(tally)
    h = normal_reference(tally.nobs, 1)
    if selector == "plugin":
        h = sheather_jones(tally, scale)
    elif selector == "cv":
        h = least_squares_cv(tally, scale, step)
    return _converted(np.array([h * scale]), np.array([step]), kernel)


def select_bandwidths(density: Density, selector: str) -> Array:
    """Return the bandwidth of each of several columns, by "rot" or "cv"."""
    counted = (np.unique(x, return_inverse=True, return_counts=True) for x in density.x.T)
    shares = density.shares * np.min([_heap_discount(n)[own] for _, own, n in counted], axis=0)
    margins = [Tally.of(x, shares) for x in density.x.T]
    nobs, count = effective_count(shares), len(margins)
    widths = np.array([_scale(margin) for margin in margins]) * normal_reference(nobs, count)
    steps = np.array([_step(margin) for margin in margins])
    if selector == "cv":
        pilot = replace(density, weights=shares, kernel=GAUSSIAN, bandwidth=widths)
        widths = likelihood_cv(pilot, steps / 2)
    return _converted(widths, steps, density.kernel)


def _converted(widths: Array, steps: Array, kernel: Kernel) -> Array:
    """Return a Gaussian's bandwidths as those of another kernel."""
    convert = amse_bandwidth(kernel, 0, 1.0, 1.0) / amse_bandwidth(GAUSSIAN, 0, 1.0, 1.0)
    # Any narrower, and the estimate would show the rounding of the data as a comb.
    return np.maximum(widths, steps / 2) * convert


def _scale(tally: Tally) -> float:
    """Return the lesser of the standard deviation and that of a normal with the quartiles."""
    values, mass = tally.values, shares_of(tally.mass, len(tally.values))
    low, high = np.interp([0.25, 0.75], np.cumsum(mass) - mass / 2, values)
    return min(math.sqrt(mass @ (values - mass @ values) ** 2), (high - low) / 1.349)


def _step(tally: Tally) -> float:
    """Return the unit to which the values were rounded, or 0 if most rows are not tied."""
    tied = not tally.stretch and 2 * len(tally.values) <= tally.rows.sum()
    return grid_step(tally.values) if tied else 0.0


@dataclass(frozen=True, eq=False)
class Pairs:
    """The distances between all pairs of rows, binned, in units of the variable's scale."""

    distance: Array
    mass: Array

    @classmethod
    def of(cls, tally: Tally, scale: float, narrowest: float, widest: float) -> Pairs:
        """Bin finely enough for Gaussians with standard deviations in a range."""
        from scipy.fft import irfft, next_fast_len, rfft

        values, weights, *_ = tally.spread(8)
        # Closing the gaps that no kernel spans keeps outliers from using up the bins.
        mass, gaps = (
            shares_of(weights, len(values)),
            np.minimum(np.diff(values) / scale, 10 * widest),
        )
        width = max(narrowest / 4, gaps.sum() / MAX_BINS)
        fraction, left = np.modf(np.r_[0, np.cumsum(gaps)] / width)
        shares = np.r_[mass * (1 - fraction), mass * fraction]
        bins = np.bincount(np.r_[left, left + 1].astype(np.intp), shares)
        size = next_fast_len(2 * len(bins), real=True)
        mass = irfft(np.abs(rfft(bins, size)) ** 2, size)[: len(bins)]
        mass[1:] *= 2
        return cls(np.arange(len(mass)) * width, mass)

    def psi(self, order: int, h: float) -> float:
        """Estimate ∫f⁽ʳ⁾f, for an even order r, by a Gaussian of standard deviation `h`."""
        near = np.searchsorted(self.distance, 10 * h)
        u = self.distance[:near] / h
        derivative = hermeval(u, [0] * order + [1]) * GAUSSIAN(u)
        return float(self.mass[:near] @ derivative) / h ** (order + 1)


def sheather_jones(tally: Tally, scale: float) -> float:
    """Return Sheather and Jones' solve-the-equation bandwidth over the scale: the widest root."""
    from scipy.optimize import brentq

    rule = normal_reference(nobs := tally.nobs, 1)
    a, b = 1.24 * nobs ** (-1 / 7), 1.23 * nobs ** (-1 / 9)
    pairs = Pairs.of(tally, scale, rule * NARROWEST, 3 * b)
    pilot = 1.357 * (pairs.psi(4, a) / -pairs.psi(6, b)) ** (1 / 7)

    def excess(h: float) -> float:
        curvature = pairs.psi(4, pilot * h ** (5 / 7))
        return h - (GAUSSIAN.roughness / (nobs * curvature)) ** 0.2

    grid = np.geomspace(3 * rule, rule * NARROWEST, 30)
    root = next((j for j, h in enumerate(grid) if excess(h) < 0), -1)
    return brentq(excess, grid[root], grid[root - 1], xtol=1e-14) if root > 0 else grid[root]


def least_squares_cv(tally: Tally, scale: float, step: float) -> float:
    """Return the bandwidth, over the scale, with the lowest estimated integrated squared error."""
    rule = normal_reference(nobs := tally.nobs, 1)
    pairs = Pairs.of(tally, scale, rule * NARROWEST, 2 * max(2 * rule, step / scale))
    # Below the rounding step or the bins' width, ties make the criterion fall without bound.
    least = max(rule * NARROWEST, step / scale, 4 * pairs.distance[1])
    grid = np.geomspace(least, max(2 * rule, least), 400)

    def criterion(h: float) -> float:
        others = (nobs * pairs.psi(0, h) - GAUSSIAN.peak / h) / max(nobs - 1, 1)
        return pairs.psi(0, math.sqrt(2) * h) - 2 * others

    best = np.argmin([criterion(h) for h in grid])
    if best == 0:
        warn(
            "cv is lowest at the smallest bandwidth allowed, as it often is when values are "
            "repeated. Use bandwidth='plugin', or set it yourself.",
            SelectionWarning,
        )
    return grid[best]


def likelihood_cv(pilot: Density, least: Array) -> Array:
    """Return the bandwidths, of at least `least`, with the highest leave-one-out likelihood.

    The search starts from the bandwidths of `pilot`. Large data are searched on a sample, and the
    result shrunk at the optimal rate.
    """
    from scipy.optimize import minimize

    # A row's own copies would make the narrowest window look best.
    x, shares = distinct_rows(pilot.x, pilot.shares)
    some = search_rows(x, shares)
    pilot, sample = (
        replace(pilot, x=x, weights=shares),
        replace(pilot, x=x[some], weights=shares[some]),
    )
    count, nobs = len(least), effective_count(sample.shares)
    shrink = normal_reference(effective_count(pilot.shares), count) / normal_reference(nobs, count)
    start = np.maximum(pilot.bandwidth / shrink, 2 * least)
    # One row's worth of density, spread widely, keeps an outlier from setting the bandwidth.
    background = 1 / (nobs * np.prod(10 * start[: pilot.dimension] / normal_reference(nobs, count)))

    def loss(logs: Array) -> float:
        density = replace(sample, bandwidth=start * np.exp(logs)).left_out()
        return -float(sample.shares @ np.log1p(density / background))

    bounds = [(math.log(max(low, NARROWEST)), -math.log(NARROWEST)) for low in least / start]
    simplex = np.vstack([np.zeros(count), -0.6 * np.eye(count)])
    options = {"initial_simplex": simplex, "xatol": 0.1, "fatol": 0.1 / nobs, "maxfev": 40 * count}
    found = minimize(loss, simplex[0], method="Nelder-Mead", bounds=bounds, options=options)
    return start * np.exp(found.x) * shrink


def distinct_rows(x: Array, shares: Array) -> tuple[Array, Array]:
    """Return each distinct row once, with the shares of all its copies."""
    ties = Partition.ties(x.T)
    return x[ties.firsts], ties.total(shares)


def search_rows(x: Array, shares: Array) -> Array:
    """Return the rows on which to cross-validate, the same ones in whatever order they came."""
    rows = sort_rows([*x.T, shares]).sort(np.arange(len(x)))
    if len(x) <= sizes.CV_ROWS:
        return rows
    drawn = np.random.default_rng(0).choice(rows, sizes.CV_ROWS, replace=False)
    # The extremes stay, so that no column is left constant.
    return np.union1d(drawn, [x.argmin(axis=0), x.argmax(axis=0)])


def normal_reference(nobs: float, count: int) -> float:
    """Return the best bandwidth for `count` independent standard normal variables."""
    return (4 / ((count + 2) * nobs)) ** (1 / (count + 4))


def _heap_discount(counts: Array) -> Array:
    """Return a factor on each value's weight that cuts point masses down to their surroundings.

    A point mass has no density, and would drive any bandwidth to 0.
    """
    beside = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    return np.minimum(tuning.HEAP * beside / counts, 1)
