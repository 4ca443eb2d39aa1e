"""Errors that depend on each other in time."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import kernstat as ks
from tests.simulations.studies import both
from tests.trials import WIDE, ar, least, share, text


def assert_covers(trial):
    found = [trial(np.random.default_rng(seed)) for seed in range(100)]
    assert np.mean([each["band"] for each in found]) >= least(100)
    # These bands have room to spare, so the intervals show errors that are too small sooner.
    rates = [each["pointwise"].mean() for each in found]
    assert np.mean(rates) >= 0.95 - 2.5 * np.std(rates) / 10


@pytest.mark.parametrize(
    ("formula", "change", "time", "name"),
    [
        ("y ~ lo(x) + z", lambda d: d, "step", "step"),
        ("y ~ lo(x) + z", lambda d: d.assign(t=d["date"].astype(str)), "t", "t"),
        ("y ~ lo(x) + z + date", lambda d: d, None, "date"),
        ("y ~ lo(x) + z", lambda d: d.set_index("date"), None, "the index"),
        ("y ~ lo(x) + z + step", lambda d: d, None, "step"),
        ("y ~ lo(x) + z", lambda d: d.sort_index(), None, "the rows"),
    ],
)
def test_what_orders_a_series(formula, change, time, name):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": ar(rng, 150, 0.7), "z": ar(rng, 150, 0.7), "y": ar(rng, 150, 0.7)})
    data = data.assign(step=np.arange(150), date=pd.date_range("2020", periods=150))
    plain = formula.replace("lo(x)", "x").replace("date", "step")
    theirs = smf.ols(plain, data).fit(cov_type="HAC", cov_kwds={"maxlags": 5})
    model = ks.semipar(formula, change(data.sample(frac=1, random_state=0)), **WIDE)
    ours = model.fit("HAC", {"maxlags": 5, "time": time}, bias_correction=False)
    assert ours.bse["z"] == pytest.approx(theirs.bse["z"], rel=1e-6)
    assert f"in the order of {name}," in text(ours)


def test_a_time_in_ambiguous_text_is_refused(panel):
    model = ks.locpoly("y ~ x", panel.assign(t=np.resize(["1/2/2020", "2/1/2020"], 360)))
    with pytest.raises(ValueError, match=r"'t' holds text.*to_datetime"):
        model.fit("HAC", {"time": "t"})


@pytest.mark.parametrize(
    ("x", "cov_type"),
    [
        (np.arange(1900, 2000), "HAC"),
        (np.delete(np.arange(120) / 12, np.s_[::7]), "HAC"),
        (np.tile(np.arange(30), 4), "HAC"),
        (np.random.default_rng(0).random(100), "local"),
        (np.random.default_rng(0).integers(0, 30, 300), "local"),
    ],
)
def test_what_is_a_series(x, cov_type):
    rng = np.random.default_rng(0)
    assert ks.Loess(rng.normal(size=len(x)), rng.permutation(x)).fit().cov_type == cov_type


@pytest.mark.slow
@pytest.mark.parametrize("phi", [(0.6,), (0.5, 0.3), (1.3, -0.7)])
def test_a_band_covers_a_numbered_series(phi):
    def trial(rng):
        year = np.arange(1700, 2000)
        truth = 2 * np.sin(year / 50)
        res = ks.LocalPolynomial(truth + 0.3 * ar(rng, 300, *phi), year).fit()
        found = both(res, year, truth)
        return found | {"band": found["band"] and res.hat_trace > 3.5}

    assert_covers(trial)


@pytest.mark.parametrize(
    "curve",
    [lambda u: np.sin(5 * u), lambda u: 3 * (u - u * u) ** 0.5 * np.sin(6.6 / (u + 0.05))],
    ids=["sine", "doppler"],
)
@pytest.mark.slow
def test_independent_errors_on_an_even_design_cost_little(curve):
    def ratio(rng):
        u = np.linspace(0, 1, 400)
        model = ks.LocalPolynomial(curve(u) + 0.3 * rng.normal(size=400), u)
        ours, plain = (model.fit(cov_type).conf_band() for cov_type in (None, "local"))
        return (ours["upper"] - ours["lower"]).mean() / (plain["upper"] - plain["lower"]).mean()

    assert share(12, ratio) < 1.05


@pytest.mark.slow
def test_a_band_covers_units_on_the_same_dates():
    def trial(rng):
        day, dates = np.tile(np.arange(150), 8), pd.date_range("2020", periods=150)
        truth = np.sin(np.arange(150) / 30)
        noise = 0.25 * ar(rng, 150, 0.4)[day] + 0.15 * ar(rng, 1200, 0.85)
        return both(ks.Loess(truth[day] + noise, dates[day]).fit(), dates, truth)

    assert_covers(trial)


def test_a_weekly_rhythm_does_not_hide_the_trend():
    day = np.arange(180)
    wave, week = 30 + 300 * np.exp(-(((day - 100) / 25) ** 2)), np.r_[[1.2] * 5, 0.6, 0.4]
    counts = np.random.default_rng(0).poisson(wave * week[day % 7])
    res = ks.LocalGLM(counts, pd.date_range("2021", periods=180), family="poisson").fit()
    assert np.std(np.log(res.fittedvalues / wave)) < 0.1


def test_serial_dependence_leaves_a_white_covariate_its_precision(rng):
    noise = np.convolve(rng.standard_normal(1009), np.ones(10), "valid")
    z, dates = rng.standard_normal(1000), pd.date_range("2000", periods=1000)
    res = ks.Semiparametric(z + noise, dates, z).fit()
    assert res.cov_type == "HAC"
    assert np.asarray(res.bse)[0] == pytest.approx((10 / 1000) ** 0.5, rel=0.25)


def test_years_with_a_short_memory_are_not_taken_for_lasting_units(rng):
    day, year = np.tile(np.arange(365), 10), np.repeat(np.arange(10), 365)
    model = ks.LocalPolynomial(np.cos(day / 58) + ar(rng, 3650, 0.5), day)
    found, clustered = (
        np.median(res.get_prediction().se_mean)
        for res in (model.fit(), model.fit("cluster", {"groups": year}))
    )
    assert 0.7 < found / clustered < 1.4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("formula", ["y ~ lo(x)", "y ~ lo(x) + lo(z)"])
def test_a_band_between_waves_of_counts_is_of_use(formula, seed):
    rng, x = np.random.default_rng(seed), np.arange(200.0)
    mean = 2000 * np.exp(-(((x - 50) / 8) ** 2)) + 500 * np.exp(-(((x - 130) / 12) ** 2)) + 0.01
    data = {"x": x, "z": rng.random(200), "y": rng.poisson(mean)}
    band = ks.gam(formula, data, family="poisson").fit().conf_band(data)
    assert band["upper"].min() > 0.01 and np.median(band["upper"][mean < 1]) < 50
    assert band["upper"][50] / band["lower"][50] < 1.4
