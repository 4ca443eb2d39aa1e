"""The plot of a density."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.common.arrays import Array, commonest, order_statistics
from kernstat.report import wording
from kernstat.report.places import along
from kernstat.report.plots.figures import (
    add_legend,
    axis_values,
    bulk_range,
    get_panels,
    label,
    name_axis,
    rug,
    sample,
)
from kernstat.report.plots.panels import MAX_GROUPS
from kernstat.report.text import percent
from kernstat.report.views import DensityView

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_density(views: list[DensityView], ax: Any, alpha: float, levels: Array) -> Figure:
    """Draw a density, or that of each level, in the way that suits its variables."""
    first = views[0]
    together = first.dimension == first.x.shape[1] <= 2
    fig, panels = get_panels(1 if together else first.dimension, ax)
    largest = commonest(np.repeat(np.arange(len(views)), [len(v.x) for v in views]), MAX_GROUPS)
    views = [views[j] for j in largest]
    if together and first.dimension == 2:
        _draw_contours(panels[0], views, np.unique(levels)[::-1])
        return fig
    for column, panel in enumerate(panels):
        tops = [
            _draw_curve(panel, view, alpha) if together else _draw_margin(panel, view, column)
            for view in views
        ]
        _finish(panel, first, column, max(tops))
    return fig


def _grid(view: DensityView, column: int, count: int) -> Array:
    """Return values that cover the mass of one variable, without its far outliers."""
    x, (start, stop) = view.x[:, column], view.traits[column][0]
    low, high = bulk_range(x, keep=order_statistics(x, [0.01, 0.99]))
    reach = view.reach[column]
    reach = (
        min(reach, (high - low) / 12 + view.traits[column][2]) if view.selector == "auto" else reach
    )
    low, high = (
        (start, stop) if view.periodic else (max(low - reach, start), min(high + reach, stop))
    )
    even = np.linspace(low, high, count)
    # Narrow peaks, as when the modes lie far apart, need points of their own.
    near = order_statistics(x[sample(len(x))], np.linspace(0, 1, count // 3))
    near = near[:, None] + np.array([-1, 0, 1]) * view.reach[column]
    fine = 8 * (even[1] - even[0]) > view.reach[column]
    return np.union1d(even, np.clip(near, low, high)) if fine else even


def _top(view: DensityView, column: int, grid: Array, heights: Array) -> float:
    """Return how high the picture must reach; a point mass or a pole may run off its top."""
    kept, atoms = np.isfinite(heights), view.traits[column][4]
    for place, _ in atoms:
        kept &= np.abs(grid - place) > max(np.ptp(grid) / 50, view.traits[column][2])
    if any(view.traits[column][1]):
        inner = np.abs(grid - np.mean(grid[[0, -1]])) < 0.495 * np.ptp(grid)
        kept &= heights <= 3 * heights[inner].max()
    return float(heights[kept].max(initial=0)) * (1.3 if atoms else 1.05)


def _draw_curve(ax: Axes, view: DensityView, alpha: float) -> float:
    (variable,) = view.data.numeric
    grid = _grid(view, 0, 801)
    table = view.pointwise(grid[:, None], alpha)
    shown = axis_values(variable, grid)
    (line,) = ax.plot(shown, table["mean"].to_numpy(), label=label(view.level or "Density"))
    style: dict[str, Any] = {"color": line.get_color(), "alpha": 0.25, "lw": 0}
    name = None if view.level else label(f"{percent(1 - alpha)} pointwise interval")
    ax.fill_between(shown, table["mean_ci_lower"], table["mean_ci_upper"], label=name, **style)
    if len(view.x) <= view.data.nobs <= 1000:
        x = view.x[:, 0]
        rug(ax, axis_values(variable, x[(x >= grid[0]) & (x <= grid[-1])]), line.get_color())
    upper = np.minimum(table["mean_ci_upper"].to_numpy(), 1.5 * table["mean"].max())
    return _top(view, 0, grid, np.maximum(upper, table["mean"].to_numpy()))


def _draw_contours(ax: Axes, views: list[DensityView], levels: Array) -> None:
    """Draw the contours that enclose some falling probabilities."""
    numeric = views[0].data.numeric
    for view in views:
        axes = [_grid(view, column, 101) for column in range(2)]
        grid = np.column_stack([values.ravel() for values in np.meshgrid(*axes)])
        surface = view.margin([0, 1])(grid).reshape(len(axes[1]), -1)
        shown = [axis_values(*pair) for pair in zip(numeric, axes, strict=True)]
        rows = zip(numeric, view.x[sample(len(view.x), 2000 // len(views))].T, strict=True)
        style: dict[str, Any] = {"ms": 4, "mew": 0, "alpha": 0.45, "scalex": False, "scaley": False}
        (dots,) = ax.plot(*(axis_values(*pair) for pair in rows), ".", **style)
        dots.set_label(label(view.level) if view.level else None)
        heights, first = np.unique(view.heights(levels), return_index=True)
        colour = dots.get_color()
        for height in heights if len(views) == 1 else ():
            ax.contourf(*shown, surface, [height, np.inf], colors=[colour], alpha=0.12)
        lines = ax.contour(*shown, surface, heights, colors=[colour], linewidths=1)
        names = {h: label(percent(p)) for h, p in zip(heights, levels[first], strict=True)}
        ax.clabel(lines, fmt=names, fontsize="x-small")
    ax.use_sticky_edges = len(views) == 1
    ax.autoscale_view()
    name_axis(ax.xaxis, numeric[0])
    name_axis(ax.yaxis, numeric[1])
    add_legend(ax)


def _draw_margin(ax: Axes, view: DensityView, column: int) -> float:
    """Draw one variable's density, at a few values of the first that it is conditional on."""
    numeric, x = view.data.numeric, view.x[:, [column, *range(view.dimension, view.x.shape[1])]]
    grid = _grid(view, column, 401)
    if x.shape[1] > 1:
        given, points = numeric[view.dimension], along(x, 1, (0.1, 0.5, 0.9))
        names = [f"{given.name} = {text}" for text in wording.value_texts(given, points[:, 1])]
    else:
        points, names = x[:1], [""]
    pdf, top = view.margin([column]), 0.0
    for point, name in zip(points, names, strict=True):
        at = np.column_stack([grid, np.tile(point[1:], (len(grid), 1))])
        heights, name = pdf(at), ", ".join(filter(None, [view.level, name]))
        ax.plot(axis_values(numeric[column], grid), heights, label=label(name) if name else None)
        top = max(top, _top(view, column, grid, heights))
    return top


def _finish(ax: Axes, view: DensityView, column: int, top: float) -> None:
    variable = view.data.numeric[column]
    name_axis(ax.xaxis, variable)
    name = wording.density_name(view, [variable.name])
    ax.set_ylabel(label(name + ", per day" * variable.is_time))
    ax.set_ylim(0, top)
    add_legend(ax)
