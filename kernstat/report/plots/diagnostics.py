"""Four plots of the residuals."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from kernstat.common.arrays import Array
from kernstat.report.plots.bins import binned, default_count, draw_bins
from kernstat.report.plots.figures import axis_values, get_panels, name_axis
from kernstat.report.plots.scatter import (
    GREY,
    Viewport,
    add_legend,
    bulk_range,
    predictor_range,
    sample,
)
from kernstat.report.views import ResidualView

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_diagnostics(view: ResidualView, fig: Figure | None) -> Figure:
    """Draw the residuals, their size, their quantiles, and leverage or autocorrelation."""
    fig, axes = get_panels(4, fig=fig)
    last = _leverage if view.times is None else _autocorrelation
    second = _scale if view.calibration is None else _calibration
    for draw, ax in zip((_residuals, second, _quantiles, last), axes, strict=True):
        draw(ax, view)
        add_legend(ax)
    return fig


def _along(ax: Axes, view: ResidualView, y: Array, keep: Any) -> Viewport:
    """Draw a value of each row against the one predictor, or else against the fit."""
    show = np.asarray if view.variable is None else partial(axis_values, view.variable)
    with Viewport.of(ax, predictor_range(view.x), bulk_range(y, keep), show) as port:
        port.rows(view.x, y)
    if view.variable is None:
        ax.set_xlabel("Fitted value")
    else:
        name_axis(ax.xaxis, view.variable)
    return port


def _residuals(ax: Axes, view: ResidualView) -> None:
    _along(ax, view, view.resid, 0.0)
    ax.axhline(0, color="C0", linewidth=1)
    ax.set(title="Residuals", ylabel=view.name)


def _scale(ax: Axes, view: ResidualView) -> None:
    rows, name = sample(len(view.sigma), 2000), view.sigma_name
    port = _along(ax, view, np.abs(view.resid), np.r_[0, view.sigma[rows]])
    if view.sigma_line is None:
        with Viewport.of(ax, port.x, port.y, port.show):
            port.points(view.x[rows], view.sigma[rows], "C0", label=name)
    else:
        grid, sigma = view.sigma_line
        ax.plot(port.show(grid), sigma, color="C0", label=name)
    ax.set(title="Scale-location", ylabel=f"|{view.name}|")


def _calibration(ax: Axes, view: ResidualView) -> None:
    assert view.calibration is not None
    bins = binned(*view.calibration, min(default_count(len(view.x)), 10), 0.05)
    ends = [bins.x.min(), bins.x.max()]
    ax.plot(ends, ends, color="C0", linewidth=1)
    draw_bins(ax, bins, GREY, "Binned means")
    ax.set(title="Calibration", xlabel="Fitted probability", ylabel="Observed share")


def _quantiles(ax: Axes, view: ResidualView) -> None:
    ranked = np.sort(view.standardised[np.isfinite(view.standardised)])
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


def _leverage(ax: Axes, view: ResidualView) -> None:
    hat, y = view.leverage(), view.standardised
    with Viewport.of(ax, (0.0, float(np.nanmax(hat))), bulk_range(y, [-3, 3])) as port:
        port.rows(hat, y)
    ax.axhline(0, color="C0", linewidth=1)
    ax.locator_params(axis="x", nbins=5)
    ax.set(title="Leverage", xlabel="Leverage", ylabel="Standardised residual")


def _autocorrelation(ax: Axes, view: ResidualView) -> None:
    assert view.times is not None
    series = np.bincount(view.times, np.nan_to_num(view.resid)) / np.bincount(view.times)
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
