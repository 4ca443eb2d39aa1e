"""The criterion over the candidates that a search tried."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kernstat.arrays import Array
from kernstat.report.plots.curves import curve_range
from kernstat.report.plots.figures import axis_values, get_panels, label, name_axis
from kernstat.report.plots.scatter import add_legend
from kernstat.report.wording import selector_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from kernstat.results.results import LocalResults

# Past this range, in units of -2 log-likelihood, a linear axis would hide the minimum.
STEEP = 300


def plot_selection(results: LocalResults, ax: Any) -> Figure:
    """Draw the criterion with the choice marked, and beside it any adaptive bandwidth."""
    options = results.model._options
    if results.selection is None:
        cause = f"came from the {options.selector!r} formula" if options.selector else "was given"
        raise ValueError(
            f"There was no search to plot, since the smoothness {cause}. Fit with a criterion, "
            f"such as {options.size}='aicc'."
        )
    both = options.selector == "adaptive" and (ax is None or np.size(ax) > 1)
    fig, axes = get_panels(1 + both, ax)
    _draw_criterion(axes[0], results)
    if both:
        _draw_widths(axes[1], results)
    return fig


def _draw_criterion(ax: Axes, results: LocalResults) -> None:
    table: Any = results.selection
    settings, best, traces = _settings(table), _chosen(results), table["hat_trace"].to_numpy()
    joint = settings.shape[1] > 1
    # Held-out scores have no trace.
    by_trace = joint and not np.isnan(traces).all()
    x = traces if by_trace else settings.iloc[:, 0].to_numpy()
    shown = _worth_showing(x, table.iloc[:, -2].to_numpy(), traces, best, joint)
    y = _heights(ax, results, shown)
    name = "Candidates" + (", allowing for dependence" if "dependence" in table.attrs else "")
    ax.plot(x[shown], y[shown], "." if joint else ".-", markersize=5, label=name)
    heading = "Best single" if results.model._options.selector == "adaptive" else "Chosen"
    ax.plot(x[best], y[best], "o", color="C3", label=_choice_text(heading, settings.iloc[best]))
    ax.axvline(x[best], color="C3", linewidth=0.8, linestyle=":")
    if 0 < 5 * x[shown].min() < x[shown].max():
        _plain_log(ax)
    ax.set_xlabel("Trace of the smoother matrix" if by_trace else label(settings.columns[0]))
    add_legend(ax)


def _heights(ax: Axes, results: Any, shown: Array) -> Array:
    """Set up the vertical axis, and return the height of each candidate on it."""
    name = selector_name(results.selection.attrs["criterion"])
    y = results.selection.iloc[:, -2].to_numpy()
    deviances = np.array([score.deviance for _, score in results._selection.tried])[shown]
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


def _chosen(results: LocalResults) -> int:
    """Return which candidate was chosen; an adaptive bandwidth starts from the lowest."""
    choice, tried = results._selection.window, results._selection.tried
    for j, (window, _) in enumerate(tried):
        same = (window.span, window.lambdas) == (choice.span, choice.lambdas)
        if same and np.array_equal(window.bandwidth, choice.bandwidth):  # type: ignore[arg-type]
            return j
    return int(np.argmin([score.deviance for _, score in tried]))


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


def _draw_widths(ax: Axes, results: LocalResults) -> None:
    variable, widths = results.model.data.numeric[0], results._selection.window.bandwidth
    assert callable(widths)
    grid = np.linspace(*curve_range(results._fit.base.points.x[:, 0], ranked=True), 401)
    ax.plot(axis_values(variable, grid), widths(grid), color="C3")
    ax.set_ylim(bottom=0)
    ax.set_ylabel("Adaptive bandwidth" + (" (days)" if variable.is_time else ""))
    name_axis(ax.xaxis, variable)
