"""The ways to score a window, for each kind of fit and of dependence."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.inference.errors import ErrorModel
from kernstat.inference.family import is_overdispersed
from kernstat.inference.times import time_axis, timelines
from kernstat.selection.search import Score, Scorer
from kernstat.smoothers.criteria import Criteria, on_deviance_scale
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.pilots import pilot, smooth_part
from kernstat.smoothers.windows import Window

FOLDS = 10


@dataclass(frozen=True, eq=False)
class Objective:
    """A criterion on one set of data.

    Attributes
    ----------
    fit : Fit
        The data, and the kind of fit.
    name : str
        The criterion.
    inflation : float
        What each degree of freedom counts for, under serial dependence or overdispersion.
    folds : ndarray or None
        If given, the criterion is the error in predicting each fold from the others.
    cells : Partition or None
        The cells, if the fit is to their means.
    """

    fit: Fit
    name: str
    inflation: float = 1.0
    folds: Array | None = None
    cells: Partition | None = None

    def on_cells(self, count: int) -> Objective | None:
        """Return the objective on about `count` cells; None if the rows serve as well."""
        base = self.fit.base
        if base.nobs < 2 * count or base.linear_terms:
            return None
        if self.folds is None:
            cells, folds = base.partition(count), None
        else:
            cells = Partition.boxes(base.points, count, self.folds, base.weights)
            folds = self.folds[cells.firsts]
        fit = self.fit.on(cells)
        # Ties make exact fits few anyway, and would leave the means too few to judge by.
        if len(cells) > base.nobs / 2 or fit.nobs < count / 2:
            return None
        # The mean of a long run of dependent rows is nearly independent of the next.
        share = 1.0 if fit.known_scale else fit.nobs / self.fit.nobs
        return Objective(fit, self.name, max(self.inflation * share, 1.0), folds, cells)

    def scorer(self) -> Scorer:
        """Return what scores a window."""
        if self.folds is not None:
            return self._held_out(self.folds)
        return lambda window: self._score(self.fit.criteria_at(window))

    def _score(self, criteria: Criteria) -> Score:
        value = float(criteria.value(self.name, self.inflation))
        deviance = on_deviance_scale(self.name, value, criteria.nobs)
        return Score(value, deviance / float(self.inflation), criteria.trace, criteria.loss)

    def _held_out(self, folds: Array) -> Scorer:
        splits = [
            (
                self.fit.take(np.flatnonzero(folds != fold)),
                self.fit.take(np.flatnonzero(folds == fold)),
            )
            for fold in np.unique(folds)
        ]
        # Windows that the held-out rows leave empty must grow to predict them.
        splits = [
            (replace(train, base=train.base.but(widened=True)), test) for train, test in splits
        ]
        n, floor = len(folds), self.fit.rounding

        def scorer(window: Window) -> Score:
            loss = sum(train.with_window(window).loss_on(test) for train, test in splits)
            value = max(loss, floor) / n
            return Score(value, on_deviance_scale("cv", value, n), np.nan, loss)

        return scorer


def _cluster_folds(fit: Fit, groups: Array) -> Array:
    """Deal whole clusters into folds, in the order of their place along the first predictor."""
    means = [
        np.bincount(groups, values) / np.bincount(groups)
        for values in (fit.y, fit.base.points.x[:, 0])
    ]
    return (np.argsort(np.lexsort(means)) % FOLDS)[groups]


def objective_for(fit: Fit, criterion: str, errors: ErrorModel) -> tuple[Objective, dict]:
    """Return the objective that allows for the errors' dependence, and a record of how."""
    method: dict = {"criterion": criterion}
    if errors.cov_type == "cluster" and criterion in ("aicc", "cv"):
        assert errors.groups is not None
        folds = _cluster_folds(fit, max(errors.ways()[:2], key=np.max))
        # A held-out cluster may be the only one that identifies a coefficient.
        objective = Objective(_without_linear_terms(fit), "cv", folds=folds)
        return objective, {"criterion": "cv", "dependence": "cluster"}
    inflation = 1.0
    if errors.cov_type == "HAC" and criterion != "cv":
        inflation = serial_inflation(fit, errors)
        method["dependence"] = "HAC"
    if fit.known_scale and not errors.scale:
        inflation *= _overdispersion(fit)
    if inflation > 1:
        method["inflation"] = inflation
    if fit.base.nobs > sizes.SMALL_ROWS:
        fit = _without_linear_terms(fit)
    return Objective(fit, criterion, inflation), method


def serial_inflation(fit: Fit, errors: ErrorModel) -> float:
    """Return by how much serial dependence raises the variance of a smooth; at least 1."""
    if errors.cov_type != "HAC":
        return 1.0
    assert errors.groups is not None
    if time_axis(fit.base.points.x, errors.groups) is None:
        return 1.0
    working = pilot(fit).working
    if (seasonality := errors.seasonality(working)) is not None:
        working = replace(working, y=working.y - seasonality)
    v = np.full(fit.base.nobs, working.scale) * working.base.unit_variance
    lines = timelines(working, working, errors.groups, v)
    return max(*(line.process.fitted_share(8) for line in lines), 1.0)


def _without_linear_terms(fit: Fit) -> Fit:
    """Take any linear terms out once: their coefficients hardly depend on the window."""
    return smooth_part(pilot(fit).working) if fit.base.linear_terms else fit


def _overdispersion(fit: Fit) -> float:
    """Return the dispersion of a narrow fit where it is clearly above 1, and otherwise 1."""
    cells = fit.base.partition(count := sizes.VARIANCE_CELLS)
    # Ties make cells too few for a narrow window, and their misfit would pass for dispersion.
    narrow = pilot(fit.on(cells) if 0.9 * count <= len(cells) < fit.nobs / 1.5 else fit)
    df = max(narrow.nobs - 1.2 * narrow.criteria.trace, 1)
    return narrow.pearson / df if is_overdispersed(narrow.pearson / df, df) else 1.0
