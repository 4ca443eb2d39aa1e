"""Small seeded runs of the simulation studies, with limits that allow for their noise."""

from functools import partial

import numpy as np
import pytest

import kernstat as ks
from tests.simulations import studies
from tests.simulations.__main__ import run
from tests.simulations.scenarios import SCENARIOS


def measure(study, samples, **cell):
    return run(partial(study, **cell), samples)


@pytest.mark.parametrize("model", studies.MODELS)
@pytest.mark.parametrize("scenario", ["bump", "hetero"])
def test_default_bands_cover_and_are_not_wide(model, scenario):
    found = measure(studies.curve, 80, model=model, scenario=scenario, n=150, errors="normal")
    assert found["band"] >= 0.875
    assert 0.925 <= found["pointwise"] <= 0.975
    assert found["width"] <= 1.15


def test_the_textbook_band_misses_the_bump():
    rng, scenario = np.random.default_rng(0), SCENARIOS["bump"]
    grid, hits = scenario.grid(), []
    for _ in range(40):
        x, y = scenario.draw(rng, 600)
        res = ks.LocalPolynomial(y, x).fit("nonrobust", bias_correction=False)
        hits.append(studies.covers(res.conf_band(grid), scenario.mean(grid)))
    assert np.mean(hits) < 0.8


def test_derivatives_bootstrap_effects_and_observations_cover():
    found = measure(studies.extras, 80, scenario="sine", n=150)
    assert min(found["derivative"], found["bootstrap"], found["effect"]) >= 0.86
    assert 0.93 <= found["prediction"] <= 0.97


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
    found = measure(study, 30, **cell)
    assert 0.9 <= found["pointwise"] <= 0.99
    assert found["band"] >= 0.8


def test_tests_keep_their_size_under_unequal_variances():
    rates = list(measure(studies.size, 150, n=150, errors="gamma4", variance="unequal").values())
    assert max(rates) <= 0.1
    assert 0.025 <= np.mean(rates) <= 0.075


def test_the_form_test_has_power():
    assert measure(studies.power, 40, shape="bump", n=600)["test_form"] >= 0.8


def test_differences_and_coefficients_cover():
    assert min(measure(studies.groups, 20, gap=0.05, n=150).values()) >= 0.8
    assert measure(studies.semiparametric, 60, dependence=1, n=150)["effect"] >= 0.86


def test_outliers_cost_a_robust_fit_little():
    found = measure(studies.robust, 20, scenario="sine")
    assert found["mse"] <= 1.5 * found["default mse"]


def test_an_adaptive_bandwidth_halves_the_error_on_the_doppler():
    found = measure(studies.doppler, 3)
    assert found["mse"] <= found["best single"] / 2
