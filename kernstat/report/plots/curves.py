"""Draw the fit along one predictor, with its band, for each group."""

from __future__ import annotations

from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.report.plots.bins import draw_bins
from kernstat.report.plots.figures import axis_values, label, name_axis
from kernstat.report.plots.panels import Panel, Trace
from kernstat.report.plots.scatter import GREY, MAX_MARKERS, Viewport, bulk_range, rug, sample
from kernstat.report.text import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_panel(ax: Axes, panel: Panel, style: dict[str, Any]) -> None:
    """Draw the curves with their bands, and any rows."""
    from matplotlib import cbook, lines

    style = cbook.normalize_kwargs(style, lines.Line2D)
    # The rows of a plain plot are grey; beside others' data they need the curve's colour.
    tinted = "color" in style or "label" in style or any(trace.name for trace in panel.traces)
    show = partial(axis_values, panel.variable)
    with Viewport.of(ax, panel.reach, _vertical(panel), show) as port:
        pairs = zip(panel.traces, _styles(panel.traces, style), strict=False)
        colours = [_curve(port, trace, panel.look.band, own) for trace, own in pairs]
        _key(ax, panel, colours)
        _rows(port, panel, colours if tinted else None)
        if panel.zero:
            ax.axhline(0, color="0.6", linewidth=0.8, zorder=1)
    name_axis(ax.xaxis, panel.variable, panel.xlabel)
    ax.set_ylabel(ax.get_ylabel() or label(panel.ylabel))


def _vertical(panel: Panel) -> tuple[float, float]:
    bins = [trace.bins for trace in panel.traces if trace.bins is not None]
    mean = np.concatenate([trace.mean for trace in panel.traces] + [each.mean for each in bins])
    banded: list[Any] = [*bins, *(panel.traces if panel.look.band else [])]
    limits = np.concatenate([mean[:0], *(np.r_[each.lower, each.upper] for each in banded)])
    keep = np.r_[mean, 0] if panel.zero else mean
    return bulk_range(mean if panel.y is None else panel.y, keep=keep, band=limits)


def _styles(traces: list[Trace], style: dict[str, Any]) -> Any:
    """Yield each curve's keywords. Groups stay apart under one label, or one colour."""
    for trace, dashes in zip(traces, cycle(["-", "-.", ":", (0, (6, 2))])):
        own = {"label": label(trace.name or "Fit"), "zorder": 3, **style}
        if len(traces) > 1 and "label" in style and not str(style["label"]).startswith("_"):
            own["label"] = f"{style['label']}, {label(trace.name)}"
        if len(traces) > 1 and "color" in style:
            own.setdefault("linestyle", dashes)
        yield own


def _curve(port: Viewport, trace: Trace, band: str | None, style: dict[str, Any]) -> Any:
    x = port.show(trace.x)
    (line,) = port.ax.plot(x, trace.mean, **style)
    colour = line.get_color()
    if band:
        port.ax.fill_between(x, trace.lower, trace.upper, color=colour, alpha=0.25, lw=0, zorder=2)
        if _leaves(trace):
            port.ax.plot(x, trace.corrected, "--", color=colour, lw=1, zorder=3)
    return colour


def _rows(port: Viewport, panel: Panel, colours: list[Any] | None) -> None:
    from matplotlib.colors import to_rgba_array

    ax, x, y = port.ax, panel.x, panel.y
    for j, trace in enumerate(panel.traces):
        if trace.bins is not None:
            bins = trace.bins._replace(x=port.show(trace.bins.x))
            draw_bins(ax, bins, colours[j] if colours else "0.25", _once(ax, "Binned means"))
    if x is None:
        return
    which = np.full(len(x), -1)
    for j, trace in enumerate(panel.traces):
        which[trace.rows] = j
    shown = np.flatnonzero(which >= 0)
    if y is None:
        rug(ax, port.show(x[shown[sample(len(shown), 1000)]]), GREY)
    elif len(panel.traces) == 1 and len(shown) > MAX_MARKERS:
        port.rows(x[shown], y[shown])
    else:
        port.rows(x[shown], y[shown], to_rgba_array(colours)[which[shown]] if colours else None)


def _once(ax: Axes, name: str) -> str:
    return "_nolegend_" if name in ax.get_legend_handles_labels()[1] else name


def _key(ax: Axes, panel: Panel, colours: list[Any]) -> None:
    """Add legend entries for the band and the corrected fit, one for all the groups."""
    if not panel.look.band:
        return
    colour = colours[0] if len(colours) == 1 else "0.3"
    name = label(f"{percent(1 - panel.look.alpha)} {panel.look.band} band")
    ax.fill([], [], color=colour, alpha=0.25, linewidth=0, label=_once(ax, name))
    if any(map(_leaves, panel.traces)):
        ax.plot([], [], "--", color=colour, linewidth=1, label=_once(ax, "Bias-corrected fit"))


def _leaves(trace: Trace) -> bool:
    """Return whether the fit leaves its band by more than rounding."""
    excess = np.fmax(trace.lower - trace.mean, trace.mean - trace.upper)
    return bool((excess > 1e-12 * np.fmax.reduce(np.abs(trace.mean))).any())
