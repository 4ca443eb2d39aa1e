"""Intervals on bounded responses and uneven designs."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import kernstat as ks
from tests.trials import widths


def test_intervals_for_zeros_and_ones_stay_between_them(panel):
    res = ks.locpoly("I(x + 0.2 * z > 0.6) ~ x", panel).fit()
    limits = np.r_[res.conf_band()[["lower", "upper"]], res.get_prediction().conf_int(obs=True)]
    assert limits.min() == 0 and limits.max() == 1
    assert res.conf_band(deriv=1)["upper"].max() > 1


@pytest.mark.parametrize(
    ("family", "truth", "trials"),
    [
        ("poisson", stats.poisson(4), 1),
        ("poisson", stats.nbinom(3, 0.2), 1),
        ("binomial", stats.binom(20, 0.25), 20),
        ("gamma", stats.gamma(3), 1),
    ],
)
def test_prediction_intervals_are_the_family_s_quantiles(family, truth, trials):
    rng = np.random.default_rng(0)
    y, x = truth.rvs(8000, random_state=rng) / trials, rng.random(8000)
    res = ks.LocalGLM(y, x, family=family, weights=np.full(8000, trials), span=1.0).fit()
    limits = res.get_prediction([0.5], weights=trials).conf_int(0.1, obs=True)[0] * trials
    assert_allclose(limits, truth.ppf([0.05, 0.95]), rtol=0.1)


def test_a_band_across_a_gap_is_not_absurd(rng):
    x = rng.random(1000)
    y = np.sin(6 * x) + 0.3 * rng.standard_normal(1000)
    assert widths(ks.LocalPolynomial(y, x + (x > 0.5)).fit()).max() < np.ptp(y) / 2
    assert ks.LocalPolynomial(y, x + 50 * (x > 0.5), bandwidth="plugin").fit().bandwidth < 1


def test_separated_outcomes_get_tight_intervals_away_from_the_boundary(rng):
    x = rng.random(1001)
    res = ks.LocalGLM(x > 0.5, x, family="binomial").fit()
    np.testing.assert_allclose(
        res.get_prediction([0.1, 0.9]).conf_int(), [[0, 0], [1, 1]], atol=0.25
    )


def test_a_dispersion_that_no_row_is_left_for(rng):
    model = ks.LocalGLM(
        rng.gamma(3, size=30), np.arange(30), family="gamma", degree=0, bandwidth=0.5
    )
    assert np.isnan(model.fit("nonrobust").get_prediction().se_mean).all()


@pytest.mark.parametrize("link", ["Identity", "Sqrt"])
def test_a_run_of_zero_counts_gets_the_limits_of_the_log_link(rng, link):
    x = rng.random(1000)
    y = rng.poisson(np.maximum(x - 0.4, 0) * 10)
    family = sm.families.Poisson(getattr(sm.families.links, link)(), check_link=False)
    ours, log = (
        ks.LocalGLM(y, x, family=each, span=0.2).fit().get_prediction([0.1, 0.2]).conf_int()
        for each in (family, "poisson")
    )
    np.testing.assert_allclose(ours, log, rtol=0.3, atol=1e-3)


@pytest.mark.parametrize("model", [ks.NadarayaWatson, ks.LocalPolynomial])
@pytest.mark.parametrize("values", [[0, 0.25, 0.5, 0.75, 1], [0, 0.1, 0.15, 0.4, 0.5, 1]])
def test_intervals_on_few_values_are_centred_on_their_means(rng, model, values):
    level = rng.integers(len(values), size=30_000)
    x = np.take(values, level)
    y = np.sin(5 * x) + 0.3 * rng.standard_normal(len(x))
    table = model(y, x).fit().get_prediction(values).summary_frame()
    means = np.bincount(level, y) / np.bincount(level)
    assert (abs(table["corrected"] - means) < 0.2 * table["corrected_se"]).all()
