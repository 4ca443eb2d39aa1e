"""The validated data of one model, and its outline: what it takes to read new rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.common.validation import unknown
from kernstat.data.design import Coding, Design, Grouped, learn_values, null_design, one_column
from kernstat.data.formula.expressions import Value, expression
from kernstat.data.formula.terms import Term, variables
from kernstat.data.inputs import Inputs
from kernstat.data.newdata import Reader
from kernstat.data.query import Query
from kernstat.data.rows import RowsInUse, group_codes, other_column
from kernstat.data.values.columns import Column, cut
from kernstat.data.values.plain import pack, unpack
from kernstat.data.variables import Factor, Numeric, as_floats
from kernstat.storage.trust import rebuild_own


@dataclass(eq=False, repr=False)
class Dataset:
    """The rows that a model uses, as numbers, and the way back to the user's terms.

    Made by `from_arrays` and `from_formula`. It holds its own copies; treat it as immutable.

    Attributes
    ----------
    inputs, design : Inputs, Design
        What it was computed from, and how the terms turn any rows into points.
    y : ndarray or None
        The response.
    points : Points
        The predictors.
    weights : ndarray or None
        The weights, all positive.
    sampled : bool
        Whether they are sampling weights, which have a mean of 1, and not precisions.
    repeats : ndarray or None
        How many observations each row stands for.
    offset : ndarray or None
        offset + log(exposure).
    treatment : ndarray or None
        The treatment of a fuzzy discontinuity.
    status, entry, strata : ndarray, ndarray, Categorical or None
        Those of survival times.
    nobs : int
        The number of observations in `points`.
    n_total, n_missing, n_zero_weight : int
        That in the user's data, of which on Dask these are a sample, and the numbers of its rows
        that were dropped as missing and for a weight of 0.
    formula, response : str or None
        The formula, and the name of the response.
    names : tuple of str
        The predictors of the smooth, in the order given.
    numeric : tuple of Numeric
        The variable of each column of `points.x`.
    factors : tuple of Factor
        The variable of each column of `points.codes`.
    linear_names : tuple of str
        The name of each column of `points.linear`.
    linear_terms : dict
        The column numbers in `points.linear` of each linear term.
    absorbed : tuple of Factor
        The variable of each column of `points.absorbed`.
    grouped : list of Grouped
        What the levels of those, and of the factors with random effects, have of their own.
    smooths : list
        The variables of each smooth term, and its `by` or None.
    smooth_options : list of dict
        The keywords of each lo() term.
    index : Index or None
        The labels of the rows used, if pandas objects came in.
    """

    inputs: Inputs
    design: Design
    points: Points
    response: str | None
    y: Array | None = None
    weights: Array | None = None
    repeats: Array | None = None
    offset: Array | None = None
    treatment: Array | None = None
    status: Array | None = None
    entry: Array | None = None
    strata: Any = None
    n_total: int = 0
    n_missing: int = 0
    n_zero_weight: int = 0
    index: pd.Index | None = None
    # The mask of the rows of `inputs` in which no term is missing, and the computed terms there.
    _complete: Array | None = None
    _computed: dict[Term, Column] = field(default_factory=dict)

    def __post_init__(self) -> None:
        inputs, design = self.inputs, self.design
        self.nobs = len(self.points) if self.repeats is None else int(self.repeats.sum(dtype=float))
        self.n_total = self.n_total or self.nobs
        self.terms, self.formula = inputs.terms, inputs.terms.formula
        self.sampled, self.smooth_options = inputs.sampled, inputs.smooth_options
        self.names = tuple([term.name for term in design.terms.smooth])
        self.numeric = tuple(design.numeric.values())
        self.factors = tuple(design.factors.values())
        self.absorbed = tuple(design.absorbed.values())
        self.grouped = design.grouped()
        self.linear_names = tuple(design.coding.names) if design.coding else ()
        self.linear_terms = design.coding.columns if design.coding else {}
        self.smooths = [
            (tuple(design.smooth[term] for term in args), design.smooth[by] if by else None)
            for args, by in design.terms.smooths()
        ]

    @classmethod
    def learn(cls, inputs: Inputs, missing: str = "drop") -> Dataset:
        """Evaluate the terms of some inputs, and return the rows in which none is missing."""
        terms, response = inputs.terms, inputs.terms.response
        values, complete = learn_values(inputs, missing)
        rows = inputs.rows.only(complete)
        per_row = {name: cut(column, complete) for name, column in inputs.per_row.items()}
        if (repeats := per_row["repeats"]) is not None:
            per_row["repeats"] = np.rint(np.minimum(repeats, 1e15)).astype(int)
        y = _response(response, values[response]) if response else None
        return cls(
            inputs,
            *Design.learn(terms, values, inputs.raw),
            response=response.name if response else None,
            y=y,
            **per_row,
            n_missing=rows.n_missing,
            n_zero_weight=rows.n_zero_weight,
            index=None if rows.labels is None else rows.within(rows.labels),
            _complete=complete,
            _computed={term: values[term].column for term in terms.predictors() if term.computed},
        )

    @property
    def random(self) -> list[Grouped]:
        """The random effects."""
        return [each for each in self.grouped if each.is_random]

    def but(self, **changes: Any) -> Dataset:
        """Return a shallow copy with some fields changed."""
        return replace(self, **changes)

    def in_use(self, values: Array) -> Array:
        """Cut one value for each row that was given down to those in use."""
        return self.inputs.rows.only(self._complete).within(values)

    def part(self, variables: Sequence[Numeric | Factor]) -> Dataset:
        """Return the dataset of some of the smooth's predictors alone, to read and show them."""
        design, points = self.design.part(variables, self.points)
        return replace(self, design=design, points=points, offset=None)

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild_own, (Dataset.from_state, self.to_state())

    def find(self, name: str) -> Numeric | Factor:
        """Return the predictor of the smooth that a user means by `name`.

        It may be spelt as in the formula, with any spacing or quotes, or by the one column
        that it reads: "g" finds "C(g)".
        """
        known, typed = self.design.smooth, _squeeze(name)
        rules = (
            lambda term: term.name == name,
            lambda term: typed in (_squeeze(term.code), _squeeze(term.name)),
            lambda term: len(term.variables) == 1 and typed in _spellings(term, known[term]),
        )
        for rule in rules:
            matches = [term for term in known if rule(term)]
            if len(matches) == 1:
                return known[matches[0]]
        raise ValueError(unknown("predictor", name, self.names))

    def encode(self, exog: Any, *, offset: Any = None, exposure: Any = None) -> Query:
        """Return new rows as points.

        Parameters
        ----------
        exog : DataFrame, dict, table or array_like
            The raw variables, or columns named as the evaluated terms. Without names: the
            values of the one raw variable, or one column for each in the order of the formula.
        offset, exposure : str, float or array_like, optional
            By default, the columns of `exog` that the model's own were named after.

        Returns
        -------
        Query
        """
        return Reader(self.design, self.inputs, exog).points(offset=offset, exposure=exposure)

    def encode_own(self, changes: dict[str, Any], **offsets: Any) -> Query:
        """Return the rows in use with some columns changed. Other terms keep their values."""
        known = {t: v for t, v in self._computed.items() if changes.keys().isdisjoint(t.variables)}
        return Reader(self.design, self.inputs, self.columns() | changes).points(known, **offsets)

    def encode_response(self, rows: Any) -> Array:
        """Return the response of new rows, with NaN where it is missing."""
        return Reader(self.design, self.inputs, rows).response()

    def columns(self) -> dict[str, Any]:
        """Return the columns that the predictors read, as the user gave them, in the rows used."""
        raw, complete = self.inputs.raw, slice(None) if self._complete is None else self._complete
        return {name: raw[name][complete] for name in variables(self.terms.predictors())}

    def decode(self, points: Points) -> pd.DataFrame:
        """Return the smooth's predictors in the user's terms, and then the linear columns."""
        smooth = {v.name: v.decode(x) for v, x in zip(self.numeric, points.x.T, strict=True)}
        smooth |= {v.name: v.decode(c) for v, c in zip(self.factors, points.codes.T, strict=True)}
        columns = {name: smooth[name] for name in self.names}
        if self.design.coding and points.linear.shape[1]:
            coding = self.design.coding
            for name, column in zip(coding.names, np.asarray(points.linear).T, strict=True):
                columns[name] = coding.variable(name).decode(column)
        return pd.DataFrame(columns)

    def groups(self, values: Any, ordered: bool = False) -> Array:
        """Return a group code from 0 up for each row used.

        Parameters
        ----------
        values : str or array_like
            A column of the original data, or one value per original row or per row used.
        ordered : bool
            Whether the values are times, whose codes rise with them.
        """
        inputs, name = self.inputs, values if isinstance(values, str) else None
        if name in inputs.raw:
            values, name = cut(inputs.raw[values], self._complete), None
        codes, _ = group_codes(values, inputs.source, inputs.rows.only(self._complete), ordered)
        if name is not None:
            inputs.group_columns.add(name)
        return codes

    def column(self, values: Any, role: str) -> Column:
        """Return in the rows used a column of the original data, or values as for `groups`."""
        inputs = self.inputs
        if isinstance(values, str) and values in inputs.raw:
            return cut(inputs.raw[values], self._complete)
        return other_column(values, inputs.source, inputs.rows.only(self._complete), role)

    def null_design(self, formula: str, env: Any = None) -> Array:
        """Return the design of an OLS formula on the rows used, without the intercept.

        Parameters
        ----------
        formula : str
            The formula or its right side, in the model's variables. Dates count as their days.
        env : patsy.EvalEnvironment, optional
            Where to find the names that the model's own formula did not use.
        """
        return null_design(formula, self.inputs, self._complete, env)

    def to_state(self) -> dict[str, Any]:
        """Return the dataset as plain data, with the formula's functions under "functions"."""
        return self.inputs.to_state()

    @staticmethod
    def from_state(state: dict[str, Any]) -> Dataset:
        """Return the dataset that `to_state` stored."""
        return Dataset.learn(Inputs.from_state(state))


