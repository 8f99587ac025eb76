"""The `envelope` command: effective area by heading and noise factor."""
