"""Average effects: mean slopes, mean contrasts, and linear coefficients."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from kernstat.arrays import Array, effective_count
from kernstat.inference.correction import for_effects
from kernstat.inference.covariance import Covariance, rescaled
from kernstat.inference.pointwise import Inference, t_quantile
from kernstat.inference.support import Support, bulk
from kernstat.smoothers.base import VALUE, Deriv, Smoother


class Effects(NamedTuple):
    """Estimates, with their covariance matrix.

    Attributes
    ----------
    params, cov, df : ndarray
        The estimates, their covariances and the degrees of freedom of each.
    left_out : int
        The number of rows that some of them leave out.
    """

    params: Array
    cov: Array
    df: Array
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
        return 2 * special.stdtr(np.minimum(self.df, 1e15), -np.abs(self.tvalues))

    def limits(self, alpha: float) -> Array:
        """Return the lower and upper confidence limits, as two columns."""
        return self.params[:, None] + np.outer(t_quantile(self.df, alpha) * self.bse, [-1, 1])

    def wald(self, columns: list[int]) -> tuple[float, float, float]:
        """Return Wald's χ² for some estimates all being 0, its df and its p-value.

        In small samples the χ² is the one with the p-value of Hotelling's T².
        """
        from scipy.linalg import pinvh

        params, df = self.params[columns], min(1 / np.mean(1 / self.df[columns] + 1e-300), 1e9)
        inverse, count = pinvh(self.cov[np.ix_(columns, columns)], rtol=1e-12, return_rank=True)
        statistic, left = float(params @ inverse @ params), max(df - count + 1, 1.0)
        pvalue = float(special.fdtrc(count, left, statistic * left / df / max(count, 1)))
        return (
            (float(special.chdtri(count, pvalue)) if pvalue > 1e-290 else statistic),
            count,
            pvalue,
        )


def average_effects(inference: Inference) -> Effects:
    """Return the linear coefficients if there are any, or else the slopes and then contrasts."""
    working = inference.fit.working
    smoother, points, left_out = working.smoother, working.smoother.points, 0
    corrects = inference.errors.bias_correction
    # Under sampling weights, the mean is over the population.
    mass = inference.fit.base.weights if inference.errors.sampled else None
    if smoother.linear_terms:
        rows, first = smoother.coefficient_rows, 0
    else:
        # At a stray row, only the slope towards the others is known.
        first = points.x.shape[1]
        stray = _strays(points.x) if first > 1 else np.zeros(len(points), dtype=bool)
        finer = for_effects(smoother) if corrects else smoother.for_derivative(Deriv(1))
        parts = [finer.over_rows(_shares(~stray, mass), Deriv(1, axis)) for axis in range(first)]
        for factor in range(points.codes.shape[1]):
            separate = for_effects(smoother, [factor]) if corrects else smoother.unpooled([factor])
            contrasts, far = _mean_contrasts(separate, factor, mass)
            parts.append(contrasts)
            stray |= far
        rows, left_out = np.concatenate(parts), int(stray.sum())
    lost = np.isnan(rows[:, 0])
    rows = np.where(lost[:, None], 0.0, rows) if lost.any() else rows
    params = np.einsum("ij,j->i", rows, working.y - working.y[0])
    cov, df = _robust(inference, rows, 0 if mass is not None else first)
    params[lost] = cov[lost] = cov[:, lost] = np.nan
    return Effects(params, cov, df, left_out)


def _robust(inference: Inference, rows: Array, first: int) -> tuple[Array, Array]:
    """Return the covariance of ``rows @ y`` and its df, from `first` on robust to any variances.

    A smooth variance function cannot see a variance that depends on a linear term or a level.
    """
    covariance = inference.covariance
    cov, df = covariance.of(rows)
    smooth = covariance.smooth
    if smooth is None or first == len(rows) or inference.errors.cov_type.startswith("HC"):
        return cov, df
    source, squares = inference.variance.fit, rows[first:] ** 2
    # A row that its own level fits leaves no residual, and keeps the smooth variance.
    own = (np.nan_to_num(source.resid) ** 2 + 0.02 * smooth) / (np.nan_to_num(source.shares) + 0.02)
    variances = np.diag(cov).copy()
    variances[first:] *= squares @ own / (squares @ smooth + 1e-300)
    rows_df = np.minimum(effective_count(squares * smooth), max(source.delta1, 1))
    df[first:] = np.minimum(rows_df, df[first:] if type(covariance) is not Covariance else np.inf)
    if type(covariance) is Covariance:
        cov[first:, first:] = (rows[first:] * own) @ rows[first:].T
    return rescaled(cov, variances), df


def _shares(chosen: Array, mass: Array | None) -> Array:
    weights = chosen if mass is None else chosen * mass
    return weights[None] / weights.sum()


def _mean_contrasts(separate: Smoother, factor: int, mass: Array | None) -> tuple[Array, Array]:
    """Return the mean difference from the first level, were each row at each level in turn.

    Rows count only where their other factors' levels occur with both of those compared, and
    where both have rows nearby. Those that fail the second test are returned too. Levels that
    do not overlap have no contrast, and get NaN.
    """
    points = separate.points
    codes = points.codes[:, factor]
    others = points.groups([j for j in range(points.codes.shape[1]) if j != factor])
    occurs = np.zeros((codes.max() + 1, others.max() + 1), dtype=bool)
    occurs[codes, others] = True
    means: dict[tuple[int, bytes], Array] = {}

    def mean(level: int, chosen: Array) -> Array:
        key = (level, np.packbits(chosen).tobytes())
        if key not in means:
            means[key] = separate.over_rows(_shares(chosen, mass), VALUE, (factor, level))
        return means[key]

    support = Support(points)
    contrasts, left_out = [], np.zeros(len(codes), dtype=bool)
    first = support.beyond(points.x, codes == 0)
    for level, both in enumerate(occurs[0] & occurs[1:], 1):
        own = codes == level
        chosen, far = (both if both.any() else ~both)[others], first | support.beyond(points.x, own)
        if not support.overlap(codes == 0, own) or not (chosen & ~far).any():
            contrasts.append(np.full((1, len(codes)), np.nan))
            continue
        left_out |= far
        contrasts.append(mean(level, chosen & ~far) - mean(0, chosen & ~far))
    return np.vstack(contrasts), left_out


def _strays(x: Array) -> Array:
    """Return which rows have no other within reach along some axis, unless all are so."""
    stray = np.zeros(len(x), dtype=bool)
    for values in np.ascontiguousarray(x.T):
        ranked = np.sort(values)
        apart = np.r_[True, np.diff(ranked) > bulk(values) / 2, True]
        stray |= np.isin(values, ranked[apart[1:] & apart[:-1]])
    return stray & ~stray.all()
