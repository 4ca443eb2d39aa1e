"""Simulations that are too long for the test suite: run each with ``python -m``."""
