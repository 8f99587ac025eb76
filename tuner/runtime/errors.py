"""User-facing errors."""

# The prefix of the note added to an exception from a user-defined function.
CALL_NOTE_PREFIX = "kftune called it with"


class InputError(ValueError):
    """Invalid input. The message names the argument or setting, its value and the fix."""
