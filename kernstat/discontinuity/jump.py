"""The effect at the cutoff, conventional and corrected for bias, at given bandwidths."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.discontinuity.coarse import checking_widths, is_tied, misfit
from kernstat.discontinuity.sample import Pair, Sample, wider
from kernstat.discontinuity.sides import Adjustment, Sides
from kernstat.discontinuity.variance import Variance
from kernstat.inference.effects import Effects
from kernstat.inference.pointwise import t_quantile


class Settings(NamedTuple):
    """The degree, the derivative that jumps, and both bandwidths; None for one to select."""

    degree: int
    deriv: int
    bandwidth: Pair | None = None
    bias_bandwidth: Pair | None = None


class Estimate(NamedTuple):
    """An effect; for a ratio, also the two jumps from which its interval is found."""

    effect: Effects
    jumps: Effects | None = None

    @property
    def pvalue(self) -> float:
        """The p-value of no effect. A ratio is 0 when the response does not jump."""
        return float((self.effect if self.jumps is None else self.jumps).pvalues[0])

    def limits(self, alpha: float) -> Array:
        """Return the interval. That of a ratio is Anderson and Rubin's, and may be infinite."""
        if self.jumps is None:
            return self.effect.limits(alpha)[0]
        # The effects t for which the response less t times the treatment may have no jump.
        jumps, critical = self.jumps.params, np.max(t_quantile(self.jumps.df, alpha))
        (c, b), (_, a) = np.outer(jumps, jumps) - critical**2 * self.jumps.cov
        if a <= 0:
            return np.array([-np.inf, np.inf])
        return (b + np.array([-1, 1]) * math.sqrt(max(b * b - a * c, 0))) / a

    def numbers(self, alpha: float) -> list[float]:
        """Return the estimate, its standard error, t, the p-value and the two limits."""
        first = [self.effect.params[0], self.effect.bse[0], self.effect.tvalues[0]]
        return [*first, self.pvalue, *self.limits(alpha)]


class Jump:
    """Calonico, Cattaneo and Titiunik's estimator. Its jumps are linear in the responses.

    Attributes
    ----------
    sample : Sample
        The rows that it reads.
    fit, finer : Sides
        The fits of the given degree, and those of one degree more that estimate their bias.
    adjustment : Adjustment or None
        The covariates' part.
    y : ndarray
        The response and any treatment, less that part and less a constant.
    """

    def __init__(self, sample: Sample, settings: Settings) -> None:
        degree, _, bandwidth, bias_bandwidth = self.settings = settings
        assert bandwidth and bias_bandwidth
        widths = wider(bandwidth, bias_bandwidth)
        near = sample.part(sample.window(widths))
        near.require(degree, bandwidth, "bandwidth")
        near.require(degree + 1, bias_bandwidth, "bias_bandwidth, by default the bandwidth,")
        self.coarse = sample.errors.cov_type in ("local", "cluster") and is_tied(near)
        if self.coarse:
            widths = checking_widths(sample, widths, degree + 1)
            near = sample.part(sample.window(widths))
        self.sample = near
        self.fit, self.finer = (
            Sides(near, degree, bandwidth),
            Sides(near, degree + 1, bias_bandwidth),
        )
        self.y, self.adjustment = near.y - near.y[:, near.split, None], None
        if len(near.z):
            outer = [Sides(near, degree + 1, widths)] if widths != bias_bandwidth else []
            self.adjustment = Adjustment(near.z, self.fit, self.finer, *outer)
            self.y = self.adjustment.apply(self.y)

    @cached_property
    def rows(self) -> tuple[Array, Array]:
        """The l of the conventional jump, and that of the corrected one."""
        degree, deriv = self.settings[:2]
        plain = self.fit.row(deriv) * math.factorial(deriv)
        leading = self.fit.moments(plain, self.sample.x, degree + 1)
        return plain, plain - self.finer.row(degree + 1, leading)

    def variance(self, y: Array, corrected: bool) -> Variance:
        """Return the variance of the jump in a combination of the rows of `self.y`."""
        sides, row = self.finer if corrected else self.fit, self.rows[corrected]
        errors = replace(self.sample.errors, bias_correction=corrected)
        spent, adjustment = 2 * (self.settings.degree + 1 + corrected), self.adjustment
        spent += adjustment.rank if adjustment else 0
        # The HC types are the textbook's, which take the covariates' coefficients as known.
        if not corrected or errors.cov_type.startswith("HC"):
            adjustment = None

        def leverage(codes: Array | None) -> Array:
            own = sides.leverage(codes)
            if adjustment is None:
                return own
            # These come from different windows, so that their sum can pass 1.
            return np.minimum(
                own + adjustment.leverage(codes), np.maximum(own, tuning.MOST_LEVERAGE)
            )

        row = adjustment.whole(row) if adjustment else row
        variance = self.sample.variance(row, sides.residuals(y), errors, leverage, spent)
        if corrected and self.coarse:
            return variance.plus(misfit(self.sample, row, y, self.settings.degree + 1))
        return variance

    def jump(self, index: int, corrected: bool) -> Estimate:
        """Return the jump in the response, at index 0, or in the treatment."""
        y = self.y[index]
        return Estimate(_effect(self.rows[corrected] @ y, self.variance(y, corrected)))

    def estimate(self, corrected: bool) -> Estimate:
        """Return the jump, or in a fuzzy design its ratio to that of the treatment."""
        if len(self.y) == 1:
            return self.jump(0, corrected)
        response, treatment = self.y @ self.rows[0]
        if abs(treatment) <= 1e-10 * (np.abs(self.rows[0]) @ np.abs(self.y[1])):
            raise NoFirstStageError(
                "The treatment does not change at the cutoff within the bandwidth, so its effect "
                "is not identified. Check the cutoff and the treatment's column."
            )
        ratio = response / treatment
        # The ratio is linearised, so that its bias and variance are those of one more jump.
        net = self.y[0] - ratio * self.y[1]
        spread = self.variance(net, corrected)
        value = ratio + (self.rows[1] @ net / treatment if corrected else 0)
        effect = _effect(value, Variance(spread.value / treatment**2, spread.df))
        return Estimate(effect, self._jumps() if corrected else None)

    def _jumps(self) -> Effects:
        """Return both corrected jumps. Their covariance follows from the variance of a sum."""
        first, second = (self.variance(y, True) for y in self.y)
        a, b = math.sqrt(first.value), math.sqrt(second.value)
        correlation = 0.0
        if a and b:
            plus, minus = (self.variance(self.y[0] / a + s * self.y[1] / b, True) for s in (1, -1))
            correlation = (plus.value - minus.value) / (plus.value + minus.value)
        cov = np.array([[a * a, correlation * a * b], [correlation * a * b, b * b]])
        return Effects(self.y @ self.rows[1], cov, np.full(2, first.df), 0)


class NoFirstStageError(ValueError):
    """The treatment has no jump at all."""


def _effect(value: float, variance: Variance) -> Effects:
    return Effects(np.array([value]), np.array([[variance.value]]), np.array([variance.df]), 0)
