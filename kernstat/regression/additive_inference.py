"""The core's inference, with its sums over the rows taken once, on the knots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, Points, combinations
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.inference.covariance import Covariance, Spread, effective_rows
from kernstat.inference.errors import ErrorModel
from kernstat.inference.pointwise import Inference
from kernstat.inference.sandwich import Sandwich, TwoWay, cluster_groups
from kernstat.inference.target import Target
from kernstat.inference.variance import VarianceFunction
from kernstat.regression.losses.additive import AdditiveFit
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.knots.design import quadratic, scaled
from kernstat.smoothers.knots.smoother import AdditiveSmoother


class PooledVariance(VarianceFunction):
    """One variance for all the rows: several terms leave no row any near neighbours."""

    def __call__(self, at: Points | None) -> Array:
        """Return σ²."""
        return np.full(self.fit.base.nobs if at is None else len(at), self.fit.scale)

    def nearby(self, values: Array, at: Points | None) -> Array:
        """Return the mean of some values of the rows."""
        return np.full(len(values if at is None else at), values.mean())

    @property
    def df(self) -> float:
        """The residual degrees of freedom."""
        return self.fit.delta1


def pulled_squares(
    errors: ErrorModel, squares: Array, shares: Array, hat: Array, scale: float, always: bool = True
) -> Array:
    """Return the variances of rows at a weight of 1: their own, drawn to the pooled `scale`.

    Unless `always`, only their leverage draws them.
    """
    pull = always * _pull(errors) + (
        0 if errors.sampled else tuning.LEVERAGE_PULL * np.maximum(hat, 0)
    )
    return (squares + pull * max(scale, errors.least_scale)) / (shares + pull)


def _pull(errors: ErrorModel) -> float:
    return tuning.POOLED_PULL[2 if errors.sampled else int(errors.least_scale > 0)]


class _Pulled(Covariance):
    """Squared residuals that are drawn the more to the pooled variance, the fewer they are."""

    @property
    def is_diagonal(self) -> bool:
        return True

    def df_for(self, n_eff: Array) -> Array:
        steadier = (1 + tuning.LEVERAGE_PULL / np.maximum(n_eff, 1)) ** 2
        return super().df_for(n_eff * steadier)


@dataclass(frozen=True, eq=False, kw_only=True)
class OnKnots(Covariance):
    """A covariance of the errors, with that of X̃'Wy in hand.

    Attributes
    ----------
    whole : Covariance
        That of the errors.
    meat : ndarray
        That of X̃'Wy.
    nobs : int
        The number of rows.
    """

    whole: Covariance
    meat: Array
    nobs: int

    def spread(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        additive = cast(AdditiveSmoother, smoother)
        design = additive.design
        variance, norm = additive.variances(at, deriv, [self.meat, design.gram])
        if deriv == VALUE:
            codes = None if at is None else at.absorbed
            variance += design.own_variance(self.v, codes)
            norm += design.own_variance(smoother.unit_variance, codes)
        # One term rests on about as many rows as its share of the degrees of freedom.
        traces = (additive.traces[own].sum() for own in additive.layout.slices)
        rows = self.nobs / (max(traces, default=0) + 1)
        n_eff = effective_rows(smoother, np.maximum(norm, 1e-300))
        n_eff = np.full(len(norm), rows) if deriv.order else np.minimum(n_eff, self.nobs)
        df = self.whole.df_for(np.minimum(n_eff, rows))
        return Spread(smoother.apply(at, y, deriv), np.maximum(variance, 0), df, n_eff)

    def df_for(self, n_eff: Array) -> Array:
        """Return the degrees of freedom of estimates that rest on so many rows."""
        return self.whole.df_for(n_eff)

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        return self.whole.of(rows)

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X̃'Wy."""
        return self.meat

    @property
    def is_diagonal(self) -> bool:
        """Whether the errors are independent."""
        return self.whole.is_diagonal

    @property
    def smooth(self) -> None:
        """None, since every residual that should count does."""

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return self.whole.contrast(rows)

    def of_differences(
        self, smoother: Smoother, sides: tuple[Points, Points], deriv: Deriv, slopes: Array | None
    ) -> Array | None:
        """Return the variance of one side less the other, each times its row of any `slopes`."""
        additive = cast(AdditiveSmoother, smoother)
        if additive.points.absorbed is not None:
            return None
        factors = np.ones((2, len(sides[0]))) if slopes is None else slopes
        first, second = map(scaled, (additive.layout.basis(at, deriv) for at in sides), factors)
        return quadratic(first - second, additive.mapped(deriv, [self.meat])[0])

    def wild(self, resid: Array) -> Covariance:
        """Return the covariance of a wild bootstrap of some residuals."""
        return self.whole.wild(resid)


