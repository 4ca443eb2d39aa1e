"""The rows of large data, as seen through windows that are wide beside cells of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.smoothers.base import VALUE, Deriv
from kernstat.smoothers.hierarchy import Hierarchy, Reach, loops
from kernstat.smoothers.order import Order
from kernstat.smoothers.spacing import Spacing
from kernstat.smoothers.surface.smoother import SurfaceSmoother

# The cells of each tier are so many times as wide as those of the one before.
STEP = 2**0.5
# Residuals that are wanted only for their size can do with cells that are so many times wider.
COARSER = 1.5
# Nodes match only two moments, so they serve estimates as firm as a mean of so many rows.
FIRM_ROWS = 3
# More is asked of a window that must count its rows, or that may lie far from them.
COUNTED_ROWS = 30


class Tier(NamedTuple):
    """Nodes in the place of runs of rows, or of a finer tier's nodes.

    A run's nodes are the corners of a simplex. They have its mean and covariance, and their
    responses lie on its plane. So a kernel that is smooth across the run gives them nearly the same
    Z'WZ and Z'Wy as it gives the rows.

    Attributes
    ----------
    starts, firsts : ndarray
        Where each run starts among the rows, and among the nodes; and last where they end.
    maps : ndarray
        For each row, its standardised offsets from its run's centre, and its share of the weight.
    nodes : ndarray
        Their coordinates and then their weights, as rows.
    """

    starts: Array
    firsts: Array
    maps: Array
    nodes: Array

    @classmethod
    def of(cls, x: Array, weights: Array, starts: Array) -> Tier:
        """Condense runs of the columns of `x`."""
        (d, n), firsts = x.shape, np.zeros(len(starts), np.intp)
        most = int(np.minimum(np.diff(starts), d + 1).sum())
        maps, nodes = np.empty((d + 1, n)), np.empty((d + 1, most))
        out, work = (maps, nodes, firsts), np.empty((d + 1, d))
        loops().condense(_plain(x), _plain(weights), starts, _simplices(d), out, work)
        return cls(starts, firsts, maps, nodes[:, : firsts[-1]].copy())

    def response(self, y: Array) -> Array:
        """Return the nodes' values of a response."""
        out = np.empty(self.firsts[-1])
        loops().project(self[:3], _simplices(len(self.maps) - 1), _plain(y), out, False)
        return out

    def variance(self, v: Array) -> Array:
        """Return the variances that the nodes would have if they were independent."""
        counts, parts = np.diff(self.firsts), v * self.maps[-1]
        parts *= self.maps[-1]
        return np.repeat(np.add.reduceat(parts, self.starts[:-1]) * counts, counts)

    def transposed(self, u: Array) -> Array:
        """Apply the transpose of `response`."""
        out = np.empty(self.starts[-1])
        loops().project(self[:3], _simplices(len(self.maps) - 1), out, _plain(u), True)
        return out


@cache
def _simplices(axes: int) -> Array:
    """Return, for each dimension, the corners of a simplex with mean 0 and unit covariance."""
    table = np.zeros((axes + 1, axes + 1, axes))
    for rank in range(1, axes + 1):
        for m in range(1, rank + 1):
            table[rank, : m + 1, m - 1] = np.r_[np.ones(m), -m] * ((rank + 1) / m / (m + 1)) ** 0.5
    return table


def _plain(values: Array) -> Array:
    return np.require(values, float, ["C", "W"])


