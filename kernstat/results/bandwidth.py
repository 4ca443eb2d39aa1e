"""A selected bandwidth function, in the user's units."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from kernstat.data import Numeric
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
