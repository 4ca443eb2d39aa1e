"""Local likelihoods, with every link and on awkward windows."""

import numpy as np
import pytest
import statsmodels.api as sm

import kernstat as ks
from kernstat.inference.family import Response
from tests.engines import by_both


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("Gamma", "Log"),
        ("Gamma", "InversePower"),
        ("Gamma", "Identity"),
        ("InverseGaussian", "InverseSquared"),
        ("Poisson", "Identity"),
        ("Poisson", "Sqrt"),
        ("Binomial", "Log"),
        ("Binomial", "Identity"),
    ],
)
def test_every_link_stays_in_range(family, link):
    rng = np.random.default_rng(2)
    x = rng.lognormal(size=150)
    mean = 0.02 + 2.5 * x * np.exp(-x)
    y = {"Poisson": rng.poisson(5 * mean), "Binomial": rng.random(150) < mean}.get(family)
    y = mean * rng.gamma(4, 0.25, 150) if y is None else y
    chosen = getattr(sm.families, family)(getattr(sm.families.links, link)())
    res = ks.LocalGLM(y, x, family=chosen).fit()
    band = res.conf_band(np.linspace(0, x.max(), 200))[["mean", "corrected", "lower", "upper"]]
    assert (band >= 0).all(axis=None) and (res.fittedvalues >= 0).all()
    assert (band <= (1 if family == "Binomial" else 25 * y.max())).all(axis=None)


LINKS = {
    "Binomial": ("Probit", "CLogLog", "LogLog", "Cauchy", "Log", "Identity"),
    "Poisson": ("Identity", "Sqrt", "InversePower", 1 / 3),
    "NegativeBinomial": ("Identity",),
    "Gamma": ("InversePower", "Identity"),
    "InverseGaussian": ("InverseSquared", "Log"),
    "Gaussian": ("Log", "InversePower", "Identity"),
}


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.usefixtures("each_engine")
@pytest.mark.parametrize(("name", "link"), [(f, link) for f in LINKS for link in LINKS[f]])
def test_every_link_gives_the_weighted_glm(name, link, rng):
    links, x = sm.families.links, rng.random(600)
    options = {"check_link": False} | ({"alpha": 0.5} if name == "NegativeBinomial" else {})
    link = getattr(links, link)() if isinstance(link, str) else links.Power(link)
    family, mean = getattr(sm.families, name)(link, **options), 0.5 + 0.2 * np.sin(4 * x)
    y = 1.0 * (rng.random(600) < mean) if name == "Binomial" else 1.0 * rng.poisson(8 * mean)
    y += name in ("Gamma", "InverseGaussian", "Gaussian")
    res = ks.LocalGLM(y, x, family, bandwidth=0.4, degree=2).fit("nonrobust", None, False, 1.0)
    kernel = ks.get_kernel("tricube").shape((x - 0.6) / 0.4)
    near = kernel > 0
    design, kernel = np.vander(x[near] - 0.6, 3, increasing=True), kernel[near]
    glm = sm.GLM(y[near], design, family, var_weights=kernel)
    fit = glm.fit([family.link(y.mean()), 0, 0], tol=1e-14, tol_criterion="params")
    weight = family.weights(fit.fittedvalues) * kernel
    row = np.linalg.inv(design.T * weight @ design)[0] @ design.T
    found = res.get_prediction([0.6], which="linear")
    assert found.predicted_mean[0] == pytest.approx(fit.params[0], rel=1e-6, abs=1e-7)
    assert found.se_mean[0] == pytest.approx(np.sqrt(row**2 @ (weight * kernel)), rel=1e-6)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize("kernel", ["tricube", "gaussian"])
