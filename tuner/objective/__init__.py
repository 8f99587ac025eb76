"""The objective interface, and its implementation for user-defined functions."""
