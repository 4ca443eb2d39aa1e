"""Average effects: mean slopes, mean contrasts, and linear coefficients."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array
from kernstat.inference.correction import for_effects
from kernstat.inference.pointwise import Inference
from kernstat.smoothers.base import Deriv, Smoother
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
    at, shares = smoother.quadrature()
    return for_effects(smoother).transpose(at, shares[None], Deriv(1, axis))


def _mean_contrasts(smoother: Smoother, factor: int) -> Array:
    """Return the mean difference from the first level, were every row at each level in turn."""
    at, shares = smoother.quadrature()
    assert at is not None
    separate, means = for_effects(smoother, [factor]), []
    for level in range(smoother.points.codes[:, factor].max() + 1):
        codes = at.codes.copy()
        codes[:, factor] = level
        means.append(separate.transpose(replace(at, codes=codes), shares[None])[0])
    return np.array(means)[1:] - means[0]
