"""Effects of the levels of factors, absorbed or random, and the design that sweeps them out.

A random effect is an absorbed one with 1 added to its equation, once its column of Z has been
multiplied by the root of its variance over σ².
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.common.columns import scaled, sparse_rows
from kernstat.common.lazy import cached_property
from kernstat.smoothers.knots.design import Design, gram, quadratic


class Levels(NamedTuple):
    """One factor's part of Z: each row's level, and its values in the columns of that level."""

    codes: Array
    values: Array
    number: int
    is_random: bool = False

    @classmethod
    def of(cls, codes: Array, number: int = 0) -> Levels:
        """Return the dummies of a factor."""
        return cls(codes, np.ones((len(codes), 1)), number or int(codes.max()) + 1)

    @property
    def size(self) -> int:
        """The number of columns."""
        return self.number * self.values.shape[1]

    def part(self, rows: slice) -> Levels:
        """Return some of the rows."""
        return self._replace(codes=self.codes[rows], values=self.values[rows])

    def squares(self, weights: Array) -> Array:
        """Return each level's block of Z'WZ, with the levels along the last axis."""
        sums = np.empty((width := self.values.shape[1], width, self.number))
        for j, k in zip(*np.triu_indices(width), strict=True):
            products = weights * self.values[:, j] * self.values[:, k]
            sums[j, k] = sums[k, j] = np.bincount(self.codes, products, self.number)
        return sums

    def times(self, blocks: Array) -> Levels:
        """Return the columns of each level times its own block."""
        values = np.einsum("ij,jki->ik", self.values, blocks.take(self.codes, axis=2))
        return self._replace(values=values)

    def forms(self, blocks: Array) -> Array:
        """Return z'Bz for each row, under the block of its level."""
        return np.einsum("ij,ij->i", self.times(blocks).values, self.values)


def sparse_levels(factors: Sequence[Levels], rows: int) -> Any:
    """Return the columns of some factors, side by side."""
    columns, values, start = [np.empty((rows, 0), np.intp)], [np.empty((rows, 0))], 0
    for each in factors:
        width = each.values.shape[1]
        columns.append((start + each.codes * width)[:, None] + np.arange(width))
        values.append(each.values)
        start += each.size
    return sparse_rows(np.hstack(columns, dtype=np.int32), np.hstack(values), start)


def block_diagonal(*sets: Array) -> Any:
    """Return the sparse array that has some sets of blocks, which lie along their last axes."""
    from scipy.sparse import vstack

    ends, parts = np.cumsum([0, *(each[0].size for each in sets)]), []
    for blocks, start in zip(sets, ends, strict=False):
        firsts = np.arange(start, start + blocks[0].size, len(blocks), dtype=np.int32)
        columns = firsts.repeat(len(blocks))[:, None] + np.arange(len(blocks), dtype=np.int32)
        parts.append(sparse_rows(columns, blocks.transpose(2, 0, 1), ends[-1]))
    return parts[0] if len(parts) == 1 else vstack(parts, "csr")


def inverse_roots(blocks: Array, ridge: float = 0.0) -> Array:
    """Return for each block B a triangular R with R'(B + ridge)R = I, but 0 for an idle column."""
    roots = np.zeros(blocks.shape)
    for j, row in enumerate(blocks):
        overlaps = np.einsum("ikm,im->km", roots[:j, :j], row[:j])
        left = row[j] + ridge - np.einsum("km,km->m", overlaps, overlaps)
        roots[:j, j], roots[j, j] = -np.einsum("ikm,km->im", roots[:j, :j], overlaps), 1
        roots[:, j] /= np.sqrt(np.where(left > 1e-11 * row[j], left, np.inf))
    return roots


