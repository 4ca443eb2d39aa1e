"""Simultaneous bands, with critical values by the tube formula or by simulation."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.common.parallel import serial_blas
from kernstat.inference.contrasts import Target, both_sides, shown
from kernstat.inference.covariance import Covariance
from kernstat.inference.pointwise import Inference, t_quantile
from kernstat.inference.sandwich import Sandwich
from kernstat.smoothers.base import Smoother

DRAWS = 400
Bootstrap = tuple[np.random.Generator, int]


@dataclass(frozen=True, eq=False)
class Correlations:
    """What gives the correlations of any estimates of one smoother.

    Attributes
    ----------
    smoother : Smoother
        That smoother, or a cheaper one on cells.
    errors : ndarray or sparse array
        On knots, the covariance of X'Wy. On the rows, each one's standard deviation, or a sparse
        root of their covariance.
    """

    smoother: Smoother
    errors: Any

    @classmethod
    def of(cls, smoother: Smoother, covariance: Covariance, size: int) -> Correlations:
        """Return those under a covariance; on the rows, from about `size` cells to a window."""
        # A constant response leaves no residuals to measure by.
        if (design := smoother.design) is not None:
            meat = covariance.meat(design)
            return cls(smoother, meat if meat.any() else design.gram)
        coarse, cells = smoother.coarse(size)
        if not covariance.v.max() > 0:
            covariance = Covariance(smoother.unit_variance, np.inf)
        pooled = covariance if cells is None else covariance.pooled(cells, smoother.weights)
        return cls(coarse, pooled.root)

    def _factors(self, target: Target) -> tuple[Any, Any]:
        """Return A and B, which may be sparse, for which AB' is the estimates' covariance."""
        if self.smoother.design is not None:
            knots: Any = self.smoother
            if not knots.are_few(target.at, target.deriv):
                (cov,) = knots.mapped(target.deriv, [self.errors])
                left, right = (target.on_knots(knots, matrix=m) for m in (cov, np.eye(len(cov))))
                return np.nan_to_num(left, copy=False), np.nan_to_num(right, copy=False)
            rows = np.nan_to_num(target.on_knots(knots))
            return rows @ self.errors, rows
        rows = target.rows(self.smoother)
        np.nan_to_num(rows.data, copy=False)
        if isinstance(self.errors, np.ndarray):
            rows.data *= self.errors[rows.indices]
            return rows, rows
        return (rows @ self.errors,) * 2

    def matrix(self, target: Target) -> Array:
        """Return the matrix of the correlations, which are 0 for a point without an estimate."""
        left, right = self._factors(target)
        if not isinstance(left, np.ndarray) and left.nnz > 0.04 * np.prod(left.shape):
            left = right = left.toarray()
        cov = left @ right.T
        cov = cov if isinstance(cov, np.ndarray) else cov.toarray()
        scales = _inverse_root(np.diag(cov))
        return cov * scales * scales[:, None]

    def tube_length(self, curve: Target) -> float:
        """Return the length of the path that l/‖l‖ draws on the unit sphere."""
        if (steps := len(curve.at) - 1) > sizes.TUBE_STEPS:
            some = np.linspace(0, steps - 1, sizes.TUBE_STEPS // 2).astype(int)
            curve = curve[np.c_[some, some + 1].ravel()]
        left, right = self._factors(curve)
        scales, stride = _inverse_root((left * right).sum(axis=1)), 1 + (steps > sizes.TUBE_STEPS)
        both = (scales[:-1] * scales[1:])[::stride]
        # The sign of a difference that passes through 0 flips at once, and draws no path.
        cosines = np.abs((left[:-1:stride] * right[1::stride]).sum(axis=1)) * both
        return float(np.arccos(cosines.clip(max=1)[both > 0]).sum() * steps / max(len(both), 1))


def _inverse_root(variances: Array) -> Array:
    return 1 / np.sqrt(np.where(variances > 0, variances, np.inf))


def steady_correlations(inference: Inference, smoother: Smoother, size: int) -> Correlations:
    """Return the correlations, on the rows under variances that rest on no single residual."""
    covariance = inference.covariance
    if smoother.design is None:
        v = inference.variance(None) * smoother.unit_variance if covariance.raw else covariance.v
        covariance = Covariance(v, np.inf)
    return Correlations.of(smoother, covariance, size)


@serial_blas()
def critical_value(
    inference: Inference, smoother: Smoother, target: Target, df: float, alpha: float
) -> float:
    """Return the critical value: by the tube formula along curves, or else by simulation."""
    curves, large = target.curves(smoother), smoother.nobs > sizes.EXACT_ROWS
    # A maximum over scattered points asks less of the correlations than a tube's small steps.
    size = sizes.BAND_CELLS // (8 if large and curves is None else 1)
    options, covariance = [steady_correlations(inference, smoother, size)], inference.covariance
    if smoother.design is None and isinstance(covariance, Sandwich) and covariance.resid.any():
        # What a cluster's rows share moves the whole curve at once, which shortens the tube.
        options.append(Correlations.of(smoother, covariance, size))
    if curves is None:
        matrices = (each.matrix(thinned(target)) for each in options)
        return min(simulated_critical_value([each], df, alpha) for each in matrices)
    some = curves[:: len(curves) // sizes.TUBE_CURVES + 1] if large else curves
    length = min(sum(map(each.tube_length, some)) for each in options)
    return tube_critical_value(length * len(curves) / len(some), len(curves), df, alpha)


@serial_blas()
def bootstrap_critical_value(
    inference: Inference,
    smoother: Smoother,
    target: Target,
    df: float,
    alpha: float,
    how: Bootstrap,
) -> float:
    """Return the critical value from a wild bootstrap of the residuals.

    Its multipliers are normal, so the estimates are too, and can be drawn without the rows.
    """
    source, curves = inference.residuals.source, target.curves(smoother)
    wild = inference.covariance.wild(source.resid / np.sqrt(np.maximum(source.shares, 0.05)))
    correlations = Correlations.of(smoother, wild, sizes.BAND_CELLS)
    whole, step = thinned(target) if curves is None else Target.joined(curves), sizes.BAND_POINTS
    parts = (whole[start : start + step] for start in range(0, len(whole.at), step))
    return simulated_critical_value(map(correlations.matrix, parts), df, alpha, how)


def thinned(target: Target) -> Target:
    """Return no more points than a maximum is simulated at."""
    if (count := len(target.at)) <= sizes.BAND_POINTS:
        return target
    return target[np.random.default_rng(0).choice(count, sizes.BAND_POINTS, replace=False)]


def simulated_critical_value(
    correlations: Iterable[Array], df: float, alpha: float, how: Bootstrap | None = None
) -> float:
    """Return the critical value of the largest t, in independent sets with some correlations."""
    rng, draws = how or (np.random.default_rng(0), DRAWS)
    tails = alpha * np.array([0.6, 0.1, 0.015, 2e-3, 5e-5])
    worth = np.maximum(sum(_points_worth(each, tails, rng, draws) for each in correlations), 1)
    # That count changes slowly with the level. The scale is estimated, so take the t of that tail.
    count = np.exp(np.interp(-np.log(alpha), -np.log(tails * worth), np.log(worth)))
    return float(t_quantile(df, alpha / count))


def _points_worth(matrix: Array, tails: Array, rng: np.random.Generator, draws: int) -> Array:
    """Return the chance that any point lies in a tail, over the chance that a given one does.

    Each draw is made to pass at one point, and counts by that point's share of all the excess
    (Naiman and Priebe). So none is wasted, however small the tail.
    """
    if not len(known := np.flatnonzero(np.diag(matrix))):
        return np.zeros(len(tails))
    # Unlike eigenvectors or pivots, this root does not jump with the rounding of the matrix.
    root = np.linalg.cholesky(matrix + 1e-6 * np.eye(len(matrix))).astype(np.float32)
    noise, even = (
        rng.standard_normal((draws, len(root)), root.dtype) @ root.T,
        np.arange(draws) + 0.5,
    )
    points, depth = known[(even * len(known) / draws).astype(int)], rng.permutation(even) / draws
    pull = matrix[points].astype(root.dtype)
    noise -= pull * noise[np.arange(draws), points, None]
    worth = []
    for tail in tails:
        level, value = -special.ndtri(tail / 2), -special.ndtri(tail / 2 * depth)
        excess = np.abs(noise + pull * value[:, None].astype(root.dtype)) - float(level)
        shares = (value - level) / np.maximum(excess.clip(0).sum(axis=1), value - level)
        worth.append(len(known) * shares.mean())
    return np.array(worth)


def tube_critical_value(length: float, curves: int, df: float, alpha: float) -> float:
    """Solve the tube formula, α = curves P(|T| > c) + (length / π)(1 + c²/df)^(-df/2)."""
    df = min(df, 1e8)
    c = float(t_quantile(df, alpha))
    for _ in range(100):
        tube = length / np.pi * np.exp(-df / 2 * np.log1p(c * c / df))
        excess = np.log((2 * curves * special.stdtr(df, -c) + tube) / alpha)
        # The logarithm of either tail falls by about this much for each unit of c.
        c += excess * (df + c * c) / ((df + 1) * c + df / (1 + c))
        if not abs(excess) > 1e-12:
            break
    return float(c)


class Band(NamedTuple):
    """The fit at some points, and the band `centre` ± `critical` × `se`."""

    mean: Array
    centre: Array
    se: Array
    critical: float


def simultaneous_band(
    inference: Inference, target: Target, alpha: float, bootstrap: Bootstrap | None
) -> Band:
    """Return a band; by the bootstrap, if its generator and its number of draws are given."""
    fit, at, deriv, versus = inference.fit, target.at, target.deriv, target.versus
    smoother = inference.centre(deriv, target.apart)
    centre, variance, df, _ = inference.centred(smoother, at, deriv)
    if versus is None:
        mean = fit.predict(at, deriv)
    else:
        mean = np.subtract(*both_sides(inference, target))
        other = smoother.apply(versus, fit.working.y, deriv)
        sides = np.array([centre, fit.constrained(smoother, versus, deriv, other)])
        centre = np.subtract(*shown(inference, deriv, sides))
        variance = target.variance(inference.covariance, smoother)
    centre = np.where(np.isnan(mean), np.nan, centre) if inference.errors.bias_correction else mean
    problem = (inference, smoother, target, typical_df(df), working_alpha(inference, alpha))
    if bootstrap is None:
        return Band(mean, centre, np.sqrt(variance), critical_value(*problem))
    return Band(mean, centre, np.sqrt(variance), bootstrap_critical_value(*problem, bootstrap))


def working_alpha(inference: Inference, alpha: float) -> float:
    """Return the level to build a band at, so that it misses at the rate `alpha`.

    A selector narrows the window when the noise happens to look like a feature, which is when a
    band is likeliest to miss. In effect more than one curve has been looked at.
    """
    errors = inference.errors
    if not (errors.selected and errors.bias_correction):
        return alpha
    return float(1 - (1 - alpha) ** (1 / tuning.SELECTED_CURVES))


def typical_df(df: Array) -> float:
    """Return the harmonic mean of the degrees of freedom along a band."""
    known = df[df > 0]
    inverse = np.mean(1 / known) if len(known) else np.nan
    return float(1 / inverse) if inverse else np.inf
