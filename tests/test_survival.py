"""Proportional hazards against R's survival package, and against its invariances."""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import kernstat as ks

R = json.loads((Path(__file__).parent / "reference" / "hazards.json").read_text())
DATA = pd.DataFrame(R["data"])


def fit(formula, data=DATA, **options):
    return ks.phreg(formula, data, **{"status": "died"} | options).fit()


@pytest.mark.parametrize("case", R["cases"])
def test_without_a_smooth_the_fit_is_that_of_coxph(case):
    model = ks.phreg(f"{case['time']} ~ g + x", DATA, status="died", **case["options"])
    res = model.fit(groups=case["groups"])
    assert_allclose(res.params, case["params"], rtol=1e-7)
    assert_allclose(res.bse, case["bse"], rtol=1e-7)
    assert res.llf == pytest.approx(case["llf"])
    assert_allclose(res.martingale_residuals[:20], case["resid"], atol=1e-7)
    curves = res.survival(DATA[:3], [2, 6])
    assert_allclose(curves["survival"], case["survival"], rtol=1e-6)
    if not case["robust"]:
        assert_allclose(curves["lower"], case["lower"], rtol=1e-6)
        assert_allclose(res.test_proportional()["chi2"], case["zph"], rtol=1e-5)


@pytest.mark.parametrize("groups", [None, "family"])
def test_a_smooth_in_a_wide_window_is_a_line(groups):
    options = {"status": "died", "strata": "site", "entry": "start"}
    wide, line = (
        ks.phreg(f"years ~ {x} + g", DATA, **options).fit(groups=groups, bias_correction=False)
        for x in ("lo(x, span=1e4)", "x")
    )
    assert_allclose(wide.params, line.params[:2], rtol=0.01)
    assert_allclose(wide.bse, line.bse[:2], rtol=0.01)
    ratio = wide.get_prediction([1.0], term="lo(x)", versus={"x": 0}, compare="ratio")
    assert_allclose(np.log(ratio.predicted_mean), line.params["x"], rtol=0.01)
    assert_allclose(ratio.se_mean / ratio.predicted_mean, line.bse["x"], rtol=0.01)


def test_only_the_order_of_the_times_and_the_time_at_risk_matter():
    res = fit("exact ~ lo(x, span=0.6) + g")
    assert_allclose(fit("np.sqrt(exact) ~ lo(x, span=0.6) + g").params, res.params)
    early = DATA.assign(exact=DATA.exact / 2, died=0, start=0.0)
    halves = pd.concat([early, DATA.assign(start=early.exact)], ignore_index=True)
    split = fit("exact ~ lo(x, bandwidth=1.5) + g", halves, entry="start")
    whole = fit("exact ~ lo(x, bandwidth=1.5) + g")
    assert_allclose([split.params, split.bse], [whole.params, whole.bse], rtol=0.005)
    assert_allclose(split.terms.chi2, whole.terms.chi2, rtol=0.05)


def test_arrays_and_frequencies_give_the_fit_of_the_formula():
    res = fit("years ~ lo(x) + g", freq_weights="k", strata="site")
    rows = DATA.loc[DATA.index.repeat(DATA.k)].reset_index(drop=True)
    model = ks.ProportionalHazards(
        rows.years, rows.x, rows[["g"]], status=rows.died == 1, strata=rows.site
    )
    ours = model.fit().survival(DATA[:4], 5, strata=DATA.site[:4])
    pd.testing.assert_frame_equal(ours, res.survival(DATA[:4], 5), rtol=1e-5)


def test_absorbed_effects_are_dummies():
    dummies, absorbed = fit("exact ~ x + g"), fit("exact ~ x | g")
    assert absorbed.params["x"] == pytest.approx(dummies.params["x"])
    assert absorbed.bse["x"] == pytest.approx(dummies.bse["x"], rel=1e-3)


