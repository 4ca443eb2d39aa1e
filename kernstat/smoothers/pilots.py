"""Simpler fits that stand in for a model's own."""

from __future__ import annotations

from typing import NamedTuple, cast

from kernstat.common.arrays import Array
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.knots.smoother import AdditiveSmoother
from kernstat.smoothers.windows import Nearest


def pilot(fit: Fit) -> Fit:
    """Return a fit with a small window, whose residuals hold little signal."""
    base = fit.base
    rows = max(2 * fit.nobs**0.5, 20) * (1 + base.local().terms(base.degree)) / 3
    rows = max(rows, fit.nobs * max(fit.least_pilot, 0.0 if base.on_line else 1 / 25))
    return fit.with_window(Nearest(min(rows / fit.nobs, 1.0), base.window.lambdas))


def smooth_part(fit: LinearFit) -> LinearFit:
    """Return the fit of the smooth term alone, to the response less any linear terms."""
    if not fit.base.linear_terms:
        return fit
    return LinearFit(fit.base.local(), fit.y - fit.smoother.linear_part(fit.y))


class Partial(NamedTuple):
    """One curve of a fit, as a lone smooth of its partial residuals.

    Attributes
    ----------
    fit : LinearFit
        That smooth.
    rows : ndarray or slice
        Which rows of the whole fit it has.
    gain : float
        What its residuals were multiplied by, for the noise that the other terms took from them.
    """

    fit: LinearFit
    rows: Array | slice
    gain: float = 1.0


def partial_fit(fit: LinearFit, j: int) -> Partial:
    """Return the curve `j` of a fit."""
    if fit.base.design is None:
        return Partial(smooth_part(fit), slice(None))
    smoother, y, rows, gain = cast(AdditiveSmoother, fit.base).partial(j, fit.y, fit.fitted)
    return Partial(LinearFit(smoother, y), rows, gain)
