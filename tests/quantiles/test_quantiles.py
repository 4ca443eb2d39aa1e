"""Quantile curves against quantreg's stored output, the check loss itself, and known truths."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import kernstat as ks

REFERENCE = Path(__file__).parents[1] / "reference"
LEVELS = [0.1, 0.5, 0.9]


def truth(x, q):
    return np.sin(5 * x) + (0.3 + x) * stats.gamma(2).ppf(q)


def sample(n=1000, seed=0):
    rng = np.random.default_rng(seed)
    x, u = rng.random((2, n))
    others = {"z": rng.normal(size=n), "g": rng.choice([*"ab"], n), "w": rng.integers(1, 4, n)}
    return pd.DataFrame({"x": x, "u": u, "y": truth(x, u), **others})


DATA = sample()


@pytest.fixture(scope="module")
def res():
    return ks.quantreg("y ~ x", DATA).fit(LEVELS)


def test_a_given_bandwidth_gives_lprq():
    data, fits = (pd.read_csv(REFERENCE / f"quantreg-{name}.csv") for name in ("data", "fits"))
    for (h, q), rows in fits.groupby(["h", "q"]):
        res = ks.quantreg("y ~ x", data, kernel="gaussian", degree=1, bandwidth=h).fit(q)
        assert_allclose(res.predict(rows), rows.value, atol=1e-7)
        assert_allclose(res.predict(rows, deriv=1), rows.slope, atol=1e-6)
    assert_allclose(res.conf_band(rows)["mean"], rows.value, atol=1e-7)


def test_a_wide_window_gives_linear_quantile_regression():
    linear = smf.quantreg("y ~ x + z", DATA).fit(0.75, p_tol=1e-10)
    wide = {"bandwidth": 1e5, "degree": 1}
    joint = ks.quantreg("y ~ x + z", DATA, **wide).fit(0.75)
    assert_allclose(joint.predict(DATA[:9]), linear.fittedvalues[:9], atol=1e-4)
    additive = ks.quantreg("y ~ lo(x) + z", DATA, **wide).fit(0.75)
    assert abs(additive.params["z"] - linear.params["z"]) < 0.6 * linear.bse["z"]


def test_held_out_shares_are_q_in_each_fifth(res):
    new = sample(20_000, seed=1)
    shares = res.predict(new).gt(new.y, axis=0).groupby(new.x // 0.2).mean()
    error = np.sqrt(np.multiply(LEVELS, LEVELS[::-1]) / 200)
    assert (abs(shares - LEVELS) < 2.5 * error).all(axis=None)


def test_centiles_are_the_true_ones_and_q_on_the_curves(res):
    new = sample(seed=2)
    assert (res.centile(new) - new.u).abs().mean() < 0.03
    assert (ks.quantreg("y ~ x", DATA).fit().centile(new) - new.u).abs().mean() < 0.035
    for q in LEVELS:
        assert_allclose(res.centile(new.assign(y=res[q].predict(new))), q, atol=1e-3)
    assert_allclose(res.centile(), res.centile(DATA))
    far = res.centile({"x": [0.5, 0.5, np.nan, 0.5], "y": [-50, 50, 1, np.nan]})
    assert_allclose(far, [0, 1, np.nan, np.nan], atol=1e-9)


def test_curves_never_cross_even_far_from_the_data():
    res = ks.quantreg("y ~ x", DATA[:150]).fit([0.5, 0.45, 0.55, 0.1])
    new = {"x": np.linspace(-2, 3, 300)}
    table = res.predict(new)
    assert list(table) == [0.1, 0.45, 0.5, 0.55]
    assert (np.diff(table, axis=1) >= 0).all()
    assert_allclose(pickle.loads(pickle.dumps(res[0.5])).predict(new), table[0.5])


@pytest.mark.slow
@pytest.mark.parametrize("q", LEVELS)
def test_bands_cover(q):
    bands = (ks.quantreg("y ~ x", sample(seed=seed)).fit(q).conf_band() for seed in range(40))
    assert np.mean([truth(b.x, q).between(b.lower, b.upper).all() for b in bands]) >= 0.87


@pytest.mark.slow
def test_standard_errors_match_the_spread_of_a_coefficient():
    model = "y ~ lo(x, target_df=6) + z"
    fits = [ks.quantreg("y ~ lo(x) + z", sample(600, s)).fit(0.75) for s in range(60)]
    assert 0.78 < np.std([each.tvalues["z"] for each in fits]) < 1.2
    assert ks.quantreg(model, DATA).fit(0.75).terms.df["lo(x)"] == pytest.approx(5, abs=0.4)


def test_the_fit_follows_the_response_through_a_shift_and_a_sign():
    res, other = (
        ks.quantreg("y ~ x + g", DATA.assign(y=y)).fit(q)
        for y, q in [(DATA.y, 0.8), (1e6 - 50 * DATA.y, 0.2)]
    )
    assert_allclose((1e6 - other.fittedvalues) / 50, res.fittedvalues, atol=1e-3)
    assert_allclose(other.bse / 50, res.bse, rtol=1e-2)


@pytest.mark.slow
def test_groups_are_compared_at_the_quantile():
    fits = (ks.quantreg("y ~ x + g", sample(400, seed)).fit(0.8) for seed in range(30))
    pvalues = np.array([each.test_term("g").pvalue for each in fits])
    assert (pvalues < 0.05).mean() <= 0.14
    assert 0.3 < pvalues.mean() < 0.7
    wider = DATA.assign(y=DATA.y + 3 * (DATA.u > 0.6) * (DATA.g == "b"))
    low, high = ks.quantreg("y ~ x + g", wider).fit([0.2, 0.8])
    assert high.test_term("g").pvalue < 1e-6 < 0.01 < low.test_term("g").pvalue


def test_wild_outliers_change_little(res):
    dirty = DATA.assign(y=DATA.y.mask(DATA.u > 0.98, 1e9))
    assert (
        ks.quantreg("y ~ x", dirty).fit().fittedvalues - res[0.5].fittedvalues
    ).abs().max() < 0.2


def test_counts_with_many_zeros_have_quantiles_in_range():
    counts = DATA.assign(y=stats.poisson.ppf(DATA.u, 8 * DATA.x**2))
    res = ks.quantreg("y ~ x", counts).fit(LEVELS)
    assert res[0.1].conf_band().lower.min() == res.fittedvalues.min(axis=None) == 0
    assert not res[0.5].predict({"x": [0.05, 0.15]}).any()
    for q in LEVELS:
        assert (res[q].fittedvalues - stats.poisson.ppf(q, 8 * DATA.x**2)).abs().mean() < 0.4


def test_weights_and_clusters_allow_for_repeated_rows(res):
    copies = DATA.loc[DATA.index.repeat(3)].reset_index()
    options = {"span": res[0.5].span}
    clustered = ks.quantreg("y ~ x", copies, **options).fit(0.5, "cluster", {"groups": "index"})
    weighted = ks.quantreg("y ~ x", DATA, weights=np.full(1000, 7.0), **options).fit()
    assert clustered.bse["x"] == pytest.approx(res[0.5].bse["x"], rel=0.25)
    assert weighted.bse["x"] == pytest.approx(ks.quantreg("y ~ x", DATA, **options).fit().bse["x"])


@pytest.mark.parametrize("kind", ["weights", "sampling_weights"])
@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_constant_weights_change_nothing(kind, jitter):
    options = [{}, {kind: 7 + jitter * DATA.w}]
    fits = [ks.quantreg("y ~ lo(x) + z", DATA, **each).fit(0.8) for each in options]
    assert_allclose(*(each.bse for each in fits), rtol=1e-2)
    assert_allclose(*(each.get_prediction(DATA[:9]).se_mean for each in fits), rtol=1e-2)


def censored(seed, n=2000):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.random(n), "z": rng.normal(size=n)})
    return data.assign(y=np.maximum(4 * data.x - 2 + 0.5 * data.z + rng.normal(size=n), 0))


@pytest.mark.parametrize("sign", [1, -1])
def test_censored_rows_leave_the_coefficient_and_its_error(sign):
    res = ks.quantreg("y ~ lo(x) + z", censored(0).eval(f"y = {sign} * y")).fit()
    assert abs(res.params["z"] - sign * 0.5) < 3 * res.bse["z"]
    # That of a median of the thousand rows on which it is above 0.
    assert res.bse["z"] == pytest.approx(1.25 / 1000**0.5, rel=0.3)


def test_a_curve_on_its_limit_is_flat(tmp_path):
    data, at = censored(1), {"x": [0.1, 0.9]}
    res = ks.quantreg("y ~ x", data).fit()
    assert res.params["x"] == pytest.approx(res.predict(deriv=1).mean(), rel=1e-3)
    assert abs(res.params["x"] - 2) < 3 * res.bse["x"] < 1
    assert res.predict(at)[0] == res.predict(at, deriv=1)[0] == 0
    res.save(tmp_path / "fit", remove_data=True)
    for each in (res, ks.load(tmp_path / "fit")):
        low, high = each.get_prediction({"x": [0.9]}, versus={"x": 0.1}).conf_int()[0]
        band = each.conf_band({"x": [0.9]}, versus={"x": 0.1})
        assert low < 1.6 < high and band.lower[0] < 1.6 < band.upper[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quantile", "q"),
    [
        (lambda x, u: np.log(np.maximum((0.9 - 0.8 * x) / (1 - u), 1)), 0.5),
        (lambda x, u: np.minimum(np.exp(2 * x + 0.6 * stats.norm.ppf(u)), 7), 0.9),
        (lambda x, u: (t := 3 - 3 * x + stats.norm.ppf(u)) - np.clip(t, -1, 1), 0.5),
    ],
)
def test_intervals_cover_away_from_a_heap(quantile, q):
    at, held = np.array([0.1, 0.2, 0.3]), []
    for seed in range(50):
        x, u = np.random.default_rng(seed).random((2, 1500))
        res = ks.quantreg("y ~ x", {"x": x, "y": quantile(x, u)}).fit(q)
        low, high = res.get_prediction({"x": at}).conf_int().T
        held.append((low < quantile(at, q)) & (quantile(at, q) < high))
    assert 0.87 < np.mean(held) < 1


def test_a_constant_response_is_every_quantile():
    res = ks.quantreg("y ~ x", DATA.assign(y=3.0)).fit(LEVELS)
    assert_allclose(res.fittedvalues, 3)
    assert "q = 0.9" in res.summary().as_text()


def test_the_summary_the_chart_and_the_file(res, tmp_path):
    fit = res.summary().tables[1].data
    assert fit[0][1:] == ["q = 0.1", "q = 0.5", "q = 0.9"]
    resid = res[0.9].resid
    assert float(fit[2][3]) == pytest.approx((resid * (0.9 - (resid < 0))).sum(), rel=1e-4)
    line = res.plot().axes[0].lines[2]
    assert_allclose(line.get_ydata(), res[0.9].predict(line.get_xdata()))
    res.save(tmp_path / "fit")
    assert str(ks.load(tmp_path / "fit").summary()) == str(res.summary())


@pytest.mark.parametrize(
    ("formula", "q", "message"),
    [
        ("y ~ x", 0.999, "too few rows beyond it: about 1 of 1000"),
        ("y ~ x", [0.5, 97], r"write 0\.97"),
        ("y ~ x", 0, "between 0 and 1"),
        ("y ~ x", "median", "between 0 and 1"),
        ("y ~ lo(x) | g", 0.5, r"C\(g\)"),
    ],
)
def test_errors_name_the_cause(formula, q, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ks.quantreg(formula, DATA).fit(q)
