"""The backfitting equations on the knots, and Speckman's for the linear terms beside them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.smoothers.knots.design import product


@dataclass(frozen=True, eq=False)
class Backfit:
    """B = (I + DC)⁻¹D, which takes X̃'Wy to the curves' coefficients, were there no linear terms.

    It is kept in factors, since most uses multiply it by a few columns.

    Attributes
    ----------
    blocks : list of (slice, ndarray)
        Each curve's columns, and its block of D: the map from totals to values.
    size : int
        The number of columns of X.
    coupling : ndarray or None
        C, if it couples anything.
    factors : tuple or None
        The LU factors of what is left of I + DC, up to the last curve's constant.
    eliminated : tuple
        The columns of curves that take nothing from each other, which need no factors; the other
        columns; and the two blocks of DC between them.
    dropped : (ndarray, ndarray) or None
        Columns that are left out, and what the others' coefficients give back for theirs.
    """

    blocks: list[tuple[slice, Array]]
    size: int
    coupling: Any = None
    factors: Any = None
    eliminated: Any = None
    dropped: tuple[Array, Array] | None = None

    def coupled(self, coupling: Array) -> Backfit:
        """Return the curves under C, which is what each takes from the others' totals."""
        from scipy.linalg.lapack import dgetrf

        apart = np.zeros(self.blocks[-1][0].stop, dtype=bool)
        for own, _ in sorted(self.blocks, key=lambda block: -len(block[1])):
            links: Any = coupling[own, : len(apart)].any(axis=0)
            apart[own] = not (links[own].any() or links[apart].any())
        # LAPACK takes no empty system.
        apart = np.r_[apart, False]
        free, rest = np.flatnonzero(apart), np.flatnonzero(~apart)
        taken = np.zeros((len(apart), len(rest)))
        given = np.zeros((len(apart), len(free)))
        for own, operator in self.blocks:
            taken[own] = operator @ coupling[own].take(rest, axis=1)
            if not apart[own.start]:
                given[own] = operator @ coupling[own].take(free, axis=1)
        upper, lower = taken[free], given[rest]
        # A ridge of roundings lets a singular system through, to be known by its answer.
        system = taken[rest] - lower @ upper
        system.flat[:: len(rest) + 1] += 1 + 1e-13
        factors = dgetrf(system, overwrite_a=True)[:2]
        return Backfit(self.blocks, self.size, coupling, factors, (free, rest, upper, lower))

    def _solved(self, columns: Array, transposed: bool = False) -> Array:
        from scipy.linalg.lapack import dgetrs

        if self.factors is not None:
            free, rest, upper, lower = self.eliminated
            upper, lower = (lower.T, upper.T) if transposed else (upper, lower)
            left = columns[rest] - lower @ columns[free]
            columns[rest] = solved = dgetrs(*self.factors, left, trans=transposed)[0]
            columns[free] -= upper @ solved
        return columns

    def times(self, columns: Array) -> Array:
        """Return B times some columns."""
        out = np.zeros(columns.shape)
        for own, operator in self.blocks:
            out[own] = product(operator, columns[own])
        out = self._solved(out)
        return out if self.dropped is None else out - self.dropped[1] @ out[self.dropped[0]]

    def after(self, rows: Array) -> Array:
        """Return some rows times B."""
        out, columns = np.zeros(rows.shape), rows.T.copy()
        if self.dropped is not None:
            columns[self.dropped[0]] -= self.dropped[1].T @ columns
        columns = self._solved(columns, True)
        for own, operator in self.blocks:
            out[:, own] = product(columns[own].T, operator)
        return out

    @cached_property
    def dense(self) -> Array:
        """B itself, where no curve is left out."""
        from scipy.linalg.lapack import dgetri

        out = np.zeros((self.size, self.size))
        if self.factors is not None:
            free, rest, upper, lower = self.eliminated
            rows = np.empty((len(rest), len(free) + len(rest)))
            rows[:, rest] = inverse = dgetri(*self.factors, lwork=64 * self.size)[0]
            rows[:, free] = -inverse @ lower
            for own, operator in self.blocks:
                out[rest, own] = rows[:, own] @ operator
            out[free] = -upper @ out[rest]
        for own, operator in self.blocks:
            if self.factors is None or own.start in free:
                out[own, own] += operator
        return out

    def without(self, curves: Sequence[int]) -> Backfit:
        """Return the other curves, by eliminating these from the solved equations if few."""
        if len(curves) == len(self.blocks):
            return Backfit([], self.size)
        if not curves:
            return self
        numbers = np.arange(self.size)
        out = np.concatenate([numbers[self.blocks[j][0]] for j in curves])
        if 4 * len(out) > self.size:
            kept = [block for j, block in enumerate(self.blocks) if j not in curves]
            others = Backfit(kept, self.size)
            return others if self.coupling is None else others.coupled(self.coupling)
        inverse = self._solved(1.0 * (numbers[:, None] == out))
        return replace(self, dropped=(out, inverse @ np.linalg.inv(inverse[out])))

    def magnification(self, mass: Array) -> float:
        """Return the largest eigenvalue of (I + DC)⁻¹, by power iteration in the knots' `mass`.

        It is 1 / (1 - r) for two curves whose smooth functions have a correlation of up to r.
        """
        column, sizes = np.random.default_rng(0).normal(size=(self.size, 1)), []
        column[self.blocks[-1][0].stop :] = 0
        for _ in range(8):
            sizes.append(mass @ self._solved(column)[:, 0] ** 2)
        return float(sizes[-1] / sizes[-5]) ** (1 / 8)

    def confounded(self) -> list[int]:
        """Return the curves that the equations leave undetermined."""
        if self.factors is None or np.abs(np.diag(self.factors[0])).min() > 1e-3:
            return []
        reach = np.array([np.abs(self.dense[own]).max() for own, _ in self.blocks])
        if reach.max() <= 1e8 * max(np.abs(operator).max() for _, operator in self.blocks):
            return []
        return np.flatnonzero(~(reach <= 1e-3 * reach.max())).tolist()


