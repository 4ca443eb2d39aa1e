"""Draw rows legibly, however many they are and however far a few of them stray."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.common.arrays import Array, order_statistics
from kernstat.report.views import Range
from kernstat.report.wording import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_MARKERS, BINS = 10_000, (200, 140)
GREY = "0.4"


def sample(count: int, most: int = MAX_MARKERS) -> Array | slice:
    """Return all of `count` rows, or the same random `most` of them on every call."""
    if count <= most:
        return slice(None)
    return np.random.default_rng(0).choice(count, most, replace=False)


def predictor_range(values: Array) -> Range:
    """Return the range of a predictor, without a few far outliers."""
    tail = max(0.02, 1 / len(values)) if len(values) >= 10 else 0.0
    return _inside(values, order_statistics(values[sample(len(values))], [tail, 1 - tail]), 1)


def bulk_range(values: Array, keep: Any = (), band: Any = ()) -> Range:
    """Return a range without far outliers that holds `keep`, and a band but for its flares."""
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
        """Let what is drawn meanwhile count as just these ranges when the axes scale themselves.

        No limit is set, so the user's own limits, shared axes and later plots all have their say.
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

        edges, cell = [], 0
        for values, ends, count in zip((y, x), (self.y, self.x), BINS[::-1], strict=True):
            low, high = _padded(ends)
            edges.append(np.linspace(low, high, count + 1))
            place = ((values - low) * (count / (high - low))).astype(np.intp)
            cell = cell * count + np.minimum(place, count - 1)
        counts = np.bincount(cell, minlength=BINS[0] * BINS[1]).reshape(BINS[::-1])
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
