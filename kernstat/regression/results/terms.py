"""The members that concern the smooth terms of a fit."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas, shared_threads
from kernstat.common.validation import unknown
from kernstat.data import capture
from kernstat.data.setting import Setting, completed
from kernstat.regression.additive_estimation import AdditiveEstimation
from kernstat.regression.additive_tests import test_curves
from kernstat.regression.results import hypothesis
from kernstat.regression.results.additive_terms import SmoothTerms, additive_view
from kernstat.regression.results.band import band_table, paired, read_method
from kernstat.regression.results.comparison import compared
from kernstat.regression.results.extremum import extremum
from kernstat.regression.results.hypothesis import HypothesisTest
from kernstat.regression.results.prediction import Prediction
from kernstat.regression.results.results import LocalResults
from kernstat.regression.results.scales import Affine
from kernstat.regression.results.section import Section
from kernstat.report.places import columns_along
from kernstat.report.plots.fit import plot_panels
from kernstat.report.plots.panels import Look, Picture, pictures
from kernstat.report.summaries.regression import summarise_additive
from kernstat.report.summaries.tables import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TermResults(LocalResults):
    """What the results of a sum of terms have, whatever its loss."""

    _estimation: AdditiveEstimation

    @cached_property
    def _smooths(self) -> SmoothTerms:
        return SmoothTerms(self._estimation)

    @cached_property
    def terms(self) -> pd.DataFrame:
        """Each smooth's `span` or `bandwidth`, its degrees of freedom, and the test of no effect.

        `df` is the curve's, and `chi2_df` the test's. A term with a curve for each level has a
        dict of windows, by level.
        """
        rows = {}
        for name in self._smooths.names:
            test = self.test_term(name)
            rows[name] = {
                **self._smooths.describe(name),
                "chi2": test.statistic,
                "chi2_df": test.df,
                "pvalue": test.pvalue,
            }
        columns = ["span", "bandwidth", "df", "chi2", "chi2_df", "pvalue"]
        return pd.DataFrame(list(rows.values()), list(rows), columns)

    def _size(self, kind: str) -> Any:
        sizes = {name: self._smooths.describe(name)[kind] for name in self._smooths.names}
        return sizes.popitem()[1] if len(sizes) == 1 else sizes

    @property
    def span(self) -> Any:
        """The span of the one smooth term, or a dict of them by term; None for a bandwidth."""
        return self._size("span")

    @property
    def bandwidth(self) -> Any:
        """The bandwidth of the one smooth term, or a dict of them by term; None for a span."""
        return self._size("bandwidth")

    @property
    def factor_bandwidth(self) -> dict[str, float]:
        """The λ of each factor inside a smooth, by name."""
        pairs = zip(self._estimation.terms.pieces, self._estimation.windows, strict=True)
        return {
            factor.name: value
            for piece, window in pairs
            for factor, value in zip(piece.smooth.data.factors, window.lambdas, strict=True)
        }

    def predict(self, exog: Any = None, *, term: str | None = None, **options: Any) -> Any:
        """Return the fit at some points, or one term of it.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points; by default the rows of the data.
        term : str, optional
            A smooth term, whose columns are then all that `exog` needs.
        **options
            As in `LocalGLMResults.predict`. With `term`, only `deriv`.

        Returns
        -------
        Series or ndarray
        """
        if term is None:
            return super().predict(exog, **options)
        query, deriv = self._smooths.query(term, exog), self._smooths.deriv(term, **options)
        return query.series(self._fit.predict(query.at, deriv))

    def get_prediction(
        self, exog: Any = None, *, term: str | None = None, **options: Any
    ) -> Prediction:
        """Return the fit, or one term of it, with standard errors and pointwise intervals.

        Parameters
        ----------
        exog, term
            As in `predict`.
        **options
            As in `LocalGLMResults.get_prediction`. With `term`, only `deriv` and `versus`.

        Returns
        -------
        Prediction
        """
        if term is None:
            return super().get_prediction(exog, **options)
        smooths, versus = self._smooths, options.pop("versus", None)
        query, deriv = smooths.query(term, exog), smooths.deriv(term, **options)
        if versus is not None:
            if exog is None:
                raise ValueError("versus needs exog, the points to compare with it.")
            other = smooths.query(term, completed(self._data, versus, exog))
            return compared(self._estimation, query, other, deriv)
        return Prediction(self._estimation.inference, query, deriv, Affine(), 1.0)

    def conf_band(
        self,
        exog: Any = None,
        *,
        term: str | None = None,
        alpha: float = 0.05,
        method: str = "tube",
        versus: Any = None,
        seed: Any = None,
        draws: int = 999,
        **options: Any,
    ) -> pd.DataFrame:
        """Return a simultaneous confidence band for one term, or for the whole fit at `exog`.

        Parameters
        ----------
        exog, term
            As in `predict`. By default the points are a grid over the term's predictors.
        alpha, method, versus, seed, draws, **options
            As in `LocalGLMResults.conf_band`.

        Returns
        -------
        DataFrame
        """
        smooths, common = self._smooths, {"method": method, "seed": seed, "draws": draws}
        if term is None:
            if exog is None and (len(smooths.names) != 1 or self._data.absorbed):
                example = f", as in term={smooths.names[0]!r}" if smooths.names else ""
                raise ValueError(f"A band needs its points in exog, or a smooth term{example}.")
            return super().conf_band(exog, alpha=alpha, versus=versus, **common, **options)
        query, other = smooths.grid(term) if exog is None else smooths.query(term, exog), None
        if versus is not None:
            if exog is None and query.at is not None:
                exog = self._data.decode(query.at)[smooths.columns(term)]
            versus = completed(self._data, versus, exog)
            query, other = paired(query, smooths.query(term, versus))
        bootstrap, deriv = read_method(method, alpha, seed, draws), smooths.deriv(term, **options)
        table = band_table(self._estimation, query, deriv, Affine(), alpha, other, bootstrap)
        return smooths.narrowed(term, table)

    def test_form(self, null: str = "linear", term: str | None = None) -> HypothesisTest:
        """Test whether a parametric form is enough for a smooth term, given the other terms.

        Parameters
        ----------
        null : str
            "constant", "linear", or an OLS formula in the term's predictors.
        term : str, optional
            The term; by default, all the smooths at once.

        Returns
        -------
        HypothesisTest
        """
        if not isinstance(null, str):
            raise TypeError(f"null must be 'constant', 'linear' or a formula, not {null!r}.")
        design: Any = null
        if null not in ("constant", "linear"):
            if null.isidentifier() and null not in self._data.names:
                raise ValueError(unknown("null", null, ["constant", "linear", *self._data.names]))
            design = self._estimation.order.sort(self._data.null_design(null, capture()))
        outcome = test_curves(self._estimation.inference, self._smooths.curves(term), design)
        whole = "each curve" if any(each.has_by for each in self._smooth_terms()) else "the mean"
        return HypothesisTest(f"{term or whole} is {null}", *outcome)

    def test_term(self, name: str) -> HypothesisTest:
        """Test whether a term matters, given the others.

        A smooth with `by` is tested whole: its level, unless another term holds it, and its shape.

        Parameters
        ----------
        name : str
            A smooth term, such as "lo(age)", or a linear one.

        Returns
        -------
        HypothesisTest
        """
        linear = self._data.linear_terms
        smooth = isinstance(name, str) and self._smooths.names
        if not smooth or name in linear or f"C({name})" in linear:
            return hypothesis.test_term(self._estimation, name)
        outcome = test_curves(self._estimation.inference, self._smooths.curves(name), "absent")
        return HypothesisTest(f"{name} has no effect", *outcome)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the fit: its linear coefficients, and under them its smooth `terms`.

        Parameters
        ----------
        alpha : float
            One less the confidence level of the intervals.

        Returns
        -------
        Summary
        """
        with shared_threads(), serial_blas():
            view = additive_view(self._estimation, self._particulars(), self.terms, alpha)
            return summarise_additive(view, alpha)

    def plot(
        self,
        ax: Any = None,
        *,
        term: str | None = None,
        predictor: str | None = None,
        at: Any = None,
        versus: Any = None,
        deriv: Any = 0,
        band: str | None = "simultaneous",
        alpha: float = 0.05,
        show_data: bool = True,
        bins: int | None = None,
        **style: Any,
    ) -> Figure:
        """Draw a panel for each smooth term, with its band.

        A least squares fit shows its partial residuals, a 0/1 response their binned means, and
        others a rug. A term with a numeric `by` shows its coefficient. A model of one term alone is
        drawn as `LocalResults.plot` does.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or sequence of them, optional
            Where to draw, with one for each term. By default, a new figure.
        term : str, optional
            Draw only this term.
        predictor : str, optional
            Draw the whole fit along this predictor, on the scale of the response; with `term`, a
            slice of that term.
        at : dict, optional
            Draw the whole fit along each term's predictors, with some columns held at these
            values. With a `term` that reads them all, draw that term there.
        versus : dict, optional
            As in `LocalResults.plot`, for the terms that read these columns.
        deriv, band, alpha, show_data, bins, **style
            As in `LocalResults.plot`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        look = Look.of(band, alpha, show_data, bins)
        return plot_panels(self._pictures(look, predictor, at, versus, deriv, term), ax, style)

    def extremum(
        self,
        kind: str = "max",
        *,
        term: str | None = None,
        predictor: str | None = None,
        at: Any = None,
        alpha: float = 0.05,
    ) -> pd.Series:
        """Find the peak or the trough of one term, or of the whole fit along a predictor.

        Parameters
        ----------
        kind, predictor, at, alpha
            As in `LocalResults.extremum`.
        term : str, optional
            A smooth term, whose own height is then the `value`. The interval of a periodic term
            may run past an end of the period.

        Returns
        -------
        Series
        """
        if term is None:
            return super().extremum(kind, predictor=predictor, at=at, alpha=alpha)
        section, held = self._term_section(term), Setting.read(self._data, at, "at")
        if not held.within(section.data):
            raise ValueError(f"With term, at sets only {', '.join(section.data.names)}.")
        return extremum(section, kind, predictor, held, alpha)

    def _smooth_terms(self) -> list[Any]:
        return [smooth.term for smooth in self._estimation.terms.specification.smooths]

    def _section(self, deriv: Any = 0) -> Section:
        return replace(super()._section(deriv), knot_gap=self._smooths.knot_gap)

    def _term_section(self, term: str, deriv: Any = 0) -> Section:
        return self._smooths.section(term, deriv, self._link is not None)

    def _pictures(
        self,
        look: Look,
        predictor: str | None = None,
        at: Any = None,
        versus: Any = None,
        deriv: Any = 0,
        term: str | None = None,
    ) -> list[Picture]:
        smooths, (held, reference) = self._smooths, self._settings(at, versus)
        if not smooths.names:
            raise ValueError("The model has no smooth term to plot.")
        if term is None and (smooths.is_whole or predictor is not None):
            return super()._pictures(look, predictor, at, versus, deriv)
        names = smooths.names if term is None else [term]
        if term is None and reference.given:
            names = [name for name in names if reference.within(smooths.reads(name))] or names
        # Terms that share a factor split its level between them, so only their sum has meaning.
        whole = (at is not None or (reference.given and len(names) > 1)) and term is None
        if whole or not held.within(smooths.reads(names[0])):
            read = (smooths.reads(name).numeric for name in names)
            free = dict.fromkeys(v.name for own in read for v in own if v not in held.values)
            draw = super()._pictures
            chosen = [predictor] if predictor else list(free) or [None]  # type: ignore[list-item]
            return [each for name in chosen for each in draw(look, name, at, versus, deriv)]
        found = []
        for name in names:
            view = self._term_section(name, deriv).view(held, reference)
            columns = columns_along(view.data, predictor, held)
            if term is None and len(view.data.numeric) > 1:
                # One panel for each term, and no refusal for the sake of a contour among them.
                contour = len(columns) == 2 and not (view.data.factors or reference.given)
                own = look._replace(band=None, bins=0) if contour else look
                found += pictures(view, columns if contour else columns[:1], own)
            else:
                plain = smooths.is_varying(name) and term is None
                found += pictures(view, columns, look._replace(bins=0) if plain else look)
        return found

    def local_fit(self, x0: Any) -> Any:
        """Refuse, since no one window gives an additive fit."""
        raise ValueError("local_fit() is for a model of one smooth. Use locpoly or semipar.")

    def asymptotics(self, exog: Any = None, design: str = "random") -> pd.DataFrame:
        """Refuse, since no one window gives an additive fit."""
        raise ValueError("asymptotics() is for a model of one smooth. Use locpoly or semipar.")

    def plot_selection(self, ax: Any = None) -> Figure:
        """Refuse, since each term had a search of its own."""
        raise ValueError(
            "plot_selection() is for a model of one smooth. See terms for the windows."
        )
