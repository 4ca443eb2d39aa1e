"""Turn the rows at which a prediction is wanted into points."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data.design import Design
from kernstat.data.formula.terms import Term, Terms, required, variables
from kernstat.data.inputs import Inputs
from kernstat.data.query import Query
from kernstat.data.rows import RowsInUse, complete_rows, read_options, select, total_offset
from kernstat.data.values.columns import (
    Column,
    Table,
    as_array,
    as_column,
    column_keys,
    cut,
    is_number,
    is_time,
    take,
)
from kernstat.data.variables import Factor, as_floats, conform_times


class Reader:
    """Reads the new rows `exog` as a design read the model's own `inputs`."""

    def __init__(self, design: Design, inputs: Inputs, exog: Any) -> None:
        self.design, self.inputs, self.exog = design, inputs, exog
        self.table = _as_table(exog, design.terms)

    def points(self, known: dict[Term, Column] | None = None, **offsets: Any) -> Query:
        """Return the points. Terms whose values are `known` are not evaluated."""
        design, coded = self.design, self._coded_columns()
        terms = design.terms
        wanted = [*replace(terms, linear=[]).required(), *coded] if coded else terms.required()
        known = {term: values for term, values in (known or {}).items() if term in wanted}
        values, rows, floats = self._read(wanted, known, offsets)
        values = {term: rows.within(self._subjects(term)) for term in design.random} | values
        if not len(rows):
            points = design.no_points()
        elif design.coding and coded:
            linear = [design.coding.variable(term.name).encode(values[term]) for term in coded]
            points = design.encode(values, np.column_stack(linear))
        else:
            points = design.encode(values)
        index = rows.labels
        if index is None and isinstance(self.exog, pd.Index):
            index = self.exog
        elif index is None and terms.formula is not None and column_keys(self.exog) is not None:
            index = pd.RangeIndex(rows.total)
        return Query(points, rows.mask(), index, total_offset(floats, rows))

    def response(self) -> Array:
        """Return the response in each row, or NaN."""
        term = self.design.terms.response
        assert term is not None
        values, rows, _ = self._read([term], {}, None)
        y = np.full(rows.total, np.nan)
        y[rows.mask()] = as_floats(values[term], term.name)
        return y

    def _subjects(self, term: Term) -> Column:
        """Return a factor with random effects in all the rows. What is not given is missing."""
        if absent := [name for name in term.variables if not self._has(name)]:
            if self._has(inner := term.variables[-1]):
                raise ValueError(f"{inner} lies within {absent[0]}, so the new data need both.")
            return np.full(self.table.nrows or 0, np.nan)
        return term.evaluate({v: take(self.table.read(v), None) for v in term.variables}).column

    def _has(self, name: str) -> bool:
        return name in self.table.keys or (
            name in self.table and (name != "index" or self.inputs.uses_index)
        )

    def _source(self, term: Term) -> Term:
        """Return the term, or one that reads its value from a column named after it."""
        absent = [name for name in term.variables if not self._has(name)]
        if not absent:
            return term
        for name in (term.name, term.code):
            if name in self.table.keys:
                return Term(term.name, (name,), term.code)
        raise ValueError(f"The new data lack {absent[0]!r}. {self.table.not_found(absent[0])}")

    def _coded_columns(self) -> list[Term]:
        """Return terms for the linear design's own columns, if only those were given."""
        coding = self.design.coding
        if not coding or all(map(self._has, variables(coding.variables))):
            return []
        if not all(name in self.table.keys for name in coding.names):
            return []
        return [Term(name, (name,), name) for name in coding.names]

    def _offsets(self, given: dict[str, Any]) -> dict[str, Array]:
        """Return the offset and exposure as given, or else from the columns that the fit named."""
        named = {k: name for k, name in self.inputs.option_columns.items() if k != "strata"}
        options: dict[str, Any] = {key: name for key, name in named.items() if self._has(name)}
        for option, value in given.items():
            if value is not None:
                scalar = not isinstance(value, str) and np.ndim(value) == 0
                options[option] = np.full(self.table.nrows or 0, value) if scalar else value
        return read_options(self.table, **options)

    def _read(
        self, wanted: list[Term], known: dict[Term, Column], offsets: dict[str, Any] | None
    ) -> tuple[dict[Term, Column], RowsInUse, dict[str, Array]]:
        """Return the values of some terms in the complete rows, those rows, and all offsets."""
        sources, raw = {term: self._source(term) for term in wanted}, self.inputs.raw
        given = {name: self.table.read(name) for name in variables(sources.values())}
        floats = {} if offsets is None else self._offsets(offsets)
        rows = select(self.table, None, {})
        needed = [*required(sources.values(), given), *floats.items()]
        rows = rows.only(complete_rows(needed, rows, "keep"))
        if not len(rows):
            return {term: np.empty(0) for term in wanted}, rows, floats

        def evaluate(term: Term, kept: Array | None) -> Column:
            typed = {v: _like(cut(given[v], kept), raw[v], v) for v in term.variables}
            return term.evaluate(typed).column

        values = {term: rows.within(column) for term, column in known.items()}
        for term, source in sources.items():
            if not source.computed:
                values[term] = take(given[source.variables[0]], rows.kept)
            elif term not in known:
                # As in the fit, x.shift(1) sees the incomplete rows, where x.astype(int) cannot.
                try:
                    values[term] = cut(evaluate(term, None), rows.kept)
                except (ValueError, TypeError):
                    values[term] = evaluate(term, rows.kept)
        computed = [(term.name, values[term]) for term in sources if sources[term].computed]
        complete = complete_rows(computed, rows, "keep")
        return {t: cut(v, complete) for t, v in values.items()}, rows.only(complete), floats


