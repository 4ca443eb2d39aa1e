"""The comparison of nested fits."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, permutations
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from kernstat.common.arrays import Array
from kernstat.exceptions import unsupported
from kernstat.inference.correlated import Serial, Shared
from kernstat.inference.errors import ErrorModel
from kernstat.inference.specification import Predictors, test_curves
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.shapes import SHAPES
from kernstat.regression.results.hypothesis import test_smooth
from kernstat.regression.results.partitioned import PartitionedRegression
from kernstat.regression.results.random import test_variances
from kernstat.regression.results.results import RegressionResults


def anova(*results: Any) -> pd.DataFrame:
    """Compare nested fits by the classical F test, as R's ``anova.loess`` does.

    It assumes equal variances and spans that were not selected. ``test_form`` and ``test_term``
    assume neither. Likelihood fits of one family are compared by their deviances, over the
    dispersion of the largest; with an estimated negative binomial α, by their likelihood ratio.

    That test does not hold for dependent rows, sampling weights or a sandwich `cov_type`. There,
    the larger fit must only add linear terms or smooth ones, turn lines into smooths, or give
    smooths a `by`, and that is tested as by its ``test_term``. So ``lo(t) + g`` against
    ``lo(t, by=g)`` asks whether the curves are parallel. The same holds beside random effects; a
    fit that adds only some of those is tested by its likelihood ratio. Others are refused.

    Parameters
    ----------
    *results : LocalResults or statsmodels OLS, WLS or GLM results
        Two or more fits to the same rows. Each is compared with the one before it.

    Returns
    -------
    DataFrame
        The columns of statsmodels' ``anova_lm``; for likelihood fits, `ssr` is the deviance, or
        -2 `llf` with an estimated α. An estimated power or precision is the largest model's.
        Where the test is a χ², `F` is that over its df.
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
    local = [result for result in results if isinstance(result, RegressionResults)]
    if any(result.model.specification.monotone for result in local):
        raise ValueError("anova's tests do not hold for a monotone curve. Compare the free fits.")
    families = {_family(result) for result in results}
    if len(families) > 1:
        raise ValueError(f"anova needs fits of one family, not {' and '.join(sorted(families))}.")
    nulls = [
        result._estimation.null_loss for result in local if result._estimation.loss.is_by_ratio
    ]
    if not np.allclose(nulls, nulls[:1], rtol=1e-10):
        raise ValueError("anova needs fits with the same times, entry, strata, ties and offset.")
    squares = families == {"Gaussian"}
    ssr = np.array([r.ssr if hasattr(r, "ssr") and squares else r.deviance for r in results])
    delta1 = np.array([result.df_resid for result in results])
    delta2 = np.array(
        [getattr(r, "delta2", r.df_resid) if squares else r.df_resid for r in results]
    )
    largest, own_shapes = delta1.argmin(), _have_own_shapes(results)
    by_ratio = (own_shapes and results[0]._estimation.loss.counts_events) or all(
        isinstance(r, RegressionResults) and r._estimation.loss.is_by_ratio for r in results
    )
    if by_ratio:
        ssr = np.array([-2 * result.llf for result in results])
    elif own_shapes:
        # Deviances at one shape need only the variance to be right, and not the distribution.
        fits = [result._estimation.fit for result in results]
        deviance = fits[largest].response.deviance
        ssr = np.array([fit.base.weighted(deviance(fit.y, fit.fitted)).sum() for fit in fits])
    scale = (ssr[largest] if squares else results[largest].pearson_chi2) / delta1[largest]
    df_diff, ss_diff = np.r_[0.0, -np.diff(delta1)], np.r_[np.nan, -np.diff(ssr)]
    with np.errstate(divide="ignore", invalid="ignore"):
        f = np.maximum(ss_diff / df_diff, 0) / (1 if by_ratio else scale)
        df_num = df_diff**2 / np.abs(np.r_[np.nan, np.diff(delta2)])
    pvalues = special.fdtrc(df_num, delta1[largest] ** 2 / delta2[largest], f)
    if by_ratio:
        pvalues = special.chdtrc(np.abs(df_diff), f * np.abs(df_diff))
    if cause := next(filter(None, map(_departure, results)), None):
        for j, pair in enumerate(pairwise(results), 1):
            statistic, df, pvalues[j] = _test_added(*pair, cause)
            f[j] = statistic / df if df else np.nan
            if any(result.model.data.random for result in pair):
                # The effects take up much of what a term adds.
                df_diff[j], ss_diff[j] = df, np.nan
    columns = {"df_resid": delta1, "ssr": ssr, "df_diff": df_diff, "ss_diff": ss_diff}
    return pd.DataFrame({**columns, "F": f, "Pr(>F)": pvalues})


def _have_own_shapes(results: Sequence[Any]) -> bool:
    """Return whether each fit's deviance is at its own estimate of the family's shape."""
    if all(isinstance(r, RegressionResults) and r._estimation.loss.estimated for r in results):
        return True
    shape = SHAPES.get(name := _family(results[0]))
    if shape and len({getattr(each.model.family, shape.attribute) for each in results}) > 1:
        raise ValueError(
            f"anova needs {name} fits with one {shape.attribute}, or each with its own estimate. "
            "Give them the same family, or use test_term."
        )
    return False


