"""What local likelihood needs from a statsmodels family."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.inference.links import LIMITS, LINKS, POWER, ClosedForm, closed_form

# The coefficients of each variance function, as a cubic in the mean.
_VARIANCES = {
    "Gaussian": (1.0, 0.0, 0.0, 0.0),
    "Poisson": (0.0, 1.0, 0.0, 0.0),
    "Binomial": (0.0, 1.0, -1.0, 0.0),
    "Gamma": (0.0, 0.0, 1.0, 0.0),
    "InverseGaussian": (0.0, 0.0, 0.0, 1.0),
}
# The variance of a count or proportion is held at no less than this share of its typical value.
LEAST_VARIANCE = 0.01


@dataclass(frozen=True, eq=False)
class Response:
    """A family and its link, with the guards that small windows need.

    Attributes
    ----------
    family : statsmodels.genmod.families.Family
        The family.
    limits : tuple or None
        The linear predictors past which the likelihood goes on as a parabola.
    """

    family: Any
    limits: tuple[float, float] | None = None

    @cached_property
    def name(self) -> str:
        """The name of the family."""
        return type(self.family).__name__

    @cached_property
    def link_name(self) -> str:
        """The usual name of the link, which statsmodels also offers in lower case."""
        link = type(self.family.link)
        if link.__module__.startswith("statsmodels.") and link.__name__.islower():
            link = link.__base__ or link
        return "Identity" if getattr(self.family.link, "power", 0) == 1 else link.__name__

    @cached_property
    def form(self) -> ClosedForm | None:
        """The closed form of the family's score, if it has one."""
        link, power = self.link_name, getattr(self.family.link, "power", None)
        if not (link in LINKS or self._is_power) or (self.bounded and not self.limits):
            return None
        variance = _VARIANCES.get(self.name) or (0.0, 1.0, float(self.family.alpha), 0.0)
        low, high = self.limits or LIMITS.get(link, (-np.inf, np.inf))
        # For a probability's link, Newton's steps settle sooner than Fisher's on rare events.
        newton = self.bounded or link in ("Probit", "CLogLog", "LogLog")
        return ClosedForm(
            LINKS.get(link, POWER), float(power or 0), variance, low, high, self.bounded, newton
        )

    @property
    def _is_power(self) -> bool:
        link = type(self.family.link)
        return link.__module__.startswith("statsmodels.") and hasattr(self.family.link, "power")

    def limited(self, y: Array, reach: float) -> Response:
        """Return the response whose likelihood has no edge, for fits to `y`.

        Otherwise a row of next to no weight could hold a window's polynomial at the edge of the
        link's range, where scoring jams. An amount keeps its likelihood for means within
        a factor `reach` of the responses, and a count for all but the least.
        """
        if not self.bounded or not (self.is_log or self._is_power):
            return self
        size = float(np.abs(y).max()) or 1.0
        low, high = max(np.abs(y).min(), 1e-12 * size) / reach, reach * size
        if self.known_scale:
            low = 1e-80 if self.is_log else LEAST_VARIANCE * min(y.mean() or 1 / len(y), 1.0)
            high = high if self.has_pole else 1e30 * size
        if self.name == "Binomial":
            high = 1 - LEAST_VARIANCE * (1 - y.mean() or 1 / len(y))
        sign = -1 if self.has_pole and y.mean() < 0 else 1
        return replace(self, limits=self._predictors(sign * low, sign * high))

    def kept(self, eta: Array) -> Array:
        """Return estimates that stay inside the range of a count or proportion, if only just."""
        assert self.limits is not None
        means = np.sort(self.mean(np.array(self.limits)))
        top = 1 - (1 - means[1]) / 100 if self.name == "Binomial" else means[1]
        return np.clip(eta, *self._predictors(means[0] / 100, top))

    def _predictors(self, *means: float) -> tuple[float, float]:
        ends = (
            np.log(means) if self.is_log else np.power(means, self.family.link.power, dtype=float)
        )
        return float(ends.min()), float(ends.max())

    @property
    def known_scale(self) -> bool:
        """Whether the mean determines the variance."""
        return self.name in ("Binomial", "Poisson", "NegativeBinomial")

    @property
    def is_log(self) -> bool:
        """Whether the link is the logarithm."""
        return self.link_name == "Log"

    @property
    def is_least_squares(self) -> bool:
        """Whether the fit is the ordinary one."""
        return (self.name, self.link_name) == ("Gaussian", "Identity")

    @property
    def is_unitless(self) -> bool:
        """Whether the linear predictor is a logarithm or the quantile of a probability."""
        return self.link_name in (*LINKS, "Cauchy", "CDFLink")

    @property
    def bounded(self) -> bool:
        """Whether some values of the linear predictor give no valid mean."""
        if self.is_unitless:
            return self.is_log and self.name == "Binomial"
        return not self.is_least_squares

    @property
    def has_pole(self) -> bool:
        """Whether the mean is infinite where the linear predictor is 0."""
        return getattr(self.family.link, "power", 0) < 0

    def in_range(self, mean: Array) -> Array:
        """Return the nearest mean that the family allows."""
        if self.name == "Gaussian":
            return mean
        return np.clip(mean, 0, 1 if self.name == "Binomial" else np.inf)

    def allows(self, eta: Array, near: Array) -> Array:
        """Return where the linear predictor gives a mean of the right sign; `near` does."""
        signed = self.name == "Gaussian"
        allowed = signed | (self.mean(eta) > 0)
        # A power link has a pole or a fold at 0.
        if hasattr(self.family.link, "power"):
            allowed &= (eta * near if signed else eta) > 0
        return allowed

    def is_binary(self, y: Array) -> bool:
        """Return whether a response is single trials, which cannot be overdispersed."""
        return self.name == "Binomial" and not (y * (1 - y)).any()

    def check(self, y: Array, name: str) -> None:
        """Raise a ValueError unless `y` is in the family's range."""
        low, high = y.min(), y.max()
        if self.name == "Binomial" and (low < 0 or high > 1):
            need = "0 or 1, or a proportion with the number of trials as weights"
        elif self.name in ("Gamma", "InverseGaussian") and low <= 0:
            need = "positive"
        elif self.name != "Gaussian" and low < 0:
            need = "0 or more"
        else:
            return
        raise ValueError(
            f"The response {name!r} runs from {low:g} to {high:g}, but for the {self.name} "
            f"family it must be {need}."
        )

    def mean(self, eta: Array) -> Array:
        """Return the inverse link."""
        if self.link_name == "Probit":
            return special.ndtr(eta)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            return self.family.link.inverse(eta)

    def slope(self, eta: Array) -> Array:
        """Return the derivative of the mean in the linear predictor."""
        return self.family.link.inverse_deriv(self._tame(eta))

    def linearise(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Return the working weights and working residuals of Fisher scoring."""
        information, score, _ = self.score(y, eta)
        return information, score / np.maximum(information, 1e-300)

    def score(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        """Return each row's information about its linear predictor, its score and curvature."""
        if self.form:
            with np.errstate(all="ignore"):
                return closed_form(y, eta, self.form)
        eta = self._tame(eta)
        mean = self.mean(eta)
        slope = self.family.link.inverse_deriv(eta)
        slope = np.where(np.abs(slope) > 1e-150, slope, 1e-150)
        information = slope * slope / self.family.variance(mean)
        score = information * (y - mean) / slope
        # Outside its window, a polynomial may give no mean at all.
        lost = ~np.isfinite(score)
        information[lost] = score[lost] = 0.0
        return information, score, information

    def pearson(self, y: Array, mean: Array) -> Array:
        """Return the squared Pearson residuals."""
        return (y - mean) ** 2 / np.maximum(self.family.variance(mean), 1e-300)

    def deviance(self, y: Array, mean: Array) -> Array:
        """Return each row's deviance."""
        with np.errstate(all="ignore"):
            return self.family.resid_dev(y, self._inside(mean)) ** 2

    def loglike(
        self,
        y: Array,
        mean: Array,
        weights: Array | None,
        scale: float,
        counts: Array | None = None,
    ) -> float:
        """Return the log-likelihood, with each row taken `counts` times."""
        weights = np.ones(len(y)) if weights is None else weights
        with np.errstate(all="ignore"):
            mean = self._inside(mean)
            if self.name == "Binomial":
                # The weights are the numbers of trials, which statsmodels takes as precisions.
                hits, misses = weights * y, weights * (1 - y)
                parts = hits * np.log(mean) + misses * np.log1p(-mean)
                parts -= special.betaln(hits + 1, misses + 1) + np.log1p(weights)
            else:
                parts = self.family.loglike_obs(y, mean, weights, scale)
            return float(np.sum(parts if counts is None else parts * counts))

    def on_boundary(self, mean: Array) -> Array:
        """Return which means are at an end of the family's range."""
        return self.known_scale & ((mean <= 0) | ((self.name == "Binomial") & (mean >= 1 - 1e-14)))

    def nudged(self, y: Array, rows: Array | int) -> Array:
        """Return `y` as if a quarter of an event, and of a non-event, joined so many `rows`."""
        if self.name == "Binomial":
            return (y * rows + 0.25) / (rows + 0.5)
        return y + 0.25 / rows if self.known_scale else y

    def start(self, y: Array) -> float:
        """Return a constant on the link scale from which scoring can begin."""
        return float(self.family.link(self.nudged(y.mean(), len(y))))

    def step_length(self, change: Array, eta: Array, move: Array, near: Array) -> Array:
        """Return what fraction of a scoring step is safe in each window."""
        length = np.minimum(1, 2 / np.sqrt(change)) if self.is_unitless else np.ones(len(change))
        for _ in range(30 if self.bounded and not self.limits else 0):
            trial = eta + length[:, None] * move
            valid = self.allows(trial, eta)
            if self.name == "Binomial":
                valid &= self.mean(trial) < 1
            broken = (~valid & (near > 0)).any(axis=1)
            if not broken.any():
                break
            length[broken] /= 2
        return length

    def _tame(self, eta: Array) -> Array:
        """Keep a polynomial that runs far outside its window from overflowing."""
        return np.clip(eta, *LIMITS[self.link_name]) if self.link_name in LIMITS else eta

    def _inside(self, mean: Array) -> Array:
        if self.name == "Binomial":
            return np.clip(mean, 1e-15, 1 - 1e-15)
        return mean if self.name == "Gaussian" else np.maximum(mean, 1e-300)


def is_overdispersed(dispersion: float, df: float) -> bool:
    """Return whether Pearson's χ² over its `df` is three standard errors above 1."""
    return dispersion > 1 + 3 * (2 / df) ** 0.5
