"""A summary as text, HTML, LaTeX and CSV.

statsmodels' own tables are slow to import, and do not escape their cells.
"""

from __future__ import annotations

import csv
import io
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from kernstat.report.wording import (
    fixed,
    for_csv,
    for_html,
    for_latex,
    limit_names,
    number,
    one_line,
)

Pairs = Sequence[tuple[str, object]]
WIDTH, GAP = 78, 2


class Table:
    """One table of a summary, with the common methods of statsmodels' ``SimpleTable``.

    Parameters
    ----------
    title : str
        What the table shows.
    columns : sequence of str
        The heading of each column, the first included; empty for none.
    rows : iterable of sequences
        The cells, already formatted. The first of each row is its name.

    Attributes
    ----------
    data : list of list of str
        The headings, if any, and then the rows.
    """

    def __init__(
        self, title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]
    ) -> None:
        self.title = one_line(title)
        self._head = [[one_line(name) for name in columns]] if columns else []
        self._body = [[one_line(cell) for cell in row] for row in rows]
        self.data = self._head + self._body

    def as_text(self, width: int = WIDTH) -> str:
        """Return the table as plain text, `width` wide if its cells allow."""
        lines = self._lines(width)
        width = max(width, *map(len, lines))
        if self._head:
            lines.insert(1, "-" * width)
        return "\n".join([*self._title_lines(width), "=" * width, *lines, "=" * width])

    def as_html(self) -> str:
        """Return the table as HTML."""
        lines = ['<table class="simpletable">', f"<caption>{for_html(self.title)}</caption>"]
        for row in self.data:
            heading = bool(self._head) and row is self.data[0]
            cells = (_html_cell(cell, heading, self._is_name(j)) for j, cell in enumerate(row))
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return "\n".join([*lines, "</table>"])

    def as_latex_tabular(self) -> str:
        """Return the table as LaTeX, which needs the booktabs package."""
        sides = "".join("l" if self._is_name(j) else "r" for j in range(len(self.data[0])))
        lines = [" & ".join(map(for_latex, row)) + r" \\" for row in self.data]
        if self._head:
            lines.insert(1, r"\midrule")
        top = [r"\begin{center}", rf"\textbf{{{for_latex(self.title)}}}\par\nopagebreak\smallskip"]
        top += [rf"\begin{{tabular}}{{{sides}}}", r"\toprule"]
        return "\n".join([*top, *lines, r"\bottomrule", r"\end{tabular}", r"\end{center}"])

    def as_csv(self) -> str:
        """Return the table as CSV, under a line with its title."""
        return _csv([[self.title], *self.data])

    def _is_name(self, column: int) -> bool:
        return column == 0

    def _title_lines(self, width: int) -> list[str]:
        return textwrap.wrap(self.title, width)

    def _lines(self, width: int) -> list[str]:
        first, *others = (max(map(len, column)) for column in zip(*self.data, strict=True))
        padding = (width - first - sum(others)) // max(len(others), 1)
        others = [size + min(max(padding, GAP), 6) for size in others]
        first = max(first, width - sum(others))
        return [row[0].ljust(first) + "".join(map(str.rjust, row[1:], others)) for row in self.data]

    def __str__(self) -> str:
        return self.as_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.as_html()

    def _repr_latex_(self) -> str:
        return self.as_latex_tabular()


