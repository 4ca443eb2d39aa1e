"""Average effects: mean slopes, mean contrasts, and linear coefficients."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from kernstat.arrays import Array, order_statistics
from kernstat.inference.correction import for_effects
from kernstat.inference.pointwise import Inference, t_quantile
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.semiparametric import PartialSmoother


class Effects(NamedTuple):
    """Estimates, their covariance matrix and its degrees of freedom, and the rows left out."""

    params: Array
    cov: Array
    df: float
    left_out: int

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
    smoother, points, left_out = working.smoother, working.smoother.points, 0
    if isinstance(smoother, PartialSmoother):
        rows = smoother.coefficient_rows
    else:
        # At a stray row, only the slope towards the others is known.
        stray = _strays(points.x) if points.x.shape[1] > 1 else np.zeros(len(points), dtype=bool)
        shares, finer = _equal_shares(~stray), for_effects(smoother)
        parts = [finer.over_rows(shares, Deriv(1, axis)) for axis in range(points.x.shape[1])]
        for factor in range(points.codes.shape[1]):
            contrasts, far = _mean_contrasts(smoother, factor)
            parts.append(contrasts)
            stray |= far
        rows, left_out = np.concatenate(parts), int(stray.sum())
    params = np.einsum("ij,j->i", rows, working.y - working.y[0])
    return Effects(params, *inference.covariance.of(rows), left_out)


def _equal_shares(chosen: Array) -> Array:
    return chosen[None] / np.count_nonzero(chosen)


def _mean_contrasts(smoother: Smoother, factor: int) -> tuple[Array, Array]:
    """Return the mean difference from the first level, were each row at each level in turn.

    Rows count only where their other factors' levels occur with both of those compared, and
    where both have rows nearby. Those that fail the second test are returned too.
    """
    separate, points = for_effects(smoother, [factor]), smoother.points
    codes = points.codes[:, factor]
    others = points.cells([j for j in range(points.codes.shape[1]) if j != factor])
    occurs = np.zeros((codes.max() + 1, others.max() + 1), dtype=bool)
    occurs[codes, others] = True
    axes = [(x, _reach(x)) for x in np.ascontiguousarray(points.x.T)]
    means: dict[tuple[int, bytes], Array] = {}

    def mean(level: int, chosen: Array) -> Array:
        key = (level, np.packbits(chosen).tobytes())
        if key not in means:
            means[key] = separate.over_rows(_equal_shares(chosen), VALUE, (factor, level))
        return means[key]

    def far_from(level: int) -> Array:
        return np.any([_far(x, x[codes == level], reach) for x, reach in axes], axis=0)

    contrasts, left_out, first = [], np.zeros(len(codes), dtype=bool), far_from(0)
    for level, both in enumerate(occurs[0] & occurs[1:], 1):
        chosen, far = (both if both.any() else ~both)[others], first | far_from(level)
        if (chosen & ~far).any():
            chosen &= ~far
            left_out |= far
        contrasts.append(mean(level, chosen) - mean(0, chosen))
    return np.vstack(contrasts), left_out


def _reach(x: Array) -> float:
    """Return the distance from the nearest row past which a fit is a wild guess."""
    return float(np.ptp(order_statistics(x, [0.05, 0.95])) or np.ptp(x)) / 2


def _far(x: Array, known: Array, reach: float) -> Array:
    """Return which values are beyond `reach` of all those `known`."""
    ranked = np.r_[-np.inf, np.sort(known), np.inf]
    gaps = np.flatnonzero(np.diff(ranked) > 2 * reach)
    return np.any([(x > ranked[j] + reach) & (x < ranked[j + 1] - reach) for j in gaps], axis=0)


def _strays(x: Array) -> Array:
    """Return which rows have no other within reach along some axis, unless all are so."""
    stray = np.zeros(len(x), dtype=bool)
    for values in np.ascontiguousarray(x.T):
        ranked = np.sort(values)
        apart = np.r_[True, np.diff(ranked) > _reach(values), True]
        stray |= np.isin(values, ranked[apart[1:] & apart[:-1]])
    return stray & ~stray.all()
