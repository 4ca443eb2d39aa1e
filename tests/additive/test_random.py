"""Random effects against lme4 and their definition; crossed effects and trends against fixest."""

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

R = json.loads((Path(__file__).parents[1] / "reference" / "mixed.json").read_text())
DATA = pd.DataFrame(R["data"])


def formula_of(case):
    return case["formula"]


def fitted(case):
    model = ks.gam(case["formula"], DATA, family=case["family"], weights=case["weights"])
    return model.fit(cov_type="nonrobust")


@pytest.mark.parametrize("case", R["mixed"], ids=formula_of)
def test_without_a_smooth_the_fit_is_that_of_lme4(case):
    res, close = fitted(case), 0.06 if case["family"] else 1e-3
    covs = res.cov_re.values() if isinstance(res.cov_re, dict) else [res.cov_re]
    assert_allclose((res.params - case["params"]) / res.bse, 0, atol=close / 3)
    assert_allclose(res.bse, case["bse"], rtol=close)
    variances = np.sort(np.concatenate([*map(np.diag, covs)]))
    assert_allclose(variances, case["variances"], rtol=close / 2, atol=1e-6)
    assert_allclose(res.fittedvalues[:40], case["fitted"], atol=close / 3)


def test_anova_of_variances_is_the_likelihood_ratio():
    small, large = R["mixed"][:2]
    ratio = small["criterion"] - large["criterion"]
    row = ks.anova(fitted(small), fitted(large)).iloc[1]
    assert 2 * row["F"] == pytest.approx(ratio, abs=0.01)
    assert row["Pr(>F)"] == pytest.approx(special.chdtrc([1, 2], ratio).mean(), rel=0.02)


def test_anova_of_terms_is_their_test():
    small, large = (ks.gam(f"y ~ lo(x) {z} + (1 | id)", DATA).fit() for z in ("", "+ arm"))
    assert ks.anova(small, large)["Pr(>F)"][1] == pytest.approx(large.pvalues.iloc[0], rel=0.01)
    with pytest.raises(ValueError, match="random effects"):
        ks.anova(small, ks.gam("y ~ lo(x) + arm + (week | id)", DATA).fit())


@pytest.mark.parametrize("case", R["absorbed"], ids=formula_of)
def test_crossed_effects_and_trends_are_those_of_fixest(case):
    res = ks.gam(case["formula"], DATA).fit()
    assert_allclose(res.params, case["params"], rtol=1e-6)
    assert_allclose(res.predict(DATA[:40].astype({"week": float})), case["fitted"], atol=1e-5)
    assert res.ssr == pytest.approx(case["ssr"])


def test_unit_trends_are_their_dummies():
    ours, theirs = (
        ks.gam(f"y ~ x {right}", DATA).fit(cov_type="nonrobust")
        for right in ("| rater[week]", "+ C(rater) * week")
    )
    tables = (res.get_prediction(DATA[:9]).se_mean for res in (ours, theirs))
    assert_allclose(*tables, rtol=1e-6)
    assert ours.df_resid == pytest.approx(theirs.df_resid)


@pytest.mark.parametrize("effects", ["id[age]", "id + year"])
def test_a_smooth_keeps_its_bends_where_its_line_is_absorbed(rng, effects):
    data = pd.DataFrame({"id": np.repeat(np.arange(300), 12), "year": np.tile(np.arange(12), 300)})
    data["age"] = data.year + rng.integers(20, 40, 300)[data.id]
    bend = (data.age - 35) ** 2 / 50
    data["y"] = bend + rng.normal(size=300)[data.id] + 0.3 * rng.normal(size=3600)
    res = ks.gam(f"y ~ lo(age) | {effects}", data).fit()
    bend -= np.polyval(np.polyfit(data.age, bend, 1), data.age)
    assert np.std(res.predict(term="lo(age)") - bend) < 0.1 * bend.std()
    assert np.isnan(res.get_margeff().margeff).all()
    assert "straight line of lo(age)" in " ".join(res.summary().notes)


