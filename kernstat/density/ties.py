"""What equal values mean: point masses, counts, copies of rows, or heaps on round numbers.

Each function takes the distinct values in rising order, and the number of rows at each.
"""

from __future__ import annotations

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array


def point_masses(counts: Array, nobs: float, periodic: bool) -> Array:
    """Return which values have far more rows than those near them, and are no series of heaps."""
    found = np.zeros(len(counts), dtype=bool)
    # Among few values a heap is one of some scores, unless no other is repeated.
    others = 3 if np.count_nonzero(counts > 1) == 1 else 8
    if len(counts) < others + 2:
        return found
    # Among four or more heaps of like size, each is a round number, unless it is very large.
    fourth = np.partition(counts, -4)[-4]
    for j in np.flatnonzero(counts > np.clip(tuning.HEAP * (fourth + 2), nobs / 50, nobs / 7)):
        found[j] = counts[j] > tuning.HEAP * (counts.take([j - 1, j + 1], mode="wrap").max() + 2)
    # At either end, censoring or a natural bound makes a mass likelier.
    for end, near in ((0, counts[1:13].max()), (-1, counts[-13:-1].max())) * (not periodic):
        found[end] = counts[end] >= max(nobs / 100, 2 * near + 3 * near**0.5)
    return found & (len(counts) - found.sum() > others)


def are_counts(values: Array, counts: Array, uneven: bool) -> bool:
    """Return whether the values are counts, scores or brackets, so that none lies between them.

    A smooth density that was rounded to many steps has no `uneven` counts.
    """
    if len(values) < (tuning.BRACKETS if uneven else 10):
        return counts.sum() >= 3 * len(values)
    whole = 0 <= values[0] <= 1 and (values == np.rint(values)).all()
    return bool(whole and counts.sum() >= 1.5 * len(values))


def overdispersion(values: Array, counts: Array, step: float) -> float:
    """Return how much more the counts vary from step to step than independent rows' would."""
    # Apart from rounding, neighbouring values have empty places between them.
    gaps = np.clip(np.rint(np.diff(values) / step), 1, 5) if step else np.full(len(values) - 1, 5)
    line = np.bincount(np.r_[0, np.cumsum(gaps)].astype(int), counts)
    if len(line) < 16:
        return 1.0
    variance = np.convolve(line, [1, -4, 6, -4, 1], "valid") ** 2
    expected = np.convolve(line, [1, 16, 36, 16, 1], "valid")
    # The median of several stretches is safe from a peak or an edge.
    starts = np.unique(np.searchsorted(np.cumsum(expected), np.arange(5) / 5 * expected.sum()))
    ratio = np.median(np.add.reduceat(variance, starts) / np.add.reduceat(expected, starts))
    return float(ratio) if ratio > 1.15 + 6 * (step > 0) / len(values) ** 0.5 else 1.0


def are_rounded(values: Array, counts: Array) -> bool:
    """Return whether overdispersed ties come from rounding, and not from copies of rows.

    Rounded values are a few brackets, or evenly spaced, or heaps among many lone values.
    Copies lie at random, and their numbers vary little more than a geometric distribution's.
    """
    mean = counts.mean()
    if len(values) < tuning.BRACKETS and mean > 10:
        return True
    if np.mean(counts == 1) * mean > 1 and counts @ counts / counts.sum() - 1 > 2.7 * (mean - 1):
        return True
    # Among the larger heaps alone, the spacing may be even too.
    for least in np.unique([0, *np.quantile(counts, [0.5, 0.75, 0.9])]):
        gaps = np.diff(values[counts >= least])
        # Between random places, the lesser of two gaps has a mean share of 1/4.
        lesser = np.minimum(gaps[1:], gaps[:-1]) / (gaps[1:] + gaps[:-1])
        if len(lesser) > 4 and lesser.mean() > 0.28 + 0.4 / len(lesser) ** 0.5:
            return True
    return False


def heaps(values: Array, counts: Array, step: float) -> Array:
    """Return the values that were rounded more coarsely than `step`, and how coarsely, as rows.

    That is the distance to the next heap of like size. It is cut to the width in which a heap
    is lost in the sampling error of the rows around it.
    """
    large = np.flatnonzero(counts > 4)
    at, size = values[large], counts[large]
    # The sizes that count as alike are taken in steps, so that few searches are needed.
    levels = np.floor(4 * np.log2(np.maximum(tuning.LIKE_HEAP * size - size**0.5, 1)))
    widths = np.empty(len(at))
    for level in np.unique(levels):
        own, peers = levels == level, np.r_[-np.inf, values[counts >= 2 ** (level / 4)], np.inf]
        j = np.searchsorted(peers, at[own])
        nearer, farther = np.sort([peers[j] - peers[j - 1], peers[j + 1] - peers[j]], axis=0)
        widths[own] = np.minimum((nearer + farther) / 2, 1.5 * nearer)
    upto = np.cumsum(counts) - counts / 2
    half = size / 2 + np.minimum(size**2 / 8, counts.sum() / 8)
    low, high = (np.interp(upto[large] + side * half, upto, values) for side in (-1, 1))
    widths = np.minimum(widths, 2 * np.minimum(at - low, high - at).clip((high - low) / 4))
    # One or two lone heaps, as at a top code, must not flatten the whole density.
    quartiles = np.interp(np.array([0.25, 0.75]) * counts.sum(), upto, values)
    widths = np.minimum(widths, np.sort(widths)[-3:-2].max(initial=np.ptp(quartiles) / 4))
    return np.array([at, widths])[:, widths > 1.75 * step]
