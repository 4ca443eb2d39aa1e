"""Find what puts the rows of a model in the order of time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, combinations
from kernstat.data.dataset import Dataset
from kernstat.data.values.columns import is_time

# Fewer values than this can show no dependence.
SHORTEST_SERIES = 20


class Clock(NamedTuple):
    """What orders the rows, in words, and the rank of each row's time."""

    name: str
    ranks: Array


def find_clock(data: Dataset, time: Any = None) -> Clock:
    """Return `time`, or else a dated column, a date index, an even predictor or the rows' order."""
    if time is not None:
        name = time if isinstance(time, str) else getattr(time, "name", None) or "the given times"
        return Clock(str(name), data.groups(time, ordered=True))
    name, values = next(_candidates(data))
    rises = isinstance(values, np.ndarray) and (values[1:] > values[:-1]).all()
    return Clock(name, np.arange(len(values)) if rises else pd.factorize(values, sort=True)[0])


def has_dates(data: Dataset) -> bool:
    """Return whether a predictor of the smooth is a time."""
    return any(variable.is_time for variable in data.numeric)


def is_series(data: Dataset) -> bool:
    """Return whether a predictor is a date, or is evenly spaced like a series or a full panel."""
    if has_dates(data):
        return True
    return any(_is_clock(x, data) for x in data.points.x.T)


def _candidates(data: Dataset) -> Iterator[tuple[str, Any]]:
    columns = list(zip(data.numeric, data.points.x.T, strict=True))
    yield from ((variable.name, x) for variable, x in columns if variable.is_time)
    yield from ((name, column) for name, column in data.columns().items() if is_time(column))
    for j in range(0 if data.index is None else data.index.nlevels):
        assert data.index is not None
        level = data.index.get_level_values(j)
        if is_time(level.array) and not level.hasnans:
            yield "the index", level
    named = [(variable.name, x) for variable, x in columns]
    linear = data.points.columns
    named += [(data.linear_names[each.places[0]], each.floats()) for each in linear.numbers]
    yield from ((name, x) for name, x in named if _is_clock(x, data))
    for name, x in named:
        values, counts = np.unique(x, return_counts=True)
        # A panel has like numbers of rows at each time, and a rounded measurement does not.
        if len(values) > 4 and _is_even(values) and counts.std() < 0.4 * counts.mean():
            yield name, x
    yield "the rows", np.arange(len(data.points))


def _is_clock(x: Array, data: Dataset) -> bool:
    """Return whether values are even, each once to a group or, alone, all equally often."""
    step = len(x) // 2000 + 1
    low = np.sort(x[::step])[min(2000 // step, len(x) // step - 1)]
    # Where the lowest values fail, large data need no sort.
    for rows in (x <= low, slice(None)):
        values, ranks = np.unique(x[rows], return_inverse=True)
        if len(values) < SHORTEST_SERIES and isinstance(rows, np.ndarray):
            continue
        if len(values) < SHORTEST_SERIES or not _is_even(values):
            return False
        copies = None if data.repeats is None else data.repeats[rows]
        counts = np.bincount(combinations([ranks, *data.points.codes[rows].T], len(ranks)), copies)
        if counts.max() > (counts.min() if len(data.numeric) == 1 else 1):
            return False
    return True


def _is_even(values: Array) -> bool:
    """Some values may be missing, and months written as decimals differ a little in length."""
    steps = np.diff(values)
    steps = steps / np.median(steps)
    whole = np.maximum(np.rint(steps), 1)
    return bool(np.mean(np.abs(steps - whole) <= 0.12) >= 0.9 and np.mean(whole == 1) >= 0.6)
