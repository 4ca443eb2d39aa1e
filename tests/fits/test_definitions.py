"""The results against their definitions, written out with dense matrices."""

import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kernstat as ks
from tests.kinds import at, sample

pytestmark = pytest.mark.filterwarnings("error")
TEXTBOOK = {"cov_type": "nonrobust", "bias_correction": False}
GRID = np.array([0.05, 0.3, 0.62, 0.9])
KERNELS = {
    "uniform": lambda u: 0.5 * (u <= 1),
    "triangular": lambda u: np.maximum(1 - u, 0),
    "epanechnikov": lambda u: 3 / 4 * np.maximum(1 - u**2, 0),
    "biweight": lambda u: 15 / 16 * np.maximum(1 - u**2, 0) ** 2,
    "triweight": lambda u: 35 / 32 * np.maximum(1 - u**2, 0) ** 3,
    "tricube": lambda u: 70 / 81 * np.maximum(1 - u**3, 0) ** 3,
    "gaussian": stats.norm.pdf,
}
DATA = sample(n=90).assign(w=np.random.default_rng(1).uniform(0.5, 2, 90))
X, Y, Z, N = DATA.x.to_numpy(), DATA.y.to_numpy(), DATA.z.to_numpy(), len(DATA)


def kernel_weights(distance, kernel="tricube", span=None, bandwidth=None):
    if span is not None:
        ranked = np.sort(distance)
        bandwidth = ranked[int(span * N + 1e-5) - 1] if span <= 1 else ranked[-1] * span**0.5
        bandwidth /= 2.5 if kernel == "gaussian" else 1
    return KERNELS[kernel](distance / bandwidth)


def solve(design, weights):
    return np.linalg.pinv(design * np.sqrt(weights)[:, None]) * np.sqrt(weights)


def design(x0, degree):
    return np.column_stack([(X - x0) ** j / math.factorial(j) for j in range(degree + 1)])


def rows(points, degree, deriv=0, w=1.0, **window):
    """Return l(x) at each point."""
    weights = [w * kernel_weights(np.abs(X - x0), **window) for x0 in points]
    pairs = zip(points, weights, strict=True)
    return np.array([solve(design(x0, degree), each)[deriv] for x0, each in pairs])


def deltas(matrix, w):
    residual = np.eye(N) - np.sqrt(w)[:, None] * matrix / np.sqrt(w)
    square = residual @ residual.T
    return np.trace(square), np.trace(square @ square)


@pytest.fixture(
    scope="module",
    params=[
        (0, False, {"kernel": "gaussian", "bandwidth": 0.08}),
        (1, False, {"span": 0.4}),
        (1, True, {"kernel": "epanechnikov", "bandwidth": 0.3}),
        (1, False, {"kernel": "uniform", "bandwidth": 0.25}),
        (2, True, {"kernel": "gaussian", "span": 0.5}),
        (2, False, {"kernel": "triangular", "span": 1.7}),
        (3, True, {"kernel": "biweight", "span": 0.7}),
    ],
    ids=str,
)
def case(request):
    degree, weighted, window = request.param
    w = DATA.w.to_numpy() if weighted else np.ones(N)
    model = ks.locpoly("y ~ x", DATA, degree=degree, weights="w" if weighted else None, **window)
    return SimpleNamespace(
        model=model,
        res=model.fit(**TEXTBOOK),
        degree=degree,
        window=window,
        w=w,
        matrix=rows(X, degree, w=w, **window),
        rows=lambda points, degree, deriv=0: rows(points, degree, deriv, w, **window),
    )


def assert_smoother(res, matrix, w):
    block = np.random.default_rng(2).normal(size=(N, 3))
    assert_allclose(res.smoother_matrix, matrix, atol=1e-9)
    assert_allclose(res.fittedvalues, matrix @ Y, rtol=1e-9)
    assert_allclose(res.hat_diag, np.diag(matrix), atol=1e-9)
    for operand in (block, block[:, 0]):
        assert_allclose(res.smoother @ operand, matrix @ operand, atol=1e-8)
        assert_allclose(res.smoother.T @ operand, matrix.T @ operand, atol=1e-8)
    assert_allclose([res.df_resid, res.delta2], deltas(matrix, w), rtol=1e-8)


