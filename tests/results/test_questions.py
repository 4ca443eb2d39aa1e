"""Comparisons, peaks, influence and restrictions, against statsmodels and refits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import kernstat as ks
from tests.kinds import at, kinds, sample

TEXTBOOK = {"cov_type": "nonrobust", "bias_correction": False}
WIDE = "lo(x, bandwidth=1e5, degree=1)"


@pytest.fixture(scope="module")
def data():
    rng, d = np.random.default_rng(1), sample(n=150)
    return d.assign(
        n=rng.poisson(np.exp(1 + d.x)), b=1.0 * (rng.random(150) < d.x), w=rng.uniform(1, 3, 150)
    )


@pytest.fixture(scope="module", params=[ks.semipar, ks.gam])
def lines(request, data):
    ours = request.param(f"y ~ {WIDE} + z + C(g)", data, weights="w").fit(**TEXTBOOK)
    return ours, smf.wls("y ~ x + z + C(g)", data, weights=data.w).fit()


def test_a_difference_is_the_contrast_of_least_squares(lines):
    ours, theirs = lines
    table = ours.get_prediction(at([0.9]), versus={"x": 0.2, "g": "b"}).summary_frame()
    truth = theirs.t_test("0.7 * x - C(g)[T.b]")
    assert_allclose(table["mean"], truth.effect, rtol=1e-6)
    assert_allclose(table[["mean_ci_lower", "mean_ci_upper"]], truth.conf_int(), rtol=1e-6)


@pytest.mark.parametrize("build", [ks.local_glm, ks.gam])
@pytest.mark.parametrize("compare", ["link", "difference", "ratio"])
def test_means_are_compared_by_the_delta_method(data, build, compare):
    formula, options = ("b ~ lo(x)" if build is ks.gam else "b ~ x"), {"bandwidth": 1e5}
    ours = build(formula, data, family="binomial", degree=1, **options).fit(**TEXTBOOK)
    glm = smf.glm("b ~ x", data, family=sm.families.Binomial()).fit()
    design = np.array([[1, 0.8], [1, 0.3]])
    p = glm.predict({"x": design[:, 1]}).to_numpy()
    value, slopes = {
        "link": (0.5 * glm.params["x"], np.ones(2)),
        "difference": (p[0] - p[1], p * (1 - p)),
        "ratio": (p[0] / p[1], (1 - p) * p[0] / p[1]),
    }[compare]
    gradient = slopes * [1, -1] @ design
    found = ours.get_prediction({"x": [0.8]}, versus={"x": 0.3}, compare=compare)
    assert_allclose(found.predicted_mean, value, rtol=1e-2)
    assert_allclose(found.se_mean, (gradient @ glm.cov_params() @ gradient) ** 0.5, rtol=1e-2)


@pytest.mark.parametrize(
    ("y", "family", "word"), [("b", "Binomial", "Odds"), ("n", "Poisson", "Rate")]
)
def test_a_term_gives_the_odds_or_rate_ratios_of_a_glm(data, y, family, word):
    res = ks.gam(f"{y} ~ {WIDE} + z", data, family=family).fit(**TEXTBOOK)
    glm = smf.glm(f"{y} ~ x + z", data, family=getattr(sm.families, family)()).fit()
    asked = {"term": "lo(x)", "versus": {"x": 0.3}, "compare": "ratio"}
    found = res.get_prediction({"x": [0.8]}, **asked)
    assert_allclose(found.conf_int()[0], np.exp(0.5 * glm.conf_int().loc["x"]), rtol=1e-2)
    band, (ax,) = res.conf_band(**asked), res.plot(**asked).axes
    assert_allclose(band["mean"], np.exp(glm.params["x"] * (band.x - 0.3)), rtol=1e-2)
    assert_allclose(band.upper, np.exp(res.conf_band(**asked | {"compare": "link"}).upper))
    assert_allclose(ax.lines[0].get_ydata(), band["mean"])
    assert (ax.get_yscale(), ax.get_ylabel()) == ("log", f"{word} ratio vs. x = 0.3")
    assert "1" in [each.get_text() for each in ax.get_yticklabels()]
    assert list(ax.lines[-1].get_ydata()) == [1, 1]


def test_ratios_without_a_meaning_are_refused(data):
    asked = {"term": "lo(x)", "versus": {"x": 0.3}, "compare": "ratio"}
    res = ks.gam("y ~ lo(x)", data).fit()
    for method in (res.plot, res.conf_band, lambda **kw: res.get_prediction(data, **kw)):
        with pytest.raises(ValueError, match="log or logit"):
            method(**asked)
    res = ks.gam("b ~ lo(x)", data, family="binomial").fit()
    for change, text in (("term", None), "needs term"), (("versus", None), "needs versus"):
        with pytest.raises(ValueError, match=text):
            res.conf_band(**asked | dict([change]))
    with pytest.raises(ValueError, match="Slopes"):
        res.plot(**asked, deriv=1)


def test_a_ratio_counts_exposures_and_keeps_missing_rows(data):
    res = ks.local_glm("n ~ x", data, family="poisson", exposure="w", span=0.8).fit()
    new = pd.DataFrame({"x": [0.5, np.nan], "w": 6.0}, index=["p", "q"])
    table = res.get_prediction(new, versus={"x": 0.5, "w": 2}, compare="ratio").summary_frame()
    assert_allclose(table["mean"], [3, np.nan])
    assert list(table.index) == ["p", "q"]


@kinds()
def test_every_model_answers(model):
    res = model(sample(n=200)).fit()
    means = {"compare": "difference"} if "family" in model.options else {}
    found = res.get_prediction(at([0.25]), versus={"x": 0.75}, **means)
    assert found.conf_int()[0, 0] < 2 < found.conf_int()[0, 1] + 0.1
    peak = res.extremum(predictor="x", at={"g": "a"} if "g" in model.template else None)
    assert list(peak.index) == ["location", "lower", "upper", "value"]
    assert 0.05 < peak.lower < 0.25 < peak.upper < 0.45 and not peak.attrs["at_end"]
    assert np.isfinite(res.get_influence().summary_frame()).all(axis=None)
    assert_allclose(res.t_test(np.eye(len(res.params))).pvalue, res.pvalues, rtol=1e-6)


def test_a_peak_at_an_end_is_flagged(data):
    with pytest.warns(ks.KernstatWarning, match="upper end of x"):
        peak = ks.locpoly("I(5 * x + z) ~ x", data).fit().extremum()
    assert peak.attrs["at_end"] and peak.upper == data.x.max()


def test_peaks_of_dates_cycles_and_falling_links(data):
    dated = data.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(100 * data.x, unit="D"))
    trough = ks.locpoly("y ~ t", dated).fit().extremum("min")
    assert trough.lower < pd.Timestamp("2020-03-16") < trough.upper
    cycle = ks.gam("y ~ lo(u, period=1) + z", data.assign(u=data.x + 6.75)).fit()
    peak = cycle.extremum(term="lo(u)")
    assert peak.lower < round(peak.location) < peak.upper < peak.lower + 0.4
    peak = ks.local_glm("y ~ x", data, family=sm.families.Gamma()).fit().extremum()
    assert 0.05 < peak.lower < 0.25 < peak.upper < 0.45


def test_influence_is_that_of_least_squares(data):
    ours = ks.semipar(f"y ~ {WIDE} + z", data).fit(**TEXTBOOK)
    theirs = smf.ols("y ~ x + z", data).fit()
    table = ours.get_influence().summary_frame()
    assert_allclose(table, theirs.get_influence().summary_frame()[table.columns], atol=1e-7)
    assert_allclose(ours.resid_pearson, theirs.resid_pearson, atol=1e-7)


def test_influence_is_that_of_a_glm(data):
    ours = ks.local_glm("n ~ x", data, family="poisson", bandwidth=1e5).fit(**TEXTBOOK)
    theirs = smf.glm("n ~ x", data, family=sm.families.Poisson()).fit()
    names = ["cooks_d", "standard_resid", "hat_diag"]
    tables = [res.get_influence().summary_frame()[names] for res in (ours, theirs)]
    assert_allclose(*tables, atol=1e-6)


def test_press_residuals_are_those_of_refits(data):
    press = ks.locpoly("y ~ x", data, bandwidth=0.2).fit().get_influence().resid_press
    for row in (0, 7, 99):
        without = ks.locpoly("y ~ x", data.drop(row), bandwidth=0.2).fit()
        assert_allclose(press[row], data.y[row] - without.predict(data.loc[[row]]).item())


def test_restrictions_are_statsmodels(lines):
    text = "z = 0.1, C(g)[T.b] = 2 * z"
    for name in ("t_test", "f_test"):
        ours, theirs = (getattr(res, name)(text) for res in lines)
        assert_allclose([ours.statistic, ours.pvalue], [theirs.statistic, theirs.pvalue], rtol=1e-6)
        assert str(ours)
    ours, theirs = (res.wald_test(text, use_f=False, scalar=True) for res in lines)
    assert_allclose([ours.statistic, ours.pvalue], [theirs.statistic, theirs.pvalue], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.t_test("zz = 0"), "column for each of: .*z"),
        (lambda res: res.get_prediction(at([0.5]), versus={"gg": "b"}), "Did you mean 'g'"),
        (lambda res: res.get_prediction(at([0.5]), versus={"x": 0}, weights=2), "weights"),
        (lambda res: res.get_prediction(versus={"x": 0}), "needs exog"),
        (lambda res: res.extremum("top"), "'max', 'min'"),
        (lambda res: res.extremum(at={"x": 0.5}), "must vary"),
    ],
)
def test_bad_questions(lines, call, message):
    with pytest.raises(ValueError, match=message):
        call(lines[0])
