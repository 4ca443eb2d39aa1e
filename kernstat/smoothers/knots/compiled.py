"""The two products with a sparse design whose cost grows with the square of a row's length."""

from __future__ import annotations

from kernstat.common.arrays import Array
from kernstat.smoothers.jit.compiler import entry


@entry
def half_gram(starts: Array, columns: Array, values: Array, weights: Array, out: Array) -> None:
    """Add to `out` a matrix that, with its transpose, makes X'WX."""
    for i in range(len(weights)):
        own, numbers = values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
        for a in range(len(own)):
            row, weighted = out[numbers[a]], weights[i] * own[a]
            row[numbers[a]] += weighted * own[a] / 2
            for b in range(a):
                row[numbers[b]] += weighted * own[b]


@entry
def quadratic(starts: Array, columns: Array, values: Array, matrix: Array, out: Array) -> None:
    """Fill `out` with x'Mx for each row x, given M + M'."""
    for i in range(len(out)):
        own, numbers = values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
        total = 0.0
        for a in range(len(own)):
            row = matrix[numbers[a]]
            part = row[numbers[a]] * own[a] / 2
            for b in range(a):
                part += row[numbers[b]] * own[b]
            total += part * own[a]
        out[i] = total
