"""The leading terms of the bias and variance of a fit on one predictor."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from kernstat.common.arrays import Array, Points
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.kernels import KERNELS, amse_bandwidth, equivalent_kernel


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
