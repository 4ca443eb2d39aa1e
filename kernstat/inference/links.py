"""The score of a family and link in closed form. It runs on arrays, and compiled."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import special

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


# The normal tail over the density at z ≤ 7, to rounding, as a polynomial in t = 1 - 8 / (z + 4).
_SERIES = np.polynomial.Chebyshev.interpolate(
    lambda t: special.erfcx((8 / (1 - t) - 4) / 2**0.5) * (np.pi / 2) ** 0.5, 17, [-1, 3 / 11]
)
_MILLS = _SERIES.convert(kind=np.polynomial.Polynomial).coef[::-1].copy()


def closed_form(y: Any, eta: Any, form: ClosedForm) -> tuple[Any, Any, Any]:
    """Return each row's information, its score, and the curvature that steps should take."""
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
        excess = (
            score
            * (bend - ratio * (v1 + mean * (2 * v2 + mean * (3 * v3))))
            * (abs(eta - tame) <= 0.0)
        )
        curvature = np.maximum(information - excess, information * 0.01)
    if form.bounded:
        score = score - information * (eta - tame)
    return information, score, curvature
