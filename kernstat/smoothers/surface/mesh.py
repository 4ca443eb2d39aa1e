"""Checked interpolation of fitted values, for data too large to fit at every row.

The rows are covered by boxes, each with a grid of nodes. A box in which a polynomial fits the
values at the nodes becomes a patch; the others are halved, and keep their nodes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernstat import sizes
from kernstat.arrays import Array, Points, combinations
from kernstat.smoothers.partition import Partition, group_rows
from kernstat.smoothers.surface.boxes import GRIDS, Boxes
from kernstat.smoothers.surface.polynomials import monomials
from kernstat.smoothers.surface.tree import Tree

# In standard errors: the largest and the root mean square misfit allowed at a patch's nodes,
# which keep its rows under the promised tenth.
LARGEST, TYPICAL = 0.05, 0.02
# Nodes whose variances differ by more than this factor may lie far from the rows.
UNEVEN = 4.0
# Another estimate, such as a slope, is interpolated where its variances differ by less than this.
ERRATIC = 30.0
# Nearly tied rows are never parted, so a box is halved at most this often for each axis.
DEPTH = 16
# So many of a box's rows estimate σ², and so many of those are fitted as a check.
SAMPLE, CHECKED = 48, 6


class Probe(NamedTuple):
    """What a mesh asks of its fit.

    Attributes
    ----------
    fit : callable
        Given points, returns a table: the values, their variances when σ² is 1, the leverages.
    squares : callable
        Given row numbers and the values there, returns the squared residuals that estimate σ².
    """

    fit: Callable[[Points], Array]
    squares: Callable[[Array, Array], Array]


@dataclass(frozen=True, eq=False)
class Mesh:
    """A linear map from fits at some nodes to all the rows.

    Attributes
    ----------
    nodes : Points
        Where the fits are. The last of them are the rows `alone`.
    alone : ndarray
        The rows that no patch covers, one for each place.
    patches : list of Boxes
        The boxes in which the nodes stand for the rows.
    twins : ndarray or None
        For each row, the one that stands for all those at its place; None without ties.
    points : Points
        The rows.
    probed : ndarray
        The values, variances and leverages at the nodes, of the fit that it was made for.
    """

    nodes: Points
    alone: Array
    patches: list[Boxes]
    twins: Array | None
    points: Points
    probed: Array

    def spread(self, values: Array) -> Array:
        """Interpolate each row of `values` from the nodes to all the rows."""
        out = np.empty((len(values), len(self.points)))
        out[:, self.alone] = values[:, len(self.nodes) - len(self.alone) :]
        for boxes in self.patches:
            boxes.spread(values, out)
        return out if self.twins is None else out[:, self.twins]

    def collect(self, u: Array) -> Array:
        """Apply the transpose of `spread`."""
        if self.twins is not None:
            u = np.array([np.bincount(self.twins, row, len(row)) for row in u])
        out = np.zeros((len(u), len(self.nodes)))
        out[:, len(self.nodes) - len(self.alone) :] = u[:, self.alone]
        for boxes in self.patches:
            boxes.collect(u, out)
        return out

    def trusted(self, leverage: Array) -> Mesh:
        """Return the mesh for another estimate, given e'(Z'WZ)⁻¹e at the nodes.

        A node may lie where the rows determine the fit, and not its slope or a finer fit. Such
        a patch gives way to its rows, which are added to the nodes.
        """
        patches, rows = [], [self.alone]
        for boxes in self.patches:
            (known,) = boxes.at_nodes(leverage[None])
            steady = known.max(axis=1) <= ERRATIC * known.min(axis=1)
            patches += [boxes.where(steady)] if steady.any() else []
            rows.append(boxes.where(~steady).rows)
        alone = np.concatenate(rows)
        nodes = Points.joined([self.nodes, self.points[alone[len(self.alone) :]]])
        return replace(self, nodes=nodes, alone=alone, patches=patches)

    def fill(self, fit: Callable[[Points], Array]) -> Array:
        """Return at the rows the table that `fit` gives at points, whose last row is leverage."""
        table = fit(self.nodes)
        mesh = self.trusted(table[-1])
        if len(mesh.nodes) > len(self.nodes):
            table = np.hstack([table, fit(mesh.nodes[len(self.nodes) :])])
        return mesh.spread(table)


def build_mesh(tree: Tree, continuous: Array, unit: Array, probe: Probe) -> Mesh:
    """Halve boxes, along their longest side in `unit`, until each is a patch or has few places.

    Each combination of levels and of the predictors that are not `continuous` has its own boxes.
    """
    points, twins = tree.points, _twins(tree.places)
    boxes, outside = _roots(tree, continuous, twins)
    nodes, table, patches, alone = [points[:0]], np.empty((3, 0)), [], [outside]
    depth = DEPTH * continuous.sum() if len(tree.places.starts) > sizes.EXACT_ROWS else 0
    for left in range(depth, -1, -1):
        few = (boxes.counts <= boxes.nodes[0].size) | (left == 0)
        alone.append(boxes.where(few).rows)
        if few.all():
            break
        boxes = boxes.where(~few)
        nodes.append(_add_nodes(boxes, points, continuous, table.shape[1]))
        table = np.hstack([table, probe.fit(nodes[-1])])
        holds = _holds(boxes, table, probe, points)
        if holds.any():
            patches.append(boxes.where(holds))
        if holds.all():
            break
        boxes = boxes.where(~holds).halved(int(np.argmax(boxes.width / unit[continuous])))
    rows, used = np.concatenate(alone), np.zeros(table.shape[1], dtype=bool)
    for boxes in patches:
        used[boxes.nodes] = True
    numbers = np.cumsum(used) - 1
    return Mesh(
        Points.joined([Points.joined(nodes)[used], points[rows]]),
        rows,
        [boxes._replace(nodes=numbers[boxes.nodes]) for boxes in patches],
        twins,
        points,
        np.hstack([table[:, used], probe.fit(points[rows])]),
    )


def _twins(places: Partition) -> Array | None:
    """Return for each row the one that stands for its place, drawn evenly from the place's rows."""
    if len(places.starts) == places.nobs:
        return None
    drawn = places.starts + (np.arange(len(places.starts)) * 0.618034 % 1 * places.counts).astype(
        int
    )
    return places.repeat(replace(places, starts=drawn).firsts)


