"""Sums over a grid of cells, against the moments of each cell's own rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernstat.common.arrays import Points
from kernstat.smoothers.cells import CellGrid, Moments, cuts_along, locate
from kernstat.smoothers.partition import Partition


@pytest.mark.parametrize("count", [1, 2, 7, 64, 1001])
def test_locate_is_a_search(count):
    rng = np.random.default_rng(count)
    cuts = np.sort(rng.normal(size=count))
    x = np.r_[cuts, rng.normal(size=2000) * 2]
    assert_array_equal(locate(cuts, x), np.maximum(np.searchsorted(cuts, x, "right") - 1, 0))


def test_a_heap_has_a_cell_of_its_own():
    x = np.r_[np.random.default_rng(0).normal(size=5000), np.full(500, 0.25)]
    cells = locate(cuts_along(x, 100), x)
    assert_array_equal(cells == cells[-1], x == 0.25)


@pytest.mark.parametrize("predictors", [1, 3])
def test_sums_of_parts_add_up_to_the_moments_of_the_rows(predictors):
    rng, n = np.random.default_rng(1), 40_000
    x = rng.lognormal(size=(n, predictors)) + 1e6
    points = Points(x, rng.integers(3, size=(n, 1)), x[:, :0])
    y, weights = rng.normal(size=n), rng.uniform(0.5, 2, n)
    grid = CellGrid.over(points[:2000], 400)
    labels = grid.labels(points)
    parts = (slice(0, 17), slice(17, 17), slice(17, n))
    cells, found = grid.moments(sum(grid.sums(labels[p], x[p], [y[p]], weights[p]) for p in parts))
    assert_array_equal(cells, np.unique(labels))
    for own, wanted in zip(
        found, Moments.of([*x.T, y], weights, Partition.ties([labels * 1.0])), strict=True
    ):
        assert_allclose(own, wanted, rtol=1e-7, atol=1e-7)
