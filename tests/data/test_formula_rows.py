"""Formulas mean what they say beside missing values, quoted names and untidy tables."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import kernstat as ks
from kernstat.data import capture, from_formula

pytestmark = pytest.mark.filterwarnings("ignore:The formula .* makes NaN")


@pytest.fixture
def data():
    rng, n = np.random.default_rng(0), 240
    data = pd.DataFrame({"x": rng.uniform(-1, 1, n), "z": rng.normal(size=n)})
    data = data.assign(y=np.cumsum(1 + rng.normal(size=n)), id=np.arange(n) % 6, t=np.arange(n))
    data = data.assign(k=pd.array(rng.integers(50, size=n), "Int64"), g=list("abc") * 80)
    for name, step in {"x": 7, "z": 11, "y": 13, "k": 17}.items():
        data.loc[3::step, name] = np.nan
    return data


TERMS = ["z.shift(1)", "z.diff()", "z.rank()", "I(z / z.max())", "z.groupby(id).shift(2)"]
TERMS += ["z.fillna(0)", "z.ffill()", "z.rolling(3).mean()", "center(z).diff()"]


@pytest.mark.parametrize("subset", [None, np.arange(240) % 10 > 0])
@pytest.mark.parametrize("term", TERMS)
def test_terms_are_those_of_statsmodels(data, term, subset):
    ours = from_formula(f"y.diff() ~ x + {term}", data, env=capture(), subset=subset)
    term = term.replace("center(z)", "z")
    theirs = smf.ols(f"y.diff() ~ x + {term}", data.drop(columns="k"), subset=subset)
    assert_array_equal(ours.index, theirs.data.row_labels)
    assert_allclose(ours.y, theirs.endog)
    assert_allclose(ours.points.x, theirs.exog[:, 1:], atol=1e-12)


@pytest.mark.parametrize("term", ["I(z > 0)", "I(z > z.median())", "z.astype(int)"])
def test_a_missing_value_is_not_read_as_false(data, term):
    ours = from_formula(f"t ~ {term}", data, env=capture())
    assert_array_equal(ours.index, data.z.dropna().index)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (ks.locpoly, "{} ~ x + {}", {"span": 0.8}),
        (ks.semipar, "{} ~ lo(x) + {}", {"span": 0.8}),
        (ks.gam, "{} ~ lo(x) + lo({}) | id", {"span": 0.8}),
        (ks.quantreg, "{} ~ lo(x) + {}", {"span": 0.8}),
    ],
)
def test_fits_and_saved_fits_equal_those_of_columns(data, model, formula, options, tmp_path):
    data = data.assign(growth=data.y.diff(), lag=data.k.shift(1), w=np.sign(data.t % 9))
    made = model(formula.format("growth", "lag"), data, weights="w", **options).fit()
    res = model(formula.format("y.diff()", "k.shift(1)"), data, weights="w", **options).fit()
    res.save(tmp_path / "fit")
    for each in (res, ks.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res))):
        assert_allclose(each.fittedvalues, made.fittedvalues)
        assert_array_equal(each.fittedvalues, res.fittedvalues)
        assert_allclose(each.predict(data), made.predict(data))


def test_a_function_of_a_stateful_transform_has_no_missing_rows(data):
    ours = from_formula("t ~ np.log(center(z))", data, env=capture())
    assert_allclose(ours.points.x[:, 0], np.log((z := data.z - data.z.mean())[z > 0]))


def test_unit_trends_before_the_bar_are_refused(data):
    with pytest.raises(ValueError, match="after a bar"):
        ks.gam("y ~ lo(x) + id[t]", data)


@pytest.mark.parametrize("right", ["x * C(g)", "x + x:z", "x + I(x >= 0):g"])
def test_a_jump_by_group_is_refused(data, right):
    with pytest.raises(ValueError, match="subset="):
        ks.rd(f"y ~ {right}", data, cutoff=0)


@pytest.mark.parametrize("name", ["lo(w)", "time (s) s(1)", "a, by=b", "a + . + b", 'a"|b'])
def test_quoted_names_are_not_syntax(data, name):
    res = ks.quantreg(f"y ~ Q({name!r})", data.rename(columns={"x": name}), span=0.5).fit()
    plain = ks.quantreg("y ~ x", data, span=0.5).fit()
    assert_allclose(res.predict({name: [-0.5, 0.5]}), plain.predict({"x": [-0.5, 0.5]}))


@pytest.mark.parametrize("twin", ["A", "a.", "\uff41", "a\u200b"])
@pytest.mark.parametrize("formula", ["y ~ lo(x, g)", "y ~ lo(x) + C(g)", "y ~ lo(x) | g"])
def test_levels_that_are_nearly_the_same_are_named(data, formula, twin):
    with pytest.warns(ks.KernstatWarning, match=f"{re.escape(repr(twin))}.*only in case"):
        ks.gam(formula, data.assign(g=data.g.replace("b", twin)))


@pytest.mark.filterwarnings("error")
def test_a_row_of_totals_is_named(data):
    data = data[["y", "t"]].copy()
    data.loc["Total"] = data.sum().round()
    with pytest.warns(ks.KernstatWarning, match="Total.*'y', 't'"):
        ks.locpoly("y ~ t", data)
    ks.locpoly("y ~ t", data, subset=data.index != "Total")
    ks.LocalPolynomial(np.arange(15.0), 2.0 ** np.arange(15))
    ks.LocalPolynomial([2.0, 1, 5, 3], np.arange(4), degree=0)


def test_a_total_is_named_where_one_row_holds_most_of_it():
    y = np.r_[np.arange(20.0), 900]
    with pytest.warns(ks.KernstatWarning, match="sum of the others in 'y'"):
        ks.LocalPolynomial(np.r_[y, y.sum()], np.arange(22))


@pytest.mark.parametrize("term", ["z.shift(1)", "I(z - z.mean())"])
def test_averages_over_the_rows_keep_the_values_of_their_terms(data, term):
    data["made"] = eval(term, {"z": data.z, "I": pd.Series})
    ours, made = (
        ks.gam(f"y ~ lo(x) + {each}", data, span=0.8).fit().predict({"x": [0]}, others="average")
        for each in (term, "made")
    )
    assert_allclose(ours, made)
