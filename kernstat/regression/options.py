"""Validate the options of a smooth term, and those of `fit`, against the data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from kernstat import tuning
from kernstat.common.arrays import Array, count_terms
from kernstat.common.validation import choice, flag, positive, reject_unknown, whole_number
from kernstat.data import Dataset, Factor, Numeric
from kernstat.data.build import named_columns
from kernstat.data.clock import find_clock, find_series
from kernstat.data.values.columns import is_partitioned
from kernstat.inference.errors import ErrorModel
from kernstat.inference.estimators import ESTIMATORS
from kernstat.sizes import MAX_ROWS
from kernstat.smoothers.base import highest_degree
from kernstat.smoothers.criteria import CRITERIA
from kernstat.smoothers.kernels import Kernel, get_kernel
from kernstat.smoothers.knots.terms import TERM_KEYWORDS
from kernstat.smoothers.windows import Nearest, Smooth, Widths, Window, window_of

AUTO = "auto"
RULES = ("rot", "plugin", "adaptive")
SIZES = ("span", "bandwidth", "target_df")
TERM_OPTIONS = ("degree", "kernel", *SIZES, "parametric", "factor_bandwidth", *TERM_KEYWORDS)
MAX_PREDICTORS = 6
MAX_LEVELS = 1000


@dataclass(frozen=True, eq=False)
class Options:
    """A smooth term's options, checked and in the units of its arrays.

    Attributes
    ----------
    degree, kernel, bandwidth, target_df
        As the user gave them.
    window : Window
        The window, with a placeholder for whatever is to be selected.
    size : str
        "span" or "bandwidth".
    selector : str or None
        What chooses the size, if it is not given.
    free_lambdas : tuple of int
        The factors whose λ is to be selected.
    measured : ndarray
        Which numeric predictors enter the distance.
    linear_df : int
        How many linear coefficients `target_df` counts.
    """

    degree: int
    kernel: Kernel
    bandwidth: Any
    window: Window
    size: str
    selector: str | None
    target_df: float | None
    free_lambdas: tuple[int, ...]
    measured: Array
    linear_df: int

    @property
    def is_settled(self) -> bool:
        """Whether the window is given whole, so that there is nothing to choose."""
        return self.selector is None and self.target_df is None and not self.free_lambdas


class BandwidthFunction:
    """The bandwidth that ``bandwidth="adaptive"`` chose. Call it with values of the predictor."""

    def __init__(self, widths: Widths, variable: Numeric) -> None:
        self._widths, self._variable = widths, variable

    def __call__(self, x: Any) -> Any:
        """Return the bandwidth at each value, as durations if the predictor is a date."""
        widths = self._widths(self._variable.encode(x if np.ndim(x) else [x]))
        shown = pd.to_timedelta(widths, unit="D") if self._variable.is_time else widths
        return shown if np.ndim(x) else shown[0]

    def on(self, variable: Numeric) -> Widths:
        """Return the function in the floats of a model's predictor."""
        return _moved(self._widths, self._variable, variable)

    def __repr__(self) -> str:
        low, high = map(self._variable.show_width, np.quantile(self._widths.widths, [0, 1]))
        return f"<bandwidth function of {self._variable.name}, from {low} to {high}>"


class Span(float):
    """The size of a default window, which carries the window. Give it back to get the same fit."""

    window: Smooth
    _variable: Numeric | None

    @classmethod
    def of(cls, window: Smooth, variable: Numeric | None = None) -> Span:
        """Return the span of a window whose width changes along a `variable`."""
        span = cls(window.span)
        span.window, span._variable = window, variable
        return span

    def on(self, data: Dataset, lambdas: tuple[float, ...]) -> Smooth:
        """Return the window for a smooth term's predictors."""
        window, alone = self.window, len(data.numeric) == 1
        stretch = window.stretch if alone else None
        if stretch is not None and self._variable is not None:
            stretch = _moved(stretch, self._variable, data.numeric[0])
        precise = window.precise and alone and not lambdas
        aspect = window.aspect if len(window.aspect) == len(data.numeric) else ()
        return replace(window, lambdas=lambdas, stretch=stretch, precise=precise, aspect=aspect)


def _moved(widths: Widths, old: Numeric, new: Numeric) -> Widths:
    """Return a function of one predictor in the floats of another, whose origin may differ."""
    if new.origin == old.origin:
        return widths
    return Widths(new.encode(old.decode(widths.knots)), widths.widths)


