"""Awkward but ordinary predictors, responses and rows, from the fit to the summary."""

import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernstat as ks
from tests.kinds import KINDS, assert_usable, at, kinds, numbers, sample

pytestmark = pytest.mark.filterwarnings("error")
NEW = at([0.2, 0.5, 0.8])
CURVES = ("locpoly", "loess", "nadaraya_watson", "robust", "local_glm")


# The predictor


@kinds()
def test_four_values_with_thirty_rows_each(model):
    data = sample(np.repeat([1.0, 2, 3, 4], 30))
    data["y"] += data.x
    res = model(data, span=0.2).fit()
    assert_usable(res)
    shuffled = model(data.sample(frac=1, random_state=1), span=0.2).fit()
    assert_allclose(shuffled.fittedvalues.sort_index(), res.fittedvalues, rtol=1e-8)
    assert_allclose(numbers(shuffled, at([1, 2.5])), numbers(res, at([1, 2.5])), rtol=1e-7)
    assert res.predict(at([2.5]))[0] == pytest.approx(12.5, abs=0.5)


@kinds("locpoly", "loess", "nadaraya_watson")
def test_tied_rows_count_equally(model):
    row = model(sample(np.repeat([1.0, 2, 3, 4], 30)), span=0.2).fit().smoother_matrix[0]
    assert row[0] > 0
    assert_allclose(row[:30], row[0])


@kinds()
def test_most_of_x_equal(model):
    res = model(sample(np.r_[np.full(60, 0.5), np.linspace(0, 1, 40)]), span=0.3).fit()
    assert_usable(res)
    assert np.isfinite(numbers(res, at(np.linspace(0, 1, 41)))).all()


@kinds(but=("nadaraya_watson", "local_glm"))
@pytest.mark.parametrize("span", [0.1, 0.5, None])
def test_an_exact_line(model, span):
    data = sample().assign(y=lambda d: 3 * d.x + 1)
    res = model(data, span=span).fit()
    assert_usable(res, exact=True)
    assert_allclose(res.fittedvalues, data.y, rtol=1e-9)
    assert_allclose(res.predict(data), res.fittedvalues, rtol=1e-9)
    assert_allclose(res.conf_band(NEW).upper, 3 * NEW.x + 1, rtol=1e-6)


@kinds()
def test_units_change_nothing(model):
    # Multiples of 2^-20 survive the shifts without rounding.
    data = sample().assign(x=lambda d: np.round(d.x * 2**20) / 2**20)
    base = model(data).fit()
    for x, y in [
        (lambda x: x + 1.7e9, 1),
        (lambda x: (x * 2**40).astype("int64") + 1_700_000_000 * 10**9, 1),
        (lambda x: x * 1e-9, 1e9),
        (lambda x: x * 1e9, 1e-9),
    ]:
        res = model(data.assign(x=x(data.x), y=data.y * y)).fit()
        assert res.span == base.span
        assert_allclose(res.fittedvalues / y, base.fittedvalues, rtol=1e-7)
        new = data[:3].assign(x=x(data.x[:3]))
        assert_allclose(numbers(res, new) / y, numbers(base, data[:3]), rtol=1e-5)


@kinds()
def test_numeric_types_act_as_floats(model):
    data = sample().assign(x=lambda d: np.round(d.x * 60_000))
    expected = numbers(model(data, span=0.5).fit(), data[:3])
    types = ("uint16", "float32", "Int64", "double[pyarrow]", object)
    for x in [*map(data.x.astype, types), data.x.map(Decimal)]:
        typed = data.assign(x=x)
        assert_allclose(numbers(model(typed, span=0.5).fit(), typed[:3]), expected, rtol=1e-10)


DAYS = pd.date_range("2020-01-01", periods=100)
TIMES = {
    "seconds": DAYS.as_unit("s"),
    "zone": DAYS.tz_localize("Asia/Tokyo").as_unit("ns"),
    "date": DAYS.date,
    "period": DAYS.to_period("D"),
    "duration": DAYS - DAYS[0],
}


