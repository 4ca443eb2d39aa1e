"""A design with many columns of numbers, which a sparse array would copy and multiply slowly."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.columns import Columns
from kernstat.common.parallel import thread_map


@dataclass(frozen=True, eq=False)
class Wide:
    """X, which is multiplied and cut into rows as a sparse array is.

    Attributes
    ----------
    numbers : Columns
        The columns of numbers.
    places : ndarray
        Where they stand in X.
    sparse : sparse array
        X with those columns empty, in the order in which they are stored.
    """

    numbers: Columns
    places: Array
    sparse: Any
    __array_priority__ = Columns.__array_priority__

    @classmethod
    def of(cls, points: Points, start: int, basis: Callable[[Points], Any]) -> Wide:
        """Return X at some rows, given its first linear column and what makes its other columns."""
        linear = points.columns.centred()
        places = np.concatenate([block.places for block in linear.numbers]) + start
        blocks = (each._replace(places=np.array([j])) for j, each in enumerate(linear.numbers))
        others = replace(points, linear=replace(linear, blocks=tuple(linear.factors)))
        if linear.rows is not None:
            back = np.zeros(linear.stored, dtype=np.intp)
            back[linear.rows] = np.arange(len(linear))
            others = others[back]
        return cls(replace(linear, blocks=tuple(blocks)), places, basis(others))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.numbers), self.sparse.shape[1]

    def _with(self, sparse: Any, numbers: Array) -> Any:
        from scipy.sparse import csr_array

        part = csr_array(numbers)
        return sparse + csr_array((part.data, self.places[part.indices], part.indptr), sparse.shape)

    def __getitem__(self, rows: Array | slice) -> Any:
        stored = rows if self.numbers.rows is None else self.numbers.rows[rows]
        return self._with(self.sparse[stored], np.asarray(self.numbers[rows]))

    def __matmul__(self, theta: Array) -> Array:
        if theta.ndim > 1:
            return np.array([self @ column for column in theta.T]).T
        return self.numbers.in_order(self.sparse @ theta) + self.numbers @ theta[self.places]

    def __rmatmul__(self, u: Any) -> Any:
        if not isinstance(u, np.ndarray):
            return self._with(self.numbers.on_stored(u) @ self.sparse, self.numbers.summed(u))
        if u.ndim > 1:
            return np.array([row @ self for row in u])
        found = self.numbers.totalled(u) @ self.sparse
        found[self.places] = u @ self.numbers
        return found

    def gram(self, weights: Array, of_sparse: Callable[[Any, Array], Array]) -> Array:
        """Return X'WX, given what computes it for a sparse array."""
        stored, transposed = self.numbers.totalled(weights), self.sparse.T

        def crossed(block: Any) -> Array:
            column = block.floats()
            column *= stored
            return transposed @ column

        gram = of_sparse(self.sparse, stored)
        cross = np.array(list(thread_map(crossed, self.numbers.blocks)))
        cross[:, self.places] = self.numbers.gram(weights)
        gram[self.places], gram[:, self.places] = cross, cross.T
        return gram

    def quadratic(self, matrix: Array, of_sparse: Callable[[Any, Array], Array]) -> Array:
        """Return x'Mx for each row x, given what computes it for a sparse array."""
        out, cross = of_sparse(self.sparse, matrix), matrix[:, self.places] + matrix[self.places].T
        own = matrix[np.ix_(self.places, self.places)].T

        def add(part: slice, numbers: Array) -> int:
            images = numbers.T @ own
            images += self.sparse[part] @ cross
            out[part] += np.einsum("ij,ji->i", images, numbers)
            return 0

        self.numbers.by_runs(add)
        return self.numbers.in_order(out)
