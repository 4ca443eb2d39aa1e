"""The results of a local regression."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd

from kernstat.common.parallel import serial_blas, shared_threads
from kernstat.common.validation import choice
from kernstat.data.setting import completed
from kernstat.exceptions import SparseDataWarning, warn
from kernstat.inference.effects import Effects
from kernstat.inference.errors import ErrorModel
from kernstat.regression.estimation import Estimation
from kernstat.regression.results import hypothesis
from kernstat.regression.results.band import band_table, paired, read_method
from kernstat.regression.results.bandwidth import shown_bandwidth
from kernstat.regression.results.compact import CompactResults
from kernstat.regression.results.compaction import compact_state
from kernstat.regression.results.comparison import check_alone, compared
from kernstat.regression.results.exploration import CurveResults
from kernstat.regression.results.hypothesis import HypothesisTest
from kernstat.regression.results.margins import Margins, check_options, marginal_effects
from kernstat.regression.results.notes import Particulars
from kernstat.regression.results.others import average_predictions
from kernstat.regression.results.parameters import ParameterResults
from kernstat.regression.results.plots import is_binary
from kernstat.regression.results.prediction import Prediction, new_weights
from kernstat.regression.results.query import Query, read_deriv
from kernstat.regression.results.scales import Proportion, Scale
from kernstat.regression.results.state import pack_selection, unpack_selection
from kernstat.regression.results.statistics import FitStatistics
from kernstat.regression.results.summary import summary_view
from kernstat.regression.specification import contrast_names
from kernstat.report.summaries.regression import summarise
from kernstat.report.summaries.tables import Summary
from kernstat.report.text import fixed, number
from kernstat.smoothers.base import VALUE, Deriv
from kernstat.storage import Stored
from kernstat.storage.trust import rebuild_own


class LocalResults(FitStatistics, ParameterResults, CurveResults, Stored):
    """The results of a local regression, as ``fit()`` returns them.

    pandas in gives labelled pandas out, in the caller's order of rows. Attributes are computed
    on first use.

    Attributes
    ----------
    model : LocalPolynomial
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
    def span(self) -> float | None:
        """The span used, or None if a bandwidth was."""
        return self._estimation.window.span

    @property
    def bandwidth(self) -> Any:
        """The bandwidth used, or None if a span was.

        It is a number or a duration, a Series with several predictors, or a function.
        """
        return shown_bandwidth(self._estimation)

    @property
    def factor_bandwidth(self) -> dict[str, float]:
        """The λ of each factor, by name."""
        return self._estimation.lambdas

    # Average effects

    @property
    def _effects(self) -> Effects:
        return self._estimation.effects

    @property
    def _labels(self) -> list[str] | None:
        named = self._data.index is not None or self._data.formula is not None
        return self._estimation.specification.param_names if named else None

    @property
    def _plain_f(self) -> bool:
        return self.cov_type == "nonrobust" or not self.bias_correction

    @property
    def params(self) -> Any:
        """The mean slopes and mean contrasts, or a semiparametric model's linear coefficients."""
        if not self._data.linear_names:
            self._warn_of_lost_contrasts(self._effects)
        return super().params

    def get_margeff(self, at: str = "overall", method: str = "dydx", **options: Any) -> Margins:
        """Return the average slopes and contrasts on the scale of the response.

        There is one for each numeric predictor of the smooth, each level of a factor but its
        reference, and each other linear column. Like `params`, they are corrected for bias.

        Parameters
        ----------
        at : {"overall", "mean"}
            Average the effects over the rows; or take them at the means of the numeric
            predictors, with each factor's levels mixed in their shares on the link scale.
        method : {"dydx"}
            Slopes, and for factors the change from the reference level.
        **options
            statsmodels' `atexog`, `dummy` and `count` are refused, with what to use instead.

        Returns
        -------
        Margins
        """
        check_options(at, method, options)
        effects = marginal_effects(self._estimation, self._link, at)
        self._warn_of_lost_contrasts(effects)
        return Margins(effects, self._data, at, self.cov_type)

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

    # Predictions and tests

    def predict(self, exog: Any = None, *, deriv: Any = 0, others: str | None = None) -> Any:
        """Return the fit at some points.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points; by default the rows of the data. An incomplete row gives NaN.
        deriv : int, str or (str, int)
            The order of a derivative; with several predictors, the name of one.
        others : {"mean", "average"}, optional
            Let `exog` name only some of the variables. Each of its rows is set in all the rows of
            the data, over which "mean" averages the linear predictor, so that the other terms
            are at their means, and "average" the response's mean. Only a link makes them differ.

        Returns
        -------
        Series or ndarray
            One value for each row of `exog`.
        """
        if others is not None:
            return self._with_others(exog, others, deriv, intervals=False)
        query = self._estimation.query(exog)
        quick = self._estimation.without_sorting(query) if deriv == 0 else None
        if quick is None:
            return self._predict(query, deriv)
        query.warn_if_lost(*quick, fixed=True)
        return query.series(quick[0])

    def get_prediction(
        self,
        exog: Any = None,
        *,
        deriv: Any = 0,
        weights: Any = None,
        others: str | None = None,
        versus: Any = None,
    ) -> Prediction:
        """Return the fit at some points, with standard errors and pointwise intervals.

        Parameters
        ----------
        exog, deriv, others
            As in `predict`.
        weights : float or array_like, optional
            The weights of the new observations, for their intervals. By default 1, or the
            model's own at the rows of the data.
        versus : DataFrame, dict or array_like, optional
            A second `exog`, or one row, whose fit is subtracted. Columns that it leaves out are
            those of `exog`, so ``{"sex": "Female"}`` changes that one alone.

        Returns
        -------
        Prediction
        """
        check_alone(versus, others=others, weights=weights)
        if versus is not None:
            return self._compared(exog, versus, deriv)
        if others is not None:
            return self._with_others(exog, others, deriv, weights, intervals=True)
        query = self._estimation.query(exog)
        return self._prediction(query, deriv, new_weights(self._estimation, query, weights))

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
    ) -> pd.DataFrame:
        """Return a simultaneous confidence band.

        With one predictor it holds over the whole interval that `exog` spans, and with several
        at all the points of `exog` at once.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points; by default a grid over the data, without its sparse ends.
        alpha : float
            One less the confidence level.
        deriv : int, str or (str, int)
            As in `predict`.
        method : {"tube", "bootstrap"}
            The volume-of-tube formula, or a wild bootstrap.
        versus : DataFrame, dict or array_like, optional
            As in `get_prediction`. The band is then for the difference.
        seed : int or numpy.random.Generator, optional
            For the bootstrap.
        draws : int
            The number of bootstrap samples.

        Returns
        -------
        DataFrame
            The predictors, `mean` (the fit), `corrected` (the centre), `lower` and `upper`, with
            ``attrs["critical_value"]``.
        """
        return self._band(exog, alpha, deriv, method, versus, seed, draws)

    def test_form(self, null: str = "linear") -> HypothesisTest:
        """Test whether a parametric form is enough.

        The test does not depend on the span, and allows for unequal variances and for the
        dependence that `cov_type` names. Any linear terms stay in the null model.

        Parameters
        ----------
        null : str
            "constant", "linear", or an OLS formula in the predictors, such as "x + I(x**2)".

        Returns
        -------
        HypothesisTest
        """
        return hypothesis.test_form(self._estimation, null)

    def test_term(self, name: str) -> HypothesisTest:
        """Test whether a predictor matters, given the others; for a factor, whether groups differ.

        Parameters
        ----------
        name : str
            A predictor of the smooth, or a linear term.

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
            ``tables`` are the settings and statistics, `params`, the tests of no effect and of
            linearity, and the fit at a few quantiles of each predictor. Its ``notes`` say what
            the intervals assume, and what is unusual about this fit.
        """
        with shared_threads(), serial_blas():
            view = summary_view(self._estimation, self._particulars(), self._prediction, alpha)
            return summarise(view, alpha)

    # What a kind of model overrides

    def _scale(
        self, query: Query, deriv: Deriv, which: str = "mean", difference: bool = False
    ) -> Scale:
        """Return the way from the scale of the local polynomial to the one shown."""
        binary = is_binary(self._fit.y)
        return Proportion() if binary and not (deriv.order or difference) else Scale()

    def _particulars(self) -> Particulars:
        """Return the model's own part of the summary."""
        statistics = [
            ("R-squared", fixed(self.rsquared)),
            ("Adj. R-squared", fixed(self.rsquared_adj)),
            ("Sigma", number(self.scale**0.5)),
            ("Sigma (trace)", number(self.estimate_scale("trace") ** 0.5)),
        ]
        return Particulars(statistics, self.rsquared)

    # What every kind shares

    def _deriv(self, deriv: Any) -> Deriv:
        return read_deriv(self._data, self._fit.base, deriv)

    def _predict(self, query: Query, deriv: Any, which: str = "mean") -> Any:
        order = self._deriv(deriv)
        values = self._fit.predict(query.at, order)
        query.warn_if_sparse(self._fit.base, values)
        return query.series(self._scale(query, order, which).value(values))

    def _prediction(
        self, query: Query, deriv: Any = 0, weights: Any = 1.0, which: str = "mean"
    ) -> Prediction:
        order, inference = self._deriv(deriv), self._estimation.inference
        return Prediction(inference, query, order, self._scale(query, order, which), weights)

    def _compared(
        self, exog: Any, versus: Any, deriv: Any, compare: str = "link", **offsets: Any
    ) -> Prediction:
        estimation = self._estimation
        if exog is None:
            raise ValueError("versus needs exog, the points to compare with it.")
        first = estimation.query(exog, **offsets)
        second = estimation.query(completed(self._data, versus, exog), **offsets)
        return compared(estimation, first, second, self._deriv(deriv), compare, self._link)

    def _with_others(
        self,
        exog: Any,
        others: str,
        deriv: Any = 0,
        weights: Any = None,
        which: str = "mean",
        *,
        intervals: bool,
        **offsets: Any,
    ) -> Any:
        """Return what `get_prediction` does under `others`, or without `intervals`, `predict`."""
        estimation, averaged = self._estimation, choice("others", others, ("mean", "average"))
        if deriv != 0 or weights is not None:
            raise ValueError(
                "others takes neither deriv nor weights. For average slopes, use get_margeff()."
            )
        curved = self._scale(estimation.query(None), VALUE, which).curved
        query, values, spreads = average_predictions(
            estimation, exog, offsets, curved if averaged == "average" else None, intervals
        )
        scale = self._scale(query, VALUE, which).for_averages()
        if intervals:
            return Prediction(estimation.inference, query, VALUE, scale, 1.0, spreads)
        query.warn_if_sparse(self._fit.base, values)
        return query.series(scale.value(values))

    def _band(
        self,
        exog: Any,
        alpha: float,
        deriv: Any,
        method: str,
        versus: Any,
        seed: Any,
        draws: int,
        which: str = "mean",
        **offsets: Any,
    ) -> pd.DataFrame:
        bootstrap = read_method(method, alpha, seed, draws)
        query, other = self._estimation.grid(exog, **offsets), None
        if versus is not None:
            versus = completed(self._data, versus, exog, query.at)
            query, other = paired(query, self._estimation.query(versus, **offsets))
        order = self._deriv(deriv)
        scale = self._scale(query, order, which, other is not None)
        return band_table(self._estimation, query, order, scale, alpha, other, bootstrap)

    def _smooth_terms(self) -> list[Any]:
        """Return the terms that `term=` can name."""
        return []

    def _without_rows(self) -> Stored:
        terms = self._smooth_terms()
        state = compact_state(self, self._estimation, terms, self._pictures, self._link)
        return rebuild_own(
            CompactResults, state | {"labels": self._labels, "plain_f": self._plain_f}
        )

    def _to_state(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "errors": asdict(self._estimation.errors),
            "selection": pack_selection(self._estimation.selection),
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = state["model"]
        selection = unpack_selection(state["selection"], model.specification.options.window)
        errors = ErrorModel(**state["errors"])
        return cls(model, Estimation(model.specification, errors, selection))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {repr(self.model)[1:-1]}>"