@pytest.mark.parametrize(
    ("kind", "time"),
    [("locpoly", time) for time in TIMES] + [(kind, "zone") for kind in list(KINDS)[1:]],
)
def test_times_are_one_continuous_predictor(kind, time):
    model, days = KINDS[kind], sample(np.arange(100) / 100).assign(x=np.arange(100.0))
    data = days.assign(x=TIMES[time])
    res, base = model(data, span=0.4).fit("local"), model(days, span=0.4).fit("local")
    assert_allclose(numbers(res, data[5:8]), numbers(base, days[5:8]), rtol=1e-7)
    assert_allclose(res.predict(data, deriv="x"), base.predict(days, deriv="x"), atol=1e-9)
    assert_allclose(res.params, base.params, atol=1e-9)
    assert res.conf_band().x.dtype.kind in "mM"
    assert kind in ("semipar", "gam") or "per day" in res.summary().as_text()
    widths = [["30D", 0.5], [30, 0.5]] if kind == "surface" else ["30D", 30]
    res, base = (
        model(d, bandwidth=h).fit("local") for d, h in zip((data, days), widths, strict=True)
    )
    assert_allclose(res.fittedvalues, base.fittedvalues, rtol=1e-8)


@kinds()
def test_a_dated_index_with_the_defaults(model):
    data = sample(np.arange(100) / 100).drop(columns="x").set_index(DAYS.rename("day"))
    res = model(data, x="day").fit()
    assert_usable(res)
    assert res.fittedvalues.index.equals(data.index)


@kinds()
def test_numbers_and_dates_as_text_are_refused(model):
    for text, cure in [(sample().x.astype(str), "to_numeric"), (DAYS.astype(str), "to_datetime")]:
        with pytest.raises((TypeError, ValueError), match=f"'x'.*{cure}"):
            model(sample().assign(x=text))


@kinds()
def test_one_far_value_does_no_harm(model):
    data, new = sample(), at(np.linspace(0.05, 0.95, 50))
    truth = 10 + np.sin(2 * np.pi * new.x)
    far = model(pd.concat([data, at([1000.0]).assign(y=10.0)], ignore_index=True)).fit()
    errors = [np.mean((res.predict(new) - truth) ** 2) for res in (far, model(data).fit())]
    assert errors[0] < 1.5 * errors[1]
    assert far.conf_band().x.max() < 2
    assert_usable(far)


@kinds(*CURVES)
@pytest.mark.parametrize("size", ["span", "bandwidth"])
def test_every_selector_copes_with_lognormal_x(model, size):
    data = sample(np.random.default_rng(1).lognormal(size=60))
    data["y"] += np.log(data.x) - np.sin(2 * np.pi * data.x)
    rules = ["rot", "plugin", "adaptive"] if size == "bandwidth" else []
    for selector in ["aicc", "aic", "bic", "gcv", "cv", *rules]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ks.SelectionWarning)
            res = model(data, **{size: selector}).fit()
        value = res.bandwidth(data.x) if selector == "adaptive" else getattr(res, size)
        assert np.all((value > 0) & np.isfinite(value)), selector
        assert np.isfinite(res.fittedvalues).all(), selector


@pytest.mark.parametrize("seed", [13, 14])
def test_selection_under_dependence_copes_with_lognormal_x(seed):
    data = sample(np.random.default_rng(seed).lognormal(size=100), seed=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ks.SelectionWarning)
        res = ks.locpoly("y ~ x", data, span="aicc").fit("HAC", {"time": "x"})
    # Cycles that the sparse tail cannot resolve read as dependence, so the band is rightly wide.
    band = res.conf_band()
    assert np.isfinite(band[["lower", "upper"]]).all(axis=None)
    assert ((band["lower"] < 10) & (band["upper"] > 10)).mean() > 0.75


