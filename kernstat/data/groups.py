"""Cluster labels and times, which are only named when the model is fitted."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data.rows import RowsInUse, refuse
from kernstat.data.values.columns import Column, Table, as_column, is_text, take


def snapshot(table: Table) -> Any:
    """Return the user's data in a form that their later edits do not reach."""
    if not isinstance(table.source, Mapping):
        return copy(table.source)
    sized = ((k, c) for k, c in table.source.items() if pd.api.types.is_list_like(c))
    return {k: copy(c) for k, c in sized if isinstance(c, Sized) and len(c) == table.nrows}


def group_codes(values: Any, source: Any, rows: RowsInUse, ordered: bool) -> tuple[Array, Column]:
    """Return a code from 0 up for each row in use, and their labels. A name is of the `source`."""
    role, kind = ("time", "time") if ordered else ("groups", "group")
    if isinstance(values, str):
        name, column = values, _named(values, source, rows, role)
    else:
        name, column = role, _given(values, rows, role)
    codes, labels = pd.factorize(_sortable(column, name) if ordered else column, sort=ordered)
    refuse(codes < 0, rows, name, "is missing", f"Give every row a {kind}, or drop those rows")
    return codes, take(labels, None)


def _sortable(column: Column, name: str) -> Any:
    if isinstance(column, pd.Categorical) and not column.ordered:
        column = as_column(np.asarray(column), name)
    try:
        return pd.to_datetime(column, format="ISO8601", utc=True) if is_text(column) else column
    except (TypeError, ValueError):
        raise ValueError(
            f"The time {name!r} holds text whose order is unclear. Convert it with pd.to_datetime."
        ) from None


def stored_labels(source: Any, used: list[str]) -> dict[str, Array]:
    """Return the columns that were `used` as groups or times, as codes; 0 is a missing value.

    Codes group and order the rows as the values did, and keep the values out of saved files. They
    are negative where the values are text that has no order.
    """
    table, stored = Table(source), {}
    for name in used:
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
