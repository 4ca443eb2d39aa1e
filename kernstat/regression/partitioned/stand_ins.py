"""What the fits of one smooth and of a sum of terms share, on a Dask frame."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernstat.inference.errors import ErrorModel
from kernstat.regression.estimation import Remarks
from kernstat.regression.partitioned.cells import Cells, Nodes
from kernstat.regression.partitioned.dependence import Dependence


def errors_on(
    cells: Cells, nodes: Nodes, errors: ErrorModel, dependence: Dependence | None
) -> ErrorModel:
    """Return what a selector may assume of some nodes, whose weights are precisions.

    Clusters that are larger than a cell hold whole cells. What smaller ones share shows in the
    nodes' own noise.
    """
    errors = replace(errors, cov_type="local", sampled=False, counts=nodes.counts)
    if cells.clusters is not None:
        groups = np.unique(cells.clusters, return_inverse=True)[1][nodes.cells]
        return replace(errors, cov_type="cluster", groups=groups) if groups.any() else errors
    if dependence and nodes.points.on_line:
        times = np.unique(nodes.points.x, return_inverse=True)[1].ravel()
        return replace(errors, cov_type="HAC", groups=times)
    return errors


def remarks(dependence: str | None, basis: str, caption: str) -> Remarks:
    """Return what the summary and the plots say of the fit's making."""
    made = f"The rows of a Dask frame were summed at {basis}, on which the fit is computed."
    return Remarks(dependence, made, caption)
