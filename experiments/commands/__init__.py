"""One package per command, with its computation, result type and report."""
