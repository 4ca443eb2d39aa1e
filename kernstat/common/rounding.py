"""Find the step to which values were rounded."""

from __future__ import annotations

import numpy as np

from kernstat.common.arrays import Array


def rounding_step(x: Array) -> float:
    """Return the step to which some values are rounded, or 0."""
    values = np.unique(x)
    return grid_step(values) if 1 < len(values) < len(x) else 0.0


def grid_step(values: Array) -> float:
    """Return the smallest gap of which most others are whole multiples, or 0."""
    gaps = np.diff(values[max(len(values) // 2 - 2000, 0) :][:4000])
    if len(values) < 12:
        return float(gaps.min()) if len(gaps) else 0.0
    # A few values off the grid do not unmake it.
    for step in np.quantile(gaps, [0.3, 0.05, 0], method="lower"):
        step = np.median(gaps[np.abs(gaps / step - 1) < 0.1])
        ratios = gaps[gaps < 8.5 * step] / step
        whole = (np.abs(ratios - np.rint(ratios)) < 0.12) & (ratios > 0.5)
        if len(ratios) >= 8 and whole.mean() > 0.8:
            return float(step)
    return 0.0
