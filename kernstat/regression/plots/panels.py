"""What each panel of a fit's plot shows, as plain values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points, commonest
from kernstat.common.lazy import cached_property
from kernstat.common.validation import check_alpha, choice, flag, whole_number
from kernstat.data import Dataset, Numeric
from kernstat.data.setting import Setting
from kernstat.inference.bins import binned, default_count, design_effects, equal_bins
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.base import Observations
from kernstat.regression.results.section import Section, TermSection, section_of
from kernstat.report import places
from kernstat.report.figures import (
    MAX_GROUPS,
    Bins,
    Range,
    predictor_range,
    sample,
)
from kernstat.report.wording import held_text
from kernstat.sizes import LARGE_ROWS

# A contour is blank this far from the rows, as a share of the plot's side or of their heights.
TOO_FAR = 0.15
SLICE_POINTS = 81


class Surface(NamedTuple):
    """The heights of a fit over a grid, and the places of any rows to draw."""

    variables: list[Numeric]
    axes: list[Array]
    heights: Array
    name: str
    caption: str
    x: Array | None = None


def _surface(view: Section, columns: list[int], data: bool) -> Surface:
    """Return the fit as two of its predictors vary."""
    x = view.points.x[:, columns]
    # Each point of the grid costs a pass over its window.
    count = 61 if len(x) <= LARGE_ROWS else 31
    axes = [np.linspace(*view.extent(column), count) for column in columns]
    variables, heights = [view.data.numeric[j] for j in columns], _heights(view, columns, axes)
    rows = x[sample(len(x), 2000)] if data else None
    return Surface(variables, axes, heights, estimate_name(view), held_caption(view, 2), rows)


def _heights(view: Section, columns: list[int], axes: list[Array]) -> Array:
    from scipy.spatial import KDTree

    x = view.points.x[:, columns]
    grid = np.column_stack([values.ravel() for values in np.meshgrid(*axes)])
    sides = np.ptp(grid, axis=0)
    tree = KDTree(x[sample(len(x))] / sides)
    distance = tree.query(grid / sides)[0]
    near = distance < max(TOO_FAR, len(x) ** -0.5, _lattice_gap(x))
    centre = view.at.applied(view.data, view.typical())
    at = places.varied(centre, "x", columns[0], grid[near, 0])
    at.x[:, columns[1]] = grid[near, 1]
    surface = np.full(len(grid), np.nan)
    surface[near] = view.predict(at)
    # A fit that runs away in a gap would take all the colours.
    at_rows = surface[distance < 1 / len(axes[0])]
    low, high = np.fmin.reduce(at_rows, initial=np.nan), np.fmax.reduce(at_rows, initial=np.nan)
    surface[~np.isclose(surface, surface.clip(low, high), atol=TOO_FAR * (high - low))] = np.nan
    return surface.reshape(len(axes[1]), -1)


def _lattice_gap(x: Array) -> float:
    """Return the spacing of a predictor with few values, between which there is no hole."""
    return 0.75 / max(min(len(np.unique(column)) for column in x[sample(len(x))].T) - 1, 1)


class Look(NamedTuple):
    """The options of `plot` that do not change the curve."""

    band: str | None
    alpha: float
    data: bool
    bins: int | None
    # Whether differences on the link scale are drawn as their exponentials.
    ratio: bool = False

    @classmethod
    def of(cls, band: Any, alpha: Any, show_data: Any, bins: Any) -> Look:
        """Check the user's options."""
        check_alpha(alpha)
        if isinstance(band, bool):
            band = "simultaneous" if band else None
        if band is not None:
            choice("band", band, ("simultaneous", "pointwise"))
        if bins is not None:
            bins = 0 if bins is False else whole_number("bins", bins, 0)
        return cls(band, alpha, flag("show_data", show_data), bins)


class Trace(NamedTuple):
    """One group's curve and band, with its rows or their bins."""

    name: str
    x: Array
    mean: Array
    corrected: Array
    lower: Array
    upper: Array
    rows: Array | slice | None = None
    bins: Bins | None = None


