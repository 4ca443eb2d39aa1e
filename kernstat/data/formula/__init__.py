"""Formulas: their syntax, their names, and the terms that they compute."""
