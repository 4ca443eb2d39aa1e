"""A weighted sparse design, and the products of its rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.common.columns import SplitMatrix, sparse_gram, sparse_rows
from kernstat.common.lazy import Recent, cached_property
from kernstat.common.parallel import halves, serial_blas, thread_map
from kernstat.smoothers import backend


def indicators(codes: Array, counts: list[int]) -> Any:
    """Return the sparse dummies of the factors in some columns, given their numbers of levels."""
    return sparse_rows(codes + np.cumsum([0, *counts])[:-1], np.ones(codes.shape), sum(counts))


def _by_halves(name: str, x: Any, others: Any) -> None:
    """Run a compiled loop on the rows of `x`, given its other arguments for each part of them."""
    loop, count = getattr(backend.load("kernstat.smoothers.knots.compiled"), name), x.shape[0]

    def run(part: slice) -> None:
        starts = x.indptr[part.start :]
        loop(starts, x.indices.astype(np.int32, copy=False).view(np.uint32), x.data, *others(part))

    list(thread_map(run, halves(count // 2 * (count > sizes.LARGE_ROWS))))


def gram(x: Any, weights: Array) -> Array:
    """Return X'WX."""
    if isinstance(x, SplitMatrix):
        return x.gram(weights, gram)
    if not backend.SWEEP.suits(x.shape[0]):
        return sparse_gram(x, weights)
    weights, parts = np.require(weights, float, ["C", "W"]), np.zeros((2, x.shape[1], x.shape[1]))
    _by_halves("half_gram", x, lambda part: (weights[part], parts[int(bool(part.start))]))
    parts[0] += parts[1]
    return parts[0] + parts[0].T


def quadratic(x: Any, matrix: Array) -> Array:
    """Return x'Mx for each row of a sparse or dense array."""
    if isinstance(x, np.ndarray):
        return np.einsum("ij,ij->i", product(x, matrix), x)
    if isinstance(x, SplitMatrix):
        return x.quadratic(matrix, quadratic)
    out = np.empty(x.shape[0])
    if backend.SWEEP.suits(x.shape[0]):
        symmetric = np.add(matrix, matrix.T, order="C")
        _by_halves("quadratic", x, lambda part: (symmetric, out[part]))
        return out
    for part in pieces(*x.shape):
        out[part] = x[part].multiply(x[part] @ matrix).sum(axis=1)
    return out


