"""The fit over two numeric predictors."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.arrays import Array
from kernstat.report import places
from kernstat.report.plots.curves import estimate_name
from kernstat.report.plots.figures import axis_values, label, name_axis
from kernstat.report.plots.scatter import sample
from kernstat.report.views import CurveView
from kernstat.sizes import LARGE_ROWS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The surface is left blank this far from every row, as a share of the picture's side.
TOO_FAR = 0.15


def draw_contour(ax: Axes, view: CurveView, data: bool, style: dict[str, Any]) -> None:
    """Draw filled contours with a colour bar, and with `data` the places of the rows."""
    variables, x = view.data.numeric, view.points.x
    # Each point of the grid costs a pass over its window.
    count = 61 if len(x) <= LARGE_ROWS else 31
    axes = [np.linspace(*view.extent(column), count) for column in range(2)]
    surface = _surface(view, axes)
    name, x = estimate_name(view), x if data else x[:0]
    shown = [axis_values(*pair) for pair in zip(variables, axes, strict=True)]
    filled = ax.contourf(*shown, surface, **{"levels": 12, **style})
    ax.contour(
        *shown, surface, levels=filled.levels, colors="white", linewidths=0.4, linestyles="-"
    )
    ax.figure.colorbar(filled, ax=ax, label=label(name))
    if len(x):
        rows = [
            axis_values(*pair) for pair in zip(variables, x[sample(len(x), 2000)].T, strict=True)
        ]
        ax.plot(*rows, ".", color="black", ms=4, mew=0, alpha=0.45, scalex=False, scaley=False)
    ax.set(xlim=shown[0][[0, -1]], ylim=shown[1][[0, -1]])
    name_axis(ax.xaxis, variables[0])
    name_axis(ax.yaxis, variables[1])


def _surface(view: CurveView, axes: list[Array]) -> Array:
    from scipy.spatial import KDTree

    x = view.points.x
    grid = np.column_stack([values.ravel() for values in np.meshgrid(*axes)])
    sides = np.ptp(grid, axis=0)
    tree = KDTree(x[sample(len(x))] / sides)
    near = tree.query(grid / sides)[0] < max(TOO_FAR, len(x) ** -0.5, _lattice_gap(x))
    at = replace(
        places.varied(places.typical_point(view.points), "x", 0, grid[near, 0]), x=grid[near]
    )
    surface = np.full(len(grid), np.nan)
    surface[near] = view.predict(at)
    return surface.reshape(len(axes[1]), -1)


def _lattice_gap(x: Array) -> float:
    """Return the spacing of a predictor with few values, between which there is no hole."""
    return 0.75 / max(min(len(np.unique(column)) for column in x[sample(len(x))].T) - 1, 1)
