"""The normal equations of a window, for one point in floats or for many in vectors or arrays."""

from __future__ import annotations

import math

from kernstat.common.arrays import Array
from kernstat.smoothers.base import GAUSSIAN_NEAR

# Rounding errors may be amplified this much before a point is handed back as lost.
TOLERANCE = 4e6
# A row supports a surface's window if K(u)/K(0) is above this.
SUPPORT_WEIGHT = 0.05


def left_out(mass: float) -> float:
    """Return, in roundings, the most weight that lies past a Gaussian's near reach."""
    return 1e17 * math.exp(-(GAUSSIAN_NEAR**2) / 2) * mass


def solve(
    moments: Array,
    pair: Array,
    ridge: tuple,
    target: Array,
    factor: Array,
    row: Array,
    least: float,
) -> None:
    """Solve (Z'WZ + R) row = target by LDL'. The diagonal of `factor` ends as 1/D.

    R is diagonal, the product of the array and the number in `ridge`. A column with less than
    the share `least` of its own is dropped, and has 0 there.
    """
    size = len(pair)
    for j in range(size):
        row[j] = target[j]
        for k in range(j + 1):
            entry = moments[pair[j, k]]
            for m in range(k):
                entry = entry - factor[m, j] * factor[k, m]
            if k == j:
                entry = entry + ridge[1] * ridge[0][j]
                dropped = abs(entry) < least * (moments[pair[j, j]] + 1e-280)
                factor[j, j] = (1.0 - dropped) / (entry + dropped)
            else:
                factor[k, j], factor[j, k] = entry, entry * factor[k, k]
                row[j] -= factor[j, k] * row[k]
    for j in range(size - 1, -1, -1):
        row[j] *= factor[j, j]
        for k in range(j + 1, size):
            row[j] -= factor[k, j] * row[k]