@kinds(but=["gam"])
def test_a_gap(model):
    data = sample(np.r_[np.linspace(0, 1, 50), np.linspace(7, 8, 50)])
    res = model(data, bandwidth={"x": 0.2, "z": 2} if "x} + z" in model.template else 0.2).fit()
    new = at([0.5, 4.0, 7.5])
    for call in (res.predict, res.get_prediction):
        with pytest.warns(ks.SparseDataWarning, match="1 of 3 points.*wider") as caught:
            result = call(new)
        assert len(caught) == 1
    table = result.summary_frame()
    assert_array_equal(table.extrapolated, [False, True, False])
    assert np.isfinite(table.mean_ci_lower[[0, 2]]).all()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ks.SparseDataWarning)
        assert np.isfinite(res.conf_band(new).lower[[0, 2]]).all()
    assert len(caught) <= 1
    res.summary()


@kinds()
def test_beyond_the_range(model):
    res = model(sample(), span=0.5).fit()
    table = res.get_prediction(at([-0.1, 0.5, 1.1])).summary_frame()
    assert_array_equal(table.extrapolated, [True, False, True])
    assert np.isfinite(table[["mean", "mean_ci_lower", "mean_ci_upper"]]).all(axis=None)


@kinds()
def test_too_little_data_is_refused(model):
    data = sample()
    with pytest.raises(ValueError, match=r"'x' is constant.*2 rows.*100 row"):
        model(data.assign(x=1.0))
    with pytest.raises(ValueError, match=r"'twin' is identical.*'x'.*100 rows"):
        model(data.assign(twin=data.x), x="x + twin" if "lo(" not in model.template else "x, twin")
    with pytest.raises(ValueError, match="rows are needed, but there are 0"):
        model(data[:0])
    with pytest.raises(ValueError, match=r"at least \d+ rows, but there are 3"):
        model(data[:3], degree=2)


@kinds()
@pytest.mark.parametrize("n", [4, 5, 7, 10])
def test_a_handful_of_rows(model, n):
    try:
        res = model(sample(n=n)).fit()
    except ValueError as error:
        assert f"rows, but there are {n}" in str(error)
    else:
        assert_usable(res)


# The response and the rows


@kinds()
def test_a_constant_response(model):
    res = model(sample().assign(y=7.3)).fit()
    assert_usable(res, exact=True)
    assert_allclose(numbers(res, NEW), 7.3, rtol=1e-7)
    assert 0 < (res.span or res.bandwidth) < np.inf
    assert np.isnan(res.rsquared)


@pytest.mark.parametrize(("family", "y"), [("poisson", 0), ("binomial", 0), ("binomial", 1)])
def test_a_constant_response_at_the_edge_of_its_range(family, y):
    res = ks.local_glm("y ~ x", sample().assign(y=y), family=family).fit()
    assert_usable(res)
    assert_allclose(res.fittedvalues, y, atol=0.01)
    assert np.isnan(res.rsquared)


@kinds(but=("robust", "local_glm"))
def test_rare_events(model):
    data = sample().assign(y=np.random.default_rng(2).uniform(size=100) < 0.15)
    res = model(data).fit()
    assert_usable(res)
    assert res.fittedvalues.mean() == pytest.approx(data.y.mean(), abs=0.02)
    assert_array_equal(res.fittedvalues, model(data.astype({"y": float})).fit().fittedvalues)


@pytest.mark.parametrize("span", [None, 0.15])
def test_rare_events_as_probabilities(span):
    data = sample().assign(y=np.random.default_rng(2).uniform(size=100) < 0.15)
    res = ks.local_glm("y ~ x", data, family="binomial", span=span).fit()
    assert_usable(res)
    assert res.fittedvalues.mean() == pytest.approx(data.y.mean(), abs=0.03)
    assert (np.abs(numbers(res, NEW) - 0.5) <= 0.5).all()


@kinds(but=("robust",))
def test_a_lognormal_response(model):
    data = sample().assign(y=np.random.default_rng(3).lognormal(size=100))
    res = model(data).fit()
    assert_usable(res)
    assert res.fittedvalues.mean() == pytest.approx(data.y.mean(), abs=data.y.sem())


