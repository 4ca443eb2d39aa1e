"""What local likelihood needs from a statsmodels family."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from kernstat.arrays import Array
from kernstat.lazy import cached_property
from kernstat.validation import choice

# A polynomial that runs far outside its window is cut off here, so that nothing overflows.
LOG_LIMIT, LOGIT_LIMIT = 300.0, 30.0
# These links may have heavy tails, which matter far out.
_UNCLIPPED = ("Cauchy", "CDFLink")


class ClosedForm(NamedTuple):
    """The binomial's logit, or else a log link with the variance μ(linear + quadratic μ)."""

    logit: bool
    linear: float = 1.0
    quadratic: float = 1.0


def closed_form(y: Any, eta: Any, form: ClosedForm) -> tuple[Any, Any]:
    """Return the information and the score. This runs on arrays, and compiled."""
    limit = LOGIT_LIMIT if form.logit else LOG_LIMIT
    odds = np.exp(np.minimum(np.maximum(eta, -limit), limit))
    share = 1.0 / (form.linear + form.quadratic * odds)
    mean = odds * share
    return (mean * share, y - mean) if form.logit else (mean, y * share - mean)


@dataclass(frozen=True, eq=False)
class Response:
    """A family and its link, with the guards that small windows need.

    Attributes
    ----------
    family : statsmodels.genmod.families.Family
        The family.
    """

    family: Any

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
        return {
            ("Binomial", "Logit"): ClosedForm(True),
            ("Poisson", "Log"): ClosedForm(False, 1.0, 0.0),
            ("Gamma", "Log"): ClosedForm(False, 0.0, 1.0),
            ("NegativeBinomial", "Log"): ClosedForm(False, 1.0, self._alpha),
        }.get((self.name, self.link_name))

    @property
    def _alpha(self) -> float:
        return float(getattr(self.family, "alpha", 0))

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
        return self.link_name in ("Log", "Logit", "Probit", "CLogLog", "LogLog", *_UNCLIPPED)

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
        information, score = self.score(y, eta)
        return information, score / np.maximum(information, 1e-300)

    def score(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Return each row's information about its linear predictor, and its score."""
        if self.form:
            return closed_form(y, eta, self.form)
        eta = self._tame(eta)
        mean = self.mean(eta)
        # statsmodels' own derivatives of these two links are several times slower.
        if self.link_name == "Probit":
            slope = np.exp(eta * eta * -0.5) * (2 * np.pi) ** -0.5
        elif self.link_name == "InversePower":
            slope = -(mean * mean)
        else:
            slope = self.family.link.inverse_deriv(eta)
        slope = np.where(np.abs(slope) > 1e-150, slope, 1e-150)
        variance = mean * mean if self.name == "Gamma" else self.family.variance(mean)
        information = slope * slope / variance
        score = information * (y - mean) / slope
        # Outside its window, a polynomial may give no mean at all.
        lost = ~np.isfinite(score)
        information[lost] = score[lost] = 0.0
        return information, score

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
            parts = self.family.loglike_obs(y, self._inside(mean), weights, scale)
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
        for _ in range(30 if self.bounded else 0):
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
        limit = LOG_LIMIT if self.is_log else LOGIT_LIMIT if self.link_name == "Logit" else 7.0
        if self.link_name in ("CLogLog", "LogLog"):
            return np.clip(eta, *((-30, 3) if self.link_name == "CLogLog" else (-3, 30)))
        return (
            np.clip(eta, -limit, limit)
            if self.is_unitless and self.link_name not in _UNCLIPPED
            else eta
        )

    def _inside(self, mean: Array) -> Array:
        if self.name == "Binomial":
            return np.clip(mean, 1e-15, 1 - 1e-15)
        return mean if self.name == "Gaussian" else np.maximum(mean, 1e-300)


def is_overdispersed(dispersion: float, df: float) -> bool:
    """Return whether Pearson's χ² over its `df` is three standard errors above 1."""
    return dispersion > 1 + 3 * (2 / df) ** 0.5


_FAMILIES = ("Binomial", "Poisson", "Gamma", "Gaussian", "InverseGaussian", "NegativeBinomial")


FAMILY_NAMES = {name.lower(): name for name in _FAMILIES[:4]}


def as_family(family: Any) -> Any:
    """Return a copy of a statsmodels family that is given as an instance, a class or a name."""
    from statsmodels.genmod import families

    if isinstance(family, str):
        family = getattr(families, FAMILY_NAMES[choice("family", family.lower(), FAMILY_NAMES)])
        # The canonical link of the gamma family does not keep the mean positive.
        family = family(families.links.Log()) if family is families.Gamma else family
    family = family() if isinstance(family, type) else family
    if type(family).__name__ not in _FAMILIES or not isinstance(family, families.Family):
        raise TypeError(
            f"family must be one of statsmodels' {', '.join(_FAMILIES)}, such as "
            f"sm.families.Poisson(), not {family!r}."
        )
    family = copy.deepcopy(family)
    # A binomial family remembers the trials of the last GLM that it served.
    family.n = 1
    return family
