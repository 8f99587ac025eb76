"""Wall time and memory of `kftune reproduce all`."""

from benchmarks.measuring import measure_process
from tests.support.helpers import KFTUNE


def measure():
    for arguments in (["simulate", "pn-30-nf2"], ["track", "lesson-dogleg"]):
        measure_process([*KFTUNE, *arguments])  # Fill the compilation cache.
    seconds, megabytes = measure_process([*KFTUNE, "reproduce", "all"])
    yield "reproduce all", f"{seconds:.0f} s, {megabytes:.0f} MB"
