"""Inference for one smooth that is fitted to nodes, with the variances of the real rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Chunk, Points, effective_count
from kernstat.common.lazy import cached_property
from kernstat.data.partitioned.sums import Sums
from kernstat.inference.correlated import Serial, Shared
from kernstat.inference.covariance import Covariance, Spread, rescaled
from kernstat.inference.pointwise import Inference
from kernstat.inference.sandwich import cluster_df
from kernstat.inference.variance import VarianceFunction
from kernstat.regression.partitioned.cells import Cells, Nodes, Planes
from kernstat.regression.partitioned.dependence import Dependence, Meat
from kernstat.regression.partitioned.scores import Likelihood
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.knots.design import gram, quadratic, sparse_rows
from kernstat.smoothers.knots.terms import Curve, Term


@dataclass(frozen=True, eq=False)
class Residuals:
    """The pass that sums the residuals of a fit.

    Attributes
    ----------
    likelihood : Likelihood
        The family.
    fitted : Planes
        The fit.
    gap : ndarray
        By how much it exceeds, in each cell, the finer fit whose residuals give the variances.
    dependence : Dependence or None
        What rows are dependent.
    curve : Curve or None
        With those, knots that resolve the fit's weights.
    """

    likelihood: Likelihood
    fitted: Planes
    gap: Array
    dependence: Dependence | None = None
    curve: Curve | None = None

    def __call__(self, chunk: Chunk) -> Sums:
        """Return the sums of some rows."""
        labels, size = self.fitted.grid.labels(chunk.points), self.fitted.grid.size
        terms = self.fitted(chunk.points, labels)
        scores = self.likelihood.scores(chunk, terms)
        sums, gap = self.likelihood.measure(chunk, terms, scores), self.gap.take(labels)
        gap *= 1.0 if scores.information is None else scores.information
        scores = scores._replace(score=scores.score + gap)
        squares = scores.total * scores.score
        sums["cell squares"] = np.bincount(labels, squares, size)
        sums["cell information"] = np.bincount(labels, scores.counted(scores.information), size)
        if chunk.weights is not None:
            sums["cell pearson"] = np.bincount(labels, scores.counted(scores.squares), size)
        if self.dependence and self.curve:
            x = _basis(self.curve, chunk.points)
            sums |= {"meat": gram(x, squares), **self.dependence.measure(chunk, x, scores)}
        return sums


def knots_for(ruler: Smoother) -> Curve:
    """Return knots between which a smoother's weights are nearly linear."""
    points = ruler.points
    term = Term("", tuple(range(points.x.shape[1])), tuple(range(points.codes.shape[1])))
    return Curve(term, 0, ruler).with_window(ruler.window, sizes.SCORE_KNOTS).portable()


def _basis(curve: Curve, at: Points) -> Any:
    return sparse_rows(*curve.basis(at), curve.size)


@dataclass(frozen=True, eq=False, kw_only=True)
class CellVariance(VarianceFunction):
    """The variance function of rows whose mean squares in each cell are known."""

    kurtosis, df = 3.0, np.inf

    @classmethod
    def of(cls, ruler: Smoother, cells: Cells, squares: Array, shares: Array) -> CellVariance:
        """Give each row of the `ruler` its cell's part of two sums, whose ratio is smoothed."""
        grid, unit = cells.pooling.grid, shares.sum() / cells.counts.sum()
        table = np.zeros((2, grid.size))
        table[:, cells.labels] = [squares, shares] / cells.counts / unit
        rows = table.take(grid.labels(ruler.points), axis=1)
        variance = cls(LinearFit(ruler, rows[0]))
        vars(variance).update(
            _rows=rows, _scale=squares.sum() / shares.sum(), _has_point_mass=False
        )
        return variance


