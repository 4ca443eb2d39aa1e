"""The default window's width among several predictors."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernstat.common.arrays import Array, Points, count_terms
from kernstat.common.lazy import Recent, cached_property
from kernstat.smoothers.backend import LANES, SCAN, aligned
from kernstat.smoothers.hierarchy import LEAF, Hierarchy, is_nested, loops
from kernstat.smoothers.line.spacing import LineSpacing
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.spacing import Neighbours, Size, Spacing, interpolate, soft_maximum
from kernstat.smoothers.surface.problem import squared_distances

ANCHORS = 256
# Among so many rows in a round window, the nearest in one of any aspect is sought.
GAP_ROWS = 8


@dataclass(frozen=True, eq=False)
class SurfaceSpacing(Spacing):
    """The layout over several predictors, on compact cells of the distinct places.

    Attributes
    ----------
    given : Hierarchy or None
        The rows' boxes, if they are built already.
    """

    given: Hierarchy | None = None
    _probes: Recent = field(default_factory=lambda: Recent(2), init=False)

    @cached_property
    def _boxes(self) -> Hierarchy | None:
        if self.given or not is_nested(len(self.x)):
            return self.given
        used = self.weights > 0
        return Hierarchy.of(Points.numeric(self.x[:, used]), self.weights[used])

    def _scaled(self, x: Array) -> Array:
        used = np.flatnonzero(self.weights)
        return (x[:, used] - self.x[0, used]) * self.weights[used]

    @cached_property
    def _places(self) -> Partition:
        return self._boxes.places if self._boxes else Partition.ties(self.x.T[self.weights > 0])

    @cached_property
    def rows_per_place(self) -> float:
        """The median number of rows that share a place."""
        untied = 2 * len(self._places) > 1.5 * len(self.x)
        return 1.0 if untied else float(np.median(self._places.counts))

    @cached_property
    def _cells(self) -> tuple[Array, Array, Array]:
        """Each cell's centre and radius, and its totals of rows, places and √(rows at a place)."""
        boxes, counts, used = self._boxes, self._places.counts, self.weights > 0
        if boxes and len(counts) >= 2 * LEAF * ANCHORS:
            places = (boxes.x - self.x[0, used, None]) * self.weights[used, None]
            cells = Partition(boxes.starts[boxes.about(ANCHORS)], len(counts))
        else:
            places = self._scaled(self.x[self._places.firsts]).T
            cells = Partition.boxes(Points.numeric(places.T), ANCHORS)
        centres = np.column_stack([*map(cells.mean, places)])
        squares = np.maximum(cells.mean((places**2).sum(axis=0)) - (centres**2).sum(axis=1), 0)
        totals = np.array([cells.counts] * 3, dtype=float)
        if len(counts) < len(self.x):
            totals[::2] = cells.total(counts), cells.total(np.sqrt(counts))
        return centres, np.sqrt(squares * (1 + 2 / self.axes)) * (cells.counts > 1), totals

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        places = self._scaled(self.x.take(self._places.firsts, axis=0))
        return KDTree(places, leafsize=64, compact_nodes=False, balanced_tree=False)

    @cached_property
    def _rings(self) -> tuple[Array, Array]:
        return self._surroundings(np.ones(self.axes))

    def _surroundings(self, aspect: Array, count: int | None = None) -> tuple[Array, Array]:
        """Return the least `count` distances from each cell, and the totals within them."""
        centres, radii, totals = self._cells
        # A cell's own rows are taken as spread evenly over a ball.
        inner, own = 0.5 ** np.arange(6, 0, -1), np.arange(len(centres))[:, None]
        apart = squared_distances(centres / aspect, centres / aspect)
        apart += radii**2
        squares = np.hstack([(radii[:, None] * inner) ** 2, apart])
        # Rounding must not decide between two places at the same distance.
        order = _first(squares * (1 + 2e-8 * np.arange(squares.shape[1])), count)
        parts, cell = np.diff(inner**self.axes, prepend=0), np.r_[0 * inner, own[:, 0]].astype(int)
        within = totals[:, cell].take(order, axis=1)
        rows, ranks = np.nonzero((order < len(inner)) | (order == own + len(inner)))
        shares = np.r_[parts, 1 - parts.sum()].take(order[rows, ranks], mode="clip")
        within[:, rows, ranks] = totals[:, rows] * shares
        distance = np.sqrt(squares.take(order + own * squares.shape[1]))
        return distance, within.cumsum(axis=2, out=within)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self._rings[0], self._rings[1][0] / len(self.x))

    @cached_property
    def _shares(self) -> Array:
        return self._cells[2][0] / len(self.x)

    @cached_property
    def _extent(self) -> float:
        distance, (_, places, _) = self._rings
        halfway = interpolate(places, 0.5 * places[0, -1] + 1, distance)
        return float(np.quantile(halfway, 0.2)) * 2 ** (1 / self.axes)

    def _needed(self, widths: Array, size: Size) -> Array:
        """Return the distance that holds several places, and rows, for each coefficient."""
        terms = count_terms(self.axes, min(size.degree, 2))
        if (key := ("needed", terms, size.aspect)) not in self._memo:
            distance, (_, places, rows) = self._rings
            if size.aspect:
                aspect = np.array(size.aspect)[self.weights > 0]
                distance, (_, places, rows) = self._surroundings(aspect, 4 * terms + 8)
            wanted = (places, 1.3 * terms), (rows, 3.5 * terms)
            self._memo[key] = np.maximum(*(interpolate(*each, distance) for each in wanted))
        return self._memo[key]

    def radius(self, x: Array, size: Size) -> Array:
        """Return the half-width at each row of `x`. A fit asks about the same points often."""
        probes = self._probes.get(
            x.copy(), lambda: Probes(self._scaled(x), self._tree), np.array_equal
        )
        return probes.radii.get(size, lambda: self._radius(probes, size)).copy()

    def _radius(self, probes: Probes, size: Size) -> Array:
        (centres, radii, _), widths = self._cells, soft_maximum(*self._parts(size))
        blended = _blend(probes.at, centres, (widths / 2) ** 2 + radii**2, widths)
        aspect = np.array(size.aspect)[self.weights > 0] if size.aspect else None
        # Away from the rows, a window reaches well into them.
        return soft_maximum(blended, 2.5 * probes.gaps(aspect))


