"""Differences between the fit at two sets of points."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kernstat.common.arrays import Array
from kernstat.inference.covariance import Spread
from kernstat.inference.pointwise import Inference, Pointwise
from kernstat.inference.target import Target
from kernstat.smoothers.base import Smoother

# From the estimates on both sides, as two rows, to a function of each and its slope.
Transform = Callable[[Array], tuple[Array, Array]]


def both_sides(inference: Inference, target: Target) -> Array:
    """Return the fit on each side, borrowing nothing across the levels that are compared."""
    fit = inference.fit
    if target.apart:
        fit = fit.with_window(fit.base.unpooled(target.apart).window)
    return np.array([fit.predict(at, target.deriv) for at in (target.at, target.versus)])


def contrast(inference: Inference, target: Target, transform: Transform | None = None) -> Pointwise:
    """Return the differences, of the estimates or by the delta method of a function of them."""
    deriv, working, covariance = target.deriv, inference.fit.working, inference.covariance

    def spread(smoother: Smoother, own: Array | None) -> Spread:
        first, second = (
            covariance.spread(smoother, at, working.y, deriv) for at in (target.at, target.versus)
        )
        values = np.array([first.value, second.value]) if own is None else own
        values, slopes = (values, None) if transform is None else transform(values)
        return Spread(
            values[0] - values[1],
            np.maximum(target.variance(covariance, smoother, slopes), 0),
            np.minimum(first.df, second.df),
            np.minimum(first.n_eff, second.n_eff),
        )

    plain = working.smoother.for_derivative(deriv, working.counts).unpooled(target.apart)
    fit = spread(plain, both_sides(inference, target))
    corrects = inference.errors.bias_correction
    centre = spread(inference.centre(deriv, target.apart), None) if corrects else fit
    lost = np.isnan(fit.value)
    return Pointwise(*(Spread(*np.where(lost, np.nan, each)) for each in (fit, centre)))
