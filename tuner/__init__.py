"""Tuning for any problem: search, a final, and validation on runs that neither saw."""
