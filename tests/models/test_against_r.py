"""Agreement with R's stored output. reference/results.R made it, and converts the conventions."""

import json
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import kernstat as ks

STORED = json.loads((Path(__file__).parents[1] / "reference" / "results.json").read_text())
FACTORS = {"g": pd.CategoricalDtype(list("abc")), "o": pd.CategoricalDtype(list("1234"), True)}
FAMILIES = {"binomial": sm.families.Binomial, "poisson": sm.families.Poisson}


class Case:
    """One stored fit: indexing gives R's numbers, and ``res`` is kernstat's fit."""

    def __init__(self, group, stored):
        self.group, self.stored = group, stored
        self.options = stored["options"]
        self.response, self.terms = stored["formula"].split(" ~ ")

    def __getitem__(self, key):
        return self.stored[key]

    def __str__(self):
        labels = [self.stored[key] for key in ("family", "criterion") if key in self.stored]
        options = [f"{name}={value}" for name, value in self.options.items()]
        parts = [self.group, self["data"], self["formula"], *labels, *options]
        return "-".join(parts).replace(" ", "")

    def frame(self, part):
        frame = pd.DataFrame(STORED["data"][self["data"]][part])
        return frame.astype({name: FACTORS[name] for name in frame if name in FACTORS})

    def fit(self, **changes):
        options = self.options | changes
        if "family" in self.stored:
            family = FAMILIES[self["family"]]()
            model = ks.local_glm(self["formula"], self.frame("rows"), family=family, **options)
        else:
            model = ks.locpoly(self["formula"], self.frame("rows"), **options)
        return model.fit(cov_type="nonrobust", bias_correction=False)

    @cached_property
    def res(self):
        return self.fit()

    @cached_property
    def selected(self):
        return self.fit(bandwidth=self["criterion"], factor_bandwidth=None)

    @property
    def tolerance(self):
        if self.group == "lowess":
            return 1e-5
        if self.group == "locfit" and self.options["degree"] >= 2:
            return 1e-7  # locfit itself is up to 6e-8 from the definition
        return 1e-8

    def assert_curve(self, actual, expected):
        """Compare in units of the response's standard deviation."""
        sd = self.frame("rows")[self.response].std()
        assert_allclose(actual, expected, rtol=0, atol=self.tolerance * sd)


CASES = {
    group: [Case(group, stored) for stored in cases] for group, cases in STORED["cases"].items()
}


def over(*groups, having="formula"):
    cases = [case for group in groups for case in CASES[group] if having in case.stored]
    return pytest.mark.parametrize("case", cases, ids=str)


@over("loess", "weighted", "symmetric", "lowess", "np", "locfit")
def test_fitted_values(case):
    case.assert_curve(case.res.fittedvalues, case["fitted"])


@over("loess", "weighted", "symmetric", "np", "locfit")
def test_predictions(case):
    case.assert_curve(case.res.predict(case.frame("new")), case["predicted"])


@over("np", having="gradients")
def test_gradients(case):
    for name, expected in case["gradients"].items():
        deriv = 1 if name == case.terms else name
        case.assert_curve(case.res.predict(case.frame("new"), deriv=deriv), expected)


@over("loess")
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("df_resid", "one.delta"),
        ("delta2", "two.delta"),
        ("hat_trace", "trace.hat"),
        ("enp", "enp"),
    ],
)
def test_trace(case, ours, theirs):
    assert_allclose(getattr(case.res, ours), case[theirs], rtol=1e-8)


@over("loess")
def test_scale(case):
    assert_allclose(np.sqrt(case.res.scale), case["s"], rtol=1e-8)


@over("loess")
def test_standard_errors(case):
    assert_allclose(case.res.get_prediction(case.frame("new")).se_mean, case["se"], rtol=1e-8)


@over("loess")
def test_interval(case):
    frame = case.res.get_prediction(case.frame("new")).summary_frame()
    case.assert_curve(frame["mean_ci_upper"], case["upper"])


@over("anova")
@pytest.mark.parametrize(("ours", "theirs"), [("F", "F"), ("Pr(>F)", "p")])
def test_anova(case, ours, theirs):
    table = ks.anova(*(case.fit(span=span) for span in case["spans"]))
    assert_allclose(table[ours].iloc[1], case[theirs], rtol=1e-8)


@over("likelihood")
def test_likelihood_fit(case):
    prediction = case.res.get_prediction(case.frame("new"), which="linear")
    assert_allclose(prediction.predicted_mean, case["predicted"], rtol=0, atol=1e-5)


@over("likelihood")
def test_likelihood_standard_errors(case):
    prediction = case.res.get_prediction(case.frame("new"), which="linear")
    assert_allclose(prediction.se_mean, case["se"], rtol=1e-5)


def slack(case):
    """1e-6 on the scale of np's objective, which for AICc is per row."""
    return 1e-6 * (case["objective"] if case["criterion"] == "cv" else case.res.nobs)


def interpolates_a_row(case):
    """Leaving such a row out leaves its fit undefined, and np then adds a ridge."""
    return case["criterion"] == "cv" and np.max(case.res.hat_diag) > 1 - 1e-12


def is_comparable(case):
    tried = case.selected.selection["bandwidth"]
    in_range = tried.min() <= case.options["bandwidth"] <= tried.max()
    return in_range and not interpolates_a_row(case)


@over("selection", "mixed_selection")
def test_criterion_at_the_bandwidth_of_np(case):
    if interpolates_a_row(case):
        pytest.skip("cross-validation is undefined at np's bandwidth")
    actual = getattr(case.res, case["criterion"])
    assert_allclose(actual, case["objective"], rtol=0, atol=slack(case))


def assert_as_low_as_np(case):
    ours, theirs = (getattr(res, case["criterion"]) for res in (case.selected, case.res))
    assert ours <= theirs + slack(case)


@over("selection")
def test_selection_is_as_good_as_np(case):
    if not is_comparable(case):
        pytest.skip("np's bandwidth is not among the candidates")
    assert_as_low_as_np(case)


def test_the_search_reaches_most_bandwidths_of_np():
    # Without this, a search over too narrow a range would pass by skipping.
    assert np.mean([is_comparable(case) for case in CASES["selection"]]) >= 0.75


@over("mixed_selection")
def test_mixed_selection_is_as_good_as_np(case):
    assert_as_low_as_np(case)


@over("plugin")
def test_plugin_is_near_dpill(case):
    assert_allclose(case.fit(bandwidth="plugin").bandwidth, case["dpill"], rtol=0.1)
