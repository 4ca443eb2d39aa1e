"""A slope's band where the noise hides much of the curve."""

import numpy as np
import pytest

import kernstat as ks
from tests.simulations.scenarios import SCENARIOS


@pytest.mark.slow
def test_the_band_of_a_slope_covers_a_weak_signal():
    truth, hits = SCENARIOS["ccf"], []
    for seed in range(200):
        x, y = truth.draw(np.random.default_rng(seed), 150)
        band = ks.LocalPolynomial(y, x).fit().conf_band(truth.grid(), deriv=1)
        slope = truth.slope(truth.grid())
        hits.append(((band.lower <= slope) & (slope <= band.upper)).all())
    assert np.mean(hits) > 0.89
