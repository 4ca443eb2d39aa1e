"""The proportional hazards model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernstat.common.validation import choice, reject_unknown
from kernstat.data import Dataset
from kernstat.exceptions import unsupported
from kernstat.regression.losses.base import Loss
from kernstat.regression.model import SHARED_KEYWORDS, RegressionModel
from kernstat.regression.survival.loss import CoxLoss
from kernstat.regression.survival.results import HazardResults


class ProportionalHazards(RegressionModel):
    """Cox's model, in which the log hazard is a sum of terms and a free function of time.

    ``ks.phreg("years ~ lo(age) + sex", data, status="died")`` builds it from a formula, with the
    terms of `AdditiveModel`.

    Parameters
    ----------
    endog : array_like
        The time of the event, or of censoring.
    exog : array_like or DataFrame
        The numeric or dated predictors, each of which gets a smooth.
    linear : array_like or DataFrame, optional
        The linear terms, with no constant.
    status : array_like or str, optional
        1 or True for an event, and 0 or False for a censored time. By default all are events.
    entry : array_like or str, optional
        The time after which each row is at risk, for late entry or predictors that change.
    strata : array_like or str, optional
        Groups that each have a baseline hazard of their own.
    ties : {"efron", "breslow"}
        The rule for events at one time.
    offset : array_like or str, optional
        Added to the log hazard.
    **options
        The keywords of `LocalPolynomial`, but for `robust_iter` and `exact`. Weights multiply each
        row's part in the likelihood.
    """

    _title, _syntax, _results = "Proportional Hazards", "additive", HazardResults
    _keywords = (*SHARED_KEYWORDS, "status", "entry", "strata", "ties", "offset")

    def __init__(self, endog: Any, exog: Any, linear: Any = None, **options: Any) -> None:
        self._from_arrays(endog, exog, options, linear=linear, additive=True)

    @classmethod
    def _on_partitions(cls, build: Any, frame: Any, options: dict[str, Any]) -> Any:
        unsupported("A proportional hazards model")

    def _loss(self, data: Dataset, options: dict[str, Any]) -> Loss:
        ties = choice("ties", str(options.get("ties", "efron")).lower(), ("efron", "breslow"))
        return CoxLoss(data, ties == "efron")

    def fit(
        self,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        bias_correction: bool = True,
        groups: Any = None,
        **others: Any,
    ) -> HazardResults:
        """Select the smoothness where it is not given, and return the results.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "cluster"}, optional
            From the information, or a sandwich of the rows or of clusters. The default is the
            first, unless there are `groups`, or weights that are not whole numbers.
        cov_kwds, bias_correction
            As in `LocalPolynomial.fit`.
        groups : array_like or str, optional
            The clusters, as in statsmodels.

        Returns
        -------
        HazardResults
        """
        known = ("cov_type", "cov_kwds", "bias_correction", "groups")
        reject_unknown(others, known, "keyword of fit()")
        weights = self.data.weights
        counts = weights is None or not (self.data.sampled or (weights != np.rint(weights)).any())
        if groups is not None:
            cov_type, cov_kwds = cov_type or "cluster", {**(cov_kwds or {}), "groups": groups}
        cov_type = cov_type or ("nonrobust" if counts else "HC0")
        choice("cov_type", cov_type, ("nonrobust", "HC0", "cluster"))
        if cov_type != "nonrobust" and self.data.random:
            raise ValueError("A frailty takes neither clusters nor weights that are not counts.")
        keywords: Any = {"cov_kwds": cov_kwds, "bias_correction": bias_correction}
        if getattr(self._error_model(cov_type, **keywords).groups, "ndim", 0) > 1:
            raise ValueError("A proportional hazards model takes clusters one way, not two.")
        return self._estimate([self.specification.loss], cov_type, **keywords)[0]
