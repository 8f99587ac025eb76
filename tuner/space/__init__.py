"""Parameter types and the search space that they span."""
