"""A binomial fit beside absorbed units of few trials, given each unit's number of events."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.regression.losses.likelihood import AdditiveFit

# So many frequencies on each side of 0 invert a characteristic function to about four digits.
_FREQUENCIES = 5


def conditional_means(p: Array, trials: Array, events: Array, units: Array) -> Array:
    """Return each trial's chance of an event, given its unit's `events`, which `p` must expect."""
    variance = np.bincount(units, trials * p * (1 - p))
    period = np.maximum(2 * _FREQUENCIES + 1, _FREQUENCIES * np.sqrt(variance))
    above, below = np.zeros(len(p)), np.ones(len(events))
    for k in range(1, _FREQUENCIES + 1):
        angle = 2 * np.pi * k / period
        turn = np.expm1(1j * angle)[units]
        own = 1 + p * turn
        size = np.bincount(units, trials * np.log(own.real**2 + own.imag**2)) / 2
        whole = np.exp(size + 1j * (np.bincount(units, trials * np.angle(own)) - angle * events))
        above += 2 * (whole[units] * turn / own).real
        below += 2 * whole.real
    return p + p * (1 - p) * above / below[units]


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionalFit(AdditiveFit):
    """Local scoring in which each row is compared with its mean given its unit's total.

    An effect that is estimated from few trials inflates every other term. The totals are
    sufficient for the effects under the logit, so this is the conditional logit; under other links
    they nearly are.

    Attributes
    ----------
    units, row_trials : ndarray
        Each row's level of the largest absorbed factor, and its number of trials.
    """

    units: Array
    row_trials: Array

    def scoring(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Return the working weights and residuals."""
        response, units, busy = self.response, self.units, np.ones(len(y))
        busy[self.idle] = 0
        trials = self.row_trials * busy
        events = np.bincount(units, np.rint(trials * self.y))
        level = np.zeros(len(events))
        for j in range(100):
            at = response.tame(eta + level[units])
            p, slope = response.mean(at).clip(1e-13, 1 - 1e-13), response.slope(at)
            gap = events - np.bincount(units, trials * p)
            if np.abs(gap).max() < 1e-7:
                break
            # A bound that falls keeps Newton's steps from swinging.
            level += (gap / (np.bincount(units, trials * slope) + 1e-300)).clip(
                -3 * 0.9**j, 3 * 0.9**j
            )
        mean, ratio = conditional_means(p, trials, events, units), slope / (p * (1 - p))
        own = np.maximum(mean * (1 - mean), 1e-14)
        # Sweeping out the unit takes a share of each variance, which its total has taken already.
        total, squares = (np.bincount(units, trials * own**k) for k in (1, 2))
        own /= (1 - squares / (total**2 + 1e-300)).clip(0.5, 1)[units]
        weights = np.maximum(ratio**2 * own, 1e-300)
        score, counted = ratio * (y - mean), self.base.weighted(busy)
        # The scores tell nothing of a unit's level.
        level -= np.bincount(units, counted * score) / (
            np.bincount(units, counted * weights) + 1e-300
        )
        return weights, level[units] + score / weights

    @cached_property
    def effect_gains(self) -> Array:  # type: ignore[override]
        """What multiplies each row's effects, since its fitted mean lies too near its response."""
        eta = self.linear_predictor
        plain = self.response.linearise(self.y, eta)[0]
        return np.minimum(self.scoring(self.y, eta)[0] / np.maximum(plain, 1e-300), 4)
