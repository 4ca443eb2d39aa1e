"""The moments of cells, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kernstat.smoothers.cells import Moments
from kernstat.smoothers.partition import Partition


def rows(n, d, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=(n, d))
    return x, np.sin(x.sum(axis=1)) + rng.normal(size=n), rng.uniform(0.1, 3, n), rng


@pytest.mark.parametrize("n", [300, 100_000])
def test_moments_are_the_weighted_means_and_sums_of_products(n):
    x, y, w, rng = rows(n, 2)
    label = rng.integers(7, size=n)
    table = np.column_stack([x + 1e6, y])
    moments = Moments.of(list(table.T), w, Partition.ties([label * 1.0]))
    for j in range(7):
        own = label == j
        assert_allclose(moments.mean[j], np.average(table[own], 0, w[own]), rtol=1e-12)
        cov = np.cov(table[own].T, aweights=w[own], ddof=0)
        assert_allclose(moments.scatter[j], cov * w[own].sum(), rtol=1e-7)


def test_squares_about_planes_are_those_of_least_squares_even_with_ties():
    x, y, w, _ = rows(400, 2)
    x[200:300, 0], x[300:] = 0.1, 1.7e9 + 0.1
    cells = Partition(np.array([0, 200, 300]), 400)
    for count, own in zip((2, 1, 0), np.split(np.arange(400), [200, 300]), strict=True):
        moments = Moments.of([*x[own].T, y[own]], w[own], Partition(cells.starts[:1], len(own)))
        design = np.column_stack([np.ones(len(own)), x[own, 2 - count :]]) * w[own, None] ** 0.5
        (ssr,) = np.linalg.lstsq(design, y[own] * w[own] ** 0.5, rcond=None)[1]
        assert_allclose(np.ravel(moments.about_planes()), [ssr, count], rtol=1e-9)
