"""Average slopes, contrasts and linear coefficients."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import kernstat as ks
from tests.trials import WIDE, text, widths


def test_linear_terms_and_contrasts_allow_for_their_own_variances():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.random(2000), "g": rng.random(2000) < 0.1})
    data["y"] = data["x"] + rng.normal(size=2000) * (1 + 2 * data["g"])
    robust = smf.ols("y ~ x + g", data).fit(cov_type="HC2").bse["g[T.True]"]
    for res in (ks.semipar("y ~ lo(x) + g", data).fit(), ks.locpoly("y ~ x + g", data).fit()):
        assert res.bse["g[T.True]"] == pytest.approx(robust, rel=0.08)


def test_params_obey_bias_correction(panel):
    res = ks.locpoly("y ~ x", panel, **WIDE).fit("nonrobust", bias_correction=False)
    assert_allclose(res.conf_int(), smf.ols("y ~ x", panel).fit().conf_int().loc[["x"]], rtol=1e-7)


def test_levels_that_do_not_overlap_have_no_contrast(panel):
    res = ks.locpoly("y ~ x + g", panel.assign(g=panel["x"] > 0.4)).fit()
    with pytest.warns(ks.SparseDataWarning, match=r"g\[T.True\].*too little"):
        assert np.isnan(res.params["g[T.True]"]) and np.isfinite(res.params["x"])
    assert "A contrast is nan" in text(res) and "%) * " in text(res)


@pytest.mark.parametrize(("share", "n"), [(0.1, 1000), (0.3, 200), (0.6, 5000)])
def test_a_heap_at_zero_leaves_the_slopes_sensible(rng, share, n):
    x = rng.random(n) * (rng.random(n) > share)
    res = ks.LocalPolynomial(np.sin(6 * x) + 0.3 * rng.standard_normal(n), x).fit()
    assert abs(res.params[0] - np.mean(6 * np.cos(6 * x))) < 3 * res.bse[0] < 6
    assert abs(res.predict([0.0], deriv=1)[0] - 6) < 3


@pytest.mark.parametrize("jitter", [1e-3, 1e-6])
def test_jittered_levels_act_like_levels(rng, jitter):
    x = rng.integers(1, 9, 400) + jitter * rng.standard_normal(400)
    res = ks.LocalPolynomial(np.sin(x) + 0.3 * rng.standard_normal(400), x).fit()
    assert widths(res).median() < 0.35
    assert res.params[0] == pytest.approx(np.cos(x).mean(), abs=0.2)


def test_an_empty_cell_leaves_the_contrasts_defined(rng):
    data = pd.DataFrame({"x": rng.random(300), "g": rng.choice(list("abc"), 300)})
    data["f"] = np.where(data["g"] == "a", "p", rng.choice(list("pq"), 300))
    y = np.sin(6 * data["x"]) + (data["g"] == "b") + 0.3 * rng.standard_normal(300)
    np.testing.assert_allclose(ks.LocalPolynomial(y, data).fit().params[1:], [1, 0, 0], atol=0.2)


@pytest.mark.parametrize("n", [200, 2000])
def test_a_heap_beside_a_factor_leaves_the_mean_slope_usable(n):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(n) * (rng.random(n) < 0.4), "g": rng.random(n) < 0.4})
    data["y"] = np.sin(5 * data["x"]) + data["g"] + 0.3 * rng.standard_normal(n)
    res = ks.locpoly("y ~ x + g", data).fit()
    assert res.bse["x"] < 3
    assert abs(res.params["x"] - np.mean(5 * np.cos(5 * data["x"]))) < 3 * res.bse["x"]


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


def skewed(seed, heap):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=600) * (rng.random(600) >= heap)
    z = rng.random(600)
    return pd.DataFrame({"x": x, "z": z, "y": np.log1p(x) + z**2 + rng.normal(0, 0.4, 600)})


@pytest.mark.parametrize("heap", [0, 0.5])
@pytest.mark.parametrize("formula", ["y ~ lo(x)", "y ~ lo(x) + lo(z)"])
def test_a_mean_slope_is_that_of_the_curve(formula, heap):
    data = skewed(0, heap)
    res = ks.gam(formula, data).fit()
    # Beside another predictor, a stray row is left out.
    slope = np.mean(res.predict(data, deriv="x"))
    assert res.get_margeff().margeff[0] == pytest.approx(slope, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("heap", [0, 0.5])
def test_a_mean_slope_is_covered_on_a_skewed_predictor(heap):
    def covers(data):
        low, high = ks.locpoly("y ~ x", data).fit().conf_int().loc["x"]
        return low < np.mean(1 / (1 + data.x)) < high

    assert np.mean([covers(skewed(seed, heap)) for seed in range(100)]) >= 0.88
