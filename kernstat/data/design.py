"""What a model's terms learn from its rows, and how they turn any rows into points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.columns import Block, Columns
from kernstat.data import checks
from kernstat.data.formula.expressions import Value, expression, resolve
from kernstat.data.formula.syntax import Formula, parse_linear, quoting_hint
from kernstat.data.formula.terms import Term, Terms, make_terms, parts, variables
from kernstat.data.inputs import Inputs
from kernstat.data.rows import complete_rows, complete_terms
from kernstat.data.values.columns import Column, Table, is_time, missing_rows
from kernstat.data.variables import Factor, Numeric, contrast_names


class Coding:
    """The columns of terms that are already evaluated; `shapes` has that of each in one row.

    A formula has patsy's coding, order and names. The smooth's predictors have no columns here, but
    decide how interactions are coded: beside a smooth of x, x:C(g) has no slope for the first
    level. Arrays keep their order, and their factors are treatment coded.

    Attributes
    ----------
    variables : dict
        The variable of each term.
    names : list of str
        The names of the design's columns, which has no intercept.
    columns : dict
        The column numbers of each product, by name.
    """

    def __init__(
        self,
        terms: Terms,
        variables: dict[Term, Any],
        contrasts: dict[Term, Any],
        shapes: Any,
        intercept: bool = True,
    ) -> None:
        import patsy.builtins

        self.variables, products = variables, terms.linear
        shared = [(term,) for term in terms.smooth if term in variables and (term,) not in products]
        described = {
            product: patsy.Term([patsy.LookupFactor(term.code) for term in product])
            for product in [()] * intercept + [*shared, *products]
        }
        sample = {
            term.code: patsy.builtins.C(variable.decode([0]), contrasts.get(term))
            if isinstance(variable, Factor)
            else np.zeros((1, *shapes[term.code]))
            for term, variable in variables.items()
        }
        info = _design_info(list(described.values()), sample)
        wanted = [described[product] for product in products]
        by_name = {term.name: variable for term, variable in variables.items()}
        self.names: list[str] = []
        self.columns: dict[str, list[int]] = {}
        self._products: list[Any] = []
        for term in [t for t in info.terms if t in wanted] if terms.formula else wanted:
            names, start = info.column_names[info.term_slices[term]], len(self.names)
            if not terms.formula and isinstance(own := by_name[term.name()], Factor):
                names = contrast_names(own.name, own.levels[1:])
            self.columns[term.name()] = list(range(start, start + len(names)))
            self.names += names
            self._products += info.term_codings[term]

    def variable(self, name: str) -> Numeric:
        """Return the variable of a column: its term's if it is one, such as a date."""
        for term, variable in self.variables.items():
            if term.code == name and isinstance(variable, Numeric):
                return variable
        return Numeric(name)

    def matrix(self, values: dict[Term, Column]) -> Columns:
        """Return the design, from the value of each term."""
        start, found = 0, []
        by_code = {
            term.code: values[term] if values[term].ndim == 2 else variable.encode(values[term])
            for term, variable in self.variables.items()
        }
        for product in self._products:
            blocks, stride = [Block(np.array([start]), None, None)], 1
            # patsy's columns run fastest through the first part of a product.
            for part in product.factors:
                own = _coded(by_code[part.name()], product.contrast_matrices.get(part))
                blocks = [_times(one, other, stride) for other in own for one in blocks]
                stride *= sum(len(each.places) for each in own)
            start += product.num_columns
            found += blocks
        return Columns(tuple(found), len(next(iter(by_code.values()))))


def _coded(values: Array, contrast: Any) -> Sequence[Block]:
    """Return the columns of some numbers, or of a factor's codes under a contrast."""
    if contrast is None:
        return Columns.of(np.asfortranarray(values if values.ndim > 1 else values[:, None])).blocks
    table = contrast.matrix
    if (table * (1 - table)).any() or table.sum(axis=1).max() > 1:
        return _coded(table[values], None)
    places = np.arange(table.shape[1])
    return [Block(places, (table @ (places + 1)).astype(np.intp).take(values), None)]


