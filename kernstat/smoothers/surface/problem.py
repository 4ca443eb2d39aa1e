"""The local problems of a surface: distances, kernel weights, and how far each point looks."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.smoothers.backend import SCAN
from kernstat.smoothers.base import EDGE
from kernstat.smoothers.kernels import Kernel, shape_of_square
from kernstat.smoothers.spacing import Bridges
from kernstat.smoothers.surface.polynomials import exponents
from kernstat.smoothers.surface.tree import Tree, coordinates
from kernstat.smoothers.windows import Ruler, Window


def trimmed_sd(x: Array) -> float:
    """Return the standard deviation of sorted values, without the outer tenths unless that is 0."""
    cut = int(np.ceil(0.1 * len(x)))
    inner = x[cut : len(x) - cut]
    return float((inner if len(inner) > 1 and inner[0] < inner[-1] else x).std(ddof=1))


def squared_distances(at: Array, rows: Array, weights: Array | None = None) -> Array:
    """Return those from each point to each row, with any `weights` on the axes' squares."""
    from scipy.spatial.distance import cdist

    return cdist(at, rows, "sqeuclidean", w=weights)


@dataclass(frozen=True, eq=False)
class Geometry:
    """How the predictors measure distance.

    Attributes
    ----------
    scales : ndarray
        What each numeric predictor is divided by.
    measured : ndarray
        Which of them enter the distance; the others are conditionally parametric.
    distinct : tuple of int
        How many distinct values each has.
    box : ndarray
        Their least and greatest values, as two rows.
    ordered : tuple of bool
        Which factors are ordered.
    """

    scales: Array
    measured: Array
    distinct: tuple[int, ...]
    box: Array
    ordered: tuple[bool, ...]

    @classmethod
    def of(cls, points: Points, measured: Array, ordered: tuple[bool, ...]) -> Geometry:
        """Measure the data."""
        columns = [np.sort(x) for x in points.x.T]
        scales = np.array([trimmed_sd(x) for x in columns])
        distinct = tuple(int(np.count_nonzero(x[1:] != x[:-1])) + 1 for x in columns)
        box = np.transpose([x[[0, -1]] for x in columns])
        return cls(scales, measured, distinct, box, ordered)

    @property
    def highest(self) -> tuple[int, ...]:
        """The highest power of each predictor that its distinct values identify."""
        return tuple(min(count, 8) - 1 for count in self.distinct)

    def unit(self, window: Window) -> Array:
        """Return the length of a radius of 1 along each predictor."""
        if window.bandwidth is None or callable(window.bandwidth):
            return self.scales * window.aspect if window.aspect else self.scales
        return np.where(self.measured, window.bandwidth, self.scales)

    def farthest(self, at: Points, window: Window) -> Array:
        """Return a bound on the distance from each point to any row."""
        corner = np.maximum(at.x - self.box[0], self.box[1] - at.x) / self.unit(window)
        return np.linalg.norm(corner[:, self.measured], axis=1)

    def nearest(self, data: Points, at: Array, rank: int) -> Array:
        """Return the distance from each point to its `rank`-th nearest row.

        Where ties make that 0, it is the distance to the next value.
        """
        radius, step = np.empty(len(at)), (1 << 15) // len(data) + 1
        weights = self.measured / self.scales**2
        for start in range(0, len(at), step):
            squares = squared_distances(at[start : start + step], data.x, weights)
            # Positive floats sort as their bits do, and integers are partitioned faster.
            squares.view(np.int64).partition(rank - 1)
            found = radius[start : start + step] = squares[:, rank - 1]
            for j in np.flatnonzero(found == 0):
                radius[start + j] = min(squares[j][squares[j] > 0], default=1.0)
        return np.sqrt(radius)

    def weights(
        self, data: Points, at: Points, radius: Array, kernel: Kernel, window: Window
    ) -> Array:
        """Return K(u)/K(0) for each of a compact set of points, and each row."""
        unit, scales = self.unit(window), edge_factor(kernel, window) / radius[:, None] ** 2
        points, rows = (at.x - at.x[0]) / unit, (data.x - at.x[0]) / unit
        axes = (
            [self.measured] if is_radial(kernel, window) else np.diag(self.measured)[self.measured]
        )
        parts = (squared_distances(points[:, j], rows[:, j]) for j in axes)
        scaled = (np.multiply(squares, scales, out=squares) for squares in parts)
        weight = reduce(
            operator.imul, (shape_of_square(each, kernel.inner, kernel.outer) for each in scaled)
        )
        if window.lambdas:
            weight *= self.factor_weights(at, data.codes, window.lambdas)
        return weight

    def factor_weights(self, at: Points, rows: Array, lambdas: tuple[float, ...]) -> Array:
        """Return the Li-Racine kernel between the levels of some points and some rows."""
        _, first, place = np.unique(at.groups(), return_index=True, return_inverse=True)
        weight = np.ones((len(first), len(rows)))
        for levels, codes, lam, ordered in zip(
            at.codes[first].T, rows.T, lambdas, self.ordered, strict=True
        ):
            apart = np.abs(levels[:, None] - codes)
            steps = np.arange(apart.max(initial=0) + 1.0)
            weight *= (lam ** (steps if ordered else np.minimum(steps, 1)))[apart]
        return weight[place]


def is_radial(kernel: Kernel, window: Window) -> bool:
    """Return whether the weight depends on the distance alone, and is no product over axes."""
    return window.span is not None or not kernel.compact


def edge_factor(kernel: Kernel, window: Window) -> float:
    """Return the factor on u² that settles rows on the edge: out of a span, and in a box."""
    if window.span is not None:
        return 1 + 2 * EDGE * kernel.compact
    return 1 - 2 * EDGE * kernel.flat


# A window that holds too little grows by this factor at a time.
GROWTH = 1.3


@dataclass(frozen=True, eq=False)
class Problem(Ruler):
    """What both solvers need of a smoother, whose attributes it holds."""

    tree: Tree
    ruler: Tree
    geometry: Geometry
    cutoff: float

    @property
    def unit(self) -> Array:
        """The length of a radius of 1 along each predictor."""
        return self.geometry.unit(self.window)

    @property
    def length(self) -> float:
        """That along the first predictor that enters the distance, before any aspect."""
        return float((self.unit / (self.window.aspect or 1))[self.geometry.measured][0])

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

    def uses_scan(self, points: int) -> bool:
        """Return whether a pass over so many points is for the compiled scan.

        A fit makes many small passes, so each counts as at least one over all the rows.
        """
        rows = max(self.nobs, len(self.tree.points))
        return points > 0 and SCAN.suits(max(points, rows) * rows)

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
            return tree.nearest(x, self.metric[: x.shape[1]], rank)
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
