"""Work out, while the rows are at hand, the state of a `CompactEstimation`."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernstat.common.arrays import Array, Points, commonest
from kernstat.data.dataset import outline
from kernstat.exceptions import KernstatWarning, warn
from kernstat.inference.bands import working_alpha
from kernstat.regression.compact.estimation import Footprint
from kernstat.regression.compact.tables import Table
from kernstat.regression.compact.tabulate import TOLERANCE, Tabulator, typical_row
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.base import is_binary
from kernstat.regression.losses.family import FamilyLoss, pack_family
from kernstat.regression.losses.quantile import QuantileLoss
from kernstat.regression.plots.panels import MAX_GROUPS
from kernstat.regression.results.section import Section, section_of
from kernstat.report.figures import sample
from kernstat.smoothers.base import VALUE, Deriv

# The steps along each side of the lattice that tells a contour where there are rows.
_LATTICE = 30


def estimation_state(estimation: Estimation) -> dict[str, Any]:
    """Return a fit as plain data that holds no rows."""
    model, fit, loss = estimation.specification, estimation.fit, estimation.loss
    names = [each.term.name for each in model.smooths]
    sections = {name: section_of(estimation, name or None) for name in ["", *names] if names}
    own = [each for s in sections.values() for each in (s.deriv, s.drawn) if each.term]
    wanted: list[Any] = [(each if each.order else Deriv(term=each.term), ()) for each in own]
    pooled = []
    if not estimation.on_knots:
        lambdas = np.add(estimation.window.lambdas, estimation.inference.centre().window.lambdas)
        pooled = np.flatnonzero(lambdas).tolist()
        wanted += [(VALUE, apart) for apart in [*zip(pooled), tuple(pooled)] if apart]
    tables: dict[tuple, Table] = {}
    typical = typical_row(estimation)
    for deriv, apart in dict.fromkeys([(VALUE, ()), *wanted]):
        table, error = Tabulator(estimation, deriv, apart).table(tables.get(VALUE))
        if not tables:
            _check(error)
        if not tables or error <= TOLERANCE:
            tables[*deriv, *apart] = table
    y = np.array([0, 1] if is_binary(fit.y) else [fit.y.min(), fit.y.mean(), fit.y.max()], float)
    return {
        "data": outline(estimation.data),
        "terms": [each.term for each in model.smooths],
        "typical": (typical.x, typical.codes, typical.linear, typical.absorbed),
        "tables": tables,
        "footprints": {name: _footprint(each) for name, each in sections.items()},
        "on_knots": estimation.on_knots,
        "pooled": pooled,
        "y": np.array([float(f"{value:.3g}") for value in y]),
        "offset": fit.offset is not None,
        "errors": {k: getattr(estimation.errors, k) for k in ("cov_type", "bias_correction")},
        "noise_df": estimation.inference.noise_variance(typical)[1],
        "curves": np.log(0.5) / np.log(1 - working_alpha(estimation.inference, 0.5)),
        "family": pack_family(loss.family) if isinstance(loss, FamilyLoss) else None,
        "dispersion": fit.dispersion if isinstance(loss, FamilyLoss) else None,
        "quantile": _quantile(estimation) if isinstance(loss, QuantileLoss) else None,
    }


def _check(error: float) -> None:
    """Warn of a rough table, rather than refuse it: a fit to a Dask frame has no other form."""
    cure = "Save it with its rows, or use a wider window, or a sum of terms as in gam()."
    if not error < np.inf:
        raise ValueError(f"This fit is too detailed to be saved without its rows. {cure}")
    if error > TOLERANCE:
        warn(
            f"Without the rows, predictions are interpolated. Here 1 in 20 errs by {error:.2g} "
            f"standard errors or more. {cure}",
            KernstatWarning,
        )


def _quantile(estimation: Estimation) -> dict[str, Any]:
    """Return the curves of a quantile and of its peers, before they are sorted and confined."""
    fit: Any = estimation.fit
    peers, errors = zip(*map(Tabulator(estimation).curve, fit.peers or [fit]), strict=True)
    _check(max(errors))
    rank = fit.peers.index(fit) if fit.peers else 0
    return {"peers": peers, "rank": rank, "limits": fit.bounds[:2], "step": fit.step}


def _footprint(section: Section) -> Footprint:
    points, typical, grid = section.points, section.typical(), None
    cells, count = points.groups(), points.x.shape[1]
    order, stops = np.argsort(cells), np.cumsum(np.bincount(cells))
    ends = [(x.min(axis=0), x.max(axis=0)) for x in np.split(points.x[order], stops[:-1])]
    codes = points.codes[order[stops - 1]]
    # The cells that a plot shows stand twice, and so stay the commonest.
    chosen = np.r_[: len(codes), commonest(cells, MAX_GROUPS)]
    x, codes = np.array(ends)[chosen].reshape(-1, count), codes[chosen].repeat(2, axis=0)
    if count == 2 and not codes.shape[1]:
        step = np.ptp(x, axis=0) / _LATTICE
        x = x[0] + step * np.unique(np.rint((points.x[sample(len(points))] - x[0]) / step), axis=0)
        codes = np.empty((len(x), 0), np.intp)
    if count < 3:
        grid = _factored(section.grid())
    extents = [section.extent(column) for column in range(count)]
    held = typical.x, typical.codes, np.asarray(typical.linear)
    return Footprint(x, codes, held, grid, extents, section.turn)


def _factored(grid: Points) -> tuple[Array, Array]:
    """Return the numeric points of a grid, and the cells in each of which it repeats them."""
    size = (grid.codes == grid.codes[0]).all(axis=1).sum()
    return grid.x[:size], grid.codes[::size]
