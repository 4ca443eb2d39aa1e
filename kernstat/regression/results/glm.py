"""The results of a local likelihood fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.common.validation import choice
from kernstat.inference.family import is_overdispersed
from kernstat.regression.losses.likelihood import LikelihoodFit
from kernstat.regression.results.comparison import check_alone
from kernstat.regression.results.notes import MODELLED, Particulars
from kernstat.regression.results.plots import (
    is_binary,
    residual_view,
    standard_view,
    working_residuals,
)
from kernstat.regression.results.prediction import Prediction, new_weights
from kernstat.regression.results.query import Query
from kernstat.regression.results.residuals import quantile_residuals
from kernstat.regression.results.results import LocalResults
from kernstat.regression.results.scales import Affine, InverseLink, Scale
from kernstat.report.text import fixed, number
from kernstat.report.views import Observations, ResidualView
from kernstat.smoothers.base import Deriv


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
        return self._fit.dispersion

    @property
    def scale(self) -> float:
        """The dispersion where it is taken as known, and otherwise its estimate."""
        return self._estimation.errors.scale or self.dispersion

    @property
    def ssr(self) -> float:
        """The same as `pearson_chi2`."""
        return self.pearson_chi2

    @property
    def rsquared(self) -> float:
        """The share of the null deviance that the fit explains; NaN for a constant response."""
        fit, null = self._fit, self.null_deviance
        # A constant at the edge of its range is only approached, so the deviance is not quite 0.
        constant = not np.ptp(fit.y) and (fit.offset is None or null < 1e-9 * self.nobs)
        return np.nan if constant or null <= 0 else 1 - self.deviance / null

    @cached_property
    def resid_pearson(self) -> Any:
        """The Pearson residuals."""
        return self._estimation.by_row(self._signed_root(self._fit.response.pearson))

    @cached_property
    def resid_deviance(self) -> Any:
        """The deviance residuals."""
        return self._estimation.by_row(self._signed_root(self._fit.response.deviance))

    def _signed_root(self, squares: Callable[[Array, Array], Array]) -> Array:
        y, mean = self._fit.y, self._fit.fitted
        return np.sign(y - mean) * np.sqrt(self._fit.base.weighted(squares(y, mean)))

    def predict(
        self,
        exog: Any = None,
        *,
        deriv: Any = 0,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
        others: str | None = None,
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
        others : {"mean", "average"}, optional
            As in `LocalResults.predict`. The rows keep their own offsets, unless one is given.

        Returns
        -------
        Series or ndarray
        """
        offsets = {"offset": offset, "exposure": exposure}
        if others is not None:
            return self._with_others(exog, others, deriv, None, which, intervals=False, **offsets)
        return self._predict(self._estimation.query(exog, **offsets), deriv, which)

    def get_prediction(
        self,
        exog: Any = None,
        *,
        deriv: Any = 0,
        weights: Any = None,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
        others: str | None = None,
        versus: Any = None,
        compare: str = "link",
    ) -> Prediction:
        """Return the fit with standard errors and pointwise intervals.

        Parameters
        ----------
        exog, deriv, which, offset, exposure, others
            As in `predict`.
        weights : float or array_like, optional
            The weights of the new observations, such as a proportion's number of trials, for their
            intervals. By default 1, or the model's own at the rows of the data.
        versus : DataFrame, dict or array_like, optional
            As in `LocalResults.get_prediction`.
        compare : {"link", "difference", "ratio"}
            With `versus`, the difference on the link scale, or the difference or ratio of the
            two means.

        Returns
        -------
        Prediction
        """
        offsets = {"offset": offset, "exposure": exposure}
        check_alone(versus, compare, others=others, weights=weights)
        if versus is not None:
            choice("which", which, ("mean", "linear"))
            return self._compared(exog, versus, deriv, compare, **offsets)
        if others is not None:
            return self._with_others(exog, others, deriv, weights, which, intervals=True, **offsets)
        query = self._estimation.query(exog, **offsets)
        return self._prediction(query, deriv, new_weights(self._estimation, query, weights), which)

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

    def _scale(
        self, query: Query, deriv: Deriv, which: str = "mean", difference: bool = False
    ) -> Scale:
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

    def _particulars(self) -> Particulars:
        response, assumed = self._fit.response, self._estimation.errors.scale
        return Particulars(
            statistics=[
                ("Deviance Explained", fixed(self.rsquared)),
                ("Deviance", number(self.deviance, 5)),
                ("Pearson chi2", number(self.pearson_chi2, 5)),
                ("Pearson chi2 / df" if assumed else "Dispersion", number(self.dispersion)),
            ],
            rsquared=self.rsquared,
            settings=[("Model Family", response.name), ("Link Function", response.link_name)],
            notes=[*self._overdispersion(), *self._underdispersion()],
            scale="" if response.link_name == "Identity" else "link",
            variance="dispersion",
            weights="numbers of trials" if response.name == "Binomial" else Particulars.weights,
        )

    def _overdispersion(self) -> Iterator[str]:
        response, assumed = self._fit.response, self._estimation.errors.scale
        if not (response.known_scale and self.df_resid) or response.is_binary(self._fit.y):
            return
        ratio = self.dispersion / (assumed or 1)
        if ratio > 1.1 and is_overdispersed(ratio, self.df_resid):
            ignored = assumed and self.cov_type in MODELLED
            effect = (
                "ignore this, and are too small; use scale='X2'" if ignored else "allow for this"
            )
            yield (
                f"The response is overdispersed: its variance is {self.dispersion:.3g} times the "
                f"{response.name} family's. Standard errors {effect}."
            )

    def _underdispersion(self) -> Iterator[str]:
        errors = self._estimation.errors
        floored = errors.cov_type == "local" and not errors.scale
        if floored and self.dispersion < 0.9 * errors.least_scale:
            yield f"Standard errors take the dispersion as at least {errors.least_scale:g}."

    def _observations(self) -> Observations:
        fit, response = self._fit, self._link
        if response is None:
            return super()._observations()
        points, weights = fit.base.points, fit.base.weights
        alone = points.x.shape[1] == 1 and not points.linear.shape[1] and points.absorbed is None
        if alone and fit.offset is None:
            return Observations(fit.y, weights=weights, binary=is_binary(fit.y))
        # On the response's scale, only an exposure can be taken out of a row.
        if alone and fit.offset is not None and response.is_log:
            exposure, caption = np.exp(fit.offset), "points are per unit of exposure"
            return Observations(fit.y / exposure, caption, weights=fit.base.weighted(exposure))
        return working_residuals(fit)._replace(link=(response.family.link, response.mean))

    def _diagnostics(self) -> ResidualView:
        if self._fit.is_linear:
            return super()._diagnostics()
        fit, response, weights = self._fit, self._fit.response, self._fit.base.weights
        # A sampling weight says nothing of a row's distribution.
        trials = 1.0 if weights is None or self._data.sampled else weights
        resid = quantile_residuals(response, fit.y, fit.fitted, trials, self.scale)
        view = standard_view(residual_view(self._estimation, "Quantile residual", resid))
        binomial = response.name == "Binomial"
        return replace(view, calibration=(fit.fitted, fit.y, weights)) if binomial else view

    def _residuals(self) -> tuple[str, Array]:
        return "Pearson residual", self._signed_root(self._fit.response.pearson)
