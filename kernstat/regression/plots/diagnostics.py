"""Plots that check a fit: its residuals, and the criterion that chose its window."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from kernstat.common.arrays import Array, Points
from kernstat.data import Numeric
from kernstat.data.clock import find_clock, has_dates
from kernstat.inference.bins import binned, default_count, design_effects, equal_bins
from kernstat.inference.covariance import Covariance
from kernstat.regression.estimation import Estimation
from kernstat.regression.options import RULES
from kernstat.regression.results.bandwidth import candidates
from kernstat.regression.results.section import extent
from kernstat.report.figures import (
    GREY,
    Bins,
    Viewport,
    add_legend,
    axis_values,
    bulk_range,
    draw_bins,
    get_panels,
    label,
    name_axis,
    predictor_range,
    sample,
)
from kernstat.report.wording import selector_name
from kernstat.selection.select import Selection
from kernstat.smoothers.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Past this range, in units of -2 log-likelihood, a linear axis would hide the minimum.
STEEP = 300


def plot_diagnostics(estimation: Estimation, scale: float, fig: Figure | None) -> Figure:
    """Draw the residuals, their size, their quantiles, and leverage or autocorrelation."""
    fit, inference, loss = estimation.fit, estimation.inference, estimation.loss
    fig, axes = get_panels(4, fig=fig)
    name, resid = loss.residuals(fit)
    normal = loss.quantile_residuals(fit, estimation.errors, scale)
    if normal is None:
        spread = np.sqrt(inference.variance(None) * fit.working.shares)
        standardised = resid / np.where(spread > 0, spread, np.nan)
    else:
        name, resid, standardised = "Quantile residual", normal, normal
    _along(axes[0], estimation, resid, 0.0)
    axes[0].axhline(0, color="C0", linewidth=1)
    axes[0].set(title="Residuals", ylabel=name)
    if type(loss.family).__name__ == "Binomial":
        _calibration(axes[1], fit, inference.covariance)
    else:
        _scale(axes[1], estimation, name, resid, normal is None)
    _quantiles(axes[2], standardised)
    if inference.errors.cov_type == "HAC":
        _autocorrelation(axes[3], inference.errors.groups, resid)
    elif has_dates(estimation.data):
        _autocorrelation(axes[3], estimation.order.sort(find_clock(estimation.data).ranks), resid)
    else:
        _leverage(axes[3], fit.hat, standardised)
    for ax in axes:
        add_legend(ax)
    return fig


def _along(ax: Axes, estimation: Estimation, y: Array, keep: Any) -> tuple[Viewport, Array]:
    """Draw a value of each row against the one predictor, or else the fit, which is returned."""
    numeric, fit = estimation.data.numeric, estimation.fit
    x = fit.base.points.x[:, 0] if len(numeric) == 1 else fit.abscissa
    show = partial(axis_values, numeric[0]) if len(numeric) == 1 else np.asarray
    with Viewport.of(ax, predictor_range(x), bulk_range(y, keep), show) as port:
        port.rows(x, y)
    if len(numeric) == 1:
        name_axis(ax.xaxis, numeric[0])
    else:
        ax.set_xlabel("Fitted value")
    return port, x


def _scale(ax: Axes, estimation: Estimation, name: str, resid: Array, local: bool) -> None:
    points, rows = estimation.fit.base.points, sample(len(resid), 2000)
    key = "Local standard deviation" if local else "Standard deviation under the family"

    def sigma(at: Points | None) -> Array:
        return np.sqrt(estimation.inference.variance(at)) if local else np.ones(len(at or points))

    port, x = _along(ax, estimation, np.abs(resid), np.r_[0, sigma(None)[rows]])
    if points.on_line:
        grid = np.linspace(*extent(points, 0), 201)
        ax.plot(port.show(grid), sigma(Points.numeric(grid)), color="C0", label=key)
    else:
        with Viewport.of(ax, port.x, port.y, port.show):
            port.points(x[rows], sigma(None)[rows], "C0", label=key)
    ax.set(title="Scale-location", ylabel=f"|{name}|")


def _calibration(ax: Axes, fit: Fit, covariance: Covariance) -> None:
    known, weights = np.isfinite(fit.fitted), fit.base.weights
    x, y = fit.fitted[known], fit.y[known]
    edges = equal_bins(x, min(default_count(len(y)), 10))
    means = binned(x, y, None if weights is None else weights[known], edges)
    means = means.dependent(
        *design_effects(covariance, fit.fitted, fit.working.base.weights, edges)
    )
    bins = Bins(means.x, means.mean, *means.limits(0.05))
    ends = [bins.x.min(), bins.x.max()]
    ax.plot(ends, ends, color="C0", linewidth=1)
    draw_bins(ax, bins, GREY, "Binned means")
    ax.set(title="Calibration", xlabel="Fitted probability", ylabel="Observed share")


def _quantiles(ax: Axes, resid: Array) -> None:
    ranked = np.sort(resid[np.isfinite(resid)])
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


def _leverage(ax: Axes, hat: Array, y: Array) -> None:
    with Viewport.of(ax, (0.0, float(np.nanmax(hat))), bulk_range(y, [-3, 3])) as port:
        port.rows(hat, y)
    ax.axhline(0, color="C0", linewidth=1)
    ax.locator_params(axis="x", nbins=5)
    ax.set(title="Leverage", xlabel="Leverage", ylabel="Standardised residual")


def _autocorrelation(ax: Axes, times: Any, resid: Array) -> None:
    series = np.bincount(times, np.nan_to_num(resid)) / np.bincount(times)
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


def plot_selection(estimation: Estimation, term: str | None, ax: Any) -> Figure:
    """Draw each search with the choice marked, and beside a lone one its window."""
    model = estimation.specification
    smooths = model.smooths if term is None else [model.find(term)]
    curves = [
        j for each in smooths for j in model.curves_of(each) if estimation.selections[j].tried
    ]
    if not smooths:
        raise ValueError("The model has no smooth term.")
    if not curves:
        options, cause = smooths[0].options, "was given"
        if selector := options.selector:
            cause = (
                f"came from the {selector!r} formula"
                if selector in RULES
                else "was saved without it"
            )
        raise ValueError(
            f"There was no search to plot, since the smoothness {cause}. Fit with a criterion, "
            f"such as {options.size}='aicc'."
        )
    local = estimation.local(curves[0])
    varies = model.curves[curves[0]][0].options.selector in ("auto", "adaptive") and local.on_line
    beside = varies and len(curves) == 1 and (ax is None or np.size(ax) > 1)
    fig, axes = get_panels(len(curves) + beside, ax)
    for j, panel in zip(curves, axes, strict=False):
        (smooth, level), table = model.curves[j], candidates(estimation, j)
        heading = "Best single" if smooth.options.selector == "adaptive" else "Chosen"
        _draw_criterion(panel, table, estimation.selections[j], heading)
        if len(curves) > 1:
            by = (
                None if smooth.term.by_factor is None else model.data.factors[smooth.term.by_factor]
            )
            panel.set_title(
                label(smooth.term.name + (f", {by.name} = {by.levels[level]}" if by else ""))
            )
    if beside:
        grid = np.linspace(*extent(local.points, 0), 401)
        widths = local.bandwidths(Points.numeric(grid))[:, 0]
        _draw_widths(axes[1], smooth.data.numeric[0], grid, widths)
    return fig


def _chosen(selection: Selection, deviances: Array) -> int:
    """Return which candidate was chosen; an adaptive bandwidth starts from the lowest."""
    choice = selection.window
    for j, (window, _) in enumerate(selection.tried):
        same = (window.span, window.lambdas) == (choice.span, choice.lambdas)
        if same and np.array_equal(window.bandwidth, choice.bandwidth):  # type: ignore[arg-type]
            return j
    return int(deviances.argmin())


def _draw_criterion(ax: Axes, table: pd.DataFrame, selection: Selection, heading: str) -> None:
    deviances = np.array([score.deviance for _, score in selection.tried])
    settings, best, traces = (
        _settings(table),
        _chosen(selection, deviances),
        table["hat_trace"].to_numpy(),
    )
    joint = settings.shape[1] > 1
    # Held-out scores have no trace.
    by_trace = joint and not np.isnan(traces).all()
    x = traces if by_trace else settings.iloc[:, 0].to_numpy()
    shown = _worth_showing(x, table.iloc[:, -2].to_numpy(), traces, best, joint)
    y = _heights(ax, table, deviances[shown], shown)
    name = "Candidates" + (", allowing for dependence" if "dependence" in table.attrs else "")
    ax.plot(x[shown], y[shown], "." if joint else ".-", markersize=5, label=name)
    ax.plot(x[best], y[best], "o", color="C3", label=_choice_text(heading, settings.iloc[best]))
    ax.axvline(x[best], color="C3", linewidth=0.8, linestyle=":")
    if 0 < 5 * x[shown].min() < x[shown].max():
        _plain_log(ax)
    ax.set_xlabel("Trace of the smoother matrix" if by_trace else label(settings.columns[0]))
    add_legend(ax)


def _heights(ax: Axes, table: pd.DataFrame, deviances: Array, shown: Array) -> Array:
    """Set up the vertical axis, and return the height of each candidate on it."""
    name = selector_name(table.attrs["criterion"])
    y = table.iloc[:, -2].to_numpy()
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
    ax.set_ylabel("Bandwidth" + (" (days)" if variable.is_time else ""))
    name_axis(ax.xaxis, variable)
