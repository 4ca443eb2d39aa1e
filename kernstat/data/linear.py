"""The design matrix of linear terms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.common.columns import Block, Columns
from kernstat.data.factor import Factor
from kernstat.data.formula.terms import Term, Terms
from kernstat.data.numeric import Numeric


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
        self, terms: Terms, variables: dict[Term, Any], contrasts: dict[Term, Any], shapes: Any
    ) -> None:
        import patsy.builtins

        self.variables, products = variables, terms.linear
        shared = [(term,) for term in terms.smooth if term in variables and (term,) not in products]
        described = {
            product: patsy.Term([patsy.LookupFactor(term.code) for term in product])
            for product in [(), *shared, *products]
        }
        sample = {
            term.code: patsy.builtins.C(variable.decode([0]), contrasts.get(term))
            if isinstance(variable, Factor)
            else np.zeros((1, *shapes[term.code]))
            for term, variable in variables.items()
        }
        info = _design_info(list(described.values()), sample)
        wanted = [described[product] for product in products]
        self.names: list[str] = []
        self.columns: dict[str, list[int]] = {}
        self._products: list[Any] = []
        for term in [t for t in info.terms if t in wanted] if terms.formula else wanted:
            names, start = info.column_names[info.term_slices[term]], len(self.names)
            self.columns[term.name()] = list(range(start, start + len(names)))
            self.names += names
            self._products += info.term_codings[term]

    def variable(self, name: str) -> Numeric:
        """Return the variable of a column: its term's if it is one, such as a date."""
        for term, variable in self.variables.items():
            if term.code == name and isinstance(variable, Numeric):
                return variable
        return Numeric(name)

    def matrix(self, encoded: dict[Term, Array]) -> Columns:
        """Return the design, from each term's floats or codes."""
        by_code, start, found = {term.code: values for term, values in encoded.items()}, 0, []
        for product in self._products:
            blocks, stride = [Block(np.array([start]), None, None)], 1
            # patsy's columns run fastest through the first part of a product.
            for part in product.factors:
                own = _coded(by_code[part.name()], product.contrast_matrices.get(part))
                blocks = [_times(one, other, stride) for other in own for one in blocks]
                stride *= sum(len(each.places) for each in own)
            start += product.num_columns
            found += blocks
        return Columns(tuple(found), len(next(iter(encoded.values()))))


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
        names = " + ".join(term.name() for term in terms[1:])
        raise ValueError(f"Cannot code {names}; check its contrasts: {error}.") from None
