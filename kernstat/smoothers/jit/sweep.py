"""The compiled sweep: it finds the windows, and walks through tiles in batches of LANES points."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.jit.compiler import entry, helper, inlined, merged, slow_entry, solve
from kernstat.smoothers.jit.simd import LANES, eights, folded, lanes, load, total, where
from kernstat.smoothers.line import sweep as algebra
from kernstat.smoothers.line.sweep import (
    BLOCKS,
    STRIDE,
    SumPlan,
    SweepData,
    SweepKernel,
    SweepSpace,
    Tile,
    TileFrame,
    Work,
)
from kernstat.smoothers.line.windows import Windows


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


@entry
def nearest_radius(ranked: Array, at: Array, rank: int, radius: Array) -> None:
    """Fill `radius` with the distance from each sorted point to its `rank`-th nearest row."""
    last, first = len(ranked) - rank, 0
    for j in range(len(at)):
        point, stride = at[j], 4
        # Gallop, then halve. The last steps add comparisons, which spares mispredicted branches.
        while stride >= 4:
            probe = first + stride - 1
            if probe < last and point - ranked[probe] > ranked[probe + rank] - point:
                first, stride = probe + 1, stride * 2
            else:
                stride >>= 2 if stride > 8 else 1
        start = first
        for probe in range(start, start + 3):
            if probe < last:
                first += point - ranked[probe] > ranked[probe + rank] - point
        radius[j] = max(point - ranked[first], ranked[first + rank - 1] - point)


@entry
def enclose(x: Array, at: Array, radius: Array, slack: float, edges: Array) -> None:
    """Fill the rows of `edges` with lo, mid and hi, walking from the guess in its first column."""
    n = len(x)
    lo, mid, hi = edges[0, 0], edges[1, 0], edges[2, 0]
    for j in range(len(at)):
        point, reach = at[j], radius[j] * slack
        while mid < n and x[mid] < point:
            mid += 1
        while lo > 0 and point - x[lo - 1] < reach:
            lo -= 1
        while hi > 0 and x[hi - 1] - point >= reach:
            hi -= 1
        while lo < n and point - x[lo] >= reach:
            lo += 1
        while hi < n and x[hi] - point < reach:
            hi += 1
        edges[0, j], edges[1, j], edges[2, j] = min(lo, mid), mid, max(hi, mid)


expand, contract = helper(algebra.expand), helper(algebra.contract)
functional, combine = helper(algebra.functional), helper(algebra.combine)


@helper
def _tile(at: Array, h: Array, first: int, width: float, ratio: float) -> tuple[int, float]:
    """Return the end of the tile that starts at `first`, and its typical bandwidth."""
    last, low, high = first + 1, h[first], h[first]
    while last < len(at):
        least, most = min(low, h[last]), max(high, h[last])
        if at[last] - at[first] > width * least or most > ratio * least:
            break
        last, low, high = last + 1, least, most
    return last, (low + high) / 2


@helper
def _extent(cuts: Array) -> tuple[int, int]:
    low = high = cuts[0]
    for i in range(len(cuts)):
        low, high = min(low, cuts[i]), max(high, cuts[i])
    return low, high


@helper
def _frames(data: SweepData, at: Array, edges: tuple, first: int, last: int, scale: float) -> tuple:
    """Return, for each side of a tile, the rows that it covers and the centre and scale of t."""
    x, middle = data.x, (at[first] + at[last - 1]) / 2
    (start, inner_lo), (inner_hi, stop) = (
        _extent(edges[0][first:last]),
        _extent(edges[2][first:last]),
    )
    if not data.gaussian and len(data.nodes):
        # About its edge, the kernel keeps its digits on a clump that it barely reaches.
        left = TileFrame(start, edges[1][last - 1], x[min(inner_lo, len(x) - 1)], scale)
        return left, TileFrame(edges[1][first], stop, x[max(inner_hi - 1, 0)], scale)
    # The centre of a compact kernel's weights lies between the rows' median and the points.
    median = middle if data.gaussian else x[min((start + stop) // 2, len(x) - 1)]
    both = TileFrame(start, stop, median + 0.25 * (middle - median), scale)
    return both, both


@helper
def _batch(
    edges: tuple, start: int, stop: int, frame: TileFrame, gaussian: bool, cuts: Array
) -> int:
    """Return the end of a batch whose cuts rise slowly, and put them in the rows of `cuts`."""
    stop = min(stop, start + LANES)
    if gaussian:
        lanes(cuts)[0], lanes(cuts)[2] = float(frame.start), float(frame.stop)
        return stop
    for c in range(3):
        edge = edges[c][start:stop]
        count, limit = len(edge), edge[0] + (BLOCKS - 1) * LANES
        steady = edge[-1] <= limit
        for i in range(1, count):
            steady &= edge[i - 1] <= edge[i]
        if not steady:
            count = 1
            while edge[count - 1] <= edge[count] <= limit:
                count += 1
            stop = start + count
    for c in range(3):
        edge, row = edges[c][start:stop], cuts[c]
        lanes(cuts)[c] = float(edge[-1])
        for i in range(len(edge)):
            row[i] = edge[i]
    return stop


@merged
def _add_side(
    tile: Tile, side: int, resume: bool, points: Any, inverse: Any, space: SweepSpace
) -> None:
    """Add to the moments what the rows on one side of a batch's points give."""
    data, shape, layout, frames, sides, separate = tile
    work, prefixes, window, cuts, kernels, sums = space[:6]
    reached, table = space.reached, space.tables[side * separate]
    frame, slot = frames[side], side * (1 + separate)
    # Sides that share a frame share the sums at the cut between them.
    for end in range(0 if separate or side == 0 else 1, 2):
        cut = cuts[side + end if sides == 2 else 2 * end :]
        row = reached[slot + end] if resume else -1
        gather(data, frame, layout.series, work, table, cut, row, prefixes[slot + end])
        reached[slot + end] = int(cut[0, LANES - 1])
    below, above = lanes(prefixes[slot]), lanes(prefixes[slot + 1])
    for f in range(len(below)):
        lanes(window)[f] = above[f] - below[f]
    signed, kernel = inverse * (2.0 * side - 1.0), lanes(kernels)[side]
    expand(shape, signed * frame.scale, signed * (frame.centre - points), kernel)
    contract(shape, layout.plan, kernel, lanes(window), table[-1], lanes(sums))


