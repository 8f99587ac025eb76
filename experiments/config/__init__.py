"""Config schemas, the loader, presets and user-defined modules."""
