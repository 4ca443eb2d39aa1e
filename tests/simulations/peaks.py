"""The coverage of `extremum` and of comparisons: ``python -m tests.simulations.peaks``."""

import warnings

import numpy as np
import pandas as pd
from scipy import special

import kernstat as ks

CURVES = {
    "skewed": lambda x: 8 * x * np.exp(-5 * x) * 3,
    "broad": lambda x: -3 * (x - 0.6) ** 2,
    "two peaks": lambda x: np.sin(13 * x) + 0.4 * x,
    "narrow": lambda x: 2 * np.exp(-(((x - 0.58) / 0.07) ** 2)),
}
MODELS = ("locpoly", "gam", "binomial")


def fit(model, curve, rng):
    n = 800 if model == "binomial" else 300
    d = pd.DataFrame({"x": rng.random(n), "z": rng.random(n)})
    if model == "binomial":
        d["y"] = rng.random(n) < special.expit(curve(d.x) - 0.5)
        return ks.local_glm("y ~ x", d, family="binomial").fit(), {}
    d["y"] = curve(d.x) + rng.normal(size=n) * (0.2 + 0.4 * d.x)
    if model == "locpoly":
        return ks.locpoly("y ~ x", d).fit(), {}
    return ks.gam("y ~ lo(x) + lo(z)", d.assign(y=d.y + np.sin(4 * d.z))).fit(), {"term": "x"}


def trial(model, curve, rng):
    grid = np.linspace(0, 1, 10_001)
    (res, term), place = fit(model, curve, rng), grid[curve(grid).argmax()]
    peak = res.extremum(**term)
    low, high = res.get_prediction({"x": [0.3]}, versus={"x": 0.8}, **term).conf_int()[0]
    gap = curve(0.3) - curve(0.8)
    return peak.lower <= place <= peak.upper, peak.upper - peak.lower, low <= gap <= high


if __name__ == "__main__":
    warnings.simplefilter("ignore", ks.KernstatWarning)
    rng = np.random.default_rng(8841)
    print("model, curve: peak covered, its width, difference covered")
    for model in MODELS:
        for name, curve in CURVES.items():
            means = np.mean([trial(model, curve, rng) for _ in range(50)], axis=0)
            print(f"{model}, {name}: {means.round(2)}", flush=True)
