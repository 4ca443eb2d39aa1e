"""An estimate of σ² that needs no fit."""

from __future__ import annotations

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.parallel import get_num_threads
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.order import Order

PIECE = 1 << 13


def difference_scale(fit: Fit) -> float:
    """Return σ² from the differences between neighbouring rows.

    With one predictor, each row is compared with the line through its two neighbours (Gasser,
    Sroka and Jennen-Steinmetz), and tied rows with their mean. With several, each is compared
    with its nearest neighbour.
    """
    smoother, y = fit.base, fit.y
    if not smoother.on_line:
        return _nearest_neighbour(smoother, y)
    x, w = smoother.points.x[:, 0], smoother.weights
    within = 0.0 if fit.within is None else float(fit.within.squares.sum())
    if len(places := smoother.places) < len(y):
        rows, x, y, w = y, x[places.starts], places.mean(y, w), places.mass(w)
        within += float(smoother.weighted((rows - places.repeat(y)) ** 2).sum())
    if 2 * len(y) < fit.nobs:
        # Few values lie far apart, where the curve bends; the pure error is enough.
        return within / (fit.nobs - len(y))
    # In pieces, so that the temporaries stay in the cache.
    pieces = (slice(start, start + PIECE + 2) for start in range(0, len(y) - 2, PIECE))
    between = sum(_off_line(x[part], y[part], None if w is None else w[part]) for part in pieces)
    return (within + between) / max(fit.nobs - 2, 1)


def _off_line(x: Array, y: Array, w: Array | None) -> float:
    """Return the sum of the standardised squared distances of rows from their neighbours' line."""
    before, after = x[1:-1] - x[:-2], x[2:] - x[1:-1]
    share = after / (before + after)
    other = 1 - share
    errors = share * y[:-2] + other * y[2:] - y[1:-1]
    if w is None:
        variances = 2 - 2 * share * other
    else:
        variances = share**2 / w[:-2] + 1 / w[1:-1] + other**2 / w[2:]
    return float(np.einsum("i,i", errors, errors / variances))


def _nearest_neighbour(smoother: Smoother, y: Array) -> float:
    from scipy.spatial import KDTree

    points, unit = smoother.points, smoother.unit_variance
    place = np.column_stack([points.x / points.x.std(axis=0), 1e3 * points.codes])
    tree = KDTree(place, balanced_tree=False, compact_nodes=False)
    # Asking in the tree's own order keeps it in the cache.
    found = tree.query(place[tree.indices], 2, workers=get_num_threads())[1]
    pair = Order(tree.indices).restore(found)
    other = np.where(pair[:, 0] == np.arange(len(y)), pair[:, 1], pair[:, 0])
    return float(np.mean((y - y[other]) ** 2 / (unit + unit[other])))
