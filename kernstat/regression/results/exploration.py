"""The figures of a regression, and the questions that people ask of its curve."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.data import Dataset
from kernstat.data.setting import Setting, with_absorbed
from kernstat.inference.grid import default_grid
from kernstat.regression.estimation import Estimation
from kernstat.regression.results.asymptotics import asymptotic_table
from kernstat.regression.results.bandwidth import candidates
from kernstat.regression.results.extremum import extremum
from kernstat.regression.results.influence import Influence
from kernstat.regression.results.local_fit import LocalFit, local_fit
from kernstat.regression.results.plots import partial_residuals, residual_view, selection_view
from kernstat.regression.results.query import read_deriv
from kernstat.regression.results.scales import Scale
from kernstat.regression.results.section import Section
from kernstat.report.places import columns_along
from kernstat.report.plots.diagnostics import plot_diagnostics, plot_selection
from kernstat.report.plots.fit import plot_panels
from kernstat.report.plots.panels import Look, Picture, pictures
from kernstat.report.views import Observations, ResidualView
from kernstat.smoothers.base import VALUE

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CurveResults(ABC):
    """The members of `LocalResults` that draw and examine the fit."""

    _estimation: Estimation
    _data: Dataset
    _scale: Callable[..., Scale]

    @property
    @abstractmethod
    def scale(self) -> float:
        """The variance of an error, or the dispersion."""

    def plot(
        self,
        ax: Any = None,
        *,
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
        """Plot the data, the fit and its band.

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
        at : dict, optional
            Hold some columns at these values, as in ``{"z": 0}``.
        versus : dict, optional
            Draw differences, on the link scale: each level's from one, as in
            ``{"sex": "Female"}``, or the curve's from its height at one value.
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
            that take the rows as independent. 0/1 responses get up to 20 unless this is 0.
        **style
            Keywords for the curve's ``Axes.plot``, such as `color`, `label` and `linestyle`, or
            for ``Axes.contourf``, such as `levels` and `cmap`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        look = Look.of(band, alpha, show_data, bins)
        return plot_panels(self._pictures(look, predictor, at, versus, deriv), ax, style)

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
        return plot_diagnostics(self._diagnostics(), fig)

    @cached_property
    def selection(self) -> pd.DataFrame | None:
        """The candidates tried, with their criterion and tr L; None if there was no search."""
        return candidates(self._estimation)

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
        return plot_selection(selection_view(self._estimation, self.selection), ax)

    def extremum(
        self,
        kind: str = "max",
        *,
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
        return extremum(self._section(), kind, predictor, Setting.read(self._data, at, "at"), alpha)

    def local_fit(self, x0: Any) -> LocalFit:
        """Return the weighted least squares problem at one point.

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

    @cached_property
    def resid_pearson(self) -> Any:
        """The residuals at a weight of 1, over their estimated standard deviation."""
        return self._estimation.by_row(self._residuals()[1] / (self.scale**0.5 or np.nan))

    def get_influence(self) -> Influence:
        """Return each row's leverage, studentised residual and Cook's distance.

        Returns
        -------
        Influence
        """
        known = self._estimation.errors.scale is not None
        return Influence(self._estimation, self._pulls(), self.scale, known)

    # What a kind of model overrides

    def _observations(self) -> Observations:
        """Return the rows to draw beside a curve."""
        return partial_residuals(self._estimation.fit)

    def _residuals(self) -> tuple[str, Array]:
        """Return the name and values of the residuals at a weight of 1, in the fit's order."""
        fit = self._estimation.fit
        name = "Residual" if fit.base.weights is None else "Weighted residual"
        return name, (fit.y - fit.fitted) / fit.base.unit_variance**0.5

    def _pulls(self) -> Array:
        """Return the residuals by which the rows pull on the fit, whose variance is `scale`."""
        return self._residuals()[1]

    def _diagnostics(self) -> ResidualView:
        """Return what `plot_diagnostics` shows."""
        return residual_view(self._estimation, *self._residuals())

    def _pictures(
        self,
        look: Look,
        predictor: str | None = None,
        at: Any = None,
        versus: Any = None,
        deriv: Any = 0,
    ) -> list[Picture]:
        """Return what each panel of `plot` shows."""
        held, reference = self._settings(at, versus)
        columns = columns_along(self._data, predictor, held)
        if len(columns) == 1 and isinstance(deriv, Integral):
            deriv = (self._data.numeric[columns[0]].name, deriv)
        return pictures(self._section(deriv).view(held, reference), columns, look)

    # What every kind shares

    def _settings(self, at: Any, versus: Any) -> tuple[Setting, Setting]:
        return Setting.read(self._data, at, "at"), Setting.read(self._data, versus, "versus")

    @property
    def _link(self) -> Any:
        """The family whose link bends the scale of the response, if any."""
        return self._scale(self._estimation.query(None), VALUE).curved

    def _section(self, deriv: Any = 0) -> Section:
        base = self._estimation.fit.base
        wanted, remarks = read_deriv(self._data, base, deriv), self._estimation.remarks
        shown = remarks and remarks.shown
        return Section(
            self._estimation,
            self._data,
            shown[0] if shown else base.points,
            wanted,
            order=wanted.order,
            axis=wanted.axis,
            scale=self._scale,
            grid=partial(default_grid, self._estimation.ruler),
            observations=(lambda: shown[1]) if shown else self._observations,
            embed=partial(with_absorbed, self._data),
            linked=self._link is not None,
            spread=self._estimation.ruler.points,
        )
