"""Find the leaves that a window reaches, and the radius of a span."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.jit.compiler import entry, helper, inlined, merged
from kernstat.smoothers.jit.simd import (
    LANES,
    greatest,
    lanes,
    least,
    lowest_bit,
    mask,
    splat,
    total,
    where,
)


@inlined
def _classify(boxes: Array, point: Array, metric: Array, shell: tuple) -> tuple[int, Any]:
    """Return the mask of the boxes that meet a shell, and the sizes of those that it encloses."""
    (low, high, radial), d = shell, len(boxes) // 2
    sizes = boxes[2 * d]
    near = far = splat(0.0)
    for j in range(len(point)):
        below, above = (boxes[j] - point[j]) * metric[j], (point[j] - boxes[d + j]) * metric[j]
        gap, extent = np.maximum(np.maximum(below, above), 0.0), np.minimum(below, above)
        near = near + gap * gap if radial else np.maximum(near, gap * gap)
        far = far + extent * extent
    enclosed = sizes * (far < low * (1 - 1e-9))
    return mask((sizes - enclosed) * (near <= high * (1 + 1e-9))), enclosed


@helper
def visit(levels: tuple, point: Array, metric: Array, shell: tuple, out: Array) -> tuple[int, int]:
    """List in `out` the leaves that meet a shell; count them, and the rows of those within it.

    The shell is two squared distances, and whether these are radial or along any one axis.
    """
    branches, leaves = lanes(levels[0]), lanes(levels[1])
    count, within = 0, splat(0.0)
    for top in range(branches.shape[1]):
        met, enclosed = _classify(branches[:, top], point, metric, shell)
        within += enclosed
        while met:
            branch, met = top * LANES + lowest_bit(met), met & (met - 1)
            hits, enclosed = _classify(leaves[:, branch], point, metric, shell)
            within += enclosed
            while hits:
                out[count], hits = branch * LANES + lowest_bit(hits), hits & (hits - 1)
                count += 1
    return count, int(total(within))


@inlined
def _split(squares: Array, cut: float) -> tuple[int, float, float]:
    """Return how many squares are at most `cut`, the greatest of them, and the least other."""
    count = inner = splat(0.0)
    outer = splat(np.inf)
    for i in range(len(squares)):
        inside = squares[i] <= cut
        count += inside
        inner = np.maximum(where(inside, squares[i], 0.0), inner)
        outer = np.minimum(where(inside, np.inf, squares[i]), outer)
    return int(total(count)), greatest(inner), least(outer)


@inlined
def _sift(buffer: Array, low: float, high: float) -> int:
    """Move the squares from `low` to `high` to the front, and return how many rows they fill."""
    kept = 0
    for i in range(len(buffer)):
        between = mask((lanes(buffer)[i] <= high) - (lanes(buffer)[i] < low))
        while between:
            buffer[kept // LANES, kept % LANES] = buffer[i, lowest_bit(between)]
            kept, between = kept + 1, between & (between - 1)
    for place in range(kept, -(-kept // LANES) * LANES):
        buffer[place // LANES, place % LANES] = np.inf
    return -(-kept // LANES)


@helper
def _select(buffer: Array, rank: int, cut: float, slope: float) -> tuple[float, int]:
    """Return the `rank`-th least square, and if it is 0 the number of such.

    The count of squares rises by about `slope` for each unit near the first guess, `cut`.
    """
    low, high, below, upto, dropped, step = 0.0, np.inf, 0, 0, 0, 0
    while True:
        count, inner, outer = _split(lanes(buffer), cut)
        count += dropped
        if count >= rank:
            if count == rank or inner <= low:
                return inner, count
            high, upto = inner, count
        else:
            if count + 1 == rank or outer >= high:
                return outer, count
            low, below = outer, count
        step += 1
        if below and upto:
            if upto - below < 2 * len(buffer):
                buffer, dropped = buffer[: _sift(buffer, low, high)], below
            cut = low + (high - low) * ((rank - below - 1) / (upto - below) if step < 8 else 0.5)
        else:
            # Overshooting brackets the answer sooner.
            cut, slope = cut + (1.5 * (rank - count) + (10 if below else -10)) / slope, slope / 2
        if not low <= cut < high:
            cut = low


@merged
def _around(
    x: Array, levels: tuple, point: Array, metric: Array, rank: int, guess: tuple, space: tuple
) -> float:
    """Return the distance to the `rank`-th nearest row, past ties at 0.

    Only a shell is searched: about a radius, and widened from a margin, which are the `guess`.
    """
    (leaves, ramp, buffer), (radius, margin), last = space[:3], guess, x.shape[1] - 1
    nobs = last * LANES + int(levels[1][-1, -1, last % LANES])
    padding = where(lanes(ramp)[0] < float(nobs - last * LANES), 0.0, np.inf)
    square = -1.0
    while square <= 0:
        low, high = max(radius - margin, 0.0) ** 2, (radius + margin) ** 2
        count, within = visit(levels, point, metric, (low, high, True), leaves)
        for i in range(np.uint64(count)):
            distance = padding if leaves[i] == np.uint64(last) else splat(0.0)
            for axis in range(len(x)):
                offset = (lanes(x)[axis, leaves[i]] - point[axis]) * metric[axis]
                distance += offset * offset
            lanes(buffer)[i] = distance
        if count and within < rank:
            slope = rank * len(x) / (2 * radius * radius)
            square, ties = _select(buffer[:count], rank - within, radius * radius, slope)
            square = square if low <= square <= high else -1.0
            if square == 0:
                rank, square = ties + 1, 1.0 * (ties == nobs)
        margin *= 3
    return math.sqrt(square)


def _nearest(
    x: Array, levels: tuple, points: Array, metric: Array, rank: int, space: tuple, out: Array
) -> None:
    """Fill `out`, which starts with a guess, with each point's distance to its `rank`-th row.

    The distance changes no faster than the point moves. So each is guessed from the last and a
    running gradient, with a margin that follows the recent errors.
    """
    gradient, radius, pace = space[3], out[0], 1.0
    for j in range(len(points)):
        moved, change = 0.0 if j else 1e200, 0.0
        for axis in range(len(x) if j else 0):
            step = (points[j, axis] - points[j - 1, axis]) * metric[axis]
            moved, change = moved + step * step, change + step * gradient[axis]
        moved = math.sqrt(moved + (0.005 * radius) ** 2)
        guess = radius + change if abs(change) < min(moved, radius / 2) else radius
        margin = min(moved * (pace + 0.03), 0.3 * radius)
        out[j] = _around(x, levels, points[j], metric, rank, (guess, margin), space)
        error = min(max((out[j] - guess) / moved, -1.0), 1.0)
        for axis in range(len(x) if j else 0):
            step = (points[j, axis] - points[j - 1, axis]) * metric[axis]
            gradient[axis] = min(max(gradient[axis] + 0.8 * error * step / moved, -1.0), 1.0)
        radius, pace = min(max(out[j], 1e-100), 1e100), max(1.5 * abs(error), 0.7 * pace)


nearest = entry(_nearest)
