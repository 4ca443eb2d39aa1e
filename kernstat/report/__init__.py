"""Summaries and plots of the results that are handed to them."""
