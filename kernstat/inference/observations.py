"""Limits that follow a family: for a new observation, and for a rate with few events."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from kernstat.common.arrays import Array


def family_quantile(family: str, q: float, mean: Array, variance: Array, weights: Array) -> Array:
    """Return a quantile of the response with this mean and variance.

    For counts and proportions, the response is a number of events over its weight. Variance beyond
    the family's own, from overdispersion or from the estimate of the mean, makes counts negative
    binomial, and proportions those of fewer trials.
    """
    variance = np.maximum(variance, 1e-300)
    if family == "Gaussian":
        return mean + special.ndtri(q) * np.sqrt(variance)
    mean = np.maximum(mean, 1e-100)
    if family in ("Gamma", "InverseGaussian"):
        return special.gammaincinv(mean**2 / variance, q) * variance / mean
    events, spread = mean * weights, variance * weights**2
    if family == "Binomial":
        mean = np.minimum(mean, 1 - 1e-15)
        trials = np.minimum(np.maximum(mean * (1 - mean) / variance, 1), weights)
        spread, most = mean * (1 - mean) / trials * weights**2, weights

        def cdf(k: Array, i: Array) -> Array:
            fewer = (k + 0.5) * trials[i] / weights[i] - 0.5
            return special.betainc(trials[i] - fewer, fewer + 1, 1 - mean[i])
    else:
        spread, most = np.maximum(spread, events * (1 + 1e-7)), np.full(len(mean), 1e15)

        def cdf(k: Array, i: Array) -> Array:
            chance = events[i] / spread[i]
            return special.betainc(events[i] * chance / (1 - chance), k + 1, chance)

    # Cantelli's inequality brackets the quantile.
    low = np.floor(np.maximum(events - np.sqrt(spread * (1 - q) / q) - 1, 0))
    high = np.floor(np.minimum(events + np.sqrt(spread * q / (1 - q)) + 1, most))
    return _first_reaching(q, cdf, low, high) / weights


def _first_reaching(
    q: float, cdf: Callable[[Array, Array], Array], low: Array, high: Array
) -> Array:
    while len(unsettled := np.flatnonzero(low < high)):
        middle = np.floor((low[unsettled] + high[unsettled]) / 2)
        reached = cdf(middle, unsettled) >= q
        high[unsettled[reached]] = middle[reached]
        low[unsettled[~reached]] = middle[~reached] + 1
    return high


def score_limits(
    value: Array, variance: Array, dispersion: Array, critical: Array | float
) -> tuple[Array, Array]:
    """Return Wilson's limits for a rate whose variance grows by `dispersion` for each unit."""
    shift = critical**2 * dispersion / 2
    half = np.hypot(critical * np.sqrt(variance), shift)
    return np.maximum(value + shift - half, 0), value + shift + half