def resolve(data: Dataset, given: dict[str, Any], linear: int = 0, linear_df: int = 0) -> Options:
    """Check every option, and that the data can support them beside so many `linear` columns."""
    _check_predictors(data)
    named = [name for name in SIZES if given.get(name) is not None]
    if len(named) > 1:
        raise ValueError(f"{' and '.join(named)} exclude each other. Give only one.")
    name, value = (named[0], given[named[0]]) if named else ("span", AUTO)
    measured = _measured(data, given.get("parametric"))
    lambdas = _lambdas(data, given.get("factor_bandwidth"))
    selector, degree = _selector(data, name, value), given.get("degree")
    start = tuple(0.25 if lam is None else lam for lam in lambdas)
    window: Window = Nearest(1.0, start)
    if selector == AUTO:
        # A parametric predictor is meant to enter linearly.
        name, window = "span", Smooth(1.0, start, degree is None and bool(measured.all()))
    elif name == "bandwidth" and not selector:
        window = window_of(None, read_bandwidth(data, value, measured), start)
    elif name == "span" and not selector:
        window = _span_window(value, data, start)
    damped = isinstance(window, Smooth) and window.damped
    label = "degree, with several predictors," if len(data.numeric) > 1 else "degree"
    degree = whole_number(
        label, 1 + damped if degree is None else degree, 0, highest_degree(len(data.numeric))
    )
    if degree != 2:
        window, damped = window.undamped(), False
    # The ridge determines the quadratic terms where the rows do not.
    _check_rows(data, degree - damped, linear)
    return Options(
        degree=degree,
        kernel=get_kernel(given["kernel"]),
        bandwidth=given.get("bandwidth"),
        window=window,
        size="bandwidth" if name == "bandwidth" else "span",
        selector=selector,
        target_df=_target_df(value, data, degree, linear_df) if name == "target_df" else None,
        free_lambdas=tuple(j for j, lam in enumerate(lambdas) if lam is None),
        measured=measured,
        linear_df=linear_df,
    )


def _check_predictors(data: Dataset) -> None:
    if not data.numeric:
        raise ValueError(
            f"A smooth needs a numeric predictor, but {', '.join(data.names)} has only levels. "
            "Add one, or compare group means with statsmodels' ols."
        )
    if len(data.numeric) > MAX_PREDICTORS:
        raise ValueError(
            f"A smooth takes at most {MAX_PREDICTORS} numeric predictors, not {len(data.numeric)}: "
            "beyond that no window is local. Keep the rest linear, with ks.semipar."
        )
    for factor in data.factors:
        if not 1 < len(factor.levels) <= MAX_LEVELS:
            raise ValueError(
                f"A factor needs from 2 to {MAX_LEVELS} levels, but {factor.name} has "
                f"{len(factor.levels)}. Remove it, or merge levels."
            )


def rows_needed(predictors: int, linear: int, degree: int) -> int:
    """Return the fewest rows that a fit takes: one more than its coefficients."""
    return count_terms(predictors, max(degree, 1)) + linear + 1


def check_size(data: Dataset) -> None:
    """Refuse more rows than the limit."""
    if data.nobs > MAX_ROWS:
        raise ValueError(f"{data.nobs:,} rows are past the limit of {MAX_ROWS:,}. Use a sample.")


def _check_rows(data: Dataset, degree: int, linear: int) -> None:
    needed = rows_needed(len(data.numeric), linear, degree)
    if data.nobs < needed:
        raise ValueError(
            f"A fit of degree {degree} needs at least {needed} rows, but there are {data.nobs}. "
            "Add rows or lower the degree."
        )
    x = data.points.x[:, 0]
    if len(data.numeric) == 1 and degree > 1 and len(set(x[:64].tolist())) <= degree:
        distinct = len(np.unique(x))
        if distinct <= degree:
            raise ValueError(
                f"A fit of degree {degree} needs {degree + 1} distinct values of "
                f"{data.numeric[0].name!r}, but its {data.nobs} rows have {distinct}. "
                "Lower the degree."
            )


def is_duration(text: str) -> bool:
    """Return whether a bandwidth is written like "30D", and is not the name of a selector."""
    return any(map(str.isdigit, text))


def _selector(data: Dataset, name: str, value: Any) -> str | None:
    if not isinstance(value, str) or name == "target_df":
        return None
    if name == "bandwidth" and value not in CRITERIA + RULES and is_duration(value):
        return None
    choice(f"{name} selector", value, (AUTO, *CRITERIA, *(RULES if name == "bandwidth" else ())))
    if value in RULES and len(data.names) > 1:
        raise ValueError(f"bandwidth={value!r} is for one predictor. With several, use 'aicc'.")
    return value


