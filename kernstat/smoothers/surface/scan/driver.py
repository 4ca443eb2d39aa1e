"""Drive the compiled scan."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.parallel import thread_map
from kernstat.smoothers.backend import LANES, aligned, scratch
from kernstat.smoothers.base import GRADIENT, Deriv
from kernstat.smoothers.cholesky import left_out
from kernstat.smoothers.packing import packed, slabs
from kernstat.smoothers.surface.geometry import edge_factor, is_radial
from kernstat.smoothers.surface.problem import GROWTH, Problem
from kernstat.smoothers.surface.scan import search, windows
from kernstat.smoothers.surface.scan.layout import Data, Layout, Shape, Space, plan_layout
from kernstat.smoothers.surface.tree import Tree, coordinates

_RAMP = np.arange(float(LANES))[None]


def nearest(tree: Tree, at: Array, metric: Array, rank: int) -> Array:
    """Return the distance from each point to its `rank`-th nearest row, past any ties at 0."""
    question, (asked, points, known) = (rank, *metric), tree.memo.get("nearest", (None,) * 3)
    if asked == question and np.array_equal(points, at):
        return known
    x, levels, radius = tree.x, tree.levels, np.empty(len(at))
    guess = 2 * (rank / len(tree.points)) ** (1 / tree.measured.sum())

    def work(part: Array) -> None:
        found = np.full(len(part), guess)
        leaves, gradient = np.empty(x.shape[1], dtype=np.uint64), np.zeros(len(x))
        space = (leaves, _RAMP, aligned(*x.shape[1:]), gradient)
        search.nearest(x, levels, np.ascontiguousarray(at[part]), metric, rank, space, found)
        radius[part] = found

    list(thread_map(work, _parts(tree, at, 20 * rank**0.5, len(at))))
    tree.memo["nearest"] = question, at.copy(), radius
    return radius


def solve(
    problem: Problem,
    at: Points,
    radius: Array,
    deriv: Deriv,
    columns: Sequence[Array],
    centres: Array,
    u: Array,
    scan: Callable = windows.scan,
) -> tuple[Array, Array]:
    """Return the table of `Estimates`, and Σ_j u_j l(at_j) for each row of `u`.

    `columns` is each y, to be counted from its centre, and then each v. Windows that must grow do
    so in `radius`. A point that lost its digits, or lies in a gap, has a NaN leverage and is left
    out of the sum.
    """
    tree, nobs, responses = problem.tree, len(problem.tree.points), len(centres)
    weights = np.broadcast_to(1.0, nobs) if problem.weights is None else problem.weights
    arranged = tree.arranged([weights, *columns])
    arranged[1 : 1 + responses] -= centres[:, None, None]
    data = Data(tree.x, tree.codes, arranged, responses, tree.levels)
    layout = plan_layout(problem.degree, problem.geometry.highest)
    shape, needed = _shape(problem, layout, weights), problem.needed(problem.degree)
    # Coefficient j is the derivative over its factorial, in units of the radius.
    axes = np.arange(len(tree.x)) if deriv == GRADIENT else np.array([deriv.axis])
    wanted = deriv.order * (np.arange(len(tree.x)) == axes[:, None, None])
    target = (layout.powers == wanted).all(axis=2).ravel() * float(math.factorial(deriv.order))
    out = np.full((len(at), 2 + len(columns)), np.nan)

    # Each slope has a window of its own, so one that is lost is left to be fitted apart.
    may_grow = problem.may_grow and deriv != GRADIENT

    def per_radius(part: Array | slice) -> Array:
        return (problem.unit[axes] * radius[part, None]) ** -deriv.order

    def work(part: Array) -> Array:
        space, back = _space(data, layout, problem.metric), aligned(len(u), *arranged.shape[1:])
        back.fill(0.0)
        while len(part):
            found, shares = out[part], np.ascontiguousarray(u.T[part] * per_radius(part))
            job = (coordinates(at[part]), radius[part], needed)
            scan(data, shape, layout, target, job, space, found, shares, back)
            lost = np.isinf(found[:, 1])
            found[lost, 1] = np.nan
            out[part], part = found, part[(found[:, 0] < needed) | (lost & may_grow)]
            part = part[~problem.is_full(at[part], radius[part])] if len(part) else part
            radius[part] *= GROWTH
        return back

    # Each part of a transposed product has its own copy of the rows.
    parts = _parts(tree, at.x, problem.share(radius) * nobs, 4 if len(u) else len(at))
    if bridges := problem.bridges(at):
        parts = [part[~np.isin(part, bridges.points)] for part in parts]
    back = reduce(operator.iadd, thread_map(work, parts))
    if deriv.order:
        powers = np.r_[2, np.ones(responses), np.full(len(columns) - responses, 2)]
        out[:, 1:] *= per_radius(slice(None))[:, -1:] ** powers
    return out.T[1:].copy(), tree.restored(back)


def _parts(tree: Tree, at: Array, rows: float, most: int) -> list[Array]:
    """Share out neighbouring points by the sizes alone, so that threads change no result."""
    count = 2 * math.ceil((len(at) * (rows + 200)) ** 0.5 / 5000)
    count = count if len(at) * (rows + 200) > 5e5 else 1
    order = packed(at.T[tree.measured], slabs(len(at), tree.measured.sum(), 1))
    return np.array_split(order, min(count, most, len(at)))


def _shape(problem: Problem, layout: Layout, weights: Array) -> Shape:
    kernel, window, geometry = problem.kernel, problem.window, problem.geometry
    tail = 0.0 if kernel.compact else left_out(weights.sum())
    return Shape(
        kernel.inner,
        kernel.outer,
        is_radial(kernel, window),
        edge_factor(kernel, window),
        problem.reach,
        tail * problem.reach ** (2 * layout.powers.sum(axis=1)),
        1 / problem.unit,
        geometry.measured * 1.0,
        np.array([math.log(lam) if lam else -1e3 for lam in window.lambdas]),
        np.where(geometry.ordered, np.inf, 1.0),
        problem.ridge() * (layout.powers.sum(axis=1) == problem.degree),
    )


def _space(data: Data, layout: Layout, metric: Array) -> Space:
    (d, leaves, _), size, slots = data.x.shape, len(layout.pair), int(layout.products[-1, -1])
    offsets, runs, sums = scratch(((d,), (len(layout.products),), (max(slots, len(data.columns)),)))
    window = (aligned(leaves, LANES), np.empty(leaves, dtype=np.uint64), np.tile(metric, (2, 1)))
    solving = (np.empty(slots), np.empty((size, size)), np.empty(size))
    return Space(offsets, runs, sums, *window, *solving)
