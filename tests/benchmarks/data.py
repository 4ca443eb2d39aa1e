"""The benchmarks' data, and the variants of the data and of the window."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

DESIGNS = {
    "uniform": lambda rng, n: rng.random(n),
    "lognormal": lambda rng, n: rng.lognormal(-1, 0.7, n),
    "tied": lambda rng, n: rng.random(n).round(2),
    "presorted": lambda rng, n: np.sort(rng.random(n)),
}


@dataclass(frozen=True)
class Variant:
    design: str = "uniform"
    span: float = 0.3
    kernel: str = "tricube"

    @property
    def window(self):
        return {"span": self.span, "kernel": self.kernel}


VARIANTS = {
    "base": Variant(),
    **{design: Variant(design=design) for design in ("lognormal", "tied", "presorted")},
    **{f"span={span}": Variant(span=span) for span in (0.05, 0.75)},
    **{kernel: Variant(kernel=kernel) for kernel in ("epanechnikov", "gaussian")},
}


def curve(n, design="uniform"):
    """y = sin 8x + noise."""
    rng = np.random.default_rng(0)
    x = DESIGNS[design](rng, n)
    return pd.DataFrame({"x": x, "y": np.sin(8 * x) + rng.normal(0, 0.3, n)})


def binary(n, design="uniform"):
    frame = curve(n, design)
    odds = np.exp(np.sin(8 * frame["x"]))
    return frame.assign(y=1.0 * (np.random.default_rng(1).random(n) < odds / (1 + odds)))


def surface(n, design="uniform"):
    frame = curve(n, design).assign(z=np.random.default_rng(1).random(n))
    return frame.assign(y=frame["y"] + np.cos(4 * frame["z"]))


def mixed(n, design="uniform"):
    """Three numeric predictors, the unordered factor g and the ordered factor o."""
    rng = np.random.default_rng(2)
    frame = surface(n, design)
    v, g, o = rng.random(n), rng.integers(3, size=n), rng.integers(4, size=n)
    y = frame["y"] + 4 * (v - 0.5) ** 2 + 0.5 * (g == 1) + 0.2 * o
    return frame.assign(y=y, v=v, g=pd.Categorical(g), o=pd.Categorical(o, ordered=True))


def additive(n, design="uniform", family="gaussian"):
    """Four correlated predictors with curves, the last of them flat, and the linear term z."""
    rng = np.random.default_rng(3)
    x = DESIGNS[design](rng, n)
    x2, x3, x4, z = 0.3 * x + 0.7 * rng.random((4, n))
    eta = np.sin(8 * x) + np.cos(4 * x2) + 4 * (x3 - 0.5) ** 2 + 0.5 * z
    y = eta + rng.normal(size=n) if family == "gaussian" else 1.0 * (eta > rng.logistic(size=n))
    return pd.DataFrame({"x": x, "x2": x2, "x3": x3, "x4": x4, "z": z, "y": y})


def panel(n, design="uniform"):
    """The curve in units of ten rows, in no order, with effects that follow x."""
    frame = curve(n, design).assign(unit=np.random.default_rng(1).permutation(n) // 10)
    return frame.assign(y=frame["y"] + 5 * frame.groupby("unit")["x"].transform("mean"))


def cutoff(n, design="uniform"):
    """The curve, with a jump at 0 in the middle of x."""
    frame = curve(n, design)
    x = frame["x"] - frame["x"].median()
    return frame.assign(x=x, y=frame["y"] + (x >= 0))


def grid(frame, name="x"):
    return pd.DataFrame({name: np.linspace(frame[name].min(), frame[name].max(), 401)})
