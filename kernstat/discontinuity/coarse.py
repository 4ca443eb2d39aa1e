"""The error that remains when the score has few values, with many rows at each.

No window can then be narrow enough for the polynomial to be right, and more rows shrink only the
noise (Kolesár and Rothe, 2018). So the means at the values are compared with the polynomial in a
wider window, and their misfit is taken as a shock to each value, however many rows it has.
"""

from __future__ import annotations

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array
from kernstat.discontinuity.sample import Pair, Sample, run_starts, wider
from kernstat.discontinuity.sides import Polynomial
from kernstat.discontinuity.variance import Variance


def is_tied(sample: Sample) -> bool:
    """Return whether tied rows are so many that what they share matters."""
    return sample.nobs >= tuning.TIED_ROWS * sample.n_values


def checking_widths(sample: Sample, widths: Pair, degree: int) -> Pair:
    """Return the windows in which a polynomial of some degree, and some widths, is checked."""
    scaled = tuning.CHECKING_WIDTH * widths[0], tuning.CHECKING_WIDTH * widths[1]
    return wider(scaled, sample.reach(degree + 1 + tuning.SPARE_VALUES))


def misfit(sample: Sample, row: Array, y: Array, degree: int) -> Variance:
    """Return the variance that l'y gains from the means' distance to each side's polynomial."""
    below, above = (
        _one_side(sample.part(rows), row[rows], y[rows], degree) for rows in sample.sides
    )
    return below.plus(above)


def _one_side(side: Sample, row: Array, y: Array, degree: int) -> Variance:
    """Return one side's part, with DerSimonian and Laird's estimate of the shocks' variance."""
    # The sandwich has counted each row with itself, and with its cluster.
    counted, kept = side.own_squares(row), side.fitted
    side, row, y = side.part(kept), row[kept], y[kept]
    starts, n = run_starts(side.x), len(side.x)
    x, place = side.x[starts], np.repeat(np.arange(len(starts)), np.diff(starts, append=n))
    spare = len(x) - degree - 1
    if spare < 1:
        return Variance(0.0, np.inf)
    w = np.ones(n) if side.weights is None else side.weights
    mass, shares = np.add.reduceat(w, starts), np.add.reduceat(row, starts)
    means, counts = (
        np.add.reduceat(w * y, starts) / mass,
        mass**2 / np.add.reduceat(side.squares, starts),
    )
    fit = Polynomial(x, counts, degree, float(np.abs(x).max()))
    # Where an entry stands for several scores, its rows differ by those shocks too.
    low, high = side.known_scores[[0, -1]]
    lone = (x >= low) & (x <= high)
    within = (w * lone[place]) @ (y - means[place]) ** 2
    within /= max((mass * lone) @ (1 - 1 / counts), 1e-300)
    excess = counts @ fit.residuals(means) ** 2 - spare * within
    values = side.values_in(starts)
    shared = max(excess, 0) / ((counts / values) @ (1 - fit.leverage()))
    return Variance(float(shared * max(shares @ (shares / values) - counted, 0)), spare)
