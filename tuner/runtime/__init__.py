"""Infrastructure: errors, validation, settings, random streams, compilation and workers."""
