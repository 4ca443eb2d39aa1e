"""The bandwidths that minimise the mean squared error of a jump and of its estimated bias.

These are the plug-in rules of Calonico, Cattaneo and Titiunik (2014), with the variances and the
bias constants taken from a pilot fit, as by Calonico, Cattaneo, Farrell and Titiunik (2019).
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.data.partitioned.sums import Sums
from kernstat.discontinuity.absorbed import Absorbed
from kernstat.discontinuity.sample import Pair, Request, Sample, wider
from kernstat.discontinuity.sides import JUMP, Adjustment, Applied, Sides
from kernstat.discontinuity.variance import measure_errors, variance


class Settings(NamedTuple):
    """The degree, the derivative that jumps, and both bandwidths; None for one to select."""

    degree: int
    deriv: int
    bandwidth: Pair | None = None
    bias_bandwidth: Pair | None = None


class _Pilot(NamedTuple):
    """A fit at the pilot's width, and the jump in one coefficient, in units of that width."""

    sides: Sides
    power: int
    factors: Array


class Selector:
    """The choice of the bandwidths that are not given.

    Attributes
    ----------
    request : Request or None
        The sums over the rows that `choose` needs; None if there is nothing to choose.
    settings : Settings
        Without a request, those with both bandwidths. A given bandwidth serves for the bias too.
    """

    def __init__(self, sample: Sample, settings: Settings) -> None:
        degree, deriv, bandwidth, given = self.settings = settings
        self.request, self._sample = None, sample
        sample.require(degree + 1)
        if bandwidth:
            self.settings = settings._replace(bias_bandwidth=given or bandwidth)
            return
        if given:
            sample.require(degree + 1, given, "bias_bandwidth")
        self._whole = whole = _bulk(sample, degree + 3)
        if min(map(len, sample.distances)) < degree + 4:
            # No curvature can be estimated beyond that which the correction takes.
            self.settings = Settings(degree, deriv, given or whole, given or whole)
            return
        self._widest = widest = max(whole)
        bulk = sample.within((widest, widest))
        if bulk.levels is not None:
            bulk = Absorbed(bulk, [Sides(bulk, degree + 3, (widest, widest))]).swept
        self._cells = cells = _in_cells(bulk)
        # Windows are scaled from where the rows begin, or few would lie past a gap at the cutoff.
        self._gap = gap = max(0.0, *(float(2 * each[0] - each[1]) for each in sample.distances))
        pilot = min(gap + _rule_of_thumb(sample), widest)
        self._pilot = pilot = max(pilot, *_least(sample, degree + 2))
        self._pilots = {
            order: _Pilot(Sides(cells, order, (pilot, pilot)), power, JUMP * pilot**power)
            for order, power in [(degree, deriv), (degree + 1,) * 2, (degree + 2,) * 2]
        }
        fits = [Sides(cells, degree + 3, (widest, widest))] if sample.n_covariates else []
        self._adjustment = Adjustment(bulk, fits)
        # What matters here is the variance itself, and not the caution of an interval.
        cov_type = sample.errors.cov_type if sample.errors.cov_type in ("cluster", "HAC") else "HC2"
        self._errors = replace(sample.errors, cov_type=cov_type, bias_correction=True)
        measure = partial(_measure, self._pilots, self._adjustment, cov_type)
        self.request = Request(sample if sample.levels is None else bulk, (pilot, pilot), measure)

    def choose(self, sums: Sums) -> Settings:
        """Return the settings with both bandwidths, given the sums of the request."""
        (degree, deriv, _, given), sample, cells = self.settings, self._sample, self._cells
        mix = self._mix(sums[str(degree)])
        y = mix @ self._adjustment.apply(cells.columns - cells.columns[:, cells.split, None])
        net = Sample(cells.x, y[None], 1, cells.kernel, cells.errors, cells.mass)
        variances = {j: variance(sums[str(j)], mix, self._errors, 0).value for j in self._pilots}
        # The variance of a row of weight 1, as the pilot of each degree has it.
        noise = {
            j: variances[j] / p.sides.unit(p.power, p.factors) for j, p in self._pilots.items()
        }

        def width(order: int, outer: Pair) -> Pair:
            return self._width(net, order, outer, variances[order], noise.get(order + 1, 0.0))

        bias = given or width(degree + 1, width(degree + 2, self._whole))
        bandwidth, near = width(degree, bias), sample.within(bias)
        if near.n_values.sum() <= tuning.FEW_SCORES and near.is_tied:
            least = max(_least(sample, degree + 1))
            bias = least, least
        return Settings(degree, deriv, bandwidth, given or wider(bias, bandwidth))

    def _mix(self, sums: Sums) -> Array:
        """Return the mix of the responses whose jump has the error of the estimate."""
        if self._sample.responses == 1:
            return np.ones(1)
        sides, power, factors = self._pilots[self.settings.degree]
        response, treatment = self._adjustment.apply(sides.value(power, factors))
        # A weak first stage gives a wild ratio, which this shrinks to 0.
        spread = variance(sums, np.array([0.0, 1.0]), self._errors, 0).value
        square = treatment**2 + tuning.WEAK_SHRINKAGE * spread
        return np.array([1.0, -response * treatment / square if square else 0.0])

    def _width(self, net: Sample, degree: int, outer: Pair, spread: float, noise: float) -> Pair:
        """Return the bandwidth for one pilot's jump, whose bias is estimated within `outer`."""
        pilot, near = self._pilots[degree], net.within(outer)
        leading, fit = pilot.sides.bias(pilot.power, pilot.factors), Sides(near, degree + 1, outer)
        unit = fit.unit(degree + 1, leading)
        square = fit.value(degree + 1, leading)[0] ** 2 + tuning.BIAS_REGULARISATION * noise * unit
        best, rounding = (
            math.inf,
            1e-11 * np.abs(near.columns).max() * (unit * near.weights.sum()) ** 0.5,
        )
        if square and max(spread, square) ** 0.5 > rounding:
            # Both are at the pilot's width, so that the optimum is a multiple of it.
            ratio = (2 * pilot.power + 1) * spread / (2 * (degree + 1 - pilot.power) * square)
            best = self._gap + self._pilot * float(ratio) ** (1 / (2 * degree + 3))
        width = max(min(best, self._widest), *_least(self._sample, degree))
        return width, width