def _roots(tree: Tree, continuous: Array, twins: Array | None) -> tuple[Boxes, Array]:
    """Return the first boxes, and the rows outside them: a stray value must not stretch them."""
    points = tree.points
    x = np.ascontiguousarray(points.x.T[continuous])
    some = np.sort(x[:, :: x.shape[1] // 4000 + 1])
    margin = (some[:, -4] - some[:, 3]) / 20
    margin[margin == 0] = np.inf
    low = np.maximum(x.min(axis=1), some[:, 3] - margin)
    high = np.minimum(x.max(axis=1), some[:, -4] + margin)
    inside = ((x >= low[:, None]) & (x <= high[:, None])).all(axis=0)
    # In the tree's order, neighbouring rows mostly fall in the same half, which is quicker.
    own = np.ones(len(points), dtype=bool) if twins is None else twins == np.arange(len(points))
    rows = tree.order[(inside & own)[tree.order]]
    groups = group_rows(_groups(points, continuous)[rows])
    nodes = np.full((len(groups), *[GRIDS[len(x)][0]] * len(x)), -1)
    corners, counts = np.tile(low[:, None], len(groups)), np.array(list(map(len, groups)))
    boxes = Boxes(x, rows[np.concatenate(groups)], counts, corners, high - low, nodes)
    return boxes, np.flatnonzero(~inside & own)


def _add_nodes(boxes: Boxes, points: Points, continuous: Array, first: int) -> Points:
    """Number the nodes that are not yet fitted, from `first` on, and return them."""
    box, *place = np.nonzero(boxes.nodes < 0)
    steps = boxes.width / (boxes.nodes.shape[1] - 1)
    members = points[boxes.rows[boxes.starts]]
    # Neighbouring boxes share the nodes on their common side.
    lattice = np.rint((boxes.low.T - boxes.low.min(axis=1)) / steps)[box] + np.transpose(place)
    group = _groups(members, continuous).groups()[box]
    node = combinations([group, *lattice.astype(np.intp).T], len(box))
    boxes.nodes[box, *place] = first + node
    one = np.empty(node.max() + 1, dtype=np.intp)
    one[node] = np.arange(len(node))
    new = members[box[one]]
    new.x[:, continuous] = boxes.low.T[box[one]] + np.transpose(place)[one] * steps
    return new


def _groups(points: Points, continuous: Array) -> Points:
    """Return the points with each predictor that is not continuous as one more factor."""
    ranks = [np.unique(values, return_inverse=True)[1] for values in points.x.T[~continuous]]
    return replace(points, codes=np.column_stack([points.codes, *ranks]))


def _holds(boxes: Boxes, table: Array, probe: Probe, points: Points) -> Array:
    """Return in which boxes the polynomial is close enough to the fit, at nodes and rows."""
    grid, (values, variances) = boxes.grid, boxes.at_nodes(table[:2])
    rows = boxes.rows[boxes.starts[:, None] + boxes.counts[:, None] * np.arange(SAMPLE) // SAMPLE]
    basis = monomials(boxes.places(rows, np.arange(len(rows))[:, None]), grid.powers)
    with np.errstate(all="ignore"):
        squares = probe.squares(rows, np.einsum("bk,kbi->bi", values @ grid.fit, basis))
        error = np.sqrt(variances * squares.mean(axis=1, keepdims=True))
        # Without noise, the fit's own rounding sets the scale.
        size, spread = (
            np.abs(values).max(axis=1),
            np.fmax.reduce(table[0]) - np.fmin.reduce(table[0]),
        )
        error += 1e-9 * spread + 1e-13 * size[:, None] + 1e-300
        misfit = np.abs(values @ grid.misfit) / error / np.sqrt(np.diag(grid.misfit))
        # A curve's few nodes show less of its kinks, and cost little.
        misfit *= 2.2 if len(boxes.x) == 1 else 1
        close = (misfit.max(axis=1) <= LARGEST) & ((misfit**2).mean(axis=1) <= TYPICAL**2)
    holds = close & (variances.max(axis=1) <= UNEVEN * variances.min(axis=1))
    if holds.any():
        checked = rows[holds, SAMPLE // CHECKED // 2 :: SAMPLE // CHECKED]
        misfit = _misfit_at_rows(boxes.where(holds), checked, table, probe, points)
        holds[holds] = (misfit <= 2 * LARGEST * error[holds].max(axis=1, keepdims=True)).all(axis=1)
    return holds


def _misfit_at_rows(boxes: Boxes, rows: Array, table: Array, probe: Probe, points: Points) -> Array:
    """Return the error at some rows of each box: heaps put rows where no node sees their fit."""
    at = points[rows.ravel()]
    some = boxes._replace(
        x=boxes.x[:, rows.ravel()],
        rows=np.arange(rows.size),
        counts=np.full(len(rows), rows.shape[1]),
    )
    guess = np.empty((1, rows.size))
    some.spread(table[:1], guess)
    return np.abs(guess[0] - probe.fit(at)[0]).reshape(rows.shape)
