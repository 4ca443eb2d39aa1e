"""Sort the rows, by value or into compact tiles, and put results back in the caller's order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array


@dataclass(frozen=True, eq=False)
class Order:
    """The way between the caller's order of rows and the smoother's.

    Attributes
    ----------
    rows : ndarray or None
        The caller's row at each of the smoother's; None keeps them as given.
    repeats : ndarray or None
        How many of the smoother's rows each of the caller's has become.
    """

    rows: Array | None
    repeats: Array | None = None

    @classmethod
    def repeating(cls, repeats: Array | None) -> Order:
        """Return the order that repeats each row so many times."""
        return cls(
            None if repeats is None else np.repeat(np.arange(len(repeats)), repeats), repeats
        )

    def then(self, other: Order) -> Order:
        """Return this order followed by another."""
        return other if self.rows is None else Order(other.sort(self.rows), self.repeats)

    @property
    def copies(self) -> Array | int:
        """How many of the smoother's rows each of the caller's stands for."""
        return 1 if self.repeats is None else self.repeats

    def sort(self, values: Any) -> Any:
        """Put rows, along the first axis, in the smoother's order. None stays None."""
        return (
            values
            if self.rows is None or values is None
            else values.take(self.rows, 0, mode="clip")
        )

    def restore(self, values: Array) -> Array:
        """Return a copy in the caller's order, along the first axis."""
        rows = self.rows
        if rows is None:
            return np.array(values)
        out = np.empty(
            (len(rows if self.repeats is None else self.repeats), *values.shape[1:]), values.dtype
        )
        out[rows] = values
        return out


def sort_values(x: Array) -> tuple[Order, Array]:
    """Sort stably. Sorting keys that carry their row number beats argsort severalfold."""
    if (x[1:] >= x[:-1]).all():
        return Order(None), x
    if len(x) < sizes.SMALL_ROWS:
        rows = np.argsort(x, kind="stable")
        return Order(rows), x[rows]
    bits = len(x).bit_length()
    keys = (x - x.min()).view(np.int64)
    keys &= np.int64(2**63 - 2**bits)
    keys |= np.arange(len(x))
    keys.sort()
    rows = keys & (2**bits - 1)
    ranked = Order(rows).sort(x)
    wrong = np.flatnonzero(ranked[1:] < ranked[:-1])
    if len(wrong):
        # Values that differ only in the bits given up are sorted again among themselves.
        heads = np.unique(keys[wrong] >> bits)
        close = ranges(*np.searchsorted(keys, [heads << bits, (heads + 1) << bits]))
        again = close[np.argsort(ranked[close], kind="stable")]
        rows[close], ranked[close] = rows[again], ranked[again]
    return Order(rows), ranked


def sort_rows(columns: Sequence[Array] | Array) -> Order:
    """Sort by the first column, its ties by the second, and so on."""
    key = np.zeros(len(columns[0]))
    for j, column in enumerate(columns):
        order, ranked = sort_values(np.asarray(column, dtype=float))
        if j:
            order, ranked = sort_values(key * len(key) + _dense_ranks(order, ranked))
        if j == len(columns) - 1 or (ranked[1:] != ranked[:-1]).all():
            break
        key = _dense_ranks(order, ranked)
    return order


def _dense_ranks(order: Order, ranked: Array) -> Array:
    return order.restore(np.cumsum(np.r_[False, ranked[1:] != ranked[:-1]], dtype=float))


def ranges(starts: Array, stops: Array) -> Array:
    """Return the whole numbers from each start up to its stop."""
    counts = stops - starts
    return np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())


def is_new(ranked: Array) -> Array:
    """Return whether each value of a sorted array differs from the one before."""
    new = np.ones(len(ranked), dtype=bool)
    np.not_equal(ranked[1:], ranked[:-1], out=new[1:])
    return new


def distinct(ranked: Array) -> Array:
    """Return the distinct values of a sorted array, many times faster than np.unique."""
    return ranked if (new := is_new(ranked)).all() else ranked[new]


def by_group(groups: Array) -> Array:
    """Return the stable order of some group numbers; narrow integers are sorted by counting."""
    return np.argsort(groups.astype(np.min_scalar_type(groups.max())), kind="stable")


def packed(x: Array, sizes: Sequence[int]) -> Array:
    """Return an order of the columns of `x`: runs of each size are sorted along the next axis.

    This is sort-tile-recursive packing. Every other run goes backwards, so that it has no jumps.
    """
    count = x.shape[1]
    order = np.arange(count)
    for step, size in enumerate(sizes):
        runs = np.full((-(-count // size), min(size, count)), np.inf)
        runs.ravel()[:count] = x[step % len(x)].take(order)
        runs[1::2] *= -1
        runs.ravel()[count:] = np.inf
        order = order.take((runs.argsort() + size * np.arange(len(runs))[:, None]).ravel()[:count])
    return order


def slabs(count: int, axes: int, size: int, aspect: Sequence[float] = ()) -> list[int]:
    """Return the sizes of the runs that pack `count` rows into tiles of `size` and an `aspect`."""
    runs, cuts = [size], count / size
    aspect = aspect or [1.0] * axes
    side = min((cuts * math.prod(sorted(aspect)[:k])) ** (1 / k) for k in range(1, axes + 1))
    for each in reversed(aspect):
        runs.insert(0, runs[0] * max(math.ceil(side / each), 1))
    return runs[:-1]


def tiles(x: Array, size: int, aspect: Sequence[float] = ()) -> list[Array]:
    """Split the rows of `x` into compact sets of `size`, and one of those left over."""
    if len(x) <= size:
        return [np.arange(len(x))] * bool(len(x))
    order = packed(x.T, slabs(len(x), x.shape[1], size, aspect))
    return [order[start : start + size] for start in range(0, len(x), size)]
