"""Monotone curves in every model, and the inverse of a curve."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import kernstat as ks
from kernstat.exceptions import KernstatWarning

UP = {"monotone": "increasing"}
LO = "lo(x, monotone='increasing')"


def shelf(x):
    return np.minimum(x, 0.25) * 2 + np.maximum(x - 0.7, 0) * 2


def rows(n=300, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.uniform(size=n), rng.uniform(size=n), rng.choice(["a", "b"], n)
    # The dip makes every free fit fall somewhere.
    eta = shelf(x) - 0.4 * np.exp(-(((x - 0.55) / 0.1) ** 2))
    noise = rng.normal(size=n)
    columns = {"y": eta + 0.1 * noise, "count": rng.poisson(np.exp(2 + eta))}
    columns |= {"event": rng.uniform(size=n) < special.expit(4 * eta - 2)}
    columns |= {"size": rng.gamma(50, np.exp(eta) / 50), "sum": columns["y"] + np.sin(5 * z)}
    return pd.DataFrame({"x": x, "z": z, "g": g, "id": rng.integers(25, size=n), **columns})


DATA = rows()
ROUTES = {
    "locpoly": (ks.locpoly, "y ~ x", {}),
    "loess": (ks.loess, "y ~ x", {"span": 0.3}),
    "robust": (ks.loess, "y ~ x", {"robust_iter": 3}),
    "kernel": (ks.nadaraya_watson, "y ~ x", {}),
    "factor": (ks.locpoly, "y ~ x + g", {}),
    "poisson": (ks.local_glm, "count ~ x", {"family": "poisson"}),
    "logit": (ks.local_glm, "event ~ x", {"family": "binomial"}),
    "inverse link": (ks.local_glm, "size ~ x", {"family": sm.families.Gamma()}),
    "semipar": (ks.semipar, "y ~ lo(x) + z", {}),
    "by": (ks.gam, "y ~ lo(x, by=g)", {}),
    "absorbed": (ks.gam, "y ~ lo(x) | g", {}),
    "random": (ks.gam, "count ~ lo(x) + (1 | id)", {"family": "poisson"}),
    "quantile": (ks.quantreg, "y ~ x", {}),
    "quantile in a span": (ks.quantreg, "y ~ x", {"span": 0.4}),
}


def line(low=0.02, high=0.98, count=501, g="b"):
    return pd.DataFrame({"x": np.linspace(low, high, count), "z": 0.5, "g": g, "id": 3})


def never_falls(values):
    return np.diff(np.asarray(values), axis=0).min() >= -1e-10


@pytest.fixture(scope="module", params=ROUTES)
def pair(request):
    build, formula, options = ROUTES[request.param]
    return build(formula, DATA, **options, **UP).fit(), build(formula, DATA, **options).fit()


def test_the_curve_never_falls_between_the_rows_or_beyond_them(pair):
    res, free = pair
    assert not never_falls(free.predict(line()))
    for level in "ab":
        assert never_falls(res.predict(line(-0.2, 1.2, 3001, level)))


def test_the_slope_is_that_of_the_curve_and_has_its_sign(pair):
    res, at = pair[0], line(count=2001)
    slope = res.get_prediction(at, deriv=1)
    numeric = np.gradient(res.predict(at), at.x)
    assert_allclose(slope.predicted_mean[1:-1], numeric[1:-1], atol=0.01 * numeric.max())
    assert slope.predicted_mean.min() >= 0
    assert slope.conf_int().min() >= 0
    assert np.abs(np.diff(numeric)).max() < 0.1 * numeric.max()


def test_every_member_shows_the_same_curve(pair, tmp_path):
    res = pair[0]
    fitted = res.fittedvalues
    assert_allclose(res.predict(DATA), fitted)
    assert_allclose(res.get_prediction().predicted_mean, fitted)
    assert_allclose(res.conf_band(line())["mean"], res.predict(line()))
    assert_allclose(res.resid, res.model.endog - fitted, atol=1e-12)
    term = res.terms.index[0]
    assert abs(res.predict(term=term).mean()) < 1e-9
    gap = res.predict(line(), which="linear") - res.predict(line(), term=term)
    assert np.ptp(gap) < 1e-9
    change = res.get_prediction(line(), versus={"x": 0.5}).summary_frame()
    linear = res.predict(line(), which="linear")
    assert_allclose(change["mean"], linear - linear[250], atol=1e-9)
    assert never_falls(change["corrected"] * np.sign(linear[500] - linear[0]))
    res.save(tmp_path / "fit")
    for copy in (ks.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res))):
        assert_allclose(copy.fittedvalues, fitted)


def test_the_band_rises_and_is_no_wider_than_the_free_one(pair):
    band, free = (each.conf_band(line(), which="linear") for each in pair)
    assert (band.upper - band.lower <= free.upper - free.lower + 1e-9).all()
    assert (band.upper > band.lower).all()
    assert never_falls(pair[0].conf_band(line())[["lower", "corrected", "upper"]])


def test_the_band_of_a_ratio_to_one_place_rises():
    res = ks.local_glm("count ~ x", DATA, family="poisson", **UP).fit()
    band = res.conf_band(versus={"x": 0.5}, compare="ratio")
    assert never_falls(band[["mean", "corrected", "lower", "upper"]])


def test_the_summary_says_where_the_data_contradict_the_constraint(pair):
    notes = " ".join(pair[0].summary().notes)
    assert "constrained to be increasing" in notes
    assert "contradict" in notes or pair[0].model.endog_names == "event"


def test_a_true_constraint_is_not_contradicted_and_a_reversed_one_is():
    x = np.random.default_rng(1).uniform(size=200)
    y = shelf(x) + np.random.default_rng(2).normal(0, 0.2, 200)
    up, down = (ks.LocalPolynomial(y, x, monotone=w).fit() for w in ("increasing", "decreasing"))
    assert "contradict" not in str(up.summary())
    assert "the free curve rises" in " ".join(down.summary().notes)
    assert_allclose(down.fittedvalues, y.mean(), atol=0.02)
    assert down.rsquared < 0.01


def test_a_sparse_tail_is_no_contradiction():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(0, 2, 300)
        res = ks.LocalPolynomial(x / (1 + x) + rng.normal(0, 0.1, 300), x, **UP).fit()
        assert "contradict" not in " ".join(res.summary().notes)


def test_the_statistics_are_those_of_the_curve_shown():
    res = ks.locpoly("y ~ x", DATA, **UP).fit()
    assert_allclose(res.ssr, np.sum(res.resid**2))
    counts = ks.gam("count ~ lo(x) + z", DATA, family="poisson", **UP).fit()
    assert_allclose(counts.deviance, counts.family.deviance(DATA["count"], counts.fittedvalues))
    median = ks.quantreg("y ~ x", DATA, **UP).fit()
    assert_allclose(median.check_loss, np.abs(median.resid).sum() / 2)


def test_the_plot_draws_the_curve():
    res = ks.locpoly("y ~ x", DATA, **UP).fit()
    x, y = res.plot().axes[0].lines[0].get_data()
    assert_allclose(y, res.predict({"x": x}))


def test_a_fit_that_already_rises_is_kept():
    data = DATA.assign(y=DATA.y + 10 * DATA.x)
    res, free = (ks.locpoly("y ~ x", data, bandwidth=0.3, **k).fit() for k in (UP, {}))
    assert_allclose(res.fittedvalues, free.fittedvalues, atol=1e-3)
    exact = ks.LocalPolynomial(3 * DATA.x + 1, DATA.x, **UP).fit()
    assert_allclose(exact.predict([-1, 0.3, 2]), [-2, 1.9, 7])


def test_decreasing_mirrors_increasing_in_any_units():
    up = ks.LocalPolynomial(DATA.y, DATA.x, **UP).fit()
    down = ks.LocalPolynomial(-1e-9 * DATA.y, 1e9 * DATA.x, monotone="decreasing").fit()
    assert_allclose(-1e9 * down.fittedvalues, up.fittedvalues, atol=1e-6)
    assert_allclose(-1e9 * down.conf_band().lower, up.conf_band().upper, atol=1e-5)


def test_one_term_of_a_sum_is_constrained_by_formula_or_by_name():
    res = ks.gam(f"sum ~ {LO} + lo(z)", DATA).fit()
    free = ks.gam("sum ~ lo(x) + lo(z)", DATA).fit()
    arrays = ks.AdditiveModel(DATA["sum"], DATA[["x", "z"]], monotone={"x": "increasing"}).fit()
    assert_allclose(arrays.fittedvalues, res.fittedvalues)
    assert never_falls(res.predict(line(-1, 2)))
    assert never_falls(res.conf_band(term="x")[["mean", "lower", "upper"]])
    assert_allclose(res.predict(term="z"), free.predict(term="z"))
    assert np.ptp(res.fittedvalues - res.predict(term="x") - res.predict(term="z")) < 1e-9


def test_a_hazard_rises_and_survival_falls():
    data = DATA.assign(time=np.random.default_rng(0).exponential(np.exp(-2 * DATA.y)))
    res = ks.phreg(f"time ~ {LO} + z", data).fit()
    assert never_falls(res.predict(line(-1, 2)))
    assert never_falls(-res.survival(line(), 0.3).survival)
    eta = res.predict(which="linear")
    partial = sm.PHReg(data.time, eta.to_numpy()[:, None]).loglike(np.ones(1))
    assert_allclose(res.llf, partial, rtol=1e-6)


def test_quantiles_rise_and_do_not_cross():
    curves = ks.quantreg("y ~ x", rows(120), **UP).fit([0.4, 0.45, 0.5, 0.9])
    table = curves.predict(line(-1, 2))
    assert never_falls(table)
    assert never_falls(table.T)
    assert_allclose(pickle.loads(pickle.dumps(curves[0.45])).predict(line(-1, 2)), table[0.45])


@pytest.mark.parametrize(
    ("build", "formula", "options", "message"),
    [
        (ks.locpoly, "y ~ x", {"monotone": "increase"}, "increasing"),
        (ks.locpoly, "y ~ x", {"monotone": True}, "increasing"),
        (ks.locpoly, "y ~ x + z", UP, "one numeric predictor"),
        (ks.gam, "y ~ lo(x, period=1)", UP, "period"),
        (ks.gam, "y ~ lo(x, by=z)", UP, "numeric by"),
    ],
)
def test_what_cannot_be_monotone_is_refused(build, formula, options, message):
    with pytest.raises(ValueError, match=message):
        build(formula, DATA, **options)


def test_what_needs_the_rows_or_a_free_fit_is_refused(tmp_path):
    res = ks.locpoly("y ~ x", DATA, **UP).fit()
    with pytest.raises(ValueError, match="kept whole"):
        res.save(tmp_path / "fit", remove_data=True)
    with pytest.raises(ValueError, match="free fits"):
        ks.anova(res, ks.locpoly("y ~ x", DATA).fit())


def test_a_dask_frame_is_fitted_if_it_is_small_and_else_refused():
    split = pytest.importorskip("dask.dataframe").from_pandas
    found, wanted = (ks.gam(f"y ~ {LO}", each).fit() for each in (split(DATA, 2), DATA))
    assert_allclose(found.predict(line()), wanted.predict(line()))
    with pytest.raises(NotImplementedError, match="monotone"):
        ks.gam(f"y ~ {LO}", split(DATA.sample(30_000, replace=True, random_state=0), 2)).fit()


def test_the_estimator_of_scikit_learn_takes_it():
    model = pytest.importorskip("kernstat.sklearn").LocalRegressor(**UP).fit(DATA[["x"]], DATA.y)
    assert never_falls(model.predict(line()[["x"]]))


# The inverse


def test_the_inverse_finds_where_the_curve_and_its_limits_reach_a_height(pair):
    res, at = pair[0], {"g": "b"} if "g" in pair[0].model.formula else {}
    at |= {k: v for k, v in {"z": 0.5, "id": 3}.items() if f" {k}" in res.model.formula}
    height = res.predict(line(0.85, 0.85, 1))[0]
    found = res.inverse(height, at=at or None)
    assert_allclose(found.location, 0.85, atol=1e-7)
    assert found.lower < 0.85 < found.upper
    limit = res.get_prediction(line(found.lower, found.lower, 1)).conf_int()[0, 1]
    assert_allclose(limit, height, rtol=1e-3)


@pytest.mark.parametrize("slope", [2, -2])
@pytest.mark.parametrize("obs", [False, True])
def test_the_inverse_of_a_line_has_fiellers_interval(slope, obs):
    data = DATA.assign(y=slope * DATA.x + np.random.default_rng(0).normal(0, 0.2, len(DATA)))
    res = ks.locpoly("y ~ x", data, bandwidth=1e6).fit("nonrobust", bias_correction=False)
    found = res.inverse(slope * 0.4, obs=obs)
    ols = sm.OLS(data.y, sm.add_constant(data.x)).fit()
    limits = ols.get_prediction(np.c_[np.ones(2), found[["lower", "upper"]]]).conf_int(obs)
    assert_allclose(np.diag(limits[::-1] if slope > 0 else limits), slope * 0.4, rtol=1e-5)


def test_heights_out_of_reach_are_nan_with_open_limits():
    res = ks.locpoly("y ~ x", DATA, **UP).fit()
    with pytest.warns(KernstatWarning, match="2 of 4 locations"):
        found = res.inverse(pd.Series([-5, 0.8, 5, np.nan], list("abcd")))
    assert found.location.isna().tolist() == [True, False, True, True]
    assert (found.lower["a"], found.upper["c"]) == (-np.inf, np.inf)
    assert found.loc["d"].isna().all()


def test_the_inverse_gives_dates():
    data = DATA.assign(t=pd.Timestamp("2020") + pd.to_timedelta(DATA.x * 1000, "D"))
    res = ks.locpoly("y ~ t", data, **UP).fit("local")
    found = res.inverse([0.8])
    assert_allclose(res.predict({"t": found.location}), 0.8, atol=1e-6)
    assert (found.lower < found.upper).all()


def test_a_curve_that_turns_or_is_flat_has_no_inverse():
    with pytest.raises(ValueError, match="monotone='increasing'"):
        ks.locpoly("y ~ x", DATA).fit().inverse(0.3)
    with pytest.raises(ValueError, match="flat"):
        ks.locpoly("y ~ x", DATA.assign(y=-DATA.x), **UP).fit().inverse(-0.5)


@pytest.mark.slow
def test_the_band_and_the_inverse_cover():
    hits = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        x = rng.uniform(size=200)
        res = ks.LocalPolynomial(special.ndtr(8 * x - 4) + rng.normal(0, 0.2, 200), x, **UP).fit()
        band, found = res.conf_band(), res.inverse(0.5)
        truth = special.ndtr(8 * band.iloc[:, 0] - 4)
        hits.append([truth.between(band.lower, band.upper).all(), found.lower < 0.5 < found.upper])
    assert (np.mean(hits, axis=0) > 0.9).all()


def test_a_dip_far_from_the_height_leaves_it_an_inverse():
    x = np.linspace(-1, 5, 60)
    res = ks.LocalPolynomial(x**2, x, span=0.5, degree=2).fit()
    assert res.inverse(9)["location"] == pytest.approx(3)
    with pytest.raises(ValueError, match="rises and falls"):
        res.inverse(0.5)
