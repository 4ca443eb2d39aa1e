"""What the two compiled engines share. Importing anything here imports Numba."""
