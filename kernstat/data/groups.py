"""Cluster labels and times, which are only named when the model is fitted."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data.rows import RowsInUse, refuse
from kernstat.data.values.columns import Column, Table, as_column, is_text, library, take

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_PEEK = 64


def snapshot(table: Table) -> Any:
    """Return the user's data in a form that their later edits do not reach.

    Where that takes a real copy, only the columns that could be labels are copied.
    """
    source = table.source
    if source is None or library(source) == "pyarrow":
        return source
    if library(source) == "polars":
        return source.clone()
    if isinstance(source, pd.DataFrame):
        if _COPY_ON_WRITE:
            return source.copy(deep=False)
        wanted = [_could_label(column) for _, column in source.iloc[:_PEEK].items()]
        return source.take(np.flatnonzero(wanted), axis=1)
    columns = {name: source[key] for name, key in table.keys.items()}
    return {
        name: column.copy() if hasattr(column, "copy") else column
        for name, column in columns.items()
        if _has_length(column, table.nrows) and _could_label(column)
    }


def group_codes(values: Any, source: Any, rows: RowsInUse, ordered: bool) -> Array:
    """Return a code from 0 up for each row in use; a name refers to the snapshot `source`."""
    role = "time" if ordered else "groups"
    name = values if isinstance(values, str) else role
    if isinstance(values, str):
        column = _named(name, source, rows, role)
    else:
        column = _given(values, rows, role)
    codes = pd.factorize(_sortable(column, name) if ordered else column, sort=ordered)[0]
    _require_all(codes < 0, rows, name, "time" if ordered else "group")
    return codes


def group_labels(name: str, source: Any, rows: RowsInUse) -> tuple[Column, Array]:
    """Return the distinct labels of the rows in use, and each row's number among them."""
    codes, labels = pd.factorize(_named(name, source, rows, "groups"))
    _require_all(codes < 0, rows, name, "group")
    return take(labels, None), codes


def _require_all(absent: Array, rows: RowsInUse, name: str, kind: str) -> None:
    refuse(absent, rows, name, "is missing", f"Give every row a {kind}, or drop those rows")


def _sortable(column: Column, name: str) -> Any:
    if isinstance(column, pd.Categorical) and not column.ordered:
        column = as_column(np.asarray(column), name)
    try:
        return pd.to_datetime(column, format="ISO8601", utc=True) if is_text(column) else column
    except (TypeError, ValueError):
        raise ValueError(
            f"The time {name!r} holds text whose order is unclear. Convert it with pd.to_datetime."
        ) from None


def stored_labels(source: Any, used: set[str]) -> dict[str, Array]:
    """Return the columns that were `used` as groups or times, as codes; 0 is a missing value.

    Codes group and order the rows as the values did, and keep the values out of saved files. They
    are negative where the values are text that has no order.
    """
    table, stored = Table(source), {}
    for name in sorted(used):
        column, sign = as_column(table.lookup(name), name), 1
        try:
            column = _sortable(column, name)
        except ValueError:
            sign = -1
        codes = pd.factorize(column, sort=True)[0] + 1
        stored[name] = (sign * codes).astype(np.min_scalar_type(sign * codes.max()))
    return stored


def restored_labels(stored: dict[str, Array]) -> dict[str, Any]:
    """Return the columns that `stored_labels` stored."""
    return {
        name: pd.Series(codes).map("group {}".format).where(codes != 0).to_numpy(object)
        if codes.min() < 0
        else np.ma.masked_equal(codes, 0)
        for name, codes in stored.items()
    }


def _has_length(values: Any, nrows: int | None) -> bool:
    return pd.api.types.is_list_like(values) and hasattr(values, "__len__") and len(values) == nrows


def _could_label(values: Any) -> bool:
    """Return False for a column whose first values are fractions that neither repeat nor rise."""
    head = np.asarray(getattr(values, "iloc", values)[:_PEEK], dtype=object)
    floats = [value for value in head.ravel() if isinstance(value, float) and value == value]
    repeated = len(set(floats)) < len(floats)
    return all(value.is_integer() for value in floats) or repeated or floats == sorted(floats)


def _named(name: str, source: Any, rows: RowsInUse, role: str) -> Column:
    if source is None:
        raise ValueError(f"{role}={name!r} names a column, which needs a formula; give values.")
    table = Table(source)
    table.nrows, table.index = rows.total, rows.labels
    if name not in table:
        raise ValueError(
            f"{table.not_found(name)} Or give the {role} as one value per row: a saved or pickled "
            "model keeps only the columns that it had used."
        )
    return rows.within(table.read(name))


def _given(values: Any, rows: RowsInUse, role: str) -> Column:
    column = as_column(values, role)
    if len(column) not in (rows.total, len(rows)):
        used = f", or for each of the {len(rows)} used" if len(rows) < rows.total else ""
        raise ValueError(
            f"{role} has {len(column)} values; give one for each of the {rows.total} rows{used}."
        )
    whole = len(column) == rows.total
    if rows.labels is not None and isinstance(values, pd.Series | pd.DataFrame):
        table = Table()
        table.index = rows.labels if whole else rows.within(rows.labels)
        table.align(values.index, role)
    return rows.within(column) if whole else column
