"""The array types that pass between the layers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernstat.common.columns import Columns
from kernstat.common.lazy import cached_property

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Points:
    """Rows of predictors, as numbers.

    Attributes
    ----------
    x : ndarray
        The numeric predictors of the smooth, float64, one column each.
    codes : ndarray
        The level numbers of its factors, integers, one column each.
    linear : ndarray or Columns
        The design of the linear terms. Only some models have columns here.
    absorbed : ndarray or None
        The level numbers of any absorbed factors.
    random : ndarray or None
        Those of any factors with random effects; -1, or None, stands for the population.
    slopes : ndarray or None
        The columns in which the levels of either kind have slopes.
    """

    x: Array
    codes: Array
    linear: Array | Columns
    absorbed: Array | None = None
    random: Array | None = None
    slopes: Array | None = None

    @classmethod
    def numeric(cls, x: Array) -> Points:
        """Return points that have numeric predictors only."""
        x = x[:, None] if x.ndim == 1 else x
        return cls(x, np.empty((len(x), 0), dtype=np.intp), np.empty((len(x), 0)))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Array | slice) -> Points:
        # Indexing a matrix by row numbers is several times slower than taking them.
        indexed = isinstance(rows, slice) or np.asarray(rows).dtype == bool

        def part(each: Any) -> Any:
            return each[rows] if indexed or isinstance(each, Columns) else each.take(rows, axis=0)

        effects = (None if each is None else part(each) for each in self.effects)
        return Points(part(self.x), part(self.codes), part(self.linear), *effects)

    @property
    def effects(self) -> tuple[Array | None, ...]:
        """What the absorbed and random effects read."""
        return self.absorbed, self.random, self.slopes

    @property
    def has_effects(self) -> bool:
        """Whether the points have levels of absorbed or random effects."""
        return self.absorbed is not None or self.random is not None

    @classmethod
    def joined(cls, parts: Sequence[Points]) -> Points:
        """Return the rows of several sets of points."""
        linear: list[Any] = [each.linear for each in parts]
        join: Any = Columns.joined if all(isinstance(z, Columns) for z in linear) else np.vstack
        x, codes = np.vstack([each.x for each in parts]), np.vstack([each.codes for each in parts])
        kinds = zip(*(part.effects for part in parts), strict=True)
        effects = ([each for each in kind if each is not None] for kind in kinds)
        return cls(x, codes, join(linear), *(np.vstack(each) if each else None for each in effects))

    @property
    def columns(self) -> Columns:
        """The design of the linear terms, in whichever way it is held."""
        return Columns.of(self.linear)

    @property
    def on_line(self) -> bool:
        """Whether the smooth has one numeric predictor and no factor."""
        return self.x.shape[1] == 1 and not self.codes.shape[1]

    @cached_property
    def ranked(self) -> list[Array]:
        """The sorted values of each numeric predictor, for points that no longer change."""
        columns = np.ascontiguousarray(self.x.T)
        return [x if (x[1:] >= x[:-1]).all() else np.sort(x) for x in columns]

    def at_level(self, level: tuple[int, int] | None) -> Points:
        """Return the points with one factor, given by its column, at one level."""
        if level is None:
            return self
        codes = self.codes.copy()
        codes[:, level[0]] = level[1]
        return replace(self, codes=codes)

    def distinct(self) -> tuple[Points, Array | None]:
        """Return the distinct rows and each row's place among them; None if few or none repeat."""
        sample = self.x[:: len(self) // 512 + 1]
        if len(np.unique(sample @ np.sqrt(np.arange(2, 2 + sample.shape[1])))) >= 0.9 * len(sample):
            return self, None
        columns = (*self.x.T, *self.columns.sort_keys())
        ranks = (np.unique(each, return_inverse=True)[1] for each in columns)
        place = combinations([*ranks, *self.codes.T], len(self))
        rows = np.empty(place.max(initial=-1) + 1, dtype=np.intp)
        rows[place] = np.arange(len(self))
        return self[rows], place

    def groups(self, factors: Sequence[int] | None = None) -> Array:
        """Return a number for each row's combination of the levels of some factors, or all."""
        columns = self.codes.T if factors is None else self.codes.T[list(factors)]
        return combinations(columns, len(self))


class Chunk(NamedTuple):
    """Some of the rows of data that are never in one place. What a model lacks is None.

    `counts` are frequency weights, and `clusters` has, for each way, the hashes of the distinct
    labels and each row's number among them.
    """

    points: Points
    y: Any
    weights: Array | None
    counts: Array | None
    offset: Array | None
    treatment: Array | None
    clusters: tuple[tuple[Array, Array], ...]

    @property
    def first_way(self) -> Array | None:
        """The hash of each row's cluster, by the first way."""
        return self.clusters[0][0].take(self.clusters[0][1]) if self.clusters else None


def share_of_turn(x: Array, period: float) -> Array:
    """Return how far each value is past a whole number of periods, from 0 up to 1."""
    turns = x / period
    turns -= np.floor(turns)
    # Rounding keeps the same time on different days from differing in its last bits.
    np.round(turns, 10, turns)
    turns[turns == 1] = 0
    return turns


def count_terms(predictors: int, degree: int) -> int:
    """Return the number of coefficients of a polynomial."""
    return math.comb(predictors + degree, degree)


def combinations(columns: Iterable[Array], count: int) -> Array:
    """Number, in order, the distinct combinations in some columns of `count` whole numbers."""
    key = np.zeros(count, dtype=np.intp)
    for codes in columns:
        key = _ranks(key * (codes.max(initial=0) + 1) + codes)
    return key


def _ranks(keys: Array) -> Array:
    """Number the distinct values of some whole numbers in order; by counting, if they are small."""
    if keys.max(initial=0) > 4 * len(keys) + 100:
        return np.unique(keys, return_inverse=True)[1]
    return (np.cumsum(np.bincount(keys) > 0) - 1).take(keys)


def mixed(keys: Array) -> Array:
    """Return 64 random-looking bits for each of some whole numbers."""
    odd = np.uint64(0x9E3779B97F4A7C15)
    bits = (keys.astype(np.uint64) + np.uint64(1)) * odd
    return (bits ^ (bits >> np.uint64(29))) * odd


def hashed_rows(columns: Sequence[Array]) -> Array:
    """Return the same for each row of some columns of numbers."""
    bits = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        bits = mixed(bits + (column + 0.0).view(np.uint64))
    return bits


def order_statistics(values: Array, shares: Any, ranked: bool = False) -> Array:
    """Return the values nearest to some quantiles; unlike quantiles, they never lie in a gap."""
    ranks = np.rint(np.asarray(shares) * (len(values) - 1)).astype(int)
    return (values if ranked else np.sort(values))[ranks]


def commonest(codes: Array, count: int) -> Array:
    """Return the `count` commonest codes, in their own order."""
    return np.sort(np.argsort(-np.bincount(codes), kind="stable")[:count])


def effective_count(shares: Any) -> Any:
    """Return Kish's (Σw)²/Σw² along the last axis of an array, which may be sparse."""
    if isinstance(shares, np.ndarray):
        shares = shares / (shares.max(axis=-1, keepdims=True) + 1e-300)
    return np.maximum(shares.sum(axis=-1) ** 2 / ((shares * shares).sum(axis=-1) + 1e-300), 1)


def wide_svd(rows: Array) -> tuple[Array, Array, Array]:
    """Return the thin SVD of a few long rows: from their Gram matrix, if that keeps its digits."""
    values, left = np.linalg.eigh(rows @ rows.T)
    if not values[0] > 1e-4 * values[-1]:
        return np.linalg.svd(rows, full_matrices=False)
    left, singular = left[:, ::-1], np.sqrt(values[::-1])
    return left, singular, (left / singular).T @ rows