@kinds()
def test_incomplete_rows_are_dropped_and_counted(model):
    data = sample().assign(w=1.0).astype({"y": "Float64", "w": object})
    data.loc[3, "x"], data.loc[5, "y"], data.loc[8, "w"] = np.nan, pd.NA, None
    res, base = (
        model(d, x="center(x)", weights="w", span=0.5).fit() for d in (data, data.dropna())
    )
    assert res.fittedvalues.index.equals(data.dropna().index)
    assert_allclose(numbers(res, NEW), numbers(base, NEW))
    assert res.nobs == 97
    assert "3 rows with missing" in " ".join(res.summary().as_text().split())
    with pytest.raises(ValueError, match="missing"):
        model(data, missing="raise")


@kinds()
def test_infinity_is_refused(model):
    data = sample().set_axis(range(500, 600))
    data.loc[507, "x"] = 0
    with pytest.raises(ValueError, match=r"np.log\(x\).*507"):
        model(data, x="np.log(x)")
    data.loc[509, "y"] = np.inf
    with pytest.raises(ValueError, match=r"'y'.*509"):
        model(data)


@kinds()
def test_weights_of_zero_delete_rows(model):
    data = sample(np.linspace(0, 1, 100)).assign(w=np.resize([1.0, 2, 3], 100))
    data.loc[30:69, ["y", "w"]] = 99, 0
    res, base = (model(d, weights="w").fit() for d in (data, data[data.w > 0]))
    pd.testing.assert_series_equal(res.fittedvalues, base.fittedvalues)
    assert (res.span, res.aic, res.df_resid) == (base.span, base.aic, base.df_resid)


@kinds()
@pytest.mark.parametrize("option", ["weights", "span", "bandwidth"])
def test_sizes_must_be_positive(model, option):
    for value in [np.r_[-1, np.ones(99)]] if option == "weights" else [0, -1, np.nan]:
        with pytest.raises(ValueError, match=option):
            model(sample(), **{option: value})


@kinds()
def test_order_and_labels_are_the_callers(model):
    data, order = sample(), np.random.default_rng(4).permutation(100)
    base = model(data).fit()
    labels = pd.MultiIndex.from_arrays([order % 3, order % 2])
    res = model(data.iloc[order].set_axis(labels)).fit()
    assert res.span == base.span
    for get in (
        lambda r: r.fittedvalues,
        lambda r: r.resid,
        lambda r: r.hat_diag,
        lambda r: r.predict(),
        lambda r: r.get_prediction().summary_frame().mean_ci_lower,
    ):
        assert get(res).index.equals(labels)
        assert_allclose(get(res), get(base).iloc[order], atol=1e-7)
    assert res.summary().tables[1].as_text() == base.summary().tables[1].as_text()


@pytest.mark.parametrize("cls", [ks.LocalPolynomial, ks.Loess, ks.NadarayaWatson, ks.LocalGLM])
def test_series_are_not_paired_by_position(cls):
    data = sample()
    with pytest.raises(ValueError, match="index"):
        cls(data.y, data.x[::-1])


@pytest.mark.parametrize("cls", [ks.LocalPolynomial, ks.LocalGLM])
def test_memory_layout_changes_nothing(cls):
    data = sample()
    x, y = np.ascontiguousarray(data[["x", "z"]]), data.y.to_numpy()
    expected = numbers(cls(y, x, span=0.5).fit(), x[:3])
    frozen = x.copy()
    frozen.flags.writeable = False
    for exog in (np.asfortranarray(x), np.repeat(x, 2, axis=0)[::2], frozen):
        assert_allclose(numbers(cls(y, exog, span=0.5).fit(), exog[:3]), expected, rtol=1e-12)


@kinds()
@pytest.mark.parametrize("library", ["builtins.dict", "polars.DataFrame", "pyarrow.table"])
def test_other_tables(model, library):
    module, name = library.split(".")
    table = getattr(pytest.importorskip(module), name)
    res = model(table(sample().to_dict("list")), span=0.5).fit()
    expected = numbers(model(sample(), span=0.5).fit(), NEW)
    assert_allclose(numbers(res, table(NEW.to_dict("list"))), expected, rtol=1e-12)


@kinds()
def test_later_edits_change_nothing(model):
    data = sample()
    res = model(data, span=0.5).fit()
    data.loc[:, ["x", "y", "z"]] = 1.0
    for values in (res.fittedvalues, res.predict(), res.hat_diag):
        values.iloc[:] = 0
    assert_array_equal(numbers(res, NEW), numbers(model(sample(), span=0.5).fit(), NEW))
    assert res.aic == model(sample(), span=0.5).fit().aic


