"""The points at which a summary or a plot shows the fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.arrays import Array, Points, order_statistics


def predictor_quantiles(points: Points, shares: Any) -> Array:
    """Return `order_statistics` of the numeric predictors, with a column for each."""
    ranked = points.on_line  # A fit keeps such rows sorted.
    return np.column_stack([order_statistics(x, shares, ranked) for x in points.x.T])


def typical_point(points: Points) -> Points:
    """Return the predictors' medians, each factor's commonest level and the mean linear terms."""
    codes = np.array([[np.bincount(column).argmax() for column in points.codes.T]], dtype=np.intp)
    linear = np.array([[column.mean() for column in points.linear.T]])
    return Points(predictor_quantiles(points, [0.5]), codes, linear)


def varied(point: Points, kind: str, column: int, values: Array) -> Points:
    """Return copies of a point in which one column of "x" or "codes" takes some values."""
    copies = point[np.zeros(len(values), dtype=int)]
    getattr(copies, kind)[:, column] = values
    return copies


def along(x: Array, column: int, shares: Any) -> Array:
    """Return points at the distinct quantiles of one column, and the medians of the others."""
    values = np.unique(order_statistics(x[:, column], shares))
    at = np.tile([order_statistics(each, 0.5) for each in x.T], (len(values), 1))
    at[:, column] = values
    return at
