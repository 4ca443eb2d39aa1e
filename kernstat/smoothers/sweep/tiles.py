"""Walk through the points in tiles, and through each tile in batches of LANES."""

from __future__ import annotations

import numpy as np

from kernstat.arrays import Array
from kernstat.smoothers import windows
from kernstat.smoothers.jit import announce, entry, helper
from kernstat.smoothers.sweep.algebra import combine, contract, expand, functional, solve
from kernstat.smoothers.sweep.simd import LANES, kept, lanes
from kernstat.smoothers.sweep.sums import BLOCKS, flush, gather, scatter, tabulate, take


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
def _frames(data: tuple, at: Array, edges: tuple, first: int, last: int, scale: float) -> tuple:
    """Return, for each side of a tile, the rows that it covers and the centre and scale of t."""
    x, middle = data[0], (at[first] + at[last - 1]) / 2
    (start, inner_lo), (inner_hi, stop) = (
        _extent(edges[0][first:last]),
        _extent(edges[2][first:last]),
    )
    if not data[3] and len(data[2]):
        # About its edge, the kernel keeps its digits on a clump that it barely reaches.
        left = (start, edges[1][last - 1], x[min(inner_lo, len(x) - 1)], scale)
        return left, (edges[1][first], stop, x[max(inner_hi - 1, 0)], scale)
    # The centre of a compact kernel's weights lies between the rows' median and the points.
    median = middle if data[3] else x[min((start + stop) // 2, len(x) - 1)]
    both = (start, stop, median + 0.25 * (middle - median), scale)
    return both, both


@helper
def _batch(edges: tuple, start: int, stop: int, frame: tuple, gaussian: bool, cuts: Array) -> int:
    """Return the end of a batch whose cuts rise slowly, and put them in the rows of `cuts`."""
    stop = min(stop, start + LANES)
    if gaussian:
        lanes(cuts)[0], lanes(cuts)[2] = float(frame[0]), float(frame[1])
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


def _sweep(
    data: tuple, at: Array, h: Array, edges: tuple, shape: tuple, layout: tuple, space: tuple,
    out: Array, u: Array, back: Array,
) -> None:  # fmt: skip
    """Fill `out` at every point, and if `u` is given add the transposed product to `back`."""
    series, plan, pair, responses, back_series, back_plan = layout
    block, terms, prefixes, window, cuts, result, masks = space[:7]
    kernels, sums, taylor = lanes(space[7]), lanes(space[8]), lanes(space[9])
    target, factor, row = lanes(space[10]), lanes(space[11]), lanes(space[12])
    flat, reached, tables, back_tables = space[13:]
    work, gaussian, difference = (block, terms, flat, masks), data[3], lanes(window)
    separate = len(data[2]) > 0 and not gaussian
    sides = 2 if separate or shape[0] % 2 else 1
    first = np.intp(0)
    while first < len(at):
        last, scale = _tile(at, h, first, shape[4], shape[5])
        frames = _frames(data, at, edges, first, last, scale)
        for side in range(1 + separate):
            tabulate(data, frames[side], series, work, tables[side])
        start, batches = first, 0
        while start < last:
            stop = _batch(edges, start, last, frames[0], gaussian, cuts)
            points = take(at, start, stop, at[stop - 1], block)
            inverse = 1.0 / take(h, start, stop, h[stop - 1], block)
            for m in range(len(plan)):
                sums[0, m] = sums[1, m] = 0.0
            for side in range(sides):
                frame, table, slot = frames[side], tables[side * separate], side * (1 + separate)
                for end in range(0 if separate or side == 0 else 1, 2):
                    cut = cuts[side + end if sides == 2 else 2 * end :]
                    # Going back to the table now and then keeps rounding errors from adding up.
                    resume = reached[slot + end] if batches % 16 else -1
                    gather(data, frame, series, work, table, cut, resume, prefixes[slot + end])
                    reached[slot + end] = int(cut[0, LANES - 1])
                below, above = lanes(prefixes[slot]), lanes(prefixes[slot + 1])
                for f in range(len(below)):
                    difference[f] = above[f] - below[f]
                signed = inverse * (2.0 * side - 1.0)
                expand(shape, signed * scale, signed * (frame[2] - points), kernels[side])
                contract(shape, plan, kernels[side], difference, table[-1], sums)
            functional(points, data[2], frames[0], taylor, target)
            solve(sums[0], pair, target, factor, row)
            held = combine(sums, pair, responses, (target, factor, row), shape[6], lanes(result))
            lanes(result)[0] *= held / held
            for r in range(len(out)):
                part = out[r, start:stop]
                for i in range(len(part)):
                    part[i] = result[r, i]
            for slot in range(sides + 1 + separate if len(u) else 0):
                # At each cut, the side that ends there counts, less the side that starts there.
                ending, starting = (slot - 1, slot) if not separate else (slot // 2, slot // 2)
                share = take(u, start, stop, 0.0, block)
                closes = float(slot % 2 if separate else slot > 0)
                opens = float(1 - slot % 2 if separate else slot < sides)
                for f in range(back_tables.shape[2]):
                    difference[f] = 0.0
                for k in range(shape[2][1]):
                    c = (
                        kernels[max(ending, 0), 0, k] * closes
                        - kernels[min(starting, sides - 1), 0, k] * opens
                    )
                    for j in range(len(row)):
                        difference[back_plan[j, 0] + k] += kept(row[j] * share * c, held)
                side = starting * separate
                cut = cuts[(slot + separate) // (1 + separate) if sides == 2 else 2 * slot :]
                scatter(data, frames[side], back_series, work, back_tables[side], cut, window, back)
            start, batches = stop, batches + 1
        for side in range(1 + separate if len(u) else 0):
            flush(data, frames[side], back_series, work, back_tables[side], back)
        first = last


sweep = entry(_sweep)
nearest_radius = entry(windows.nearest_radius)
enclose = entry(windows.enclose)
announce(sweep)
