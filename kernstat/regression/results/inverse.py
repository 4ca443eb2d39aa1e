"""The place at which a rising or falling curve reaches a height, with an interval."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data.query import Query
from kernstat.data.setting import Setting
from kernstat.data.values.columns import as_column
from kernstat.data.variables import as_floats
from kernstat.exceptions import KernstatWarning, SparseDataWarning, muted, warn
from kernstat.regression.results.extremum import curve_along
from kernstat.regression.results.prediction import Prediction, new_weights
from kernstat.regression.results.section import Section
from kernstat.report import places

_COUNT = 401


def inverse(
    section: Section,
    y: Any,
    predictor: str | None,
    at: Setting,
    alpha: float,
    obs: bool,
    weight: Any,
) -> pd.Series | pd.DataFrame:
    """Return where a section reaches each height, and where its intervals hold that height."""
    if np.ndim(weight) or not (obs or weight is None):
        raise ValueError("weights is one number, the weight of each reading, and needs obs=True.")
    heights = as_floats(as_column(np.atleast_1d(y), "y"), "y")
    column, point, x = curve_along(section, predictor, at)
    estimation, variable = section.estimation, section.data.numeric[column]
    # Doses are often spaced by ratios, so the grid follows the distinct values as well.
    shares = np.linspace(0, 1, _COUNT)
    grid = np.union1d(np.quantile(np.unique(x), shares), x.min() + shares[:-1] * np.ptp(x))

    def curve(values: Array) -> Array:
        return section.predict(places.varied(point, "x", column, values))

    values = curve(grid)
    grid, values = grid[np.isfinite(values)], values[np.isfinite(values)]
    sign = _direction(values, heights, variable.name)
    query = Query(section.embed(places.varied(point, "x", column, grid)), np.isfinite(grid))
    with muted(SparseDataWarning):
        weights = new_weights(estimation, query, weight)
        found = Prediction(estimation, query, section.drawn, section.scale(query), weights)
    low, high = np.sort(sign * found.conf_int(alpha, obs), axis=1).T
    # The curve is short of a height up to the last place at which its whole interval is.
    lower = _reached(grid, np.fmin.accumulate(high[::-1])[::-1], sign * heights)
    upper = -_reached(-grid[::-1], -np.fmax.accumulate(low)[::-1], -sign * heights)
    location = _solved(lambda x: sign * curve(x), grid, sign * values, sign * heights)
    lower = np.fmin(np.minimum(lower, grid[-1]), location)
    upper = np.fmax(np.maximum(upper, grid[0]), location)
    if lost := (np.isnan(location) & ~np.isnan(heights)).sum():
        warn(
            f"{lost} of {len(heights)} locations are NaN: over the range of {variable.name}, the "
            f"curve only runs from {values.min():.4g} to {values.max():.4g}.",
            KernstatWarning,
        )
    dated, table = variable.is_time or variable.origin, {}
    for name, each in {"location": location, "lower": lower, "upper": upper}.items():
        known = np.isfinite(each)
        decoded = pd.Series(variable.decode(np.where(known, each, grid[0]) if dated else each))
        table[name] = decoded.where(known) if dated else decoded
    frame = pd.DataFrame(table)
    frame.index = y.index if isinstance(y, pd.Series) else pd.Index(heights, name="y")
    return frame if np.ndim(y) else frame.iloc[0]


def _direction(values: Array, heights: Array, name: str) -> int:
    """Return 1 for a curve that rises and -1 for one that falls, unless it recrosses a height."""
    if len(values) < 2 or np.ptp(values) <= 1e-13 * np.abs(values).max():
        raise ValueError(f"The curve is flat along {name}, so it has no inverse.")
    sign = 1 if values[-1] > values[0] else -1
    own, wanted = sign * values, sign * heights[:, None]
    peaks = np.maximum.accumulate(own)
    dips = peaks - own > 1e-9 * np.ptp(values)
    if ((own[dips] <= wanted) & (wanted <= peaks[dips])).any():
        way = "increasing" if sign > 0 else "decreasing"
        raise ValueError(
            f"The curve both rises and falls along {name}, so it has no inverse. If it should go "
            f"one way only, fit it with monotone={way!r}."
        )
    return sign


def _reached(grid: Array, values: Array, heights: Array) -> Array:
    """Return where rising values first reach each height; ∓inf if they always or never do."""
    grid, values = grid[~np.isnan(values)], values[~np.isnan(values)]
    after = np.searchsorted(values, heights).clip(1, len(grid) - 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (values[after] - heights) / (values[after] - values[after - 1])
        found = grid[after] - share * (grid[after] - grid[after - 1])
    return np.where(heights <= values[0], -np.inf, np.where(heights > values[-1], np.inf, found))


def _solved(curve: Callable[[Array], Array], grid: Array, values: Array, heights: Array) -> Array:
    """Return where a rising curve first reaches each height, on ever finer grids; else NaN."""
    for _ in range(3):
        found = _reached(grid, np.maximum.accumulate(values), heights)
        if not len(new := np.setdiff1d(found[np.isfinite(found)], grid)):
            break
        grid, first = np.unique(np.r_[grid, new], return_index=True)
        values = np.r_[values, curve(new)][first]
    return np.where(heights == values[0], grid[0], np.where(np.isinf(found), np.nan, found))
