"""The shortcuts that large data take, against the exact computation."""

import warnings

import numpy as np
import pandas as pd
import pytest

import kernstat as ks
from kernstat import sizes
from kernstat.inference import delta

TEXTBOOK = {"cov_type": "nonrobust", "bias_correction": False}


def sample(n, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.random(n), "z": rng.standard_normal(n), "g": rng.random(n) < 0.3})
    signal = np.sin(8 * data["x"])
    return data.assign(
        y=signal + 0.3 * rng.standard_normal(n),
        y2=signal + 0.2 * data["z"] ** 2 + 0.3 * data["g"] + 0.3 * rng.standard_normal(n),
        count=rng.poisson(np.exp(signal)),
    )


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (ks.loess, "y2 ~ x + z", {"span": 0.5}),
        (ks.locpoly, "y2 ~ x + z", {"bandwidth": [0.4, 2.0]}),
        (ks.nadaraya_watson, "y2 ~ x + z", {"bandwidth": [0.08, 0.4]}),
        (ks.locpoly, "y2 ~ x + z", {"span": 0.2, "parametric": "z"}),
        (ks.locpoly, "y2 ~ x + count", {"span": 0.2}),
        (ks.locpoly, "y2 ~ x + g", {"span": 0.2, "factor_bandwidth": 0.1}),
        (ks.locpoly, "y ~ x + g", {"span": 0.2, "factor_bandwidth": 0.1, "robust_iter": 1}),
        (ks.semipar, "y2 ~ lo(x, g) + z", {"span": 0.2, "factor_bandwidth": 0.1}),
        (ks.local_glm, "count ~ x", {"span": 0.2, "family": "poisson"}),
        (
            ks.local_glm,
            "count ~ x + g",
            {"span": 0.2, "factor_bandwidth": 0.5, "family": "poisson"},
        ),
    ],
)
def test_interpolated_fitted_values_are_within_a_tenth_of_a_standard_error(model, formula, options):
    data = sample(20_000)
    res = model(formula, data, **options).fit(**TEXTBOOK)
    rows = data.loc[np.r_[:300, data["z"].nlargest(5).index, data["x"].nsmallest(5).index]]
    exact = res.get_prediction(rows)
    misses = np.abs(res.fittedvalues[rows.index] - exact.predicted_mean) / exact.se_mean
    assert 0 < misses.max() < 0.1
    assert "interpolat" in " ".join(res.summary().notes)


def test_exact_forbids_interpolation_and_the_two_agree_on_everything_else():
    data = sample(10_500)
    near, exact = (
        ks.locpoly("y2 ~ x + g", data, span=0.1, factor_bandwidth=0.1, exact=flag).fit()
        for flag in (False, True)
    )
    np.testing.assert_allclose(exact.fittedvalues[:50], exact.predict(data[:50]), atol=1e-10)
    assert np.abs((near.params - exact.params) / exact.bse).max() < 0.1
    np.testing.assert_allclose(near.bse, exact.bse, rtol=0.02)
    np.testing.assert_allclose([near.hat_trace, near.enp], [exact.hat_trace, exact.enp], rtol=0.01)
    u, v = np.random.default_rng(1).standard_normal((2, len(data)))
    assert u @ (near.smoother @ v) == pytest.approx(v @ (near.smoother.T @ u))


def skewed(n, axes, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.lognormal(-1, 0.7, (n, axes)), columns=list("xzwuvt"[:axes]))
    mean = np.sin(4 * np.sqrt(data["x"])) + np.log1p(data).prod(axis=1)
    return data.assign(y=mean + 0.5 * rng.standard_normal(n), group=rng.integers(40, size=n))


