"""The passes over a Dask frame, and the sums that they return."""