def test_the_smoother(case):
    assert_smoother(case.res, case.matrix, case.w)


def test_the_statistics(case):
    res, matrix, w = case.res, case.matrix, case.w
    resid, k, delta1 = Y - matrix @ Y, np.trace(matrix), deltas(matrix, w)[0]
    ssr = w @ resid**2
    llf = -N / 2 * (np.log(2 * np.pi * ssr / N) + 1) + np.log(w).sum() / 2
    expected = {
        "ssr": ssr,
        "scale": ssr / delta1,
        "hat_trace": k,
        "enp": (w[:, None] * matrix**2 / w).sum(),
        "effective_dim": N - delta1,
        "df_model": N - delta1 - 1,
        "llf": llf,
        "aic": -2 * llf + 2 * k,
        "bic": -2 * llf + k * np.log(N),
        "aicc": -2 * llf + 2 * N * (k + 1) / (N - k - 2),
        "gcv": N * ssr / (N - k) ** 2,
        "cv": np.mean(w * (resid / (1 - np.diag(matrix))) ** 2),
    }
    assert {name: getattr(res, name) for name in expected} == pytest.approx(expected, rel=1e-8)
    assert res.estimate_scale("unbiased") == res.scale
    assert res.estimate_scale("trace") == pytest.approx(ssr / (N - k))
    other = ks.locpoly("y ~ x", DATA, span=0.9, weights=w).fit()
    assert res.estimate_scale("difference") == pytest.approx(other.estimate_scale("difference"))


def test_the_local_fit(case):
    local = case.res.local_fit(0.3)
    weights = case.w * kernel_weights(np.abs(X - 0.3), **case.window)
    assert_allclose(local.design, design(0.3, case.degree), atol=1e-12)
    assert_allclose(local.weights, weights, atol=1e-12)
    assert_allclose(local.smoother_rows, solve(local.design, weights), atol=1e-8)
    slopes = [case.res.predict([0.3], deriv=j)[0] for j in range(case.degree + 1)]
    assert_allclose(local.params, slopes, rtol=1e-7)


@pytest.mark.parametrize("deriv", [0, 1, 2])
def test_the_textbook_interval(case, deriv):
    l = case.rows(GRID, max(case.degree, deriv), deriv)
    delta1, delta2 = deltas(case.matrix, case.w)
    se = np.sqrt(case.res.scale * (l**2 / case.w).sum(axis=1))
    half = stats.t.ppf(0.95, delta1**2 / delta2) * se
    table = case.res.get_prediction(at(GRID), deriv=deriv).summary_frame(alpha=0.1)
    expected = np.c_[l @ Y, se, l @ Y - half, l @ Y + half]
    assert_allclose(table.iloc[:, :4], expected, rtol=1e-7)
    assert_allclose(table[["corrected", "corrected_se"]], expected[:, :2], rtol=1e-7)


@pytest.mark.parametrize("deriv", [0, 1, 2])
def test_the_corrected_fit(case, deriv):
    degree = max(case.degree, deriv)
    l = case.rows(GRID, degree + (1 if (degree - deriv) % 2 else 2), deriv)
    res = case.model.fit("nonrobust")
    table = res.get_prediction(at(GRID), deriv=deriv).summary_frame()
    assert_allclose(table["mean"], case.res.predict(at(GRID), deriv=deriv))
    assert_allclose(table.corrected, l @ Y, rtol=1e-6)
    assert_allclose((table.mean_ci_lower + table.mean_ci_upper) / 2, l @ Y, rtol=1e-6)
    assert_allclose(table.corrected_se**2, res.scale * (l**2 / case.w).sum(axis=1), rtol=1e-6)
    assert_allclose(res.conf_band(at(GRID), deriv=deriv).corrected, l @ Y, rtol=1e-6)