@pytest.mark.parametrize(
    ("formula", "digits", "typical", "worst"),
    [
        ("y ~ x + z", 9, 0.03, 0.15),
        ("y ~ x + z", 2, 0.03, 0.15),
        ("y ~ x + z + w", 9, 0.1, 0.5),
        ("y ~ x + z + w + u", 9, 0.1, 0.5),
    ],
)
def test_a_default_surface_on_cells_is_near_the_exact_one(formula, digits, typical, worst):
    data = skewed(12_000, formula.count("+") + 1).round(dict.fromkeys("xz", digits))
    near = ks.locpoly(formula, data).fit()
    rows = data.loc[np.r_[:500, data["x"].nlargest(50).index, data["z"].nsmallest(50).index]]
    exact = near.get_prediction(rows)
    misses = np.abs(near.fittedvalues[rows.index] - exact.predicted_mean) / exact.se_mean
    assert 0 < np.sqrt(np.mean(misses**2)) < typical
    assert misses.max() < worst


def test_mean_slopes_on_cells_are_those_of_the_rows():
    data = skewed(10_500, 3)
    near, exact = (
        ks.locpoly("y ~ x + z + w", data, span=0.1, exact=e).fit() for e in (False, True)
    )
    assert np.abs((near.params - exact.params) / exact.bse).max() < 0.2
    np.testing.assert_allclose(near.bse, exact.bse, rtol=0.02)


def test_a_large_surface_does_not_depend_on_the_order_of_the_rows():
    data = skewed(11_000, 2).round({"x": 2})
    first, second = (ks.locpoly("y ~ x + z", each).fit() for each in (data, data[::-1]))
    np.testing.assert_allclose(second.fittedvalues[::-1], first.fittedvalues, atol=1e-9)
    np.testing.assert_allclose(second.params, first.params, atol=1e-9)


@pytest.mark.parametrize("fitting", [(), ("HC1",), ("cluster", {"groups": "group"})])
def test_many_levels_have_the_contrasts_that_dense_rows_give(fitting, monkeypatch):
    data = skewed(11_000, 1).assign(g=np.arange(11_000) % 12)
    data.loc[data["g"] == 3, "x"] += 40
    model = ks.locpoly("y ~ x + C(g)", data, span=0.5, factor_bandwidth=0.01)
    dense = model.fit(*fitting)._effects
    monkeypatch.setattr(sizes, "DENSE_CONTRASTS", 0)
    sparse = model.fit(*fitting)._effects
    assert np.flatnonzero(np.isnan(sparse.params)).tolist() == [3]
    assert 0 < np.nanmax(np.abs(sparse.params - dense.params) / dense.bse) < 0.15
    np.testing.assert_allclose(sparse.cov, dense.cov, atol=0.02 * np.nanmax(dense.bse[1:]) ** 2)
    np.testing.assert_allclose(1 / sparse.df[4:], 1 / dense.df[4:], atol=1e-3)


@pytest.mark.parametrize(("model", "response"), [(ks.locpoly, "y2"), (ks.local_glm, "count")])
def test_very_many_given_points_are_fitted_on_cells(model, response, monkeypatch):
    at, family = sample(300, 1).assign(z=lambda d: 1.5 * d["z"]), {"family": "poisson"}
    options = family if model is ks.local_glm else {}
    res = model(f"{response} ~ x + z", sample(20_000), span=0.3, **options).fit(**TEXTBOOK)
    exact = res.get_prediction(at)
    monkeypatch.setattr(sizes, "SURFACE_WORK", 1e6)
    near = res.get_prediction(at)
    assert 0 < np.abs((near.predicted_mean - exact.predicted_mean) / exact.se_mean).max() < 0.1
    np.testing.assert_allclose(near.se_mean, exact.se_mean, rtol=0.01)


def test_a_surface_sums_its_clusters_on_cells():
    data = skewed(11_000, 2)
    data["y"] += np.random.default_rng(1).normal(0, 0.1, 40)[data["group"]]
    near, exact = (
        ks.locpoly("y ~ x + z", data, span=0.3, exact=flag)
        .fit("cluster", {"groups": "group"}, bias_correction=False)
        .get_prediction(data[:40])
        for flag in (False, True)
    )
    np.testing.assert_allclose(near.se_mean, exact.se_mean, rtol=0.05)