def test_the_fit_is_generalised_least_squares_given_its_variances():
    res, wide = (
        ks.gam(f"y ~ {x} + (1 + week | id) + (1 | rater)", DATA).fit(cov_type="nonrobust")
        for x in ("x", "lo(x, span=1e4)")
    )
    x, slopes = np.c_[np.ones(480), DATA.x], np.c_[np.ones(480), DATA.week]
    same = [np.equal.outer(*[DATA[name].to_numpy()] * 2) for name in ("id", "rater")]
    shared = slopes @ res.cov_re["id"].to_numpy() @ slopes.T * same[0]
    shared += res.cov_re["rater"].iloc[0, 0] * same[1]
    inverse = np.linalg.inv(shared + res.scale * np.eye(480))
    cov = np.linalg.inv(x.T @ inverse @ x)
    to_line = x @ cov @ x.T @ inverse
    whole = to_line + shared @ inverse @ (np.eye(480) - to_line)
    assert_allclose(res.smoother_matrix, whole, atol=1e-6)
    assert_allclose(wide.smoother_matrix, whole, atol=2e-3)
    assert res.hat_trace == pytest.approx(np.trace(whole))

    population = res.get_prediction(DATA[["x", "week"]])
    assert_allclose(population.predicted_mean, to_line @ DATA.y, atol=1e-5)
    assert_allclose(population.var_pred_mean, np.diag(x @ cov @ x.T), rtol=1e-4)
    added = population.se_obs**2 - population.var_pred_mean
    assert_allclose(added, res.scale + np.diag(shared), rtol=1e-3)

    # A known subject's error is that of predicting its effects.
    errors = (whole - np.eye(480)) @ shared @ (whole - np.eye(480)).T + res.scale * whole @ whole.T
    assert_allclose(res.get_prediction(DATA).var_pred_mean, np.diag(errors), rtol=1e-3)
    change = res.get_prediction(DATA[3:4], versus=DATA[:1]).var_pred_mean
    assert_allclose(change, errors[3, 3] + errors[0, 0] - 2 * errors[0, 3], rtol=1e-3)


@pytest.mark.parametrize(("response", "family"), [("y", None), ("event", "binomial")])
def test_predictions_are_the_populations_unless_a_known_level_is_named(response, family):
    res = ks.gam(f"{response} ~ lo(x) + (1 | id)", DATA, family=family).fit()
    level = res.predict([0.5], which="linear")[0]
    found = res.predict({"x": 0.5, "id": [np.nan, 999, 7]}, which="linear")
    assert_allclose(found - level, [0, 0, res.random_effects[7]["Intercept"]], atol=1e-9)
    assert res.predict({"x": [0.5]}, others="mean", which="linear")[0] == pytest.approx(level)
    assert_allclose(res.predict(DATA), res.fittedvalues, atol=1e-9)


@pytest.mark.parametrize(("response", "family"), [("y", None), ("count", "negativebinomial")])
def test_a_saved_fit_keeps_its_variances(response, family, tmp_path):
    res = ks.gam(f"{response} ~ lo(x) + arm + (week | clinic:id)", DATA, family=family).fit()
    res.save(tmp_path / "fit")
    for other in (ks.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res))):
        assert_allclose(other.cov_re, res.cov_re, rtol=1e-6)
        assert_allclose(other.conf_band().upper, res.conf_band().upper, rtol=1e-4)


def test_arrays_units_and_order_change_nothing():
    res = ks.gam("y ~ lo(x) + (1 + week | id)", DATA).fit()
    rows = DATA.sample(frac=1, random_state=0)
    days, names = 7000.0 + 7 * rows.week, rows.id.astype(str)
    other = ks.AdditiveModel(1e4 * rows.y, rows.x, groups=names, exog_re=days).fit()
    assert_allclose(other.fittedvalues.sort_index() / 1e4, res.fittedvalues, atol=1e-3)
    assert other.cov_re.iloc[1, 1] * 49e-8 == pytest.approx(res.cov_re.iloc[1, 1], rel=1e-3)


def test_a_variance_of_0_and_subjects_of_one_row_are_ordinary(rng):
    data = pd.DataFrame({"id": np.r_[np.repeat(np.arange(50), 4), np.arange(50, 90)]})
    data["x"], noise = rng.random(240), pd.Series(rng.normal(size=240))
    data["y"] = data.x + noise - noise.groupby(data.id).transform("mean")
    res, plain = (ks.gam(f"y ~ x {z}", data).fit(cov_type="nonrobust") for z in ("+ (1 | id)", ""))
    assert res.cov_re.iloc[0, 0] == 0
    assert_allclose([res.params, res.bse], [plain.params, plain.bse])
    assert "id: Intercept" in str(res.summary())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ lo(x) + (1 | y)", "both sides"),
        ("y ~ lo(x) + (1 | index)", "several rows"),
        ("y ~ lo(x) + (1 | id) + (week | id)", "twice"),
        ("y ~ lo(x) + (0 | id)", "needs effects"),
        ("y ~ lo(x) + (arm || rater)", "intercept"),
        ("y ~ lo(x) + (lo(week) | id)", r"no lo\(\)"),
        ("y ~ lo(x) + week:(1 | id)", "term of its own"),
        ("y ~ lo(x) + C(rater) + (1 | rater)", "fixed and random"),
        ("y ~ lo(x) | rater + (1 | id)", "before the bar"),
        ("y ~ lo(x) + (I(0 * x) | id)", "constant"),
        ("np.sin(id) ~ week + (1 | id)", "nothing of the response"),
    ],
)
def test_errors_name_the_cause(formula, message):
    with pytest.raises(ValueError, match=message):
        ks.gam(formula, DATA).fit()


