"""The results of a local likelihood fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kernstat.arrays import Array
from kernstat.exceptions import choice
from kernstat.fits.likelihood.fit import LikelihoodFit
from kernstat.inference.correction import corrected
from kernstat.results.prediction import Prediction, Scale
from kernstat.results.query import Query
from kernstat.results.results import LocalResults
from kernstat.smoothers.base import Deriv


@dataclass(frozen=True, eq=False)
class Affine(Scale):
    """A shift and a stretch of the link scale."""

    shift: Array | float = 0.0
    stretch: Array | float = 1.0
    has_observations = False

    def value(self, estimate: Array) -> Array:
        """Return an estimate."""
        return estimate * self.stretch + self.shift

    def error(self, estimate: Array, se: Array) -> Array:
        """Return its standard error."""
        return se * np.abs(self.stretch)

    def limits(self, estimate: Array, se: Array, critical: Array | float) -> tuple[Array, Array]:
        """Return the limits of its interval."""
        return super().limits(self.value(estimate), self.error(estimate, se), critical)


@dataclass(frozen=True, eq=False)
class InverseLink(Scale):
    """The scale of the response. With `guard`, a window with few events gets a score limit."""

    fit: LikelihoodFit
    query: Query
    guard: bool
    has_observations = False

    @property
    def _offset(self) -> Array | float:
        return 0.0 if self.query.offset is None else self.query.offset

    def value(self, estimate: Array) -> Array:
        """Return an estimate."""
        return self.fit.response.mean(estimate + self._offset)

    def error(self, estimate: Array, se: Array) -> Array:
        """Return its standard error, by the delta method."""
        return se * np.abs(self.fit.response.slope(estimate + self._offset))

    def limits(self, estimate: Array, se: Array, critical: Array | float) -> tuple[Array, Array]:
        """Return the limits on the link scale, mapped back."""
        response = self.fit.response
        ends = [end + self._offset for end in super().limits(estimate, se, critical)]
        low, high = np.sort([response.mean(end) for end in ends], axis=0)
        if response.bounded and not response.is_log:
            # A limit past 0 on the link scale is no mean, so there the log scale stands in.
            mean = np.abs(self.value(estimate))
            ratio = np.exp(np.minimum(critical * self.error(estimate, se) / mean, 50))
            low, high = np.where(ends[0] > 0, [low, high], [mean / ratio, mean * ratio])
        vague = se > 1
        if self.guard and response.known_scale and response.is_unitless and vague.any():
            floor, ceiling = self._score_limits(critical)
            low, high = (
                np.where(vague, np.fmax(low, floor), low),
                np.where(vague, np.fmin(high, ceiling), high),
            )
            centre = self.value(estimate)
            low, high = np.minimum(low, centre), np.maximum(high, centre)
        return low, np.minimum(high, 1.0) if response.name == "Binomial" else high

    def _score_limits(self, critical: Array | float) -> tuple[Array, Array]:
        """Return limits like Wilson's. Those of Wald run to the whole range when events are few."""
        fit, at = self.fit, self.query.at
        exposed = fit.offset is not None and fit.response.is_log
        smoother = corrected(fit.base.reweighted(np.exp(fit.offset)) if exposed else fit.base)  # type: ignore[arg-type]
        rows = 1 / smoother.evaluate(at, v=[smoother.unit_variance]).variances[0]
        rows = rows / np.exp(self._offset) if exposed else rows

        def ceiling(mean: Array) -> Array:
            events = mean * rows
            return (events + critical**2 / 2 + critical * np.sqrt(events + critical**2 / 4)) / rows

        mean = self.value(fit.predict(at))
        return (1 - ceiling(1 - mean) if fit.response.name == "Binomial" else 0 * mean), ceiling(
            mean
        )


