"""The design matrix of linear terms."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from kernstat.arrays import Array
from kernstat.data.factor import Factor
from kernstat.data.formula.terms import Term, Value, parts
from kernstat.data.numeric import Numeric


class Coding:
    """Numeric terms as they are and factors treatment coded, in the order given.

    Attributes
    ----------
    variables : dict
        The variable of each term.
    names : list of str
        The names of the design's columns, which has no intercept.
    columns : dict
        The column numbers of each product, by name.
    """

    def __init__(self, variables: dict[Term, Numeric | Factor]) -> None:
        self.variables = variables
        self.names: list[str] = []
        self.columns: dict[str, list[int]] = {}
        for term, variable in variables.items():
            if isinstance(variable, Factor):
                self._add(term.name, [f"{term.name}[T.{level}]" for level in variable.levels[1:]])
            else:
                self._add(term.name, [term.name])

    def _add(self, product: str, names: list[str]) -> None:
        self.columns[product] = list(range(len(self.names), len(self.names) + len(names)))
        self.names += names

    def variable(self, name: str) -> Numeric:
        """Return the variable of a column: its term's if it is one, such as a date."""
        for term, variable in self.variables.items():
            if term.code == name and isinstance(variable, Numeric):
                return variable
        return Numeric(name)

    def matrix(self, encoded: dict[Term, Array]) -> Array:
        """Return the design, from each term's floats or codes."""
        blocks = [
            encoded[term][:, None] == np.arange(1, len(variable.levels))
            if isinstance(variable, Factor)
            else encoded[term]
            for term, variable in self.variables.items()
        ]
        return np.column_stack(blocks).astype(np.float64, copy=False)


class FormulaCoding(Coding):
    """patsy's coding, order and names, for terms that are already evaluated.

    The terms in `implied` are in the model without having columns here. They decide how
    interactions are coded: beside a smooth of x, x:C(g) has no slope for the first level.
    """

    def __init__(
        self,
        products: list[tuple[Term, ...]],
        implied: list[Term],
        variables: dict[Term, Numeric | Factor],
        values: dict[Term, Value],
        encoded: dict[Term, Array],
    ) -> None:
        import patsy.builtins

        super().__init__({})
        self.variables = variables
        shared = [(term,) for term in implied if term in variables and (term,) not in products]
        described = {
            product: patsy.Term([patsy.LookupFactor(term.code) for term in product])
            for product in [(), *shared, *products]
        }
        sample = self._data({term: encoded[term][:1] for term in variables})
        for term in parts(products):
            if values[term].contrast is not None:
                sample[term.code] = patsy.builtins.C(sample[term.code], values[term].contrast)
        self._info = _design_info(list(described.values()), sample)
        wanted = [described[product] for product in products]
        self._kept: list[int] = []
        for term, where in self._info.term_slices.items():
            if term in wanted:
                self._add(term.name(), self._info.column_names[where])
                self._kept += range(where.start, where.stop)

    def _data(self, encoded: dict[Term, Array]) -> dict[str, Any]:
        return {
            term.code: variable.decode(encoded[term])
            if isinstance(variable, Factor)
            else encoded[term]
            for term, variable in self.variables.items()
        }

    def matrix(self, encoded: dict[Term, Array]) -> Array:
        """Return the design, from each term's floats or codes."""
        import patsy

        keep_all = patsy.NAAction(NA_types=[])
        (design,) = patsy.build_design_matrices([self._info], self._data(encoded), keep_all)
        return np.asarray(design).take(self._kept, axis=1)


def _design_info(terms: list[Any], sample: dict[str, pd.Categorical | Array]) -> Any:
    import patsy

    try:
        return patsy.design_matrix_builders([terms], lambda: [sample], patsy.EvalEnvironment([]))[0]
    except (patsy.PatsyError, TypeError, ValueError) as error:
        names = " + ".join(term.name() for term in terms[1:])
        raise ValueError(f"Cannot code {names}; check its contrasts: {error}.") from None
