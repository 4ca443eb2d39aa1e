"""All that tables and plots know of a fit: values, and callables for what is costly.

Rows are in the order of `points`, and estimates on the scale that is shown.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.data import Dataset, Numeric
from kernstat.data.setting import Setting

Pairs = Sequence[tuple[str, object]]
Range = tuple[float, float]
# Values of a predictor, and the height at each.
Line = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class EffectsView:
    """What the summary of any model with `params` shows."""

    title: str
    data: Dataset
    settings: Pairs
    statistics: Pairs
    names: list[str]
    # For each name: the estimate, its standard error, t, the p-value and two limits.
    effects: Array
    # Whether t has Student's distribution, and not the normal.
    student: bool
    # The scale of the effects and the tests, if it is not the response's.
    scale: str
    notes: list[str]


class CurveSummary(NamedTuple):
    """What a summary shows of a model's one smooth."""

    # What is estimated, such as "mean".
    subject: str
    points: Points
    # χ², df and the p-value, for no effect and for linearity.
    tests: Sequence[tuple[float, float, float]]
    # The columns of a prediction's ``summary_frame`` that concern the mean.
    pointwise: Callable[[Points], dict[str, Array]]
    bias_correction: bool


@dataclass(frozen=True, eq=False)
class SummaryView(EffectsView):
    """What the summary of a regression shows: its smooth `terms`, or its one `curve`."""

    # For each smooth term, as text: its name, window, df, and its test's χ², df and p-value.
    terms: list[list[str]]
    curve: CurveSummary | None


class Observations(NamedTuple):
    """The rows as they are drawn beside a curve that holds other terms fixed."""

    # None if they have no place on the vertical axis.
    values: Array | None
    # How they were adjusted.
    caption: str = ""
    # Whether they are residuals, to which the curve is still to be added.
    about_curve: bool = False
    # What each counts for in the mean of a bin.
    weights: Array | None = None
    # Whether the response is 0 or 1.
    binary: bool = False
    # Whether one alone is worth drawing, and not only the mean of a bin.
    singly: bool = True
    # The link and its inverse, if they are on its scale and the curve is not.
    link: tuple[Callable[[Array], Array], Callable[[Array], Array]] | None = None
    # What bins take the means of, if not of these.
    in_bins: Any = None
    # What they are, if not the rows of the data.
    kind: str = ""


@dataclass(frozen=True, eq=False)
class CurveView:
    """A fit, or its derivative of some `order` in the numeric predictor `axis`."""

    data: Dataset
    points: Points
    order: int
    axis: int
    predict: Callable[[Points], Array]
    # A table like that of ``conf_band``, given the points, any to subtract, alpha and the kind.
    band: Callable[[Points, Points | None, float, str], pd.DataFrame]
    # The points of the default band.
    grid: Callable[[], Points]
    # How far a curve along a column of the predictors reaches.
    extent: Callable[[int], Range]
    observations: Callable[[], Observations]
    # The variables that are held, and those that make the reference of a difference.
    at: Setting
    versus: Setting
    # Whether differences are on the scale of a link.
    linked: bool
    # Whether the extent is one turn of a curve that repeats.
    periodic: bool


@dataclass(frozen=True, eq=False)
class ResidualView:
    """The residuals, scaled to rows of weight 1, and what they are plotted against."""

    name: str
    resid: Array
    # The estimated standard deviation of each row's error.
    sigma: Array
    # That along the predictor, if there is only one.
    sigma_line: Line | None
    # The residuals over their own standard deviation.
    standardised: Array
    # The one numeric predictor, or None where `x` is the fit.
    variable: Numeric | None
    x: Array
    leverage: Callable[[], Array]
    # The rank of each row's time, if the rows form a series.
    times: Array | None
    # The fitted probabilities, the shares observed and their weights, for a binomial response.
    calibration: tuple[Array, Array, Array | None] | None = None
    # What `sigma` is.
    sigma_name: str = "Local standard deviation"


@dataclass(frozen=True, eq=False)
class SelectionView:
    """A search for the window."""

    # The curve that it is for.
    title: str
    # As ``results.selection``.
    table: pd.DataFrame
    # Each candidate's score in units of -2 log-likelihood.
    deviances: Array
    chosen: int
    variable: Numeric
    # The adaptive bandwidth that the choice led to, if any.
    widths: Line | None
