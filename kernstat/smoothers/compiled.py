"""The compiled sweep: all local fits from running sums, in linear time.

Points are cut into tiles. In a tile, the kernel of each point is a polynomial in
t = (x - centre) / scale (for the Gaussian, a Taylor series times exp(-t²/2)), so Z'WZ, Z'Wy and
Z'W²Z are combinations of window sums of powers of t, and those are differences of prefix sums.
The algebra runs on LANES points at once, in loops that vectorise. `sweep.Layout` says which sums
are kept.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba.core import event

from kernstat.arrays import Array
from kernstat.progress import is_watched
from kernstat.smoothers import windows

LANES = 64
# Rounding errors may be amplified this much before a point is handed back as NaN.
TOLERANCE = 4e6

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_FAST = {"reassoc", "contract", "arcp", "nsz"}
# The helpers allocate nothing, and run much faster without reference counts.
_exact = numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False)
_helper = numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False, fastmath=_FAST)


@_helper
def _add_product(out: Array, a: Array, b: Array) -> None:
    for i in range(LANES):
        out[i] += a[i] * b[i]


@_helper
def _subtract_product(out: Array, a: Array, b: Array) -> None:
    for i in range(LANES):
        out[i] -= a[i] * b[i]


@_helper
def _clear(rows: Array, count: int) -> None:
    for row in range(count):
        for i in range(rows.shape[1]):
            rows[row, i] = 0.0


@_helper
def _load(data: tuple, frame: tuple, start: int, block: Array) -> int:
    """Fill `block` with t, the Gaussian factor, a scratch row and the basis; count the rows."""
    x, _, nodes, gaussian = data
    _, stop, centre, scale = frame
    count = min(stop - start, LANES)
    near = x[start : start + count]
    _clear(block, len(block))
    for i in range(count):
        block[0, i] = (near[i] - centre) / scale
        block[1, i] = block[3, i] = 1.0
    if gaussian:
        for i in range(count):
            block[1, i] = math.exp(-0.5 * block[0, i] * block[0, i])
    for j in range(len(nodes)):
        for i in range(count):
            block[4 + j, i] = block[3 + j, i] * ((near[i] - nodes[j]) / scale)
    return count


@_helper
def _begin(columns: Array, series: Array, start: int, count: int, block: Array) -> None:
    """Put the first term of a series in the scratch row."""
    column = columns[series[0], start : start + count]
    left, right, term = block[3 + series[1]], block[3 + series[2]], block[2]
    for i in range(count):
        term[i] = column[i] * left[i] * right[i] * block[1, i]
    if series[3] == 2:
        for i in range(LANES):
            term[i] *= block[1, i]


@_exact
def _accumulate(table: Array, blocks: int) -> None:
    """Turn block totals into prefix sums, by Kahan's compensated summation."""
    carry = table[blocks + 1]
    for f in range(table.shape[1]):
        table[0, f] = carry[f] = 0.0
    for b in range(blocks):
        for f in range(table.shape[1]):
            term = table[b + 1, f] - carry[f]
            table[b + 1, f] = table[b, f] + term
            carry[f] = (table[b + 1, f] - table[b, f]) - term


@_helper
def _tabulate(data: tuple, frame: tuple, layout: Array, block: Array, table: Array) -> None:
    """Tabulate the prefix sums at every LANES-th row, then bound the sums of absolute values."""
    blocks = (frame[1] - frame[0]) // LANES + 1
    t, term = block[0], block[2]
    for b in range(blocks):
        start = frame[0] + b * LANES
        count = _load(data, frame, start, block)
        for s in range(len(layout)):
            _begin(data[1], layout[s], start, count, block)
            for f in range(layout[s, 4], layout[s, 5], 2):
                even = odd = 0.0
                for i in range(LANES):
                    even += term[i]
                    odd += term[i] * t[i]
                    term[i] *= t[i] * t[i]
                table[b + 1, f], table[b + 1, f + 1] = even, odd
    _accumulate(table, blocks)
    total, bound = table[blocks], table[len(table) - 1]
    for s in range(len(layout)):
        for f in range(layout[s, 4], layout[s, 5], 2):
            bound[f] = abs(total[f])
            above = total[f + 2] if f + 2 < layout[s, 5] else total[f]
            bound[f + 1] = math.sqrt(abs(total[f] * above))


