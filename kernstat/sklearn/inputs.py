"""From scikit-learn's features and weights to columns that the models accept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from kernstat.common.arrays import Array
from kernstat.common.validation import choice, whole_number
from kernstat.data.variables import contrast_names


def feature_names(estimator: Any) -> list[str]:
    """Return the names of the features that an estimator has seen, or x0, x1, ..."""
    numbered = [f"x{j}" for j in range(estimator.n_features_in_)]
    return list(getattr(estimator, "feature_names_in_", numbered))


def named_columns(X: Array, names: Sequence[str], chosen: Array) -> dict[str, Array]:
    """Return the columns in a mask, by name."""
    return {name: X[:, j] for j, name in enumerate(names) if chosen[j]}


def smoothed(smooth: Any, names: list[str]) -> Array:
    """Return the mask of the features that `smooth` names; None is all of them."""
    if smooth is None:
        return np.ones(len(names), dtype=bool)
    chosen = [
        whole_number("A position in smooth", each, 0, len(names) - 1)
        if isinstance(each, Integral)
        else names.index(choice("feature", each, names))
        for each in (smooth if pd.api.types.is_list_like(smooth) else [smooth])
    ]
    if not chosen:
        raise ValueError("smooth must name at least one feature, or be None for all.")
    return np.isin(np.arange(len(names)), chosen)


def weighted_rows(X: Array, y: Array, sample_weight: Any) -> tuple[Array, Array, Array | None]:
    """Return the rows of positive weight, with their weights."""
    if sample_weight is None:
        return X, y, None
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (len(X),):
        raise ValueError(f"sample_weight must have shape ({len(X)},), not {weights.shape}.")
    if (weights < 0).any() or not weights.any():
        raise ValueError("sample_weight must not be negative, nor all zero.")
    return X[weights > 0], y[weights > 0], weights[weights > 0]


@dataclass(frozen=True, eq=False)
class Categories:
    """The levels of a frame's category and text columns, by position."""

    levels: dict[int, pd.Index]

    @classmethod
    def of(cls, X: Any) -> Self:
        """Return the levels that occur in `X`; only a DataFrame has any."""
        columns = X.items() if isinstance(X, pd.DataFrame) else ()
        return cls(
            {
                j: pd.Categorical(column.dropna()).remove_unused_categories().categories
                for j, (_, column) in enumerate(columns)
                if pd.api.types.infer_dtype(column) in ("categorical", "string")
            }
        )

    def coded(self, X: Any) -> Any:
        """Return `X` with numbers for levels: -1 for an unseen one, and NaN for a missing one."""
        if not self.levels or np.ndim(X) != 2:
            return X
        frame = pd.DataFrame(X).copy(deep=False)
        for j, levels in self.levels.items():
            # A frame of the wrong width is left for scikit-learn to refuse.
            if j < frame.shape[1]:
                column = frame.iloc[:, j]
                codes, values = pd.factorize(column)
                found = _comparable(levels).get_indexer(_comparable(values))
                frame.isetitem(j, np.append(found, np.nan)[codes])
        return frame

    def expanded(self, X: Array, names: list[str]) -> tuple[Array, list[str], Array]:
        """Return coded features with indicators for levels, their names, and each one's feature.

        The indicators of an unseen level are equal, so it gets the mean of the levels' effects.
        """
        blocks, labels = [], []
        for j, name in enumerate(names):
            block, levels, own = X[:, [j]], self.levels.get(j), [name]
            if levels is not None:
                # The first level is the reference, unless no column would be left.
                shown = np.arange(len(levels) > 1, len(levels))
                block = np.where(block < 0, 1 / len(levels), block == shown)
                own = contrast_names(name, levels[shown])
            blocks.append(block)
            labels += own
        sources = np.repeat(np.arange(len(names)), [block.shape[1] for block in blocks])
        return np.hstack(blocks), labels, sources


def _comparable(levels: pd.Index) -> pd.Index:
    """Return booleans as 0 and 1, which pandas would not match with them."""
    values = pd.Index(levels.tolist(), tupleize_cols=False)
    return values.astype(int) if values.dtype == bool else values


def independent(X: Array, first: Array) -> Array:
    """Return the mask of the columns that a constant and earlier ones do not explain.

    The columns in the mask `first` count as earlier than the others.
    """
    kept, basis = np.zeros(X.shape[1], dtype=bool), np.empty((len(X), 0))
    for j in np.argsort(~first, kind="stable"):
        column = X[:, j] - X[0, j]
        column -= column.mean()
        rest = column - basis @ (basis.T @ column)
        kept[j] = np.linalg.norm(rest) > 1e-5 * np.linalg.norm(column)
        if kept[j]:
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return kept
