"""Read where a density's variables can lie: between bounds, or on a circle."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data import Dataset, Numeric


def read_bounds(data: Dataset, value: Any) -> Array:
    """Return each variable's bounds as two columns: infinite if open, NaN if they are not given."""
    bounds = np.full((len(data.numeric), 2), np.nan)
    if value is not None and not isinstance(value, Mapping):
        if len(data.numeric) > 1:
            example = {data.numeric[0].name: (0, None)}
            raise TypeError(f"With several variables, bounds must be a dict, such as {example}.")
        value = {data.numeric[0].name: value}
    for name, pair in (value or {}).items():
        variable = data.find(name)
        if not (
            isinstance(variable, Numeric) and pd.api.types.is_list_like(pair) and len(pair) == 2
        ):
            raise TypeError(f"bounds must be a pair (low, high) of numbers or dates, not {pair!r}.")
        j = data.numeric.index(variable)
        low, high = bounds[j] = [_end(variable, *each) for each in zip(pair, (-1, 1), strict=True)]
        if not low < high:
            raise ValueError(f"bounds must rise from low to high, not {pair!r}.")
        x = data.points.x[:, j]
        if outside := np.count_nonzero((x < low) | (x > high)):
            first, last = variable.decode(np.array([x.min(), x.max()]))
            raise ValueError(
                f"{variable.name} runs from {first} to {last}, with {outside} rows outside the "
                f"bounds {pair!r}. Widen the bounds, or drop those rows."
            )
    return bounds


def _end(variable: Numeric, value: Any, side: int) -> float:
    if value is None or (isinstance(value, float) and np.isinf(value)):
        return side * np.inf if value is None else value
    return float(variable.encode([value])[0])


def read_circle(data: Dataset, value: Any) -> tuple[float, float] | None:
    """Return the ends of the turn in which a periodic variable is shown."""
    if value is None:
        return None
    if len(data.numeric) > 1:
        raise ValueError("period is for the density of one variable.")
    (variable,), x = data.numeric, data.points.x[:, 0]
    period, first = variable.width(value, "period"), variable.decode(x.min())
    if isinstance(first, pd.Timestamp):
        start = float(variable.encode([first.normalize()])[0])
    elif -period / 2 <= x.min() < 0 and x.max() <= period / 2:
        start = -period / 2
    else:
        # Months run from 1 to 12, where hours run from 0 to 23.
        start = x.min() if x.max() >= period > np.ptp(x) else 0.0
    if np.ptp(np.round((x - start) / period % 1, 10) % 1) == 0:
        raise ValueError(f"Every {variable.name} is at the same point of the period {value!r}.")
    return float(start), float(start + period)