def _measure(
    pilots: dict[int, _Pilot], adjustment: Adjustment, cov_type: str, rows: Sample
) -> Sums:
    sums = Sums()
    for degree, (sides, power, factors) in pilots.items():
        fit = Applied(sides, rows)
        row, resid = fit.row(power, factors), adjustment.apply(fit.residuals)
        sums[str(degree)] = measure_errors(rows, row, resid, fit.hats(), cov_type)
    return sums


def _least(sample: Sample, degree: int) -> Pair:
    """Return the narrowest windows that leave a polynomial some residuals."""
    return sample.reach(degree + 2, sample.least_rows * (degree + 1) + sample.n_covariates)


def _bulk(sample: Sample, degree: int) -> Pair:
    """Return the windows that hold each side but for its far outliers."""
    bulk = (np.abs(each).max() for each in sample.quantiles([0.1, 0.9]))
    pairs = zip(sample.reach(len(sample.x)), bulk, strict=True)
    below, above = (min(end, float(tuning.FAR_SCORES * most) or end) for end, most in pairs)
    return wider((below, above), _least(sample, degree))


def _in_cells(sample: Sample) -> Sample:
    """Return the means of many rows in narrow cells, which tell as much of a polynomial."""
    x, w = sample.x, sample.mass
    if len(x) < 8 * sizes.CUTOFF_CELLS:
        return sample
    # Cells widen from each side's nearest row, so that they are narrow beside any window.
    rungs, split = np.geomspace(1e-7, 1, sizes.CUTOFF_CELLS) * max(-x[0], x[-1]), sample.split
    cuts = np.r_[-np.inf, x[split - 1] - rungs, 0, x[split] + rungs, np.inf]
    starts, centre = np.unique(x.searchsorted(cuts))[:-1], sample.columns[:, split, None]
    mass = np.diff(starts, append=len(x)) * 1.0 if w is None else np.add.reduceat(w, starts)
    x, columns = (
        np.add.reduceat(each if w is None else w * each, starts, axis=-1) / mass
        for each in (x, sample.columns - centre)
    )
    return Sample(x, columns + centre, sample.responses, sample.kernel, sample.errors, mass)


def _rule_of_thumb(sample: Sample) -> float:
    """Return the normal reference bandwidth of the score's density, for its distinct values."""
    n, kernel, x, counts = sample.sizes.sum(), sample.kernel, sample.x, sample.counts
    quartiles = np.ptp(sample.at_ranks([n // 4, 3 * n // 4])) / 1.349
    deviation = np.average((x - np.average(x, weights=counts)) ** 2, weights=counts) ** 0.5
    constant = 8 * math.sqrt(math.pi) * kernel.roughness / (3 * kernel.mu2**2)
    return float(min(deviation, quartiles or math.inf) * (constant / sample.n_values.sum()) ** 0.2)
