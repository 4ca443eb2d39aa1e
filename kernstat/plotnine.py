"""A method for plotnine's ``geom_smooth``."""

from __future__ import annotations

from typing import Any

import pandas as pd

from kernstat.regression.trend import trend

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
    params = {**(params or {}), **keywords}
    options = dict(params.get("method_args") or {})
    band = options.pop("band", "simultaneous")
    band = band if params.get("se", True) else None
    found = trend(data, xseq, band, 1 - params.get("level", 0.95), options)
    return found if band else found[["x", "y"]]
