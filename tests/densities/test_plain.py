import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, stats

import kernstat as ks
from kernstat.smoothers.kernels import KERNELS

SELECTORS = ["plugin", "rot", "cv"]


@pytest.fixture
def frame(rng):
    x, z = rng.normal(size=(2, 200))
    y, w = np.sin(x) + 0.4 * rng.normal(size=200), rng.uniform(0.2, 3, 200)
    return pd.DataFrame({"x": x, "z": z, "y": y, "w": w})


def product_kernel(kernel, rows, at, h):
    return (ks.get_kernel(kernel)((at[:, None] - rows) / h) / h).prod(axis=2)


def selected(x, selector="plugin", **options):
    return ks.KernelDensity(x, bandwidth=selector, **options).fit().bandwidth


# The estimate


@pytest.mark.parametrize("nobs", [100, 5000])
@pytest.mark.parametrize("weighted", [False, True])
def test_one_variable_matches_scipy(rng, nobs, weighted):
    x = rng.lognormal(size=nobs).round(2)
    weights = rng.uniform(0.1, 5, nobs) if weighted else None
    peer, at = stats.gaussian_kde(x, weights=weights), np.linspace(-3, 40, 300)
    res = ks.KernelDensity(x, bandwidth=peer.covariance[0, 0] ** 0.5, weights=weights).fit()
    assert_allclose(res.pdf(at), peer(at), rtol=1e-10, atol=1e-14)
    assert_allclose(res.pdf()[:50], peer(x[:50]), rtol=1e-10)


def test_joint_density_matches_scipy(rng):
    # scipy's kernel has the data's covariance, so it is a product kernel for uncorrelated columns.
    x = rng.normal(size=(1000, 2))
    x = np.linalg.qr(x - x.mean(axis=0))[0] * [30, 90]
    peer, at = stats.gaussian_kde(x.T), 2 * rng.normal(size=(100, 2))
    res = ks.KernelDensity(x, bandwidth=np.diag(peer.covariance) ** 0.5).fit()
    assert_allclose(res.pdf(at), peer(at.T), rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("formula", "first", "given"),
    [("~ x", "x", ""), ("~ x + z", "xz", ""), ("y ~ x", "y", "x"), ("y ~ x + z", "y", "xz")],
)
def test_density_and_standard_error_are_their_definitions(frame, kernel, formula, first, given):
    h = pd.Series({"x": 0.7, "y": 0.5, "z": 0.9})[[*first, *given]]
    new = frame[:30] * 0.8

    def weights(names):
        names = list(names)
        return product_kernel(kernel, frame[names].values, new[names].values, h[names].values)

    l = weights(given) * frame.w.values
    l /= l.sum(axis=1, keepdims=True)
    density = (l * weights(first)).sum(axis=1)
    error = np.linalg.norm(l * (weights(first) - density[:, None]), axis=1)
    res = ks.kde(formula, frame, kernel=kernel, bandwidth=h, weights="w").fit()
    table = res.get_prediction(new).summary_frame()
    assert_allclose(res.pdf(new), density, atol=1e-12)
    assert_allclose(table[["mean", "mean_se"]].T, [density, error], atol=1e-10)


@pytest.mark.parametrize("kernel", ["gaussian", "triweight"])
def test_conditional_mean_is_the_nadaraya_watson_fit(frame, kernel):
    options = {"kernel": kernel, "weights": "w"}
    res = ks.kde("y ~ x", frame, bandwidth={"x": 0.4, "y": 0.6}, **options).fit()
    regression = ks.nadaraya_watson("y ~ x", frame, bandwidth=0.4, **options).fit()
    y = np.linspace(-7, 7, 2001)
    for x in (-0.8, 0.0, 0.7):
        density = res.pdf({"y": y, "x": x}).to_numpy()
        assert integrate.trapezoid(density, y) == pytest.approx(1, abs=1e-8)
        mean = regression.predict({"x": [x]}).iloc[0]
        assert integrate.trapezoid(y * density, y) == pytest.approx(mean, abs=1e-8)


