"""Import of matplotlib regardless of MPLBACKEND. kftune's figures need no back end."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def ignore_backend_variable() -> Iterator[None]:
    """Unset MPLBACKEND within the block.

    Jupyter exports a value that makes the import of matplotlib fail in any other environment.
    """
    backend = None if "matplotlib" in sys.modules else os.environ.pop("MPLBACKEND", None)
    try:
        yield
    finally:
        if backend:
            os.environ["MPLBACKEND"] = backend
    if backend:
        with suppress(ValueError):  # A valid value still applies to the user's pyplot.
            sys.modules["matplotlib"].rcParams["backend"] = backend
