"""Checks of single options, with errors that name the cause."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernstat.common.vocabulary import ADVICE, FOREIGN_KEYWORDS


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
    return f"Unknown {kind} {name!r}.{hint} Choose from: {listed or 'none'}."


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
