"""Additive models as a scikit-learn regressor and classifier."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge, TweedieRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from kernstat.common.arrays import Array
from kernstat.common.validation import choice
from kernstat.exceptions import KernstatWarning, warn
from kernstat.regression.presets import AdditiveModel
from kernstat.regression.results.results import AdditiveResults
from kernstat.sklearn.inputs import (
    Categories,
    feature_names,
    independent,
    named_columns,
    smoothed,
    weighted_rows,
)

# With fewer distinct values, a feature is smoothed only on request.
_MIN_VALUES = 4
# The power of the mean in the variance of the linear model that may stand in for each family.
_POWERS = {"gaussian": 0, "poisson": 1, "negativebinomial": 1, "gamma": 2}


@dataclass(kw_only=True, eq=False, repr=False)
class _AdditiveEstimator(BaseEstimator):
    """What the regressor and the classifier share: their terms, and the linear fallback."""

    degree: int | None = None
    kernel: str = "tricube"
    span: float | str | None = None
    target_df: float | None = None
    smooth: Sequence[int | str] | None = None

    def _read(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> tuple[Array, Array, Any]:
        """Return the columns, response and weights to fit, and settle each column's term."""
        self._categories = Categories.of(X)
        X, y = validate_data(self, self._categories.coded(X), y, dtype=np.float64, **checks)
        X, y, weights = weighted_rows(X, y, sample_weight)
        names = feature_names(self)
        wanted = smoothed(self.smooth, names)
        for j in self._categories.levels:
            if wanted[j] and self.smooth is not None:
                raise ValueError(f"smooth names {names[j]!r}, which holds categories. Remove it.")
        X, self._labels, sources = self._categories.expanded(X, names)
        least = _MIN_VALUES if self.smooth is None else 3
        local = wanted[sources] & np.array([len(pd.unique(x)) >= least for x in X.T], dtype=bool)
        kept = independent(X, first=local)
        local &= kept
        # Two smooths of one ordering, such as x and log x, could not be told apart.
        local[local] = independent(stats.rankdata(X[:, local], axis=0), first=local[local])
        self._local, self._kept = local, kept
        self.smooth_ = np.isin(np.arange(len(names)), sources[local])
        self.support_ = np.isin(np.arange(len(names)), sources[kept])
        return X, y, weights

    def _columns(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, self._categories.coded(X), dtype=np.float64, reset=False)
        return self._categories.expanded(X, feature_names(self))[0]

    def _fit_all(
        self, X: Array, responses: list[Array], weights: Array | None, family: str
    ) -> list[AdditiveResults] | None:
        """Return the fit of each response, or warn that these data allow none."""
        options = {name: getattr(self, name) for name in ("degree", "kernel", "span", "target_df")}
        # Wrong options and responses must raise here, and not pass for awkward features below.
        probe = np.resize(np.unique(responses[0]), max(len(X), 50))
        AdditiveModel(probe, np.arange(len(probe)), family=family, **options)
        # Only ratios count: the likelihood would read large weights as many trials.
        options |= {
            "family": family,
            "weights": None if weights is None else weights / weights.mean(),
        }
        try:
            self._check_rows(X)
            return [self._fit_one(X, y, options) for y in responses]
        except ValueError as error:
            name = type(self).__name__
            warn(f"{name} fits a penalised linear model instead. {error}", KernstatWarning)
        self.smooth_, self.support_ = np.zeros_like(self.smooth_), np.ones_like(self.support_)
        return None

    def _check_rows(self, X: Array) -> None:
        if not self._local.any():
            raise ValueError("No feature has enough distinct values to smooth.")
        needed = 2 * self._local.sum() + self._kept.sum()
        rows = len(pd.DataFrame(X).drop_duplicates())
        if rows < needed:
            raise ValueError(
                f"These terms need {needed} distinct rows, but there are {rows}. Name fewer "
                "features with smooth=."
            )

    def _fit_one(self, X: Array, y: Array, options: dict[str, Any]) -> AdditiveResults:
        exog, linear = (
            named_columns(X, self._labels, part)
            for part in (self._local, self._kept & ~self._local)
        )
        model = AdditiveModel(y, pd.DataFrame(exog), linear or None, **options)
        return cast(AdditiveResults, model.fit())

    def _predict(self, results: AdditiveResults, X: Array, which: str) -> Array:
        return np.array(results.predict(named_columns(X, self._labels, self._kept), which=which))


