"""The default window's width among several predictors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernstat.common.arrays import Array, Points, count_terms
from kernstat.common.lazy import cached_property
from kernstat.smoothers.backend import LANES, aligned
from kernstat.smoothers.hierarchy import LEAF, Hierarchy, is_nested, loops
from kernstat.smoothers.line.spacing import LineSpacing
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.spacing import Neighbours, Size, Spacing, interpolate, soft_maximum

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
        from scipy.spatial.distance import cdist

        centres, radii, totals = self._cells
        # A cell's own rows are taken as spread evenly over a ball.
        inner, own = 0.5 ** np.arange(6, 0, -1), np.arange(len(centres))[:, None]
        apart = np.sqrt(cdist(centres / aspect, centres / aspect, "sqeuclidean") + radii**2)
        distance = np.hstack([radii[:, None] * inner, apart])
        # Rounding must not decide between two places at the same distance.
        order = np.argsort(distance * (1 + 1e-8 * np.arange(distance.shape[1])), axis=1)[:, :count]
        parts, cell = np.diff(inner**self.axes, prepend=0), order - len(inner)
        shares = np.r_[parts, np.ones(len(own))][order] - parts.sum() * (cell == own)
        within = totals.take(np.where(cell < 0, own, cell), axis=1) * shares
        return distance[own, order], within.cumsum(axis=2)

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

    def _gaps(self, x: Array, aspect: tuple[float, ...]) -> Array:
        """Return the distance to the nearest row. A selection asks about the same points often."""
        count, at = min(GAP_ROWS if aspect else 1, self._tree.n), self._scaled(x)
        asked, found = self._memo.get(("gaps", count), (None, None))
        if not np.array_equal(asked, x):
            found = self._tree.query(at, np.arange(count) + 1)
            self._memo["gaps", count] = x.copy(), found
        gaps, rows = found
        if not aspect:
            return gaps[:, 0]
        offsets = (self._tree.data[rows] - at[:, None]) / np.array(aspect)[self.weights > 0]
        shaped = np.sqrt(np.einsum("ijk,ijk->ij", offsets, offsets))
        # The aspect fades out by the last of these rows, which may give way to another.
        shaped += (gaps - shaped) * (gaps / gaps[:, -1:]) ** 4
        # Only half of it counts: a thin window meets fewer rows behind the nearest.
        return np.sqrt(shaped.min(axis=1) * gaps[:, 0])

    def radius(self, x: Array, size: Size) -> Array:
        """Return the anchors' widths, averaged by the inverse cube of blurred squared distances."""
        from scipy.spatial.distance import cdist

        (centres, radii, _), widths = self._cells, soft_maximum(*self._parts(size))
        at, radius = self._scaled(x), np.empty(len(x))
        blur = (widths / 2) ** 2 + radii**2
        if self._boxes:
            anchors = aligned(self.axes + 2, -(-len(widths) // LANES), LANES)
            flat = anchors.reshape(len(anchors), -1)
            flat[:], flat[-2] = 0.0, np.inf
            flat[:, : len(widths)] = [*centres.T, blur, widths]
            loops().blend(anchors, np.ascontiguousarray(at), aligned(*anchors.shape[1:]), radius)
        else:
            for start in range(0, len(x), 128):
                part = slice(start, start + 128)
                squares = cdist(at[part], centres, "sqeuclidean") + blur
                closeness = squares.min(axis=1, keepdims=True) / squares
                closeness *= closeness * closeness
                radius[part] = closeness @ widths / closeness.sum(axis=1)
        # Away from the rows, a window reaches well into them.
        return soft_maximum(radius, 2.5 * self._gaps(x, size.aspect))


def spacing_of(x: Array, per_unit: Array, boxes: Hierarchy | None = None) -> Spacing:
    """Return the layout of rows, and any `boxes`, whose differences are times `per_unit`."""
    used = np.flatnonzero(per_unit)
    weights = per_unit / per_unit[used[0]]
    return LineSpacing(x, weights) if len(used) == 1 else SurfaceSpacing(x, weights, given=boxes)
