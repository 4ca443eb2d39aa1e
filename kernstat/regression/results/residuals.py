"""Dunn and Smyth's randomised quantile residuals."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from kernstat.common.arrays import Array
from kernstat.inference.family import Response


def quantile_residuals(
    response: Response, y: Array, mean: Array, weights: Array | float, scale: float
) -> Array:
    """Return the normal quantile of each row's place in its fitted distribution.

    Counts and proportions are numbers of events over their weight, and are spread at random over
    the jump of the distribution function. `scale` is the dispersion of the other families.
    """
    scale = max(scale, 1e-300) if np.isfinite(scale) else 1.0
    if response.name == "Gaussian":
        return (y - mean) * np.sqrt(weights / scale)
    law = _distribution(response, np.maximum(mean, 1e-100), weights, scale)
    if response.known_scale:
        events = np.rint(y * weights)
        jump, share = law.pmf(events), np.random.default_rng(0).uniform(size=len(y))
        below, above = law.cdf(events - 1) + share * jump, law.sf(events) + (1 - share) * jump
    else:
        below, above = law.cdf(y), law.sf(y)
    # The smaller tail keeps its digits.
    size = special.ndtri(np.maximum(np.minimum(below, above), 1e-300))
    return np.where(below < above, size, -size)


def _distribution(response: Response, mean: Array, weights: Array | float, scale: float) -> Any:
    from scipy import stats

    if response.name == "Binomial":
        return stats.binom(np.maximum(np.rint(weights), 1), np.minimum(mean, 1))
    if response.name == "Poisson":
        return stats.poisson(mean * weights)
    if response.name == "NegativeBinomial":
        alpha = max(response.family.alpha, 1e-8)
        return stats.nbinom(weights / alpha, 1 / (1 + alpha * mean))
    shape = weights / scale
    if response.name == "Gamma":
        return stats.gamma(shape, scale=mean / shape)
    return stats.invgauss(mean / shape, scale=shape)