def product(left: Array, right: Array) -> Array:
    """Multiply dense matrices; large ones in two halves, whatever the number of threads."""
    with serial_blas():
        if left.size * right.shape[1] < 3e7:
            return left @ right
        out, parts = np.empty((len(left), right.shape[1])), halves(len(left) // 2)
        list(thread_map(lambda part: np.matmul(left[part], right, out=out[part]), parts))
    return out


def sandwich(bread: Array, meat: Array, wanted: Array | None = None) -> Array:
    """Return BMB' for a symmetric M, or at least its entries where a matrix `wanted` is not 0.

    Only neighbouring splines share rows, so runs of a surface's rows in M are mostly 0.
    """
    if len(meat) < sizes.MAX_KNOTS / 2:
        return product(product(bread, meat), bread.T)
    left, out = np.empty(bread.shape[::-1]), np.zeros((len(bread),) * 2)
    right = np.ascontiguousarray(bread.T)

    def first(part: slice) -> None:
        used = np.flatnonzero(meat[part].any(axis=0))
        left[part] = meat[part].take(used, axis=1) @ right[used]

    def second(part: slice) -> None:
        used = np.arange(len(out))[part.start :]
        used = used if wanted is None else used[wanted[part, part.start :].any(axis=0)]
        out[used, part] = bread[used] @ left[:, part]
        out[part, used] = out[used, part].T

    with serial_blas():
        for step, count in ((first, len(meat)), (second, len(out))):
            list(thread_map(step, list(pieces(count, 1 << 14))))
    return out


def times(x: Any, matrix: Array) -> Array:
    """Multiply some rows of X by a matrix; as dense rows, unless nearly all is 0."""
    if isinstance(x, np.ndarray):
        return product(x, matrix)
    # Along a curve the linear terms are held fixed, so most entries are those of the first row.
    changes = x - x[np.zeros(x.shape[0], dtype=np.intp)]
    if 2 * changes.nnz < x.nnz and np.isfinite(x.data).all():
        return times(changes, matrix) + x[:1] @ matrix
    return x @ matrix if 25 * x.nnz < x.shape[0] * x.shape[1] else product(x.toarray(), matrix)


def pieces(rows: int, columns: int) -> Iterator[slice]:
    """Yield runs of rows that are small enough to be dense."""
    step = (1 << 21) // max(columns, 1) + 1
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def dense(x: Any) -> Array:
    """Return an array that may be sparse as one that is not."""
    return x if isinstance(x, np.ndarray) else x.toarray()


def _equal(one: Array, other: Array) -> bool:
    return one[-1] == other[-1] and np.array_equal(one, other)


@dataclass(frozen=True, eq=False)
class Design:
    """X and W, where nothing is absorbed.

    Attributes
    ----------
    x : sparse array
        X.
    weights : ndarray
        The diagonal of W.
    baseline : Risks, optional
        A baseline hazard, whose `lost` gives the root of the information that it takes.
    """

    is_random: ClassVar[bool] = False
    x: Any
    weights: Array
    baseline: Any = field(default=None, kw_only=True)
    _totals: Recent = field(default_factory=Recent, init=False, repr=False)
    _grams: Recent = field(default_factory=lambda: Recent(2), init=False, repr=False)

    @cached_property
    def raw(self) -> Array:
        """X'WX."""
        return gram(self.x, self.weights)

    @cached_property
    def means(self) -> Array:
        """The mean of each column of X."""
        return np.full(self.nobs, 1 / self.nobs) @ self.x

    @property
    def nobs(self) -> int:
        """The number of rows."""
        return len(self.weights)

    @property
    def swept_gram(self) -> Array:
        """X'WX̃, where X̃ is X less any effects."""
        return self.raw

    @cached_property
    def gram(self) -> Array:
        """The information on the coefficients of X: that, less what any baseline takes."""
        if self.baseline is None:
            return self.swept_gram
        lost = self.baseline.lost(self.summed, False)
        return self.swept_gram - lost.T @ lost

    @property
    def is_shrunk(self) -> bool:
        """Whether some directions keep only a part of their information."""
        return self.is_random or self.baseline is not None

    @property
    def rank(self) -> float:
        """The number of absorbed effects that are identified."""
        return 0

    def totals(self, y: Array) -> Array:
        """Return X̃'W(y - y₀). The last are kept, since nearly every call is for the response."""

        def compute() -> Array:
            centred = y - y[0]
            return ((centred - self.effects(centred)) * self.weights) @ self.x

        return self._totals.get(y.copy(), compute, _equal)

    def weighted_gram(self, weights: Array) -> Array:
        """Return X̃'VX̃ for other weights V. The last are kept, for the next estimate's variance."""
        parts = slice(8), slice(None)
        ratios = (weights[part] / self.weights[part] for part in parts)
        if all(each.min() > 1 - 1e-14 and each.max() < 1 + 1e-14 for each in ratios):
            return self.swept_gram
        return self._grams.get(weights, lambda: self._weighted_gram(weights), _equal)

    def _weighted_gram(self, weights: Array) -> Array:
        return gram(self.x, weights)

    def lift(self, weights: Array) -> Array:
        """Return the l of some combinations of X̃'Wy, one to a row."""
        rows = np.ascontiguousarray((self.x @ weights.T).T)
        for row in rows:
            row -= self.effects(row)
        rows *= self.weights
        return rows

    def summed(self, sums: Any) -> Array:
        """Return a sparse matrix times X̃."""
        return (sums @ self.x).toarray()

    def summed_gram(self, sums: Any) -> Array:
        """Return (SX̃)'SX̃ for a sparse S."""
        totals = (self.summed(sums[part]) for part in pieces(sums.shape[0], self.x.shape[1]))
        return sum((each.T @ each for each in totals), np.zeros((self.x.shape[1],) * 2))

    def effects(self, y: Array, at: Any = None) -> Array | float:
        """Return the fit of the absorbed effects to `y`, at some levels or at the rows."""
        return 0.0

    @property
    def leverage(self) -> Array | float:
        """About the diagonal of the projection on the effects; its sum is exact."""
        return 0.0
