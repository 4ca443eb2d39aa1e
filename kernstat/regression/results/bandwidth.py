"""The window and its candidates, in the user's units."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data import Dataset
from kernstat.regression.estimation import Estimation
from kernstat.regression.options import BandwidthFunction, Span
from kernstat.regression.specification import SmoothTerm
from kernstat.smoothers.windows import Smooth, Widths


def shown_widths(data: Dataset, widths: Array) -> Any:
    """Return the finite widths as numbers or durations; a Series with several predictors."""
    shown = {
        v.name: v.show_width(h) for v, h in zip(data.numeric, widths, strict=True) if h < np.inf
    }
    return pd.Series(shown) if len(widths) > 1 else shown.popitem()[1]


def window_size(estimation: Estimation, curve: int, kind: str) -> Any:
    """Return a curve's "span" or its "bandwidth", which may be a function. One of them is None."""
    (_, data, options, _), window = (
        estimation.specification.curves[curve][0],
        estimation.windows[curve],
    )
    if kind == "span":
        return Span.of(cast(Smooth, window), data.numeric[0]) if window.automatic else window.span
    if isinstance(window.bandwidth, Widths):
        return BandwidthFunction(window.bandwidth, data.numeric[0])
    if isinstance(window.bandwidth, np.ndarray):
        return shown_widths(data, window.bandwidth)
    return window.bandwidth and options.bandwidth


def by_level(estimation: Estimation, smooth: SmoothTerm, of_curve: Callable[[int], Any]) -> Any:
    """Return something of a term's one curve, or a dict of it by level."""
    values, by = [*map(of_curve, estimation.specification.curves_of(smooth))], smooth.term.by_factor
    if by is None or values[0] is None:
        return values[0]
    return dict(zip(estimation.data.factors[by].levels, values, strict=True))


def by_term(estimation: Estimation, of_curve: Callable[[int], Any]) -> Any:
    """Return the same for the one smooth term, or a dict of it by term."""
    smooths = estimation.specification.smooths
    found = {each.term.name: by_level(estimation, each, of_curve) for each in smooths}
    return found.popitem()[1] if len(found) == 1 else found


def candidates(estimation: Estimation, curve: int) -> Any:
    """Return a table of the windows that a curve's search tried, with their scores, or None."""
    (_, data, options, _), _ = estimation.specification.curves[curve]
    selection = estimation.selections[curve]
    if not (tried := selection.tried):
        return None
    windows, scores = zip(*tried, strict=True)
    columns: dict[str, Any] = {}
    if windows[-1].span is not None:
        columns["span"] = [window.span for window in windows]
    for j, variable in enumerate(
        data.numeric if isinstance(windows[-1].bandwidth, np.ndarray) else ()
    ):
        name = "bandwidth" if len(data.numeric) == 1 else f"bandwidth[{variable.name}]"
        if options.measured[j]:
            columns[name] = [variable.show_width(window.bandwidth[j]) for window in windows]
    for j, factor in enumerate(data.factors):
        columns[f"factor_bandwidth[{factor.name}]"] = [window.lambdas[j] for window in windows]
    columns[selection.method["criterion"]] = [score.value for score in scores]
    table = pd.DataFrame({**columns, "hat_trace": [score.trace for score in scores]})
    table.attrs.update(selection.method)
    return table
