"""Plots that check a fit: its residuals, and the criterion that chose its window."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from kernstat.common.arrays import Array
from kernstat.data import Numeric
from kernstat.report.plots.figures import (
    GREY,
    Viewport,
    add_legend,
    axis_values,
    binned,
    bulk_range,
    default_count,
    draw_bins,
    get_panels,
    label,
    name_axis,
    predictor_range,
    sample,
)
from kernstat.report.views import ResidualView, SelectionView
from kernstat.report.wording import selector_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Past this range, in units of -2 log-likelihood, a linear axis would hide the minimum.
STEEP = 300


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
        # This panel must show outliers, so the axis turns logarithmic in the tails.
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


def plot_selection(views: list[SelectionView], ax: Any) -> Figure:
    """Draw each criterion with the choice marked, and beside a lone one any adaptive bandwidth."""
    alone = len(views) == 1 and (ax is None or np.size(ax) > 1)
    widths = views[0].widths if alone else None
    fig, axes = get_panels(len(views) + (widths is not None), ax)
    for view, panel in zip(views, axes, strict=False):
        _draw_criterion(panel, view)
        if len(views) > 1:
            panel.set_title(label(view.title))
    if widths is not None:
        _draw_widths(axes[1], views[0].variable, *widths)
    return fig


def _draw_criterion(ax: Axes, view: SelectionView) -> None:
    table = view.table
    settings, best, traces = _settings(table), view.chosen, table["hat_trace"].to_numpy()
    joint = settings.shape[1] > 1
    # Held-out scores have no trace.
    by_trace = joint and not np.isnan(traces).all()
    x = traces if by_trace else settings.iloc[:, 0].to_numpy()
    shown = _worth_showing(x, table.iloc[:, -2].to_numpy(), traces, best, joint)
    y = _heights(ax, view, shown)
    name = "Candidates" + (", allowing for dependence" if "dependence" in table.attrs else "")
    ax.plot(x[shown], y[shown], "." if joint else ".-", markersize=5, label=name)
    heading = "Chosen" if view.widths is None else "Best single"
    ax.plot(x[best], y[best], "o", color="C3", label=_choice_text(heading, settings.iloc[best]))
    ax.axvline(x[best], color="C3", linewidth=0.8, linestyle=":")
    if 0 < 5 * x[shown].min() < x[shown].max():
        _plain_log(ax)
    ax.set_xlabel("Trace of the smoother matrix" if by_trace else label(settings.columns[0]))
    add_legend(ax)


def _heights(ax: Axes, view: SelectionView, shown: Array) -> Array:
    """Set up the vertical axis, and return the height of each candidate on it."""
    name = selector_name(view.table.attrs["criterion"])
    y = view.table.iloc[:, -2].to_numpy()
    deviances = view.deviances[shown]
    if np.isfinite(deviances).all() and np.ptp(deviances) > STEEP:
        y, name = y - y[shown].min(), f"{name}, less its minimum"
        ax.set_yscale(
            "symlog", linthresh=10 * 10 ** np.round(np.log10(y[shown].max() / np.ptp(deviances)))
        )
        ax.yaxis.set_major_formatter("{x:g}")
    ax.set_ylabel(name)
    return y


def _choice_text(heading: str, settings: pd.Series) -> str:
    values = [
        label(f"{name} = {round(value, 4) if name.startswith('factor') else value:.4g}")
        for name, value in settings.items()
    ]
    return f"{heading} " + "\n".join(values)


def _settings(table: pd.DataFrame) -> pd.DataFrame:
    """Return the settings that the search varied, with durations in days."""
    columns = {}
    for name, values in table.iloc[:, :-2].items():
        timed = values.dtype.kind in "mO"
        days = [
            v.to_timedelta64() / np.timedelta64(1, "D") if isinstance(v, pd.Timedelta) else v
            for v in values
        ]
        columns[f"{name} (days)" if timed else name] = days
    settings = pd.DataFrame(columns)
    varies = settings.nunique() > 1
    return settings.loc[:, varies] if varies.any() else settings.iloc[:, :1]


def _worth_showing(x: Array, y: Array, traces: Array, best: int, joint: bool) -> Array:
    """Return the candidates in order, without the long flat run to the global polynomial."""
    order = np.argsort(x, kind="stable")
    keep = np.isfinite(y[order])
    if not joint and traces[order[0]] > 1.5 * traces.min():
        flat = traces[order] < 1.1 * traces.min()
        keep &= (np.cumsum(flat) <= 1) | (x[order] <= x[best])
    return order[keep | (order == best)]


def _plain_log(ax: Axes) -> None:
    from matplotlib import ticker

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())


def _draw_widths(ax: Axes, variable: Numeric, grid: Array, widths: Array) -> None:
    ax.plot(axis_values(variable, grid), widths, color="C3")
    ax.set_ylim(bottom=0)
    ax.set_ylabel("Adaptive bandwidth" + (" (days)" if variable.is_time else ""))
    name_axis(ax.xaxis, variable)
