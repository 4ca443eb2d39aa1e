"""The criterion over the candidates that a search tried."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data import Numeric
from kernstat.report.plots.figures import axis_values, get_panels, label, name_axis
from kernstat.report.plots.scatter import add_legend
from kernstat.report.views import SelectionView
from kernstat.report.wording import selector_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Past this range, in units of -2 log-likelihood, a linear axis would hide the minimum.
STEEP = 300


def plot_selection(view: SelectionView, ax: Any) -> Figure:
    """Draw the criterion with the choice marked, and beside it any adaptive bandwidth."""
    widths = view.widths if ax is None or np.size(ax) > 1 else None
    fig, axes = get_panels(1 if widths is None else 2, ax)
    _draw_criterion(axes[0], view)
    if widths is not None:
        _draw_widths(axes[1], view.variable, *widths)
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
