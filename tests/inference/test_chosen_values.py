"""Effects at chosen values, tests of a variable, and interrupted series."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import signal, special

import kernstat as ks

PLAIN = {"cov_type": "nonrobust", "bias_correction": False}


def trial(seed, gap=0.0, n=400):
    """Two arms that are seen at different weeks, and whose curves differ by `gap` in the middle."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"arm": rng.choice(["a", "b"], n), "age": rng.normal(size=n)})
    data["week"], data["w"] = rng.beta(1 + (treated := data.arm == "b"), 1.5), rng.random(n)
    eta = np.sin(6 * data.week) + 0.4 * data.age + gap * treated * np.sin(np.pi * data.week)
    return data.assign(
        y=eta + rng.normal(size=n),
        ill=rng.binomial(1, special.expit(eta)),
        count=rng.poisson(np.exp(eta)),
        n=rng.integers(1, 4, n),
    )


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ lo(week, by=arm) + age",
        "y ~ lo(week, by=arm) + arm * age",
        "y ~ lo(week, arm) + lo(age)",
        "y ~ lo(week, by=C(arm)) + lo(age, by=C(arm))",
        "y ~ lo(week) + arm + week:arm + age",
        "y ~ lo(week, arm) + age + age:arm",
        "y ~ lo(week) + lo(week, by=I(1.0 * (arm == 'b'))) + age",
    ],
)
def test_a_variable_is_tested_in_all_its_terms(formula):
    same, apart = (ks.gam(formula, trial(0, gap)).fit() for gap in (0, 1.2))
    assert same.test_term("arm").pvalue > 0.005 and apart.test_term("arm").pvalue < 1e-4
    assert same.test_term("week").pvalue < 1e-6 and same.test_term("age").pvalue < 1e-4


@pytest.mark.parametrize("terms", ["lo(week, by=arm)", "lo(week, arm) + lo(w)"])
def test_a_precise_common_curve_is_no_difference(terms):
    def pvalue(data):
        data["y"] = 10 * (1 - np.exp(-6 * data.week)) + 0.02 * data.age
        return ks.gam(f"y ~ {terms}", data).fit().test_term("arm").pvalue

    assert np.median([pvalue(trial(seed)) for seed in range(5)]) > 0.1


def test_one_predictor_of_a_surface_is_tested_given_the_other():
    res = ks.gam("y ~ lo(week, w) + lo(np.exp(age / 4))", trial(1)).fit()
    assert res.test_term("w").pvalue > 0.005
    assert res.test_term("week").pvalue < 1e-6 and res.test_term("age").pvalue < 1e-4


def test_linear_terms_of_a_variable_get_walds_test():
    res = ks.gam("y ~ lo(week) + age * arm", trial(2, 0.3)).fit()
    joint = res.f_test("arm[T.b] = 0, age:arm[T.b] = 0")
    assert res.test_term("arm").pvalue == pytest.approx(joint.pvalue)


@pytest.mark.slow
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("ill", "binomial")])
def test_the_comparison_of_curves_keeps_its_size(response, family):
    formula = f"{response} ~ lo(week, by=arm, span=0.5) + age"
    fits = (ks.gam(formula, trial(seed), family=family).fit() for seed in range(500))
    assert 0.02 <= np.mean([res.test_term("arm").pvalue < 0.05 for res in fits]) <= 0.085


def test_effects_at_chosen_values_are_those_of_a_logit():
    data = trial(3, 1.0)
    peer = smf.logit("ill ~ arm + week + age", data).fit(disp=0)
    res = ks.gam("ill ~ lo(week, span=1e6, degree=1) + arm + age", data, family="binomial")
    found = res.fit(**PLAIN).get_margeff(at={"week": [0.2, 0.7], "age": 1})
    for week in 0.2, 0.7:
        wanted = peer.get_margeff(atexog={2: week, 3: 1.0}, dummy=True).summary_frame()
        own = found.summary_frame().loc[week, 1].loc[wanted.index]
        assert_allclose(own.iloc[:, :2], wanted.iloc[:, :2], rtol=1e-3)
    assert "at week = 0.7, age = 1" in str(found.summary())


