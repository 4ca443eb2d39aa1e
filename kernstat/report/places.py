"""The points at which a summary or a plot shows the fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.results.query import Query
from kernstat.smoothers.base import Smoother


@dataclass(frozen=True, eq=False)
class OwnQuery(Query):
    """Points that the user did not choose, and so is not warned about."""

    def warn_if_sparse(self, *args: Any, **keywords: Any) -> None:
        """Stay silent."""


def order_statistics(values: Array, shares: Any, ranked: bool = False) -> Array:
    """Return the values nearest to some quantiles; unlike quantiles, they never lie in a gap."""
    ranks = np.rint(np.asarray(shares) * (len(values) - 1)).astype(int)
    return (values if ranked else np.sort(values))[ranks]


def predictor_quantiles(smoother: Smoother, shares: Any) -> Array:
    """Return `order_statistics` of the numeric predictors, with a column for each."""
    ranked = smoother.on_line
    return np.column_stack([order_statistics(x, shares, ranked) for x in smoother.points.x.T])


def typical_point(smoother: Smoother) -> Points:
    """Return the predictors' medians, each factor's commonest level and the mean linear terms."""
    points = smoother.points
    codes = np.array([[np.bincount(column).argmax() for column in points.codes.T]], dtype=np.intp)
    linear = np.array([[column.mean() for column in points.linear.T]])
    return Points(predictor_quantiles(smoother, [0.5]), codes, linear)


def varied(point: Points, kind: str, column: int, values: Array) -> Points:
    """Return copies of a point in which one column of "x" or "codes" takes some values."""
    copies = point[np.zeros(len(values), dtype=int)]
    getattr(copies, kind)[:, column] = values
    return copies


def commonest(codes: Array, count: int) -> Array:
    """Return the `count` commonest codes, in their own order."""
    return np.sort(np.argsort(-np.bincount(codes), kind="stable")[:count])
