"""Kernel and local polynomial regression with inference."""

from kernstat.exceptions import KernstatWarning, SelectionWarning, SparseDataWarning
from kernstat.kernels import Kernel, get_kernel
from kernstat.models.local_glm import LocalGLM
from kernstat.models.local_polynomial import LocalPolynomial, Loess, NadarayaWatson
from kernstat.models.semiparametric import Semiparametric
from kernstat.parallel import get_num_threads, set_num_threads
from kernstat.results.glm import LocalGLMResults
from kernstat.results.hypothesis import HypothesisTest, anova
from kernstat.results.local_fit import LocalFit
from kernstat.results.prediction import Prediction
from kernstat.results.results import LocalResults
from kernstat.storage import load, restore

__version__ = "0.1.0"

locpoly = LocalPolynomial.from_formula
nadaraya_watson = NadarayaWatson.from_formula
loess = Loess.from_formula
semipar = Semiparametric.from_formula
local_glm = LocalGLM.from_formula

__all__ = [
    "HypothesisTest",
    "Kernel",
    "KernstatWarning",
    "LocalFit",
    "LocalGLM",
    "LocalGLMResults",
    "LocalPolynomial",
    "LocalResults",
    "Loess",
    "NadarayaWatson",
    "Prediction",
    "SelectionWarning",
    "Semiparametric",
    "SparseDataWarning",
    "anova",
    "get_kernel",
    "get_num_threads",
    "load",
    "local_glm",
    "locpoly",
    "loess",
    "nadaraya_watson",
    "restore",
    "semipar",
    "set_num_threads",
]
