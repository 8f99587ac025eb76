"""The parts of the `tune` command that apply to every objective."""
