"""The sweep: all local fits on one predictor from running sums, in linear time.

Points are cut into tiles. In a tile, the kernel of each point is a polynomial in
t = (x - centre) / scale (for the Gaussian, a Taylor series times exp(-t²/2)). So Z'WZ, Z'Wy and
Z'W²Z are combinations of window sums of powers of t, and those are differences of prefix sums.
Each point's rounding error is bounded as it is solved, and the few that lose too many digits are
solved again in a basis made for them. This module holds what `jit.sweep`, which runs it compiled,
shares with `plain`, which runs it in NumPy.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.backend import LANES, RAMP, scratch
from kernstat.smoothers.cholesky import TOLERANCE

# A block is LANES rows. The cuts of one batch of points lie within this many blocks.
BLOCKS = 5
# Row k of a table of prefix sums holds those of the first k * STRIDE rows.
STRIDE = 8 * LANES


class SweepData(NamedTuple):
    """The rows."""

    x: Array
    columns: Array
    nodes: Array  # Of Newton's basis; empty for the powers of t.
    gaussian: bool
    ramp: Array = RAMP


class SweepKernel(NamedTuple):
    """The kernel, and the tiles that suit it."""

    inner: int
    outer: int
    terms: tuple[int, ...]  # In the expansion of K to the powers 0, 1 and 2.
    powers: int  # The highest of those that is needed.
    width: float  # The greatest of a tile, in bandwidths.
    ratio: float  # The greatest between two bandwidths of a tile.
    tail: float  # A bound on the weight that the windows leave out, in roundings.
    ridges: Array  # The penalty on each squared coefficient, per unit of a window's weight.


class TileFrame(NamedTuple):
    """The rows that a side of a tile covers, on which t = (x - centre) / scale."""

    start: int
    stop: int
    centre: float
    scale: float


class SumPlan(NamedTuple):
    """Which sums the sweep keeps.

    Attributes
    ----------
    series : ndarray
        A row for each run of sums of ``column * basis[j] * basis[k] * t**i``, i = 0, 1, ...:
        the column, j, k, the power of the kernel, and the first and last slot.
    plan : ndarray
        A row for each entry of Z'WZ, Z'Wy and Z'W²Z: its first slot, the power of the kernel,
        and whether it is on a diagonal.
    pair : ndarray
        Which entry is the product of basis polynomials j and k.
    responses : int
        The number of y.
    back_series, back_plan : ndarray
        The same for the one y of a transposed product.
    """

    series: Array
    plan: Array
    pair: Array
    responses: int
    back_series: Array
    back_plan: Array


def _slots(columns: list[tuple], terms: tuple[int, ...], powers: bool) -> tuple[Array, Array]:
    series, plan, slot = [], [], 0
    for column, (power, pairs, is_gram) in enumerate(columns):
        # With powers of t as the basis, one series holds all the products.
        entries = max(map(sum, pairs)) + 1 if powers else 1
        for j, k in [(0, 0)] if powers else pairs:
            length = (terms[power] + entries) // 2 * 2
            series.append((column, j, k, power, slot, slot + length))
            squares = [(e % 2 == 0 if powers else j == k) and is_gram for e in range(entries)]
            plan += [(slot + e, power, square) for e, square in enumerate(squares)]
            slot += length
    return np.array(series), np.array(plan)


@cache
def plan_sums(
    degree: int, terms: tuple[int, ...], responses: int, variances: int, powers: bool
) -> SumPlan:
    """Lay out the sums for a basis of `powers` of t, or else of Newton's polynomials."""
    singles = [(j, 0) for j in range(degree + 1)]
    pairs = [(j, k) for j in range(degree + 1) for k in range(j + 1)]
    columns = [
        (1, pairs, True),
        *[(1, singles, False)] * responses,
        *[(2, pairs, True)] * variances,
    ]
    j, k = np.sort(np.indices((degree + 1, degree + 1)), axis=0)
    pair = j + k if powers else k * (k + 1) // 2 + j
    back = _slots([(1, singles, False)], terms, powers)
    return SumPlan(*_slots(columns, terms, powers), pair, responses, *back)


class Work(NamedTuple):
    """Scratch for the prefix sums."""

    block: Array
    terms: Array
    masks: Array
    flat: Array  # `terms`, as one row.


class SweepSpace(NamedTuple):
    """Scratch for a batch of points. Up to `row`, the last axis is the lanes."""

    work: Work
    prefixes: Array  # The sums at each cut.
    window: Array  # Their difference.
    cuts: Array
    kernels: Array  # The coefficients of K and K² on each side.
    sums: Array  # The entries of `SumPlan.plan`, and what cancels in each.
    result: Array
    taylor: Array
    target: Array  # e.
    factor: Array  # Z'WZ, factorised.
    row: Array  # (Z'WZ)⁻¹e.
    reached: Array  # The row at which each of `prefixes` ends.
    tables: Array
    back_tables: Array


class Tile(NamedTuple):
    """What the batches of a tile share."""

    data: SweepData
    shape: SweepKernel
    layout: SumPlan
    frames: tuple[TileFrame, TileFrame]
    sides: int
    separate: bool  # Whether the sides' frames differ.


