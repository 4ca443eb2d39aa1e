"""How fine the cells must be on which windows are compared."""

from __future__ import annotations

from dataclasses import dataclass

from kernstat import sizes
from kernstat.common.lazy import cached_property
from kernstat.inference.difference import difference_scale
from kernstat.smoothers.fit import CellFit, Fit, LinearFit


@dataclass(frozen=True, eq=False)
class Resolution:
    """Selectors start on few cells, and go on to finer ones where those may hide a feature.

    Attributes
    ----------
    fit : Fit
        The fit on the rows.
    held_out : bool
        Whether each window is scored by many fits, on folds.
    """

    fit: Fit
    held_out: bool = False

    @property
    def has_fast_fits(self) -> bool:
        """Whether a fit takes linear time, so that cells can be as fine as the rows."""
        fit, base = self.fit, self.fit.base
        return fit.is_linear and base.on_line and not (base.linear_terms or self.held_out)

    def counts(self, first: int) -> list[int]:
        """Return the numbers of cells to try."""
        counts = [first * 4**step for step in range(11 if self.has_fast_fits else 2)]
        points = self.fit.base.points
        if not points.codes.shape[1] or len(points) <= sizes.EXACT_ROWS:
            return counts
        least = min(sizes.GROUP_CELLS * (int(points.groups().max()) + 1), sizes.MAX_SEARCH_CELLS)
        return sorted({max(count, least) for count in counts})

    @cached_property
    def _fits(self) -> list[LinearFit]:
        """The fit; unweighted too, as weights may not be precisions."""
        base, y = self.fit.base, self.fit.y
        if base.weights is None or self.fit.within is not None:
            return [LinearFit(base, y, within=self.fit.within)]
        return [LinearFit(base, y), LinearFit(base.but(weights=None), y)]

    @cached_property
    def scales(self) -> list[float]:
        """σ² from the differences between neighbours, for each of those."""
        return [difference_scale(fit) for fit in self._fits]

    def hides_signal(self, means: Fit) -> bool:
        """Return whether rows differ more across a cell than from their next neighbours."""
        if not self.has_fast_fits:
            return False
        assert isinstance(means, CellFit)
        for j, (fit, scale) in enumerate(zip(self._fits, self.scales, strict=True)):
            squares, df = (
                part.sum() for part in (fit.on(means.cells) if j else means).about_planes
            )
            if not squares > df * scale * (1 + 5 / max(df, 1) ** 0.5) + fit.rounding:
                return False
        return True