def test_the_average_slope(case):
    res, l = case.res, case.rows(X, max(case.degree, 1), 1).mean(axis=0)
    delta1, delta2 = deltas(case.matrix, case.w)
    se = np.sqrt(res.scale * (l**2 / case.w).sum())
    t = stats.t(delta1**2 / delta2)
    assert_allclose([res.params["x"], res.bse["x"]], [l @ Y, se], rtol=1e-7)
    assert_allclose(res.conf_int().loc["x"], l @ Y + np.array(t.interval(0.95)) * se, rtol=1e-7)
    assert_allclose(res.pvalues, 2 * t.sf(abs(l @ Y / se)), rtol=1e-6)
    assert_allclose(res.cov_params(), se**2, rtol=1e-7)


@pytest.mark.parametrize("name", KERNELS)
def test_kernels(name):
    kernel, u = ks.get_kernel(name), np.linspace(-8, 8, 160_000)
    values, step = KERNELS[name](np.abs(u)), u[1] - u[0]
    assert_allclose(kernel(u), values, atol=1e-12)
    assert kernel.mu2 == pytest.approx(u**2 @ values * step, rel=1e-3)
    assert kernel.roughness == pytest.approx(values @ values * step, rel=1e-3)


def test_a_bandwidth_function():
    res = ks.locpoly("y ~ x", DATA, bandwidth=lambda x: 0.1 + 0.3 * x).fit()
    matrix = np.vstack([rows([x0], 1, bandwidth=0.1 + 0.3 * x0) for x0 in X])
    assert_smoother(res, matrix, np.ones(N))


def trimmed_sd(values):
    cut = math.ceil(0.1 * N)
    return np.sort(values)[cut:-cut].std(ddof=1)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        (
            {"span": 0.5},
            lambda x, z: kernel_weights(np.hypot(x / trimmed_sd(X), z / trimmed_sd(Z)), span=0.5),
        ),
        (
            {"bandwidth": {"z": 0.7, "x": 0.4}},
            lambda x, z: KERNELS["tricube"](abs(x) / 0.4) * KERNELS["tricube"](abs(z) / 0.7),
        ),
        ({"span": 0.5, "parametric": "z"}, lambda x, z: kernel_weights(abs(x), span=0.5)),
    ],
    ids=["radial", "product", "parametric"],
)
def test_two_predictors(options, weights):
    res, w = ks.locpoly("y ~ x + z", DATA, weights="w", **options).fit(), DATA.w.to_numpy()
    steps = [(X - x, Z - z) for x, z in zip(X, Z, strict=True)]
    local = np.array([solve(np.c_[np.ones(N), *step], w * weights(*step)) for step in steps])
    assert_smoother(res, local[:, 0], w)
    assert_allclose(res.predict(deriv="z"), local[:, 2] @ Y, atol=1e-8)
    assert_allclose(res.local_fit(DATA[:1]).weights, w * weights(*steps[0]), atol=1e-12)


@pytest.mark.parametrize("ordered", [False, True])
def test_the_factor_kernel(ordered):
    codes = np.arange(N) % 3
    data = DATA.assign(g=pd.Categorical.from_codes(codes, ["low", "mid", "high"], ordered))
    res = ks.locpoly("y ~ x + g", data, bandwidth=0.4, factor_bandwidth={"g": 0.3}).fit()
    apart = np.abs(codes[:, None] - codes) if ordered else codes[:, None] != codes
    matrix = np.vstack([rows([X[i]], 1, w=0.3 ** apart[i], bandwidth=0.4) for i in range(N)])
    assert_smoother(res, matrix, np.ones(N))

    # Contrasts and the corrected fit do not pool the levels.
    curves = [rows(X, 2, w=codes == level, bandwidth=0.4) @ Y for level in range(3)]
    contrasts = np.mean(curves[1:] - curves[0], axis=1)
    assert_allclose(res.params[["g[T.mid]", "g[T.high]"]], contrasts, rtol=1e-7)
    band = res.conf_band({"x": X, "g": "high"}, versus={"x": X, "g": "low"})
    assert_allclose(band.corrected, curves[2] - curves[0], atol=1e-8)
    assert_allclose(res.get_prediction().summary_frame().corrected, np.choose(codes, curves))


