"""Summaries of rows that add with ``+``, in any order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, mixed

# The keys of some groups, and each row's number among them.
Groups = tuple[Array, Array]


class Sums(dict[str, Any]):
    """Named sums. One that is absent is that of no rows."""

    def __add__(self, other: Sums) -> Sums:
        return Sums(self | other | {key: self[key] + other[key] for key in self if key in other})


def totals_by(codes: Array, size: int, x: Any, factors: Array) -> Array:
    """Return the totals by group of a sparse design of equally long rows, times `factors`."""
    width, length = x.shape[1], x.indptr[1]
    places = (x.indices.reshape(-1, length) + (codes * width)[:, None]).ravel()
    values = (x.data.reshape(-1, length) * factors[:, None]).ravel()
    return np.bincount(places, values, size * width).reshape(-1, width)


def crossing(first: Groups, second: Groups) -> Groups:
    """Return the groups of rows that agree in both of two ways."""
    pairs, codes = np.unique(first[1] * len(second[0]) + second[1], return_inverse=True)
    rows, columns = np.divmod(pairs, max(len(second[0]), 1))
    return mixed(mixed(first[0][rows]) ^ second[0][columns].astype(np.uint64)), codes


def with_crossing(ways: Sequence[Groups]) -> tuple[Groups, ...]:
    """Return some ways of grouping the rows, and after two of them their crossing."""
    return (*ways, crossing(*ways)) if len(ways) == 2 else tuple(ways)


@dataclass(frozen=True, eq=False)
class GroupSums:
    """The totals of some columns over each group of rows, such as a cluster.

    Too many groups are merged at random, with random signs. Unions of independent clusters are
    independent, so the sandwich stays unbiased, and only rests on fewer terms.

    Attributes
    ----------
    keys : ndarray
        A 64-bit integer for each group, or the number of each union.
    scores, mass : ndarray
        The totals that get those signs, and any others, in a row for each group.
    merged : bool
        Whether these are unions.
    few : float
        The most groups whose `mass` is kept.
    """

    keys: Array
    scores: Array
    mass: Any
    merged: bool = False
    few: float = np.inf

    @classmethod
    def of(cls, groups: Groups, x: Any, scores: Array, weights: Array | None) -> GroupSums:
        """Sum the rows of a sparse design times their scores, and for few groups their weights."""
        (keys, codes), most = groups, most_groups(x.shape[1])
        if merged := len(keys) > most:
            unions, signs = _unions(keys, most)
            keys, places = np.unique(unions, return_inverse=True)
            codes, scores = places[codes], scores * signs[codes]
        summed, few = partial(totals_by, codes, len(keys), x), sizes.SMALL_ROWS
        mass = summed(weights) if weights is not None and len(keys) <= few and not merged else None
        return cls(keys, summed(scores), mass, merged, few)

    @property
    def count(self) -> int:
        """The number of groups; once they are merged, the number that they are known to pass."""
        return most_groups(self.scores.shape[1]) if self.merged else len(self.keys)

    def __add__(self, other: GroupSums) -> GroupSums:
        from scipy.sparse import csc_array

        most, parts = most_groups(self.scores.shape[1]), (self, other)
        merged = self.merged or other.merged or len(np.union1d(self.keys, other.keys)) > most
        places = [
            _unions(each.keys, most)
            if merged and not each.merged
            else (each.keys, np.ones(len(each.keys)))
            for each in parts
        ]
        keys = np.union1d(places[0][0], places[1][0])
        first, second = (
            csc_array(
                (signs, keys.searchsorted(own), np.arange(len(own) + 1)), (len(keys), len(own))
            )
            for own, signs in places
        )
        kept = len(keys) <= self.few and self.mass is not None and other.mass is not None
        mass = abs(first) @ self.mass + abs(second) @ other.mass if kept else None
        return GroupSums(keys, first @ self.scores + second @ other.scores, mass, merged, self.few)


def ways_of(sums: Sums) -> list[GroupSums]:
    """Return the totals by each way of grouping the rows."""
    return [each for name, each in sums.items() if name.startswith("way")]


def most_groups(width: int) -> int:
    """Return how many groups are kept apart, beside so many columns."""
    fewest, most, entries = sizes.CLUSTER_TABLE
    return int(np.clip(entries // max(width, 1), fewest, most))


def _unions(keys: Array, count: int) -> tuple[Array, Array]:
    """Return the union that each group joins, and its sign there."""
    bits = mixed(keys).view(np.int64)
    return (bits >> 32) % count, np.sign(bits) * 1.0
