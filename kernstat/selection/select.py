"""Minimise a criterion over the window and the factors' λ."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.inference.errors import ErrorModel
from kernstat.selection.objectives import Objective, objective_for
from kernstat.selection.search import (
    Score,
    Sizes,
    bandwidths,
    climb,
    least_rows,
    lowest,
    polish,
    spans,
    subdivide,
)
from kernstat.selection.trials import Resolution
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.pilots import pilot
from kernstat.smoothers.windows import Window


@dataclass(frozen=True, eq=False)
class Request:
    """What to select.

    Attributes
    ----------
    criterion : str
        The criterion.
    size : str or None
        "span" or "bandwidth", or None if the window's size is given.
    lambdas : tuple of int
        The factors whose λ is to be selected.
    measured : ndarray
        Which numeric predictors enter the distance.
    """

    criterion: str
    size: str | None
    lambdas: tuple[int, ...]
    measured: Array


@dataclass(frozen=True, eq=False)
class Selection:
    """The outcome of a search.

    Attributes
    ----------
    window : Window
        The choice.
    tried : list
        Each candidate with its score.
    bound : str or None
        "smallest" or "largest" if the choice is an end of the range.
    method : dict
        How the criterion was computed: "criterion", and where they apply "dependence",
        "inflation" and "cells".
    """

    window: Window
    tried: list[tuple[Window, Score]] = field(default_factory=list)
    bound: str | None = None
    method: dict = field(default_factory=dict)


def select(fit: Fit, request: Request, errors: ErrorModel) -> Selection:
    """Return the window with the lowest criterion."""
    if (start := pilot(fit)).for_selection is not start:
        # A narrow pilot keeps real features from passing for outliers.
        first = select(start.for_selection, request, errors)
        return select(fit.with_window(first.window).for_selection, request, errors)
    objective, method = objective_for(fit, request.criterion, errors)
    resolution, reduced = Resolution(objective.fit, objective.folds is not None), objective
    for count in _counts(objective, resolution):
        reduced = objective.on_cells(count) or objective
        n_cells = len(reduced.fit.y)
        exact = n_cells >= len(objective.fit.base.places)
        if (
            not exact
            and objective.inflation < tuning.DEPENDENT
            and resolution.hides_signal(reduced.fit)
        ):
            continue
        selection = _search(objective, reduced, request, resolution)
        if exact or _is_resolved(reduced, selection):
            break
    return replace(
        selection, method=method if reduced is objective else {**method, "cells": n_cells}
    )


def narrower_gain(fit: Fit, errors: ErrorModel) -> float:
    """Return by how much a window up to 8 times narrower is better, in units of deviance."""
    window = fit.base.window
    if callable(window.bandwidth):
        return 0.0
    objective, _ = objective_for(fit.for_selection, "aicc", errors)
    if window.span is None:
        assert isinstance(window.bandwidth, np.ndarray)
        widths = np.minimum(window.bandwidth, 2 * np.ptp(fit.base.points.x, axis=0))
        trials = [replace(window, bandwidth=widths / k) for k in (2, 8)]
    else:
        spans = (min(window.span, 1.0) / k for k in (2, 8))
        least = least_rows(fit.base) / fit.base.nobs
        trials = [replace(window, span=max(span, least)) for span in spans]
    resolution = Resolution(objective.fit, objective.folds is not None)
    for count in _counts(objective, resolution):
        reduced = objective.on_cells(count) or objective
        scorer = reduced.scorer()
        narrowest = scorer(trials[-1])
        if reduced is objective or not resolution.has_fast_fits or narrowest.trace < count / 6:
            break
    gain = scorer(window).deviance - min(scorer(trials[0]).deviance, narrowest.deviance)
    return gain if gain > 0 else 0.0


def _counts(objective: Objective, resolution: Resolution) -> list[int]:
    on_line = 2 * sizes.SEARCH_CELLS if objective.folds is None else sizes.FINE_CELLS
    return resolution.counts(on_line if objective.fit.base.on_line else 4 * sizes.SEARCH_CELLS)


def _is_resolved(reduced: Objective, selection: Selection) -> bool:
    """Return whether the chosen window holds many cells, wherever it spends degrees of freedom."""
    cells = reduced.cells
    assert cells is not None
    hat = reduced.fit.with_window(selection.window).hat
    # A single row stands for itself, and so may one heap of tied rows.
    crowded = hat**2 * (cells.counts > 1)
    return selection.bound != "smallest" and crowded.sum() - crowded.max() < hat.sum() / 12


def _ladder(fit: Fit, request: Request, per_octave: int) -> Sizes:
    if request.size == "span":
        return spans(fit.base, per_octave)
    return bandwidths(fit.base, request.measured, per_octave)


def _outcome(ladder: Sizes, tried: dict[float, Score]) -> Selection:
    best = lowest(tried)
    bound = {ladder.whole(ladder.rungs[0]): "smallest", ladder.rungs[-1]: "largest"}.get(best)
    record = [(ladder.window(size), tried[size]) for size in sorted(tried)]
    return Selection(ladder.window(best), record, bound)


def _search(
    objective: Objective, reduced: Objective, request: Request, resolution: Resolution
) -> Selection:
    """Search the windows that suit an objective's rows, by their scores under another.

    The window's size is sought on a ladder, and the rest by a quasi-Newton method.
    """
    fit, scorer, cells = objective.fit, reduced.scorer(), len(reduced.fit.y)
    several = request.size == "bandwidth" and request.measured.sum() > 1
    quick, n = resolution.has_fast_fits, fit.nobs
    exact = reduced is objective or (quick and cells >= len(fit.base.places))
    selection = Selection(fit.base.window)
    least: Any = None

    def resize(window: Window, near: bool) -> Selection:
        ladder = _ladder(fit.with_window(window), request, 3 if quick else 1 if several else 2)
        # A climb that only starts a joint search on few rows need not look far past its first dip.
        lead = 4 if near or not exact else 1

        def is_last(now: Score, best: Score) -> bool:
            if quick:
                # Each df spent on noise costs about 0.7, and the signal left is bounded.
                noise = n * resolution.scales[0] + fit.rounding
                gain = max(n * np.log(best.loss / noise), -best.trace) + 3.5 * n**0.5
                cost = 0.7 * (now.trace - best.trace) * objective.inflation
                hopeless = not exact and cost > gain + 1.3 * best.trace
            else:
                hopeless = now.trace > lead * best.trace + 20 and now.deviance > best.deviance + 30
            return hopeless or (not exact and now.trace > cells / 3)

        tried = climb(ladder, scorer, is_last)
        if quick and reduced is objective:
            # Without a smooth edge, the criterion has a kink wherever a row enters a window.
            subdivide(ladder, scorer, tried, *((16, 24) if fit.base.kernel.kinked else (8, 6)))
        elif near:
            subdivide(ladder, scorer, tried, 4, 2)
        return _outcome(ladder, tried)

    if request.size:
        selection = resize(selection.window, not (several or request.lambdas))
        least = _ladder(fit, request, 1).like.bandwidth if request.size == "bandwidth" else None
    if not (several or request.lambdas):
        return selection
    window, tried = polish(
        scorer, selection.window, request.lambdas, least, np.ptp(fit.base.points.x, axis=0)
    )
    tried = selection.tried + tried
    if request.size == "span":
        selection = resize(window, True)
        return replace(selection, tried=tried + selection.tried)
    return Selection(window, tried)
