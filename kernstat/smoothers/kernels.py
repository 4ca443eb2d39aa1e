"""The seven kernels and their constants."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernstat.common.arrays import Array
from kernstat.common.validation import choice


@dataclass(frozen=True)
class Kernel:
    """A symmetric probability density that weights rows by their distance.

    Every kernel but the Gaussian is proportional to ``(1 - |u|**inner) ** outer`` on [-1, 1].
    Calling the kernel gives the density at ``u``.

    Attributes
    ----------
    name : str
        The name that `get_kernel` knows it by.
    inner, outer : int
        The two exponents. `inner` is 0 for the Gaussian.
    """

    name: str
    inner: int
    outer: int

    @property
    def compact(self) -> bool:
        """Whether the kernel is 0 outside [-1, 1]."""
        return self.inner > 0

    @property
    def flat(self) -> bool:
        """Whether the kernel is the uniform, which jumps at its edge."""
        return self.compact and self.outer == 0

    @property
    def kinked(self) -> bool:
        """Whether the kernel, or its slope, jumps at its edge."""
        return self.compact and self.outer < 2

    @property
    def radius(self) -> float:
        """The half-width of a window in bandwidths: 1, or 2.5 for the Gaussian."""
        return 1.0 if self.compact else 2.5

    @property
    def peak(self) -> float:
        """K(0)."""
        return 1 / self._integral(0, 1)

    @property
    def mu2(self) -> float:
        """The variance, ∫u²K(u)du."""
        return self.moment(2)

    @property
    def roughness(self) -> float:
        """∫K(u)²du."""
        return self.moment(0, power=2)

    def moment(self, order: int, power: int = 1) -> float:
        """Return the integral of ``u**order * K(u)**power``."""
        return 0.0 if order % 2 else self._integral(order, power) * self.peak**power

    def __call__(self, u: ArrayLike) -> Array:
        """Return the density at `u`."""
        return self.peak * self.shape(np.asarray(u, dtype=float))

    def shape(self, u: Array) -> Array:
        """Return K(u)/K(0)."""
        return shape_of_square(u * u, self.inner, self.outer)

    def _integral(self, order: int, power: int) -> float:
        if not self.compact:
            return (2 / power) ** ((order + 1) / 2) * math.gamma((order + 1) / 2)
        a, b = (order + 1) / self.inner, self.outer * power + 1
        return 2 / self.inner * math.gamma(a) * math.gamma(b) / math.gamma(a + b)


def shape_of_square(square: Any, inner: int, outer: int) -> Any:
    """Return K(u)/K(0) from u², which it may overwrite. It runs on arrays, and compiled."""
    if inner == 0:
        square *= -0.5
        return np.exp(square)
    if outer == 0:
        return (square <= 1.0) * 1.0
    # np.power is far slower than multiplying.
    if inner != 2:
        square = np.sqrt(square) if inner == 1 else np.sqrt(square) * square
    base = np.maximum(1.0 - square, 0.0)
    return base if outer == 1 else base * base if outer == 2 else base * base * base


KERNELS = {
    kernel.name: kernel
    for kernel in (
        Kernel("uniform", 2, 0),
        Kernel("triangular", 1, 1),
        Kernel("epanechnikov", 2, 1),
        Kernel("biweight", 2, 2),
        Kernel("triweight", 2, 3),
        Kernel("tricube", 3, 3),
        Kernel("gaussian", 0, 0),
    )
}


def get_kernel(name: str | Kernel) -> Kernel:
    """Return a kernel by its name.

    Parameters
    ----------
    name : str or Kernel
        One of "uniform", "triangular", "epanechnikov", "biweight", "triweight", "tricube" and
        "gaussian".

    Returns
    -------
    Kernel
        Callable, with the constants `mu2` and `roughness`.
    """
    return KERNELS[choice("kernel", name.name if isinstance(name, Kernel) else name, KERNELS)]


@cache
def equivalent_kernel(kernel: Kernel, degree: int) -> tuple[int, float, float]:
    """Return the order, leading moment and roughness of a local fit's kernel in the interior."""
    order = degree + 2 - degree % 2
    powers = np.arange(degree + 1)
    moments, squared = (
        np.array([kernel.moment(j, power) for j in range(2 * degree + 3)]) for power in (1, 2)
    )
    hankel = powers[:, None] + powers
    row = np.linalg.inv(moments[hankel])[0]
    return order, float(row @ moments[powers + order]), float(row @ squared[hankel] @ row)


@cache
def leading_norm(kernel: Kernel, degree: int) -> float:
    """Return the mean square of what lower powers leave of ``u**degree``, under the kernel."""
    moments = np.array([kernel.moment(j) for j in range(2 * degree + 1)])
    powers = np.arange(degree + 1)
    return float(1 / np.linalg.inv(moments[powers[:, None] + powers])[-1, -1])


def amse_bandwidth(
    kernel: Kernel, degree: int, noise: Array | float, curvature: Array | float
) -> Array:
    """Return the bandwidth that minimises the asymptotic mean squared error.

    `noise` is σ²/(n f), and `curvature` the square of the derivative that leads the bias.
    """
    order, moment, roughness = equivalent_kernel(kernel, degree)
    constant = math.factorial(order) ** 2 * roughness / (2 * order * moment**2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (constant * np.divide(noise, curvature)) ** (1 / (2 * order + 1))
