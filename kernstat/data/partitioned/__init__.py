"""Rows that lie in the partitions of a Dask frame. Dask is imported only when one is given."""
