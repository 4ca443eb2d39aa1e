"""Weigh, solve and apply each point's window."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.cholesky import SUPPORT_WEIGHT, TOLERANCE
from kernstat.smoothers.jit.cholesky import solve
from kernstat.smoothers.jit.compiler import announce, entry, helper, inlined, merged
from kernstat.smoothers.jit.simd import eights, folded, lanes, mask, splat, total, where
from kernstat.smoothers.kernels import shape_of_square
from kernstat.smoothers.surface.scan.layout import Data, Layout, Shape, Space
from kernstat.smoothers.surface.scan.search import visit

# A discrete predictor often leaves a window too few values for its higher powers, which are
# then dropped.
LEAST_PIVOT = 1e-13

_shape = inlined(shape_of_square)


@inlined
def _offsets(data: Data, leaf: int, point: Array, space: Space) -> Any:
    """Keep a leaf's offsets from the point, in radii, and return those along the first axis."""
    offsets = lanes(space.offsets)
    for axis in range(len(point)):
        offsets[axis] = (lanes(data.x)[axis, leaf] - point[axis]) * space.metric[0, axis]
    return offsets[0]


@inlined
def _pooling(shape: Shape, codes: Array, leaf: int, levels: Array) -> Any:
    """Return the product of the Li-Racine kernels."""
    logs = splat(0.0)
    for j in range(len(levels)):
        apart = np.minimum(abs(codes[j, leaf] - levels[j]), shape.most_apart[j])
        logs += apart * shape.log_lambdas[j]
    return np.exp(logs)


@merged
def find_window(
    data: Data, shape: Shape, place: Array, radius: float, space: Space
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
    data: Data, runs: Array, weights: Array, point: Array, count: int, space: Space, out: Array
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
    data: Data, runs: Array, coefficients: Array, point: Array, leaf: int, space: Space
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
def leverage_of(layout: Layout, shape: Shape, target: Array, space: Space) -> float:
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
    data: Data, runs: Array, point: Array, count: int, space: Space, u: Array, back: Array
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


def _scan(
    data: Data,
    shape: Shape,
    layout: Layout,
    target: Array,
    windows: tuple,
    space: Space,
    out: Array,
    u: Array,
    back: Array,
) -> None:
    """Fill a row of `out` for each point: its supporting rows, its leverage, l'y and Σ l²v.

    `windows` is the points with their levels, their radii, and the supporting rows that each needs.
    `target` may join several, one for each row of `back`; the leverage is then their greatest.
    """
    (points, radii, needed), size = windows, len(layout.pair)
    kinds = len(target) // size
    for j in range(len(points)):
        point = points[j, : len(data.x)]
        count, out[j, 0] = find_window(data, shape, points[j], radii[j], space)
        if out[j, 0] < needed:
            continue
        add_up(data, layout.products, space.weights, point, count, space, space.moments)
        for step in range(2 * kinds - 1):
            # Each estimate must be identified before any is applied.
            k = abs(kinds - 1 - step)
            leverage = leverage_of(layout, shape, target[k * size : (k + 1) * size], space)
            out[j, 1] = max(leverage, out[j, 1]) if step and np.isfinite(leverage) else leverage
            if not np.isfinite(leverage):
                break
            if step < kinds - 1 or len(data.columns) + len(back) == 1:
                continue
            first, last = (k, k + 1) if kinds > 1 else (0, len(back))
            _apply(data, layout.basis, point, count, space, u[j, first:last], back[first:last])
            for c in range(1, len(data.columns)):
                out[j, 1 + c] = total(eights(space.sums)[c, 0])


scan = entry(_scan)
announce(scan)
