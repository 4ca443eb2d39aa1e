"""The smoothed check loss, scaled to each row's spread, and the solution of its equations."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.smoothers.knots.smoother import AdditiveSmoother, DivergenceError

MAX_STEPS = 200
# The scale of a logistic distribution whose standard deviation is 1.
_LOGISTIC = 3**0.5 / np.pi


def check(resid: Array, q: float) -> Array:
    """Return Koenker and Bassett's loss."""
    return resid * (q - (resid < 0))


@dataclass(frozen=True, eq=False)
class CheckLoss:
    """The check loss of a response that is blurred by a little logistic noise.

    Attributes
    ----------
    q : float
        The quantile.
    sparsity : ndarray
        One over the density of each row's response at its quantile.
    share : float
        The standard deviation of the noise, as a share of the probability.
    step : float
        That of a rounded response, over which each value is spread too.
    counted : float
        About how many rows the level of `sparsity` rests on.
    """

    q: float
    sparsity: Array
    share: float
    step: float
    counted: float

    @classmethod
    def about(
        cls, resid: Array, spread: Array, weights: Array, q: float, step: float, df: float
    ) -> CheckLoss:
        """Return the loss for residuals from a fit of `df`, if `spread` alone sets their shape."""
        n, both = len(resid), q * (1 - q)
        share = 0.6 * n ** (-1 / 3) * (4 * both) ** 0.8
        reach = min(2 * share, 0.9 * min(q, 1 - q))
        ends = np.quantile(resid / spread, [q - reach, q + reach])
        loss = cls(q, spread * max(np.ptp(ends) / (2 * reach), 0.1), share, step, 3.5 * share * n)
        # A fit draws each residual towards 0, which would pass for a high density.
        resid = resid + df / n * loss.sparsity * loss.scores(resid)[0]
        for _ in range(2):
            ratio = np.average(loss.sparsity * loss.scores(resid)[1], weights=weights)
            loss = replace(loss, sparsity=loss.sparsity / np.clip(ratio, 0.3, 3))
        error = (both * df / n) ** 0.5
        return replace(loss, share=(2 * tuning.BLUR_BIAS * min(q, 1 - q) * error) ** 0.5)

    def scores(self, resid: Array) -> tuple[Array, Array]:
        """Return the first and second derivatives of the loss."""
        blur = _LOGISTIC * np.sqrt((self.share * self.sparsity) ** 2 + self.step**2 / 12)
        below = special.expit(-resid / blur)
        return self.q - below, below * (1 - below) / blur

    def solve(self, smoother: AdditiveSmoother, y: Array, start: Array, tolerance: float) -> Array:
        """Return the fit that the smoother gives back from its working response."""
        design, solver, x = smoother.design, smoother.solver, smoother.layout.x
        unit = design.weights.sum() / (design.weights @ self.sparsity**2) / np.mean(design.weights)

        def at(theta: Array) -> tuple[Array, Array, Array]:
            fitted = x @ theta
            score, slope = self.scores(y - fitted)
            totals = (design.weights * (fitted + self.sparsity * score)) @ x
            return fitted, solver @ totals - theta, self.sparsity * slope

        theta, damping = solver @ ((design.weights * start) @ x), 0.3
        fitted, gap, slope = at(theta)
        # Newton's steps, damped as Levenberg's are.
        for _ in range(MAX_STEPS):
            if (size := unit * gap @ design.raw @ gap) < tolerance:
                break
            flat = design.weighted_gram(design.weights * (1 - damping - slope))
            step = np.linalg.solve(np.eye(len(theta)) - solver @ flat, gap)
            trial, along = at(theta + step), design.raw @ step
            # Where few rows lie near the curve the loss is all but flat, and a step overshoots.
            if along @ trial[1] < -0.5 * abs(along @ gap) or along @ gap < 0:
                damping = max(4 * damping, 0.05)
            else:
                theta, damping, (fitted, gap, slope) = theta + step, damping / 5, trial
        if not size < 0.1:
            raise DivergenceError(
                f"The fit at q={self.q:g} did not converge. Use wider windows, or fewer terms."
            )
        return fitted


def spread_of(resid: Array, smoother: AdditiveSmoother, floor: float) -> Array:
    """Return a smooth and positive estimate of the residuals' size, that resists outliers."""
    size = np.abs(resid)
    usual = floor + np.quantile(size, 0.8)
    size = np.minimum(size, 30 * usual) + floor + 0.03 * usual
    log = smoother.apply(None, np.log(size)) + 0.3
    log += smoother.apply(None, np.minimum(size * np.exp(-log), 5) - 1)
    low, high = np.quantile(log, [0.01, 0.99])
    return np.exp(np.clip(log, low - 0.7, high + 0.7))
