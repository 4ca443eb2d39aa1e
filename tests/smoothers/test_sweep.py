"""The sweep, compiled and in plain NumPy, against the definition, on awkward designs."""

from contextlib import contextmanager
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernstat as ks
from kernstat.common.arrays import Points
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.jit import sweep as loops
from kernstat.smoothers.kernels import KERNELS
from kernstat.smoothers.line import direct
from kernstat.smoothers.line import windows as walks
from kernstat.smoothers.line.passes import Pass
from kernstat.smoothers.line.smoother import LineSmoother
from kernstat.smoothers.order import sort_values
from kernstat.smoothers.windows import Fixed, Nearest, Varying
from tests.engines import by_both, engine

DESIGNS = {
    "uniform": lambda rng, n: rng.random(n),
    "lognormal": lambda rng, n: rng.lognormal(sigma=1.5, size=n),
    "tied": lambda rng, n: rng.integers(0, 15, n).astype(float),
    "clumped": lambda rng, n: rng.integers(0, 9, n) + 1e-5 * rng.standard_normal(n),
    "gapped": lambda rng, n: rng.random(n) + 50 * (rng.random(n) < 0.5),
    "epoch": lambda rng, n: 1.7e9 + 1000 * rng.random(n),
}


def smoother(x, kernel, degree, window, weights=None):
    options = {"kernel": KERNELS[kernel], "degree": degree, "window": window, "weights": weights}
    return LineSmoother.of(x, **options)


