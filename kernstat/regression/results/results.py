"""The results of any regression, and what those of a mean add."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd

from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.exceptions import SparseDataWarning, warn
from kernstat.inference.effects import Effects
from kernstat.regression.compact.results import CompactResults
from kernstat.regression.estimation import Estimation
from kernstat.regression.results import hypothesis
from kernstat.regression.results.bandwidth import by_term, window_size
from kernstat.regression.results.exploration import CurveResults
from kernstat.regression.results.hypothesis import HypothesisTest
from kernstat.regression.results.margins import Margins, check_options, marginal_effects
from kernstat.regression.results.parameters import ParameterResults
from kernstat.regression.results.predicting import PredictionResults
from kernstat.regression.results.random import RandomResults
from kernstat.regression.results.summary import summarise, term_table
from kernstat.regression.specification import contrast_names
from kernstat.regression.state import pack_fits, unpack_fits
from kernstat.report.tables import Summary
from kernstat.storage import Stored


class RegressionResults(PredictionResults, CurveResults, ParameterResults, Stored):
    """What ``fit()`` returns for any regression.

    pandas in gives labelled pandas out, in the caller's order of rows. Attributes are computed
    on first use. Under a link, intervals are built on its scale and mapped back; `params` and the
    tests refer to that scale, and L to the working response.

    A smooth term is named without its options, as ``"lo(age)"``, even in a formula without
    ``lo()``. It is on the scale of the link, and centred to mean 0 over the rows.

    Attributes
    ----------
    model : LocalPolynomial or LocalQuantile
        The model that was fitted.
    """

    def __init__(self, model: Any, estimation: Estimation) -> None:
        self.model, self._estimation, self._data = model, estimation, estimation.data

    # How it was fitted

    @property
    def cov_type(self) -> str:
        """How the errors' variance is estimated."""
        return self._estimation.errors.cov_type

    @property
    def bias_correction(self) -> bool:
        """Whether intervals are centred on the corrected fit."""
        return self._estimation.errors.bias_correction

    @property
    def span(self) -> Any:
        """The span used, or None if a bandwidth was; with several smooths, a dict by term.

        A default window's span carries that window, so pass it on as it is, and not its digits.
        """
        return by_term(self._estimation, lambda j: window_size(self._estimation, j, "span"))

    @property
    def bandwidth(self) -> Any:
        """The bandwidth used, or None if a span was; with several smooths, a dict by term.

        It is a number or a duration, a Series with several predictors, or a function.
        """
        return by_term(self._estimation, lambda j: window_size(self._estimation, j, "bandwidth"))

    @property
    def factor_bandwidth(self) -> dict[str, float]:
        """The λ of each factor inside a smooth, by name."""
        return self._estimation.lambdas

    @cached_property
    def terms(self) -> pd.DataFrame:
        """Each smooth's `span` or `bandwidth`, its degrees of freedom, and the test of no effect.

        `df` is the curve's, and `chi2_df` the test's. A term with a curve for each level has a
        dict of windows, by level.
        """
        return term_table(self._estimation)

    # Average effects

    @property
    def _effects(self) -> Effects:
        return self._estimation.effects

    @property
    def _labels(self) -> list[str] | None:
        named = self._data.index is not None or self._data.formula is not None
        return (
            self._estimation.specification.param_names[: len(self._effects.params)]
            if named
            else None
        )

    @property
    def _plain_f(self) -> bool:
        return self.cov_type == "nonrobust" or not self.bias_correction

    @property
    def params(self) -> Any:
        """The linear coefficients, or the mean slopes and mean contrasts of a lone smooth."""
        if not self._data.linear_names:
            self._warn_of_lost_contrasts(self._effects)
        return super().params

    def get_margeff(self, at: Any = "overall", method: str = "dydx", **options: Any) -> Margins:
        """Return the average slopes and contrasts on the scale of the response.

        There is one for each numeric predictor of the smooth, each level of a factor but its
        reference, and each other linear column. Like `params`, they are corrected for bias.

        Parameters
        ----------
        at : {"overall", "mean"} or dict
            Average the effects over the rows; or take them at the means of the numeric
            predictors, with each factor's levels mixed in their shares on the link scale. A dict
            sets some variables in all the rows before averaging, as Stata's ``margins`` does. Lists
            of values give the effects at each of their combinations.
        method : {"dydx"}
            Slopes, and for factors the change from the reference level.
        **options
            statsmodels' `atexog`, `dummy` and `count` are refused, with what to use instead.

        Returns
        -------
        Margins
        """
        check_options(at, method, options)
        effects, settings = marginal_effects(self._estimation, at)
        self._warn_of_lost_contrasts(effects)
        return Margins(effects, self._data, settings, self.cov_type)

    def _warn_of_lost_contrasts(self, effects: Effects) -> None:
        pairs = zip(
            contrast_names(self._data), effects.params[len(self._data.numeric) :], strict=False
        )
        if lost := [name for name, value in pairs if np.isnan(value)]:
            warn(
                f"{', '.join(lost)} is NaN: the two levels share too little of the predictors' "
                "range for a contrast. Compare them at chosen points with conf_band(versus=...).",
                SparseDataWarning,
            )

    # Tests

    def test_form(self, null: str = "linear", term: str | None = None) -> HypothesisTest:
        """Test whether a parametric form is enough.

        The test holds after the span was selected, and allows for unequal variances and for the
        dependence that `cov_type` names. The other terms stay in the null model.

        Parameters
        ----------
        null : str
            "constant", "linear", or an OLS formula in the predictors, such as "x + I(x**2)".
        term : str, optional
            A smooth term; by default, all of them at once.

        Returns
        -------
        HypothesisTest
        """
        return hypothesis.test_form(self._estimation, null, term)

    def test_term(self, name: str) -> HypothesisTest:
        """Test whether a term or a variable matters, given the others.

        A smooth with `by` is tested whole: its level, unless another term holds it, and its shape.

        Parameters
        ----------
        name : str
            A term, such as "lo(age)" or "age:sex"; or a variable, whose terms are then tested
            together. Beside ``lo(week, by=arm)``, "arm" asks whether the curves differ at all.

        Returns
        -------
        HypothesisTest
        """
        return hypothesis.test_term(self._estimation, name)

    # Summary

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the fit.

        Parameters
        ----------
        alpha : float
            One less the confidence level of the intervals.

        Returns
        -------
        Summary
            It prints as text, and has ``as_text``, ``as_html``, ``as_latex`` and ``as_csv``. Its
            ``tables`` are the settings and statistics, `params`, and the smooth `terms`. One
            smooth without `by`, period or absorbed effects has in their place the tests of no
            effect and of linearity, and the fit at a few quantiles of each predictor. The
            ``notes`` say what the intervals assume, and what is unusual about this fit.
        """
        with serial_blas():
            return summarise(self._estimation, alpha)

    # Storage

    def _without_rows(self) -> Stored:
        return CompactResults._of(self)

    def _to_state(self) -> dict[str, Any]:
        return pack_fits(self.model, [self._estimation])

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state["model"], *unpack_fits(state))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {repr(self.model)[1:-1]}>"


class LocalResults(RegressionResults, RandomResults):
    """The results of a model of the mean: those of any regression, and the members of a GLM.

    Least squares counts as the Gaussian family.
    """

    @property
    def family(self) -> Any:
        """The statsmodels family."""
        return self._estimation.loss.family

    @property
    def deviance(self) -> float:
        """The deviance."""
        return self._fit.criteria.loss

    @property
    def null_deviance(self) -> float:
        """The deviance of a constant, with the offset."""
        return self._estimation.null_loss

    @property
    def pearson_chi2(self) -> float:
        """The sum of the squared Pearson residuals."""
        return self._fit.pearson

    @property
    def dispersion(self) -> float:
        """`pearson_chi2` over δ1; well above 1 for overdispersed counts."""
        return self._fit.dispersion

    @cached_property
    def resid_deviance(self) -> Any:
        """The deviance residuals."""
        return self._estimation.by_row(self._estimation.loss.deviance_residuals(self._fit))


class LocalGLMResults(LocalResults):
    """The results of a `LocalGLM`, which are those of `LocalResults`."""


class AdditiveResults(LocalResults):
    """The results of an `AdditiveModel`, which are those of `LocalResults`."""
