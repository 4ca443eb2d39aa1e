"""Summaries, and the tables that they are printed in."""
