"""Bandwidth functions, between the user's units and the arrays'."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from kernstat.arrays import Array
from kernstat.data import Numeric
from kernstat.selection.adaptive import Widths


class BandwidthFunction:
    """The bandwidth that ``bandwidth="adaptive"`` chose. Call it with values of the predictor."""

    def __init__(self, widths: Widths, variable: Numeric) -> None:
        self._widths, self._variable = widths, variable

    def __call__(self, x: Any) -> Any:
        """Return the bandwidth at each value, as durations if the predictor is a date."""
        widths = self._widths(self._variable.encode(x if np.ndim(x) else [x]))
        shown = pd.to_timedelta(widths, unit="D") if self._variable.is_time else widths
        return shown if np.ndim(x) else shown[0]

    def on(self, variable: Numeric) -> Widths:
        """Return the function in the floats of a model's predictor."""
        if variable.origin == self._variable.origin:
            return self._widths
        return Widths(
            variable.encode(self._variable.decode(self._widths.knots)), self._widths.widths
        )

    def __repr__(self) -> str:
        low, high = map(self._variable.show_width, np.quantile(self._widths.widths, [0, 1]))
        return f"<bandwidth function of {self._variable.name}, from {low} to {high}>"


def user_widths(function: Callable[[Any], Any], variable: Numeric) -> Callable[[Array], Array]:
    """Wrap a user's bandwidth function so that it takes and gives floats, and is checked."""

    def widths(at: Array) -> Array:
        if not len(at):
            return at.copy()
        values = variable.decode(at)
        try:
            given = function(values)
        except (TypeError, ValueError):
            # A function written for one number at a time, with `if` or `math`.
            given = [function(value) for value in values]
        given = np.asarray(given)
        if given.ndim > 1 or given.size not in (1, len(at)):
            raise ValueError(
                f"The bandwidth function gave {given.size} widths for {len(at)} values."
            )
        if given.dtype.kind not in "fiu" and variable.is_time:
            given = np.asarray(pd.to_timedelta(given.ravel()) / pd.Timedelta("1D"))
        floats = np.broadcast_to(given, at.shape).astype(float)
        for j in np.flatnonzero(~((floats > 0) & (floats < np.inf)))[:1]:
            raise ValueError(
                f"The bandwidth function must be positive and finite, but at {variable.name} = "
                f"{values[j]} it is {floats[j]}."
            )
        return floats

    return widths
