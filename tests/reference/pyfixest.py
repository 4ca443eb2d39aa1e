"""Write pyfixest's fits with absorbed effects: ``python -m tests.reference.pyfixest``.

A case in pyfixest.json holds the arguments of `fit` and its results. The options are pyfixest's
defaults. `nobs` counts the rows that it keeps, and `k` the parameters in its small-sample factor.
"""

import itertools
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).with_suffix(".json")
CHOICES = {
    "family": ("gaussian", "poisson"),
    "absorbed": ("unit", "unit + year", "unit + year + job"),
    "weights": (None, "w"),
    "singletons": (False, True),
    # The last five are the columns to cluster on.
    "errors": ("iid", "HC1", "unit", "state", "batch", "unit + year", "state + batch"),
}


def panel(singletons=False):
    """Sixty units seen in four to eight years. States nest units; jobs and batches cross them.

    With `singletons`, six more units have one row. Another has two, and becomes a singleton once
    the row that alone holds its job is dropped. Every unit has a positive count.
    """
    rng = np.random.default_rng(0)
    sizes = [*rng.integers(4, 9, 60), *[1] * 6, 2]
    unit = np.repeat(np.arange(len(sizes)), sizes)
    year = np.concatenate([np.sort(rng.permutation(8)[:size]) for size in sizes])
    n = len(unit)
    job = np.append(rng.integers(5, size=n - 1), 5)
    effect = rng.normal(0, 0.4, len(sizes))[unit] + 0.05 * year + 0.1 * job
    x1, x2 = effect + rng.normal(size=n), rng.normal(size=n)
    eta = 1 + 0.4 * x1 - 0.2 * x2 + effect
    count = rng.poisson(np.exp(eta) * rng.gamma(5, 1 / 5, n))
    factors = {"unit": unit, "year": year, "job": job, "state": unit % 12}
    frame = pd.DataFrame(factors | {"batch": rng.integers(15, size=n), "x1": x1, "x2": x2})
    frame = frame.assign(
        w=rng.uniform(0.5, 2, n),
        y=eta + rng.normal(size=n) * (0.5 + 0.5 * np.abs(x2)),
        count=count + (unit >= 60),
    )
    return frame if singletons else frame[unit < 60]


def fit(family, absorbed, weights, singletons, errors):
    import pyfixest

    estimate, y = (pyfixest.feols, "y") if family == "gaussian" else (pyfixest.fepois, "count")
    formula = f"{y} ~ x1 + x2 | {absorbed}"
    vcov = errors if errors in ("iid", "HC1") else {"CRV1": errors}
    res = estimate(formula, panel(singletons), vcov=vcov, weights=weights)
    return {
        "formula": formula,
        "params": res.coef().tolist(),
        "bse": res.se().tolist(),
        "pvalues": res.pvalue().tolist(),
        "nobs": int(res._N),
        "k": int(res._df_k),
        "df_t": int(res._df_t),
    }


def main():
    warnings.filterwarnings("ignore", ".*singleton")
    cases = [dict(zip(CHOICES, each, strict=True)) for each in itertools.product(*CHOICES.values())]
    lines = ",\n".join(json.dumps(case | fit(**case)) for case in cases)
    STORED.write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
