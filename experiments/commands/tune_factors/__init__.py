"""The `tune` command for the engagement's filter factors."""
