"""Unit effects, a treatment below the cutoff, balance in other columns, and the plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import kernstat as ks
from tests.discontinuity.test_estimates import DATA, numbers
from tests.trials import drawn_bins

pytestmark = pytest.mark.filterwarnings("error")
UNITS = "cluster", {"groups": "unit"}
WIDTHS = {"bandwidth": 0.3, "bias_bandwidth": 0.6}


@pytest.fixture(autouse=True)
def _close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def panel(seed, units=50, rows=26):
    rng, unit = np.random.default_rng(seed), np.repeat(np.arange(units), rows)
    x, z, year = rng.uniform(-1, 1, len(unit)), *rng.integers(5, size=(2, len(unit)))
    y = x + 0.5 * (x >= 0) + rng.normal(size=units)[unit] + rng.normal(size=len(unit))
    return pd.DataFrame({"x": x, "y": y, "z": z, "unit": unit, "year": year})


@pytest.mark.parametrize(("formula", "shape"), [("+ C(unit)", (30, 26)), ("| unit", (400, 4))])
@pytest.mark.slow
def test_unit_effects_under_their_own_clusters_have_the_right_error(formula, shape):
    models = (ks.rd(f"y ~ x {formula}", panel(seed, *shape), **WIDTHS) for seed in range(120))
    effects, errors = np.transpose([numbers(model.fit(*UNITS))[:2] for model in models])
    assert errors.mean() / effects.std() == pytest.approx(1, abs=0.17)


@pytest.mark.parametrize("options", [{}, {"deriv": 1}, {"treatment": "t"}, {"freq_weights": "k"}])
@pytest.mark.parametrize("errors", [(), UNITS])
def test_absorbed_effects_are_their_dummies(options, errors):
    # Some units have rows only in the window of the bias.
    data = panel(1, 100, 8).eval("t = (x >= 0) + 0.1 * year * z").eval("k = 1 + z % 2")
    absorbed, dummies = (
        ks.rd(f"y ~ x + z {right}", data, **WIDTHS, **options).fit(*errors)
        for right in ("| unit + year", "+ C(unit) + C(year)")
    )
    assert_allclose(absorbed.params, dummies.params, rtol=1e-5)
    assert_allclose(absorbed.bse, dummies.bse, rtol=0.05)


def test_absorbed_effects_by_arrays_and_after_storage(tmp_path):
    data = panel(2).eval("size = unit % 7")
    res = ks.rd("y ~ x + size | unit", data).fit(*UNITS)
    arrays = ks.RegressionDiscontinuity(data.y, data.x, absorb=data.unit)
    assert_allclose(numbers(arrays.fit("cluster", {"groups": data.unit})), numbers(res), rtol=1e-6)
    for without in (False, True):
        res.save(tmp_path / "fit", remove_data=without)
        opened = ks.load(tmp_path / "fit")
        assert str(opened.summary()) == str(res.summary())
        assert_allclose(drawn_bins(opened.plot(alpha=0.2)), drawn_bins(res.plot(alpha=0.2)))


@pytest.mark.parametrize("deriv", [0, 1])
def test_a_treatment_below_takes_the_rows_at_the_cutoff(deriv, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(40, 101, 3000)})
    data["y"] = (data.x <= 70) * (10 + 2 * (data.x - 70)) + rng.normal(size=3000)
    options = {"cutoff": 70, "treated": "below", "bandwidth": (8, 12), "deriv": deriv, "degree": 1}
    res = ks.rd("y ~ x", data, **options).fit("HC0", bias_correction=False)
    near = data.assign(u=data.x - 70, t=1 * (data.x <= 70)).query("62 < x < 82")
    wls = smf.wls("y ~ u * t", near, weights=1 - near.u.abs() / np.where(near.t, 8, 12))
    wls, name = wls.fit(cov_type="HC0"), ["t", "u:t"][deriv]
    assert_allclose(numbers(res)[:2], [wls.params[name], wls.bse[name]])
    assert (res.bandwidth, res.nobs_used) == ((8, 12), (near.t.sum(), (1 - near.t).sum()))
    table = res.sensitivity([(8, 12)], [55])
    assert table.cutoff.tolist() == [70, 55] and table.n_below[0] == near.t.sum()
    x, lower, upper = drawn_bins(res.plot())
    assert 9.5 < lower[x == 70] < upper[x == 70] < 10.5
    res.save(tmp_path / "fit")
    assert str(ks.load(tmp_path / "fit").summary()) == str(res.summary())


def test_balance_in_columns_that_are_not_in_the_model(tmp_path):
    data = DATA.assign(age=DATA.z.mask(DATA.firm < 5), y=DATA.y.mask(DATA.firm > 35))
    data["g"] = np.array([*"abc"])[data.g]
    res = ks.rd("y ~ x", data, **WIDTHS).fit("cluster", {"groups": "firm"})
    table = res.test_balance(["age", "g"])
    level = data.g[0]
    for name, response in {"age": "age", f"g[{level}]": f"I(1 * (g == '{level}'))"}.items():
        own = ks.rd(f"{response} ~ x", data.dropna(subset="y"), **WIDTHS)
        wanted = numbers(own.fit("cluster", {"groups": "firm"}))
        assert_allclose(table.loc[name, ["effect", "se", "ci_lower", "ci_upper"]], wanted)
    res.save(tmp_path / "fit")
    opened = ks.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(opened.test_balance(data[["age", "g"]]), table)
    for given, message in [("age", "saved or pickled"), (0.1, "alpha=0.1"), ([], "empty")]:
        with pytest.raises((TypeError, ValueError), match=message):
            opened.test_balance(given)


def test_the_first_stage_is_drawn_with_its_jump(tmp_path):
    res = ks.rd("y ~ x + z", DATA, treatment="t").fit(bias_correction=False)
    res.save(tmp_path / "fit", remove_data=True)
    for each in (res, ks.load(tmp_path / "fit")):
        below, above = (line.get_ydata()[0] for line in each.plot_first_stage().axes[0].lines[:2])
        assert above - below == pytest.approx(res.first_stage["effect"])
    with pytest.raises(ValueError, match="no first stage"):
        ks.rd("y ~ x", DATA).fit().plot_first_stage()


@pytest.mark.parametrize("treated", ["above", "below"])
def test_the_drawn_density_is_the_scores(treated):
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-1, 0, 10_000), rng.uniform(0, 1, 30_000)]
    res = ks.RegressionDiscontinuity(rng.normal(size=len(x)), x, treated=treated).fit()
    at, lower, upper = drawn_bins(figure := res.plot_density())
    truth = np.where(at < 0, 0.25, 0.75)
    assert np.mean((lower < truth) & (truth < upper)) > 0.8 and (upper - lower).max() < 0.2
    ends = [line.get_ydata()[0] for line in figure.axes[0].lines[:2]]
    assert_allclose(ends, [0.25, 0.75], atol=0.05)
