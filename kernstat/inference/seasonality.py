"""A short fixed pattern in a series, such as a week's, which is neither trend nor chance."""

from __future__ import annotations

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.inference.serial import evenness


def find_seasonality(series: Array, steps: Array) -> Array | None:
    """Return the pattern at each time, if there clearly is one.

    `steps` numbers the times on their regular grid, so that a gap does not break it.
    """
    count, best, found = len(series), 0.0, 0
    some = slice(min(count, sizes.LARGE_ROWS))
    if count < 12 or not np.diff(series[some], 3).std() > 1e-12 * np.abs(series[some]).max():
        return None
    series = series - series.mean()
    information = evenness(series[some])
    for period in range(2, max(min(7, count // 4), min(tuning.LONGEST_PERIOD, count // 10)) + 1):
        _, rest, left = _pattern(series[some], steps[some], period)
        gain = len(rest) * np.log((rest @ rest + 1e-300) / (left @ left + 1e-300))
        gain = gain * information - 2 * (period - 1) * np.log(len(rest)) - 10
        if gain > best:
            best, found = gain, period
    return _pattern(series, steps, found)[0] if found else None


def _pattern(series: Array, steps: Array, period: int) -> tuple[Array, Array, Array]:
    """Return a pattern, whose size may follow the level, and the swings with and without it."""
    box = np.convolve(np.ones(period), np.ones(2 - period % 2))
    half, phase = len(box) // 2, steps % period
    inner = slice(half, len(series) - half)
    level = np.pad(np.convolve(series, box / box.sum(), "valid"), half, "edge")
    rest, pattern = (series - level)[inner], np.zeros(len(series))
    for column in (np.ones(len(series)), level - level.mean()):
        own = column[inner]
        products = np.bincount(phase[inner], (rest - pattern[inner]) * own, period)
        slopes = products / (np.bincount(phase[inner], own * own, period) + 1e-300)
        pattern += (slopes - slopes.mean())[phase] * column
    return pattern, rest, rest - pattern[inner]
