"""What every plot is made of: axes, labels, and rows as points, a density or binned means.

matplotlib is imported only when a plot is drawn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, order_statistics
from kernstat.data import Numeric
from kernstat.report.wording import counted, for_latex, one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Range = tuple[float, float]
MAX_MARKERS, MAX_GROUPS, BINS = 10_000, 8, (200, 140)
GREY = "0.4"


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


def ratio_axis(ax: Axes, log_range: float) -> None:
    """Make the vertical axis logarithmic, with ticks at round numbers that are written out."""
    from matplotlib import ticker

    ax.set_yscale("log")
    if log_range < np.log(4):
        ax.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif log_range < np.log(3000):
        steps = (1, 1.5, 2, 3, 5, 7) if log_range < np.log(15) else (1, 2, 5)
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=steps))
    ax.yaxis.set_major_formatter("{x:,.10g}")
    ax.yaxis.set_minor_locator(ticker.NullLocator())


def sample(count: int, most: int = MAX_MARKERS) -> Array | slice:
    """Return all of `count` rows, or the same random `most` of them on every call."""
    if count <= most:
        return slice(None)
    return np.random.default_rng(0).choice(count, most, replace=False)


def predictor_range(values: Array) -> Range:
    """Return the range of a predictor, without a few far outliers."""
    tail = max(0.02, 1 / len(values)) if len(values) >= 10 else 0.0
    core = order_statistics(values[sample(len(values))], [tail, 1 - tail])
    # Among few rows, the last dose or visit is often several times the one before.
    return _inside(values, core, max(40 / len(values), 1))


def bulk_range(values: Array, keep: Any = (), band: Any = ()) -> Range:
    """Return a range without far outliers that holds `keep` and the bulk of a band."""
    values, keep, band = (v[np.isfinite(v)] for v in map(np.ravel, (values, keep, band)))
    bulks = [order_statistics(v[sample(len(v))], [0.1, 0.9]) for v in (values, band) if len(v)]
    core = np.concatenate([keep, *bulks])
    if not len(core):
        return 0.0, 0.0
    (low, high), (bottom, top) = _inside(values, core, 2), _inside(band, core, 0.5)
    return min(low, bottom), max(high, top)


def _inside(values: Array, core: Array, reach: float) -> Range:
    """Return the range of `core` and of the values within `reach` times its width of it."""
    low, high = core.min(), core.max()
    # The rarer of two values, such as an event, is no outlier.
    if high > low and len(np.unique(values[sample(len(values))])) > 2:
        margin = reach * (high - low)
        values = values[(values >= low - margin) & (values <= high + margin)]
    return float(values.min(initial=low)), float(values.max(initial=high))


def _padded(ends: Range, share: float = 0.04) -> Array:
    low, high = ends
    size = max(abs(low), abs(high))
    # Rounding error in a constant must not fill the picture.
    pad = share * (high - low) if high - low > 1e-13 * size else 0.05 * size or 1.0
    return np.array([low - pad, high + pad])


@dataclass(frozen=True, eq=False)
class Viewport:
    """Axes, and the part of the plane that they show.

    Attributes
    ----------
    ax : Axes
        The axes.
    x, y : (float, float)
        The ranges.
    show : callable
        Turns horizontal floats into the values of the axis, such as dates.
    """

    ax: Axes
    x: Range
    y: Range
    show: Callable[[Array], Array]

    @classmethod
    @contextmanager
    def of(
        cls, ax: Axes, x: Range, y: Range, show: Callable[[Array], Array] = np.asarray
    ) -> Iterator[Viewport]:
        """Make autoscaling see only these ranges of whatever is drawn inside the block.

        No limit is set, so the user's own limits, shared axes and later plots still apply.
        """
        across, up = (_padded(ends, 0) for ends in (x, y))
        ax.xaxis.update_units(show(across))
        before = ax.dataLim.frozen()
        yield cls(ax, x, y, show)
        ax.dataLim.set_points(before.get_points())
        ax.ignore_existing_data_limits = False
        ax.update_datalim(np.column_stack([ax.convert_xunits(show(across)), up]))
        ax.autoscale_view()

    def rows(self, x: Array, y: Array, colours: Array | None = None) -> None:
        """Draw rows as points, or as a density if they are many; strays go on the edge."""
        (left, right), (bottom, top) = _padded(self.x), _padded(self.y)
        sides = {"<": x < left, ">": x > right, "v": y < bottom, "^": y > top}
        stray = np.logical_or.reduce(list(sides.values()))
        inside = np.flatnonzero(~stray & np.isfinite(x + y))
        if len(inside) > MAX_MARKERS and colours is None:
            self._density(x[inside], y[inside])
        else:
            inside = inside[sample(len(inside), MAX_MARKERS if colours is None else 4000)]
            self.points(x[inside], y[inside], GREY if colours is None else colours[inside])
        name = f"{counted(int(stray.sum()), 'row')} off the scale"
        for marker, beyond in sides.items():
            rows = np.flatnonzero(beyond)
            if len(rows := rows[sample(len(rows), 200)]):
                place = self.show(x[rows].clip(left, right)), y[rows].clip(bottom, top)
                style: dict[str, Any] = {"ms": 4, "color": GREY, "mfc": "none", "clip_on": False}
                self.ax.plot(*place, marker, label=name, **style)
                name = "_nolegend_"

    def points(self, x: Array, y: Array, colour: Any = GREY, **style: Any) -> None:
        """Draw points, smaller and fainter the more they are."""
        crowd = max(len(x) / 200, 1)
        style |= {"s": max(14 / crowd**0.5, 3), "alpha": max(0.6 / crowd**0.2, 0.25)}
        self.ax.scatter(
            self.show(x), y, color=colour, linewidths=0, rasterized=len(x) > 3000, **style
        )

    def _density(self, x: Array, y: Array) -> None:
        from matplotlib import colors

        counts, *edges = np.histogram2d(y, x, BINS[::-1], [_padded(self.y), _padded(self.x)])
        mesh = self.ax.pcolormesh(
            self.show(edges[1]),
            edges[0],
            np.ma.masked_equal(counts, 0),
            cmap=colors.LinearSegmentedColormap.from_list("rows", ["0.92", "0.62"]),
            norm=colors.LogNorm(1, max(counts.max(), 2)),
            rasterized=True,
            zorder=0.5,
        )
        mesh.sticky_edges.x.clear()
        mesh.sticky_edges.y.clear()


def add_legend(ax: Axes) -> None:
    """Add a legend if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        legend = ax.legend(loc="best", fontsize="small", framealpha=0.6, edgecolor="none")
        # Or a layout engine would shrink the axes to make room for a long one.
        legend.set_in_layout(False)


def rug(ax: Axes, marks: Any, colour: Any) -> None:
    """Draw a tick along the bottom at each mark."""
    edge = ax.get_xaxis_transform()
    ax.plot(marks, np.full(len(marks), 0.015), "|", color=colour, alpha=0.4, transform=edge)


class Bins(NamedTuple):
    """The mean predictor and response of each bin, and the limits of the latter."""

    x: Array
    mean: Array
    lower: Array
    upper: Array


def draw_bins(ax: Axes, bins: Bins, colour: Any, name: str) -> None:
    """Draw each mean as a point on its interval."""
    ax.vlines(bins.x, bins.lower, bins.upper, color=colour, linewidth=1, alpha=0.6, zorder=2.5)
    ax.plot(bins.x, bins.mean, "o", color=colour, markersize=3.5, zorder=2.5, label=name)
