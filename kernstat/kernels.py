"""The seven kernels and their constants."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from kernstat.arrays import Array
from kernstat.exceptions import choice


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
        size = np.abs(np.asarray(u, dtype=float))
        return self.peak * self.shape(size.flatten()).reshape(size.shape)

    def shape(self, size: Array) -> Array:
        """Turn |u| into K(u)/K(0), in place."""
        if self.inner % 2 == 0:
            return self.shape_of_square(np.square(size, out=size))
        return self._fall(size if self.inner == 1 else np.multiply(size, size * size, out=size))

    def shape_of_square(self, square: Array) -> Array:
        """Turn u² into K(u)/K(0), in place."""
        if not self.compact:
            return np.exp(np.multiply(square, -0.5, out=square), out=square)
        if self.inner == 3:
            square *= np.sqrt(square)
        return self._fall(np.sqrt(square, out=square) if self.inner == 1 else square)

    def _fall(self, power: Array) -> Array:
        """Turn |u|**inner into K(u)/K(0), in place. np.power is far slower than multiplying."""
        base = np.subtract(1.0, power, out=power)
        if self.outer == 0:
            return np.heaviside(base, 1.0, out=base)
        np.clip(base, 0.0, 1.0, out=base)
        if self.outer > 1:
            base *= base if self.outer == 2 else base * base
        return base

    def _integral(self, order: int, power: int) -> float:
        if not self.compact:
            return (2 / power) ** ((order + 1) / 2) * math.gamma((order + 1) / 2)
        a, b = (order + 1) / self.inner, self.outer * power + 1
        return 2 / self.inner * math.gamma(a) * math.gamma(b) / math.gamma(a + b)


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
