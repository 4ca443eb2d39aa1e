"""Average effects: mean slopes, mean contrasts, and linear coefficients."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from kernstat.arrays import Array
from kernstat.inference.correction import for_effects
from kernstat.inference.pointwise import Inference, t_quantile
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.semiparametric import PartialSmoother


class Effects(NamedTuple):
    """Estimates, their covariance matrix and its degrees of freedom."""

    params: Array
    cov: Array
    df: float

    @property
    def bse(self) -> Array:
        """The standard errors."""
        return np.sqrt(np.diag(self.cov))

    @property
    def tvalues(self) -> Array:
        """The estimates over their standard errors."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.params / self.bse

    @property
    def pvalues(self) -> Array:
        """The two-sided p-values."""
        return 2 * special.stdtr(min(self.df, 1e15), -np.abs(self.tvalues))

    def limits(self, alpha: float) -> Array:
        """Return the lower and upper confidence limits, as two columns."""
        return self.params[:, None] + np.outer(t_quantile(self.df, alpha) * self.bse, [-1, 1])

    def wald(self, columns: list[int]) -> tuple[float, float, float]:
        """Return Wald's statistic for some estimates all being 0, its df and its p-value."""
        params, count = self.params[columns], len(columns)
        statistic = float(params @ np.linalg.pinv(self.cov[np.ix_(columns, columns)]) @ params)
        return statistic, count, float(special.fdtrc(count, min(self.df, 1e9), statistic / count))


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
    shares = np.full((1, smoother.nobs), 1 / smoother.nobs)
    return for_effects(smoother).over_rows(shares, Deriv(1, axis))


def _mean_contrasts(smoother: Smoother, factor: int) -> Array:
    """Return the mean difference from the first level, were each row at each level in turn.

    Rows count only where their other factors' levels occur with both of those compared.
    """
    separate, points = for_effects(smoother, [factor]), smoother.points
    codes = points.codes[:, factor]
    others = points.cells([j for j in range(points.codes.shape[1]) if j != factor])
    occurs = np.zeros((codes.max() + 1, others.max() + 1), dtype=bool)
    occurs[codes, others] = True
    means: dict[tuple[int, bytes], Array] = {}

    def mean(level: int, cells: Array) -> Array:
        key = (level, cells.tobytes())
        if key not in means:
            shares = cells[others] / cells[others].sum()
            means[key] = separate.over_rows(shares[None], VALUE, (factor, level))
        return means[key]

    shared = [both if both.any() else ~both for both in occurs[0] & occurs[1:]]
    return np.vstack([mean(level, cells) - mean(0, cells) for level, cells in enumerate(shared, 1)])
