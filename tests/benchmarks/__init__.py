"""Timings beside other packages: ``python -m tests.benchmarks --help``."""
