"""A stat for ``seaborn.objects``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from kernstat.common.validation import whole_number
from kernstat.regression.trend import caller_variable, trend

try:
    from seaborn.objects import Boolean, Stat, Temporal
except ImportError as error:
    raise ImportError(
        "kernstat.seaborn needs seaborn 0.13 or later. Install it with `pip install -U seaborn`."
    ) from error

__all__ = ["Smooth"]

_SWAPPED = {"x": "y", "y": "x", "ymin": "xmin", "ymax": "xmax"}


@dataclass(init=False)
class Smooth(Stat):
    """A local regression of each group, for the marks ``Line`` and ``Band``.

    The fit is on the scale of the axes, and treats dates as `kernstat.locpoly` does. A boolean `y`
    is the response. A group that is too small gets a warning and no curve.

    Parameters
    ----------
    band : {"simultaneous", "pointwise", None}
        The band.
    alpha : float
        One less its confidence level.
    gridsize : int
        The number of points on each curve.
    **options
        Those of `LocalPolynomial`, or with `family` of `LocalGLM`; and `cov_type` and
        `bias_correction`.
    """

    band: str | None
    alpha: float
    gridsize: int
    options: dict[str, Any]

    def __init__(
        self,
        *,
        band: str | None = "simultaneous",
        alpha: float = 0.05,
        gridsize: int = 200,
        **options: Any,
    ) -> None:
        self.band, self.alpha, self.options = band, alpha, options
        self.gridsize = whole_number("gridsize", gridsize, 2)

    def __call__(self, data: pd.DataFrame, groupby: Any, orient: str, scales: Any) -> pd.DataFrame:
        """Return the curve and the band of each group."""
        layer = caller_variable("_compute_stats", "layer")
        if layer and not layer["orient"] and isinstance(scales.get("y"), Boolean):
            # seaborn takes a boolean for the predictor, and the mark must be turned back too.
            orient = layer["orient"] = "x"
        names = _SWAPPED if orient == "y" else {}
        dated = isinstance(scales.get(orient), Temporal)

        def curve(rows: pd.DataFrame) -> pd.DataFrame:
            rows = rows.rename(columns=names)
            found = trend(rows, self.gridsize, self.band, self.alpha, self.options, dated)
            return found.rename(columns=names)

        return groupby.apply(data, curve)
