"""Proportional hazards: a loss on the one regression model, and what its results add."""
