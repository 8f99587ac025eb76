"""The `sweep` command: another command over a grid of settings."""
