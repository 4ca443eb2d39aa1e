"""The loops that halve boxes, and put nodes in the place of rows."""

from __future__ import annotations

import math

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.jit.compiler import entry, inlined


@inlined
def _enclose(x: Array, start: int, stop: int, corners: Array) -> None:
    d = len(corners) // 2
    for axis in range(d):
        values = x[axis, start:stop]
        low = high = other_low = other_high = values[0]
        # From both ends at once, so that no comparison waits for the one before.
        for i in range(np.uint64((len(values) + 1) // 2)):
            a, b = values[i], values[np.uint64(len(values) - 1) - i]
            low, high = a if a < low else low, a if a > high else high
            other_low = b if b < other_low else other_low
            other_high = b if b > other_high else other_high
        corners[axis], corners[d + axis] = min(low, other_low), max(high, other_high)


@inlined
def _part(x: Array, start: int, stop: int, axis: int, cut: float, spare: Array) -> int:
    """Move the columns up to `cut` before the others, in their order, and return how many."""
    key, below = x[axis, start:stop], np.uint64(0)
    for row in range(1, len(x) + 1):
        values, below = x[(axis + row) % len(x), start:stop], np.uint64(0)
        for i in range(np.uint64(len(values))):
            value, step = values[i], np.uint64(key[i] <= cut)
            values[below] = spare[i - below] = value
            below += step
        for i in range(np.uint64(len(values)) - below):
            values[below + i] = spare[i]
    return int(np.int64(below))


@entry
def halve(
    x: Array, metric: Array, leaf: int, waiting: Array, count: int, out: tuple, spare: Array
) -> int:
    """Halve boxes along their longest side, depth first, and return how many there are in all.

    The first `count` rows of `waiting` are the roots: a start, a stop and -1 for no parent.
    """
    (links, corners, sizes), d, box = out, len(metric), 0
    while count:
        count -= 1
        start, stop, parent = waiting[count, 0], waiting[count, 1], waiting[count, 2]
        links[0, box], links[1, box], links[2, box] = start, stop, 0
        if parent >= 0:
            links[2, parent] = box
        _enclose(x, start, stop, corners[box])
        axis, longest, squares = 0, 0.0, 0.0
        for j in range(d):
            side = (corners[box, d + j] - corners[box, j]) * metric[j]
            squares += side * side
            if side > longest:
                axis, longest = j, side
        sizes[box] = math.sqrt(squares / d)
        if stop - start > leaf and longest > 0:
            low, high = corners[box, axis], corners[box, d + axis]
            cut = low + (high - low) / 2
            middle = start + _part(x, start, stop, axis, cut if cut < high else low, spare)
            waiting[count, 0], waiting[count, 1], waiting[count, 2] = middle, stop, box
            count += 1
            waiting[count, 0], waiting[count, 1], waiting[count, 2] = start, middle, -1
            count += 1
        box += 1
    return box


@entry
def condense(
    x: Array, weights: Array, starts: Array, simplices: Array, out: tuple, work: Array
) -> None:
    """Give each run of the columns of `x` the corners of a simplex with its mean and covariance.

    `nodes` gets their coordinates and then weights, from `firsts` on for each run. `maps` gets
    each row's standardised offsets and then its share of its run's weight.
    """
    (maps, nodes, firsts), d, node = out, len(x), np.uint64(0)
    for cell in range(len(starts) - 1):
        start, stop, mass = np.uint64(starts[cell]), np.uint64(starts[cell + 1]), 1e-300
        for i in range(start, stop):
            mass += weights[i]
        for i in range(start, stop):
            maps[d, i] = weights[i] / mass
        rank = 0
        for j in range(d):
            # Counted from the first row, tied values spread by exactly 0.
            origin, mean, whole = x[j, start], 0.0, 0.0
            for i in range(start, stop):
                mean += maps[d, i] * (x[j, i] - origin)
            work[d, j] = origin + mean
            for i in range(start, stop):
                maps[rank, i] = x[j, i] - origin - mean
                whole += maps[d, i] * maps[rank, i] ** 2
            left = whole
            for k in range(rank):
                along = 0.0
                for i in range(start, stop):
                    along += maps[d, i] * maps[k, i] * maps[rank, i]
                for i in range(start, stop):
                    maps[rank, i] -= along * maps[k, i]
                work[k, j], left = along, left - along * along
            for k in range(rank, d):
                work[k, j] = 0.0
            if left > 1e-10 * whole + 1e-290 and rank + 1 < starts[cell + 1] - starts[cell]:
                # The simplices face both ways, so that their third moments cancel.
                work[rank, j] = math.sqrt(left) * (1 - 2 * (cell % 2))
                inverse = 1 / work[rank, j]
                for i in range(start, stop):
                    maps[rank, i] *= inverse
                rank += 1
        for k in range(rank + 1):
            for j in range(d):
                value = 0.0
                for m in range(rank):
                    value += simplices[rank, k, m] * work[m, j]
                nodes[j, node] = work[d, j] + value
            nodes[d, node] = mass / (rank + 1)
            node += np.uint64(1)
        firsts[cell + 1] = node


@entry
def project(cubature: tuple, simplices: Array, rows: Array, nodes: Array, backward: bool) -> None:
    """Give the nodes the values of each run's plane through `rows`, or apply the transpose."""
    starts, firsts, maps = cubature
    shares = maps[len(maps) - 1]
    for cell in range(len(starts) - 1):
        start, stop = np.uint64(starts[cell]), np.uint64(starts[cell + 1])
        own, mean = nodes[firsts[cell] : firsts[cell + 1]], 0.0
        corners = simplices[len(own) - 1]
        if backward:
            for k in range(len(own)):
                mean += own[k]
            for i in range(start, stop):
                rows[i] = shares[i] * mean
            for m in range(len(own) - 1):
                tilt = 0.0
                for k in range(len(own)):
                    tilt += corners[k, m] * own[k]
                for i in range(start, stop):
                    rows[i] += shares[i] * maps[m, i] * tilt
            continue
        for i in range(start, stop):
            mean += shares[i] * rows[i]
        for k in range(len(own)):
            own[k] = mean
        for m in range(len(own) - 1):
            tilt = 0.0
            for i in range(start, stop):
                tilt += shares[i] * maps[m, i] * (rows[i] - mean)
            for k in range(len(own)):
                own[k] += corners[k, m] * tilt
