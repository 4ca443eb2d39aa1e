"""The default window, on designs like those of real data."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from tests.kinds import KINDS, at, kinds, numbers, sample
from tests.trials import least

DESIGNS = {
    "tied": lambda rng, n: rng.random(n).round(2),
    "heaped": lambda rng, n: np.where(rng.random(n) < 0.6, 0.3, rng.random(n)),
    "skewed": lambda rng, n: rng.lognormal(0, 1.2, n) / 8,
    "gap": lambda rng, n: (u := rng.random(n)) * 0.5 + 0.5 * (u > 0.5),
    "clumps": lambda rng, n: rng.integers(6, size=n) / 5 + 0.003 * rng.standard_normal(n),
    "offsets": lambda rng, n: rng.random(50)[rng.integers(50, size=n)],
}


def rise(x):
    return 10 + 2 * x / (x + 0.3)


def design(name, n=400, seed=0):
    """Return a rising curve with noise of sd 0.3; under "offsets", most of it is shared."""
    rng = np.random.default_rng(seed)
    data = sample(DESIGNS[name](rng, n), seed=seed + 1)
    noise = rng.normal(0, 0.3, n)
    if name == "offsets":
        noise = 0.6 * noise + rng.normal(0, 0.24, 50)[np.unique(data.x, return_inverse=True)[1]]
    return data.assign(y=rise(data.x) + noise)


def notes(res):
    return " ".join(res.summary().notes)


@kinds()
@pytest.mark.parametrize("name", DESIGNS)
def test_the_curve_is_smooth_and_stays_with_the_data(model, name):
    data = design(name)
    res = model(data).fit()
    grid = np.linspace(*data.x.quantile([0.01, 0.99]), 300)
    band = res.conf_band(at(grid))
    curve = band["mean"].to_numpy()
    assert np.isfinite(band[["lower", "upper"]]).all(axis=None) and np.isfinite(res.bse).all()
    assert data.y.min() < curve.min() and curve.max() < data.y.max()
    assert np.sqrt(np.mean((res.fittedvalues - rise(data.x)) ** 2)) < 0.13
    # The truth only rises, so what the curve falls is wiggle.
    assert -np.minimum(np.diff(curve), 0).sum() < 0.35 * np.ptp(curve)
    assert (band.upper - band.lower).median() < 0.5 * np.ptp(data.y)


@pytest.mark.parametrize("name", ["tied", "heaped", "gap", "offsets"])
@pytest.mark.parametrize("build", [ks.locpoly, ks.loess])
def test_curves_and_bands_have_no_steps(build, name):
    data = design(name)
    band = build("y ~ x", data).fit().conf_band({"x": np.linspace(0.02, 0.98, 4000)})
    assert np.abs(np.diff(band[["mean", "lower", "upper"]], axis=0)).max() < 0.01


@pytest.mark.parametrize("width", [1, 10, 1000])
def test_a_gap_is_crossed_without_a_spike(width):
    data = sample(n=400)
    data["x"] += width * (data.x > 0.5)
    curve = ks.locpoly("y ~ x", data).fit().predict({"x": np.linspace(0.5, 0.5 + width, 2000)})
    assert data.y.min() < curve.min() and curve.max() < data.y.max()


@kinds()
@pytest.mark.parametrize("name", ["skewed", "offsets"])
def test_the_order_of_the_rows_changes_nothing(model, name):
    data, new = design(name, 2500), at([0.05, 0.3, 0.6])
    data["z"] = data.z.round(1)
    first, second = (model(rows).fit() for rows in (data, data.sample(frac=1, random_state=1)))
    assert first.span == second.span
    assert_allclose(numbers(first, new), numbers(second, new), rtol=1e-7)
    assert_allclose(first.conf_int(), second.conf_int(), rtol=1e-5, atol=1e-8)


@kinds(but=["gam"])
def test_the_span_given_back_reproduces_the_fit(model):
    data, new = design("skewed"), at([0.05, 0.3, 0.6])
    res = model(data).fit()
    pooling = {"factor_bandwidth": res.factor_bandwidth}
    for span in (res.span, pickle.loads(pickle.dumps(res.span))):
        assert_allclose(model(data, span=span, **pooling).fit().predict(new), res.predict(new))
    again = model(data, span=res.span, degree=res.model.degree, **pooling).fit()
    assert_allclose(again.predict(new), res.predict(new))


def test_any_other_span_is_a_share_of_the_nearest_rows():
    data = sample()
    span = round(ks.locpoly("y ~ x", data).fit().span, 3)
    local = ks.locpoly("y ~ x", data, span=span).fit().local_fit(0.5)
    assert local.design.shape == (100, 2)
    assert np.count_nonzero(local.weights) == int(100 * span) - 1


@pytest.mark.parametrize("degree", range(4))
def test_a_given_degree_is_obeyed(degree):
    data = sample()
    res = ks.locpoly("y ~ x", data, degree=degree).fit()
    assert res.local_fit(0.5).design.shape == (100, degree + 1)
    assert_allclose(res.smoother @ data.x**degree, data.x**degree, atol=1e-9)
    assert_allclose(
        ks.locpoly("y ~ x", data, span=res.span, degree=degree).fit().fittedvalues,
        res.fittedvalues,
    )


@kinds("locpoly", "loess", "nadaraya_watson", "surface", "factor")
@pytest.mark.usefixtures("each_engine")
def test_each_point_is_one_least_squares_problem(model):
    data = design("gap", 200)
    res = model(data).fit()
    assert_allclose(res.smoother_matrix @ data.y, res.fittedvalues, rtol=1e-9)
    assert_allclose(res.smoother.T @ data.y, res.smoother_matrix.T @ data.y, rtol=1e-8)
    # The points lie at an end, among the rows, in the gap and past the other end.
    for x in (data.x.min(), 0.1, 0.3, 0.5, 1.1):
        local = res.local_fit(at([x]))
        root, y = np.sqrt(local.weights), np.r_[data.y, np.zeros(len(local.weights) - len(data))]
        beta = np.linalg.lstsq(local.design * root[:, None], y * root, rcond=None)[0]
        assert_allclose([beta[0], local.params[0]], res.predict(at([x])).iloc[0], rtol=1e-6)


@pytest.mark.usefixtures("each_engine")
def test_a_damped_likelihood_solves_its_working_problem():
    data = design("gap")
    data["y"] = np.random.default_rng(0).poisson(np.exp(np.sin(8 * data.x) + 1))
    res = ks.local_glm("y ~ x", data, family="poisson").fit()
    for x in (0.1, 0.5):
        local = res.local_fit(x)
        assert local.params[0] == pytest.approx(res.predict([x], which="linear")[0], abs=1e-6)


@kinds("locpoly", "loess", "robust", "semipar", "local_glm", "factor")
def test_shared_offsets_are_allowed_for_and_named(model):
    shared = model(design("offsets")).fit()
    assert shared.hat_trace < 14
    assert "share more than the curve" in notes(shared)
    assert "share more" not in notes(model(design("tied")).fit())


@pytest.mark.slow
@kinds("locpoly", "loess", "robust", "semipar", "local_glm", "factor")
def test_mere_ties_are_seldom_taken_for_shared_offsets(model):
    assert sum("share more" in notes(model(design("tied", seed=s)).fit()) for s in range(10)) <= 1


@pytest.mark.slow
def test_the_band_covers_under_shared_offsets():
    grid, hits = np.linspace(0.1, 0.9, 50), []
    for seed in range(200):
        band = ks.locpoly("y ~ x", design("offsets", seed=seed)).fit().conf_band({"x": grid})
        hits.append(((band.lower < rise(grid)) & (rise(grid) < band.upper)).all())
    assert np.mean(hits) >= least(200)


@kinds("locpoly", "loess", "nadaraya_watson", "local_glm")
def test_few_values_with_many_rows_are_followed(model):
    rng = np.random.default_rng(0)
    x, steps = rng.integers(19, size=20_000), 10 + rng.normal(0, 0.5, 19)
    data = pd.DataFrame({"x": x, "y": steps[x] + rng.normal(0, 0.5, len(x))})
    means = data.groupby("x").y.transform("mean")
    assert_allclose(model(data).fit().fittedvalues, means, atol=0.01)


@pytest.mark.parametrize("name", ["skewed", "tied"])
def test_a_bootstrap_sample_gets_about_the_same_smoothness(name):
    data = design(name, 1000)
    rows = [data.sample(frac=1, replace=True, random_state=seed) for seed in range(8)]
    traces = [ks.locpoly("y ~ x", each).fit().hat_trace for each in (data, *rows)]
    assert 0.7 < np.median(traces[1:]) / traces[0] < 1.3 and max(traces) < 2 * traces[0]


def test_one_wild_row_in_a_sparse_tail_does_not_narrow_the_window():
    data = sample(np.random.default_rng(0).exponential(12, 5000).round() / 100)
    wild = data.assign(y=data.y.mask(data.x == np.sort(data.x)[-8], 25.0))
    assert (
        ks.locpoly("y ~ x", wild).fit().hat_trace < 1.5 * ks.locpoly("y ~ x", data).fit().hat_trace
    )


@pytest.mark.parametrize(
    "mean",
    [lambda x: np.exp(-(((x - 0.5) / 0.02) ** 2)), lambda x: np.sin(60 * x * x)],
    ids=["peak", "chirp"],
)
@pytest.mark.slow
def test_sharp_features_are_fitted_as_well_as_by_aicc(mean):
    errors = np.zeros(2)
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = rng.random(1000)
        y = mean(x) + rng.normal(0, 0.2, 1000)
        fits = (ks.LocalPolynomial(y, x, span=span).fit() for span in ("auto", "aicc"))
        errors += [np.mean((res.fittedvalues - mean(x)) ** 2) for res in fits]
    assert errors[0] < 1.1 * errors[1]


def test_a_sharp_start_leaves_the_later_slopes_of_use():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 20, 7000)
    y = 8 * x * np.exp(-2 * x) + 0.03 * (x - 5) ** 2 + rng.standard_normal(7000)
    grid = np.linspace(0.5, 19.5, 77)
    band = ks.LocalPolynomial(y, x).fit().conf_band(grid, deriv=1)
    assert (band.lower[grid > 9] > 0).mean() > 0.75


def rounded_surface(n=15_000):
    """Return predictors that are rounded, heaped, skewed and nearly collinear."""
    rng = np.random.default_rng(0)
    size = np.where(rng.random(n) < 0.3, 1.0, rng.lognormal(-0.3, 0.5, n).round(2))
    data = pd.DataFrame({"size": size, "g": rng.choice(list("abc"), n, p=[0.8, 0.15, 0.05])})
    data["depth"] = rng.normal(60, 1.5, n).round(1)
    data["twin"] = size + 0.02 * rng.standard_normal(n)
    data["whole"] = np.where(rng.random(n) < 0.98, 1, 0.1) * rng.normal(57, 2, n).round()
    return data.assign(y=np.log(size) * 3 - 0.1 * data.depth + size * rng.normal(0, 0.3, n))


@pytest.mark.parametrize("terms", ["size + g", "size + depth", "size + twin", "twin + whole + g"])
@pytest.mark.parametrize("options", [{}, {"span": 0.02, "degree": 2}], ids=["auto", "span"])
def test_large_real_surfaces_agree_with_the_exact_fit(terms, options):
    data = rounded_surface()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ks.SelectionWarning)
        res = ks.locpoly(f"y ~ {terms}", data, **options).fit()
    window = {"span": res.span, "factor_bandwidth": res.factor_bandwidth}
    exact = ks.locpoly(f"y ~ {terms}", data, exact=True, **options | window).fit()
    assert (
        abs(res.fittedvalues - exact.fittedvalues) < 0.15 * exact.get_prediction().se_mean
    ).all()
    assert (abs(res.params - exact.params) < 0.25 * exact.bse).all()
    assert_allclose(res.bse, exact.bse, rtol=0.1)


@pytest.mark.parametrize("jitter", [0.0, 1e-13])
def test_a_heap_among_many_distinct_rows_is_not_halved_for_ever(jitter):
    rng = np.random.default_rng(0)
    x = np.r_[rng.random(11_000), 0.5 + jitter * rng.standard_normal(4000)]
    data = sample(x)
    fits = [
        KINDS["factor"](data, span=0.05, factor_bandwidth=0.1, exact=e).fit() for e in (False, True)
    ]
    assert_allclose(fits[0].fittedvalues, fits[1].fittedvalues, atol=0.01)


def test_a_heap_without_events_does_not_shrink_the_window():
    rng = np.random.default_rng(0)
    x = np.maximum(rng.normal(800, 480, 4000), 0)
    y = 1 * (0.0055 * x - 10.6 > rng.logistic(size=4000))
    for model in (ks.LocalGLM, ks.AdditiveModel):
        assert model(y, x, family="binomial").fit().hat_trace < 8


@pytest.mark.parametrize(("model", "terms"), [(ks.locpoly, "x + z"), (ks.gam, "lo(x, z)")])
def test_a_surface_stays_in_range_between_arcs_of_rows(model, terms):
    rng = np.random.default_rng(0)
    angle, far = rng.uniform(0, 2, 800), rng.choice([1, 3], 800) + 0.07 * rng.standard_t(2, 800)
    y = np.tanh(10 * (far - np.round(far))) + 0.1 * rng.normal(size=800)
    data = {"x": far * np.cos(angle), "z": far * np.sin(angle), "y": y}
    assert model(f"y ~ {terms}", data).fit().conf_band()["mean"].abs().max() < 6


def test_events_at_tied_values_are_not_taken_for_copies():
    rng = np.random.default_rng(0)
    x = rng.integers(50, 95, 3000)
    model = ks.LocalGLM(1 * (0.1 * (x - 75) > rng.logistic(size=3000)), x, family="binomial")
    default, plain = (model.fit(each).get_prediction([70]).se_mean for each in (None, "HC0"))
    assert default == pytest.approx(plain, rel=0.15)
