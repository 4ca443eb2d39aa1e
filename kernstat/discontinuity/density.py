"""The test for sorting: a jump in the density of the score.

As in McCrary (2008), the histogram is smoothed on each side. Its jump is corrected for bias like
any other, and is a sum over the rows, whose variance follows as in Cattaneo, Jansson and Ma (2020).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.discontinuity.bandwidths import select
from kernstat.discontinuity.jump import Jump, Settings
from kernstat.discontinuity.sample import Pair, Sample, TooFewRowsError
from kernstat.inference.errors import ErrorModel


def density_statistic(sample: Sample, bandwidth: Pair | None) -> float:
    """Return the z statistic of the jump in the density."""
    step = grid_step(sample.known_scores)
    width, origin, count = _bins(sample, bandwidth, step)
    sample = sample.for_bins(origin + width * np.arange(-count - 2, count + 2))
    bins = np.floor(np.clip((sample.x - origin) / width, -count - 2, count + 1)).astype(np.intp)
    bins[: sample.split] = np.minimum(bins[: sample.split], -1)
    # The outer bins are only partly filled, unless each is one value.
    partial = int(width != step)
    low, high = max(bins[0] + partial, -count), min(bins[-1] - partial, count - 1)
    rows = slice(*np.searchsorted(bins, [low, high + 1]).tolist())
    near, bins = sample.part(rows), bins[rows] - low
    weights = np.ones(len(bins)) if near.weights is None else near.weights
    counts = np.bincount(bins, weights, max(high - low + 1, 0))[None] * 1.0
    x = origin + (np.arange(low, high + 1) + 0.5) * width
    # Rounding must not move the value at the cutoff below it.
    x[-low:] = np.maximum(x[-low:], 0)
    least = tuning.ROWS_PER_COEFFICIENT if partial else tuning.BINS_PER_COEFFICIENT
    histogram = Sample(x, counts, counts[:0], None, ErrorModel("HC2", True), sample.kernel, least)
    try:
        jump = Jump(histogram, select(histogram, Settings(1, 0, bandwidth)))
    except TooFewRowsError:
        raise TooFewRowsError(
            f"The density test needs 4 bins of the score on each side, also within any bandwidth, "
            f"but the shorter side fills {min(-low, high + 1)}, of width {width:.4g}."
        ) from None
    row, start = np.zeros(len(x)), int(np.searchsorted(histogram.x, jump.sample.x[0]))
    row[start : start + len(jump.sample.x)] = jump.rows[1]
    shares = row[bins] * weights
    squares = np.bincount(bins, near.squares, len(x))
    # Under the null the shares have mean 0, so they need no centring.
    spread = independent = float(row**2 @ squares)
    if near.errors.cov_type == "cluster":
        errors = replace(near.errors, bias_correction=False)
        spread = near.variance(shares, np.ones(len(shares)), errors, np.zeros_like, 1).value
    if near.n_values < near.nobs:
        spread = max(spread, _dispersion(histogram, squares) * independent)
    return float(shares.sum() / spread**0.5) if spread else 0.0


def _dispersion(histogram: Sample, variances: Array) -> float:
    """Return how much more the counts vary than for independent rows, as with copies or heaps."""
    # The two bins at the cutoff are left out, so that sorting cannot hide itself.
    sides = slice(0, histogram.split - 1), slice(histogram.split + 1, None)
    found = sum((np.diff(histogram.y[0, side], 2) ** 2).sum() for side in sides)
    expected = sum(np.convolve(variances[side], [1, 4, 1], "valid").sum() for side in sides)
    return float(found / expected) if expected else 1.0


def _bins(sample: Sample, bandwidth: Pair | None, step: float) -> tuple[float, float, int]:
    """Return the bins' width, the edge between the two sides, and the most bins on a side."""
    # Bins count alike, so the empty ones of a long tail would set the scale of the selector.
    ends = [np.abs(each).max() for each in sample.quantiles([0.1, 0.9])]
    reach = max(bandwidth) if bandwidth else min(ends) or max(ends)
    count = int(np.clip(sample.nobs**0.5, tuning.LEAST_BINS, sizes.CUTOFF_CELLS))
    if not step:
        return reach / count, 0.0, count
    # A rounded score needs the same number of its possible values in every bin.
    first, width = sample.distances[1][0], step * max(int(reach / count / step), 1)
    origin = first - step * (np.floor(first / step + 1e-6) + 0.5)
    return width, origin, max(int(reach / width) + 1, tuning.LEAST_BINS // 2)


def grid_step(values: Array) -> float:
    """Return the step of the grid on which sorted values lie, or 0."""
    gaps = np.diff(values)
    multiples = gaps / gaps.min()
    if multiples.max() > 1e6 or np.abs(multiples - np.rint(multiples)).max() > 0.05:
        return 0.0
    return float(gaps.sum() / np.rint(multiples).sum())
