"""The finer fit on which intervals are centred, and the wider windows of its slopes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points, triangular_sums
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.fit import LinearFit, squares_and_hat
from kernstat.smoothers.windows import Widths, Window


def _correction(smoother: Smoother, deriv: Deriv) -> tuple[Window, int]:
    least = max(smoother.degree, deriv.order)
    window, degree = smoother.window.corrected(least, deriv.order, smoother.spacing)
    window = window.for_slopes() if deriv.order else window
    degree = _affordable(smoother, degree, least)
    # With no degree to spare, the highest is the fit's own, or the derivative that is wanted.
    keeps = degree > least or (smoother.ridge and degree > deriv.order)
    return window if keeps else window.undamped(), degree


def corrected_degree(smoother: Smoother, deriv: Deriv = VALUE) -> int:
    """Return the degree that removes the leading bias, as far as the data allow."""
    return _correction(smoother, deriv)[1]


def corrected(smoother: Smoother, deriv: Deriv = VALUE, apart: Sequence[int] = ()) -> Smoother:
    """Return the corrected smoother. The factors in `apart` are never pooled."""
    return smoother.termwise(
        lambda term: _raised(term, *_correction(term, deriv), _own(term, smoother, apart))
    )


def _own(term: Smoother, whole: Smoother, apart: Sequence[int]) -> Sequence[int]:
    """Return the factors to keep apart; one term among several numbers its own otherwise."""
    return apart if term is whole else ()


def sparseness(smoother: Smoother, at: Points) -> Array:
    """Return 0 where a span's window is at most twice its usual width, rising to 1 at 2.5 times."""
    if not smoother.window.counts_rows:
        return np.zeros(len(at))
    usual = np.median(smoother.bandwidths(smoother.points[:: smoother.nobs // 32 + 1]))
    sparsity = np.clip(2 * (smoother.bandwidths(at)[:, 0] / usual - 2), 0, 1)
    # The ends of even data pass twice by chance, and on many rows are slow to fit again.
    return sparsity * (sparsity > 0.05) if smoother.nobs > sizes.HUGE_ROWS else sparsity


def _affordable(smoother: Smoother, degree: int, least: int) -> int:
    while degree > least and (
        degree > smoother.max_degree or smoother.terms(degree) > smoother.nobs - 3
    ):
        degree -= 1
    return degree


def _raised(smoother: Smoother, window: Window, degree: int, apart: Sequence[int]) -> Smoother:
    """Raise the degree, and stop pooling each factor whose levels have rows enough."""
    separate, points = list(apart), smoother.points
    for j in range(points.codes.shape[1]):
        factors = sorted({*separate, j})
        counts = np.bincount(points.groups(factors))
        crossed = len(counts) == np.prod(points.codes[:, factors].max(axis=0) + 1.0)
        if crossed and counts.min() >= 3 * smoother.local().terms(degree):
            separate.append(j)
    # The others borrow a little at least, so that thin and empty cells have an estimate.
    lambdas = tuple(
        0.0 if j in separate else max(lam, 1e-4) for j, lam in enumerate(smoother.window.lambdas)
    )
    # A smooth window has its own floor, which knows nothing of levels.
    widened = bool(lambdas) or not window.automatic
    return smoother.but(degree=degree, widened=widened, window=replace(window, lambdas=lambdas))


STRETCHES = 1.4 ** np.arange(6)


def stretched(fit: LinearFit, v: Array) -> Window:
    """Return the window of a fit on one predictor, widened where that loses nothing.

    One sharp feature sets the span of a whole curve, and leaves its slopes elsewhere too noisy to
    be of use. `v` is the variance of each row.
    """
    base, window = fit.base, fit.base.window
    count = base.spacing.count_windows(window.span or 1.0)
    if count <= tuning.FEWEST_WINDOWS:
        return window
    cells = base.partition(int(sizes.SEARCH_CELLS + 32 * count))
    on_cells = fit.on(cells)
    means, y = on_cells.base, on_cells.y
    variance = means.weighted(cells.variance(v, base.weights)) + fit.rounding
    x, costs = means.points.x[:, 0], []
    for factor in STRETCHES:
        trial = means.but(window=window.stretched(Widths(x[:1], np.array([factor]))))
        squares, hat = squares_and_hat(trial, y)
        costs.append(np.minimum(squares / variance, 1e3) + 2 * hat)
    widths = means.bandwidths(means.points)[:, 0] * base.kernel.radius
    passed = np.r_[0, np.cumsum(np.diff(x) / np.maximum(widths[1:], widths[:-1]))]
    # Each step is taken as far as it, and all before it, are no worse over the wider window.
    chance, logs = np.ones(len(x)), np.zeros(len(x))
    for factor, step in zip(STRETCHES[1:], np.diff(costs, axis=0), strict=True):
        (loss,) = triangular_sums(step[None], passed, np.array(tuning.SLOPE_REACH * factor))
        chance = np.minimum(
            chance, np.exp(-np.logaddexp(0, (loss - tuning.SLOPE_SLACK) / tuning.SLOPE_TEMPERATURE))
        )
        logs += chance * np.log(STRETCHES[1])
    return window.stretched(Widths(x, np.minimum(np.exp(logs), count / tuning.FEWEST_WINDOWS)))
