"""Every call to Dask: mapping over the partitions, and summing them by a tree reduction."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import pandas as pd

from kernstat.data.values.columns import Column, Table, is_partitioned
from kernstat.exceptions import unsupported

# Rows of a partition that are processed at once, which bounds the working memory.
RUN = 1 << 19
# Partial sums that each task of the reduction tree adds.
FAN_IN = 4


class Header(Table):
    """The names and types of a Dask frame's columns, with none of its rows."""

    def __init__(self, frame: Any) -> None:
        super().__init__(frame._meta)

    def adopt(self, values: Any, name: str) -> Column:
        """Return an empty column, and refuse values that are no column of the frame."""
        if not isinstance(values, pd.Series | pd.Index) or len(values):
            unsupported(f"{name!r}, as values in memory,", "Make it a column, and give its name")
        return super().adopt(values, name)


def with_column(frame: Any, value: Any, role: str) -> tuple[Any, Any]:
    """Return the frame and an option, which if it is a Dask Series becomes a column's name."""
    if not is_partitioned(value):
        return frame, value
    name = role if value.name is None else str(value.name)
    while name in frame.columns:
        name += " "
    return frame.assign(**{name: value}), name


def narrowed(frame: Any, names: Sequence[str]) -> Any:
    """Return only some columns, so that no other is read. Other names are of the index."""
    keys = Header(frame).keys
    return frame[[keys[name] for name in dict.fromkeys(names) if name in keys]]


def loose_categories(frame: Any) -> frozenset[str]:
    """Return the columns of which each partition has categories of its own."""
    from dask.dataframe.utils import has_known_categories

    kind = pd.CategoricalDtype
    columns = ((str(key), c) for key, c in frame._meta.items() if isinstance(c.dtype, kind))
    return frozenset(name for name, column in columns if not has_known_categories(column))


def total(frame: Any, measure: Callable[[pd.DataFrame], Any]) -> Any:
    """Return the sum of a measure of runs of rows, in one pass."""
    import dask

    sums = _mapped(frame, _sum, measure, object).to_delayed()
    while len(sums) > 1:
        sums = [dask.delayed(_sum)(sums[j : j + FAN_IN]) for j in range(0, len(sums), FAN_IN)]
    return sums[0].compute()


def lazily(frame: Any, compute: Callable[[pd.DataFrame], pd.Series]) -> Any:
    """Return a Dask Series of floats, whose partitions are computed when they are wanted."""
    return _mapped(frame, pd.concat, compute, float)


def _mapped(frame: Any, join: Callable, work: Callable, dtype: type) -> Any:
    """Map some work, so that it is sent once to each worker, and done as a partition is read."""
    import dask

    shared, meta = dask.delayed([work], traverse=False), (None, dtype)
    return frame.map_partitions(_over_runs, shared, join, meta=meta, enforce_metadata=False)


def _over_runs(part: pd.DataFrame, shared: list[Callable], join: Callable) -> Any:
    return join(shared[0](part.iloc[j : j + RUN]) for j in range(0, max(len(part), 1), RUN))


def _sum(parts: Any) -> Any:
    return reduce(operator.add, parts)
