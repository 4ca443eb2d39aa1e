"""Null hypotheses as users write them: linear constraints on estimates, or a parametric model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.data.design import learn_coding
from kernstat.data.formula.expressions import Value, expression
from kernstat.data.formula.scope import resolve
from kernstat.data.formula.syntax import Formula, parse_linear, quoting_hint
from kernstat.data.formula.terms import Term, make_terms, variables
from kernstat.data.inputs import Inputs
from kernstat.data.numeric import Numeric
from kernstat.data.rows import complete_rows
from kernstat.data.values.columns import Column, Table, is_time


def read_constraints(given: Any, names: list[str]) -> tuple[Array, Array]:
    """Return R and q of the hypothesis R params = q, from text, a matrix or a pair."""
    import patsy

    if not names:
        raise ValueError("The model has no params to test. For a smooth term, use test_term.")
    try:
        found = patsy.DesignInfo(names).linear_constraint(given)
    except (patsy.PatsyError, ValueError, TypeError, AssertionError) as error:
        cause = getattr(error, "message", error)
        raise ValueError(
            f"Cannot read the hypothesis {given!r}: {cause}. Write it as in '{names[0]} = 0', or "
            f"give a matrix with a column for each of: {', '.join(names)}."
        ) from None
    if not np.isfinite(found.coefs).all() or not np.isfinite(found.constants).all():
        raise ValueError(f"The hypothesis {given!r} must have finite numbers.")
    return found.coefs, found.constants.ravel()


def null_design(formula: str, inputs: Inputs, complete: Array | None, env: Any) -> Array:
    """Return the columns of an OLS formula but the intercept, in the `complete` raw rows."""
    model = inputs.terms
    raw = {name: inputs.raw[name] for name in variables(model.predictors())}
    try:
        parsed = parse_linear(formula)
        _check_response(parsed.response, model.response)
        parsed = Formula(None, (), parsed.linear)
        namespace = model.scope if env is None else env.with_outer_namespace(model.scope).namespace
        columns, scope = resolve(parsed, Table(raw), namespace)
        for name in columns.keys() - raw.keys():
            raise ValueError(f"{name!r} is not a variable of the model.")
    except ValueError as error:
        hint = quoting_hint(formula, raw)
        raise ValueError(f"{error}{hint} The null model can use the model's predictors.") from None
    terms = make_terms(formula, parsed, raw, scope)
    own = {term.code for term in model.predictors()}

    def learn(term: Term) -> Value:
        if term.code in own:
            return inputs.learn(term, complete)
        if (given := inputs.context) and given.columns.keys() >= set(term.variables):
            return replace(given, columns=_in_days(term, given.columns)).learn(term, complete)
        return term.learn(_in_days(term, raw), complete)

    values = {term: learn(term).take(complete) for term in terms.all()}
    rows = inputs.rows.only(complete)
    results = [(term.name, value.column) for term, value in values.items()]
    if complete_rows(results, rows, "keep", cut=True) is not None:
        raise ValueError(f"The null model {formula!r} is undefined in some rows of the fit.")
    return np.asarray(learn_coding(terms, values)[1]) if values else np.empty((len(rows), 0))


def _check_response(code: str | None, response: Term | None) -> None:
    if code is None or response is None or code == response.code:
        return
    parsed = expression(code)
    if not (parsed.bare and parsed.names[0] == response.name):
        raise ValueError(f"The null model's response must be {response.code}, not {code}.")


def _in_days(term: Term, raw: dict[str, Column]) -> dict[str, Column]:
    """Return a term's columns with times as days, unless it reads them as in t.dt.month."""
    owners = expression(term.code).owners
    return {
        name: Numeric.learn(name, raw[name])[1]
        if is_time(raw[name]) and name not in owners
        else raw[name]
        for name in term.variables
    }
