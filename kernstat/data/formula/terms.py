"""Terms: the quantities that a model takes from the columns of its data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernstat.common.arrays import Array
from kernstat.data.values.columns import Column, is_number, is_time, take


class Value(NamedTuple):
    """A term's column, and what C() declared about it. A spline basis has several columns."""

    column: Column
    marked: bool = False
    contrast: Any = None
    levels: Any = None

    @property
    def is_factor(self) -> bool:
        """Whether the values are levels rather than quantities."""
        return self.marked or not (is_number(self.column) or is_time(self.column))

    def take(self, rows: Array | None) -> Value:
        """Return the value in some rows."""
        return self._replace(column=take(self.column, rows))


class Term:
    """A term that is one column as it stands.

    Attributes
    ----------
    name : str
        The name that results show.
    variables : tuple of str
        The columns that it reads.
    code : str
        How a formula spells it.
    optional : set of str
        The columns that may be missing in a row where the term is not, as in x.shift(1).
    wraps_state : bool
        Whether it is a function of what a stateful transform returns.
    """

    computed = wraps_state = False
    optional: frozenset[str] = frozenset()

    def __init__(self, name: str, variables: tuple[str, ...], code: str) -> None:
        self.name, self.variables, self.code = name, variables, code

    def learn(self, columns: dict[str, Column], rows: Array | None) -> Value:
        """Return the value in all rows, after stateful transforms have learnt from `rows`."""
        return self.evaluate(columns)

    def evaluate(self, columns: dict[str, Column]) -> Value:
        """Return the value, with the state learnt before."""
        return Value(columns[self.variables[0]])

    def trial(self) -> Term:
        """Return the term if it has learnt, or else a copy that learns when first evaluated."""
        return self

    def peek(self, columns: dict[str, Column]) -> tuple[Value, dict[str, Any]]:
        """Return the value were stateful transforms to do nothing, and what each was given."""
        return self.evaluate(columns), {}

    def teach(self, lessons: dict[str, Callable[[Any], Array]]) -> None:
        """Have those transforms learn from what a function gives for each, and not from rows."""

    def learnt(self) -> dict[str, dict[str, Any]]:
        """Return the attributes of each stateful transform."""
        return {}

    def recall(self, learnt: dict[str, dict[str, Any]]) -> None:
        """Give the stateful transforms what `learnt` returned, in place of learning."""


@dataclass(eq=False)
class Terms:
    """The terms of one model, by role.

    Attributes
    ----------
    response : Term or None
        The response.
    smooth : list of Term
        The predictors of the smooth.
    linear : list of tuple of Term
        The linear terms, each a product of one or more.
    formula : str or None
        The formula that they came from.
    scope : dict
        What the formula took from the caller's namespace.
    positional : bool
        Whether the predictors came without names.
    curves : list or None
        In an additive model, the predictors and the `by` of each smooth term.
    absorbed : list of Term
        The absorbed factors.
    """

    response: Term | None
    smooth: list[Term]
    linear: list[tuple[Term, ...]]
    formula: str | None = None
    scope: dict[str, Any] = field(default_factory=dict)
    positional: bool = False
    curves: list[tuple[list[Term], Term | None]] | None = None
    absorbed: list[Term] = field(default_factory=list)

    def predictors(self) -> list[Term]:
        """Return every term but the response, once each."""
        if not (self.linear or self.absorbed):
            return self.smooth
        return list(dict.fromkeys([*self.smooth, *parts(self.linear), *self.absorbed]))

    def all(self) -> list[Term]:
        """Return every term."""
        return [self.response, *self.predictors()] if self.response else self.predictors()


def parts(products: list[tuple[Term, ...]]) -> list[Term]:
    """Return the terms that occur in some products, once each."""
    return list(dict.fromkeys(term for product in products for term in product))


def required(terms: Any, columns: dict[str, Column]) -> list[tuple[str, Column]]:
    """Return the named columns without which a row has no value of some terms."""
    names = {name for term in terms for name in term.variables if name not in term.optional}
    return [(name, column) for name, column in columns.items() if name in names]


def variables(terms: Any) -> list[str]:
    """Return the columns that some terms read, once each, in order."""
    return list(dict.fromkeys(name for term in terms for name in term.variables))
