"""A confidence set for the place of a curve's maximum, and a test that it never falls."""

from __future__ import annotations

import numpy as np
from scipy import special

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.common.parallel import serial_blas
from kernstat.inference.bands import steady_correlations, typical_df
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


@serial_blas()
def steepest_fall(inference: Inference, target: Target, sign: float) -> tuple[float, int, int]:
    """Test that `sign` times the curve never falls along some points, against its clearest fall.

    Return the p-value, which is exact for a flat curve, and the two points of that fall.
    """
    smoother = inference.centre(target.deriv)
    height = sign * smoother.apply(target.at, inference.fit.working.y, target.deriv)
    _, variance, df, _ = inference.centred(smoother, target.at, target.deriv)
    if len(known := np.flatnonzero(np.isfinite(height + variance))) < 2:
        return 1.0, 0, 0
    cov, height = _covariance(inference, smoother, target[known], variance[known]), height[known]
    values, vectors = np.linalg.eigh(cov)
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    first, second = np.triu_indices(len(known), 1)
    rows = root[first] - root[second]
    se = np.maximum(np.linalg.norm(rows, axis=1), 1e-9 * np.abs(height).max() + 1e-300)
    t = (height[first] - height[second]) / se
    noise = np.random.default_rng(0).standard_normal((len(known), _DRAWS))
    maxima = ((rows / se[:, None]) @ noise).max(axis=0)
    z = -special.ndtri(special.stdtr(typical_df(df), -t.max()))
    return float(np.mean(maxima >= z)), known[first[t.argmax()]], known[second[t.argmax()]]


def _covariance(inference: Inference, smoother: Smoother, target: Target, variance: Array) -> Array:
    """Return the covariance matrix of the estimates; on large data, from cells."""
    if smoother.design is None and len(target.at) * smoother.nobs <= _MOST_ENTRIES:
        return inference.covariance.of(smoother.matrix(target.at, target.deriv))[0]
    return rescaled(
        steady_correlations(inference, smoother, sizes.BAND_CELLS).matrix(target), variance
    )
