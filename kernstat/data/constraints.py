"""Linear restrictions on named estimates, in statsmodels' syntax."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.common.arrays import Array


def read_constraints(given: Any, names: list[str]) -> tuple[Array, Array]:
    """Return R and q of the hypothesis R params = q, from text, a matrix or a pair."""
    import patsy

    if not names:
        raise ValueError("The model has no params to test. For a smooth term, use test_term.")
    try:
        found = patsy.DesignInfo(names).linear_constraint(given)
    except (patsy.PatsyError, ValueError, TypeError, AssertionError) as error:
        cause = getattr(error, "message", error)
        raise ValueError(
            f"Cannot read the hypothesis {given!r}: {cause}. Write it as in '{names[0]} = 0', or "
            f"give a matrix with a column for each of: {', '.join(names)}."
        ) from None
    if not np.isfinite(found.coefs).all() or not np.isfinite(found.constants).all():
        raise ValueError(f"The hypothesis {given!r} must have finite numbers.")
    return found.coefs, found.constants.ravel()