def _departure(result: Any) -> str | None:
    """Return what a fit allows for, if anything, that the classical test does not."""
    local = isinstance(result, RegressionResults)
    if local and result.model.data.sampled:
        return "sampling weights"
    if local and result.model.data.random:
        return "random effects"
    if result.cov_type in ("nonrobust", "fixed scale"):
        return None
    if local and result.cov_type in ("local", "HAC") and result._estimation.errors.maxlags is None:
        covariance = result._estimation.inference.covariance
        if isinstance(covariance, Shared):
            return "tied rows that share an error"
        return "serially dependent rows" if isinstance(covariance, Serial) else None
    return f"cov_type={result.cov_type!r}"


def _test_added(first: Any, second: Any, cause: str) -> tuple[float, float, float]:
    """Return the χ², df and p-value of what one fit adds, under its covariance."""
    if isinstance(first, RegressionResults) and isinstance(second, RegressionResults):
        for small, large in permutations([first._estimation, second._estimation]):
            if found := _test_nested(small, large):
                return found
    raise ValueError(
        f"anova's F test does not hold for {cause}. The fits must then have the same cov_type, and "
        "differ in one way: by added linear terms, smooths or random effects, by a smooth in place "
        "of a line, or by a by=. Else use test_term or test_form on the larger fit. If the rows "
        "are independent with equal variances, fit with cov_type='nonrobust'."
    )


def _test_nested(small: Estimation, large: Estimation) -> tuple[float, float, float] | None:
    """Return that test, if the `large` fit extends the `small` one in one way."""
    few, many, names = _smooths(small), _smooths(large), large.data.linear_names
    curves = [j for j, smooth in enumerate(many) if smooth not in few]
    columns = [j for j, name in enumerate(names) if name not in small.data.linear_names]
    lost, added = set(few) - set(many), {many[j] for j in curves}
    gone = set(small.data.linear_names) - set(names)
    if not (lost or gone or curves or columns):
        return test_variances(small, large) if _same_effects(small, large, False) else None
    if not _alike(small, large):
        return None
    if not (lost or gone or (curves and columns)):
        return large.effects.wald(columns) if columns else test_smooth(large, curves, "absent")
    if not (lost or columns) and {s[:3] for s in added} == {((name,), (), None) for name in gone}:
        return test_smooth(large, curves, "linear")
    by = {large.specification.curves[j][0].term.by_factor for j in curves}
    if lost == {(s[0], (), *s[2:]) for s in added} and len(by) == 1 and None not in by:
        (factor,) = cast(set[int], by)
        name = large.data.factors[factor].name
        if small.data.linear_terms.keys() ^ large.data.linear_terms.keys() <= {name}:
            # Where the groups have their own levels already, the null is that curves are parallel.
            null = "constant" if name in small.data.linear_terms else "absent"
            return test_curves(large.inference, curves, null, Predictors(set(), {factor}, columns))
    return None


def _alike(one: Estimation, other: Estimation) -> bool:
    """Return whether two fits have the same effects, offset and model of the errors."""

    def parts(errors: ErrorModel) -> list[Any]:
        return [errors.cov_type, errors.maxlags, errors.sampled, errors.groups]

    same = all(_same_effects(one, other, is_random) for is_random in (False, True))
    return same and all(map(np.array_equal, parts(one.errors), parts(other.errors)))


def _same_effects(one: Estimation, other: Estimation, is_random: bool) -> bool:
    """Return whether two fits have the same offset, and the same random or absorbed effects."""
    first, second = (
        {
            each.factor.name: {*each.names}
            for each in fit.data.grouped
            if each.is_random == is_random
        }
        for fit in (one, other)
    )
    return first == second and np.array_equal(
        cast(Any, one.data.offset), cast(Any, other.data.offset)
    )


def _smooths(estimation: Estimation) -> list[tuple[Any, ...]]:
    """Return for each curve what was asked of it, in a form that can be compared."""
    data, found = estimation.data, []
    for (term, own, options, _), _ in estimation.specification.curves:
        by = [] if term.by_factor is None else [data.factors[term.by_factor].name]
        by += [] if term.by_number is None else [data.numeric[term.by_number].name]
        asked = options.degree, options.kernel.name, options.selector, options.target_df
        window = options.window.span, str(options.window.bandwidth)
        found.append((tuple(own.names), tuple(by), term.period, *asked, *window))
    return found


def _family(result: Any) -> str:
    if isinstance(result, RegressionResults) and result._estimation.loss.is_by_ratio:
        return type(result.model).__name__
    family = getattr(result.model, "family", None)
    return "Gaussian" if family is None else type(family).__name__


def _rows(result: Any) -> Array:
    """Return a fit's response and weights, in an order that does not depend on the rows'."""
    if isinstance(result, PartitionedRegression):
        unsupported("anova", "Use test_form or test_term")
    if isinstance(result, RegressionResults) and not result._estimation.loss.is_likelihood:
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
    if isinstance(result, RegressionResults):
        y, weights = result._estimation.fit.y, result._estimation.fit.base.weights
        if weights is not None and result.model.data.sampled:
            weights = weights / weights.mean()
    table = np.array([y, np.broadcast_to(1.0 if weights is None else weights, len(y))])
    return table[:, np.lexsort(table)]
