"""A dataset without its rows: what it takes to read new ones."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kernstat.data.dataset import Dataset
from kernstat.data.design import Design
from kernstat.data.factor import Factor
from kernstat.data.formula.expressions import expression
from kernstat.data.formula.terms import Term
from kernstat.data.inputs import Inputs
from kernstat.data.linear import Coding
from kernstat.data.numeric import Numeric
from kernstat.data.rows import RowsInUse
from kernstat.data.values.plain import pack, unpack


def outline(data: Dataset) -> dict[str, Any]:
    """Return the terms of a dataset and what they have learnt, as plain data."""
    inputs, design = data.inputs, data.design
    raw = {name: column[:0] for name, column in inputs.raw.items()}
    unused: Any = {"source": None, "context": None, "per_row": dict.fromkeys(inputs.per_row)}
    empty = replace(inputs, raw=raw, rows=RowsInUse(0, None), group_columns=set(), **unused)
    linear = design.coding.variables if design.coding else {}
    roles: dict[str, Any] = {"smooth": design.smooth, "linear": linear, "absorbed": design.absorbed}
    return {
        "inputs": empty.to_state(),
        "learnt": {term.code: _pack_state(term.state) for term in inputs.terms.computed()},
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
    for term in terms.computed():
        term.state = unpack(state["learnt"][term.code], {})
    smooth, linear, absorbed = (
        {by_code[code]: _unpack_variable(by_code[code], each) for code, each in state[role].items()}
        for role in ("smooth", "linear", "absorbed")
    )
    marked = (t for t in linear if t.computed and "C" in expression(t.code).calls.values())
    contrasts = {term: term.evaluate(inputs.raw).contrast for term in marked}
    coding = Coding(terms, linear, contrasts, state["widths"]) if linear else None
    design = Design(terms, smooth, absorbed, coding)
    response = terms.response.name if terms.response else None
    return Dataset(inputs, design, design.no_points(), response)


def _pack_state(state: dict[str, dict[str, Any]]) -> Any:
    def portable(value: Any) -> Any:
        return value.astype(float) if getattr(value, "dtype", None) == np.longdouble else value

    return pack(
        {slot: {k: portable(v) for k, v in own.items()} for slot, own in state.items()}, str
    )


def _pack_variable(variable: Numeric | Factor) -> dict[str, Any]:
    if isinstance(variable, Factor):
        return {"levels": pack(variable.decode(np.arange(0)), str)}
    return {"origin": int(variable.origin), "times": pack(variable._times, str)}


def _unpack_variable(term: Term, state: dict[str, Any]) -> Any:
    if "levels" in state:
        levels = unpack(state["levels"], {})
        return Factor(term.name, tuple(levels.categories.tolist()), bool(levels.ordered))
    return Numeric(term.name, state["origin"], unpack(state["times"], {}))
