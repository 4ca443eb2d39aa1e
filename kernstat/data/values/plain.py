"""Columns, indexes and values as plain data that no version of pandas is needed to read.

Anything but a number, text, None, list or NumPy array becomes a tuple of a tag and its parts.
"""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from kernstat.data.values.columns import Column
from kernstat.storage import trust

_CONTAINERS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def pack(value: Any, other: Callable[[Any], Any]) -> Any:
    """Return a value as plain data; `other` gives the stand-in for one that has no such form."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic):
        return ("scalar", _pack_column(np.array([value]), other))
    if isinstance(value, list):
        return [pack(item, other) for item in value]
    if isinstance(value, tuple | set | frozenset):
        tag = next(tag for tag, kind in _CONTAINERS.items() if isinstance(value, kind))
        return (tag, pack(list(value), other))
    if isinstance(value, dict):
        return ("dict", pack(list(value), other), pack(list(value.values()), other))
    if isinstance(value, pd.Index):
        return _pack_index(value, other)
    if isinstance(value, pd.Series):
        return ("series", *pack([_values(value), value.index, value.name], other))
    if isinstance(value, np.ndarray | pd.api.extensions.ExtensionArray):
        return _pack_column(value, other)
    return _pack_scalar(value, other)


def unpack(packed: Any, functions: dict[str, Any]) -> Any:
    """Return the value that `pack` stored; ("function", name) refers to `functions`."""
    if isinstance(packed, list):
        return [unpack(item, functions) for item in packed]
    if isinstance(packed, np.ndarray):
        return packed.copy()
    if not isinstance(packed, tuple):
        return packed
    tag, *parts = packed
    if tag == "function":
        return functions[parts[0]]
    return _READERS[tag](*unpack(parts, functions))


def _values(labelled: Any) -> Column:
    dtype = labelled.dtype
    is_numpy = isinstance(dtype, np.dtype) and dtype.kind not in "mM"
    return labelled.to_numpy() if is_numpy else labelled.array


def _pack_scalar(value: Any, other: Callable[[Any], Any]) -> Any:
    if value is pd.NA or value is pd.NaT:
        return ("missing", str(value))
    if isinstance(value, datetime.datetime | datetime.timedelta | pd.Period | pd.Interval):
        return ("scalar", _pack_column(pd.array([value]), other))
    if isinstance(value, datetime.date | datetime.time):
        return ("date" if isinstance(value, datetime.date) else "time", value.isoformat())
    if isinstance(value, decimal.Decimal):
        return ("decimal", str(value))
    if isinstance(value, bytes):
        return ("bytes", value.hex())
    if isinstance(value, range):
        return ("range", value.start, value.stop, value.step)
    if isinstance(value, ModuleType):
        return ("module", value.__name__)
    return other(value)


def _pack_index(index: pd.Index, other: Callable[[Any], Any]) -> Any:
    if isinstance(index, pd.MultiIndex):
        codes = [np.array(level) for level in index.codes]
        return ("multiindex", *pack([list(index.levels), codes, list(index.names)], other))
    if isinstance(index, pd.RangeIndex):
        values = range(index.start, index.stop, index.step)
    else:
        values = _values(index)
    regular = index.dtype.kind in "mM" and getattr(index, "freq", None) is not None
    return ("index", *pack([values, index.name], other), regular)


def _pack_column(column: Column, other: Callable[[Any], Any]) -> Any:
    if isinstance(column, np.ndarray) and column.dtype != object:
        # patsy's transforms learn in long doubles, which differ between platforms.
        return np.asarray(column, float if column.dtype == np.longdouble else None)
    if isinstance(column, pd.Categorical):
        return ("categorical", column.codes.copy(), pack(column.categories, other), column.ordered)
    if isinstance(column, pd.arrays.PeriodArray):
        return ("periods", column.asi8, str(column.dtype))
    if isinstance(column, pd.arrays.IntervalArray):
        return ("intervals", *pack([column.left, column.right], other), column.closed)
    if isinstance(column, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
        dtype = f"{column.dtype.kind}8[{column.unit}]"
        return ("times", column.asi8, dtype, _zone_name(getattr(column, "tz", None)))
    objects = np.asarray(column, dtype=object)
    if pd.api.types.infer_dtype(objects) == "string":
        codes, uniques = pd.factorize(objects)
        return ("text", codes.astype(np.min_scalar_type(-len(uniques))), list(map(str, uniques)))
    if isinstance(column.dtype, np.dtype) or column.dtype.kind not in "iufb":
        return ("objects", pack(objects.tolist(), other))
    return ("nullable", column.to_numpy(column.dtype.numpy_dtype, na_value=0), column.isna())


def _zone_name(zone: Any) -> str | float | None:
    """Return a time zone's name, or its offset in seconds if it is a fixed one."""
    if zone is None:
        return None
    if hasattr(zone, "_filename"):  # dateutil has no public name for its zones.
        return "dateutil/" + zone._filename.rpartition("zoneinfo/")[2]
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if name is None and zone.utcoffset(None) is None:
        raise ValueError(f"Cannot store the time zone {zone!r}; use tz_convert with a named one.")
    return name or zone.utcoffset(None).total_seconds()


def _times(ticks: Any, dtype: str, zone: str | float | None) -> Column:
    column = pd.array(ticks.view(dtype))
    if zone is None:
        return column
    named = zone if isinstance(zone, str) else datetime.timezone(datetime.timedelta(seconds=zone))
    return column.tz_localize("UTC").tz_convert(named)


def _index(values: Any, name: Any, regular: bool) -> pd.Index:
    index = pd.Index(values, name=name, tupleize_cols=False)
    return type(index)(index, freq="infer") if regular else index


def _objects(items: list[Any]) -> Column:
    return np.fromiter(items, dtype=object, count=len(items))


def _nullable(values: Any, absent: Any) -> Column:
    column = pd.array(values)
    column[absent] = None
    return column


_READERS: dict[str, Callable[..., Any]] = {
    **_CONTAINERS,
    "bytes": bytes.fromhex,
    "categorical": pd.Categorical.from_codes,
    "date": datetime.date.fromisoformat,
    "decimal": decimal.Decimal,
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "index": _index,
    "intervals": pd.arrays.IntervalArray.from_arrays,
    "missing": lambda name: pd.NaT if name == "NaT" else pd.NA,
    "module": trust.find,
    "multiindex": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "nullable": _nullable,
    "objects": _objects,
    "periods": lambda ordinals, dtype: pd.arrays.PeriodArray(ordinals, dtype=dtype),
    "range": range,
    "scalar": lambda column: column[0],
    "series": lambda values, index, name: pd.Series(values, index, name=name),
    "text": lambda codes, levels: _objects([*levels, np.nan])[codes],
    "time": datetime.time.fromisoformat,
    "times": _times,
}