class Effect(NamedTuple):
    """What each level of a factor has of its own.

    Attributes
    ----------
    column, number : int
        The factor's column among the points' absorbed or random ones, and its number of levels.
    slopes : list of int
        The columns of the points' `slopes` that it reads.
    coding : ndarray
        What takes 1 and those to columns of about unit size.
    root : ndarray or None
        If it is random, the lower root of their coefficients' covariance over σ².
    """

    column: int
    number: int
    slopes: list[int]
    coding: Array
    root: Array | None = None

    @property
    def loadings(self) -> Array:
        """What takes 1 and the slopes to the columns of Z."""
        return self.coding if self.root is None else self.coding @ self.root

    def values(self, at: Points) -> Array:
        """Return a level's columns of Z at some points."""
        if not self.slopes:
            return np.broadcast_to(self.loadings, (len(at), 1))
        assert at.slopes is not None
        return at.slopes[:, self.slopes] @ self.loadings[1:] + self.loadings[0]

    def at(self, at: Points) -> Levels:
        """Return its part of Z at some points; 0 at those of the population."""
        codes = at.absorbed if self.root is None else at.random
        if codes is None:
            nothing = np.zeros((len(at), self.coding.shape[1]))
            return Levels(np.zeros(len(at), np.intp), nothing, self.number, True)
        codes, values = np.ascontiguousarray(codes[:, self.column]), self.values(at)
        if codes.min(initial=0) < 0:
            codes, values = np.maximum(codes, 0), values * (codes >= 0)[:, None]
        return Levels(codes, values, self.number, self.root is not None)


