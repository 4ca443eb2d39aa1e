"""Four plots of the residuals."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from kernstat.arrays import Array, Points
from kernstat.data.clock import find_clock, has_dates
from kernstat.fits.likelihood.fit import LikelihoodFit
from kernstat.lazy import cached_property
from kernstat.report.plots.curves import curve_range
from kernstat.report.plots.figures import axis_values, get_panels, name_axis
from kernstat.report.plots.scatter import (
    GREY,
    View,
    add_legend,
    bulk_range,
    predictor_range,
    sample,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from kernstat.results.results import LocalResults


def plot_diagnostics(results: LocalResults, fig: Figure | None) -> Figure:
    """Draw the residuals, their size, their quantiles, and leverage or autocorrelation."""
    fig, axes = get_panels(4, fig=fig)
    panels = _Panels(results)
    serial = results.cov_type == "HAC" or has_dates(results.model.data)
    last = panels.autocorrelation if serial else panels.leverage
    for draw, ax in zip(
        (panels.residuals, panels.scale, panels.quantiles, last), axes, strict=True
    ):
        draw(ax)
        add_legend(ax)
    return fig


@dataclass(frozen=True, eq=False)
class _Panels:
    results: Any

    @cached_property
    def _resid(self) -> Array:
        """The residuals of rows of weight 1; Pearson's for a likelihood fit."""
        results, fit = self.results, self.results._fit
        if isinstance(fit, LikelihoodFit):
            return results._order.sort(np.asarray(results.resid_pearson))
        return (fit.y - fit.fitted) / np.sqrt(fit.base.unit_variance)

    @property
    def _name(self) -> str:
        fit = self.results._fit
        if isinstance(fit, LikelihoodFit):
            return "Pearson residual"
        return "Residual" if fit.base.weights is None else "Weighted residual"

    @cached_property
    def _sigma(self) -> Array:
        return np.sqrt(self.results._inference.variance(None))

    @cached_property
    def _standard(self) -> Array:
        """The residuals over their own standard deviation, which is NaN where that is 0."""
        spread = self._sigma * np.sqrt(self.results._fit.working.shares)
        return self._resid / np.where(spread > 0, spread, np.nan)

    @property
    def _has_line(self) -> bool:
        return self.results._fit.base.on_line

    def _along(self, ax: Axes, y: Array, keep: Any) -> tuple[View, Array]:
        """Draw a value of each row against the one predictor, or else against the fit."""
        fit, numeric = self.results._fit, self.results.model.data.numeric
        single = len(numeric) == 1
        x = fit.base.points.x[:, 0] if single else fit.fitted
        show = partial(axis_values, numeric[0]) if single else np.asarray
        view = View.of(ax, predictor_range(x), bulk_range(y, keep), show)
        view.rows(x, y)
        if single:
            name_axis(ax.xaxis, numeric[0])
        else:
            ax.set_xlabel("Fitted value")
        return view, x

    def residuals(self, ax: Axes) -> None:
        self._along(ax, self._resid, 0.0)
        ax.axhline(0, color="C0", linewidth=1)
        ax.set(title="Residuals", ylabel=self._name)

    def scale(self, ax: Axes) -> None:
        rows, name = sample(len(self._sigma), 2000), "Local standard deviation"
        view, x = self._along(ax, np.abs(self._resid), np.r_[0, self._sigma[rows]])
        if self._has_line:
            grid = np.linspace(*curve_range(x, ranked=True), 201)
            sigma = np.sqrt(self.results._inference.variance(Points.numeric(grid)))
            ax.plot(view.show(grid), sigma, color="C0", label=name)
        else:
            view.points(x[rows], self._sigma[rows], "C0", label=name)
        ax.set(title="Scale-location", ylabel=f"|{self._name}|")

    def quantiles(self, ax: Axes) -> None:
        ranked = np.sort(self._standard[np.isfinite(self._standard)])
        n = len(ranked)
        ranks = np.arange(n)
        if n > 2000:
            # Even steps in the normal quantile keep every row of the tails.
            ranks = np.unique((special.ndtr(np.linspace(-6, 6, 2000)) * n).astype(int))
        normal = special.ndtri((ranks + 0.5) / max(n, 1))
        ax.plot(normal, ranked[ranks], ".", color=GREY, alpha=0.7, markeredgewidth=0)
        ax.plot(normal, normal, color="C0", linewidth=1)
        if np.abs(ranked).max(initial=0) > 12:
            # Outliers are what this panel is for, so the axis bends to hold them.
            ax.set_yscale("symlog", linthresh=3, linscale=2)
            ax.yaxis.set_major_formatter("{x:g}")
        ax.set(title="Normal Q-Q", xlabel="Normal quantile", ylabel="Standardised residual")

    def leverage(self, ax: Axes) -> None:
        hat, y = self.results._fit.hat, self._standard
        View.of(ax, (0.0, float(np.nanmax(hat))), bulk_range(y, [-3, 3])).rows(hat, y)
        ax.axhline(0, color="C0", linewidth=1)
        ax.locator_params(axis="x", nbins=5)
        ax.set(title="Leverage", xlabel="Leverage", ylabel="Standardised residual")

    def autocorrelation(self, ax: Axes) -> None:
        results = self.results
        serial = results.cov_type == "HAC"
        times = results._order.sort(
            results._errors.groups if serial else find_clock(results.model.data).ranks
        )
        series = np.bincount(times, np.nan_to_num(self._resid)) / np.bincount(times)
        series -= series.mean()
        lags = np.arange(1, min(max(len(series) // 4, 1), 40) + 1)
        gamma = np.array([series[lag:] @ series[: len(series) - lag] for lag in (0, *lags)])
        values = gamma[1:] / (gamma[0] or 1)
        bound = 1.96 / len(series) ** 0.5
        ax.axhspan(-bound, bound, color="C0", alpha=0.25, lw=0, label="Range if independent")
        ax.vlines(lags, 0, values, color=GREY, linewidth=1)
        ax.plot(lags, values, ".", color=GREY)
        ax.locator_params(axis="x", integer=True)
        ax.set(title="Autocorrelation", xlabel="Lag", ylabel="Correlation of residuals")
