"""The window and its candidates, in the user's units."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data import Dataset, Numeric
from kernstat.regression.estimation import Estimation
from kernstat.smoothers.windows import Widths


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


def shown_widths(data: Dataset, widths: Array) -> Any:
    """Return the finite widths as numbers or durations; a Series with several predictors."""
    shown = {
        v.name: v.show_width(h) for v, h in zip(data.numeric, widths, strict=True) if h < np.inf
    }
    return pd.Series(shown) if len(widths) > 1 else shown.popitem()[1]


def shown_bandwidth(estimation: Estimation) -> Any:
    """Return a regression's bandwidth, which may be a function or None."""
    width = estimation.window.bandwidth
    if isinstance(width, Widths):
        return BandwidthFunction(width, estimation.data.numeric[0])
    if isinstance(width, np.ndarray):
        return shown_widths(estimation.data, width)
    return width and estimation.options.bandwidth


def candidates(estimation: Estimation) -> pd.DataFrame | None:
    """Return the windows that a search tried, with their scores."""
    tried, data = estimation.selection.tried, estimation.data
    if not tried:
        return None
    windows, scores = zip(*tried, strict=True)
    columns: dict[str, Any] = {}
    if windows[-1].span is not None:
        columns["span"] = [window.span for window in windows]
    for j, variable in enumerate(
        data.numeric if isinstance(windows[-1].bandwidth, np.ndarray) else ()
    ):
        name = "bandwidth" if len(data.numeric) == 1 else f"bandwidth[{variable.name}]"
        if estimation.options.measured[j]:
            columns[name] = [variable.show_width(window.bandwidth[j]) for window in windows]
    for j, factor in enumerate(data.factors):
        columns[f"factor_bandwidth[{factor.name}]"] = [window.lambdas[j] for window in windows]
    columns[estimation.selection.method["criterion"]] = [score.value for score in scores]
    table = pd.DataFrame({**columns, "hat_trace": [score.trace for score in scores]})
    table.attrs.update(estimation.selection.method)
    return table
