"""The figures of a regression, and the questions that people ask of its curve."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from kernstat.common.lazy import cached_property
from kernstat.data import Dataset
from kernstat.data.setting import Setting
from kernstat.regression.plots.diagnostics import plot_diagnostics, plot_selection
from kernstat.regression.plots.fit import plot_panels
from kernstat.regression.plots.panels import Look, panels
from kernstat.regression.results.bandwidth import by_term, candidates
from kernstat.regression.results.extremum import extremum
from kernstat.regression.results.inverse import inverse
from kernstat.regression.results.local_fit import LocalFit, asymptotic_table, local_fit
from kernstat.regression.results.prediction import check_alone, is_link_ratio
from kernstat.regression.results.section import Section, section_of
from kernstat.regression.results.statistics import FitStatistics, Influence

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CurveResults(FitStatistics):
    """The members of `RegressionResults` that draw and examine the fit."""

    _data: Dataset

    def plot(
        self,
        ax: Any = None,
        *,
        term: str | None = None,
        predictor: str | None = None,
        at: Any = None,
        versus: Any = None,
        compare: str = "link",
        deriv: Any = 0,
        band: str | None = "simultaneous",
        alpha: float = 0.05,
        show_data: bool = True,
        bins: int | None = None,
        **style: Any,
    ) -> Figure:
        """Plot the data, the fit and its band.

        One numeric predictor gives a curve, or one for each of the 8 largest groups if there are
        factors. Two without factors give a contour. Otherwise each numeric predictor gets a
        slice, with the others at their median. Where other terms are held fixed, the points are
        partial residuals. A local GLM is drawn on the scale of the response.

        Several smooths, or one with `by` or a period beside other terms, get a panel for each
        `term`, with its partial residuals: binned for a 0/1 response, and a rug for counts with
        zeros. A term with a numeric `by` shows its coefficient.

        The corrected fit, on which the band is centred, is dashed in if the fit leaves the band.
        Far outliers are marked on the edge, and more than 10,000 rows are shaded by their
        density, or sampled if they are in groups.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or sequence of them, optional
            Where to draw, with one for each panel. By default, a new figure.
        term : str, optional
            Draw only this smooth term.
        predictor : str, optional
            Draw only the slice of the whole fit, or of `term`, along this numeric predictor.
        at : dict, optional
            Hold some columns at these values, as in ``{"z": 0}``. The whole fit is then drawn,
            unless a `term` reads them all.
        versus : dict, optional
            Draw differences, on the link scale: each level's from one, as in
            ``{"sex": "Female"}``, or the curve's from its height at one value.
        compare : {"link", "ratio"}
            "ratio" draws their exponentials on a log axis: rate ratios under the log link, and
            odds ratios under the logit.
        deriv : int, str or (str, int)
            Draw a derivative, as in `predict`. An order alone refers to `predictor`.
        band : {"simultaneous", "pointwise", None}
            The band.
        alpha : float
            One less the confidence level of the band.
        show_data : bool
            Whether to draw the rows; as a rug, where they have no place on the vertical axis.
        bins : int, optional
            Draw the means of so many bins of equal count in place of the points, with intervals
            under the fit's `cov_type`. 0/1 responses get up to 20 unless this is 0.
        **style
            Keywords for the curve's ``Axes.plot``, such as `color`, `label` and `linestyle`, or
            for ``Axes.contourf``, such as `levels` and `cmap`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        look = Look.of(band, alpha, show_data, bins)
        held, other = Setting.read(self._data, at, "at"), Setting.read(self._data, versus, "versus")
        check_alone(other.given or None, compare)
        look = look._replace(ratio=is_link_ratio(self._estimation.loss, compare, deriv))
        pictures = panels(self._estimation, look, predictor, held, other, deriv, term)
        return plot_panels(pictures, ax, style)

    def plot_diagnostics(self, fig: Figure | None = None) -> Figure:
        """Plot the residuals in four ways.

        The panels are the residuals against the one numeric predictor, or else the fit; their
        size, with the estimated standard deviation; a normal Q-Q plot of the residuals over that
        standard deviation; and leverage, or autocorrelation for dates and under "HAC".

        A likelihood model shows randomised quantile residuals, which are standard normal if its
        family is right. For a binomial response, the second panel is its calibration.

        Parameters
        ----------
        fig : matplotlib.figure.Figure, optional
            An empty figure to draw in. By default, a new one.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_diagnostics(self._estimation, self.scale, fig)

    @cached_property
    def selection(self) -> Any:
        """The candidates tried, with their criterion and tr L; None if there was no search.

        It is a DataFrame, or a dict of them by term or by level, as `span` is.
        """
        return by_term(self._estimation, partial(candidates, self._estimation))

    def plot_selection(self, ax: Any = None, *, term: str | None = None) -> Figure:
        """Plot the criterion of each candidate in `selection`, and mark the choice.

        A search over several bandwidths or λ is drawn against the trace of L. With
        ``bandwidth="adaptive"``, a second panel shows the bandwidth along the predictor.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw: one for each curve that had a search, or two for both panels of an
            adaptive bandwidth.
        term : str, optional
            Draw only the searches of this smooth term.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        ValueError
            If the smoothness was given, or came from a formula and not a search.
        """
        return plot_selection(self._estimation, term, ax)

    def extremum(
        self,
        kind: str = "max",
        *,
        term: str | None = None,
        predictor: str | None = None,
        at: Any = None,
        alpha: float = 0.05,
    ) -> pd.Series:
        """Find the peak or the trough of the curve, with a confidence interval for its place.

        The search leaves out the sparse ends of the data, as the default band does.

        Parameters
        ----------
        kind : {"max", "min"}
            Which to find.
        term : str, optional
            A smooth term, whose own height is then the `value`. The interval of a periodic term
            may run past an end of the period.
        predictor : str, optional
            The numeric predictor that varies, if there are several.
        at : dict, optional
            The level of each factor in the smooth, and any values at which to hold other columns.
        alpha : float
            One less the confidence level.

        Returns
        -------
        Series
            `location`; `lower` and `upper`, which hold every place that no other is significantly
            above (or below); and `value`, the fit there. If the place may be an end of the data,
            there is a warning, and ``attrs["at_end"]`` is True.
        """
        section, held = self._held(term, at)
        return extremum(section, kind, predictor, held, alpha)

    def inverse(
        self,
        y: Any,
        *,
        term: str | None = None,
        predictor: str | None = None,
        at: Any = None,
        alpha: float = 0.05,
        obs: bool = False,
        weights: float | None = None,
    ) -> pd.Series | pd.DataFrame:
        """Find where a rising or falling curve reaches a height, with a confidence interval.

        Parameters
        ----------
        y : float or array_like
            The heights, on the scale of the response: 0.5 gives the ED50 of a logit.
        term, predictor, at, alpha
            As in `extremum`.
        obs : bool
            Whether each height is a new reading, as in an assay, whose own noise then counts.
        weights : float, optional
            The weight of those readings, such as 2 for means of duplicates.

        Returns
        -------
        Series, or DataFrame with a row for each height
            `location`, which is NaN if the curve does not reach the height within the data; and
            `lower` and `upper`, between which the pointwise intervals hold it. A limit that the
            data do not set is infinite, or NaT.

        Raises
        ------
        ValueError
            If the curve is flat, or both rises and falls through a height.
        """
        section, held = self._held(term, at)
        return inverse(section, y, predictor, held, alpha, obs, weights)

    def _held(self, term: str | None, at: Any) -> tuple[Section, Setting]:
        section, held = section_of(self._estimation, term), Setting.read(self._data, at, "at")
        if term is not None and not held.within(section.data):
            raise ValueError(f"With term, at sets only {', '.join(section.data.names)}.")
        return section, held

    def local_fit(self, x0: Any) -> LocalFit:
        """Return the weighted least squares problem at one point.

        It is for a model of one smooth, without `by` or period, and takes other terms as known.

        Parameters
        ----------
        x0 : scalar, dict or one-row DataFrame
            The point.

        Returns
        -------
        LocalFit
        """
        return local_fit(self._estimation, x0)

    def asymptotics(self, exog: Any = None, design: str = "random") -> pd.DataFrame:
        """Estimate the leading terms of the fit's bias and variance, away from the boundary.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points; by default the grid of `conf_band`.
        design : {"random", "fixed"}
            At even degrees a random design adds a term in f'/f to the bias.

        Returns
        -------
        DataFrame
            The predictor, `density`, `bias`, `variance`, `amse`, and the locally optimal
            bandwidth `h_opt`, in days for a date.
        """
        return asymptotic_table(self._estimation, exog, design)

    def get_influence(self) -> Influence:
        """Return each row's leverage, studentised residual and Cook's distance.

        Returns
        -------
        Influence
        """
        estimation, known = self._estimation, self._estimation.errors.scale is not None
        return Influence(estimation, estimation.loss.pulls(self._fit), self.scale, known)
