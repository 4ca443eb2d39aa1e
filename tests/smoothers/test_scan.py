"""The compiled scan and plain NumPy against the definition, with several predictors."""

import math

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import kernstat as ks
from kernstat.common.arrays import Points
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.build import build_smoother
from kernstat.smoothers.kernels import KERNELS
from kernstat.smoothers.surface.polynomials import exponents
from kernstat.smoothers.surface.tree import Tree
from kernstat.smoothers.windows import Fixed, Nearest
from tests.engines import by_both

DESIGNS = {
    "uniform": lambda rng, shape: rng.random(shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 0.8, shape),
    "rounded": lambda rng, shape: rng.normal(size=shape).round(1),
    "far from 0": lambda rng, shape: 1e6 + rng.random(shape),
}


def draw(seed, narrow=False):
    """A random smoother, with every feature that the scan has a branch for."""
    rng = np.random.default_rng(seed)
    n, d = rng.integers(600, 1500), rng.integers(1, 4)
    factors = rng.integers(d == 1, 3)
    x = list(DESIGNS.values())[seed % 4](rng, (n, d))
    points = Points(x, rng.integers(3, size=(n, factors)), np.empty((n, 0)))
    measured = np.arange(d) >= (d > 1 and rng.random() < 0.2)
    lambdas = tuple(rng.choice([0.0, 0.1, 0.6, 1.0], factors).tolist())
    size = rng.uniform(0.005, 0.03) if narrow else rng.uniform(0.4, 1.2)
    window = Nearest(size, lambdas)
    if rng.random() < 0.5:
        window = Fixed(np.where(measured, 3 * size * x.std(axis=0), np.inf), lambdas)
    smoother, _ = build_smoother(
        points,
        rng.uniform(0.2, 3, n) if rng.random() < 0.5 else None,
        measured,
        (False, True)[:factors],
        exact=True,
        kernel=list(KERNELS.values())[seed % 7],
        degree=int(rng.integers(3)),
        window=window,
    )
    deriv = Deriv(int(rng.integers(smoother.degree + 1)), int(rng.integers(d)))
    return smoother, deriv, rng


def definition(smoother, j, deriv):
    """l at row j."""
    points, window, kernel = smoother.points, smoother.window, smoother.kernel
    offset, measured = points.x - points.x[j], smoother.geometry.measured
    if window.span is None:
        weight = kernel.shape(offset / window.bandwidth).prod(axis=1)
    else:
        distance = np.linalg.norm((offset / smoother.geometry.scales)[:, measured], axis=1)
        rank = int(min(window.span, 1) * len(points) + 1e-5)
        u = distance / (np.sort(distance)[rank - 1] * max(window.span, 1) ** 0.5)
        weight = kernel.shape(u) * (u < 1 - 1e-11) if kernel.compact else kernel.shape(2.5 * u)
    apart = np.abs(points.codes - points.codes[j])
    apart[:, :1] = apart[:, :1] > 0
    root = np.sqrt(smoother.weighted(weight * (np.array(window.lambdas) ** apart).prod(axis=1)))
    powers = exponents(smoother.degree, (2,) * offset.shape[1])
    rows = np.linalg.pinv((offset[:, None] ** powers).prod(axis=2) * root[:, None]) * root
    wanted = (powers.sum(axis=1) == deriv.order) & (powers[:, deriv.axis] == deriv.order)
    return rows[wanted][0] * math.factorial(deriv.order)


@pytest.mark.parametrize("seed", range(56))
@pytest.mark.usefixtures("each_engine")
def test_a_pass_is_the_definition(seed):
    smoother, deriv, rng = draw(seed)
    x = smoother.points.x
    rows = np.argsort(np.abs((x - np.median(x, axis=0)) / x.std(axis=0)).max(axis=1))[:300:25]
    l = np.array([definition(smoother, j, deriv) for j in rows])
    y, v, u = rng.normal(size=(2, len(x))), rng.random(len(x)), rng.normal(size=(2, len(rows)))
    values, variances, _ = smoother.evaluate(smoother.points[rows], list(y), [v], deriv)
    size = np.linalg.norm(l, axis=1).max()
    assert_allclose(values, y @ l.T, atol=1e-8 * size, equal_nan=False)
    assert_allclose(variances[0], l**2 @ v, rtol=1e-8)
    assert_allclose(smoother.transpose(smoother.points[rows], u, deriv), u @ l, atol=1e-8 * size)


