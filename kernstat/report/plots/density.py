"""The plot of a density."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.arrays import Array, order_statistics
from kernstat.report import wording
from kernstat.report.places import along
from kernstat.report.plots.contour import filled_contours
from kernstat.report.plots.figures import axis_values, get_panels, label, name_axis
from kernstat.report.plots.scatter import add_legend, bulk_range, rug
from kernstat.report.text import percent
from kernstat.report.views import DensityView

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_density(view: DensityView, ax: Any, alpha: float) -> Figure:
    """Draw a density in the way that suits its variables, and return the figure."""
    if view.dimension == view.x.shape[1] <= 2:
        fig, (ax,) = get_panels(1, ax)
        if view.dimension == 1:
            _draw_curve(ax, view, alpha)
        else:
            _draw_contours(ax, view)
        return fig
    fig, panels = get_panels(view.dimension, ax)
    for column, panel in enumerate(panels):
        _draw_margin(panel, view, column)
    return fig


def _grid(view: DensityView, column: int, least: int, most: int) -> Array:
    """Return values that cover the mass of one variable, without its far outliers."""
    x, reach = view.x[:, column], view.reach[column]
    low, high = bulk_range(x, keep=order_statistics(x, [0.01, 0.99]))
    count = int(np.clip(8 * (high - low) / reach, least, most))
    return np.linspace(low - reach, high + reach, count)


def _draw_curve(ax: Axes, view: DensityView, alpha: float) -> None:
    (variable,) = view.data.numeric
    grid = _grid(view, 0, 401, 4001)
    table = view.pointwise(grid[:, None], alpha)
    shown = axis_values(variable, grid)
    (line,) = ax.plot(shown, table["mean"].to_numpy(), label="Density")
    style: dict[str, Any] = {"color": line.get_color(), "alpha": 0.25, "lw": 0}
    name = label(f"{percent(1 - alpha)} pointwise interval")
    ax.fill_between(shown, table["mean_ci_lower"], table["mean_ci_upper"], label=name, **style)
    if len(view.x) <= 1000:
        x = view.x[:, 0]
        rug(ax, axis_values(variable, x[(x >= grid[0]) & (x <= grid[-1])]), line.get_color())
    _finish(ax, view, 0)


def _draw_contours(ax: Axes, view: DensityView) -> None:
    axes = [_grid(view, column, 81, 121) for column in range(2)]
    grid = np.column_stack([values.ravel() for values in np.meshgrid(*axes)])
    surface = view.margin([0, 1])(grid).reshape(len(axes[1]), -1)
    name = wording.density_name(view)
    filled_contours(ax, view.data.numeric, axes, surface, name, view.x, {"cmap": "Blues"})


def _draw_margin(ax: Axes, view: DensityView, column: int) -> None:
    """Draw one variable's density, at a few values of the first that it is conditional on."""
    numeric, x = view.data.numeric, view.x[:, [column, *range(view.dimension, view.x.shape[1])]]
    grid = _grid(view, column, 301, 1001)
    if x.shape[1] > 1:
        given, points = numeric[view.dimension], along(x, 1, (0.1, 0.5, 0.9))
        names = [
            label(f"{given.name} = {text}") for text in wording.value_texts(given, points[:, 1])
        ]
    else:
        points, names = x[:1], ["_nolegend_"]
    pdf = view.margin([column])
    for point, name in zip(points, names, strict=True):
        at = np.column_stack([grid, np.tile(point[1:], (len(grid), 1))])
        ax.plot(axis_values(numeric[column], grid), pdf(at), label=name)
    _finish(ax, view, column)


def _finish(ax: Axes, view: DensityView, column: int) -> None:
    variable = view.data.numeric[column]
    name_axis(ax.xaxis, variable)
    name = wording.density_name(view, [variable.name])
    ax.set_ylabel(label(name + ", per day" * variable.is_time))
    ax.set_ylim(0, 1.05 * ax.dataLim.y1)
    add_legend(ax)
