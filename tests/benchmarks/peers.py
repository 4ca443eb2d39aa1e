"""The other packages. Each is timed on its own clock, with its data already in memory."""

import importlib
import importlib.util
import multiprocessing
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .timing import ENOUGH_SECONDS, REPEATS, best_time

# locfit's Gaussian has standard deviation h / 2.5, as kernstat's has under a span.
LOCFIT_KERNELS = {"tricube": "tcub", "epanechnikov": "epan", "gaussian": "gauss"}
# fastlowess takes minutes on a million lognormal rows.
PYTHON_LIMIT_SECONDS = 25


class SkippedError(Exception):
    """The peer cannot do this job here; the message says why."""


@dataclass(frozen=True)
class RPeer:
    """An R call, in which ``{span}`` and ``{kernel}`` stand for the variant's."""

    name: str
    package: str
    call: str

    def time(self, frame, variant):
        if shutil.which("Rscript") is None:
            raise SkippedError("no Rscript")
        call = self.call.format(span=variant.span, kernel=LOCFIT_KERNELS[variant.kernel])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "columns")
            frame.to_numpy(float).T.tofile(path)
            script = Path(__file__).with_suffix(".R")
            arguments = [script, self.package, call, path, ",".join(frame), REPEATS, ENOUGH_SECONDS]
            done = subprocess.run(["Rscript", *map(str, arguments)], capture_output=True, text=True)
        if done.returncode:
            raise SkippedError("failed: " + " ".join(done.stderr.split())[:100])
        answer = done.stdout.split()[-1]
        if answer == "NA":
            raise SkippedError("not installed")
        return float(answer)


def x_and_y(frame):
    return frame["x"].to_numpy(copy=True), frame["y"].to_numpy(copy=True)


@dataclass(frozen=True)
class PythonPeer:
    """``run(module, *inputs(frame), variant)`` does the job, all its repeats within ``limit``."""

    name: str
    module: str
    run: Callable
    inputs: Callable = x_and_y
    limit: float = PYTHON_LIMIT_SECONDS

    def time(self, frame, variant):
        if importlib.util.find_spec(self.module.partition(".")[0]) is None:
            raise SkippedError("not installed")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                return pool.apply_async(self._time, (frame, variant)).get(self.limit)
            except multiprocessing.TimeoutError:
                raise SkippedError(f"stopped at {self.limit} s") from None

    def _time(self, frame, variant):
        module = importlib.import_module(self.module)
        inputs = self.inputs(frame)
        return best_time(lambda: self.run(module, *inputs, variant))
