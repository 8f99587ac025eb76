"""`fit`: estimate the noise of a series in a CSV file, and smooth it."""
