"""Tests of a form and of a term."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernstat.common.arrays import Array
from kernstat.common.validation import unknown
from kernstat.data import Dataset, capture
from kernstat.inference import specification
from kernstat.inference.specification import Outcome, Predictors, test_curves
from kernstat.regression.estimation import Estimation
from kernstat.regression.specification import MAX_SURFACE
from kernstat.regression.terms import KnotTerms


@dataclass(frozen=True)
class HypothesisTest:
    """The outcome of ``test_form`` or ``test_term``.

    Attributes
    ----------
    null : str
        The null hypothesis.
    statistic, df : float
        The χ² statistic, and its degrees of freedom, at the resolution that tells most against
        the null. For a linear term they are Wald's.
    pvalue : float
        The p-value, which allows for having looked at every resolution.
    """

    null: str
    statistic: float
    df: float
    pvalue: float

    def __str__(self) -> str:
        return (
            f"H0: {self.null}\nchi2 = {self.statistic:.4g}, df = {self.df:.3g}, "
            f"p-value = {self.pvalue:.4g}"
        )


def test_form(estimation: Estimation, null: str, term: str | None = None) -> HypothesisTest:
    """Test the form that a user names, of one smooth term or of them all."""
    model, data = estimation.specification, estimation.data
    if not isinstance(null, str):
        raise TypeError(f"null must be 'constant', 'linear' or a formula, not {null!r}.")
    if not model.smooths:
        raise ValueError("The model has no smooth term.")
    curves = range(len(model.curves)) if term is None else model.curves_of(model.find(term))
    design: Any = null
    if null not in ("constant", "linear"):
        if null.isidentifier() and null not in data.names:
            raise ValueError(unknown("null", null, ["constant", "linear", *data.names]))
        # The formula may use the names of whoever called the results' method.
        design = estimation.order.sort(data.null_design(null, capture(1)))
    whole = "each curve" if any(each.term.has_by for each in model.smooths) else "the mean"
    return HypothesisTest(f"{term or whole} is {null}", *test_smooth(estimation, curves, design))


def test_smooth(estimation: Estimation, curves: Sequence[int], null: str | Array) -> Outcome:
    """Test that some curves are "absent", "constant", "linear", or combinations of some columns."""
    inference: Any = estimation.inference
    if estimation.on_knots:
        return test_curves(inference, curves, null)
    if not isinstance(null, str):
        return specification.test_form(inference, null)
    if null == "linear":
        return specification.test_linear(inference)
    return specification.test_form(inference, estimation.fit.base.points.x[:, :0])


def test_term(estimation: Estimation, name: str) -> HypothesisTest:
    """Test the term that a user names, or all the terms of a variable."""
    if not isinstance(name, str):
        raise TypeError(f"test_term takes the name of one term or variable, not {name!r}.")
    model, data, null = estimation.specification, estimation.data, f"{name} has no effect"
    only = _predictors(data, name)
    if only.numeric or only.factors:
        return HypothesisTest(null, *_test_predictors(estimation, only))
    if columns := only.linear or data.linear_terms.get(name):
        return HypothesisTest(null, *estimation.effects.wald(columns))
    if (smooth := _found(model.find, name)) is None:
        names = [*data.names, *(each.term.name for each in model.smooths), *data.linear_terms]
        raise ValueError(unknown("term", name, names))
    return HypothesisTest(null, *test_smooth(estimation, model.curves_of(smooth), "absent"))


def _predictors(data: Dataset, name: str) -> Predictors:
    """Return all that the model computes from a variable, or from a predictor of a smooth."""
    smooth, meant = data.design.smooth, _found(data.find, name)
    terms = {term for term in data.terms.predictors() if name in term.variables}
    terms |= {term for term in smooth if smooth[term] is meant}
    inside = [smooth[term] for term in terms if term in smooth]
    products = (":".join(t.code for t in each) for each in data.terms.linear if terms & {*each})
    return Predictors(
        {j for j, each in enumerate(data.numeric) if each in inside},
        {j for j, each in enumerate(data.factors) if each in inside},
        sorted(j for product in products for j in data.linear_terms[product]),
    )


def _test_predictors(estimation: Estimation, only: Predictors) -> Outcome:
    model, inference = estimation.specification, estimation.inference
    if model.is_plain and not only.linear and len(only.numeric) + len(only.factors) == 1:
        if len(estimation.data.names) == 1:
            return test_smooth(estimation, [0], "absent")
        kind = "numeric" if only.numeric else "factor"
        return specification.test_term(inference, kind, min(only.numeric | only.factors))
    if not estimation.on_knots:
        if len(estimation.data.numeric) > MAX_SURFACE or not model.loss.has_knots:
            raise ValueError(
                f"A variable is tested in several terms at once only beside up to {MAX_SURFACE} "
                "smooth predictors, and without robust_iter. Name one term."
            )
        inference = replace(estimation, terms=KnotTerms(model)).inference
    curves = [
        j
        for j, ((term, *_), _) in enumerate(model.curves)
        if only.numeric & {*term.numeric, term.by_number}
        or only.factors & {*term.factors, term.by_factor}
    ]
    return test_curves(inference, curves, "absent", only)


def _found(find: Callable[[str], Any], name: str) -> Any:
    try:
        return find(name)
    except ValueError:
        return None
