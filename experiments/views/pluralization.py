"""Pluralization. Reports of user-defined problems import it, so it must import no model."""


def format_count(count: int, noun: str) -> str:
    """Format `count` with its `noun`, as in "1 run" or "1,200 runs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
