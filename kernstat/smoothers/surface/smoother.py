"""The smoother for several predictors and factors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache
from itertools import groupby, islice
from typing import Any, Self

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.smoothers.backend import can_compile
from kernstat.smoothers.base import GAUSSIAN_NEAR, VALUE, Deriv, Estimates, Rows, Smoother
from kernstat.smoothers.hierarchy import LEAF, Hierarchy, is_nested
from kernstat.smoothers.order import Order
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.surface import direct, scan
from kernstat.smoothers.surface.problem import Geometry, Problem
from kernstat.smoothers.surface.spacing import spacing_of
from kernstat.smoothers.surface.tree import Tree
from kernstat.smoothers.windows import Window

NO_CENTRES = np.empty(0)


@dataclass(frozen=True, eq=False, kw_only=True)
class SurfaceSmoother(Smoother):
    """A smoother that costs each point the rows of its window.

    Attributes
    ----------
    geometry : Geometry
        How distance is measured.
    tree : Tree
        The rows, by their place.
    ruler : Tree
        The rows among which a span is counted: the same, unless they only summarise these.
    exact : bool
        Forbid the interpolation that large data would otherwise get.
    cutoff : float
        In standard deviations, where a Gaussian is cut off.
    """

    geometry: Geometry
    tree: Tree
    ruler: Tree
    exact: bool
    cutoff: float = GAUSSIAN_NEAR

    @classmethod
    def of(
        cls, points: Points, geometry: Geometry, boxes: Hierarchy | None = None, **options: Any
    ) -> SurfaceSmoother:
        """Return a smoother for some rows, with their `boxes` if these are built already."""
        tree, per_unit = _tree(points, geometry, boxes), geometry.measured / geometry.scales
        whole = geometry.measured.all() and not points.codes.shape[1]
        options.setdefault("spacing", spacing_of(points.x, per_unit, boxes if whole else None))
        return cls(points=points, geometry=geometry, tree=tree, ruler=tree, **options)

    @property
    def problem(self) -> Problem:
        """The local problems, as the solvers take them."""
        apart = tuple(j for j, lam in enumerate(self.window.lambdas) if lam == 0)
        rows = (self.tree.separating(apart), self.ruler, self.geometry)
        return Problem(*rows, cutoff=self.cutoff, **self.options())

    @property
    def places(self) -> Partition:
        """The sets of rows that share their predictors and levels."""
        return self.tree.places

    @property
    def max_degree(self) -> int:
        """The highest degree that the data identify at a bearable cost."""
        affordable = max(q for q in range(8) if self.terms(q) <= 84)
        return min(sum(self.geometry.highest), affordable)

    def evaluate(
        self,
        at: Points | None,
        y: Sequence[Array] = (),
        v: Sequence[Array] = (),
        deriv: Deriv = VALUE,
    ) -> Estimates:
        """Return l'y for each `y`, Σ l_i² v_i for each `v`, and the leverage."""
        points, place = (self.points if at is None else at).distinct()
        centres = np.array([each[:: len(each) // sizes.EXACT_ROWS + 1].mean() for each in y])
        table = self._pass(points, deriv, [*y, *v], centres)[0]
        if deriv.order == 0:
            table[1 : 1 + len(y)] += centres[:, None]
        return Estimates.split(table if place is None else table[:, place], len(y))

    def ladder(self, windows: Sequence[Window], y: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the fit at the rows, and the diagonal of L, in each of some narrowing windows."""
        # Windows that differ only in their radii are one pass, with the rows once for each.
        step = max(sizes.SMALL_ROWS // self.nobs, 1) if self.spacing.axes > 1 else 1
        centre, rows = np.array([y.mean()]), np.arange(self.nobs)
        for _, alike in groupby(windows, lambda each: (each.aspect, each.lambdas)):
            while rungs := [self.but(window=each) for each in islice(alike, step)]:
                radius = np.concatenate([each.problem.radii(self.points) for each in rungs])
                at = self.points[np.tile(rows, len(rungs))]
                table = rungs[0]._pass(at, VALUE, [y], centre, radius=radius)[0]
                leverage, fitted = table.reshape(2, len(rungs), -1)
                yield from zip(fitted + centre, self.weighted(leverage), strict=True)

    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""
        return self.weighed(self.points if at is None else at, u, deriv)[1]

    def weighed(self, at: Points, u: Array, deriv: Deriv) -> tuple[Array, Array]:
        """Return the leverage at each point, and what `transpose` does."""
        points, place = at.distinct()
        if place is not None:
            u = np.array([np.bincount(place, row) for row in u])
        table, back, _ = self._pass(points, deriv, u=u)
        return table[0] if place is None else table[0, place], back

    def rows(self, at: Points, deriv: Deriv = VALUE) -> Iterator[Rows]:
        """Yield l at every point, in blocks of bounded size."""
        for _, rows in direct.blocks(
            self.problem, at, deriv, lambda b: Rows(b.points, b.near[None], b.solution.rows())
        ):
            yield rows

    def bandwidths(self, at: Points) -> Array:
        """Return the bandwidth in use at each point, with a column for each predictor."""
        unit = np.where(self.geometry.measured, self.problem.unit, np.inf)
        return self._pass(at, VALUE)[2][:, None] * unit

    def kernel_weights(self, at: Points) -> Array:
        """Return K(u)/K(0) for every point and data row, as a dense matrix."""
        dense = np.zeros((len(at), self.nobs))
        for where, block in direct.blocks(self.but(weights=None).problem, at, VALUE, lambda b: b):
            dense[where[:, None], block.near] = block.solution.weight
        return dense

    def unbridged(self, at: Points) -> Array:
        """Return which points have all the rows of their window on one side of some plane."""
        mean, least = self.but(degree=0), 3e-4 * (not self.kernel.compact) * self.mean_weight
        radius, suspect = mean._pass(at, VALUE)[2], np.ones(len(at), dtype=bool)

        def one_sided(block: direct.SolvedPoints) -> Array:
            held, design = block.solution.weight > least, block.solution.design
            offsets = design.rows[:, None] - design.points[:, :, None]
            # Beside the axes, try the direction that best parts the point from correlated rows.
            inside = (offsets * held).transpose(1, 0, 2)
            inside /= np.abs(inside).max(axis=2, keepdims=True) + 1e-300
            products = inside @ inside.transpose(0, 2, 1) + 1e-9 * np.eye(len(offsets))
            towards = np.linalg.solve(products, inside.sum(axis=2, keepdims=True))
            offsets = np.concatenate([offsets, (towards * inside).sum(axis=1)[None].round(9)])
            sides = [(held & side).any(axis=2) for side in (offsets <= 0, offsets >= 0)]
            return np.asarray(~(sides[0] & sides[1]).all(axis=0))

        # A sample of the rows clears nearly every point, at little cost.
        for step in sorted({self.nobs // 2000 + 1, self.nobs // 50_000 + 1, 1}, reverse=True):
            if not len(some := np.flatnonzero(suspect)):
                break
            problem = (mean.subset(np.arange(0, self.nobs, step)) if step > 1 else mean).problem
            for where, (lone, used) in direct.blocks(
                problem, at[some], VALUE, lambda b: (one_sided(b), b.radius), radius[some]
            ):
                suspect[some[where]] = lone | (used > radius[some[where]])
        return suspect

    def leave_one_out(self, y: Array, rows: Array) -> Array:
        """Return the fit at each of `rows` with that row deleted.

        A window that the deletion leaves too empty grows.
        """
        fits = np.empty(len(rows))
        for where, part in direct.blocks(
            self.problem,
            self.points[rows],
            VALUE,
            lambda b: b.solution.rows() @ y[b.near],
            None,
            rows,
        ):
            fits[where] = part
        return fits

    def moved(self, points: Points, weights: Array | None) -> Self:
        """Return the same smoother on other data."""
        tree = _tree(points, self.geometry)
        return self.but(points=points, weights=weights, tree=tree, ruler=tree)

    def reduced(self, points: Points, weights: Array | None) -> Self:
        """Return the smoother on fewer rows that summarise its own."""
        return self.moved(points, weights).but(ruler=self.ruler)

    def condensed(self, points: Points, weights: Array) -> Self:
        """Return the smoother on a summary of its rows that is in a compact order already."""
        tree = Tree(points, self.geometry.measured, Order(None))
        return self.but(points=points, weights=weights, tree=tree)

    def _exact(self) -> SurfaceSmoother:
        return SurfaceSmoother(**self.attributes())

    def attributes(self) -> dict[str, Any]:
        """Return what any smoother of a surface holds."""
        return {each.name: getattr(self, each.name) for each in fields(SurfaceSmoother)}

    def partition(self, count: int, aspect: tuple[float, ...] = ()) -> Partition:
        """Return about `count` compact cells of whole places, or the places if they are as few."""
        # Equal cells resolve the bulk better, and are worth their sorts unless the data are huge.
        few = len(self.places) < max(LEAF * count, sizes.HUGE_ROWS)
        if self.tree.hierarchy is None or few or aspect:
            return super().partition(count, aspect)
        boxes = self.tree.hierarchy()
        return boxes.runs(boxes.starts[boxes.about(count)])

    def boxes(self) -> tuple[Hierarchy, Array]:
        """Return the nested boxes of large data, and about the window's radius in each."""
        problem = self.problem
        # A fit is a polynomial along a predictor that is smoothed away.
        tree = self.tree.nested(1 / np.minimum(problem.unit, 8 * self.geometry.scales))
        return tree, tree.radii(lambda rows: problem.radii(self.points[rows]) * self.kernel.radius)

    def work(self, at: Points) -> float:
        """Return about how many products of a row and a moment the fits at some points take."""
        problem, some = self.problem, at[len(at) // 10 :: len(at) // 5 + 1]
        rows = [len(problem.near(some[j : j + 1], r)) for j, r in enumerate(problem.radii(some))]
        return len(at) * float(np.mean(rows)) * self.work_per_pair

    @property
    def work_per_pair(self) -> int:
        """That for one point and one row. Weighing it costs about as much as 30 moments."""
        return self.terms(2 * self.degree) + 30

    def following(self, size: int) -> Partition | None:
        """Return cells that put about `size` in every window, for each predictor."""
        if not can_compile():
            return None
        (tree, radii), d = self.boxes(), self.points.x.shape[1]
        ball = math.pi ** (d / 2) / math.gamma(d / 2 + 1)
        return tree.cells(radii / (size * d / ball) ** (1 / d))

    def resolving(self, size: int) -> Partition | None:
        """Return cells that leave a typical local mean `size` for each axis; None if few."""
        if self.nobs <= sizes.SMALL_ROWS:
            return None
        if self.tree.hierarchy is not None:
            return self.following(size)
        mean = self.but(degree=0)
        norms = mean.evaluate(mean.points[:: self.nobs // 16 + 1], v=[self.unit_variance]).variances
        share = size * self.points.x.shape[1] * np.nanmedian(norms) * self.mean_weight
        count = int(max(share * self.nobs, 1000))
        return self.partition(count, self.window.aspect) if share < 0.5 else None

    def _pass(
        self,
        at: Points,
        deriv: Deriv,
        columns: Sequence[Array] = (),
        centres: Array = NO_CENTRES,
        u: Array | None = None,
        radius: Array | None = None,
    ) -> tuple[Array, Array, Array]:
        """Return the table of `Estimates`, the transposed product with `u`, and the radii.

        `columns` is each y, which is counted from its centre, and then each v. The scan does what
        it can, and the rest is direct.
        """
        responses = len(centres)
        shares, problem = np.empty((0, len(at))) if u is None else u, self.problem
        radius = problem.radii(at) if radius is None else radius
        if problem.uses_scan(len(at)):
            table, back = scan.solve(problem, at, radius, deriv, columns, centres, shares)
        else:
            table = np.full((1 + len(columns), len(at)), np.nan)
            back = np.zeros((len(shares), self.nobs))
        rest = np.flatnonzero(np.isnan(table[0]))

        def apply(block: direct.SolvedPoints) -> tuple[Array, Array, Array, Array]:
            l, near = block.solution.rows(), np.empty((len(columns), len(block.near)))
            for row, column in zip(near, columns, strict=True):
                row[:] = column[block.near]
            near[:responses] -= centres[:, None]
            values, transposed = near[:responses] @ l.T, shares[:, rest[block.points]] @ l
            variances = near[responses:] @ (l * l if len(near) > responses else l).T
            part = np.vstack([block.solution.leverage, values, variances])
            return part, block.near, transposed, block.radius

        if not len(rest):
            return table, back, radius
        for where, (part, near, transposed, grown) in direct.blocks(
            problem, at[rest], deriv, apply, radius[rest]
        ):
            table[:, rest[where]], radius[rest[where]] = part, grown
            back[:, near] += transposed
        return table, back, radius


def _tree(points: Points, geometry: Geometry, boxes: Hierarchy | None = None) -> Tree:
    nested = cache(lambda: boxes or Hierarchy.of(points, 1 / geometry.scales))
    return Tree(points, geometry.measured, hierarchy=nested if is_nested(len(points)) else None)
