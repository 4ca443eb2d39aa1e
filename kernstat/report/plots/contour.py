"""The fit over two numeric predictors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.arrays import Array
from kernstat.data import Numeric
from kernstat.report import places
from kernstat.report.plots.curves import curve_range, estimate_name
from kernstat.report.plots.figures import axis_values, label, name_axis
from kernstat.report.plots.scatter import sample
from kernstat.smoothers.base import Deriv

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kernstat.results.results import LocalResults

# The surface is left blank this far from every row, as a share of the picture's side.
TOO_FAR = 0.15


def draw_contour(
    ax: Axes, results: LocalResults, deriv: Deriv, data: bool, style: dict[str, Any]
) -> None:
    """Draw filled contours with a colour bar, and with `data` the places of the rows."""
    variables, x = results.model.data.numeric, results._fit.base.points.x
    # Each point of the grid costs a pass over its window.
    count = 61 if len(x) <= 20_000 else 31
    axes = [np.linspace(*curve_range(column), count) for column in x.T]
    surface = _surface(results, axes, deriv)
    name, rows = estimate_name(results, deriv), x if data else x[:0]
    filled_contours(ax, variables, axes, surface, name, rows, style)


def filled_contours(
    ax: Axes,
    variables: Sequence[Numeric],
    axes: list[Array],
    surface: Array,
    name: str,
    x: Array,
    style: dict[str, Any],
) -> None:
    """Draw a `surface` called `name` on a grid, with a colour bar and a sample of the rows `x`."""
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


def _surface(results: LocalResults, axes: list[Array], deriv: Deriv) -> Array:
    from scipy.spatial import KDTree

    base = results._fit.base
    grid = np.column_stack([values.ravel() for values in np.meshgrid(*axes)])
    sides = np.ptp(grid, axis=0)
    tree = KDTree(base.points.x[sample(base.nobs)] / sides)
    near = tree.query(grid / sides)[0] < max(TOO_FAR, base.nobs**-0.5, _lattice_gap(base.points.x))
    at = replace(places.varied(places.typical_point(base), "x", 0, grid[near, 0]), x=grid[near])
    query, surface = results._own(at), np.full(len(grid), np.nan)
    surface[near] = results._scale(query, deriv, "mean").value(results._fit.predict(at, deriv))
    return surface.reshape(len(axes[1]), -1)


def _lattice_gap(x: Array) -> float:
    """Return the spacing of a predictor with few values, between which there is no hole."""
    return 0.75 / max(min(len(np.unique(column)) for column in x[sample(len(x))].T) - 1, 1)
