"""Kernel and local polynomial regression with inference."""

__version__ = "0.1.0"
