"""The results of a kernel density estimate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from kernstat.arrays import Array, combinations, effective_count
from kernstat.data import Dataset
from kernstat.exceptions import SparseDataWarning, warn
from kernstat.fits.density import Density, DensityEstimate
from kernstat.inference.pointwise import t_quantile
from kernstat.kernels import Kernel
from kernstat.lazy import cached_property
from kernstat.report.plots.density import plot_density
from kernstat.report.summaries.density import summarise_density
from kernstat.report.summaries.tables import Summary
from kernstat.report.views import DensityView
from kernstat.results.bandwidth import shown_widths
from kernstat.results.query import Query
from kernstat.sizes import LARGE_ROWS
from kernstat.smoothers.order import Order
from kernstat.storage import Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class DensitySpecification:
    """The density of the first `dimension` variables given the others, before it is fitted.

    `bandwidth` holds one width for each variable, or names a selector.
    """

    data: Dataset
    dimension: int
    kernel: Kernel
    bandwidth: Array | str

    def density(self, bandwidth: Array, compiled: bool) -> Density:
        """Return the density at some widths."""
        copies = Order.repeating(self.data.repeats)
        x, weights = copies.sort(self.data.points.x), copies.sort(self.data.weights)
        return Density(x, weights, self.kernel, bandwidth, self.dimension, compiled)


class KernelDensityResults(Stored):
    """A kernel density estimate, as ``KernelDensity.fit()`` returns it.

    The density of a date or duration is per day.

    Attributes
    ----------
    model : KernelDensity
        The model that was fitted.
    bias_correction : bool
        Whether intervals are built on the estimate with the narrower window.
    """

    def __init__(self, model: Any, density: Density, bias_correction: bool) -> None:
        self.model, self.bias_correction, self._density = model, bias_correction, density
        self._specification: DensitySpecification = model.specification

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._specification.data.nobs

    @property
    def bandwidth(self) -> Any:
        """The bandwidth used: a number or a duration, or a Series with several variables."""
        return shown_widths(self._specification.data, self._density.bandwidth)

    def pdf(self, exog: Any = None) -> Any:
        """Return the density at some points.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The points, with every variable of the model; by default the rows of the data. Columns
            without names are in the order of the formula, so y comes before x in "y ~ x".

        Returns
        -------
        Series or ndarray
            One value for each row of `exog`. It is NaN for an incomplete row, and for a
            conditional density where no data are near the given values.
        """
        query, at = self._query(exog)
        values = self._density.pdf(at)
        _warn_if_lost(values)
        return query.series(values)

    def get_prediction(self, exog: Any = None) -> DensityPrediction:
        """Return the density at some points, with standard errors and pointwise intervals.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            As in `pdf`.

        Returns
        -------
        DensityPrediction
        """
        query, at = self._query(exog)
        prediction = self._prediction(at, query)
        _warn_if_lost(prediction._fit.value)
        return prediction

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return tables of the bandwidths and of the density at a few quantiles.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        Summary
            It prints as text, and has `as_text`, `as_html`, `as_latex` and `as_csv`.
        """
        return summarise_density(self._view(), alpha)

    def plot(self, ax: Any = None, *, alpha: float = 0.05) -> Figure:
        """Draw the density.

        One variable gets a curve with pointwise intervals, two get contours, and more get the
        marginal density of each. A conditional density is drawn at three quantiles of the first
        given variable, with any others at their medians.

        Parameters
        ----------
        ax : Axes or sequence of Axes, optional
            Where to draw; by default in a new figure.
        alpha : float
            One less the confidence level.

        Returns
        -------
        Figure
        """
        return plot_density(self._view(), ax, alpha)

    def _view(self) -> DensityView:
        density, given = self._density, self._specification.bandwidth
        return DensityView(
            data=self._specification.data,
            x=density.x,
            dimension=density.dimension,
            kernel=density.kernel.name,
            bandwidth=density.bandwidth,
            reach=density.bandwidth * density.kernel.radius,
            selector=given if isinstance(given, str) else None,
            bias_correction=self.bias_correction,
            effective_rows=None if density.weights is None else effective_count(density.shares),
            pointwise=lambda at, alpha: self._prediction(at).summary_frame(alpha),
            margin=lambda columns: _merged(_margin(density, columns)).pdf,
        )

    @cached_property
    def _undersmoothed(self) -> Density:
        return self._density.undersmoothed()

    def _query(self, exog: Any) -> tuple[Query, Array]:
        data = self._specification.data
        query = Query(None, index=data.index) if exog is None else Query.of(data, exog)
        return query, (data.points if query.at is None else query.at).x

    def _prediction(self, at: Array, query: Query | None = None) -> DensityPrediction:
        fit = centre = self._density.estimate(at)
        if self.bias_correction:
            # Where the narrower window holds none of the given values, the fit's own must do.
            narrow = self._undersmoothed.estimate(at)
            centre = DensityEstimate(*np.where(np.isnan(narrow.value), fit, narrow))
        return DensityPrediction(query or Query(None), fit, centre)

    def _to_state(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "bandwidth": self._density.bandwidth,
            "compiled": self._density.compiled,
            "bias_correction": self.bias_correction,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = state["model"]
        density = model.specification.density(state["bandwidth"], state["compiled"])
        return cls(model, density, state["bias_correction"])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {repr(self.model)[1:-1]}>"


class DensityPrediction:
    """A density at some points, as ``get_prediction`` returns it.

    As in statsmodels, the attributes are arrays and `summary_frame` is labelled.
    """

    def __init__(self, query: Query, fit: DensityEstimate, centre: DensityEstimate) -> None:
        self._query, self._fit, self._centre = query, fit, centre

    @property
    def predicted_mean(self) -> Array:
        """The density."""
        return self._query.expand(self._fit.value)

    @property
    def var_pred_mean(self) -> Array:
        """Its variance."""
        return self._query.expand(self._fit.variance)

    @property
    def se_mean(self) -> Array:
        """Its standard error."""
        return np.sqrt(self.var_pred_mean)

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return pointwise intervals.

        They are score intervals, as for a count: never negative, and longer above than below.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        ndarray
            The lower and upper limits, as two columns.
        """
        return np.column_stack([self._query.expand(limit) for limit in self._limits(alpha)])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the estimates and intervals as a table.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        DataFrame
            `mean` (the density), `mean_se`, `mean_ci_lower` and `mean_ci_upper`; then `corrected`
            and `corrected_se`, the estimate on which the intervals are built.
        """
        lower, upper = self._limits(alpha)
        return self._query.frame(
            {
                "mean": self._fit.value,
                "mean_se": np.sqrt(self._fit.variance),
                "mean_ci_lower": lower,
                "mean_ci_upper": upper,
                "corrected": self._centre.value,
                "corrected_se": np.sqrt(self._centre.variance),
            }
        )

    def _limits(self, alpha: float) -> tuple[Array, Array]:
        return self._centre.limits(float(t_quantile(np.inf, alpha)))


def _margin(density: Density, columns: list[int]) -> Density:
    """Return the density of some columns: a product kernel integrates out those it omits."""
    if len(columns) == density.dimension:
        return density
    kept = [*columns, *range(density.dimension, density.x.shape[1])]
    x, bandwidth = density.x[:, kept], density.bandwidth[kept]
    return replace(density, x=x, bandwidth=bandwidth, dimension=len(columns))


def _merged(density: Density) -> Density:
    """Return a density that looks the same, on rows merged within a small part of the window."""
    if len(density.x) <= LARGE_ROWS or density.x.shape[1] == 1:
        return density
    sides = density.bandwidth * (density.kernel.radius / 8)
    steps = (np.unique(x, return_inverse=True)[1] for x in np.floor(density.x / sides).T)
    cell = combinations(steps, len(density.x))
    mass = np.bincount(cell, density.shares)
    x = np.column_stack([np.bincount(cell, x * density.shares) / mass for x in density.x.T])
    return replace(density, x=x, weights=mass)


def _warn_if_lost(values: Array) -> None:
    lost = np.isnan(values)
    if lost.any():
        warn(
            f"{lost.sum()} of {len(lost)} points have no rows near the values that the density is "
            "conditional on, and are NaN. Use a wider bandwidth.",
            SparseDataWarning,
        )