@merged
def _hand_back(tile: Tile, share: Any, held: Any, space: SweepSpace, back: Array) -> None:
    """Add a batch's transposed product, for the lanes that `held` their digits."""
    data, shape, layout, frames, sides, separate = tile
    work, window, cuts, tables = space.work, space.window, space.cuts, space.back_tables
    polynomial, kernels, row = lanes(window), lanes(space.kernels), lanes(space.row)
    for slot in range(sides + 1 + separate):
        # At each cut, the side that ends there counts, less the side that starts there.
        ending, starting = (
            (slot // 2, slot // 2) if separate else (max(slot - 1, 0), min(slot, sides - 1))
        )
        ends, starts = (slot % 2 == 1, slot % 2 == 0) if separate else (slot > 0, slot < sides)
        for f in range(tables.shape[2]):
            polynomial[f] = 0.0
        for k in range(shape.terms[1]):
            c = kernels[ending, 0, k] * (1.0 * ends) - kernels[starting, 0, k] * (1.0 * starts)
            for j in range(len(row)):
                polynomial[layout.back_plan[j, 0] + k] += where(held, row[j] * share * c, 0.0)
        side, cut = starting * separate, (slot + separate) // (1 + separate) * (3 - sides)
        scatter(
            data, frames[side], layout.back_series, work, tables[side], cuts[cut:], window, back
        )


@merged
def _solve_batch(tile: Tile, points: Any, inverse: Any, resume: bool, space: SweepSpace) -> Any:
    """Leave a batch's estimates in the workspace, and return which lanes held their digits."""
    data, shape, (_, plan, pair, responses, _, _), frames, sides, _ = tile
    result, sums, taylor = lanes(space.result), lanes(space.sums), lanes(space.taylor)
    target, factor, row = lanes(space.target), lanes(space.factor), lanes(space.row)
    for m in range(len(plan)):
        sums[0, m] = sums[1, m] = 0.0
    for side in range(sides):
        _add_side(tile, side, resume, points, inverse, space)
    functional(points, data.nodes, frames[0], taylor, target)
    # The ridge is on the coefficient in units of each point's bandwidth, not the tile's.
    weight, stretch = sums[0, 0], 1.0 / (inverse * frames[0].scale)
    for _ in range(2 * len(pair) - 2):
        weight = weight * stretch
    solve(sums[0], pair, (shape.ridges, weight), target, factor, row, 0.0)
    held = combine(sums, pair, responses, (target, factor, row), shape.tail, result)
    result[0] *= held / held
    return held


@slow_entry
def sweep(
    data: SweepData,
    windows: Windows,
    shape: SweepKernel,
    layout: SumPlan,
    space: SweepSpace,
    out: Array,
    u: Array,
    back: Array,
) -> None:
    """Fill `out` at every point, and if `u` is given add the transposed product to `back`."""
    at, h, edges = windows.at, windows.h, (windows.lo, windows.mid, windows.hi)
    work, cuts, result = space.work, space.cuts, space.result
    tables, back_tables = space.tables, space.back_tables
    # In Newton's basis each side has its own frame. An even kernel otherwise needs no sides.
    separate = len(data.nodes) > 0 and not data.gaussian
    sides, first = 2 if separate or shape.inner % 2 else 1, np.intp(0)
    while first < len(at):
        last, scale = _tile(at, h, first, shape.width, shape.ratio)
        frames = _frames(data, at, edges, first, last, scale)
        tile, start, batches = Tile(data, shape, layout, frames, sides, separate), first, 0
        for side in range(1 + separate):
            tabulate(data, frames[side], layout.series, work, tables[side])
        while start < last:
            stop = _batch(edges, start, last, frames[0], data.gaussian, cuts)
            points = take(at, start, stop, at[stop - 1], work.block)
            inverse = 1.0 / take(h, start, stop, h[stop - 1], work.block)
            # Going back to the table now and then keeps rounding errors from adding up.
            held = _solve_batch(tile, points, inverse, batches % 16 > 0, space)
            for r in range(len(out)):
                part = out[r, start:stop]
                for i in range(len(part)):
                    part[i] = result[r, i]
            if len(u):
                _hand_back(tile, take(u, start, stop, 0.0, work.block), held, space, back)
            start, batches = stop, batches + 1
        for side in range(1 + separate if len(u) else 0):
            flush(data, frames[side], layout.back_series, work, back_tables[side], back)
        first = last
