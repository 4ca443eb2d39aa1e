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
from kernstat.data.dataset import Dataset, from_outline, outline
from kernstat.data.formula.terms import Terms, variables
from kernstat.data.inputs import Inputs
from kernstat.data.partitioned import frame as frames
from kernstat.data.partitioned.sums import Sums
from kernstat.data.partitioned.survey import Reading, Survey, checksum, hashed
from kernstat.data.rows import RowsInUse, group_codes, no_rows
from kernstat.data.values.columns import Table, cut
from kernstat.data.variables import as_floats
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
        if terms.grouped(True):
            unsupported("A random effect")
        if terms.groupings:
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
        self.survey = frames.total(self._narrowed(), partial(Survey.of, self.reading))
        if self.is_small:
            return Table(self.collected())
        first = self.survey
        for term in terms.computed():
            term.lessons = {s: d.like for (c, s), d in first.taught.items() if c == term.code}
        if first.nobs and (wrapped := [term for term in terms.computed() if term.wraps_state]):
            # Which rows these leave valid is known only once their transforms have learnt.
            for term in wrapped:
                term.evaluate(self.reading.inputs(first.rows).raw)
            self.survey = frames.total(self._narrowed(), partial(Survey.of, self.reading))
            _check_unchanged(self.survey.checksum, first.checksum)
        if not self.survey.nobs:
            no_rows(*self.survey.tally[:3].tolist())
        first.warn_of_totals()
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
        copies = None if self.is_small else data.in_use(self.survey.copies * self.survey.shares)
        frame, reading = self._narrowed(clusters), replace(self.reading, terms=None)  # type: ignore[arg-type]
        return Rows(frame, copies, outline(data), reading, clusters, unit, self.survey.checksum)


@dataclass(eq=False)
class Rows:
    """The rows of a Dask frame, which the workers turn into chunks of numbers.

    Attributes
    ----------
    frame : Dask DataFrame
        The columns in use.
    copies : ndarray
        How many of the rows each of the sample stands for, up to a common factor.
    outline, reading, clusters, sampling_unit
        The dataset without its rows, the columns to read, and the mean of any sampling weights.
    checksum : int
        That of the rows in the first pass.
    """

    frame: Any
    copies: Array | None
    outline: dict[str, Any]
    reading: Reading
    clusters: Sequence[str]
    sampling_unit: float
    checksum: int

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("frame", "copies", "_data")}

    @cached_property
    def _data(self) -> Dataset:
        return from_outline(self.outline)

    def total(self, measure: Callable[[Chunk], Any]) -> Any:
        """Return the sum of a measure of the chunks, which is not called on empty ones."""
        found = frames.total(self.frame, partial(self._measured, measure))
        _check_unchanged(found["checksum"], self.checksum)
        return found.get("value")

    def series(self, compute: Callable[[Chunk], Array]) -> Any:
        """Return a lazy Series with a value for each row, which is NaN unless it is in use."""
        return frames.lazily(self.frame, partial(self._labelled, compute))

    def predictions(self, frame: Any, compute: Callable[[Any], Array], **offsets: Any) -> Any:
        """Return a lazy Series for another frame, by a function of its points and offsets."""
        predictors = self._data.terms.predictors()
        names = [*variables(predictors), *(term.name for term in predictors)]
        for role, value in offsets.items():
            frame, offsets[role] = frames.with_column(frame, value, role)
            given = self.reading.options.get(role) if value is None else offsets[role]
            names += [given] if isinstance(given, str) else []
        # Check the columns now, on the empty header, since the result is lazy.
        self._data.encode(frame._meta, **offsets)
        return frames.lazily(frames.narrowed(frame, names), partial(self._new, compute, offsets))

    def _read(self, part: pd.DataFrame) -> tuple[Chunk | None, RowsInUse, Inputs]:
        terms = self._data.terms
        reading = replace(self.reading, terms=terms)
        inputs = reading.inputs(part)
        values, complete = reading.read(inputs, lambda term, raw: term.evaluate(raw))
        rows = inputs.rows.only(complete)
        if not len(rows):
            return None, rows, inputs
        per_row = {name: cut(column, complete) for name, column in inputs.per_row.items()}
        if inputs.sampled:
            per_row["weights"] = per_row["weights"] / self.sampling_unit
        ways = (group_codes(name, part, rows, False) for name in self.clusters)
        chunk = Chunk(
            self._data.design.encode({term: value.column for term, value in values.items()}),
            terms.response and as_floats(values[terms.response].column, terms.response.name),
            counts=per_row.pop("repeats"),
            **{name: per_row[name] for name in ("weights", "offset", "treatment")},
            clusters=tuple((hashed(labels), codes) for codes, labels in ways),
        )
        return chunk, rows, inputs

    def _measured(self, measure: Callable[[Chunk], Any], part: pd.DataFrame) -> Sums:
        chunk, _, inputs = self._read(part)
        return Sums({"value": measure(chunk)} if chunk else {}, checksum=checksum(inputs))

    def _labelled(self, compute: Callable[[Chunk], Array], part: pd.DataFrame) -> pd.Series:
        chunk, rows, _ = self._read(part)
        values = np.full(len(part), np.nan)
        if chunk:
            values[rows.mask()] = compute(chunk)
        return pd.Series(values, part.index)

    def _new(self, compute: Callable, offsets: dict[str, Any], part: pd.DataFrame) -> pd.Series:
        new, values = self._data.encode(part, **offsets), np.full(len(part), np.nan)
        if new.at:
            values[new.valid] = compute(Chunk(new.at, None, None, None, new.offset, None, ()))
        return pd.Series(values, part.index)


def _check_unchanged(found: int, expected: int) -> None:
    if found != expected:
        unsupported(
            "Reading other rows in each pass",
            "Give any random step a seed, or fix the rows with data.persist() or in a file",
        )
