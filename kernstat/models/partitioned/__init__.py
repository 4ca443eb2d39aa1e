"""Models of a Dask frame: each is built on a sample, and fitted in a few passes over the rows."""
