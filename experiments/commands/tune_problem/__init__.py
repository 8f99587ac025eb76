"""The `tune` command for a user-defined `Problem`."""
