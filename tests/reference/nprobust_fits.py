"""nprobust's output on the rows of migrating.json: ``python -m tests.reference.nprobust_fits``."""

import json
from importlib.metadata import version
from pathlib import Path

import nprobust
import numpy as np

if __name__ == "__main__":
    folder = Path(__file__).parent
    stored = json.loads((folder / "migrating.json").read_text())
    y, x, new = map(np.array, (stored["rows"]["y"], stored["rows"]["x"], stored["new"]["x"]))
    *_, mean, corrected, _, _ = nprobust.lprobust(y, x, eval=new, h=0.2, rho=1).Estimate.T
    found = {"version": version("nprobust"), "mean": mean.tolist(), "corrected": corrected.tolist()}
    (folder / "nprobust.json").write_text(json.dumps(found) + "\n")
