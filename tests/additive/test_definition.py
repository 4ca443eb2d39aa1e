"""Additive fits against their definition, and against the models that they reduce to."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import kernstat as ks
from tests.additive.data import sample

DATA = sample()
WIDE = {"bandwidth": 1e5, "degree": 1}


def local_linear(x, h):
    """The smoother matrix of the tricube local line, by weighted least squares."""
    rows = []
    for x0 in x:
        w, design = np.maximum(1 - np.abs((x - x0) / h) ** 3, 0) ** 3, np.vander(x - x0, 2, True)
        rows.append(np.linalg.solve(design.T * w @ design, design.T * w)[0])
    return np.array(rows)


def test_terms_are_the_fixed_point_of_backfitting():
    # Few distinct values are all knots, so nothing is interpolated.
    data = DATA.assign(x=(DATA.x * 40).round() / 40, u=(DATA.u * 40).round() / 40)
    res = ks.gam("y ~ lo(x) + lo(u)", data, bandwidth=0.3, degree=1).fit()
    terms = {name: res.predict(term=f"lo({name})").to_numpy() for name in "xu"}
    for name, other in ("xu", "ux"):
        smooth = local_linear(data[name].to_numpy(), 0.3) @ (data.y - terms[other])
        assert_allclose(terms[name], smooth - smooth.mean(), atol=1e-8)
    assert_allclose(res.fittedvalues, data.y.mean() + terms["x"] + terms["u"], atol=1e-8)


def test_knots_change_a_fit_by_far_less_than_its_error():
    ours, exact = (model("y ~ lo(x) + z", DATA, span=0.3).fit() for model in (ks.gam, ks.semipar))
    error = exact.get_prediction().se_mean
    assert np.abs((ours.fittedvalues - exact.fittedvalues) / error).max() < 0.15
    assert abs(ours.params["z"] - exact.params["z"]) < 0.05 * exact.bse["z"]


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC3"])
def test_wide_windows_give_least_squares(cov_type):
    model = ks.gam("y ~ lo(x) + lo(u) + z + C(g)", DATA, weights="w", **WIDE)
    res = model.fit(cov_type, bias_correction=False)
    ols = smf.wls("y ~ x + u + z + C(g)", DATA, weights=DATA.w).fit(cov_type=cov_type)
    assert_allclose(res.fittedvalues, ols.fittedvalues, atol=1e-3)
    assert_allclose(res.params, ols.params[res.params.index], atol=1e-3)
    assert res.df_resid == pytest.approx(ols.df_resid, abs=1e-2)
    if cov_type != "HC3":
        assert_allclose(res.bse, ols.bse[res.params.index], rtol=2e-3)


@pytest.mark.parametrize(
    ("y", "family"),
    [
        ("event", sm.families.Binomial()),
        ("count", sm.families.Poisson()),
        ("count", sm.families.NegativeBinomial(alpha=0.5)),
        ("size", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_wide_windows_give_the_glm(y, family):
    options = {"family": family, "offset": DATA.w / 10}
    res = ks.gam(f"{y} ~ lo(x) + lo(u) + z", DATA, **options, **WIDE)
    res = res.fit("nonrobust", bias_correction=False)
    glm = smf.glm(f"{y} ~ x + u + z", DATA, **options).fit()
    assert_allclose(res.fittedvalues, glm.fittedvalues, rtol=3e-3)
    assert res.bse["z"] == pytest.approx(glm.bse["z"], rel=3e-3)
    assert res.deviance == pytest.approx(glm.deviance, rel=1e-4)


def test_the_smoother_matrix_gives_the_fit_and_its_traces():
    res = ks.gam("y ~ lo(x, by=g) + lo(u) + z | unit", DATA, span=0.5).fit()
    matrix = res.smoother_matrix
    rest = np.eye(len(DATA)) - matrix
    assert_allclose(matrix @ DATA.y, res.fittedvalues, atol=1e-8)
    assert_allclose(res.smoother @ DATA.u.to_numpy(), matrix @ DATA.u, atol=1e-8)
    assert res.df_resid == pytest.approx((rest**2).sum(), rel=1e-3)


def test_absorbed_effects_are_dummies_that_the_smooths_do_not_follow():
    res = ks.gam("y ~ lo(x) + z | unit + g", DATA, **WIDE).fit("nonrobust", bias_correction=False)
    ols = smf.ols("y ~ x + z + C(unit) + C(g)", DATA).fit()
    assert_allclose(res.predict(DATA[:20]), ols.fittedvalues[:20], atol=1e-3)
    assert res.bse["z"] == pytest.approx(ols.bse["z"], rel=1e-3)


@pytest.mark.parametrize("absorbed, rtol", [("g", 5e-3), ("g + w", 0.15)])
def test_intervals_beside_absorbed_effects_follow_a_changing_spread(absorbed, rtol):
    data = DATA.assign(y=DATA.y * np.exp(-4 * DATA.x))
    res = ks.gam(f"y ~ lo(x) | {absorbed}", data, **WIDE).fit("HC0", bias_correction=False)
    ols = smf.ols(f"y ~ x + {absorbed.replace('w', 'C(w)')}", data).fit(cov_type="HC0")
    for at in (None, data[:20]):
        assert_allclose(res.get_prediction(at).se_mean, ols.get_prediction(at).se_mean, rtol=rtol)


def test_many_levels_are_solved_like_few(monkeypatch):
    model = ks.gam("y ~ lo(x, span=0.5) + z | unit + w + g", DATA)
    few = model.fit()
    monkeypatch.setattr("kernstat.sizes.DENSE_LEVELS", 0)
    many = model.fit()
    assert_allclose(many.fittedvalues, few.fittedvalues, atol=1e-7)
    assert many.df_resid == pytest.approx(few.df_resid)


def test_curves_by_level_are_separate_fits():
    res = ks.gam("y ~ lo(x, by=g)", DATA, span=0.6).fit()
    for _, rows in DATA.groupby("g"):
        alone = ks.locpoly("y ~ x", rows, span=0.6).fit()
        # Centring moves each curve by the mean of its residuals.
        assert_allclose(res.predict(rows), alone.fittedvalues + alone.resid.mean(), atol=0.02)


def test_a_varying_coefficient_that_is_linear_is_found_exactly():
    data = DATA.assign(y=DATA.z * (1 + 2 * DATA.x) + 5)
    res = ks.gam("y ~ lo(x, by=z)", data, span=0.5).fit()
    assert_allclose(res.fittedvalues, data.y, atol=0.01)


def test_a_period_joins_the_ends_wherever_they_are():
    hours = DATA.assign(hour=24 * DATA.x)
    res = ks.locpoly("y ~ hour", hours, period=24, span=0.3).fit()
    moved = ks.locpoly("y ~ hour", hours.assign(hour=hours.hour + 7), period=24, span=0.3).fit()
    assert_allclose(moved.fittedvalues, res.fittedvalues, atol=0.02)
    assert np.ptp(res.predict({"hour": [0, 24, 24 - 1e-7, -48]})) < 1e-6


def test_a_duration_is_the_period_of_dates():
    data = DATA.assign(t=pd.Timestamp("2020") + pd.to_timedelta(1000 * DATA.u, "D"))
    data["days"] = 1000 * DATA.u
    dated = ks.gam("y ~ lo(t, period='7D')", data, span=0.5).fit("local")
    plain = ks.gam("y ~ lo(days, period=7)", data, span=0.5).fit("local")
    assert_allclose(dated.fittedvalues, plain.fittedvalues, atol=0.01)


def test_frequencies_are_repeated_rows():
    formula = "event ~ lo(x) + lo(u) + z"
    weighted = ks.gam(formula, DATA, family="binomial", freq_weights="w", span=0.6).fit()
    repeated = ks.gam(formula, DATA.loc[DATA.index.repeat(DATA.w)], family="binomial", span=0.6)
    assert_allclose(weighted.bse, repeated.fit().bse)
    assert_allclose(weighted.predict(DATA), repeated.fit().predict(DATA))


def test_arrays_and_shuffled_rows_give_the_formula_fit():
    res = ks.gam("y ~ lo(x) + lo(u) + z | unit", DATA).fit()
    rows = DATA.sample(frac=1, random_state=0)
    other = ks.AdditiveModel(rows.y, rows[["x", "u"]], rows[["z"]], absorb=rows.unit).fit()
    assert_allclose(other.fittedvalues.sort_index(), res.fittedvalues, atol=1e-6)
    assert_allclose(other.terms.df, res.terms.df, rtol=1e-6)


@pytest.mark.usefixtures("each_engine")
def test_products_of_sparse_rows_are_those_of_dense_ones():
    from kernstat.common.columns import scaled
    from kernstat.smoothers.knots import design

    x = design.indicators(np.c_[DATA.unit, DATA.w], [DATA.unit.max() + 1, 4])
    x, matrix = scaled(x, DATA.z), np.random.default_rng(0).random((x.shape[1],) * 2)
    dense = x.toarray()
    assert_allclose(design.gram(x, DATA.u.to_numpy()), dense.T * [*DATA.u] @ dense)
    assert_allclose(design.quadratic(x, matrix), np.diag(dense @ matrix @ dense.T))


def test_the_negative_binomial_dispersion_is_the_likelihoods():
    res = ks.gam("count ~ lo(x) + z", DATA, family="negativebinomial", **WIDE).fit()
    mle = smf.negativebinomial("count ~ x + z", DATA).fit(disp=False)
    assert res.family.alpha == pytest.approx(mle.params["alpha"], rel=0.03)


def test_anova_of_wide_logits_is_the_glms_analysis_of_deviance():
    formulas = ("event ~ lo(x)", "event ~ lo(x) + lo(u) + z")
    table = ks.anova(*(ks.gam(each, DATA, family="binomial", **WIDE).fit() for each in formulas))
    family = sm.families.Binomial()
    small, large = (smf.glm(f"event ~ {x}", DATA, family=family).fit() for x in ("x", "x + u + z"))
    f = (small.deviance - large.deviance) / 2 / (large.pearson_chi2 / large.df_resid)
    assert table.F[1] == pytest.approx(f, rel=5e-3)
    assert ks.anova(small, large).F[1] == pytest.approx(f)
    with pytest.raises(ValueError, match="one family"):
        ks.anova(small, ks.gam("event ~ lo(x)", DATA).fit())


@pytest.mark.parametrize("terms", ["x + z", "lo(x, bandwidth=1e5) + z"])
@pytest.mark.parametrize(("y", "family"), [("count", "poisson"), ("event", "binomial")])
def test_units_without_events_change_nothing(terms, y, family):
    data = DATA.assign(**{y: DATA[y] * (DATA.unit % 4 > 0)})
    kept = data[data.groupby("unit")[y].transform("std") > 0]
    ours, theirs = (
        ks.gam(f"{y} ~ {terms} | unit + g", rows, family=family).fit("cluster", {"groups": "unit"})
        for rows in (data, kept)
    )
    tolerance = 1e-2 if "lo" in terms else 1e-6
    assert_allclose(ours.params, theirs.params, rtol=tolerance)
    assert_allclose(ours.bse, theirs.bse, rtol=tolerance)
    assert ours.fittedvalues[data.unit % 4 == 0].max() < 1e-8
