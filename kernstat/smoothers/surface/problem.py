"""The local problems of a surface: the rows, and how far each point looks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.smoothers.backend import SCAN
from kernstat.smoothers.kernels import Kernel
from kernstat.smoothers.spacing import Bridges, Spacing
from kernstat.smoothers.surface.geometry import Geometry, is_radial
from kernstat.smoothers.surface.polynomials import exponents
from kernstat.smoothers.surface.tree import Tree, coordinates
from kernstat.smoothers.windows import Window

# A window that holds too little grows by this factor at a time.
GROWTH = 1.3


@dataclass(frozen=True, eq=False)
class Problem:
    """What both solvers need of a smoother, whose attributes it holds."""

    tree: Tree
    ruler: Tree
    geometry: Geometry
    weights: Array | None
    kernel: Kernel
    degree: int
    window: Window
    spacing: Spacing
    widened: bool
    cutoff: float

    @property
    def unit(self) -> Array:
        """The length of a radius of 1 along each predictor."""
        return self.geometry.unit(self.window)

    @property
    def length(self) -> float:
        """That along the first predictor that enters the distance."""
        return float(self.unit[self.geometry.measured][0])

    @property
    def nobs(self) -> int:
        """The number of rows among which a span is counted."""
        return len(self.ruler.points)

    @property
    def metric(self) -> Array:
        """What a tree's coordinates are multiplied by. Levels that lend nothing are far apart."""
        apart = [0.0 if lam else 1e50 for lam in self.window.lambdas]
        return np.concatenate([self.geometry.measured / self.unit, apart])

    @property
    def may_grow(self) -> bool:
        """Whether a window grows where it does not identify the estimate."""
        return self.widened or self.window.span is not None

    @property
    def reach(self) -> float:
        """How many radii away a row can still matter."""
        return 1.0 if self.kernel.compact else self.cutoff

    def ridge(self) -> float:
        """Return the penalty on the squared top coefficients, per unit of a window's weight."""
        return self.window.ridge(self.kernel, self.degree)

    def needed(self, degree: int) -> int:
        """Return how many rows of real weight a window must grow to hold."""
        # A node is any number of rows; a window of too few is sent back to the rows.
        counted = self.widened and self.tree.points is self.ruler.points
        return (2 * len(exponents(degree, self.geometry.highest)) + 2) * counted

    def is_full(self, at: Points, radius: Array) -> Array:
        """Return which windows are so wide that growing would hardly change a weight."""
        return radius > 3 * self.geometry.farthest(at, self.window)

    def share(self, radius: Array) -> float:
        """Return roughly what share of the rows is within reach of a typical window."""
        if self.window.span is not None and self.kernel.compact:
            return min(self.window.span, 1.0)
        widths = 2 * self.reach * (radius[len(radius) // 2] if len(radius) else 1.0) * self.unit
        # The bulk of the rows lies within about five trimmed standard deviations.
        shares = np.minimum(widths / (5 * self.geometry.scales), 1)
        return max(float(shares[self.geometry.measured].prod()), 1e-6)

    def uses_scan(self, points: int, passes: float = 1.0) -> bool:
        """Return whether some passes over so many points are for the compiled scan.

        A fit makes many small passes, so each counts as at least one over all the rows.
        """
        rows = max(self.nobs, len(self.tree.points))
        return points > 0 and SCAN.suits(passes * max(points, rows) * rows)

    def radii(self, at: Points) -> Array:
        """Return the radius at each point before any growth, or refuse too long a pass."""
        if len(at) * len(self.tree.points) > sizes.MAX_PAIRS:
            some = at[:: len(at) // 16 + 1]
            radii = self._radii(some)
            rows = np.mean([len(self.near(some[j : j + 1], r)) for j, r in enumerate(radii)])
            if len(at) * rows > sizes.MAX_PAIRS:
                raise ValueError(
                    f"Exact fits at {len(at):,} points, with about {rows:,.0f} rows in a window, "
                    f"are past the limit of {sizes.MAX_PAIRS:.0e} pairs. Use fewer points, "
                    "a narrower window, or at most 3 numeric predictors with exact=False."
                )
        return self._radii(at)

    def bridges(self, at: Points) -> Bridges | None:
        """Return the windows of the points in gaps, which only the direct solver takes."""
        return self.window.bridges(self, at.x)

    def weigh(self, at: Points, radius: Array) -> tuple[Array, Array]:
        """Return the rows near a compact set of points, and K(u)/K(0) for each point and row."""
        geometry, kernel, bridges = self.geometry, self.kernel, self.bridges(at)
        if not bridges:
            near = self.near(at, radius.max())
            return near, geometry.weights(self.tree.points[near], at, radius, kernel, self.window)
        axis, some = geometry.measured.argmax(), at[bridges.points]
        growth = radius[bridges.points] / self._radii(some)
        farthest = np.abs(np.array(bridges.limits(growth)) - some.x[:, axis]).max() / self.length
        near = self.near(at, max(radius.max(), farthest))
        rows = self.tree.points[near]
        weight = geometry.weights(rows, at, radius, kernel, self.window)
        weight[bridges.points] = bridges.weights(kernel, rows.x[:, axis], growth)
        if self.window.lambdas:
            weight[bridges.points] *= geometry.factor_weights(some, rows.codes, self.window.lambdas)
        return near, weight

    def near(self, at: Points, radius: float) -> Array:
        """Return the rows that may lie in the windows of a compact set of points."""
        reach, radial = self.reach * radius, is_radial(self.kernel, self.window)
        return self.tree.near(coordinates(at), self.metric, reach, radial, not self.kernel.compact)

    def nearest(self, x: Array, rank: int, tree: Tree | None = None) -> Array:
        """Return the distance from each point to the `rank`-th nearest row, of a tree if given."""
        tree = tree or self.ruler
        if self.uses_scan(len(x)):
            return SCAN.load().nearest(tree, x, self.metric[: x.shape[1]], rank)
        return self.geometry.nearest(tree.points, x, rank)

    def _radii(self, at: Points) -> Array:
        window = self.window
        distance = window.radius(self, at.x)
        if self.widened and window.span is not None and self.ruler.untied:
            tree, ties = self.ruler.untied
            if places := window.places(ties):
                beyond = self.nearest(at.x, places, tree) * max(window.span, 1.0) ** 0.5
                distance = np.maximum(distance, beyond)
        return distance / self.kernel.radius
