"""Everything that a dataset is computed from, and its stored form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from kernstat.common.arrays import Array
from kernstat.data import groups
from kernstat.data.formula.context import Context
from kernstat.data.formula.expressions import Value, check_safe
from kernstat.data.formula.syntax import Syntax, parse
from kernstat.data.formula.terms import Term, Terms, make_terms, parts, required
from kernstat.data.rows import WEIGHTS, RowsInUse, complete_rows, select, total_offset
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
    weights, offset : ndarray or None
        Their values in `rows`.
    source : object
        A snapshot of the user's data, for the groups of clustered errors.
    syntax : str
        How the formula is read.
    smooth_options : list of dict
        The keywords of each. They are not stored: a model stores its own options.
    option_columns : dict
        The columns that the offset and the exposure came from, where they were named.
    uses_index : bool
        Whether the name `index` in the formula means the row labels.
    group_columns : set
        The columns that have been asked for as groups or times.
    repeats : ndarray or None
        The frequency weights in `rows`.
    sampled : bool
        Whether `weights` are sampling weights.
    treatment : ndarray or None
        The treatment of a fuzzy discontinuity in `rows`.
    context : Context or None
        The rows as given, if some were dropped and a term depends on other rows.
    """

    terms: Terms
    raw: dict[str, Column]
    rows: RowsInUse
    weights: Array | None
    offset: Array | None
    source: Any = None
    syntax: Syntax = "joint"
    smooth_options: list[dict[str, Any]] = field(default_factory=list)
    option_columns: dict[str, str] = field(default_factory=dict)
    uses_index: bool = False
    group_columns: set[str] = field(default_factory=set)
    repeats: Array | None = None
    sampled: bool = False
    treatment: Array | None = None
    context: Context | None = None

    def learn(self, term: Term, complete: Array | None) -> Value:
        """Return a term in `rows`, after stateful transforms have learnt from the `complete`."""
        if self.context and term.code in self.context.codes:
            return self.context.learn(term, complete)
        return term.learn(self.raw, complete)

    def to_state(self) -> dict[str, Any]:
        """Return the inputs as plain data, with any functions under "functions"."""
        functions: dict[str, Any] = {}
        rows, terms, context = self.rows, self.terms, self.context
        return {
            "formula": terms.formula,
            "names": None if terms.formula else _names(terms),
            "scope": _pack_named(terms.scope, functions),
            "columns": _pack_named(self.raw, functions, "column "),
            "functions": functions,
            "total": rows.total,
            # Labels are only shown, so an unusual kind is kept as its text.
            "labels": pack(rows.labels, str),
            "kept": rows.kept,
            "n_missing": rows.n_missing,
            "n_zero_weight": rows.n_zero_weight,
            "weights": self.weights,
            "offset": self.offset,
            "groups": self._stored_groups(),
            "syntax": self.syntax,
            "option_columns": dict(self.option_columns),
            "uses_index": self.uses_index,
            "group_columns": sorted(self.group_columns),
            "repeats": self.repeats,
            "sampled": self.sampled,
            "treatment": self.treatment,
            "context": context and _pack_named(vars(context), functions),
        }

    def _stored_groups(self) -> dict[str, Array] | None:
        if self.source is None:
            return None
        return groups.stored_labels(self.source, self.group_columns)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Inputs:
        """Return the inputs that `to_state` stored."""

        def read(key: str) -> Any:
            # Only labels are packed. A tag unpacked elsewhere could escape the check of trust.
            return unpack(state[key], state["functions"]) if key == "labels" else copy(state[key])

        def read_named(key: str) -> dict[str, Any]:
            return {name: unpack(value, state["functions"]) for name, value in state[key].items()}

        raw, formula = read_named("columns"), state["formula"]
        context = Context(**read_named("context")) if state.get("context") else None
        if context and not context.columns.keys() <= raw.keys():
            raise ValueError("The rows as given have columns that the rows in use lack.")
        if formula is None:
            terms = array_terms(**state["names"])
        else:
            parsed, scope = parse(formula, state["syntax"]), read_named("scope")
            if not is_trusted():
                options = [code for curve in parsed.curves for _, code in curve.options]
                for code in [*parsed.codes(), *options]:
                    check_safe(code, raw, scope)
            terms = make_terms(formula, parsed, raw, scope)
        return cls(
            terms,
            raw,
            RowsInUse(*map(read, ["total", "labels", "kept", "n_missing", "n_zero_weight"])),
            read("weights"),
            read("offset"),
            None if state["groups"] is None else groups.restored_labels(state["groups"]),
            state["syntax"],
            [],
            dict(state["option_columns"]),
            state["uses_index"],
            # A pickle of a bare dataset has no format, so no migration adds these.
            set(state.get("group_columns", ())),
            state.get("repeats"),
            state.get("sampled", False),
            state.get("treatment"),
            context,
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
    rows = select(table, subset, options)
    rows = rows.only(
        complete_rows([*required(terms.all(), columns), *options.items()], rows, missing)
    )
    raw = {name: take(column, rows.kept) for name, column in columns.items()}
    weights, repeats, sampling = (
        take(options[name], rows.kept) if name in options else None for name in WEIGHTS
    )
    inputs = Inputs(terms, raw, rows, weights, total_offset(options, rows), repeats=repeats)
    if "treatment" in options:
        inputs.treatment = take(options["treatment"], rows.kept)
    if sampling is not None:
        inputs.weights, inputs.sampled = sampling, True
    return inputs


def array_terms(
    response: str | None,
    smooth: list[str],
    linear: list[str],
    positional: bool,
    additive: bool = False,
    absorbed: Sequence[str] = (),
) -> Terms:
    """Return the terms of a model without a formula."""
    left = None
    if response is not None:
        # Two Series may well have the same name.
        clash = response in smooth or response in linear
        left = Term(response, (f"{response} (response)" if clash else response,), response)
    predictors = [Term(name, (name,), name) for name in smooth]
    return Terms(
        left,
        predictors,
        [(Term(name, (name,), name),) for name in linear],
        positional=positional,
        curves=[([term], None) for term in predictors] if additive else None,
        absorbed=[Term(name, (name,), name) for name in absorbed],
    )


def _names(terms: Terms) -> dict[str, Any]:
    return {
        "response": terms.response.name if terms.response else None,
        "smooth": [term.name for term in terms.smooth],
        "linear": [term.name for term in parts(terms.linear)],
        "positional": terms.positional,
        "additive": terms.curves is not None,
        "absorbed": [term.name for term in terms.absorbed],
    }


def _pack_named(
    values: dict[str, Any], functions: dict[str, Any], role: str = ""
) -> dict[str, Any]:
    return {name: _pack_value(value, role + name, functions) for name, value in values.items()}


def _pack_value(value: Any, name: str, functions: dict[str, Any]) -> Any:
    def set_aside(item: Any) -> tuple[str, str]:
        if not callable(item):
            raise TypeError(
                f"Cannot store {name}, which holds a {type(item).__name__}. Build the model "
                "with numbers, text, dates or arrays in its place."
            )
        key = f"{name} {len(functions)}" if name in functions else name
        functions[key] = item
        return ("function", key)

    return pack(value, set_aside)
