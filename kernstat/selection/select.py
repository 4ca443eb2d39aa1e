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
    Lattice,
    Score,
    Scorer,
    Search,
    bandwidths,
    least_rows,
    polish,
    spans,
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


def _lattice(fit: Fit, request: Request, per_octave: int) -> Lattice:
    if request.size == "span":
        return spans(fit.base, per_octave)
    return bandwidths(fit.base, request.measured, per_octave)


def _outcome(search: Search, best: int) -> Selection:
    lattice = search.lattice
    bound = {0: "smallest", lattice.grid[-1]: "largest"}.get(best)
    tried = [(lattice.window(p), search.tried[p]) for p in sorted(search.tried)]
    return Selection(lattice.window(best), tried, bound)


def _search(
    objective: Objective, reduced: Objective, request: Request, resolution: Resolution
) -> Selection:
    """Search the windows that suit an objective's rows, by their scores under another."""
    fit, n = objective.fit, objective.fit.nobs
    max_trace = np.inf if reduced is objective else len(reduced.fit.y) / 3
    if not resolution.has_fast_fits:
        return _search_briefly(fit, reduced.scorer(), request, max_trace)
    search = Search(_lattice(fit, request, 3), reduced.scorer())
    if n < 4 * sizes.SEARCH_CELLS:
        search.scan()
        # Without a smooth edge, the criterion has a kink wherever a row enters a window.
        kinked = fit.base.kernel.kinked
        if kinked or request.size == "span":
            search.comb(*((8, 24) if kinked else (4, 8)))
        search.refine(halvings=10 if kinked else 1)
        return _outcome(search, search.best())
    noise = n * resolution.scales[0] + fit.rounding
    max_trace = np.inf if len(reduced.fit.y) >= len(fit.base.places) else max_trace

    def hopeless(next_: Score, best: Score) -> bool:
        # Each degree of freedom spent on noise costs about 0.7, and the signal left is bounded.
        gain = max(n * np.log(best.loss / noise), -best.trace) + 3.5 * n**0.5
        return 0.7 * (next_.trace - best.trace) * objective.inflation > gain + 1.3 * best.trace

    search.scan(hopeless, max_trace)
    # On many rows, the cells cannot tell finer differences.
    replace(search, precision=2e-3 if n > sizes.RESCORED_ROWS else search.precision).refine()
    if (
        n > sizes.RESCORED_ROWS
        or reduced is objective
        or search.tried[search.best()].trace > max_trace / 2
    ):
        return _outcome(search, search.best())
    return _finish(search, Search(search.lattice, objective.scorer()), n <= sizes.QUICK_ROWS)


def _finish(rough: Search, exact: Search, descend: bool) -> Selection:
    """Score the choice exactly, `descend` from it if asked, and shift the others to agree."""
    lattice, start = rough.lattice, rough.best()
    exact.score(start)
    for ratio in (1.03, 1.1, 1.3, 2.0) if descend else ():
        centre = exact.best()
        for side in (-1, 1):
            if not any((p - centre) * side > 0 for p in exact.tried):
                exact.score(lattice.position(lattice.value(centre) * ratio**side))
    exact.descend(exact.best())
    near, true = rough.tried[start], exact.tried[start]
    for position, score in sorted(rough.tried.items(), key=lambda item: item[1].deviance):
        shifted = score.deviance + true.deviance - near.deviance
        if shifted < exact.tried[exact.best()].deviance:
            exact.score(position)
    best = exact.best()
    for position, score in rough.tried.items():
        value = score.value + true.value - near.value
        exact.tried.setdefault(position, score._replace(value=value))
    return _outcome(exact, best)


def _search_briefly(fit: Fit, scorer: Scorer, request: Request, max_trace: float) -> Selection:
    """Search the window's size on a lattice, and the rest by a quasi-Newton method."""
    several = request.size == "bandwidth" and request.measured.sum() > 1
    selection = Selection(fit.base.window)
    least: Any = None

    def resize(window: Window, near: bool) -> Selection:
        search = Search(_lattice(fit.with_window(window), request, 1 if several else 2), scorer)
        # A scan that only starts a joint search on few rows need not look far past its first dip.
        lead = 4 if near or max_trace < np.inf else 1
        search.scan(
            lambda now, best: (
                now.trace > lead * best.trace + 20 and now.deviance > best.deviance + 30
            ),
            max_trace,
        )
        if near:
            search.refine()
        return _outcome(search, search.best())

    if request.size:
        selection = resize(selection.window, not (several or request.lambdas))
        least = _lattice(fit, request, 1).like.bandwidth if request.size == "bandwidth" else None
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
