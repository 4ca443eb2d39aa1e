"""What a statsmodels family gives to a fit: its score, its range and its limits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.inference import tweedie

POWER, LOG, LOGIT, PROBIT, CLOGLOG, LOGLOG = range(6)
LINKS = {"Log": LOG, "Logit": LOGIT, "Probit": PROBIT, "CLogLog": CLOGLOG, "LogLog": LOGLOG}
# A polynomial that runs far outside its window is cut off here, so that nothing overflows.
LIMITS = {
    "Log": (-200.0, 200.0),
    "Logit": (-30.0, 30.0),
    "Probit": (-7.0, 7.0),
    "CLogLog": (-30.0, 3.0),
    "LogLog": (-3.0, 30.0),
    "Cauchy": (-1e12, 1e12),
}


class ClosedForm(NamedTuple):
    """A link and a variance function."""

    link: int
    power: float  # η is the mean to this power, under a power link.
    variance: tuple[float, ...]  # The coefficients of a cubic in the mean.
    low: float
    high: float
    bounded: bool  # Whether the likelihood goes on as a parabola past `low` and `high`.
    newton: bool  # Whether steps take the observed information, and not the expected.
    exponent: float  # Tweedie's power of the mean, in place of the cubic; or 0.
    precision: float  # The beta's, whose score is not that of a variance function; or 0.


# The normal tail over the density at z ≤ 7, to rounding, as a polynomial in t = 1 - 8 / (z + 4).
_SERIES = np.polynomial.Chebyshev.interpolate(
    lambda t: special.erfcx((8 / (1 - t) - 4) / 2**0.5) * (np.pi / 2) ** 0.5, 17, [-1, 3 / 11]
)
_MILLS = _SERIES.convert(kind=np.polynomial.Polynomial).coef[::-1].copy()


def closed_form(y: Any, eta: Any, form: ClosedForm) -> tuple[Any, Any, Any]:
    """Return each row's information, score and curvature. It runs on arrays, and compiled."""
    link, (v0, v1, v2, v3) = form.link, form.variance
    rise = tame = np.minimum(np.maximum(eta, form.low), form.high)
    if link == POWER:
        if form.power == 1:
            mean, slope = tame, tame * 0.0 + 1.0
        else:
            if form.power == -1:
                mean = 1.0 / tame
            else:
                mean = tame * tame if form.power == 0.5 else np.exp(np.log(tame) / form.power)
            slope = mean / (tame * form.power)
    else:
        rise = np.exp(
            tame * tame * -0.5 if link == PROBIT else tame * -1.0 if link == LOGLOG else tame
        )
        if link == LOGIT:
            share = 1.0 / (1.0 + rise)
            mean = rise * share
            slope = mean * share
            if form.precision:
                # The digamma and trigamma functions, by four recurrences and asymptotic series.
                gap = trigamma = tame * 0.0
                for sign, size in (1.0, mean * form.precision), (-1.0, share * form.precision):
                    for k in range(4):
                        t = 1.0 / (size + float(k))
                        gap, trigamma = gap + t * sign, trigamma + t * t
                    t = 1.0 / (size + 4.0)
                    s = t * t
                    series = 1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132))))
                    gap = gap + (t * 0.5 + s * series) * sign
                    trigamma = trigamma + t + s * (0.5 + t * (1 / 6 - s * (1 / 30 - s * (1 / 42))))
                odds = (share * form.precision + 4.0) / (mean * form.precision + 4.0)
                slope = slope * form.precision
                information = slope * slope * trigamma
                return information, slope * (np.log(odds * y / (1.0 - y)) + gap), information
            if v2 == -1:
                return slope, y - mean, slope
        elif link == LOG:
            if v1 == 1 and v2 == 0:
                return rise, y - rise, rise
            mean = slope = rise
        elif link == PROBIT:
            t, slope = 1.0 - 8.0 / (abs(tame) + 4.0), rise * (2 * np.pi) ** -0.5
            tail = t * 0.0
            for coefficient in _MILLS:
                tail = tail * t + coefficient
            tail = tail * slope
            mean = tail + (tame > 0.0) * (1.0 - tail * 2.0)
        else:
            tail = np.exp(rise * -1.0)
            mean, slope = tail if link == LOGLOG else 1.0 - tail, rise * tail
    if form.exponent:
        ratio = slope * np.exp((tame if link == LOG else np.log(mean)) * -form.exponent)
    else:
        ratio = slope / (v0 + mean * (v1 + mean * (v2 + mean * v3)))
    information, score = ratio * slope, ratio * (y - mean)
    curvature = information
    if form.newton:
        # The second derivative of the mean, over its first.
        if link == POWER:
            bend = (1 / form.power - 1) / tame
        elif link == LOG:
            bend = tame * 0.0 + 1.0
        else:
            bend = tame * -1.0 if link == PROBIT else 1.0 - rise if link == CLOGLOG else rise - 1.0
        if form.exponent:
            bend = bend - slope / mean * form.exponent
        else:
            bend = bend - ratio * (v1 + mean * (2 * v2 + mean * (3 * v3)))
        excess = score * bend * (abs(eta - tame) <= 0.0)
        curvature = np.maximum(information - excess, information * 0.01)
    if form.bounded:
        score = score - information * (eta - tame)
    return information, score, curvature


