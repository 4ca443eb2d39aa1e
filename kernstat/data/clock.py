"""Find what puts the rows of a model in the order of time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points, combinations
from kernstat.data.dataset import Dataset
from kernstat.data.values.columns import is_time

# Fewer values than this can show no dependence.
SHORTEST_SERIES = 20
# So many of the lowest values can rule a series out, and the second number decide.
_FIRST, _EARLIEST = 16, 2000


class Clock(NamedTuple):
    """What orders the rows, in words, and the rank of each row's time."""

    name: str
    ranks: Array


class Earliest(NamedTuple):
    """The lowest values of a predictor, and their `counts` of rows by group. Those of rows add."""

    values: Array
    groups: Array
    counts: Array

    @classmethod
    def of(cls, x: Array, groups: Array, counts: Array | None) -> Earliest:
        """Count some rows, each of which may stand for several."""
        values = np.unique(x)[:_EARLIEST]
        rows = np.flatnonzero(x <= values[-1])
        cells = combinations([np.searchsorted(values, x[rows]), groups[rows]], len(rows))
        firsts = np.empty(cells.max() + 1, dtype=np.intp)
        firsts[cells] = rows
        return cls(
            x[firsts], groups[firsts], np.bincount(cells, None if counts is None else counts[rows])
        )

    def __add__(self, other: Earliest) -> Earliest:  # type: ignore[override]
        return Earliest.of(*map(np.concatenate, zip(self, other, strict=True)))


class Ticks(NamedTuple):
    """A predictor that may number the times of a series.

    Attributes
    ----------
    axis : int
        Its column.
    factors : dict
        The columns of the factors that its smooth reads, and their numbers of levels.
    alone : bool
        Whether it is that smooth's only numeric predictor.
    """

    axis: int
    factors: dict[int, int]
    alone: bool

    @property
    def key(self) -> str:
        """The name of its `Earliest` among the sums of a pass."""
        return f"earliest {self.axis}"

    def groups(self, points: Points) -> Array:
        """Return each row's combination of the levels, numbered alike in any rows."""
        levels = [1, *self.factors.values()]
        codes = [np.zeros(len(points), dtype=np.intp), *points.codes.T[list(self.factors)]]
        return np.ravel_multi_index(codes, levels)

    def earliest(self, points: Points, counts: Array | None) -> Earliest:
        """Count the lowest values in some rows."""
        return Earliest.of(points.x[:, self.axis], self.groups(points), counts)

    def is_clock(self, found: Earliest) -> bool:
        """Return whether values are even, each once to a group or, alone, all equally often."""
        values, counts = np.unique(found.values), found.counts
        enough = len(values) >= SHORTEST_SERIES and _is_even(values)
        return enough and counts.max() <= (counts.min() if self.alone else 1)


def possible_times(data: Dataset, periodic: Sequence[bool] = ()) -> list[Ticks]:
    """Return the dated predictors, and then those whose lowest values are evenly spaced.

    The smooth terms that are `periodic` give only dates: the hours of a day are no series.
    """
    found: dict[int, Ticks] = {}
    for (args, by), cycle in sorted(zip_longest(data.smooths, periodic), key=lambda e: bool(e[1])):
        factors = {
            j: len(each.levels) for j, each in enumerate(data.factors) if each in (*args, by)
        }
        numeric = [j for j, each in enumerate(data.numeric) if each in args]
        for j in numeric:
            if data.numeric[j].is_time or (not cycle and _starts_evenly(data.points.x[:, j])):
                found.setdefault(j, Ticks(j, factors, len(numeric) == 1))
    return sorted(found.values(), key=lambda each: not data.numeric[each.axis].is_time)


def find_series(
    data: Dataset, periodic: Sequence[bool] = (), counted: Mapping[Any, Earliest] | None = None
) -> Ticks | None:
    """Return a predictor that is a date, or is evenly spaced like a series or a full panel.

    If the data are a sample, each of the `possible_times` is `counted` in all the rows.
    """
    for each in possible_times(data, periodic):
        dated = data.numeric[each.axis].is_time
        if dated and not data.random:
            return each
        found = counted[each.key] if counted else each.earliest(data.points, data.repeats)
        # Over a few visits, random effects hold all the dependence that can be seen.
        if len(np.unique(found.values)) >= SHORTEST_SERIES if dated else each.is_clock(found):
            return each
    return None


def find_clock(data: Dataset, time: Any = None, series: Ticks | None = None) -> Clock:
    """Return `time`, or else a dated column, a date index, a `series` or the rows' order."""
    if time is not None:
        name = time if isinstance(time, str) else getattr(time, "name", None) or "the given times"
        return Clock(str(name), data.groups(time, ordered=True))
    name, values = next(_candidates(data, series))
    rises = isinstance(values, np.ndarray) and (values[1:] > values[:-1]).all()
    return Clock(name, np.arange(len(values)) if rises else pd.factorize(values, sort=True)[0])


def has_dates(data: Dataset) -> bool:
    """Return whether a predictor of the smooth is a time."""
    return any(variable.is_time for variable in data.numeric)


def _candidates(data: Dataset, series: Ticks | None) -> Iterator[tuple[str, Any]]:
    columns = list(zip(data.numeric, data.points.x.T, strict=True))
    yield from ((variable.name, x) for variable, x in columns if variable.is_time)
    yield from ((name, column) for name, column in data.columns().items() if is_time(column))
    for j in range(0 if data.index is None else data.index.nlevels):
        assert data.index is not None
        level = data.index.get_level_values(j)
        if is_time(level.array) and not level.hasnans:
            yield "the index", level
    named = [(variable.name, x) for variable, x in columns]
    yield from [] if series is None else [named[series.axis]]
    linear = data.points.columns
    named += [(data.linear_names[each.places[0]], each.floats()) for each in linear.numbers]
    for name, x in named:
        values, counts = np.unique(x, return_counts=True)
        # A panel has like numbers of rows at each time, and a rounded measurement does not.
        if len(values) > 4 and _is_even(values) and counts.std() < 0.4 * counts.mean():
            yield name, x
    yield "the rows", np.arange(len(data.points))


def _starts_evenly(x: Array) -> bool:
    """Return whether the lowest values may be those of a series, without sorting large data."""
    low = np.unique(x[:: len(x) // 2000 + 1])[:_FIRST][-1]
    values = np.unique(x[x <= low])[:_FIRST]
    return len(values) == _FIRST and _is_even(values, 0.7, 0.0)


def _is_even(values: Array, regular: float = 0.9, full: float = 0.6) -> bool:
    """Some values may be missing, and months written as decimals differ a little in length."""
    steps = np.diff(values)
    steps = steps / np.median(steps)
    whole = np.maximum(np.rint(steps), 1)
    return bool(np.mean(np.abs(steps - whole) <= 0.12) >= regular and np.mean(whole == 1) >= full)
