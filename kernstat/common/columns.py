"""The design of linear terms, held as each term's own numbers or codes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from kernstat import sizes
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import halves, serial_blas, thread_map

# So many rows of some tens of columns stay in the cache.
RUN = 1 << 13


def sparse_rows(columns: ndarray, values: ndarray, width: int) -> Any:
    """Return a CSR array, given the columns and the values of equally many entries in each row."""
    from scipy.sparse import csr_array

    count, length = columns.shape
    starts = np.arange(count + 1, dtype=np.int32 if columns.size < 2**31 else np.int64) * length
    return csr_array((values.ravel(), columns.ravel(), starts), (count, width))


def scaled(sparse: Any, factors: ndarray) -> Any:
    """Return a CSR array with each row multiplied."""
    values = sparse.data * np.repeat(factors, np.diff(sparse.indptr))
    return type(sparse)((values, sparse.indices, sparse.indptr), sparse.shape)


def sparse_gram(x: Any, weights: ndarray) -> ndarray:
    """Return X'WX for a CSR array."""
    return (x.T @ scaled(x, weights)).toarray() if x.nnz else np.zeros((x.shape[1],) * 2)


class Block(NamedTuple):
    """Some columns, of which at most one is not 0 in each row.

    Attributes
    ----------
    places : ndarray
        Their numbers in the design.
    codes : ndarray or None
        Which of them each row has, counted from 1, or 0 for none. None for one column of numbers.
    values : ndarray or None
        What it holds there; None for 1.
    centre, scale : float
        What is taken from the values, and what they are then divided by.
    """

    places: ndarray
    codes: ndarray | None
    values: ndarray | None
    centre: float = 0.0
    scale: float = 1.0

    def part(self, rows: Any) -> Block:
        """Return some rows."""
        codes, values = (None if each is None else each[rows] for each in (self.codes, self.values))
        return self._replace(codes=codes, values=values)

    def floats(self, rows: Any = slice(None)) -> Any:
        """Return what some rows hold."""
        return 1.0 if self.values is None else (self.values[rows] - self.centre) * (1 / self.scale)

    def entries(self) -> tuple[ndarray, ndarray]:
        """Return the column and the value in each row. A row that has none adds 0 to column 0."""
        if self.codes is None:
            return self.places, self.floats()
        return np.r_[0, self.places].take(self.codes), self.floats() * (self.codes > 0)


