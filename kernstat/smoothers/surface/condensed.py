"""Local fits to large data, on a few cubature nodes in place of the rows of each small cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.hierarchy import Hierarchy, loops
from kernstat.smoothers.order import Order
from kernstat.smoothers.surface.smoother import SurfaceSmoother

# Nodes match only two moments, so an estimate with fewer effective rows is fitted on the rows.
MIN_EFFECTIVE_ROWS = 3
# The same for a window that grows until it holds enough rows, or that may lie far from them.
MIN_EFFECTIVE_ROWS_STRICT = 30


class Cubature(NamedTuple):
    """A cubature rule of degree 2 for each run of rows.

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
    def of(cls, x: Array, weights: Array, starts: Array) -> Cubature:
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
class CondensedSurface:
    """Fits on the nodes of cells, and on the rows wherever an estimate rests on too few of these.

    Attributes
    ----------
    exact : SurfaceSmoother
        The smoother on the rows.
    tree : Hierarchy
        Their boxes.
    cubature : Cubature or None
        The rule of each cell, on the rows in the order of the boxes.
    nodes : SurfaceSmoother or None
        The smoother on its nodes.
    """

    exact: SurfaceSmoother
    tree: Hierarchy
    cubature: Cubature | None = None
    nodes: SurfaceSmoother | None = None

    @classmethod
    def of(cls, exact: SurfaceSmoother, tree: Hierarchy, sides: Array) -> CondensedSurface:
        """Condense the boxes that are no wider than their `sides`, if that saves enough rows."""
        cells, d, places = tree.cells(sides), len(tree.x), tree.places
        if len(cells) >= 0.7 * exact.nobs:
            return cls(exact, tree)
        x = tree.x if len(places) == places.nobs else np.repeat(tree.x, places.counts, axis=1)
        weights = Order(places.order).sort(exact.weights)
        weights = np.ones(exact.nobs) if weights is None else weights
        cubature = Cubature.of(x, weights, np.r_[cells.starts, exact.nobs])
        codes = exact.points.codes[cells.firsts].repeat(np.diff(cubature.firsts), axis=0)
        x, weights = cubature.nodes[:d].T, cubature.nodes[d]
        return cls(exact, tree, cubature, exact.condensed(Points(x, codes, x[:, :0]), weights))

    def like(self, smoother: SurfaceSmoother) -> CondensedSurface:
        """Return the same cells with the local problem of another smoother of the same rows."""
        changes = smoother.options()
        del changes["weights"]
        nodes = self.nodes and self.nodes.but(**changes)
        return replace(self, exact=self.exact.but(**changes), nodes=nodes)

    def points(self, places: Array) -> Points:
        """Return some places of the boxes as points."""
        return self.exact.points[self.tree.rows_at(places)]

    def _needs_rows(self, at: Points, leverage: Array, deriv: Deriv, strict: bool = False) -> Array:
        """Return which estimates have so few effective rows that they magnify the nodes' errors."""
        exact = self.exact
        least = MIN_EFFECTIVE_ROWS_STRICT if strict or exact.widened else MIN_EFFECTIVE_ROWS
        if deriv.order:
            radii = exact.problem.radii(at) * exact.kernel.radius / self.tree.metric[deriv.axis]
            leverage = leverage * (radii / 3) ** (2 * deriv.order)
        return ~(leverage * exact.mean_weight * least < 1)

    def solver(
        self,
        y: Sequence[Array],
        v: Sequence[Array],
        fit: Callable,
        deriv: Deriv,
        strict: bool = False,
    ) -> Callable[[Points], Array]:
        """Return ``fit(smoother, y, v, at)``, whose last row is leverage, as a function of `at`.

        Points that need not be rows of the data call for the `strict` limit on effective rows.
        """
        cubature, sort = self.cubature, Order(self.tree.places.order).sort
        if cubature is None:
            return partial(fit, self.exact, y, v)
        node_y = [cubature.response(sort(each)) for each in y]
        node_v = [cubature.variance(sort(each)) for each in v]

        def solve(at: Points) -> Array:
            table = fit(self.nodes, node_y, node_v, at)
            if len(redo := np.flatnonzero(self._needs_rows(at, table[-1], deriv, strict))):
                table[:, redo] = fit(self.exact, y, v, at[redo])
            return table

        return solve

    def transpose(self, at: Points, u: Array, deriv: Deriv) -> tuple[Array, Array]:
        """Return the leverages, and Σ_j u_j l(at_j) for each row of `u`.

        The points that no `u` counts get a leverage of 1.
        """
        leverage, back = np.ones(len(at)), np.zeros((len(u), self.exact.nobs))
        on_rows: Array = np.count_nonzero(u, axis=0) > 0
        some = np.flatnonzero(on_rows)
        while self.cubature and self.nodes and len(some):
            leverage[some], part = self.nodes.weighed(at[some], u[:, some], deriv)
            if not (redo := self._needs_rows(at[some], leverage[some], deriv)).any():
                restore = Order(self.tree.places.order).restore
                back[:] = [restore(self.cubature.transposed(row)) for row in part]
                on_rows[some] = False
                break
            some = some[~redo]
        if on_rows.any():
            leverage[on_rows], part = self.exact.weighed(at[on_rows], u[:, on_rows], deriv)
            back += part
        return leverage, back