@pytest.mark.parametrize(
    ("name", "link"), [("Poisson", "Identity"), ("Binomial", "Identity"), ("Binomial", "Log")]
)
def test_a_curve_near_the_end_of_its_range_is_smooth(name, link, kernel, rng):
    x, grid = rng.random(800), np.linspace(0.05, 0.95, 300)
    y = 1.0 * (rng.random(800) < 0.5 + 0.45 * np.sin(8 * x))
    family = getattr(sm.families, name)(getattr(sm.families.links, link)())
    model = ks.LocalGLM(y, x, family, bandwidth=0.2 if kernel == "tricube" else 0.08, kernel=kernel)
    curves = by_both(lambda: model.fit().predict(grid))
    np.testing.assert_allclose(*curves, atol=1e-6)
    assert np.abs(np.diff(curves[0], 2)).max() < 0.005
    assert np.abs(curves[0] - 0.5 - 0.45 * np.sin(8 * grid)).max() < 0.2


@pytest.mark.parametrize("link", ["Probit", "CLogLog", "LogLog"])
def test_newton_steps_take_the_slope_of_the_score(link, rng):
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    y, eta = 1.0 * rng.integers(2, size=50), rng.uniform(-1.5, 1.5, 50)
    _, score, curvature = Response(family).score(y, eta)
    means = (family.link.inverse(eta + step) for step in (-1e-4, 0, 1e-4))
    below, own, above = (family.loglike_obs(y, mean) for mean in means)
    wanted = (above - below) / 2e-4, (2 * own - below - above) / 1e-8
    np.testing.assert_allclose([score, curvature], wanted, rtol=1e-4, atol=1e-6)


def test_gamma_by_name_has_the_log_link(panel):
    assert type(ks.local_glm("w ~ x", panel, family="gamma").family.link).__name__ == "Log"


@pytest.mark.parametrize("window", [{"span": 0.08}, {"bandwidth": 0.3}])
def test_a_far_outlier_leaves_the_other_local_likelihoods_alone(rng, window):
    x = rng.random(150)
    y = rng.poisson(np.exp(1 + np.sin(5 * x)))
    fits = [
        ks.LocalGLM(np.r_[y, 1], np.r_[x, far], family="poisson", degree=2, **window).fit()
        for far in (3.0, 1e4)
    ]
    np.testing.assert_allclose(fits[1].fittedvalues[:-1], fits[0].fittedvalues[:-1], rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_poisson_surface_on_nearly_empty_windows_stays_near_the_counts(seed):
    rng = np.random.default_rng(seed)
    x = rng.random((1100, 3))
    x[:660, 2] = 0
    y = rng.poisson(0.7, 1100)
    options = {"kernel": "triweight", "degree": 2, "bandwidth": [0.3, 0.08, 0.3]}
    assert ks.LocalGLM(y, x, family="poisson", **options).fit().fittedvalues.max() < 2 * y.max()


def test_an_inverse_gaussian_fit_ignores_what_lies_outside_its_window(rng):
    x = rng.random(400)
    y, family = rng.wald(3 + np.sin(5 * x), 20), sm.families.InverseGaussian()
    res = ks.LocalGLM(y, x, family=family, bandwidth=0.3).fit()
    near = np.abs(x - 0.15) < 0.3
    weights = ks.get_kernel("tricube")((x[near] - 0.15) / 0.3)
    glm = sm.GLM(y[near], sm.add_constant(x[near]), family, var_weights=weights).fit(tol=1e-13)
    assert res.predict([0.15]) == pytest.approx(glm.predict([[1, 0.15]]), rel=1e-6)
    assert np.isfinite(res.fittedvalues).all()


def test_a_probit_window_with_one_event_reaches_its_maximum():
    x = np.linspace(0, 1, 60)
    y, family = 1.0 * (np.arange(60) == 50), sm.families.Binomial(sm.families.links.Probit())
    res = ks.LocalGLM(y, x, family, bandwidth=0.3).fit()
    for x0 in (0.6, 0.62, 0.64):
        weights = np.maximum(1 - np.abs((x - x0) / 0.3) ** 3, 0) ** 3
        model = sm.GLM(y, sm.add_constant(x - x0), family, var_weights=weights)
        level = model.fit(maxiter=999, tol=1e-14).params[0]
        assert res.predict([x0], which="linear")[0] == pytest.approx(level, rel=1e-4)
