"""Minimise a criterion over the window and the factors' λ."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernstat.arrays import Array
from kernstat.fits.linear import Fit, LinearFit
from kernstat.fits.pilots import pilot
from kernstat.inference.difference import difference_scale
from kernstat.inference.errors import ErrorModel
from kernstat.parallel import shared_threads
from kernstat.selection import lattice as lattices
from kernstat.selection.joint import polish
from kernstat.selection.lattice import Lattice
from kernstat.selection.objectives import Objective, objective_for
from kernstat.selection.search import Score, Search
from kernstat.smoothers.line.smoother import LineSmoother
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.windows import Window

# With one predictor, bins guide the search past the first size and decide it past the second.
# Past the third, the table of candidates is left at their scores on the bins.
SCREEN_ROWS, DESCEND_ROWS, FINISH_ROWS = 1000, 5000, 50_000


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
        "inflation" and "pools".
    """

    window: Window
    tried: list[tuple[Window, Score]] = field(default_factory=list)
    bound: str | None = None
    method: dict = field(default_factory=dict)


@shared_threads()
def select(fit: Fit, request: Request, errors: ErrorModel) -> Selection:
    """Return the window with the lowest criterion."""
    if (start := pilot(fit)).scored is not start:
        # A narrow pilot keeps real features from passing for outliers.
        first = select(start.scored, request, errors)
        return select(fit.with_window(first.window).scored, request, errors)
    objective, method = objective_for(fit, request.criterion, errors)
    if _can_screen(objective):
        return replace(_select_screened(objective, request), method=method)
    count = _pool_count(objective)
    while _should_pool(objective, count):
        pool = objective.pools(count)
        selection = _select_exactly(objective.pooled(pool), request)
        # Too few pools cannot show a feature that needs a window near their own size.
        if not _is_cramped(selection, count) or count > _pool_count(objective):
            selection = (
                _on_rows(selection, pool) if request.size and fit.base.on_line else selection
            )
            return replace(selection, method={**method, "pools": count})
        count *= 4
    return replace(_select_exactly(objective, request), method=method)


def narrower_gain(fit: Fit, errors: ErrorModel) -> float:
    """Return by how many units of AICc a window up to 8 times narrower would be better."""
    window = fit.base.window
    if callable(window.bandwidth):
        return 0.0
    objective, _ = objective_for(fit.scored, "aicc", errors)
    if _can_screen(objective):
        scorer = objective.screened() if fit.base.nobs > SCREEN_ROWS else objective.exact()
    else:
        count = _pool_count(objective)
        if _should_pool(objective, count):
            objective = objective.pooled(objective.pools(count))
        scorer = objective.exact()
    if window.span is None:
        assert isinstance(window.bandwidth, np.ndarray)
        widths = np.minimum(window.bandwidth, 2 * np.ptp(fit.base.points.x, axis=0))
        trials = [replace(window, bandwidth=widths / k) for k in (2, 8)]
    else:
        spans = (min(window.span, 1.0) / k for k in (2, 8))
        least = lattices.least_rows(fit.base) / fit.base.nobs
        trials = [replace(window, span=max(span, least)) for span in spans]
    gain = scorer(window).deviance - min(scorer(trial).deviance for trial in trials)
    return gain if gain > 0 else 0.0


def _can_screen(objective: Objective) -> bool:
    """Return whether the objective is least squares on one predictor."""
    fit = objective.fit
    plain = isinstance(fit, LinearFit) and isinstance(fit.base, LineSmoother)
    return plain and objective.folds is None


def _pool_count(objective: Objective) -> int:
    if objective.fit.base.on_line:
        return 512 if objective.folds is None else 2048
    return 1024


def _should_pool(objective: Objective, count: int) -> bool:
    """Return whether the rows are many, and not so tied that exact fits are few anyway."""
    points = objective.fit.base.local().points
    return len(points) >= 2 * count and len(points.distinct()[0]) > count / 2


