"""The plots of a regression. matplotlib is imported only when one is drawn."""
