"""Dates, periods and durations as days, keeping the detail that float64 alone would lose."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data.values.columns import Column, is_text, is_time, missing_rows

DAY = 86_400
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def instants(column: Column) -> Column:
    """Return periods as the dates on which they start, and other times unchanged."""
    return column.to_timestamp() if isinstance(column, pd.arrays.PeriodArray) else column


def conform(column: Column, model: Column, name: str) -> Column:
    """Return new times in the kind and time zone of the times `model`; ISO text is parsed."""
    model = instants(model[:0])
    wanted = "dates" if model.dtype.kind == "M" else "durations"
    if missing_rows(column).all():
        return pd.array([pd.NaT] * len(column), dtype=model.dtype)
    if is_text(column):
        column = _parse(np.asarray(column, dtype=object), model, name)
    column = instants(column)
    if not is_time(column) or column.dtype.kind != model.dtype.kind:
        raise TypeError(f"{name!r} held {wanted} in the fit, so give {wanted}, not {column.dtype}.")
    return _in_zone(column, model.tz, name) if wanted == "dates" else column


def choose_origin(column: Column) -> int:
    """Return the whole second that days are counted from: the first, or 0 for most durations."""
    first, last = (
        int(tick) // _TICKS[column.unit] for tick in (column.asi8.min(), column.asi8.max())
    )
    return first if column.dtype.kind == "M" or abs(first) > 1000 * (last - first + 1) else 0


def to_days(column: Column, origin: int) -> Array:
    """Return the days since the second `origin`."""
    seconds, ticks = np.divmod(column.asi8, _TICKS[column.unit])
    days = ((seconds - origin) + ticks / _TICKS[column.unit]) / DAY
    days[column.isna()] = np.nan
    return days


def from_days(days: Array, origin: int, model: Column) -> pd.Index:
    """Return days since the second `origin` as times like those of `model`."""
    unit = "ns" if model.unit == "ns" else "us"
    absent = ~np.isfinite(days)
    seconds = np.where(absent, 0.0, days) * DAY
    whole = np.floor(seconds)
    # Digits below the rounding error of the days would turn midnight into 23:59:59.9999998.
    noise = 4 * np.spacing(np.abs(seconds).max(initial=0.0)) * _TICKS[unit]
    step = 10 ** math.ceil(math.log10(max(noise, 1)))
    ticks = np.rint((seconds - whole) * _TICKS[unit] / step).astype(np.int64) * step
    ticks += (whole.astype(np.int64) + origin) * _TICKS[unit]
    times = pd.Index(ticks.view(f"{model.dtype.kind}8[{unit}]")).where(~absent)
    zone = getattr(model, "tz", None)
    return times if zone is None else times.tz_localize("UTC").tz_convert(zone)


def _parse(texts: Array, model: Column, name: str) -> Column:
    dated = model.dtype.kind == "M"
    try:
        if not dated:
            return pd.to_timedelta(texts).array
        # Offsets change with summer time, and only UTC holds several of them in one column.
        offsets = pd.Series(texts).astype(str).str.contains(r":\d\d.*[-+Z]").any()
        return pd.to_datetime(texts, format="ISO8601", utc=bool(offsets)).array
    except ValueError as error:
        cure = "ISO dates ('2024-01-31'), or use pd.to_datetime" if dated else "durations ('36h')"
        cause = str(error).split(". You might")[0]
        raise ValueError(f"Cannot read the text in {name!r} ({cause}). Give {cure}.") from None


def _in_zone(column: Column, zone: object, name: str) -> Column:
    if column.tz is not None and zone is None:
        raise ValueError(
            f"{name!r} had no time zone in the fit, but has one now. Remove it with "
            ".tz_localize(None)."
        )
    if column.tz is not None:
        return column.tz_convert(zone)
    local = column.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    unclear = local.isna() & ~column.isna()
    if unclear.any():
        raise ValueError(
            f"{column[unclear][0]} in {name!r} falls in a clock change of {zone}; give it a "
            "time zone or an offset."
        )
    return local
