"""The terms of an additive fit one at a time: their table, intervals, tests and errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from tests.additive.data import curve, sample

DATA = sample()
FORMULA = "y ~ lo(x, span=0.4) + lo(u, by=g) + lo(null) + z"


@pytest.fixture(scope="module")
def res():
    return ks.gam(FORMULA, DATA).fit()


def test_terms_are_named_without_options_and_shown_under_the_coefficients(res):
    assert list(res.terms.index) == ["lo(x)", "lo(u)", "lo(null)"]
    assert res.terms.span["lo(x)"] == 0.4
    assert set(res.terms.span["lo(u)"]) == {"a", "b", "c"}
    assert res.terms.pvalue["lo(x)"] == res.test_term("lo(x)").pvalue < 1e-10
    text = res.summary().as_text()
    assert text.index("\nz ") < text.index("\nlo(x) ") < text.index("\nlo(u) by g ")


def test_terms_are_centred_and_add_up_to_the_fit(res):
    terms = np.array([res.predict(term=name) for name in res.terms.index])
    assert_allclose(terms.mean(axis=1), 0, atol=1e-10)
    rest = res.fittedvalues - terms.sum(axis=0)
    assert_allclose(rest, np.polyval(np.polyfit(DATA.z, rest, 1), DATA.z), atol=1e-8)


def test_a_term_needs_only_its_own_columns(res):
    own = DATA[["u", "g"]]
    assert_allclose(res.predict(own, term="lo(u)"), res.predict(term="lo(u)"))
    table, band = res.get_prediction(own, term="u").summary_frame(), res.conf_band(own, term="u")
    assert (band.lower < table.mean_ci_lower).all()
    assert (band.upper > table.mean_ci_upper).all()


def test_a_terms_slope_follows_the_truth(res):
    x = np.linspace(0.2, 0.8, 7)
    slope = res.predict({"x": x}, term="x", deriv=1)
    assert_allclose(slope, 2 * np.pi * np.cos(2 * np.pi * x), atol=2)


def test_forms_are_told_apart(res):
    assert res.test_form("linear", term="lo(x)").pvalue < 1e-10


@pytest.mark.slow
def test_the_true_form_has_middling_p_values():
    fits = (ks.gam(FORMULA, sample(seed=seed)).fit() for seed in range(11))
    true = [each.test_form("np.sin(2 * np.pi * x)", term="lo(x)").pvalue for each in fits]
    assert 0.2 < np.median(true) < 0.8


def test_the_plot_has_a_panel_for_each_term(res):
    assert [ax.get_ylabel() for ax in res.plot().axes] == list(res.terms.index)


@pytest.mark.slow
@pytest.mark.parametrize(("y", "family"), [("y", None), ("event", "binomial")])
def test_bands_cover_and_tests_keep_their_size(y, family):
    covered, pvalues = [], []
    for seed in range(80):
        data = sample(seed=seed)
        res = ks.gam(f"{y} ~ lo(x) + lo(u) + lo(null) + z", data, family=family, span=0.5).fit()
        band = res.conf_band(term="x")
        covered.append((curve(band.x) - curve(data.x).mean()).between(band.lower, band.upper).all())
        pvalues.append(res.test_term("lo(null)").pvalue)
    assert np.mean(covered) >= 0.9
    assert np.mean(np.less(pvalues, 0.05)) <= 0.1
    assert 0.35 < np.mean(np.less(pvalues, 0.5)) < 0.65


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ s(x, k=5) + z", None, r"lo\(x\)"),
        ("y ~ lo(x) + lo(np.exp(x))", None, "cannot be told apart"),
        ("y ~ lo(x) + lo(unit) | unit", None, "cannot be told apart|both"),
        ("y ~ lo(x) + I(unit // 2) | unit", None, "cannot be told apart"),
        ("y ~ lo(x) + lo(u) + I(x + u)", None, "I\\(x \\+ u\\)"),
        ("y ~ lo(x, u, period=1)", None, "one numeric predictor"),
        ("y ~ lo(x) | unit % 2", None, "After the bar"),
        ("event ~ lo(x) + I(event * w)", "binomial", "Separation"),
        ("I(1 * (x + u > 1)) ~ lo(x) + lo(u)", "binomial", "Separation"),
    ],
)
def test_errors_name_the_cause(formula, family, message):
    with pytest.raises(ValueError, match=message):
        ks.gam(formula, DATA, family=family).fit()


def test_no_convergence_is_an_error(monkeypatch):
    monkeypatch.setattr("kernstat.regression.losses.likelihood.MAX_STEPS", 1)
    with pytest.raises(ValueError, match="did not converge"):
        ks.gam("event ~ lo(x) + z", DATA, family="binomial").fit()


def test_semipar_with_a_family_is_the_additive_model():
    semi, gam = (
        f("event ~ lo(x) + z", DATA, family="binomial").fit() for f in (ks.semipar, ks.gam)
    )
    assert_allclose(semi.bse, gam.bse)
    assert_allclose(semi.fittedvalues, gam.fittedvalues)


def test_the_spans_given_back_reproduce_the_fit(tmp_path):
    res = ks.gam("y ~ lo(x) + lo(u) + z", DATA).fit()
    first, second = res.span.values()  # noqa: RUF059
    again = ks.gam("y ~ lo(x, span=first) + lo(u, span=second) + z", DATA).fit()
    assert_allclose(again.fittedvalues, res.fittedvalues)
    again.save(tmp_path / "fit")
    assert_allclose(ks.load(tmp_path / "fit").fittedvalues, res.fittedvalues)


def test_target_df_counts_a_terms_own_level():
    res = ks.gam("y ~ lo(x, target_df=7) + lo(null, target_df=4)", DATA).fit()
    assert_allclose(res.terms.df, [6, 3], atol=0.2)


def test_few_rows_are_not_separated_by_narrow_windows():
    data = sample(40, seed=3)
    res = ks.gam("event ~ lo(x) + lo(u) + lo(null) + z", data, family="binomial").fit()
    assert res.deviance > 10


def test_an_exact_line_is_an_effect():
    terms = ks.gam("y ~ lo(x) + lo(u)", DATA.assign(y=3 * DATA.x + 1)).fit().terms
    assert terms.pvalue.tolist() == [0, 1]


def test_predictors_that_relabel_each_other_are_refused():
    data = DATA.assign(a=DATA.unit % 5, b=DATA.unit % 5 * 2 % 5)
    with pytest.raises(ValueError, match=r"lo\(a\) and lo\(b\) cannot be told apart"):
        ks.gam("y ~ lo(a) + lo(b) + lo(x)", data, bandwidth=0.5, degree=0).fit()
