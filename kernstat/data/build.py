"""Make a dataset from arrays or from a formula."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.validation import choice
from kernstat.data.checks import check_no_step, check_one_jump, warn_of_totals
from kernstat.data.clock import possible_times
from kernstat.data.dataset import Dataset
from kernstat.data.formula.expressions import resolve, smooth_options
from kernstat.data.formula.syntax import Syntax, parse, quoting_hint
from kernstat.data.formula.terms import Context, Terms, array_terms, make_terms, share_name
from kernstat.data.inputs import Inputs, gather
from kernstat.data.partitioned.frame import Header
from kernstat.data.partitioned.source import Source
from kernstat.data.rows import read_options, select, snapshot, with_trials
from kernstat.data.values.columns import Column, Table, as_array, column_keys, cut, library
from kernstat.data.values.text import warn_of_twins
from kernstat.data.variables import Factor, as_floats
from kernstat.exceptions import KernstatWarning, warn

_TWO = "Successes and failures need family='binomial'."


def from_arrays(
    endog: Any,
    exog: Any,
    *,
    linear: Any = None,
    absorb: Any = None,
    groups: Any = None,
    exog_re: Any = None,
    additive: bool = False,
    running: bool = False,
    binomial: bool = False,
    missing: str = "drop",
    subset: Any = None,
    **per_row: Any,
) -> Dataset:
    """Make a dataset from arrays, Series or frames.

    Parameters
    ----------
    endog : array_like or None
        The response; None for a density.
    exog : array_like, DataFrame, dict or table
        The predictors of the smooth. Category, bool and text columns are factors.
    linear : array_like, DataFrame, dict or table, optional
        The linear terms, without an intercept. Factors are treatment coded.
    absorb : array_like, DataFrame, dict or table, optional
        The absorbed factors.
    groups, exog_re : array_like, DataFrame, dict or table, optional
        The factors with a random intercept, and the columns in which they have random slopes.
    additive : bool
        Whether each predictor has a smooth of its own.
    running : bool
        Whether the predictor is the running variable of a discontinuity.
    binomial : bool
        Whether the response may be two columns, of successes and failures.
    missing : {"drop", "raise"}
        What to do with rows that have a missing value.
    subset : array_like, optional
        The rows to use: a mask, or labels (positions, where there is no index).
    **per_row : array_like, optional
        Any of weights, freq_weights, sampling_weights, offset, exposure, treatment, status, entry
        and strata.

    Returns
    -------
    Dataset
    """
    table = Table()
    response = {} if endog is None else _read_columns(endog, "endog", "y", table)
    counts = response if binomial and len(response) == 2 else {}
    if counts:
        hits, misses = (pd.Series(as_floats(column, name)) for name, column in counts.items())
        response = {share_name([*counts]): (hits / (hits + misses)).to_numpy()}
    if len(response) > 1:
        raise ValueError(f"endog has {len(response)} columns; fit one response at a time. {_TWO}")
    smooth = _read_columns(exog, "exog", "x", table)
    extra = {} if linear is None else _read_columns(linear, "linear", "z", table)
    for name in extra.keys() & smooth.keys():
        raise ValueError(
            f"{name!r} is in both exog and linear, but the smooth already contains it. Remove "
            "it from linear, or rename it if it is another variable."
        )
    unnamed = isinstance(exog, np.ndarray | list | tuple) and column_keys(exog) is None
    effects = {} if absorb is None else _read_columns(absorb, "absorb", "g", table)
    for name in effects.keys() & (smooth | extra).keys():
        raise ValueError(f"{name!r} is both absorbed and a predictor. Remove or rename one.")
    names = {"response": next(iter(response), None), "positional": unnamed, "additive": additive}
    if groups is None and exog_re is not None:
        raise ValueError("exog_re needs groups, whose levels have the random slopes.")
    subjects = {} if groups is None else _read_columns(groups, "groups", "group", table)
    slopes = {} if exog_re is None else _read_columns(exog_re, "exog_re", "slope", table)
    roles = {"smooth": smooth, "linear": extra, "absorbed": effects}
    roles |= {"groups": subjects, "slopes": slopes}
    terms = array_terms(names | {role: [*each] for role, each in roles.items()})
    columns = {terms.response.variables[0]: response[terms.response.name]} if terms.response else {}
    for name, column in (pair for each in roles.values() for pair in each.items()):
        first = columns.setdefault(name, column)
        if first is not column and not pd.Series(first).equals(pd.Series(column)):
            raise ValueError(f"Two different columns are named {name!r}. Rename one.")
    options = read_options(table, **per_row)
    if counts:
        rows = select(table, subset, {})
        options = with_trials(options, {k: rows.within(v) for k, v in counts.items()}, rows)
    if table.index is None and isinstance(exog, pd.Index):
        table.index = exog
    inputs = _gather(terms, columns, options, table, missing, subset)
    # Additive models of arrays also serve pipelines, to whose predictions a step does no harm.
    return _checked(Dataset.learn(inputs), allow_steps=running or additive)


def from_formula(
    formula: str,
    data: Any,
    *,
    env: Any,
    syntax: Syntax = "joint",
    response_optional: bool = False,
    binomial: bool = False,
    missing: str = "drop",
    subset: Any = None,
    **per_row: Any,
) -> Dataset:
    """Make a dataset from a formula.

    Parameters
    ----------
    formula : str
        A patsy formula.
    data : DataFrame, dict or table
        The columns, or their `Source`. A DataFrame's index can be used by its name, or as `index`.
    env : patsy.EvalEnvironment
        Where the formula's other names are found; see `capture`.
    syntax : {"joint", "additive", "running"}
        Whether its terms form one joint smooth; are lo() terms beside linear and absorbed ones; or
        are a running variable and then linear terms.
    response_optional : bool
        Whether the left side may be empty.
    binomial, missing, subset, **per_row
        As in `from_arrays`, or the name of a column in place of its values.

    Returns
    -------
    Dataset
    """
    if not isinstance(formula, str):
        raise TypeError(
            f"formula must be text such as 'y ~ x', not a {type(formula).__name__}. For arrays, "
            "use the model's class, as in ks.LocalPolynomial(y, x)."
        )
    data = data.to_frame() if isinstance(data, pd.Series) else data
    table = Header(data.frame) if isinstance(data, Source) else Table(data)
    try:
        parsed = parse(formula, syntax)
        columns, scope = resolve(parsed, table, env.namespace)
    except ValueError as error:
        raise ValueError(f"{error}{quoting_hint(formula, table.keys)}") from None
    if parsed.response is None and not response_optional:
        raise ValueError(f"The formula {formula!r} has no response; write it as in 'y ~ x'.")
    if parsed.counts and not binomial:
        raise ValueError(f"{formula!r} must have one response; put arithmetic inside I(). {_TWO}")
    terms, made = make_terms(formula, parsed, columns, scope), 0
    if syntax == "running":
        check_one_jump(terms)
    if isinstance(data, Source):
        table, made = data.sample(terms, per_row, subset, missing), data.n_made_missing
        columns = {name: table.read(name) for name in columns}
    options = read_options(table, **per_row)
    inputs = _gather(terms, columns, options, table, missing, subset)
    inputs.source = snapshot(table)
    keywords = [curve.options for curve in parsed.curves]
    inputs.smooth_options = [smooth_options(each, columns, env.namespace) for each in keywords]
    named = {key: per_row.get(key) for key in ("offset", "exposure", "strata")}
    inputs.option_columns = {key: name for key, name in named.items() if isinstance(name, str)}
    inputs.uses_index = "index" in columns and "index" not in table.keys
    dataset = Dataset.learn(inputs, missing)
    if made := made + dataset.n_missing - inputs.rows.n_missing:
        warn(
            f"The formula {formula!r} makes NaN in {made} "
            "row(s) that had no missing value; they were dropped.",
            KernstatWarning,
        )
    return _checked(dataset, allow_steps=syntax == "running")


def _checked(data: Dataset, allow_steps: bool) -> Dataset:
    """Warn of levels that look alike, and refuse a linear term that is a jump in a smooth.

    A jump in time is an interrupted series, and is allowed.
    """
    linear = data.design.coding.variables.values() if data.design.coding else ()
    known = {v.name: v for v in (*data.factors, *linear, *(each.factor for each in data.grouped))}
    for factor in (v for v in known.values() if isinstance(v, Factor)):
        warn_of_twins(factor.levels, factor.name)
    inside = {variable for args, _ in data.smooths for variable in args}
    if data.linear_terms:
        inside -= {data.numeric[each.axis] for each in possible_times(data)}
    for name, columns in data.linear_terms.items():
        for variable, x in zip(data.numeric, data.points.x.T, strict=True):
            if len(columns) == 1 and variable in inside and not allow_steps:
                check_no_step(data.points.columns.column(columns[0]), name, x, variable.name)
    return data


def _gather(
    terms: Terms,
    columns: dict[str, Column],
    options: dict[str, Column],
    table: Table,
    missing: str,
    subset: Any,
) -> Inputs:
    """Return the usable rows, of which there must be some."""
    choice("value of missing", missing, ("drop", "raise"))
    inputs = gather(terms, columns, options, table, missing, subset)
    inputs.rows.require()
    warn_of_totals(columns | options, inputs.rows)
    if terms.computed() and (inputs.rows.n_missing or inputs.rows.n_zero_weight):
        # As in statsmodels, the subset is taken before the terms are evaluated.
        given = select(table, subset, {})
        chosen = {name: cut(column, given.kept) for name, column in columns.items()}
        inputs.context = Context.of(terms.computed(), chosen, given.within(inputs.rows.mask()))
    if inputs.sampled:
        own = inputs.per_row
        own["weights"] = own["weights"] / np.average(own["weights"], weights=own["repeats"])
    return inputs


def _read_columns(values: Any, role: str, stem: str, table: Table) -> dict[str, Column]:
    """Return the columns of one argument by name; `stem` names those that have none."""
    if type(values) is np.ndarray and values.ndim == 1 and not values.dtype.names:
        return {stem: table.adopt(values, stem)}
    named = named_columns(values, role, stem)
    return {name: table.adopt(column, name) for name, column in named.items()}


def named_columns(values: Any, role: str, stem: str) -> dict[str, Any]:
    """Return the columns of an array, Series or table by name; `stem` names the unnamed."""
    if values is None or isinstance(values, str):
        raise TypeError(
            f"{role} must hold values, not {values!r}. For a formula, use from_formula."
        )
    keys = column_keys(values)
    if keys == [] or getattr(values, "shape", ())[1:] == (0,):
        raise ValueError(f"{role} has no columns; give at least one.")
    if keys:
        source = Table(values)
        return {name: source.lookup(name) for name in source.keys}
    if library(values) in ("pandas", "polars", "pyarrow"):
        name = getattr(values, "name", None)
        return {stem if name in (None, "") else str(name): values}
    array = as_array(values, role)
    if array.ndim != 2 or array.shape[1] <= 1:
        return {stem: array}
    if array.shape[1] > len(array) > 0:
        raise ValueError(
            f"{role} has shape {array.shape}: {len(array)} row(s), but more than its columns "
            "are needed. If each row is a variable, transpose it."
        )
    return {f"{stem}{i}": column for i, column in enumerate(array.T, start=1)}
