"""A few weighted rows with the same likelihood in every window, on one predictor."""

from __future__ import annotations

import numpy as np

from kernstat.arrays import Array
from kernstat.smoothers.line.smoother import LineSmoother
from kernstat.smoothers.partition import Partition


def stand_in_rows(smoother: LineSmoother, y: Array) -> tuple[Array, Array, Array] | None:
    """Return x, w and y that match the likelihood to about 1e-8; None if few rows cannot.

    The likelihood is linear in y, so each row is a mixture of the least and greatest y.
    """
    if smoother.kernel.kinked:
        return None
    starts, low, high = smoother.bin_starts(300, gain=12), y.min(), y.max()
    if starts is None or low == high:
        return None
    pool, upper = Partition(starts, smoother.nobs), smoother.weighted((y - low) / (high - low))
    shares = (1 / smoother.unit_variance - upper, upper)
    x, w = np.hstack([_gauss_rule(pool, smoother.line.ranked, each) for each in shares])
    return x[w > 0], w[w > 0], np.repeat([low, high], len(x) // 2)[w > 0]


def _gauss_rule(pool: Partition, x: Array, weights: Array) -> Array:
    """Return the places and weights of two points a pool that match its first four moments."""
    mass = pool.total(weights)
    share = weights / pool.repeat(mass + 1e-300)
    mean = x[pool.firsts] + pool.total((x - pool.repeat(x[pool.firsts])) * share)
    offset = x - pool.repeat(mean)
    share *= offset * offset
    variance = pool.total(share) + 1e-300
    lean = pool.total(share * offset) / variance / 2
    gap = np.sqrt(lean**2 + variance)
    upper = (1 - lean / gap) / 2
    places = np.r_[mean + lean - gap, mean + lean + gap]
    return np.array([places, np.r_[mass * (1 - upper), mass * upper]])
