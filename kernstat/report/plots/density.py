"""The plot of a density."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.arrays import Array, combinations, order_statistics
from kernstat.fits.density import Density
from kernstat.report import wording
from kernstat.report.places import along
from kernstat.report.plots.contour import filled_contours
from kernstat.report.plots.figures import axis_values, get_axes, get_panels, label, name_axis
from kernstat.report.plots.scatter import add_legend, bulk_range, rug
from kernstat.report.text import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from kernstat.results.density import KernelDensityResults

# Pictures of several variables merge close rows past this many.
PLOT_ROWS = 20_000


def plot_density(results: KernelDensityResults, ax: Any, alpha: float) -> Figure:
    """Draw a density in the way that suits its variables, and return the figure."""
    density = results._density
    if density.x.shape[1] <= 2 and not density.conditional:
        fig, ax = get_axes(ax)
        if density.dimension == 1:
            _draw_curve(ax, results, alpha)
        else:
            _draw_contours(ax, results)
        return fig
    fig, panels = get_panels(density.dimension, ax)
    for column, panel in enumerate(panels):
        _draw_margin(panel, results, column)
    return fig


def _grid(density: Density, column: int, least: int, most: int) -> Array:
    """Return values that cover the mass of one variable, without its far outliers."""
    x, reach = density.x[:, column], density.bandwidth[column] * density.kernel.radius
    low, high = bulk_range(x, keep=order_statistics(x, [0.01, 0.99]))
    count = int(np.clip(8 * (high - low) / reach, least, most))
    return np.linspace(low - reach, high + reach, count)


def _merged(density: Density) -> Density:
    """Return a density that looks the same, on rows merged within a small part of the window."""
    if len(density.x) <= PLOT_ROWS or density.x.shape[1] == 1:
        return density
    sides = density.bandwidth * (density.kernel.radius / 8)
    steps = (np.unique(x, return_inverse=True)[1] for x in np.floor(density.x / sides).T)
    cell = combinations(steps, len(density.x))
    mass = np.bincount(cell, density.shares)
    x = np.column_stack([np.bincount(cell, x * density.shares) / mass for x in density.x.T])
    return replace(density, x=x, weights=mass)


def _draw_curve(ax: Axes, results: KernelDensityResults, alpha: float) -> None:
    (variable,), density = results.model.data.numeric, results._density
    grid = _grid(density, 0, 401, 4001)
    prediction = results._prediction(grid[:, None])
    shown = axis_values(variable, grid)
    (line,) = ax.plot(shown, prediction.predicted_mean, label="Density")
    style: dict[str, Any] = {"color": line.get_color(), "alpha": 0.25, "lw": 0}
    name = label(f"{percent(1 - alpha)} pointwise interval")
    ax.fill_between(shown, *prediction.conf_int(alpha).T, label=name, **style)
    if len(density.x) <= 1000:
        x = density.x[:, 0]
        rug(ax, axis_values(variable, x[(x >= grid[0]) & (x <= grid[-1])]), line.get_color())
    _finish(ax, results, 0)


def _draw_contours(ax: Axes, results: KernelDensityResults) -> None:
    variables, density = results.model.data.numeric, results._density
    axes = [_grid(density, column, 81, 121) for column in range(2)]
    grid = np.column_stack([values.ravel() for values in np.meshgrid(*axes)])
    surface = _merged(density).pdf(grid).reshape(len(axes[1]), -1)
    name = wording.density_name(results)
    filled_contours(ax, variables, axes, surface, name, density.x, {"cmap": "Blues"})


def _draw_margin(ax: Axes, results: KernelDensityResults, column: int) -> None:
    """Draw one variable's density: a product kernel integrates the others out by omitting them."""
    numeric, whole = results.model.data.numeric, results._density
    kept = [column, *range(whole.dimension, len(numeric))]
    margin = replace(whole, x=whole.x[:, kept], bandwidth=whole.bandwidth[kept], dimension=1)
    grid = _grid(margin, 0, 301, 1001)
    if whole.conditional:
        given, points = numeric[whole.dimension], along(margin.x, 1, (0.1, 0.5, 0.9))
        names = [
            label(f"{given.name} = {text}") for text in wording.value_texts(given, points[:, 1])
        ]
    else:
        points, names = margin.x[:1], ["_nolegend_"]
    merged = _merged(margin)
    for point, name in zip(points, names, strict=True):
        at = np.column_stack([grid, np.tile(point[1:], (len(grid), 1))])
        ax.plot(axis_values(numeric[column], grid), merged.pdf(at), label=name)
    _finish(ax, results, column)


def _finish(ax: Axes, results: KernelDensityResults, column: int) -> None:
    variable = results.model.data.numeric[column]
    name_axis(ax.xaxis, variable)
    name = wording.density_name(results, [variable.name])
    ax.set_ylabel(label(name + ", per day" * variable.is_time))
    ax.set_ylim(0, 1.05 * ax.dataLim.y1)
    add_legend(ax)
