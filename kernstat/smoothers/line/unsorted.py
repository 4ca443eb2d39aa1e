"""A Gaussian fit at a few points that never sorts the bulk of the rows."""

from __future__ import annotations

from functools import partial

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.parallel import halves, thread_map
from kernstat.smoothers.backend import SWEEP, load
from kernstat.smoothers.base import GAUSSIAN_FAR
from kernstat.smoothers.kernels import KERNELS
from kernstat.smoothers.line.passes import Pass
from kernstat.smoothers.line.smoother import LineSmoother, typical
from kernstat.smoothers.order import sort_values
from kernstat.smoothers.windows import Fixed


def fit_unsorted(
    x: Array, y: Array, at: Array, h: float, degree: int
) -> tuple[Array, Array] | None:
    """Return the fit at some points, and which lie in a gap; None if that would be no quicker."""
    if not SWEEP.suits(len(x)):
        return None
    condense, centre = load("kernstat.smoothers.jit.cells").condense, typical(y)
    fewer = condense(x, (x.min(), x.max()), [y], h, centre)
    if fewer is None or not len(at):
        return None
    kernel, window = KERNELS["gaussian"], Fixed(np.array([h]))
    smoother_on = partial(
        LineSmoother.of, weights=None, kernel=kernel, degree=degree, window=window
    )
    nodes, (points, inverse) = smoother_on(fewer[0]), np.unique(at, return_inverse=True)
    job = Pass(nodes.rule(), fewer[0], fewer[1], 1, 0)
    windows = nodes.rule().windows(points)
    work = np.cumsum(windows.hi - windows.lo)
    parts = [windows.take(part) for part in halves(int(np.searchsorted(work, work[-1] / 2)))]
    leverage, values = np.hstack(list(thread_map(partial(job.sweep, u=None, back=None), parts)))
    values += centre
    # Nodes blur the ends of a gap, so a narrower window looks for them.
    gaps = nodes.with_bandwidth(np.array([0.98 * h])).unbridged(Points.numeric(points))
    # Suspect points lie in the tails, and are fitted on the few rows that they can reach.
    for tail in (points < typical(x), points >= typical(x)):
        some = np.flatnonzero(tail & (gaps | np.isnan(leverage)))
        if len(some):
            reach = nodes.rule().windows(points[some], GAUSSIAN_FAR)
            low, high = fewer[0][[reach.lo.min(), reach.hi.max() - 1]]
            rows = np.flatnonzero((x > low - h) & (x < high + h))
            order, ranked = sort_values(x[rows])
            if not 1 < len(rows) < len(x) / 2 or ranked[0] == ranked[-1]:
                return None
            exact, wanted = smoother_on(ranked), Points.numeric(points[some])
            values[some] = exact.apply(wanted, order.sort(y[rows]))
            # The rows on the far side of a gap may be out of reach.
            ends = np.sort(np.r_[fewer[0][0], ranked, fewer[0][-1]])
            gaps[some] &= smoother_on(ends).unbridged(wanted)
    return values[inverse], gaps[inverse]
