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

    def floats(self, rows: slice = slice(None), out: ndarray | None = None) -> Any:
        """Return what some rows hold."""
        if self.values is None:
            return 1.0
        out = np.subtract(self.values[rows], self.centre, out=out)
        return out if self.scale == 1 else np.multiply(out, 1 / self.scale, out=out)

    def totals(self, u: ndarray | None) -> ndarray:
        """Return u' times each column, with None for ones."""
        if self.values is not None:
            u = self.floats() if u is None else u * self.floats()
        if self.codes is None:
            return np.sum(u, keepdims=True)  # type: ignore[arg-type]
        return np.bincount(self.codes, u, len(self.places) + 1)[1:]

    def crossed(self, other: Block, weights: ndarray | None) -> ndarray:
        """Return the weighted products of this factor's columns with another block's."""
        assert self.codes is not None
        if other.values is not None:
            weights = other.floats() if weights is None else weights * other.floats()
        if other.codes is None:
            return self.totals(weights)[:, None]
        if other is self:
            return np.diag(self.totals(weights))
        shape = len(self.places) + 1, len(other.places) + 1
        both = self._replace(
            places=np.arange(1, shape[0] * shape[1]), codes=self.codes * shape[1] + other.codes
        )
        return np.r_[0, both.totals(weights)].reshape(shape)[1:, 1:]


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
    # An array leaves its products with this class to `__rmatmul__`.
    __array_priority__ = 20.0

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
        """Return one column, which is not to be written to."""
        block = next(block for block in self.blocks if j in block.places)
        plain = block.values is not None and (block.centre, block.scale) == (0, 1)
        found = block.values if plain else block.floats()
        if block.codes is not None:
            found = found * (block.codes == 1 + (block.places == j).argmax())
        return self.in_order(found)  # type: ignore[arg-type]

    def each(self) -> Iterator[ndarray]:
        """Yield the columns."""
        return map(self.column, range(self.shape[1]))

    def sort_keys(self) -> Iterator[ndarray]:
        """Yield a few columns that tell the rows apart as all of them do."""
        for block in self.blocks:
            for key in (block.codes, block.values):
                if key is not None:
                    yield self.in_order(key)

    def __array__(self, dtype: Any = None, copy: Any = None) -> ndarray:
        dense = np.zeros(self.shape, order="F")
        for block in self.gathered().blocks:
            if block.codes is None:
                dense[:, block.places[0]] = block.floats()
            else:
                rows = np.flatnonzero(block.codes)
                dense[rows, block.places[block.codes[rows] - 1]] = block.part(rows).floats()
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
        return self._centred

    @cached_property
    def _centred(self) -> Columns:
        centres, scales = np.zeros(self.shape[1]), np.ones(self.shape[1])
        for block in self[:: len(self) // sizes.SMALL_ROWS + 1].gathered().numbers:
            values = block.floats()
            # A constant must come to exactly 0.
            centres[block.places] = centre = np.clip(values.mean(), values.min(), values.max())
            scales[block.places] = np.abs(values - centre).max() or abs(centre) or 1.0
        return self.standardised(centres, scales)

    # Products

    def by_runs(self, work: Callable[[slice, ndarray], Any]) -> Any:
        """Sum some work on each run of stored rows, which is given their numbers as rows."""

        def run(half: slice) -> Any:
            rows, total = range(self.stored)[half], 0
            room = np.empty((len(self.numbers), min(RUN, len(rows))))
            for start in rows[::RUN]:
                part = slice(start, min(start + RUN, rows.stop))
                numbers = room[:, : part.stop - start]
                for block, row in zip(self.numbers, numbers, strict=True):
                    block.floats(part, row)
                total = total + work(part, numbers)
            return total

        large = self.stored * len(self.numbers) > 10 * sizes.HUGE_ROWS
        with serial_blas():
            return sum(thread_map(run, halves(self.stored // 2 * large)))

    @cached_property
    def _at(self) -> ndarray:
        return np.array([block.places[0] for block in self.numbers], dtype=np.intp)

    def totalled(self, u: ndarray | None) -> Any:
        """Return the total of one value for each row, or of ones, in each stored row."""
        if self.rows is None:
            return u
        return np.bincount(self.rows, u, self.stored).astype(float, copy=False)

    def in_order(self, values: ndarray) -> ndarray:
        """Return one value for each row, given one for each stored row."""
        return values if self.rows is None else values.take(self.rows)

    def on_stored(self, sums: Any) -> Any:
        """Return a SciPy sparse array whose columns are the rows, with the stored rows instead."""
        if self.rows is None:
            return sums
        sums = sums.tocsr()
        parts = sums.data, self.rows.take(sums.indices), sums.indptr
        return type(sums)(parts, (sums.shape[0], self.stored))

    def __matmul__(self, beta: ndarray) -> ndarray:
        out, slopes = np.zeros(self.stored), beta[self._at]
        if self.numbers:
            self.by_runs(lambda part, numbers: len(np.dot(slopes, numbers, out=out[part])))
        for block in self.factors:
            out += np.r_[0, beta[block.places]].take(block.codes) * block.floats()  # type: ignore[arg-type]
        return self.in_order(out)

    def __rmatmul__(self, u: ndarray) -> ndarray:
        if u.ndim > 1 and len(u) >= self.shape[1]:
            return u @ np.asarray(self)
        if u.ndim > 1:
            return np.reshape([row @ self for row in u], (len(u), self.shape[1]))
        out, own = np.empty(self.shape[1]), self.totalled(u)
        if self.numbers:
            out[self._at] = self.by_runs(lambda part, numbers: numbers @ own[part])
        for block in self.factors:
            out[block.places] = block.totals(own)
        return out

    def mean(self, axis: int = 0) -> ndarray:
        """Return the mean of each column."""
        return self._mean.copy()

    @cached_property
    def _mean(self) -> ndarray:
        return np.ones(len(self)) @ self / len(self)

    def summed(self, sums: Any) -> ndarray:
        """Return a SciPy sparse array times the matrix."""
        from scipy.sparse import csr_array

        sums = self.on_stored(sums)

        def product(block: Block) -> ndarray:
            if block.codes is None:
                return (sums @ block.floats())[:, None]
            # Entries that fall in the same place are summed.
            own, shape = block.part(by_rows.indices), (sums.shape[0], len(block.places) + 1)
            parts = by_rows.data * own.floats(), own.codes, by_rows.indptr
            return csr_array(parts, shape).toarray()[:, 1:]

        by_rows = sums.tocsr() if self.factors else sums
        out, large = np.empty((sums.shape[0], self.shape[1])), self.stored > sizes.HUGE_ROWS
        products = (thread_map if large else map)(product, self.blocks)
        for block, found in zip(self.blocks, products, strict=True):
            out[:, block.places] = found
        return out

    def gram(self, weights: ndarray | None = None) -> ndarray:
        """Return Z'WZ."""
        return self._unweighted if weights is None else self._gram(self.totalled(weights))

    @cached_property
    def _unweighted(self) -> ndarray:
        return self._gram(self.totalled(None))

    def _gram(self, weights: ndarray | None) -> ndarray:
        def products(part: slice, numbers: ndarray) -> ndarray:
            if weights is not None:
                if weights[part].min() < 0:
                    return (numbers * weights[part]) @ numbers.T
                numbers *= np.sqrt(weights[part])
            return numbers @ numbers.T

        gram = np.empty((self.shape[1],) * 2)
        if self.numbers:
            gram[np.ix_(self._at, self._at)] = self.by_runs(products)
        for j, factor in enumerate(self.factors):
            for other in (*self.factors[j:], *self.numbers):
                gram[np.ix_(factor.places, other.places)] = both = factor.crossed(other, weights)
                gram[np.ix_(other.places, factor.places)] = both.T
        return gram