class Panel(NamedTuple):
    """Curves along one predictor."""

    variable: Numeric
    xlabel: str
    ylabel: str
    caption: str
    reach: Range
    # Whether 0 is the height to compare with.
    zero: bool
    traces: list[Trace]
    look: Look
    # The rows, if they are drawn; without `y`, as a rug.
    x: Array | None = None
    y: Array | None = None


Picture = Panel | Surface


class _Group(NamedTuple):
    """The rows in one cell of the factors, and the points of their curve."""

    name: str
    rows: Array | slice
    at: Points


def group_name(data: Dataset, point: Points) -> str:
    """Return the levels of a point's factors, as in "g = a, h = b"."""
    levels = zip(data.factors, point.codes[0], strict=True)
    return ", ".join(f"{factor.name} = {factor.levels[code]}" for factor, code in levels)


def panels(
    estimation: Estimation,
    look: Look,
    predictor: str | None,
    held: Setting,
    reference: Setting,
    deriv: Any,
    term: str | None,
) -> list[Picture]:
    """Return the panels of the whole fit, or one for each term that is asked for."""
    model, data = estimation.specification, estimation.data

    def whole(predictor: str | None) -> list[Picture]:
        columns, wanted = places.columns_along(data, predictor, held), deriv
        if len(columns) == 1 and isinstance(deriv, Integral):
            wanted = (data.numeric[columns[0]].name, deriv)
        return pictures(
            section_of(estimation, None, wanted).holding(held, reference), columns, look
        )

    if not model.smooths:
        raise ValueError("The model has no smooth term to plot.")
    alone = len(model.smooths) == 1 and not (data.linear_names or data.absorbed)
    is_whole = model.is_plain or (alone and model.smooths[0].term.by_number is None)
    # A mean that is only relative has no scale of its own, and is best read on the link's.
    is_whole &= not estimation.loss.mean_name
    if term is None and (is_whole or predictor is not None):
        return whole(predictor)
    names = [each.term.name for each in model.smooths] if term is None else [term]
    sections = [section_of(estimation, name, deriv) for name in names]
    if term is None and reference.given:
        sections = [each for each in sections if reference.of(each.data).given] or sections
    # Terms that share a factor split its level between them, so only their sum has meaning.
    parts = [reference.of(each.data) for each in sections]
    apart = sum(len(each.values) for each in parts) == len(reference.values)
    summed = (held.given or not apart) and term is None
    if summed or not held.within(sections[0].data):
        read = (v for each in sections for v in each.data.numeric if v not in held.values)
        chosen: list[Any] = [predictor] if predictor else [*dict.fromkeys(v.name for v in read)]
        return [picture for name in chosen or [None] for picture in whole(name)]
    found = []
    for section, part in zip(sections, parts, strict=True):
        view, own = (
            section.holding(held, part if len(parts) > 1 and part.given else reference),
            look,
        )
        columns = places.columns_along(view.data, predictor, held)
        if term is None and len(view.data.numeric) > 1:
            # One panel for each term, and no refusal for the sake of a contour among them.
            contour = len(columns) == 2 and not (view.data.factors or reference.given)
            own = look._replace(band=None, bins=0) if contour else look
            columns = columns if contour else columns[:1]
        elif term is None and section.drawn != section.deriv:
            own = look._replace(bins=0)
        found += pictures(view, columns, own)
    return found


def pictures(view: Section, columns: list[int], look: Look) -> list[Picture]:
    """Return a contour for two predictors that vary alone, or else a slice along each."""
    grouped = any(factor not in view.at.values for factor in view.data.factors)
    if len(columns) == 2 and not (grouped or view.versus.given):
        if look.bins or look.band == "pointwise":
            name = view.data.numeric[columns[0]].name
            raise ValueError(f"A contour has no bins or band. For a slice add predictor={name!r}.")
        return [_surface(view, columns, look.data)]
    return [_Curves(view, column, look).panel() for column in columns]


