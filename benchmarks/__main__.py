"""Print the measurements behind docs/performance.md: `python -m benchmarks [GROUP ...]`."""

import contextlib
import sys
import tempfile
from importlib import import_module

from joblib import cpu_count

from experiments.storage.identity import get_current_build

GROUPS = (
    *("kernel", "search", "precision", "answers", "regret", "rough", "hard_cases", "sooner"),
    *("functions", "recordings", "coverage"),
    *("studies", "lesson", "commands", "reproduction", "kalman", "kalman_honesty"),
    *("csv_fit", "nonlinear"),
)

if unknown := set(sys.argv[1:]) - set(GROUPS):
    sys.exit(f"{unknown.pop()} is not one of {', '.join(GROUPS)}")
print(cpu_count(), "cores,", get_current_build())
modules = [import_module(f"benchmarks.{name}") for name in sys.argv[1:] or GROUPS]
with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    for module in modules:
        print(f"\n{module.__name__}")
        for what, measured in module.measure():
            print(f"  {what}: {measured}", flush=True)
