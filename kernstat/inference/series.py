"""A global design for specification tests: given columns, then cosines of the predictors' ranks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count, islice, product
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points, combinations
from kernstat.common.columns import Columns
from kernstat.common.lazy import cached_property
from kernstat.smoothers.cells import locate
from kernstat.smoothers.hierarchy import is_nested
from kernstat.smoothers.order import by_group, sort_values
from kernstat.smoothers.partition import Partition

CHUNK = 1 << 11
# In place of a frequency, this stands for the predictor itself.
LINE = -1


class Wave(NamedTuple):
    """A product of cosines, one frequency for each predictor, on the rows with some levels."""

    frequencies: tuple[int, ...]
    levels: tuple[tuple[int, int], ...]


def waves(points: Points, limit: int, without: tuple[str, int] | None = None) -> Iterator[Wave]:
    """Yield waves from the simplest up to frequency `limit`, leaving out one predictor's."""
    free = tuple(("numeric", j) != without for j in range(points.x.shape[1]))
    singles = [
        (j, level)
        for j, codes in enumerate(points.codes.T)
        for level in range(1, codes.max() + 1)
        if ("factor", j) != without
    ]
    pairs = ((a, b) for a, b in product(singles, singles) if a[0] < b[0])
    groups: list[list[Any]] = [[()], [(single,) for single in singles], list(islice(pairs, 200))]
    for total in islice(count(1), limit):
        for size, group in enumerate(groups[: total + 1 if singles else 1]):
            for frequencies in _compositions(total - size, free):
                yield from (Wave(frequencies, levels) for levels in group)


@lru_cache(1024)
def _compositions(total: int, free: tuple[bool, ...]) -> list[tuple[int, ...]]:
    """Return the ways to share a total among the places that are `free`."""
    if not free:
        return [()] * (not total)
    firsts = range(total * free[0], -1, -1)
    return [(first, *rest) for first in firsts for rest in _compositions(total - first, free[1:])]


