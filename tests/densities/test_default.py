"""The default density, on the kinds of data that people bring, against known truths."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, signal, stats

import kernstat as ks
from tests.trials import least

TRUTHS = {
    "normal": stats.norm(3, 2),
    "exponential": stats.expon(),
    "uniform": stats.uniform(2, 3),
    "beta": stats.beta(2, 5),
    "lognormal": stats.lognorm(1),
    "cauchy": stats.cauchy(),
    "pole": stats.beta(0.5, 1),
}


def fit(x, **options):
    return ks.KernelDensity(x, **options).fit()


def notes(res):
    return " ".join(res.summary().notes)


@pytest.mark.parametrize("name", TRUTHS)
def test_the_distribution_is_near_the_truth_and_consistent(name):
    truth = TRUTHS[name]
    res, q = fit(truth.rvs(5000, random_state=0)), np.linspace(0.01, 0.99, 50)
    assert_allclose(res.pdf(truth.ppf(q[2:-2])), truth.pdf(truth.ppf(q[2:-2])), rtol=0.2)
    assert_allclose(res.cdf(truth.ppf(q)), q, atol=0.02)
    assert_allclose(res.cdf(res.ppf(q)), q, atol=1e-9)
    x = res.ppf(np.linspace(0.1, 0.9, 2001))
    assert integrate.trapezoid(res.pdf(x), x) == pytest.approx(0.8, abs=1e-4)
    assert stats.kstest(res.rvs(4000, seed=1), res.cdf).pvalue > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exponential", "uniform", "lognormal"])
def test_edges_and_skew_halve_the_error_of_sheather_and_jones(name, rng):
    truth = TRUTHS[name]
    at, errors = np.linspace(truth.ppf(0) - 1, truth.ppf(0.999) + 1, 1500), np.zeros(2)
    for _ in range(80):
        x = truth.rvs(200, random_state=rng)
        errors += [
            ((fit(x, bandwidth=b).pdf(at) - truth.pdf(at)) ** 2).sum() for b in (None, "plugin")
        ]
    assert errors[0] < 0.5 * errors[1]


def test_a_hard_edge_is_found_and_a_smooth_tail_is_not(rng):
    res = fit(rng.exponential(size=5000))
    assert_allclose(res.pdf([-1e-9, 0, 0.005]), [0, 1, 1], rtol=0.1)
    assert "lower bound of 0 was found" in notes(res)
    assert "hard edge" not in notes(fit(rng.normal(size=2000)))


@pytest.mark.slow
def test_a_smooth_tail_is_seldom_taken_for_an_edge(rng):
    found = ["hard edge" in notes(fit(rng.normal(size=n))) for n in (50, 200, 2000) * 30]
    assert np.mean(found) < 0.05


@pytest.mark.parametrize("bandwidth", [None, 0.2, "plugin"])
def test_given_bounds_hold_all_the_mass(bandwidth, rng):
    x = rng.exponential(size=5000)
    res, at = fit(x, bounds=(0, None), bandwidth=bandwidth), np.linspace(0, 15, 6001)
    assert_allclose(res.pdf([-0.01, 0, 0.3]), [0, 1, np.exp(-0.3)], rtol=0.12)
    assert integrate.trapezoid(res.pdf(at), at) == pytest.approx(1, abs=1e-4)
    assert res.ppf(0) == 0 and "was given" in notes(res)
    assert fit(x, bounds=(None, None)).pdf([-0.001])[0] > 0


def test_a_given_bandwidth_is_the_plain_estimate_away_from_a_bound(rng):
    x, at = rng.exponential(size=500), np.linspace(1, 4, 31)
    assert_allclose(
        fit(x, bandwidth=0.2, bounds=(0, None)).pdf(at), fit(x, bandwidth=0.2).pdf(at), rtol=0.02
    )


@pytest.mark.parametrize("step", [1, 0.1])
def test_rounded_values_give_no_comb(step, rng):
    res = fit(np.round(rng.normal(0, 3, 50_000) / step) * step)
    at = np.arange(-5, 5, 0.25)
    assert_allclose(res.pdf(at), stats.norm.pdf(at, 0, 3), rtol=0.03)
    assert f"steps of {step}" in notes(res) and len(res.modes()) == 1


@pytest.mark.parametrize("digits", [3, 12])
def test_copies_of_rows_add_no_information(digits, rng):
    x, at = rng.normal(size=300).round(digits), np.linspace(-1.5, 1.5, 7)
    once, copied = (fit(np.repeat(x, k)).get_prediction(at) for k in (1, 5))
    assert_allclose(copied.predicted_mean, once.predicted_mean, rtol=0.08)
    assert_allclose(copied.se_mean, once.se_mean, rtol=0.4)


def test_far_modes_and_outliers_keep_their_heights(rng):
    res = fit(np.r_[rng.normal(size=1800), rng.normal(1e4, 1, 200), 1e9])
    assert_allclose(res.pdf([0, 1e4]), np.array([0.9, 0.1]) * stats.norm.pdf(0), rtol=0.15)
    assert_allclose(res.modes(), [0, 1e4], atol=0.4)


def test_a_point_mass_leaves_the_rest_alone(rng):
    res = fit(np.r_[np.zeros(3000), rng.gamma(3, size=2000)])
    assert_allclose(res.pdf([1, 2, 4]), 0.4 * stats.gamma(3).pdf([1, 2, 4]), rtol=0.12)
    assert res.cdf([0.1])[0] == pytest.approx(0.6, abs=0.005) and "60% of the rows" in notes(res)


@pytest.mark.parametrize("count", [60, 5000])
@pytest.mark.parametrize("kind", ["costs", "counts", "rare counts", "censored"])
def test_a_point_mass_is_a_jump_of_the_distribution(kind, count, rng, tmp_path):
    x = {
        "costs": rng.lognormal(6, 1.2, count) * (rng.random(count) < 0.25),
        "counts": rng.negative_binomial(2, 0.2, count) * (rng.random(count) < 0.3),
        "rare counts": rng.poisson(0.2, count),
        "censored": rng.normal(-0.3, 1, count).clip(0, 1),
    }[kind]
    fit(x).save(tmp_path / "fit", remove_data=True)
    for res in (fit(x), ks.load(tmp_path / "fit")):
        assert_allclose(res.cdf([-1e-9, 0]), [0, np.mean(x == 0)], atol=1e-9)
        assert res.ppf(0.5) == 0 == res.ppf(0)
        draws = res.rvs(20_000, seed=0)
        assert draws.min() == 0 and np.mean(draws == 0) == pytest.approx(np.mean(x == 0), abs=0.01)
        assert stats.ks_2samp(draws, x).statistic < 0.6 / count**0.5 + 0.005
        assert (draws == draws.round()).all() == ("counts" in kind)


def test_a_pair_draws_its_point_masses(rng):
    z = rng.normal(size=1500)
    draws = fit(np.c_[(z + rng.normal(size=1500)).clip(0), z]).rvs(4000, seed=0).iloc[:, 0]
    assert draws.min() == 0 and np.mean(draws == 0) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("transform", [np.asarray, np.log])
def test_heaps_on_round_numbers_are_rounding(transform, rng):
    wages = rng.lognormal(6, 0.5, 20_000)
    units = rng.choice([0.01, 10, 25, 50, 100], len(wages))
    heaped, exact = (
        fit(transform(x)) for x in (np.ceil(wages / units - 0.5).clip(1) * units, wages)
    )
    at = transform(np.linspace(200, 900, 141))
    ours, theirs = heaped.get_prediction(at), exact.get_prediction(at)
    assert_allclose(ours.predicted_mean, theirs.predicted_mean, rtol=0.06)
    assert_allclose(ours.se_mean, theirs.se_mean, rtol=0.7)
    assert (
        len(heaped.modes()) == 1 and "heaped" in notes(heaped) and len(heaped.summary().notes) < 6
    )


@pytest.mark.parametrize("truth", [stats.lognorm(0.5), stats.gamma(2, 7.3), stats.t(2)])
def test_new_rows_from_a_smooth_tail_have_a_density(truth, rng):
    new = truth.ppf(np.linspace(1e-4, 1 - 1e-4, 500))
    for _ in range(10):
        res = fit(truth.rvs(40, random_state=rng))
        assert res.pdf(new).min() > 0 and np.mean(truth.logpdf(new) - np.log(res.pdf(new))) < 0.4


def chain(rng, count, rho):
    return signal.lfilter([(1 - rho**2) ** 0.5], [1, -rho], rng.normal(size=count + 500))[500:]


@pytest.mark.slow
@pytest.mark.parametrize("columns", [1, 2])
def test_the_errors_of_a_chain_are_those_of_its_estimates(columns, rng):
    at = np.array([[-1.0, 0], [0, 0], [1.3, 0.5]])[:, :columns]
    chains = (np.c_[chain(rng, 3000, 0.95), chain(rng, 3000, 0.95)][:, :columns] for _ in range(80))
    found = [fit(x, bandwidth=0.3).get_prediction(at) for x in chains]
    spread = np.std([each.predicted_mean for each in found], axis=0)
    assert_allclose(np.mean([each.se_mean for each in found], axis=0), spread, rtol=0.3)


def test_a_chain_keeps_its_curve_and_its_saved_errors(rng, tmp_path):
    x, at = chain(rng, 5000, 0.95), [-1, 0, 1]
    res, shuffled = fit(x), fit(rng.permutation(x))
    assert_allclose(res.pdf(at), shuffled.pdf(at))
    assert "Markov chain" in notes(res) and "Markov chain" not in notes(shuffled)
    res.save(tmp_path / "fit", remove_data=True)
    errors = [r.get_prediction(at).se_mean for r in (res, ks.load(tmp_path / "fit"), shuffled)]
    assert_allclose(errors[0], errors[1], rtol=0.01)
    assert (errors[0] > 2.5 * errors[2]).all()


@pytest.mark.slow
def test_the_band_of_a_chain_covers(rng):
    bands = (fit(chain(rng, 3000, 0.9)).conf_band() for _ in range(100))
    covered = [pd.Series(stats.norm.pdf(b.x)).between(b.lower, b.upper).all() for b in bands]
    assert np.mean(covered) >= least(100)


def test_sorted_rows_and_strata_are_no_chain(rng):
    z = np.sort(rng.normal(size=3000))
    groups = np.sort(rng.normal(size=(10, 300))).ravel()
    for x in (z, z + rng.normal(0, 0.5, 3000), groups, rng.normal(np.repeat([0, 5, 2], 1000))):
        assert "Markov chain" not in notes(fit(x))


def test_units_order_and_the_scale_of_weights_do_not_matter(rng):
    x, w, at = rng.gamma(2, size=400), rng.uniform(0.5, 2, 400), np.linspace(0.5, 5, 9)
    density = fit(x, weights=w).pdf(at)
    assert_allclose(fit(x[::-1] * 1e-9, weights=1e6 * w[::-1]).pdf(at * 1e-9), 1e9 * density, 1e-4)
    assert_allclose(fit(x + 1.7e9, weights=w).pdf(at + 1.7e9), density, rtol=1e-3)


def test_sampling_weights_give_the_population(rng):
    x, at = rng.normal(0.7, 1.2, 20_000), np.array([-1.0, 0, 1])
    res = fit(x, sampling_weights=stats.norm.pdf(x) / stats.norm.pdf(x, 0.7, 1.2))
    assert_allclose(res.pdf(at), stats.norm.pdf(at), rtol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["normal", "beta", "exponential"])
def test_bands_cover(name, rng):
    truth, covered = TRUTHS[name], []
    for _ in range(150):
        band = fit(truth.rvs(400, random_state=rng)).conf_band()
        covered.append(pd.Series(truth.pdf(band["x"])).between(band["lower"], band["upper"]).all())
    assert np.mean(covered) >= least(150)


def test_a_period_joins_the_ends(rng):
    hours = stats.vonmises(2, loc=0.2).rvs(3000, random_state=rng) * 12 / np.pi % 24
    res, at = fit(hours, period=24), np.array([0, 1, 6, 18, 23.9999])
    truth = stats.vonmises(2, loc=0.2).pdf(at * np.pi / 12) * np.pi / 12
    assert_allclose(res.pdf(at), truth, rtol=0.2)
    assert_allclose(res.pdf(at + 48), res.pdf(at), rtol=1e-6)
    assert res.pdf([0])[0] == pytest.approx(res.pdf([23.9999])[0], rel=1e-3)
    assert_allclose(res.cdf([0, 24]), [0, 1])
    assert_allclose(res.modes(), [0.76], atol=0.6)
    wrapped = stats.norm.pdf(at[:, None, None], hours[:, None] + [-24, 0, 24], 2).sum(axis=2)
    assert_allclose(fit(hours, period=24, bandwidth=2).pdf(at), wrapped.mean(axis=1), rtol=2e-3)


def test_times_of_day(rng):
    hours = rng.normal(23, 2, 1000) + 24 * rng.integers(100, size=1000)
    res = fit(pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, unit="h")), period="1D")
    (mode,) = res.modes()
    assert abs(mode.hour + mode.minute / 60 - 23) < 0.6


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_the_plain_estimate_has_a_distribution_too(kernel, rng):
    x, at = np.r_[rng.normal(size=300), rng.normal(6, 1, 300)], np.linspace(-4, 9, 27)
    res, u = fit(x, bandwidth=0.8, kernel=kernel), (at[:, None] - x) / 0.8
    v = np.clip(u, -1, 1)
    shares = stats.norm.cdf(u) if kernel == "gaussian" else 0.5 + 0.75 * v - v**3 / 4
    assert_allclose(res.cdf(at), shares.mean(axis=1), atol=1e-6)
    assert stats.kstest(res.rvs(5000, seed=0), res.cdf).pvalue > 0.01
    assert_allclose(res.modes(), [0, 6], atol=0.5)


def test_each_level_has_its_own_density(rng):
    frame = pd.DataFrame({"g": rng.choice(["b", "a"], 900), "x": rng.normal(size=900)})
    frame["x"] += 4 * (frame["g"] == "b")
    res, alone = ks.kde("~ x + C(g)", frame).fit(), ks.kde("~ x", frame[frame["g"] == "b"]).fit()
    assert_allclose(res.pdf()[frame["g"] == "b"], alone.pdf())
    assert_allclose(res.cdf({"x": [4.0, 4.0], "g": ["b", "a"]}), [0.5, 1], atol=0.05)
    assert_allclose(res.ppf([0.5]).loc[0.5, ["a", "b"]], res.modes()[["a", "b"]], atol=0.3)
    assert res.conf_band().attrs["critical_value"] > alone.conf_band().attrs["critical_value"]
    assert res.rvs(7, seed=0).shape == (14, 2) and "= b: x" in res.summary().as_text()


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("correlation", [0, 0.99])
def test_a_pair_gets_a_tilted_kernel(correlation, copies, rng):
    truth = stats.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]])
    res, at = fit(np.repeat(truth.rvs(600, rng), copies, axis=0)), truth.rvs(4000, rng)
    assert np.mean(truth.logpdf(at) - np.log(res.pdf(at))) < 0.04
    assert res.pdf([[0, 0]])[0] == pytest.approx(truth.pdf([0, 0]), rel=0.2)
    inside = res.pdf(at)[:, None] >= res.contour_levels([0.5, 0.9]).to_numpy()
    assert_allclose(inside.mean(axis=0), [0.5, 0.9], atol=0.07)
    assert np.corrcoef(res.rvs(2000, seed=0).T)[0, 1] == pytest.approx(correlation, abs=0.12)


def test_a_pair_keeps_its_edges_and_integrates_to_one(rng):
    first = rng.exponential(size=3000)
    res = fit(np.c_[first, rng.normal(first / 2)])
    assert_allclose(res.pdf([[0.03, 0], [-0.03, 0]]), [0.97 * stats.norm.pdf(0), 0], rtol=0.2)
    x, z = np.meshgrid(np.arange(0.02, 12, 0.04), np.arange(-5, 9, 0.1))
    assert res.pdf(np.c_[x.ravel(), z.ravel()]).sum() * 0.004 == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("options", [{}, {"bandwidth": [0.1, 0.2], "bounds": {"y": (0, None)}}])
def test_a_conditional_density_keeps_its_edge(options, rng):
    x, y = rng.random(4000), np.linspace(0, 25, 2501)
    res = ks.kde("y ~ x", {"x": x, "y": rng.exponential(1 + x)}, **options).fit()
    found = res.pdf({"y": y, "x": 0.5 + 0 * y})
    assert integrate.trapezoid(found, y) == pytest.approx(1, abs=1e-3)
    table = res.get_prediction({"y": [-0.01, 0.0], "x": [0.5, 0.5]}).summary_frame()
    assert_allclose(table["mean"], [0, 1 / 1.5], rtol=0.15)
    assert table["mean_ci_lower"][1] < 1 / 1.5 < table["mean_ci_upper"][1]


def test_a_pair_keeps_far_modes_apart(rng):
    res = fit(rng.normal(size=(1000, 2)) + 1e4 * (np.arange(1000) % 2)[:, None])
    assert_allclose(res.pdf([[0, 0], [0, 1e4]]), [0.25 / np.pi, 0], rtol=0.3, atol=1e-4)


def test_many_points_of_a_pair_are_computed_on_cells(rng):
    x = rng.normal(size=(80_000, 2))
    res = fit(x, bandwidth=0.15)
    near, exact = res.get_prediction(), res.get_prediction(x[:200])
    assert (
        0 < (np.abs(near.predicted_mean[:200] - exact.predicted_mean) / exact.se_mean).max() < 0.1
    )
    assert_allclose(near.se_mean[:200], exact.se_mean, rtol=0.02)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("~ x", {}),
        ("~ x + z", {}),
        ("x ~ z", {}),
        ("~ x + g", {"bounds": (0, None)}),
        ("~ z", {"period": 2}),
    ],
)
def test_a_saved_density_is_the_same(formula, options, rng, tmp_path):
    frame = pd.DataFrame({"x": rng.exponential(size=300), "z": rng.normal(size=300).round(1)})
    res = ks.kde(formula, frame.assign(g=rng.choice(["a", "b"], 300)), **options).fit()
    res.save(tmp_path / "fit")
    for copy in (ks.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res))):
        pd.testing.assert_frame_equal(*(r.get_prediction().summary_frame() for r in (res, copy)))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ x", {"bounds": (0.5, None)}, "rows outside the bounds"),
        ("~ x", {"bounds": (1, 0)}, "must rise"),
        ("~ x", {"bounds": 0}, "a pair"),
        ("~ x + z", {"bounds": (0, 1)}, "must be a dict"),
        ("~ x", {"bounds": (0, 1), "period": 1}, "exclude each other"),
        ("~ x", {"period": -1}, "period of 'x' must be positive"),
        ("~ x + z", {"period": 1}, "one variable"),
        ("~ x", {"period": 1, "kernel": "uniform"}, "Gaussian"),
        ("~ x + C(x < x.max())", {}, "2 distinct values"),
        ("~ x + I(2 * x)", {}, "linear|identical"),
    ],
)
def test_mistakes_are_explained(formula, options, message, rng):
    frame = pd.DataFrame(rng.random((50, 2)), columns=["x", "z"])
    with pytest.raises((TypeError, ValueError), match=message):
        ks.kde(formula, frame, **options).fit()


def test_the_zeros_among_twenty_rows_are_a_mass(rng):
    res = ks.kde("~ x", {"x": np.r_[np.zeros(13), rng.exponential(4, 7)]}).fit()
    assert_allclose(res.cdf([-1e-9, 0]), [0, 0.65], atol=1e-6)
