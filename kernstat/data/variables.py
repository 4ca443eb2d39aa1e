"""Numeric and categorical variables, and the maps between the user's values and numbers."""

from __future__ import annotations

import datetime
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.common.validation import unknown
from kernstat.data.formula.expressions import Value
from kernstat.data.values import text
from kernstat.data.values.columns import Column, as_column, is_text, is_time, missing_rows

_EXACT_INTEGERS = 2**53
_DURATIONS = (str, datetime.timedelta, np.timedelta64, pd.offsets.BaseOffset)
DAY = 86_400
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def as_floats(column: Column, name: str) -> Array:
    """Return a column of numbers or booleans as float64, and refuse any other."""
    if column.dtype.kind in "fib":
        if type(column) is np.ndarray:
            return column.astype(np.float64, copy=False)
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    if missing_rows(column).all():
        return np.full(len(column), np.nan)
    if is_time(column):
        raise TypeError(
            f"{name!r} must be numeric, but holds times. Convert it, for instance by dividing "
            "durations by pd.Timedelta('1D')."
        )
    if isinstance(column, pd.Categorical) and column.categories.dtype.kind in "fiub":
        raise TypeError(f"{name!r} must be numeric, but is a category. Use .astype(float).")
    raise text.not_numeric(column, name)


@dataclass(frozen=True, eq=False)
class Numeric:
    """A continuous predictor: numbers, dates, periods or durations.

    Attributes
    ----------
    name : str
        Its name.
    origin : int
        What is subtracted before rounding to floats; for times, in seconds.
    """

    name: str
    origin: int = 0
    _times: Column = field(default=None, repr=False)

    @classmethod
    def learn(cls, name: str, column: Column) -> Numeric:
        """Return the variable that a column with no missing rows defines."""
        if column.dtype.kind == "f":
            return cls(name)
        if is_time(column):
            column = _instants(column)
            return cls(name, _choose_origin(column), column[:0].copy())
        low, high = int(column.min()), int(column.max())
        return cls(name, low if max(-low, high) > _EXACT_INTEGERS and high - low < 2**62 else 0)

    @property
    def is_time(self) -> bool:
        """Whether the values are dates, periods or durations."""
        return self._times is not None

    def encode(self, values: Any) -> Array:
        """Return the user's values as a 1-D array of floats, NaN where they are missing."""
        column = as_column(values, self.name)
        if self.is_time:
            return _to_days(conform_times(column, self._times, self.name), self.origin)
        if not self.origin:
            return as_floats(column, self.name)
        if column.dtype.kind == "i":
            return as_floats(column - self.origin, self.name)
        return as_floats(column, self.name) - self.origin

    def decode(self, floats: Any) -> Any:
        """Return floats as the user's kind of value.

        Numbers come as an array, times as an Index (periods as dates), a scalar as a scalar.
        """
        floats = np.asarray(floats, dtype=np.float64)
        if floats.ndim == 0:
            return self.decode(floats[None])[0]
        if self.is_time:
            return from_days(floats, self.origin, self._times)
        if self.origin and (np.abs(floats + self.origin) < 2.0**63).all():
            return np.rint(floats).astype(np.int64) + self.origin
        return floats + self.origin

    def width(self, value: Any, option: str = "bandwidth") -> float:
        """Return a user's bandwidth in the unit of the floats.

        Parameters
        ----------
        value : float, str or timedelta
            A positive number; for times a duration such as "30D", or a number of days.
        option : str
            What errors call it.
        """
        if isinstance(value, _DURATIONS):
            width = self._days(value, option)
        elif isinstance(value, numbers.Real) and not isinstance(value, bool):
            width = float(value)
        else:
            wanted = "a duration or a number of days" if self.is_time else "a number"
            raise TypeError(f"The {option} of {self.name!r} must be {wanted}, not {value!r}.")
        if not 0 < width < math.inf:
            raise ValueError(
                f"The {option} of {self.name!r} must be positive and finite, not {value!r}."
            )
        return width

    def show_width(self, width: float) -> Any:
        """Return a width as a Timedelta for times (days, if too long for one), else a float."""
        width = float(width)
        if not self.is_time or not abs(width) < 1e8:
            return width
        unit, ticks = ("ns", 1e9) if abs(width) < 1 else ("us", 1e6)
        return pd.Timedelta(np.int64(round(width * DAY * ticks)).view(f"m8[{unit}]"))

    def _days(self, duration: Any, option: str) -> float:
        if not self.is_time:
            raise TypeError(
                f"{self.name!r} is not a date or time, so its {option} must be a number, "
                f"not {duration!r}."
            )
        if isinstance(duration, pd.offsets.Day | pd.offsets.Week):
            return duration.n * (7.0 if isinstance(duration, pd.offsets.Week) else 1.0)
        try:
            # pandas would read text with no unit as nanoseconds.
            if isinstance(duration, str) and duration.strip().replace(".", "").isdigit():
                raise ValueError("no unit")
            return float(pd.Timedelta(duration) / np.timedelta64(1, "D"))
        except ValueError:
            raise ValueError(
                f"The {option} {duration!r} of {self.name!r} is not a fixed duration. Give one "
                "such as '30D' or '12h', or a number of days; months and years vary in length."
            ) from None


def _instants(column: Column) -> Column:
    """Return periods as the dates on which they start, and other times unchanged."""
    return column.to_timestamp() if isinstance(column, pd.arrays.PeriodArray) else column


