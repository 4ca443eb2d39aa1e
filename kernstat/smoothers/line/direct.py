"""The definition in plain NumPy: build Z in each window and solve the WLS problem."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.base import EDGE
from kernstat.smoothers.kernels import Kernel, shape_of_square
from kernstat.smoothers.line.windows import WindowRule, Windows

BLOCK = 1 << 15


class SolvedWindows(NamedTuple):
    """Solved windows: distinct value ``near[j, k]`` gets ``l[j, k]`` per unit of its weight."""

    points: slice
    near: Array
    l: Array
    leverage: Array


def padded(lo: Array, hi: Array, total: int) -> Iterator[tuple[slice, Array, Array]]:
    """Yield blocks of the ranges ``lo:hi`` at one length: their slice, indices and validity."""
    sizes, start = hi - lo, 0
    while start < len(lo):
        widths = np.maximum.accumulate(sizes[start : start + BLOCK // max(sizes[start], 1) + 1])
        count = max(int(np.searchsorted(widths * np.arange(1, len(widths) + 1), BLOCK)), 1)
        part, width = slice(start, start + count), max(widths[count - 1], 1)
        index = np.minimum(lo[part], total - width)[:, None] + np.arange(width)
        yield part, index, (index >= lo[part, None]) & (index < hi[part, None])
        start += count


def window_weights(kernel: Kernel, offset: Array, h: Array, inside: Array) -> tuple[Array, Array]:
    """Return the kernel weights, and the factor by which they were raised to avoid underflow."""
    size = np.abs(offset) / h[:, None]
    lift = np.ones(len(h))
    if not kernel.compact:
        nearest = np.where(inside, size, size.max()).min(axis=1, keepdims=True)
        size = np.sqrt(np.abs((size - nearest) * (size + nearest)))
        lift = np.exp(np.minimum(nearest[:, 0] ** 2 / 2, 700))
    return (kernel.shape(size) * inside if not kernel.flat else inside * 1.0), lift


def newton_basis(x: Array, root: Array, h: Array, degree: int) -> tuple[Array, Array]:
    """Return a well-conditioned polynomial basis for each window, and its nodes.

    Each node is the row where the last polynomial, times `root` (the root of the weights), is
    largest. Products of differences keep their digits in tight clumps, where powers do not.
    """
    each = np.arange(len(x))
    basis = np.ones((len(x), degree + 1, x.shape[1]))
    nodes = np.empty((len(x), degree))
    for j in range(degree):
        nodes[:, j] = x[each, np.abs(basis[:, j] * root).argmax(axis=1)]
        np.multiply(basis[:, j], (x - nodes[:, j, None]) / h[:, None], out=basis[:, j + 1])
    return basis, nodes


def _functional(at: Array, nodes: Array, h: Array, order: int) -> Array:
    """Return the derivative of each basis polynomial at the point."""
    taylor = np.zeros((nodes.shape[1] + 1, order + 1, len(at)))
    taylor[0, 0] = 1.0
    for j, step in enumerate(((at[:, None] - nodes) / h[:, None]).T):
        taylor[j + 1] = taylor[j] * step
        taylor[j + 1, 1:] += taylor[j, :-1]
    return (taylor[:, order] * (math.factorial(order) / h**order)).T


def solve(
    x: Array, w: Array, at: Array, h: Array, degree: int, order: int, ridge: float
) -> tuple[Array, Array]:
    """Return the polynomial z'(Z'WZ)⁻¹e on each window's rows, and e'(Z'WZ)⁻¹e.

    Both are NaN where the data do not identify the estimate.
    """
    basis, nodes = newton_basis(x, np.sqrt(w), h, degree)
    gram = (basis * w[:, None]) @ basis.transpose(0, 2, 1)
    gram[:, -1, -1] += ridge * gram[:, 0, 0]
    target = _functional(at, nodes, h, order)
    diagonal = np.arange(degree + 1)
    # A polynomial that vanishes on every row is harmless only if it vanishes at the point too.
    absent = gram[:, diagonal, diagonal] < 1e-280
    lost = (absent & (target != 0)).any(axis=1)
    gram[:, diagonal, diagonal] += absent
    norm = np.sqrt(gram[:, diagonal, diagonal])
    gram /= norm[:, :, None] * norm[:, None, :]
    row = np.linalg.solve(gram, (target / norm)[:, :, None])[:, :, 0] / norm
    row[lost] = np.nan
    return (row[:, None] @ basis)[:, 0], (row * target).sum(axis=1)


def blocks(
    rule: WindowRule, w: Array, windows: Windows, order: int, own: Array | None = None
) -> Iterator[SolvedWindows]:
    """Solve every window. With `own`, each point's own value takes that weight instead."""
    x, kernel, lo, hi = rule.line.x, rule.kernel, windows.lo, windows.hi
    if bridges := rule.bridges(windows.at):
        lo, hi, (low, high) = lo.copy(), hi.copy(), bridges.limits(1.001 if kernel.compact else 4)
        lo[bridges.points], hi[bridges.points] = np.searchsorted(x, [low, high])
    for part, index, inside in padded(lo, hi, len(x)):
        at, h, near, mass = windows.at[part], windows.h[part], x[index], w[index]
        if own is not None:
            mass = np.where(near == at[:, None], own[part, None], mass)
            inside &= mass > 0
        weight, lift = window_weights(kernel, near - at[:, None], h, inside)
        if bridges and (some := rule.bridges(at)):
            weight[some.points] = some.weights(kernel, near[some.points]) * inside[some.points]
            lift[some.points] = 1.0
        with np.errstate(over="ignore", invalid="ignore"):
            polynomial, leverage = solve(near, weight * mass, at, h, rule.degree, order, rule.ridge)
            solved = SolvedWindows(part, index, weight * polynomial, leverage * lift)
        yield solved


def together(
    x: Array, columns: Array, h: Array, kernel: Kernel, degree: int, ridge: float
) -> tuple[Array, Array]:
    """Return the fit and the leverage at the values `x`, for each row of bandwidths `h`.

    `columns` holds the totals w and wy. Each point has its own origin, so that a narrow window
    keeps its digits.
    """
    p, unit, inner = degree, x[-1] - x[0], kernel.inner or 2
    reach = h.max(axis=0) * (1 if kernel.compact else 6)
    lo, hi = np.searchsorted(x, x - reach), np.searchsorted(x, x + reach, "right")
    inverse = (unit / h.T * (1 + 2 * EDGE * kernel.flat)) ** inner
    sums, step = np.empty((len(x), len(h), 3 * p + 2)), 32 if len(h) > 1 else 64
    for start in range(0, len(x), step):
        part = slice(start, start + step)
        near = slice(lo[part].min(), hi[part].max())
        offsets = (x[near] - x[part, None]) / unit
        powers = np.empty((3 * p + 2, *offsets.shape))
        powers[0], powers[2 * p + 1] = columns[:, near]
        for j in (*range(1, 2 * p + 1), *range(2 * p + 2, len(powers))):
            np.multiply(powers[j - 1], offsets, out=powers[j])
        # All the windows share the power of the distance, which then stands for its square.
        distances = reduce(np.multiply, [np.abs(offsets)] * inner)[:, None] * inverse[part, :, None]
        weights = shape_of_square(distances, 2 * kernel.compact, kernel.outer)
        np.matmul(weights, powers.transpose(1, 2, 0), out=sums[part])
    moments = sums.T.copy()
    rows = [[*moments[j : j + p + 1], moments[2 * p + 1 + j]] for j in range(p + 1)]
    rows[p][p] = rows[p][p] + ridge * moments[0] * np.square(h / unit) ** p
    for top in range(p, 0, -1):
        # A power that the window's values cannot tell from the higher ones drops out.
        pivot = np.where(rows[top][top] > 1e-12 * moments[2 * top], rows[top][top], np.inf)
        shares = [row[top] / pivot for row in rows[:top]]
        rows = [
            [row[k] - share * rows[top][k] for k in (*range(top), -1)]
            for row, share in zip(rows, shares, strict=False)
        ]
    with np.errstate(divide="ignore", invalid="ignore"):
        return rows[0][-1] / rows[0][0], 1 / rows[0][0]
