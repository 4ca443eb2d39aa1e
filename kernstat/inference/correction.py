"""The finer fit on which intervals are centred."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.windows import Window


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


def between_rows(fit: LinearFit, at: Points) -> Array:
    """Return the variance of what a curve may do between two rows, beyond a parabola.

    Its third derivative is taken for white noise, as strong as the fitted values near by show.
    """
    starts = fit.base.places.starts
    x, y, point = fit.base.points.x[starts, 0], fit.fitted[starts], at.x[:, 0]
    change, gaps = y, np.diff(x)
    if len(x) < 4:
        return np.zeros(len(at))
    for order in (1, 2, 3):
        lengths = x[order:] - x[:-order]
        change = np.diff(change) / lengths
    right = np.clip(np.searchsorted(x, point), 1, len(x) - 1)
    inside = np.maximum((point - x[right - 1]) * (x[right] - point), 0)
    rough = sliding_window_view(np.pad(change**2 * lengths, 2), 3).max(axis=1)
    # In a long gap it strays by only a part of what it moves across and beside that gap.
    moved = np.ptp(np.interp(x[:-1] + gaps * np.c_[[-0.5, 0, 1, 1.5]], x, y), axis=0)
    return np.minimum(rough * gaps / 2, moved**2 / gaps**4)[right - 1] * inside**2


def unseen_growth(fit: LinearFit, values: Array) -> Array:
    """Return what multiplies the variance at heights of the curve where no residuals show it.

    Sparse precise rows leave none. So a constant spread, and one in proportion to the distance
    from either extreme, are averaged by their likelihoods.
    """
    low, high, df = fit.fitted.min(), fit.fitted.max(), fit.shares + 1e-12
    places = (np.r_[fit.fitted, values].clip(low, high) - low) / (high - low or 1.0)
    laws = (np.array([0 * places, places, 1 - places]) + 0.02) ** 2
    at_rows = laws[:, : fit.nobs]
    scales = (fit.squares / at_rows).sum(axis=1) + 1e-300
    variances = softmax(-(df.sum() * np.log(scales) + np.log(at_rows) @ df) / 2) * scales @ laws
    seen = (variances[: fit.nobs] * df).max() / df.max()
    return np.fmax(variances[fit.nobs :] / seen, 1)
