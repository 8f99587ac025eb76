"""The `reproduce` command: the sources' claims, the computed evidence and the verdicts."""
