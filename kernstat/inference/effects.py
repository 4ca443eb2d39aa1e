"""Average effects: mean slopes, mean contrasts, and linear coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.parallel import serial_blas
from kernstat.inference.combinations import Combinations
from kernstat.inference.correction import for_effects
from kernstat.inference.covariance import Covariance, rescaled
from kernstat.inference.levels import comparable, sparse_contrasts
from kernstat.inference.pointwise import Inference, t_quantile
from kernstat.inference.support import bulk
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.knots.design import Design, gram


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

    @property
    def joint_df(self) -> float:
        """The degrees of freedom of their covariance matrix as a whole."""
        return min(1 / np.mean(1 / self.df + 1e-300), 1e9)

    def wald(self, columns: list[int]) -> tuple[float, float, float]:
        """Return Wald's χ² for some estimates all being 0, its df and its p-value.

        In small samples the χ² is the one with the p-value of Hotelling's T².
        """
        from scipy.linalg import pinvh

        params, df = self.params[columns], self._replace(df=self.df[columns]).joint_df
        inverse, count = pinvh(self.cov[np.ix_(columns, columns)], rtol=1e-12, return_rank=True)
        statistic, left = float(params @ inverse @ params), max(df - count + 1, 1.0)
        pvalue = float(special.fdtrc(count, left, statistic * left / df / max(count, 1)))
        return (
            (float(special.chdtri(count, pvalue)) if pvalue > 1e-290 else statistic),
            count,
            pvalue,
        )


class Functional(NamedTuple):
    """The estimate ``row @ (y - y[0]) + shift``, with y the working response."""

    row: Array
    shift: float = 0.0


class Averages:
    """The means over the rows that make up effects, on the scale of the local polynomial."""

    def __init__(self, inference: Inference) -> None:
        self.inference, self.working = inference, inference.fit.working
        self.mass = inference.mass

    def shares(self, chosen: Array) -> Array:
        """Return each row's weight in a mean over some of them."""
        weights = chosen if self.mass is None else chosen * self.mass
        return weights / weights.sum()

    def smoother(self, deriv: Deriv = VALUE, apart: Sequence[int] = ()) -> Smoother:
        """Return the smoother to average. The factors in `apart` are never pooled."""
        if self.inference.errors.bias_correction:
            return for_effects(self.working.smoother, apart)
        return self.inference.centre(deriv, apart)

    def at_level(self, smoother: Smoother, shares: Array, level: tuple[int, int]) -> Functional:
        """Return the mean, up to a constant, were every row at one level of a factor."""
        return Functional(smoother.over_rows(shares[None], VALUE, level)[0])

    def slopes(self) -> tuple[list[Functional], Array]:
        """Return the mean slopes, and which rows they leave out."""
        points = self.working.smoother.points
        axes = points.x.shape[1]
        # At a stray row, only the slope towards the others is known.
        stray = _strays(points) if axes > 1 else np.zeros(len(points), dtype=bool)
        if not axes:
            return [], stray
        finer, shares = self.smoother(Deriv(1)), self.shares(~stray)
        return self.gradient(finer, shares), stray

    def gradient(self, smoother: Smoother, shares: Array) -> list[Functional]:
        """Return the mean of each first derivative."""
        return [*map(Functional, smoother.slopes_over_rows(shares))]

    def of_smooth(self) -> tuple[list[Functional], int]:
        """Return the slopes and then the contrasts, and how many rows some leave out."""
        points, (parts, stray) = self.working.smoother.points, self.slopes()
        for factor in range(points.codes.shape[1]):
            contrasts, far = _mean_contrasts(self, factor)
            parts += contrasts
            stray |= far
        return parts, int(stray.sum())

    def estimate(self, rows: Array, shifts: Array | float, slopes: int, left_out: int) -> Effects:
        """Return the estimates of some functionals, of which the first so many are slopes."""
        lost = np.isnan(rows[:, 0])
        rows = np.where(lost[:, None], 0.0, rows) if lost.any() else rows
        found: Any
        y, design = self.working.y, self.working.smoother.design
        if design is None or self.inference.given is None:
            found, params = rows, np.einsum("ij,j->i", rows, y - y[0]) + shifts
        else:
            # The rows are a sample, on which each l shows what it takes of the totals of them all.
            products = gram(design.x, design.weights), (rows @ design.x).T
            found = Combinations(design, np.linalg.lstsq(*products, rcond=1e-12)[0].T)
            params = found.weights @ design.totals(y) + shifts
        cov, df = _robust(self.inference, found, 0 if self.inference.errors.sampled else slopes)
        params[lost] = cov[lost] = cov[:, lost] = np.nan
        return Effects(params, cov, df, left_out)

    def effects(self, linear: Sequence[Functional] = ()) -> Effects:
        """Return the slopes, the contrasts, and then any effects of linear terms."""
        parts, left_out = self.of_smooth()
        rows, shifts = map(np.array, zip(*parts, *linear, strict=True))
        return self.estimate(rows, shifts, self.working.smoother.points.x.shape[1], left_out)


