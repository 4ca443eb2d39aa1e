"""The words and values that describe a fit, in the user's terms."""

from __future__ import annotations

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data import Dataset, Numeric
from kernstat.data.setting import Setting
from kernstat.report.text import number
from kernstat.report.views import CurveView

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
    parts += ["the offset at 0 (exposure 1)"] if data.offset is not None else []
    return ", ".join(parts)


def held_caption(view: CurveView, varied: int) -> str:
    """Return that for a plot in which so many predictors vary."""
    data, at = view.data, view.at
    free = sum(variable not in at.values for variable in data.numeric)
    parts = [f"at {at}"] if at.given else []
    # The other terms cancel in a difference.
    rest = data.part((*data.numeric, *data.factors)) if view.versus.given else data
    text = ", ".join(filter(None, [*parts, held_text(rest, free > varied, at)]))
    return text[:1].upper() + text[1:]


def estimate_name(view: CurveView) -> str:
    """Return the name of the response, of its derivative, or of a difference in either."""
    name = str(view.data.response)
    if view.order:
        variable = view.data.numeric[view.axis]
        power = ["", "²", "³", "⁴", "⁵"][view.order - 1]
        unit = f" (per day{power})" if variable.is_time else ""
        name = f"d{power} {name} / d {variable.name}{power}{unit}"
    if view.versus.given:
        name += f" vs. {view.versus}" + " (link scale)" * view.linked
    return name


def limit_names(alpha: float) -> list[str]:
    """Return the headings of an interval's two columns."""
    return [f"[{alpha / 2:.10g}", f"{1 - alpha / 2:.10g}]"]