def test_sorted_arrays_share_no_memory_with_the_results():
    data = sample(np.linspace(0, 1, 100))
    res, base = (ks.LocalPolynomial(data.y.values, data.x.values, span=0.5).fit() for _ in "ab")
    for values in (res.fittedvalues, res.predict(), res.hat_diag):
        values[:] = 0
    res.get_prediction().predicted_mean[:] = 0
    assert (res.ssr, res.hat_trace) == (base.ssr, base.hat_trace)
    assert_array_equal(res.resid, base.resid)


# Formulas and new data


@kinds()
@pytest.mark.parametrize("name", ["wind speed", "2m_temp", "wind.speed", "température"])
def test_awkward_names(model, name):
    data = sample().rename(columns={"x": name})
    res = model(data, x=f'Q("{name}")', span=0.5).fit()
    assert res.conf_band(data[:2]).columns[0] == name
    assert_allclose(res.predict(data), res.fittedvalues)
    if not name.isidentifier():
        with pytest.raises(ValueError, match=rf'Q\("{name}"\)'):
            model(data, x=name)


@kinds()
def test_misspellings_get_the_nearest_name(model):
    data = sample().assign(income=lambda d: d.x)
    for options, nearest in [
        ({"x": "incme"}, "income"),
        ({"kernel": "tricub"}, "tricube"),
        ({"span": "gvc"}, "gcv"),
        ({"bandwith": 1}, "bandwidth"),
    ]:
        with pytest.raises((TypeError, ValueError), match=f"Did you mean '{nearest}'"):
            model(data, **options)
    with pytest.raises(TypeError, match="Did you mean 'cov_type'"):
        model(data).fit(covtype="HC0")


@kinds()
@pytest.mark.parametrize(
    ("x", "message"),
    [("x | g", r"no \|"), ("x**2", r"I\(x\*\*2\)"), ("I(np.arange(100))", "uses no column")],
)
def test_terms_with_no_meaning(model, x, message):
    if "lo(" in model.template and not x.startswith("I("):
        message = "ambiguous"
    with pytest.raises(ValueError, match=message):
        model(sample(), x=x)


@kinds()
def test_incomplete_new_rows_stay_in_place(model):
    res, new = model(sample(), span=0.5).fit(), at([0.2, np.nan, 0.8]).set_axis([7, 7, 7])
    table, band = res.get_prediction(new).summary_frame(), res.conf_band(new)
    for values in (res.predict(new), table.mean_ci_lower, band.lower, band.x):
        assert values.index.tolist() == [7, 7, 7]
        assert values.isna().tolist() == [False, True, False]
    assert res.predict(new[1:2]).isna().all()
    assert res.get_prediction(new[1:2]).summary_frame()["mean"].isna().all()
    assert len(res.predict(new[:0])) == len(res.get_prediction(new[:0]).summary_frame()) == 0


@kinds()
def test_new_data_must_have_the_columns(model):
    res = model(sample(), span=0.5, eval_env={"x": np.zeros(3)}).fit()
    for call in (res.predict, res.get_prediction, res.conf_band):
        with pytest.raises(ValueError, match="lack 'x'"):
            call(NEW.drop(columns="x"))


@kinds("factor", "semipar")
def test_levels(model):
    data = sample().assign(g=np.resize(list("abc"), 100), y=lambda d: d.y + (d.g == "a"))
    res, names = model(data).fit(), {"a": "z", "b": "y", "c": "x"}
    with pytest.raises(ValueError, match="'new'"):
        res.predict(NEW.assign(g="new"))
    for g in (data.g.map(names), pd.Categorical(data.g, list("cab"))):
        other = data.assign(g=g)
        assert_allclose(numbers(model(other).fit(), other[:4]), numbers(res, data[:4]), rtol=1e-7)


