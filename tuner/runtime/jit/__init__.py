"""Just-in-time compilation with numba, and its disk cache."""
