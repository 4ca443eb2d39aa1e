"""Additive fits on which plain backfitting or plain scoring goes wrong."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import kernstat as ks
from tests.additive.data import sample

MACRO = sm.datasets.macrodata.load_pandas().data.eval("t = year + quarter / 4")


@pytest.mark.parametrize("options", [{}, {"span": 0.4}, {"span": 0.9, "degree": 1}])
@pytest.mark.parametrize(
    ("y", "xs"), [("unemp", ["realgdp", "t", "cpi", "m1"]), ("realinv", ["realgdp", "realcons"])]
)
def test_predictors_that_trend_together_fit_no_worse_than_lines(y, xs, options):
    res = ks.gam(f"{y} ~ {' + '.join(f'lo({x})' for x in xs)}", MACRO, **options).fit()
    assert res.ssr < smf.ols(f"{y} ~ {' + '.join(xs)}", MACRO).fit().ssr
    assert np.linalg.norm(res.smoother_matrix, 2) < 1.3
    assert_allclose(res.smoother_matrix @ MACRO[xs[0]], MACRO[xs[0]], rtol=1e-6)
    assert "concurvity" in str(res.summary())


def test_distinct_predictors_get_no_note_of_concurvity():
    assert "concurvity" not in str(ks.gam("y ~ lo(x) + lo(u) + z", sample()).fit().summary())


def waves(seed, n=200):
    rng = np.random.default_rng(seed)
    x, z = np.arange(n) * 200 / n, rng.normal(size=n)
    peaks = rng.uniform([1000, 30, 4], [9000, 170, 10], (2, 3))
    mean = np.exp(0.1 * z) * sum(top * np.exp(-0.5 * ((x - at) / sd) ** 2) for top, at, sd in peaks)
    return pd.DataFrame({"x": x, "z": z, "mean": mean, "y": rng.poisson(mean)})


@pytest.mark.parametrize("seed", range(3))
def test_waves_of_counts_between_zeros_keep_their_peaks(seed):
    data = waves(seed)
    fitted = ks.gam("y ~ lo(x) + z", data, family="poisson").fit().fittedvalues
    assert np.abs(fitted - data["mean"]).sum() < 0.05 * data["mean"].sum()
    assert fitted[data["mean"] < 1e-3].mean() < 0.5


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_logit_follows_a_skewed_count(sign):
    rng = np.random.default_rng(0)
    x, u = np.floor(rng.lognormal(1, 2.5, 1000)), rng.random(1000)
    chance = expit(sign * (x / 15 + np.sin(5 * u)))
    data = {"x": x, "u": u, "y": rng.binomial(1, chance)}
    fitted = ks.gam("y ~ lo(x) + lo(u)", data, family="binomial").fit().fittedvalues
    assert np.abs(fitted - chance).mean() < 0.04
