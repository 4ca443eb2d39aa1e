"""δ2 = tr{[(I - L)(I - L)']²}, which no single pass gives."""

from __future__ import annotations

from typing import cast

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.knots.smoother import AdditiveSmoother


def delta2(fit: LinearFit) -> float:
    """Return δ2: exact to 2,000 rows, and beyond with n - δ2 good to a few parts in 1,000.

    With M = L + L' - LL', δ2 = n - 2 tr M + tr M², and tr M = n - δ1 is exact.
    """
    smoother, n = fit.smoother, fit.base.nobs
    if smoother.design is not None:
        # M has the eigenvalues of this small matrix, and a 1 for each absorbed effect.
        solver, gram = cast(AdditiveSmoother, smoother).solver, smoother.design.gram
        m = (solver + solver.T - solver @ gram @ solver.T) @ gram
        return fit.delta1 + float(np.einsum("ij,ji", m, m) - np.trace(m))
    if n > sizes.DENSE_ROWS and smoother.linear_terms:
        # Each linear term adds a direction that M keeps whole.
        local = LinearFit(smoother.local(), fit.y)
        return delta2(local) + fit.delta1 - local.delta1
    if n > sizes.SMALL_ROWS and smoother.on_line:
        smoother = smoother.coarse(80)[0]
    elif n > sizes.DENSE_ROWS and (cells := smoother.following(sizes.DELTA_CELLS)):
        smoother = smoother.on(cells) if len(cells) < n / 2 else smoother
    dimension, dense = fit.nobs - fit.delta1, smoother.nobs <= sizes.DENSE_ROWS
    ratio = _dense_ratio(smoother) if dense else _probed_ratio(smoother, dimension)
    return fit.nobs - (2 - ratio) * dimension


def interval_df(fit: LinearFit) -> float:
    """Return δ1²/δ2, skipping δ2 where a guess moves no t interval by 1e-6 of its width."""
    n, dimension = fit.nobs, fit.nobs - fit.delta1
    # tr M² / tr M lies within 0.15 of 0.95, and a t quantile moves by under 3/df² for each df.
    if n > sizes.SMALL_ROWS and 0.15 * dimension * 3 < 1e-6 * fit.delta1**2:
        return fit.delta1**2 / (n - 1.05 * dimension)
    return fit.delta1**2 / delta2(fit) if fit.delta1 else np.nan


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
    """Return tr M² / tr M from tr(M - M²), which is small, by Hutch++.

    The trace is exact on the subspace where M is large, and estimated from random signs off it.
    """
    rng, root, n = np.random.default_rng(0), 1 / np.sqrt(smoother.unit_variance), smoother.nobs
    count = int(np.clip(min(4 * dimension, 4e4 / dimension, 3e6 / n), 6, 256))

    def times_m(z: Array) -> Array:
        back = smoother.transpose(None, z * root) / root
        return back + smoother.evaluate(None, list((z - back) / root)).values * root

    def shortfall(z: Array) -> float:
        m = times_m(z)
        return float((m * (z - m)).sum())

    sketch, probes = rng.choice([-1.0, 1.0], (2, count, n))
    basis = np.ascontiguousarray(np.linalg.qr(times_m(sketch).T)[0].T)
    probes -= probes @ basis.T @ basis
    return 1 - (shortfall(basis) + shortfall(probes) / count) / dimension
