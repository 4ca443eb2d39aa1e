"""Local fits to large data, on a few cubature nodes in place of the rows of each small cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.cells import Cubature
from kernstat.smoothers.hierarchy import Hierarchy
from kernstat.smoothers.order import Order
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.surface.smoother import SurfaceSmoother

# Nodes match only two moments, so an estimate with fewer effective rows is fitted on the rows.
MIN_EFFECTIVE_ROWS = 3
# The same for a window that grows until it holds enough rows, or that may lie far from them.
MIN_EFFECTIVE_ROWS_STRICT = 30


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
        cells, places = tree.cells(sides), tree.places
        if len(cells) >= 0.7 * exact.nobs:
            return cls(exact, tree)
        x = tree.x if len(places) == places.nobs else np.repeat(tree.x, places.counts, axis=1)
        weights = Order(places.order).sort(exact.weights)
        cubature = Cubature.of(x, weights, Partition(cells.starts, exact.nobs))
        nodes = cubature.nodes(x, exact.points.codes[cells.firsts])
        return cls(exact, tree, cubature, exact.condensed(*nodes))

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
        if self.cubature and self.nodes and len(some):
            leverage[some], part = self.nodes.weighed(at[some], u[:, some], deriv)
            on_rows[some] = redo = self._needs_rows(at[some], leverage[some], deriv)
            # Those few are taken out again, unless a lost or wild one has spoilt the sum.
            spoilt = not leverage[some].max() < 1e12 * np.median(leverage[some])
            part = np.zeros_like(part) if spoilt else part
            if len(again := some[~redo if spoilt else redo]):
                own = self.nodes.weighed(at[again], u[:, again], deriv)[1]
                part += own if spoilt else -own
            restore = Order(self.tree.places.order).restore
            back[:] = [restore(self.cubature.transposed(row)) for row in part]
        if on_rows.any():
            leverage[on_rows], part = self.exact.weighed(at[on_rows], u[:, on_rows], deriv)
            back += part
        return leverage, back
