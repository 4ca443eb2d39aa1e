"""The definition in plain NumPy, for compact blocks of points at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.parallel import get_num_threads, serial_blas, thread_map
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.cholesky import SUPPORT_WEIGHT
from kernstat.smoothers.order import tiles
from kernstat.smoothers.surface.polynomials import LocalDesign, LocalSolution
from kernstat.smoothers.surface.problem import GROWTH, Problem

Outcome = TypeVar("Outcome")


class SolvedPoints(NamedTuple):
    """The solved problems of some points, on the rows `near` them."""

    points: Array
    near: Array
    radius: Array
    solution: LocalSolution


def blocks(
    problem: Problem,
    at: Points,
    deriv: Deriv,
    work: Callable[[SolvedPoints], Outcome],
    radius: Array | None = None,
    deleted: Array | None = None,
) -> Iterator[tuple[Array, Outcome]]:
    """Solve every point, and yield the numbers of each block's points with `work` on it.

    Windows start at `radius`, if it is known. Each point may have one row `deleted`.
    """
    radii, nobs = problem.radii(at) if radius is None else radius, len(problem.tree.points)
    pairs = len(at) * nobs

    def run(where: Array) -> list[tuple[Array, Outcome]]:
        return [
            (block.points, work(block))
            for part in _close_together(problem, at, where, radii)
            for block in _solve(problem, at, part, radii[part], deriv, deleted)
        ]

    # A block takes the rows of all its windows, so it is small beside one; yet worth its overhead.
    share = problem.share(radii)
    rows = nobs * share
    size = min(max(len(at) * share / 4, 3e4 / rows), max(6.4e4 / rows, 32), 2e6 / rows, 256)
    groups = tiles(at.x[:, problem.geometry.measured], max(int(size), 1))
    # BLAS is let go before each yield, so the work is done in batches that fit in memory.
    batch = max(int(1e7 / (size * rows)), 4 * get_num_threads())
    for start in range(0, len(groups), batch):
        some = groups[start : start + batch]
        with serial_blas() if pairs > 1e5 else nullcontext():
            outcomes = list(thread_map(run, some) if pairs > 1e6 else map(run, some))
        yield from chain.from_iterable(outcomes)


def _close_together(problem: Problem, at: Points, where: Array, radii: Array) -> list[Array]:
    """Split points that lie so many windows apart that one basis would lose its digits."""
    x = at.x[where] * (problem.geometry.measured / problem.unit)
    extent = np.ptp(x, axis=0)
    # Among very many rows it also pays to part windows that share none.
    apart = 2 * radii[where].max() if len(problem.tree.points) > sizes.HUGE_ROWS else np.inf
    if not extent.max() > min(40 * radii[where].min(), apart):
        return [where]
    widest = x[:, extent.argmax()]
    low = widest - widest.min() < extent.max() / 2
    return [
        part for side in (low, ~low) for part in _close_together(problem, at, where[side], radii)
    ]


def _solve(
    problem: Problem, at: Points, where: Array, radius: Array, deriv: Deriv, deleted: Array | None
) -> Iterator[SolvedPoints]:
    """Solve one block, growing windows and at last lowering the degree where that is due."""
    may_grow, degree = problem.may_grow or deleted is not None, problem.degree
    while True:
        points = at[where]
        near, weight = problem.weigh(points, radius)
        # The box about scattered points holds many rows that none of their windows does.
        if 0 < 2 * len(held := np.flatnonzero(weight.any(axis=0))) < len(near):
            near, weight = near[held], weight.take(held, axis=1)
        if deleted is not None:
            weight[near == deleted[where, None]] = 0.0
        full, thin = problem.is_full(points, radius), np.zeros(len(where), dtype=bool)
        if problem.widened:
            thin = (
                np.count_nonzero(weight > SUPPORT_WEIGHT, axis=1) < problem.needed(degree)
            ) & ~full
        if problem.weights is not None:
            weight *= problem.weights[near]
        if not thin.all():
            unit, highest = problem.unit * radius[0], problem.geometry.highest
            # The ridge is on the coefficients in units of each point's radius, not the first's.
            ridge = (
                problem.ridge * (degree == problem.degree) * (radius / radius[0]) ** (2 * degree)
            )
            design = LocalDesign.of(
                problem.tree.points.x.take(near, 0), points.x, unit, degree, highest, ridge
            )
            solution = design.solve(weight, deriv, thin)
            again = (thin | np.isnan(solution.leverage)) & may_grow
            if full[again].all():
                again &= problem.widened and degree > deriv.order
                degree -= 1
            if not again.any():
                yield SolvedPoints(where, near, radius, solution)
                return
            if not again.all():
                yield SolvedPoints(where[~again], near, radius[~again], solution.at(~again))
            where, radius = where[again], radius[again]
        radius = radius * GROWTH
