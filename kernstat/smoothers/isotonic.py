"""A smooth curve that never falls, from the values of any curve at some nodes."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array


def rising(x: Array, values: Array, weights: Array) -> Array:
    """Return the nearest values that never fall, with their corners rounded.

    With K a smoother of positive weights, they are K iso(K⁻¹ values), where iso is the isotonic
    regression. K keeps an order, and cancels wherever iso has nothing to change.
    """
    from scipy.linalg import solve_banded
    from scipy.optimize import isotonic_regression

    # K⁻¹ is I less a second difference, which is 0 for a straight line and at the ends.
    gaps, middle = np.diff(x), np.median(values)
    before = 2 * tuning.CORNER_NODES**2 * gaps[1:] / (gaps[:-1] + gaps[1:])
    after = 2 * tuning.CORNER_NODES**2 - before
    steps, sharp = np.diff(values), values - middle
    sharp[1:-1] += before * steps[:-1] - after * steps[1:]
    bands = [np.r_[0, 0, -after], np.r_[1, 1 + before + after, 1], np.r_[-before, 0, 0]]
    rounded = solve_banded((1, 1), bands, isotonic_regression(sharp, weights=weights).x)
    return np.maximum.accumulate(rounded) + middle


def rising_spline(x: Array, values: Array) -> Any:
    """Return a cubic spline through values that never fall, which goes on straight at both ends."""
    from scipy.interpolate import CubicHermiteSpline, CubicSpline, PPoly

    # Hyman's filter: a cubic is monotone if its slopes are at most three times its secant.
    secants = np.pad(np.diff(values) / np.diff(x), 1, "edge")
    slopes = CubicSpline(x, values)(x, 1).clip(0, 3 * np.minimum(secants[:-1], secants[1:]))
    reach = x[-1] - x[0]
    left, right = [0, 0, slopes[0], values[0] - reach * slopes[0]], [0, 0, slopes[-1], values[-1]]
    pieces = np.column_stack([left, CubicHermiteSpline(x, values, slopes).c, right])
    return PPoly(pieces, np.r_[x[0] - reach, x, x[-1] + reach])