# The coefficients of each variance function, as a cubic in the mean.
_VARIANCES = {
    "Gaussian": (1.0, 0.0, 0.0, 0.0),
    "Poisson": (0.0, 1.0, 0.0, 0.0),
    "Binomial": (0.0, 1.0, -1.0, 0.0),
    "Gamma": (0.0, 0.0, 1.0, 0.0),
    "InverseGaussian": (0.0, 0.0, 0.0, 1.0),
    "Tweedie": (0.0, 0.0, 0.0, 0.0),
    "Beta": (0.0, 0.0, 0.0, 0.0),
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
    is_estimated : bool
        Whether the family's shape is estimated. So then is the dispersion in its likelihood.
    amount : float
        What one event adds to a Tweedie response, once that is known.
    """

    family: Any
    limits: tuple[float, float] | None = None
    is_estimated: bool = False
    amount: float = 0.0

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
        newton = self.bounded or link in ("Probit", "CLogLog", "LogLog") or self.name == "Tweedie"
        shapes = (float(getattr(self.family, name, 0)) for name in ("var_power", "precision"))
        code = LINKS.get(link, POWER)
        return ClosedForm(
            code, float(power or 0), variance, low, high, self.bounded, newton, *shapes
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
        if self.name == "Tweedie":
            self = replace(self, amount=self.event_size(y))
        if not self.bounded or not (self.is_log or self._is_power):
            return self
        size = float(np.abs(y).max()) or 1.0
        low, high = max(np.abs(y).min(), 1e-12 * size) / reach, reach * size
        if self.has_zeros:
            typical = min(y.mean() or 1 / len(y), self.amount or 1.0)
            low = 1e-80 if self.is_log else LEAST_VARIANCE * typical
            high = high if self.has_pole else 1e30 * size
        if self.name == "Binomial":
            high = 1 - LEAST_VARIANCE * (1 - y.mean() or 1 / len(y))
        sign = -1 if self.has_pole and y.mean() < 0 else 1
        return replace(self, limits=self._predictors(sign * low, sign * high))

    @staticmethod
    def event_size(y: Array) -> float:
        """Return a small amount among some responses, which stands for one event."""
        return float(np.quantile(y[y > 0], 0.1)) if y.any() else 1.0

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
    def has_zeros(self) -> bool:
        """Whether the response can be 0, where no finite fit may reach it."""
        return self.known_scale or (self.name == "Tweedie" and self.family.var_power < 2)

    @property
    def exposure_power(self) -> float:
        """The power of a row's exposure by which its information grows, where events are few."""
        return 2 - getattr(self.family, "var_power", 1)

    @property
    def is_share(self) -> bool:
        """Whether the response is at most 1."""
        return self.name in ("Binomial", "Beta")

    def sufficient(self, y: Array) -> Array:
        """Return the function of y in which the log-likelihood is linear."""
        return special.logit(y) if self.name == "Beta" else y

    def pooled(self, y: Array, average: Callable[[Array], Array]) -> Array:
        """Return the responses that have the likelihood of the rows that are averaged."""
        means = average(self.sufficient(y))
        return special.expit(means) if self.name == "Beta" else means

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
        return np.clip(mean, 0, 1 if self.is_share else np.inf)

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
        elif self.name == "Beta" and (low <= 0 or high >= 1):
            need = "between 0 and 1, and never either. For shares that reach them, use 'binomial'"
        elif self.name != "Gaussian" and not self.has_zeros and low <= 0:
            need = "positive"
        elif self.name == "Tweedie" and low == high == 0:
            need = "positive in some row"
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
        return self.family.link.inverse_deriv(self.tame(eta))

    def linearise(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Return the working weights and working residuals of Fisher scoring."""
        information, score, _ = self.score(y, eta)
        return information, score / np.maximum(information, 1e-300)

    def score(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        """Return each row's information about its linear predictor, its score and curvature."""
        if self.form:
            with np.errstate(all="ignore"):
                return closed_form(y, eta, self.form)
        eta = self.tame(eta)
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
            elif self.name == "Tweedie" and (power := self.family.var_power) not in (1, 2):
                parts = weights * self.deviance(y, mean)
                if self.is_estimated:
                    scale = tweedie.best_scale(y, weights, power, parts.sum())[0]
                parts = tweedie.saturated_loglike(y, weights, power, scale) - parts / (2 * scale)
            else:
                parts = self.family.loglike_obs(y, mean, weights, scale)
            return float(np.sum(parts if counts is None else parts * counts))

    def on_boundary(self, mean: Array) -> Array:
        """Return which means are at an end of the family's range."""
        return self.has_zeros & ((mean <= 0) | ((self.name == "Binomial") & (mean >= 1 - 1e-14)))

    def nudged(self, y: Array, rows: Array | int) -> Array:
        """Return `y` as if a quarter of an event, and of a non-event, joined so many `rows`."""
        if self.name == "Binomial":
            return (y * rows + 0.25) / (rows + 0.5)
        return y + 0.25 * (self.known_scale or self.amount) / rows if self.has_zeros else y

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

    def tame(self, eta: Array) -> Array:
        """Keep a polynomial that runs far outside its window from overflowing."""
        return np.clip(eta, *LIMITS[self.link_name]) if self.link_name in LIMITS else eta

    def _inside(self, mean: Array) -> Array:
        if self.is_share:
            return np.clip(mean, 1e-15, 1 - 1e-15)
        return mean if self.name == "Gaussian" else np.maximum(mean, 1e-300)


def is_overdispersed(dispersion: float, df: float) -> bool:
    """Return whether Pearson's χ² over its `df` is three standard errors above 1."""
    return dispersion > 1 + 3 * (2 / df) ** 0.5


def family_quantile(
    response: Response, q: float, mean: Array, variance: Array, weights: Array
) -> Array:
    """Return a quantile of the response with this mean and variance.

    For counts and proportions, the response is a number of events over its weight. Variance beyond
    the family's own, from overdispersion or from the estimate of the mean, makes counts negative
    binomial, and proportions those of fewer trials. Less than the family's own is that of shares
    or amounts, which are taken as beta or gamma.
    """
    family, variance = response.name, np.maximum(variance, 1e-300)
    if family == "Gaussian":
        return mean + special.ndtri(q) * np.sqrt(variance)
    mean = np.maximum(mean, 1e-100)
    if family == "Beta":
        size = np.clip(mean * (1 - mean) / variance - 1, 0.01, 1e12)
        return special.betaincinv(mean * size, np.maximum(1 - mean, 1e-15) * size, q)
    if family == "Tweedie":
        return tweedie.quantile(q, mean, variance, response.family.var_power)
    if family in ("Gamma", "InverseGaussian"):
        return _gamma_quantile(q, mean, variance)
    events, spread = mean * weights, variance * weights**2
    if family == "Binomial":
        mean = np.minimum(mean, 1 - 1e-15)
        size = mean * (1 - mean) / variance
        trials, steady = (
            np.minimum(np.maximum(size, 1), weights),
            size > 1.01 * np.maximum(weights, 1),
        )
        smooth = special.betaincinv(*(np.array([mean, 1 - mean]) * (size - 1))[:, steady], q)
        spread, most = mean * (1 - mean) / trials * weights**2, weights

        def cdf(k: Array, i: Array) -> Array:
            fewer = (k + 0.5) * trials[i] / weights[i] - 0.5
            return special.betainc(trials[i] - fewer, fewer + 1, 1 - mean[i])
    else:
        steady = 1.01 * spread < events
        smooth = _gamma_quantile(q, mean[steady], variance[steady])
        spread, most = np.maximum(spread, events * (1 + 1e-7)), np.full(len(mean), 1e15)

        def cdf(k: Array, i: Array) -> Array:
            chance = events[i] / spread[i]
            return special.betainc(events[i] * chance / (1 - chance), k + 1, chance)

    # Cantelli's inequality brackets the quantile.
    low = np.floor(np.maximum(events - np.sqrt(spread * (1 - q) / q) - 1, 0))
    high = np.floor(np.minimum(events + np.sqrt(spread * q / (1 - q)) + 1, most))
    found = _first_reaching(q, cdf, low, high) / weights
    found[steady] = smooth
    return found


def _gamma_quantile(q: float, mean: Array, variance: Array) -> Array:
    return special.gammaincinv(mean**2 / variance, q) * variance / mean


def _first_reaching(
    q: float, cdf: Callable[[Array, Array], Array], low: Array, high: Array
) -> Array:
    while len(unsettled := np.flatnonzero(low < high)):
        middle = np.floor((low[unsettled] + high[unsettled]) / 2)
        reached = cdf(middle, unsettled) >= q
        high[unsettled[reached]] = middle[reached]
        low[unsettled[~reached]] = middle[~reached] + 1
    return high


def score_limits(
    value: Array, variance: Array, dispersion: Array, critical: Array | float
) -> tuple[Array, Array]:
    """Return Wilson's limits for a rate whose variance grows by `dispersion` for each unit."""
    shift = critical**2 * dispersion / 2
    half = np.hypot(critical * np.sqrt(variance), shift)
    return np.maximum(value + shift - half, 0), value + shift + half
