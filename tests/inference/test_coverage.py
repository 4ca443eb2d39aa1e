"""Small seeded runs of the simulation studies, with limits that allow for their noise."""

from functools import partial

import numpy as np
import pytest

import kernstat as ks
from tests.simulations import studies
from tests.simulations.__main__ import run
from tests.simulations.scenarios import SCENARIOS
from tests.trials import least, most

pytestmark = pytest.mark.slow


def measure(study, samples, **cell):
    return run(partial(study, **cell), samples)


def margin(samples):
    """Return 2.5 standard errors of mean pointwise coverage, whose sd over samples is near 0.08."""
    return 0.2 / samples**0.5


@pytest.mark.parametrize("model", studies.MODELS)
@pytest.mark.parametrize("scenario", ["bump", "hetero"])
def test_default_bands_cover_and_are_not_wide(model, scenario):
    found = measure(studies.curve, 150, model=model, scenario=scenario, n=150, errors="normal")
    assert found["band"] >= least(150)
    assert found["pointwise"] == pytest.approx(0.95, abs=margin(150))
    assert found["width"] <= 1.15


def test_the_textbook_band_misses_the_bump():
    rng, scenario = np.random.default_rng(0), SCENARIOS["bump"]
    grid, hits = scenario.grid(), []
    for _ in range(40):
        x, y = scenario.draw(rng, 600)
        res = ks.LocalPolynomial(y, x, span="aicc").fit("nonrobust", bias_correction=False)
        hits.append(studies.covers(res.conf_band(grid), scenario.mean(grid)))
    assert np.mean(hits) < 0.8


def test_derivatives_bootstrap_effects_and_observations_cover():
    found = measure(studies.extras, 200, scenario="sine", n=150)
    assert min(found["derivative"], found["bootstrap"], found["effect"]) >= least(200)
    assert 0.94 <= found["prediction"] <= 0.96


@pytest.mark.parametrize(
    ("study", "cell"),
    [
        (studies.serial, {"scenario": "sine", "rho": 0.5, "n": 1000}),
        (studies.clustered, {"design": "x by cluster"}),
        (studies.binary, {"shape": "rising", "n": 200}),
        (studies.likelihood, {"response": "overdispersed", "n": 200}),
        (studies.robust, {"scenario": "hetero"}),
        (studies.adaptive, {"scenario": "bump", "n": 300}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_intervals_cover_beyond_gaussian_independent_errors(study, cell):
    found = measure(study, 100, **cell)
    # Intervals for rare ones err on the wide side, at 97%.
    highest = 0.98 if study is studies.binary else 0.95 + margin(100)
    assert 0.95 - margin(100) <= found["pointwise"] <= highest
    assert found["band"] >= least(100)


def test_tests_keep_their_size_under_unequal_variances():
    rates = list(measure(studies.size, 400, n=150, errors="gamma4", variance="unequal").values())
    assert max(rates) <= most(400)
    assert least(1600, 0.05) <= np.mean(rates) <= most(1600)


def test_the_form_test_has_power():
    assert measure(studies.power, 80, shape="bump", n=600)["test_form"] >= least(80)


def test_differences_and_coefficients_cover():
    assert min(measure(studies.groups, 100, gap=0.05, n=150).values()) >= least(100)
    effect = measure(studies.semiparametric, 300, dependence=1, n=150)["effect"]
    assert least(300) <= effect <= most(300, 0.95)


def test_outliers_cost_a_robust_fit_little():
    found = measure(studies.robust, 40, scenario="sine")
    assert found["mse"] <= 1.35 * found["default mse"]


def test_an_adaptive_bandwidth_halves_the_error_on_the_doppler():
    found = measure(studies.doppler, 3)
    assert found["mse"] <= found["best single"] / 2
