"""The `kftune` command, and `python -m kftune`."""

import sys
from pathlib import Path

from kftune.shadowing import ROOT, check_no_shadowed_packages
lazy from experiments import cli


def main() -> None:
    """Run the command line."""
    try:
        check_no_shadowed_packages()
    except ImportError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    cli.main()


if __name__ == "__main__":
    # `python -m` puts the working directory first in `sys.path`, where it can shadow packages.
    if not sys.flags.safe_path and Path(sys.path[0]) != ROOT:
        sys.path.append(sys.path.pop(0))
    main()
