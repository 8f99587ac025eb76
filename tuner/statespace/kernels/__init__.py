"""The compiled parts of the filter and the smoother. Importing any of them loads numba."""
