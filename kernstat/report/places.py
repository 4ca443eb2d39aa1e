"""The points at which a summary or a plot shows the fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.common.arrays import Array, Points, order_statistics
from kernstat.data import Dataset, Numeric
from kernstat.data.setting import Setting, commonest_levels


def predictor_quantiles(points: Points, shares: Any) -> Array:
    """Return `order_statistics` of the numeric predictors, with a column for each."""
    return np.column_stack([order_statistics(x, shares, True) for x in points.ranked])


def typical_point(points: Points) -> Points:
    """Return the predictors' medians, each factor's commonest level and the mean linear terms."""
    codes = commonest_levels(points.codes)[None]
    linear = points.linear.mean(axis=0)[None]
    return Points(predictor_quantiles(points, [0.5]), codes, linear)


def varied(point: Points, kind: str, column: int, values: Array) -> Points:
    """Return copies of a point in which one column of "x" or "codes" takes some values."""
    copies = point[np.zeros(len(values), dtype=int)]
    getattr(copies, kind)[:, column] = values
    return copies


def columns_along(data: Dataset, predictor: str | None, at: Setting) -> list[int]:
    """Return the column of the numeric predictor that a user names, or else all that are free."""
    if not data.numeric:
        raise ValueError("The model has no smooth term, and so no curve.")
    variables = data.numeric if predictor is None else [data.find(predictor)]
    if not isinstance(variables[0], Numeric):
        raise ValueError(
            f"{predictor!r} is a factor, and each of its levels has a curve already. Name a "
            f"numeric predictor, such as {data.numeric[0].name!r}."
        )
    if not (columns := [data.numeric.index(v) for v in variables if v not in at.values]):
        raise ValueError(f"at holds {variables[0].name}, which must vary. Leave it out of at.")
    return columns


def along(x: Array, column: int, shares: Any) -> Array:
    """Return points at the distinct quantiles of one column, and the medians of the others."""
    values = np.unique(order_statistics(x[:, column], shares))
    at = np.tile([order_statistics(each, 0.5) for each in x.T], (len(values), 1))
    at[:, column] = values
    return at
