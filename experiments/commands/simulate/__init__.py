"""The `simulate` command: Monte Carlo runs of one scenario."""
