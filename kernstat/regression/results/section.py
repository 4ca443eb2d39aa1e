"""The curve that a plot draws or `extremum` searches: the whole fit, or one term of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.data import Dataset, Numeric
from kernstat.data.setting import Setting
from kernstat.inference.contrasts import contrast
from kernstat.inference.pointwise import t_quantile
from kernstat.inference.target import Target
from kernstat.regression.estimation import Estimation
from kernstat.regression.results.band import COLUMNS, band_table
from kernstat.regression.results.plots import extent
from kernstat.regression.results.query import Query
from kernstat.regression.results.scales import Affine, Scale
from kernstat.report.views import CurveView, Observations, Range
from kernstat.smoothers.base import Deriv


@dataclass(frozen=True, eq=False)
class Section:
    """An estimate as a function of some predictors.

    Attributes
    ----------
    estimation : Estimation
        The fit.
    data, points : Dataset, Points
        Those predictors, and their rows in the fit's order.
    deriv : Deriv
        The estimate.
    order, axis : int
        The derivative that this is, in the terms of `data`.
    scale, grid, observations : callable
        The scale that is shown, the points of the default band, and the rows to draw.
    embed : callable
        Turns points of `data` into those of the model.
    linked : bool
        Whether differences are on the scale of a link.
    turn : (float, float) or None
        One period, if the curve repeats.
    knot_gap : callable
        The distance between any knots of the curve, near a value of a predictor.
    spread : Points, optional
        Rows that are spread as the data are, if `points` need not be.
    """

    estimation: Estimation
    data: Dataset
    points: Points
    deriv: Deriv
    order: int
    axis: int
    scale: Callable[[Query, Deriv], Scale]
    grid: Callable[[], Points]
    observations: Callable[[], Observations]
    embed: Callable[[Points], Points]
    linked: bool = False
    turn: Range | None = None
    knot_gap: Callable[[Numeric, float], float] = lambda variable, value: 0.0
    spread: Points | None = None

    def extent(self, column: int) -> Range:
        """Return how far a curve along one predictor reaches."""
        return self.turn or extent(self.spread or self.points, column)

    def predict(self, at: Points) -> Array:
        """Return the estimate on the scale that is shown."""
        at = self.embed(at)
        return self.scale(Query(at), self.deriv).value(self.estimation.fit.predict(at, self.deriv))

    def _band(self, at: Points, versus: Points | None, alpha: float, kind: str) -> pd.DataFrame:
        at, versus, deriv = self.embed(at), versus and self.embed(versus), self.deriv
        scale = self.scale(Query(at), deriv) if versus is None else Affine()
        if kind == "simultaneous":
            return band_table(self.estimation, Query(at), deriv, scale, alpha, versus)
        inference = self.estimation.inference
        if versus is None:
            fit, centre = inference.pointwise(at, deriv)
        else:
            fit, centre = contrast(inference, Target(at, deriv, versus))
        limits = scale.limits(centre.value, np.sqrt(centre.variance), t_quantile(centre.df, alpha))
        values = [scale.value(fit.value), scale.value(centre.value), *limits]
        return pd.DataFrame(dict(zip(COLUMNS, values, strict=True)))

    def view(self, at: Setting | None = None, versus: Setting | None = None) -> CurveView:
        """Return what its plot shows, with some variables held, and perhaps less a reference."""
        at, versus = at or Setting(), versus or Setting()
        if versus.given and not (versus.values and versus.within(self.data)):
            raise ValueError(
                f"In a plot, versus sets predictors of the smooth: {', '.join(self.data.names)}. "
                "For linear terms, use params or get_prediction(exog, versus=)."
            )
        return CurveView(
            data=self.data,
            points=self.points,
            order=self.order,
            axis=self.axis,
            predict=self.predict,
            band=self._band,
            grid=self.grid,
            extent=self.extent,
            observations=partial(self._observations, at),
            at=at,
            versus=versus,
            linked=self.linked,
            periodic=self.turn is not None,
        )

    def _observations(self, at: Setting) -> Observations:
        rows, fit = self.observations(), self.estimation.fit
        if remarks := self.estimation.remarks:
            rows = rows._replace(kind=remarks.caption)
        if (at.linear is None and at.absorbed is None) or rows.about_curve or rows.values is None:
            return rows
        caption = "points are partial residuals"
        return rows._replace(values=fit.y - fit.fitted, caption=caption, about_curve=True)