@_helper
def _run(cuts: Array, first: int, lanes: int, origin: int, within: Array) -> tuple[int, int, int]:
    """Return the block of cut `first`, the end of the run of cuts in it, and their depth."""
    b, last, depth = (cuts[first] - origin) // LANES, first, 0
    while last < lanes and 0 <= cuts[last] - origin - b * LANES < LANES:
        within[last] = cuts[last] - origin - b * LANES
        depth = max(depth, cuts[last] - origin - b * LANES)
        last += 1
    return b, last, depth


@_helper
def _gather(
    data: tuple, frame: tuple, layout: Array, work: tuple, table: Array, cuts: Array, out: Array
) -> None:
    """Fill `out` with the prefix sums at each lane's cut."""
    block, prefix, within = work
    t, term = block[0], block[2]
    first = np.intp(0)
    while first < len(cuts):
        b, last, depth = _run(cuts, first, len(cuts), frame[0], within)
        start = frame[0] + b * LANES
        count = _load(data, frame, start, block)
        for s in range(len(layout)):
            _begin(data[1], layout[s], start, count, block)
            for f in range(layout[s, 4], layout[s, 5], 4):
                s0, s1, s2, s3 = table[b, f], table[b, f + 1], table[b, f + 2], table[b, f + 3]
                for i in range(depth + 1):
                    prefix[0, i], prefix[1, i], prefix[2, i], prefix[3, i] = s0, s1, s2, s3
                    square = t[i] * t[i]
                    value, higher = term[i], term[i] * square
                    s0, s1, s2, s3 = s0 + value, s1 + value * t[i], s2 + higher, s3 + higher * t[i]
                    term[i] = higher * square
                o0, o1, o2, o3 = out[f], out[f + 1], out[f + 2], out[f + 3]
                for lane in range(np.uint64(first), np.uint64(last)):
                    k = within[lane]
                    o0[lane], o1[lane] = prefix[0, k], prefix[1, k]
                    o2[lane], o3[lane] = prefix[2, k], prefix[3, k]
        first = last


@_helper
def _convolve(a: Array, a_terms: int, b: Array, b_terms: int, out: Array) -> None:
    _clear(out, a_terms + b_terms - 1)
    for j in range(a_terms):
        for k in range(b_terms):
            _add_product(out[j + k], a[j], b[k])


@_helper
def _expand(shape: tuple, slope: Array, shift: Array, kernel: Array) -> None:
    """Put the coefficients of K(slope * t + shift) in ``kernel[1]`` and of K² in ``kernel[2]``."""
    inner, outer, terms, powers = shape[:4]
    if inner == 0:
        for power in range(1, powers + 1):
            c = kernel[power]
            for i in range(LANES):
                c[0, i] = math.exp(-0.5 * power * shift[i] * shift[i])
                c[1, i] = -power * slope[i] * shift[i] * c[0, i]
            for k in range(2, terms[power]):
                for i in range(LANES):
                    bend = (slope[i] * slope[i] - 1.0) * c[k - 2, i]
                    c[k, i] = -power / k * (slope[i] * shift[i] * c[k - 1, i] + bend)
        return
    base = kernel[0]
    _clear(base, inner + 1)
    for i in range(LANES):
        base[0, i] = -1.0
    for j in range(inner):
        for k in range(j + 1, -1, -1):
            for i in range(LANES):
                base[k, i] *= shift[i]
            if k:
                _add_product(base[k], base[k - 1], slope)
    # The powers alternate between two slots, so that the last lands in kernel[1].
    for i in range(LANES):
        base[0, i] += 1.0
        kernel[1 + outer % 2, 0, i] = 1.0
    for j in range(outer):
        source = (outer - j) % 2
        _convolve(kernel[1 + source], j * inner + 1, base, inner + 1, kernel[2 - source])
    if powers == 2:
        _convolve(kernel[1], terms[1], kernel[1], terms[1], kernel[2])


