"""The fit along one predictor, with its band, for each group."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from kernstat.arrays import Array, Points, commonest
from kernstat.lazy import cached_property
from kernstat.report import places
from kernstat.report.plots.figures import axis_values, label, name_axis
from kernstat.report.plots.scatter import GREY, Viewport, bulk_range, predictor_range, rug, sample
from kernstat.report.text import percent
from kernstat.report.views import CurveView, Observations
from kernstat.report.wording import held_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_GROUPS, SLICE_POINTS = 8, 81


class Group(NamedTuple):
    """The rows in one cell of the factors, and the points of their curve."""

    name: str
    rows: Array | slice
    at: Points


@dataclass(frozen=True, eq=False)
class Curves:
    """The fit, or a derivative, as the numeric predictor in one column varies."""

    view: CurveView
    column: int
    alpha: float

    @property
    def _x(self) -> Array:
        return self.view.points.x[:, self.column]

    @cached_property
    def _cells(self) -> Array:
        return self.view.points.groups()

    @cached_property
    def _count(self) -> int:
        """The number of points on a curve: with one predictor, as in the default band."""
        several = len(self.view.data.numeric) > 1
        return SLICE_POINTS if several else len(np.unique(self.view.grid().x))

    @cached_property
    def _groups(self) -> list[Group]:
        points, factors = self.view.points, self.view.data.factors
        centre, (low, high) = places.typical_point(points), self.view.extent(self.column)
        groups = []
        for cell in commonest(self._cells, MAX_GROUPS):
            rows = np.flatnonzero(self._cells == cell) if factors else slice(None)
            point = replace(centre, codes=points.codes[rows][:1])
            # A group's curve stops where its own rows do.
            ends = np.clip([self._x[rows].min(), self._x[rows].max()], low, high)
            at = places.varied(point, "x", self.column, np.linspace(ends[0], ends[1], self._count))
            levels = zip(factors, point.codes[0], strict=True)
            name = ", ".join(f"{factor.name} = {factor.levels[code]}" for factor, code in levels)
            groups.append(Group(name, rows, at))
        return groups

    @cached_property
    def _bands(self) -> list[pd.DataFrame]:
        """Return each group's part of one band that holds for them all at once."""
        groups = self._groups
        at = Points.joined([group.at for group in groups])
        table = self.view.band(at, self.alpha)
        size = len(groups[0].at)
        return [table.iloc[start : start + size] for start in range(0, len(table), size)]

    @cached_property
    def _observations(self) -> Observations:
        return Observations(None) if self.view.order else self.view.observations()

    def _heights(self) -> Array | None:
        """Return the response of each row, adjusted to where the curves hold the other terms."""
        values, _, about_curve = self._observations
        if values is None or not about_curve:
            return values
        partial_resid = values.copy()
        for group, band in zip(self._groups, self._bands, strict=True):
            grid = group.at.x[:, self.column]
            partial_resid[group.rows] += np.interp(self._x[group.rows], grid, band["mean"])
        return partial_resid

    def draw(self, ax: Axes, data: bool, style: dict[str, Any]) -> None:
        """Draw the curves with their bands, and with `data` the rows."""
        y = self._heights() if data else None
        port = self._viewport(ax, y)
        pairs = zip(self._groups, self._bands, strict=True)
        colours = [self._curve(port, group, band, style) for group, band in pairs]
        self._key(ax, colours)
        if y is not None:
            self._rows(port, y, colours)
        elif data:
            rug(ax, port.show(self._x[sample(len(self._x), 1000)]), GREY)
        if self.view.order:
            ax.axhline(0, color="0.6", linewidth=0.8, zorder=1)
        name_axis(ax.xaxis, self.view.data.numeric[self.column])
        ax.set_ylabel(label(estimate_name(self.view)))

    def _viewport(self, ax: Axes, y: Array | None) -> Viewport:
        table = pd.concat(self._bands)
        mean, limits = table["mean"].to_numpy(), table[["lower", "upper"]].to_numpy()
        vertical = bulk_range(mean if y is None else y, keep=mean, band=limits)
        show = partial(axis_values, self.view.data.numeric[self.column])
        return Viewport.of(ax, predictor_range(self._x), vertical, show)

    def _curve(
        self, port: Viewport, group: Group, band: pd.DataFrame, style: dict[str, Any]
    ) -> Any:
        x = port.show(group.at.x[:, self.column])
        name = label(group.name or "Fit")
        (line,) = port.ax.plot(x, band["mean"].to_numpy(), **{"label": name, "zorder": 3, **style})
        colour = line.get_color()
        port.ax.fill_between(
            x, band["lower"], band["upper"], color=colour, alpha=0.25, lw=0, zorder=2
        )
        if _leaves(band):
            port.ax.plot(x, band["corrected"].to_numpy(), "--", color=colour, lw=1, zorder=3)
        return colour

    def _rows(self, port: Viewport, y: Array, colours: list[Any]) -> None:
        from matplotlib.colors import to_rgba_array

        if not self.view.data.factors:
            return port.rows(self._x, y)
        which = np.full(len(y), -1)
        for j, group in enumerate(self._groups):
            which[group.rows] = j
        shown = which >= 0
        port.rows(self._x[shown], y[shown], to_rgba_array(colours)[which[shown]])

    def _key(self, ax: Axes, colours: list[Any]) -> None:
        """Add legend entries for the band and the corrected fit, one for all the groups."""
        colour = colours[0] if len(colours) == 1 else "0.3"
        name = label(f"{percent(1 - self.alpha)} simultaneous band")
        if name not in ax.get_legend_handles_labels()[1]:
            ax.fill([], [], color=colour, alpha=0.25, linewidth=0, label=name)
        if any(map(_leaves, self._bands)):
            ax.plot([], [], "--", color=colour, linewidth=1, label="Bias-corrected fit")

    def caption(self, data: bool) -> str:
        """Return what the picture holds fixed or leaves out; often nothing."""
        parts = [held_text(self.view.data, others=True)]
        if data and parts[0]:
            parts.append(self._observations.caption)
        if (count := self._cells.max() + 1) > MAX_GROUPS:
            parts.append(f"the {MAX_GROUPS} largest of {count} groups")
        return "; ".join(filter(None, parts))


def estimate_name(view: CurveView) -> str:
    """Return the name of the response, or of its derivative."""
    name = str(view.data.response)
    if not view.order:
        return name
    variable = view.data.numeric[view.axis]
    power = ["", "²", "³", "⁴", "⁵"][view.order - 1]
    unit = f" (per day{power})" if variable.is_time else ""
    return f"d{power} {name} / d {variable.name}{power}{unit}"


def _leaves(band: pd.DataFrame) -> bool:
    """Return whether the fit leaves its band by more than rounding."""
    mean = band["mean"].to_numpy()
    excess = np.fmax(band["lower"].to_numpy() - mean, mean - band["upper"].to_numpy())
    return bool((excess > 1e-12 * np.fmax.reduce(np.abs(mean))).any())