class LocalGLMResults(LocalResults):
    """The results of a local likelihood fit.

    It has what `LocalResults` has. Intervals are built on the link scale and mapped back;
    `params` and the tests refer to the link scale, and L to the working response.
    """

    _fit: LikelihoodFit

    @property
    def family(self) -> Any:
        """The statsmodels family."""
        return self._fit.response.family

    @property
    def deviance(self) -> float:
        """The deviance."""
        return self._fit.criteria.loss

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of a constant, with the offset."""
        return self._fit.null_deviance()

    @property
    def pearson_chi2(self) -> float:
        """The sum of the squared Pearson residuals."""
        return self._fit.pearson

    @property
    def dispersion(self) -> float:
        """`pearson_chi2` over δ1; well above 1 for overdispersed counts."""
        return self.pearson_chi2 / (self.df_resid or np.nan)

    @property
    def scale(self) -> float:
        """The dispersion where it is taken as known, and otherwise its estimate."""
        return self._inference.errors.scale or self.dispersion

    @property
    def ssr(self) -> float:
        """The same as `pearson_chi2`."""
        return self.pearson_chi2

    @property
    def rsquared(self) -> float:  # type: ignore[override]
        """The share of the null deviance that the fit explains; NaN for a constant response."""
        fit, null = self._fit, self.null_deviance
        # A constant at the edge of its range is only approached, so the deviance is not quite 0.
        constant = not np.ptp(fit.y) and (fit.offset is None or null < 1e-9 * self.nobs)
        return np.nan if constant or null <= 0 else 1 - self.deviance / null

    @cached_property
    def resid_pearson(self) -> Any:
        """The Pearson residuals."""
        return self._signed_root(self._fit.response.pearson(self._fit.y, self._fit.fitted))

    @cached_property
    def resid_deviance(self) -> Any:
        """The deviance residuals."""
        return self._signed_root(self._fit.response.deviance(self._fit.y, self._fit.fitted))

    def _signed_root(self, squares: Array) -> Any:
        fit = self._fit
        return self._by_row(np.sign(fit.y - fit.fitted) * np.sqrt(fit.base.weighted(squares)))

    def predict(
        self,
        exog: Any = None,
        *,
        deriv: Any = 0,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
    ) -> Any:
        """Return the fit at some points.

        Parameters
        ----------
        exog, deriv
            As in `LocalResults.predict`. The mean has only a first derivative here.
        which : {"mean", "linear"}
            The scale of the response, or of the link.
        offset, exposure : float, array_like or str, optional
            By default the columns of `exog` that the model's own were named after, or none.

        Returns
        -------
        Series or ndarray
        """
        return self._predict(self._query(exog, offset=offset, exposure=exposure), deriv, which)

    def get_prediction(  # type: ignore[override]
        self,
        exog: Any = None,
        *,
        deriv: Any = 0,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
    ) -> Prediction:
        """Return the fit with standard errors and pointwise intervals.

        Parameters
        ----------
        exog, deriv, which, offset, exposure
            As in `predict`.

        Returns
        -------
        Prediction
        """
        query = self._query(exog, offset=offset, exposure=exposure)
        return self._prediction(query, deriv, which=which)

    def conf_band(
        self,
        exog: Any = None,
        *,
        alpha: float = 0.05,
        deriv: Any = 0,
        method: str = "tube",
        versus: Any = None,
        seed: Any = None,
        draws: int = 999,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
    ) -> pd.DataFrame:
        """Return a simultaneous confidence band.

        Parameters
        ----------
        exog, alpha, deriv, method, versus, seed, draws
            As in `LocalResults.conf_band`. A difference is always on the link scale.
        which, offset, exposure
            As in `predict`.

        Returns
        -------
        DataFrame
        """
        offsets = {"offset": offset, "exposure": exposure}
        return self._band(exog, alpha, deriv, method, versus, seed, draws, which, **offsets)

    def _scale(self, query: Query, deriv: Deriv, which: str, difference: bool = False) -> Scale:
        shift = 0.0 if query.offset is None else query.offset
        if choice("which", which, ("mean", "linear")) == "linear" or difference:
            return Affine(0.0 if deriv.order else shift)
        if deriv.order > 1 and self._fit.response.link_name != "Identity":
            raise ValueError(
                "Derivatives past the first are on the link scale: use which='linear'."
            )
        if deriv.order:
            return Affine(0.0, self._fit.response.slope(self._fit.predict(query.at) + shift))
        return InverseLink(self._fit, query, self.bias_correction)
