"""One model has one answer and the same members, whichever function builds it."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import kernstat as ks
from tests.kinds import KINDS, at, kinds, numbers, sample

NEW = at([0.2, 0.5, 0.8])
TEXTBOOK = {"cov_type": "nonrobust", "bias_correction": False}


def data(n=200):
    rows, rng = sample(n=n), np.random.default_rng(1)
    rate = np.exp(1 + np.sin(2 * np.pi * rows.x))
    return rows.assign(k=rng.poisson(rate * rng.gamma(2, 0.5, n)), firm=np.arange(n) % 10)


@pytest.mark.parametrize(
    ("build", "formula", "terms", "options", "n"),
    [
        (ks.locpoly, "y ~ x", "y ~ lo(x)", {}, 200),
        (ks.locpoly, "y ~ x + z", "y ~ lo(x, z)", {"robust_iter": 1}, 200),
        (ks.locpoly, "y ~ x", "y ~ lo(x)", {"period": 1}, 200),
        (ks.local_glm, "k ~ x", "k ~ lo(x)", {"family": "negativebinomial"}, 200),
        (ks.semipar, "y ~ lo(x) + z + C(g)", None, {}, 200),
        (ks.semipar, "y ~ lo(x) + z + C(g)", None, {}, 11_000),
        (ks.semipar, "k ~ lo(x) + z", None, {"family": "poisson"}, 200),
    ],
)
def test_gam_is_the_other_presets(build, formula, terms, options, n):
    one, other = build(formula, data(n), **options), ks.gam(terms or formula, data(n), **options)
    assert type(one) is build.__self__
    one, other = one.fit(), other.fit()
    assert dir(type(one)) == dir(type(other))
    assert_array_equal(numbers(one, NEW), numbers(other, NEW))
    pd.testing.assert_frame_equal(one.terms, other.terms)
    assert [t.data for t in one.summary().tables[1:]] == [
        t.data for t in other.summary().tables[1:]
    ]
    assert_array_equal(*(res.plot().axes[0].lines[0].get_xydata() for res in (one, other)))


@kinds(but=["robust", "local_glm"])
def test_a_term_is_the_smooth_less_its_mean(model):
    rows = data().assign(w=np.linspace(1, 3, 200))
    res = model(rows, span=0.4, weights="w").fit(**TEXTBOOK)
    (term,) = res.terms.index
    # The fit is linear in y, so fits to the columns of the identity give l.
    smoother, order = res._fit.smoother, res._estimation.order
    held = rows.assign(z=0.5, g="a") if res.model.data.linear_names else rows
    l = order.restore(smoother.matrix(res.model.data.encode(held).at).T).T
    l -= l.mean(axis=0)
    found = res.get_prediction(rows, term=term)
    assert_allclose(found.predicted_mean, l @ rows.y, atol=1e-9)
    assert_allclose(found.se_mean, np.sqrt(res.scale * l**2 @ (1 / rows.w)), rtol=1e-7)
    assert_allclose(res.predict(term=term), l @ rows.y, atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "cov_type"),
    [*product(KINDS, ["local"]), *product(["locpoly", "surface", "gam"], ["cluster", "HAC"])],
)
def test_every_method_takes_a_term(kind, cov_type):
    res = KINDS[kind](data()).fit(cov_type, {"groups": "firm"} if cov_type == "cluster" else None)
    (term,) = res.terms.index
    assert res.predict(term=term).mean() == pytest.approx(0, abs=1e-9)
    band, table = res.conf_band(NEW, term=term), res.get_prediction(NEW, term=term).summary_frame()
    assert_allclose(band["mean"], res.predict(NEW, term=term))
    assert (band.lower < table.mean_ci_lower).all() and (table.mean_ci_upper < band.upper).all()
    slopes = (res.predict(NEW, deriv="x", which="linear", term=each) for each in (term, None))
    assert_allclose(*slopes)
    gaps = (res.conf_band(NEW, versus={"x": 0.4}, term=each) for each in (term, None))
    assert_allclose(*(each[["mean", "lower"]] for each in gaps), atol=0.02)
    assert res.plot(term=term).axes and res.plot_selection(term=term).axes
    assert res.test_form("constant", term=term).pvalue == res.test_term(term).pvalue < 0.01
    if len(res.model.data.names) == 1:
        assert res.extremum(term=term).location == pytest.approx(res.extremum().location, abs=1e-3)


def test_each_curve_keeps_its_search():
    res = ks.gam("y ~ lo(x, by=g) + lo(z)", data()).fit()
    assert list(res.selection["lo(x)"]) == ["a", "b"] and "span" in res.selection["lo(z)"]
    assert len(res.plot_selection().axes) == 3 and len(res.plot_selection(term="z").axes) == 2
    with pytest.raises(ValueError, match="one smooth term"):
        res.local_fit(NEW[:1])


@pytest.mark.parametrize(
    ("build", "formula", "options"),
    [
        (ks.gam, "k ~ lo(x) + z", {"family": "poisson"}),
        (ks.gam, "y ~ lo(x) | firm", {}),
        (ks.quantreg, "y ~ lo(x) + z", {}),
    ],
)
def test_one_smooth_on_knots_has_a_local_fit(build, formula, options):
    res, new = build(formula, data(), span=0.3, **options).fit(), NEW.assign(firm=0)
    levels = [res.local_fit(new[j : j + 1]).params[0] for j in range(3)]
    assert_allclose(np.diff(levels), np.diff(res.predict(new, term="x")), atol=0.03)
    assert res.asymptotics(new).bias[0] < 0 < res.asymptotics(new).bias[2]


def test_least_squares_is_the_gaussian_family():
    rows = data()
    res = ks.locpoly("y ~ x", rows, bandwidth=1e6).fit(**TEXTBOOK)
    glm = sm.GLM(rows.y, sm.add_constant(rows.x)).fit()
    for name in ("deviance", "null_deviance", "pearson_chi2", "resid_deviance"):
        assert_allclose(getattr(res, name), getattr(glm, name), rtol=1e-7)
    assert isinstance(res.family, sm.families.Gaussian)


def test_alpha_is_estimated_on_the_rows():
    res = ks.local_glm("k ~ x", data(2000), family="negativebinomial").fit()
    assert res.family.alpha == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("options", [{"exact": True}, {"robust_iter": 2}])
def test_knots_refuse_what_only_rows_can_do(options):
    with pytest.raises(ValueError, match="one smooth term"):
        ks.gam("y ~ lo(x) + lo(z)", data(), **options)


def test_several_quantiles_at_once():
    res = ks.quantreg("y ~ x", data()).fit([0.25, 0.75])
    one, same = res[0.75], pd.testing.assert_frame_equal
    same(res.conf_band(NEW).loc[0.75], one.conf_band(NEW))
    same(res.conf_int(0.1).loc[0.75], one.conf_int(0.1))
    same(res.terms.loc[0.75], one.terms)
    same(res.get_margeff().summary_frame().loc[0.75], one.get_margeff().summary_frame())
    found = res.get_prediction(NEW)
    same(found.summary_frame().loc[0.75], one.get_prediction(NEW).summary_frame())
    assert_array_equal(found.se_mean[0.75], one.get_prediction(NEW).se_mean)
    assert_array_equal(found.conf_int().loc[0.75], one.get_prediction(NEW).conf_int())
