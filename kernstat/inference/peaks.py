"""A confidence set for the place of a curve's maximum."""

from __future__ import annotations

import numpy as np
from scipy import special

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.common.parallel import serial_blas
from kernstat.inference.bands import steady_correlations
from kernstat.inference.contrasts import Target
from kernstat.inference.covariance import rescaled
from kernstat.inference.pointwise import Inference, t_quantile
from kernstat.smoothers.base import Smoother

# A point so many standard errors below a candidate is no rival to it.
_CLEARLY_LOWER = 2.5
_DRAWS, _MOST_ENTRIES = 2000, 3e7


@serial_blas()
def possible_peaks(inference: Inference, target: Target, sign: float, alpha: float) -> Array:
    """Return the points at which `sign` times the curve may be highest.

    A point is ruled out if another is significantly higher. The critical value is that of the
    largest such t, were the curve flat across the point's rivals.
    """
    smoother = inference.centre(target.deriv)
    centre = inference.centred(smoother, target.at, target.deriv)
    known = np.isfinite(centre.value + centre.variance)
    possible = ~known
    if not known.any():
        return possible
    height, df = sign * centre.value[known], centre.df[known]
    cov = _covariance(inference, smoother, target[known], centre.variance[known])
    values, vectors = np.linalg.eigh(cov)
    root = vectors * np.sqrt(np.maximum(values, 0))
    rng = np.random.default_rng(0)
    # Fixing each column's sign makes the draws the same whatever LAPACK chose.
    root *= np.sign(rng.standard_normal(len(root)) @ root)
    noise = rng.standard_normal((_DRAWS, len(root))) @ root.T
    rounding = 1e-12 * np.abs(height).max() + 1e-300

    def stands(j: int) -> bool:
        se = np.maximum(np.linalg.norm(root - root[j], axis=1), rounding)
        t = (height - height[j]) / se
        rivals = t > -_CLEARLY_LOWER
        maxima = ((noise[:, rivals] - noise[:, [j]]) / se[rivals]).max(axis=1)
        tail = np.clip(special.ndtr(-np.quantile(maxima, 1 - alpha)), 1e-12, alpha / 2)
        return bool(t.max() <= t_quantile(df[j], 2 * tail))

    possible[known] = [stands(j) for j in range(len(height))]
    return possible


def _covariance(inference: Inference, smoother: Smoother, target: Target, variance: Array) -> Array:
    """Return the covariance matrix of the estimates; on large data, from cells."""
    if smoother.design is None and len(target.at) * smoother.nobs <= _MOST_ENTRIES:
        return inference.covariance.of(smoother.matrix(target.at, target.deriv))[0]
    return rescaled(
        steady_correlations(inference, smoother, sizes.BAND_CELLS).matrix(target), variance
    )
