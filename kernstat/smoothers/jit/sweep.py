"""The compiled sweep: it finds the windows, and walks through tiles in batches of LANES points."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.jit.compiler import entry, helper, merged, slow_entry, solve
from kernstat.smoothers.jit.simd import LANES, lanes, where
from kernstat.smoothers.jit.sums import flush, gather, scatter, tabulate, take
from kernstat.smoothers.line import sweep as algebra
from kernstat.smoothers.line.sweep import (
    BLOCKS,
    SumPlan,
    SweepData,
    SweepKernel,
    SweepSpace,
    Tile,
    TileFrame,
)
from kernstat.smoothers.line.windows import Windows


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
        while lo + 3 < n and point - x[lo + 3] >= reach:
            lo += 4
        while hi + 3 < n and x[hi + 3] - point < reach:
            hi += 4
        left, right = lo, hi
        for step in range(3):
            lo += left + step < n and point - x[left + step] >= reach
            hi += right + step < n and x[right + step] - point < reach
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
