"""A design with many columns of numbers, which a sparse array would copy and multiply slowly."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat.arrays import Array
from kernstat.columns import RUN, Columns
from kernstat.parallel import serial_blas, thread_map


@dataclass(frozen=True, eq=False)
class Wide:
    """X, which is multiplied and cut into rows as a sparse array is.

    Attributes
    ----------
    sparse : sparse array
        X with those columns empty.
    numbers : Columns
        The columns.
    places : ndarray
        Where they stand in X.
    """

    sparse: Any
    numbers: Columns
    places: Array
    __array_priority__ = Columns.__array_priority__

    @classmethod
    def of(cls, sparse: Any, linear: Columns, start: int) -> Wide:
        """Add the numbers among the linear terms, whose columns begin at `start`."""
        places = np.concatenate([block.places for block in linear.numbers]) + start
        blocks = (each._replace(places=np.array([j])) for j, each in enumerate(linear.numbers))
        return cls(sparse, replace(linear, blocks=tuple(blocks)), places)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.sparse.shape

    def _with(self, sparse: Any, numbers: Array) -> Any:
        from scipy.sparse import csr_array

        part = csr_array(numbers)
        return sparse + csr_array((part.data, self.places[part.indices], part.indptr), sparse.shape)

    def quadratic(self, matrix: Array) -> Array:
        """Return what the numbers add to x'Mx in each row."""
        cross = matrix[:, self.places] + matrix[self.places].T
        own = matrix[np.ix_(self.places, self.places)]

        def run(start: int) -> Array:
            z = np.asarray(self.numbers[start : start + RUN])
            sparse = np.einsum("ij,ij->i", self.sparse[start : start + RUN] @ cross, z)
            return sparse + np.einsum("ij,ij->j", own @ z.T, z.T)

        with serial_blas():
            return np.concatenate(list(thread_map(run, range(0, self.shape[0], RUN))))

    def __getitem__(self, rows: Array | slice) -> Any:
        return self._with(self.sparse[rows], np.asarray(self.numbers[rows]))

    def __matmul__(self, theta: Array) -> Array:
        if theta.ndim > 1:
            return np.array([self @ column for column in theta.T]).T
        return self.sparse @ theta + self.numbers @ theta[self.places]

    def __rmatmul__(self, u: Any) -> Any:
        found = u @ self.sparse
        if not isinstance(u, np.ndarray):
            return self._with(found, self.numbers.summed(u))
        found[..., self.places] = u @ self.numbers
        return found
