"""The rows in use: the subset, missing values, weights of zero, and their clusters and times."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from copy import copy
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.common.validation import reject_unknown
from kernstat.data.formula.expressions import Value
from kernstat.data.formula.terms import Term
from kernstat.data.values.columns import (
    Column,
    Table,
    as_column,
    is_text,
    missing_rows,
    row_name,
    take,
)
from kernstat.data.variables import as_floats

WEIGHTS = ("weights", "freq_weights", "sampling_weights")
# What some models know of each row beside its terms.
ROLES = ("treatment", "status", "entry", "strata")
PER_ROW = (*WEIGHTS, "offset", "exposure", *ROLES)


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


def with_trials(
    options: dict[str, Array], counts: dict[str, Column], rows: RowsInUse
) -> dict[str, Array]:
    """Return the options with the weights times the trials, from the `counts` of some rows."""
    if "sampling_weights" in options:
        raise ValueError(
            "A response of two columns takes no sampling_weights. Give each trial a row."
        )
    trials = np.ones(rows.total)
    trials[mask := rows.mask()] = 0
    for name, column in counts.items():
        values, cure = as_floats(column, name), "Successes and failures must be 0 or more"
        refuse((values < 0) | np.isinf(values), rows, name, "is negative or infinite", cure)
        trials[mask] += values
    return options | {"weights": trials * options.get("weights", 1.0)}


def complete_rows(columns: list[tuple[str, Column]], rows: RowsInUse, missing: str) -> Array | None:
    """Return the mask of the rows in use with no missing value, or None if that is all of them.

    `missing` is "drop", "raise", or "keep" for new data, where every row may be missing.
    Infinite values are refused. The columns hold all the rows, or only those in use.
    """
    flawed = [(name, column) for name, column in columns if not _is_clean(column)]
    if not flawed:
        return None
    kept = slice(None) if len(flawed[0][1]) == len(rows) else rows.mask()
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
    return complete_rows(computed, rows, missing)


def refuse(flagged: Array, rows: RowsInUse, name: str, fault: str, cure: str) -> None:
    """Raise an error that names the first of the flagged rows, if there are any."""
    count = np.count_nonzero(flagged)
    if count:
        others = f" and {count - 1} more" if count > 1 else ""
        raise ValueError(f"{name!r} {fault} in {rows.name(flagged)}{others}. {cure}.")


def read_options(table: Table, **options: Any) -> dict[str, Array]:
    """Return those of the options for each row that were given: as floats, but for the strata."""
    reject_unknown(options, PER_ROW)
    found: dict[str, Any] = {}
    for name, value in options.items():
        if name == "strata" and isinstance(value, list) and len(value) < (table.nrows or 0):
            raise ValueError("strata is one column. To cross two: data.groupby([a, b]).ngroup().")
        if value is not None:
            column, label = table.option(value, name), value if isinstance(value, str) else name
            found[name] = pd.Categorical(column) if name == "strata" else as_floats(column, label)
    return found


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
    listed = isinstance(subset, list | pd.Index)
    labels = pd.Index(subset if listed else as_column(subset, "subset"))
    if isinstance(subset, str) or pd.api.types.infer_dtype(labels) == "boolean":
        column = table.option(subset, "subset")
        if column.dtype.kind != "b":
            raise TypeError(f"subset={subset!r} must name a column of True and False.")
        return pd.array(column, dtype="boolean").to_numpy(bool, na_value=False, copy=True)
    if labels.has_duplicates:
        raise ValueError("subset repeats a row label; give True or False for each row instead.")
    found = index.get_indexer_for(labels) if len(labels) else np.empty(0, dtype=int)
    if (found < 0).any():
        absent = labels[~labels.isin(index)].tolist()[0]
        raise ValueError(f"subset has {absent!r}, which labels no row; give labels or a mask.")
    return np.bincount(found, minlength=len(index)) > 0


def snapshot(table: Table) -> Any:
    """Return the user's data in a form that their later edits do not reach."""
    if not isinstance(table.source, Mapping):
        return copy(table.source)
    sized = ((k, c) for k, c in table.source.items() if pd.api.types.is_list_like(c))
    return {k: copy(c) for k, c in sized if isinstance(c, Sized) and len(c) == table.nrows}


def group_codes(values: Any, source: Any, rows: RowsInUse, ordered: bool) -> tuple[Array, Column]:
    """Return a code from 0 up for each row in use, and their labels. A name is of the `source`."""
    role, kind = ("time", "time") if ordered else ("groups", "group")
    name, column = (
        values if isinstance(values, str) else role,
        other_column(values, source, rows, role),
    )
    codes, labels = pd.factorize(_sortable(column, name) if ordered else column, sort=ordered)
    refuse(codes < 0, rows, name, "is missing", f"Give every row a {kind}, or drop those rows")
    return codes, take(labels, None)


def other_column(values: Any, source: Any, rows: RowsInUse, role: str) -> Column:
    """Return in the rows in use a column of the `source`, or the values that are given."""
    if isinstance(values, str):
        return _named(values, source, rows, role)
    return _given(values, rows, role)


def _sortable(column: Column, name: str) -> Any:
    if isinstance(column, pd.Categorical) and not column.ordered:
        column = as_column(np.asarray(column), name)
    try:
        return pd.to_datetime(column, format="ISO8601", utc=True) if is_text(column) else column
    except (TypeError, ValueError):
        raise ValueError(
            f"The time {name!r} holds text whose order is unclear. Convert it with pd.to_datetime."
        ) from None


def stored_labels(source: Any, used: list[str]) -> dict[str, Array]:
    """Return the columns that were `used` as groups or times, as codes; 0 is a missing value.

    Codes group and order the rows as the values did, and keep the values out of saved files. They
    are negative where the values are text that has no order.
    """
    table, stored = Table(source), {}
    for name in used:
        column, sign = as_column(table.lookup(name), name), 1
        try:
            column = _sortable(column, name)
        except ValueError:
            sign = -1
        codes = pd.factorize(column, sort=True)[0] + 1
        stored[name] = (sign * codes).astype(np.min_scalar_type(sign * codes.max()))
    return stored


def restored_labels(stored: dict[str, Array]) -> dict[str, Any]:
    """Return the columns that `stored_labels` stored."""
    return {
        name: pd.Series(codes).map("group {}".format).where(codes != 0).to_numpy(object)
        if codes.min() < 0
        else np.ma.masked_equal(codes, 0)
        for name, codes in stored.items()
    }


def _named(name: str, source: Any, rows: RowsInUse, role: str) -> Column:
    if source is None:
        raise ValueError(f"{role}={name!r} names a column, which needs a formula; give values.")
    table = Table(source)
    table.nrows, table.index = rows.total, rows.labels
    if name not in table:
        raise ValueError(
            f"{table.not_found(name)} Or give the {role} as one value per row: a saved or pickled "
            "model keeps only the columns that it had used."
        )
    return rows.within(table.read(name))


def _given(values: Any, rows: RowsInUse, role: str) -> Column:
    column = as_column(values, role)
    if len(column) not in (rows.total, len(rows)):
        used = f", or for each of the {len(rows)} used" if len(rows) < rows.total else ""
        raise ValueError(
            f"{role} has {len(column)} values; give one for each of the {rows.total} rows{used}."
        )
    whole = len(column) == rows.total
    if rows.labels is not None and isinstance(values, pd.Series | pd.DataFrame):
        table = Table()
        table.index = rows.labels if whole else rows.within(rows.labels)
        table.align(values.index, role)
    return rows.within(column) if whole else column