def workspace(
    data: SweepData, shape: SweepKernel, layout: SumPlan, order: int, rows: int, transposed: bool
) -> SweepSpace:
    """Return the scratch for a derivative of some `order`, on windows that cover `rows`."""
    slots, size = -(-int(layout.series[-1, -1]) // 8) * 8, len(layout.pair)
    block, terms, masks, *lanes = scratch(
        (
            *((2 + len(data.nodes),), (slots, BLOCKS), (BLOCKS * LANES,)),
            *((4, slots), (slots,), (3,), (2, 2, shape.terms[2]), (2, len(layout.plan))),
            *((len(data.columns),), (order + 1,), (size,), (size, size), (size,)),
        )
    )
    frames, back_slots = 2 if len(data.nodes) else 1, int(layout.back_series[-1, -1]) * transposed
    tables = [
        np.empty(4, dtype=np.intp),
        np.empty((frames, rows // STRIDE + 4, slots)),
        np.zeros((frames, rows // LANES + 1, back_slots)),
    ]
    return SweepSpace(Work(block, terms, masks, terms.ravel()), *lanes, *tables)


def expand(shape: SweepKernel, slope: Any, shift: Any, kernel: Array) -> None:
    """Put the coefficients of K(slope * t + shift) in ``kernel[0]`` and of K² in ``kernel[1]``."""
    inner, outer, terms, powers = shape.inner, shape.outer, shape.terms, shape.powers
    zero = slope * 0.0
    if inner == 0:
        for power in range(1, powers + 1):
            c, before = np.exp(shift * shift * (-0.5 * power)), zero
            for k in range(terms[power]):
                kernel[power - 1, k] = c
                c, before = (
                    (slope * shift * c + (slope * slope - 1.0) * before) * (-power / (k + 1)),
                    c,
                )
        return
    # Raising 1 - u**inner to a power keeps the digits of K near its edge.
    b0, b1, b2, b3 = zero - 1.0, zero, zero, zero
    for _ in range(inner):
        b0, b1, b2, b3 = b0 * shift, b1 * shift + b0 * slope, b2 * shift + b1 * slope, b2 * slope
    b0, c = b0 + 1.0, kernel[0]
    for k in range(terms[1]):
        c[k] = 0.0
    c[0] = 1.0
    for j in range(outer):
        c1 = c2 = c3 = zero
        for k in range((j + 1) * inner + 1):
            c0 = c[k] * 1.0  # A copy, where `c` is a plain array.
            c[k], c1, c2, c3 = c0 * b0 + c1 * b1 + c2 * b2 + c3 * b3, c0, c1, c2
    for k in range(terms[2] if powers == 2 else 0):
        square = zero
        for j in range(max(k - terms[1] + 1, 0), (k + 1) // 2):
            square = square + c[np.uint64(j)] * c[np.uint64(k - j)]
        kernel[1, k] = square + square if k % 2 else c[k // 2] * c[k // 2] + (square + square)


def contract(
    shape: SweepKernel, plan: Array, kernel: Array, sums: Array, bound: Array, out: Array
) -> None:
    """Add one side's share to each moment, ``out[0]``, and to what cancels in it, ``out[1]``."""
    for m in range(len(plan)):
        f, c, terms = plan[m, 0], kernel[plan[m, 1] - 1], shape.terms[plan[m, 1]]
        moment, own, sizes = out[0, m], sums[f:], bound[f:]
        for k in range(terms):
            moment += c[k] * own[k]
        out[0, m] = moment
        if plan[m, 2]:
            gross = out[1, m]
            for k in range(terms):
                # What a Taylor series leaves out is an error in full, not in its last digit.
                gross += abs(c[k]) * (
                    sizes[k] * (1e15 if shape.inner == 0 and k >= terms - 2 else 1.0)
                )
            out[1, m] = gross


def functional(at: Any, nodes: Array, frame: TileFrame, taylor: Array, out: Array) -> None:
    """Fill `out` with the derivative of each basis polynomial at the points."""
    order, factor = len(taylor) - 1, 1.0
    for d in range(order):
        factor *= (d + 1) / frame.scale
        taylor[d + 1] = 0.0
    taylor[0] = factor
    for j in range(len(out)):
        out[j] = taylor[order]
        step = (at - (nodes[j] if j < len(nodes) else frame.centre)) * (1 / frame.scale)
        for d in range(order, 0, -1):
            taylor[d] = taylor[d] * step + taylor[d - 1]
        taylor[0] *= step


def combine(
    sums: Array, pair: Array, responses: int, solved: tuple, tail: float, out: Array
) -> Any:
    """Fill `out` with the leverage, the values and the variances; return 1 where digits held."""
    moments, gross = sums[0], sums[1]
    target, factor, row = solved
    size, products = len(pair), pair[-1, -1] + 1
    loss = zero = target[0] * 0.0
    for r in range(len(out)):
        out[r] = zero
    for j in range(size):
        out[0] += row[j] * target[j]
        for r in range(responses):
            out[1 + r] += row[j] * moments[products + r * size + j]
        loss = loss + (gross[pair[j, j]] + tail * 10.0**j) * abs(factor[j, j])
    # Round 0 checks the leverage, and each of the others computes and checks a variance.
    for v in range(len(out) - responses):
        first, r = (v * products + responses * size, responses + v) if v else (0, 0)
        spread = zero
        for j in range(size):
            spread = spread + row[j] * row[j] * gross[first + pair[j, j]]
            for k in range(size if v else 0):
                out[r] += row[j] * row[k] * moments[first + pair[j, k]]
        loss = loss + spread * (0.7 * size) / (abs(out[r]) + 1e-300)
    return loss < TOLERANCE
