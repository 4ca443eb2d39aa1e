"""The local problem of a model's one smooth: at one point, and its asymptotic bias and variance."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from kernstat.common.arrays import Array, Points
from kernstat.common.validation import choice
from kernstat.data.query import Query
from kernstat.inference.support import default_grid
from kernstat.regression.estimation import Estimation
from kernstat.regression.results.prediction import with_predictors
from kernstat.selection.select import Request, select
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.kernels import KERNELS, amse_bandwidth, equivalent_kernel
from kernstat.smoothers.pilots import smooth_part
from kernstat.smoothers.surface.polynomials import exponents, monomials


@dataclass(frozen=True, eq=False)
class LocalFit:
    """The local problem at one point, with the rows in the caller's order.

    Attributes
    ----------
    design : ndarray
        Z, with columns 1, (x - x0), (x - x0)²/2!, ... A damped fit's ridge is one more row at
        the end for each quadratic term, whose response is 0.
    weights : ndarray
        The diagonal of W: the kernel's value times any other weights.
    params : ndarray
        The coefficients, which estimate the curve and its derivatives.
    smoother_rows : ndarray
        (Z'WZ)⁻¹Z'W, with a column for each row of the data.
    powers : ndarray
        The power of each numeric predictor in each column of Z.
    """

    design: Array
    weights: Array
    params: Array
    smoother_rows: Array
    powers: Array


def local_fit(estimation: Estimation, x0: Any) -> LocalFit:
    """Build and solve the problem at a user's point."""
    (fit, order), at = estimation.one_smooth("local_fit()"), estimation.data.encode(x0).at
    if at is None or len(at) != 1:
        raise ValueError(f"local_fit takes one complete point, but x0 has {len(at or ())}.")
    smoother = fit.base
    # A span's kernel is round; a bandwidth's has a factor for each predictor.
    axes = 1 if smoother.window.span else estimation.options.measured.sum()
    x, degree = smoother.points.x, smoother.degree
    powers = exponents(degree, (degree,) * x.shape[1])
    design = monomials((x - at.x).T, powers).T / special.factorial(powers).prod(axis=1)
    kernel = smoother.kernel_weights(at)[0] * smoother.kernel.peak**axes
    if not kernel.any() or np.isnan(fit.predict(at)[0]):
        raise ValueError("Too few rows lie in the window at x0 to identify a fit. Widen it.")
    extra = _ridge_rows(smoother, at, powers)
    weights, y = fit.local_problem(at, kernel)
    design = np.vstack([order.restore(design), extra])
    weights = np.r_[
        order.restore(weights) * order.copies, np.full(len(extra), smoother.ridge * weights.sum())
    ]
    root = np.sqrt(weights)
    norm = np.linalg.norm(design * root[:, None], axis=0) + 1e-300
    rows = (np.linalg.pinv(design * root[:, None] / norm, 1e-13) * root / norm[:, None])[
        :, : len(design) - len(extra)
    ]
    return LocalFit(design, weights, rows @ order.restore(y), rows, powers)


def _ridge_rows(smoother: Smoother, at: Points, powers: Array) -> Array:
    """Return the rows that give each damped coefficient, in units of the bandwidths."""
    if not smoother.ridge:
        return np.empty((0, len(powers)))
    sizes = (smoother.bandwidths(at) ** powers / special.factorial(powers)).prod(axis=1)
    return np.diag(sizes)[powers.sum(axis=1) == smoother.degree]


def asymptotic_table(estimation: Estimation, exog: Any, design: str) -> pd.DataFrame:
    """Estimate them from a pilot of higher degree, whose span is selected."""
    random = choice("design", design, ("random", "fixed")) == "random"
    (fit, rows), inference = estimation.one_smooth("asymptotics()"), estimation.inference
    plain = smooth_part(fit.working)
    order = equivalent_kernel(estimation.options.kernel, estimation.options.degree)[0]
    if not plain.base.on_line or plain.base.max_degree <= order + 1:
        raise ValueError(
            f"asymptotics() needs one numeric predictor, with {order + 3} distinct values or "
            "more, and no factor."
        )
    query = Query(default_grid(estimation.ruler)) if exog is None else estimation.query(exog)
    assert query.at is not None
    rough = replace(plain, base=plain.base.with_span(1.0, degree=order + 1, widened=True))
    request = Request("aicc", "span", (), np.array([True]))
    chosen = select(rough, request, estimation.errors.in_order(rows))
    variance = inference.noise_variance(query.at)[0] * inference.covariance.inflation
    pilot = rough.base.but(window=chosen.window)
    terms = leading_terms(plain.base, pilot, plain.y, query.at, np.asarray(variance), random)
    return with_predictors(estimation.data, query, terms)


def design_density(smoother: Smoother, at: Points) -> tuple[Array, Array]:
    """Return f and f'/f by Gaussian kernel estimates that allow for the ends of the data."""
    x, n = smoother.points.x[:, 0], smoother.nobs
    spread = min(x.std(), np.subtract(*np.quantile(x, [0.75, 0.25])) / 1.349) or x.std()
    gaussian = smoother.but(kernel=KERNELS["gaussian"], degree=0)

    def estimate(h: float) -> tuple[Array, Array]:
        (mean,), _, leverage = gaussian.with_bandwidth(np.array([h])).evaluate(at, [x])
        ends = (np.array([[x[0]], [x[-1]]]) - at.x[:, 0]) / h
        inside = np.maximum(np.diff(special.ndtr(ends), axis=0)[0], 1e-300)
        edge = -np.diff(gaussian.kernel(ends), axis=0)[0] / inside
        density = gaussian.kernel.peak / (leverage * n * smoother.mean_weight * h * inside)
        return density, ((mean - at.x[:, 0]) / h - edge) / h

    return estimate(0.9 * spread * n ** (-1 / 5))[0], estimate(0.9 * spread * n ** (-1 / 7))[1]


def leading_terms(
    smoother: Smoother, pilot: Smoother, y: Array, at: Points, variance: Array, random: bool
) -> dict[str, Array]:
    """Return the density, bias, variance, AMSE and optimal bandwidth at each point.

    `pilot` estimates the derivatives, and `variance` is Var(y|x) at the points.
    """
    order, moment, roughness = equivalent_kernel(smoother.kernel, smoother.degree)
    density, tilt = design_density(smoother, at)
    curvature = pilot.apply(at, y, Deriv(order))
    if random and smoother.degree % 2 == 0:
        curvature = curvature + order * pilot.apply(at, y, Deriv(order - 1)) * tilt
    h = smoother.bandwidths(at)[:, 0]
    with np.errstate(divide="ignore", over="ignore"):
        noise = variance / (smoother.nobs * smoother.mean_weight * density)
        bias, spread = moment * h**order * curvature / math.factorial(order), roughness * noise / h
    return {
        "density": density,
        "bias": bias,
        "variance": spread,
        "amse": bias**2 + spread,
        "h_opt": amse_bandwidth(smoother.kernel, smoother.degree, noise, curvature**2),
    }
