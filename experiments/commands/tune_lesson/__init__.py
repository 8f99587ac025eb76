"""The `tune` command for the bearings-only filter."""
