"""What a loss tells the model and its results, with the answers of least squares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.data import Dataset
from kernstat.inference.errors import ErrorModel
from kernstat.inference.family import Response
from kernstat.regression.losses.likelihood import AdditiveFit
from kernstat.regression.losses.scales import Proportion, Scale
from kernstat.report.tables import Pairs
from kernstat.report.wording import fixed, number
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.windows import Window


@dataclass(frozen=True)
class Particulars:
    """What a summary says that depends on the loss.

    Attributes
    ----------
    statistics : pairs
        The first lines of the statistics.
    settings : pairs
        The lines after the model's name.
    notes : sequence of str
        Further notes.
    subject, variance, weights : str
        What is estimated, what σ² is called, and what the weights stand for.
    known : str
        What a known σ² means.
    shows_ratios : bool
        Whether the linear terms are also shown as ratios.
    """

    statistics: Pairs
    settings: Pairs = ()
    notes: Sequence[str] = ()
    subject: str = "mean"
    variance: str = "variance"
    weights: str = "precisions, as in WLS"
    known: str = "a dispersion of {:g}"
    shows_ratios: bool = False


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


@dataclass(frozen=True, eq=False)
class Loss:
    """Least squares. Another loss is a subclass that overrides what differs.

    Attributes
    ----------
    has_rows, has_knots : bool
        Whether it can be fitted on the rows, and on knots.
    has_linear_rows : bool
        Whether it can be fitted on the rows beside linear terms.
    is_likelihood : bool
        Whether it is a deviance, by which nested fits can be compared.
    is_by_ratio : bool
        Whether that is by their likelihood ratio, with no dispersion.
    mean_name : str
        What a prediction is, if it is not on the scale of the response.
    """

    has_rows: ClassVar[bool] = True
    has_linear_rows: ClassVar[bool] = True
    has_knots: ClassVar[bool] = True
    is_likelihood: ClassVar[bool] = True
    is_by_ratio: ClassVar[bool] = False
    mean_name: ClassVar[str] = ""

    @property
    def family(self) -> Any:
        """The statsmodels family."""
        from statsmodels.genmod.families import Gaussian

        return Gaussian()

    @property
    def link(self) -> Response | None:
        """The family, if its link bends the scale of the response."""
        return None

    @property
    def ratio_name(self) -> str | None:
        """What the exponential of a difference on the link scale is called; None if nothing."""
        return None

    # The fit

    def check(self, data: Dataset, on_knots: bool) -> None:
        """Refuse data that cannot be fitted."""

    def identifying(self, smoother: Any) -> Any:
        """Return a smoother on knots as it is to be asked which terms can be told apart."""
        return smoother

    def on_rows(self, smoother: Smoother, y: Array, offset: Array | None, exact: bool) -> Fit:
        """Return the fit of one smooth, and any linear terms, on the rows."""
        return LinearFit(smoother, y)

    def on_knots(self, terms: Any, windows: Sequence[Window], **options: Any) -> AdditiveFit:
        """Return the fit of some `KnotTerms`. `options` are the tolerance and start of scoring."""
        smoother, response = terms.smoother(windows), Response(self.family)
        return AdditiveFit(
            smoother, terms.y, terms.offset, response=response, exact=True, **options
        )

    def least_span(self, nobs: int) -> float:
        """Return the least span that a selector on knots may choose."""
        return 0.0

    @property
    def counts_events(self) -> bool:
        """Whether the response counts events, of which a window may hold too few."""
        return False

    def least_information(self, data: Dataset) -> float:
        """The weight that a default window on knots is made up to."""
        return 0.0

    # Parameters of the loss itself

    @property
    def estimated(self) -> int:
        """How many of its parameters are estimated with the fit."""
        return 0

    def updated(self, fit: Fit) -> Loss:
        """Return the loss with those estimated from a fit; itself, once they have settled."""
        return self

    def parameters(self) -> dict[str, float]:
        """Return the fields in which two fits of one model can differ."""
        return {}

    # Inference

    def errors(self, errors: ErrorModel, data: Dataset, scale: Any = None) -> ErrorModel:
        """Return the model of the errors with what is known of their `scale`."""
        if scale is None or (isinstance(scale, str) and scale.upper() == "X2"):
            return errors
        if not (isinstance(scale, Real) and 0 < float(scale) < np.inf):
            raise ValueError(f"scale must be a positive number or 'X2', not {scale!r}.")
        return replace(errors, scale=float(scale))

    def errors_about(self, fit: Fit, errors: ErrorModel) -> ErrorModel:
        """Return the model of the errors with what only a fit can tell."""
        return errors

    def scale(self, fit: Fit, at: Points | None, offset: Array | float, use_score: bool) -> Scale:
        """Return the way from the scale of the local polynomial to that of the response."""
        if np.any(offset):
            return Scale(offset)
        return (Proportion if is_binary(fit.y) else Scale)(has_observations=True)

    # Goodness of fit

    def null_loss(self, fit: Fit) -> float:
        """Return the loss of the best constant."""
        return fit.working.total_squares

    def explained(self, fit: Fit, null: float) -> float:
        """Return the share of the `null` loss that a fit removes; NaN for a constant response."""
        return 1 - fit.criteria.loss / null if null > 0 else np.nan

    def particulars(self, fit: Fit, errors: ErrorModel, explained: float) -> Particulars:
        """Return the loss's own part of the summary."""
        totals, df = fit.criteria, fit.df_fit.delta1 or np.nan
        by_trace = totals.nobs - totals.trace if fit.working.delta1 else np.nan
        statistics = [
            ("R-squared", fixed(explained)),
            ("Adj. R-squared", fixed(1 - (1 - explained) * (totals.nobs - 1) / df)),
            ("Sigma", number((fit.pearson / df) ** 0.5)),
            ("Sigma (trace)", number((fit.pearson / by_trace) ** 0.5)),
        ]
        return Particulars(statistics)

    # Residuals, each in the fit's order

    def residuals(self, fit: Fit) -> tuple[str, Array]:
        """Return the name and the values of the residuals at a weight of 1."""
        name = "Residual" if fit.base.weights is None else "Weighted residual"
        return name, (fit.y - fit.fitted) / fit.base.unit_variance**0.5

    def pearson_residuals(self, fit: Fit, scale: float) -> Array:
        """Return statsmodels' `resid_pearson`."""
        return self.residuals(fit)[1] / (scale**0.5 or np.nan)

    def deviance_residuals(self, fit: Fit) -> Array:
        """Return the signed root of each row's deviance."""
        return self.residuals(fit)[1]

    def pulls(self, fit: Fit) -> Array:
        """Return the residuals by which the rows pull on the fit, whose variance is the scale."""
        return self.residuals(fit)[1]

    def quantile_residuals(self, fit: Fit, errors: ErrorModel, scale: float) -> Array | None:
        """Return residuals that are standard normal if a family is right; None without one."""
        return None

    def observations(self, fit: Fit) -> Observations:
        """Return the response, less the effect of the terms that a curve holds fixed."""
        points, caption = fit.base.points, "points are partial residuals"
        rows = Observations(fit.y, caption, weights=fit.base.weights, binary=is_binary(fit.y))
        if points.x.shape[1] > 1 or points.has_effects or fit.offset is not None:
            return rows._replace(values=fit.y - fit.fitted, about_curve=True)
        if not points.linear.shape[1]:
            return rows
        effect = fit.working.smoother.linear_part(fit.working.y)
        return rows._replace(values=fit.y - effect + np.mean(effect))

    def term_observations(self, fit: Fit) -> Observations:
        """Return the residuals to draw about one term."""
        return working_residuals(fit)


def is_binary(y: Array) -> bool:
    """Return whether a response is 0 or 1."""
    return y[0] in (0, 1) and not (y * (1 - y)).any()


def working_residuals(fit: Fit) -> Observations:
    """Return the residuals on the scale of the link, of which only a bin's mean is telling."""
    working = fit.working
    return Observations(
        working.y - fit.predict(None),
        "means are of partial residuals",
        about_curve=True,
        weights=working.base.weights,
        binary=is_binary(fit.y),
        singly=False,
    )