@dataclass(kw_only=True, eq=False, repr=False)
class AdditiveRegressor(RegressorMixin, _AdditiveEstimator):
    """An additive model with a curve for each feature, for pipelines and model selection.

    The fit is that of `kernstat.AdditiveModel`.

    Parameters
    ----------
    family : {"gaussian", "poisson", "negativebinomial", "gamma"}
        The distribution of the response. All but the Gaussian have a log link.
    degree, kernel, span, target_df : optional
        Those of every curve, as in `kernstat.LocalPolynomial`. By default each curve's window is
        selected.
    smooth : sequence of int or str, optional
        The positions or names of the features that get a curve; the others enter linearly. By
        default, the numeric ones with at least 4 distinct values.

    Attributes
    ----------
    results_ : AdditiveResults or None
        The fit, with its terms, intervals and plots. Features without names are x0, x1, ...
    linear_ : Pipeline or None
        The penalised linear model, if it stands in; `results_` is then None.
    support_, smooth_ : ndarray
        The masks of the features in use, and of those with a curve.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray
        Their names, if they had any.

    Notes
    -----
    Folds and encoders make data that the model would refuse, so this estimator is more lenient.

    - Features that are constant, or linear in earlier ones, are left out. One that rises or falls
      with an earlier smooth feature enters linearly.
    - A DataFrame's category and text columns have an effect for each level. A level that `fit`
      did not see gets the mean of those effects.
    - Counts that include a 0 move 1/n of the way to their mean, so that a level with only zeros
      has a finite effect.
    - With nothing to smooth, too few rows or no convergence, it warns and fits a linear model with
      a ridge penalty on the standardised features.
    """

    family: str = "gaussian"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select the windows where they are not given, and fit.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The features: numbers, or in a DataFrame also categories and text.
        y : array_like of shape (n_samples,)
            The response.
        sample_weight : array_like of shape (n_samples,), optional
            Relative weights. A row of weight 0 acts as if deleted; windows and their selection
            count every other row once.

        Returns
        -------
        self
        """
        family = choice("family", self.family, list(_POWERS))
        X, y, weights = self._read(X, y, sample_weight, y_numeric=True)
        power, y = _POWERS[family], y.astype(float)
        # Negative counts stay as they are, for the model to refuse.
        if power == 1 and y.min() == 0:
            y += (y.mean() - y) / len(y)
        fits = self._fit_all(X, [y], weights, family)
        self.results_, self.linear_ = fits[0] if fits else None, None
        if fits is None:
            model = TweedieRegressor(power=power, alpha=1 / len(y)) if power else Ridge()
            self.linear_ = _standardised(model, X, y, weights)
        return self

    def predict(self, X: Any) -> Array:
        """Return the mean response at some rows.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        X = self._columns(X)
        if self.linear_ is not None:
            return self.linear_.predict(X)
        assert self.results_ is not None
        return self._predict(self.results_, X, "mean")


class AdditiveClassifier(ClassifierMixin, _AdditiveEstimator):
    """An additive logit with a curve for each feature, for pipelines and model selection.

    The fit is that of `kernstat.AdditiveModel` with the binomial family. With more than two
    classes, each is fitted against the rest, and their probabilities are scaled to sum to 1.

    Parameters
    ----------
    degree, kernel, span, target_df, smooth : optional
        As in `AdditiveRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    results_ : list of AdditiveResults, or None
        The fit of each class against the rest; with two classes, only that of the second.
    linear_ : Pipeline or None
        The penalised logistic regression, if it stands in; `results_` is then None.
    support_, smooth_, n_features_in_, feature_names_in_
        As in `AdditiveRegressor`.

    Notes
    -----
    It treats awkward features as `AdditiveRegressor` does. So that separable classes have a finite
    fit, the response is Platt's: (m + 1) / (m + 2) in the m rows of a class, and 1 / (r + 2) in
    the r others. For inference on the labels themselves, use `kernstat.gam`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select the windows where they are not given, and fit.

        Parameters
        ----------
        X, sample_weight
            As in `AdditiveRegressor.fit`.
        y : array_like of shape (n_samples,)
            The labels.

        Returns
        -------
        self
        """
        X, y, weights = self._read(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        count = len(self.classes_)
        if count < 2:
            raise ValueError(f"y needs at least two classes, but has only one class, {y[0]}.")
        responses = [_softened(codes == k) for k in range(count == 2, count)]
        self.results_, self.linear_ = self._fit_all(X, responses, weights, "binomial"), None
        if self.results_ is None:
            self.linear_ = _standardised(LogisticRegression(max_iter=1000), X, codes, weights)
        return self

    def decision_function(self, X: Any) -> Array:
        """Return scores whose softmax is the probabilities; with two classes, the log odds.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or with two classes (n_samples,)
        """
        X = self._columns(X)
        if self.linear_ is not None:
            return self.linear_.decision_function(X)
        assert self.results_ is not None
        logits = [self._predict(each, X, "linear") for each in self.results_]
        return logits[0] if len(logits) == 1 else special.log_expit(np.column_stack(logits))

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class, in the order of `classes_`.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros_like(scores), scores])
        return special.softmax(scores, axis=1)

    def predict(self, X: Any) -> Array:
        """Return the most probable class.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def _softened(member: Array) -> Array:
    """Return Platt's targets, which no terms can separate."""
    inside, outside = member.sum(), (~member).sum()
    return np.where(member, (inside + 1) / (inside + 2), 1 / (outside + 2))


def _standardised(model: Any, X: Array, y: Array, weights: Array | None) -> Pipeline:
    """Fit a penalised linear model so that the features' units do not matter."""
    steps = Pipeline([("scale", StandardScaler()), ("model", model)])
    model.fit(steps["scale"].fit_transform(X, sample_weight=weights), y, sample_weight=weights)
    return steps
