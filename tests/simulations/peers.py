"""kernstat's default intervals and bands beside those of mgcv and locfit, on the same samples.

``python -m tests.simulations.peers [scenario ...]`` rewrites those rows of peers.csv. It needs
``Rscript`` with both packages. peers.R says how each peer's smoothness is chosen.
"""

import itertools
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import kernstat as ks
from tests.simulations.scenarios import SCENARIOS

HERE = Path(__file__).parent
RESULTS = HERE / "peers.csv"
SAMPLES = {150: 200, 600: 200, 5000: 100}


def in_r(peer, samples, grid):
    """Return the fit, and the limits of the interval and the band, as (samples, 5, points)."""
    count, _, n = samples.shape
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "samples"), Path(folder, "limits")
        np.concatenate([grid, samples.ravel()]).tofile(source)
        arguments = [HERE / "peers.R", peer, n, count, len(grid), source, target]
        subprocess.run(["Rscript", *map(str, arguments)], check=True)
        fit, near, far = np.fromfile(target).reshape(count, 3, len(grid)).transpose(1, 0, 2)
    return np.stack([fit, fit - near, fit + near, fit - far, fit + far], axis=1)


def ours(x, y, grid):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        res = ks.LocalPolynomial(y, x).fit()
    band = res.conf_band(grid)
    return [band["mean"], *res.get_prediction(grid).conf_int().T, band["lower"], band["upper"]]


def measures(limits, truth):
    fit, low, high, lower, upper = limits.transpose(1, 0, 2)
    return {
        "pointwise": ((low <= truth) & (truth <= high)).mean(),
        "band": ((lower <= truth) & (truth <= upper)).all(axis=1).mean(),
        "width": np.median(upper - lower, axis=1).mean(),
        "mse": ((fit - truth) ** 2).mean(),
    }


def main():
    for name, (n, count) in itertools.product(sys.argv[1:] or SCENARIOS, SAMPLES.items()):
        scenario, rng = SCENARIOS[name], np.random.default_rng([n, *name.encode()])
        samples, grid = np.array([scenario.draw(rng, n) for _ in range(count)]), scenario.grid()
        found = {"kernstat": np.array([ours(x, y, grid) for x, y in samples])}
        found |= {peer: in_r(peer, samples, grid) for peer in ("mgcv", "locfit")}
        new = pd.DataFrame(
            {"peer": peer, "scenario": name, "n": n, **measures(limits, scenario.mean(grid))}
            for peer, limits in found.items()
        )
        print(new.to_string(header=False), flush=True)
        if RESULTS.exists():
            new = pd.concat([pd.read_csv(RESULTS).query("scenario != @name or n != @n"), new])
        new.to_csv(RESULTS, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