def _response(term: Term, value: Value) -> Array:
    if value.marked:
        raise TypeError(
            f"The response {term.name} must be numeric. For the share of one level, write "
            f"I({term.variables[0]} == level)."
        )
    return as_floats(one_column(term, value), term.name)


def _squeeze(name: object) -> str:
    return "".join(str(name).split()).replace("'", '"')


def _spellings(term: Term, variable: Numeric | Factor) -> list[str]:
    """Return the names of a term's one column that mean the term itself.

    A transformed number is left out: a slope in np.log(x) is not a slope in x.
    """
    column = _squeeze(term.variables[0])
    names = [column, f'Q("{column}")']
    if isinstance(variable, Factor):
        return names + [f"C({name})" for name in names]
    return [] if term.computed else names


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
        "learnt": {term.code: pack(term.state, str) for term in inputs.terms.computed()},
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


def _pack_variable(variable: Numeric | Factor) -> dict[str, Any]:
    if isinstance(variable, Factor):
        return {"levels": pack(variable.decode(np.arange(0)), str)}
    return {"origin": int(variable.origin), "times": pack(variable._times, str)}


def _unpack_variable(term: Term, state: dict[str, Any]) -> Any:
    if "levels" in state:
        levels = unpack(state["levels"], {})
        return Factor(term.name, tuple(levels.categories.tolist()), bool(levels.ordered))
    return Numeric(term.name, state["origin"], unpack(state["times"], {}))
