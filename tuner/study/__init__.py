"""A tuning study: budget allocation, repeated searches, selection, validation and sensitivity."""
