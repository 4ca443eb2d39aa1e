"""Run the simulation studies: ``python -m tests.simulations [--samples N] [words ...]``."""

import argparse
import time
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from tests.simulations.studies import CELLS

RESULTS = Path(__file__).with_name("results.csv")


def label(cell):
    return ", ".join(f"{name}={value}" for name, value in cell.keywords.items())


def run(cell, samples):
    """Return the mean of each measure; for one at many points, also its lowest."""
    rng = np.random.default_rng(zlib.crc32(f"{cell.func.__name__} {label(cell)}".encode()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        draws = [cell(rng) for _ in range(samples)]
    measures = {}
    for name in draws[0]:
        values = np.array([draw[name] for draw in draws], dtype=float)
        measures[name] = np.median(values) if name == "width" else values.mean()
        if values.ndim > 1:
            measures[f"{name} min"] = values.mean(axis=0).min()
    return measures


def timed(cell, samples):
    start = time.process_time()
    return run(cell, samples), time.process_time() - start


def store(cell, samples, measures):
    """Replace the cell's rows in the stored results."""
    key = {"study": cell.func.__name__, "cell": label(cell) or "-"}
    new = pd.DataFrame(
        {**key, "samples": samples, "measure": list(measures), "value": measures.values()}
    )
    if RESULTS.exists():
        old = pd.read_csv(RESULTS)
        new = pd.concat([old[(old[list(key)] != pd.Series(key)).any(axis=1)], new])
    new.to_csv(RESULTS, index=False, float_format="%.4g")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", help="run the cells whose study or label has any of these"
    )
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--store", action="store_true", help=f"write to {RESULTS.name}")
    options = parser.parse_args()
    names = {cell: f"{cell.func.__name__}: {label(cell)}" for cell in CELLS}
    cells = [cell for cell in CELLS if any(word in names[cell] for word in options.words or [""])]
    jobs = (delayed(timed)(cell, options.samples) for cell in cells)
    for cell, (measures, seconds) in zip(
        cells, Parallel(-1, return_as="generator")(jobs), strict=True
    ):
        shown = ", ".join(f"{name} {value:.3g}" for name, value in measures.items())
        print(f"{names[cell]} | {shown} | {seconds:.0f} s", flush=True)
        if options.store:
            store(cell, options.samples, measures)


if __name__ == "__main__":
    main()
