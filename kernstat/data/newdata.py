"""Turn the rows at which a prediction is wanted into points."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.data.design import Design
from kernstat.data.factor import Factor
from kernstat.data.formula.context import Context
from kernstat.data.formula.terms import Term, required, variables
from kernstat.data.numeric import as_floats, conform_times
from kernstat.data.rows import RowsInUse, complete_rows, read_options, select, total_offset
from kernstat.data.values.columns import (
    Column,
    Table,
    as_array,
    as_column,
    column_keys,
    is_number,
    is_time,
    take,
)


@dataclass(frozen=True, eq=False)
class NewData:
    """New rows of predictors.

    Attributes
    ----------
    points : Points
        The complete rows.
    valid : ndarray
        Which of the rows given these are, as a mask.
    index : Index or None
        The labels of all the rows given.
    offset : ndarray or None
        offset + log(exposure) in the complete rows.
    """

    points: Points
    valid: Array
    index: pd.Index | None
    offset: Array | None


class Reader:
    """Reads one set of new rows as a design read its own.

    Parameters
    ----------
    design : Design
        The model's predictors.
    raw : dict
        The columns that they were computed from.
    exog : object
        The new rows.
    uses_index : bool
        Whether the name `index` meant the row labels in the fit.
    known : dict, optional
        The values of some terms in the new rows, which are then not evaluated.
    """

    def __init__(
        self,
        design: Design,
        raw: dict[str, Column],
        exog: Any,
        uses_index: bool,
        known: dict[Term, Column] | None = None,
    ) -> None:
        self.known = known or {}
        self.design, self.raw, self.uses_index = design, raw, uses_index
        wanted = design.terms.predictors()
        self.table = _as_table(exog, wanted, design.terms.positional)
        self.numbered = design.terms.formula is not None and column_keys(exog) is not None
        self.labels = exog if isinstance(exog, pd.Index) else None
        self.coded = self._coded_columns()
        if self.coded:
            wanted = [*design.terms.smooth, *self.coded, *design.absorbed]
        self.terms = {term: self._source(term) for term in wanted}

    def read(self, options: dict[str, Any], option_columns: dict[str, str]) -> NewData:
        """Return the points, with an offset from `options` or else from `option_columns`."""
        columns = {name: self.table.read(name) for name in variables(self.terms.values())}
        floats = self._options(options, option_columns)
        rows = select(self.table, None, {})
        needed = [*required(self.terms.values(), columns), *floats.items()]
        rows = rows.only(complete_rows(needed, rows, "keep"))
        values, rows = self._evaluate(columns, rows)
        index = self.labels if rows.labels is None else rows.labels
        if index is None and self.numbered:
            index = pd.RangeIndex(rows.total)
        points = self._points(values) if len(rows) else self.design.points[:0]
        return NewData(points, rows.mask(), index, total_offset(floats, rows))

    def response(self) -> Array:
        """Return the response in each row, or NaN."""
        term = self.design.terms.response
        assert term is not None
        self.terms = {term: self._source(term)}
        columns = {name: self.table.read(name) for name in variables(self.terms.values())}
        rows = select(self.table, None, {})
        values, rows = self._evaluate(
            columns, rows.only(complete_rows(required(self.terms.values(), columns), rows, "keep"))
        )
        found, kept = np.full(rows.total, np.nan), rows.mask()
        found[slice(None) if kept is None else kept] = as_floats(values[term], term.name)
        return found

    def _has(self, name: str) -> bool:
        return name in self.table.keys or (
            name in self.table and (name != "index" or self.uses_index)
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

    def _options(self, given: dict[str, Any], columns: dict[str, str]) -> dict[str, Array]:
        options: dict[str, Any] = {key: name for key, name in columns.items() if self._has(name)}
        for option, value in given.items():
            if value is not None:
                scalar = not isinstance(value, str) and np.ndim(value) == 0
                options[option] = np.full(self.table.nrows or 0, value) if scalar else value
        return read_options(self.table, **options)

    def _evaluate(
        self, columns: dict[str, Column], rows: RowsInUse
    ) -> tuple[dict[Term, Column], RowsInUse]:
        if not len(rows):
            return {term: np.empty(0) for term in self.terms}, rows
        terms = {term: source for term, source in self.terms.items() if term not in self.known}
        computed = [term for term, source in terms.items() if source.computed]
        given = columns
        context = Context.of(computed, lambda v: _like(given[v], self.raw[v], v), rows.kept)
        columns = {name: take(column, rows.kept) for name, column in given.items()}
        typed = {name: _like(columns[name], self.raw[name], name) for name in variables(computed)}
        values = {
            term: source.evaluate(context.columns).column[context.kept]
            if context and term.code in context.codes
            else source.evaluate(typed if source.computed else columns).column
            for term, source in terms.items()
        }
        values |= {term: rows.within(column) for term, column in self.known.items()}
        complete = complete_rows([(t.name, values[t]) for t in computed], rows, "keep", cut=True)
        if computed:
            values = {term: take(column, complete) for term, column in values.items()}
        return values, rows.only(complete)

    def _points(self, values: dict[Term, Column]) -> Points:
        coding = self.design.coding
        if not (coding and self.coded):
            return self.design.encode(values)
        columns = [coding.variable(term.name).encode(values[term]) for term in self.coded]
        return self.design.encode(values, np.column_stack(columns))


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


def _as_table(exog: Any, terms: list[Term], positional: bool) -> Table:
    """Return new rows as a table, naming their columns where they have no names."""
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
