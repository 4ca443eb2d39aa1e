"""Average effects: mean slopes, mean contrasts, and linear coefficients."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array
from kernstat.inference.correction import for_effects
from kernstat.inference.pointwise import Inference
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.semiparametric import PartialSmoother


class Effects(NamedTuple):
    """Estimates, their covariance matrix and its degrees of freedom."""

    params: Array
    cov: Array
    df: float


def average_effects(inference: Inference) -> Effects:
    """Return the linear coefficients if there are any, or else the slopes and then contrasts."""
    working = inference.fit.working
    smoother = working.smoother
    if isinstance(smoother, PartialSmoother):
        rows = smoother.coefficient_rows
    else:
        slopes = [_mean_slope(smoother, axis) for axis in range(smoother.points.x.shape[1])]
        contrasts = [_mean_contrasts(smoother, j) for j in range(smoother.points.codes.shape[1])]
        rows = np.concatenate(slopes + contrasts)
    params = np.einsum("ij,j->i", rows, working.y - working.y[0])
    return Effects(params, *inference.covariance.of(rows))


def _mean_slope(smoother: Smoother, axis: int) -> Array:
    return for_effects(smoother).over_rows(_equal_shares(smoother), Deriv(1, axis))


def _mean_contrasts(smoother: Smoother, factor: int) -> Array:
    """Return the mean difference from the first level, were every row at each level in turn."""
    separate, shares = for_effects(smoother, [factor]), _equal_shares(smoother)
    levels = range(smoother.points.codes[:, factor].max() + 1)
    means = np.vstack([separate.over_rows(shares, VALUE, (factor, level)) for level in levels])
    return means[1:] - means[0]


def _equal_shares(smoother: Smoother) -> Array:
    return np.full((1, smoother.nobs), 1 / smoother.nobs)