@pytest.mark.parametrize("kernel", ["uniform", "tricube", "gaussian"])
@pytest.mark.parametrize("shape", [(100, 1), (5000, 1), (100, 2), (5000, 2)])
def test_an_empty_window_has_density_zero(rng, kernel, shape):
    res = ks.KernelDensity(rng.normal(size=shape), kernel=kernel, bandwidth=0.3).fit()
    table = res.get_prediction(np.full((3, shape[1]), [[-50.0], [50.0], [1e6]])).summary_frame()
    assert_allclose(table[["mean", "mean_se", "mean_ci_lower"]], 0, atol=1e-300)
    assert (table["mean_ci_upper"] > 0).all()


def test_conditioning_on_an_empty_window_is_nan_with_one_warning(frame):
    res = ks.kde("y ~ x", frame, kernel="biweight", bandwidth=0.5).fit()
    new = {"y": [0, 50, 0], "x": [0, 0, 50]}
    for method in (res.pdf, lambda new: res.get_prediction(new).predicted_mean):
        with pytest.warns(ks.SparseDataWarning, match="1 of 3 points") as caught:
            values = np.asarray(method(new))
        assert len(caught) == 1 and values[0] > 0 and values[1] == 0 and np.isnan(values[2])


def test_a_million_rows_need_no_pairs(rng):
    x = rng.normal(size=1_000_000)
    res = ks.KernelDensity(x, bandwidth="plugin").fit()
    assert res.bandwidth == pytest.approx(1.059 * 1e6**-0.2, rel=0.03)
    assert_allclose(res.pdf(), stats.norm.pdf(x), atol=0.005)


@pytest.mark.slow
def test_intervals_cover(rng):
    at = stats.gamma(3).ppf(np.linspace(0.02, 0.98, 15))
    truth, covered = stats.gamma(3).pdf(at), []
    for _ in range(600):
        lower, upper = (
            ks.KernelDensity(rng.gamma(3, size=300)).fit().get_prediction(at).conf_int().T
        )
        covered.append((lower <= truth) & (truth <= upper))
    assert 0.94 < np.mean(covered) < 0.96
    assert np.mean(covered, axis=0).min() > 0.91


def test_bias_correction_changes_only_the_intervals(frame):
    model = ks.kde("~ x", frame)
    on, off = (model.fit(bias_correction=b).get_prediction().summary_frame() for b in (True, False))
    assert_array_equal(on[["mean", "mean_se"]], off[["corrected", "corrected_se"]])
    assert on["corrected_se"].mean() > on["mean_se"].mean()


# The bandwidth


def test_plugin_solves_sheather_and_jones_equation(rng):
    x = np.r_[rng.normal(size=150), rng.normal(4, 0.4, 100)]
    n, apart = len(x), x[:, None] - x
    scale = min(x.std(), stats.iqr(x) / 1.349)

    def psi(polynomial, h):
        u = apart / h
        return (np.polyval(polynomial, u) * stats.norm.pdf(u)).mean() / h ** len(polynomial)

    fourth, sixth = [1, 0, -6, 0, 3], [1, 0, -15, 0, 45, 0, -15]
    ratio = -psi(fourth, 1.24 * scale * n ** (-1 / 7)) / psi(sixth, 1.23 * scale * n ** (-1 / 9))

    def excess(h):
        return h - (2 * np.pi**0.5 * n * psi(fourth, 1.357 * (ratio * h**5) ** (1 / 7))) ** -0.2

    assert selected(x) == pytest.approx(optimize.brentq(excess, 0.05, 2), rel=1e-3)


def test_cv_minimises_the_least_squares_criterion(rng):
    x = rng.gamma(2, size=120)
    apart, grid = x[:, None] - x, np.geomspace(0.05, 1, 150)
    others = apart[~np.eye(len(x), dtype=bool)]
    scores = [
        stats.norm.pdf(apart, 0, 2**0.5 * h).mean() - 2 * stats.norm.pdf(others, 0, h).mean()
        for h in grid
    ]
    assert selected(x, "cv") == pytest.approx(grid[np.argmin(scores)], rel=0.03)


