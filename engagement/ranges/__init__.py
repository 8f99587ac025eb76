"""Launch-range scans, and the effective ranges and areas derived from them."""
