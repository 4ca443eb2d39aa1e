"""The peak or trough of a curve, with an interval for its place."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.common.validation import check_alpha, choice
from kernstat.data.query import Query
from kernstat.data.setting import Setting
from kernstat.exceptions import KernstatWarning, warn
from kernstat.inference.contrasts import Target
from kernstat.inference.peaks import possible_peaks
from kernstat.regression.losses.scales import InverseLink
from kernstat.regression.results.section import Section
from kernstat.report import places
from kernstat.report.figures import Range

_COUNT = 121


def extremum(
    section: Section, kind: str, predictor: str | None, at: Setting, alpha: float
) -> pd.Series:
    """Return the highest or lowest point of a section along one predictor."""
    sign = 1 if choice("kind", kind, ("max", "min")) == "max" else -1
    check_alpha(alpha)
    column, point, x = curve_along(section, predictor, at)
    variable, (low, high) = section.data.numeric[column], section.extent(column)
    if section.turn is None:
        low, high = np.clip([x.min(), x.max()], low, high)

    def line(values: Array) -> Points:
        return places.varied(point, "x", column, values)

    location = _highest(lambda values: sign * section.predict(line(values)), low, high)
    peak = line(np.array([location]))
    if section.turn is not None:
        low, high = location + np.array([-0.5, 0.5]) * (high - low)
    scale = section.scale(Query(top := section.embed(peak)))
    if isinstance(scale, InverseLink) and scale.fit.response.slope(scale.fit.predict(top))[0] < 0:
        # The mean falls as the linear predictor rises.
        sign = -sign

    def possible(values: Array) -> Array:
        target = Target(section.embed(line(values)), section.drawn)
        return possible_peaks(section.estimation.inference, target, sign, alpha)

    (lower, upper), ends = _interval(possible, low, high, location)
    # A curve that is straight between knots peaks at one, wherever near it the true peak lies.
    lower -= section.knot_gap(variable, lower) / 2
    upper += section.knot_gap(variable, upper) / 2
    if section.turn is None:
        lower = x.min() if "lower" in ends else max(lower, x.min())
        upper = x.max() if "upper" in ends else min(upper, x.max())
    else:
        ends, lower, upper = [], max(lower, low), min(upper, high)
    if ends:
        warn(
            f"The {kind}imum may lie at the {' or '.join(ends)} end of {variable.name}, or beyond "
            "it: the data do not show that the curve turns.",
            KernstatWarning,
        )
    found = [*variable.decode(np.array([location, lower, upper])), section.predict(peak)[0]]
    kept = float if not (variable.is_time or variable.origin) else object
    result = pd.Series(found, ["location", "lower", "upper", "value"], kept, kind)
    result.attrs.update(at_end=bool(ends), alpha=alpha)
    return result


def curve_along(section: Section, predictor: str | None, at: Setting) -> tuple[int, Points, Array]:
    """Return the column that varies, a point of the curve, and that column in the group's rows."""
    data, points = section.data, section.points
    columns = places.columns_along(data, predictor, at)
    if len(columns) > 1:
        name = data.numeric[columns[0]].name
        raise ValueError(f"With several predictors, name the one that varies: predictor={name!r}.")
    for factor in data.factors:
        if factor not in at.values:
            raise ValueError(
                f"Each level of {factor.name} has its own curve. Choose one with at=, a dict from "
                f"its column to a level such as {factor.levels[0]!r}."
            )
    point = at.applied(data, places.typical_point(points))
    x = points.x[(points.codes == point.codes).all(axis=1), columns[0]]
    if not len(x):
        raise ValueError(f"No rows have {at}.")
    return columns[0], point, x


def _highest(curve: Callable[[Array], Array], low: float, high: float) -> float:
    """Return where a curve is highest, on ever finer grids."""
    for count in (801, 41, 41):
        grid = np.linspace(low, high, count)
        if np.isnan(values := curve(grid)).all():
            raise ValueError("The curve has no estimate at these values. Use a wider window.")
        best = int(np.nanargmax(values))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, count - 1)]
    return float(grid[best])


def _interval(
    possible: Callable[[Array], Array], low: float, high: float, location: float
) -> tuple[Range, list[str]]:
    """Return a range that holds every possible place, and which ends of the curve it reaches."""
    grid = np.linspace(low, high, _COUNT)
    for _ in range(3):
        kept = possible(grid)
        kept[np.abs(grid - location).argmin()] = True
        first, last = np.flatnonzero(kept)[[0, -1]]
        # The true place may lie anywhere short of the first point that is ruled out.
        lower, upper = grid[max(first - 1, 0)], grid[min(last + 1, len(grid) - 1)]
        if last - first > _COUNT // 8:
            break
        reach = (upper - lower) / 2
        grid = np.linspace(max(lower - reach, low), min(upper + reach, high), _COUNT)
    ends = {"lower": grid[first] == low, "upper": grid[last] == high}
    return (lower, upper), [name for name, reached in ends.items() if reached]
