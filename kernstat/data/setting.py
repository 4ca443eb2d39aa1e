"""Hold some of a model's variables at values that a user gives."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.common.validation import unknown
from kernstat.data.dataset import Dataset
from kernstat.data.values.columns import Table, column_keys
from kernstat.data.variables import Factor, Numeric


@dataclass(frozen=True, eq=False)
class Setting:
    """What some values of the user's columns make of the model's terms.

    Attributes
    ----------
    given : dict
        The values, by column.
    values : dict
        The float or code of each of the smooth's predictors that they fix.
    linear : ndarray or None
        The means of the linear columns, if they change any.
    absorbed : ndarray or None
        The level of each absorbed factor, if they fix any; the others are at their commonest.
    """

    given: dict[str, Any] = field(default_factory=dict)
    values: dict[Numeric | Factor, Any] = field(default_factory=dict)
    linear: Array | None = None
    absorbed: Array | None = None

    @classmethod
    def read(cls, data: Dataset, given: Any, option: str) -> Setting:
        """Return the setting of an `option` such as ``at={"z": 0}``."""
        if not isinstance(given, Mapping | pd.Series | None):
            raise TypeError(f"{option} must be a dict from columns to values, not {given!r}.")
        if given is None or not len(given):
            return cls()
        given, own, rows = dict(given), data.columns(), data.points
        for name, value in given.items():
            if name not in own:
                raise ValueError(unknown(f"variable in {option}:", name, own))
            if pd.api.types.is_list_like(value):
                raise TypeError(f"{option} takes one value for {name!r}, not {value!r}.")
        new = data.encode_own(given)
        points: Any = new.at
        if new.valid is None or not new.valid.all() or not np.isfinite(points.x).all():
            raise ValueError(f"{option}={given!r} leaves a term of the model without a value.")
        pairs = zip((*data.numeric, *data.factors), (*points.x.T, *points.codes.T), strict=True)
        values: dict[Any, Any] = {
            variable: column[0] for variable, column in pairs if not np.ptp(column)
        }
        same = all(map(np.array_equal, points.columns.sort_keys(), rows.columns.sort_keys()))
        linear = None if same else points.linear.mean(axis=0)
        absorbed = None
        if points.absorbed is not None and (points.absorbed != rows.absorbed).any():
            absorbed = commonest_levels(points.absorbed)
        return cls(given, values, linear, absorbed)

    def __str__(self) -> str:
        return ", ".join(
            f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}"
            for name, value in self.given.items()
        )

    def within(self, data: Dataset) -> bool:
        """Return whether it sets nothing but some predictors of a dataset's smooth."""
        own = {*data.numeric, *data.factors}
        return self.linear is None and self.absorbed is None and own.issuperset(self.values)

    def applied(self, data: Dataset, points: Points) -> Points:
        """Return a copy of some points of a dataset, with these values."""
        x, codes, count = points.x.copy(), points.codes.copy(), len(points)
        for variables, columns in ((data.numeric, x), (data.factors, codes)):
            for j, variable in enumerate(variables):
                if variable in self.values:
                    columns[:, j] = self.values[variable]
        points = replace(points, x=x, codes=codes)
        if self.linear is not None:
            points = replace(points, linear=np.tile(self.linear, (count, 1)))
        if self.absorbed is not None:
            points = replace(points, absorbed=np.tile(self.absorbed, (count, 1)))
        return points


def commonest_levels(codes: Array) -> Array:
    """Return the commonest code in each column."""
    return np.array([np.bincount(column).argmax() for column in codes.T], dtype=np.intp)


def with_absorbed(data: Dataset, points: Points) -> Points:
    """Return points with any absorbed factors that they lack at their commonest levels."""
    if data.points.absorbed is None or points.absorbed is not None:
        return points
    return Setting(absorbed=commonest_levels(data.points.absorbed)).applied(data, points)


def completed(data: Dataset, versus: Any, exog: Any, grid: Points | None = None) -> Any:
    """Return `versus`, with any variables that it leaves out from `exog`, or from a grid."""
    keys, own = column_keys(versus), list(data.columns())
    exog = data.decode(grid) if exog is None and grid is not None else exog
    if keys is None or column_keys(exog) is None:
        return versus
    rest = {key: exog[key] for key in column_keys(exog) or ()}
    if all(name in keys for name in own) or all(name in keys for name in rest):
        return versus
    for name in keys:
        if name not in rest and name not in own and name not in data.names:
            raise ValueError(unknown("variable in versus:", name, own))
    changes = {key: versus[key] for key in keys}
    # One row pairs with them all, and labels play no part in the pairing.
    for key, value in changes.items():
        if pd.api.types.is_list_like(value):
            column = Table({key: value}).read(key)
            changes[key] = column[0] if len(column) == 1 else column
    return rest | changes
