"""The parameter of a family's shape, such as the negative binomial's α, and its estimate.

Each cost is minus the log-likelihood about some means, with Cox and Reid's adjustment for their
`trace` degrees of freedom, which are spread evenly over the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from kernstat.common.arrays import Array
from kernstat.inference import tweedie

Cost = Callable[[float], float]


def alpha_cost(y: Array, mean: Array, weights: Array, trace: float = 0) -> Cost:
    """Return the cost of the negative binomial's α."""
    values, index = np.unique(y, return_inverse=True)
    counts = np.bincount(index, weights)

    def cost(alpha: float) -> float:
        size, log, logs = 1 / alpha, np.log(alpha), np.log1p(alpha * mean)
        gammas = counts @ (special.gammaln(values + size) - special.gammaln(size) + values * log)
        return float(weights @ ((y + size) * logs) - gammas - trace * logs.mean() / 2)

    return cost


def _power_cost(y: Array, mean: Array, weights: Array, trace: float) -> Cost:
    """Return the cost of Tweedie's power, with the dispersion profiled out."""
    some, logs = y > 0, np.log(np.maximum(mean, 1e-300))
    amounts, own, at = y[some], weights[some], logs[some]
    # With few amounts above 0, the adjustment would outweigh their likelihood.
    trace = min(trace, len(amounts) / 2)

    def cost(p: float) -> float:
        saturated = own @ amounts ** (2 - p) / ((p - 1) * (2 - p))
        fitted = weights @ np.exp((2 - p) * logs) / (2 - p)
        fitted += own @ (amounts * np.exp((1 - p) * at)) / (p - 1)
        deviance = 2 * float(max(fitted - saturated, 1e-14 * saturated))
        return tweedie.best_scale(y, weights, p, deviance, trace)[1] - trace * p * at.mean() / 2

    return cost


def _precision_cost(y: Array, mean: Array, weights: Array, trace: float) -> Cost:
    """Return the cost of the beta's precision."""
    weights, mean = weights / weights.mean(), mean.clip(1e-15, 1 - 1e-15)
    logs = weights @ (mean * np.log(y) + (1 - mean) * np.log1p(-y))

    def cost(size: float) -> float:
        gammas = weights @ (special.gammaln(size * mean) + special.gammaln(size * (1 - mean)))
        return gammas - len(y) * special.gammaln(size) - size * logs + trace * np.log1p(size) / 2

    return cost


class Shape(NamedTuple):
    """A family's attribute, its name in a summary, a first guess, the limits of its log, a cost."""

    attribute: str
    label: str
    guess: float
    limits: tuple[float, float]
    cost: Callable[[Array, Array, Array, float], Cost]

    def estimate(self, y: Array, mean: Array, weights: Array, trace: float) -> float:
        """Return the value of greatest adjusted likelihood."""
        from scipy.optimize import minimize_scalar

        cost, options = self.cost(y, mean, weights, trace), {"xatol": 3e-4}
        found = minimize_scalar(lambda log: cost(np.exp(log)), bounds=self.limits, options=options)
        return float(np.exp(found.x))


SHAPES = {
    "NegativeBinomial": Shape("alpha", "Alpha", 0.5, (-12, 6), alpha_cost),
    "Tweedie": Shape("var_power", "Power", 1.5, (np.log(1.01), np.log(1.99)), _power_cost),
    "Beta": Shape("precision", "Precision", 10.0, (-5, 20), _precision_cost),
}
