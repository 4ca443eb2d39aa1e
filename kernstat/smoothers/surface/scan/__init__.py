"""The compiled scan: local fits on several predictors, a leaf of the tree at a time.

Each point finds the leaves that its window reaches, sums Z'WZ over them in powers of the
offset from the point, solves, and passes over them again with l in hand. A point whose problem is
ill-conditioned is handed back, to be solved directly.
"""
