"""Weigh, solve and apply each point's window."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.arrays import Array
from kernstat.kernels import shape_of_square
from kernstat.smoothers.base import WEIGHTY
from kernstat.smoothers.jit.cholesky import TOLERANCE, solve
from kernstat.smoothers.jit.compiler import announce, entry, inlined, merged
from kernstat.smoothers.jit.simd import eights, folded, lanes, splat, total, where
from kernstat.smoothers.surface.scan.layout import Data, Layout, Shape, Space
from kernstat.smoothers.surface.scan.search import visit

_shape = inlined(shape_of_square)


@inlined
def _offsets(x: Array, leaf: int, point: Array, metric: Array, out: Array) -> Any:
    """Put a leaf's offsets from the point in `out`, and return those along the first axis."""
    for axis in range(len(point)):
        out[axis] = (x[axis, leaf] - point[axis]) * metric[axis]
    return out[0]


@inlined
def _pooling(shape: Shape, codes: Array, leaf: int, levels: Array) -> Any:
    """Return the product of the Li-Racine kernels."""
    logs = splat(0.0)
    for j in range(len(levels)):
        apart = np.minimum(abs(codes[j, leaf] - levels[j]), shape.most_apart[j])
        logs += apart * shape.log_lambdas[j]
    return np.exp(logs)


@merged
def _weigh(
    data: Data, shape: Shape, point: Array, levels: Array, count: int, space: Space
) -> float:
    """Keep a window's weights, and count its weighty rows.

    Short loops, one after another, let the processor overlap the leaves.
    """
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
    weighty = splat(0.0)
    for i in range(np.uint64(count)):
        weighty += where(masses[leaves[i]], weights[i] > WEIGHTY, 0.0)
        weights[i] *= masses[leaves[i]]
    return total(weighty)


@merged
def _sum(data: Data, runs: Array, point: Array, count: int, space: Space) -> None:
    """Sum the entries of Z'WZ."""
    offsets, heads, sums = lanes(space.offsets), lanes(space.runs), eights(space.sums)[:, 0]
    for slot in range(len(space.moments)):
        sums[slot] = 0.0
    for i in range(np.uint64(count)):
        first = _offsets(lanes(data.x), space.leaves[i], point, space.metric[0], offsets)
        term = lanes(space.weights)[i]
        for r in range(len(runs)):
            term = heads[r] = heads[runs[r, 0]] * offsets[runs[r, 1]] if r else term
            for slot in range(runs[r, 2], runs[r, 3]):
                sums[slot] += folded(term)
                term *= first
    for slot in range(len(space.moments)):
        space.moments[slot] = total(sums[slot])


@merged
def _leverage(layout: Layout, tail: Array, target: Array, space: Space) -> float:
    """Solve Z'WZ row = target, and return target'row.

    That is NaN if too many digits were lost, and infinite if the rows do not identify the estimate.
    """
    moments, pair, row = space.moments, layout.pair, space.row
    # A discrete predictor often leaves a window too few values for its higher powers.
    solve(moments, pair, target, space.factor, row, 1e-13)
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
    x, columns, row = lanes(data.x), lanes(data.columns), space.row
    offsets, heads, sums = lanes(space.offsets), lanes(space.runs), eights(space.sums)[:, 0]
    for c in range(len(columns)):
        sums[c] = 0.0
    for i in range(np.uint64(count)):
        leaf, head = space.leaves[i], lanes(space.weights)[i]
        first = _offsets(x, leaf, point, space.metric[0], offsets)
        l = splat(0.0)
        for r in range(len(runs)):
            head = heads[r] = heads[runs[r, 0]] * offsets[runs[r, 1]] if r else head
            slot = runs[r, 3] - np.uint64(1)
            part = splat(row[slot])
            while slot > runs[r, 2]:
                slot -= np.uint64(1)
                part = part * first + row[slot]
            l += head * part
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
    """Fill a row of `out` for each point: its weighty rows, its leverage, l'y and Σ l²v.

    `windows` is the points with their levels, their radii, and the weighty rows that each needs.
    """
    (points, radii, needed), d = windows, len(data.x)
    for j in range(len(points)):
        for axis in range(d):
            space.metric[0, axis] = shape.per_unit[axis] / radii[j]
            space.metric[1, axis] = space.metric[0, axis] * shape.measured[axis]
        shell = (0.0, shape.reach**2, shape.radial)
        count, _ = visit(data.levels, points[j], space.metric[1], shell, space.leaves)
        point = points[j, :d]
        out[j, 0] = _weigh(data, shape, point, points[j, d:], count, space)
        if out[j, 0] < needed:
            continue
        _sum(data, layout.products, point, count, space)
        out[j, 1] = _leverage(layout, shape.tail, target, space)
        if np.isfinite(out[j, 1]) and len(data.columns) + len(back) > 1:
            _apply(data, layout.basis, point, count, space, u[j], back)
            for c in range(1, len(data.columns)):
                out[j, 1 + c] = total(eights(space.sums)[c, 0])


scan = entry(_scan)
announce(scan)
