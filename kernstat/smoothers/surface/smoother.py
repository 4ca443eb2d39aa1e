"""The smoother for several predictors and factors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.parallel import serial_blas, thread_map
from kernstat.smoothers.base import VALUE, Deriv, Estimates, Rows, Smoother
from kernstat.smoothers.pool import leaves
from kernstat.smoothers.surface.geometry import Geometry
from kernstat.smoothers.surface.polynomials import LocalDesign, Solution

Outcome = TypeVar("Outcome")

# One pass over more (point, row) pairs than this would take over ten minutes.
MAX_PAIRS = 2e11
GROWTH = 1.3


def check_size(points: int, rows: int) -> None:
    """Refuse a pass that would take too long."""
    if points * rows > MAX_PAIRS:
        raise ValueError(
            f"Exact fits at {points:,} points on {rows:,} rows are past the limit of "
            f"{MAX_PAIRS:.0e} pairs. Use fewer points or rows, or at most 3 numeric predictors "
            "with exact=False."
        )


class Solved(NamedTuple):
    """The local problems of some points, in the windows that they ended with."""

    points: Array
    near: Array
    radius: Array
    solution: Solution


@dataclass(frozen=True, eq=False, kw_only=True)
class SurfaceSmoother(Smoother):
    """A smoother that solves compact blocks of points at once.

    Attributes
    ----------
    geometry : Geometry
        How distance is measured.
    exact : bool
        Forbid the interpolation that large data would otherwise get.
    """

    geometry: Geometry
    exact: bool = False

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
        responses, variances = (np.reshape(rows, (len(rows), self.nobs)).T for rows in (y, v))
        centres = responses.mean(axis=0)
        responses = responses - centres

        def tabulate(block: Solved) -> Array:
            solution, near = block.solution, block.near
            if not len(v) and len(y) < 2:
                return np.vstack([solution.leverage, *[solution.values] * len(y)])
            l = solution.rows()
            sums = [l @ responses[near], np.square(l, out=l) @ variances[near]]
            return np.vstack([solution.leverage, *(each.T for each in sums)])

        alone = responses[:, 0] if len(y) == 1 and not len(v) else None
        table = self.tabulate(at, deriv, tabulate, 1 + len(y) + len(v), alone)
        if deriv.order == 0:
            table[1 : 1 + len(y)] += centres[:, None]
        return Estimates.split(table, len(y))

    def tabulate(
        self,
        at: Points | None,
        deriv: Deriv,
        columns: Callable[[Solved], Array],
        count: int,
        y: Array | None = None,
    ) -> Array:
        """Return a table with `count` rows, filled by calling `columns` on each solved block."""
        points, place = (self.points if at is None else at).distinct()
        table = np.empty((count, len(points)))
        for where, part in self._map(points, deriv, columns, y):
            table[:, where] = part
        return table if place is None else table[:, place]

    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""
        back, (points, place) = (
            np.zeros((len(u), self.nobs)),
            (self.points if at is None else at).distinct(),
        )
        if place is not None:
            u = np.array([np.bincount(place, row) for row in u])
        for _, (index, part) in self._map(
            points,
            deriv,
            lambda block: (block.near, block.solution.transposed_times(u[:, block.points])),
        ):
            back[:, index] += part
        return back

    def rows(self, at: Points, deriv: Deriv = VALUE) -> Iterator[Rows]:
        """Yield l at every point, in blocks of bounded size."""
        for where, (index, l) in self._map(
            at, deriv, lambda block: (block.near, block.solution.rows())
        ):
            yield Rows(where, index[None], l)

    def bandwidths(self, at: Points) -> Array:
        """Return the bandwidth in use at each point, with a column for each predictor."""
        radius = self.tabulate(at, VALUE, lambda block: block.radius, 1)[0]
        unit = np.where(self.geometry.measured, self.geometry.unit(self.window), np.inf)
        return radius[:, None] * unit

    def kernel_weights(self, at: Points) -> Array:
        """Return K(u)/K(0) for every point and data row, as a dense matrix."""
        dense = np.zeros((len(at), self.nobs))
        for where, block in self.but(weights=None)._map(at, VALUE, lambda block: block):
            dense[where[:, None], block.near] = block.solution.weight
        return dense

    def unbridged(self, at: Points) -> Array:
        """Return which points have all the rows of their window on one side along some axis."""

        def one_sided(block: Solved) -> Array:
            held = block.solution.weight > 3e-4 * (not self.kernel.compact) * self.mean_weight
            offsets = block.solution.design.rows[:, None] - block.solution.design.points[:, :, None]
            sides = [(held & side).any(axis=2) for side in (offsets <= 0, offsets >= 0)]
            return np.asarray(~(sides[0] & sides[1]).all(axis=0))

        return self.but(degree=0).tabulate(at, VALUE, one_sided, 1)[0] > 0

    def count_grown(self) -> int:
        """Return how many rows' windows had to grow to identify the fit."""
        # A row's own value is identified in any window that holds the row.
        return 0

    def leave_one_out(self, y: Array, rows: Array) -> Array:
        """Return the fit at each of `rows` with that row deleted.

        A window that the deletion leaves too empty grows.
        """
        fits = np.empty(len(rows))
        for where, part in self._map(
            self.points[rows], VALUE, lambda block: block.solution.values, y, rows
        ):
            fits[where] = part
        return fits

    def moved(self, points: Points, weights: Array | None) -> Self:
        """Return the same smoother on other data."""
        return self.but(points=points, weights=weights)

    def _map(
        self,
        at: Points,
        deriv: Deriv,
        work: Callable[[Solved], Outcome],
        y: Array | None = None,
        deleted: Array | None = None,
    ) -> Iterator[tuple[Array, Outcome]]:
        """Solve every point, and yield the numbers of each block's points with `work` on it."""
        check_size(len(at), self.nobs)
        pairs = len(at) * self.nobs

        def run(where: Array) -> list[tuple[Array, Outcome]]:
            return [
                (block.points, work(block)) for block in self._solve(at, where, deriv, y, deleted)
            ]

        size = int(max(min(1e5 / self.nobs, 256), min(4e6 / self.nobs, 80), 6))
        blocks = leaves(at.x / self.geometry.scales, size)
        with serial_blas() if pairs > 1e5 else nullcontext():
            for outcomes in thread_map(run, blocks) if pairs > 1e6 else map(run, blocks):
                yield from outcomes

    def _solve(
        self, at: Points, where: Array, deriv: Deriv, y: Array | None, deleted: Array | None
    ) -> Iterator[Solved]:
        """Solve one block, growing windows and at last lowering the degree where that is due."""
        may_grow = self.spare or self.window.span is not None or deleted is not None
        stretch, degree, geometry = 1.0, self.degree, self.geometry
        while True:
            points = at[where]
            near, weight, radius = geometry.neighbours(
                self.points, points, self.kernel, self.window, stretch
            )
            if deleted is not None:
                weight[near == deleted[where, None]] = 0.0
            unit = geometry.unit(self.window) * radius[0]
            design = LocalDesign.of(
                self.points.x.take(near, axis=0), points.x, unit, degree, geometry.highest
            )
            short = np.zeros(len(where), dtype=bool)
            if self.spare:
                short = np.count_nonzero(weight > 0.05, axis=1) < 2 * len(design.powers) + 2
            # Past this radius a wider window would hardly change a weight.
            full = radius > 3 * geometry.farthest(points, self.window)
            thin = short & ~full
            if self.weights is not None:
                weight *= self.weights[near]
            if not thin.all():
                solution = design.solve(weight, deriv, thin, None if y is None else y[near])
                again = (thin | np.isnan(solution.leverage)) & may_grow
                if full[again].all():
                    again &= self.spare and degree > deriv.order
                    degree -= 1
                if not again.any():
                    yield Solved(where, near, radius, solution)
                    return
                if not again.all():
                    yield Solved(where[~again], near, radius[~again], solution.at(~again))
                where = where[again]
            stretch *= GROWTH
