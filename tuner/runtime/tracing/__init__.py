"""Compile a user's numerical function by tracing its arithmetic to a tape of instructions."""