def test_local_likelihood_by_quadrature_is_that_on_the_rows():
    data, grid = sample(40_000), {"x": np.linspace(0, 1, 5)}
    near, exact = (
        ks.local_glm("count ~ x", data, family="poisson", span=0.4, exact=flag)
        .fit(**TEXTBOOK)
        .get_prediction(grid)
        for flag in (False, True)
    )
    np.testing.assert_allclose(near.predicted_mean, exact.predicted_mean, rtol=1e-7)
    np.testing.assert_allclose(near.se_mean, exact.se_mean, rtol=1e-7)


@pytest.mark.parametrize("size", ["span", "bandwidth"])
@pytest.mark.parametrize(
    ("n", "design"), [(3000, "uniform"), (60_000, "lognormal"), (60_000, "tied")]
)
def test_a_search_on_cells_finds_the_minimum(size, n, design):
    rng = np.random.default_rng(3)
    x = {
        "uniform": rng.random(n),
        "lognormal": rng.lognormal(0, 0.5, n),
        "tied": rng.integers(0, 300, n) / 300,
    }[design]
    y = np.sin(8 * x) + 0.3 * rng.standard_normal(n)
    res = ks.LocalPolynomial(y, x, **{size: "aicc"}).fit()
    chosen = getattr(res, size)
    others = [
        ks.LocalPolynomial(y, x, **{size: chosen * f}).fit().aicc for f in (0.5, 0.85, 1.15, 2)
    ]
    assert res.aicc < min(others) + 0.2
    assert res.selection["aicc"].min() == pytest.approx(res.aicc, abs=1)


@pytest.mark.parametrize(
    ("n", "period"), [(5000, 24), (110_000, 330), pytest.param(200_000, 24, marks=pytest.mark.slow)]
)
def test_a_search_sees_a_fast_cycle_under_a_trend(n, period):
    x = np.arange(n)
    y = np.sin(3 * x / n) + 0.4 * np.sin(2 * np.pi * x / period)
    noisy = y + 0.3 * np.random.default_rng(4).standard_normal(n)
    assert ks.LocalPolynomial(noisy, x, span="aicc").fit().span * n < period
    # A fit that misses the cycle errs by 0.28.
    assert np.std(ks.LocalPolynomial(noisy, x).fit().fittedvalues - y) < 0.14


@pytest.mark.parametrize(
    ("formula", "span"),
    [("y ~ x", 0.01), ("y ~ x", 0.4), ("y2 ~ x + z", 0.2), ("y ~ lo(x) + z", 0.2)],
)
def test_delta2_past_its_exact_size_is_close(formula, span, monkeypatch):
    monkeypatch.setattr(sizes, "DENSE_ROWS", 2000)
    res = (ks.semipar if "lo(" in formula else ks.locpoly)(formula, sample(2100), span=span).fit()
    rest = np.eye(2100) - res.smoother_matrix
    true = ((rest @ rest.T) ** 2).sum()
    assert 2100 - res.delta2 == pytest.approx(2100 - true, rel=0.005)
    assert delta.interval_df(res._fit) == pytest.approx(res.df_resid**2 / true, abs=3)


def test_a_sandwich_at_very_many_points_borrows_from_a_grid(monkeypatch):
    data = sample(2000).assign(group=np.arange(2000) % 40)

    def errors():
        res = ks.locpoly("y ~ x", data, span=0.3).fit("cluster", {"groups": "group"})
        return res.get_prediction().se_mean

    exact = errors()
    monkeypatch.setattr(sizes, "SANDWICH_PAIRS", 1e5)
    assert 0 < np.abs(errors() / exact - 1).max() < 0.05


