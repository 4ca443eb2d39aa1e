"""Local regression as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression
from sklearn.utils.validation import check_is_fitted, validate_data

from kernstat.common.arrays import Array
from kernstat.common.validation import whole_number
from kernstat.exceptions import KernstatWarning, warn
from kernstat.regression.options import MAX_PREDICTORS, rows_needed
from kernstat.regression.presets import LocalPolynomial, Semiparametric
from kernstat.sklearn.inputs import (
    feature_names,
    independent,
    named_columns,
    smoothed,
    weighted_rows,
)
from kernstat.smoothers.base import highest_degree
from kernstat.smoothers.kernels import get_kernel


@dataclass(kw_only=True, eq=False, repr=False)
class LocalRegressor(RegressorMixin, BaseEstimator):
    """Local polynomial regression, for pipelines and model selection.

    The fit is that of `kernstat.LocalPolynomial`, or with `smooth` that of
    `kernstat.Semiparametric`.

    Parameters
    ----------
    degree : int, optional
        The degree of the local polynomial, as in `kernstat.LocalPolynomial`.
    kernel : str, default "tricube"
        The kernel.
    span, bandwidth, target_df : optional
        At most one of them, as in `kernstat.LocalPolynomial`. By default ``span="auto"``.
    robust_iter : int, default 0
        The number of bisquare reweighting steps.
    monotone : {"increasing", "decreasing"}, optional
        The way that the curve must go, if there is one feature to smooth over.
    smooth : sequence of int or str, optional
        The positions or names of the features to smooth over; the others enter linearly. By
        default, all of them.

    Attributes
    ----------
    results_ : LocalResults or None
        The fit, with its intervals, tests and plots. Features without names are x0, x1, ...
    linear_ : LinearRegression or None
        The least squares plane, if it stands in for a local fit; `results_` is then None.
    support_ : ndarray
        The mask of the features in use.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray
        Their names, if they had any.

    Notes
    -----
    Folds and encoders make data that the models would refuse, so this estimator differs from
    them in two ways. It leaves out features that are constant, or linear in earlier ones. And
    where no window can be local, with more than 6 features to smooth over or too few rows for the
    polynomial, it warns and fits the least squares plane: the local linear fit in its widest
    window.
    """

    degree: int | None = None
    kernel: str = "tricube"
    span: float | str | None = None
    bandwidth: Any = None
    target_df: float | None = None
    robust_iter: int = 0
    monotone: str | None = None
    smooth: Sequence[int | str] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select the smoothness where it is not given, and fit.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The features, all numeric.
        y : array_like of shape (n_samples,)
            The response.
        sample_weight : array_like of shape (n_samples,), optional
            Weights in the local least squares. A row of weight 0 acts as if deleted. At a given
            `bandwidth`, weight k acts as k copies of the row; a span and the selectors count each
            row once, since copies would make them overfit.

        Returns
        -------
        self
        """
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        X, y, weights = weighted_rows(X, y, sample_weight)
        local = smoothed(self.smooth, feature_names(self))
        self.support_ = independent(X, first=local)
        obstacle = self._obstacle(len(X), local)
        if obstacle and self.monotone is not None:
            raise ValueError(f"monotone needs a local regression, but {obstacle}")
        if obstacle:
            warn(
                f"LocalRegressor fits a plane, not a local regression: {obstacle}", KernstatWarning
            )
            self.support_ = np.ones(X.shape[1], dtype=bool)
        self.linear_ = LinearRegression().fit(X, y, weights) if obstacle else None
        self.results_ = None if obstacle else self._model(X, y, weights, local).fit()
        return self

    def predict(self, X: Any) -> Array:
        """Return the fit at some rows.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples,)
            NaN, with a warning, where the window of a fixed `bandwidth` holds too few rows.
        """
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        if self.linear_ is not None:
            return self.linear_.predict(X)
        assert self.results_ is not None
        return np.array(self.results_.predict(named_columns(X, feature_names(self), self.support_)))

    def _obstacle(self, nrows: int, local: Array) -> str | None:
        """Return why these data allow no local fit, if they do not."""
        count, linear = int((self.support_ & local).sum()), (self.support_ & ~local).sum()
        degree = whole_number(
            "degree", 1 if self.degree is None else self.degree, 0, highest_degree(1)
        )
        get_kernel(self.kernel)
        if count > MAX_PREDICTORS:
            return (
                f"a smooth takes at most {MAX_PREDICTORS} features, not {local.sum()}. Name a few "
                "with smooth=, which keeps the rest linear."
            )
        needed = rows_needed(count, linear, degree)
        if nrows < needed:
            return f"it needs at least {needed} rows, but there are {nrows}."
        return None if count else "the features to smooth over are constant."

    def _model(self, X: Array, y: Array, weights: Array | None, local: Array) -> LocalPolynomial:
        exog, linear = (
            named_columns(X, feature_names(self), self.support_ & part) for part in (local, ~local)
        )
        names = ("degree", "kernel", "span", "target_df", "robust_iter", "monotone")
        options = {name: getattr(self, name) for name in names}
        options |= {"weights": weights, "bandwidth": self._bandwidth(local)}
        if linear:
            return Semiparametric(y, exog, linear, **options)
        return LocalPolynomial(y, exog, **options)

    def _bandwidth(self, local: Array) -> Any:
        """Return `bandwidth` without the widths of the features that were left out."""
        widths, names = self.bandwidth, np.array(feature_names(self))
        if isinstance(widths, Mapping | pd.Series):
            return {name: h for name, h in widths.items() if name not in names[~self.support_]}
        if np.ndim(widths) == 1 and len(widths) == local.sum():
            return np.asarray(widths)[self.support_[local]]
        return widths
