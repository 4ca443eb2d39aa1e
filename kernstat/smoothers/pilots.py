"""Simpler fits that stand in for a model's own."""

from __future__ import annotations

from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.windows import Nearest


def pilot(fit: Fit) -> Fit:
    """Return a fit with a small window, whose residuals hold little signal."""
    base = fit.base
    rows = max(2 * base.nobs**0.5, 20) * (1 + base.local().terms(base.degree)) / 3
    rows = max(rows, base.nobs * max(fit.least_pilot, 0.0 if base.on_line else 1 / 25))
    return fit.with_window(Nearest(min(rows / base.nobs, 1.0), base.window.lambdas))


def smooth_part(fit: LinearFit) -> LinearFit:
    """Return the fit of the smooth term alone, to the response less any linear terms."""
    if not fit.base.linear_terms:
        return fit
    return LinearFit(fit.base.local(), fit.y - fit.smoother.linear_part(fit.y))
