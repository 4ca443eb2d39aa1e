"""The bandwidths that minimise the mean squared error of a jump and of its estimated bias.

These are the plug-in rules of Calonico, Cattaneo and Titiunik (2014), with the variances and the
bias constants taken from a pilot fit, as by Calonico, Cattaneo, Farrell and Titiunik (2019).
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.discontinuity.coarse import is_tied
from kernstat.discontinuity.jump import Settings
from kernstat.discontinuity.sample import Pair, Sample, wider
from kernstat.discontinuity.sides import Adjustment, Sides


def select(sample: Sample, settings: Settings) -> Settings:
    """Return the settings with both bandwidths. A given bandwidth serves for the bias too."""
    degree, deriv, bandwidth, given = settings
    sample.require(degree + 1)
    if bandwidth:
        return settings._replace(bias_bandwidth=given or bandwidth)
    if given:
        sample.require(degree + 1, given, "bias_bandwidth")
    whole = _bulk(sample, degree + 3)
    if min(map(len, sample.distances)) < degree + 4:
        # No curvature can be estimated beyond that which the correction takes.
        return Settings(degree, deriv, given or whole, given or whole)
    rule = _Rule(sample, settings, whole)
    bias = given
    if bias is None:
        third = rule.width(degree + 2, degree + 2, whole, regularised=False)
        bias = rule.width(degree + 1, degree + 1, third)
    bandwidth = rule.width(degree, deriv, bias)
    near = sample.part(sample.window(bias))
    if near.n_values <= tuning.FEW_SCORES and is_tied(near):
        least = max(_least(sample, degree + 1))
        bias = least, least
    bandwidth, bias = sample.snapped(bandwidth), sample.snapped(bias)
    return Settings(degree, deriv, bandwidth, given or wider(bias, bandwidth))


def _least(sample: Sample, degree: int) -> Pair:
    """Return the narrowest windows that leave a polynomial some residuals."""
    return sample.reach(degree + 2, sample.least_rows * (degree + 1) + len(sample.z))


def _bulk(sample: Sample, degree: int) -> Pair:
    """Return the windows that hold each side but for its far outliers."""
    ends = sample.reach(len(sample.x))
    below, above = (
        min(end, tuning.FAR_SCORES * most or end)
        for end, most in zip(ends, sample.distances_at(0.9), strict=True)
    )
    return wider((below, above), _least(sample, degree))


class _Rule:
    """The step that gives the bandwidth for one coefficient, from that for the next."""

    def __init__(self, sample: Sample, settings: Settings, whole: Pair) -> None:
        self.widest, self.rows = max(whole), sample
        self.pilot = max(
            min(_rule_of_thumb(sample), self.widest), *_least(sample, settings.degree + 2)
        )
        sample = sample.part(sample.window((self.widest, self.widest)))
        # What matters here is the variance itself, and not the caution of an interval.
        cov_type = "HC2" if sample.errors.groups is None else sample.errors.cov_type
        sample = replace(
            sample, errors=replace(sample.errors, cov_type=cov_type, bias_correction=True)
        )
        self.sample = sample.of(self._response(sample, settings))

    def _response(self, sample: Sample, settings: Settings) -> Array:
        """Return the one response whose jump has the error of the estimate."""
        y = sample.y - sample.y[:, sample.split, None]
        if len(sample.z):
            widths = self.widest, self.widest
            y = Adjustment(sample.z, Sides(sample, settings.degree + 3, widths)).apply(y)
        if len(y) == 1:
            return y[0]
        rows = sample.window((self.pilot, self.pilot))
        near, local = sample.part(rows), y[:, rows]
        fit = Sides(near, settings.degree, (self.pilot, self.pilot))
        row = fit.row(settings.deriv)
        response, treatment = local @ row
        # A weak first stage gives a wild ratio, which this shrinks to 0.
        square = treatment**2 + tuning.WEAK_SHRINKAGE * _variance(near, fit, row, local[1])
        return y[0] - (response * treatment / square if square else 0.0) * y[1]

    def width(self, degree: int, power: int, outer: Pair, regularised: bool = True) -> Pair:
        """Return the bandwidth for the jump in a coefficient; `outer` is that for its bias."""
        pilot = self.pilot, self.pilot
        near = self.sample.part(self.sample.window(pilot))
        fit = Sides(near, degree, pilot)
        row = fit.row(power)
        variance, leading = (
            _variance(near, fit, row, near.y[0]),
            fit.moments(row, near.x, degree + 1),
        )
        near = self.sample.part(self.sample.window(outer))
        near = _pooled(near) if near.errors.groups is None else near
        fit = Sides(near, degree + 1, outer)
        row = fit.row(degree + 1, leading)
        square = float(row @ near.y[0]) ** 2
        if regularised:
            square += tuning.BIAS_REGULARISATION * _variance(near, fit, row, near.y[0])
        # Both are at the pilot's width, so that the optimum is a multiple of it.
        ratio = (
            (2 * power + 1) * variance / (2 * (degree + 1 - power) * square) if square else math.inf
        )
        exact = variance**0.5 <= 1e-11 * np.abs(near.y).max() * np.abs(row).sum() >= square**0.5
        best = math.inf if exact else self.pilot * ratio ** (1 / (2 * degree + 3))
        width = max(min(best, self.widest), *_least(self.rows, degree))
        return width, width


def _variance(sample: Sample, fit: Sides, row: Array, y: Array) -> float:
    return sample.variance(row, fit.residuals(y), sample.errors, fit.leverage, 0).value


def _pooled(sample: Sample) -> Sample:
    """Return the means of short runs of many untied rows, which tell as much of a wide fit."""
    run = min(sample.sizes) // sizes.CUTOFF_CELLS
    if run < 2 or (starts := sample.runs(run)) is None:
        return sample
    if (w := sample.weights) is None:
        mass, values = np.diff(starts, append=len(sample.x)) * 1.0, (sample.x, sample.y)
    else:
        mass, values = np.add.reduceat(w, starts), (w * sample.x, w * sample.y)
    x, y = (np.add.reduceat(each, starts, axis=-1) / mass for each in values)
    return Sample(x, y, y[:0], mass, sample.errors, sample.kernel)


def _rule_of_thumb(sample: Sample) -> float:
    """Return the normal reference bandwidth of the score's density, for its distinct values."""
    n, kernel = sample.nobs, sample.kernel
    quartiles = np.ptp(sample.at_ranks([n // 4, 3 * n // 4])) / 1.349
    spread = min(sample.deviation, quartiles or math.inf)
    constant = 8 * math.sqrt(math.pi) * kernel.roughness / (3 * kernel.mu2**2)
    return spread * (constant / sample.n_values) ** 0.2
