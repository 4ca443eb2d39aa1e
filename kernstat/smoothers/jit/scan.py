"""The compiled scan: find the leaves that each window reaches, and weigh, solve and apply it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.cholesky import SUPPORT_WEIGHT, TOLERANCE
from kernstat.smoothers.jit.compiler import entry, helper, inlined, merged, slow_entry, solve
from kernstat.smoothers.jit.simd import (
    LANES,
    eights,
    folded,
    greatest,
    lanes,
    least,
    lowest_bit,
    mask,
    splat,
    total,
    where,
)
from kernstat.smoothers.kernels import shape_of_square
from kernstat.smoothers.surface.scan import Monomials, ScanData, ScanKernel, ScanSpace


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


@helper
def _select(buffer: Array, rank: int, cut: float, slope: float) -> tuple[float, int]:
    """Return the `rank`-th least square, and if it is 0 the number of such.

    The count of squares rises by about `slope` for each unit near the first guess, `cut`.
    """
    low, high, below, upto, step = 0.0, np.inf, 0, 0, 0
    while True:
        count, inner, outer = _split(lanes(buffer), cut)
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


@entry
def nearest(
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


# A discrete predictor often leaves a window too few values for its higher powers, which are
# then dropped.
LEAST_PIVOT = 1e-13

_shape = inlined(shape_of_square)


@inlined
def _offsets(data: ScanData, leaf: int, point: Array, space: ScanSpace) -> Any:
    """Keep a leaf's offsets from the point, in radii, and return those along the first axis."""
    offsets = lanes(space.offsets)
    for axis in range(len(point)):
        offsets[axis] = (lanes(data.x)[axis, leaf] - point[axis]) * space.metric[0, axis]
    return offsets[0]


@inlined
def _pooling(shape: ScanKernel, codes: Array, leaf: int, levels: Array) -> Any:
    """Return the product of the Li-Racine kernels."""
    logs = splat(0.0)
    for j in range(len(levels)):
        apart = np.minimum(abs(codes[j, leaf] - levels[j]), shape.most_apart[j])
        logs += apart * shape.log_lambdas[j]
    return np.exp(logs)


@merged
def find_window(
    data: ScanData, shape: ScanKernel, place: Array, radius: float, space: ScanSpace
) -> tuple[int, float]:
    """List a window's leaves and keep their weights; count the leaves, and the supporting rows.

    Short loops, one after another, let the processor overlap the leaves.
    """
    point, levels = place[: len(data.x)], place[len(data.x) :]
    for axis in range(len(point)):
        space.metric[0, axis] = shape.per_unit[axis] / radius
        space.metric[1, axis] = space.metric[0, axis] * shape.measured[axis]
    shell = (0.0, shape.reach**2, shape.radial)
    count, _ = visit(data.levels, place, space.metric[1], shell, space.leaves)
    x, codes, masses = lanes(data.x), lanes(data.codes), lanes(data.columns)[0]
    weights, leaves, metric = lanes(space.weights), space.leaves, space.metric[1]
    step = len(point) if shape.radial else 1
    for first in range(0, len(point), step):
        for i in range(np.uint64(count)):
            square = splat(0.0)
            for axis in range(np.uint64(first), np.uint64(first + step)):
                offset = (x[axis, leaves[i]] - point[axis]) * metric[axis]
                square += offset * offset
            weight = _shape(square * shape.edge, shape.inner, shape.outer)
            weights[i] = weight * weights[i] if first else weight
    for i in range(np.uint64(count if len(levels) else 0)):
        weights[i] *= _pooling(shape, codes, leaves[i], levels)
    supporting, kept = splat(0.0), np.uint64(0)
    for i in range(np.uint64(count)):
        leaf, weight = leaves[i], weights[i]
        supporting += where(masses[leaf], weight > SUPPORT_WEIGHT, 0.0)
        # A window often meets a leaf's box, and none of its rows.
        leaves[kept], weights[kept] = leaf, weight * masses[leaf]
        kept += np.uint64(mask(weight) != 0)
    return int(np.int64(kept)), total(supporting)


