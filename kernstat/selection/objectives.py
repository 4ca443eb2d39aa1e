"""The objective that suits a fit and its errors, and the pilot fits that it needs."""

from __future__ import annotations

from kernstat.fits.likelihood.fit import LikelihoodFit
from kernstat.fits.linear import Fit, LinearFit
from kernstat.inference.correction import corrected
from kernstat.inference.errors import ErrorModel
from kernstat.inference.serial import long_run
from kernstat.selection.scorers import Objective, cluster_folds
from kernstat.smoothers.base import Window
from kernstat.smoothers.semiparametric import PartialSmoother

# Past this many rows, linear terms are taken out once, and not refitted for each candidate.
REFIT_ROWS = 2000


def pilot(fit: Fit) -> Fit:
    """Return a fit with a small window, whose residuals hold little signal."""
    base = fit.base
    rows = max(2 * base.nobs**0.5, 20) * (1 + base.local().terms(base.degree)) / 3
    if not base.on_line or isinstance(fit, LikelihoodFit):
        rows = max(rows, base.nobs / 25)
    return fit.with_window(Window(min(rows / base.nobs, 1.0), None, base.window.lambdas))


def smooth_part(fit: LinearFit) -> LinearFit:
    """Return the fit of the smooth term alone, to the response less any linear terms."""
    if not isinstance(fit.smoother, PartialSmoother):
        return fit
    return LinearFit(fit.base.local(), fit.y - fit.smoother.linear_part(fit.y))


def objective_for(fit: Fit, criterion: str, errors: ErrorModel) -> tuple[Objective, dict]:
    """Return the objective that allows for the errors' dependence, and a record of how."""
    method: dict = {"criterion": criterion}
    if errors.cov_type == "cluster" and criterion in ("aicc", "cv"):
        assert errors.groups is not None
        folds = cluster_folds(fit, errors.groups)
        # A held-out cluster may be the only one that identifies a coefficient.
        objective = Objective(_without_linear_terms(fit), "cv", folds=folds)
        return objective, {"criterion": "cv", "dependence": "cluster"}
    inflation = 1.0
    if errors.cov_type == "HAC" and criterion != "cv":
        assert errors.groups is not None
        working = pilot(fit).working
        wider = working.base.with_span(min(1.5 * (working.base.window.span or 1), 1.0))
        inflation = long_run(LinearFit(corrected(wider), working.y), errors.groups).ratio
        method["dependence"] = "HAC"
    if isinstance(fit, LikelihoodFit) and fit.response.known_scale and not errors.scale:
        inflation *= _overdispersion(fit)
    if inflation > 1:
        method["inflation"] = inflation
    if fit.base.nobs > REFIT_ROWS:
        fit = _without_linear_terms(fit)
    return Objective(fit, criterion, inflation), method


def _without_linear_terms(fit: Fit) -> Fit:
    """Take any linear terms out once: their coefficients hardly depend on the window."""
    return smooth_part(pilot(fit).working) if isinstance(fit.base, PartialSmoother) else fit


def _overdispersion(fit: LikelihoodFit) -> float:
    """Return the dispersion of a narrow fit where it is clearly above 1, and otherwise 1."""
    narrow = pilot(fit.pooled(fit.base.pool(1024)))
    assert isinstance(narrow, LikelihoodFit)
    df = max(narrow.base.nobs - 1.2 * narrow.criteria.trace, 1)
    return narrow.pearson / df if narrow.pearson > df + 3 * (2 * df) ** 0.5 else 1.0
