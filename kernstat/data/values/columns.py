"""The user's columns and tables, of any library, reduced to a few known types.

A column is a float64, int64, bool or object ndarray, or a pandas array of dates, durations,
periods, categories or text. Nullable integers and booleans stay nullable until `take` has
removed their missing rows.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.common.validation import unknown

Column: TypeAlias = Any

TIMES = (pd.arrays.DatetimeArray, pd.arrays.TimedeltaArray, pd.arrays.PeriodArray)
NULLABLE = (pd.arrays.IntegerArray, pd.arrays.BooleanArray)


def library(values: object) -> str:
    """Return the package that defines the type of `values`, without importing any."""
    return type(values).__module__.partition(".")[0]


def is_partitioned(values: object) -> bool:
    """Return whether some values are a Dask frame, Series or array."""
    return library(values).startswith("dask") and hasattr(values, "npartitions")


def is_number(column: Column) -> bool:
    """Return whether a column holds integers or floats."""
    return column.dtype.kind in "if"


def is_time(column: Column) -> bool:
    """Return whether a column holds dates, durations or periods."""
    return isinstance(column, TIMES)


def is_text(column: Column) -> bool:
    """Return whether a column holds text, or other labels that are not declared categories."""
    return column.dtype == object or isinstance(column.dtype, pd.StringDtype)


def as_column(values: Any, name: str) -> Column:
    """Return `values` as a column, which may share their memory."""
    if type(values) is np.ndarray:
        return _from_numpy(values, name)
    if isinstance(values, pd.DataFrame):
        return as_column(values.iloc[:, 0] if values.shape[1] == 1 else values.to_numpy(), name)
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _from_pandas(values, name)
    if isinstance(values, np.ma.MaskedArray):
        return as_column(pd.DataFrame(values), name)
    if library(values) == "pyarrow":
        return as_column(values.to_pandas(), name)
    if library(values) == "polars" and hasattr(values, "dtype"):
        return _from_polars(values, name)
    return _from_numpy(as_array(values, name), name)


def as_array(values: Any, name: str) -> Array:
    """Return a scalar or nested sequence as an array, without turning its numbers into text."""
    if isinstance(values, np.ma.MaskedArray):
        return values
    if is_partitioned(values):  # NumPy would collect it without a word.
        raise TypeError(
            f"{name!r} is held by Dask. Fit it by formula, as in ks.locpoly('y ~ x', frame); "
            "predict by frame.map_partitions(results.predict, meta=(None, float)); or collect it "
            "with .compute()."
        )
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"The rows of {name!r} differ in length; make them equal.") from None
    if array.dtype.kind in "US":
        return np.asarray(values, dtype=object)
    if array.dtype == object and array.ndim == 0 and not pd.api.types.is_scalar(values):
        kind = type(values).__name__
        raise TypeError(f"{name!r} is a {kind}; give a list, an array or a Series of values.")
    return array


def missing_rows(column: Column) -> Array:
    """Return the mask of the rows that hold NaN, None, NA or NaT."""
    mask = np.asarray(pd.isna(column))
    return np.asarray(mask.any(axis=1)) if mask.ndim == 2 else mask


def take(column: Column, rows: Array | None) -> Column:
    """Return a copy of some rows of a column (of all, for None)."""
    return cut(column.copy() if rows is None else column, rows)


def cut(column: Column, rows: Array | None) -> Column:
    """Return some rows of a column or of None, like `take` but without a copy of all the rows."""
    column = column if rows is None or column is None else column[rows]
    if isinstance(column, NULLABLE) and not column.isna().any():
        return column.to_numpy(bool if column.dtype.kind == "b" else np.int64)
    return column


def _from_numpy(array: Array, name: str) -> Column:
    if array.ndim != 1:
        if array.shape[1:] not in ((), (1,)):
            raise ValueError(f"{name!r} has shape {array.shape}; give one value per row.")
        array = array.reshape(-1)
    kind = array.dtype.kind
    if kind == "f" or (kind == "u" and array.max(initial=0) >= 2.0**63):
        return array.astype(np.float64, copy=False)
    if kind in "iu":
        return array.astype(np.int64, copy=False)
    if kind == "b":
        return array
    if kind in "mM":
        return pd.Series(array).array
    if kind == "c":
        raise TypeError(f"{name!r} holds complex numbers; use their real part or their modulus.")
    return _from_objects(array.astype(object, copy=False), name)


def _from_pandas(values: Any, name: str) -> Column:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind not in "mM":
        return _from_numpy(values.to_numpy(), name)
    array = getattr(values, "array", values)
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "iub":
        return as_column(array.__arrow_array__(), name)
    if isinstance(array, (*TIMES, pd.Categorical)) or isinstance(dtype, pd.StringDtype):
        return array
    if dtype.kind == "f":
        return array.to_numpy(dtype=np.float64, na_value=np.nan)
    if dtype.kind in "iub" and array.isna().any():
        return array.astype("boolean" if dtype.kind == "b" else "Int64")
    return _from_numpy(np.asarray(array), name)


def _from_polars(series: Any, name: str) -> Column:
    # By way of NumPy, because polars' own conversion to pandas needs pyarrow.
    dtype, array = series.dtype, series.to_numpy()
    if type(dtype).__name__ == "Enum":
        return pd.Categorical(array, dtype.categories.to_list(), ordered=True)
    if type(dtype).__name__ == "Categorical":
        return pd.Categorical(array)
    if dtype.is_integer() and series.null_count():
        return pd.array(series.to_list(), dtype="Int64")
    column = _from_numpy(array, name)
    zone = getattr(dtype, "time_zone", None)
    return column.tz_localize("UTC").tz_convert(zone) if zone else column


def _from_objects(array: Array, name: str) -> Column:
    absent = pd.isna(array)
    present = array[~absent]
    kind = pd.api.types.infer_dtype(present)
    if kind == "string":
        return array
    array = np.where(absent, np.array(None), array)
    if kind == "integer" and max(map(abs, present)) < 2**63:
        return _from_pandas(pd.array(array, dtype="Int64"), name)
    if kind in ("boolean", "period"):
        return _from_pandas(pd.array(array), name)
    if kind == "date":
        return _from_numpy(array.astype("M8[us]"), name)
    if kind in ("datetime", "datetime64"):
        zones = {str(getattr(value, "tzinfo", None)) for value in present}
        if len(zones) > 1 and "None" in zones:
            raise ValueError(f"Only some dates in {name!r} have a time zone; give all or none one.")
        return pd.to_datetime(array, utc=len(zones) > 1).array
    if kind in ("timedelta", "timedelta64"):
        return pd.to_timedelta(array).array
    if kind == "time":
        return pd.to_timedelta([value and value.isoformat() for value in array]).array
    if all(isinstance(value, numbers.Number) for value in present):
        exact = complex if any(isinstance(value, complex) for value in present) else float
        return _from_numpy(np.where(absent, np.nan, array).astype(exact), name)
    if not all(map(pd.api.types.is_hashable, present)):
        raise TypeError(f"{name!r} holds lists or arrays; give one value per row.")
    return array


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
        keys = [] if source is None else column_keys(source)
        if keys is None:
            raise TypeError(
                "data must be a DataFrame, a dict of columns, or a polars or pyarrow table, "
                f"not a {type(source).__name__}."
            )
        self.source, self.keys = source, {str(key): key for key in keys}
        self.index = source.index if isinstance(source, pd.DataFrame) else None
        self.nrows = None if self.index is None else len(self.index)
        self._names = list(map(str, keys))
        self._first = self._labelled = "data"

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
        if self._names.count(name) > 1:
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
        if isinstance(values, pd.Series | pd.DataFrame):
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
        if "Unnamed: 1" in self.keys or len(self.keys) == 1 < getattr(self.index, "nlevels", 1):
            return f"{message} The file may have lines above its header (skiprows=)."
        return message


def row_name(index: pd.Index | None, position: Any) -> str:
    """Return how a message refers to a row: by its label, or else its position."""
    return f"row {position if index is None else index[[position]].tolist()[0]}"
