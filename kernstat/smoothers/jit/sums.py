"""The sweep's prefix sums of the terms of each series in a `SumPlan`, and their transpose."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.jit.compiler import helper, inlined
from kernstat.smoothers.jit.simd import LANES, eights, folded, lanes, load, total
from kernstat.smoothers.line.sweep import BLOCKS, STRIDE, SweepData, TileFrame, Work


@inlined
def take(values: Array, start: int, stop: int, fill: float, scratch: Array) -> Any:
    """Return the first LANES of ``values[start:stop]``, followed by `fill` if need be."""
    if start + LANES <= stop:
        return load(values, start)
    lanes(scratch)[0] = fill
    for i in range(stop - start):
        scratch[0, i] = values[start + i]
    return lanes(scratch)[0]


@inlined
def _powers(
    data: SweepData,
    frame: TileFrame,
    series: Array,
    start: int,
    stop: int,
    block: Array,
    terms: Array,
    sums: Array,
) -> None:
    """Put every series' terms on one block of rows in `terms`, or add them to `sums` if given."""
    x, columns, nodes, gaussian, ramp = data
    basis = lanes(block)[1:]
    near = take(x, start, frame.stop, frame.centre, block)
    t = (near - frame.centre) * (1 / frame.scale)
    basis[0] = 1.0
    for j in range(len(nodes)):
        basis[j + 1] = basis[j] * ((near - nodes[j]) * (1 / frame.scale))
    factor = load(ramp, 0) < float(stop - start)
    if gaussian:
        factor = factor * np.exp(t * t * -0.5)
    square = t * t
    for s in range(len(series)):
        term = take(columns[series[s, 0]], start, len(x), 0.0, block) * factor
        if len(nodes):
            term = term * basis[series[s, 1]] * basis[series[s, 2]]
        if series[s, 3] == 2:
            term = term * factor
        for f in range(np.uint64(series[s, 4]), np.uint64(series[s, 5]), np.uint64(2)):
            g = f + np.uint64(1)
            if len(sums):
                sums[f], sums[g] = sums[f] + folded(term), sums[g] + folded(term * t)
            else:
                terms[f], terms[g] = term, term * t
            term = term * square


@helper
def _add_up(
    data: SweepData, frame: TileFrame, series: Array, work: Work, start: int, stop: int, out: Array
) -> None:
    """Put in `out` the sums over some rows."""
    sums = eights(work.terms)[:, 0, 0]
    for f in range(len(out)):
        sums[f] = 0.0
    for row in range(start, stop, LANES):
        _powers(data, frame, series, row, stop, work.block, lanes(work.terms)[:, 0], sums)
    for f in range(len(out)):
        out[f] = total(sums[f])


@helper
def tabulate(data: SweepData, frame: TileFrame, series: Array, work: Work, table: Array) -> None:
    """Fill a table, and put in its last row a bound on each sum of absolute values."""
    strides, carry = (frame.stop - frame.start) // STRIDE + 1, table[len(table) - 1]
    for f in range(len(carry)):
        table[0, f] = carry[f] = 0.0
    for k in range(strides):
        start, before, after = frame.start + k * STRIDE, table[k], table[k + 1]
        _add_up(data, frame, series, work, start, min(start + STRIDE, frame.stop), after)
        # Kahan's compensated summation.
        for f in range(len(carry)):
            term = after[f] - carry[f]
            after[f] = before[f] + term
            carry[f] = (after[f] - before[f]) - term
    whole = table[strides]
    for s in range(len(series)):
        for f in range(series[s, 4], series[s, 5], 2):
            above = whole[f + 2] if f + 2 < series[s, 5] else whole[f]
            carry[f], carry[f + 1] = abs(whole[f]), math.sqrt(abs(whole[f] * above))


@inlined
def _put(out: Array, first: int, group: int, a: Any, b: Any, c: Any, d: Any) -> None:
    """Store four rows of a group of eight lanes, each on top of the lane before the group."""
    f, one, last = np.uint64(first), np.uint64(1), np.uint64((8 * group - 1) % LANES)
    sums = eights(out)[:, group]
    sums[f], f = a + out[f, last], f + one
    sums[f], f = b + out[f, last], f + one
    sums[f], f = c + out[f, last], f + one
    sums[f] = d + out[f, last]


