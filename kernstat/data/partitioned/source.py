"""A Dask frame as the data of one model: a sample to build it on, and passes over all the rows."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kernstat import sizes
from kernstat.common.arrays import Array, Chunk
from kernstat.common.lazy import cached_property
from kernstat.data.dataset import Dataset
from kernstat.data.formula.terms import Terms, variables
from kernstat.data.groups import group_labels
from kernstat.data.inputs import Inputs
from kernstat.data.numeric import as_floats
from kernstat.data.outline import from_outline, outline
from kernstat.data.partitioned import frame as frames
from kernstat.data.partitioned.survey import Reading, Survey, checksum, hashed
from kernstat.data.rows import RowsInUse, no_rows
from kernstat.data.values.columns import Table, cut
from kernstat.exceptions import unsupported


@dataclass(eq=False)
class Source:
    """A Dask frame, which `from_formula` takes in place of a table, and its survey.

    Attributes
    ----------
    frame : Dask DataFrame
        The user's, with any options that came as Series.
    most_axes : (int, str, str)
        The limit on the numeric variables of a smooth, and the cause and cure for its error.
    """

    frame: Any
    most_axes: tuple[int, str, str] = (
        sizes.MAX_PARTITIONED_AXES,
        "A smooth of {} numeric predictors",
        "Use a sum, by ks.gam",
    )
    reading: Reading = field(init=False)
    survey: Survey = field(init=False)

    def sample(self, terms: Terms, options: dict[str, Any], subset: Any, missing: str) -> Table:
        """Return the rows for `terms` to learn from, in one pass. A small frame is read whole."""
        if terms.absorbed:
            unsupported("Absorbing effects with |", "Write the factor as a term, C(g)")
        if subset is not None and not isinstance(subset, str):
            unsupported("subset, as values in memory,", "Give a Dask Series, or filter")
        named = {role: name for role, name in options.items() if name is not None}
        self.reading = Reading(terms, named, subset, missing, frames.loose_categories(self.frame))
        header = frames.Header(self.frame)
        for role, name in (named | ({"subset": subset} if subset else {})).items():
            header.option(name, role)
        most, what, cure = self.most_axes
        if terms.curves is None and len(terms.smooth) > most:
            peeked = (t.peek({v: header.read(v) for v in t.variables})[0] for t in terms.smooth)
            if (count := sum(not value.is_factor for value in peeked)) > most:
                unsupported(what.format(count), cure)
        self.survey = survey = frames.total(self._narrowed(), partial(Survey.of, self.reading))
        if self.is_small:
            return Table(self.collected())
        if not len(survey.rows):
            no_rows(*survey.tally[:3].tolist())
        survey.warn_of_totals()
        for term in terms.computed():
            term.lessons = {s: d.like for (c, s), d in survey.taught.items() if c == term.code}
        if wrapped := [term for term in terms.computed() if term.wraps_state]:
            # Which rows these leave valid is known only once their transforms have learnt.
            raw = self.reading.inputs(survey.rows).raw
            for term in wrapped:
                term.evaluate(raw)
            self.survey = frames.total(self._narrowed(), partial(Survey.of, self.reading))
            _check_unchanged(self.survey.checksum, survey.checksum)
            if not len(self.survey.rows):
                no_rows(*self.survey.tally[:3].tolist())
        return Table(self.survey.rows)

    def check(self) -> None:
        """Refuse factors that have too many levels in the whole frame."""
        for name in sorted(self.survey.crowded):
            unsupported(
                f"{name}, with over {sizes.MAX_PARTITIONED_LEVELS:,} levels,", "Merge the rare ones"
            )

    def recounted(self, message: str) -> str:
        """Return a message about the sample with the number of all the rows in place of its own."""
        if not hasattr(self, "survey") or self.is_small:
            return message
        for text in (" {} row", " {:,} row", " {:,} at or above"):
            message = message.replace(
                text.format(len(self.survey.rows)), text.format(self.survey.nobs)
            )
        return message

    @property
    def is_small(self) -> bool:
        """Whether there are no more rows than a sample would hold."""
        return bool(self.survey.tally[0] <= sizes.SAMPLE_ROWS)

    @property
    def n_made_missing(self) -> int:
        """The number of complete rows in which the formula makes NaN, that the sample lacks."""
        return 0 if self.is_small else int(self.survey.tally[3])

    def _narrowed(self, others: Sequence[str] = ()) -> Any:
        return frames.narrowed(self.frame, [*self.reading.names, *others])

    def collected(self, others: Sequence[str] = ()) -> pd.DataFrame:
        """Return a small frame whole, with some `others` beside the model's columns."""
        assert self.is_small
        rows = self._narrowed(others).compute()
        _check_unchanged(checksum(self.reading.inputs(rows)), self.survey.checksum)
        return rows

    def with_columns(self, values: Sequence[Any], role: str) -> tuple[Source, list[str]]:
        """Return a source that has some columns, given by name or as Series, and their names."""
        other, names = copy.copy(self), []
        for value in values:
            other.frame, name = frames.with_column(other.frame, value, role)
            frames.Header(other.frame).option(name, role)
            names.append(name)
        return other, names

    def rows(self, data: Dataset, clusters: Sequence[str] = ()) -> Rows:
        """Return all the rows, as the dataset that was built on the sample reads them."""
        unit = 1.0
        if data.sampled:
            unit = float(self.survey.rows[self.reading.options["sampling_weights"]].mean())
        reader = _Reader(outline(data), replace(self.reading, terms=None), list(clusters), unit)  # type: ignore[arg-type]
        copies = None if self.is_small else data.in_use(self.survey.copies * self.survey.shares)
        return Rows(self._narrowed(clusters), reader, copies, self.survey.checksum)


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of a Dask frame, in chunks of numbers.

    Attributes
    ----------
    frame : Dask DataFrame
        The columns in use.
    reader : _Reader
        What turns them into numbers.
    copies : ndarray
        How many of the rows each of the sample stands for, up to a common factor.
    checksum : int
        That of the rows in the first pass.
    """

    frame: Any
    reader: _Reader
    copies: Array | None
    checksum: int

    def total(self, measure: Callable[[Chunk], Any]) -> Any:
        """Return the sum of a measure of the chunks, which is not called on empty ones."""
        found = frames.total(self.frame, partial(self.reader.measured, measure))
        _check_unchanged(found.checksum, self.checksum)
        return found.value

    def series(self, compute: Callable[[Chunk], Array]) -> Any:
        """Return a lazy Series with a value for each row, which is NaN unless it is in use."""
        return frames.lazily(self.frame, partial(self.reader.labelled, compute))

    def predictions(self, frame: Any, compute: Callable[[Any], Array], **offsets: Any) -> Any:
        """Return a lazy Series for another frame, by a function of its `NewData`."""
        reader, names = self.reader, []
        for role, value in offsets.items():
            frame, offsets[role] = frames.with_column(frame, value, role)
            given = reader.reading.options.get(role) if value is None else offsets[role]
            names += [given] if isinstance(given, str) else []
        # Check the columns now, on the empty header, since the result is lazy.
        reader.data.encode(frame._meta, **offsets)
        predictors = reader.data.terms.predictors()
        names += [*variables(predictors), *(term.name for term in predictors)]
        return frames.lazily(frames.narrowed(frame, names), partial(reader.new, compute, offsets))


def _check_unchanged(found: int, expected: int) -> None:
    if found != expected:
        unsupported(
            "Reading other rows in each pass",
            "Give any random step a seed, or fix the rows with data.persist() or in a file",
        )


@dataclass(frozen=True)
class _CheckedSum:
    """A sum, or None for that of no rows, with their checksum."""

    value: Any
    checksum: int

    def __add__(self, other: _CheckedSum) -> _CheckedSum:
        both = self.checksum + other.checksum
        if self.value is None or other.value is None:
            return _CheckedSum(other.value if self.value is None else self.value, both)
        return _CheckedSum(self.value + other.value, both)


@dataclass(frozen=True, eq=False)
class _Reader:
    """Turns a partition into numbers on a worker, from the outline of a dataset."""

    outline: dict[str, Any]
    reading: Reading
    clusters: list[str]
    sampling_unit: float

    @cached_property
    def data(self) -> Dataset:
        return from_outline(self.outline)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "data"}

    def _read(self, part: pd.DataFrame) -> tuple[Chunk | None, RowsInUse, Inputs]:
        terms = self.data.terms
        reading = replace(self.reading, terms=terms)
        inputs = reading.inputs(part)
        values, complete = reading.read(inputs, lambda term, raw: term.evaluate(raw))
        rows = inputs.rows.only(complete)
        if not len(rows):
            return None, rows, inputs
        weights = inputs.weights
        if inputs.sampled and weights is not None:
            weights = weights / self.sampling_unit
        ways = (group_labels(name, part, rows) for name in self.clusters)
        chunk = Chunk(
            self.data.design.encode({term: value.column for term, value in values.items()}),
            terms.response and as_floats(values[terms.response].column, terms.response.name),
            cut(weights, complete),
            cut(inputs.repeats, complete),
            cut(inputs.offset, complete),
            cut(inputs.treatment, complete),
            tuple((hashed(labels), codes) for labels, codes in ways),
        )
        return chunk, rows, inputs

    def measured(self, measure: Callable[[Chunk], Any], part: pd.DataFrame) -> _CheckedSum:
        chunk, _, inputs = self._read(part)
        return _CheckedSum(chunk and measure(chunk), checksum(inputs))

    def labelled(self, compute: Callable[[Chunk], Array], part: pd.DataFrame) -> pd.Series:
        chunk, rows, _ = self._read(part)
        values = np.full(len(part), np.nan)
        if chunk:
            values[rows.mask()] = compute(chunk)
        return pd.Series(values, part.index)

    def new(self, compute: Callable, offsets: dict[str, Any], part: pd.DataFrame) -> pd.Series:
        new, values = self.data.encode(part, **offsets), np.full(len(part), np.nan)
        if len(new.points):
            values[new.valid] = compute(new)
        return pd.Series(values, part.index)