@pytest.mark.parametrize("weighted", [False, True])
def test_speckmans_estimator(weighted):
    w = DATA.w.to_numpy() if weighted else np.ones(N)
    data = DATA.assign(z=Z + X**2)
    res = ks.semipar("y ~ lo(x, span=0.4) + C(g) + z", data, weights=w).fit(**TEXTBOOK)
    smooth, linear = rows(X, 1, w=w, span=0.4), np.c_[data.g == "b", data.z]
    rough = np.eye(N) - smooth
    coefficients = solve(rough @ linear, w) @ rough
    beta = coefficients @ Y
    assert_allclose(res.params, beta, rtol=1e-8)
    assert_allclose(res.cov_params(), res.scale * coefficients / w @ coefficients.T, rtol=1e-8)
    assert_smoother(res, smooth + rough @ linear @ coefficients, w)
    expected = rows(GRID, 1, w=w, span=0.4) @ (Y - linear @ beta) + 0.5 * beta[1]
    assert_allclose(res.predict(at(GRID)), expected, rtol=1e-8)
    arrays = ks.Semiparametric(Y, X, linear, span=0.4, weights=w).fit()
    assert_allclose(arrays.params, beta, rtol=1e-8)


def test_bisquare_steps():
    y, weights = np.where(np.arange(N) % 15, Y, 20), np.ones(N)
    for _ in range(2):
        resid = y - rows(X, 1, w=weights, span=0.4) @ y
        weights = np.maximum(1 - (resid / (6 * np.median(np.abs(resid)))) ** 2, 0) ** 2
    res = ks.LocalPolynomial(y, X, span=0.4, robust_iter=2).fit()
    assert_allclose(res.robust_weights, weights, atol=1e-8)
    assert_allclose(res.fittedvalues, rows(X, 1, w=weights, span=0.4) @ y, rtol=1e-8)
    assert_allclose(res.smoother_matrix @ y, res.fittedvalues, rtol=1e-8)


@pytest.mark.parametrize("window", [{"span": 0.4}, {"bandwidth": [0.6, 0.7]}])
@pytest.mark.parametrize("degree", [1, 2])
def test_exact_planes_and_quadratics(degree, window):
    curved = degree - 1
    y = 1 + 2 * X - 3 * Z + curved * (X * Z + X**2)
    res = ks.locpoly("y ~ x + z", DATA.assign(y=y), degree=degree, **window).fit()
    assert_allclose(res.fittedvalues, y, atol=1e-9)
    slopes = [2 + curved * (Z + 2 * X), -3 + curved * X]
    assert_allclose([res.predict(deriv=name) for name in "xz"], slopes, atol=1e-8)
    assert_allclose(res.params, np.mean(slopes, axis=1), rtol=1e-8)


def test_anova():
    small, large = (ks.loess("y ~ x", DATA, span=span).fit() for span in (0.9, 0.4))
    (a1, a2), (b1, b2) = (deltas(rows(X, 2, span=span), np.ones(N)) for span in (0.9, 0.4))
    f = (small.ssr - large.ssr) / (a1 - b1) / large.scale
    pvalue = stats.f.sf(f, (a1 - b1) ** 2 / abs(a2 - b2), b1**2 / b2)
    for table in (ks.anova(small, large), ks.anova(large, small)):
        assert_allclose(table.loc[1, ["F", "Pr(>F)"]], [f, pvalue], rtol=1e-7)
