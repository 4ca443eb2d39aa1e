"""The checks of a discontinuity: balance, other bandwidths and placebo cutoffs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernstat.discontinuity.bandwidths import select
from kernstat.discontinuity.design import Design, read_cutoff, read_widths
from kernstat.discontinuity.jump import Estimate, Jump, NoFirstStageError, Settings
from kernstat.discontinuity.sample import Pair, Sample, TooFewRowsError

MULTIPLES, QUARTILES = (0.5, 0.75, 1.0, 1.5, 2.0), (0.25, 0.5, 0.75)


class Refit(NamedTuple):
    """An estimate at a cutoff `shift` from the true one, with its bandwidths and rows used."""

    shift: float
    widths: Pair
    counts: tuple[int, int]
    estimate: Estimate


def columns(estimate: Estimate, alpha: float) -> dict[str, float]:
    """Return an estimate as a row of a table."""
    effect, se, _, pvalue, low, high = estimate.numbers(alpha)
    return {"effect": effect, "se": se, "pvalue": pvalue, "ci_lower": low, "ci_upper": high}


def balance(design: Design, sample: Sample, settings: Settings, alpha: float) -> pd.DataFrame:
    """Return the jump in each covariate."""
    if not len(sample.z):
        raise ValueError("The model has no covariates to test. Add them, as in 'y ~ score + age'.")
    jump = Jump(replace(sample, y=sample.z, z=sample.z[:0]), settings)
    corrected = sample.errors.bias_correction
    rows = [columns(jump.jump(j, corrected), alpha) for j in range(len(sample.z))]
    table = pd.DataFrame(rows, list(design.data.linear_names))
    # A covariate that is constant near the cutoff has no p-value, and is not counted.
    ranked = table["pvalue"].dropna().sort_values()
    holm = (ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1)
    return table.assign(adjusted_pvalue=holm)


def by_bandwidth(design: Design, sample: Sample, settings: Settings, given: Any) -> list[Refit]:
    """Return the effect at each bandwidth."""
    own, bias = np.array(settings.bandwidth), np.array(settings.bias_bandwidth)
    widths: list[Any] = [own * multiple for multiple in MULTIPLES]
    if given is not None:
        variable = design.data.numeric[0]
        widths = [read_widths(variable, each, "bandwidth") or own for each in _listed(given)]
    refits = []
    for each in map(np.array, widths):
        scaled = Settings(*settings[:2], tuple(each), tuple(bias * (each / own)))
        refits += _refit(sample, scaled, 0.0, given is not None)
    return refits


def placebos(design: Design, sample: Sample, given: Any) -> list[Refit]:
    """Return the response's jump at each false cutoff."""
    if given is None:
        shifts = [shift for shift in np.unique(sample.quantiles(QUARTILES)).tolist() if shift]
    else:
        variable = design.data.numeric[0]
        shifts = [read_cutoff(variable, each) - design.cutoff for each in _listed(given)]
        if 0 in shifts:
            raise ValueError("A placebo cutoff must differ from the true one. Remove it.")
    refits = []
    for shift, side in zip(shifts, sample.placebos(shifts), strict=True):
        refits += _refit(side, design.settings, shift, given is not None)
    return refits


def _refit(sample: Sample, settings: Settings, shift: float, asked: bool) -> list[Refit]:
    try:
        settings = select(sample, settings)
        estimate = Jump(sample, settings).estimate(sample.errors.bias_correction)
    except (TooFewRowsError, NoFirstStageError) as error:
        if asked:
            raise ValueError(
                f"One of the {'cutoffs' if shift else 'bandwidths'} fails. {error}"
            ) from None
        return []
    assert settings.bandwidth
    return [Refit(shift, settings.bandwidth, sample.counts(settings.bandwidth), estimate)]


def _listed(values: Any) -> list[Any]:
    return list(values) if pd.api.types.is_list_like(values) else [values]