@dataclass(frozen=True, eq=False)
class AbsorbingDesign(Design):
    """The factor with the most columns goes level by level, and the others by their equations.

    Q is the main factor's columns, scaled so that its own fit is QQ'W, and D is the others'.

    Attributes
    ----------
    factors : sequence of Levels
        The factors at the rows.
    """

    factors: Sequence[Levels]

    @cached_property
    def main(self) -> int:
        """Which factor has the most columns."""
        return int(np.argmax([each.size for each in self.factors]))

    @cached_property
    def _roots(self) -> Array:
        main = self.factors[self.main]
        return inverse_roots(main.squares(self.weights), main.is_random)

    def _rest(self, factors: Sequence[Levels]) -> list[Levels]:
        return [each for j, each in enumerate(factors) if j != self.main]

    def _columns(self, at: Sequence[Levels] | None) -> tuple[Any, Any]:
        """Return Q and D, at some levels or at the rows."""
        if at is None:
            return self._own
        main = self._scaled if at is self.factors else at[self.main].times(self._roots)
        first, others = (sparse_levels(some, len(main.codes)) for some in ([main], self._rest(at)))
        return first, others

    @cached_property
    def _scaled(self) -> Levels:
        return self.factors[self.main].times(self._roots)

    @cached_property
    def _own(self) -> tuple[Any, Any]:
        return self._columns(self.factors)

    def _main_totals(self, weights: Array) -> tuple[Any, Any]:
        """Return Q'VX and Q'VD."""
        sums = scaled(self._own[0], weights).T.tocsr()
        return sums @ self.x, sums @ self._own[1]

    @cached_property
    def _means(self) -> tuple[Any, Any]:
        return self._main_totals(self.weights)

    def _within(self, weights: Array, raw: Array) -> tuple[Array, Array, Any]:
        """Return X'VX, D'VX and D'VD, each column less the main factor's fit."""
        (x, others), mass = self._means, block_diagonal(self._scaled.squares(weights) / 2)
        weighted = scaled(self._own[1], weights).T.tocsr()
        # Those of the fits themselves, less twice those of their products with the rows.
        pairs = zip(self._means, self._main_totals(weights), strict=True)
        left, right = (mass @ mean - total for mean, total in pairs)
        xx, dd = (x.T @ left).toarray(), others.T @ right
        dx = (weighted @ self.x + others.T @ left + right.T @ x).toarray()
        return raw + xx + xx.T, dx, weighted @ self._own[1] + dd + dd.T

    @cached_property
    def _ridge(self) -> Array:
        rest = self._rest(self.factors)
        return np.repeat([1.0 * each.is_random for each in rest], [each.size for each in rest] or 0)

    @cached_property
    def _equations(self) -> tuple[Array, Any]:
        """The right sides for X and the matrix of the other factors' equations."""
        x, others = self._means
        weighted = scaled(self._own[1], self.weights).T.tocsr()
        matrix = weighted @ self._own[1] - others.T @ others
        matrix += block_diagonal(self._ridge[None, None])
        return (weighted @ self.x - others.T @ x).toarray(), matrix

    @cached_property
    def _mass(self) -> Array:
        return self._own[1].power(2).T @ self.weights + self._ridge + 1e-300

    @cached_property
    def _inverse(self) -> tuple[Array, int] | None:
        """The pseudo-inverse of the other factors' equations and its rank, if they are few."""
        if len(self._ridge) > sizes.DENSE_LEVELS:
            return None
        norm = np.sqrt(self._mass)
        values, vectors = np.linalg.eigh(self._equations[1].toarray() / norm / norm[:, None])
        kept = values > 1e-10
        root = vectors[:, kept] / np.sqrt(values[kept]) / norm[:, None]
        return root @ root.T, int(kept.sum())

    def _solve(self, targets: Array) -> Array:
        """Solve the other factors' equations for each column; if many, by conjugate gradients."""
        if self._inverse is not None:
            return self._inverse[0] @ targets
        from scipy.sparse.linalg import cg

        scale = block_diagonal(self._mass[None, None] ** -0.5)
        matrix, columns = (scale @ self._equations[1] @ scale).tocsr(), (scale @ targets).T
        # A column that the main factor absorbs is only rounding, beside the others.
        least = 1e-13 * np.linalg.norm(columns, axis=1).max()
        solved, failed = zip(*(cg(matrix, b, rtol=1e-10, atol=least) for b in columns), strict=True)
        if any(failed):
            raise ValueError("The factors' effects did not converge. Use fewer factors.")
        return scale @ np.transpose(solved)

    @cached_property
    def _slopes(self) -> Array:
        """The other factors' effects in each column of X."""
        return self._solve(self._equations[0])

    @cached_property
    def swept_gram(self) -> Array:
        """X'WX̃, where X̃ is X less the effects."""
        x = self._means[0]
        found = self.raw - gram(x, np.ones(x.shape[0]))
        return found - self._equations[0].T @ self._slopes if len(self._ridge) else found

    @cached_property
    def rank(self) -> float:
        """The number of absorbed effects that are identified."""
        main = int(np.count_nonzero(np.diagonal(self._roots)))
        if self._inverse is not None:
            return main + self._inverse[1]
        from scipy.sparse.csgraph import connected_components

        # Each factor loses one effect for every set of its levels that the main groups link.
        links = self._means[1].T @ self._means[1]
        ends = np.cumsum([0, *(each.size for each in self._rest(self.factors))])
        blocks = (links[a:b, a:b] for a, b in pairwise(ends))
        return main + int(ends[-1]) - sum(connected_components(each)[0] for each in blocks)

    def _weighted_gram(self, weights: Array) -> Array:
        xx, dx, dd = self._within(weights, super()._weighted_gram(weights))
        cross = dx.T @ self._slopes
        return xx - cross - cross.T + self._slopes.T @ (dd @ self._slopes)

    def _less_effects(self, x: Any, main: Any, others: Any) -> Array:
        rest = (x - main @ self._means[0]).toarray()
        if len(self._ridge):
            rest -= (others - main @ self._means[1]) @ self._slopes
        return rest

    def summed(self, sums: Any) -> Array:
        """Return a sparse matrix times X̃."""
        return self._less_effects(*(sums @ each for each in (self.x, *self._own)))

    def swept(self, x: Any, at: Sequence[Levels]) -> Array:
        """Return some rows of X̃, given those of X and their levels."""
        return self._less_effects(x, *self._columns(at))

    def _solved(self, main: Array, others: Array) -> tuple[Array, Array]:
        """Return the coefficients of Q and of D, given the right sides of their equations."""
        if not len(others):
            return main, others
        rest = self._solve((others - self._means[1].T @ main)[:, None])[:, 0]
        return main - self._means[1] @ rest, rest

    def _fit(self, sides: Sequence[Array], at: Sequence[Levels] | None) -> Array:
        (main, others), (first, rest) = self._columns(at), self._solved(*sides)
        return main @ first + others @ rest if len(rest) else main @ first

    def effects(self, y: Array, at: Sequence[Levels] | None = None) -> Array:
        """Return the fit of the effects to `y`, at some levels or at the rows."""
        return self._fit([(y * self.weights) @ each for each in self._own], at)

    def lifted(self, u: Array, at: Sequence[Levels] | None) -> Array:
        """Apply the transpose of `effects`, and divide by the weights."""
        return self._fit([u @ each for each in self._columns(at)], None)

    def own_variance(self, v: Array, at: Sequence[Levels]) -> Array:
        """Return about the variance of `effects`, given the rows'."""
        total = self.weights**2 * v
        found = np.full(len(at[0].codes), total.sum() / self.weights.sum() ** 2 * (1 - len(at)))
        for own, wanted in zip(self.factors, at, strict=True):
            roots = inverse_roots(own.squares(self.weights))
            found += wanted.times(roots).forms(own.times(roots).squares(total))
        return found

    def cross_covariance(self, v: Array, factor: int) -> Callable[[Levels], Array]:
        """Return a function of some levels of a factor: the covariance of its own fit with X̃'Wy."""
        own = self.factors[factor]
        roots = inverse_roots(own.squares(self.weights))
        sums = scaled(sparse_levels([own.times(roots)], self.nobs), self.weights**2 * v).T.tocsr()
        means = [sums @ each for each in (self.x, *self._own)]

        def at(wanted: Levels) -> Array:
            rows = sparse_levels([wanted.times(roots)], len(wanted.codes))
            used = np.unique(rows.indices)
            return rows[:, used] @ self._less_effects(*(each[used] for each in means))

        return at

    @cached_property
    def _main_leverage(self) -> Array:
        return self.weights * np.einsum("ij,ij->i", self._scaled.values, self._scaled.values)

    @cached_property
    def leverage(self) -> Array:
        """About the diagonal of the effects' own hat matrix; its sum is exact."""
        first = self._main_leverage
        if not len(self._ridge):
            return first
        rest = (1 - first) * self.weights * (self._own[1].power(2) @ (1 / self._mass))
        return first + rest * (max(self.rank - first.sum(), 0) / (rest.sum() + 1e-300))


