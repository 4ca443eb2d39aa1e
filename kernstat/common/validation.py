"""Checks of single options, with errors that name the cause."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The words that users of R, Stata and statsmodels bring, and what to say to each.

_SANDWICH = (
    "The default already allows for unequal variances. For Stata's vce(robust), use cov_type='HC1'."
)
_CLUSTER = "Use fit(cov_type='cluster', cov_kwds={'groups': 'id'})."
_NEGATIVE_BINOMIAL = (
    "In ks.gam or ks.local_glm, family='negativebinomial' estimates the dispersion. For a known "
    "one, give family=sm.families.NegativeBinomial(alpha=...)."
)
_QUASI = "Use family={!r}: its default standard errors allow for overdispersion."


def _spread(answers: dict[str, str]) -> dict[str, str]:
    return {word: answer for words, answer in answers.items() for word in words.split()}


# A keyword of ours for each of theirs. It is offered only where it is valid.
FOREIGN_KEYWORDS = _spread(
    {
        "frac f nn": "span",
        "bw bwidth h bws bw_method width": "bandwidth",
        "pweights pweight pw": "sampling_weights",
        "fweights fweight fw": "freq_weights",
        "aweights aweight aw var_weights w": "weights",
        "it iter iterations robust": "robust_iter",
        "deg p order": "degree",
        "df edf k enp_target": "target_df",
        "kern ckertype": "kernel",
        "vce vcov": "cov_type",
        "na_action": "missing",
        "ci se": "band",
        "col colour": "color",
        "lty": "linestyle",
        "nbins x_bins": "bins",
        "scatter": "show_data",
    }
)

# Advice for a word, by the kind of name that was wanted.
ADVICE = {
    "cov_type": _spread(
        {
            "robust sandwich white hetero heteroskedastic hc": _SANDWICH,
            "iid ols classical unadjusted": "Use cov_type='nonrobust'.",
            "clustered crv1 cl": _CLUSTER,
            "newey newey-west neweywest nw": "Use cov_type='HAC'.",
            "bootstrap boot": "For a bootstrap band, use conf_band(method='bootstrap').",
        }
    ),
    "family": _spread(
        {
            "negativebinomial nb negbin nbinomial nbinom nbreg negative_binomial "
            "negative.binomial": _NEGATIVE_BINOMIAL,
            "quasipoisson": _QUASI.format("poisson"),
            "quasibinomial": _QUASI.format("binomial"),
            "logit logistic bernoulli": "Use family='binomial'.",
            "probit": "Use family=sm.families.Binomial(sm.families.links.Probit()).",
            "normal": "Use family='gaussian'.",
            "symmetric": "For the robust fit of R's loess, use ks.loess(..., robust_iter=3).",
        }
    ),
    "kernel": _spread(
        {
            "normal gauss": "Use kernel='gaussian'.",
            "box rectangular rectangle rect": "Use kernel='uniform'.",
            "epan2 epan epa": "Use kernel='epanechnikov'.",
        }
    ),
    "function": _spread(
        {
            "offset": "An offset is a keyword here: offset='z', or exposure='t' for log(t).",
            "s te ti t2": "A smooth term is written lo(x), as in ks.gam('y ~ lo(x) + z', data).",
            "lp": "Write the predictors without lp(), as in ks.locpoly('y ~ x', data).",
            "factor": "A factor is written C(g).",
        }
    ),
    "keyword": _spread(
        {
            "robust": "For robust standard errors see cov_type in fit(), and for a fit that "
            "resists outliers robust_iter.",
            "family": "For a likelihood use ks.local_glm or ks.gam.",
            "cluster clusters": _CLUSTER,
            "level": "The confidence level is 1 - alpha, in the methods of the results.",
        }
    ),
}


def unknown(kind: str, name: object, valid: Iterable[object]) -> str:
    """Return the message for a name that is not valid, with the nearest one that is."""
    names = {str(option).lower(): str(option) for option in valid}
    word, is_keyword = str(name).lower(), kind.startswith(("keyword", "option"))
    advice = ADVICE.get("keyword" if is_keyword else kind, {}).get(word)
    nearest = difflib.get_close_matches(word, names, n=1, cutoff=0.5)
    if is_keyword and word in FOREIGN_KEYWORDS:
        # A word that means something else is no misspelling.
        ours = FOREIGN_KEYWORDS[word]
        nearest, advice = [], advice or (f"Here that is {ours!r}." if ours in names else None)
    hint = f" {advice}" if advice else f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(repr(option) for option in list(names.values())[:20])
    return f"Unknown {kind} {name!r}.{hint}" + f" Choose from: {listed}." * bool(listed)


def choice(kind: str, name: object, valid: Iterable[str]) -> str:
    """Return `name` if it is among `valid`, and raise a ValueError if not."""
    valid = list(valid)
    if not isinstance(name, str) or name not in valid:
        raise ValueError(unknown(kind, name, valid))
    return name


def reject_unknown(given: Iterable[str], valid: Iterable[str], kind: str = "keyword") -> None:
    """Raise a TypeError for the first name that is not valid."""
    for name in given:
        if name not in valid:
            raise TypeError(unknown(kind, name, valid))


def whole_number(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Return an option that must be a whole number in a range."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if not (isinstance(value, Integral) or float(value).is_integer()) or not low <= value <= high:  # type: ignore[operator]
        limits = f"{low} or more" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)  # type: ignore[call-overload]


def flag(name: str, value: Any) -> bool:
    """Return an option that must be True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def positive(name: str, value: Any) -> float:
    """Return an option that must be a positive number."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a positive number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}.")
    return float(value)


def check_alpha(alpha: Any) -> None:
    """Refuse a level that is not a probability."""
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does for 95%, not {alpha!r}.")


def probabilities(name: str, value: Any, closed: bool = False) -> NDArray[Any]:
    """Return an option that must be one probability or several; 0 and 1 too if `closed`."""
    values = np.atleast_1d(value)
    if values.dtype.kind not in "fiu" or values.ndim > 1 or not values.size:
        raise TypeError(f"{name} must be a probability or a list of them, not {value!r}.")
    inside = (values >= 0) & (values <= 1) if closed else (values > 0) & (values < 1)
    if not inside.all():
        raise ValueError(f"{name} must lie between 0 and 1, but has {values[~inside][0]:g}.")
    return values.astype(float)
