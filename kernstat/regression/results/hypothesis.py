"""Tests of a form and of a term."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kernstat.common.arrays import Array
from kernstat.common.validation import unknown
from kernstat.data import capture
from kernstat.inference import specification
from kernstat.inference.specification import Outcome, test_curves
from kernstat.regression.estimation import Estimation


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
    """Test the term that a user names, or a predictor of the one smooth."""
    if not isinstance(name, str):
        raise TypeError(f"test_term takes the name of one term, not {name!r}.")
    model, data, null = estimation.specification, estimation.data, f"{name} has no effect"
    if columns := data.linear_terms.get(name) or data.linear_terms.get(f"C({name})"):
        return HypothesisTest(null, *estimation.effects.wald(columns))
    variable = _found(data.find, name) if model.is_plain else None
    if variable is not None and len(data.names) > 1:
        kind, among = (
            ("numeric", data.numeric) if variable in data.numeric else ("factor", data.factors)
        )
        outcome = specification.test_term(estimation.inference, kind, among.index(variable))
        return HypothesisTest(null, *outcome)
    smooth = _found(model.find, name) if variable is None else model.smooths[0]
    if smooth is None:
        names = data.names if model.is_plain else [each.term.name for each in model.smooths]
        raise ValueError(unknown("term", name, [*names, *data.linear_terms]))
    return HypothesisTest(null, *test_smooth(estimation, model.curves_of(smooth), "absent"))


def _found(find: Callable[[str], Any], name: str) -> Any:
    try:
        return find(name)
    except ValueError:
        return None