@dataclass(frozen=True, eq=False)
class Source:
    """Fits at places: each on the coarsest tier that resolves its window, or else on the rows.

    Attributes
    ----------
    rows : SurfaceSmoother
        The smoother on the rows.
    reach : Reach
        Their boxes, and the windows there.
    tiers : list of Tier
        Their summaries, from the finest on.
    fewer : list of SurfaceSmoother
        The smoother on the nodes of each.
    least : ndarray
        The least radius that each serves.
    firm : float
        They serve estimates as firm as a mean of so many rows.
    """

    rows: SurfaceSmoother
    reach: Reach
    tiers: list[Tier]
    fewer: list[SurfaceSmoother]
    least: Array
    firm: float = FIRM_ROWS

    @property
    def tree(self) -> Hierarchy:
        """The boxes."""
        return self.reach.tree

    @classmethod
    def of(cls, rows: SurfaceSmoother, reach: Reach, resolution: float) -> Source:
        """Return tiers whose cells go `resolution` times into a radius."""
        tree = reach.tree
        d, places, order = len(tree.x), tree.places, Order(tree.places.order)
        x = tree.x if len(places) == places.nobs else np.repeat(tree.x, places.counts, axis=1)
        weights = np.ones(rows.nobs) if rows.weights is None else order.sort(rows.weights)
        cells, firsts = np.arange(len(places) + 1), np.r_[places.starts, rows.nobs]
        tiers: list[Tier] = []
        fewer, least, radius = [], [], float(reach.radii.min())
        while radius <= reach.radii.max() * COARSER:
            starts = np.r_[reach.cells(resolution, radius), len(places)]
            if len(starts) < 0.7 * len(cells) or (not tiers and len(places) < 0.7 * rows.nobs):
                tier = Tier.of(x, weights, firsts[cells.searchsorted(starts)])
                x, weights, cells, firsts = tier.nodes[:d], tier.nodes[d], starts, tier.firsts
                codes = np.empty((len(weights), 0), np.intp)
                if rows.points.codes.shape[1]:
                    codes = rows.points.codes[tree.rows_at(cells[:-1])].repeat(np.diff(firsts), 0)
                fewer.append(rows.condensed(Points(x.T, codes, x.T[:, :0]), weights))
                tiers.append(tier)
                least.append(radius)
            radius *= STEP
        return cls(rows, reach, tiers, fewer, np.array(least))

    def serving(self, smoother: SurfaceSmoother, coarser: float) -> Source:
        """Return the source of another fit to the same rows and weights, on `coarser` cells."""
        changes = smoother.options()
        del changes["weights"], changes["spacing"]
        fewer = [each.but(**changes) for each in self.fewer]
        return replace(self, rows=self.rows.but(**changes), fewer=fewer, least=self.least / coarser)

    def anywhere(self, spacing: Spacing) -> Source:
        """Return the source for points that need not be rows, under their `spacing`."""
        rows, *fewer = (each.but(spacing=spacing) for each in (self.rows, *self.fewer))
        return replace(self, rows=rows, fewer=fewer, firm=COUNTED_ROWS)

    def targets(self, places: Array) -> tuple[Points, Array]:
        """Return some places as points, and about the radius at each."""
        return self.rows.points[self.tree.rows_at(places)], self.reach.at(places)

    def _routes(self, radii: Array) -> Array:
        """Return the tier for each radius, counted from 1; the rows are 0."""
        return np.maximum(
            self.least.searchsorted(radii * 1.000001, "right"), min(len(self.tiers), 1)
        )

    def work(self, at: Points, radii: Array) -> float:
        """Return the mean work of the fits at a few points."""
        smoothers = [self.rows, *self.fewer]
        routes = enumerate(self._routes(radii))
        return float(np.mean([smoothers[route].work(at[j : j + 1]) for j, route in routes]))

    def _is_loose(self, leverage: Array, radii: Array, deriv: Deriv) -> Array:
        """Return which estimates would magnify the errors of the nodes."""
        width = radii / self.tree.metric[deriv.axis] / 3
        firm = COUNTED_ROWS if self.rows.widened else self.firm
        return ~(leverage * width ** (2 * deriv.order) * self.rows.mean_weight * firm < 1)

    def solver(
        self, y: Sequence[Array], v: Sequence[Array], fit: Callable, deriv: Deriv = VALUE
    ) -> Callable[[Points, Array], Array]:
        """Return ``fit(smoother, y, v, at)``, whose last row is leverage, for points and radii."""
        order, inputs = Order(self.tree.places.order), [(self.rows, y, v)]
        y, v = [*map(order.sort, y)], [*map(order.sort, v)]
        for tier, smoother in zip(self.tiers, self.fewer, strict=True):
            y, v = [*map(tier.response, y)], [*map(tier.variance, v)]
            inputs.append((smoother, y, v))

        def solve(at: Points, radii: Array) -> Array:
            routes, table = self._routes(radii), None
            for route in range(routes.max(), -1, -1):
                if len(some := np.flatnonzero(routes == route)):
                    part = fit(*inputs[route], at[some])
                    table = np.empty((len(part), len(at))) if table is None else table
                    table[:, some] = part
                    routes[some[self._is_loose(part[-1], radii[some], deriv)]] = 0
            assert table is not None
            return table

        return solve

    def transpose(self, at: Points, radii: Array, u: Array, deriv: Deriv) -> tuple[Array, Array]:
        """Return the leverages, and Σ_j u_j l(at_j) for each row of `u`.

        The points that no `u` counts get a leverage of 1.
        """
        routes, leverage = np.where(u.any(axis=0), self._routes(radii), -1), np.ones(len(at))
        smoothers = [self.rows, *self.fewer]
        back = np.zeros((len(u), smoothers[-1].nobs))
        for route in range(len(self.tiers), -1, -1):
            smoother, some = smoothers[route], np.flatnonzero(routes == route)
            while len(some):
                leverage[some], part = smoother.weighed(at[some], u[:, some], deriv)
                loose = self._is_loose(leverage[some], radii[some], deriv)
                if not (route and loose.any()):
                    back += part
                    break
                routes[some[loose]], some = 0, some[~loose]
            if route:
                back = np.array([*map(self.tiers[route - 1].transposed, back)])
            if route == 1 and self.tree.places.order is not None:
                back = np.array([*map(Order(self.tree.places.order).restore, back)])
        return leverage, back
