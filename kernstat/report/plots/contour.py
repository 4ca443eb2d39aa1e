"""The fit over two numeric predictors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.data import Numeric
from kernstat.report import places
from kernstat.report.plots.figures import axis_values, label, name_axis
from kernstat.report.plots.scatter import sample
from kernstat.report.views import CurveView
from kernstat.report.wording import estimate_name, held_caption
from kernstat.sizes import LARGE_ROWS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The surface is left blank this far from every row, as a share of the picture's side.
TOO_FAR = 0.15


class Surface(NamedTuple):
    """The heights of a fit over a grid, and the places of any rows to draw."""

    variables: list[Numeric]
    axes: list[Array]
    heights: Array
    name: str
    caption: str
    x: Array | None = None


def surface_of(view: CurveView, columns: list[int], data: bool) -> Surface:
    """Return the fit as two of its predictors vary."""
    x = view.points.x[:, columns]
    # Each point of the grid costs a pass over its window.
    count = 61 if len(x) <= LARGE_ROWS else 31
    axes = [np.linspace(*view.extent(column), count) for column in columns]
    variables, heights = [view.data.numeric[j] for j in columns], _heights(view, columns, axes)
    rows = x[sample(len(x), 2000)] if data else None
    return Surface(variables, axes, heights, estimate_name(view), held_caption(view, 2), rows)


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


def _heights(view: CurveView, columns: list[int], axes: list[Array]) -> Array:
    from scipy.spatial import KDTree

    x = view.points.x[:, columns]
    grid = np.column_stack([values.ravel() for values in np.meshgrid(*axes)])
    sides = np.ptp(grid, axis=0)
    tree = KDTree(x[sample(len(x))] / sides)
    near = tree.query(grid / sides)[0] < max(TOO_FAR, len(x) ** -0.5, _lattice_gap(x))
    centre = view.at.applied(view.data, places.typical_point(view.points))
    at = places.varied(centre, "x", columns[0], grid[near, 0])
    at.x[:, columns[1]] = grid[near, 1]
    surface = np.full(len(grid), np.nan)
    surface[near] = view.predict(at)
    return surface.reshape(len(axes[1]), -1)


def _lattice_gap(x: Array) -> float:
    """Return the spacing of a predictor with few values, between which there is no hole."""
    return 0.75 / max(min(len(np.unique(column)) for column in x[sample(len(x))].T) - 1, 1)
