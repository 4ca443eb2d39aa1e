"""Store every case in the current format: ``python -m tests.saved.make``.

The files stand for those that users hold, so a released format's folder is never made again.
"""

import json
from pathlib import Path

from kernstat.storage import FORMAT
from tests.saved.cases import CASES, curve, make_data, window

if __name__ == "__main__":
    folder = Path(__file__).with_name(f"format{FORMAT}")
    folder.mkdir()
    expected = {}
    for name, fit in CASES.items():
        res = fit(make_data(60, seed=0))
        res.save(folder / f"{name}.kernstat")
        expected[name] = {"curve": curve(res).tolist(), "window": window(res).tolist()}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
