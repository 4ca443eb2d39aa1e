"""How far each row moves the fit, under statsmodels' names."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from kernstat.common.arrays import Array
from kernstat.regression.estimation import Estimation


class Influence:
    """The influence of each row, as ``get_influence`` returns it.

    The formulas are those of least squares, with the diagonal of L as the leverage and its trace
    as the number of parameters. The window stays as it is. As in statsmodels, the attributes are
    arrays and `summary_frame` is labelled.
    """

    def __init__(self, estimation: Estimation, resid: Array, scale: float, known: bool) -> None:
        self._estimation, self._resid, self._scale, self._known = estimation, resid, scale, known
        self._hat = hat = estimation.fit.hat
        # A row that fits itself has no residual to judge it by.
        self._rest = np.where(hat < 1 - 1e-10, 1 - hat, np.nan)
        self._count = float(hat.sum())

    def _shown(self, values: Array) -> Array:
        return self._estimation.order.restore(values)

    def _studentised(self, scale: Array | float) -> Array:
        return self._shown(self._resid / np.sqrt(np.where(scale > 0, scale, np.nan) * self._rest))

    @property
    def _scale_without(self) -> Array | float:
        if self._known:
            return self._scale
        df = self._estimation.fit.df_fit.delta1
        squares = self._estimation.fit.robust_weights * self._resid**2 / self._rest
        return (self._scale * df - squares) / (df - 1 if df > 1 else np.nan)

    @property
    def _odds(self) -> Array:
        return self._shown(np.maximum(self._hat, 0) / self._rest)

    @property
    def hat_matrix_diag(self) -> Array:
        """The leverage."""
        return self._shown(self._hat)

    @property
    def resid_press(self) -> Array:
        """The response less the fit without the row; exact for least squares at one bandwidth."""
        fit = self._estimation.fit
        return self._shown((fit.y - fit.fitted) / self._rest)

    @property
    def resid_studentized_internal(self) -> Array:
        """The residuals over their standard deviation."""
        return self._studentised(self._scale)

    resid_studentized = resid_studentized_internal

    @property
    def resid_studentized_external(self) -> Array:
        """The same, with the scale estimated without the row."""
        return self._studentised(self._scale_without)

    @property
    def cooks_distance(self) -> tuple[Array, Array]:
        """Cook's distance, and its p-value on the F distribution."""
        distance = self.resid_studentized_internal**2 * self._odds / self._count
        return distance, special.fdtrc(self._count, self._estimation.fit.df_fit.delta1, distance)

    @property
    def dffits_internal(self) -> tuple[Array, float]:
        """Each row's pull on its own fitted value in standard errors, and the usual threshold."""
        threshold = 2 * (self._count / len(self._hat)) ** 0.5
        return self.resid_studentized_internal * np.sqrt(self._odds), threshold

    @property
    def dffits(self) -> tuple[Array, float]:
        """The same, with the scale estimated without the row."""
        return self.resid_studentized_external * np.sqrt(self._odds), self.dffits_internal[1]

    @property
    def dfbetas(self) -> Array:
        """Each row's pull on each linear coefficient in standard errors, as columns."""
        working = self._estimation.fit.working
        rows = working.smoother.coefficient_rows * np.sqrt(working.base.unit_variance)
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        pulls = self._shown((rows / np.sqrt(self._rest)).T)
        return pulls * self.resid_studentized_external[:, None]

    def summary_frame(self) -> pd.DataFrame:
        """Return the measures as a table.

        Returns
        -------
        DataFrame
            `dfb_` and the name of each linear column, `cooks_d`, `standard_resid`, `hat_diag`,
            `dffits_internal`, `student_resid` and `dffits`.
        """
        data = self._estimation.data
        names = [f"dfb_{name}" for name in data.linear_names]
        columns: dict[str, Any] = dict(zip(names, self.dfbetas.T, strict=True)) if names else {}
        columns |= {
            "cooks_d": self.cooks_distance[0],
            "standard_resid": self.resid_studentized_internal,
            "hat_diag": self.hat_matrix_diag,
            "dffits_internal": self.dffits_internal[0],
            "student_resid": self.resid_studentized_external,
            "dffits": self.dffits[0],
        }
        return pd.DataFrame(columns, data.index)