@kinds()
def test_markup_in_a_name_stays_text(model):
    name = "<b>a_b & 5%</b>"
    summary = (
        model(sample().rename(columns={"x": name}), x=f'Q("{name}")', span=0.5).fit().summary()
    )
    assert "<b>a_b" not in summary.as_html()
    assert r"a\_b \& 5\%" in summary.as_latex()


# Selection and robust fits


@kinds(*CURVES)
def test_the_search_is_global(model):
    data = sample(np.linspace(0, 1, 120), noise=0.2)
    truth = 10 + np.sin(50 * data.x)
    with warnings.catch_warnings():
        # With 15 rows to a period, the best window may well be the smallest.
        warnings.simplefilter("ignore", ks.SelectionWarning)
        res = model(data.assign(y=data.y - 10 - np.sin(2 * np.pi * data.x) + truth)).fit()
    assert np.mean((res.fittedvalues - truth) ** 2) < 0.05


@kinds("locpoly", "loess", "nadaraya_watson", "semipar", "local_glm")
def test_the_ends_of_the_search_are_reported(model):
    data = sample(noise=1e-6)
    with pytest.warns(ks.SelectionWarning, match="smallest"):
        model(data, span="aic").fit()
    flat = model(data.sort_values("x").assign(y=10 + np.resize([1.0, -1], 100))).fit()
    assert "largest" in flat.summary().as_text()


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_a_robust_fit_to_a_step_is_symmetric(degree):
    x = np.arange(100.0)
    res = ks.LocalPolynomial(x >= 50, x, degree=degree, span=0.2, robust_iter=3).fit()
    assert_usable(res, exact=True)
    assert_allclose(res.fittedvalues, 1 - res.fittedvalues[::-1], atol=1e-8)
    assert_allclose(res.fittedvalues[:30], 0, atol=1e-8)


@kinds(but=("robust", "local_glm", "gam"))
@pytest.mark.parametrize("span", [0.3, None])
def test_a_robust_fit_ignores_one_outlier_among_constants(model, span):
    data = sample().assign(y=5.0)
    data.loc[0, "y"] = 100
    res = model(data, span=span, robust_iter=3).fit()
    assert_usable(res, exact=True)
    assert_allclose(res.fittedvalues, 5, rtol=1e-6)


@pytest.mark.parametrize("span", [0.05, 0.1, 0.3, None])
def test_a_robust_fit_to_a_narrow_bump_has_no_spikes(span):
    x = np.linspace(0, 1, 200)
    y = np.exp(-(((x - 0.5) / 0.03) ** 2)) + 1e-4 * np.random.default_rng(5).normal(size=200)
    res = ks.LocalPolynomial(y, x, span=span, robust_iter=3).fit()
    assert_usable(res)
    assert res.fittedvalues.min() > -0.1
    assert res.fittedvalues.max() < 1.1
    assert np.abs(np.diff(res.fittedvalues)).max() < 2 * np.abs(np.diff(y)).max()
    assert (res.fittedvalues != y).all()


def test_a_band_on_the_default_grid_takes_an_exposure():
    x = np.linspace(0, 1, 60)
    res = ks.LocalGLM(np.arange(60) % 4, x, family="poisson", exposure=1 + x, span=0.8).fit()
    columns = ["mean", "lower", "upper"]
    np.testing.assert_allclose(res.conf_band(exposure=100)[columns], 100 * res.conf_band()[columns])
    with pytest.raises(ValueError, match="one number"):
        res.conf_band(exposure=1 + x)


def test_new_weights_may_be_small_integers():
    x = np.linspace(0, 1, 60)
    res = ks.LocalPolynomial(np.sin(40 * x), x, span=0.8).fit()
    small, plain = (
        res.get_prediction([0.2, 0.5], weights=np.array([1, 4], kind)) for kind in ("uint8", float)
    )
    np.testing.assert_array_equal(small.se_obs, plain.se_obs)
    noise = plain.se_obs**2 - res.get_prediction([0.2, 0.5]).se_obs ** 2
    assert noise[0] == 0 > noise[1]


def test_a_semiparametric_model_needs_a_response():
    with pytest.raises(TypeError, match="endog"):
        ks.Semiparametric(None, np.arange(30.0), np.arange(30.0) % 3)