@dataclass(frozen=True, eq=False)
class _Curves:
    """The fit, or a derivative, as the numeric predictor in one column varies."""

    view: Section
    column: int
    look: Look

    @property
    def _x(self) -> Array:
        return self.view.points.x[:, self.column]

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        """Each row's cell of the factors, and whether that is one to draw."""
        view, points = self.view, self.view.points
        wanted = (view.at.applied(view.data, points).codes == points.codes).all(axis=1)
        if not wanted.any():
            raise ValueError(f"No rows have {view.at}.")
        if any(factor in view.versus.values for factor in view.data.factors):
            wanted &= (view.versus.applied(view.data, points).codes != points.codes).any(axis=1)
            if not wanted.any():
                raise ValueError(f"There is no other level to compare with {view.versus}.")
        return points.groups(), wanted

    def _ends(self, point: Points, rows: Array | slice) -> Range:
        """Return where a curve stops: with its own rows, and with those it is compared to."""
        view, (low, high) = self.view, self.view.extent(self.column)
        if view.turn:
            return low, high
        spans = [self._x[rows]]
        if view.versus.given:
            codes = view.versus.applied(view.data, point).codes
            spans.append(self._x[(view.points.codes == codes).all(axis=1)])
        first = max(x.min(initial=np.inf) for x in spans)
        last = min(x.max(initial=-np.inf) for x in spans)
        return (np.clip(first, low, high), np.clip(last, low, high)) if first <= last else (1, 0)

    @cached_property
    def _groups(self) -> list[_Group]:
        view, (cells, wanted) = self.view, self._cells
        points, factors = view.points, view.data.factors
        centre = view.at.applied(view.data, view.typical())
        # With one predictor, the points are those of the default band.
        count = SLICE_POINTS if len(view.data.numeric) > 1 else len(np.unique(view.grid().x))
        groups = []
        for cell in np.intersect1d(commonest(cells[wanted], MAX_GROUPS), cells[wanted]):
            rows = np.flatnonzero(cells == cell) if factors else slice(None)
            point = replace(centre, codes=points.codes[rows][:1])
            low, high = self._ends(point, rows)
            if low <= high:
                at = places.varied(point, "x", self.column, np.linspace(low, high, count))
                groups.append(_Group(group_name(view.data, point), rows, at))
        if not groups:
            raise ValueError(f"No level shares a range of the predictor with {view.versus}.")
        return groups

    def _traces(self) -> list[Trace]:
        """Return each group's part of one band that holds for them all at once."""
        view, groups = self.view, self._groups
        at = view.at.applied(view.data, Points.joined([group.at for group in groups]))
        other = view.versus.applied(view.data, at) if view.versus.given else None
        if self.look.band is None and other is None:
            columns = np.tile(view.predict(at), (4, 1))
        else:
            columns = view.band(at, other, self.look.alpha, self.look.band or "pointwise")
        parts = zip(groups, np.split(columns, len(groups), axis=1), strict=True)
        return [
            Trace(group.name, group.at.x[:, self.column], mean, centre, lower, upper, group.rows)
            for group, (mean, centre, lower, upper) in parts
        ]

    @cached_property
    def _observations(self) -> Observations:
        view = self.view
        if view.deriv.order or view.versus.given or not self.look.data:
            return Observations(None)
        rows = view.observations()
        in_bins = rows.binary if self.look.bins is None else self.look.bins
        return rows.in_bins if in_bins and rows.in_bins else rows

    def _heights(self, traces: list[Trace]) -> Array | None:
        """Return the response of each row, adjusted to where the curves hold the other terms."""
        rows = self._observations
        if rows.values is None or not rows.about_curve:
            return rows.values
        heights = rows.values.copy()
        for trace in traces:
            curve = trace.mean if rows.link is None else rows.link[0](trace.mean)
            heights[trace.rows] += np.interp(self._x[trace.rows], trace.x, curve)
        return heights

    def _binned(self, trace: Trace, y: Array) -> Trace:
        rows, own = self._observations, np.arange(len(y))[trace.rows]
        own = own[np.isfinite(y[own])]
        count = self.look.bins or default_count(len(own) // len(self._groups) ** 0.5)
        edges = equal_bins(self._x[own], count)
        means = binned(
            self._x[own], y[own], None if rows.weights is None else rows.weights[own], edges
        )
        means = means.dependent(*self._design_effects(own, edges))
        heights = means.mean, *means.limits(self.look.alpha)
        return trace._replace(
            bins=Bins(means.x, *map(rows.link[1] if rows.link else np.asarray, heights))
        )

    def _design_effects(self, own: Array, edges: Array) -> tuple[Array | float, Array | float]:
        """Return what the fit's covariance does to the bins of some of the rows that are shown."""
        estimation, points, weights = (
            self.view.estimation,
            self.view.points,
            self._observations.weights,
        )
        summed, chosen = estimation.summed, own
        if summed and summed.shown:
            # The covariance is that of the cells' nodes.
            codes, base = points.codes[own[0]], estimation.fit.working.base
            points, weights = base.points, base.weights
            chosen = (points.codes == codes).all(axis=1)
        elif summed:
            # A sample of the rows has lost their clusters and times, so its means get no intervals.
            return np.nan if summed.dependence else 1.0, np.inf
        x = np.full(len(points), np.nan)
        x[chosen] = points.x[chosen, self.column]
        return design_effects(estimation.inference.covariance, x, weights, edges)

    def panel(self) -> Panel:
        """Return the curves, their bands and the rows."""
        view, look, rows, traces = self.view, self.look, self._observations, self._traces()
        if look.bins and look.data and rows.values is None:
            raise ValueError("bins shows means of the response, so leave out deriv and versus.")
        x, y = self._x if look.data else None, self._heights(traces)
        in_bins = rows.binary if look.bins is None else look.bins
        if y is not None and in_bins:
            traces, x, y = [self._binned(trace, y) for trace in traces], None, None
        elif not rows.singly:
            y = None
        elif y is not None and rows.link:
            y = rows.link[1](y)
        variable = view.data.numeric[self.column]
        turn = view.extent(self.column)
        period = "one period" if variable.is_time else f"period {turn[1] - turn[0]:g}"
        drawn = [np.r_[t.x, t.bins.x if t.bins else []] for t in traces]
        reach = np.concatenate(drawn) if x is None else np.array(predictor_range(x))
        return Panel(
            variable,
            f"{variable.name} ({period})" if view.turn else variable.name,
            estimate_name(view, look.ratio),
            self._caption(rows if y is not None or in_bins else None),
            turn if view.turn else (reach.min(), reach.max()),
            bool(view.deriv.order or view.versus.given),
            traces,
            look,
            x,
            y,
        )

    def _caption(self, rows: Observations | None) -> str:
        """Return what the picture holds fixed or leaves out; often nothing."""
        parts, (cells, wanted) = [held_caption(self.view, 1)], self._cells
        if rows is not None:
            summed = self.view.estimation.summed
            parts += [rows.caption if parts[0] else "", summed.caption if summed else ""]
        if (count := len(np.unique(cells[wanted]))) > MAX_GROUPS:
            parts.append(f"the {MAX_GROUPS} largest of {count} groups")
        return "; ".join(filter(None, parts))


def held_caption(view: Section, varied: int) -> str:
    """Return that for a plot in which so many predictors vary."""
    data, at = view.data, view.at
    free = sum(variable not in at.values for variable in data.numeric)
    parts = [f"at {at}"] if at.given else []
    # The other terms cancel in a difference.
    rest = data.part((*data.numeric, *data.factors)) if view.versus.given else data
    text = ", ".join(filter(None, [*parts, held_text(rest, free > varied, at)]))
    return text[:1].upper() + text[1:]


def estimate_name(view: Section, ratio: bool = False) -> str:
    """Return the name of the response, of its derivative, or of a comparison."""
    if ratio:
        return f"{view.estimation.loss.ratio_name} vs. {view.versus}"
    name, own = str(view.data.response), view.estimation.loss.mean_name
    if not isinstance(view, TermSection):
        name = own or name
    elif own and name == view.smooth.term.name:
        name = f"Log {own.lower()}"
    if view.deriv.order:
        variable = view.data.numeric[view.axis]
        power = ["", "²", "³", "⁴", "⁵"][view.deriv.order - 1]
        unit = f" (per day{power})" if variable.is_time else ""
        name = f"d{power} {name} / d {variable.name}{power}{unit}"
    if view.versus.given:
        name += f" vs. {view.versus}" + " (link scale)" * bool(view.estimation.loss.link)
    return name