def _span_window(value: Any, data: Dataset, lambdas: tuple[float, ...]) -> Window:
    if isinstance(value, Span):
        return value.on(data, lambdas)
    span, nobs = positive("span", value), data.nobs
    if span * nobs + 1e-5 < 2:
        raise ValueError(
            f"span={span:g} leaves fewer than the 2 rows that a window needs, of {nobs}. "
            "Use a larger span."
        )
    return Nearest(span, lambdas)


def _target_df(value: Any, data: Dataset, degree: int, linear_df: int) -> float:
    target = positive("target_df", value)
    least = count_terms(len(data.numeric), degree) + linear_df
    if not least <= target < data.nobs:
        raise ValueError(
            f"target_df must be at least {least}, that of the global polynomial, and less than "
            f"the {data.nobs} rows, not {value!r}."
        )
    return target


def _by_name(data: Dataset, value: Any, variables: list, option: str) -> list[Any]:
    """Return one value, or None, for each variable: from one for all, a list or a mapping."""
    labelled = isinstance(value, pd.Series) and not pd.api.types.is_integer_dtype(value.index)
    if labelled or isinstance(value, Mapping):
        found = {data.find(name): each for name, each in value.items()}
        for variable in found:
            if variable not in variables:
                raise ValueError(f"{option} does not apply to {variable.name!r}.")
        return [found.get(variable) for variable in variables]
    if not pd.api.types.is_list_like(value):
        return [value] * len(variables)
    if len(value) != len(variables):
        names = ", ".join(variable.name for variable in variables)
        raise ValueError(f"{option} needs one value for each of {names}, but has {len(value)}.")
    return list(value)


