"""The checks of a discontinuity: balance, other bandwidths and placebo cutoffs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernstat.discontinuity.bandwidths import Settings
from kernstat.discontinuity.design import Design, read_cutoff, read_widths
from kernstat.discontinuity.jump import Estimate, Jump, NoFirstStageError, fit_jumps
from kernstat.discontinuity.sample import Sample, Source, TooFewRowsError

MULTIPLES, QUARTILES = (0.5, 0.75, 1.0, 1.5, 2.0), (0.25, 0.5, 0.75)


def columns(estimate: Estimate, alpha: float) -> dict[str, float]:
    """Return an estimate as a row of a table."""
    effect, se, _, pvalue, low, high = estimate.numbers(alpha)
    return {"effect": effect, "se": se, "pvalue": pvalue, "ci_lower": low, "ci_upper": high}


def balance(design: Design, source: Source, settings: Settings, alpha: float) -> pd.DataFrame:
    """Return the jump in each covariate."""
    sample, count = source.sample, len(source.sample.columns)
    if not sample.n_covariates:
        raise ValueError("The model has no covariates to test. Add them, as in 'y ~ score + age'.")
    (jump,) = fit_jumps(source, [(replace(sample, responses=count), settings)])
    jumps = (jump.of(j, sample.errors.bias_correction) for j in range(sample.responses, count))
    table = pd.DataFrame([columns(each, alpha) for each in jumps], list(design.data.linear_names))
    # A covariate that is constant near the cutoff has no p-value, and is not counted.
    ranked = table["pvalue"].dropna().sort_values()
    holm = (ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1)
    return table.assign(adjusted_pvalue=holm)


def by_bandwidth(
    design: Design, source: Source, settings: Settings, given: Any, alpha: float
) -> list[dict[str, Any]]:
    """Return the effect at each bandwidth, as rows of a table."""
    own, bias = np.array(settings.bandwidth), np.array(settings.bias_bandwidth)
    widths: list[Any] = [own * multiple for multiple in MULTIPLES]
    if given is not None:
        widths = [read_widths(design.score, each, "bandwidth") or own for each in _listed(given)]
    scaled = (Settings(*settings[:2], tuple(w), tuple(bias * (w / own))) for w in widths)
    designs = [(source.sample, each) for each in scaled]
    return _refits(design, source, designs, "" if given is None else "bandwidths", alpha)


def placebos(design: Design, source: Source, given: Any, alpha: float) -> list[dict[str, Any]]:
    """Return the response's jump at each false cutoff, as rows of a table."""
    if given is None:
        shifts = [
            shift for shift in np.unique(source.sample.quantiles(QUARTILES)).tolist() if shift
        ]
    else:
        shifts = [read_cutoff(design.score, each) - design.cutoff for each in _listed(given)]
        if 0 in shifts:
            raise ValueError("A placebo cutoff must differ from the true one. Remove it.")
    designs = [(sample, design.settings) for sample in source.placebos(shifts)]
    return _refits(design, source, designs, "" if given is None else "cutoffs", alpha)


def _refits(
    design: Design, source: Source, designs: list[tuple[Sample, Settings]], asked: str, alpha: float
) -> list[dict[str, Any]]:
    """Fit some designs. Any that fails is left out, unless they are the `asked` ones."""
    rows, failures = [], (TooFewRowsError, NoFirstStageError)
    skipped = () if asked else failures
    try:
        for jump in fit_jumps(source, designs, skipped):
            with suppress(*skipped):
                rows.append(_row(design, jump, alpha))
    except failures as error:
        raise ValueError(f"One of the {asked} fails. {error}") from None
    return rows


def _row(design: Design, jump: Jump, alpha: float) -> dict[str, Any]:
    shift, (below, above) = jump.sample.shift, jump.sums["counts"][0].tolist()
    return {
        "check": "placebo" if shift else "bandwidth",
        "cutoff": design.score.decode(design.cutoff + shift),
        "bandwidth": design.shown(jump.estimator.settings.bandwidth),
        "n_below": below,
        "n_above": above,
        **columns(jump.estimate(jump.sample.errors.bias_correction), alpha),
    }


def _listed(values: Any) -> list[Any]:
    return list(values) if pd.api.types.is_list_like(values) else [values]
