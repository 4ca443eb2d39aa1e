"""Densities: the plain kernel estimator, and the local log-quadratic that is the default."""
