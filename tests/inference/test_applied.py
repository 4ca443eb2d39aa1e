"""Panels, series, surveys and bounded responses, against statsmodels and plain definitions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special, stats

import kernstat as ks

WIDE = {"bandwidth": 1e7}


def share(count, trial):
    return np.mean([trial(np.random.default_rng(seed)) for seed in range(count)])


def ar(rng, n, *phi):
    return signal.lfilter([1], [1, *-np.array(phi)], rng.normal(size=n + 100))[100:]


def covers(band, truth):
    return bool(((band["lower"].to_numpy() <= truth) & (truth <= band["upper"].to_numpy())).all())


def text(res):
    return " ".join(res.summary().as_text().split())


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(360), 12)
    data = pd.DataFrame({"firm": firm, "year": year, "x": rng.random(360), "z": rng.random(360)})
    shocks = rng.normal(size=30)[firm] + rng.normal(size=12)[year] * (1 + data["x"])
    data["y"] = np.sin(4 * data["x"]) + data["z"] + 0.4 * (shocks + rng.normal(size=360))
    return data.assign(n=rng.integers(0, 4, 360), w=rng.lognormal(size=360))


# Tests and panels


def test_a_clustered_test_has_the_power_of_ols():
    def gap(rng):
        unit = np.arange(300) % 30
        data = pd.DataFrame({"x": rng.random(300), "g": unit % 2 == 1})
        data["y"] = data["x"] + 0.8 * data["g"] + rng.normal(size=30)[unit] + rng.normal(size=300)
        groups = {"cov_type": "cluster", "cov_kwds": {"groups": unit}}
        res = ks.locpoly("y ~ x + g", data, span=0.8, factor_bandwidth=0.3).fit(**groups)
        ols = smf.ols("y ~ x + g", data).fit(**groups, use_t=True)
        return int(ols.pvalues["g[T.True]"] < 0.05) - (res.test_term("g").pvalue < 0.05)

    assert share(60, gap) <= 0.1


def test_tests_keep_their_size_with_rare_events_in_rare_levels():
    def rejects(rng):
        data = pd.DataFrame({"x": rng.normal(size=600)})
        data["g"] = rng.choice(list("abcd"), 600, p=[0.6, 0.3, 0.07, 0.03])
        data["y"] = rng.random(600) < special.expit(0.7 * data["x"] - 3.5)
        model = ks.local_glm("y ~ x + g", data, family="binomial", span=0.9, factor_bandwidth=0.5)
        res = model.fit(cov_type="nonrobust")
        return np.mean([res.test_form("linear").pvalue < 0.05, res.test_term("g").pvalue < 0.05])

    assert share(60, rejects) <= 0.1


def test_a_statistic_has_its_p_value(panel):
    res = ks.locpoly("y ~ x + z", panel, span=0.6).fit()
    for test in (res.test_form("linear"), res.test_form("constant"), res.test_term("z")):
        assert stats.chi2.sf(test.statistic, test.df) == pytest.approx(test.pvalue, rel=1e-6)


def test_unit_effects_match_the_within_estimator(panel):
    groups = {"cov_type": "cluster", "cov_kwds": {"groups": panel["firm"]}}
    panel["y"] += panel["x"] - np.sin(4 * panel["x"])
    within = panel - panel.groupby("firm").transform("mean")
    theirs = smf.ols("y ~ x + z", within.drop(columns="firm")).fit(**groups)
    ours = ks.semipar("y ~ lo(x) + z + C(firm)", panel, **WIDE).fit(**groups)
    assert ours.params["z"] == pytest.approx(theirs.params["z"])
    assert ours.bse["z"] == pytest.approx(theirs.bse["z"], rel=0.08)


def test_linear_terms_and_contrasts_allow_for_their_own_variances():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.random(2000), "g": rng.random(2000) < 0.1})
    data["y"] = data["x"] + rng.normal(size=2000) * (1 + 2 * data["g"])
    robust = smf.ols("y ~ x + g", data).fit(cov_type="HC2").bse["g[T.True]"]
    for res in (ks.semipar("y ~ lo(x) + g", data).fit(), ks.locpoly("y ~ x + g", data).fit()):
        assert res.bse["g[T.True]"] == pytest.approx(robust, rel=0.08)


def test_two_way_clusters_match_statsmodels(panel):
    codes = panel[["firm", "year"]]
    theirs = smf.ols("y ~ x + z", panel).fit(cov_type="cluster", cov_kwds={"groups": codes.values})
    model = ks.semipar("y ~ lo(x) + z", panel, **WIDE)
    for groups in (["firm", "year"], ("year", "firm"), codes, codes.to_numpy()):
        ours = model.fit("cluster", {"groups": groups}, bias_correction=False)
        assert ours.bse["z"] == pytest.approx(theirs.bse["z"], rel=1e-6)
    with pytest.raises(ValueError, match="one way or two"):
        model.fit("cluster", {"groups": ["firm", "year", "n"]})


def test_two_way_clusters_serve_everything(panel):
    res = ks.locpoly("y ~ x", panel).fit("cluster", {"groups": ["firm", "year"]})
    assert "each of 30 clusters, and within each of 12 clusters" in text(res)
    for method in ("tube", "bootstrap"):
        band = res.conf_band(method=method, seed=0)
        assert covers(band, np.sin(4 * band["x"].to_numpy()) + 0.5)
    assert_array_equal(pickle.loads(pickle.dumps(res)).bse, res.bse)


# Series


@pytest.mark.parametrize(
    ("formula", "change", "time", "name"),
    [
        ("y ~ lo(x) + z", lambda d: d, "step", "step"),
        ("y ~ lo(x) + z", lambda d: d.assign(t=d["date"].astype(str)), "t", "t"),
        ("y ~ lo(x) + z + date", lambda d: d, None, "date"),
        ("y ~ lo(x) + z", lambda d: d.set_index("date"), None, "the index"),
        ("y ~ lo(x) + z + step", lambda d: d, None, "step"),
        ("y ~ lo(x) + z", lambda d: d.sort_index(), None, "the rows"),
    ],
)
def test_what_orders_a_series(formula, change, time, name):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": ar(rng, 150, 0.7), "z": ar(rng, 150, 0.7), "y": ar(rng, 150, 0.7)})
    data = data.assign(step=np.arange(150), date=pd.date_range("2020", periods=150))
    plain = formula.replace("lo(x)", "x").replace("date", "step")
    theirs = smf.ols(plain, data).fit(cov_type="HAC", cov_kwds={"maxlags": 5})
    model = ks.semipar(formula, change(data.sample(frac=1, random_state=0)), **WIDE)
    ours = model.fit("HAC", {"maxlags": 5, "time": time}, bias_correction=False)
    assert ours.bse["z"] == pytest.approx(theirs.bse["z"], rel=1e-6)
    assert f"in the order of {name}," in text(ours)


def test_a_time_in_ambiguous_text_is_refused(panel):
    model = ks.locpoly("y ~ x", panel.assign(t=np.resize(["1/2/2020", "2/1/2020"], 360)))
    with pytest.raises(ValueError, match=r"'t' holds text.*to_datetime"):
        model.fit("HAC", {"time": "t"})


@pytest.mark.parametrize(
    ("x", "cov_type"),
    [
        (np.arange(1900, 2000), "HAC"),
        (np.delete(np.arange(120) / 12, np.s_[::7]), "HAC"),
        (np.tile(np.arange(30), 4), "HAC"),
        (np.random.default_rng(0).random(100), "local"),
        (np.random.default_rng(0).integers(0, 30, 300), "local"),
    ],
)
def test_what_is_a_series(x, cov_type):
    rng = np.random.default_rng(0)
    assert ks.Loess(rng.normal(size=len(x)), rng.permutation(x)).fit().cov_type == cov_type


@pytest.mark.parametrize("phi", [(0.6,), (0.5, 0.3), (1.3, -0.7)])
def test_a_band_covers_a_numbered_series(phi):
    def trial(rng):
        year = np.arange(1700, 2000)
        truth = 2 * np.sin(year / 50)
        res = ks.LocalPolynomial(truth + 0.3 * ar(rng, 300, *phi), year).fit()
        return res.hat_trace > 3.5 and covers(res.conf_band(year), truth)

    assert share(20, trial) >= 0.85


@pytest.mark.parametrize(
    "curve",
    [lambda u: np.sin(5 * u), lambda u: 3 * (u - u * u) ** 0.5 * np.sin(6.6 / (u + 0.05))],
    ids=["sine", "doppler"],
)
def test_independent_errors_on_an_even_design_cost_little(curve):
    def ratio(rng):
        u = np.linspace(0, 1, 400)
        model = ks.LocalPolynomial(curve(u) + 0.3 * rng.normal(size=400), u)
        ours, plain = (model.fit(cov_type).conf_band() for cov_type in (None, "local"))
        return (ours["upper"] - ours["lower"]).mean() / (plain["upper"] - plain["lower"]).mean()

    assert share(12, ratio) < 1.1


def test_a_band_covers_units_on_the_same_dates():
    def trial(rng):
        day, dates = np.tile(np.arange(150), 8), pd.date_range("2020", periods=150)
        truth = np.sin(np.arange(150) / 30)
        noise = 0.25 * ar(rng, 150, 0.4)[day] + 0.15 * ar(rng, 1200, 0.85)
        return covers(ks.Loess(truth[day] + noise, dates[day]).fit().conf_band(dates), truth)

    assert share(20, trial) >= 0.85


def test_a_weekly_rhythm_does_not_hide_the_trend():
    day = np.arange(180)
    wave, week = 30 + 300 * np.exp(-(((day - 100) / 25) ** 2)), np.r_[[1.2] * 5, 0.6, 0.4]
    counts = np.random.default_rng(0).poisson(wave * week[day % 7])
    res = ks.LocalGLM(counts, pd.date_range("2021", periods=180), family="poisson").fit()
    assert np.std(np.log(res.fittedvalues / wave)) < 0.1


# Weights


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (ks.locpoly, "y ~ x", {}),
        (ks.loess, "y ~ x + z", {"span": 0.5, "weights": "w"}),
        (ks.locpoly, "y ~ x", {"span": 0.4, "robust_iter": 2}),
        (ks.semipar, "y ~ lo(x) + z", {}),
        (ks.local_glm, "I(y > 1) ~ x", {"family": "binomial"}),
    ],
)
@pytest.mark.parametrize("fitting", [(), ("cluster", {"groups": "firm"})])
def test_frequency_weights_repeat_the_rows(panel, model, formula, options, fitting):
    ours = model(formula, panel, freq_weights="n", **options).fit(*fitting)
    theirs = model(formula, panel.loc[panel.index.repeat(panel["n"])], **options).fit(*fitting)
    assert ours.nobs == panel["n"].sum() and "frequency" in text(ours)
    assert_allclose([ours.aic, *ours.bse], [theirs.aic, *theirs.bse], rtol=1e-8)
    assert_allclose(ours.conf_band(), theirs.conf_band(), rtol=1e-8)
    pd.testing.assert_series_equal(ours.resid, theirs.resid.groupby(level=0).first())
    assert len(ours.get_prediction().summary_frame()) == (panel["n"] > 0).sum()
    assert_array_equal(pickle.loads(pickle.dumps(ours)).bse, ours.bse)


def test_a_density_takes_the_same_weights(panel):
    repeated = ks.kde("~ y", panel.loc[panel.index.repeat(panel["n"])]).fit().pdf()
    counted = ks.kde("~ y", panel, freq_weights="n").fit().pdf()
    assert_allclose(counted, repeated.groupby(level=0).first())
    y, w = panel["y"], panel["w"]
    assert_allclose(
        *(ks.KernelDensity(y, **{k: w}).fit().pdf() for k in ("weights", "sampling_weights"))
    )


def test_the_smoother_of_repeated_rows_acts_on_the_rows_given(panel):
    res = ks.locpoly("y ~ x", panel, freq_weights="n", span=0.4).fit()
    y, matrix = res.model.endog, res.smoother_matrix
    assert_allclose([matrix @ y, res.smoother @ y], [res.fittedvalues] * 2, atol=1e-9)
    assert_allclose(res.smoother.T @ y, matrix.T @ y, atol=1e-9)
    assert res.local_fit(0.5).params[0] == pytest.approx(res.predict([0.5]).item())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freq_weights": "w"}, "not whole in row 0"),
        ({"freq_weights": np.full(360, 1e9)}, "past the limit"),
        ({"sampling_weights": -np.ones(360)}, "'sampling_weights' is negative"),
        ({"weights": "w", "sampling_weights": "w"}, "not both"),
    ],
)
def test_bad_weights(panel, options, message):
    with pytest.raises(ValueError, match=message):
        ks.locpoly("y ~ x", panel, **options)


def test_sampling_weights_cover_the_curve_of_the_population():
    def trial(rng):
        x, noise, grid = rng.random(20_000), rng.normal(size=20_000), np.linspace(0.1, 0.9, 9)
        chance = 0.02 * np.exp(0.7 * noise.clip(-2, 2))
        drawn = rng.random(20_000) < chance
        y = np.sin(4 * x) + noise
        res = ks.LocalPolynomial(y[drawn], x[drawn], sampling_weights=1 / chance[drawn]).fit()
        low, high = res.get_prediction(grid).conf_int().T
        return np.mean((low <= np.sin(4 * grid)) & (np.sin(4 * grid) <= high))

    assert share(40, trial) >= 0.92


def test_sampling_weights_do_not_pass_for_fine_structure(monkeypatch):
    from kernstat.selection.auto import Chooser

    rng, rounds, select_on = np.random.default_rng(0), [], Chooser._select_on
    monkeypatch.setattr(Chooser, "_select_on", lambda *a: rounds.append(1) or select_on(*a))
    x, weights = rng.random(20_000), rng.lognormal(size=20_000)
    ks.LocalPolynomial(np.sin(5 * x) + rng.normal(size=20_000), x, sampling_weights=weights).fit()
    assert len(rounds) == 1


def test_sampling_weights_have_no_unit_and_are_named(panel):
    one, other = (ks.loess("y ~ x", panel, sampling_weights=k * panel["w"]).fit() for k in (1, 1e4))
    assert_allclose(*(res.get_prediction().conf_int(obs=True) for res in (one, other)), rtol=1e-7)
    assert "Weights: sampling" in text(one)
    assert "Weights: precision" in text(ks.loess("y ~ x", panel, weights="w").fit())
    with pytest.raises(ValueError, match="precisions"):
        one.model.fit("nonrobust")
    with pytest.raises(ValueError, match="sampling weights"):
        ks.anova(one, other)


# Ranges


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("Gamma", "Log"),
        ("Gamma", "InversePower"),
        ("Gamma", "Identity"),
        ("InverseGaussian", "InverseSquared"),
        ("Poisson", "Identity"),
        ("Poisson", "Sqrt"),
        ("Binomial", "Log"),
        ("Binomial", "Identity"),
    ],
)
def test_every_link_stays_in_range(family, link):
    rng = np.random.default_rng(2)
    x = rng.lognormal(size=150)
    mean = 0.02 + 2.5 * x * np.exp(-x)
    y = {"Poisson": rng.poisson(5 * mean), "Binomial": rng.random(150) < mean}.get(family)
    y = mean * rng.gamma(4, 0.25, 150) if y is None else y
    chosen = getattr(sm.families, family)(getattr(sm.families.links, link)())
    res = ks.LocalGLM(y, x, family=chosen).fit()
    band = res.conf_band(np.linspace(0, x.max(), 200))[["mean", "corrected", "lower", "upper"]]
    assert (band >= 0).all(axis=None) and (res.fittedvalues >= 0).all()
    assert (band <= (1 if family == "Binomial" else 25 * y.max())).all(axis=None)


def test_gamma_by_name_has_the_log_link(panel):
    assert type(ks.local_glm("w ~ x", panel, family="gamma").family.link).__name__ == "Log"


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


# What is estimated, and what is saved


def test_params_obey_bias_correction(panel):
    res = ks.locpoly("y ~ x", panel, **WIDE).fit("nonrobust", bias_correction=False)
    assert_allclose(res.conf_int(), smf.ols("y ~ x", panel).fit().conf_int().loc[["x"]], rtol=1e-7)


def test_levels_that_do_not_overlap_have_no_contrast(panel):
    res = ks.locpoly("y ~ x + g", panel.assign(g=panel["x"] > 0.4)).fit()
    with pytest.warns(ks.SparseDataWarning, match=r"g\[T.True\].*too little"):
        assert np.isnan(res.params["g[T.True]"]) and np.isfinite(res.params["x"])
    assert "A contrast is nan" in text(res) and "%) * " in text(res)


def test_a_saved_fit_holds_only_the_columns_used(panel):
    def saved(data):
        return pickle.dumps(ks.locpoly("y ~ x", data).fit("cluster", {"groups": "firm"}))

    assert saved(panel.assign(diagnosis="flu")) == saved(panel[["y", "x", "firm"]])
