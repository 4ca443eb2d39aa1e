"""The checks of a discontinuity: balance, other bandwidths, placebo cutoffs and sorting."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.data.partitioned.sums import Sums
from kernstat.discontinuity.bandwidths import Settings
from kernstat.discontinuity.design import Design, read_cutoff
from kernstat.discontinuity.jump import Estimate, Jump, NoFirstStageError, fit_jumps
from kernstat.discontinuity.sample import Pair, Request, Sample, Source, TooFewRowsError, exact_step
from kernstat.discontinuity.sides import Applied
from kernstat.discontinuity.variance import measure_errors, variance
from kernstat.inference.errors import ErrorModel

MULTIPLES, QUARTILES = (0.5, 0.75, 1.0, 1.5, 2.0), (0.25, 0.5, 0.75)


def columns(estimate: Estimate, alpha: float) -> dict[str, float]:
    """Return an estimate as a row of a table."""
    effect, se, _, pvalue, low, high = estimate.numbers(alpha)
    return {"effect": effect, "se": se, "pvalue": pvalue, "ci_lower": low, "ci_upper": high}


def balance(
    design: Design, source: Source, settings: Settings, given: dict[str, Array] | None, alpha: float
) -> pd.DataFrame:
    """Return the jump in each `given` column where it is not missing, or in each covariate."""
    sample, count, found = source.sample, len(source.sample.columns), {}
    corrected = sample.errors.bias_correction
    for name, column in (given or {}).items():
        own = design.in_memory(sample.errors, column[None])
        try:
            (jump,) = fit_jumps(own, [(own.sample, settings)])
        except TooFewRowsError as error:
            raise ValueError(f"{name!r} is missing in too many rows. {error}") from None
        found[name] = jump.of(0, corrected)
    if given is None:
        if not sample.n_covariates:
            raise ValueError("The model has no covariates. Name some: test_balance(['age']).")
        (jump,) = fit_jumps(source, [(replace(sample, responses=count), settings)])
        names = enumerate(design.data.linear_names, sample.responses)
        found = {name: jump.of(j, corrected) for j, name in names}
    table = pd.DataFrame([columns(each, alpha) for each in found.values()], list(found))
    # A covariate that is constant near the cutoff has no p-value, and is not counted.
    ranked = table["pvalue"].dropna().sort_values()
    holm = (ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1)
    return table.assign(adjusted_pvalue=holm)


def by_bandwidth(
    design: Design, source: Source, settings: Settings, given: Any, alpha: float
) -> list[dict[str, Any]]:
    """Return the effect at each bandwidth, as rows of a table."""
    own, bias = np.array(settings.bandwidth), np.array(settings.bias_bandwidth)
    widths: list[Any] = [own * multiple for multiple in MULTIPLES]
    if given is not None:
        widths = [design.widths(each) or own for each in _listed(given)]
    scaled = (Settings(*settings[:2], tuple(w), tuple(bias * (w / own))) for w in widths)
    designs = [(source.sample, each) for each in scaled]
    return _refits(design, source, designs, "" if given is None else "bandwidths", alpha)


def placebos(design: Design, source: Source, given: Any, alpha: float) -> list[dict[str, Any]]:
    """Return the response's jump at each false cutoff, as rows of a table."""
    if given is None:
        shifts = [
            shift for shift in np.unique(source.sample.quantiles(QUARTILES)).tolist() if shift
        ]
    else:
        shifts = [design.distance(read_cutoff(design.score, each)) for each in _listed(given)]
        if 0 in shifts:
            raise ValueError("A placebo cutoff must differ from the true one. Remove it.")
    designs = [(sample, design.settings) for sample in source.placebos(shifts)]
    return _refits(design, source, designs, "" if given is None else "cutoffs", alpha)


def _refits(
    design: Design, source: Source, designs: list[tuple[Sample, Settings]], asked: str, alpha: float
) -> list[dict[str, Any]]:
    """Fit some designs. Any that fails is left out, unless they are the `asked` ones."""
    rows, failures = [], (TooFewRowsError, NoFirstStageError)
    skipped = () if asked else failures
    try:
        for jump in fit_jumps(source, designs, skipped):
            with suppress(*skipped):
                rows.append(_row(design, jump, alpha))
    except failures as error:
        raise ValueError(f"One of the {asked} fails. {error}") from None
    return rows


def _row(design: Design, jump: Jump, alpha: float) -> dict[str, Any]:
    shift = design.sign * jump.sample.shift
    below, above = jump.sums["counts"][0, :: design.sign].tolist()
    return {
        "check": "placebo" if shift else "bandwidth",
        "cutoff": design.score.decode(design.cutoff + shift),
        "bandwidth": design.shown(jump.estimator.settings.bandwidth),
        "n_below": below,
        "n_above": above,
        **columns(jump.estimate(jump.sample.errors.bias_correction), alpha),
    }


def _listed(values: Any) -> list[Any]:
    return list(values) if pd.api.types.is_list_like(values) else [values]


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


class Sorting(NamedTuple):
    """The test of a jump in the density: its z, and the jump in the histogram that it rests on."""

    z: float
    jump: Jump
    # The variance of each bin's weight, under the design effect of the test.
    variances: Array
    # The density of a bin of weight 1.
    unit: float


def sorting(source: Source, bandwidth: Pair | None) -> Sorting:
    """Test for a jump in the density.

    As in McCrary (2008), the histogram is smoothed on each side. Its corrected jump is a sum over
    the rows, whose variance follows as in Cattaneo, Jansson and Ma (2020).
    """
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
    z, effect = (row[used] @ mass / spread**0.5, spread / independent) if spread else (0.0, 1.0)
    return Sorting(float(z), jump, squares * effect, 1 / (width * sample.weights.sum()))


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
