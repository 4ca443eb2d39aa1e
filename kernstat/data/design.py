"""What a model's terms learn from its rows, and how they turn any rows into points."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.columns import Columns
from kernstat.data import checks
from kernstat.data.factor import Factor
from kernstat.data.formula.terms import Term, Terms, Value, parts
from kernstat.data.inputs import Inputs
from kernstat.data.linear import Coding, FormulaCoding
from kernstat.data.numeric import Numeric
from kernstat.data.rows import complete_rows
from kernstat.data.values.columns import Column, missing_rows


def learn_values(inputs: Inputs, missing: str) -> tuple[dict[Term, Value], Array | None]:
    """Evaluate terms, and drop the rows in which one of them makes a missing value.

    Returns the values, and the mask of the rows of `inputs` that they are for (None for all).
    """
    terms, rows = inputs.terms.all(), inputs.rows
    values = {term: inputs.learn(term, None) for term in terms}
    computed = [(term.name, values[term].column) for term in terms if term.computed]
    if not computed:
        return values, None
    complete = complete_rows(computed, rows, missing, cut=True)
    if complete is not None:
        rows.only(complete).require()
        for term in terms:
            values[term] = inputs.learn(term, complete)
            # Learning again can make more rows missing, as in np.log(center(x)).
            if missing_rows(values[term].column)[complete].any():
                values[term] = inputs.learn(term, None)
    return {
        term: value.take(complete) if term.computed or complete is not None else value
        for term, value in values.items()
    }, complete


def learn_variable(term: Term, value: Value) -> tuple[Numeric | Factor, Array]:
    """Return the variable that a term's value defines, and its floats or codes."""
    if value.is_factor:
        return Factor.learn(term.name, value)
    return Numeric.learn(term.name, value.column)


def learn_coding(terms: Terms, values: dict[Term, Value]) -> tuple[Coding, Columns]:
    """Return the coding of the linear terms, and their design."""
    variables, encoded = {}, {}
    for term in parts(terms.linear):
        variable, encoded[term] = learn_variable(term, values[term])
        variables[term] = variable
        if isinstance(variable, Factor):
            checks.check_levels(variable, len(encoded[term]))
            variable.reference(values[term].contrast)
    if terms.formula is None:
        coding = Coding(variables)
    else:
        coding = FormulaCoding(terms.linear, terms.smooth, variables, values, encoded)
    return coding, coding.matrix(encoded)


def one_column(term: Term, value: Value) -> Column:
    """Return the value of a term that may not be a basis of several columns."""
    if value.column.ndim > 1:
        raise ValueError(
            f"{term.name} has {value.column.shape[1]} columns, but only a linear term can have "
            "more than one. Use the variable itself: the smooth finds its own shape."
        )
    return value.column


class Design:
    """The predictors of a model.

    Attributes
    ----------
    terms : Terms
        The model's terms.
    numeric, factors : dict
        The variable of each term of the smooth, in the order of the columns of `points`.
    coding : Coding or None
        The coding of the linear terms.
    points : Points
        The rows that the design was learnt from.
    """

    def __init__(self, terms: Terms, values: dict[Term, Value], raw: dict[str, Column]) -> None:
        self.terms = terms
        self.numeric: dict[Term, Numeric] = {}
        self.factors: dict[Term, Factor] = {}
        self.coding: Coding | None = None
        encoded = {term: self._learn(term, values[term]) for term in terms.smooth}
        self.absorbed: dict[Term, Factor] = {}
        levels, linear = [], None
        for term in terms.absorbed:
            one_column(term, values[term])
            self.absorbed[term], codes = Factor.learn(term.name, values[term]._replace(marked=True))
            levels.append(codes)
        smooths = [terms.smooth] if terms.curves is None else [args for args, _ in terms.curves]
        if terms.linear:
            for smooth in smooths:
                checks.check_outside_smooth(replace(terms, smooth=smooth), values, raw)
            self.coding, linear = learn_coding(terms, values)
        self.points = self.assemble(encoded, linear, levels)
        if len(terms.smooth) > 1 or terms.linear:
            self._check_identified({term for smooth in smooths for term in smooth})

    def part(self, variables: Sequence[Numeric | Factor]) -> Design:
        """Return the design of some of the smooth's predictors alone."""
        part = copy.copy(self)
        known = {v: term for term, v in (self.numeric | self.factors).items()}
        part.numeric = {known[v]: v for v in variables if isinstance(v, Numeric)}
        part.factors = {known[v]: v for v in variables if isinstance(v, Factor)}
        part.terms = replace(
            self.terms, smooth=[known[v] for v in variables], linear=[], curves=None, absorbed=[]
        )
        part.coding, part.absorbed = None, {}
        x = self.points.x[:, [list(self.numeric).index(term) for term in part.numeric]]
        codes = self.points.codes[:, [list(self.factors).index(term) for term in part.factors]]
        part.points = Points(x, codes, x[:, :0])
        return part

    def _learn(self, term: Term, value: Value) -> Array:
        one_column(term, value)
        variable, encoded = learn_variable(term, value)
        if isinstance(variable, Numeric):
            checks.check_varies(encoded, term.name)
            self.numeric[term] = variable
        elif value.contrast is None:
            self.factors[term] = variable
        else:
            self.factors[term], encoded = variable.with_reference(value.contrast, encoded)
        return encoded

    def encode(self, values: dict[Term, Column], linear: Array | Columns | None = None) -> Points:
        """Return the points of other rows from their terms' values, and any `linear` design."""
        if self.coding and linear is None:
            linear = self.coding.matrix(_encode(self.coding.variables, values))
        levels = list(_encode(self.absorbed, values).values())
        return self.assemble(_encode({**self.numeric, **self.factors}, values), linear, levels)

    def assemble(
        self, encoded: dict[Term, Array], linear: Array | Columns | None, levels: list[Array]
    ) -> Points:
        """Return points from the smooths' floats or codes, and the linear and absorbed columns."""
        nrows = len(encoded[self.terms.smooth[0]] if linear is None else linear)
        return Points(
            _stack([encoded[term] for term in self.numeric], nrows, np.float64),
            _stack([encoded[term] for term in self.factors], nrows, np.intp),
            np.empty((nrows, 0)) if linear is None else linear,
            np.column_stack(levels) if levels else None,
        )

    def _check_identified(self, inside: set[Term]) -> None:
        """Refuse redundant terms. A `by` is not `inside` its smooth, and may be linear too."""
        own = self
        if len(inside) < len(self.terms.smooth):
            own = self.part([v for t, v in (self.numeric | self.factors).items() if t in inside])
        points, factors = replace(own.points, linear=self.points.linear), list(own.factors.values())
        checks.check_distinct(factors, points.codes)
        design, names = Columns.of(points.x), [term.name for term in own.numeric]
        if len(names) > 1:
            checks.check_independent(design, names, len(names))
        if self.coding:
            design = design.beside(points.columns)
            checks.check_independent(design, names + self.coding.names, len(names))
            checks.check_outside_factors(points, factors, self.coding.names)


def _encode(
    known: Mapping[Term, Numeric | Factor], values: dict[Term, Column]
) -> dict[Term, Array]:
    return {
        term: values[term] if values[term].ndim == 2 else variable.encode(values[term])
        for term, variable in known.items()
    }


def _stack(columns: list[Array], nrows: int, dtype: type) -> Array:
    if not columns:
        return np.empty((nrows, 0), dtype=dtype)
    return columns[0][:, None] if len(columns) == 1 else np.column_stack(columns)