@pytest.mark.parametrize("terms", ["lo(week, by=arm) + age", "lo(week, arm)", "lo(week) + arm"])
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_effects_at_a_value_are_averages_over_the_rows(terms, response, family):
    data = trial(4, 1.0)
    res = ks.gam(f"{response} ~ {terms}", data, family=family, freq_weights="n").fit()
    both, one = (res.get_margeff(at={"week": week}) for week in ([0.3, 0.5], 0.5))
    assert_allclose(both.summary_frame().loc[0.5].iloc[:, :2], one.summary_frame().iloc[:, :2])
    slopes = res.predict(data.assign(week=0.5), deriv="week")
    assert one.margeff[0] == pytest.approx(np.average(slopes, weights=data.n), rel=0.03)
    gap = res.get_prediction({"week": 0.5, "arm": "b"}, versus={"arm": "a"}, others="average")
    assert abs(gap.predicted_mean[0] - one.margeff[1]) < one.margeff_se[1]


@pytest.mark.parametrize("compare", [None, "ratio", "link"])
def test_averages_are_compared_by_the_delta_method(compare):
    data = trial(5, 1.0)
    peer = smf.logit("ill ~ week + arm * age", data).fit(disp=0)
    scale = {None: lambda p: p, "ratio": np.log, "link": special.logit}[compare]

    def gap(beta):
        shared = beta["Intercept"] + beta["week"] * data.week + beta["age"]
        sides = shared + beta["arm[T.b]"] + beta["arm[T.b]:age"], shared
        return np.subtract(*(scale(special.expit(eta).mean()) for eta in sides))

    slopes = np.array([gap(peer.params + 1e-6 * e) - gap(peer.params) for e in np.eye(5)]) / 1e-6
    value, se = gap(peer.params), np.sqrt(slopes @ peer.cov_params() @ slopes)
    res = ks.gam("ill ~ lo(week, span=1e6, degree=1) + arm * age", data, family="binomial")
    found = res.fit(**PLAIN).get_prediction(
        {"arm": ["b", None], "age": 1}, versus={"arm": "a"}, others="average", compare=compare
    )
    wanted = value + np.array([-1, 1]) * 1.959964 * se
    assert_allclose(found.conf_int()[0], np.exp(wanted) if compare == "ratio" else wanted, 3e-3)
    assert np.isnan(found.predicted_mean[1])


@pytest.mark.parametrize(
    ("at", "message"),
    [({"weak": 1}, "'week'"), ({}, "at least one"), ({"week": np.nan}, "without a value")],
)
def test_bad_values_are_refused(at, message):
    with pytest.raises(ValueError, match=message):
        ks.gam("y ~ lo(week) + age", trial(0)).fit().get_margeff(at=at)


def test_a_by_that_is_also_a_linear_term_has_one_effect():
    one, two = (
        ks.gam(f"y ~ lo(week, by=arm, span=0.5) + age{more}", trial(0, 1.0)).fit().get_margeff()
        for more in ("", " + arm")
    )
    assert_allclose(one.margeff, two.margeff, rtol=0.01)
    assert_allclose(one.margeff_se, two.margeff_se, rtol=0.15)


def test_versus_pairs_with_the_rows_of_exog():
    res, weeks = ks.gam("y ~ lo(week) + age", trial(0)).fit(), {"week": [0.2, 0.4]}
    found = res.get_prediction(weeks, versus={"week": [0.4, 0.2]}, others="average")
    assert_allclose(found.predicted_mean, np.diff(res.predict(weeks, others="average")) * [-1, 1])
    with pytest.raises(ValueError, match="one row, or as many"):
        res.get_prediction(weeks, versus={"week": [0.1, 0.2, 0.3]}, others="average")


def interrupted(seed, family):
    rng, time = np.random.default_rng(seed), np.arange(192)
    noise = signal.lfilter([0.06], [1, -0.5], rng.normal(size=242))[50:]
    eta = 0.1 * np.sin(time / 27) + 0.12 * np.cos(np.pi * time / 6) - 0.25 * (time > 130) + noise
    y = eta if family == "gaussian" else rng.poisson(500 * np.exp(eta))
    data = {"y": y, "time": time, "month": time % 12, "law": 1 * (time > 130)}
    return ks.gam("y ~ lo(time) + lo(month, period=12) + law", data, family=family).fit()


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "negativebinomial"])
def test_an_interrupted_series_is_fitted(family):
    res = interrupted(0, family)
    assert abs(res.params["law"] + 0.25) < 2 * res.bse["law"] < 0.2
    if family == "gaussian":
        assert res.get_margeff().margeff_se[-1] == pytest.approx(res.bse["law"])


@pytest.mark.slow
def test_the_jump_of_a_series_is_covered():
    limits = np.array([interrupted(seed, "gaussian").conf_int().loc["law"] for seed in range(150)])
    assert np.mean((limits[:, 0] < -0.25) & (limits[:, 1] > -0.25)) >= 0.9
