"""Summaries and plots. Nothing here is imported until a user asks for one."""
