"""Simultaneous bands."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.inference.contrasts import both_sides
from kernstat.inference.critical import Bootstrap, bootstrap_critical_value, critical_value
from kernstat.inference.pointwise import Inference
from kernstat.inference.target import Target


class Band(NamedTuple):
    """The fit at some points, and the band `centre` ± `critical` × `se`."""

    mean: Array
    centre: Array
    se: Array
    critical: float


def simultaneous_band(
    inference: Inference, target: Target, alpha: float, bootstrap: Bootstrap | None
) -> Band:
    """Return a band; by the bootstrap, if its generator and its number of draws are given."""
    fit, at, deriv, versus = inference.fit, target.at, target.deriv, target.versus
    smoother = inference.centre(deriv, target.apart)
    centre, variance, df, _ = inference.centred(smoother, at, deriv)
    if versus is None:
        mean = fit.predict(at, deriv)
    else:
        mean = np.subtract(*both_sides(inference, target))
        centre = centre - smoother.apply(versus, fit.working.y, deriv)
        variance = target.variance(inference.covariance, smoother)
    centre = np.where(np.isnan(mean), np.nan, centre) if inference.errors.bias_correction else mean
    problem = (inference, smoother, target, _typical_df(df), _working_alpha(inference, alpha))
    if bootstrap is None:
        return Band(mean, centre, np.sqrt(variance), critical_value(*problem))
    return Band(mean, centre, np.sqrt(variance), bootstrap_critical_value(*problem, bootstrap))


def _working_alpha(inference: Inference, alpha: float) -> float:
    """Return the level to build a band at, so that it misses at the rate `alpha`.

    A selector narrows the window when the noise happens to look like a feature, which is when a
    band is likeliest to miss. In effect more than one curve has been looked at. The more degrees
    of freedom the signal needs, the less the noise sways the choice.
    """
    errors = inference.errors
    if not (errors.selected and errors.bias_correction):
        return alpha
    base, extra, most = tuning.SELECTED_CURVES
    curves = np.clip(base + extra / (inference.fit.working.hat.sum() + 1), 1.0, most)
    return float(1 - (1 - alpha) ** (1 / curves))


def _typical_df(df: Array) -> float:
    known = df[df > 0]
    inverse = np.mean(1 / known) if len(known) else np.nan
    return float(1 / inverse) if inverse else np.inf
