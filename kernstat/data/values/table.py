"""One view of frames, dicts and tables, which keeps all that is read from it aligned."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.validation import unknown
from kernstat.data.values.columns import Column, as_column, library


def column_keys(data: Any) -> list[Any] | None:
    """Return the keys of the columns of `data`, or None if it is not a kind of table."""
    if isinstance(data, np.ndarray):
        return list(data.dtype.names) if data.dtype.names else None
    if isinstance(data, pd.DataFrame):
        return data.columns.tolist()
    if isinstance(data, Mapping):
        return list(data)
    if library(data) == "pyarrow":
        return getattr(data, "column_names", None)
    if type(data).__name__ == "DataFrame" and library(data) == "polars":
        return data.columns
    return None


class Table:
    """Named columns of equal length, with the row labels that they share.

    Attributes
    ----------
    source : object
        The user's data.
    keys : dict
        The key in `source` of each column's name.
    nrows : int or None
        The number of rows, once a column has shown it.
    index : Index or None
        The row labels, once a pandas object has shown them.
    """

    def __init__(self, source: Any = None) -> None:
        self.source = source
        self.keys: dict[str, Any] = {}
        self.nrows: int | None = None
        self.index: pd.Index | None = None
        self._repeated: list[str] = []
        self._first = self._labelled = "data"
        if source is not None:
            self._open(source)

    def _open(self, source: Any) -> None:
        keys = column_keys(source)
        if keys is None:
            raise TypeError(
                "data must be a DataFrame, a dict of columns, or a polars or pyarrow table, "
                f"not a {type(source).__name__}."
            )
        self.keys = {str(key): key for key in keys}
        if len(self.keys) < len(keys):
            names = pd.Index(map(str, keys))
            self._repeated = list(names[names.duplicated()])
        if isinstance(source, pd.DataFrame):
            self.nrows, self.index = len(source), source.index

    def __contains__(self, name: str) -> bool:
        return name in self.keys or name in self._index_names()

    def names(self) -> list[str]:
        """Return the names of the columns and of the levels of the index."""
        return [*self.keys, *self._index_names()[:-1]]

    def _index_names(self) -> list[str]:
        if not isinstance(self.source, pd.DataFrame):
            return []
        return [*(name for name in self.source.index.names if isinstance(name, str)), "index"]

    def lookup(self, name: str) -> Any:
        """Return a column, or a level of the index, as the user's data hold it."""
        if name in self._repeated:
            raise ValueError(f"The data have several columns named {name!r}; rename or drop one.")
        if name in self.keys:
            return self.source[self.keys[name]]
        if name not in self:
            raise ValueError(self.not_found(name))
        index = self.source.index
        if name in index.names:
            return index.get_level_values(name)
        if index.nlevels > 1:
            raise ValueError(f"The index has several levels; use one by name: {index.names}.")
        return index

    def read(self, name: str) -> Column:
        """Return the column of this name."""
        return self.adopt(self.lookup(name), name)

    def adopt(self, values: Any, name: str) -> Column:
        """Return `values` as a column, after checking that their rows are the table's."""
        column = as_column(values, name)
        if self.nrows is None:
            self.nrows, self._first = len(column), name
        elif len(column) != self.nrows:
            raise ValueError(
                f"{name!r} has {len(column)} rows but {self._first!r} has {self.nrows}; "
                "give one value per row."
            )
        if type(values) is not np.ndarray and isinstance(values, pd.Series | pd.DataFrame):
            self.align(values.index, name)
        return column

    def align(self, index: pd.Index, name: str) -> None:
        """Take the row labels of a pandas object, which must equal any seen before."""
        if self.index is None:
            self.index, self._labelled = index, name
        elif not self.index.equals(index):
            raise ValueError(
                f"The indexes of {name!r} and {self._labelled!r} differ. Align them with "
                ".reindex, or use .to_numpy() to pair the rows by position."
            )

    def option(self, value: Any, name: str) -> Column:
        """Return an option that is a column's name or one value per row."""
        if not isinstance(value, str):
            return self.adopt(value, name)
        if self.source is None:
            raise TypeError(f"{name}={value!r} names a column, which needs a formula; give values.")
        return self.read(value)

    def not_found(self, name: str) -> str:
        """Return the message for a column that is absent, with the likely cause."""
        for other in self.keys:
            if other.strip() == name:
                return (
                    f"There is no column {name!r}, but there is {other!r}, with spaces. Remove "
                    "them with data.columns = data.columns.str.strip()."
                )
        message = unknown("column", name, self.names())
        if any(name in other and set(other) & set(";\t|,") for other in self.keys):
            return f"{message} The file may have been read with the wrong separator (sep=)."
        if "Unnamed: 1" in self.keys or len(self.keys) == 1 < self._levels():
            return f"{message} The file may have lines above its header (skiprows=)."
        return message

    def _levels(self) -> int:
        return 1 if self.index is None else self.index.nlevels


def row_name(index: pd.Index | None, position: Any) -> str:
    """Return how a message refers to a row: by its label, or else its position."""
    return f"row {position if index is None else index[[position]].tolist()[0]}"
