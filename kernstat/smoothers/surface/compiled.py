"""Compiled loops for surfaces on large data: kernel weights, and the radius of a span."""

from __future__ import annotations

import math

from kernstat.arrays import Array
from kernstat.kernels import shape_of_square
from kernstat.smoothers.jit import entry, helper, inlined

BINS = 512


@helper
def _distances(rows: Array, start: int, stop: int, point: Array, out: Array) -> None:
    """Put in `out` the squared distances to some of the rows, which have one axis to a row."""
    for i in range(stop - start):
        out[i] = 0.0
    for axis in range(len(point)):
        part = rows[axis, start:stop]
        for i in range(len(part)):
            out[i] += (part[i] - point[axis]) ** 2


@helper
def _select(values: Array, rank: int) -> float:
    """Return the `rank`-th smallest value, counting from 0, by Hoare's method."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, i, j = values[rank], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low, high = (i if j < rank else low), (j if rank < i else high)
    return values[rank]


@helper
def _guess(apart: Array, starts: Array, rank: int, top: float, histogram: Array) -> float:
    """Return about where the count of the rows passes `rank`, were each at its cell's centre."""
    for b in range(BINS):
        histogram[b] = 0.0
    for cell in range(len(apart)):
        if apart[cell] < top:
            histogram[int(apart[cell] * (BINS - 1) / top)] += starts[cell + 1] - starts[cell]
    held = 0.0
    for b in range(BINS):
        if held + histogram[b] >= rank:
            return (b + (rank - held) / histogram[b]) * top / (BINS - 1)
        held += histogram[b]
    return -1.0


def _radii(cells: tuple, points: Array, rank: int, space: tuple, out: Array) -> None:
    """Fill `out` with the distance from each point to its `rank`-th nearest row.

    Only the cells that the sphere passes through are searched. `cells` is the rows in the order
    of their cells, where each starts, their centres, and how far a row can be from its centre.
    """
    rows, starts, centres, reach = cells
    apart, near, kept, histogram = space
    top = reach
    for j in range(len(points)):
        _distances(centres, 0, len(apart), points[j], apart)
        for cell in range(len(apart)):
            apart[cell] = math.sqrt(apart[cell])
        guess = -1.0
        while guess < 0:
            guess, top = _guess(apart, starts, rank, top, histogram), 2 * top
        margin, top = 0.15 * reach + top / BINS, 1.3 * guess + reach
        while True:
            low, high, below, count = max(guess - margin, 0.0), guess + margin, 0, 0
            for cell in range(len(apart)):
                size = starts[cell + 1] - starts[cell]
                below += size * (apart[cell] + reach < low)
                if abs(apart[cell] - guess) <= margin + reach:
                    _distances(rows, starts[cell], starts[cell + 1], points[j], near)
                    for i in range(size):
                        kept[count] = near[i]
                        below += near[i] < low * low
                        count += (near[i] >= low * low) & (near[i] <= high * high)
            if below < rank <= below + count:
                break
            margin *= 3
        out[j] = math.sqrt(_select(kept[:count], rank - below - 1))


_shape = inlined(shape_of_square)


def _weigh(squares: Array, scales: Array, inner: int, outer: int) -> None:
    """Turn each row of squared distances, times its scale, into kernel weights."""
    for j in range(len(squares)):
        row, scale = squares[j], scales[j]
        for i in range(len(row)):
            row[i] = _shape(abs(row[i]) * scale, max(inner, 1), outer)


radii, weigh = entry(_radii), entry(_weigh)