class _Header(Table):
    """Two columns of names with their values."""

    def __init__(self, title: str, left: Pairs, right: Pairs) -> None:
        sides = ([(f"{name}:", value) for name, value in side] for side in (left, right))
        super().__init__(title, (), [(*a, *b) for a, b in zip_longest(*sides, fillvalue=("", ""))])

    def _is_name(self, column: int) -> bool:
        return column % 2 == 0

    def _title_lines(self, width: int) -> list[str]:
        return [line.center(width).rstrip() for line in super()._title_lines(width)]

    def _lines(self, width: int) -> list[str]:
        left, right = ([row[j : j + 2] for row in self.data] for j in (0, 2))
        needs = [max(len(name + value) + 1 for name, value in side) for side in (left, right)]
        room = width - 3
        if sum(needs) > room:
            return [_spread(pair, width) for pair in left + right if pair[0]]
        first = min(max(room // 2, needs[0]), room - needs[1])
        return [
            f"{_spread(a, first)}   {_spread(b, room - first)}".rstrip()
            for a, b in zip(left, right, strict=True)
        ]


class Summary:
    """A block of names and values, some tables, and notes. It prints as text.

    Parameters
    ----------
    title : str
        The title.
    left, right : sequence of (str, object)
        The names and values in the two columns of the first block.
    tables : iterable of Table
        The tables below it.
    notes : iterable of str
        What else the reader should know.

    Attributes
    ----------
    tables : list of Table
        The first block, and then the other tables, as in statsmodels.
    notes : list of str
        The notes.
    """

    def __init__(
        self,
        title: str,
        left: Pairs,
        right: Pairs = (),
        tables: Iterable[Table] = (),
        notes: Iterable[str] = (),
    ) -> None:
        self.tables = [_Header(title, left, right), *tables]
        self.notes = [one_line(note) for note in notes]

    def to_state(self) -> list[Any]:
        """Return the summary as plain data."""
        first, *others = self.tables
        sides = [[[r[j][:-1], r[j + 1]] for r in first.data if r[j]] for j in (0, 2)]
        tables = [[each.title, each._head and each._head[0], each._body] for each in others]
        return [first.title, *sides, tables, self.notes]

    @classmethod
    def from_state(cls, state: list[Any]) -> Summary:
        """Return the summary that `to_state` stored."""
        title, left, right, tables, notes = state
        return cls(title, left, right, [Table(*each) for each in tables], notes)

    def as_text(self) -> str:
        """Return the summary as plain text."""
        blocks = [table.as_text() for table in self.tables]
        if self.notes:
            notes = (
                textwrap.fill(note, WIDTH, subsequent_indent="    ", break_on_hyphens=False)
                for note in self._numbered()
            )
            blocks.append("\n".join(notes))
        return "\n\n".join(blocks)

    def as_html(self) -> str:
        """Return the summary as HTML."""
        parts = [table.as_html() for table in self.tables]
        if self.notes:
            notes = "<br>\n".join(map(for_html, self._numbered()))
            parts.append(f'<p style="max-width: 48em">{notes}</p>')
        return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])

    def as_latex(self) -> str:
        """Return the summary as LaTeX, which needs the booktabs package."""
        notes = [rf"\noindent {for_latex(note)}" for note in self._numbered()]
        return "\n\n".join([table.as_latex_tabular() for table in self.tables] + notes)

    def as_csv(self) -> str:
        """Return the summary as CSV, with an empty line between the tables."""
        notes = [_csv([note] for note in self._numbered())] if self.notes else []
        return "\n".join([table.as_csv() for table in self.tables] + notes)

    def _numbered(self) -> list[str]:
        notes = [f"[{j}] {note}" for j, note in enumerate(self.notes, 1)]
        return ["Notes:", *notes] if notes else []

    def __str__(self) -> str:
        return self.as_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.as_html()

    def _repr_latex_(self) -> str:
        return self.as_latex()


def _spread(pair: Sequence[str], width: int) -> str:
    name, value = pair
    return f"{name} {value.rjust(width - len(name) - 1)}"


def _html_cell(text: str, heading: bool, name: bool) -> str:
    tag, side = "th" if heading or name else "td", "left" if name else "right"
    return f'<{tag} style="text-align: {side}; padding: 0.1em 0.6em">{for_html(text)}</{tag}>'


def _csv(rows: Iterable[Sequence[str]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(for_csv, row) for row in rows)
    return buffer.getvalue()


def effects_table(
    title: str, names: list[str], effects: Any, student: bool, alpha: float, head: str = "coef"
) -> Table:
    """Return the table of estimates, each with its standard error, t, p-value and two limits."""
    rows = [
        [name, number(coef), number(se), fixed(t), fixed(p), number(low), number(high)]
        for name, (coef, se, t, p, low, high) in zip(names, effects, strict=True)
    ]
    t = "t" if student else "z"
    return Table(title, ["", head, "std err", t, f"P>|{t}|", *limit_names(alpha)], rows)
