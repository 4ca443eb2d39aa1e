"""The solver of the normal equations, compiled."""

from kernstat.smoothers import cholesky
from kernstat.smoothers.jit.compiler import helper

solve = helper(cholesky.solve)
