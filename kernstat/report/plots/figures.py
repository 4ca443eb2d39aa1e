"""What every plot needs from matplotlib, which is imported only when one is drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data import Numeric
from kernstat.report.text import for_latex, one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def pyplot() -> Any:
    """Return ``matplotlib.pyplot``, or say how to install it."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib, which is not installed. Run: pip install matplotlib"
        ) from error
    return plt


def get_panels(count: int, ax: Any = None, fig: Figure | None = None) -> tuple[Figure, list[Axes]]:
    """Return a figure and `count` axes: those in `ax`, or a new grid in `fig` or a new figure."""
    plt = pyplot()
    if ax is not None:
        axes = list(np.ravel(ax))
        if not all(isinstance(one, plt.Axes) for one in axes):
            raise TypeError(f"ax must be matplotlib axes, not {type(ax).__name__}.")
        if len(axes) != count:
            raise ValueError(f"This plot needs {count} axes in ax, but got {len(axes)}.")
        return axes[0].figure.figure, axes
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    if fig is None:
        size = None if count == 1 else (4.0 * columns, 3.2 * rows + 0.2)
        fig = plt.figure(figsize=size, layout="constrained")
    elif not hasattr(fig, "add_subplot"):
        raise TypeError(f"fig must be a matplotlib figure, not {type(fig).__name__}.")
    return fig, [fig.add_subplot(rows, columns, j + 1) for j in range(count)]


def label(text: object) -> str:
    """Return a label that matplotlib prints as it is, and keeps in a legend."""
    text = one_line(text)
    if pyplot().rcParams["text.usetex"]:
        return for_latex(text)
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def axis_values(variable: Numeric, floats: Array) -> Array:
    """Return a predictor's floats for an axis: numbers, local dates, or durations in days."""
    values = variable.decode(floats)
    if isinstance(values, pd.TimedeltaIndex):
        return np.asarray(values / pd.Timedelta("1D"))
    return np.asarray(values.tz_localize(None) if variable.is_time else values)


def name_axis(axis: Any, variable: Numeric, name: str | None = None) -> None:
    """Label ``ax.xaxis`` or ``ax.yaxis`` if it has no label, and give dates short ticks."""
    from matplotlib import dates

    kind = variable.decode(np.zeros(1)).dtype.kind
    name = (name or variable.name) + (" (days)" if kind == "m" else "")
    axis.set_label_text(axis.get_label_text() or label(name))
    if kind == "M":
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
