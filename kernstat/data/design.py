"""What a model's terms learn from its rows, and how they turn any rows into points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.columns import Columns
from kernstat.data import checks
from kernstat.data.factor import Factor
from kernstat.data.formula.expressions import Value
from kernstat.data.formula.terms import Term, Terms, parts
from kernstat.data.inputs import Inputs
from kernstat.data.linear import Coding
from kernstat.data.numeric import Numeric
from kernstat.data.rows import complete_terms
from kernstat.data.values.columns import Column, missing_rows


def learn_values(inputs: Inputs, missing: str) -> tuple[dict[Term, Value], Array | None]:
    """Evaluate terms, and drop the rows in which one of them makes a missing value.

    Returns the values, and the mask of the rows of `inputs` that they are for (None for all).
    """
    terms, rows = inputs.terms.all(), inputs.rows
    values = {term: inputs.learn(term, None) for term in terms}
    complete = complete_terms(values, rows, missing)
    if complete is not None:
        rows.only(complete).require()
        for term in terms:
            values[term] = inputs.learn(term, complete)
            # Learning again can make more rows missing, as in np.log(center(x)).
            if missing_rows(values[term].column)[complete].any():
                values[term] = inputs.learn(term, None)
    return {term: value.take(complete) for term, value in values.items()}, complete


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
    contrasts = {term: values[term].contrast for term in variables}
    coding = Coding(terms, variables, contrasts, {t.code: e.shape[1:] for t, e in encoded.items()})
    return coding, coding.matrix(encoded)


def one_column(term: Term, value: Value) -> Column:
    """Return the value of a term that may not be a basis of several columns."""
    if value.column.ndim > 1:
        raise ValueError(
            f"{term.name} has {value.column.shape[1]} columns, but only a linear term can have "
            "more than one. Use the variable itself: the smooth finds its own shape."
        )
    return value.column


@dataclass(eq=False)
class Design:
    """The predictors of a model.

    Attributes
    ----------
    terms : Terms
        The model's terms.
    smooth : dict
        The variable of each predictor of the smooths.
    absorbed : dict
        That of each absorbed factor.
    coding : Coding or None
        The coding of the linear terms.
    numeric, factors : dict
        The two kinds in `smooth`, in the order of the columns of points.
    """

    terms: Terms
    smooth: dict[Term, Numeric | Factor]
    absorbed: dict[Term, Factor]
    coding: Coding | None

    def __post_init__(self) -> None:
        self.numeric = {t: v for t, v in self.smooth.items() if isinstance(v, Numeric)}
        self.factors = {t: v for t, v in self.smooth.items() if isinstance(v, Factor)}

    @classmethod
    def learn(
        cls, terms: Terms, values: dict[Term, Value], raw: dict[str, Column]
    ) -> tuple[Design, Points]:
        """Return the design that the values of some terms define, and their points."""
        smooth, absorbed, encoded, levels = {}, {}, {}, []
        for term in terms.smooth:
            smooth[term], encoded[term] = _learn_smooth(term, values[term])
        for term in terms.absorbed:
            one_column(term, values[term])
            absorbed[term], codes = Factor.learn(term.name, values[term]._replace(marked=True))
            levels.append(codes)
        coding = linear = None
        if terms.linear:
            for args, _ in terms.smooths():
                checks.check_outside_smooth(replace(terms, smooth=args), values, raw)
            coding, linear = learn_coding(terms, values)
        design = cls(terms, smooth, absorbed, coding)
        points = design._assemble(encoded, linear, levels)
        if len(terms.smooth) > 1 or terms.linear:
            design._check_identified(points)
        return design, points

    def part(self, variables: Sequence[Numeric | Factor], points: Points) -> tuple[Design, Points]:
        """Return the design of some of the smooth's predictors alone, and their points."""
        known = {variable: term for term, variable in self.smooth.items()}
        smooth = {known[variable]: variable for variable in variables}
        terms = replace(self.terms, smooth=list(smooth), linear=[], curves=None, absorbed=[])
        part = Design(terms, smooth, {}, None)
        x = points.x[:, [list(self.numeric).index(term) for term in part.numeric]]
        codes = points.codes[:, [list(self.factors).index(term) for term in part.factors]]
        return part, Points(x, codes, x[:, :0])

    def no_points(self) -> Points:
        """Return points of no rows."""
        empty = np.empty(0, np.intp)
        linear = np.empty((0, len(self.coding.names) if self.coding else 0))
        encoded = {t: empty if t in self.factors else np.empty(0) for t in self.smooth}
        return self._assemble(encoded, linear, [empty] * len(self.absorbed))

    def encode(self, values: dict[Term, Column], linear: Array | Columns | None = None) -> Points:
        """Return the points of other rows from their terms' values, and any `linear` design."""
        if self.coding and linear is None:
            linear = self.coding.matrix(_encode(self.coding.variables, values))
        levels = list(_encode(self.absorbed, values).values())
        return self._assemble(_encode(self.smooth, values), linear, levels)

    def _assemble(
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

    def _check_identified(self, rows: Points) -> None:
        """Refuse redundant terms. A `by` is not inside its smooth, and may be linear too."""
        own, points = self, rows
        inside = {term for args, _ in self.terms.smooths() for term in args}
        if len(inside) < len(self.smooth):
            own, points = self.part([v for t, v in self.smooth.items() if t in inside], rows)
        points, factors = replace(points, linear=rows.linear), list(own.factors.values())
        checks.check_distinct(factors, points.codes)
        design, names = Columns.of(points.x), [term.name for term in own.numeric]
        if len(names) > 1:
            checks.check_independent(design, names, len(names))
        if self.coding:
            design = design.beside(points.columns)
            checks.check_independent(design, names + self.coding.names, len(names))
            checks.check_outside_factors(points, factors, self.coding.names)


def _learn_smooth(term: Term, value: Value) -> tuple[Numeric | Factor, Array]:
    one_column(term, value)
    variable, encoded = learn_variable(term, value)
    if isinstance(variable, Numeric):
        checks.check_varies(encoded, term.name)
    elif value.contrast is not None:
        return variable.with_reference(value.contrast, encoded)
    return variable, encoded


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
