"""Numbers and words as they are printed, and text made safe for each format."""

from __future__ import annotations

import html
import math
import re

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data import Dataset, Numeric
from kernstat.data.setting import Setting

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


_SELECTORS = {
    "auto": "auto",
    "aicc": "AICc",
    "rot": "rule of thumb",
    "plugin": "plug-in",
    "adaptive": "adaptive",
}
_UNITS = (("days", 1), ("hours", 24), ("minutes", 1440), ("seconds", 86_400))


def selector_name(name: str) -> str:
    """Return the printed name of a criterion or rule."""
    return _SELECTORS.get(name, name.upper())


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def width_text(variable: Numeric, width: float) -> str:
    """Return a bandwidth, with a handy unit for times."""
    if not variable.is_time:
        return number(width)
    unit, per_day = next((pair for pair in _UNITS if width * pair[1] >= 1), _UNITS[-1])
    return f"{width * per_day:.4g} {unit}" if width < 1e3 else f"{width:.0f} days"


def value_texts(variable: Numeric, floats: Array) -> list[str]:
    """Return values of a predictor, with digits enough to tell them apart."""
    values = variable.decode(floats)
    if variable.is_time:
        if isinstance(values, pd.DatetimeIndex):
            values = values.tz_localize(None)
        reach = np.ptp(floats)
        return list(
            (values.floor("D" if reach > 60 else "s") if reach > 1e-3 else values).astype(str)
        )
    digits = digits_for(values, np.ptp(floats))
    whole = (values == np.rint(values)).all() and np.abs(values).max() < 1e15
    return [f"{value:.0f}" if whole else number(value, digits) for value in values]


def digits_for(values: Array, spread: float) -> int:
    """Return how many significant digits show differences of a tenth of `spread`."""
    size = np.abs(values[np.isfinite(values)]).max(initial=0)
    if not 1e-13 * size < spread < size:
        return 4
    return int(np.clip(np.log10(size / spread) + 2.5, 4, 12))


def held_text(data: Dataset, others: bool, at: Setting | None = None) -> str:
    """Return where the rest of the model is held while a predictor varies, or nothing."""
    at = at or Setting()
    parts = ["other predictors at their median"] if others and len(data.numeric) > 1 else []
    unset = data.absorbed and at.absorbed is None
    other = "" if at.linear is None else "any other "
    parts += [f"{other}linear terms at their mean"] if data.linear_names else []
    parts += ["absorbed factors at their commonest level"] if unset else []
    parts += ["random effects at 0"] if data.random and at.random is None else []
    parts += ["the offset at 0 (exposure 1)"] if data.offset is not None else []
    return ", ".join(parts)


def limit_names(alpha: float) -> list[str]:
    """Return the headings of an interval's two columns."""
    return [f"[{alpha / 2:.10g}", f"{1 - alpha / 2:.10g}]"]