@helper
def gather(
    data: SweepData,
    frame: TileFrame,
    series: Array,
    work: Work,
    table: Array,
    cuts: Array,
    row: int,
    out: Array,
) -> None:
    """Fill `out` with the prefix sums at one row of increasing `cuts`.

    If `row` is not negative, the last lane of `out` holds the sums at it, from the batch before.
    """
    block, terms, masks, flat = work
    slots, first, end = len(out), int(cuts[0, 0]), int(cuts[0, LANES - 1])
    if row < 0 or first < row or end - row > BLOCKS * LANES:
        k, head = (first - frame.start) // STRIDE, table[len(table) - 2]
        _add_up(data, frame, series, work, frame.start + k * STRIDE, first, head)
        for f in range(slots):
            out[f, LANES - 1] = table[k, f] + head[f]
        row = first
    for b in range((end - row + LANES - 1) // LANES):
        _powers(
            data,
            frame,
            series,
            row + b * LANES,
            end,
            block,
            lanes(terms)[:, b],
            eights(masks)[:0, 0],
        )
    low, apart = 0, np.uint64(BLOCKS * LANES)
    for group in range(LANES // 8):
        # Eight lanes add the rows since the last eight, each up to its own cut.
        cut, high = eights(cuts)[0, group] - float(row), int(cuts[0, 8 * group + 7]) - row
        below = eights(masks)[:, 0]
        for i in range(np.uint64(high - low)):
            below[i] = cut > float(low + i)
        for f in range(0, slots, 8):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = cut * 0.0
            for i in range(np.uint64(high - low)):
                j, on = np.uint64(f) * apart + np.uint64(low) + i, below[i]
                s0, j = s0 + on * flat[j], j + apart
                s1, j = s1 + on * flat[j], j + apart
                s2, j = s2 + on * flat[j], j + apart
                s3, j = s3 + on * flat[j], j + apart
                s4, j = s4 + on * flat[j], j + apart
                s5, j = s5 + on * flat[j], j + apart
                s6, j = s6 + on * flat[j], j + apart
                s7 = s7 + on * flat[j]
            _put(out, f, group, s0, s1, s2, s3)
            _put(out, f + 4, group, s4, s5, s6, s7)
        low = high


@inlined
def _polynomial(
    coefficients: Any, series: Array, nodes: Array, frame: TileFrame, x: Any, zero: Any
) -> Any:
    """Return the sum of every series' terms at `x`, times their coefficients, by Horner's rule."""
    t, value = (x - frame.centre) * (1 / frame.scale), zero
    for s in range(len(series) - 1, -1, -1):
        part, f = zero, np.uint64(series[s, 5])
        for _ in range((series[s, 5] - series[s, 4]) // 2):
            f -= np.uint64(2)
            part = (part * t + coefficients[f + np.uint64(1)]) * t + coefficients[f]
        value = value * ((x - nodes[s]) * (1 / frame.scale)) + part if s < len(nodes) else part
    return value


@helper
def _spread(
    data: SweepData,
    frame: TileFrame,
    series: Array,
    coefficients: Array,
    start: int,
    stop: int,
    work: Work,
    back: Array,
) -> None:
    """Add one polynomial to ``back[start:stop]``, which lies within a block."""
    near = take(data.x, start, frame.stop, frame.centre, work.block)
    value = _polynomial(coefficients, series, data.nodes, frame, near, near * 0.0)
    if data.gaussian:
        t = (near - frame.centre) * (1 / frame.scale)
        value = value * np.exp(t * t * -0.5)
    lanes(work.block)[0], part = value, back[start:stop]
    for i in range(len(part)):
        part[i] += work.block[0, i]


@helper
def scatter(
    data: SweepData,
    frame: TileFrame,
    series: Array,
    work: Work,
    table: Array,
    cuts: Array,
    polynomials: Array,
    back: Array,
) -> None:
    """Do the transpose of `gather`: hand each lane's polynomial to the rows below its cut."""
    shared, low = work.flat, int(cuts[0, 0])
    b = (low - frame.start) // LANES
    for f in range(table.shape[1]):
        # The last lane of each eight reaches all its rows, and so carries the later eights.
        later = 0.0
        for group in range(LANES // 8 - 1, -1, -1):
            own = total(eights(polynomials)[f, group])
            polynomials[f, 8 * group + 7] += later
            later += own
        shared[f] = later
        table[b, f] += later
    _spread(data, frame, series, shared, frame.start + b * LANES, low, work, back)
    for group in range(LANES // 8):
        cut, terms, high = (
            eights(cuts)[0, group],
            eights(polynomials)[:, group],
            int(cuts[0, 8 * group + 7]),
        )
        for i in range(np.uint64(low), np.uint64(high)):
            value = _polynomial(terms, series, data.nodes, frame, data.x[i], cut * 0.0)
            back[i] += total(value * (cut > float(i)))
        low = high


@helper
def flush(
    data: SweepData, frame: TileFrame, series: Array, work: Work, table: Array, back: Array
) -> None:
    """Hand what `scatter` left in the table to the whole blocks below, and clear it."""
    for b in range((frame.stop - frame.start) // LANES, -1, -1):
        start = frame.start + b * LANES
        if b:
            _spread(data, frame, series, table[b], start - LANES, start, work, back)
        for f in range(table.shape[1]):
            table[max(b - 1, 0), f] += table[b, f]
            table[b, f] = 0.0
