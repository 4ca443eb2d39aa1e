"""Drive the compiled scan: local fits on several predictors, a leaf of the tree at a time.

Each point finds the leaves that its window reaches, sums Z'WZ over them in powers of the
offset from the point, solves, and passes over them again with l in hand. A point whose problem is
ill-conditioned is handed back, to be solved directly.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.parallel import thread_map
from kernstat.smoothers.backend import LANES, SCAN, aligned, scratch
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.cholesky import left_out
from kernstat.smoothers.surface.polynomials import exponents
from kernstat.smoothers.surface.problem import GROWTH, Problem, edge_factor, is_radial
from kernstat.smoothers.surface.tree import coordinates


class ScanData(NamedTuple):
    """The rows, by leaf and lane."""

    x: Array
    codes: Array
    columns: Array  # The weights, each y and then each v.
    responses: int
    levels: tuple


class ScanKernel(NamedTuple):
    """The kernel."""

    inner: int
    outer: int
    radial: bool
    edge: float
    reach: float  # In radii, how far a window looks.
    tail: Array  # A bound on what this leaves out of each diagonal entry of Z'WZ, in roundings.
    per_unit: Array  # What each predictor's differences are multiplied by at a radius of 1.
    measured: Array
    log_lambdas: Array
    most_apart: Array  # The greatest distance between two levels of each factor.
    ridges: Array  # The penalty on each squared coefficient, per unit of a window's weight.


class Monomials(NamedTuple):
    """The monomials, in runs that differ only in the power of the first predictor.

    Attributes
    ----------
    basis, products : ndarray
        A row for each run of Z's columns, and of their products: an earlier run, the axis that
        multiplies it, and the first and last slot.
    pair : ndarray
        The slot of the product of columns j and k.
    powers : ndarray
        The exponents of Z's columns.
    """

    basis: Array
    products: Array
    pair: Array
    powers: Array


class ScanSpace(NamedTuple):
    """Scratch. Up to `weights`, the last axis is the lanes."""

    offsets: Array
    runs: Array
    sums: Array
    weights: Array
    leaves: Array
    metric: Array
    moments: Array
    factor: Array
    row: Array


def _runs(powers: set[tuple[int, ...]]) -> tuple[Array, dict[tuple[int, ...], int]]:
    """Return the table of runs for some monomials, and the slot of each."""
    slots = {power: slot for slot, power in enumerate(sorted(powers, key=lambda p: p[::-1]))}
    heads = [power for power in slots if not power[0]]
    ends = [*(slots[head] for head in heads[1:]), len(slots)]
    table = []
    for head, end in zip(heads, ends, strict=True):
        axis = int(np.argmax(head))
        earlier = (*head[:axis], max(head[axis] - 1, 0), *head[axis + 1 :])
        table.append((heads.index(earlier), axis, slots[head], end))
    return np.array(table, dtype=np.uint64), slots


@cache
def plan_monomials(degree: int, highest: tuple[int, ...]) -> Monomials:
    """Lay out the monomials of a local polynomial."""
    basis, slots = _runs(set(map(tuple, exponents(degree, highest).tolist())))
    powers = np.array(list(slots))
    sums = list(map(tuple, (powers[:, None] + powers).reshape(-1, len(highest)).tolist()))
    products, slots = _runs(set(sums))
    pair = np.array([slots[power] for power in sums]).reshape(len(powers), -1)
    return Monomials(basis, products, pair, powers)


def solve(
    problem: Problem,
    at: Points,
    radius: Array,
    deriv: Deriv,
    columns: Sequence[Array],
    centres: Array,
    u: Array,
    scan: Callable | None = None,
) -> tuple[Array, Array]:
    """Return the table of `Estimates`, and Σ_j u_j l(at_j) for each row of `u`.

    `columns` is each y, to be counted from its centre, and then each v. Windows that must grow do
    so in `radius`. A point that lost its digits, or lies in a gap, has a NaN leverage and is left
    out of the sum.
    """
    scan = scan or SCAN.load().scan
    tree, nobs, responses = problem.tree, len(problem.tree.points), len(centres)
    weights = np.broadcast_to(1.0, nobs) if problem.weights is None else problem.weights
    arranged = tree.arranged([weights, *columns])
    arranged[1 : 1 + responses] -= centres[:, None, None]
    data = ScanData(tree.x, tree.codes, arranged, responses, tree.levels)
    layout = plan_monomials(problem.degree, problem.geometry.highest)
    shape, needed = _shape(problem, layout, weights), problem.needed(problem.degree)
    # Coefficient j is the derivative over its factorial, in units of the radius.
    wanted = deriv.order * (np.arange(len(tree.x)) == deriv.axis)
    target = (layout.powers == wanted).all(axis=1) * float(math.factorial(deriv.order))
    out = np.full((len(at), 2 + len(columns)), np.nan)

    def per_radius(part: Array | slice) -> Array:
        return (problem.unit[deriv.axis] * radius[part, None]) ** -deriv.order

    def work(part: Array) -> Array:
        space, back = _space(data, layout, problem.metric), aligned(len(u), *arranged.shape[1:])
        back.fill(0.0)
        while len(part):
            found, shares = out[part], np.ascontiguousarray(u.T[part] * per_radius(part))
            job = (coordinates(at[part]), radius[part], needed)
            scan(data, shape, layout, target, job, space, found, shares, back)
            lost = np.isinf(found[:, 1])
            found[lost, 1] = np.nan
            out[part], part = found, part[(found[:, 0] < needed) | (lost & problem.may_grow)]
            part = part[~problem.is_full(at[part], radius[part])] if len(part) else part
            radius[part] *= GROWTH
        return back

    # Each part of a transposed product has its own copy of the rows.
    parts = tree.parts(at.x, problem.share(radius) * nobs, 4 if len(u) else len(at))
    if bridges := problem.bridges(at):
        parts = [part[~np.isin(part, bridges.points)] for part in parts]
    back = reduce(operator.iadd, thread_map(work, parts))
    if deriv.order:
        powers = np.r_[2, np.ones(responses), np.full(len(columns) - responses, 2)]
        out[:, 1:] *= per_radius(slice(None)) ** powers
    return out.T[1:].copy(), tree.restored(back)


def _shape(problem: Problem, layout: Monomials, weights: Array) -> ScanKernel:
    kernel, window, geometry = problem.kernel, problem.window, problem.geometry
    tail = 0.0 if kernel.compact else left_out(weights.sum())
    return ScanKernel(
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
        problem.ridge * (layout.powers.sum(axis=1) == problem.degree),
    )


def _space(data: ScanData, layout: Monomials, metric: Array) -> ScanSpace:
    (d, leaves, _), size, slots = data.x.shape, len(layout.pair), int(layout.products[-1, -1])
    offsets, runs, sums = scratch(((d,), (len(layout.products),), (max(slots, len(data.columns)),)))
    window = (aligned(leaves, LANES), np.empty(leaves, dtype=np.uint64), np.tile(metric, (2, 1)))
    solving = (np.empty(slots), np.empty((size, size)), np.empty(size))
    return ScanSpace(offsets, runs, sums, *window, *solving)
