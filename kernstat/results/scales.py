"""The way from the scale of the local polynomial to the one shown."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernstat.arrays import Array
from kernstat.fits.density import score_limits
from kernstat.fits.likelihood.fit import LikelihoodFit
from kernstat.inference.correction import corrected
from kernstat.results.query import Query


class Scale:
    """The scale of the local polynomial itself."""

    has_observations = True

    def value(self, estimate: Array) -> Array:
        """Return an estimate."""
        return estimate

    def error(self, estimate: Array, se: Array) -> Array:
        """Return its standard error."""
        return se

    def limits(self, estimate: Array, se: Array, critical: Array | float) -> tuple[Array, Array]:
        """Return the limits of its interval."""
        return estimate - critical * se, estimate + critical * se


@dataclass(frozen=True, eq=False)
class Affine(Scale):
    """A shift and a stretch of the link scale."""

    shift: Array | float = 0.0
    stretch: Array | float = 1.0
    has_observations = False

    def value(self, estimate: Array) -> Array:
        """Return an estimate."""
        return estimate * self.stretch + self.shift

    def error(self, estimate: Array, se: Array) -> Array:
        """Return its standard error."""
        return se * np.abs(self.stretch)

    def limits(self, estimate: Array, se: Array, critical: Array | float) -> tuple[Array, Array]:
        """Return the limits of its interval."""
        return super().limits(self.value(estimate), self.error(estimate, se), critical)


@dataclass(frozen=True, eq=False)
class InverseLink(Scale):
    """The scale of the response. With `guard`, a window with few events gets a score limit."""

    fit: LikelihoodFit
    query: Query
    guard: bool
    has_observations = False

    @property
    def _offset(self) -> Array | float:
        return 0.0 if self.query.offset is None else self.query.offset

    def value(self, estimate: Array) -> Array:
        """Return an estimate."""
        return self.fit.response.mean(estimate + self._offset)

    def error(self, estimate: Array, se: Array) -> Array:
        """Return its standard error, by the delta method."""
        return se * np.abs(self.fit.response.slope(estimate + self._offset))

    def limits(self, estimate: Array, se: Array, critical: Array | float) -> tuple[Array, Array]:
        """Return the limits on the link scale, mapped back."""
        response = self.fit.response
        ends = [end + self._offset for end in super().limits(estimate, se, critical)]
        low, high = np.sort([response.mean(end) for end in ends], axis=0)
        if response.bounded and not response.is_log:
            allowed = response.allows(np.array(ends), estimate + self._offset).all(axis=0)
            if not allowed.all():
                low, high = np.where(allowed, [low, high], self._stand_in(estimate, se, critical))
        vague = se > 1
        if self.guard and response.known_scale and response.is_unitless and vague.any():
            floor, ceiling = self._score_limits(critical)
            low, high = (
                np.where(vague, np.fmax(low, floor), low),
                np.where(vague, np.fmin(high, ceiling), high),
            )
            centre = self.value(estimate)
            low, high = np.minimum(low, centre), np.maximum(high, centre)
        return low, np.minimum(high, 1.0) if response.name == "Binomial" else high

    def _stand_in(self, estimate: Array, se: Array, critical: Array | float) -> Array:
        """Return limits for where those on the link scale give no mean."""
        response = self.fit.response
        if getattr(response.family.link, "power", 0) > 0:
            # Such a link reaches a mean of 0, which the data may well allow.
            high = response.mean(np.maximum(estimate + self._offset, 0) + critical * se)
            if self.guard and response.known_scale:
                high = np.maximum(high, self._score_limits(critical)[1])
            return np.array([0 * high, high])
        mean = self.value(estimate)
        mean = mean if response.name == "Gaussian" else np.abs(mean)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.exp(np.minimum(critical * self.error(estimate, se) / np.abs(mean), 50))
        return np.sort([mean / ratio, mean * ratio], axis=0)

    def _score_limits(self, critical: Array | float) -> tuple[Array, Array]:
        """Return limits like Wilson's. Those of Wald run to the whole range when events are few."""
        fit, at = self.fit, self.query.at
        offset = fit.offset if fit.response.is_log else None
        smoother = corrected(fit.base if offset is None else fit.base.reweighted(np.exp(offset)))
        rows = 1 / smoother.evaluate(at, v=[smoother.unit_variance]).variances[0]
        rows = rows if offset is None else rows / np.exp(self._offset)

        def ceiling(mean: Array) -> Array:
            return score_limits(mean, mean / rows, 1 / rows, critical)[1]

        mean = self.value(fit.predict(at))
        floor = 1 - ceiling(1 - mean) if fit.response.name == "Binomial" else 0 * mean
        return floor, ceiling(mean)