def _blend(at: Array, centres: Array, blur: Array, widths: Array) -> Array:
    """Return the anchors' widths, averaged by the inverse cube of blurred squared distances."""
    radius = np.empty(len(at))
    if SCAN.suits(len(at) * len(widths)):
        anchors = aligned(at.shape[1] + 2, -(-len(widths) // LANES), LANES)
        flat = anchors.reshape(len(anchors), -1)
        flat[:], flat[-2] = 0.0, np.inf
        flat[:, : len(widths)] = [*centres.T, blur, widths]
        loops().blend(anchors, np.ascontiguousarray(at), aligned(*anchors.shape[1:]), radius)
        return radius
    for start in range(0, len(at), 128):
        part = slice(start, start + 128)
        closeness = squared_distances(at[part], centres)
        closeness += blur
        np.divide(closeness.min(axis=1, keepdims=True), closeness, out=closeness)
        closeness *= closeness * closeness
        radius[part] = closeness @ widths / closeness.sum(axis=1)
    return radius


class Probes:
    """Some points `at` which widths are wanted, with their last `radii`, in a tree of `rows`."""

    def __init__(self, at: Array, rows: Any) -> None:
        self.at, self.rows, self.radii = at, rows, Recent(2)

    @cached_property
    def _gaps(self) -> Array:
        return self.rows.query(self.at)[0]

    @cached_property
    def _nearest(self) -> tuple[Array, Array, Array]:
        """The points that are no rows, and the distances and offsets of their nearest rows."""
        off = np.flatnonzero(self._gaps)
        gaps, rows = self.rows.query(self.at[off], np.arange(min(GAP_ROWS, self.rows.n)) + 1)
        return off, gaps, self.rows.data[rows] - self.at[off, None]

    def gaps(self, aspect: Array | None) -> Array:
        """Return the distance to the nearest row."""
        if aspect is None:
            return self._gaps
        (off, gaps, offsets), found = self._nearest, self._gaps.copy()
        shaped = np.sqrt(np.square(offsets) @ aspect**-2.0)
        # The aspect fades out by the last of these rows, which may give way to another.
        shaped += (gaps - shaped) * np.square(np.square(gaps / gaps[:, -1:]))
        # Only half of it counts: a thin window meets fewer rows behind the nearest.
        found[off] = np.sqrt(shaped.min(axis=1) * gaps[:, 0])
        return found


def _first(values: Array, count: int | None) -> Array:
    """Return the columns of the least `count` of each row, in order, and spoil the `values`.

    They are not negative, so their last bits can hold the columns: a sort beats an argsort.
    """
    keys, bits = values.view(np.int64), (1 << values.shape[1].bit_length()) - 1
    keys &= ~bits
    keys |= np.arange(values.shape[1])
    keys.sort()
    return keys[:, :count] & bits


def spacing_of(x: Array, per_unit: Array, boxes: Hierarchy | None = None) -> Spacing:
    """Return the layout of rows, and any `boxes`, whose differences are times `per_unit`."""
    used = np.flatnonzero(per_unit)
    weights = per_unit / per_unit[used[0]]
    return LineSpacing(x, weights) if len(used) == 1 else SurfaceSpacing(x, weights, given=boxes)