@dataclass(frozen=True, eq=False)
class Series:
    """The design [dense, linear, waves], which is never stored whole.

    Attributes
    ----------
    weights, dense : ndarray
        The diagonal of W, and the given columns, one to a row.
    cells : Partition
        Sets of rows on which the waves are constant.
    bins, codes : ndarray
        The bin of each predictor's ranks, and each factor's level, by cell.
    cosines : list of ndarray
        For each predictor, the cosine at each frequency and bin, and last its mean in each bin.
    waves : list of Wave
        The other columns.
    linear : Columns or None
        Given columns that are too many to be dense.
    """

    weights: Array
    dense: Array
    cells: Partition
    bins: Array
    codes: Array
    cosines: list[Array]
    waves: list[Wave]
    linear: Columns | None = None

    @classmethod
    def on(
        cls, points: Points, weights: Array, count: int, dense: Array, chosen: list[Wave]
    ) -> Series:
        """Build the design on some rows, with each predictor's ranks in about `count` bins."""
        margins, cosines = [], []
        for axis, (x, ranked) in enumerate(zip(points.x.T, points.ranked, strict=True)):
            runs = Partition.runs(ranked, count)
            highest = max([0, *(wave.frequencies[axis] for wave in chosen)])
            angles = (runs.starts + runs.counts / 2) * (np.pi / len(x))
            turns = np.broadcast_to(np.exp(1j * angles), (highest, len(angles)))
            line = (runs.mean(ranked) - ranked.mean()) / (ranked[-1] - ranked[0] or 1)
            cosines.append(np.vstack([np.ones(len(angles)), np.cumprod(turns, axis=0).real, line]))
            margins.append(runs)
        if points.on_line:
            cells = replace(runs, order=sort_values(np.ascontiguousarray(x))[0].rows)
            bins = np.arange(len(cells))[None]
        else:
            pairs = zip(margins, points.x.T, points.ranked, strict=True)
            found = [_bin(ranked[runs.starts], x) for runs, x, ranked in pairs]
            labels = combinations([*found, *points.codes.T], len(points))
            cells = Partition(np.r_[0, np.bincount(labels).cumsum()[:-1]], len(x), by_group(labels))
            bins = np.array([each[cells.firsts] for each in found])
        return cls(weights, dense, cells, bins, points.codes[cells.firsts], cosines, chosen)

    @property
    def given(self) -> int:
        """The number of columns before the waves."""
        return len(self.dense) + (0 if self.linear is None else self.linear.shape[1])

    @property
    def size(self) -> int:
        """The number of columns."""
        return self.given + len(self.waves)

    def _block(self, part: slice) -> Array:
        block = np.ones((len(self.waves), len(self.codes[part])))
        frequencies = np.array([wave.frequencies for wave in self.waves]).T
        for cosines, bins, wanted in zip(self.cosines, self.bins, frequencies, strict=True):
            block *= cosines[wanted].take(bins[part], axis=1)
        for row, wave in zip(block, self.waves, strict=True):
            for factor, level in wave.levels:
                row *= self.codes[part, factor] == level
        return block

    @cached_property
    def _whole(self) -> Array:
        return self._block(slice(None))

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        if len(self.codes) * len(self.waves) < 1e6:
            yield slice(None), self._whole
            return
        for start in range(0, len(self.codes), CHUNK):
            yield slice(start, start + CHUNK), self._block(slice(start, start + CHUNK))

    def _totals(self, values: Array) -> Array:
        return np.array([self.cells.total(row) for row in values])

    def times(self, theta: Array) -> Array:
        """Return Dθ; for several θ as rows, a row for each."""
        dense, linear, own = np.split(theta, [len(self.dense), self.given], axis=-1)
        values = np.hstack([own @ block for _, block in self._blocks()])
        values = self.cells.repeat(values.T).T + dense @ self.dense
        return values if self.linear is None else values + (self.linear @ linear.T).T

    def lift(self, weights: Array) -> Array:
        """Return the l of some combinations of D'Wy, one to a row."""
        return self.times(weights) * self.weights

    def totals(self, y: Array) -> Array:
        """Return D'W(y - y₀)."""
        values = (y - y[0]) * self.weights
        totals = self.cells.total(values)
        lower = sum(block @ totals[part] for part, block in self._blocks())
        linear = () if self.linear is None else values @ self.linear
        return np.concatenate([self.dense @ values, linear, lower])

    @cached_property
    def gram(self) -> Array:
        """D'WD."""
        return self.weighted_gram(self.weights)

    def weighted_gram(self, weights: Array) -> Array:
        """Return D'VD for some weights V."""
        weighted = self.dense * weights
        # The first column is the intercept.
        totals, k = self._totals(weighted), len(self.dense)
        gram = np.zeros((self.size, self.size))
        # A product of a few long rows is quickest one row at a time.
        gram[:k, :k] = [self.dense @ row for row in weighted] if k < 4 else weighted @ self.dense.T
        if self.linear is not None:
            own, k = slice(k, self.given), self.given
            gram[own, own], gram[: own.start, own] = (
                self.linear.gram(weights),
                weighted @ self.linear,
            )
            gram[own, : own.start] = gram[: own.start, own].T
            totals = np.vstack([totals, self.linear.summed(self.cells.sums(weights)).T])
        for part, block in self._blocks():
            gram[k:, :k] += block @ totals[:, part].T
            gram[k:, k:] += (block * totals[0, part]) @ block.T
        gram[:k, k:] = gram[k:, :k].T
        return gram

    def _given(self, sparse: Any) -> Array:
        upper = sparse @ self.dense.T
        return upper if self.linear is None else np.hstack([upper, self.linear.summed(sparse)])

    def summed(self, sparse: Any) -> Array:
        """Return a sparse matrix times D."""
        upper, sparse = self._given(sparse), self.cells.total_columns(sparse).tocsc()
        return np.hstack([upper, sum(sparse[:, part] @ block.T for part, block in self._blocks())])

    def summed_gram(self, sparse: Any) -> Array:
        """Return (SD)'SD for a sparse S, which may have too many rows to hold SD."""
        upper, pooled = self._given(sparse), self.cells.total_columns(sparse)
        cross, pooled = self._whole @ (pooled.T @ upper), pooled.tocsr()
        if (np.diff(pooled.indptr) ** 2.0).sum() < pooled.nnz * len(self.waves) / 8:
            lower = self._whole @ ((pooled.T @ pooled) @ self._whole.T)
        else:
            # Each row meets so many cells that their pairs outnumber the waves.
            waves, step = np.ascontiguousarray(self._whole.T), 8 * CHUNK
            parts = (pooled[j : j + step] @ waves for j in range(0, pooled.shape[0], step))
            lower = sum(part.T @ part for part in parts)
        return np.block([[upper.T @ upper, cross.T], [cross, lower]])


def _bin(cuts: Array, x: Array) -> Array:
    return locate(cuts, x) if is_nested(len(x)) else cuts.searchsorted(x, "right") - 1


def orthonormalise(gram: Array) -> tuple[Array, Array]:
    """Return, as rows, the Gram-Schmidt combinations of the columns, and which ones they end on."""
    norm = np.sqrt(np.diag(gram)) + 1e-150
    # The ridge lets a redundant column through, to be known by its tiny pivot.
    lower = np.linalg.cholesky(gram / norm / norm[:, None] + 1e-12 * np.eye(len(gram)))
    kept = np.flatnonzero(np.diag(lower) > 1e-4)
    return np.linalg.inv(lower)[kept] / norm, kept
