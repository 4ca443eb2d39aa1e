"""The designs, curves and errors on which coverage is measured."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

Curve = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Scenario:
    """y = mean(x) + sd(x) · error, with x from the frozen scipy distribution ``design``."""

    design: Any
    mean: Curve
    slope: Curve
    sd: Curve

    def draw_x(self, rng, n):
        return self.design.rvs(size=n, random_state=rng)

    def draw(self, rng, n, errors="normal"):
        """One sample, as x and y."""
        x = self.draw_x(rng, n)
        return x, self.mean(x) + self.sd(x) * ERRORS[errors](rng, n)

    def grid(self, m=101):
        """Equally spaced points over the central 96% of the distribution of x."""
        return np.linspace(*self.design.ppf([0.02, 0.98]), m)


def _constant(value):
    return lambda x: np.full(np.shape(x), value)


def _ccf_mean(x):
    return np.sin(1.5 * np.pi * x) / (1 + 18 * x**2 * (np.sign(x) + 1))


def _ccf_slope(x):
    damping = 18 * (np.sign(x) + 1)
    wave = 1.5 * np.pi * np.cos(1.5 * np.pi * x)
    return (wave - 2 * damping * x * _ccf_mean(x)) / (1 + damping * x**2)


SCENARIOS = {
    "sine": Scenario(
        design=stats.uniform(0, 1),
        mean=lambda x: np.sin(2 * np.pi * x),
        slope=lambda x: 2 * np.pi * np.cos(2 * np.pi * x),
        sd=_constant(0.3),
    ),
    "bump": Scenario(
        design=stats.uniform(-2, 4),
        mean=lambda x: x + 2 * np.exp(-16 * x**2),
        slope=lambda x: 1 - 64 * x * np.exp(-16 * x**2),
        sd=_constant(0.4),
    ),
    "hetero": Scenario(
        design=stats.uniform(0, 1),
        mean=lambda x: np.sin(4 * np.pi * x),
        slope=lambda x: 4 * np.pi * np.cos(4 * np.pi * x),
        sd=lambda x: 0.1 + 0.7 * x,
    ),
    "linear": Scenario(
        design=stats.norm(), mean=lambda x: 1 + x, slope=_constant(1.0), sd=_constant(1.0)
    ),
    "skew": Scenario(
        design=stats.lognorm(0.7), mean=np.log, slope=lambda x: 1 / x, sd=_constant(0.3)
    ),
    # Calonico, Cattaneo and Farrell's curve.
    "ccf": Scenario(
        design=stats.uniform(-1, 2), mean=_ccf_mean, slope=_ccf_slope, sd=_constant(1.0)
    ),
}

# Each has mean 0 and variance 1.
ERRORS = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "gamma4": lambda rng, n: (rng.standard_gamma(4, n) - 4) / 2,
    "t5": lambda rng, n: rng.standard_t(5, n) / np.sqrt(5 / 3),
    "lognormal": lambda rng, n: (rng.lognormal(size=n) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1)),
}
