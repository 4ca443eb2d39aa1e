"""The first pass: a sample from which a model's terms learn what all the rows would teach them.

Rows are drawn by a hash of their values, so neither their order nor the partitions matter.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from kernstat import sizes
from kernstat.common.arrays import Array, combinations
from kernstat.data.checks import ends_in_total, name_totals
from kernstat.data.formula.expressions import Value
from kernstat.data.formula.terms import Computed, Term, Terms, reads_other_rows, variables
from kernstat.data.inputs import Inputs, gather
from kernstat.data.partitioned.sums import Sums
from kernstat.data.rows import complete_terms, read_options
from kernstat.data.values.columns import Table, cut, is_number
from kernstat.data.variables import Numeric, as_floats
from kernstat.exceptions import unsupported

# The sample's least number of rows of each level, and of each variable's values at either end.
LEVEL_ROWS, OUTER_VALUES = 8, 16
_QUANTILES = np.linspace(0, 1, 4097)


@dataclass(frozen=True, eq=False)
class Reading:
    """How a model reads a partition.

    Attributes
    ----------
    terms : Terms
        Its terms.
    options : dict
        The column of the weights, the offset and so on.
    subset : str or None
        That of the rows to use.
    missing : str
        "drop" or "raise".
    loose : frozenset of str
        The columns of which each partition has categories of its own.
    """

    terms: Terms
    options: dict[str, str]
    subset: str | None
    missing: str
    loose: frozenset[str]

    @property
    def names(self) -> list[str]:
        """The columns in use."""
        subset = [] if self.subset is None else [self.subset]
        return [*variables(self.terms.all()), *self.options.values(), *subset]

    @property
    def policy(self) -> str:
        """The `missing` of `complete_rows`; a partition may be missing in every row."""
        return "raise" if self.missing == "raise" else "keep"

    def inputs(self, part: pd.DataFrame) -> Inputs:
        """Return the usable rows."""
        table = Table(part)
        columns = {name: table.read(name) for name in variables(self.terms.all())}
        options = read_options(table, **self.options)
        return gather(self.terms, columns, options, table, self.policy, self.subset, cut)

    def check(self, raw: dict[str, Any]) -> None:
        """Refuse a term whose value in a row depends on the other rows."""
        for term in self.terms.computed():
            if self._reads_other_rows(term, raw):
                unsupported(
                    f"{term.code}, whose value in a row depends on the other rows,",
                    "Use center() or standardize(), or make it a column of the frame first",
                )

    def _reads_other_rows(self, term: Computed, raw: dict[str, Any]) -> bool:
        with suppress(ValueError, TypeError):
            return reads_other_rows(term, raw, self.loose)
        # Quantiles fail on the ties of a sorted partition. Other errors recur when it is read.
        untied = {k: c + np.linspace(0, 1, len(c)) for k, c in raw.items() if is_number(c)}
        with suppress(ValueError, TypeError):
            return reads_other_rows(term, raw | untied, self.loose)
        return False

    def read(self, inputs: Inputs, evaluate: Callable) -> tuple[dict[Term, Value], Array | None]:
        """Return the terms in the usable rows where they are complete, and that mask."""
        terms = self.terms.all() if len(inputs.rows) else []
        values = {term: evaluate(term, inputs.raw) for term in terms}
        complete = complete_terms(values, inputs.rows, self.policy)
        return {term: value.take(complete) for term, value in values.items()}, complete


@dataclass(frozen=True, eq=False)
class Survey:
    """A sample and counts of some rows. The surveys of different partitions can be added.

    Attributes
    ----------
    reading : Reading
        The model.
    rows : DataFrame
        The distinct rows with the lowest hashes, some of every level, and the outermost.
    copies, shares : ndarray
        How often each row occurs in the frame, and its inverse probability weight, which is 1
        unless it was added for a rare level or an extreme value.
    tally : ndarray
        The numbers of rows: given, missing, of weight 0, made NaN by the formula, and in use.
    taught : Sums
        The values that each stateful transform was given, by its term's code and its slot.
    checksum : int
        That of the usable rows, which every pass must find again.
    sums, last : Series, DataFrame
        The sum of each numeric column over the rows given, and the last of those rows.
    crowded : frozenset of str
        The factors with too many levels.
    """

    reading: Reading
    rows: pd.DataFrame
    copies: Array
    shares: Array
    tally: Array
    taught: Sums
    checksum: int
    sums: pd.Series
    last: pd.DataFrame
    crowded: frozenset[str] = frozenset()

    @classmethod
    def of(cls, reading: Reading, part: pd.DataFrame, copies: Array | None = None) -> Survey:
        """Survey some rows, which may each stand for some `copies`."""
        given: dict[Any, Any] = {}

        def peek(term: Term, raw: Any) -> Value:
            if not isinstance(term, Computed) or term.state:
                return term.evaluate(raw)
            value, arguments = term.peek(raw)
            given.update({(term.code, slot): each for slot, each in arguments.items()})
            # Until its transforms have learnt, such a term may be NaN in rows that are valid.
            return (
                Value(next(iter(arguments.values()))) if term.wraps_state and arguments else value
            )

        inputs = reading.inputs(part)
        reading.check(inputs.raw)
        values, complete = reading.read(inputs, peek)
        used = inputs.rows.only(complete)
        made = used.n_missing - inputs.rows.n_missing
        tally = np.array([len(part), used.n_missing, used.n_zero_weight, made, len(used)])
        whole = checksum(inputs), _column_sums(part), part.iloc[-1:].copy()
        if not len(used):
            return cls(reading, part.iloc[:0], np.empty(0), np.empty(0), tally, Sums(), *whole)
        given = {key: cut(each, complete) for key, each in given.items()}
        hashes = _hashes([cut(column, complete) for column in _columns(inputs)])
        sample = _Sample(hashes, None if copies is None else used.within(copies))
        response, crowded = values.get(reading.terms.response), set()  # type: ignore[arg-type]
        # Stratify by the response too, or a level with rare events would look separated.
        events = 0 if response is None or not is_number(response.column) else response.column > 0
        for name, levels in _strata(reading.terms, values).items():
            if levels.max() < sizes.MAX_PARTITIONED_LEVELS:
                sample.add(2 * levels + events)
            else:
                crowded.add(name)
        numeric = [value.column for value in values.values() if not value.is_factor]
        numeric += [
            cut(each, complete) for each in (inputs.per_row["treatment"],) if each is not None
        ]
        for column in [*numeric, *given.values()]:
            for each in [column] if column.ndim == 1 else column.T:
                sample.add_outermost(Numeric.learn("", each).encode(each))
        chosen, counts, shares = sample.chosen()
        rows = part.take(chosen if used.kept is None else np.flatnonzero(used.kept)[chosen])
        taught = Sums({key: Distribution.of(each) for key, each in given.items()})
        return cls(reading, rows, counts, shares, tally, taught, *whole, frozenset(crowded))

    @property
    def nobs(self) -> int:
        """The number of rows in use."""
        return int(self.tally[4])

    def warn_of_totals(self) -> None:
        """Warn if the last row is in use, and in some column is the sum of the others."""

        def holds_total(key: Any) -> bool:
            x, last = (f[key].to_numpy(float, na_value=np.nan) for f in (self.rows, self.last))
            return ends_in_total(np.r_[x[x != last], last], self.sums[key])

        if len(self.reading.inputs(self.last).rows):
            name_totals([str(k) for k in self.sums.index if holds_total(k)], self.last.index, 0)

    def __add__(self, other: Survey) -> Survey:
        from dask.dataframe.dispatch import concat

        both = [each for each in (self, other) if len(each.rows)] or [self]
        rows, copies = concat([e.rows for e in both]), np.concatenate([e.copies for e in both])
        merged = Survey.of(self.reading, rows, copies)
        return replace(
            merged,
            tally=self.tally + other.tally,
            taught=self.taught + other.taught,
            checksum=self.checksum + other.checksum,
            sums=self.sums.add(other.sums, fill_value=0),
            last=other.last if len(other.last) else self.last,
            crowded=merged.crowded | self.crowded | other.crowded,
        )


def hashed(column: Any) -> Array:
    """Return 64 random-looking bits for each value, which every process agrees on."""
    # A whole number is the same value in a partition that a missing one has turned to floats.
    whole = type(column) is np.ndarray and column.dtype.kind == "i"
    exact = whole and np.abs(column).max(initial=0) < 2**53
    return pd.util.hash_array(column.astype(float) if exact else column)


def checksum(inputs: Inputs) -> int:
    """Return a sum over the usable rows that changes with their values, but not their order."""
    total = np.ones(len(inputs.rows), np.uint32)
    for column in _columns(inputs):
        if column.dtype.kind in "fib":
            # Single precision ignores rounding, which varies with the order of a frame's own sums.
            with np.errstate(over="ignore"):
                total += as_floats(column, "").astype(np.float32).view(np.uint32)
        elif column.dtype.kind in "mM":
            total += hashed(column).astype(np.uint32)
        else:
            codes, labels = pd.factorize(column)
            total += np.append(hashed(labels).astype(np.uint32), np.uint32(0))[codes]
        total *= np.uint32(0x9E3779B9)
        total ^= total >> np.uint32(15)
    return int(total.sum(dtype=np.uint64))


def _column_sums(part: pd.DataFrame) -> pd.Series:
    numeric = ((key, column) for key, column in part.items() if column.dtype.kind in "fiu")
    with np.errstate(all="ignore"):  # Rows outside the subset may be infinite.
        sums = {key: np.nansum(c.to_numpy(float, na_value=np.nan)) for key, c in numeric}
    return pd.Series(sums, dtype=float)


def _columns(inputs: Inputs) -> list[Any]:
    return [*inputs.raw.values(), *(c for c in inputs.per_row.values() if c is not None)]


def _hashes(columns: list[Any]) -> Array:
    total = hashed(columns[0])
    for column in columns[1:]:
        total *= np.uint64(0x9E3779B97F4A7C15)
        total += hashed(column)
    return total


def _strata(terms: Terms, values: dict[Term, Value]) -> dict[str, Array]:
    """Return the levels of each factor, and of each set of them that a term crosses."""
    codes = {term: pd.factorize(v.column)[0] for term, v in values.items() if v.is_factor}
    smooths = ([*args, by] for args, by in terms.smooths())
    sets = [*([term] for term in codes), *terms.linear, *smooths]
    crossed = dict.fromkeys(tuple(term for term in each if term in codes) for each in sets)
    return {
        ":".join(t.name for t in each): combinations([codes[t] for t in each], len(codes[each[0]]))
        for each in crossed
        if each
    }


class _Sample:
    """A bottom-k sample: the row numbers with the lowest hashes, overall and within strata."""

    def __init__(self, hashes: Array, copies: Array | None) -> None:
        share = 1.3 * sizes.SAMPLE_ROWS / len(hashes)
        low = np.flatnonzero(hashes < np.uint64(min(share, 0.999) * 2.0**64))
        if len(pd.unique(hashes[low])) < sizes.SAMPLE_ROWS:
            low = np.arange(len(hashes))
        codes, distinct = pd.factorize(hashes[low])
        firsts = np.empty(len(distinct), dtype=np.intp)
        firsts[codes[::-1]] = low[::-1]
        order = np.argsort(distinct)[: sizes.SAMPLE_ROWS]
        self.counts = np.bincount(codes, None if copies is None else copies[low])[order]
        self.hashes, self.drawn = hashes, firsts[order]
        self.is_whole = len(distinct) < sizes.SAMPLE_ROWS
        self.limit = 2.0**64 if self.is_whole else float(distinct[order[-1]])
        # The rows of each draw, and the highest hash that their stratum admits.
        self.others = [(self.drawn, np.full(len(order), self.limit))]

    def _add_lowest(self, rows: Array, labels: Array, count: int) -> None:
        found = pd.DataFrame({"label": labels, "hash": self.hashes[rows]}, rows)
        found = found.drop_duplicates("hash").sort_values("hash")
        found = found.groupby("label", sort=False).head(count)
        groups = found.groupby("label", sort=False)["hash"]
        limits = np.where(groups.transform("size") == LEVEL_ROWS, groups.transform("max"), 2.0**64)
        self.others.append((found.index.to_numpy(), limits))

    def add(self, levels: Array) -> None:
        """Add rows of the rare levels."""
        rare = np.bincount(levels[self.drawn], minlength=levels.max() + 1) < LEVEL_ROWS
        if rare.any() and not self.is_whole:
            rows = np.flatnonzero(rare.take(levels))
            self._add_lowest(rows, levels[rows], LEVEL_ROWS)

    def add_outermost(self, x: Array) -> None:
        """Add a row for each of the least and the greatest values."""
        values = np.unique(x[self.drawn])
        for side in () if self.is_whole else (1, -1):
            known = values[::side][:OUTER_VALUES]
            limit = known[-1] if len(known) == OUTER_VALUES else side * np.inf
            rows = np.flatnonzero(x <= limit if side > 0 else x >= limit)
            rows = rows[~np.isin(x[rows], known)]
            rows = rows[np.isin(x[rows], np.union1d(known, x[rows])[::side][:OUTER_VALUES])]
            self._add_lowest(rows, x[rows], 1)

    def chosen(self) -> tuple[Array, Array, Array]:
        """Return the rows in the order of their hashes, with their `copies` and `shares`."""
        rows, limits = map(np.concatenate, zip(*self.others, strict=True))
        _, firsts, inverse = np.unique(self.hashes[rows], return_index=True, return_inverse=True)
        reach = np.zeros(len(firsts))
        np.maximum.at(reach, inverse, limits)
        copies = np.r_[self.counts, np.ones(len(firsts) - len(self.counts))]
        return rows[firsts], copies, self.limit / reach


@dataclass(frozen=True, eq=False)
class Distribution:
    """The count, mean, variance and evenly spaced quantiles of some values. These add."""

    count: int
    mean: float
    variance: float
    quantiles: Array

    @classmethod
    def of(cls, values: Any) -> Distribution:
        """Summarise some numbers."""
        x = np.sort(np.asarray(values, dtype=float))
        return cls(len(x), x.mean(), x.var(), x[np.rint(_QUANTILES * (len(x) - 1)).astype(int)])

    def __add__(self, other: Distribution) -> Distribution:
        count = self.count + other.count
        share, gap = other.count / count, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        values = np.r_[self.quantiles, other.quantiles]
        order = np.argsort(values, kind="stable")
        mass = np.repeat([1 - share, share], len(_QUANTILES))[order]
        ranks = np.cumsum(mass) - mass / 2
        quantiles = np.interp(_QUANTILES, (ranks - ranks[0]) / np.ptp(ranks), values[order])
        return Distribution(count, self.mean + share * gap, variance, quantiles)

    def like(self, transform: Any) -> Array:
        """Return values with the same moments, for patsy's scalings; else the same quantiles."""
        import patsy

        if transform not in (patsy.center, patsy.standardize):
            return self.quantiles
        signs = np.resize([-1.0, 1.0], min(self.count // 2 * 2, 100_000))
        return self.mean + signs * self.variance**0.5
