"""The summary and the plots of a fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from kernstat.report.plots.diagnostics import plot_diagnostics
from kernstat.report.plots.fit import plot_fit
from kernstat.report.plots.selection import plot_selection
from kernstat.report.summaries.regression import summarise
from kernstat.report.summaries.tables import Summary
from kernstat.results.statistics import FitStatistics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from kernstat.results.results import LocalResults


class Displayed(FitStatistics):
    """The methods of `LocalResults` that show the fit."""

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
        return summarise(cast("LocalResults", self), alpha)

    def plot(
        self,
        ax: Any = None,
        *,
        predictor: str | None = None,
        deriv: Any = 0,
        alpha: float = 0.05,
        show_data: bool = True,
        **style: Any,
    ) -> Figure:
        """Plot the data, the fit and its simultaneous band.

        One numeric predictor gives a curve, or one for each of the 8 largest groups if there are
        factors. Two without factors give a contour. Otherwise each numeric predictor gets a
        slice, with the others at their median. Where other terms are held fixed, the points are
        partial residuals. A local GLM is drawn on the scale of the response.

        The corrected fit, on which the band is centred, is dashed in if the fit leaves the band.
        Far outliers are marked on the edge, and more than 10,000 rows are shaded by their
        density, or sampled if they are in groups.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or sequence of them, optional
            Where to draw, with one for each slice. By default, a new figure.
        predictor : str, optional
            Draw only the slice along this numeric predictor.
        deriv : int, str or (str, int)
            Draw a derivative, as in `predict`. An order alone refers to `predictor`.
        alpha : float
            One less the confidence level of the band.
        show_data : bool
            Whether to draw the rows; as a rug, where they have no place on the vertical axis.
        **style
            Keywords for the curve's ``Axes.plot``, such as `color` and `label`, or for
            ``Axes.contourf``, such as `levels` and `cmap`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_fit(cast("LocalResults", self), ax, predictor, deriv, alpha, show_data, style)

    def plot_diagnostics(self, fig: Figure | None = None) -> Figure:
        """Plot the residuals in four ways.

        The panels are the residuals against the one numeric predictor, or else the fit; their
        size, with the estimated standard deviation; a normal Q-Q plot of the residuals over that
        standard deviation; and leverage, or autocorrelation for dates and under "HAC".

        Parameters
        ----------
        fig : matplotlib.figure.Figure, optional
            An empty figure to draw in. By default, a new one.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_diagnostics(cast("LocalResults", self), fig)

    def plot_selection(self, ax: Any = None) -> Figure:
        """Plot the criterion of each candidate in `selection`, and mark the choice.

        A search over several bandwidths or λ is drawn against the trace of L. With
        ``bandwidth="adaptive"``, a second panel shows the bandwidth along the predictor.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; two of them for both panels of an adaptive bandwidth.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        ValueError
            If the smoothness was given, or came from a formula and not a search.
        """
        return plot_selection(cast("LocalResults", self), ax)
