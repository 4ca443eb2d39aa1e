"""The sweep: all local fits on one predictor from running sums, in linear time.

Points are cut into tiles. In a tile, the kernel of each point is a polynomial in
t = (x - centre) / scale (for the Gaussian, a Taylor series times exp(-t²/2)). So Z'WZ, Z'Wy and
Z'W²Z are combinations of window sums of powers of t, and those are differences of prefix sums.
Each point's rounding error is bounded as it is solved, and the few that lose too many digits are
solved again in a basis made for them. `tiles` runs it compiled, and `plain` in NumPy.
"""
