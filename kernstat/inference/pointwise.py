"""Estimates with their standard errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.common.validation import check_alpha
from kernstat.inference.correction import between_rows, corrected, sparseness, unseen_growth
from kernstat.inference.covariance import Covariance, Spread, effective_rows
from kernstat.inference.errors import ErrorModel
from kernstat.inference.estimators import Residuals
from kernstat.inference.variance import VarianceFunction, linear_factor
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.fit import Fit, ResidualFit
from kernstat.smoothers.pilots import smooth_part


class Pointwise(NamedTuple):
    """The fit at some points, and the estimate on which intervals are centred."""

    fit: Spread
    centre: Spread


def t_quantile(df: Array | float, alpha: float) -> Array:
    """Return the two-sided critical value of Student's t; infinite `df` gives the normal's."""
    check_alpha(alpha)
    df = np.minimum(df, 1e15)
    return -special.stdtrit(df.flat[0] if df.size and df.min() == df.max() else df, alpha / 2)


@dataclass(frozen=True, eq=False)
class Inference:
    """A fit together with a model of its errors.

    Attributes
    ----------
    fit : Fit
        The fit.
    errors : ErrorModel
        What is assumed about the errors.
    given : Covariance, optional
        Their covariance, where it has been summed over rows that are not at hand.
    shifts : ndarray, optional
        As rows, how the errors of the estimated variances of random effects move the fit.
    """

    fit: Fit
    errors: ErrorModel
    given: Covariance | None = None
    shifts: Array | None = None

    @cached_property
    def residuals(self) -> Residuals:
        """What the variances are estimated from."""
        working = source = self.fit.working
        # On knots a second pass over the rows would cost more than it corrects.
        # On precise rows the corrected fit may leave no residual at all.
        base = working.base
        if self.errors.bias_correction and base.design is None and not base.window.precise:
            source = ResidualFit(self._corrected, working.y, within=working.within)
        return Residuals(self.fit.free, source, self.errors, self.shifts)

    @cached_property
    def averaging(self) -> Inference:
        """The same for means over the rows, whose own effects make up for any `shifts`."""
        return self if self.shifts is None else replace(self, shifts=None)

    @property
    def variance(self) -> VarianceFunction:
        """σ²(x)."""
        return self.residuals.variance

    @property
    def mass(self) -> Array | None:
        """Each row's weight in a mean, which under sampling weights is over the population."""
        return self.fit.base.weights if self.errors.sampled else self.fit.counts

    @cached_property
    def _corrected(self) -> Smoother:
        """Kept, since with linear terms each smoother takes a pass over the data to build."""
        return self.fit.for_intervals(corrected(self.fit.working.smoother))

    @cached_property
    def covariance(self) -> Covariance:
        """The covariance of the errors."""
        found = self.given or self.residuals.covariance()
        return replace(found, df=min(found.df, self.fit.variance_df)) if self._is_loose else found

    @property
    def _is_loose(self) -> bool:
        return self.errors.bias_correction and self.fit.variance_df < np.inf

    def centre(self, deriv: Deriv = VALUE, apart: Sequence[int] = ()) -> Smoother:
        """Return the smoother on which intervals are centred."""
        smoother = self.fit.working.smoother
        # On knots the curves of a factor's levels are apart already.
        apart = apart if smoother.design is None else ()
        if not self.errors.bias_correction:
            return smoother.for_derivative(deriv, self.fit.counts).unpooled(apart)
        if deriv.order or apart:
            return corrected(smoother, deriv, apart)
        return self._corrected.for_derivative(deriv, self.fit.counts)

    def centred(self, smoother: Smoother, at: Points | None, deriv: Deriv) -> Spread:
        """Return the estimates of a smoother from `centre`, with the variances of their intervals.

        A selected span suits the bulk of the rows, and where they are sparse its window may be
        too wide even for the corrected fit. There the variance includes the squared bias that a
        fit of two degrees more reveals.
        """
        y, errors = self.fit.working.y, self.errors
        spread = self.covariance.spread(smoother, at, y, deriv)
        free, value = spread.value, self.fit.constrained(smoother, at, deriv, spread.value)
        value = self.fit.guarded(at, value, spread.variance) if deriv == VALUE else value
        spread = spread._replace(value=value)
        if errors.bias_correction:
            extra = self.fit.nonlinearity(at, deriv, spread.n_eff)
            spread = spread._replace(variance=spread.variance * (1 + extra))
        if errors.bias_correction and smoother.design is None and smoother.window.precise:
            # Few residuals are left, but their misfit makes them too large and not too small.
            spread = spread._replace(df=np.maximum(spread.df, 4))
            plain, variance = smooth_part(self.fit.working), spread.variance
            if deriv == VALUE and not smoother.linear_terms:
                variance = variance * unseen_growth(plain, value)
            extra = between_rows(plain, at) if at is not None and not deriv.order else 0.0
            spread = spread._replace(variance=variance + extra)
        if not (errors.selected and errors.bias_correction and smoother.on_line):
            return spread
        sparsity = sparseness(smoother, smoother.points if at is None else at)
        if not sparsity.any() or smoother.degree + 2 > min(smoother.max_degree, smoother.nobs / 4):
            return spread
        some, variance = np.flatnonzero(sparsity), spread.variance.copy()
        points = (smoother.points if at is None else at)[some]
        finer = smoother.but(degree=smoother.degree + 2)
        rough = self.covariance.spread(finer, points, y, deriv)
        noise = (
            np.maximum(rough.variance - variance[some], 0.2 * variance[some]) * smoother.degree / 2
        )
        bias = np.clip((rough.value - free[some]) ** 2 - noise, 0, 3 * variance[some])
        variance[some] += sparsity[some] * np.nan_to_num(bias)
        return spread._replace(variance=variance)

    def pointwise(self, at: Points | None, deriv: Deriv = VALUE) -> Pointwise:
        """Return the estimates at some points, or at the rows."""
        own = self._own(at, deriv)
        if not self.errors.bias_correction:
            return Pointwise(own, own)
        centre = self.centred(self.centre(deriv), at, deriv)
        lost = np.isnan(own.value)
        return Pointwise(own, Spread(*np.where(lost, np.nan, centre)) if lost.any() else centre)

    def _own(self, at: Points | None, deriv: Deriv) -> Spread:
        fit, scale = self.fit, self.errors.scale
        if self.errors.cov_type == "nonrobust" and (exact := fit.sandwich(at, deriv)) is not None:
            # This needs no fit at the rows, if the scale is known.
            value, variance = exact
            n_eff = effective_rows(
                fit.base, fit.base.evaluate(at, v=[fit.base.unit_variance]).variances[0]
            )
            df = np.full(len(value), np.inf)
            return Spread(value, variance * (scale or fit.free.dispersion), df, n_eff)
        working = fit.working
        own = self.covariance.spread(
            working.smoother.for_derivative(deriv, self.fit.counts), at, working.y, deriv
        )
        return own if fit is working else own._replace(value=fit.predict(at, deriv))

    def noise_variance(self, at: Points | None) -> tuple[Array | float, float]:
        """Return the variance, or dispersion, of a new row of weight 1, and its df."""
        errors = self.errors
        if errors.scale is not None:
            return errors.scale, np.inf
        if errors.cov_type == "nonrobust":
            return self.fit.working.scale, self.covariance.df
        variance = self.residuals.of_new_rows
        factor = (
            linear_factor(self.residuals.raw, variance(None), at)
            if self.fit.base.linear_terms
            else 1
        )
        # Whole counts take the family's own quantiles at the least.
        whole = errors.is_count and errors.least_scale > 0.99
        return np.maximum(variance(at) * factor, whole), variance.df