def _on_rows(selection: Selection, pool: Partition) -> Selection:
    """Convert spans from pools to rows, which differ where a heap of rows is a single pool."""
    ratio = float(np.median(pool.counts) / pool.counts.mean())

    def converted(window: Window) -> Window:
        span = window.span
        return replace(window, span=span * ratio) if span and span < 1 and ratio < 0.9 else window

    tried = [(converted(window), score) for window, score in selection.tried]
    return replace(selection, window=converted(selection.window), tried=tried)


def _is_cramped(selection: Selection, count: int) -> bool:
    chosen = min(selection.tried, key=lambda pair: pair[1].deviance)[1]
    return selection.bound == "smallest" or chosen.trace > count / 10


def _lattice(fit: Fit, request: Request, per_octave: int) -> Lattice:
    if request.size == "span":
        return lattices.spans(fit.base, per_octave)
    return lattices.bandwidths(fit.base, request.measured, per_octave)


def _outcome(search: Search, best: int) -> Selection:
    lattice = search.lattice
    bound = {0: "smallest", lattice.grid[-1]: "largest"}.get(best)
    tried = [(lattice.window(p), search.tried[p]) for p in sorted(search.tried)]
    return Selection(lattice.window(best), tried, bound)


def _select_screened(objective: Objective, request: Request) -> Selection:
    fit, n = objective.fit, objective.fit.base.nobs
    lattice = _lattice(fit, request, 3)
    if n <= SCREEN_ROWS:
        search = Search(lattice, objective.exact())
        search.scan()
        # Without a smooth edge, the criterion has a kink wherever a row enters a window.
        kinked = fit.base.kernel.kinked
        if kinked or request.size == "span":
            search.comb(*((8, 24) if kinked else (4, 8)))
        search.refine(halvings=10 if kinked else 1)
        return _outcome(search, search.best())
    search = Search(lattice, objective.screened())
    noise = n * difference_scale(fit.base, fit.y) + fit.rounding

    def hopeless(next_: Score, best: Score) -> bool:
        # Each degree of freedom spent on noise costs about 0.7, and the signal left is bounded.
        gain = max(n * np.log(best.loss / noise), -best.trace) + 3.5 * n**0.5
        return 0.7 * (next_.trace - best.trace) * objective.inflation > gain + 1.3 * best.trace

    search.scan(hopeless)
    if n <= FINISH_ROWS:
        search.refine()
        return _finish(search, Search(lattice, objective.exact()), n <= DESCEND_ROWS)
    # The bins cannot tell finer differences.
    replace(search, precision=2e-3).refine()
    return _outcome(search, search.best())


def _finish(screened: Search, exact: Search, descend: bool) -> Selection:
    """Score the choice exactly, `descend` from it if asked, and set the rest on its level."""
    lattice, start = screened.lattice, screened.best()
    exact.score(start)
    for ratio in (1.03, 1.1, 1.3, 2.0) if descend else ():
        centre = exact.best()
        for side in (-1, 1):
            if not any((p - centre) * side > 0 for p in exact.tried):
                exact.score(lattice.position(lattice.value(centre) * ratio**side))
    exact.descend(exact.best())
    near, true = screened.tried[start], exact.tried[start]
    for position, score in sorted(screened.tried.items(), key=lambda item: item[1].deviance):
        shifted = score.deviance + true.deviance - near.deviance
        if shifted < exact.tried[exact.best()].deviance:
            exact.score(position)
    best = exact.best()
    for position, score in screened.tried.items():
        value = score.value + true.value - near.value
        exact.tried.setdefault(position, score._replace(value=value))
    return _outcome(exact, best)


def _select_exactly(objective: Objective, request: Request) -> Selection:
    """Search the window's size on a lattice, and the rest by a quasi-Newton method."""
    fit, scorer = objective.fit, objective.exact()
    several = request.size == "bandwidth" and request.measured.sum() > 1
    selection = Selection(fit.base.window)
    least: Any = None

    def resize(window: Window, near: bool) -> Selection:
        search = Search(_lattice(fit.with_window(window), request, 1 if several else 2), scorer)
        # A scan that only starts a joint search need not look far past its first dip.
        lead = 4 if near else 1
        search.scan(
            lambda now, best: (
                now.trace > lead * best.trace + 20 and now.deviance > best.deviance + 30
            )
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
