"""Decide which rows are used: the subset, missing values and weights of zero."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.common.validation import reject_unknown
from kernstat.data.formula.expressions import Value
from kernstat.data.formula.terms import Term
from kernstat.data.numeric import as_floats
from kernstat.data.values.columns import Column, Table, as_column, missing_rows, row_name, take

WEIGHTS = ("weights", "freq_weights", "sampling_weights")
PER_ROW = (*WEIGHTS, "offset", "exposure", "treatment")


@dataclass(eq=False)
class RowsInUse:
    """The rows in use, among those that the user gave.

    Attributes
    ----------
    total : int
        The number of rows given.
    labels : Index or None
        Their labels.
    kept : ndarray or None
        The mask of those in use; None for all.
    n_missing, n_zero_weight : int
        How many of the subset were dropped for each cause.
    """

    total: int
    labels: pd.Index | None
    kept: Array | None = None
    n_missing: int = 0
    n_zero_weight: int = 0

    def __len__(self) -> int:
        return self.total if self.kept is None else int(np.count_nonzero(self.kept))

    def mask(self) -> Array:
        """Return a new mask of the rows in use."""
        return np.ones(self.total, dtype=bool) if self.kept is None else self.kept.copy()

    def name(self, flagged: Array) -> str:
        """Name the first row of a mask over the rows in use."""
        return row_name(self.labels, np.flatnonzero(self.mask())[flagged.argmax()])

    def within(self, flagged: Array) -> Array:
        """Cut one value for each row down to the rows in use."""
        return flagged if self.kept is None else flagged[self.kept]

    def only(self, complete: Array | None) -> RowsInUse:
        """Drop, as missing, the rows in use that are outside the mask `complete`."""
        if complete is None:
            return self
        kept = self.mask()
        kept[kept.copy()] = complete
        return replace(self, kept=kept, n_missing=self.n_missing + int((~complete).sum()))

    def require(self) -> None:
        """Refuse to go on with no rows."""
        if not len(self):
            no_rows(self.total, self.n_missing, self.n_zero_weight)


def no_rows(total: int, missing: int, weightless: int) -> NoReturn:
    """Raise the error for no usable rows, with the number lost to each cause."""
    causes = {
        "have missing values": missing,
        "have weight 0": weightless,
        "are outside the subset": total - missing - weightless,
    }
    lost = ", ".join(f"{count} {cause}" for cause, count in causes.items() if count)
    detail = f": of the {total} given, {lost}" if lost else ""
    raise ValueError(f"At least 2 rows are needed, but there are 0{detail}.")


def select(table: Table, subset: Any, options: dict[str, Array]) -> RowsInUse:
    """Return the rows that are in the subset and whose weight is not zero."""
    rows = RowsInUse(table.nrows or 0, None)
    if subset is not None:
        rows.kept = _subset_mask(table, subset)
    if table.index is not None:
        rows.labels = table.index.copy()
    if "weights" in options and "sampling_weights" in options:
        raise ValueError("Give weights or sampling_weights, but not both.")
    for name in (name for name in WEIGHTS if name in options):
        weights = options[name]
        refuse(rows.within(weights < 0), rows, name, "is negative", "Weights must be 0 or more")
        if name == "freq_weights":
            fractional = rows.within(np.abs(weights - np.rint(np.nan_to_num(weights))) > 1e-8)
            cure = "It counts rows; for a survey's weights, use sampling_weights"
            refuse(fractional & np.isfinite(rows.within(weights)), rows, name, "is not whole", cure)
        if zeros := int(np.count_nonzero(rows.within(weights == 0))):
            rows.kept, rows.n_zero_weight = rows.mask() & (weights != 0), rows.n_zero_weight + zeros
    return rows


def complete_rows(
    columns: list[tuple[str, Column]], rows: RowsInUse, missing: str, *, cut: bool = False
) -> Array | None:
    """Return the mask of the rows in use with no missing value, or None if that is all of them.

    `missing` is "drop", "raise", or "keep" for new data, where every row may be missing.
    Infinite values are refused. With `cut`, the columns hold only the rows in use.
    """
    flawed = [(name, column) for name, column in columns if not _is_clean(column)]
    if not flawed:
        return None
    kept = slice(None) if cut or rows.kept is None else rows.kept
    complete = np.ones(len(rows), dtype=bool)
    for name, column in flawed:
        absent = missing_rows(column)[kept]
        if missing == "raise":
            refuse(absent, rows, name, "is missing", "Fill it in, or use missing='drop'")
        if missing != "keep" and len(absent) and absent.all():
            raise ValueError(
                f"At least 2 rows are needed, but there are 0: {name!r} is missing in all "
                f"{len(absent)}. Check how it was read, or leave it out."
            )
        complete &= ~absent
    for name, column in flawed:
        if column.dtype.kind == "f":
            infinite = np.isinf(column).reshape(len(column), -1).any(axis=1)[kept] & complete
            refuse(infinite, rows, name, "is infinite", "Remove such rows, or set them to NaN")
    return None if complete.all() else complete


def complete_terms(values: dict[Term, Value], rows: RowsInUse, missing: str) -> Array | None:
    """Return `complete_rows` for the values of terms in the rows in use."""
    computed = [(term.name, value.column) for term, value in values.items() if term.computed]
    return complete_rows(computed, rows, missing, cut=True)


def refuse(flagged: Array, rows: RowsInUse, name: str, fault: str, cure: str) -> None:
    """Raise an error that names the first of the flagged rows, if there are any."""
    count = np.count_nonzero(flagged)
    if count:
        others = f" and {count - 1} more" if count > 1 else ""
        raise ValueError(f"{name!r} {fault} in {rows.name(flagged)}{others}. {cure}.")


def read_options(table: Table, **options: Any) -> dict[str, Array]:
    """Return those of the weights, offset, exposure and treatment that were given, as floats."""
    reject_unknown(options, PER_ROW)
    return {
        name: as_floats(table.option(value, name), value if isinstance(value, str) else name)
        for name, value in options.items()
        if value is not None
    }


def total_offset(options: dict[str, Array], rows: RowsInUse) -> Array | None:
    """Return offset + log(exposure) in the rows in use."""
    offset = take(options["offset"], rows.kept) if "offset" in options else None
    if "exposure" not in options:
        return offset
    exposure = take(options["exposure"], rows.kept)
    refuse(exposure <= 0, rows, "exposure", "is not positive", "Remove such rows")
    return np.log(exposure) if offset is None else offset + np.log(exposure)


def common_offset(count: int, **options: Any) -> Array | None:
    """Return the offset of `count` points that share one offset and one exposure."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if not isinstance(value, Real):
            raise ValueError(f"Without exog, {name} must be one number for the whole grid.")
    floats = {name: np.full(count, float(value)) for name, value in given.items()}
    return total_offset(floats, RowsInUse(count, None))