def symmetric(operator: Array, gram: Array) -> Array:
    """Return the symmetric smoother I - |I - S|, which leaves residuals of the same size as S.

    Its eigenvalues are held in [0, 1], so its fit is penalised least squares, and backfitting such
    smoothers minimises one sum.
    """
    from scipy.linalg import solve_triangular

    out, used = np.zeros(gram.shape), np.ix_(*[np.flatnonzero(np.diag(gram))] * 2)
    # Rows that are fewer than their knots leave the basis singular.
    root = np.linalg.cholesky(gram[used] + 1e-11 * np.diag(np.diag(gram[used])))
    rest = np.eye(len(root)) - product(root.T, product(operator[used], root))
    squares, vectors = np.linalg.eigh(rest.T @ rest)
    # The root of a rounding error would be a penalty on straight lines.
    gains = 1 - np.sqrt(np.maximum(squares - 1e-13, 0))
    back = solve_triangular(root.T, vectors[:, gains > 0] * np.sqrt(gains[gains > 0]))
    out[used] = back @ back.T
    return out


@dataclass(frozen=True, eq=False)
class Refit:
    """B = D(I - CB₀): each curve's own fit to what the others leave in a first fit.

    Attributes
    ----------
    own, first : Backfit
        D and B₀.
    coupling : ndarray
        C.
    """

    own: Backfit
    first: Backfit
    coupling: Array

    def times(self, columns: Array) -> Array:
        """Return B times some columns."""
        return self.own.times(columns - product(self.coupling, self.first.times(columns)))

    def after(self, rows: Array) -> Array:
        """Return some rows times B."""
        rows = self.own.after(rows)
        return rows - self.first.after(product(rows, self.coupling))

    @property
    def dense(self) -> Array:
        """B itself, where no curve is left out."""
        return self.own.dense - product(self.own.times(self.coupling), self.first.dense)

    def without(self, curves: Sequence[int]) -> Refit:
        """Return the other curves."""
        kept = [block for j, block in enumerate(self.own.blocks) if j not in curves]
        return Refit(Backfit(kept, self.own.size), self.first.without(curves), self.coupling)


@dataclass(frozen=True, eq=False)
class Solution:
    """G = B + RA, which takes X̃'Wy to all the coefficients.

    Attributes
    ----------
    backfit : Backfit or Refit
        B.
    rest : ndarray
        R, which makes from X the parametric columns less their backfit.
    weights : ndarray
        A, which gives the coefficients of those.
    """

    backfit: Backfit | Refit
    rest: Array
    weights: Array

    @classmethod
    @serial_blas()
    def of(cls, backfit: Backfit | Refit, gram: Array, linear: Array) -> Solution:
        """Solve for the parametric columns that `linear` makes from X."""
        used = np.flatnonzero(linear.any(axis=1))
        rest = linear - backfit.times(product(gram[used].T, linear[used]))
        left = product(gram, rest)
        norm = np.sqrt(np.abs((rest * left).sum(axis=0))) + 1e-300
        rest, left = rest / norm, left / norm
        inverse = np.linalg.pinv(rest.T @ left, 1e-13, hermitian=True)
        return cls(backfit, rest, inverse @ (rest.T - backfit.after(left.T)))

    @serial_blas()
    def times(self, columns: Array) -> Array:
        """Return G times some columns."""
        return self.backfit.times(columns) + self.rest @ (self.weights @ columns)

    @serial_blas()
    def after(self, rows: Array) -> Array:
        """Return some rows times G."""
        return self.backfit.after(rows) + rows @ self.rest @ self.weights

    @serial_blas()
    def dense(self) -> Array:
        """Return G itself."""
        return self.backfit.dense + product(self.rest, self.weights)
