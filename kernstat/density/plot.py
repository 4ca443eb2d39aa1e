"""The plot of a density."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.common.arrays import Array, order_statistics
from kernstat.density.prediction import Level
from kernstat.report import wording
from kernstat.report.figures import (
    MAX_GROUPS,
    add_legend,
    axis_values,
    bulk_range,
    get_panels,
    label,
    name_axis,
    rug,
    sample,
)
from kernstat.report.places import along
from kernstat.report.wording import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_density(levels: list[Level], ax: Any, alpha: float, shares: Array) -> Figure:
    """Draw a density, or that of each level, in the way that suits its variables."""
    first = levels[0]
    together = first.specification.dimension == first.x.shape[1] <= 2
    fig, panels = get_panels(1 if together else first.specification.dimension, ax)
    largest = np.argsort([-level.nobs for level in levels], kind="stable")[:MAX_GROUPS]
    levels = [levels[j] for j in sorted(largest)]
    if together and first.specification.dimension == 2:
        _draw_contours(panels[0], levels, np.unique(shares)[::-1])
        return fig
    for column, panel in enumerate(panels):
        tops = [
            _draw_curve(panel, level, alpha) if together else _draw_margin(panel, level, column)
            for level in levels
        ]
        _finish(panel, first, column, max(tops))
    return fig


def _grid(level: Level, column: int, count: int) -> Array:
    """Return values that cover the mass of one variable, without its far outliers."""
    x, own, traits = level.x[:, column], level.specification, level.density.traits[column]
    low, high = bulk_range(x, keep=order_statistics(x, [0.01, 0.99]))
    # Nor must a long, thin tail crowd the bulk into a corner.
    first, last = order_statistics(x, [0.005, 0.995])
    low, high = max(low, first - (last - first) / 4), min(high, last + (last - first) / 4)
    reach = margin = level.density.widths[column] * own.kernel.radius
    if level.is_local:
        margin = min(reach, (high - low) / 12 + traits.step)
    low, high = own.circle or np.clip([low - margin, high + margin], *traits.support)
    even = np.linspace(low, high, count)
    # Narrow peaks, as when the modes lie far apart, need points of their own.
    near = order_statistics(x[sample(len(x))], np.linspace(0, 1, count // 3))
    near = near[:, None] + np.array([-1, 0, 1]) * reach
    fine = 8 * (even[1] - even[0]) > reach
    return np.union1d(even, np.clip(near, low, high)) if fine else even


def _top(level: Level, column: int, grid: Array, heights: Array) -> float:
    """Return how high the picture must reach; a pole may run off its top."""
    kept = np.isfinite(heights)
    if any(level.density.traits[column].logged):
        inner = np.abs(grid - np.mean(grid[[0, -1]])) < 0.495 * np.ptp(grid)
        kept &= heights <= 3 * heights[inner & kept].max(initial=0)
    return float(heights[kept].max(initial=0)) * (
        1.25 if level.density.traits[column].atoms else 1.05
    )


def _off_masses(level: Level, column: int, grid: Array) -> Array:
    """Return the grid without the peaks that stand for point masses."""
    traits = level.density.traits[column]
    for place, _ in traits.atoms:
        grid = grid[np.abs(level.specification.wrapped(grid) - place) >= traits.reach]
    return grid


def _mark_masses(ax: Axes, level: Level, column: int, colour: Any) -> None:
    """Draw each point mass as a stem with its share, since it has no height as a density."""
    for place, share in level.density.traits[column].atoms:
        (at,), style = axis_values(level.data.numeric[column], np.array([place])), {"color": colour}
        top = 0.93 - 0.06 * (sum(text.get_position()[0] == at for text in ax.texts) % 8)
        ax.vlines(at, 0, top, transform=ax.get_xaxis_transform(), lw=2.5, **style)
        style |= {"xycoords": ax.get_xaxis_transform(), "ha": "center", "va": "bottom"}
        ax.annotate(label(percent(float(f"{share:.2g}"))), (at, top), fontsize="small", **style)


def _draw_curve(ax: Axes, level: Level, alpha: float) -> float:
    (variable,) = level.data.numeric
    grid = _off_masses(level, 0, _grid(level, 0, 801))
    table = level.pointwise(grid[:, None], alpha)
    shown = axis_values(variable, grid)
    (line,) = ax.plot(shown, table["mean"].to_numpy(), label=label(level.name or "Density"))
    style: dict[str, Any] = {"color": line.get_color(), "alpha": 0.25, "lw": 0}
    name = None if level.name else label(f"{percent(1 - alpha)} pointwise interval")
    ax.fill_between(shown, table["mean_ci_lower"], table["mean_ci_upper"], label=name, **style)
    _mark_masses(ax, level, 0, line.get_color())
    if len(level.x) <= level.data.n_total <= 1000:
        x = level.x[:, 0]
        rug(ax, axis_values(variable, x[(x >= grid[0]) & (x <= grid[-1])]), line.get_color())
    upper = np.minimum(table["mean_ci_upper"].to_numpy(), 1.5 * table["mean"].max())
    return _top(level, 0, grid, np.maximum(upper, table["mean"].to_numpy()))


def _draw_contours(ax: Axes, levels: list[Level], shares: Array) -> None:
    """Draw the contours that enclose some falling probabilities."""
    numeric = levels[0].data.numeric
    for level in levels:
        axes = [_grid(level, column, 101) for column in range(2)]
        grid = np.column_stack([values.ravel() for values in np.meshgrid(*axes)])
        surface = level.density.margin([0, 1]).pdf(grid).reshape(len(axes[1]), -1)
        shown = [axis_values(*pair) for pair in zip(numeric, axes, strict=True)]
        x = level.x[sample(len(level.x), 2000 // len(levels))]
        rows = zip(numeric, x[((x >= grid[0]) & (x <= grid[-1])).all(axis=1)].T, strict=True)
        style: dict[str, Any] = {"ms": 4, "mew": 0, "alpha": 0.45, "scalex": False, "scaley": False}
        (dots,) = ax.plot(*(axis_values(*pair) for pair in rows), ".", **style)
        dots.set_label(label(level.name) if level.name else None)
        heights, first = np.unique(level.density.heights(shares), return_index=True)
        colour = dots.get_color()
        for height in heights if len(levels) == 1 else ():
            ax.contourf(*shown, surface, [height, np.inf], colors=[colour], alpha=0.12)
        lines = ax.contour(*shown, surface, heights, colors=[colour], linewidths=1)
        names = {h: label(percent(p)) for h, p in zip(heights, shares[first], strict=True)}
        ax.clabel(lines, fmt=names, fontsize="x-small")
    ax.use_sticky_edges = len(levels) == 1
    ax.autoscale_view()
    name_axis(ax.xaxis, numeric[0])
    name_axis(ax.yaxis, numeric[1])
    add_legend(ax)


def _draw_margin(ax: Axes, level: Level, column: int) -> float:
    """Draw one variable's density, at a few values of the first that it is conditional on."""
    numeric, x = (
        level.data.numeric,
        level.x[:, [column, *range(level.specification.dimension, level.x.shape[1])]],
    )
    grid = _off_masses(level, column, _grid(level, column, 401))
    if x.shape[1] > 1:
        given, points = numeric[level.specification.dimension], along(x, 1, (0.1, 0.5, 0.9))
        names = [f"{given.name} = {text}" for text in wording.value_texts(given, points[:, 1])]
    else:
        points, names = x[:1], [""]
    pdf, top = level.density.margin([column]).pdf, 0.0
    for point, name in zip(points, names, strict=True):
        at = np.column_stack([grid, np.tile(point[1:], (len(grid), 1))])
        heights, name = pdf(at), ", ".join(filter(None, [level.name, name]))
        shown = axis_values(numeric[column], grid)
        (line,) = ax.plot(shown, heights, label=label(name) if name else None)
        _mark_masses(ax, level, column, line.get_color())
        top = max(top, _top(level, column, grid, heights))
    return top


def _finish(ax: Axes, level: Level, column: int, top: float) -> None:
    variable = level.data.numeric[column]
    name_axis(ax.xaxis, variable)
    name = level.label([variable.name])
    ax.set_ylabel(label(name + ", per day" * variable.is_time))
    ax.set_ylim(0, top)
    add_legend(ax)