@contextmanager
def sweeping(pays):
    """Take the sweep for every pass, or for none."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pass, "_pays", lambda *_: pays)
        yield


def exact_row(x, weights, at, degree):
    """l(at) from the normal equations in rational arithmetic, which loses no digits."""
    used = np.flatnonzero(weights)
    design = np.array(
        [[(Fraction(v) - Fraction(at)) ** j for j in range(degree + 1)] for v in x[used]]
    )
    weighted = design.T * np.array([Fraction(w) for w in weights[used]])
    system = np.hstack([weighted @ design, weighted])
    for j in range(degree, 0, -1):
        system[:j] -= np.outer(system[:j, j] / system[j, j], system[j])
    row = np.zeros(len(x))
    row[used] = system[0, degree + 1 :] / system[0, 0]
    return row


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**31),
    degree=st.integers(0, 7),
    order=st.integers(0, 2),
    size=st.floats(0.05, 1.3),
    fixed=st.booleans(),
    weighted=st.booleans(),
)
def test_the_sweeps_agree_with_the_direct_solver(
    design, kernel, seed, degree, order, size, fixed, weighted
):
    rng, n = np.random.default_rng(seed), 400
    x, y, v = np.sort(DESIGNS[design](rng, n)), rng.standard_normal(n), rng.random(n) + 0.1
    window = Fixed(np.array([size * x.std()])) if fixed else Nearest(size)
    swept = smoother(x, kernel, degree, window, rng.lognormal(size=n) if weighted else None)
    deriv = Deriv(min(order, degree))
    u = rng.standard_normal((1, n))
    places = (None, Points.numeric(rng.uniform(x[0], x[-1], 40)))

    def results(compiled, pays):
        with engine(compiled), sweeping(pays):
            return [swept.evaluate(at, [y], [v], deriv) for at in places], swept.transpose(None, u)

    wanted, transposed = results(False, False)
    for found, back in (results(True, True), results(False, True)):
        for ours, true in zip(found, wanted, strict=True):
            scale = np.sqrt(np.maximum(true.variances, 0 if deriv.order else 1))
            np.testing.assert_allclose(ours.values / scale, true.values / scale, rtol=0, atol=1e-8)
            np.testing.assert_allclose(ours.variances, true.variances, rtol=1e-8)
            np.testing.assert_allclose(ours.leverage, true.leverage, rtol=1e-8)
        np.testing.assert_allclose(back, transposed, rtol=0, atol=1e-8)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("degree", range(6))
def test_both_agree_with_rational_arithmetic(design, kernel, degree):
    rng = np.random.default_rng(degree)
    x, y = np.sort(DESIGNS[design](rng, 50)), rng.standard_normal(50)
    swept, row = smoother(x, kernel, degree, Nearest(0.75)), rng.integers(50)
    radius = np.sort(np.abs(x - x[row]))[36] / KERNELS[kernel].radius
    u = np.abs(x - x[row]) / radius
    weights = KERNELS[kernel](u) * (u < (1 if KERNELS[kernel].compact else np.inf))
    true = exact_row(x, weights, x[row], degree)
    for estimates in by_both(lambda: swept.evaluate(None, [y], [np.ones(50)])):
        assert estimates.values[0, row] == pytest.approx(true @ y, abs=1e-8)
        assert estimates.variances[0, row] == pytest.approx(true @ true, rel=1e-8)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("kernel", "degree"), [("tricube", 2), ("epanechnikov", 4), ("gaussian", 1)]
)
@pytest.mark.usefixtures("each_engine")
def test_large_data_stay_exact_and_off_the_quadratic_path(design, kernel, degree, monkeypatch):
    rng, n, solved = np.random.default_rng(1), 30_000, []
    x, y = np.sort(DESIGNS[design](rng, n)), rng.standard_normal(n)
    swept, solve = smoother(x, kernel, degree, Nearest(0.4)), direct.solve
    with monkeypatch.context() as patch:
        patch.setattr(direct, "solve", lambda x, *rest: solved.append(x.size) or solve(x, *rest))
        estimates = swept.evaluate(None, [y], [np.ones(n)])
        back = swept.transpose(None, np.ones((1, n)))[0]
    assert sum(solved) < n**2 / 60
    rows = np.r_[0, rng.integers(n, size=6), n - 1]
    true = swept.matrix(swept.points[rows])
    np.testing.assert_allclose(estimates.values[0, rows], true @ y, rtol=0, atol=1e-8)
    np.testing.assert_allclose(estimates.variances[0, rows], (true**2).sum(axis=1), rtol=1e-8)
    assert back @ y == pytest.approx(estimates.values.sum(), abs=1e-8 * n**0.5)


@pytest.mark.parametrize("design", [*DESIGNS.values(), lambda rng, n: rng.integers(0, 99, n) / 10])
@pytest.mark.parametrize("rank", [1, 7, 299, 300])
def test_searches_and_walks_find_the_very_same_windows(design, rank):
    rng, found = np.random.default_rng(rank), []
    x = np.sort(design(rng, 300))
    at = np.sort(np.r_[x, (x[1:] + x[:-1]) / 2, x[0] - 1, x[-1] + 1])
    for module in (walks, loops):
        radius, edges = np.empty(len(at)), np.zeros((3, len(at)), dtype=np.intp)
        module.nearest_radius(x, at, rank, radius)
        module.enclose(np.unique(x), at, radius, 1.0, edges)
        found.append([radius, *edges])
    np.testing.assert_array_equal(*found)


def test_a_bandwidth_function_may_move_the_edges_backwards():
    rng = np.random.default_rng(2)
    x, y = np.sort(rng.random(2000)), rng.standard_normal(2000)
    swept = smoother(x, "tricube", 2, Varying(lambda x: 0.1 + 0.06 * np.sin(60 * x)))
    np.testing.assert_allclose(*by_both(lambda: swept.apply(None, y)), atol=1e-9)


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_a_gaussian_curve_on_unsorted_rows_is_exact_far_into_its_tails(degree):
    rng = np.random.default_rng(3)
    x, y = rng.random(120_000), rng.standard_normal(120_000)
    res = ks.LocalPolynomial(y, x, kernel="gaussian", degree=degree, bandwidth=0.05).fit()
    for grid in (np.linspace(0, 1, 7), np.linspace(1.3, 1.55, 6)):
        true = [res.local_fit(x0).params[0] for x0 in grid]
        np.testing.assert_allclose(res.predict(grid), true, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("model", [ks.LocalPolynomial, ks.Loess, ks.NadarayaWatson])
@pytest.mark.parametrize(
    ("design", "n"), [*((design, 200) for design in DESIGNS), ("uniform", 1200)]
)
def test_which_smoother_ran_changes_no_result(model, design, n):
    rng = np.random.default_rng(4)
    x = DESIGNS[design](rng, n)
    y = np.sin(3 * (x - x.mean()) / x.std()) + 0.3 * rng.standard_normal(n)

    def outcome():
        res = model(y, x).fit()
        interval = res.get_prediction(x[:9]).conf_int().ravel()
        return np.r_[res.span or res.bandwidth, res.scale, res.fittedvalues, interval]

    np.testing.assert_allclose(*by_both(outcome), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("design", [*DESIGNS.values(), lambda rng, n: np.r_[-1e12, rng.random(n)]])
def test_the_sort_is_stable_and_complete(design):
    x = design(np.random.default_rng(5), 30_000)
    order, ranked = sort_values(x)
    np.testing.assert_array_equal(order.rows, np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(ranked, np.sort(x))


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_kernel_constants_are_its_integrals(kernel):
    u, step = np.linspace(-9, 9, 720_001, retstep=True)
    density = kernel(u[1:] - step / 2)
    integrals = step * np.array(
        [density.sum(), density @ (u[1:] - step / 2) ** 2, density @ density]
    )
    np.testing.assert_allclose(integrals, [1, kernel.mu2, kernel.roughness], rtol=1e-7)