def test_a_frailty_is_found_and_widens_the_error_of_what_its_levels_share(rng):
    centre = np.repeat(np.arange(150), 12)
    z, frailty = rng.normal(size=(2, 150))[:, centre]
    data = {"t": rng.exponential(np.exp(-0.5 * z - 0.7 * frailty)), "z": z, "centre": centre}
    res = fit("t ~ z + (1 | centre)", data, status=None)
    assert res.cov_re.iloc[0, 0] == pytest.approx(0.49 * frailty.var(), rel=0.25)
    assert res.bse["z"] == pytest.approx(np.sqrt((0.49 + 1 / 12) / 150), rel=0.2)
    assert abs(res.params["z"] - 0.5) < 3 * res.bse["z"]


def test_a_saved_fit_has_the_same_curves(tmp_path):
    model = ks.phreg("years ~ lo(x) + g", DATA, status="died", entry="start", strata="site")
    res = model.fit(groups="family")
    res.save(tmp_path / "fit")
    for other in (ks.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res))):
        pd.testing.assert_frame_equal(*(each.survival(DATA[:5], [1, 4]) for each in (other, res)))


def test_survival_is_1_before_any_event_and_unknown_after_the_last_follow_up():
    table = fit("years ~ lo(x)").survival({"x": [0, np.nan]}, [0.5, 99])
    assert_allclose(table[["survival", "lower", "upper"]], [[1] * 3] + [[np.nan] * 3] * 3)


def test_anova_is_the_likelihood_ratio_and_the_summary_has_hazard_ratios():
    small, large = fit("years ~ x"), fit("years ~ x + g")
    pvalue = special.chdtrc(2, 2 * (large.llf - small.llf))
    assert ks.anova(small, large)["Pr(>F)"][1] == pytest.approx(pvalue, rel=1e-3)
    assert large.aic == pytest.approx(6 - 2 * large.llf)
    assert f"{np.exp(large.params['x']):.3f}" in str(large.summary().tables[-1])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("years ~ lo(x)", {"status": "k"}, "status must be"),
        ("years ~ lo(x)", {"entry": "years"}, "at or after"),
        ("years ~ lo(x) + g", {"status": DATA.index < 5}, "at least 7 events"),
        ("I(-years) ~ lo(x)", {}, "negative"),
        ("years ~ lo(x) + site", {"strata": "site"}, "strata"),
        ("years ~ lo(x) + I(died == 0)", {}, "Separation"),
        ("years ~ lo(x) | family", {}, "strata='family'"),
        ("years ~ x + strata(site)", {}, "is R's"),
        ("years ~ lo(x)", {"ties": "exact"}, "efron"),
    ],
)
def test_errors_name_the_cause(formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, **options)


def test_anova_refuses_other_risk_sets():
    with pytest.raises(ValueError, match="strata"):
        ks.anova(fit("years ~ x"), fit("years ~ x + g", strata="site"))


def test_what_a_stratum_shares_changes_nothing():
    far = fit("years ~ x", strata="site", offset=25.0 * (DATA.site == "east"))
    assert_allclose(far.params, fit("years ~ x", strata="site").params)


def test_dask_is_refused():
    with pytest.raises(ks.UnsupportedError):
        fit("years ~ lo(x)", dd.from_pandas(DATA, 2))


@pytest.mark.slow
def test_a_band_covers_and_null_tests_keep_their_size(rng):
    found, grid = [], np.linspace(0.05, 0.95, 19)
    for _ in range(200):
        x, z, end = rng.random((3, 400))
        life = rng.exponential(np.exp(-np.sin(5 * x)))
        data = {"x": x, "z": z, "t": np.minimum(life, 2 * end), "died": life < 2 * end}
        res = fit("t ~ lo(x) + lo(z)", data)
        band = res.conf_band({"x": grid}, term="lo(x)")
        truth = np.sin(5 * grid) - np.sin(5 * x).mean()
        alive = res.survival({"x": 0.3, "z": 0.5}, 0.4).iloc[0]
        found.append(
            [
                ((band.lower < truth) & (truth < band.upper)).all(),
                alive.lower < np.exp(-0.4 * np.exp(np.sin(1.5))) < alive.upper,
                res.terms.pvalue["lo(z)"] > 0.05,
                res.test_proportional().pvalue["lo(x)"] > 0.05,
            ]
        )
    assert np.mean(found, axis=0).min() >= 0.91
