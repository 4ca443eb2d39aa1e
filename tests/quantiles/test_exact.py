"""Local quantiles in a window that is given, against the linear programme that defines them."""

import numpy as np
import pytest
from scipy.optimize import linprog

import kernstat as ks


@pytest.mark.parametrize("degree", [0, 1, 3])
@pytest.mark.parametrize("rounded", [False, True])
def test_no_polynomial_has_less_loss(rng, degree, rounded):
    x, at, q = rng.random(150), np.linspace(0.1, 0.9, 5), 0.7
    y = 3 * np.sin(5 * x) + rng.normal(size=150)
    y = y.round() if rounded else y
    fitted = ks.LocalQuantile(y, x, degree=degree, bandwidth=0.3).fit(q).predict(at)
    for point, value in zip(at, fitted, strict=True):
        w, z = (
            (1 - np.abs((x - point) / 0.3).clip(max=1) ** 3) ** 3,
            np.vander(x - point, degree + 1),
        )
        problem = (
            np.r_[np.zeros(degree + 1), q * w, (1 - q) * w],
            None,
            None,
            np.c_[z, np.eye(150), -np.eye(150)],
            y,
        )
        free, held = (
            linprog(*problem, [(None, None)] * degree + [level] + [(0, None)] * 300).fun
            for level in ((None, None), (value, value))
        )
        assert held == pytest.approx(free, rel=1e-7)


def test_how_far_an_outlier_lies_changes_nothing(rng):
    x, y = rng.random((2, 200))
    near, far = (
        ks.LocalQuantile(np.r_[wild, y[1:]], x, span=0.5).fit().predict(x[:20])
        for wild in (50, 1e12)
    )
    np.testing.assert_allclose(far, near, rtol=1e-9)
