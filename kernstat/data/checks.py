"""Refuse predictors whose effects cannot be told apart, and warn of a row of totals."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.columns import Columns
from kernstat.common.parallel import serial_blas
from kernstat.data.formula.expressions import Value
from kernstat.data.formula.terms import Term, Terms, variables
from kernstat.data.rows import RowsInUse
from kernstat.data.values.columns import Column, is_number, is_time, row_name
from kernstat.data.variables import Factor, as_floats
from kernstat.exceptions import KernstatWarning, warn

_SAMPLE = 2000
_UNEXPLAINED = 1e-12


def check_varies(x: Array, name: str) -> None:
    """Refuse a constant predictor."""
    if x[0] == x[-1] and x.min() == x.max():
        raise ValueError(
            f"{name!r} is constant: at least 2 rows with different values are needed, but its "
            f"{len(x)} row(s) have 1 distinct value. Remove it, or use more data."
        )


def check_levels(factor: Factor, nrows: int) -> None:
    """Refuse a factor with one level."""
    if len(factor.levels) < 2:
        raise ValueError(
            f"{factor.name!r} has only the level {factor.levels[0]!r} in the {nrows} row(s) "
            "used, but a linear term needs at least 2. Remove it."
        )


def check_distinct(factors: Sequence[Factor], codes: Array) -> None:
    """Refuse two factors that make the same groups."""
    for (i, one), (j, other) in itertools.combinations(enumerate(factors), 2):
        if len(one.levels) == len(other.levels) > 1:
            partner = np.empty(len(one.levels), dtype=np.intp)
            partner[codes[:, i]] = codes[:, j]
            if (partner[codes[:, i]] == codes[:, j]).all():
                raise ValueError(
                    f"{one.name!r} and {other.name!r} are identical: they split the "
                    f"{len(codes)} rows into the same groups. Remove one."
                )


def check_outside_smooth(terms: Terms, values: dict[Term, Value], raw: dict[str, Column]) -> None:
    """Refuse a linear term that is a smooth function of the smooth's own predictors.

    Factors, such as the seasons of a date, are not smooth functions, so they are allowed.
    """
    inside = {term.variables[0] for term in terms.smooth if len(term.variables) == 1}
    names = {term.name for term in terms.smooth}
    for product in terms.linear:
        read = variables(product)
        continuous = not all(values[term].is_factor for term in product)
        smooth = continuous and all(name in inside and not is_time(raw[name]) for name in read)
        if smooth or all(term.name in names for term in product):
            raise _contained(":".join(term.code for term in product), read)


def check_no_step(column: Array, name: str, x: Array, predictor: str) -> None:
    """Refuse a linear term that is one step in a smooth's predictor, however it was made."""
    # A subsample rules out most columns cheaply.
    for rows in (slice(None, None, len(x) // _SAMPLE + 1), slice(None)):
        first = column[rows] == column[0]
        one, other, rest = x[rows][first], x[rows][~first], column[rows][~first]
        if len(rest) and (np.ptp(rest) or (one.max() >= other.min() and other.max() >= one.min())):
            return
    if min(len(one), len(other)) >= tuning.STEP_ROWS:
        raise ValueError(
            f"The linear term {name!r} is a jump in {predictor!r}, which the smooth of {predictor} "
            "nearly absorbs, so its coefficient would be unreliable. Estimate the jump with "
            f"ks.rd('y ~ {predictor} + covariates', data, cutoff=...). For a curve on each side, "
            "make the term a factor of the smooth, with factor_bandwidth=0."
        )


def check_one_jump(terms: Terms) -> None:
    """Refuse an interaction with a running variable, which would still give one pooled effect."""
    (running,) = terms.smooth
    for product in terms.linear:
        if product[1:] and any({*running.variables} <= {*term.variables} for term in product):
            raise ValueError(
                f"ks.rd estimates one jump, so {':'.join(term.code for term in product)} would not "
                "give an effect for each group. Fit each group with subset=, or for one pooled "
                "effect add the covariate with +."
            )


def warn_of_totals(columns: dict[str, Column], rows: RowsInUse) -> None:
    """Warn if the last row is in use, and in some column is the sum of the others."""
    if rows.total >= 4 and (rows.kept is None or rows.kept[-1]):
        names = [name for name, c in columns.items() if is_number(c) and ends_in_total(c)]
        name_totals(names, rows.labels, rows.total - 1)


def name_totals(names: list[str], labels: Any, position: int) -> None:
    """Warn that the last row holds the totals of the columns `names`, if there are any."""
    if names:
        warn(
            f"The last row ({row_name(labels, position)}) holds the sum of the others "
            f"in {', '.join(map(repr, names))}. If it is a row of totals, remove it.",
            KernstatWarning,
        )


def ends_in_total(column: Column, total: float | None = None) -> bool:
    """Return whether the last number is the sum of the others, and lies beyond them.

    With the `total` of a whole column, `column` may be a sample that includes its extremes.
    """
    last = as_floats(column[-1:], "")[0]
    # The nearest rows rule out most columns, sorted ones included.
    for rows in (slice(-_SAMPLE, -1), slice(-1)):
        others = as_floats(column[rows], "")
        largest = np.fmax.reduce(np.abs(others), initial=0)
        if not abs(last) > 1.01 * largest:
            return False
    # Each of 1, 2, 4, 8, ... is nearly the sum of those before it, as 3 is after 0, 1, 2.
    if np.count_nonzero(np.abs(others) > 0) < 3 or last == 2 * others[-1] == 4 * others[-2]:
        return False
    return math.isclose(np.nansum(others) if total is None else total - last, last, rel_tol=1e-3)


def check_outside_factors(points: Points, factors: Sequence[Factor], names: Sequence[str]) -> None:
    """Refuse a linear column that is constant within each level of a factor of the smooth."""
    for factor, codes in zip(factors, points.codes.T, strict=True):
        typical = np.empty(len(factor.levels))
        for column, name in zip(points.columns.each(), names, strict=True):
            typical[codes] = column
            if (typical[codes] == column).all():
                raise _contained(name, [factor.name])


def check_independent(design: Columns, names: Sequence[str], n_smooth: int) -> None:
    """Refuse a column that is a linear function of earlier ones; the smooth's come first."""
    nrows, ncolumns = design.shape
    if nrows <= ncolumns:
        raise ValueError(
            f"{ncolumns} predictor columns need at least {ncolumns + 1} rows, but there are "
            f"{nrows}. Use fewer predictors or more data."
        )
    # Columns that are independent in some of the rows are independent.
    if nrows > 2 * _SAMPLE and _dependence(design[:: nrows // _SAMPLE]) is None:
        return
    found = _dependence(design)
    if found is None:
        return
    column, sources = found
    check_varies(design.column(column), names[column])
    others = list(dict.fromkeys(names[i] for i in sources))
    if column >= n_smooth > max(sources):
        raise _contained(names[column], others)
    raise ValueError(
        f"{names[column]!r} is identical to or collinear with {', '.join(map(repr, others))} "
        f"in all {nrows} rows, so their effects cannot be told apart. Remove one of them."
    )


def _contained(name: str, sources: Sequence[str]) -> ValueError:
    return ValueError(
        f"The smooth of {', '.join(sources)} already contains the linear term {name!r}, so its "
        "coefficient is not identified. Remove it from the linear part."
    )


@serial_blas()
def _dependence(design: Columns) -> tuple[int, list[int]] | None:
    """Return the first column that earlier ones and a constant explain, and those columns."""
    from scipy.linalg.lapack import dpotrf

    design = design.centred()
    gram, means = design.gram(), design.mean()
    spread = gram - len(design) * np.outer(means, means)
    if (constant := np.diag(spread) <= 1e-14 * np.diag(gram)).any():
        return int(constant.argmax()), []
    norms = np.sqrt(np.diag(spread))
    correlation = spread / norms / norms[:, None]
    # Each pivot is what the columns before it leave unexplained. LAPACK stops at one under 0.
    root, failed = dpotrf(correlation)
    pivots = np.r_[np.diag(root)[: failed - 1 if failed else None] ** 2, 0]
    if (j := int((pivots < _UNEXPLAINED).argmax())) == len(correlation):
        return None
    slopes = np.linalg.solve(correlation[:j, :j], correlation[:j, j])
    return j, np.flatnonzero(np.abs(slopes) > 1e-6).tolist()
