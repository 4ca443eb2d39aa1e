"""The curve of one group of points, for the layers of plotting libraries."""

from __future__ import annotations

import traceback
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data.variables import from_days
from kernstat.exceptions import SparseDataWarning, warn
from kernstat.regression.plots.panels import Look
from kernstat.regression.presets import LocalGLM, LocalPolynomial

# A group with fewer rows or values than these may be too small for the options given.
_FEW_ROWS, _FEW_VALUES = 20, 8


def trend(
    rows: pd.DataFrame,
    grid: Any,
    band: str | None,
    alpha: float,
    options: dict[str, Any],
    dated: bool,
) -> pd.DataFrame:
    """Return `x`, `y`, `ymin` and `ymax`, from rows of `x`, `y` and any `weight`.

    `grid` is the points, or their number. If `dated`, x is times, given in days. A group too
    small to smooth gets no curve.
    """
    band = Look.of(band, alpha, True, None).band
    rows = rows[[name for name in ("x", "y", "weight") if name in rows]].astype(float)
    rows = rows[np.isfinite(rows).all(axis=1)]
    options = dict(options)
    fitting = {key: options.pop(key) for key in ("cov_type", "bias_correction") if key in options}
    if "weight" in rows:
        options["weights"] = rows["weight"].to_numpy()
    x, build = rows["x"].to_numpy(), LocalGLM if "family" in options else LocalPolynomial

    def exog(values: Array) -> Any:
        return from_days(values, 0, pd.array([], "datetime64[us]")) if dated else values

    try:
        res = build(rows["y"].to_numpy(), exog(x), **options).fit(**fitting)
    except ValueError as error:
        if len(x) >= _FEW_ROWS and len(np.unique(x)) >= _FEW_VALUES:
            raise
        warn(f"A group of {len(x)} row(s) has no curve. {error}", SparseDataWarning)
        return pd.DataFrame(columns=["x", "y", "ymin", "ymax"], dtype=float)
    at = np.asarray(grid, dtype=float) if np.ndim(grid) else np.linspace(x.min(), x.max(), grid)
    points = exog(at)
    limits: Array = np.full((len(at), 2), np.nan)
    if band == "simultaneous":
        limits = res.conf_band(points, alpha=alpha)[["lower", "upper"]].to_numpy()
    elif band:
        limits = np.asarray(res.get_prediction(points).conf_int(alpha))
    mean = np.asarray(res.predict(points))
    return pd.DataFrame({"x": at, "y": mean, "ymin": limits[:, 0], "ymax": limits[:, 1]})


def caller_variable(function: str, name: str) -> Any:
    """Return a local variable of the calling function of that name, or None outside one.

    seaborn does not pass a stat its layer, nor plotnine a method its scales.
    """
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return next((f.f_locals.get(name) for f in frames if f.f_code.co_name == function), None)
