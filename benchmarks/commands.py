"""Wall time and memory of each command as a process, and the time of its Python function."""

import os
from functools import partial
from pathlib import Path

import kftune
from benchmarks.measuring import measure_call, measure_process
from tests.support.helpers import KFTUNE, ROOT, build_set_arguments

NONDEFAULT_SETTINGS = {
    "scenario.heading_deg": 110,
    "scenario.range_km": 55,
    "simulation.time_step_s": 0.004,
}
SMALL = [
    ("simulate", "pn-30-nf4", {}),
    ("tune", "pn-30-nf4", {"scenario.range_km": 4, "ga.generations": 10}),
    ("ranges", "pn-30-nf4", {}),
    ("track", "lesson-dogleg", {}),
]
LARGER = [
    ("simulate", "dg-180-nf2", NONDEFAULT_SETTINGS | {"simulation.runs": 10_007}),
    ("tune", "pn-30-nf4", {}),
    ("tune", "dg-180-nf1", {}),
    ("tune", "lesson-straight", {}),
    ("tune", str(ROOT / "examples" / "local_level.py"), {}),
    ("ranges", "dg-180-nf2", NONDEFAULT_SETTINGS | {"simulation.runs": 33}),
    ("envelope", "dg-180-nf1", {}),
    ("track", "lesson-dogleg", {"bearings.interval_s": 0.01, "simulation.runs": 100}),
]


def measure():
    for arguments in (["simulate", "pn-30-nf2"], ["track", "lesson-dogleg"]):
        summarize_process(arguments)  # Fill the compilation cache.
    yield "--help", summarize_process(["--help"])
    empty_cache = os.environ | {"NUMBA_CACHE_DIR": str(Path("cache").resolve())}
    yield "simulate, compiling first", summarize_process(["simulate", "pn-30-nf4"], env=empty_cache)
    for index, case in enumerate(SMALL + LARGER):
        command, source, changes = case
        arguments = [command, source, *build_set_arguments(changes)]
        study = partial(getattr(kftune, command), kftune.load_config(source, changes))
        process_summary = summarize_process([*arguments, "--out", str(index)])
        if case in SMALL:
            study()
        name = " ".join([command, Path(source).name, *arguments[3::2]])
        yield name, f"{process_summary}; in Python {measure_call(study)[0]:.2f} s"
    yield "tune, stored", summarize_process(["tune", "pn-30-nf4", "--out", "5"])
    yield "report of two searches", summarize_process(["report", "5", "6"])
    yield "list", summarize_process(["list", "."])
    legs = f"route.legs.0.duration_s={list(range(10, 300, 10))}"
    grid = ["--over", legs, "--over", f"route.legs.1.heading_deg={list(range(0, 360, 10))}"]
    yield "sweep track, 1,044 cells", summarize_process(["sweep", "track", "lesson-dogleg", *grid])


def summarize_process(arguments, **options):
    seconds, megabytes = measure_process([*KFTUNE, *arguments], **options)
    return f"{seconds:.2f} s, {megabytes:.0f} MB"