def _times(one: Block, other: Block, stride: int) -> Block:
    """Return the products of the columns of two blocks, with the second's `stride` apart."""
    codes, values = other.codes, other.values
    if one.codes is not None:
        codes = one.codes
        if other.codes is not None:
            codes = (codes + len(one.places) * (other.codes - 1)) * (codes * other.codes > 0)
    if one.values is not None:
        values = one.values if values is None else one.values * values
    return Block(np.add.outer(stride * other.places, one.places).ravel(), codes, values)


def _design_info(terms: list[Any], sample: dict[str, Any]) -> Any:
    import patsy

    try:
        return patsy.design_matrix_builders([terms], lambda: [sample], patsy.EvalEnvironment([]))[0]
    except (patsy.PatsyError, TypeError, ValueError) as error:
        names = " + ".join(term.name() for term in terms if term.factors)
        raise ValueError(f"Cannot code {names}; check its contrasts: {error}.") from None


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


def learn_variable(term: Term, value: Value) -> Numeric | Factor:
    """Return the variable that a term's value defines."""
    name = term.name
    return Factor.learn(name, value) if value.is_factor else Numeric.learn(name, value.column)


def learn_coding(terms: Terms, values: dict[Term, Value], intercept: bool = True) -> Coding:
    """Return the coding of the linear terms; without an `intercept`, a factor keeps every level."""
    known = {term: learn_variable(term, values[term]) for term in parts(terms.linear)}
    for term, variable in known.items():
        if isinstance(variable, Factor):
            checks.check_levels(variable, len(values[term].column))
            variable.reference(values[term].contrast)
    shapes = {term.code: values[term].column.shape[1:] for term in known}
    return Coding(terms, known, {term: values[term].contrast for term in known}, shapes, intercept)


def one_column(term: Term, value: Value) -> Column:
    """Return the value of a term that may not be a basis of several columns."""
    if value.column.ndim > 1:
        raise ValueError(
            f"{term.name} has {value.column.shape[1]} columns, but only a linear term can have "
            "more than one. Use the variable itself: the smooth finds its own shape."
        )
    return value.column


