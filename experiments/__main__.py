"""`python -m experiments` is the `kftune` command."""

from experiments.cli import main

main()
