"""Summaries of rows that add with ``+``, in any order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.arrays import Array

_ODD = np.uint64(0x9E3779B97F4A7C15)


class Sums(dict[str, Any]):
    """Named sums."""

    def __add__(self, other: Sums) -> Sums:
        return Sums({name: value + other[name] for name, value in self.items()})


def mixed(keys: Array) -> Array:
    """Return 64 random-looking bits for each of some whole numbers."""
    bits = (keys.astype(np.uint64) + np.uint64(1)) * _ODD
    return (bits ^ (bits >> np.uint64(29))) * _ODD


@dataclass(frozen=True, eq=False)
class OneCluster:
    """For each cell, the cluster of one of its rows, as if drawn at random."""

    least: Array

    @classmethod
    def of(cls, keys: Array, labels: Array, size: int) -> OneCluster:
        """Draw from the rows, given their clusters' hashes and their cells."""
        least = np.full(size, np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(least, labels, keys ^ mixed(np.arange(size)).take(labels))
        return cls(least)

    def __add__(self, other: OneCluster) -> OneCluster:
        return OneCluster(np.minimum(self.least, other.least))

    @property
    def keys(self) -> Array:
        """The hashes that were drawn."""
        return self.least ^ mixed(np.arange(len(self.least)))


@dataclass(frozen=True, eq=False)
class ClusterSums:
    """The totals of a sparse design over each cluster.

    Too many clusters are merged at random, with random signs. Unions of independent clusters are
    independent, so the sandwich stays unbiased, and only rests on fewer terms.

    Attributes
    ----------
    keys : ndarray
        The hash of each cluster, or the number of each union.
    scores : sparse array
        The totals of the rows times their scores.
    mass : sparse array or None
        Those of the rows times their weights, while the clusters are few.
    merged : bool
        Whether these are unions.
    """

    keys: Array
    scores: Any
    mass: Any
    merged: bool = False

    @classmethod
    def of(cls, keys: Array, x: Any, scores: Array, weights: Array) -> ClusterSums:
        """Sum the rows of a design, given their clusters' hashes."""
        return cls(keys, x, x)._collapsed(scores, weights)

    def __add__(self, other: ClusterSums) -> ClusterSums:
        from scipy.sparse import vstack

        merged = self.merged or other.merged
        both = [each._merged() if merged and not each.merged else each for each in (self, other)]
        keys, masses = np.concatenate([each.keys for each in both]), [each.mass for each in both]
        mass = None if any(each is None for each in masses) else vstack(masses, "csr")
        stacked = ClusterSums(keys, vstack([each.scores for each in both], "csr"), mass, merged)
        return stacked._collapsed(np.ones(len(keys)), np.ones(len(keys)))

    def _merged(self, factors: Array | float = 1.0) -> ClusterSums:
        signs = (self.keys >> np.uint64(63)) * 2.0 - 1
        unions = ClusterSums(self.keys % np.uint64(sizes.MAX_CLUSTERS), self.scores, None, True)
        return unions._collapsed(signs * factors, signs)

    def _collapsed(self, scores: Array, weights: Array) -> ClusterSums:
        """Add up the rows with the same key, each times its factors."""
        from scipy.sparse import csc_array

        if self.merged:
            keys, codes = np.arange(sizes.MAX_CLUSTERS, dtype=np.uint64), self.keys.astype(np.intp)
        else:
            ranked = np.sort(self.keys)
            keys = ranked[np.r_[True, ranked[1:] != ranked[:-1]]]
            if len(keys) > sizes.MAX_CLUSTERS:
                return self._merged(scores)
            codes = np.searchsorted(keys, self.keys)

        def summed(factors: Array, table: Any) -> Any:
            parts = factors, codes, np.arange(len(codes) + 1)
            return csc_array(parts, (len(keys), len(codes))).tocsr() @ table

        few = self.mass is not None and len(keys) <= sizes.SMALL_ROWS
        mass = summed(weights, self.mass) if few else None
        return ClusterSums(keys, summed(scores, self.scores), mass, self.merged)
