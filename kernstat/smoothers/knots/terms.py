"""A smooth term: its knots, and the local fits that give its values at them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points, share_of_turn
from kernstat.common.lazy import cached_property
from kernstat.common.validation import choice
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.knots.design import indicators
from kernstat.smoothers.order import distinct
from kernstat.smoothers.windows import Smooth, Window

# The keywords of lo() that are fields of `Term`, under whose names they are read and stored. Each
# has what checks a value, as it was typed or stored, given the term's first predictor.
TERM_KEYWORDS: dict[str, Callable[[Any, Any], Any]] = {
    "period": lambda value, x: x.width(value, "period"),
    "monotone": lambda value, x: choice("monotone", value, ("increasing", "decreasing")),
}


class Term(NamedTuple):
    """Which columns of the points a smooth term reads.

    Attributes
    ----------
    name : str
        Such as "lo(x)".
    numeric, factors : tuple of int
        The predictors of the smooth.
    by_number, by_factor : int or None
        What multiplies it, or gives it a curve for each level.
    period : float or None
        That of its one numeric predictor.
    monotone : {"increasing", "decreasing"} or None
        The way that the response must go along that predictor.
    margins : tuple of tuple of int
        The sets of a surface's predictors, by their place in it, whose functions other terms hold.
    """

    name: str
    numeric: tuple[int, ...]
    factors: tuple[int, ...] = ()
    by_number: int | None = None
    by_factor: int | None = None
    period: float | None = None
    monotone: str | None = None
    margins: tuple[tuple[int, ...], ...] = ()

    @property
    def grouping(self) -> list[int]:
        """The factors whose levels have different curves."""
        return [*self.factors, *([] if self.by_factor is None else [self.by_factor])]

    def holds(self, axes: Iterable[int]) -> bool:
        """Return whether the functions of some of its predictors, by their place, are its own."""
        return not any(map(set(axes).issubset, self.margins))

    @property
    def products(self) -> list[tuple[int, ...]]:
        """The least sets of its predictors that it holds: each alone, but for its margins."""
        least, places = list[tuple[int, ...]](), range(len(self.numeric))
        for size in places:
            for axes in filter(self.holds, combinations(places, size + 1)):
                least += [axes] * (not any(map(set(axes).issuperset, least)))
        return least

    def beside(self, terms: Sequence[Term]) -> Term:
        """Return it, one of some terms, less what it shares with smaller and earlier ones."""
        own, shared = set(self.numeric), set()
        for other in terms:
            alike = (other.by_number, other.period) == (self.by_number, self.period)
            first = own > set(other.numeric) or terms.index(other) < terms.index(self)
            if alike and first and not other.monotone and self.by_factor in (None, other.by_factor):
                shared.add(tuple(j for j, x in enumerate(self.numeric) if x in other.numeric))
        return self._replace(margins=tuple(sorted(x for x in shared if 0 < len(x) < len(own))))

    @property
    def has_by(self) -> bool:
        """Whether each of its curves needs a constant of its own."""
        return (self.by_number, self.by_factor) != (None, None)

    @property
    def is_plain(self) -> bool:
        """Whether it is nothing but a smooth of its predictors, and so can run on the rows."""
        return self == Term(self.name, self.numeric, self.factors, monotone=self.monotone)

    def is_along(self, axis: int) -> bool:
        """Return whether it is a curve along one predictor alone, without a period."""
        return (self.numeric, self.period, self.by_number) == ((axis,), None, None)

    def inner(self, points: Points) -> Points:
        """Return the smooth's own predictors, within one period."""
        x = points.x[:, list(self.numeric)]
        x = x if self.period is None else share_of_turn(x, self.period) * self.period
        return Points(x, points.codes[:, list(self.factors)], x[:, :0])

    def rows(self, points: Points, level: int) -> Array | slice:
        """Return the rows of one of its curves."""
        if self.by_factor is None:
            return slice(None)
        return np.flatnonzero(points.codes[:, self.by_factor] == level)

    def own_rows(self, points: Points, level: int) -> Array | slice:
        """Return those of them that tell something of it, since their multiplier is not 0."""
        if self.by_number is None:
            return self.rows(points, level)
        return np.flatnonzero(points.x[:, self.by_number])


