"""Nested boxes, and the nodes that stand for their rows, against their definitions."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernstat.common.arrays import Points
from kernstat.smoothers.cells import Cubature
from kernstat.smoothers.hierarchy import Hierarchy
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.surface.mesh import Patches


def rows(d, digits=9, n=4000):
    rng = np.random.default_rng(d)
    points = Points.numeric(rng.lognormal(size=(n, d)).round(digits))
    return replace(points, codes=rng.integers(3, size=(n, 1))), rng


@pytest.mark.parametrize(("d", "digits"), [(1, 1), (2, 1), (3, 9)])
def test_boxes_are_tight_runs_of_places_that_mix_no_levels(d, digits):
    points, rng = rows(d, digits)
    metric = rng.uniform(0.5, 2, d)
    tree = Hierarchy.of(points, metric)
    table = np.hstack([points.x, points.codes])
    assert len(tree.places) == len(np.unique(table, axis=0))
    assert_array_equal(tree.x.T[tree.places.repeat(np.arange(len(tree.places)))], points.x)
    for start, stop, corners in zip(tree.starts, tree.stops, tree.corners, strict=True):
        own = table[tree.places.firsts[start:stop]]
        assert_array_equal(corners, np.r_[own.min(axis=0)[:d], own.max(axis=0)[:d]])
        assert np.ptp(own[:, d]) == 0
    boxes = tree.about(12)
    assert_array_equal(np.r_[tree.starts[boxes], len(tree.places)], np.r_[0, tree.stops[boxes]])


@pytest.mark.parametrize("d", [1, 2, 4])
def test_cubature_nodes_keep_the_normal_equations_of_a_plane(d):
    points, rng = rows(d)
    x, y, w = points.x, rng.normal(size=4000), rng.uniform(0.1, 3, 4000)
    x[100:200, 0], x[200:300] = 0.1, 0.7
    rule = Cubature.of(x.T, w, Partition(np.r_[0, 1, 3, 6, 100:4000:100], 4000))
    nodes, mass = rule.nodes(x.T, points.codes[rule.runs.starts])

    def sums(x, y, w):
        design = np.column_stack([np.ones(len(x)), x])
        return (design.T * w) @ np.column_stack([design, y])

    assert_allclose(sums(nodes.x, rule.response(y), mass), sums(x, y, w), 1e-9)
    assert rule.groups.counts[[0, 4, 5, 6]].tolist() == [1, d, 1, d + 1]
    u = rng.normal(size=len(nodes))
    assert u @ rule.response(y) == pytest.approx(rule.transposed(u) @ y)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_patches_reproduce_a_quadratic_and_have_a_transpose(d):
    points, rng = rows(d)
    tree = Hierarchy.of(points, np.ones(d))
    patches = Patches.of(tree, tree.roots, np.full(len(tree.places), -1))
    quadratic, out = 3 + tree.x[0] * (tree.x[-1] - 2), np.empty((1, len(tree.places)))
    patches.spread(tree.x, quadratic[patches.places][None], out)
    assert_allclose(out[0], quadratic, atol=1e-5 * np.ptp(quadratic))
    values, u = rng.normal(size=(1, *patches.places.shape)), rng.normal(size=out.shape)
    patches.spread(tree.x, values, out)
    assert (u * out).sum() == pytest.approx((patches.collect(tree.x, u) * values).sum(), 1e-5)
