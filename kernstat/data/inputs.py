"""Everything that a dataset is computed from, and its stored form."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kernstat.common.arrays import Array
from kernstat.data.formula.expressions import Value, check_safe
from kernstat.data.formula.syntax import parse
from kernstat.data.formula.terms import (
    Context,
    Term,
    Terms,
    array_terms,
    make_terms,
    required,
    variables,
)
from kernstat.data.rows import (
    ROLES,
    RowsInUse,
    complete_rows,
    restored_labels,
    select,
    stored_labels,
    total_offset,
    with_trials,
)
from kernstat.data.values.columns import Column, Table, take
from kernstat.data.values.plain import pack, unpack
from kernstat.storage.trust import is_trusted


@dataclass(eq=False)
class Inputs:
    """A model's terms, and its own copy of the columns that they read.

    Attributes
    ----------
    terms : Terms
        The terms.
    raw : dict
        The columns that they read, in `rows`.
    rows : RowsInUse
        The rows that have the columns that the terms require. A term can still be missing there.
    per_row : dict
        The weights, frequency weights (`repeats`), offset and `ROLES` in `rows`, or None.
    source : object
        A snapshot of the user's data, for the groups of clustered errors.
    smooth_options : list of dict
        The keywords of each lo(). They are not stored: a model stores its own options.
    option_columns : dict
        The columns that the offset and the exposure came from, where they were named.
    uses_index : bool
        Whether the name `index` in the formula means the row labels.
    group_columns : set
        The columns that have been asked for as groups or times.
    sampled : bool
        Whether the weights are sampling weights.
    context : Context or None
        The rows as given, if some were dropped and a term depends on other rows.
    """

    terms: Terms
    raw: dict[str, Column]
    rows: RowsInUse
    per_row: dict[str, Any]
    source: Any = None
    smooth_options: list[dict[str, Any]] = field(default_factory=list)
    option_columns: dict[str, str] = field(default_factory=dict)
    uses_index: bool = False
    group_columns: set[str] = field(default_factory=set)
    sampled: bool = False
    context: Context | None = None

    def learn(self, term: Term, complete: Array | None) -> Value:
        """Return a term in `rows`, after stateful transforms have learnt from the `complete`."""
        if self.context and term.code in self.context.codes:
            return self.context.learn(term, complete)
        return term.learn(self.raw, complete)

    def to_state(self) -> dict[str, Any]:
        """Return the inputs as plain data, with any functions under "functions"."""
        functions: dict[str, Any] = {}
        rows, terms, context, used = self.rows, self.terms, self.context, sorted(self.group_columns)
        return {
            "formula": terms.formula,
            "syntax": terms.syntax,
            "names": terms.names,
            "scope": _pack_named(terms.scope, functions),
            "columns": _pack_named(self.raw, functions, "column "),
            "functions": functions,
            **vars(rows),
            # Labels are only shown, so an unusual kind is kept as its text.
            "labels": pack(rows.labels, str),
            **self.per_row,
            "strata": pack(self.per_row["strata"], str),
            "groups": None if self.source is None else stored_labels(self.source, used),
            "option_columns": dict(self.option_columns),
            "uses_index": self.uses_index,
            "group_columns": used,
            "sampled": self.sampled,
            "context": context and _pack_named(vars(context), functions),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Inputs:
        """Return the inputs that `to_state` stored."""

        def read_named(key: str) -> dict[str, Any]:
            return {name: unpack(value, state["functions"]) for name, value in state[key].items()}

        raw, formula = read_named("columns"), state["formula"]
        context = Context(**read_named("context")) if state.get("context") else None
        if context and not context.columns.keys() <= raw.keys():
            raise ValueError("The rows as given have columns that the rows in use lack.")
        if formula is None:
            terms = array_terms(state["names"])
        else:
            parsed, scope = parse(formula, state["syntax"]), read_named("scope")
            if not is_trusted():
                options = [code for curve in parsed.curves for _, code in curve.options]
                for code in [*parsed.codes(), *options]:
                    check_safe(code, raw, scope)
            terms = make_terms(formula, parsed, raw, scope)
        labels, lost = unpack(state["labels"], {}), (state["n_missing"], state["n_zero_weight"])
        return cls(
            terms,
            raw,
            RowsInUse(state["total"], labels, copy(state["kept"]), *lost),
            {key: copy(state.get(key)) for key in ("weights", "repeats", "offset", *ROLES)}
            | {"strata": unpack(state.get("strata"), {})},
            None if state["groups"] is None else restored_labels(state["groups"]),
            option_columns=dict(state["option_columns"]),
            uses_index=state["uses_index"],
            # Format 1 lacks these.
            group_columns=set(state.get("group_columns", ())),
            sampled=state.get("sampled", False),
            context=context,
        )


def gather(
    terms: Terms,
    columns: dict[str, Column],
    options: dict[str, Column],
    table: Table,
    missing: str,
    subset: Any,
    take: Callable[[Column, Array | None], Column] = take,
) -> Inputs:
    """Return the usable rows of every column, as `take` extracts them: by default, a copy."""
    if terms.counts:
        rows = select(table, subset, {})
        chosen = {name: take(columns[name], rows.kept) for name in variables(terms.counts)}
        counts = {term.name: term.evaluate(chosen).column for term in terms.counts}
        options = with_trials(options, counts, rows)
    rows = select(table, subset, options)
    rows = rows.only(
        complete_rows([*required(terms.all(), columns), *options.items()], rows, missing)
    )
    raw = {name: take(column, rows.kept) for name, column in columns.items()}
    given = {name: take(column, rows.kept) for name, column in options.items()}
    per_row = {
        "weights": given.get("sampling_weights", given.get("weights")),
        "repeats": given.get("freq_weights"),
        "offset": total_offset(options, rows),
    } | {name: given.get(name) for name in ROLES}
    return Inputs(terms, raw, rows, per_row, sampled="sampling_weights" in given)


def _pack_named(values: dict[str, Any], functions: dict[str, Any], role: str = "") -> Any:
    def set_aside(name: str, item: Any) -> tuple[str, str]:
        if not callable(item):
            raise TypeError(
                f"Cannot store {name}, which holds a {type(item).__name__}. Build the model "
                "with numbers, text, dates or arrays in its place."
            )
        key = f"{name} {len(functions)}" if name in functions else name
        functions[key] = item
        return ("function", key)

    return {name: pack(value, partial(set_aside, role + name)) for name, value in values.items()}