def read_bandwidth(data: Dataset, value: Any, measured: Array) -> Array | Callable[[Array], Array]:
    """Return a given bandwidth in the units of the arrays: infinite where not `measured`."""
    if callable(value):
        if len(data.numeric) > 1:
            raise ValueError("A bandwidth function is for one numeric predictor. Give numbers.")
        if isinstance(value, BandwidthFunction):
            return value.on(data.numeric[0])
        function = _user_widths(value, data.numeric[0])
        function(data.points.x[:: data.nobs // 100 + 1, 0])
        return function
    variables = [each for each, used in zip(data.numeric, measured, strict=True) if used]
    given = _by_name(data, value, variables, "bandwidth")
    widths = np.full(len(measured), np.inf)
    widths[measured] = [each.width(width) for each, width in zip(variables, given, strict=True)]
    return widths


def _measured(data: Dataset, parametric: Any) -> Array:
    measured = np.ones(len(data.numeric), dtype=bool)
    if parametric is None:
        return measured
    for name in parametric if pd.api.types.is_list_like(parametric) else [parametric]:
        variable = data.find(name)
        if not isinstance(variable, Numeric):
            raise ValueError(f"parametric takes numeric predictors, but {name!r} is a factor.")
        measured[data.numeric.index(variable)] = False
    if not measured.any():
        raise ValueError("parametric must leave a predictor in the distance. For none, use ols.")
    return measured


def _lambdas(data: Dataset, value: Any) -> list[float | None]:
    factors: list[Factor] = list(data.factors)
    if value is None or (isinstance(value, Mapping) and not value):
        return [None] * len(factors)
    if not factors:
        raise ValueError("factor_bandwidth was given, but the smooth has no factor. Write C(g).")
    lambdas = _by_name(data, value, factors, "factor_bandwidth")
    for lam in lambdas:
        if lam is not None and not (isinstance(lam, Real) and 0 <= float(lam) <= 1):
            raise ValueError(f"factor_bandwidth must be a number from 0 to 1, not {lam!r}.")
    return [None if lam is None else float(lam) for lam in lambdas]


def _user_widths(function: Callable[[Any], Any], variable: Numeric) -> Callable[[Array], Array]:
    """Wrap a user's bandwidth function so that it takes and gives floats, and is checked."""

    def widths(at: Array) -> Array:
        if not len(at):
            return at.copy()
        values = variable.decode(at)
        try:
            given = function(values)
        except (TypeError, ValueError):
            # A function written for one number at a time, with `if` or `math`.
            given = [function(value) for value in values]
        given = np.asarray(given)
        if given.ndim > 1 or given.size not in (1, len(at)):
            raise ValueError(
                f"The bandwidth function gave {given.size} widths for {len(at)} values."
            )
        if given.dtype.kind not in "fiu" and variable.is_time:
            given = np.asarray(pd.to_timedelta(given.ravel()) / pd.Timedelta("1D"))
        floats = np.broadcast_to(given, at.shape).astype(float)
        for j in np.flatnonzero(~((floats > 0) & (floats < np.inf)))[:1]:
            raise ValueError(
                f"The bandwidth function must be positive and finite, but at {variable.name} = "
                f"{values[j]} it is {floats[j]}."
            )
        return floats

    return widths


def read_cov_type(cov_type: Any, cov_kwds: Any) -> tuple[Any, Mapping[str, Any]]:
    """Return any `cov_type` in its own spelling, and its keywords."""
    if cov_type is not None:
        spellings = {name.lower(): name for name in ESTIMATORS}
        cov_type = choice(
            "cov_type", spellings.get(str(cov_type).lower(), cov_type), list(ESTIMATORS)
        )
    if cov_kwds is not None and not isinstance(cov_kwds, Mapping):
        raise TypeError(f"cov_kwds must be a dict, such as {{'groups': 'id'}}, not {cov_kwds!r}.")
    valid = ESTIMATORS[cov_type].keywords if cov_type else ()
    reject_unknown(cov_kwds or {}, valid, f"key in cov_kwds for cov_type={cov_type!r}:")
    return cov_type, cov_kwds or {}


def error_model(
    data: Dataset,
    cov_type: str | None,
    cov_kwds: Any,
    bias_correction: bool,
    periodic: Sequence[bool] = (),
) -> ErrorModel:
    """Return what `fit` was asked to assume, with any groups in the caller's order."""
    subjects = _subjects(data) if cov_type is None else None
    if subjects is not None:
        read_cov_type(cov_type, cov_kwds)
        return ErrorModel("cluster", flag("bias_correction", bias_correction), subjects)
    series = (
        find_series(data, periodic) if cov_type is None or str(cov_type).upper() == "HAC" else None
    )
    cov_type, keywords = read_cov_type(cov_type or ("HAC" if series else "local"), cov_kwds)
    if data.sampled and cov_type == "nonrobust":
        raise ValueError(
            "cov_type='nonrobust' takes weights as precisions, which sampling_weights are not. "
            "Leave cov_type out."
        )
    groups = maxlags = time = None
    wanted = ESTIMATORS[cov_type].keywords
    if "groups" in wanted:
        groups = _clusters(data, keywords.get("groups"))
    if "time" in wanted:
        time, groups = find_clock(data, keywords.get("time"), series)
        if groups.max() < 1:
            raise ValueError(f"cov_type='HAC' needs at least 2 times, but {time} has 1.")
        if keywords.get("maxlags") is not None:
            most = min(groups.max(), 200_000_000 // data.nobs)
            maxlags = whole_number("maxlags", keywords["maxlags"], 0, most)
    corrects = flag("bias_correction", bias_correction)
    others = {k: v for k, v in keywords.items() if k not in ("groups", "time", "maxlags")}
    return ErrorModel(
        cov_type, corrects, groups, maxlags, time=time, sampled=data.sampled, options=others
    )


def _subjects(data: Dataset) -> Array | None:
    """Return the random factor with the most levels, if it has enough for a sandwich."""
    counts = [len(each.factor.levels) for each in data.random]
    if data.points.random is None or max(counts) < tuning.FEW_CLUSTERS:
        return None
    return np.ascontiguousarray(data.points.random[:, data.random[np.argmax(counts)].column])


def cluster_ways(groups: Any, nobs: int = 4) -> list[Any]:
    """Return the labels of each way of clustering some number of rows."""
    if groups is None:
        raise ValueError("cov_type='cluster' needs cov_kwds={'groups': a column or its name}.")
    if isinstance(groups, list | tuple) and 0 < len(groups) < min(nobs, 4):
        ways = list(groups)
    elif is_partitioned(groups):
        ways = [groups[name] for name in groups.columns] if groups.ndim == 2 else [groups]
    elif len(getattr(groups, "shape", ())) == 2:
        ways = list(named_columns(groups, "groups", "groups").values())
    else:
        ways = [groups]
    if len(ways) > 2:
        raise ValueError(f"Clusters can go one way or two, but groups gives {len(ways)}.")
    return ways


def _clusters(data: Dataset, groups: Any) -> Array:
    codes = [data.groups(way) for way in cluster_ways(groups, len(data.points))]
    if min(each.max() for each in codes) < 1:
        raise ValueError("cov_type='cluster' needs at least 2 groups, but there is 1.")
    return codes[0] if len(codes) == 1 else np.column_stack(codes)
