"""Tests of a parametric form, and of whether a term matters.

The residuals of the null model are scored against cosines of rising frequency. Each test asks
about the first 1, 2, 4, ... of them and combines the answers, so it needs no span, and the
scores' covariance comes from the null residuals, so it needs no equal variances.
"""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from kernstat.arrays import Array, Points, wide_svd
from kernstat.inference.covariance import FEW_UNITS
from kernstat.inference.pointwise import Inference
from kernstat.inference.series import Series, Wave, orthonormalise, waves
from kernstat.parallel import serial_blas

MAX_WAVES, BINS = 64, 400


class Outcome(NamedTuple):
    """The χ² statistic at the most telling resolution, its degrees of freedom, and the p-value."""

    statistic: float
    df: float
    pvalue: float


def linear_columns(points: Points) -> Array:
    """Return the design that is linear in each predictor and additive in each factor."""
    dummies = [codes == level for codes in points.codes.T for level in range(1, codes.max() + 1)]
    return np.vstack([points.x.T, *dummies]).T if dummies else points.x


def test_form(inference: Inference, null: Array) -> Outcome:
    """Test that the mean is a combination of the columns of `null`, 1 and any linear terms."""
    points = inference.fit.base.points
    return _score_test(inference, null, [], list(islice(waves(points, MAX_WAVES), _budget(points))))


def test_term(inference: Inference, kind: str, column: int) -> Outcome:
    """Test that one "numeric" or "factor" predictor is absent from the mean."""
    points = inference.fit.base.points
    size = int(min(len(points) / 6, 3 * len(points) ** 0.5, 150))
    null = list(islice(waves(points, min(size, 40), (kind, column)), size))

    def involved(wave: Wave) -> bool:
        return bool(wave.frequencies[column]) if kind == "numeric" else column in dict(wave.levels)

    chosen = list(islice(filter(involved, waves(points, MAX_WAVES)), _budget(points)))
    others = np.delete(points.x, column, axis=1) if kind == "numeric" else points.x
    others = others - others.mean(axis=0)
    return _score_test(inference, np.hstack([others, others**2]), null, chosen)


def _budget(points: Points) -> int:
    return int(np.clip(len(points) // 4, 1, MAX_WAVES))


def _bins(points: Points, in_null: bool) -> int:
    """Return in how many bins to take each predictor's ranks, which costs a test only power.

    Waves `in_null` must follow the mean closely, or what they miss is taken for an effect.
    """
    d = points.x.shape[1]
    if len(points) <= FEW_UNITS and not points.on_line:
        return len(points)
    return BINS if in_null or d == 1 else max(round(4096 ** (1 / d)), 8)


@serial_blas()
def _score_test(inference: Inference, null: Array, rest: list[Wave], chosen: list[Wave]) -> Outcome:
    fit, points = inference.fit, inference.fit.base.points
    dense = np.ones((1 + null.shape[1] + points.linear.shape[1], len(points)))
    for row, column in enumerate([*null.T, *points.linear.T], 1):
        np.subtract(column, column.mean(), out=dense[row])
    if len(dense) > 2:
        # Powers of a year, say, are too nearly collinear for the normal equations.
        sizes = np.linalg.norm(dense[1:], axis=1, keepdims=True) + 1e-300
        _, singular, right = wide_svd(dense[1:] / sizes)
        dense = np.vstack([dense[:1], right[singular > 1e-11 * singular[0]]])
    design = Series.on(points, _bins(points, bool(rest)), dense, rest + chosen)
    size = len(dense) + len(rest)
    weights, resid = fit.null_residuals(design.first(size))
    basis, kept = orthonormalise(design.gram(weights))
    fitted, tested = basis[kept < size], basis[kept >= size]
    scores = resid if weights is None else resid * weights
    exact = np.einsum("i,i", scores, resid) <= 1e-20 * fit.working.total_squares
    if exact or not len(tested) or len(points) - len(fitted) < 2:
        return Outcome(0.0, 0.0, 1.0)
    totals = tested @ design.transposed_times(scores)
    if len(points) <= FEW_UNITS:
        hat = ((fitted @ design.columns()) ** 2).sum(axis=0) * (1 if weights is None else weights)
        scores = scores / np.sqrt(np.maximum(1 - hat, 0.01))
    dependence = inference.dependence()
    units = dependence.contributions(design, scores)
    if units is None:
        cov = tested @ dependence.of_scores(design, scores) @ tested.T
        return _combine(totals, cov, np.zeros(len(cov)), len(points))
    units = units @ tested.T
    # A unit's own square is in both the statistic and its mean, so it does not vary.
    own = (np.cumsum(units * units, axis=1) ** 2).sum(axis=0)
    return _combine(
        totals, units.T @ units, own * len(points) / (len(points) - len(fitted)), len(units)
    )


def _combine(scores: Array, cov: Array, own: Array, units: int) -> Outcome:
    """Combine the χ² tests of the first 1, 2, 4, ... scores by Liu and Xie's Cauchy rule.

    Each χ² has the first three moments of its sum of squares, less `own` from the second.
    """
    unit = np.trace(cov) / len(cov)
    sizes = np.unique(np.minimum(2 ** np.arange(8), len(scores)))
    statistics, dfs = np.empty((2, len(sizes)))
    for j, size in enumerate(sizes):
        block = cov[:size, :size] / unit + 1e-12 * np.eye(size)
        second, third = (block * block).sum(), ((block @ block) * block).sum()
        spread = np.sqrt(max(second - own[size - 1] / unit / unit, 0.1 * second))
        z = (scores[:size] @ scores[:size] / unit - np.trace(block)) / spread
        dfs[j] = second**3 / third**2
        statistics[j] = max(dfs[j] + z * np.sqrt(dfs[j]), 0.0)
    pvalues = np.clip(special.chdtrc(dfs, statistics), 1e-300, 0.9999)
    pvalue = np.arctan2(1, np.mean(1 / np.tan(np.pi * pvalues))) / np.pi
    # On nested sums the rule rejects 14% too often, which in small samples the χ² makes up for.
    pvalue *= 1 + 0.14 * (len(sizes) > 2) * units / (units + 300) * (1 - pvalue) ** 2
    best = pvalues.argmin()
    return Outcome(float(statistics[best]), float(dfs[best]), float(pvalue))
