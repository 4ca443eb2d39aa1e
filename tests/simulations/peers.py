"""Coverage of other packages' default 95% intervals, under Gaussian errors.

``python -m tests.simulations.peers`` rewrites peers.csv, in about half an hour of CPU time. It
needs nprobust, and ``Rscript`` with locfit and mgcv.

``pointwise_mean`` and ``pointwise_min`` are the mean and the minimum over the grid of each point's
coverage. ``simultaneous`` is the share of samples in which the whole curve is covered, which only
"locfit scb" promises. A point that gets no interval (loess, beyond the data) is not a miss.
"""

import argparse
import itertools
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nprobust
import numpy as np
import pandas as pd

from .scenarios import SCENARIOS

HERE = Path(__file__).parent
SIZES = (150, 600, 5000)
# Samples at each size: fewer than 1,000 where the peer is slow.
SAMPLES = {
    "loess": (1000, 1000, 250),
    "locfit": (1000, 1000, 1000),
    "locfit scb": (1000, 1000, 1000),
    "mgcv gam": (1000, 1000, 400),
    "nprobust": (400, 150, 40),
}


def r_limits(peer, samples, grid):
    """Lower and upper limits from peers.R, shaped (samples, 2, points)."""
    count, _, n = samples.shape
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "samples"), Path(folder, "limits")
        np.concatenate([grid, samples.ravel()]).tofile(source)
        arguments = [HERE / "peers.R", peer, n, count, len(grid), source, target]
        subprocess.run(["Rscript", *map(str, arguments)], check=True)
        return np.fromfile(target).reshape(count, 2, len(grid))


def nprobust_limits(x, y, grid):
    """The robust bias-corrected limits of one sample."""
    # lprobust 0.5.0 raises IndexError under its default selector for a grid, so select first.
    h = nprobust.lpbwselect(y, x, bwselect="imse-dpi").bws[0, 1]
    *_, corrected, _, se = nprobust.lprobust(y, x, eval=grid, h=float(h)).Estimate.T
    return corrected + np.outer([-1.959964, 1.959964], se)


def coverage(limits, truth):
    lower, upper = limits[:, 0], limits[:, 1]
    missed = (truth < lower) | (truth > upper)
    pointwise = 1 - missed.sum(axis=0) / np.isfinite(upper - lower).sum(axis=0)
    return {
        "pointwise_mean": pointwise.mean(),
        "pointwise_min": pointwise.min(),
        "simultaneous": 1 - missed.any(axis=1).mean(),
    }


def run_cell(cell):
    peer, name, n = cell
    scenario, count = SCENARIOS[name], SAMPLES[peer][SIZES.index(n)]
    # The seed leaves the peer out, so that all peers see the same samples.
    rng = np.random.default_rng([n, *name.encode()])
    samples = np.array([scenario.draw(rng, n) for _ in range(count)])
    grid = scenario.grid()
    if peer == "nprobust":
        limits = np.array([nprobust_limits(x, y, grid) for x, y in samples])
    else:
        limits = r_limits(peer, samples, grid)
    row = {"peer": peer, "scenario": name, "n": n, "samples": count}
    row |= coverage(limits, scenario.mean(grid))
    print(*row.values(), flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--processes", type=int, default=2)
    with ProcessPoolExecutor(parser.parse_args().processes) as pool:
        rows = list(pool.map(run_cell, itertools.product(SAMPLES, SCENARIOS, SIZES)))
    pd.DataFrame(rows).to_csv(HERE / "peers.csv", index=False, float_format="%.3f")


if __name__ == "__main__":
    main()
