"""The comparison of nested fits."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from kernstat.common.arrays import Array
from kernstat.exceptions import unsupported
from kernstat.regression.results.partitioned import PartitionedResults
from kernstat.regression.results.results import LocalResults


def anova(*results: Any) -> pd.DataFrame:
    """Compare nested fits by the classical F test, as R's ``anova.loess`` does.

    It assumes equal variances and spans that were not selected. ``test_form`` and ``test_term``
    assume neither. Likelihood fits of one family are compared by their deviances, over the
    dispersion of the largest.

    Parameters
    ----------
    *results : LocalResults or statsmodels OLS, WLS or GLM results
        Two or more fits to the same rows. Each is compared with the one before it.

    Returns
    -------
    DataFrame
        The columns of statsmodels' ``anova_lm``; for likelihood fits, `ssr` is the deviance.
    """
    rows = [_rows(result) for result in results]
    if len(results) < 2:
        raise ValueError("anova compares two fits or more. To test one, use test_form().")
    for other in rows[1:]:
        if other.shape != rows[0].shape or not np.allclose(other, rows[0], rtol=1e-12, atol=0):
            raise ValueError(
                "anova needs fits to the same rows, response and weights, but these differ "
                f"({rows[0].shape[1]} and {other.shape[1]} rows). Drop missing rows before fitting."
            )
    families = {_family(result) for result in results}
    if len(families) > 1:
        raise ValueError(f"anova needs fits of one family, not {' and '.join(sorted(families))}.")
    squares = families == {"Gaussian"}
    ssr = np.array([r.ssr if hasattr(r, "ssr") and squares else r.deviance for r in results])
    delta1 = np.array([result.df_resid for result in results])
    delta2 = np.array(
        [getattr(r, "delta2", r.df_resid) if squares else r.df_resid for r in results]
    )
    largest = delta1.argmin()
    scale = (ssr[largest] if squares else results[largest].pearson_chi2) / delta1[largest]
    df_diff, ss_diff = np.r_[0.0, -np.diff(delta1)], np.r_[np.nan, -np.diff(ssr)]
    with np.errstate(divide="ignore", invalid="ignore"):
        f = np.maximum(ss_diff / df_diff, 0) / scale
        df_num = df_diff**2 / np.abs(np.r_[np.nan, np.diff(delta2)])
    pvalues = special.fdtrc(df_num, delta1[largest] ** 2 / delta2[largest], f)
    columns = {"df_resid": delta1, "ssr": ssr, "df_diff": df_diff, "ss_diff": ss_diff}
    return pd.DataFrame({**columns, "F": f, "Pr(>F)": pvalues})


def _family(result: Any) -> str:
    family = getattr(result.model, "family", None)
    return "Gaussian" if family is None else type(family).__name__


def _rows(result: Any) -> Array:
    """Return a fit's response and weights, in an order that does not depend on the rows'."""
    if isinstance(result, PartitionedResults):
        unsupported("anova", "Use test_form or test_term")
    if isinstance(result, LocalResults) and not (
        result._estimation.fit.is_linear or hasattr(result, "deviance")
    ):
        raise TypeError(
            "anova is for least squares and likelihood fits. For others use test_form or test_term."
        )
    if not hasattr(result, "df_resid") or not (
        hasattr(result, "ssr") or hasattr(result, "deviance")
    ):
        raise TypeError(
            "anova takes what fit() returns for a local, OLS, WLS or GLM model, one fit to each "
            f"argument, not a {type(result).__name__}."
        )
    y, weights = np.ravel(result.model.endog), getattr(result.model, "weights", None)
    weights = getattr(result.model, "iweights", weights)
    if isinstance(result, LocalResults):
        if result.model.data.sampled:
            raise ValueError("anova's F test does not hold for sampling weights. Use test_form.")
        y, weights = result._estimation.fit.y, result._estimation.fit.base.weights
    table = np.array([y, np.broadcast_to(1.0 if weights is None else weights, len(y))])
    return table[:, np.lexsort(table)]
