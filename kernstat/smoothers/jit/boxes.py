"""The loops over nested boxes: halve them, and interpolate within them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.jit.compiler import entry, inlined
from kernstat.smoothers.jit.simd import (
    LANES,
    eights,
    folded,
    greatest,
    lanes,
    least,
    splat,
    total,
    where,
)


@inlined
def _enclose(x: Array, start: int, stop: int, corners: Array) -> None:
    d = len(corners) // 2
    for axis in range(d):
        values = x[axis, start:stop]
        low = high = values[0]
        for value in values:
            low, high = value if value < low else low, value if value > high else high
        corners[axis], corners[d + axis] = low, high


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
def blend(anchors: Array, points: Array, squares: Array, out: Array) -> None:
    """Average the anchors' widths by the inverse cube of their blurred squared distances.

    `anchors` is each coordinate, the blur and then the width, in lanes.
    """
    table, own, d = lanes(anchors), lanes(squares), points.shape[1]
    for k in range(len(points)):
        closest = splat(np.inf)
        for i in range(len(own)):
            square = table[d, i]
            for j in range(d):
                offset = table[j, i] - points[k, j]
                square += offset * offset
            own[i], closest = square, np.minimum(square, closest)
        unit, mass, moment = least(closest), splat(0.0), splat(0.0)
        for i in range(len(own)):
            closeness = unit / own[i]
            closeness *= closeness * closeness
            mass, moment = mass + closeness, moment + closeness * table[d + 1, i]
        out[k] = total(moment) / total(mass)


@inlined
def _copy(source: Array, start: int, stop: int, fill: float, out: Array) -> None:
    for i in range(LANES):
        out[i] = source[start + i] if start + i < stop else fill


@entry
def choose(
    x: Array, metric: Array, runs: Array, known: Array, space: Array, ramp: Array, out: Array
) -> None:
    """Fill a row of `out` for each run of places: those `known`, then always the farthest."""
    d, table = len(x), lanes(space)
    for box in range(len(runs)):
        start, stop, seeds = runs[box, 0], runs[box, 1], 0
        blocks = (stop - start + LANES - 1) // LANES
        for k in range(blocks):
            for j in range(d):
                _copy(x[j], start + k * LANES, stop, x[j, start], space[k, j])
            table[k, d] = splat(np.inf)
        for i in range(start, stop):
            if known[i] >= 0 and seeds < out.shape[1]:
                out[box, seeds] = i
                seeds += 1
        place = start
        for step in range(out.shape[1]):
            place = out[box, step] = out[box, step] if step < seeds else place
            farthest, which = splat(-1.0), splat(0.0)
            for k in range(np.uint64(blocks)):
                square = splat(0.0)
                for j in range(np.uint64(d)):
                    offset = (table[k, j] - x[j, place]) * metric[j]
                    square += offset * offset
                square = table[k, d] = np.minimum(square, table[k, d])
                which = where(square > farthest, float(k * LANES), which)
                farthest = np.maximum(square, farthest)
            first = least(where(farthest < greatest(farthest), np.inf, which + lanes(ramp)[0]))
            place = start + int(first)


@inlined
def _radial(square: Any) -> Any:
    return square * square * np.sqrt(square)


@inlined
def _basis(own: Array, frame: Array, nodes: Array, basis: Array) -> None:
    """Fill `basis` at some places: r⁵ about each node, and then the terms of a quadratic."""
    d, count = len(own), len(nodes)
    for j in range(d):
        own[j] = (own[j] - frame[0, j]) * frame[1, j]
    for k in range(np.uint64(count)):
        square = splat(0.0)
        for j in range(np.uint64(d)):
            offset = own[j] - nodes[k, j]
            square += offset * offset
        basis[k] = _radial(square)
    basis[count], term = splat(1.0), count + 1 + d
    for j in range(d):
        basis[count + 1 + j] = own[j] * frame[2, j]
        for k in range(j + 1):
            basis[term] = basis[count + 1 + j] * basis[count + 1 + k]
            term += 1


@entry
def carry(
    x: Array, boxes: tuple, coefficients: Array, values: Array, space: tuple, backward: bool
) -> None:
    """Write the boxes' splines to their places in each row of `values`, or apply the transpose.

    `boxes` is their runs, their frames and their nodes in those frames.
    """
    (runs, frames, nodes), (own, basis, part, sums) = boxes, space
    terms, totals = lanes(basis), eights(sums)
    for box in range(len(runs)):
        stop = runs[box, 1]
        for start in range(runs[box, 0], stop, LANES):
            for j in range(len(x)):
                _copy(x[j], start, stop, x[j, start], own[j])
            _basis(lanes(own), frames[box], nodes[box], terms)
            for c in range(len(values)):
                if backward:
                    _copy(values[c], start, stop, 0.0, part[0])
                    for k in range(np.uint64(len(terms))):
                        totals[c, k, 0] += folded(terms[k] * lanes(part)[0])
                    continue
                value = splat(0.0)
                for k in range(np.uint64(len(terms))):
                    value += terms[k] * coefficients[box, c, k]
                lanes(part)[0] = value
                for i in range(min(LANES, stop - start)):
                    values[c, start + i] = part[0, i]
        for c in range(len(values) if backward else 0):
            for k in range(len(terms)):
                coefficients[box, c, k], totals[c, k, 0] = total(totals[c, k, 0]), 0.0


@entry
def equations(points: Array, frames: Array, nodes: Array, space: tuple, out: Array) -> None:
    """Fill each matrix of `out`, which starts as 0, with the basis at its box's own nodes."""
    own, basis, count = space[0], space[1], nodes.shape[1]
    for box in range(len(out)):
        for start in range(0, count, LANES):
            for j in range(len(own)):
                _copy(points[j, box], start, count, points[j, box, 0], own[j])
            _basis(lanes(own), frames[box], nodes[box], lanes(basis))
            for k in range(len(basis)):
                for i in range(min(LANES, count - start)):
                    out[box, k, start + i] = basis[k, i]
        for k in range(count, len(basis)):
            for i in range(count):
                out[box, i, k] = out[box, k, i]
