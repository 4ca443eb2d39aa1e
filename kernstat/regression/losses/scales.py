"""The way from the scale of the local polynomial to the one shown."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from kernstat.common.arrays import Array, Points
from kernstat.inference.covariance import Spread
from kernstat.inference.family import family_quantile, score_limits
from kernstat.inference.pointwise import Pointwise, t_quantile
from kernstat.regression.losses.likelihood import REACH, LikelihoodFit


@dataclass(frozen=True, eq=False)
class Scale:
    """A shift and a stretch of the local polynomial's scale, with limits that may be `confined`.

    With a `sign`, the estimate is known to have it before it is stretched.
    """

    shift: Array | float = 0.0
    stretch: Array | float = 1.0
    confined: Callable[[Array], Array] = np.asarray
    has_observations: bool = False
    sign: int = 0

    def value(self, estimate: Array) -> Array:
        """Return an estimate."""
        return estimate * self.stretch + self.shift

    def error(self, estimate: Array, se: Array) -> Array:
        """Return its standard error."""
        return se * np.abs(self.stretch)

    def limits(self, estimate: Array, se: Array, critical: Array | float) -> tuple[Array, Array]:
        """Return the limits of its interval."""
        ends = [estimate + k * critical * se for k in (-1, 1)]
        ends = [np.where(end * self.sign < 0, 0.0, end) for end in ends] if self.sign else ends
        low, high = (self.confined(self.value(end)) for end in ends)
        return np.minimum(low, high), np.maximum(low, high)

    def columns(self, estimates: Pointwise, alpha: float) -> dict[str, Array]:
        """Return the fit with its pointwise interval, and the centre of that."""
        fit, centre = estimates
        se = np.sqrt(centre.variance)
        lower, upper = self.limits(centre.value, se, t_quantile(centre.df, alpha))
        return {
            "mean": self.value(fit.value),
            "mean_se": self.error(fit.value, np.sqrt(fit.variance)),
            "mean_ci_lower": lower,
            "mean_ci_upper": upper,
            "corrected": self.value(centre.value),
            "corrected_se": self.error(centre.value, se),
        }

    def observations(self, centre: Spread, noise: Array | float, weights: Array | float) -> Array:
        """Return the variance of a new observation, where `noise` is that at a weight of 1."""
        return centre.variance + noise / weights

    def observation_limits(
        self, centre: Array, variance: Array, weights: Array | float, df: float, alpha: float
    ) -> tuple[Array, Array]:
        """Return the limits of the interval for a new observation."""
        return self.limits(centre, np.sqrt(variance), t_quantile(df, alpha))


class Ratio(Scale):
    """The scale of a ratio, from that of its logarithm."""

    def value(self, estimate: Array) -> Array:
        """Return an estimate."""
        with np.errstate(over="ignore"):
            return np.exp(estimate + self.shift)

    def error(self, estimate: Array, se: Array) -> Array:
        """Return its standard error, by the delta method."""
        return se * self.value(estimate)


class Proportion(Scale):
    """The scale of a least squares fit to a 0/1 response."""

    def limits(self, estimate: Array, se: Array, critical: Array | float) -> tuple[Array, Array]:
        """Return the limits of an interval about the nearest estimate that is a proportion."""
        low, high = np.clip(super().limits(np.clip(estimate, 0, 1), se, critical), 0, 1)
        return low, high


@dataclass(frozen=True, eq=False, kw_only=True)
class InverseLink(Scale):
    """The scale of the response. With `use_score`, a window with few events gets a score limit.

    With `as_one_row` the window's rows are not known, and a count gets the limit of a single one.
    """

    fit: LikelihoodFit
    at: Points | None
    use_score: bool
    as_one_row: bool = False

    def value(self, estimate: Array) -> Array:
        """Return an estimate."""
        return self.fit.response.in_range(self.fit.response.mean(estimate + self.shift))

    def error(self, estimate: Array, se: Array) -> Array:
        """Return its standard error, by the delta method."""
        return se * np.abs(self.fit.response.slope(estimate + self.shift))

    def limits(self, estimate: Array, se: Array, critical: Array | float) -> tuple[Array, Array]:
        """Return the limits on the link scale, mapped back."""
        response = self.fit.response
        ends = [estimate + self.shift + k * critical * se for k in (-1, 1)]
        low, high = np.sort([response.mean(end) for end in ends], axis=0)
        if response.bounded and not response.is_log:
            allowed = response.allows(np.array(ends), estimate + self.shift).all(axis=0)
            if response.has_pole:
                # Near the pole, a mapped limit is as large as chance makes it.
                allowed &= critical * se < 0.8 * np.abs(estimate + self.shift)
            if not allowed.all():
                low, high = np.where(
                    allowed, [low, high], self._fallback_limits(estimate, se, critical)
                )
        imprecise = se > 1
        if self.use_score and response.has_zeros and response.is_unitless and imprecise.any():
            floor, ceiling = self._score_limits(critical)
            # A fit that dives where there are no events must still allow for about one.
            high = np.where(imprecise, np.fmin(np.fmax(high, ceiling / critical**2), ceiling), high)
            if response.name == "Binomial":
                low = np.where(imprecise, np.fmin(low, 1 - (1 - floor) / critical**2), low)
            low = np.minimum(np.where(imprecise, np.fmax(low, floor), low), self.value(estimate))
            high = np.maximum(high, self.value(estimate))
        if self.as_one_row and response.is_log and response.known_scale and imprecise.any():
            mean = self.value(np.maximum(estimate, self.fit.predict(self.at)))
            empty = imprecise & (mean < 1) & self.fit.is_inside(self.at)
            ceiling = score_limits(mean, mean, np.ones(1), critical)[1]
            high = np.where(empty, np.fmin(high, ceiling), high)
        if response.is_log and not response.known_scale and self.fit.offset is None:
            # Between the rows, a mean cannot well be far above every response.
            most = np.maximum(
                2 * REACH * self.fit.y.max() * np.exp(self.shift), self.value(estimate)
            )
            high = np.where(self.fit.is_inside(self.at), np.minimum(high, most), high)
        return response.in_range(low), response.in_range(high)

    def observations(self, centre: Spread, noise: Array | float, weights: Array | float) -> Array:
        """Return the variance of a new observation, where `noise` is the dispersion."""
        error = self.fit.response.family.variance(self.value(centre.value)) * noise / weights
        return error + self.error(centre.value, np.sqrt(centre.variance)) ** 2

    def observation_limits(
        self, centre: Array, variance: Array, weights: Array | float, df: float, alpha: float
    ) -> tuple[Array, Array]:
        """Return the family's quantiles, further out where its dispersion is only estimated."""
        tail = max(float(special.ndtr(-t_quantile(df, alpha))), alpha / 1e3)
        moments = (self.value(centre), variance, np.broadcast_to(weights, len(centre)))
        low, high = (family_quantile(self.fit.response, q, *moments) for q in (tail, 1 - tail))
        return low, high

    def _fallback_limits(self, estimate: Array, se: Array, critical: Array | float) -> Array:
        """Return limits for where those on the link scale give no mean."""
        response = self.fit.response
        if getattr(response.family.link, "power", 0) > 0:
            # Such a link reaches a mean of 0, which the data may well allow.
            high = response.mean(np.maximum(estimate + self.shift, 0) + critical * se)
            if self.use_score and response.has_zeros:
                high = np.maximum(high, self._score_limits(critical)[1])
            return np.array([0 * high, high])
        mean = self.value(estimate)
        mean = mean if response.name == "Gaussian" else np.abs(mean)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.exp(np.minimum(critical * self.error(estimate, se) / np.abs(mean), 50))
            ratio = np.clip(
                ratio, 5, np.maximum(REACH * np.abs(self.fit.y).max() / np.abs(mean), 5)
            )
        return np.sort([mean / ratio, mean * ratio], axis=0)

    def _score_limits(self, critical: Array | float) -> tuple[Array, Array]:
        """Return limits like Wilson's. With few events Wald's are far too wide, or vanish."""
        fit, at = self.fit, self.at
        rows = fit.trials(at)
        if fit.offset is not None and fit.response.is_log:
            rows = rows / np.exp(self.shift * fit.response.exposure_power)

        def ceiling(mean: Array) -> Array:
            if not fit.response.known_scale:
                # The limit at a mean of 0, added on the scale on which the variance is constant.
                root = fit.response.exposure_power / 2
                with np.errstate(over="ignore"):
                    return (mean**root + critical * np.sqrt(fit.dispersion / rows)) ** (1 / root)
            return score_limits(mean, mean / rows, 1 / rows, critical)[1]

        mean = self.value(fit.predict(at))
        floor = 1 - ceiling(1 - mean) if fit.response.name == "Binomial" else 0 * mean
        return floor, ceiling(mean)
