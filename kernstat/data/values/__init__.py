"""Columns and tables in the forms that users hold them, as a few known types."""
