"""Draw rows legibly, however many they are and however far a few of them stray."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.arrays import Array
from kernstat.report.places import order_statistics
from kernstat.report.wording import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Range = tuple[float, float]

MAX_MARKERS, BINS = 10_000, (200, 140)
GREY = "0.4"


def sample(count: int, most: int = MAX_MARKERS) -> Array | slice:
    """Return all of `count` rows, or the same random `most` of them on every call."""
    if count <= most:
        return slice(None)
    return np.random.default_rng(0).choice(count, most, replace=False)


def bulk_range(values: Array, keep: Any = (), extend: Any = ()) -> Range:
    """Return the range of `values` without far outliers.

    It holds all of `keep`, and as much of `extend` as would not be an outlier.
    """
    values, keep, extend = (v[np.isfinite(v)] for v in map(np.ravel, (values, keep, extend)))
    if not len(values):
        return 0.0, 0.0
    core = np.r_[order_statistics(values[sample(len(values))], [0.1, 0.9]), keep]
    reach = 2 * np.ptp(core)
    # A few distinct values, such as rare events, are not outliers.
    if reach == 0 or len(np.unique(values[sample(len(values))])) <= 2:
        reach = np.inf
    low, high = core.min() - reach, core.max() + reach
    shown = np.r_[values[(values >= low) & (values <= high)], keep, np.clip(extend, low, high)]
    return float(shown.min()), float(shown.max())


def _padded(ends: Range) -> Array:
    low, high = ends
    size = max(abs(low), abs(high))
    # Rounding error in a constant must not fill the picture.
    pad = 0.04 * (high - low) if high - low > 1e-13 * size else 0.05 * size or 1.0
    return np.array([low - pad, high + pad])


@dataclass(frozen=True, eq=False)
class View:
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
    show: Callable[[Array], Array] = np.asarray

    def frame(self) -> None:
        """Set the limits, keeping in sight whatever the axes already hold."""
        x, y = self.show(_padded(self.x)), _padded(self.y)
        ax = self.ax
        if ax.has_data():
            x = np.r_[ax.convert_xunits(x), ax.get_xlim()]
            y = np.r_[y, ax.get_ylim()]
        ax.xaxis.update_units(x)
        ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))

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

        edges, cell = [], 0
        for values, ends, count in zip((y, x), (self.y, self.x), BINS[::-1], strict=True):
            low, high = _padded(ends)
            edges.append(np.linspace(low, high, count + 1))
            place = ((values - low) * (count / (high - low))).astype(np.intp)
            cell = cell * count + np.minimum(place, count - 1)
        counts = np.bincount(cell, minlength=BINS[0] * BINS[1]).reshape(BINS[::-1])
        self.ax.pcolormesh(
            self.show(edges[1]),
            edges[0],
            np.ma.masked_equal(counts, 0),
            cmap=colors.LinearSegmentedColormap.from_list("rows", ["0.88", "0.5"]),
            norm=colors.LogNorm(1, max(counts.max(), 2)),
            rasterized=True,
            zorder=0.5,
        )


def add_legend(ax: Axes) -> None:
    """Add a legend if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="best", fontsize="small", framealpha=0.8, edgecolor="none")