@_helper
def _contract(
    shape: tuple, plan: Array, kernel: Array, sums: Array, bound: Array, lanes: int, out: tuple
) -> None:
    """Add one side's share to each moment, and to the size of what cancels in it."""
    moments, gross = out
    for m in range(len(plan)):
        f, c, terms = plan[m, 0], kernel[plan[m, 1]], shape[2][plan[m, 1]]
        for k in range(terms):
            _add_product(moments[m], c[k], sums[f + k])
            size = max(abs(c[k, 0]), abs(c[k, lanes // 2]), abs(c[k, lanes - 1])) * bound[f + k]
            # What a Taylor series leaves out is an error in full, not only in its last digit.
            gross[m] += size * (1e15 if shape[0] == 0 and k >= terms - 2 else 1.0)


@_helper
def _functional(at: Array, nodes: Array, frame: tuple, taylor: Array, out: Array) -> None:
    """Fill `out` with the derivative of each basis polynomial at the points."""
    order = len(taylor) - 1
    _clear(taylor, order + 1)
    factor = 1.0
    for d in range(order):
        factor *= (d + 1) / frame[3]
    for i in range(LANES):
        taylor[0, i] = factor
    for j in range(len(out)):
        node = nodes[j] if j < len(nodes) else frame[2]
        for i in range(LANES):
            out[j, i] = taylor[order, i]
        for d in range(order, -1, -1):
            for i in range(LANES):
                below = taylor[d - 1, i] if d else 0.0
                taylor[d, i] = taylor[d, i] * ((at[i] - node) / frame[3]) + below


@_helper
def _solve(moments: Array, pair: Array, target: Array, factor: Array, row: Array) -> None:
    """Solve Z'WZ row = target by LDL'. The diagonal of `factor` ends as 1/D."""
    size = len(pair)
    for j in range(size):
        for k in range(j + 1):
            for i in range(LANES):
                factor[k, j, i] = moments[pair[j, k], i]
            for m in range(k):
                _subtract_product(factor[k, j], factor[m, j], factor[k, m])
            for i in range(LANES):
                factor[j, k, i] = (
                    1.0 / factor[k, j, i] if k == j else factor[k, j, i] * factor[k, k, i]
                )
        for i in range(LANES):
            row[j, i] = target[j, i]
        for k in range(j):
            _subtract_product(row[j], factor[j, k], row[k])
    for j in range(size - 1, -1, -1):
        for i in range(LANES):
            row[j, i] *= factor[j, j, i]
        for k in range(j + 1, size):
            _subtract_product(row[j], factor[k, j], row[k])


@_helper
def _combine(
    sums: tuple, pair: Array, responses: int, solved: tuple, scratch: Array, out: Array
) -> None:
    """Fill `out` with the leverage, the values and the variances; NaN marks lost digits."""
    moments, gross = sums
    target, factor, row = solved
    size, products = len(pair), pair[-1, -1] + 1
    loss, spread, partial = scratch[0], scratch[1], scratch[2]
    _clear(out, len(out))
    _clear(scratch, 1)
    for j in range(size):
        _add_product(out[0], row[j], target[j])
        for r in range(responses):
            _add_product(out[1 + r], row[j], moments[products + r * size + j])
        for i in range(LANES):
            loss[i] += gross[pair[j, j]] * abs(factor[j, j, i])
    # Round 0 checks the leverage, and the others compute and check a variance.
    for v in range(len(out) - responses):
        first = v * products + responses * size if v else 0
        result = out[responses + v if v else 0]
        _clear(scratch[1:], 1)
        for j in range(size):
            root = math.sqrt(gross[first + pair[j, j]])
            for i in range(LANES):
                spread[i] += abs(row[j, i]) * root
                partial[i] = 0.0
            for k in range(size if v else 0):
                _add_product(partial, row[k], moments[first + pair[j, k]])
            _add_product(result, row[j], partial)
        for i in range(LANES):
            loss[i] += spread[i] * spread[i] / (abs(result[i]) + 1e-300)
    for i in range(LANES):
        if not loss[i] < TOLERANCE:
            out[0, i] = np.nan


@_helper
def _tile(at: Array, h: Array, first: int, width: float, ratio: float) -> tuple[int, float]:
    """Return the end of the tile that starts at `first`, and its typical bandwidth."""
    last, low, high = first + 1, h[first], h[first]
    while last < len(at):
        least, most = min(low, h[last]), max(high, h[last])
        if at[last] - at[first] > width * least or most > ratio * least:
            break
        last, low, high = last + 1, least, most
    return last, (low + high) / 2


@_helper
def _extent(cuts: Array) -> tuple[int, int]:
    low = high = cuts[0]
    for i in range(len(cuts)):
        low, high = min(low, cuts[i]), max(high, cuts[i])
    return low, high


@_helper
def _frame(data: tuple, at: Array, edges: tuple, scale: float, side: int) -> tuple:
    """Return the rows that a side of a tile covers, and the centre and scale of its t."""
    x, _, nodes, gaussian = data
    (start, inner_lo), (inner_hi, stop) = _extent(edges[0]), _extent(edges[2])
    if gaussian:
        return start, stop, (at[0] + at[-1]) / 2, scale
    if len(nodes) == 0:
        # Between the rows' median and the points lies the centre of the weights.
        median = x[min((start + stop) // 2, len(x) - 1)]
        return start, stop, median + 0.25 * ((at[0] + at[-1]) / 2 - median), scale
    # About its edge, the kernel keeps its digits on a clump that it barely reaches.
    if side == 0:
        return start, edges[1][-1], x[min(inner_lo, len(x) - 1)], scale
    return edges[1][0], stop, x[max(inner_hi - 1, 0)], scale


@_helper
def _place(at: Array, h: Array, frame: tuple, sign: float, lanes: Array) -> None:
    """Fill `lanes` with the points, and the slope and shift that turn t into |u|."""
    for i in range(LANES):
        j = min(i, len(at) - 1)
        lanes[0, i] = at[j]
        lanes[1, i] = sign * frame[3] / h[j]
        lanes[2, i] = sign * (frame[2] - at[j]) / h[j]


@_helper
def _spread(
    data: tuple, frame: tuple, layout: Array, b: int, block: Array, terms: Array, back: Array
) -> None:
    """Add to block `b` of `back` the polynomials whose coefficients on each row are `terms`."""
    start = frame[0] + b * LANES
    count = _load(data, frame, start, block)
    part = back[start : start + count]
    for s in range(len(layout)):
        for f in range(layout[s, 5] - 1, layout[s, 4], -1):
            _add_product(terms[f - 1], terms[f], block[0])
        for i in range(count):
            part[i] += terms[layout[s, 4], i] * block[3 + layout[s, 1], i] * block[1, i]


@_helper
def _scatter(
    data: tuple, frame: tuple, layout: Array, work: tuple, cuts: Array, sign: float, into: tuple
) -> None:
    """Do the transpose of `_gather`: hand each lane's polynomial to the rows below its cut."""
    block, terms, within = work
    polynomials, table, back = into
    first = np.intp(0)
    while first < len(cuts):
        b, last, _ = _run(cuts, first, len(cuts), frame[0], within)
        _clear(terms, table.shape[1])
        for f in range(0, table.shape[1], 2):
            even, odd = terms[f], terms[f + 1]
            for lane in range(np.uint64(first), np.uint64(last)):
                even[within[lane]] += polynomials[f, lane]
                odd[within[lane]] += polynomials[f + 1, lane]
            s0 = s1 = 0.0
            for i in range(LANES - 1, -1, -1):
                s0, even[i] = s0 + sign * even[i], s0
                s1, odd[i] = s1 + sign * odd[i], s1
            table[b, f] += s0
            table[b, f + 1] += s1
        _spread(data, frame, layout, b, block, terms, back)
        first = last


@_helper
def _flush(
    data: tuple, frame: tuple, layout: Array, work: tuple, table: Array, back: Array
) -> None:
    """Hand what `_scatter` left in the table to the whole blocks below."""
    for b in range((frame[1] - frame[0]) // LANES, 0, -1):
        for f in range(table.shape[1]):
            table[b - 1, f] += table[b, f]
            for i in range(LANES):
                work[1][f, i] = table[b, f]
        _spread(data, frame, layout, b - 1, work[0], work[1], back)


def _sweep(
    data: tuple, at: Array, h: Array, edges: tuple, shape: tuple, layout: tuple, space: tuple,
    out: Array, u: Array, back: Array,
) -> None:  # fmt: skip
    """Fill `out` at every point, and if `u` is given add the transposed product to `back`."""
    series, plan, pair, responses, back_series, back_plan = layout
    block, prefix, sums, kernels, lanes, moments, target, factor, row, taylor = space[:10]
    scratch, result, gross, within, whole, tables, back_tables = space[10:]
    work = (block, prefix, within)
    gaussian = data[3]
    separate = len(data[2]) > 0 and not gaussian
    sides = 2 if separate or shape[0] % 2 else 1
    first = np.intp(0)
    while first < len(at):
        last, scale = _tile(at, h, first, shape[4], shape[5])
        tile = (edges[0][first:last], edges[1][first:last], edges[2][first:last])
        left = _frame(data, at[first:last], tile, scale, np.intp(0))
        frames = (left, _frame(data, at[first:last], tile, scale, np.intp(1)) if separate else left)
        for side in range(1 + separate):
            _tabulate(data, frames[side], series, block, tables[side])
            _clear(back_tables[side], (frames[side][1] - frames[side][0]) // LANES + 1)
        for i in range(LANES):
            whole[0, i], whole[1, i] = left[0], left[1]
        for start in range(first, last, LANES):
            stop = min(start + LANES, last)
            count = stop - start
            lo = whole[0, :count] if gaussian else edges[0][start:stop]
            hi = whole[1, :count] if gaussian else edges[2][start:stop]
            cuts = (lo, edges[1][start:stop] if sides == 2 else hi, hi)
            _clear(moments, len(moments))
            _clear(gross, len(gross))
            for side in range(sides):
                frame, table = frames[side], tables[side * separate]
                below, above = sums[side], sums[1 - side]
                for end in range(0 if separate or side == 0 else 1, 2):
                    _gather(data, frame, series, work, table, cuts[side + end], sums[end ^ side])
                for f in range(table.shape[1]):
                    for i in range(LANES):
                        below[f, i] = above[f, i] - below[f, i]
                _place(at[start:stop], h[start:stop], frame, 2.0 * side - 1.0, lanes)
                _expand(shape, lanes[1], lanes[2], kernels[side])
                _contract(shape, plan, kernels[side], below, table[-1], count, (moments, gross[0]))
            for j in range(len(pair)):
                gross[0, pair[j, j]] += shape[6] * 10.0**j
            _functional(lanes[0], data[2], left, taylor, target)
            _solve(moments, pair, target, factor, row)
            _combine((moments, gross[0]), pair, responses, (target, factor, row), scratch, result)
            for r in range(len(out)):
                part = out[r, start:stop]
                for i in range(count):
                    part[i] = result[r, i]
            if len(u) == 0:
                continue
            for j in range(len(row)):
                for i in range(count):
                    row[j, i] = 0.0 if math.isnan(result[0, i]) else row[j, i] * u[start + i]
            for side in range(sides):
                _clear(sums[0], back_tables.shape[2])
                for j in range(len(row)):
                    for k in range(shape[2][1]):
                        _add_product(sums[0, back_plan[j, 0] + k], row[j], kernels[side, 1, k])
                into = (sums[0], back_tables[side * separate], back)
                for end in range(2):
                    sign = 2.0 * end - 1.0
                    _scatter(data, frames[side], back_series, work, cuts[side + end], sign, into)
        for side in range(1 + separate if len(u) else 0):
            _flush(data, frames[side], back_series, work, back_tables[side], back)
        first = last


def _entry(function: Callable) -> Any:
    compiled = numba.njit(**_OPTIONS, _nrt=False)(function)
    # With nowhere to write, as in a read-only install, each process compiles for itself.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


sweep = _entry(_sweep)
nearest_radius = _entry(windows.nearest_radius)
enclose = _entry(windows.enclose)


class _Notice(event.Listener):
    """Tells whoever is watching why the first large fit pauses."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"] is sweep and is_watched():
            print("kernstat: compiling for large data, once; a few seconds...", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