@dataclass(frozen=True, eq=False, kw_only=True)
class _Known(Covariance):
    """The covariance of the nodes, from the rows that they stand for.

    Attributes
    ----------
    weights : ndarray
        The nodes' working weights.
    rows : float
        The mean number of rows to a node.
    projection : (sparse array, ndarray) or None
        B and G, for which GB'l is what an estimate takes of the totals at some knots.
    excess : sequence of ndarray
        What dependence adds to the covariance of those totals; and then any other estimates of
        that, of which a variance takes the greatest.
    mass : ndarray or None
        The clusters' weights at the knots, if they are few.
    shared : bool
        Whether `v` includes what the rows at one place share.
    """

    weights: Array
    rows: float
    projection: tuple[Any, Array] | None = None
    excess: Sequence[Array] = ()
    mass: Array | None = None
    shared: bool = False

    @property
    def smooth(self) -> None:
        """None, since every residual counts."""

    def _on_knots(self, rows: Any) -> Array:
        assert self.projection is not None
        return np.nan_to_num(rows @ self.projection[0] @ self.projection[1])

    def _with_excess(self, own: Array, knots: Array) -> Array:
        added = np.max([quadratic(knots, each) for each in self.excess], axis=0)
        return np.maximum(own + added, 0.01 * own)

    def _df(self, knots: Array) -> Array:
        if self.mass is None:
            return np.full(len(knots), self.df)
        return cluster_df(effective_count(np.abs(knots @ self.mass.T)), self.mass.shape[0] - 1)

    def spread(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        plain = super().spread(smoother, at, y, deriv)
        variance, df = plain.variance, plain.df
        for block in (
            smoother.rows(at or smoother.points, deriv) if self.projection and len(df) else ()
        ):
            knots, some = self._on_knots(block.sparse(smoother.nobs)), block.points
            variance[some], df[some] = self._with_excess(variance[some], knots), self._df(knots)
        return plain._replace(n_eff=plain.n_eff * self.rows)

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        cov, df = super().of(rows)
        if not self.excess:
            return cov, df
        knots = self._on_knots(rows)
        variances = self._with_excess(np.diag(cov), knots)
        return rescaled(cov + knots @ self.excess[0] @ knots.T, variances), np.minimum(
            self._df(knots), self.df
        )

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        own = super().contrast(rows)
        return own if not self.excess else self._with_excess(own, self._on_knots(rows))

    def contributions(self, design: Any, scores: Array) -> None:
        """Return None, since the independent units are many."""

    def of_scores(self, design: Any, scores: Array) -> Array:
        """Return the covariance matrix of ``design.T @ scores``, were the null model true."""
        if not self.excess:
            return design.gram(self.weights**2 * self.v)
        return self.of(design.columns() * self.weights)[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledInference(Inference):
    """A fit to nodes, with what a pass found of its residuals.

    Attributes
    ----------
    cells, nodes : Cells, Nodes
        What stands in for the rows.
    ruler : Smoother
        The smoother on rows that are spread as they are.
    residuals, sums : Residuals, Sums
        The pass, and what it returned.
    """

    cells: Cells
    nodes: Nodes
    ruler: Smoother
    residuals: Residuals
    sums: Sums

    @property
    def mass(self) -> Array:
        """The weight of each node in a mean over the rows."""
        return self.nodes.weights if self.errors.sampled else self.nodes.counts

    @cached_property
    def seasonality(self) -> None:
        """None, since cells average any short pattern out."""

    @cached_property
    def _squares(self) -> tuple[Array, Array, Array]:
        """Each cell's sums of squared scores, of information, and of squared Pearson residuals."""
        scores, information = (
            self.sums[f"cell {name}"][self.cells.labels] for name in ("squares", "information")
        )
        if "cell pearson" in self.sums:
            return scores, information, self.sums["cell pearson"][self.cells.labels]
        return scores, information, scores / (information + 1e-300) * self.cells.counts

    @cached_property
    def variance(self) -> VarianceFunction:
        """σ²(x). Weights are taken as precisions where they would be in memory."""
        (scores, information, pearson), counts = self._squares, self.cells.counts
        heavy = scores.sum() / information.sum() > tuning.HEAVY * pearson.sum() / counts.sum()
        weighted = self.errors.sampled or (heavy and self.ruler.window.automatic)
        squares, shares = (scores, information) if weighted else (pearson, counts)
        # The fit has taken its leverage out of the residuals.
        taken = np.bincount(self.nodes.cells, 1 - np.nan_to_num(self.source.shares, nan=1.0))
        return CellVariance.of(self.ruler, self.cells, squares, shares * (1 - taken / counts))

    def noise_variance(self, at: Points | None) -> tuple[Array | float, float]:
        """Return the variance, or dispersion, of a new row of weight 1, and its df."""
        errors, cells = self.errors, self.cells
        if errors.scale is not None or errors.cov_type == "nonrobust":
            return errors.scale or self.fit.working.scale, np.inf
        shares = cells.moments.mass if errors.sampled else cells.counts
        variance = CellVariance.of(self.ruler, cells, self._squares[2], shares)
        return np.maximum(variance(at), errors.least_scale), np.inf

    @cached_property
    def _projection(self) -> tuple[Any, Array]:
        assert self.residuals.curve is not None
        basis = _basis(self.residuals.curve, self.nodes.points)
        products = gram(basis, 1 / self.fit.working.base.unit_variance)
        norm = np.sqrt(np.diag(products)) + 1e-150
        inverse = np.linalg.pinv(products / norm / norm[:, None], 1e-9, hermitian=True)
        return basis, inverse / norm / norm[:, None] * np.outer(*[norm > 1e-100] * 2)

    @cached_property
    def meat(self) -> Meat | None:
        """The covariance of the totals at the knots, if rows may be dependent."""
        dependence, curve = self.residuals.dependence, self.residuals.curve
        if dependence is None or curve is None:
            return None

        @cache
        def solver() -> Array:
            basis, inverse = self._projection
            return np.nan_to_num(self.fit.working.base.sparse(curve.knots) @ basis @ inverse)

        corrects = solver if self.errors.bias_correction else None
        return dependence.meat(self.sums, np.ones(curve.size), corrects, self.sums["meat"].sum())

    @cached_property
    def covariance(self) -> Covariance:
        """The covariance of the errors."""
        errors, working, counts = self.errors, self.fit.working, self.nodes.counts
        unit, scale = working.base.unit_variance, None
        v: Array | float
        if errors.is_modelled:
            v = scale = errors.scale or working.scale
        elif errors.cov_type.startswith("HC") or (self.meat and self.meat.matrices):
            v = (self._squares[0] / (self._squares[1] + 1e-300))[self.nodes.cells]
        else:
            v = np.maximum(self.variance(self.cells.centres), errors.least_scale)[self.nodes.cells]
        own = _Known(v * unit, working.delta1, scale=scale, weights=1 / unit, rows=counts.mean())
        if self.meat and self.meat.matrices:
            matrices, df, mass, _ = self.meat
            excess = [each - self.sums["meat"] for each in matrices]
            return replace(own, df=df, projection=self._projection, excess=excess, mass=mass)
        if errors.cov_type == "HAC" and errors.groups is not None:
            return self._in_time(own)
        if not self.is_tied:
            return own
        tied = replace(errors, counts=counts).with_ties(self.fit, own)
        if not isinstance(tied, Shared):
            return own
        # Nodes that are kept within a family's range understate the rows' own part.
        places, (part, shared, _) = tied.places, tied.parts
        factor = np.clip(part + shared, 1, 1.5) + shared * places.repeat(places.total(counts) - 1)
        return replace(own, v=own.v * factor, df=tied.df, scale=None, shared=True)

    def _in_time(self, independent: Covariance) -> Covariance:
        """Return the covariance of a trend, whose nodes are a series that is much shorter."""
        found = Inference(self.fit, replace(self.errors, sampled=False)).covariance
        # Dependence that is shorter than a cell shows only in the size of the nodes' noise.
        excess = np.mean(found.v / (independent.v + 1e-300)) - 1
        return (
            found if isinstance(found, Serial) or excess > tuning.SHORT_DEPENDENCE else independent
        )

    @property
    def is_tied(self) -> bool:
        """Whether most rows lie in cells of one place, so that what they share can be told."""
        spread = np.einsum("jii->j", self.cells.moments.scatter[:, :-1, :-1])
        return bool(np.average(spread == 0, weights=self.cells.counts) > 0.9)

    @property
    def note(self) -> str | None:
        """What dependence the covariance allows for, where that of rows in memory would say."""
        if self.meat:
            return self.meat.note
        if isinstance(self.covariance, _Known) and self.covariance.shared:
            return (
                "Rows with the same predictors share more than the curve, so the fit does not "
                "follow each value, and the intervals allow for it."
            )
        if self.errors.cov_type == "HAC" and type(self.covariance) is Covariance:
            return "Standard errors allow for serial dependence, which is short."
        return None

    @property
    def _variances(self) -> Array:
        return self.covariance.v

    def dependence(self) -> Covariance:
        """Return the covariance, which the scores of a test have too."""
        return self.covariance