@dataclass(frozen=True, eq=False)
class RandomDesign(AbsorbingDesign):
    """Some of the effects are random, so that X'WX̃ is X'V⁻¹X, the covariance of X̃'Wy over σ²."""

    is_random = True

    def weighted_gram(self, weights: Array) -> Array:
        """Return X̃'VX̃ for any weights V."""
        return self._grams.get(weights, lambda: self._weighted_gram(weights), np.array_equal)

    def coefficients(self, y: Array) -> list[Array]:
        """Return each factor's coefficients in the fit of the effects, a row for each level."""
        main, rest = self._solved(*((y * self.weights) @ each for each in self._own))
        found = np.split(rest, np.cumsum([0, *(each.size for each in self._rest(self.factors))]))[
            1:-1
        ]
        found.insert(self.main, block_diagonal(self._roots) @ main)
        return [each.reshape(own.number, -1) for each, own in zip(found, self.factors, strict=True)]

    def _posterior(self, others: Any) -> Array:
        """Return the variance over σ² of some combinations of the other factors' coefficients."""
        if self._inverse is None:
            return others.power(2) @ (1 / self._equations[1].diagonal().clip(1e-10 * self._mass))
        return quadratic(others.tocsr(), self._inverse[0])

    @cached_property
    def rank(self) -> float:
        """The degrees of freedom of the effects."""
        if not len(self._ridge):
            return float(self._main_leverage.sum())
        others, mass = self._means[1], block_diagonal(self._scaled.squares(self.weights))
        # What is left of D after the main factor's fit has the equations' products, but for the
        # shrinking of that fit and the ridge.
        lost = others.T @ (others - mass @ others) + block_diagonal(self._ridge[None, None])
        if self._inverse is None:
            shares = lost.diagonal() / self._equations[1].diagonal().clip(1e-10 * self._mass)
            return float(self._main_leverage.sum() + (1 - shares).sum())
        inverse, rank = self._inverse
        return float(self._main_leverage.sum() + rank - lost.multiply(inverse).sum())

    def error_variance(self, at: Sequence[Levels], less: Sequence[Levels] | None = None) -> Array:
        """Return the variance over σ² of the error in `effects`, perhaps less those at others."""
        main, others = self._columns(at)
        if less is not None:
            main, others = (a - b for a, b in zip((main, others), self._columns(less), strict=True))
        found = main.power(2).sum(axis=1)
        return found + self._posterior(others - main @ self._means[1]) if others.nnz else found
