"""A weighted sparse design, with the effects of some factors swept out of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.common.columns import SplitMatrix, scaled, sparse_gram, sparse_rows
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
    """

    x: Any
    weights: Array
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
    def gram(self) -> Array:
        """X̃'WX̃, where X̃ is X less the absorbed effects."""
        return self.raw

    @property
    def rank(self) -> int:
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
            return self.gram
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

    def swept(self, x: Any, codes: Array | None) -> Any:
        """Return some rows of X̃, given those of X and their levels."""
        return x

    def effects(self, y: Array, codes: Array | None = None) -> Array | float:
        """Return the fit of the absorbed effects to `y`, at some levels or at the rows."""
        return 0.0

    def lifted(self, u: Array, codes: Array | None) -> Array | float:
        """Apply the transpose of `effects`, and divide by the weights."""
        return 0.0

    @property
    def leverage(self) -> Array | float:
        """About the diagonal of the projection on the effects; its sum is exact."""
        return 0.0


@dataclass(frozen=True, eq=False)
class AbsorbingDesign(Design):
    """The factor with the most levels goes by its group means, and the others by their equations.

    Attributes
    ----------
    codes : ndarray
        The levels of each absorbed factor, as columns.
    """

    codes: Array

    @cached_property
    def _counts(self) -> list[int]:
        return [int(codes.max()) + 1 for codes in self.codes.T]

    def _dummies(self, codes: Array | None) -> tuple[Any, Any]:
        """Return those of the largest factor, and those of the others."""
        if codes is None:
            return self._own
        largest = int(np.argmax(self._counts))
        rest = [j for j in range(len(self._counts)) if j != largest]
        first, others = (
            indicators(codes[:, some], [self._counts[j] for j in some])
            for some in ([largest], rest)
        )
        return first, others

    @cached_property
    def _own(self) -> tuple[Any, Any]:
        return self._dummies(self.codes)

    @cached_property
    def _mass(self) -> Array:
        return self._own[0].T @ self.weights

    def _group_totals(self, weights: Array) -> tuple[Any, Any]:
        """Return the weighted totals of X, and of the other dummies, in each of the main groups."""
        sums = scaled(self._own[0], weights).T.tocsr()
        return sums @ self.x, sums @ self._own[1]

    @cached_property
    def _means(self) -> tuple[Any, Any]:
        x, others = (scaled(each, 1 / self._mass) for each in self._group_totals(self.weights))
        return x, others

    def _within(self, weights: Array, raw: Array) -> tuple[Array, Array, Any]:
        """Return X'VX, D'VX and D'VD for the other dummies D, all about the main groups' means."""
        (x, others), weighted = self._means, scaled(self._own[1], weights).T.tocsr()
        # Those of the means themselves, less twice those of their products with the rows.
        if weights is self.weights:
            left, right = (scaled(each, -self._mass / 2) for each in self._means)
        else:
            mass, totals = self._own[0].T @ weights, self._group_totals(weights)
            pairs = zip(self._means, totals, strict=True)
            left, right = (scaled(mean, mass / 2) - total for mean, total in pairs)
        xx, dd = (x.T @ left).toarray(), others.T @ right
        dx = (weighted @ self.x + others.T @ left + right.T @ x).toarray()
        return raw + xx + xx.T, dx, weighted @ self._own[1] + dd + dd.T

    @cached_property
    def _equations(self) -> tuple[Array, Array, Any]:
        return self._within(self.weights, self.raw)

    @cached_property
    def _inverse(self) -> tuple[Array, int] | None:
        """The pseudo-inverse of the other factors' equations and its rank, if they are few."""
        if self._own[1].shape[1] > sizes.DENSE_LEVELS:
            return None
        norm = np.sqrt(self._own[1].T @ self.weights)
        values, vectors = np.linalg.eigh(self._equations[2].toarray() / norm / norm[:, None])
        kept = values > 1e-10
        root = vectors[:, kept] / np.sqrt(values[kept]) / norm[:, None]
        return root @ root.T, int(kept.sum())

    def _solve(self, targets: Array) -> Array:
        """Solve the other factors' equations for each column; if many, by conjugate gradients."""
        if self._inverse is not None:
            return self._inverse[0] @ targets
        from scipy.sparse import diags_array
        from scipy.sparse.linalg import cg

        scale = diags_array((self._own[1].T @ self.weights) ** -0.5)
        matrix, columns = (scale @ self._equations[2] @ scale).tocsr(), (scale @ targets).T
        # A column that the main factor absorbs is only rounding, beside the others.
        least = 1e-13 * np.linalg.norm(columns, axis=1).max()
        solved, failed = zip(*(cg(matrix, b, rtol=1e-10, atol=least) for b in columns), strict=True)
        if any(failed):
            raise ValueError("The absorbed effects did not converge. Absorb fewer factors.")
        return scale @ np.transpose(solved)

    @cached_property
    def _slopes(self) -> Array:
        """The other factors' effects in each column of X."""
        return self._solve(self._equations[1])

    @cached_property
    def gram(self) -> Array:
        """X̃'WX̃, where X̃ is X less the absorbed effects."""
        return self._equations[0] - self._equations[1].T @ self._slopes

    @cached_property
    def rank(self) -> int:
        """The number of absorbed effects that are identified."""
        if self._inverse is not None:
            return len(self._mass) + self._inverse[1]
        from scipy.sparse.csgraph import connected_components

        # Each factor loses one effect for every set of its levels that the main groups link.
        links = self._means[1].T @ self._means[1]
        ends = np.cumsum([0, *np.delete(self._counts, np.argmax(self._counts))])
        blocks = (links[a:b, a:b] for a, b in pairwise(ends))
        return sum(self._counts) - sum(connected_components(each)[0] for each in blocks)

    def _weighted_gram(self, weights: Array) -> Array:
        xx, dx, dd = self._within(weights, super()._weighted_gram(weights))
        cross = dx.T @ self._slopes
        return xx - cross - cross.T + self._slopes.T @ (dd @ self._slopes)

    def _less_effects(self, x: Any, main: Any, others: Any) -> Array:
        rest = (others - main @ self._means[1]) @ self._slopes
        return (x - main @ self._means[0]).toarray() - rest

    def summed(self, sums: Any) -> Array:
        """Return a sparse matrix times X̃."""
        return self._less_effects(*(sums @ each for each in (self.x, *self._own)))

    def swept(self, x: Any, codes: Array | None) -> Any:
        """Return some rows of X̃, given those of X and their levels."""
        return self._less_effects(x, *self._dummies(codes))

    def _fit(self, main: Array, others: Array, codes: Array | None) -> Array:
        """Return the effects at some levels, given the right sides of their equations."""
        means, dummies = self._means[1], self._dummies(codes)
        rest = self._solve((others - means.T @ main)[:, None])[:, 0]
        return dummies[0] @ (main / self._mass - means @ rest) + dummies[1] @ rest

    def effects(self, y: Array, codes: Array | None = None) -> Array:
        """Return the fit of the absorbed effects to `y`, at some levels or at the rows."""
        main, others = (each.T @ (y * self.weights) for each in self._own)
        return self._fit(main, others, codes)

    def lifted(self, u: Array, codes: Array | None) -> Array:
        """Apply the transpose of `effects`, and divide by the weights."""
        main, others = (each.T @ u for each in self._dummies(codes))
        return self._fit(main, others, None)

    def own_variance(self, v: Array, codes: Array) -> Array:
        """Return about the variance of `effects`, given the rows'."""
        total = self.weights**2 * v
        parts = (
            (np.bincount(own, total) / np.bincount(own, self.weights) ** 2)[wanted]
            for own, wanted in zip(self.codes.T, codes.T, strict=True)
        )
        overall = total.sum() / self.weights.sum() ** 2
        return sum(parts, np.full(len(codes), -overall * (len(self._counts) - 1)))

    def cross_covariance(self, v: Array, codes: Array) -> Callable[[Array], Array]:
        """Return a function of some levels in `codes`: the covariance of their means with X̃'Wy."""
        shares = self.weights**2 * v / np.bincount(codes, self.weights)[codes]
        sums = scaled(indicators(codes[:, None], [codes.max() + 1]), shares).T.tocsr()
        means = [sums @ each for each in (self.x, *self._own)]

        def at(wanted: Array) -> Array:
            levels, own = np.unique(wanted, return_inverse=True)
            return self._less_effects(*(each[levels] for each in means))[own]

        return at

    @cached_property
    def leverage(self) -> Array:
        """About the diagonal of the projection on the effects; its sum is exact."""
        main, others = self._own
        first = self.weights * (main @ (1 / self._mass))
        rest = (1 - first) * self.weights * (others @ (1 / (others.T @ self.weights)))
        return first + rest * ((self.rank - len(self._mass)) / (rest.sum() + 1e-300))
