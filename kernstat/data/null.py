"""The design of the parametric model that a specification test compares a fit with."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.data.design import learn_coding
from kernstat.data.formula.expressions import expression, make_terms
from kernstat.data.formula.scope import resolve
from kernstat.data.formula.syntax import Formula, parse_linear, quoting_hint
from kernstat.data.formula.terms import Term, Value, variables
from kernstat.data.inputs import Inputs
from kernstat.data.numeric import Numeric
from kernstat.data.rows import complete_rows
from kernstat.data.values.columns import Column, Table, is_time


def null_design(formula: str, inputs: Inputs, complete: Array | None, env: Any) -> list[Array]:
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

    values = {term: learn(term) for term in terms.all()}
    rows = inputs.rows.only(complete)
    kept = slice(None) if complete is None else complete
    results = [(term.name, value.column[kept]) for term, value in values.items()]
    if complete_rows(results, rows, "keep", cut=True) is not None:
        raise ValueError(f"The null model {formula!r} is undefined in some rows of the fit.")
    values = {term: value.take(complete) for term, value in values.items()}
    return [np.asarray(learn_coding(terms, values)[1])] if values else []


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
