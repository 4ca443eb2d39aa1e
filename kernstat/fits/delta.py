"""δ2 = tr{[(I - L)(I - L)']²}, which no single pass gives."""

from __future__ import annotations

import numpy as np

from kernstat.fits.linear import LinearFit
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.line.smoother import LineSmoother

EXACT_ROWS, DENSE_ROWS = 2000, 3000


def delta2(fit: LinearFit) -> float:
    """Return δ2: exact to 2,000 rows, and beyond with n - δ2 good to a few parts in 1,000.

    With M = L + L' - LL', δ2 = n - 2 tr M + tr M², and tr M = n - δ1 is exact.
    """
    smoother, n = fit.smoother, fit.base.nobs
    if n > DENSE_ROWS and smoother.points.linear.shape[1]:
        # Each linear term adds a direction that M keeps whole.
        local = LinearFit(smoother.local(), fit.y)
        return delta2(local) + fit.delta1 - local.delta1
    dimension, smoother = n - fit.delta1, smoother if n <= EXACT_ROWS else _coarse(smoother)
    dense = smoother.nobs <= DENSE_ROWS
    ratio = _dense_ratio(smoother) if dense else _probed_ratio(smoother, dimension)
    return n - (2 - ratio) * dimension


def interval_df(fit: LinearFit, exact: float | None = None) -> float:
    """Return δ1²/δ2, skipping δ2 where a guess moves no t interval by 1e-6 of its width."""
    n, dimension = fit.base.nobs, fit.base.nobs - fit.delta1
    # tr M² / tr M lies within 0.15 of 0.95, and a t quantile moves by under 3/df² for each df.
    if n > EXACT_ROWS and 0.15 * dimension * 3 < 1e-6 * fit.delta1**2:
        return fit.delta1**2 / (n - 1.05 * dimension)
    return fit.delta1**2 / (delta2(fit) if exact is None else exact) if fit.delta1 else np.nan


def _coarse(smoother: Smoother) -> Smoother:
    """Return the smoother on bins or pools, which hardly change tr M² / tr M."""
    if isinstance(smoother, LineSmoother):
        return smoother.coarse(smoother.unit_variance, 80)[0]
    if smoother.nobs <= DENSE_ROWS:
        return smoother
    return smoother.pooled(smoother.pool(int(max(smoother.rows_to_keep(20), 0.8 * DENSE_ROWS))))


def _dense_ratio(smoother: Smoother) -> float:
    """Return tr M² / tr M from the whole matrix."""
    l = smoother.matrix(smoother.points)
    if smoother.weights is not None:
        l *= np.sqrt(smoother.weights[:, None] / smoother.weights)
    m = l @ l.T
    m -= l
    m -= l.T
    return float(np.einsum("ij,ij", m, m) / -np.trace(m))


def _probed_ratio(smoother: Smoother, dimension: float) -> float:
    """Return tr M² / tr M from tr(M - M²), which is small, by Hutchinson's random signs."""
    root, count = 1 / np.sqrt(smoother.unit_variance), int(np.clip(1e5 / dimension, 2, 1000))
    rng, shortfall = np.random.default_rng(0), 0.0
    # A few at a time, which bounds the memory.
    for batch in np.array_split(np.arange(count), -(-count // 32)):
        z = rng.choice([-1.0, 1.0], (len(batch), smoother.nobs))
        back = smoother.transpose(None, z * root) / root
        m = back + smoother.evaluate(None, list((z - back) / root)).values * root
        shortfall += float((m * (z - m)).sum())
    return 1 - shortfall / count / dimension