def average_effects(inference: Inference) -> Effects:
    """Return the linear coefficients if there are any, or else the slopes and then contrasts."""
    averages, smoother = Averages(inference), inference.fit.working.smoother
    if smoother.linear_terms:
        knots: Any = smoother
        # The l of many coefficients on many rows are too large to hold, and Dask has no rows.
        wide = smoother.linear_terms >= sizes.WIDE_COLUMNS and smoother.nobs > sizes.EXACT_ROWS
        if smoother.design is None or not (wide or inference.given):
            return averages.estimate(smoother.coefficient_rows, 0.0, 0, 0)
        rows = Combinations(smoother.design, knots.slopes)
        with serial_blas():
            params = smoother.coefficients(inference.fit.working.y)
            return Effects(params, *_robust(inference, rows, 0), 0)
    levels = smoother.points.codes.max(axis=0, initial=0).sum()
    wide = smoother.interpolated and levels > 8 and levels * smoother.nobs > sizes.DENSE_CONTRASTS
    return _among_many_levels(averages) if wide else averages.effects()


@serial_blas()
def _among_many_levels(averages: Averages) -> Effects:
    """Return the slopes and contrasts without a dense l for each."""
    from scipy.linalg import block_diag
    from scipy.sparse import csr_array, vstack

    (slopes, stray), y, inference = averages.slopes(), averages.working.y, averages.inference
    dense = np.array([row for row, _ in slopes])
    parts = [(csr_array(np.nan_to_num(dense)), np.diag(1.0 * ~np.isnan(dense[:, 0])))]
    for factor in range(averages.working.smoother.points.codes.shape[1]):
        *part, far = sparse_contrasts(averages.smoother(VALUE, [factor]), factor, averages.mass)
        parts.append((part[0], part[1]))
        stray |= far
    design = Design(vstack([each for each, _ in parts]).T.tocsr(), np.ones(len(y)))
    rows = Combinations(design, block_diag(*(each for _, each in parts)))
    params, lost = rows.weights @ design.totals(y), ~rows.weights.any(axis=1)
    cov, df = _robust(inference, rows, 0 if inference.errors.sampled else len(slopes))
    params[lost] = cov[lost] = cov[:, lost] = np.nan
    return Effects(params, cov, df, int(stray.sum()))


def _under(covariance: Covariance, rows: Any) -> tuple[Array, Array]:
    return covariance.of(rows) if isinstance(rows, np.ndarray) else rows.under(covariance)


def _robust(inference: Inference, rows: Any, first: int) -> tuple[Array, Array]:
    """Return the covariance of ``rows @ y`` and its df, from `first` on robust to any variances.

    A smooth variance function cannot see a variance that depends on a linear term or a level.
    """
    covariance = inference.covariance
    cov, df = _under(covariance, rows)
    smooth = covariance.smooth
    if smooth is None or first == len(rows) or inference.errors.cov_type.startswith("HC"):
        return cov, df
    source = inference.residuals.source
    # A row that its own level fits leaves no residual, and keeps the smooth variance.
    squares = (
        source.squares * source.base.unit_variance * (source.within.heavy if source.within else 1)
    )
    own = (np.nan_to_num(squares) + 0.02 * smooth) / (np.nan_to_num(source.shares) + 0.02)
    robust = _under(Covariance(own, np.inf), rows[first:])[0]
    plain, rows_df = _under(Covariance(smooth, max(source.delta1, 1), raw=True), rows[first:])
    variances = np.diag(cov).copy()
    variances[first:] *= np.diag(robust) / (np.diag(plain) + 1e-300)
    df[first:] = np.minimum(rows_df, np.inf if covariance.is_diagonal else df[first:])
    if covariance.is_diagonal:
        cov[first:, first:] = robust
    return rescaled(cov, variances), df


def _mean_contrasts(averages: Averages, factor: int) -> tuple[list[Functional], Array]:
    """Return the mean difference from the first level, were each row at each level in turn.

    The rows that are too far from a level to count are returned too. Levels that do not overlap
    have no contrast, and get NaN.
    """
    separate = averages.smoother(VALUE, [factor])
    points = separate.points
    means: dict[tuple[int, bytes], Functional] = {}

    def mean(level: int, chosen: Array) -> Functional:
        key = (level, np.packbits(chosen).tobytes())
        if key not in means:
            means[key] = averages.at_level(separate, averages.shares(chosen), (factor, level))
        return means[key]

    contrasts, left_out = [], np.zeros(len(points), dtype=bool)
    for level, (chosen, far) in enumerate(comparable(points, factor, points.x), 1):
        if not chosen.any():
            contrasts.append(Functional(np.full(len(points), np.nan)))
            continue
        left_out |= far
        new, old = mean(level, chosen), mean(0, chosen)
        contrasts.append(Functional(new.row - old.row, new.shift - old.shift))
    return contrasts, left_out


def _strays(points: Points) -> Array:
    """Return which rows have no other within reach along some axis, unless all are so."""
    stray = np.zeros(len(points), dtype=bool)
    for values, ranked in zip(points.x.T, points.ranked, strict=True):
        apart = np.r_[True, np.diff(ranked) > bulk(ranked) / 2, True]
        stray |= np.isin(values, ranked[apart[1:] & apart[:-1]])
    return stray & ~stray.all()