class AdditiveInference(Inference):
    """An additive fit together with a model of its errors."""

    has_root = True

    @property
    def smoother(self) -> AdditiveSmoother:
        """The smoother with the working weights."""
        return cast(AdditiveSmoother, self.fit.working.smoother)

    @cached_property
    def variance(self) -> VarianceFunction:
        """σ²."""
        working, pattern = self.fit.working, self.seasonality
        return PooledVariance(
            working if pattern is None else replace(working, y=working.y - pattern)
        )

    @cached_property
    @serial_blas()
    def covariance(self) -> Covariance:
        """The covariance of the errors."""
        errors, fit = self.errors, self.fit.working
        if errors.cov_type == "local" and errors.scale is None:
            whole = self._own_variances(fit)
        elif errors.cov_type == "cluster" and fit.base.points.absorbed is not None:
            whole = self._absorbed_clusters(fit)
        else:
            whole = errors.estimate(fit, self.variance, self.seasonality)
        meat = whole.of_design(self.smoother.design)
        if meat is None:
            return whole
        return OnKnots(whole.v, whole.df, whole.raw, whole=whole, meat=meat, nobs=len(fit.y))

    @property
    def _idle(self) -> Array:
        return cast(AdditiveFit, self.fit).idle

    def _own_variances(self, fit: LinearFit) -> Covariance:
        """Return each row's squared residual, drawn a little towards the pooled variance."""
        errors = self.errors
        hat = fit.hat - self.smoother.design.leverage
        v = pulled_squares(errors, fit.squares, fit.shares, hat, fit.scale)
        v *= max(errors.least_scale / max(np.delete(v, self._idle).mean(), 1e-300), 1)
        df = fit.delta1 if errors.bias_correction else np.inf
        kind = Covariance if errors.sampled else _Pulled
        return kind(v * fit.base.unit_variance, df, errors.bias_correction and _pull(errors) < 1)

    def _absorbed_clusters(self, fit: LinearFit) -> Covariance:
        """Return the sandwich with fixest's factor, which counts no effect within a cluster."""
        levels, ways = fit.base.points.absorbed, self.errors.ways()
        assert levels is not None
        kept = _shared_rows(levels, self._idle)
        used, counts = int(kept.sum()), [_count(codes[kept]) for codes in levels.T]
        nested = [
            any(combinations([codes, way], len(way)).max() == codes.max() for way in ways[:2])
            for codes in levels.T
        ]
        fitted = self.smoother.traces.sum() + 1
        fitted += sum(count - 1 for count, inside in zip(counts, nested, strict=True) if not inside)
        count = min(_count(codes[kept]) for codes in ways[:2])
        factor = count / max(count - 1, 1) * (used - 1) / max(used - fitted, 1)
        v, df = self.variance(None) * fit.base.unit_variance, max(count - 1, 1)
        raw = self.errors.bias_correction and bool(self.smoother.curves)
        found = [
            Sandwich(v, df, raw, groups=cluster_groups(codes, factor), resid=fit.resid)
            for codes in ways
        ]
        return found[0] if len(found) == 1 else TwoWay(v, df, raw, ways=tuple(found))

    def centre(self, deriv: Deriv = VALUE, apart: Sequence[int] = ()) -> Smoother:
        """Return the smoother on which intervals are centred."""
        return super().centre(deriv)

    def noise_variance(self, at: Points | None) -> tuple[Array | float, float]:
        """Return the variance, or dispersion, of a new row of weight 1, and its df."""
        errors, fit = self.errors, self.fit.working
        if errors.scale is not None:
            return errors.scale, np.inf
        usual = self.fit.base.mean_weight if errors.sampled else 1.0
        return max(fit.scale / usual, errors.least_scale), fit.delta1

    @serial_blas()
    def cov_of(self, weights: Array) -> Array:
        """Return the covariance matrix of some combinations of X̃'Wy, one to a row."""
        if isinstance(self.covariance, OnKnots):
            return weights @ self.covariance.meat @ weights.T
        return self.covariance.of(self.smoother.lift(weights))[0]

    def root(self, smoother: Smoother, target: Target, factor: Array | None = None) -> Array:
        """Return a matrix R for which RR' has the correlations of the estimates at some points."""
        additive = cast(AdditiveSmoother, smoother)
        factor = self.meat_root if factor is None else factor
        rows = additive.solved_basis(target.at, target.deriv, factor)
        if target.versus is None:
            return rows
        return rows - additive.solved_basis(target.versus, target.deriv, factor)

    def factor_of(self, covariance: Covariance) -> Array | None:
        """Return what `meat_root` would be under another covariance, if that is all of it."""
        if self.fit.base.points.absorbed is not None:
            return None
        meat = covariance.of_design(self.smoother.design)
        return _factor(meat) if meat is not None and meat.any() else None

    @cached_property
    @serial_blas()
    def meat_root(self) -> Array:
        """A matrix whose product with its transpose is the covariance of X̃'Wy."""
        meat = self.covariance.meat if isinstance(self.covariance, OnKnots) else np.zeros(1)
        # A constant response leaves no residuals to measure a tube by.
        return _factor(meat if meat.any() else self.smoother.design.gram)


def _factor(meat: Array) -> Array:
    from scipy.linalg.lapack import dpstrf

    upper, pivots, rank, _ = dpstrf(meat, tol=1e-13 * np.diag(meat).max())
    return np.triu(upper[:rank]).T[np.argsort(pivots)]


def _count(codes: Array) -> int:
    return int(np.count_nonzero(np.bincount(codes)))


def _shared_rows(levels: Array, idle: Array) -> Array:
    """Return the rows that no effect fits alone, even once such rows are left out."""
    kept = np.ones(len(levels), dtype=bool)
    kept[idle] = False
    while True:
        alone = np.any([np.bincount(codes, kept)[codes] == 1 for codes in levels.T], axis=0) & kept
        if not alone.any() or alone.sum() == kept.sum():
            return kept
        kept &= ~alone