def conform_times(column: Column, model: Column, name: str) -> Column:
    """Return new times in the kind and time zone of the times `model`; ISO text is parsed."""
    model = _instants(model[:0])
    wanted = "dates" if model.dtype.kind == "M" else "durations"
    if missing_rows(column).all():
        return pd.array([pd.NaT] * len(column), dtype=model.dtype)
    if is_text(column):
        column = _parse_times(np.asarray(column, dtype=object), model, name)
    column = _instants(column)
    if not is_time(column) or column.dtype.kind != model.dtype.kind:
        raise TypeError(f"{name!r} held {wanted} in the fit, so give {wanted}, not {column.dtype}.")
    return _in_zone(column, model.tz, name) if wanted == "dates" else column


def _choose_origin(column: Column) -> int:
    """Return the whole second that days are counted from: the first, or 0 for most durations."""
    first, last = (
        int(tick) // _TICKS[column.unit] for tick in (column.asi8.min(), column.asi8.max())
    )
    return first if column.dtype.kind == "M" or abs(first) > 1000 * (last - first + 1) else 0


def _to_days(column: Column, origin: int) -> Array:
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
    # Round off the floating-point error, which would turn midnight into 23:59:59.9999998.
    noise = 4 * np.spacing(np.abs(seconds).max(initial=0.0)) * _TICKS[unit]
    step = 10 ** math.ceil(math.log10(max(noise, 1)))
    ticks = np.rint((seconds - whole) * _TICKS[unit] / step).astype(np.int64) * step
    ticks += (whole.astype(np.int64) + origin) * _TICKS[unit]
    times = pd.Index(ticks.view(f"{model.dtype.kind}8[{unit}]")).where(~absent)
    zone = getattr(model, "tz", None)
    return times if zone is None else times.tz_localize("UTC").tz_convert(zone)


def _parse_times(texts: Array, model: Column, name: str) -> Column:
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


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical predictor.

    Attributes
    ----------
    name : str
        Its name, such as "g" or "C(g)".
    levels : tuple
        The levels that occur in the data; a level's code is its position here.
    ordered : bool
        Whether the order of the levels has meaning.
    """

    name: str
    levels: tuple[Any, ...]
    ordered: bool = False

    @classmethod
    def learn(cls, name: str, value: Value) -> Factor:
        """Return the factor that a term with no missing rows defines."""
        column = value.column
        try:
            levels = pd.factorize(pd.unique(column), sort=True)[1].tolist()
        except TypeError:  # Labels with no order, such as an Enum's, go by their text.
            levels = sorted(pd.unique(column), key=str)
        if is_text(column) and not value.marked:
            text.check_factor(column, levels, name)
        text.check_spelling(levels, name)
        if value.levels is not None:
            declared = cls(name, tuple(dict.fromkeys(value.levels)))
            levels = [declared.levels[i] for i in sorted(declared._positions(levels))]
        return cls(name, tuple(levels), bool(getattr(column, "ordered", False)))

    def with_reference(self, contrast: Any) -> Factor:
        """Return the factor with the reference of a Treatment contrast first."""
        import patsy

        if contrast is not patsy.Treatment and not isinstance(contrast, patsy.Treatment):
            raise ValueError(
                f"The contrast in {self.name} has no meaning in a smooth, which compares each "
                "level with a reference. Remove it, or use Treatment(reference)."
            )
        levels = list(self.levels)
        first = levels.pop(self.reference(contrast))
        return self if self.ordered else Factor(self.name, (first, *levels))

    def reference(self, contrast: Any) -> int:
        """Return the code of a contrast's reference, which is a level or else a position."""
        reference = getattr(contrast, "reference", None)
        if reference is None:
            return 0
        count = len(self.levels)
        if reference not in self.levels and reference in range(-count, count):
            return reference % count
        return self._positions([reference])[0]

    def encode(self, values: Any, is_open: bool = False) -> Array:
        """Return the codes of the user's values: -1 if missing, or unseen where it `is_open`."""
        codes, uniques = pd.factorize(as_column(values, self.name))
        return np.array([*self._positions(uniques.tolist(), is_open), -1], dtype=np.intp)[codes]

    def decode(self, codes: Any) -> Any:
        """Return codes as a Categorical of the levels, or one code as its level."""
        if np.ndim(codes) == 0:
            return self.levels[codes]
        categories = pd.Index(self.levels, tupleize_cols=False)
        return pd.Categorical.from_codes(codes, categories, ordered=self.ordered)

    def _positions(self, levels: Any, is_open: bool = False) -> list[int]:
        code = {level: i for i, level in enumerate(self.levels)}
        unseen = [level for level in levels if level not in code]
        texts = set(map(str, self.levels if unseen else ()))
        for level in unseen:
            if str(level) in texts:
                raise ValueError(
                    f"The levels of {self.name} are of type {type(self.levels[0]).__name__}, "
                    f"but {level!r} is of type {type(level).__name__}. Convert it."
                )
            if not is_open:
                raise ValueError(unknown(f"{self.name} level", level, self.levels))
        return [code.get(level, -1) for level in levels]


def contrast_names(name: str, levels: Iterable[Any]) -> list[str]:
    """Return patsy's names for the contrasts of some levels with the reference."""
    return [f"{name}[T.{level}]" for level in levels]
