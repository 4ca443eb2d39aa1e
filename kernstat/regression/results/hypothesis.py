"""Tests of a form and of a term."""

from __future__ import annotations

from dataclasses import dataclass

from kernstat.common.validation import unknown
from kernstat.data import Numeric, capture
from kernstat.inference import specification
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


def test_form(estimation: Estimation, null: str) -> HypothesisTest:
    """Test the form that a user names."""
    points = estimation.fit.base.points
    if not isinstance(null, str):
        raise TypeError(f"null must be 'constant', 'linear' or a formula, not {null!r}.")
    if null == "linear":
        return HypothesisTest(
            "the mean is linear", *specification.test_linear(estimation.inference)
        )
    if null == "constant":
        design = points.x[:, :0]
    elif null.isidentifier() and null not in estimation.data.names:
        raise ValueError(unknown("null", null, ["constant", "linear", *estimation.data.names]))
    else:
        # The formula may use the names of whoever called the results' method.
        design = estimation.order.sort(estimation.data.null_design(null, capture(1)))
    outcome = specification.test_form(estimation.inference, design)
    return HypothesisTest(f"the mean is {null}", *outcome)


def test_term(estimation: Estimation, name: str) -> HypothesisTest:
    """Test the term that a user names."""
    if not isinstance(name, str):
        raise TypeError(f"test_term takes the name of one term, not {name!r}.")
    data, null = estimation.data, f"{name} has no effect"
    columns = data.linear_terms.get(name) or data.linear_terms.get(f"C({name})")
    if columns:
        return HypothesisTest(null, *estimation.effects.wald(columns))
    try:
        variable = data.find(name)
    except ValueError:
        raise ValueError(unknown("term", name, [*data.names, *data.linear_terms])) from None
    if isinstance(variable, Numeric):
        term = ("numeric", data.numeric.index(variable))
    else:
        term = ("factor", data.factors.index(variable))
    return HypothesisTest(null, *specification.test_term(estimation.inference, *term))
