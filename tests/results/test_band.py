"""A band is computed once."""

import numpy as np
import pandas as pd

import kernstat as ks
from kernstat.regression.results import band


def test_a_band_is_kept_and_cannot_be_edited(monkeypatch):
    rng, calls, compute = np.random.default_rng(0), [], band.simultaneous_band
    monkeypatch.setattr(band, "simultaneous_band", lambda *args: calls.append(1) or compute(*args))
    x = rng.random(200)
    res = ks.LocalPolynomial(np.sin(6 * x) + rng.normal(size=200), x).fit()
    first = res.conf_band()
    original = first.copy()
    first.iloc[:, :] = 0.0
    first.attrs.clear()
    pd.testing.assert_frame_equal(res.conf_band(), original)
    assert len(calls) == 1
    for options in ({"alpha": 0.1}, {"deriv": 1}, {"exog": x[:9]}, {"versus": [0.5]}):
        assert not res.conf_band(**options).equals(original)
    assert len(calls) == 5
