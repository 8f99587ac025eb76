"""The partial result and report of an interrupted study."""
