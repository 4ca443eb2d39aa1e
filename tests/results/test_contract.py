"""The names, defaults and promises of the public interface."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import kernstat as ks
from tests.kinds import at, kinds, numbers, sample

pytestmark = pytest.mark.filterwarnings("error")
DATA = sample().assign(id=np.arange(100) % 20)
NEW = at([0.2, 0.5, 0.8])
CRITERIA = ["aicc", "aic", "bic", "gcv", "cv"]
COV_TYPES = ["local", "nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"]


@pytest.fixture(scope="module")
def res():
    return ks.locpoly("y ~ x", DATA, span=0.4).fit()


# Models


@pytest.mark.parametrize(
    ("build", "cls", "degree", "kernel"),
    [
        (ks.locpoly, ks.LocalPolynomial, None, "tricube"),
        (ks.loess, ks.Loess, 2, "tricube"),
        (ks.nadaraya_watson, ks.NadarayaWatson, 0, "gaussian"),
        (ks.local_glm, ks.LocalGLM, None, "tricube"),
    ],
)
def test_defaults(build, cls, degree, kernel):
    explicit = ks.locpoly("y ~ x", DATA, degree=degree, kernel=kernel, span="auto")
    expected = explicit.fit(cov_type="local", cov_kwds=None, bias_correction=True)
    for model in (build("y ~ x", DATA), cls(DATA.y, DATA.x), cls(DATA.y.values, list(DATA.x))):
        res = model.fit()
        assert type(model) is cls
        assert isinstance(res.span, float) and res.bandwidth is None
        assert_allclose(numbers(res, NEW.x), numbers(expected, NEW.x), rtol=1e-6)
    assert type(res.fittedvalues) is type(res.predict([0.5])) is type(res.params) is np.ndarray
    with pytest.raises(TypeError):
        build("y ~ x", DATA, 0.5)


@pytest.mark.parametrize("g", [DATA.g, DATA.g.astype("category"), DATA.g == "b"])
def test_a_frames_text_category_and_bool_columns_are_factors(g):
    options = {"span": 0.5, "factor_bandwidth": 0.2}
    res = ks.LocalPolynomial(DATA.y, DATA[["x"]].assign(g=g), **options).fit()
    assert_allclose(res.params, ks.locpoly("y ~ x + C(g)", DATA, **options).fit().params)


def test_subset_and_eval_env():
    def double(x):
        return 2 * x

    expected = ks.locpoly("y ~ x", DATA[DATA.z > 0.3], span=0.5).fit().fittedvalues
    for formula, env in [("y ~ double(x)", None), ("y ~ f(x)", {"f": double})]:
        res = ks.locpoly(formula, DATA, span=0.5, subset=DATA.z > 0.3, eval_env=env).fit()
        pd.testing.assert_series_equal(res.fittedvalues, expected)


def test_dates_default_to_hac():
    data = DATA.assign(t=pd.date_range("2020", periods=100))
    assert ks.locpoly("y ~ t", data).fit().cov_type == "HAC"
    assert ks.locpoly("y ~ t + x", data, span=0.5).fit().cov_type == "HAC"


@kinds()
def test_fit_changes_neither_the_model_nor_the_fitted_values(model):
    data = DATA.copy()
    built, given = model(data), model(data, span=0.5)
    first = built.fit()
    assert built.fit() is not first
    assert_array_equal(built.fit("HC1", bias_correction=False).fittedvalues, first.fittedvalues)
    for cov_type in COV_TYPES:
        res = given.fit(cov_type, {"groups": "id"} if cov_type == "cluster" else None)
        assert np.isfinite(numbers(res, NEW)).all()
        assert np.isfinite(res.conf_int()).all(axis=None)
        assert cov_type in res.summary().as_text()
        assert res.span == 0.5
    pd.testing.assert_frame_equal(data, DATA)


# Smoothness


@kinds()
@pytest.mark.parametrize("size", ["span", "bandwidth"])
def test_giving_the_selected_value_back(model, size):
    res = model(DATA, **{size: "aicc"}).fit()
    again = model(DATA, **{size: getattr(res, size)}, factor_bandwidth=res.factor_bandwidth).fit()
    assert_allclose(again.fittedvalues, res.fittedvalues, rtol=1e-9)
    assert again.selection is None


@pytest.mark.parametrize("selector", ["rot", "plugin", "adaptive"])
def test_giving_a_rules_bandwidth_back(selector):
    res = ks.locpoly("y ~ x", DATA, bandwidth=selector).fit()
    again = ks.locpoly("y ~ x", DATA, bandwidth=res.bandwidth).fit()
    assert_allclose(again.fittedvalues, res.fittedvalues, rtol=1e-9)


@pytest.fixture(scope="module")
def every_span():
    return [ks.locpoly("y ~ x", DATA, span=rows / 100).fit() for rows in range(8, 101)]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_criterion_is_minimised(criterion, every_span):
    res = ks.locpoly("y ~ x", DATA, span=criterion).fit()
    value = getattr(res, criterion)
    assert value <= min(getattr(other, criterion) for other in every_span) + 1e-9
    assert res.selection[criterion].min() == pytest.approx(value)


@pytest.mark.parametrize("target", [3, 5.5, 12])
def test_target_df_is_the_closest(target, every_span):
    res = ks.locpoly("y ~ x", DATA, target_df=target).fit()
    assert abs(res.hat_trace - target) <= min(abs(r.hat_trace - target) for r in every_span) + 1e-9


@kinds(but=["gam"])
def test_target_df(model):
    assert model(DATA, target_df=9).fit().hat_trace == pytest.approx(9, abs=0.3)


def test_aicc_is_infinite_near_interpolation():
    res = ks.locpoly("y ~ x", sample(np.linspace(0, 1, 100)), bandwidth=0.0102).fit()
    assert res.hat_trace >= 98
    assert res.aicc == np.inf


def test_rescaling_one_of_several_predictors():
    data = DATA.assign(y=DATA.y + np.cos(4 * DATA.z))
    for size in ("span", "bandwidth"):
        fits = [
            ks.locpoly("y ~ x + z", d, **{size: "aicc"}).fit()
            for d in (data, data.assign(z=1e4 * data.z - 7))
        ]
        assert_allclose(fits[1].fittedvalues, fits[0].fittedvalues, rtol=1e-7)
        assert_allclose(fits[1].params * [1, 1e4], fits[0].params, rtol=1e-6)
        assert_allclose(fits[1].tvalues, fits[0].tvalues, rtol=1e-6)


# Results


@kinds()
def test_every_member(model, tmp_path):
    res = model(DATA, span=0.5).fit()
    scalars = "nobs ssr rsquared rsquared_adj hat_trace enp df_resid delta2 effective_dim df_model"
    for name in [*scalars.split(), "scale", "llf", *CRITERIA]:
        assert np.isfinite(getattr(res, name)), name
    for values in (res.params, res.bse, res.tvalues, res.pvalues, res.conf_int(), res.cov_params()):
        assert values.index.tolist() == res.model.exog_names
    assert np.trace(res.smoother_matrix) == pytest.approx(res.hat_trace)
    assert res.estimate_scale("unbiased") == pytest.approx(res.scale)
    assert res.ssr / res.df_resid == pytest.approx(res.scale)
    assert res.estimate_scale("difference") == pytest.approx(res.scale, rel=0.6)
    assert res.local_fit(NEW[:1]).design.shape[0] == 100
    assert list(res.get_prediction(NEW).summary_frame()) == [
        *("mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"),
        *("corrected", "corrected_se", "n_eff", "extrapolated"),
    ]
    assert list(res.conf_band(NEW))[-4:] == ["mean", "corrected", "lower", "upper"]
    assert res.test_form("constant").pvalue < 1e-4
    assert res.test_form("linear").pvalue < 1e-4
    assert res.test_form("np.sin(2 * np.pi * x)").pvalue > 0.01
    assert res.test_term("x").pvalue < 1e-4 < res.test_term("x").statistic
    res.save(tmp_path / "fit")
    assert_array_equal(numbers(ks.load(tmp_path / "fit"), NEW), numbers(res, NEW))


def test_asymptotics():
    res = ks.locpoly("y ~ x", DATA, bandwidth=0.2).fit()
    table = res.asymptotics(NEW)
    assert list(table) == ["x", "density", "bias", "variance", "amse", "h_opt"]
    assert_allclose(table.amse, table.bias**2 + table.variance)
    assert_allclose(table.h_opt, 0.2 * (table.variance / (4 * table.bias**2)) ** 0.2)
    assert table.bias[0] < 0 < table.bias[2]


@kinds(but=("surface", "gam"))
def test_the_critical_value_does_not_depend_on_the_grid(model):
    res = model(DATA, span=0.4).fit()
    bands = [res.conf_band(at(np.linspace(0.1, 0.9, count))) for count in (2, 7, 300)]
    critical = [band.attrs["critical_value"] for band in bands]
    assert_allclose(critical, critical[0], rtol=1e-9)
    assert res.conf_band(at([0.4, 0.5])).attrs["critical_value"] < critical[0]
    assert res.conf_band(at([0.1, 0.9]), alpha=0.01).attrs["critical_value"] > critical[0]


def test_the_tube_formula_against_simulation():
    model, grid = ks.locpoly("y ~ x", DATA, span=0.4), np.linspace(0.05, 0.95, 120)
    res, rng = model.fit("nonrobust", bias_correction=False), np.random.default_rng(0)
    rows = np.array([res.local_fit(x).smoother_rows[0] for x in grid])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    sigma = np.sqrt(rng.chisquare(res.df_resid, 20_000) / res.df_resid)
    largest = np.abs(rows @ rng.normal(size=(100, 20_000))).max(axis=0) / sigma
    critical = res.conf_band(grid).attrs["critical_value"]
    assert critical == pytest.approx(np.quantile(largest, 0.95), rel=0.03)
    single = res.conf_band([0.5]).attrs["critical_value"]
    assert single == pytest.approx(stats.t.ppf(0.975, res.df_resid**2 / res.delta2))


def test_the_band_is_centred_on_the_corrected_fit(res):
    band, table = res.conf_band(NEW), res.get_prediction(NEW).summary_frame()
    half = band.attrs["critical_value"] * table.corrected_se
    assert_allclose(band[["lower", "upper"]], np.c_[table.corrected - half, table.corrected + half])


def test_the_default_grid():
    data = DATA.assign(mean=np.r_[DATA.x[:99], 3.0])
    band = ks.locpoly("y ~ mean", data, span=0.4).fit().conf_band()
    low, high = data["mean"].quantile([0.01, 0.99])
    assert list(band) == ["mean_exog", "mean", "corrected", "lower", "upper"]
    assert_allclose(band.mean_exog.iloc[[0, -1]], [DATA.x.min(), high + (high - low) / 20])


@kinds()
def test_the_bootstrap_is_seeded_and_near_the_tube(model):
    res = model(DATA, span=0.5).fit()
    first, same, other = (
        res.conf_band(NEW, method="bootstrap", seed=seed).attrs["critical_value"]
        for seed in (1, 1, 2)
    )
    assert first == same != other
    assert first == pytest.approx(res.conf_band(NEW).attrs["critical_value"], rel=0.2)


@kinds("factor", "semipar")
def test_versus(model):
    res = model(DATA.assign(y=DATA.y + 2 * (DATA.g == "b")), span=0.5).fit()
    band, swapped = (
        res.conf_band(NEW.assign(g=one), versus=NEW.assign(g=other)) for one, other in ("ba", "ab")
    )
    assert ((band.lower > 1) & (band.lower < 2) & (band.upper > 2) & (band.upper < 3)).all()
    assert_allclose(band[["mean", "lower"]], -swapped[["mean", "upper"]])
    assert res.test_term("C(g)").pvalue < 1e-6


def test_versus_one_row(res):
    band = res.conf_band(NEW, versus={"x": 0.5})
    assert_allclose(band["mean"], res.predict(NEW) - res.predict(NEW)[1])
    assert_allclose(band.loc[1, ["lower", "upper"]], 0, atol=1e-7)


# Refusals


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x", {"degree": 6}, "degree.*0 to 5"),
        ("x", {"degree": 1.5}, "degree.*whole"),
        ("x + z", {"degree": 3}, "degree.*0 to 2"),
        ("x", {"span": 0.5, "bandwidth": 1}, "exclude each other"),
        ("x", {"span": 0.5, "target_df": 4}, "exclude each other"),
        ("x", {"span": "plugin"}, "span selector"),
        ("x", {"span": 0.001}, "larger span"),
        ("x", {"span": True}, "span"),
        ("x", {"bandwidth": "30D"}, "bandwidth"),
        ("x", {"bandwidth": lambda x: -x}, "must be positive"),
        ("x + z", {"bandwidth": [1, 2, 3]}, "one value for each"),
        ("x + z", {"bandwidth": {"x": 1}}, "bandwidth.*'z'"),
        ("x + z", {"bandwidth": "rot"}, "one predictor"),
        ("x", {"target_df": 1}, "at least 2"),
        ("x", {"robust_iter": -1}, "robust_iter"),
        ("x", {"parametric": "x"}, "leave a predictor"),
        ("x", {"factor_bandwidth": 0.5}, "no factor"),
        ("x + g", {"factor_bandwidth": 2}, "from 0 to 1"),
        ("x", {"exact": "yes"}, "True or False"),
        ("x", {"missing": "none"}, "missing"),
        ("x", {"offset": "z"}, "offset"),
        ("x", {"weights": "ww"}, "ww"),
        ("g", {}, "numeric predictor"),
        ("1", {}, "predictor"),
        ("x:z", {}, "x:z"),
        (" + ".join(f"np.sin({j} * x + z)" for j in range(0, 21, 3)), {}, "at most 6.*semipar"),
    ],
)
def test_bad_options_are_refused_before_fitting(terms, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ks.locpoly(f"y ~ {terms}", DATA, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.model.fit("HC4"), "cov_type 'HC4'"),
        (lambda r: r.model.fit("cluster"), "groups"),
        (lambda r: r.model.fit("HC0", {"groups": "id"}), "cov_kwds"),
        (lambda r: r.model.fit("HAC", {"maxlags": -1}), "maxlags"),
        (lambda r: r.model.fit(bias_correction="no"), "bias_correction"),
        (lambda r: r.predict(NEW, deriv=-1), "deriv"),
        (lambda r: r.predict(NEW, deriv="z"), "predictor 'z'"),
        (lambda r: r.predict([np.inf]), "inf"),
        (lambda r: r.get_prediction(NEW, weights=[1, 2]), "weights"),
        (lambda r: r.get_prediction(NEW).conf_int(alpha=95), "alpha"),
        (lambda r: r.get_prediction(NEW, deriv=1).conf_int(obs=True), "observations"),
        (lambda r: r.conf_band(alpha=0), "alpha"),
        (lambda r: r.conf_band(alpha=0, method="bootstrap"), "alpha must"),
        (lambda r: r.conf_band(method="boot"), "'bootstrap'"),
        (lambda r: r.conf_band(NEW, versus=NEW[:2]), "versus"),
        (lambda r: r.local_fit(NEW), "one complete point"),
        (lambda r: r.estimate_scale("diff"), "'difference'"),
        (lambda r: r.test_form("linaer"), "'linear'"),
        (lambda r: r.test_term("z"), "term 'z'"),
        (lambda r: r.test_term(["x"]), "one term"),
        (lambda r: r.asymptotics(design="fix"), "'fixed'"),
        (lambda r: ks.anova(r), "two fits"),
        (lambda r: ks.anova([r, r]), "each argument"),
        (lambda r: ks.anova(r, r.model), r"fit\(\)"),
        (lambda r: ks.anova(r, ks.locpoly("y ~ x", DATA[1:], span=0.3).fit()), "same rows"),
        (lambda r: ks.semipar("y ~ lo(x) + lo(z)", DATA), r"lo\("),
        (lambda r: ks.semipar("y ~ lo(x) + x", DATA), "already contains"),
        (lambda r: ks.semipar("y ~ lo(x, span=0.3) + z", DATA, span=0.4), "both"),
        (lambda r: ks.local_glm("y ~ x", DATA, family="binomial"), "y"),
        (lambda r: ks.local_glm("y ~ x", DATA, family="poison"), "'poisson'"),
        (lambda r: ks.local_glm("y ~ x", DATA, exposure="z"), "log link"),
        (lambda r: ks.local_glm("y ~ x", DATA, robust_iter=3), "robust_iter"),
    ],
)
def test_bad_calls_are_explained(res, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(res)


def test_a_large_smoother_matrix_is_refused(monkeypatch):
    monkeypatch.setattr("kernstat.regression.results.statistics.MAX_MATRIX_ROWS", 99)
    res = ks.locpoly("y ~ x", DATA, span=0.4).fit()
    with pytest.raises(ValueError, match=r"the limit is 99\. Use `smoother`"):
        _ = res.smoother_matrix
    assert_allclose(res.smoother @ DATA.y, res.fittedvalues)