def _is_clean(column: Column) -> bool:
    if column.dtype.kind == "f":
        return np.count_nonzero(np.isfinite(column)) == column.size
    return not missing_rows(column).any()


def _subset_mask(table: Table, subset: Any) -> Array:
    """Return the mask for a boolean subset, or for row labels (positions, without an index)."""
    index = pd.RangeIndex(table.nrows or 0) if table.index is None else table.index
    if isinstance(subset, slice):
        mask, bounds = np.zeros(len(index), dtype=bool), (subset.start, subset.stop, subset.step)
        mask[subset if table.index is None else index.slice_indexer(*bounds)] = True
        return mask
    if isinstance(subset, str) and subset not in table:
        raise ValueError(f"subset={subset!r} is not a column; give a mask, such as data.x > 0.")
    if isinstance(subset, str) or pd.api.types.infer_dtype(_labels(subset)) == "boolean":
        column = table.option(subset, "subset")
        if column.dtype.kind != "b":
            raise TypeError(f"subset={subset!r} must name a column of True and False.")
        return pd.array(column, dtype="boolean").to_numpy(bool, na_value=False, copy=True)
    return _label_mask(index, _labels(subset))


def _labels(subset: Any) -> pd.Index:
    return pd.Index(subset if isinstance(subset, list | pd.Index) else as_column(subset, "subset"))


def _label_mask(index: pd.Index, labels: pd.Index) -> Array:
    if labels.has_duplicates:
        raise ValueError("subset repeats a row label; give True or False for each row instead.")
    found = index.get_indexer_for(labels) if len(labels) else np.empty(0, dtype=int)
    if (found < 0).any():
        absent = labels[~labels.isin(index)].tolist()[0]
        raise ValueError(f"subset has {absent!r}, which labels no row; give labels or a mask.")
    return np.bincount(found, minlength=len(index)) > 0
