"""The `track` command: bearings-only tracking."""
