"""A continuous variable, and the map between the user's values and floats."""

from __future__ import annotations

import datetime
import math
import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data.values import text, times
from kernstat.data.values.columns import Column, as_column, is_time, missing_rows

_EXACT_INTEGERS = 2**53
_DURATIONS = (str, datetime.timedelta, np.timedelta64, pd.offsets.BaseOffset)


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
    def learn(cls, name: str, column: Column) -> tuple[Numeric, Array]:
        """Return the variable that a column with no missing rows defines, and its floats."""
        if column.dtype.kind == "f":
            return cls(name), column
        if is_time(column):
            column = times.instants(column)
            variable = cls(name, times.choose_origin(column), column[:0].copy())
        else:
            low, high = int(column.min()), int(column.max())
            rounds = max(-low, high) > _EXACT_INTEGERS and high - low < 2**62
            variable = cls(name, low if rounds else 0)
        return variable, variable.encode(column)

    @property
    def is_time(self) -> bool:
        """Whether the values are dates, periods or durations."""
        return self._times is not None

    def encode(self, values: Any) -> Array:
        """Return the user's values as a 1-D array of floats, NaN where they are missing."""
        column = as_column(values, self.name)
        if self.is_time:
            return times.to_days(times.conform(column, self._times, self.name), self.origin)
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
            return times.from_days(floats, self.origin, self._times)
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
        return pd.Timedelta(np.int64(round(width * times.DAY * ticks)).view(f"m8[{unit}]"))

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
