"""The curve of one group of points, for the layers of plotting libraries."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.exceptions import SparseDataWarning, warn
from kernstat.regression.local_glm import LocalGLM
from kernstat.regression.local_polynomial import LocalPolynomial
from kernstat.report.plots.panels import Look

# A group with fewer rows or values than these may be too small for the options given.
_FEW_ROWS, _FEW_VALUES = 20, 8


def trend(
    rows: pd.DataFrame, grid: Any, band: str | None, alpha: float, options: dict[str, Any]
) -> pd.DataFrame:
    """Return `x`, `y`, `ymin` and `ymax`, from rows of `x`, `y` and any `weight`.

    `grid` is the points, or their number. A group too small to smooth gets no curve.
    """
    band = Look.of(band, alpha, True, None).band
    rows = rows[[name for name in ("x", "y", "weight") if name in rows]].astype(float)
    rows = rows[np.isfinite(rows).all(axis=1)]
    options = dict(options)
    fitting = {key: options.pop(key) for key in ("cov_type", "bias_correction") if key in options}
    if "weight" in rows:
        options["weights"] = rows["weight"].to_numpy()
    x, build = rows["x"].to_numpy(), LocalGLM if "family" in options else LocalPolynomial
    try:
        res = build(rows["y"].to_numpy(), x, **options).fit(**fitting)
    except ValueError as error:
        if len(x) >= _FEW_ROWS and len(np.unique(x)) >= _FEW_VALUES:
            raise
        warn(f"A group of {len(x)} row(s) has no curve. {error}", SparseDataWarning)
        return pd.DataFrame(columns=["x", "y", "ymin", "ymax"], dtype=float)
    at = np.asarray(grid, dtype=float) if np.ndim(grid) else np.linspace(x.min(), x.max(), grid)
    limits: Array = np.full((len(at), 2), np.nan)
    if band == "simultaneous":
        limits = res.conf_band(at, alpha=alpha)[["lower", "upper"]].to_numpy()
    elif band:
        limits = res.get_prediction(at).conf_int(alpha)
    return pd.DataFrame({"x": at, "y": res.predict(at), "ymin": limits[:, 0], "ymax": limits[:, 1]})