@dataclass(frozen=True, eq=False)
class SplitMatrix:
    """A SciPy sparse array with some dense columns held apart, for BLAS and without a copy.

    It is multiplied and cut into rows as a sparse array is.

    Attributes
    ----------
    sparse : CSR array
        The stored rows, with the dense columns empty.
    dense : list of Block
        Those columns.
    rows : ndarray or None
        The stored row at each of the matrix's own.
    """

    sparse: Any
    dense: list[Block]
    rows: ndarray | None
    # An array leaves its products with this class to `__rmatmul__`.
    __array_priority__ = 20.0

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.sparse.shape if self.rows is None else (len(self.rows), self.sparse.shape[1])

    @cached_property
    def _places(self) -> ndarray:
        return np.array([block.places[0] for block in self.dense], dtype=np.intp)

    def _totalled(self, u: ndarray) -> ndarray:
        """Return the total of one value for each row in each stored row."""
        return u if self.rows is None else np.bincount(self.rows, u, self.sparse.shape[0])

    def _in_order(self, values: ndarray) -> ndarray:
        return values if self.rows is None else values.take(self.rows)

    def _by_runs(self, work: Callable[[slice, ndarray], Any]) -> Any:
        """Sum some work on each run of stored rows, which is given the dense columns as rows."""
        stored = self.sparse.shape[0] * bool(self.dense)

        def run(half: slice) -> Any:
            rows, total = range(stored)[half], 0
            for start in rows[::RUN]:
                part = slice(start, min(start + RUN, rows.stop))
                total = total + work(part, np.array([block.floats(part) for block in self.dense]))
            return total

        large = stored * len(self.dense) > 10 * sizes.HUGE_ROWS
        with serial_blas():
            return sum(thread_map(run, halves(stored // 2 * large)))

    def _times_dense(self, left: Any) -> ndarray:
        """Return a sparse array, with a column for each stored row, times the dense columns."""
        spread = thread_map if left.shape[1] > sizes.HUGE_ROWS else map
        products = list(spread(lambda block: left @ block.floats(), self.dense))
        return np.reshape(products, (len(self.dense), left.shape[0])).T

    def _filled(self, sparse: Any, dense: ndarray) -> Any:
        """Return some rows of the sparse array with their dense columns put in."""
        return sparse + sparse_rows(np.tile(self._places, (len(dense), 1)), dense, sparse.shape[1])

    def __getitem__(self, rows: ndarray | slice) -> Any:
        stored = rows if self.rows is None else self.rows[rows]
        dense = np.column_stack([block.floats(stored) for block in self.dense])
        return self._filled(self.sparse[stored], dense)

    def __matmul__(self, beta: ndarray) -> ndarray:
        if beta.ndim > 1:
            return np.array([self @ column for column in beta.T]).T
        out, slopes = self.sparse @ beta, beta[self._places]

        def add(part: slice, numbers: ndarray) -> int:
            out[part] += slopes @ numbers
            return 0

        self._by_runs(add)
        return self._in_order(out)

    def __rmatmul__(self, u: Any) -> Any:
        if not isinstance(u, ndarray):
            if self.rows is not None:
                u = u.tocsr()
                parts = u.data, self.rows.take(u.indices), u.indptr
                u = type(u)(parts, (u.shape[0], self.sparse.shape[0]))
            return self._filled(u @ self.sparse, self._times_dense(u))
        if u.ndim > 1:
            return np.reshape([row @ self for row in u], (len(u), self.shape[1]))
        own = self._totalled(u)
        out = own @ self.sparse
        out[self._places] = self._by_runs(lambda part, numbers: numbers @ own[part])
        return out

    def gram(self, weights: ndarray, of_sparse: Callable = sparse_gram) -> ndarray:
        """Return X'WX, given what computes it for a sparse array."""
        stored, places = self._totalled(weights), self._places

        gram = of_sparse(self.sparse, stored)
        if self.dense and self.sparse.nnz:
            gram[:, places] = self._times_dense(scaled(self.sparse, stored).T)
            gram[places] = gram[:, places].T
        gram[np.ix_(places, places)] = self._by_runs(lambda part, z: (z * stored[part]) @ z.T)
        return gram

    def quadratic(self, matrix: ndarray, of_sparse: Callable) -> ndarray:
        """Return x'Mx for each row x, given what computes it for a sparse array."""
        out, places = of_sparse(self.sparse, matrix), self._places
        cross, own = matrix[:, places] + matrix[places].T, matrix[np.ix_(places, places)].T

        def add(part: slice, numbers: ndarray) -> int:
            images = numbers.T @ own
            images += self.sparse[part] @ cross
            out[part] += np.einsum("ij,ji->i", images, numbers)
            return 0

        self._by_runs(add)
        return self._in_order(out)


@dataclass(frozen=True, eq=False)
class Columns:
    """A matrix that is never stored whole, so that a factor costs as much as one number.

    It is indexed by rows, multiplied and converted as an array is.

    Attributes
    ----------
    blocks : tuple of Block
        The columns.
    stored : int
        The number of rows in each block.
    rows : ndarray or None
        The stored row at each of the matrix's own, which saves a sorted copy.
    """

    blocks: tuple[Block, ...]
    stored: int
    rows: ndarray | None = None
    __array_priority__ = SplitMatrix.__array_priority__

    @classmethod
    def of(cls, matrix: ndarray | Columns) -> Columns:
        """Return the columns of a matrix."""
        if isinstance(matrix, Columns):
            return matrix
        blocks = (Block(np.array([j]), None, column) for j, column in enumerate(matrix.T))
        return cls(tuple(blocks), len(matrix))

    @classmethod
    def joined(cls, parts: Sequence[Columns]) -> Columns:
        """Return the rows of several matrices that have the same coding."""

        def join(columns: list[Any]) -> ndarray | None:
            return None if columns[0] is None else np.concatenate(columns)

        blocks = (
            same[0]._replace(
                codes=join([each.codes for each in same]),
                values=join([each.values for each in same]),
            )
            for same in zip(*(part.gathered().blocks for part in parts), strict=True)
        )
        return cls(tuple(blocks), sum(map(len, parts)))

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self), sum(len(block.places) for block in self.blocks)

    @cached_property
    def numbers(self) -> list[Block]:
        """The blocks that are one column of numbers."""
        return [block for block in self.blocks if block.codes is None]

    @cached_property
    def factors(self) -> list[Block]:
        """The others."""
        return [block for block in self.blocks if block.codes is not None]

    def __len__(self) -> int:
        return self.stored if self.rows is None else len(self.rows)

    def __getitem__(self, rows: Any) -> Columns:
        if isinstance(rows, slice) and self.rows is None:
            count = len(range(self.stored)[rows])
            return Columns(tuple(block.part(rows) for block in self.blocks), count)
        if self.rows is not None:
            rows = self.rows[rows]
        rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else np.asarray(rows)
        view = replace(self, rows=rows)
        costly = 2 * len(rows) > self.stored and len(self.numbers) >= sizes.WIDE_COLUMNS
        return view if costly else view.gathered()

    def gathered(self) -> Columns:
        """Return the matrix with its blocks in the order of its rows."""
        if self.rows is None:
            return self
        return Columns(tuple(block.part(self.rows) for block in self.blocks), len(self))

    def beside(self, other: Columns) -> Columns:
        """Return the matrix with the columns of another, in the same order, after its own."""
        moved = (block._replace(places=block.places + self.shape[1]) for block in other.blocks)
        return replace(self, blocks=(*self.blocks, *moved))

    def column(self, j: int) -> ndarray:
        """Return one column."""
        block = next(block for block in self.blocks if j in block.places)
        found = block.floats()
        if block.codes is not None:
            found = found * (block.codes == 1 + (block.places == j).argmax())
        return found if self.rows is None else found.take(self.rows)

    def each(self) -> Iterator[ndarray]:
        """Yield the columns."""
        return map(self.column, range(self.shape[1]))

    def sort_keys(self) -> Iterator[ndarray]:
        """Yield a few columns that tell the rows apart as all of them do."""
        for block in self.blocks:
            for key in (block.codes, block.values):
                if key is not None:
                    yield key if self.rows is None else key.take(self.rows)

    def __array__(self, dtype: Any = None, copy: Any = None) -> ndarray:
        dense = np.zeros(self.shape, order="F")
        for block in self.gathered().blocks:
            if block.codes is None:
                dense[:, block.places[0]] = block.floats()
            else:
                columns, values = block.entries()
                dense[np.arange(len(self)), columns] += values
        return dense

    def standardised(self, centres: ndarray, scales: ndarray) -> Columns:
        """Return the matrix with each column of numbers less a centre, and over a scale."""
        blocks = (
            block._replace(centre=centres[block.places[0]], scale=scales[block.places[0]])
            if block.codes is None
            else block
            for block in self.blocks
        )
        return replace(self, blocks=tuple(blocks))

    def centred(self) -> Columns:
        """Return the matrix with its numbers about their means, and about 1 in size."""
        centres, scales = np.zeros(self.shape[1]), np.ones(self.shape[1])
        for block in self[:: len(self) // sizes.SMALL_ROWS + 1].gathered().numbers:
            values = block.floats()
            # A constant must come to exactly 0.
            centres[block.places] = centre = np.clip(values.mean(), values.min(), values.max())
            scales[block.places] = np.abs(values - centre).max() or abs(centre) or 1.0
        return self.standardised(centres, scales)

    @cached_property
    def _split(self) -> SplitMatrix:
        size = self.stored, len(self.factors)
        columns, values = np.empty(size, np.int32), np.empty(size)
        for j, block in enumerate(self.factors):
            columns[:, j], values[:, j] = block.entries()
        return SplitMatrix(sparse_rows(columns, values, self.shape[1]), self.numbers, self.rows)

    def __matmul__(self, beta: ndarray) -> ndarray:
        return self._split @ beta

    def __rmatmul__(self, u: ndarray) -> ndarray:
        return u @ (np.asarray(self) if u.ndim > 1 and len(u) >= self.shape[1] else self._split)

    def mean(self, axis: int = 0) -> ndarray:
        """Return the mean of each column."""
        return np.ones(len(self)) @ self / len(self)

    def summed(self, sums: Any) -> ndarray:
        """Return a SciPy sparse array times the matrix."""
        return (sums @ self._split).toarray()

    def gram(self, weights: ndarray | None = None) -> ndarray:
        """Return Z'WZ."""
        return self._split.gram(np.ones(len(self)) if weights is None else weights)
