"""Information criteria and cross-validation scores."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.base import Smoother

CRITERIA = ("aicc", "aic", "bic", "gcv", "cv")


@dataclass(frozen=True)
class Criteria:
    """The totals of a fit from which every criterion follows.

    Attributes
    ----------
    nobs : int
        The number of rows.
    trace : float
        tr L.
    loss : float
        The weighted sum of squared residuals, or the deviance.
    llf : float
        The log-likelihood.
    press : callable
        Returns the loss of the leave-one-out predictions.
    """

    nobs: int
    trace: float
    loss: float
    llf: float
    press: Callable[[], float]

    def value(self, name: str, inflation: float = 1.0) -> float:
        """Return a criterion, with each degree of freedom counted `inflation` times."""
        n, k = self.nobs, self.trace * inflation
        if name == "cv":
            return self.press() / n
        if name == "gcv":
            return n * self.loss / (n - k) ** 2 if k < n else math.inf
        if name == "aicc":
            # Rounding must not decide whether a global polynomial leaves two degrees of freedom.
            return -2 * self.llf + 2 * n * (k + 1) / (n - k - 2) if k < n - 2 - 1e-6 else math.inf
        return -2 * self.llf + k * (2 if name == "aic" else math.log(n))


def on_deviance_scale(name: str, value: float, nobs: int) -> float:
    """Return a criterion in the units of -2 log-likelihood, where differences are comparable."""
    score = nobs * math.log(max(value, 1e-300)) if name in ("gcv", "cv") else value
    return math.inf if math.isnan(score) else score


def gaussian_llf(ssr: float, nobs: int, log_weight: float) -> float:
    """Return the Gaussian log-likelihood at σ² = ssr / n; `log_weight` is Σ log w."""
    if ssr == 0:
        return math.inf
    return -nobs / 2 * (math.log(2 * math.pi * ssr / nobs) + 1) + log_weight / 2


def press(smoother: Smoother, y: Array, squares: Array, hat: Array) -> float:
    """Return the sum of the weighted squared residuals, `squares`, over (1 - L_ii)²."""
    # Where a row all but fits itself the shortcut is 0/0, so delete it in earnest.
    alone = hat > 1 - 1e-4
    total = float((squares / np.where(alone, np.inf, 1 - hat) ** 2).sum())
    if alone.any():
        rows = np.flatnonzero(alone)
        errors = y[rows] - smoother.leave_one_out(y, rows)
        total += float((errors**2 / smoother.unit_variance[rows]).sum())
    return total
