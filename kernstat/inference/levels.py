"""Where the levels of a factor can be compared, and their mean contrasts if they are many."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.inference.support import Support
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.order import by_group
from kernstat.smoothers.partition import Partition


def _rows_by_level(codes: Array) -> list[Array]:
    return np.split(by_group(codes), np.bincount(codes).cumsum()[:-1])


def comparable(
    points: Points, factor: int, x: Array, rows: Array | slice = slice(None)
) -> Iterator[tuple[Array, Array]]:
    """Yield, for each level but the first, which points count in its contrast and which are far.

    The points are at `x`, with the levels of some `rows`. They count only where their other
    factors' levels occur with both of those compared, and where both have rows nearby. None counts
    if the levels do not overlap.
    """
    codes = points.codes[:, factor]
    others = points.groups([j for j in range(points.codes.shape[1]) if j != factor])
    occurs = np.zeros((codes.max() + 1, others.max() + 1), dtype=bool)
    occurs[codes, others] = True
    support, (first, *rest) = Support(points), _rows_by_level(codes)
    outside = support.beyond(x, first)
    for own, both in zip(rest, occurs[0] & occurs[1:], strict=True):
        far = outside | support.beyond(x, own)
        chosen = (both if both.any() else ~both)[others[rows]] & ~far & support.overlap(first, own)
        yield chosen, far & chosen.any()


def sparse_contrasts(
    smoother: Smoother, factor: int, mass: Array | None
) -> tuple[Any, Array, Array]:
    """Return some sparse l, the combinations of them that are mean contrasts, and the far rows.

    The smoother keeps the levels apart, so each l lies on the rows of one. The means are over
    cells of the rows, under any weights `mass`. A contrast that has no estimate combines none.
    """
    from scipy.sparse import csr_array, vstack

    points, n = smoother.points, smoother.nobs
    first, *rest = _rows_by_level(points.codes[:, factor])
    count = int(np.clip(sizes.LEVEL_POINTS / len(rest), sizes.SEARCH_CELLS, sizes.FINE_CELLS))
    cells = Partition.boxes(points.at_level((factor, 0)), count)
    centres = cells.centres(points, mass).at_level((factor, 0))
    chosen, far = map(
        np.array, zip(*comparable(points, factor, centres.x, cells.firsts), strict=True)
    )
    shares = chosen * cells.mass(mass)
    shares /= shares.sum(axis=1, keepdims=True) + 1e-300
    level, cell = np.nonzero(chosen)
    if not len(level):
        return csr_array((1, n)), np.zeros((len(rest), 1)), np.zeros(n, dtype=bool)
    at = centres[cell]
    at.codes[:, factor] = level + 1
    new = smoother.transpose(at, shares[chosen][None])[0]
    # Most levels count the same cells, and so share the first level's part.
    used = np.flatnonzero(chosen.any(axis=0))
    kinds, kind = np.unique(shares[:, used], axis=0, return_inverse=True)
    old, kind = kinds @ smoother.sparse(centres[used])[:, first], kind.ravel()
    codes = points.codes[:, factor]
    own = csr_array((np.nan_to_num(new), (codes, np.arange(n))))[1:]
    block = csr_array(np.nan_to_num(old))
    rows = vstack([own, csr_array((block.data, first[block.indices], block.indptr), (len(old), n))])
    lost = (kinds.sum(axis=1)[kind] == 0) | np.isnan(
        old.sum(axis=1)[kind] + np.bincount(codes, new)[1:]
    )
    weights = np.c_[np.eye(len(rest)), -np.eye(len(old))[kind]] * ~lost[:, None]
    return rows, weights, cells.repeat(far.sum(axis=0) > 0)
