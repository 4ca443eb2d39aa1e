"""Hold some of a model's variables at values that a user gives."""

from __future__ import annotations

from collections.abc import Collection, Mapping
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
    random, slopes : ndarray or None
        The same for the random ones, whose others are the population's; and their mean slopes.
    """

    given: dict[str, Any] = field(default_factory=dict)
    values: dict[Numeric | Factor, Any] = field(default_factory=dict)
    linear: Array | None = None
    absorbed: Array | None = None
    random: Array | None = None
    slopes: Array | None = None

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
        random = named_levels(data, points, given).random
        random = None if random is None or (random < 0).all() else random[0]
        slopes = None if points.slopes is None else points.slopes.mean(axis=0)
        return cls(given, values, linear, absorbed, random, slopes)

    def __str__(self) -> str:
        return ", ".join(
            f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}"
            for name, value in self.given.items()
        )

    def within(self, data: Dataset) -> bool:
        """Return whether it sets nothing but some predictors of a dataset's smooth."""
        own = {*data.numeric, *data.factors}
        others = (self.linear, self.absorbed, self.random)
        return all(each is None for each in others) and own.issuperset(self.values)

    def of(self, data: Dataset) -> Setting:
        """Return the part of it that sets some predictors of a dataset's smooth."""
        own = {*data.numeric, *data.factors}
        read = {name for term in data.design.smooth for name in term.variables}
        given = {name: value for name, value in self.given.items() if name in read}
        return replace(self, given=given, values={v: x for v, x in self.values.items() if v in own})

    def applied(self, data: Dataset, points: Points) -> Points:
        """Return a copy of some points of a dataset, with these values."""
        x, codes, count = points.x.copy(), points.codes.copy(), len(points)
        for variables, columns in ((data.numeric, x), (data.factors, codes)):
            for j, variable in enumerate(variables):
                if variable in self.values:
                    columns[:, j] = self.values[variable]
        held = {name: getattr(self, name) for name in ("linear", "absorbed", "random", "slopes")}
        tiled = {k: np.tile(each, (count, 1)) for k, each in held.items() if each is not None}
        return replace(points, x=x, codes=codes, **tiled)


def named_levels(data: Dataset, points: Points, given: Collection[str]) -> Points:
    """Return points of the population, but in the random factors whose columns are given."""
    if points.random is None:
        return points
    named = [{*term.variables} <= {*given} for term in data.design.random]
    return replace(points, random=np.where(named, points.random, -1))


def commonest_levels(codes: Array) -> Array:
    """Return the commonest code in each column."""
    return np.array([np.bincount(column).argmax() for column in codes.T], dtype=np.intp)


def with_absorbed(data: Dataset, points: Points) -> Points:
    """Return points with any absorbed factors that they lack at their commonest levels.

    A level's own slopes follow the smooth's predictors, and are otherwise taken at the means.
    """
    rows = data.points
    if rows.absorbed is not None and points.absorbed is None:
        points = Setting(absorbed=commonest_levels(rows.absorbed)).applied(data, points)
    if rows.slopes is None:
        return points
    slopes = np.zeros((len(points), 1)) + (
        rows.slopes.mean(axis=0) if points.slopes is None else points.slopes
    )
    for j, name in enumerate(name for each in data.design.slopes.values() for name in each.names):
        for term, x in zip(data.design.numeric, points.x.T, strict=True):
            slopes[:, j] = x if term.code == name else slopes[:, j]
    return replace(points, slopes=slopes)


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
