"""A method for plotnine's ``geom_smooth``."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from kernstat.regression.trend import caller_variable, trend

__all__ = ["smooth"]


def smooth(
    data: pd.DataFrame, xseq: Any, params: dict[str, Any] | None = None, **keywords: Any
) -> pd.DataFrame:
    """Fit a local regression to one group, as ``geom_smooth(method=smooth)`` asks.

    `se`, `level` and the `weight` aesthetic are plotnine's. `method_args` takes the keywords of
    `kernstat.seaborn.Smooth` but `alpha` and `gridsize`. Give a span there: the geom's own `span`
    always has a value, and so is not read.

    Parameters
    ----------
    data : DataFrame
        The group's rows, on the scale of the axes.
    xseq : array_like
        The points of the curve.
    params, **keywords
        The geom's parameters, which plotnine passes as keywords before version 0.15.

    Returns
    -------
    DataFrame
        `x` and `y`, and with a band `ymin` and `ymax`.
    """
    from plotnine import scale_x_datetime, scale_x_timedelta

    params = {**(params or {}), **keywords}
    options = dict(params.get("method_args") or {})
    band = options.pop("band", "simultaneous")
    band = band if params.get("se", True) else None
    if params.get("fullrange"):  # For an integer x, plotnine gives only the two ends.
        xseq = np.linspace(xseq[0], xseq[-1], params.get("n", 80))
    scale = getattr(caller_variable("compute_group", "scales"), "x", None)
    dated = isinstance(scale, scale_x_datetime | scale_x_timedelta)
    found = trend(data, xseq, band, 1 - params.get("level", 0.95), options, dated)
    return found if band else found[["x", "y"]]
