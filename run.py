"""Set up a virtual environment if necessary, and run kftune in it. It needs only Python 3.15.

    python run.py tune dg-180-nf1    any kftune command
    python run.py test               the tests; further arguments go to pytest
    python run.py lint               ruff, mypy and the import rules
    python run.py benchmarks         the speed and memory ratios

The environment is .venv beside this file, or the directory that KFTUNE_VENV names.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

if sys.version_info < (3, 15):
    sys.exit(
        f"kftune requires Python 3.15 or later, but {sys.executable} is {sys.version.split()[0]}. "
        "Install Python 3.15, then run: python3.15 run.py"
    )

ROOT = Path(__file__).resolve().parent
VENV = Path(os.environ.get("KFTUNE_VENV", ROOT / ".venv")).resolve()
SCRIPT_DIRECTORY = VENV / ("Scripts" if os.name == "nt" else "bin")

# The extra that each task requires, and its commands.
TASKS = {
    "test": ("test", ["pytest -n auto --maxprocesses 4"]),
    "lint": ("lint", ["ruff check", "ruff format --check", "mypy", "lint-imports --no-logo"]),
    "benchmarks": ("benchmarks", ["python -m benchmarks"]),
}


def install_checkout(extra: str) -> None:
    """Install the checkout, unless setup.cfg is unchanged since the last installation."""
    expected_stamp = f"{ROOT}\n{(ROOT / 'setup.cfg').read_text(encoding='utf-8')}"
    stamp_path = VENV / f"kftune-{extra or 'core'}.txt"
    if stamp_path.exists() and stamp_path.read_text(encoding="utf-8") == expected_stamp:
        return
    print(f"Installing kftune in {VENV}", file=sys.stderr, flush=True)
    create_command = [sys.executable, "-m", "venv", VENV]
    if not any(SCRIPT_DIRECTORY.glob("pip*")) and subprocess.call(
        create_command, cwd=ROOT, stdout=sys.stderr
    ):
        sys.exit(f"{VENV} could not be created. Python's reason is above.")
    # In setuptools' default mode, an empty experiments/ in the working directory shadows ours.
    mode = "--config-settings=editable_mode=compat"
    pip_command = [
        SCRIPT_DIRECTORY / "python",
        "-m",
        "pip",
        "install",
        "--quiet",
        mode,
        "--editable",
    ]
    if subprocess.call(
        [*pip_command, f".[{extra}]" if extra else "."], cwd=ROOT, stdout=sys.stderr
    ):
        sys.exit("The installation failed. pip's reason is above.")
    stamp_path.write_text(expected_stamp, encoding="utf-8")


def main(arguments: list[str]) -> int:
    """Run a task in the checkout, or kftune in the working directory. Return the exit status."""
    task = TASKS.get(arguments[0]) if arguments else None
    extra, commands = task or ("", ["kftune"])
    install_checkout(extra)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the child, which saves its work.
    for command in commands:
        program, *program_arguments = command.split()
        program_arguments += arguments[1:] if task else arguments
        if status := subprocess.call(
            [SCRIPT_DIRECTORY / program, *program_arguments], cwd=ROOT if task else None
        ):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
