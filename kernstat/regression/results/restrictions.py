"""Tests of linear restrictions on `params`, as statsmodels' own results."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.data.constraints import read_constraints
from kernstat.inference.effects import Effects


def _combined(effects: Effects, names: list[str], given: Any) -> tuple[Effects, Array]:
    """Return the left sides of a hypothesis as estimates, and its right sides."""
    matrix, values = read_constraints(given, names)
    used = matrix.any(axis=0)
    if np.isnan(effects.params[used]).any():
        lost = names[np.flatnonzero(used & np.isnan(effects.params))[0]]
        raise ValueError(f"{lost} has no estimate, so it cannot be tested.")
    matrix = matrix[:, used]
    cov = matrix @ effects.cov[np.ix_(used, used)] @ matrix.T
    df = np.where(matrix != 0, effects.df[used], np.inf).min(axis=1)
    return Effects(matrix @ effects.params[used], cov, df, 0), values


def t_test(effects: Effects, names: list[str], given: Any, use_t: bool | None) -> Any:
    """Test each restriction by itself."""
    from statsmodels.stats.contrast import ContrastResults

    sides, values = _combined(effects, names, given)
    t = sides._replace(params=sides.params - values).tvalues
    df = np.minimum(sides.df, 1e15)
    common = {"effect": sides.params, "sd": sides.bse, "df_denom": df if np.ptp(df) else df[0]}
    if (sides.df < np.inf).any() if use_t is None else use_t:
        return ContrastResults(t=t, **common)
    return ContrastResults(statistic=t, distribution="norm", **common)


def wald_test(
    effects: Effects, names: list[str], given: Any, use_f: bool | None, exact: bool
) -> Any:
    """Test the restrictions together. Unless F is `exact`, it is Hotelling's, as in `test_term`."""
    from scipy.linalg import pinvh
    from statsmodels.stats.contrast import ContrastResults

    sides, values = _combined(effects, names, given)
    # In units of their standard errors, the rank does not depend on those of the data.
    unit = np.where(sides.bse > 0, sides.bse, 1)
    inverse, count = pinvh(sides.cov / unit / unit[:, None], rtol=1e-12, return_rank=True)
    t = (sides.params - values) / unit
    statistic, df = float(t @ inverse @ t) if count else np.nan, sides.joint_df
    if not ((sides.df < np.inf).any() if use_f is None else use_f):
        return ContrastResults(
            chi2=statistic,
            df_denom=count,
            statistic=statistic,
            distribution="chi2",
            distargs=(count,),
        )
    left = df if exact else max(df - count + 1, 1.0)
    return ContrastResults(F=statistic / max(count, 1) * left / df, df_denom=left, df_num=count)