def intervals(knots: Array, x: Array) -> Array:
    """Return which gap between knots holds each value, or is nearest to it."""
    inner = knots[1:-1]
    if len(x) < sizes.SMALL_ROWS:
        return np.searchsorted(inner, x, "right")
    # A search mispredicts most of its branches. A table of even slots leaves few values to one.
    slots = min(len(x) // 2, 1 << 13)
    scale = slots / (knots[-1] - knots[0])

    def slot(values: Array) -> Array:
        place = values - knots[0]
        place *= scale
        return place.clip(0, slots, out=place).astype(np.int32)

    held = np.bincount(slot(inner), minlength=slots + 1)
    below = np.where(held, -1, np.cumsum(held)).take(slot(x), mode="clip")
    unsure = np.flatnonzero(below < 0)
    below[unsure] = np.searchsorted(inner, x[unsure], "right")
    return below


FEWEST_KNOTS = 24


def knot_budget(rows: float, curves: int) -> int:
    """Return how many knots one of some curves has on its rows, unless its window needs more."""
    share = min(sizes.KNOTS_SHARED / max(curves, 1), 1) ** 0.5
    return int(max(sizes.KNOTS * share * max(rows, 1e4) ** 0.25, FEWEST_KNOTS))


@dataclass(frozen=True, eq=False)
class Curve:
    """One smooth of one numeric predictor, which is linear between its knots.

    Attributes
    ----------
    term : Term
        The term that it belongs to.
    level : int
        Its level of the term's factor, or 0.
    local : Smoother
        The smoother on its rows; under a period, on three turns of them.
    once, rows : Smoother, ndarray
        The same on one turn, and which of the model's rows those are.
    axes : tuple of ndarray
        The knots along that predictor.
    least : float
        The weight that a default window is made up to, by rows on the curve's straight line.
    known_levels : tuple of int, optional
        How many levels each of its factors has, for a curve without its rows.
    """

    term: Term
    level: int
    local: Smoother
    once: Any = None
    rows: Any = None
    axes: tuple[Array, ...] = ()
    least: float = 0.0
    known_levels: tuple[int, ...] | None = None

    def with_window(self, window: Window, budget: int) -> Curve:
        """Return the curve in a window, with `budget` knots or as many more as that needs."""
        if self.term.period is not None and window.span is not None:
            window = replace(window, span=window.span / 3)
            window = window.turned(self.term.period) if isinstance(window, Smooth) else window
        curve = replace(self, local=self.local.but(window=window))
        count = budget
        while True:
            curve = replace(curve, axes=(curve._axis(count),))
            count *= 2
            if count > sizes.MAX_KNOTS or curve.resolution >= 1:
                return replace(curve, axes=(curve._refined(),))

    def _refined(self) -> Array:
        """Return the knots, with more where a window narrows between rows that lie closer."""
        (knots,), window = self.axes, self.local.window
        if not (isinstance(window, Smooth) and window.stretch and self.local.on_line):
            return knots
        values = distinct(self.local.points.x[:, 0])
        probes = np.union1d(knots, window.stretch.knots.clip(knots[0], knots[-1]))
        radii = self.local.bandwidths(Points.numeric(probes))[:, 0] * self.local.kernel.radius
        needed = np.diff(knots) / np.minimum.reduceat(radii, np.searchsorted(probes, knots[:-1]))
        parts = np.minimum(np.rint(5 * needed), np.diff(np.searchsorted(values, knots))).clip(1)
        parts = np.ceil(parts * min(sizes.MAX_KNOTS / parts.sum(), 1))
        return np.interp(np.arange(parts.sum() + 1), np.r_[0, parts.cumsum()], knots)

    def portable(self) -> Curve:
        """Return the curve without its rows, which still gives its `basis`."""
        other = replace(self, local=cast(Smoother, None), once=None, rows=None)
        return replace(other, known_levels=self._levels)

    def _axis(self, count: int) -> Array:
        """Return knots that follow both the quantiles and the range, or hold every value."""
        x, period = self.local.points.x[:, 0], self.term.period
        values = distinct(x if self.local.on_line else np.sort(x))
        if period is not None:
            values = np.union1d(values[(values >= 0) & (values < period)], [0, period])
        marks = values[np.linspace(0, len(values) - 1, min(len(values), 2048)).astype(int)]
        passed = np.linspace(0, 1.5, len(marks)) + (marks - marks[0]) / np.ptp(marks)
        knots = np.interp(np.linspace(0, 2.5, count), passed, marks)
        if len(values) <= 3 * count:
            gaps = np.diff(values)[np.searchsorted(values, knots[1:-1]) - 1]
            knots = np.r_[values, knots[1:-1][gaps > 2 * np.ptp(values) / count]]
        return np.unique(knots)

    @cached_property
    def resolution(self) -> float:
        """The knots that the typical window holds, over as many as it should."""
        rows, (knots,) = self.local.points[:: self.local.nobs // 16 + 1], self.axes
        radii = self.local.bandwidths(rows) * self.local.kernel.radius
        held = np.searchsorted(knots, rows.x + radii) - np.searchsorted(knots, rows.x - radii)
        return np.median(held[held > 0]) / min(8, len(knots))

    @cached_property
    def _levels(self) -> tuple[int, ...]:
        if self.known_levels is not None:
            return self.known_levels
        return tuple(int(codes.max()) + 1 for codes in self.local.points.codes.T)

    @property
    def _side(self) -> int:
        """The number of knots at each level."""
        return len(self.axes[0]) - (self.term.period is not None)

    @property
    def _places(self) -> Array:
        return self.axes[0][: self._side, None]

    @property
    def size(self) -> int:
        """The number of knots."""
        return math.prod(self._levels) * self._side

    @property
    def width(self) -> int:
        """How many knots each point has a share in."""
        return 2

    @cached_property
    def knots(self) -> Points:
        """The knots, at every level of the smooth's factors."""
        index = np.indices((*self._levels, self._side)).reshape(-1, self.size)
        x = self._places[index[-1]]
        return Points(x, index[:-1].T, x[:, :0])

    def basis(self, at: Points) -> tuple[Array, Array]:
        """Return the knots around each point, and their shares; past the ends these extrapolate."""
        numbers, shares = self._basis(at.x)
        if self._levels:
            cells = np.ravel_multi_index(tuple(at.codes.T), self._levels, "clip")
            numbers += (cells * self._side).astype(np.int32)[:, None]
        return numbers, shares

    def _basis(self, x: Array) -> tuple[Array, Array]:
        (knots,), index, share = self.axes, np.empty((2, len(x)), np.int32), np.empty((2, len(x)))
        index[0] = below = intervals(knots, x[:, 0])
        np.add(index[0], 1, out=index[1])
        if self._side < len(knots):
            index[1] %= self._side
        np.subtract(x[:, 0], knots.take(below), out=share[1])
        share[1] /= (knots[1:] - knots[:-1]).take(below)
        np.subtract(1, share[1], out=share[0])
        return index.T, share.T

    def interpolate(self, at: Points, values: Array) -> Array:
        """Return at some points the curve that has some coefficients."""
        if at.on_line:
            return np.interp(at.x[:, 0], self.axes[0], np.resize(values, len(self.axes[0])))
        numbers, shares = self.basis(at)
        return (values[numbers] * shares).sum(axis=1)

    def lines(self, mass: Array) -> Array:
        """Return as columns at the knots each of the term's `products`, centred."""
        x = self.knots.x
        x = (x - np.average(x, 0, mass)) / np.ptp(x, axis=0)
        lines = np.column_stack([x[:, axes].prod(axis=1) for axes in self.term.products])
        return lines - np.average(lines, 0, mass)

    def waves(self, gram: Array, most: int) -> Array:
        """Return as columns at the knots 1, each line, and cosines of frequency 2 to `most`."""
        x, mass = self.knots.x, gram.sum(axis=1)
        index = np.unique(x[:, 0], return_inverse=True)[1]
        shares = np.bincount(index, mass) / mass.sum()
        angles = np.outer((np.cumsum(shares) - shares / 2)[index], np.arange(2, most + 1) * np.pi)
        return np.c_[np.ones(len(x)), (x - x.mean(axis=0)) / np.ptp(x, axis=0), np.cos(angles)]

    def through(self, function: Callable[[Points], Array]) -> Array:
        """Return the coefficients that interpolate a function."""
        return function(self.knots)

    def operator(self, gram: Array, deriv: Deriv) -> Array:
        """Return the map from the knots' weighted totals to the fit at the knots.

        `gram` is that of the basis. Each knot's total is taken to lie at its rows' centre.
        """
        own, knots, period = gram.sum(axis=1), self.knots, self.term.period
        window, added = self.local.window, self._added(own)
        mass = own + added
        used = np.flatnonzero(mass > 1e-14 * mass.max())
        # Only neighbouring knots share rows.
        near, far = np.divmod(np.flatnonzero(gram != 0), len(gram))
        offsets = (knots.x[far] - knots.x[near]).T
        offsets = offsets if period is None else (offsets + period / 2) % period - period / 2
        moves = np.transpose(
            [np.bincount(near, each, len(mass)) for each in offsets * gram[near, far]]
        )
        x = knots.x[used] + moves[used] / mass[used, None]
        if period is not None:
            x, used = np.concatenate([x - period, x, x + period]), np.tile(used, 3)
        order = np.argsort(x[:, 0], kind="stable")
        used = used[order]
        local = self.local.reduced(Points(x[order], knots.codes[used], x[:, :0]), mass[used])
        rows = local.matrix(knots, deriv)
        if len(lost := np.flatnonzero(np.isnan(rows.sum(axis=1)))):
            # A knot in a gap or an empty corner needs a value too.
            rows[lost] = np.nan_to_num(local.but(widened=True).matrix(knots[lost], deriv))
        for factor in (2, 4, 8) if window.automatic and not (deriv.order or self.least) else ():
            # Rows that are lumped at a few knots may barely determine the fit at a far one. Under
            # `least` no knot is empty, and a window that jumped would keep scoring from settling.
            if not len(wild := np.flatnonzero(np.abs(rows).sum(axis=1) > tuning.WILD_WEIGHTS)):
                break
            wider = replace(window, span=factor * (window.span or 1))
            rows[wild] = np.nan_to_num(local.but(window=wider).matrix(knots[wild], deriv))
        rows /= mass[used]
        operator = rows
        if not np.array_equal(used, np.arange(len(mass))):
            operator = rows @ indicators(used[:, None], [len(mass)])
        return self._with_line(operator, gram, added)

    def _added(self, own: Array) -> Array:
        """Return the weight that each knot lacks, given its own, for a window to hold `least`."""
        # All the windows that hold little share what one is given. Beside a peak the line lies far
        # above them, and would lift each by several events.
        return np.maximum(self._floor - own, 0) / max(self._empty_windows(own), 1)

    @property
    def _floor(self) -> float:
        window, turns = self.local.window, 1 if self.term.period is None else 3
        return self.least / min((window.span or 1) * turns, 1) / self.size * window.automatic

    def _empty_windows(self, own: Array) -> float:
        """Return about how many windows hold less than `least`, given each knot's weight."""
        floor = self._floor
        return floor and float(np.sum(floor / (1 + (own / floor) ** 2)) / self.least)

    def _with_line(self, operator: Array, gram: Array, added: Array) -> Array:
        """Return an operator to whose totals the `added` weight brings the straight line."""
        knots, period = self.knots, self.term.period
        if added.any():
            slopes = (knots.x - knots.x.mean(axis=0)) / np.ptp(knots.x, axis=0)
            line = np.c_[np.ones(self.size), slopes][:, : None if period is None else 1]
            fitted = np.linalg.solve(line.T @ gram @ line, line.T)
            operator += operator @ (added[:, None] * line) @ fitted
        return operator
