"""A model with its window settled, and the arrays that follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.data.rows import common_offset
from kernstat.inference.effects import Effects, average_effects
from kernstat.inference.errors import ErrorModel
from kernstat.inference.grid import default_grid
from kernstat.inference.pointwise import Inference
from kernstat.regression.results.query import Query
from kernstat.regression.specification import Specification
from kernstat.report.views import Observations
from kernstat.selection.select import Selection
from kernstat.sizes import HUGE_ROWS
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.line.unsorted import fit_unsorted
from kernstat.smoothers.order import Order


class Remarks(NamedTuple):
    """What is said of a fit whose rows only stand for the real ones.

    Attributes
    ----------
    dependence : str or None
        What rows are taken to be dependent, if any.
    computation, caption : str
        How the fit was made, and what the points of a plot are.
    shown : (Points, Observations), optional
        Those points, if they are not the fit's own rows.
    """

    dependence: str | None
    computation: str
    caption: str
    shown: tuple[Points, Observations] | None = None


@dataclass(eq=False)
class Estimation:
    """What results are computed from. Each part waits for its first use, even the sort.

    Attributes
    ----------
    specification : Specification
        The model.
    errors : ErrorModel
        What is assumed about the errors, with any groups in the caller's order.
    selection : Selection
        The window, and how it was found.
    started : (Fit, Order), optional
        What ``specification.start`` returned, if a selection has called it already.
    remarks : Remarks, optional
        For a fit to stand-ins.
    """

    specification: Specification
    errors: ErrorModel
    selection: Selection
    started: tuple[Fit, Order] | None = None
    remarks: Remarks | None = None

    def __post_init__(self) -> None:
        self.data, self.options = self.specification.data, self.specification.options
        self.window = self.selection.window

    @cached_property
    def _started(self) -> tuple[Fit, Order]:
        return self.started or self.specification.start()

    @property
    def order(self) -> Order:
        """The order in which the fit holds the rows."""
        return self._started[1]

    @cached_property
    def fit(self) -> Fit:
        """The fit in the settled window."""
        return self._started[0].with_window(self.window)

    @cached_property
    def ruler(self) -> Smoother:
        """The smoother on rows that are spread as the data are; in memory, on the data."""
        return self.fit.base

    @cached_property
    def inference(self) -> Inference:
        """The fit with the model of its errors."""
        return Inference(self.fit, self.errors.in_order(self.order))

    @cached_property
    def effects(self) -> Effects:
        """The average effects, or the linear coefficients."""
        return average_effects(self.inference)

    @property
    def lambdas(self) -> dict[str, float]:
        """The λ of each factor, by name."""
        names = (factor.name for factor in self.data.factors)
        return dict(zip(names, self.window.lambdas, strict=True))

    def criterion(self, name: str) -> float:
        """Return an information criterion, or a cross-validation score."""
        return self.fit.criteria.value(name)

    def by_row(self, values: Array) -> Any:
        """Return a value of each row in the caller's order, labelled if the rows were."""
        return Query(None, None, self.data.index, order=self.order).series(values)

    def query(self, exog: Any, **offsets: Any) -> Query:
        """Return the user's points; None is the rows of the data."""
        if exog is not None:
            return Query.of(self.data, exog, **offsets)
        if any(value is not None for value in offsets.values()):
            raise ValueError("An offset or exposure for a prediction needs exog beside it.")
        return Query(None, None, self.data.index, self.order.sort(self.data.offset), self.order)

    def grid(self, exog: Any, **offsets: Any) -> Query:
        """Return the user's points; None is a grid over the data."""
        if exog is not None:
            return self.query(exog, **offsets)
        at = default_grid(self.ruler)
        return Query(at, offset=common_offset(len(at), **offsets))

    def without_sorting(self, query: Query) -> tuple[Array, Array] | None:
        """Return a plain Gaussian fit on large data and its gaps, if that needs no sort."""
        data, options, h = self.data, self.options, self.window.bandwidth
        plain = (
            self.specification.loss is LinearFit
            and self.window.constant
            and not options.kernel.compact
            and len(data.names) == 1
            and not data.linear_names
            and all(each is None for each in (data.weights, data.repeats, data.offset))
        )
        if not plain or query.at is None or data.nobs < HUGE_ROWS:
            return None
        assert data.y is not None and isinstance(h, np.ndarray)
        return fit_unsorted(data.points.x[:, 0], data.y, query.at.x[:, 0], h[0], options.degree)
