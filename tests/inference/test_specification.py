"""The size and power of the tests of form and of terms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

import kernstat as ks
from tests.trials import most, share


@pytest.mark.slow
def test_a_clustered_test_has_the_power_of_ols():
    def gap(rng):
        unit = np.arange(300) % 30
        data = pd.DataFrame({"x": rng.random(300), "g": unit % 2 == 1})
        data["y"] = data["x"] + 0.8 * data["g"] + rng.normal(size=30)[unit] + rng.normal(size=300)
        groups = {"cov_type": "cluster", "cov_kwds": {"groups": unit}}
        res = ks.locpoly("y ~ x + g", data, span=0.8, factor_bandwidth=0.3).fit(**groups)
        ols = smf.ols("y ~ x + g", data).fit(**groups, use_t=True)
        return int(ols.pvalues["g[T.True]"] < 0.05) - (res.test_term("g").pvalue < 0.05)

    assert share(100, gap) <= 0.08


@pytest.mark.slow
def test_tests_keep_their_size_with_rare_events_in_rare_levels():
    def rejects(rng):
        data = pd.DataFrame({"x": rng.normal(size=600)})
        data["g"] = rng.choice(list("abcd"), 600, p=[0.6, 0.3, 0.07, 0.03])
        data["y"] = rng.random(600) < special.expit(0.7 * data["x"] - 3.5)
        model = ks.local_glm("y ~ x + g", data, family="binomial", span=0.9, factor_bandwidth=0.5)
        res = model.fit(cov_type="nonrobust")
        return [res.test_form("linear").pvalue < 0.05, res.test_term("g").pvalue < 0.05]

    rates = share(150, rejects)
    assert rates.max() <= most(150) and rates.mean() <= most(300)


def test_a_statistic_has_its_p_value(panel):
    res = ks.locpoly("y ~ x + z", panel, span=0.6).fit()
    for test in (res.test_form("linear"), res.test_form("constant"), res.test_term("z")):
        assert stats.chi2.sf(test.statistic, test.df) == pytest.approx(test.pvalue, rel=1e-6, abs=0)


def noisy_tail(rng):
    a, b = rng.random(5000), rng.lognormal(size=5000)
    return a, b, b * rng.normal(size=5000)


def offsets_at_ties(rng):
    town = rng.integers(60, size=1200)
    return rng.random(1200), rng.random(60)[town], rng.normal(rng.normal(0, 0.3, 60)[town])


def changing_spread(rng):
    a, b = rng.random((2, 300))
    return a, b, rng.normal(size=300) * (0.1 + 2 * b**3)


@pytest.mark.slow
@pytest.mark.parametrize("design", [noisy_tail, offsets_at_ties, changing_spread])
def test_a_term_that_moves_only_the_errors_is_no_effect(design):
    def rejects(rng):
        a, b, errors = design(rng)
        res = ks.gam("y ~ lo(a) + lo(b)", {"a": a, "b": b, "y": np.sin(6 * a) + errors}).fit()
        return res.test_term("lo(b)").pvalue < 0.05

    assert share(200, rejects) <= most(200)


def test_an_overwhelming_effect_on_a_dozen_rows_is_found(rng):
    x = rng.random(12)
    res = ks.LocalPolynomial(np.exp(3 * x) + rng.normal(0, 0.01, 12), x).fit()
    assert res.test_form("constant").pvalue < 1e-6
