"""From window sums to estimates, for many points at once: in arrays, or compiled in vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.cholesky import TOLERANCE
from kernstat.smoothers.line.sweep.layout import Frame, Shape


def expand(shape: Shape, slope: Any, shift: Any, kernel: Array) -> None:
    """Put the coefficients of K(slope * t + shift) in ``kernel[0]`` and of K² in ``kernel[1]``."""
    inner, outer, terms, powers = shape.inner, shape.outer, shape.terms, shape.powers
    zero = slope * 0.0
    if inner == 0:
        for power in range(1, powers + 1):
            c, before = np.exp(shift * shift * (-0.5 * power)), zero
            for k in range(terms[power]):
                kernel[power - 1, k] = c
                c, before = (
                    (slope * shift * c + (slope * slope - 1.0) * before) * (-power / (k + 1)),
                    c,
                )
        return
    # Raising 1 - u**inner to a power keeps the digits of K near its edge.
    b0, b1, b2, b3 = zero - 1.0, zero, zero, zero
    for _ in range(inner):
        b0, b1, b2, b3 = b0 * shift, b1 * shift + b0 * slope, b2 * shift + b1 * slope, b2 * slope
    b0, c = b0 + 1.0, kernel[0]
    for k in range(terms[1]):
        c[k] = 0.0
    c[0] = 1.0
    for j in range(outer):
        c1 = c2 = c3 = zero
        for k in range((j + 1) * inner + 1):
            c0 = c[k] * 1.0  # A copy, where `c` is a plain array.
            c[k], c1, c2, c3 = c0 * b0 + c1 * b1 + c2 * b2 + c3 * b3, c0, c1, c2
    for k in range(terms[2] if powers == 2 else 0):
        square = zero
        for j in range(max(k - terms[1] + 1, 0), (k + 1) // 2):
            square = square + c[np.uint64(j)] * c[np.uint64(k - j)]
        kernel[1, k] = square + square if k % 2 else c[k // 2] * c[k // 2] + (square + square)


def contract(
    shape: Shape, plan: Array, kernel: Array, sums: Array, bound: Array, out: Array
) -> None:
    """Add one side's share to each moment, ``out[0]``, and to what cancels in it, ``out[1]``."""
    for m in range(len(plan)):
        f, c, terms = plan[m, 0], kernel[plan[m, 1] - 1], shape.terms[plan[m, 1]]
        moment, own, sizes = out[0, m], sums[f:], bound[f:]
        for k in range(terms):
            moment += c[k] * own[k]
        out[0, m] = moment
        if plan[m, 2]:
            gross = out[1, m]
            for k in range(terms):
                # What a Taylor series leaves out is an error in full, not in its last digit.
                gross += abs(c[k]) * (
                    sizes[k] * (1e15 if shape.inner == 0 and k >= terms - 2 else 1.0)
                )
            out[1, m] = gross


def functional(at: Any, nodes: Array, frame: Frame, taylor: Array, out: Array) -> None:
    """Fill `out` with the derivative of each basis polynomial at the points."""
    order, factor = len(taylor) - 1, 1.0
    for d in range(order):
        factor *= (d + 1) / frame.scale
        taylor[d + 1] = 0.0
    taylor[0] = factor
    for j in range(len(out)):
        out[j] = taylor[order]
        step = (at - (nodes[j] if j < len(nodes) else frame.centre)) * (1 / frame.scale)
        for d in range(order, 0, -1):
            taylor[d] = taylor[d] * step + taylor[d - 1]
        taylor[0] *= step


def combine(
    sums: Array, pair: Array, responses: int, solved: tuple, tail: float, out: Array
) -> Any:
    """Fill `out` with the leverage, the values and the variances; return 1 where digits held."""
    moments, gross = sums[0], sums[1]
    target, factor, row = solved
    size, products = len(pair), pair[-1, -1] + 1
    loss = zero = target[0] * 0.0
    for r in range(len(out)):
        out[r] = zero
    for j in range(size):
        out[0] += row[j] * target[j]
        for r in range(responses):
            out[1 + r] += row[j] * moments[products + r * size + j]
        loss = loss + (gross[pair[j, j]] + tail * 10.0**j) * abs(factor[j, j])
    # Round 0 checks the leverage, and each of the others computes and checks a variance.
    for v in range(len(out) - responses):
        first, r = (v * products + responses * size, responses + v) if v else (0, 0)
        spread = zero
        for j in range(size):
            spread = spread + row[j] * row[j] * gross[first + pair[j, j]]
            for k in range(size if v else 0):
                out[r] += row[j] * row[k] * moments[first + pair[j, k]]
        loss = loss + spread * (0.7 * size) / (abs(out[r]) + 1e-300)
    return loss < TOLERANCE
