"""A dataset without its rows: what it takes to read new ones."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kernstat.common.arrays import Points
from kernstat.data.dataset import Dataset
from kernstat.data.design import Design
from kernstat.data.factor import Factor
from kernstat.data.formula.expressions import expression
from kernstat.data.formula.terms import Term, Value
from kernstat.data.inputs import Inputs
from kernstat.data.linear import Coding, FormulaCoding
from kernstat.data.numeric import Numeric
from kernstat.data.rows import RowsInUse
from kernstat.data.values.plain import pack, unpack


def outline(data: Dataset) -> dict[str, Any]:
    """Return the terms of a dataset and what they have learnt, as plain data."""
    inputs, design = data._inputs, data._design
    empty = replace(
        inputs,
        raw={name: column[:0] for name, column in inputs.raw.items()},
        rows=RowsInUse(0, None),
        weights=None,
        offset=None,
        source=None,
        context=None,
        repeats=None,
        treatment=None,
        group_columns=set(),
    )
    linear = design.coding.variables if design.coding else {}
    roles: dict[str, Any] = {
        "smooth": design.numeric | design.factors,
        "linear": linear,
        "absorbed": design.absorbed,
    }
    return {
        "inputs": empty.to_state(),
        "learnt": {term.code: pack(term.learnt(), str) for term in inputs.terms.all()},
        "widths": {term.code: list(term.evaluate(inputs.raw).column.shape[1:]) for term in linear},
        **{
            role: {term.code: _pack_variable(variable) for term, variable in known.items()}
            for role, known in roles.items()
        },
    }


def from_outline(state: dict[str, Any]) -> Dataset:
    """Return a dataset of no rows, which can `encode` and `decode`."""
    inputs = Inputs.from_state(state["inputs"])
    terms = inputs.terms
    by_code = {term.code: term for term in terms.predictors()}
    for term in terms.all():
        if term.computed:
            term.recall(unpack(state["learnt"][term.code], {}))
    smooth, linear, absorbed = (
        {by_code[code]: _unpack_variable(by_code[code], each) for code, each in state[role].items()}
        for role in ("smooth", "linear", "absorbed")
    )
    design = object.__new__(Design)
    design.terms, design.absorbed = terms, absorbed
    design.numeric = {term: v for term, v in smooth.items() if isinstance(v, Numeric)}
    design.factors = {term: v for term, v in smooth.items() if isinstance(v, Factor)}
    design.coding = _coding(inputs, linear, state["widths"]) if linear else None
    design.points = Points(
        np.empty((0, len(design.numeric))),
        np.empty((0, len(design.factors)), np.intp),
        np.empty((0, len(design.coding.names) if design.coding else 0)),
        np.empty((0, len(absorbed)), np.intp) if absorbed else None,
    )
    return Dataset.of_no_rows(inputs, design)


def _coding(inputs: Inputs, variables: dict[Term, Any], widths: dict[str, list[int]]) -> Coding:
    terms = inputs.terms
    if terms.formula is None:
        return Coding(variables)
    # The coding needs only each factor's contrast, and a row of the right shape.
    values = {
        term: term.evaluate(inputs.raw)
        if "C" in expression(term.code).calls.values()
        else Value(np.empty(0))
        for term in variables
    }
    row = {
        term: np.zeros((1, *widths[term.code]), np.intp if isinstance(v, Factor) else float)
        for term, v in variables.items()
    }
    return FormulaCoding(terms.linear, terms.smooth, variables, values, row)


def _pack_variable(variable: Numeric | Factor) -> dict[str, Any]:
    if isinstance(variable, Factor):
        return {"levels": pack(variable.decode(np.arange(0)), str)}
    return {"origin": int(variable.origin), "times": pack(variable._times, str)}


def _unpack_variable(term: Term, state: dict[str, Any]) -> Any:
    if "levels" in state:
        levels = unpack(state["levels"], {})
        return Factor(term.name, tuple(levels.categories.tolist()), bool(levels.ordered))
    return Numeric(term.name, state["origin"], unpack(state["times"], {}))
