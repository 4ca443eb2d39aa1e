"""Minimise the check loss: smoothed on knots, and exactly in one window."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from kernstat import tuning
from kernstat.common.arrays import Array, Points
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.knots.smoother import AdditiveSmoother, DivergenceError
from kernstat.smoothers.surface.polynomials import exponents, monomials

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


def local_quantiles(smoother: Smoother, y: Array, q: float, at: Points, deriv: Deriv) -> Array:
    """Return at each point a coefficient of the local polynomial with the least check loss."""
    x, degree = smoother.points.x, max(smoother.degree, deriv.order)
    powers, found = exponents(degree, (degree,) * x.shape[1]), np.full(len(at), np.nan)
    wanted = (powers.sum(axis=1) == deriv.order) & (powers[:, deriv.axis] == deriv.order)
    for j in range(len(at)):
        weights = smoother.weighted(smoother.kernel_weights(at[j : j + 1])[0])
        if len(rows := np.flatnonzero(weights > 1e-14 * weights.max())):
            design = monomials((x[rows] - at.x[j]).T, powers).T
            found[j] = _minimiser(design, y[rows], weights[rows] / weights.max(), q)[wanted][0]
    return found * special.factorial(deriv.order)


def _minimiser(design: Array, y: Array, weights: Array, q: float) -> Array:
    """Solve the dual, with the rows that are far from the fit held at their bounds until wrong."""
    from scipy.optimize import linprog

    root = np.sqrt(weights)
    norms = np.linalg.norm(design * root[:, None], axis=0) + 1e-300
    design = design / norms
    beta, _, rank, _ = np.linalg.lstsq(design * root[:, None], y * root, rcond=1e-9)
    if rank < len(beta):
        return np.full(len(beta), np.nan)
    y = y - design @ beta
    unit = np.average(np.abs(y), weights=weights) + 1e-300
    order = np.argsort(y)
    resid = y - y[order[np.searchsorted(np.cumsum(weights[order]), q * weights.sum())]]
    count, tight = int(150 + 4 * len(y) ** 0.5), 1e-10
    while True:
        free = (
            np.abs(resid)
            <= np.partition(np.abs(resid), min(count, len(y) - 1))[min(count, len(y) - 1)]
        )
        held = np.where(free, 0, weights * (q - (resid < 0)))
        found = linprog(
            -y[free] / unit,
            A_eq=design[free].T,
            b_eq=-held @ design,
            bounds=np.outer(weights[free], [q - 1, q]),
            options={"primal_feasibility_tolerance": tight, "dual_feasibility_tolerance": tight},
        )
        if found.success:
            change = -unit * found.eqlin.marginals
            resid = y - design @ change
            if (held * resid >= 0).all():
                return (beta + change) / norms
        elif free.all():
            return np.full(len(beta), np.nan)
        count = int(count * (1.3 if found.success else 3))
