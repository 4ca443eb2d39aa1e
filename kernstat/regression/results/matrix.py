"""L on the `n` rows that the caller gave, in their order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.order import Order

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

MAX_MATRIX_ROWS = 10_000


def as_matrix(fit: Fit, order: Order, n: int) -> Array:
    """Return L as a dense matrix."""
    if (nobs := len(fit.y)) > MAX_MATRIX_ROWS:
        raise ValueError(
            f"smoother_matrix would take {8e-9 * nobs**2:,.1f} GB for {nobs:,} rows; "
            f"the limit is {MAX_MATRIX_ROWS:,}. Use `smoother`, which multiplies by L at any "
            "size."
        )
    smoother, place = fit.smoother, order.sort(np.arange(n))
    matrix = np.zeros((n, n))
    for block in smoother.rows(smoother.points):
        matrix[place[block.points, None], place[block.near]] = block.l
    matrix *= order.copies
    return matrix


def as_operator(smoother: Smoother, order: Order, n: int) -> LinearOperator:
    """Return L as a SciPy operator."""
    from scipy.sparse.linalg import LinearOperator

    def columns(values: Any) -> Array:
        return order.sort(np.asarray(values, dtype=float).reshape(n, -1)).T

    def forward(values: Any) -> Array:
        batches = np.array_split(columns(values), -(-np.size(values) // n // 32))
        return order.restore(
            np.vstack([smoother.evaluate(None, list(b)).values for b in batches]).T
        )

    def backward(values: Any) -> Array:
        copies = np.reshape(order.copies, (-1, 1))
        shared = columns(np.reshape(values, (n, -1)) / copies)
        return order.restore(smoother.transpose(None, shared).T) * copies

    return LinearOperator((n, n), forward, backward, forward, np.dtype(float), backward)