@helper
def add_up(
    data: ScanData,
    runs: Array,
    weights: Array,
    point: Array,
    count: int,
    space: ScanSpace,
    out: Array,
) -> None:
    """Fill `out` with the weighted sum of each monomial over a window."""
    offsets, heads, sums = lanes(space.offsets), lanes(space.runs), eights(space.sums)[:, 0]
    for slot in range(len(out)):
        sums[slot] = 0.0
    for i in range(np.uint64(count)):
        term, first = lanes(weights)[i], _offsets(data, space.leaves[i], point, space)
        for r in range(len(runs)):
            term = heads[r] = heads[runs[r, 0]] * offsets[runs[r, 1]] if r else term
            for slot in range(runs[r, 2], runs[r, 3]):
                sums[slot] += folded(term)
                term *= first
    for slot in range(len(out)):
        out[slot] = total(sums[slot])


@inlined
def polynomial(
    data: ScanData, runs: Array, coefficients: Array, point: Array, leaf: int, space: ScanSpace
) -> Any:
    """Return a polynomial on a leaf, by Horner's rule within each run."""
    offsets, heads = lanes(space.offsets), lanes(space.runs)
    value, head, first = splat(0.0), splat(1.0), _offsets(data, leaf, point, space)
    for r in range(len(runs)):
        head = heads[r] = heads[runs[r, 0]] * offsets[runs[r, 1]] if r else head
        slot = runs[r, 3] - np.uint64(1)
        part = splat(coefficients[slot])
        while slot > runs[r, 2]:
            slot -= np.uint64(1)
            part = part * first + coefficients[slot]
        value += head * part
    return value


@merged
def leverage_of(layout: Monomials, shape: ScanKernel, target: Array, space: ScanSpace) -> float:
    """Solve Z'WZ row = target, and return target'row.

    That is NaN if too many digits were lost, and infinite if the rows do not identify the estimate.
    """
    moments, pair, row, tail = space.moments, layout.pair, space.row, shape.tail
    solve(moments, pair, (shape.ridges, moments[0]), target, space.factor, row, LEAST_PIVOT)
    leverage = spread = loss = unmet = 0.0
    for j in range(len(pair)):
        gross = moments[pair[j, j]] + tail[j]
        leverage += row[j] * target[j]
        spread += row[j] * row[j] * gross
        loss += gross * abs(space.factor[j, j])
        if space.factor[j, j] == 0:
            excess = target[j]
            for k in range(len(pair)):
                excess -= moments[pair[j, k]] * row[k]
            unmet = max(unmet, excess * excess / (moments[pair[j, j]] + 1e-280))
    if not loss + spread / (abs(leverage) + 1e-300) < TOLERANCE:
        return np.nan
    if unmet > 1e-20 * leverage:
        return np.inf if unmet > 1e-8 * leverage and tail[0] == 0 else np.nan
    return leverage


@merged
def _apply(
    data: ScanData, runs: Array, point: Array, count: int, space: ScanSpace, u: Array, back: Array
) -> None:
    """Leave l'y and Σ l²v in the sums, and add l times each of `u` to a row of `back`."""
    columns, sums = lanes(data.columns), eights(space.sums)[:, 0]
    for c in range(len(columns)):
        sums[c] = 0.0
    for i in range(np.uint64(count)):
        leaf = space.leaves[i]
        l = lanes(space.weights)[i] * polynomial(data, runs, space.row, point, leaf, space)
        for c in range(1, len(columns)):
            sums[c] += folded((l if c <= data.responses else l * l) * columns[c, leaf])
        for k in range(len(u)):
            lanes(back)[k, leaf] += l * u[k]


@slow_entry
def scan(
    data: ScanData,
    shape: ScanKernel,
    layout: Monomials,
    target: Array,
    windows: tuple,
    space: ScanSpace,
    out: Array,
    u: Array,
    back: Array,
) -> None:
    """Fill a row of `out` for each point: its supporting rows, its leverage, l'y and Σ l²v.

    `windows` is the points with their levels, their radii, and the supporting rows that each needs.
    """
    points, radii, needed = windows
    for j in range(len(points)):
        point = points[j, : len(data.x)]
        count, out[j, 0] = find_window(data, shape, points[j], radii[j], space)
        if out[j, 0] < needed:
            continue
        add_up(data, layout.products, space.weights, point, count, space, space.moments)
        out[j, 1] = leverage_of(layout, shape, target, space)
        if np.isfinite(out[j, 1]) and len(data.columns) + len(back) > 1:
            _apply(data, layout.basis, point, count, space, u[j], back)
            for c in range(1, len(data.columns)):
                out[j, 1 + c] = total(eights(space.sums)[c, 0])
