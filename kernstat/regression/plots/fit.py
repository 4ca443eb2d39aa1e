"""Draw a fit: curves with their bands, contours, or a chart of several quantiles."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.common.arrays import Array, commonest
from kernstat.common.validation import FOREIGN_KEYWORDS, reject_unknown
from kernstat.regression.plots.panels import (
    Panel,
    Picture,
    Surface,
    Trace,
    group_name,
)
from kernstat.regression.results.section import Section
from kernstat.report import places
from kernstat.report.figures import (
    GREY,
    MAX_GROUPS,
    MAX_MARKERS,
    Viewport,
    add_legend,
    axis_values,
    bulk_range,
    draw_bins,
    get_panels,
    label,
    name_axis,
    predictor_range,
    ratio_axis,
    rug,
    sample,
)
from kernstat.report.wording import held_text, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OPTIONS = ("at", "versus", "compare", "deriv", "band", "alpha", "show_data", "bins")


def plot_panels(pictures: list[Picture], ax: Any, style: dict[str, Any]) -> Figure:
    """Draw each picture on axes of its own."""
    if ax is not None and np.size(ax) == 1 < len(pictures):
        first = pictures[0]
        name = (first.variables[0] if isinstance(first, Surface) else first.variable).name
        raise ValueError(
            f"This plot has {len(pictures)} panels. Give as many axes in ax, or pick one with "
            f"predictor={name!r}, or in an additive model with term=."
        )
    curves = not all(isinstance(picture, Surface) for picture in pictures)
    _check_style(style, curves)
    fig, axes = get_panels(len(pictures), ax)
    captions, legends = {picture.caption for picture in pictures}, []
    for picture, one in zip(pictures, axes, strict=True):
        if isinstance(picture, Surface):
            draw_contour(one, picture, {} if curves else style)
        else:
            draw_panel(one, picture, style)
            if (names := [trace.name for trace in picture.traces]) not in legends:
                legends.append(names)
                add_legend(one)
        if (len(captions) > 1 or (one is axes[0] and (ax is not None or len(axes) == 1))) and (
            not one.get_title()
        ):
            _add_caption(one.set_title, picture.caption, one.bbox.width / fig.dpi)
    if ax is None and len(axes) > 1 == len(captions):
        _add_caption(fig.suptitle, captions.pop(), fig.get_figwidth())
    return fig


def _check_style(style: dict[str, Any], curves: bool) -> None:
    """Name the nearest option for a keyword that matplotlib would not know either."""
    from matplotlib.lines import Line2D

    strange = [name for name in style if not hasattr(Line2D, f"set_{name}")]
    strange = [name for name in strange if curves or name in FOREIGN_KEYWORDS]
    reject_unknown(strange, (*_OPTIONS, "color", "label", "linestyle"), "keyword of plot()")


def _add_caption(write: Any, text: str, inches: float) -> None:
    if text:
        lines = textwrap.wrap(text, max(int(13 * inches), 24))
        write("\n".join(map(label, lines)), fontsize="medium")


def draw_panel(ax: Axes, panel: Panel, style: dict[str, Any]) -> None:
    """Draw the curves with their bands, and any rows."""
    from matplotlib import cbook, lines

    style = cbook.normalize_kwargs(style, lines.Line2D)
    # The rows of a plain plot are grey; beside others' data they need the curve's colour.
    tinted = "color" in style or "label" in style or any(trace.name for trace in panel.traces)
    show = partial(axis_values, panel.variable)
    traces, (low, high) = panel.traces, _vertical(panel)
    if panel.look.ratio:
        ratio_axis(ax, high - low)
        traces = [Trace(each.name, each.x, *_ratios(each[2:6])) for each in traces]
        low, high = _ratios([low, high])
    with Viewport.of(ax, panel.reach, (low, high), show) as port:
        pairs = zip(traces, _styles(panel.traces, style), strict=False)
        colours = [_curve(port, trace, panel.look.band, own) for trace, own in pairs]
        _key(ax, panel, colours)
        _rows(port, panel, colours if tinted else None)
        if panel.zero:
            ax.axhline(int(panel.look.ratio), color="0.6", linewidth=0.8, zorder=1)
    name_axis(ax.xaxis, panel.variable, panel.xlabel)
    ax.set_ylabel(ax.get_ylabel() or label(panel.ylabel))


def _ratios(logs: Any) -> Array:
    return np.exp(np.clip(logs, -100, 100))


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
        if _leaves_band(trace):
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
    if any(map(_leaves_band, panel.traces)):
        ax.plot([], [], "--", color=colour, linewidth=1, label=_once(ax, "Bias-corrected fit"))


def _leaves_band(trace: Trace) -> bool:
    """Return whether the fit leaves its band by more than rounding."""
    excess = np.fmax(trace.lower - trace.mean, trace.mean - trace.upper)
    return bool((excess > 1e-12 * np.fmax.reduce(np.abs(trace.mean))).any())


def draw_contour(ax: Axes, surface: Surface, style: dict[str, Any]) -> None:
    """Draw filled contours with a colour bar, and the places of any rows."""
    variables, heights = surface.variables, surface.heights
    shown = [axis_values(*pair) for pair in zip(variables, surface.axes, strict=True)]
    filled = ax.contourf(*shown, heights, **{"levels": 12, **style})
    ax.contour(
        *shown, heights, levels=filled.levels, colors="white", linewidths=0.4, linestyles="-"
    )
    ax.figure.colorbar(filled, ax=ax, label=label(surface.name))
    if surface.x is not None:
        low, high = np.transpose([axis[[0, -1]] for axis in surface.axes])
        x = surface.x[((surface.x >= low) & (surface.x <= high)).all(axis=1)]
        rows = [axis_values(*pair) for pair in zip(variables, x.T, strict=True)]
        ax.plot(*rows, ".", color="black", ms=4, mew=0, alpha=0.45)
    name_axis(ax.xaxis, variables[0])
    name_axis(ax.yaxis, variables[1])


def plot_chart(
    q: Sequence[float], views: Sequence[Section], ax: Any, show_data: bool, style: dict[str, Any]
) -> Figure:
    """Draw each quantile's curve, named at its end, in a panel for each of the largest groups."""
    middle = int(np.abs(np.subtract(q, 0.5)).argmin())
    data, points, groups = views[0].data, views[0].points, views[0].points.groups()
    shown, variable = commonest(groups, MAX_GROUPS), data.numeric[0]
    (fig, axes), fit = get_panels(len(shown), ax), views[middle].estimation.fit
    for group, one in zip(shown, axes, strict=True):
        rows = np.flatnonzero(groups == group)
        like = replace(views[0].typical(), codes=points.codes[rows[:1]])
        x, (low, high) = points.x[rows, 0], views[0].extent(0)
        grid = np.linspace(max(low, x.min()), min(high, x.max()), 301)
        curves = np.array([view.predict(places.varied(like, "x", 0, grid)) for view in views])
        along = axis_values(variable, grid)
        for j, curve in enumerate(curves):
            own = {"color": "C0", "label": f"q = {q[j]:g}", "zorder": 3}
            (line,) = one.plot(along, curve, **{**own, "linewidth": 1 + (j == middle), **style})
            where: Any = {"xytext": (3, 0), "textcoords": "offset points", "va": "center"}
            text = f"{100 * q[j]:g}"
            one.annotate(
                text, (along[-1], curve[-1]), color=line.get_color(), size="small", **where
            )
        if show_data:
            some = rows[sample(len(rows))]
            at = places.varied(like, "x", 0, points.x[some, 0])
            y = views[middle].predict(at) + (fit.y - fit.fitted)[some]
            show = partial(axis_values, variable)
            with Viewport.of(one, predictor_range(x), bulk_range(y, curves), show) as port:
                port.rows(at.x[:, 0], y)
        if ax is None and len(axes) > 1 and one is not axes[0]:
            one.sharey(axes[0])
        one.set_title(label(group_name(data, like)), fontsize="medium")
        one.set_xmargin(0.08)
        one.set_ylabel(label(data.response))
        name_axis(one.xaxis, variable)
    if ax is None and (held := held_text(data, others=True)):
        fig.suptitle(label(held.capitalize()), fontsize="medium")
    return fig
