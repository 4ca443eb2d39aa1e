"""The summary and the plot of a density."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.arrays import Array
from kernstat.fits.density import Density, effective_rows
from kernstat.report import wording
from kernstat.report.figures import axis_values, get_axes, get_panels, label, name_axis
from kernstat.report.places import order_statistics
from kernstat.report.scatter import add_legend, bulk_range, sample
from kernstat.report.tables import Summary, Table
from kernstat.report.text import number, percent
from kernstat.results.query import Query

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from kernstat.results.density import KernelDensityResults

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
# Pictures of several variables merge close rows past this many.
PLOT_ROWS = 20_000


def summarise(results: KernelDensityResults, alpha: float) -> Summary:
    """Return the summary of a density, with intervals at level 1 - `alpha`."""
    model, data, density = results.model, results.model.data, results._density
    left: list[tuple[str, object]] = [
        ("Density", _name(results)),
        ("Kernel", model.kernel.name),
        ("Smoothness", _how_set(model._bandwidth)),
    ]
    right: list[tuple[str, object]] = [
        ("No. Observations", data.nobs),
        ("Rows Dropped", data.n_missing + data.n_zero_weight),
    ]
    if data.weights is not None:
        right.append(("Effective Rows", f"{effective_rows(density.shares):.1f}"))
    tables = [_variables(results), _values(results, alpha)]
    return Summary("Kernel Density Results", left, right, tables, _notes(results))


def draw(results: KernelDensityResults, ax: Any, alpha: float) -> Figure:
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


def _name(results: KernelDensityResults, names: list[str] | None = None) -> str:
    sides = (names or results.model.endog_names, results.model.exog_names)
    return f"f({' | '.join(', '.join(side) for side in sides if side)})"


def _how_set(bandwidth: Array | str) -> str:
    if not isinstance(bandwidth, str):
        return "given"
    name = "Sheather-Jones" if bandwidth == "plugin" else wording.selector_name(bandwidth)
    return f"chosen by {name}"


def _variables(results: KernelDensityResults) -> Table:
    density = results._density
    rows = [
        [
            v.name,
            wording.width_text(v, h),
            *wording.value_texts(v, order_statistics(x, [0, 0.5, 1])),
        ]
        for v, h, x in zip(results.model.data.numeric, density.bandwidth, density.x.T, strict=True)
    ]
    return Table("Variables", ["", "bandwidth", "min", "median", "max"], rows)


def _along(x: Array, column: int, shares: Any) -> Array:
    """Return points at the distinct quantiles of one column, and the medians of the others."""
    values = np.unique(order_statistics(x[:, column], shares))
    at = np.tile([order_statistics(each, 0.5) for each in x.T], (len(values), 1))
    at[:, column] = values
    return at


def _values(results: KernelDensityResults, alpha: float) -> Table:
    first, *others = results.model.data.numeric
    at = _along(results._density.x, 0, QUANTILES)
    frame = results._prediction(Query(None), at).summary_frame(alpha)
    names = wording.value_texts(first, at[:, 0])
    rows = [[name, *map(number, row[:4])] for name, row in zip(names, frame.values, strict=True)]
    title = f"Density at quantiles of {first.name}"
    title += ", with other variables at their median" if others else ""
    limits = [f"[{alpha / 2:.10g}", f"{1 - alpha / 2:.10g}]"]
    return Table(title, [first.name, "density", "std err", *limits], rows)


def _notes(results: KernelDensityResults) -> list[str]:
    numeric, density = results.model.data.numeric, results._density
    notes = ["Intervals are pointwise, and take the rows as independent."]
    if results.bias_correction:
        notes[0] += " They are built on a narrower window, to allow for the bias of smoothing."
    else:
        notes[0] += " They do not allow for the bias of smoothing, which lowers peaks."
    for variable, x in zip(numeric[: density.dimension], density.x.T, strict=False):
        values, counts = np.unique(x, return_counts=True)
        if counts.max() > max(len(x) / 5, 5):
            value = wording.value_texts(variable, values[np.r_[counts.argmax(), 0, -1]])[0]
            notes.append(
                f"{variable.name} is {value} in {percent(round(counts.max() / len(x), 2))} of the "
                "rows. A point mass has no density: the height there depends on the bandwidth."
            )
        if variable.is_time:
            notes.append(f"The density is per day of {variable.name}.")
    if density.weights is not None:
        notes.append("Weights are taken as sampling weights. The quantiles are unweighted.")
    return notes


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
    cell: Array = np.zeros(len(density.x))
    for x, h in zip(density.x.T, density.bandwidth, strict=True):
        step = np.floor((x - x.min()) / (h * density.kernel.radius / 8))
        cell = np.unique(cell * (step.max() + 1) + step, return_inverse=True)[1]
    mass = np.bincount(cell, density.shares)
    x = np.column_stack([np.bincount(cell, x * density.shares) / mass for x in density.x.T])
    return replace(density, x=x, weights=mass)


def _draw_curve(ax: Axes, results: KernelDensityResults, alpha: float) -> None:
    (variable,), density = results.model.data.numeric, results._density
    grid = _grid(density, 0, 401, 4001)
    prediction = results._prediction(Query(None), grid[:, None])
    shown = axis_values(variable, grid)
    (line,) = ax.plot(shown, prediction.predicted_mean, label="Density")
    style: dict[str, Any] = {"color": line.get_color(), "alpha": 0.25, "lw": 0}
    name = label(f"{percent(1 - alpha)} pointwise interval")
    ax.fill_between(shown, *prediction.conf_int(alpha).T, label=name, **style)
    if len(density.x) <= 1000:
        x = density.x[:, 0]
        rug = axis_values(variable, x[(x >= grid[0]) & (x <= grid[-1])])
        style = {"color": line.get_color(), "alpha": 0.5, "ms": 7, "mew": 0.7}
        ax.plot(rug, np.full(len(rug), 0.015), "|", transform=ax.get_xaxis_transform(), **style)
    _finish(ax, results, 0)


def _draw_contours(ax: Axes, results: KernelDensityResults) -> None:
    variables, density = results.model.data.numeric, results._density
    axes = [_grid(density, column, 81, 121) for column in range(2)]
    grid = np.column_stack([values.ravel() for values in np.meshgrid(*axes)])
    surface = _merged(density).pdf(grid).reshape(len(axes[1]), -1)
    shown = [axis_values(*pair) for pair in zip(variables, axes, strict=True)]
    filled = ax.contourf(*shown, surface, levels=12, cmap="Blues")
    ax.figure.colorbar(filled, ax=ax, label=label(_name(results)))
    x = density.x[sample(len(density.x), 1000)]
    rows = [axis_values(*pair) for pair in zip(variables, x.T, strict=True)]
    ax.plot(*rows, ".", color="black", ms=3, mew=0, alpha=0.35)
    ax.set(xlim=shown[0][[0, -1]], ylim=shown[1][[0, -1]])
    name_axis(ax.xaxis, variables[0])
    name_axis(ax.yaxis, variables[1])


def _draw_margin(ax: Axes, results: KernelDensityResults, column: int) -> None:
    """Draw one variable's density: a product kernel integrates the others out by omitting them."""
    numeric, whole = results.model.data.numeric, results._density
    kept = [column, *range(whole.dimension, len(numeric))]
    margin = replace(whole, x=whole.x[:, kept], bandwidth=whole.bandwidth[kept], dimension=1)
    grid = _grid(margin, 0, 301, 1001)
    if whole.conditional:
        given, points = numeric[whole.dimension], _along(margin.x, 1, QUANTILES[::2])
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
    ax.set_ylabel(label(_name(results, [variable.name]) + (", per day" * variable.is_time)))
    ax.set_ylim(0, 1.05 * ax.dataLim.y1)
    add_legend(ax)
