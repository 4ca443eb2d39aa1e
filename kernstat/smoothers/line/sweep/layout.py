"""The records that the compiled functions pass to each other, and the memory behind them."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.backend import LANES, scratch

# A block is LANES rows. The cuts of one batch of points lie within this many blocks.
BLOCKS = 5
# Row k of a table of prefix sums holds those of the first k * STRIDE rows.
STRIDE = 8 * LANES


class Data(NamedTuple):
    """The rows."""

    x: Array
    columns: Array
    nodes: Array  # Of Newton's basis; empty for the powers of t.
    gaussian: bool
    ramp: Array = np.arange(float(LANES))


class Shape(NamedTuple):
    """The kernel, and the tiles that suit it."""

    inner: int
    outer: int
    terms: tuple[int, ...]  # In the expansion of K to the powers 0, 1 and 2.
    powers: int  # The highest of those that is needed.
    width: float  # The greatest of a tile, in bandwidths.
    ratio: float  # The greatest between two bandwidths of a tile.
    tail: float  # A bound on the weight that the windows leave out, in roundings.
    ridges: Array  # The penalty on each squared coefficient, per unit of a window's weight.


class Frame(NamedTuple):
    """The rows that a side of a tile covers, on which t = (x - centre) / scale."""

    start: int
    stop: int
    centre: float
    scale: float


class Layout(NamedTuple):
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
def plan_layout(
    degree: int, terms: tuple[int, ...], responses: int, variances: int, powers: bool
) -> Layout:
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
    return Layout(*_slots(columns, terms, powers), pair, responses, *back)


class Work(NamedTuple):
    """Scratch for the prefix sums."""

    block: Array
    terms: Array
    masks: Array
    flat: Array  # `terms`, as one row.


class Space(NamedTuple):
    """Scratch for a batch of points. Up to `row`, the last axis is the lanes."""

    work: Work
    prefixes: Array  # The sums at each cut.
    window: Array  # Their difference.
    cuts: Array
    kernels: Array  # The coefficients of K and K² on each side.
    sums: Array  # The entries of `Layout.plan`, and what cancels in each.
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

    data: Data
    shape: Shape
    layout: Layout
    frames: tuple[Frame, Frame]
    sides: int
    separate: bool  # Whether the sides' frames differ.


def workspace(
    data: Data, shape: Shape, layout: Layout, order: int, rows: int, transposed: bool
) -> Space:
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
    return Space(Work(block, terms, masks, terms.ravel()), *lanes, *tables)
