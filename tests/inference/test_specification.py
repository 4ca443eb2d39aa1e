"""The size and power of the tests of form and of terms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

import kernstat as ks
from tests.trials import most, share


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
