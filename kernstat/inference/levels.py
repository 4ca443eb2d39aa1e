"""Where the levels of a factor can be compared, and their mean contrasts if they are many."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.inference.covariance import Covariance, rescaled
from kernstat.inference.sandwich import Sandwich, TwoWay
from kernstat.inference.support import Support
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.order import by_group
from kernstat.smoothers.partition import Partition

# The rows that an l uses, and its values there.
Sparse = tuple[Array, Array]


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


def sparse_contrasts(smoother: Smoother, factor: int, mass: Array | None) -> tuple[list, Array]:
    """Return the l of each mean contrast or None, and the rows that are far.

    The smoother keeps the levels apart, so each l lies on the rows of two of them. The means are
    over cells of the rows, under any weights `mass`.
    """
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
        return [None] * len(rest), np.zeros(n, dtype=bool)
    at = centres[cell]
    at.codes[:, factor] = level + 1
    new = smoother.transpose(at, shares[chosen][None])[0]
    # Most levels count the same cells, and so share the first level's part.
    used = np.flatnonzero(chosen.any(axis=0))
    kinds, kind = np.unique(shares[:, used], axis=0, return_inverse=True)
    old = kinds @ smoother.sparse(centres[used])[:, first]

    def contrast(own: Array, kind: int) -> Sparse | None:
        values = np.r_[new[own], -old[kind]]
        if not kinds[kind].any() or np.isnan(values).any():
            return None
        return np.r_[own, first], values

    return [*map(contrast, rest, kind.ravel().tolist())], cells.repeat(far.sum(axis=0) > 0)


@dataclass(frozen=True, eq=False)
class SparseRows:
    """The l of many estimates, most of which use few of the rows.

    Attributes
    ----------
    common : ndarray
        The rows that many of them use.
    dense : ndarray
        Their l on those, with a row for each estimate.
    sparse : sparse array
        Their l on all the rows, with 0 at the common ones.
    """

    common: Array
    dense: Array
    sparse: Any

    @classmethod
    def of(cls, rows: Sequence[Sparse | None], nobs: int) -> SparseRows:
        """Stack some l, of which None is 0."""
        from scipy.sparse import csr_array

        given = [(np.empty(0, np.intp), np.empty(0)) if row is None else row for row in rows]
        uses = np.zeros(nobs, dtype=np.int32)
        for where, _ in given:
            uses[where] += 1
        shared = uses > max(len(rows) / 8, 4)
        column, dense, rest = np.cumsum(shared) - 1, np.zeros((len(rows), shared.sum())), []
        for out, (where, values) in zip(dense, given, strict=True):
            own = shared[where]
            out[column[where[own]]] = values[own]
            rest.append((values[~own], where[~own]))
        starts = np.cumsum([0, *(len(values) for values, _ in rest)])
        parts = map(np.concatenate, zip(*rest, strict=True))
        return cls(np.flatnonzero(shared), dense, csr_array((*parts, starts), (len(rows), nobs)))

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, some: slice) -> SparseRows:
        return replace(self, dense=self.dense[some], sparse=self.sparse[some])

    def times(self, y: Array) -> Array:
        """Return each l'y."""
        return self.dense @ y[self.common] + self.sparse @ y

    def _whole(self) -> Any:
        from scipy.sparse import csr_array

        block = csr_array(self.dense)
        parts = (block.data, self.common[block.indices], block.indptr)
        return self.sparse + csr_array(parts, self.sparse.shape)

    def under(self, covariance: Covariance) -> tuple[Array, Array]:
        """Return their covariance matrix and degrees of freedom, as ``covariance.of`` would."""
        if isinstance(covariance, Sandwich | TwoWay):
            return covariance.of(self._whole())
        v, dense, sparse = covariance.v, self.dense, self.sparse
        scaled = sparse.copy()
        scaled.data *= v[sparse.indices]
        cov = (dense * v[self.common]) @ dense.T + (scaled @ sparse.T).toarray()
        if covariance.is_diagonal:
            df = np.full(len(cov), covariance.df)
            if covariance.raw:
                # Kish's count of the l²v.
                scaled.data = (scaled.data * sparse.data) ** 2
                squares = ((dense**2 * v[self.common]) ** 2).sum(axis=1) + scaled.sum(axis=1)
                df = np.minimum(np.maximum(np.diag(cov) ** 2 / (squares + 1e-300), 1), df)
            return cov, df
        # Other dependence needs dense rows, of which a few at a time give the variances.
        step = (1 << 23) // len(v) + 1
        blocks = (self[j : j + step]._whole().toarray() for j in range(0, len(cov), step))
        covs, dfs = zip(*map(covariance.of, blocks), strict=True)
        return rescaled(cov, np.concatenate([*map(np.diag, covs)])), np.concatenate(dfs)
