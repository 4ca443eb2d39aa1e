"""The data layer: formulas, frames and arrays in, validated numbers out."""

from kernstat.data.build import from_arrays, from_formula
from kernstat.data.dataset import Dataset
from kernstat.data.factor import Factor
from kernstat.data.formula.scope import capture
from kernstat.data.numeric import Numeric

__all__ = ["Dataset", "Factor", "Numeric", "capture", "from_arrays", "from_formula"]
