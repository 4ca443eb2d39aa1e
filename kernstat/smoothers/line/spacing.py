"""The default window's width along one predictor, and its bridges over gaps."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, order_statistics
from kernstat.common.lazy import cached_property
from kernstat.smoothers.order import distinct
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.spacing import Bridges, Neighbours, Size, Spacing, first_past, soft_maximum


class LineSpacing(Spacing):
    """The layout along one predictor."""

    @cached_property
    def _ranked(self) -> Array:
        x = self.x[:, self.weights.argmax()]
        return x if (x[1:] >= x[:-1]).all() else np.sort(x)

    @cached_property
    def _values(self) -> Array:
        return distinct(self._ranked)

    @cached_property
    def _steps(self) -> Array:
        return np.diff(self._values)

    @cached_property
    def _widest(self) -> float:
        return float(self._steps.max())

    @cached_property
    def _counts(self) -> Array | None:
        """The number of rows at each value; None without ties."""
        ranked, values = self._ranked, self._values
        return None if len(values) == len(ranked) else Partition.ties(ranked[None]).counts

    @cached_property
    def rows_per_place(self) -> float:
        """The median number of rows that share a value."""
        return 1.0 if self._counts is None else float(np.median(self._counts))

    @cached_property
    def _anchors(self) -> Array:
        """Quantiles, the outermost values and the edges of gaps."""
        values, last = self._values, len(self._values) - 1
        ends = _doublings(last / 160)
        marks = np.unique(np.r_[np.rint(np.linspace(0, last, 161)).astype(int), ends, last - ends])
        lengths = np.repeat(np.diff(values[marks]), np.diff(marks))
        gaps = np.flatnonzero(self._steps > 0.29 * lengths)
        return values[np.unique(np.r_[marks, gaps, gaps + 1])]

    @cached_property
    def _reached(self) -> tuple[Array, Array]:
        """Values at ever longer strides on both sides of each anchor: their places and offsets."""
        values, anchors = self._values, self._anchors[:, None]
        strides = _doublings(len(values), 2)
        first = np.searchsorted(values, anchors)
        places = np.clip(first + np.r_[-strides[::-1], 0, strides], 0, len(values) - 1)
        return places, values[places] - anchors

    @cached_property
    def _neighbours(self) -> Neighbours:
        ranked, anchors = self._ranked, self._anchors[:, None]
        distance = np.sort(np.abs(self._reached[1]))
        # Rounding must not decide between two values at the same distance.
        reach = distance * 1.0001
        rows = np.searchsorted(ranked, anchors + reach, "right")
        rows -= np.searchsorted(ranked, anchors - reach)
        return Neighbours(distance, np.maximum(rows, 1) / len(ranked))

    @cached_property
    def _shares(self) -> Array:
        anchors = self._anchors
        cuts = np.searchsorted(self._ranked, anchors[:-1] + 0.4937 * np.diff(anchors), "right")
        return np.diff(cuts, prepend=0, append=len(self._ranked)) / len(self._ranked)

    @cached_property
    def _extent(self) -> float:
        ends = (order_statistics(x, [0.05, 0.95], True) for x in (self._ranked, self._values))
        return next(float(high - low) for low, high in ends if high > low) / 1.8

    @cached_property
    def _outwards(self) -> tuple[Array, Array]:
        """The offsets of the values reached, from the nearest, and the rows that each stands for.

        Tied rows may share their errors, so n of them count as √n.
        """
        places, offset = self._reached
        middle = places.shape[1] // 2
        edges = np.insert(
            places + (np.arange(2 * middle + 1) >= middle), middle, places[:, middle], 1
        )
        if self._counts is not None:
            edges = np.r_[0, np.cumsum(np.sqrt(self._counts))][edges]
        order = np.argsort(np.abs(offset), axis=1, kind="stable")
        return np.take_along_axis(offset, order, 1), np.take_along_axis(np.diff(edges), order, 1)

    def _needed(self, widths: Array, size: Size) -> Array:
        """Return the distance at which the value and the slope have a small enough variance.

        That must hold at the window's own width too, where near ties no longer give a slope.
        """
        distance, least = self._neighbours.distance, min(size.degree, 3)
        # The interval of a slope had better be wide than reach far.
        bound = (least + 1) ** 2 / 8.1 * (4 if size.sloped and least > 1 else 1)
        # Precise rows need only determine the polynomial.
        bound *= 50 if size.precise else 1
        widths = widths if size.stretch is None else widths * size.stretch(self._anchors)
        value, slope, onward = self._solved(least, bound)
        after = first_past(distance > widths[..., None])
        enough = value.take(after - 1) + slope.take(after - 1) * (0.3 * widths) ** 2 < bound
        enough |= distance[:, -1] <= widths
        return np.where(enough, onward[:, 0], onward.take(after)) * max(size.degree / 3, 1)

    def _solved(self, degree: int, bound: float) -> tuple[Array, Array, Array]:
        """Return the variances within each distance, and the next distance that meets a bound."""
        if ("solved", degree, bound) not in self._memo:
            distance, (value, slope) = (
                self._neighbours.distance,
                _variances(*self._outwards, degree),
            )
            met = np.where(
                value + slope * (0.3 * distance) ** 2 < bound, distance, distance[:, -1:]
            )
            onward = np.minimum.accumulate(met[:, ::-1], axis=1)[:, ::-1].copy()
            self._memo["solved", degree, bound] = value, slope, onward
        return self._memo["solved", degree, bound]

    def unfloored(self, x: Array, spans: Array) -> Array:
        """Return the widths that the law gives some values at each span, before any `stretch`."""
        return np.array([np.interp(x, self._anchors, each) for each in self._law(spans[:, None])])

    def _smoothed(
        self, size: Size, widths: Array, floor: Array, rough: bool
    ) -> tuple[Array, Any, Any]:
        """Smooth each row of `widths`, over its floor, across a third of a window.

        The rows are laid end to end, on an axis of even steps, fewer of them if `rough`. Return
        the anchors, their places along it, and what gives the width at any place.
        """
        anchors = self._anchors
        if size.stretch is not None:
            # A feature may be finer than the anchors.
            finer = np.union1d(anchors, size.stretch.knots.clip(anchors[0], anchors[-1]))
            widths, floor = (
                np.array([np.interp(finer, anchors, row) for row in each])
                for each in (widths, floor)
            )
            anchors, widths = finer, widths * size.stretch(finer)
        both, passed = soft_maximum(widths, floor), np.zeros(widths.shape)
        # A wide gap keeps the windows on its two sides from mixing.
        spans = (anchors[1:] - anchors[:-1]) / np.minimum(both[:, 1:], both[:, :-1])
        extent = np.minimum(spans, 3).cumsum(axis=1, out=passed[:, 1:])[:, -1].copy()
        # A row takes whole steps, so that reversing the predictor changes nothing.
        counts = np.ceil(5 * extent) if rough else np.clip(12 * extent, 40, 6000) // 1 - 1
        sd = min((0.15 if size.precise else 0.35) * (5 if rough else counts[0] / extent[0]), 40)
        reach, ahead = int(3 * sd) + 1, int(1.3 * sd) * (not size.precise)
        margin = reach + ahead + 2
        lengths = counts + 2 * margin
        passed = passed * (counts / extent)[:, None] + (lengths.cumsum() - counts - margin)[:, None]
        steps = np.arange(-ahead, lengths.sum() + ahead)
        place = np.interp(steps, passed.ravel(), np.arange(passed.size))
        nearest = np.rint(place + 1e-6).astype(int)
        # The floor is first carried to each side, so that smoothing does not wear it down.
        floor, ends = floor.take(nearest), len(steps) - 2 * ahead
        floor = reduce(np.maximum, (floor[k : ends + k] for k in range(2 * ahead + 1)))
        logs = np.log(soft_maximum(widths.take(nearest[ahead : ahead + ends]), floor))
        bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sd) ** 2)
        smooth = np.exp(np.convolve(logs, bell / bell.sum(), "same"))
        return anchors, passed, lambda at: np.interp(at, steps[ahead : ahead + ends], smooth)

    def radii(self, x: Array, size: Size, spans: Array) -> Array:
        """Return about the half-widths at some values among the rows, with a row for each span."""
        anchors, passed, width = self._smoothed(size, *self._floored(size, spans[:, None]), True)
        return width([np.interp(x, anchors, each) for each in passed])

    def _table(self, size: Size) -> tuple[Array, Array]:
        """Return knots, between which the width is linear, and the widths there."""
        if size not in self._memo:
            widths, floor = self._parts(size)
            anchors, (passed,), width = self._smoothed(size, widths[None], floor[None], False)
            steps = np.interp(np.arange(passed[0], passed[-1]), passed, anchors)
            knots = distinct(np.sort(np.concatenate([steps, anchors])))
            self._memo[size] = knots, width(np.interp(knots, anchors, passed))
        return self._memo[size]

    def _gaps(self, size: Size) -> tuple[Array, Array]:
        """Return the two edges of each gap, and the half-widths there."""
        if ("gaps", size) not in self._memo:
            values, table = self._values, self._table(size)
            wide = np.flatnonzero(self._steps > tuning.GAP * table[1].min())
            edges = values[np.array([wide, wide + 1])]
            radii = np.interp(edges, *table)
            kept = self._steps[wide] > tuning.GAP * radii.min(axis=0)
            self._memo["gaps", size] = edges[:, kept], radii[:, kept]
        return self._memo["gaps", size]

    def bridges(self, x: Array, size: Size) -> Bridges | None:
        """Return the windows of the rows of `x` that lie in gaps, if there are any."""
        if (
            np.may_share_memory(x, self.x)
            or self._widest <= tuning.GAP * self._table(size)[1].min()
        ):
            return None
        (edges, radii), at = self._gaps(size), x[:, self.weights.argmax()]
        if not edges.size:
            return None
        gap = np.minimum(np.searchsorted(edges[1], at), edges.shape[1] - 1)
        points = np.flatnonzero((at > edges[0, gap]) & (at < edges[1, gap]))
        if not len(points):
            return None
        edges, radii = edges[:, gap[points]], radii[:, gap[points]]
        squares = (edges[::-1] - at[points]) ** 2
        # Each window slides a little way into the gap, since a sudden stop would be a kink.
        slide = np.tanh((at[points] - edges) / (0.1 * radii))
        edges = edges + 0.1 * radii * slide
        # A narrowed one must keep the visit before, which may be all that gives it a slope.
        radii = radii * (1 + 0.25 * slide**2 * (size.narrowing < 1))
        return Bridges(points, edges, radii, squares / squares.sum(axis=0))

    def radius(self, x: Array, size: Size) -> Array:
        """Return the half-width at each row of `x`; in a gap, the unit of the polynomial."""
        (knots, widths), at = self._table(size), x[:, self.weights.argmax()]
        radius = np.interp(at, knots, widths)
        if len(at) and (at.min() < knots[0] or at.max() > knots[-1]):
            # Past the ends, a window keeps the rows that it had there.
            radius += np.abs(at - np.clip(at, knots[0], knots[-1]))
        if bridges := self.bridges(x, size):
            # The ridge then holds the curve near the chord, once it is a window into a wide gap.
            inside = np.abs(bridges.edges - at[bridges.points])
            own = (bridges.radii * bridges.shares).sum(axis=0)
            radius[bridges.points] = np.sqrt(
                own**2 + 4 * (inside**2 / (inside + own / 2)).prod(axis=0)
            )
        return radius


def _doublings(limit: float, per_octave: int = 1) -> Array:
    """Return whole numbers that rise geometrically from 1 until they pass a limit."""
    count = int(per_octave * np.log2(max(limit, 1))) + 2 * (limit > 1)
    steps = np.rint(2 ** (np.arange(count) / per_octave)).astype(int)
    return np.union1d(steps, np.arange(1, 8 * (per_octave > 1)))


def _variances(offset: Array, mass: Array, degree: int) -> tuple[Array, Array]:
    """Return the variances of a polynomial's value and slope, on the points so far in each row.

    They are infinite where the points do not identify it.
    """
    unit = np.abs(offset[:, -1:])
    with np.errstate(all="ignore"):
        moments, term = [], mass
        for _ in range(2 * degree + 1):
            moments.append(np.cumsum(term, axis=1))
            term = term * (offset / unit)
        # Eliminating the powers from the top leaves the information on the value and the slope.
        gram = [moments[j : j + degree + 1] for j in range(degree + 1)]
        for p in range(degree, 1, -1):
            gram = [
                [row[k] - row[p] * gram[p][k] / gram[p][p] for k in range(p)] for row in gram[:p]
            ]
        (level, both), (_, tilt) = gram
        determinant = level * tilt - both * both
        sound = determinant > 1e-11 * moments[0] * moments[2]
        return np.where(sound, tilt / determinant, np.inf), np.where(
            sound, level / determinant / unit**2, 0
        )
