"""The frugal search: minimization of a mean cost within a small budget of calls."""
