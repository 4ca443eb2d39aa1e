"""Store what rdrobust gives: ``python -m tests.reference.rdrobust_output``."""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).with_name("rdrobust.json")
WIDTHS = {"bandwidth": 0.4, "bias_bandwidth": 0.7}
# The formula's right side, the model's keywords and the covariance type.
CASES = {
    "sharp": ("x", WIDTHS, "HC0"),
    "one bandwidth": ("x", {"bandwidth": 0.5}, "HC0"),
    "each side": ("x", {"bandwidth": (0.3, 0.6), "bias_bandwidth": (0.8, 0.5)}, "HC0"),
    "fuzzy": ("x", {**WIDTHS, "treatment": "t"}, "HC0"),
    "covariates": ("x + z + C(g)", WIDTHS, "HC0"),
    "fuzzy, covariates, weights": ("x + z", {**WIDTHS, "treatment": "t", "weights": "w"}, "HC0"),
    "kink": ("x", {**WIDTHS, "deriv": 1}, "HC0"),
    "fuzzy kink": ("x + z", {**WIDTHS, "deriv": 1, "treatment": "dose"}, "HC0"),
    "quadratic": ("x", {**WIDTHS, "degree": 2, "kernel": "epanechnikov"}, "HC0"),
    "tied, uniform": ("score", {"bandwidth": 5, "bias_bandwidth": 8, "kernel": "uniform"}, "HC0"),
    "HC2": ("x", WIDTHS, "HC2"),
    "HC3": ("x", WIDTHS, "HC3"),
}
NAMES = {"bandwidth": "h", "bias_bandwidth": "b", "degree": "p", "treatment": "fuzzy"}


def make_data(n=800):
    # RandomState's stream is frozen.
    rng = np.random.RandomState(0)
    x, z, g = rng.uniform(-1, 1, n), rng.normal(size=n), rng.randint(3, size=n)
    t = 1.0 * (rng.uniform(size=n) < 0.15 + 0.7 * (x >= 0))
    y = np.sin(3 * x) + 2 * t + 0.5 * z + 0.3 * g + (0.4 + 0.2 * x) * rng.normal(size=n)
    dose, w = 3 * np.maximum(x, 0) + 0.05 * rng.normal(size=n), rng.uniform(0.5, 2, n)
    columns = {"x": x, "y": y, "z": z, "g": g, "t": t, "w": w, "dose": dose}
    return pd.DataFrame(columns).assign(score=np.floor(12 * x), firm=np.arange(n) % 40)


def run(data, right, options, cov_type):
    from rdrobust import rdrobust

    running, *covariates = right.split(" + ")
    keywords = {NAMES.get(name, name): value for name, value in options.items()}
    keywords |= {name: data[keywords[name]] for name in ("fuzzy", "weights") if name in keywords}
    keywords |= {name: list(value) for name, value in keywords.items() if isinstance(value, tuple)}
    if covariates:
        dummies = pd.get_dummies(data["g"], prefix="g", drop_first=True, dtype=float)
        keywords["covs"] = data[["z"]].join(dummies) if "C(g)" in covariates else data[["z"]]
    out = rdrobust(data["y"], data[running], vce=cov_type.lower(), **keywords)
    coef, se = out.coef.to_numpy().ravel(), out.se.to_numpy().ravel()
    rows = [int(count) for count in out.N_h]
    return {"conventional": [coef[0], se[0]], "corrected": [coef[2], se[2]], "rows": rows}


if __name__ == "__main__":
    from rdrobust import rdrobust

    data = make_data()
    stored = {name: run(data, *case) for name, case in CASES.items()}
    stored["selected"] = rdrobust(data["y"], data["x"]).bws.iloc[:, 0].tolist()
    STORED.write_text(json.dumps({"version": version("rdrobust"), **stored}, indent=1) + "\n")
