"""Designs with heaps, gaps, few values or empty cells, under the defaults."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import kernstat as ks
from kernstat.arrays import Points
from kernstat.smoothers.partition import Partition

pytestmark = pytest.mark.filterwarnings("ignore::kernstat.SelectionWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def widths(res):
    band = res.conf_band()
    return band["upper"] - band["lower"]


@pytest.mark.parametrize("n", [1001, 50_001])
def test_the_search_finds_the_minimum_on_few_values(rng, n):
    x = rng.integers(0, 7, n)
    y = np.sin(x) + 0.3 * rng.standard_normal(n)
    assert (
        ks.LocalPolynomial(y, x, span="aicc").fit().aicc
        <= ks.LocalPolynomial(y, x, span=0.02).fit().aicc + 1e-3
    )


@pytest.mark.parametrize(("levels", "n"), [(5, 1000), (12, 20_000)])
def test_a_binomial_fit_on_few_values_follows_them(rng, levels, n):
    x = rng.integers(0, levels, n)
    res = ks.LocalGLM(rng.random(n) < expit(np.sin(1.5 * x)), x, family="binomial").fit()
    band = res.conf_band(np.arange(levels))
    assert (
        pd.Series(expit(np.sin(1.5 * np.arange(levels))))
        .between(band["lower"], band["upper"])
        .all()
    )


def test_a_discrete_predictor_beside_a_factor(rng):
    data = pd.DataFrame({"k": rng.integers(0, 8, 6000), "g": rng.choice(list("ab"), 6000)})
    res = ks.LocalPolynomial(np.sin(data["k"]) + 0.3 * rng.standard_normal(6000), data).fit()
    assert np.abs(res.fittedvalues - np.sin(data["k"])).max() < 0.06


@pytest.mark.parametrize(("share", "n"), [(0.1, 1000), (0.3, 200), (0.6, 5000)])
def test_a_heap_at_zero_leaves_the_slopes_sensible(rng, share, n):
    x = rng.random(n) * (rng.random(n) > share)
    res = ks.LocalPolynomial(np.sin(6 * x) + 0.3 * rng.standard_normal(n), x).fit()
    assert abs(res.params[0] - np.mean(6 * np.cos(6 * x))) < 3 * res.bse[0] < 30
    assert abs(res.predict([0.0], deriv=1)[0] - 6) < 20


def test_a_band_across_a_gap_is_not_absurd(rng):
    x = rng.random(1000)
    y = np.sin(6 * x) + 0.3 * rng.standard_normal(1000)
    assert widths(ks.LocalPolynomial(y, x + (x > 0.5)).fit()).max() < 5 * np.ptp(y)
    assert ks.LocalPolynomial(y, x + 50 * (x > 0.5), bandwidth="plugin").fit().bandwidth < 1


@pytest.mark.parametrize("jitter", [1e-3, 1e-6])
def test_jittered_levels_act_like_levels(rng, jitter):
    x = rng.integers(1, 9, 400) + jitter * rng.standard_normal(400)
    res = ks.LocalPolynomial(np.sin(x) + 0.3 * rng.standard_normal(400), x).fit()
    assert widths(res).median() < 1
    assert res.params[0] == pytest.approx(np.cos(x).mean(), abs=0.2)


@pytest.mark.parametrize("options", [{}, {"bandwidth": "plugin"}, {"bandwidth": "rot"}])
def test_a_constant_that_rounds_gets_the_widest_window(rng, options):
    res = ks.LocalPolynomial(np.full(5001, 0.1), rng.random(5001), **options).fit()
    assert res.hat_trace == pytest.approx(2, abs=0.01)


def test_fixed_effects_clustered_on_themselves(rng):
    data = pd.DataFrame({"x": rng.random(300), "m": np.arange(300) // 15})
    data["y"] = np.sin(6 * data["x"]) + 0.3 * rng.standard_normal(300)
    res = ks.semipar("y ~ lo(x) + C(m)", data).fit("cluster", {"groups": "m"})
    assert np.std(res.fittedvalues - np.sin(6 * data["x"])) < 0.12


def test_an_empty_cell_leaves_the_contrasts_defined(rng):
    data = pd.DataFrame({"x": rng.random(300), "g": rng.choice(list("abc"), 300)})
    data["f"] = np.where(data["g"] == "a", "p", rng.choice(list("pq"), 300))
    y = np.sin(6 * data["x"]) + (data["g"] == "b") + 0.3 * rng.standard_normal(300)
    np.testing.assert_allclose(ks.LocalPolynomial(y, data).fit().params[1:], [1, 0, 0], atol=0.2)


def test_separated_outcomes_get_tight_intervals_away_from_the_boundary(rng):
    x = rng.random(3001)
    res = ks.LocalGLM(x > 0.5, x, family="binomial").fit()
    np.testing.assert_allclose(
        res.get_prediction([0.1, 0.9]).conf_int(), [[0, 0], [1, 1]], atol=0.25
    )


@pytest.mark.parametrize("span", [0.06, 0.1, 0.3])
def test_one_outlier_among_constants_goes_at_any_span(span):
    y = np.where(np.arange(100) == 33, 50, 0.1)
    res = ks.LocalPolynomial(y, np.linspace(0, 1, 100), span=span, robust_iter=3).fit()
    np.testing.assert_allclose(res.fittedvalues, 0.1, atol=1e-8)


def test_serial_dependence_leaves_a_white_covariate_its_precision(rng):
    noise = np.convolve(rng.standard_normal(1009), np.ones(10), "valid")
    z, dates = rng.standard_normal(1000), pd.date_range("2000", periods=1000)
    res = ks.Semiparametric(z + noise, dates, z).fit()
    assert res.cov_type == "HAC"
    assert np.asarray(res.bse)[0] == pytest.approx((10 / 1000) ** 0.5, rel=0.25)


@pytest.mark.parametrize("n", [200, 2000])
def test_a_heap_beside_a_factor_leaves_the_mean_slope_usable(n):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(n) * (rng.random(n) < 0.4), "g": rng.random(n) < 0.4})
    data["y"] = np.sin(5 * data["x"]) + data["g"] + 0.3 * rng.standard_normal(n)
    res = ks.locpoly("y ~ x + g", data).fit()
    assert res.bse["x"] < 5
    assert abs(res.params["x"] - np.mean(5 * np.cos(5 * data["x"]))) < 3 * res.bse["x"]


@pytest.mark.parametrize("n", [100, 1200, 4000])
def test_a_surface_has_no_number_where_its_window_is_empty(n):
    x = np.random.default_rng(1).random((n, 2))
    res = ks.LocalPolynomial(x.sum(axis=1), x, bandwidth=0.3).fit()
    with pytest.warns(ks.SparseDataWarning):
        assert np.isnan(res.predict([[5.0, 5.0]])).all()


@pytest.mark.parametrize("window", [{"span": 0.08}, {"bandwidth": 0.3}])
def test_a_far_outlier_leaves_the_other_local_likelihoods_alone(rng, window):
    x = rng.random(150)
    y = rng.poisson(np.exp(1 + np.sin(5 * x)))
    fits = [
        ks.LocalGLM(np.r_[y, 1], np.r_[x, far], family="poisson", degree=2, **window).fit()
        for far in (3.0, 1e4)
    ]
    np.testing.assert_allclose(fits[1].fittedvalues[:-1], fits[0].fittedvalues[:-1], rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_poisson_surface_on_nearly_empty_windows_stays_near_the_counts(seed):
    rng = np.random.default_rng(seed)
    x = rng.random((1100, 3))
    x[:660, 2] = 0
    y = rng.poisson(0.7, 1100)
    options = {"kernel": "triweight", "degree": 2, "bandwidth": [0.3, 0.08, 0.3]}
    assert ks.LocalGLM(y, x, family="poisson", **options).fit().fittedvalues.max() < 2 * y.max()


def test_weighted_clusters_are_pooled_in_order(rng):
    x, w = rng.random(6000), rng.lognormal(0, 1.5, 6000)
    y = np.sin(8 * x) + 0.3 * rng.standard_normal(6000) / np.sqrt(w)
    pool = Partition.boxes(Points.numeric(x), 2048, np.arange(6000) % 10, w)
    assert (np.diff(pool.mean(x, w)) >= 0).all()
    res = ks.LocalPolynomial(y, x, weights=w).fit("cluster", {"groups": np.arange(6000) % 200})
    assert np.std(res.fittedvalues - np.sin(8 * x)) < 0.025


def test_a_gaussian_span_on_a_heap(rng):
    x = rng.random(10_000) * (rng.random(10_000) < 0.7)
    res = ks.LocalPolynomial(1 + 2 * x, x, kernel="gaussian", span=0.2).fit()
    np.testing.assert_allclose(res.fittedvalues, 1 + 2 * x, rtol=1e-9)


def test_a_dispersion_that_no_row_is_left_for(rng):
    model = ks.LocalGLM(
        rng.gamma(3, size=30), np.arange(30), family="gamma", degree=0, bandwidth=0.5
    )
    assert np.isnan(model.fit("nonrobust").get_prediction().se_mean).all()


@pytest.mark.parametrize("n", [2000, 12_000])
@pytest.mark.parametrize("family", [None, "poisson"])
def test_the_default_fit_follows_the_means_of_five_values(rng, family, n):
    x = rng.integers(5, size=n)
    y = rng.poisson(np.exp(np.sin(1.25 * x)))
    model = ks.LocalGLM(y, x, family=family) if family else ks.LocalPolynomial(y, x)
    means = np.bincount(x, y) / np.bincount(x)
    np.testing.assert_allclose(model.fit().fittedvalues, means[x], atol=2 / n**0.5)


@pytest.mark.parametrize("far", [[40], [40, 100, 1e6]])
def test_stray_rows_do_not_make_up_average_effects(rng, far):
    data = pd.DataFrame(
        {"x": rng.random(1000), "z": rng.random(1000), "g": np.arange(1000) % 2 > 0}
    )
    data["y"] = np.sin(5 * data["x"]) + 0.3 * rng.standard_normal(1000)
    data.loc[: len(far) - 1, "x"] = far
    for term, bound in (("g", 0.03), ("z", 0.3)):
        res = ks.locpoly(f"y ~ x + {term}", data).fit()
        assert abs(res.params.iloc[1]) < 3 * res.bse.iloc[1] < 3 * bound
        assert f"leave out {len(far)} row" in " ".join(res.summary().notes)


def test_an_inverse_gaussian_fit_ignores_what_lies_outside_its_window(rng):
    x = rng.random(400)
    y, family = rng.wald(3 + np.sin(5 * x), 20), sm.families.InverseGaussian()
    res = ks.LocalGLM(y, x, family=family, bandwidth=0.3).fit()
    near = np.abs(x - 0.15) < 0.3
    weights = ks.get_kernel("tricube")((x[near] - 0.15) / 0.3)
    glm = sm.GLM(y[near], sm.add_constant(x[near]), family, var_weights=weights).fit(tol=1e-13)
    assert res.predict([0.15]) == pytest.approx(glm.predict([[1, 0.15]]), rel=1e-6)
    assert np.isfinite(res.fittedvalues).all()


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


def test_a_heap_does_not_widen_the_span_chosen_on_pools(rng):
    x = rng.random(4000)
    x = np.r_[x, np.zeros(16_000)]
    y = rng.poisson(np.exp(1 + np.sin(12 * x)))
    alone, heaped = (
        ks.LocalGLM(y[:n], x[:n], family="poisson", span="aicc").fit() for n in (4000, 20_000)
    )
    assert heaped.span * 20_000 == pytest.approx(alone.span * 4000, rel=0.4)
