"""Where the levels of a factor can be compared, and their mean contrasts if they are many."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.arrays import Array, Points, effective_count
from kernstat.inference.covariance import Covariance, rescaled
from kernstat.inference.sandwich import Sandwich, TwoWay
from kernstat.inference.support import Support
from kernstat.lazy import cached_property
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


def sparse_contrasts(smoother: Smoother, factor: int, mass: Array | None) -> tuple[list, Array]:
    """Return the l of each mean contrast as a sparse row, or None; and the rows that are far.

    The smoother keeps the levels apart, so each l lies on the rows of two of them. The means are
    over cells of the rows, under any weights `mass`.
    """
    from scipy.sparse import csr_array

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
    used = chosen.any(axis=0)
    kinds, kind = np.unique(shares[:, used], axis=0, return_inverse=True)
    old = kinds @ smoother.sparse(centres[used])[:, first]

    def contrast(own: Array, kind: int) -> Any:
        values = np.r_[new[own], -old[kind]]
        if not kinds[kind].any() or np.isnan(values).any():
            return None
        return csr_array((values, np.r_[own, first], [0, len(values)]), (1, n))

    return [*map(contrast, rest, kind.ravel())], cells.repeat(far.any(axis=0))


@dataclass(frozen=True, eq=False)
class SparseRows:
    """The l of many estimates, most of which use few of the rows.

    Attributes
    ----------
    matrix : sparse array
        One row for each estimate.
    """

    matrix: Any

    @classmethod
    def of(cls, rows: Sequence[Any], nobs: int) -> SparseRows:
        """Stack rows that are dense or sparse; None is a row of 0."""
        from scipy.sparse import csr_array, vstack

        parts = [csr_array((1, nobs) if row is None else row.reshape(1, -1)) for row in rows]
        return cls(vstack(parts, format="csr"))

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, some: slice) -> SparseRows:
        return replace(self, matrix=self.matrix[some])

    @cached_property
    def _parts(self) -> list[tuple[Array, Any]]:
        """The rows of the data that many estimates use, with a dense block; and the others."""
        matrix = self.matrix
        common = np.bincount(matrix.indices, minlength=matrix.shape[1]) > len(self) / 8
        many, few = np.flatnonzero(common), np.flatnonzero(~common)
        return [(many, matrix[:, many].toarray()), (few, matrix[:, few])]

    def under(self, covariance: Covariance) -> tuple[Array, Array]:
        """Return their covariance matrix and degrees of freedom, as ``covariance.of`` would."""
        matrix, v = self.matrix, covariance.v
        if isinstance(covariance, Sandwich | TwoWay):
            return covariance.of(matrix)
        (many, dense), (few, sparse) = self._parts
        cov = (dense * v[many]) @ dense.T + ((sparse * v[few]) @ sparse.T).toarray()
        if covariance.is_diagonal:
            df = effective_count(matrix * matrix * v) if covariance.raw else np.inf
            return cov, np.minimum(np.full(len(cov), covariance.df), df)
        # Other dependence needs dense rows, of which a few at a time give the variances.
        step = (1 << 23) // len(v) + 1
        blocks = (matrix[j : j + step].toarray() for j in range(0, len(cov), step))
        covs, dfs = zip(*map(covariance.of, blocks), strict=True)
        return rescaled(cov, np.concatenate([*map(np.diag, covs)])), np.concatenate(dfs)