class Grouped(NamedTuple):
    """All that the levels of one factor have of their own.

    Attributes
    ----------
    factor, column, is_random
        The factor, and its column among the points' absorbed or random ones.
    names : list of str
        Its coefficients: any "Intercept", and then the slopes.
    slopes : list of int
        The columns of those among the points' `slopes`.
    parts : list of int
        For each coefficient, a number that it shares with those that it may be correlated with.
    """

    factor: Factor
    column: int
    is_random: bool
    names: list[str]
    slopes: list[int]
    parts: list[int]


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
    random : dict
        The variable of each factor with random effects.
    slopes : dict
        The coding of the slopes of each of the terms' groupings that has any, by its number.
    numeric, factors : dict
        The two kinds in `smooth`, in the order of the columns of points.
    """

    terms: Terms
    smooth: dict[Term, Numeric | Factor]
    absorbed: dict[Term, Factor]
    coding: Coding | None
    random: dict[Term, Factor] = field(default_factory=dict)
    slopes: dict[int, Coding] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.numeric = {t: v for t, v in self.smooth.items() if isinstance(v, Numeric)}
        self.factors = {t: v for t, v in self.smooth.items() if isinstance(v, Factor)}

    @classmethod
    def learn(
        cls, terms: Terms, values: dict[Term, Value], raw: dict[str, Column]
    ) -> tuple[Design, Points]:
        """Return the design that the values of some terms define, and their points."""
        for term in [*terms.smooth, *terms.grouped(False), *terms.grouped(True)]:
            one_column(term, values[term])
        smooth = {term: learn_variable(term, values[term]) for term in terms.smooth}
        for term, variable in smooth.items():
            if isinstance(variable, Numeric):
                checks.check_varies(values[term].column, term.name)
            elif values[term].contrast is not None:
                smooth[term] = variable.with_reference(values[term].contrast)
        absorbed, random = (
            {t: Factor.learn(t.name, values[t]._replace(marked=True)) for t in terms.grouped(kind)}
            for kind in (False, True)
        )
        slopes = {
            j: learn_coding(
                replace(terms, smooth=[], linear=[*each.slopes]), values, each.intercept
            )
            for j, each in enumerate(terms.groupings)
            if each.slopes
        }
        for args, _ in terms.smooths():
            checks.check_outside_smooth(replace(terms, smooth=args), values, raw)
        coding = learn_coding(terms, values) if terms.linear else None
        design = cls(terms, smooth, absorbed, coding, random, slopes)
        points = design.encode({term: value.column for term, value in values.items()})
        if len(terms.smooth) > 1 or terms.linear:
            design._check_identified(points)
        return design, points

    def grouped(self) -> list[Grouped]:
        """Return the absorbed and random effects, with those of one factor together."""
        found: dict[tuple[Term, bool], Grouped] = {}
        start = 0
        with_intercept = {(g.factor[0], g.is_random) for g in self.terms.groupings if g.intercept}
        for j, ((term,), _, intercept, is_random) in enumerate(self.terms.groupings):
            known, names = self.random if is_random else self.absorbed, []
            empty = Grouped(known[term], list(known).index(term), is_random, [], [], [])
            own = found.setdefault((term, is_random), empty)
            if coding := self.slopes.get(j):
                names = coding.names
                has_factor = any(isinstance(v, Factor) for v in coding.variables.values())
                if has_factor and not intercept and (term, is_random) in with_intercept:
                    raise ValueError(
                        f"An effect for every level of a factor holds the intercept of {term.name} "
                        f"too. Write (1 + g | {term.name}), or (0 + g | {term.name}) alone."
                    )
            for name, column in [("Intercept", -1)] * intercept + [*zip(names, count(start))]:
                if name in own.names and is_random:
                    raise ValueError(
                        f"{term.name} has a random {name} twice. To leave a slope uncorrelated, "
                        f"write (1 + x || {term.name})."
                    )
                if name not in own.names:
                    place = len(own.names) * (column >= 0)
                    own.names.insert(place, name)
                    own.parts.insert(place, j)
                    own.slopes.extend([column] * (column >= 0))
            start += len(names)
        return list(found.values())

    def part(self, variables: Sequence[Numeric | Factor], points: Points) -> tuple[Design, Points]:
        """Return the design of some of the smooth's predictors alone, and their points."""
        known = {variable: term for term, variable in self.smooth.items()}
        smooth = {known[variable]: variable for variable in variables}
        terms = replace(self.terms, smooth=list(smooth), linear=[], curves=None, groupings=[])
        part = Design(terms, smooth, {}, None)
        x = points.x[:, [list(self.numeric).index(term) for term in part.numeric]]
        codes = points.codes[:, [list(self.factors).index(term) for term in part.factors]]
        return part, Points(x, codes, x[:, :0])

    def no_points(self) -> Points:
        """Return points of no rows."""
        linear = np.empty((0, len(self.coding.names) if self.coding else 0))
        return self.encode(dict.fromkeys(self.terms.predictors(), np.empty(0)), linear)

    def encode(self, values: dict[Term, Column], linear: Array | Columns | None = None) -> Points:
        """Return the points of some rows from their terms' values, and any `linear` design."""
        nrows = len(next(iter(values.values())))
        if linear is None:
            linear = self.coding.matrix(values) if self.coding else np.empty((nrows, 0))

        def stack(known: Mapping[Term, Numeric | Factor], dtype: type) -> Array:
            columns = [variable.encode(values[term]) for term, variable in known.items()]
            if len(columns) == 1:
                return columns[0][:, None]
            return np.column_stack(columns) if columns else np.empty((nrows, 0), dtype)

        levels = stack(self.absorbed, np.intp) if self.absorbed else None
        named = [factor.encode(values[term], True) for term, factor in self.random.items()]
        slopes = [np.asarray(coding.matrix(values)) for coding in self.slopes.values() if nrows]
        others = (np.column_stack(each) if each else None for each in (named, slopes))
        x, codes = stack(self.numeric, np.float64), stack(self.factors, np.intp)
        return Points(x, codes, linear, levels, *others)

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
    if complete_rows(results, rows, "keep") is not None:
        raise ValueError(f"The null model {formula!r} is undefined in some rows of the fit.")
    if not values:
        return np.empty((len(rows), 0))
    return np.asarray(learn_coding(terms, values).matrix({t: v.column for t, v in values.items()}))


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
        name: Numeric.learn(name, raw[name]).encode(raw[name])
        if is_time(raw[name]) and name not in owners
        else raw[name]
        for name in term.variables
    }
