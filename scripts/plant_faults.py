"""Mutation testing: apply a random sample of mutmut's mutations, and show the survivors.

    python scripts/plant_faults.py 30 "engagement/bearings/*.py" --tests
    tests/engagement/bearings/test_ekf.py

Each mutation is written to a copy of the checkout, so it affects compiled code and subprocesses.
"""

import argparse
import difflib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from mutmut.mutation.file_mutation import create_mutations

ROOT = Path(__file__).parent.parent
IGNORED_PATHS = shutil.ignore_patterns(".*", "mutants", "build")


def sample_mutants(patterns: list[str], count: int, seed: int) -> Iterator[tuple[Path, str]]:
    """Yield the relative path and the mutated source of each sampled mutant."""
    mutants = []
    for path in sorted({path for pattern in patterns for path in ROOT.glob(pattern)}):
        module, mutations, *_ = create_mutations(str(path), path.read_text(encoding="utf-8"))
        mutants += [(path.relative_to(ROOT), module, mutation) for mutation in mutations]
    print(f"{len(mutants):,} mutants available", flush=True)
    for path, module, mutant in random.Random(seed).sample(mutants, min(count, len(mutants))):
        yield path, module.deep_replace(mutant.original_node, mutant.mutated_node).code


def run_tests(checkout: Path, tests: list[str], timeout_s: float | None = None) -> bool:
    """Return whether the tests pass within `timeout_s`. Previous failures run first."""
    command = [sys.executable, "-B", "-m", "pytest", "--exitfirst", "--failed-first", *tests]
    redirections = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    with psutil.Popen(command, cwd=checkout, env=environment, **redirections) as process:
        try:
            return process.wait(timeout_s) == 0
        except psutil.TimeoutExpired:
            for descendant in [*process.children(recursive=True), process]:
                descendant.kill()
            return False


def main() -> None:
    """Print each surviving mutant as a diff, then the number killed."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int)
    parser.add_argument("files", nargs="+", help="glob patterns, relative to the repository root")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tests", nargs=argparse.REMAINDER, default=[], help="pytest's arguments")
    arguments = parser.parse_args()
    survived = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        checkout = Path(
            shutil.copytree(ROOT, Path(temporary_directory, "checkout"), ignore=IGNORED_PATHS)
        )
        started = time.monotonic()
        if not run_tests(checkout, arguments.tests):
            sys.exit("The tests fail on the unmodified source.")
        timeout_s = 3 * (time.monotonic() - started) + 30
        for path, mutated_source in sample_mutants(
            arguments.files, arguments.count, arguments.seed
        ):
            (checkout / path).write_text(mutated_source, encoding="utf-8")
            survived.append(run_tests(checkout, arguments.tests, timeout_s))
            shutil.copy2(ROOT / path, checkout / path)
            if survived[-1]:
                original_lines = (ROOT / path).read_text(encoding="utf-8").splitlines()
                diff = difflib.unified_diff(
                    original_lines, mutated_source.splitlines(), n=0, lineterm=""
                )
                print(f"Survived in {path}", *list(diff)[2:], sep="\n", flush=True)
    print(f"The tests killed {survived.count(False)} of {len(survived)}.")


if __name__ == "__main__":
    main()
