"""Find the lowest criterion: on a ladder of sizes, and over several bandwidths and λ at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.inference.correction import corrected_degree
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.windows import Fixed, Nearest, Window

# Windows this many times the data's range give the global polynomial to about 1e-4.
WIDEST = 100.0


@dataclass(frozen=True, eq=False)
class Sizes:
    """The rungs of a ladder of spans or of bandwidths.

    Attributes
    ----------
    like : Window
        The window that the rungs modify. Its bandwidths, if any, are the smallest.
    rungs : ndarray
        The spans, or the multiples of those bandwidths, in increasing order.
    rows : int
        For spans, the number of rows.
    """

    like: Window
    rungs: Array
    rows: int = 0

    def whole(self, size: float) -> float:
        """Return the nearest size that is a candidate: a span holds a whole number of rows."""
        return round(size * self.rows) / self.rows if self.rows and size < 1 else float(size)

    def window(self, size: float) -> Window:
        """Return the window of a size."""
        if isinstance(self.like.bandwidth, np.ndarray):
            return Fixed(size * self.like.bandwidth, self.like.lambdas)
        return Nearest(size, self.like.lambdas)


def least_rows(smoother: Smoother) -> int:
    """Return the rank of the neighbour that sets the smallest window the corrected fit can use."""
    local = smoother.local()
    terms = local.terms(corrected_degree(smoother))
    return min(terms + 3 if local.on_line else int(1.5 * terms) + 4, smoother.nobs)


def spans(smoother: Smoother, per_octave: int) -> Sizes:
    """Return spans from the smallest window to the global polynomial."""
    n = smoother.nobs
    rungs = np.r_[_geometric(least_rows(smoother) / n, 1, per_octave), 1.5, 3, 10, WIDEST**2]
    return Sizes(Nearest(1.0, smoother.window.lambdas), rungs, n)


def bandwidths(smoother: Smoother, measured: Array, per_octave: int = 3) -> Sizes:
    """Return multiples of the bandwidths that would be a typical smallest window."""
    local = smoother.local()
    x, radius = local.points.x, smoother.kernel.radius
    ranges = np.ptp(x, axis=0)
    if local.on_line:
        probes = local.points[np.linspace(0, len(x) - 1, min(len(x), 255)).astype(int)]
    else:
        probes = local.points[np.lexsort(x.T)[:: len(x) // 64 + 1]]
    smallest = local.with_span(least_rows(smoother) / len(x), degree=corrected_degree(smoother))
    smallest = smallest.but(
        window=replace(smallest.window, lambdas=(1.0,) * len(local.window.lambdas))
    )
    least = np.where(measured, np.median(smallest.bandwidths(probes), axis=0), np.inf)
    # A Gaussian reaches past the window that a span gives it, so it may be narrower.
    # Among few values, which may be unevenly spaced, it can be narrower still.
    few = local.on_line and 20 * len(local.places.starts) <= len(x)
    least = least if smoother.kernel.compact else least / (8 if few else 2)
    whole = max((ranges / radius / least).max(), 1.0)
    rungs = np.r_[_geometric(1, whole, per_octave), whole * np.array([1.5, 3, 10, WIDEST * radius])]
    return Sizes(Fixed(least, smoother.window.lambdas), rungs)


def _geometric(low: float, high: float, per_octave: int) -> Array:
    count = int(np.ceil(np.log2(high / low) * per_octave - 1e-6))
    return low * (high / low) ** (np.arange(count + 1) / max(count, 1))


# In units of -2 log-likelihood: closer than the first is a tie, and a dip in the ladder within
# the second of the best may hide the minimum.
TIE, MARGIN = 1e-6, 3.0


class Score(NamedTuple):
    """A candidate's criterion, the same on the scale of -2 log-likelihood, its tr L and loss."""

    value: float
    deviance: float
    trace: float
    loss: float


Scorer = Callable[[Window], Score]


def lowest(tried: dict[float, Score]) -> float:
    """Return the size with the lowest score; ties go to the smoother fit."""
    least = min(score.deviance for score in tried.values())
    return max(size for size, score in tried.items() if not score.deviance > least + TIE)


def climb(
    ladder: Sizes, scorer: Scorer, is_last: Callable[[Score, Score], bool]
) -> dict[float, Score]:
    """Score the rungs from the widest, until one `is_last` beside the best so far."""
    tried: dict[float, Score] = {}
    for size in sorted({ladder.whole(rung) for rung in ladder.rungs}, reverse=True):
        tried[size] = scorer(ladder.window(size))
        if is_last(tried[size], tried[lowest(tried)]):
            break
    return tried


def subdivide(
    ladder: Sizes, scorer: Scorer, tried: dict[float, Score], rounds: int, gaps: int
) -> None:
    """Add rungs in the `gaps` beside the lowest scores, in `rounds` that look ever closer."""
    for margin in MARGIN * 0.4 ** np.arange(rounds):
        limit, middles = tried[lowest(tried)].deviance + margin, []
        for a, b in pairwise(sorted(tried)):
            low, high = sorted((tried[a].deviance, tried[b].deviance))
            if low < limit and high > low + TIE:
                middles.append((low, ladder.whole(math.sqrt(a * b))))
        for size in [size for _, size in sorted(middles) if size not in tried][:gaps]:
            tried[size] = scorer(ladder.window(size))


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
