"""Minimise a criterion over several bandwidths and λ at once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernstat.common.arrays import Array
from kernstat.selection.lattice import WIDEST
from kernstat.selection.search import Score, Scorer
from kernstat.smoothers.windows import Window

# Small λ matter most, so they are searched on a scale that is this much stretched near 0.
BEND = 3.0
# L-BFGS-B begins with a step of length 1, which in these units stays clear of the bounds.
FIRST_STEP = 0.5


def polish(
    scorer: Scorer, start: Window, factors: tuple[int, ...], least: Array | None, ranges: Array
) -> tuple[Window, list[tuple[Window, Score]]]:
    """Return the best window near `start`, and those tried.

    The λ of `factors` vary, and so do the bandwidths if the `least` common ones are given.
    """
    from scipy.optimize import minimize

    axes = np.empty(0, int) if least is None else np.flatnonzero(np.isfinite(least))
    widths = np.array(start.bandwidth if least is not None else [])
    # In 1/(1 + h/h0) a predictor that is smoothed away sits at a bound, with a slope there.
    unit = np.minimum(widths[axes], ranges[axes] / 3)
    tried: list[tuple[Window, Score]] = []

    def deviance(point: Array) -> float:
        lambdas = np.array(start.lambdas)
        lambdas[list(factors)] = np.minimum(np.expm1(point[len(axes) :] * BEND) / np.expm1(BEND), 1)
        window = replace(start, lambdas=tuple(lambdas.tolist()))
        if len(axes):
            bandwidth = widths.copy()
            bandwidth[axes] = unit * (1 / point[: len(axes)] - 1)
            window = replace(window, bandwidth=bandwidth)
        tried.append((window, scorer(window)))
        first = tried[0][1].deviance
        return (
            float(np.clip(tried[-1][1].deviance - first, -1e12, 1e4)) / 50
            if np.isfinite(first)
            else 0.0
        )

    bounds = [(0.0, 1.0)] * len(factors)
    if least is not None:
        # One predictor may be narrower than a window that is equally narrow in all.
        narrowest = least[axes] / 4 ** (len(axes) > 1)
        limits = (1 / (1 + h / unit) for h in (100 * WIDEST * ranges[axes], narrowest))
        bounds = [*zip(*limits, strict=True), *bounds]
    shares = np.log1p(np.array(start.lambdas)[list(factors)] * np.expm1(BEND))
    first = np.r_[1 / (1 + widths[axes] / unit), shares / BEND]
    first = np.clip(first, *np.transpose(bounds))
    minimize(
        lambda point: deviance(point * FIRST_STEP),
        first / FIRST_STEP,
        method="L-BFGS-B",
        bounds=np.array(bounds) / FIRST_STEP,
        options={"eps": 1e-5 / FIRST_STEP, "ftol": 1e-6, "gtol": 1e-4 * FIRST_STEP, "maxfun": 400},
    )
    return min(tried, key=lambda pair: pair[1].deviance)[0], tried
