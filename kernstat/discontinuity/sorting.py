"""The test for sorting: a jump in the density of the score.

As in McCrary (2008), the histogram is smoothed on each side. Its jump is corrected for bias like
any other, and is a sum over the rows, whose variance follows as in Cattaneo, Jansson and Ma (2020).
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.data.partitioned.sums import Sums
from kernstat.discontinuity.bandwidths import Settings
from kernstat.discontinuity.jump import fit_jumps
from kernstat.discontinuity.sample import Pair, Request, Sample, Source, TooFewRowsError, exact_step
from kernstat.discontinuity.sides import Applied
from kernstat.discontinuity.variance import measure_errors, variance
from kernstat.inference.errors import ErrorModel


class _Bins(NamedTuple):
    """Equal bins of the score, so many to `each` side of the edge at `origin`."""

    width: float
    origin: float
    each: int

    def of(self, sample: Sample) -> Array:
        """Return each cell's bin. One more at either end holds those beyond."""
        places = np.clip((sample.x - self.origin) / self.width, -self.each - 1, self.each)
        places[: sample.split] = np.minimum(places[: sample.split], -1)
        return np.floor(places).astype(np.intp) + self.each + 1

    def histogram(self, rows: Sample) -> Sums:
        """Return the weight and the squared weights in each bin."""
        add = partial(np.bincount, self.of(rows), minlength=2 * self.each + 2)
        return Sums(mass=add(rows.weights), squares=add(rows.per_row(rows.weights**2)))

    def clusters(self, row: Array, rows: Sample) -> Sums:
        """Return the clusters' totals of the rows' shares in l times the histogram."""
        shares = row[self.of(rows)] * rows.weights
        return measure_errors(rows, shares, np.ones((1, len(shares))), [], "cluster")


def density_statistic(source: Source, bandwidth: Pair | None) -> float:
    """Return the z statistic of the jump in the density."""
    sample, step = source.sample, exact_step(scores := np.unique(source.scores))
    bins = width, origin, count = _bins(sample, bandwidth, step, scores[scores >= 0][0])
    reach = (count + 2) * width, (count + 2) * width
    (sums,) = source.total([Request(sample, reach, bins.histogram)])
    # The outer bins are only partly filled, unless each is one value.
    cut = int(width != step)
    first, last = bins.of(replace(sample, x=sample.x[[0, -1]]))
    used = np.arange(max(first + cut * (first > 0), 1), min(last - cut, 2 * count) + 1)
    x = origin + (used - count - 0.5) * width
    # Rounding must not move the value at the cutoff below it.
    x = np.where(used > count, np.maximum(x, 0), x)
    least = tuning.ROWS_PER_COEFFICIENT if cut else tuning.BINS_PER_COEFFICIENT
    mass, squares, errors = sums["mass"][used], sums["squares"][used], ErrorModel("HC2", True)
    histogram = Sample(x, mass[None], 1, sample.kernel, errors, least_rows=least)
    try:
        (jump,) = fit_jumps(Source(histogram, x, []), [(histogram, Settings(1, 0, bandwidth))])
    except TooFewRowsError:
        raise TooFewRowsError(
            f"The density test needs 4 bins of the score on each side, also within any bandwidth, "
            f"but the shorter side fills {min(histogram.sizes)}, of width {width:.4g}."
        ) from None
    own, row = jump.estimator, np.zeros(2 * count + 2)
    row[used] = own.rows(Applied(own.fit, histogram), Applied(own.finer, histogram))[1]
    # Under the null the rows' shares have mean 0, so they need no centring.
    spread = independent = float(row[used] ** 2 @ squares)
    if sample.errors.cov_type == "cluster":
        (totals,) = source.total([Request(sample, reach, partial(bins.clusters, row))])
        spread = variance(
            totals, np.ones(1), replace(sample.errors, bias_correction=False), 1
        ).value
    if (near := sample.within(reach)).n_values.sum() < near.sizes.sum():
        spread = max(spread, _dispersion(histogram, squares) * independent)
    return float(row[used] @ mass / spread**0.5) if spread else 0.0


def _dispersion(histogram: Sample, variances: Array) -> float:
    """Return how much more the counts vary than for independent rows, as with copies or heaps."""
    # The two bins at the cutoff are left out, so that sorting cannot hide itself.
    sides = slice(0, histogram.split - 1), slice(histogram.split + 1, None)
    found = sum((np.diff(histogram.columns[0, side], 2) ** 2).sum() for side in sides)
    expected = sum(np.convolve(variances[side], [1, 4, 1], "valid").sum() for side in sides)
    return float(found / expected) if expected else 1.0


def _bins(sample: Sample, bandwidth: Pair | None, step: float, first: float) -> _Bins:
    """Return the bins, given any step of the scores and the first one at or above the cutoff."""
    # Bins count alike, so the empty ones of a long tail would set the scale of the selector.
    ends = [np.abs(each).max() for each in sample.quantiles([0.1, 0.9])]
    reach = max(bandwidth) if bandwidth else min(ends) or max(ends)
    count = int(np.clip(sample.sizes.sum() ** 0.5, tuning.LEAST_BINS, sizes.CUTOFF_CELLS))
    if not step:
        return _Bins(reach / count, 0.0, count)
    # A rounded score needs the same number of its possible values in every bin.
    width = step * max(int(reach / count / step), 1)
    origin = first - step * (np.floor(first / step + 1e-6) + 0.5)
    return _Bins(width, origin, max(int(reach / width) + 1, tuning.LEAST_BINS // 2))