def test_rule_of_thumb_and_its_conversion_between_kernels():
    x = np.linspace(0, 1, 500)
    assert selected(x, "rot") == pytest.approx(1.0592 * x.std() * 500**-0.2, rel=1e-4)
    assert selected(x, kernel="epanechnikov") == pytest.approx(2.2138 * selected(x), rel=1e-4)


@pytest.mark.parametrize("selector", SELECTORS)
def test_selectors_ignore_units_order_outliers_and_point_masses(rng, selector):
    x = rng.normal(size=1000)
    h = selected(x, selector)
    assert selected(x * 1e-9, selector) == pytest.approx(h * 1e-9, rel=1e-6, abs=0)
    assert selected(x[::-1] + 1.7e9, selector) == pytest.approx(h, rel=1e-5)
    assert selected(x, selector, weights=np.full(1000, 1e6)) == pytest.approx(h)
    for spoilt in (np.r_[x, 1e9], np.r_[x, np.zeros(1500)], x.round(1)):
        assert selected(spoilt, selector) == pytest.approx(h, rel=0.03)


def test_rounded_data_give_no_comb(rng):
    res = ks.KernelDensity(rng.normal(0, 3, 50_000).round()).fit()
    at = np.arange(-4, 4, 0.25)
    assert_allclose(res.pdf(at), stats.norm.pdf(at, 0, 3), rtol=0.06)


def test_cv_warns_of_repeated_rows(rng):
    with pytest.warns(ks.SelectionWarning, match="plugin"):
        selected(np.tile(rng.normal(size=200), 3), "cv")


def test_several_bandwidths_follow_the_dependence(rng):
    x = rng.normal(size=2000)
    rows = np.column_stack([x, np.sin(2 * x) + 0.2 * rng.normal(size=2000)])
    h = selected(rows, "cv")
    assert (h < 0.6 * selected(rows, "rot")).all() and (h > 0.03).all()
    assert_allclose(selected(rows[::-1] * [1e6, 1e-6], "cv"), h * [1e6, 1e-6], rtol=1e-6)
    assert_allclose(selected(np.r_[rows, [[1e5, -1e5]]], "cv"), h, rtol=0.3)


def test_an_irrelevant_given_variable_is_smoothed_more(frame):
    h = ks.kde("y ~ x + z", frame).fit().bandwidth
    assert h["z"] > 2 * h["x"]


@pytest.mark.parametrize("formula", ["~ x", "y ~ x"])
def test_giving_the_bandwidth_back_reproduces_the_fit(frame, formula):
    res = ks.kde(formula, frame, bandwidth="cv").fit()
    assert_allclose(ks.kde(formula, frame, bandwidth=res.bandwidth).fit().pdf(), res.pdf())


# Data in and out


def test_arrays_and_formulas_agree(frame):
    res = ks.kde("y ~ x + z", frame, bandwidth=[0.3, 0.5, 0.8]).fit()
    rows = frame[["y", "x", "z"]].to_numpy()
    arrays = ks.KernelDensity(rows[:, 0], rows[:, 1:], bandwidth=[0.3, 0.5, 0.8]).fit()
    labelled = ks.KernelDensity(frame.y, frame[["x", "z"]], bandwidth=res.bandwidth).fit()
    assert isinstance(arrays.pdf(), np.ndarray)
    assert_allclose(arrays.pdf(rows), res.pdf())
    pd.testing.assert_series_equal(labelled.pdf(frame), res.pdf())
    assert (labelled.model.endog_names, labelled.model.exog_names) == (["y"], ["x", "z"])


def test_a_formula_sees_the_callers_functions(frame):
    def double(x):
        return 2 * x

    res = ks.kde("double(y) ~ x", frame, bandwidth=[0.6, 0.5]).fit()
    assert_allclose(2 * res.pdf(frame), ks.kde("y ~ x", frame, bandwidth=[0.3, 0.5]).fit().pdf())


def test_missing_rows_and_zero_weights_are_dropped(frame):
    spoilt = frame.assign(x=frame.x.mask(frame.index < 5), w=frame.w.mask(frame.index > 189, 0))
    res = ks.kde("~ x", spoilt[::-1], weights="w").fit()
    clean = ks.kde("~ x", frame[5:190], weights="w").fit()
    pd.testing.assert_series_equal(res.pdf()[::-1], clean.pdf(), rtol=1e-9)
    assert res.pdf(spoilt).isna().tolist() == [True] * 5 + [False] * 195