def _like(column: Column, model: Column, name: str) -> Column:
    """Return a new column in the type that expressions saw in the fit."""
    if is_time(model):
        column = conform_times(column, model, name)
        return column.to_period(model.freq) if isinstance(model, pd.arrays.PeriodArray) else column
    if isinstance(model, pd.Categorical):
        levels = Factor(name, tuple(model.categories.tolist()))
        return pd.Categorical.from_codes(levels.encode(column), dtype=model.dtype)
    if is_number(model) and isinstance(column, pd.Categorical):
        column = as_column(np.asarray(column), name)
    return as_floats(column, name) if is_number(model) and not is_number(column) else column


def _as_table(exog: Any, model: Terms) -> Table:
    """Return new rows as a table, naming their columns where they have no names."""
    terms, positional = (
        model.required() or model.predictors(),
        model.names and model.names["positional"],
    )
    names = variables(terms)
    if isinstance(exog, pd.Series) and exog.index.dtype.kind == "O" and {*names} <= {*exog.index}:
        exog = exog.to_dict()
    if isinstance(exog, list) and exog and isinstance(exog[0], Mapping):
        exog = pd.DataFrame(exog)
    keys = column_keys(exog)
    if keys is None:
        return Table(_name_columns(exog, names, terms))
    by_position = positional and isinstance(exog, pd.DataFrame) and not set(keys) & set(names)
    if by_position and len(keys) == len(names):
        return Table(exog.set_axis(names, axis=1))
    return Table(_broadcast(exog) if isinstance(exog, Mapping) else exog)


def _name_columns(exog: Any, names: list[str], terms: list[Term]) -> dict[str, Any]:
    if len(terms) == 1 and isinstance(exog, pd.Series) and exog.name == terms[0].name:
        return {exog.name: exog}
    if len(names) == 1:
        return {names[0]: exog}
    array = np.atleast_2d(as_array(exog, "exog"))
    if array.shape[1:] != (len(names),) or isinstance(exog, pd.Series):
        raise ValueError(
            f"The new data need the {len(names)} columns {', '.join(names)}, but have shape "
            f"{np.shape(exog)}. Give a DataFrame, a dict, or an array with these columns."
        )
    return dict(zip(names, array.T, strict=True))


def _broadcast(columns: Mapping[Any, Any]) -> dict[Any, Any]:
    """Repeat the scalars of a dict to the length of its other columns."""
    sized = {key: value for key, value in columns.items() if pd.api.types.is_list_like(value)}
    nrows = max((len(value) for value in sized.values() if hasattr(value, "__len__")), default=1)
    return {
        key: value if key in sized else np.repeat(as_array(value, key), nrows)
        for key, value in columns.items()
    }
