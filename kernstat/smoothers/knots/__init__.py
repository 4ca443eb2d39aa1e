"""Sums of smooth, linear and absorbed terms, as one linear smoother on knots."""
