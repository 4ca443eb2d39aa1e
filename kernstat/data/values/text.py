"""Recognise numbers and dates that were left as text, and say how to convert them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import pandas as pd

from kernstat.data.values.columns import Column
from kernstat.exceptions import KernstatWarning, warn

_SAMPLE = 2000
_MOST_LEVELS = 20
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.I)
_DECORATED = re.compile(r"['(]?[-+−]?[$€£¥]?\s*-?[.,]?\d[\d.,'’_\s]*(e[-+]?\d+)?[%$€£¥)-]?", re.I)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d))([T\s].*)?"
    r"|\d{4}[-/](0?\d|1[012])|\d\d?/\d{4}|\d{4}-?Q[1-4]|\d{8}T\d.*|\d\d?:\d\d(:\d\d.*)?"
    rf"|(\w+,\s)?(\d\d?\w*[-.\s]+)?{_MONTH}[-\s]+\d.*",
    re.I,
)


def misread(column: Column, name: str) -> str | None:
    """Return the cause and cure if a text column is mostly numbers or dates, else None."""
    sample = pd.Series(column[:: len(column) // _SAMPLE + 1], dtype=object).dropna()
    counts = sample.astype(str).str.strip().value_counts(sort=False)
    dates = [text for text in counts.index if _DATE.fullmatch(text)]
    if _is_most(dates, counts):
        return (
            f"{name!r} holds dates as text, such as {dates[0]!r}. Convert it with "
            "pd.to_datetime, giving format= where day and month could be confused"
        )
    numbers = [text for text in counts.index if _DECORATED.fullmatch(text)]
    if _is_most(numbers, counts):
        return f"{name!r} holds numbers as text{_obstacle(column, numbers)}"
    return None


def not_numeric(column: Column, name: str) -> TypeError:
    """Return the error for labels where numbers are needed."""
    problem = misread(column, name)
    if problem:
        return TypeError(f"{problem}.")
    example = next(iter(column[~pd.isna(column)]), "")
    return TypeError(
        f"{name!r} must be numeric, but holds labels such as {example!r}. Convert it to numbers; "
        f"comparing it with one label (== {example!r}) gives a 0/1 variable."
    )


def check_factor(column: Column, levels: Sequence[Any], name: str) -> None:
    """Refuse text that was not marked as a factor and is unlikely to be meant as one."""
    problem = misread(column, name)
    if not problem and len(levels) > min(max(_MOST_LEVELS, len(column) // 2), len(column) - 1) > 2:
        problem = (
            f"{name!r} is text with {len(levels)} different values in {len(column)} rows, such "
            f"as {levels[0]!r}. Convert it with pd.to_numeric or pd.to_datetime"
        )
    if problem:
        quoted = name if name.isidentifier() else f"Q({name!r})"
        raise TypeError(
            f"{problem}. If its values are groups, write C({quoted}) in the formula or make it "
            "a category column."
        )


def check_spelling(levels: Sequence[Any], name: str) -> None:
    """Refuse levels that are blank, or differ only in padding or in how accents are encoded."""
    seen: dict[str, str] = {}
    for level in (level for level in levels if isinstance(level, str)):
        if level.isspace():
            raise ValueError(
                f"{name!r} has the blank level {level!r}. Replace it with a name, or with NaN "
                "to drop those rows."
            )
        twin = seen.setdefault(unicodedata.normalize("NFC", level.strip()), level)
        if twin != level:
            raise ValueError(
                f"{name!r} has the levels {twin!a} and {level!a}, which differ only in spaces or "
                "encoding. Merge them with .str.strip().str.normalize('NFC')."
            )


def warn_of_twins(levels: Sequence[Any], name: str) -> None:
    """Warn of levels that differ only in case, width, invisible characters or a final stop."""
    alike: dict[str, list[str]] = {}
    for level in (level for level in levels if isinstance(level, str)):
        key = unicodedata.normalize("NFKC", level).casefold()
        key = key if key.isprintable() else "".join(filter(str.isprintable, key))
        alike.setdefault(key.strip().rstrip(".。"), []).append(level)
    twins = [" and ".join(map(repr, each)) for each in alike.values() if len(each) > 1]
    if twins:
        more = f" (and {len(twins) - 3} more such sets)" if twins[3:] else ""
        warn(
            f"{name!r} has the levels {'; '.join(twins[:3])}{more}, which differ only in case, "
            "width, invisible characters or a final full stop, and are kept apart. If they are "
            "the same, merge them with .replace, or with "
            ".str.normalize('NFKC').str.casefold().str.rstrip('.').",
            KernstatWarning,
        )


def _is_most(matches: list[str], counts: pd.Series) -> bool:
    """Return whether the matches are most of the distinct values, or most of the rows."""
    return 2 * len(matches) > len(counts) or 2 * counts[matches].sum() > counts.sum()


def _obstacle(column: Column, numbers: list[str]) -> str:
    """Return what kept the numbers from being read, and how to get past it."""
    marked = [text for text in numbers if not _PLAIN.fullmatch(text)]
    if marked and re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", marked[0], re.I):
        return (
            f", such as {marked[0]!r}. Give read_csv the decimal mark or thousands separator "
            "(decimal=',' or thousands=','), or remove it and use pd.to_numeric"
        )
    if marked:
        return (
            f", such as {marked[0]!r}. Remove the symbols and separators with .str.replace, "
            "then use pd.to_numeric"
        )
    texts = (str(value) for value in pd.unique(column) if not pd.isna(value))
    stray = next((text for text in texts if not _PLAIN.fullmatch(text.strip())), None)
    if stray is None:
        # The value that made it text may be in a row that was dropped.
        return f", such as {numbers[0]!r}. Convert it with pd.to_numeric(..., errors='coerce')"
    return (
        f", because of the value {stray!r}. Correct it, or if it means missing, give "
        f"read_csv na_values=[{stray!r}] or use pd.to_numeric(..., errors='coerce')"
    )