def test_a_prediction_never_ignores_a_level_that_it_names():
    res = ks.gam("y ~ lo(week) + (1 | clinic / ward) + (0 + week | id)", DATA).fit()
    with pytest.raises(ValueError, match="need both"):
        res.predict({"week": 1, "ward": 2})
    with pytest.raises(ValueError, match="own slope"):
        res.predict({"week": 1, "id": 2}, deriv=1)


def test_intervals_rest_on_the_subjects_where_slopes_vary_far_more_than_levels(rng):
    data = pd.DataFrame({"id": np.repeat(np.arange(40), 8), "week": np.tile(np.arange(8), 40)})
    slopes = rng.normal(size=40)
    data["y"] = slopes[data.id] * data.week + 0.2 * rng.normal(size=320)
    limits = ks.gam("y ~ lo(week) + (week | id)", data).fit().get_prediction([7]).conf_int()
    assert np.ptp(limits) == pytest.approx(2 * 2.02 * 7 * slopes.std(ddof=1) / 40**0.5, rel=0.1)


def test_what_takes_no_random_effects_says_so():
    formula = "y ~ lo(x) + (1 | id)"
    for build in (
        lambda: ks.quantreg(formula, DATA),
        lambda: ks.locpoly("y ~ x + (1 | id)", DATA),
        lambda: ks.rd("y ~ x + (1 | id)", DATA, cutoff=0),
        lambda: ks.gam(formula, DATA, sampling_weights="w"),
        lambda: ks.gam(formula, dd.from_pandas(DATA, 2)).fit(),
    ):
        with pytest.raises((ValueError, NotImplementedError), match=r"[Rr]andom effect"):
            build()


def trial(rng, subjects=100):
    """Return visits that stop sooner after high responses."""
    id_, week = np.repeat(np.arange(subjects), 8), np.tile(np.linspace(0, 1, 8), subjects)
    own = rng.normal(size=(2, subjects))[:, id_]
    noise = own[0] + 1.5 * own[1] * week + 0.5 * rng.normal(size=len(id_))
    leaves = pd.Series(rng.random(len(id_)) < special.expit(1.3 * noise - 2.8))
    data = pd.DataFrame({"id": id_, "week": week, "y": np.sin(4 * week) + noise})
    data["age"] = rng.random(subjects)[id_]
    return data[leaves.groupby(id_).cumsum() == leaves]


@pytest.mark.slow
def test_the_band_covers_under_dropout_and_a_baseline_term_stays_smooth(rng):
    found, weeks = [], np.linspace(0, 1, 8)
    for _ in range(150):
        res = ks.gam("y ~ lo(week) + lo(age) + (1 + week | id)", trial(rng)).fit()
        band, truth = res.conf_band({"week": weeks, "age": 0.5}), np.sin(4 * weeks)
        null = res.terms.loc["lo(age)"]
        found.append(
            [truth.clip(band.lower, band.upper).tolist() == [*truth], null.df, null.pvalue < 0.05]
        )
    covered, df, rejected = np.mean(found, axis=0)
    assert covered >= 0.9
    assert df < 2.5
    assert rejected < 0.1


@pytest.mark.parametrize(("family", "spread"), [("binomial", 3), ("poisson", 1)])
def test_means_over_the_subjects_are_about_the_raw_ones(family, spread, rng):
    data = pd.DataFrame({"id": np.repeat(range(300), 6), "visit": np.tile([0, 1], 900)})
    eta = rng.normal(-1, spread, 300)[data["id"]] - data["visit"]
    draws = rng.random(1800) < special.expit(eta), rng.poisson(np.exp(eta + 1))
    data["y"] = draws[family == "poisson"] * 1.0
    res = ks.gam("y ~ C(visit) + (1 | id)", data, family=family).fit()
    means = res.get_prediction({"visit": [0, 1]}, others="average").summary_frame()
    effect, raw = res.get_margeff(), data.pivot_table("y", "id", "visit")
    assert_allclose(effect.margeff, np.diff(means["mean"]), rtol=1e-4)
    assert_allclose(means["corrected"], means["mean"], rtol=1e-4)
    assert_allclose(means["mean_se"], raw.sem(), rtol=0.45)
    assert_allclose(effect.margeff_se, (raw[1] - raw[0]).sem(), rtol=0.3)


def test_a_few_visits_may_be_dated_or_numbered(rng):
    data = pd.DataFrame({"id": np.repeat(range(12), 10), "day": np.tile(range(10), 12)})
    data["y"] = rng.normal(1, 0.5, 12)[data["id"]] * data["day"] + rng.normal(size=120)
    dated = data.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(data["day"], "D"))
    first, second = (ks.gam("y ~ lo(day) + (1 + day | id)", each).fit() for each in (data, dated))
    assert_allclose(first.get_margeff().margeff_se, second.get_margeff().margeff_se, rtol=1e-3)