@pytest.mark.parametrize("seed", range(28))
def test_thin_windows_grow_alike_in_both_solvers(seed):
    smoother, deriv, rng = draw(seed, narrow=True)
    smoother, y = smoother.but(widened=True), rng.normal(size=smoother.nobs)
    at = smoother.points[:60]
    assert_allclose(*by_both(lambda: smoother.bandwidths(at)), rtol=1e-9)
    found, wanted = by_both(lambda: smoother.apply(at, y, deriv))
    assert_allclose(found, wanted, atol=1e-8 * np.abs(wanted).max(), equal_nan=False)


@pytest.mark.parametrize("rank", [1, 40, 2500, 5000])
@pytest.mark.parametrize("decimals", [0, 2, 15])
def test_the_tree_finds_the_exact_neighbour(rank, decimals):
    rng = np.random.default_rng(2)
    x = np.round(rng.lognormal(size=(5000, 2)), decimals)
    at = np.r_[x[:200], rng.normal(0, 9, (20, 2)), [[1e9, 0]]]
    distances = np.sort(np.linalg.norm(x - at[:, None], axis=2), axis=1)
    # Where ties leave a window no width, the next value sets it.
    least = np.where(distances > 0, distances, np.inf).min(axis=1)
    found = Tree(Points.numeric(x), np.ones(2, bool)).nearest(at, np.ones(2), rank)
    assert_allclose(found, np.maximum(distances[:, rank - 1], least), rtol=1e-14)


FAMILIES = {
    "binomial": (sm.families.Binomial(), lambda rng, mean: 1.0 * (rng.poisson(mean / 3) > 0)),
    "poisson": (sm.families.Poisson(), lambda rng, mean: rng.poisson(mean)),
    "gamma": (sm.families.Gamma(sm.families.links.Log()), lambda rng, mean: rng.gamma(2, mean)),
    "tweedie": (
        sm.families.Tweedie(var_power=1.4),
        lambda rng, mean: rng.gamma(rng.poisson(mean)),
    ),
    "negative binomial": (
        sm.families.NegativeBinomial(alpha=0.7),
        lambda rng, mean: rng.poisson(rng.gamma(1.5, mean)),
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.usefixtures("each_engine")
@pytest.mark.parametrize("predictors", [1, 2])
def test_local_likelihood_is_a_weighted_glm(name, predictors):
    (family, respond), rng = FAMILIES[name], np.random.default_rng(4)
    x, offset = rng.random((700, predictors)), rng.normal(0, 0.3, 700)
    y, h, at = respond(rng, np.exp(np.sin(4 * x.sum(axis=1)) + offset)), 0.45, x[:1]
    res = ks.LocalGLM(y, x, family, offset=offset, bandwidth=h).fit("nonrobust", None, False, 1.0)
    kernel = KERNELS["tricube"].shape((x - at) / h).prod(axis=1)
    near, design = kernel > 0, sm.add_constant(x - at)
    glm = sm.GLM(y[near], design[near], family, offset[near], var_weights=kernel[near])
    fit = glm.fit(tol=1e-13)
    weight = family.weights(fit.fittedvalues) * kernel[near]
    bread = np.linalg.inv(glm.exog.T * weight @ glm.exog)
    errors = np.sqrt(np.diag(bread @ (glm.exog.T * (weight * kernel[near]) @ glm.exog) @ bread))
    for column, deriv in enumerate([0, res.model.exog_names[0]]):
        found = res.get_prediction(at, deriv=deriv, which="linear")
        assert found.predicted_mean[0] == pytest.approx(fit.params[column], abs=1e-6)
        assert found.se_mean[0] == pytest.approx(errors[column], rel=1e-6)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("deriv", [Deriv(), Deriv(1, 0), Deriv(1, 1)])
def test_windows_with_few_values_of_a_discrete_predictor(degree, deriv):
    rng = np.random.default_rng(5)
    x = np.column_stack([rng.random(1500), rng.integers(4, size=1500)])
    y, at = rng.normal(size=1500), Points.numeric(np.r_[x[:40], [[0.5, 0.3], [0.2, 1.5]]])
    smoother = ks.LocalPolynomial(y, x, degree=degree, span=0.1).fit()._fit.base
    found, wanted = by_both(lambda: smoother.apply(at, y, deriv))
    assert_allclose(found, wanted, atol=1e-7, equal_nan=False)
