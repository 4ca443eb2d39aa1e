"""Wider windows for the intervals of slopes, where the curve is smooth enough for them."""

from __future__ import annotations

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, triangular_sums
from kernstat.smoothers.fit import LinearFit, squares_and_hat
from kernstat.smoothers.windows import Widths, Window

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
