"""Windows that hold no rows, or only a heap."""

import numpy as np
import pytest

import kernstat as ks


@pytest.mark.parametrize("n", [100, 1200, 4000])
def test_a_surface_has_no_number_where_its_window_is_empty(n):
    x = np.random.default_rng(1).random((n, 2))
    res = ks.LocalPolynomial(x.sum(axis=1), x, bandwidth=0.3).fit()
    with pytest.warns(ks.SparseDataWarning):
        assert np.isnan(res.predict([[5.0, 5.0]])).all()


def test_a_gaussian_span_on_a_heap(rng):
    x = rng.random(10_000) * (rng.random(10_000) < 0.7)
    res = ks.LocalPolynomial(1 + 2 * x, x, kernel="gaussian", span=0.2).fit()
    np.testing.assert_allclose(res.fittedvalues, 1 + 2 * x, rtol=1e-9)
