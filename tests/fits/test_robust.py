"""Robust fits."""

import numpy as np
import pytest

import kernstat as ks


@pytest.mark.parametrize("span", [0.06, 0.1, 0.3])
def test_one_outlier_among_constants_goes_at_any_span(span):
    y = np.where(np.arange(100) == 33, 50, 0.1)
    res = ks.LocalPolynomial(y, np.linspace(0, 1, 100), span=span, robust_iter=3).fit()
    np.testing.assert_allclose(res.fittedvalues, 0.1, atol=1e-8)
