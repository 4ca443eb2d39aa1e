"""Numbers as text, and text made safe for each format."""

from __future__ import annotations

import html
import math
import re

_NUMBER = re.compile(r"-?(\d[\d,]*\.?\d*(e[-+]\d+)?%?|inf)")
_LATEX = str.maketrans(
    {
        **{char: "\\" + char for char in "&%$#_{}"},
        # After a line break, LaTeX would read these as its options.
        **{char: "{" + char + "}" for char in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\`{}",
    }
)


def number(value: float, digits: int = 4) -> str:
    """Return a number with at least `digits` significant digits, in any units."""
    if value == 0 or not math.isfinite(value):
        return f"{value + 0.0:g}"
    magnitude = int(f"{value:.{digits - 1}e}".partition("e")[2])
    if not -4 <= magnitude < max(digits, 8):
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(digits - 1 - magnitude, 0)}f}"


def fixed(value: float, decimals: int = 3) -> str:
    """Return a number without units, such as a statistic, to a fixed number of decimals."""
    return f"{value:z.{decimals}f}" if abs(value) < 1e8 else number(value)


def percent(share: float) -> str:
    """Return a share as a percentage, such as "95%"."""
    return f"{100 * share:.10g}%"


def one_line(text: object) -> str:
    """Return text without line breaks or other control characters."""
    return re.sub(r"[\x00-\x1f\x7f]", " ", str(text))


def for_html(text: str) -> str:
    """Return text that neither a browser nor a notebook's MathJax will interpret."""
    return html.escape(text).replace("$", "<span>$</span>")


def for_latex(text: str) -> str:
    """Return text that LaTeX prints as it is; numbers get a true minus sign."""
    escaped = text.translate(_LATEX)
    return escaped.replace("-", "$-$") if _NUMBER.fullmatch(text) else escaped.replace("--", "-{}-")


def for_csv(text: str) -> str:
    """Return text that a spreadsheet will not run as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" + text if risky else text
