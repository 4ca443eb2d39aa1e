"""Tweedie's distribution at a power p between 1 and 2: a Poisson number of gamma amounts.

With a mean μ and a dispersion φ there are μ^(2-p) / (φ(2-p)) of them on average, each of shape
(2-p) / (p-1).
"""

from __future__ import annotations

import numpy as np
from scipy import special

from kernstat.common.arrays import Array


def _log_series(log_events: Array, power: float) -> Array:
    """Return log(y f(y)) where the mean is y, by the series of Dunn and Smyth (2005)."""
    # The terms lose their digits past a million events, where the distribution is normal.
    logs, shape = np.minimum(log_events, 14)[:, None], (2 - power) / (power - 1)
    events = np.exp(logs)
    # The terms form a bell, so a sum at steps below its standard deviation is exact to rounding.
    step = np.maximum(np.floor(0.7 * np.sqrt(events * (power - 1))), 1)
    j = np.maximum(np.rint(events) - 24 * step, 1) + step * np.arange(49)
    terms = j * (logs + shape * (logs + np.log(shape))) - events * (1 + shape)
    terms -= special.gammaln(j + 1) + special.gammaln(j * shape)
    top = terms.max(axis=1)
    total = (np.exp(terms - top[:, None]) * step).sum(axis=1)
    return top + np.log(total) + (log_events - logs[:, 0]) / 2


def _log_events(y: Array, weights: Array, power: float) -> Array:
    """Return the log of the mean number of amounts, at a mean of y and a dispersion of 1."""
    return (2 - power) * np.log(y) + np.log(weights / (2 - power))


def saturated_loglike(y: Array, weights: Array, power: float, scale: float) -> Array:
    """Return each row's log-likelihood at a mean of y; past a power of 2, by the saddlepoint."""
    found, rows = np.zeros(len(y)), np.flatnonzero(y > 0)
    if power > 2:
        return -np.log(2 * np.pi * scale * y**power / weights) / 2
    for part in np.array_split(rows, len(rows) // 2048 + 1):
        logs = _log_events(y[part], weights[part] / scale, power)
        found[part] = _log_series(logs, power) - np.log(y[part])
    return found


def best_scale(
    y: Array, weights: Array, power: float, deviance: float, trace: float = 0.0
) -> tuple[float, float]:
    """Return the dispersion of greatest likelihood, and minus that log-likelihood less Σ log y.

    The likelihood is adjusted for `trace` degrees of freedom in the mean.
    """
    from scipy.interpolate import CubicSpline
    from scipy.optimize import minimize_scalar

    logs = _log_events(y[y > 0], weights[y > 0], power)
    # The series is smooth in one number of each row, so it is tabulated, and summed over bins.
    bins = ((logs - logs.min()) * (512 / (np.ptp(logs) + 1e-9))).astype(np.intp)
    counts = np.bincount(bins)
    logs, counts = np.bincount(bins, logs)[counts > 0] / counts[counts > 0], counts[counts > 0]
    # The saddlepoint's estimate is too large where there are zeros.
    low, high = np.log(deviance / counts.sum() + 1e-300) + np.array([-5, 1.5])
    grid = np.linspace(logs[0] - high, logs[-1] - low, 128)
    series = CubicSpline(grid, _log_series(grid, power))

    def cost(log: float) -> float:
        return (deviance / np.exp(log) - trace * log) / 2 - counts @ series(logs - log)

    found = minimize_scalar(cost, bounds=(low, high), options={"xatol": 1e-4})
    return float(np.exp(found.x)), float(found.fun)


def tails(y: Array, mean: Array, scale: Array | float, power: float, share: Array) -> Array:
    """Return the chances below and above y. Of the chance of a 0, a `share` counts as below it."""
    from statsmodels.genmod.families import Tweedie

    # Where the skew is slight, the deviance residual is normal once its mean is taken off.
    skew = power * np.sqrt(scale * mean ** (power - 2))
    with np.errstate(divide="ignore", invalid="ignore"):
        z = Tweedie(var_power=power).resid_dev(y, mean) / np.sqrt(scale) + skew / 6
    found, power = special.ndtr([z, -z]), float(np.clip(power, 1.001, 1.999))
    events, shape = mean ** (2 - power) / (scale * (2 - power)), (2 - power) / (power - 1)
    few = np.flatnonzero((skew > 0.25) | (y == 0))
    events, size = events[few], (y / mean * events * shape)[few]
    chance, below = np.exp(-events), np.where(y > 0, 1, share)[few]
    found[:, few] = chance * np.array([below, 1 - below])
    step = np.maximum(np.floor(0.35 * np.sqrt(events)), 1)
    for j in (np.maximum(np.rint(events) - 28 * step, 1) + k * step for k in range(64)):
        chance = step * np.exp(special.xlogy(j, events) - events - special.gammaln(j + 1))
        found[0, few] += chance * special.gammainc(j * shape, size)
        found[1, few] += chance * special.gammaincc(j * shape, size)
    found[1, y == 0] = 1 - found[0, y == 0]
    return found


def quantile(q: float, mean: Array, variance: Array, power: float) -> Array:
    """Return a quantile, with the amounts above 0 taken as gamma of the same mean and variance."""
    some = -np.expm1(-(mean**2) / (variance * max(2 - power, 1e-9))) + 1e-300
    # The squared coefficient of variation of the amounts above 0.
    spread = np.maximum(some * variance / mean**2 + some - 1, 1e-12)
    level = np.maximum(1 - (1 - q) / some, 0)
    return special.gammaincinv(1 / spread, level) * spread * mean / some