def test_dates_have_a_density_per_day(frame):
    start = pd.Timestamp("2024-03-01", tz="Europe/Paris")
    dated = frame.assign(t=start + pd.to_timedelta(10 * frame.x, unit="D"), days=10 * frame.x)
    res, plain = ks.kde("~ t", dated).fit(), ks.kde("~ days", dated).fit()
    assert res.bandwidth / pd.Timedelta("1D") == pytest.approx(plain.bandwidth)
    assert_allclose(res.pdf(dated), plain.pdf(), rtol=1e-8)
    assert "per day" in res.summary().as_text()
    given = ks.kde("t ~ y", dated, bandwidth={"t": "36h", "y": 0.3}).fit()
    assert_allclose(given.pdf(), ks.kde("days ~ y", dated, bandwidth=[1.5, 0.3]).fit().pdf())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ x", {"bandwith": 1}, "Did you mean 'bandwidth'"),
        ("~ x", {"span": 0.3}, "Unknown keyword 'span'"),
        ("~ x", {"kernel": "gausian"}, "Did you mean 'gaussian'"),
        ("~ x", {"bandwidth": "plug-in"}, "Did you mean 'plugin'"),
        ("~ x", {"bandwidth": 0}, "must be positive"),
        ("~ x", {"bandwidth": np.abs}, "cannot be a function"),
        ("~ x + z", {"bandwidth": "plugin"}, "for one variable"),
        ("y ~ x", {"bandwidth": [1, 2, 3]}, "one value for each of y, x"),
        ("~ C(x > 0)", {}, "has levels"),
        ("y ~ y", {}, "both sides"),
        ("~ I(0 * x)", {}, "constant"),
        ("y ~ xx", {}, "Did you mean 'x'"),
    ],
)
def test_mistakes_are_explained(frame, formula, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ks.kde(formula, frame, **options)


def test_mistakes_with_arrays_are_explained(frame, rng):
    with pytest.raises(ValueError, match="indexes"):
        ks.KernelDensity(frame.y, frame.x[::-1])
    with pytest.raises(ValueError, match="both endog and exog"):
        ks.KernelDensity(frame.x, frame)
    with pytest.raises(ValueError, match="at most 6"):
        ks.KernelDensity(rng.normal(size=(50, 7)))


# Summary and plot


def test_summary_shows_the_bandwidth_and_any_point_mass(frame):
    res = ks.KernelDensity(frame.x.clip(0).rename("<b>x</b>"), bandwidth="plugin").fit()
    summary = res.summary()
    assert float(summary.tables[1].data[1][1]) == pytest.approx(res.bandwidth, rel=1e-3)
    assert "Sheather-Jones" in summary.as_text() and "point mass" in summary.notes[1]
    assert "<b>" not in summary.as_html()


@pytest.mark.parametrize(
    ("formula", "axes", "lines"),
    [("~ t", 1, 2), ("~ t + y", 1, 1), ("~ t + y + z", 3, 1), ("y ~ t", 1, 3), ("y ~ t + z", 1, 3)],
)
def test_plots(frame, formula, axes, lines):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    dated = frame.assign(t=pd.Timestamp("2024-01-01") + pd.to_timedelta(30 * frame.x, unit="D"))
    res = ks.kde(formula, dated, bandwidth="rot").fit()
    fig = res.plot()
    fig.canvas.draw()
    assert (len(fig.axes), len(fig.axes[0].lines)) == (axes, lines)
    assert fig.axes[0].get_xlabel() == res.model.endog_names[0]
    assert "nan" not in res.summary().as_text()
    plt.close(fig)


def test_cross_validation_does_not_mistake_its_bins_for_ties():
    x = np.random.default_rng(0).standard_cauchy(1_000_000)
    cv, plugin = (ks.KernelDensity(x, bandwidth=name).fit().bandwidth for name in ("cv", "plugin"))
    assert 0.5 < cv / plugin < 2