def test_a_million_rows_go_from_the_formula_to_a_band():
    res = ks.locpoly("y ~ x", sample(1_000_000)).fit()
    band = res.conf_band()
    assert np.abs(band["corrected"] - np.sin(8 * band["x"])).max() < 0.02
    assert (band["upper"] - band["lower"]).median() < 0.03
    assert res.scale == pytest.approx(0.09, rel=0.01)
    assert res.test_form("linear").pvalue < 1e-100


def test_exact_fits_at_too_many_rows_are_refused():
    x = np.random.default_rng(5).random((500_000, 4))
    res = ks.LocalPolynomial(x.sum(axis=1), x, span=0.9, exact=True).fit()
    assert res.predict([[0.5] * 4]) == pytest.approx(2)
    with pytest.raises(ValueError, match="past the limit"):
        _ = res.fittedvalues


@pytest.mark.parametrize("fitting", [(), ("cluster", {"groups": "group"}), ("HAC", {"maxlags": 3})])
def test_a_bootstrap_on_cells_agrees_with_the_tube(fitting):
    data = sample(12_000).assign(group=np.arange(12_000) % 600)
    res = ks.locpoly("y ~ x", data, span=0.1, weights=1 + data["x"]).fit(*fitting)
    tube, drawn = (res.conf_band(method=method, seed=0) for method in ("tube", "bootstrap"))
    assert drawn.attrs["critical_value"] == pytest.approx(tube.attrs["critical_value"], rel=0.05)


def test_a_large_semiparametric_correction_is_the_fit_of_higher_degree():
    data, at = sample(25_000), {"x": [0.0, 0.4, 0.9], "z": [0.0, 2.0, -1.0]}
    own, higher = (
        ks.semipar("y ~ lo(x) + z", data, span=0.1, degree=degree).fit().get_prediction(at)
        for degree in (1, 2)
    )
    table = own.summary_frame()
    assert np.abs((table["corrected"] - higher.predicted_mean) / higher.se_mean).max() < 0.05
    np.testing.assert_allclose(table["corrected_se"], higher.se_mean, rtol=0.01)


def test_a_large_adaptive_bandwidth_follows_the_doppler():
    rng = np.random.default_rng(6)
    x = rng.random(150_000)
    truth = np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))
    y = truth + 0.3 * rng.standard_normal(len(x))
    fits = (
        ks.LocalPolynomial(y, x, **size).fit()
        for size in ({"bandwidth": "adaptive"}, {"span": "aicc"})
    )
    adaptive, single = (np.mean((res.fittedvalues - truth) ** 2) for res in fits)
    assert adaptive < 0.5 * single


