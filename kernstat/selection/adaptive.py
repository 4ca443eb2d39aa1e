"""A bandwidth that varies with the predictor, from Mallows' Cp summed locally."""

from __future__ import annotations

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import triangular_sums
from kernstat.inference.correction import corrected
from kernstat.inference.variance import variance_function
from kernstat.selection.lattice import least_rows
from kernstat.smoothers.fit import LinearFit, squares_and_hat
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.windows import Widths


def adaptive(fit: LinearFit, inflation: float = 1.0) -> Widths:
    """Return local bandwidths, starting from the smoother's span, which is the best single one."""
    if inflation == 1 and len(fit.y) > 64 * sizes.FINE_CELLS:
        # The narrowest window tried holds 32 of these cells, whose means then serve as well.
        fit = fit.on(Partition.runs(fit.base.points.x[:, 0], 16 * sizes.FINE_CELLS))
    smoother, y = fit.base, fit.y
    n, cells = smoother.nobs, smoother.places
    cells = (
        cells
        if len(cells) < 2 * sizes.FINE_CELLS
        else Partition.runs(smoother.points.x[:, 0], sizes.FINE_CELLS)
    )
    start = np.log2(min(smoother.window.span or 1.0, 1.0))
    least = max(least_rows(smoother) / n, 2 / len(cells.starts) if n > 4 * sizes.FINE_CELLS else 0)
    ladder = start + np.arange(np.ceil(2 * (np.log2(least) - start)), 2 * (2 - start) + 1) / 2
    ladder = np.union1d(ladder, [np.log2(smoother.window.span or 1.0)])
    trials = [smoother.with_span(2.0**rung) for rung in ladder]
    parts = [list(map(cells.total, squares_and_hat(trial, y))) for trial in trials]
    squares, hats = np.transpose(parts, (1, 0, 2))
    centres = cells.centres(smoother.points)
    radii = np.log([trial.bandwidths(centres)[:, 0] for trial in trials])
    prior = tuning.ADAPTIVE_PENALTY * np.abs(np.minimum(ladder, 0) - start)[:, None]
    middle = cells.starts + cells.counts / 2
    rung, current = np.full(len(middle), start), smoother
    for _ in range(3):
        variance = (
            variance_function(LinearFit(corrected(current), y, within=fit.within))(centres)
            * inflation
        )
        cp = squares / np.maximum(variance, 1e-9 * squares.mean() + 1e-300) + 2 * hats
        for _ in range(2):
            reach = np.maximum(2.0 ** np.minimum(rung, 0) * n, 12)
            cost = (
                triangular_sums(cp, middle, tuning.ADAPTIVE_REACH * reach)
                / tuning.ADAPTIVE_TEMPERATURE
                + prior
            )
            chance = np.exp(cost.min(axis=0) - cost)
            rung = ladder @ chance / chance.sum(axis=0)
            sums = triangular_sums(np.array([rung, np.ones(len(rung))]), middle, reach / 2)
            rung = sums[0] / sums[1]
        place = np.clip(np.interp(rung, ladder, np.arange(len(ladder))), 0, len(ladder) - 1.000001)
        below, each = place.astype(int), np.arange(len(place))
        log_width = radii[below, each] + (place - below) * (
            radii[below + 1, each] - radii[below, each]
        )
        widths = Widths(centres.x[:, 0].copy(), np.exp(log_width))
        current = smoother.with_bandwidth(widths)
    return widths
