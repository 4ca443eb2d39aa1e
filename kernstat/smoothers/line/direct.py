"""The definition in plain NumPy: build Z in each window and solve the WLS problem."""

from __future__ import annotations

import math
from collections.abc import Iterator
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


class Together:
    """The fits at few values `x`, with the totals `w` and `wy`, in many windows at once."""

    def __init__(self, x: Array, w: Array, wy: Array, kernel: Kernel, degree: int) -> None:
        self.x, self.kernel, self.degree, self.unit = x, kernel, degree, x[-1] - x[0]
        offsets = (x - x[:, None]) / self.unit
        self.squares = offsets * offsets
        # Each point has its own origin, so that a narrow window keeps its digits.
        self.powers = powers = np.empty((3 * degree + 2, len(x), len(x)))
        powers[0], powers[2 * degree + 1] = w, wy
        for j in np.r_[1 : 2 * degree + 1, 2 * degree + 2 : len(powers)]:
            np.multiply(powers[j - 1], offsets, out=powers[j])

    def solve(self, h: Array, ridges: Array) -> tuple[Array, Array]:
        """Return the fit and the leverage, given each window's bandwidths and ridge."""
        x, kernel, p = self.x, self.kernel, self.degree
        reach = h.max(axis=0) * (1 if kernel.compact else 6)
        lo, hi = np.searchsorted(x, x - reach), np.searchsorted(x, x + reach, "right")
        inverse, sums = (self.unit / h.T) ** 2, np.empty((len(x), len(h), len(self.powers)))
        inverse *= (1 + 4 * EDGE) if kernel.flat else 1
        for start in range(0, len(x), 24):
            part = slice(start, start + 24)
            near = slice(lo[part].min(), hi[part].max())
            weights = self.squares[part, None, near] * inverse[part, :, None]
            weights = shape_of_square(weights, kernel.inner, kernel.outer)
            np.matmul(weights, self.powers[:, part, near].transpose(1, 2, 0), out=sums[part])
        moments = sums.T
        rows = [[*moments[j : j + p + 1], moments[2 * p + 1 + j]] for j in range(p + 1)]
        rows[p][p] = rows[p][p] + ridges[:, None] * moments[0] / inverse.T**p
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
