"""A categorical variable, and the map between its levels and their numbers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.common.validation import unknown
from kernstat.data.formula.expressions import Value
from kernstat.data.values import text
from kernstat.data.values.columns import Column, as_column, is_text


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical predictor.

    Attributes
    ----------
    name : str
        Its name, such as "g" or "C(g)".
    levels : tuple
        The levels that occur in the data; a level's code is its position here.
    ordered : bool
        Whether the order of the levels has meaning.
    """

    name: str
    levels: tuple[Any, ...]
    ordered: bool = False

    @classmethod
    def learn(cls, name: str, value: Value) -> tuple[Factor, Array]:
        """Return the factor that a term with no missing rows defines, and its codes."""
        column = value.column
        codes, uniques = _sorted_levels(column)
        levels = tuple(uniques.tolist())
        if is_text(column) and not value.marked:
            text.check_factor(column, levels, name)
        text.check_spelling(levels, name)
        factor = cls(name, levels, bool(getattr(column, "ordered", False)))
        if value.levels is None:
            return factor, codes
        declared = cls(name, tuple(dict.fromkeys(value.levels)))
        positions = np.sort(declared._positions(levels))
        return factor._reordered([declared.levels[i] for i in positions], codes)

    def with_reference(self, contrast: Any, codes: Array) -> tuple[Factor, Array]:
        """Return the factor and its codes with the reference of a Treatment contrast first."""
        import patsy

        if contrast is not patsy.Treatment and not isinstance(contrast, patsy.Treatment):
            raise ValueError(
                f"The contrast in {self.name} has no meaning in a smooth, which compares each "
                "level with a reference. Remove it, or use Treatment(reference)."
            )
        first = self.reference(contrast)
        if self.ordered:
            return self, codes
        levels = list(self.levels)
        return self._reordered([levels.pop(first), *levels], codes)

    def reference(self, contrast: Any) -> int:
        """Return the code of a contrast's reference, which is a level or else a position."""
        reference = getattr(contrast, "reference", None)
        if reference is None:
            return 0
        count = len(self.levels)
        if reference not in self.levels and reference in range(-count, count):
            return reference % count
        return self._positions([reference])[0]

    def encode(self, values: Any) -> Array:
        """Return the codes of the user's values, -1 where they are missing."""
        codes, uniques = pd.factorize(as_column(values, self.name))
        return np.array([*self._positions(uniques.tolist()), -1], dtype=np.intp)[codes]

    def decode(self, codes: Any) -> Any:
        """Return codes as a Categorical of the levels, or one code as its level."""
        if np.ndim(codes) == 0:
            return self.levels[codes]
        categories = pd.Index(self.levels, tupleize_cols=False)
        return pd.Categorical.from_codes(codes, categories, ordered=self.ordered)

    def _positions(self, levels: Any) -> list[int]:
        code = {level: i for i, level in enumerate(self.levels)}
        for level in levels:
            if level in code:
                continue
            if str(level) in map(str, self.levels):
                raise ValueError(
                    f"The levels of {self.name} are of type {type(self.levels[0]).__name__}, "
                    f"but {level!r} is of type {type(level).__name__}. Convert it."
                )
            raise ValueError(unknown(f"{self.name} level", level, self.levels))
        return [code[level] for level in levels]

    def _reordered(self, levels: list[Any], codes: Array) -> tuple[Factor, Array]:
        factor = Factor(self.name, tuple(levels), self.ordered)
        return factor, np.array(factor._positions(self.levels), dtype=np.intp)[codes]


def contrast_names(name: str, levels: Iterable[Any]) -> list[str]:
    """Return patsy's names for the contrasts of some levels with the reference."""
    return [f"{name}[T.{level}]" for level in levels]


def _sorted_levels(column: Column) -> tuple[Array, Any]:
    try:
        return pd.factorize(column, sort=True)
    except TypeError:  # Labels with no order, such as an Enum's, go by their text.
        codes, uniques = pd.factorize(column)
        order = np.argsort([str(level) for level in uniques])
        return np.argsort(order)[codes], uniques[order]