@pytest.mark.parametrize("null", ["constant", "linear"])
def test_a_large_surface_keeps_the_size_and_power_of_its_tests(null):
    rng = np.random.default_rng(7)
    x = rng.normal(size=(110_000, 2)) @ [[1, 0.9], [0, 0.4]]
    noise = 0.1 * rng.standard_normal(len(x))
    curved, flat = (
        ks.LocalPolynomial(mean + noise, x, span=0.1).fit()
        for mean in (np.sin(2 * x[:, 0]), x[:, 0] * (null == "linear"))
    )
    assert curved.test_form(null).pvalue < 1e-10 < 0.01 < flat.test_form(null).pvalue


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("design", ["uniform", "lognormal", "two tails", "two clumps"])
def test_a_gaussian_curve_is_the_same_without_sorting(design, degree):
    rng, n = np.random.default_rng(0), 120_000
    x = {
        "uniform": rng.random(n),
        "lognormal": rng.lognormal(-1, 0.7, n),
        "two tails": rng.standard_t(4, n) / 5,
        "two clumps": rng.random(n) + 2 * (rng.random(n) < 0.3),
    }[design]
    y, at = np.sin(8 * x) + rng.normal(0, 0.3, n), np.linspace(x.min(), x.max(), 101)
    answers = []
    # Weights send the fit to the sorted rows.
    for weights in (None, np.full(n, 2.0)):
        model = ks.LocalPolynomial(
            y, x, kernel="gaussian", bandwidth=0.05, degree=degree, weights=weights
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            answers.append((model.fit().predict(at), [str(each.message) for each in caught]))
    np.testing.assert_allclose(answers[0][0], answers[1][0], rtol=1e-8, atol=1e-9)
    assert answers[0][1] == answers[1][1]
    assert bool(answers[0][1]) == (design != "uniform")


@pytest.mark.parametrize("noise", [0.3, 1e-4, 1e-7])
def test_the_variance_function_does_not_inflate_small_noise(noise):
    rng = np.random.default_rng(0)
    x = rng.random(60_000)
    res = ks.LocalPolynomial(x**2 + noise * rng.standard_normal(len(x)), x, span=0.3).fit()
    at = np.linspace(0.1, 0.9, 9)
    textbook = res.model.fit("nonrobust", bias_correction=False)
    unit = textbook.get_prediction(at).se_mean / textbook.scale**0.5
    np.testing.assert_allclose(res.get_prediction(at).se_mean, noise * unit, rtol=0.05)


def test_interpolation_keeps_its_tolerance_far_from_zero():
    data = sample(12_000)
    near, far = (
        ks.locpoly("y ~ x + z", data.assign(y=data["y2"] + shift), span=0.2).fit().fittedvalues
        for shift in (0, 1e9)
    )
    np.testing.assert_allclose(far - 1e9, near, atol=1e-3)


def test_weighted_cross_validation_on_cells_gives_each_row_its_own_leverage():
    rng = np.random.default_rng(0)
    x, w = rng.integers(60, size=1200) * 1.0, np.exp(2 * rng.normal(size=1200))
    y = np.sin(x / 10) + rng.normal(size=1200)
    table = ks.LocalPolynomial(y, x, weights=w, bandwidth="cv").fit().selection
    for h, score in table[["bandwidth", "cv"]].to_numpy()[::4]:
        assert score == pytest.approx(ks.LocalPolynomial(y, x, weights=w, bandwidth=h).fit().cv)


def test_a_point_beside_correlated_rows_is_extrapolated():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=2000)
    data = pd.DataFrame({"x": x, "z": x - 0.3 * rng.uniform(size=2000), "y": rng.normal(size=2000)})
    at = {"x": [0.5, 0.5, 0.2, 0.5], "z": [0.35, 0.48, 0.6, 0.58]}
    found = ks.locpoly("y ~ x + z", data).fit().get_prediction(at).summary_frame()
    assert found["extrapolated"].tolist() == [False, False, True, True]


def test_too_many_rows_for_a_mesh_are_refused_but_given_points_are_not(monkeypatch):
    monkeypatch.setattr(sizes, "MAX_MESH_ROWS", {4: 10_500})
    data = skewed(11_000, 4)
    res = ks.locpoly("y ~ x + z + w + u", data, span=0.5).fit()
    assert res.predict(data[:5]).notna().all()
    with pytest.raises(ValueError, match="up to 10,500 rows"):
        res.summary()


@pytest.mark.parametrize(
    "axes", [3, 4, *(pytest.param(count, marks=pytest.mark.slow) for count in (5, 6))]
)
def test_many_predictors_stay_near_their_exact_fits(axes):
    data = skewed(20_000, axes, seed=4)
    data.iloc[:, :axes] = data.iloc[:, :axes].rank(pct=True) if axes > 4 else data.iloc[:, :axes]
    res = ks.locpoly(f"y ~ {' + '.join(data.columns[:axes])}", data, span=0.15).fit(**TEXTBOOK)
    exact = res.get_prediction(data[:1000])
    misses = np.abs(res.fittedvalues[:1000] - exact.predicted_mean) / exact.se_mean
    assert misses.max() < 0.3
