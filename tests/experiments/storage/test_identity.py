"""A study's id covers everything that determines its numbers, and nothing else."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from experiments import runner
from experiments.commands.registry import get_command
from experiments.storage.identity import build_provenance, find_numerical_modules
from experiments.storage.result_directory import DefaultDirectory
from kftune import (
    InputError,
    KalmanProblem,
    Problem,
    envelope,
    load_config,
    load_result,
    ranges,
    simulate,
    sweep,
    tune,
)
from tests.support.helpers import (
    ROOT,
    XY_PARAMETERS,
    compute_quadratic_cost,
    dump_deterministic_fields,
    load_small_config,
    read_directory_files,
    run_until_interrupted,
)
from tuner.runtime.build import PACKAGES

pytestmark = pytest.mark.usefixtures("stub_rendering")


def test_the_id_depends_on_the_settings_but_not_on_run_options():
    def get_id(config=None, **options):
        return tune(config or load_small_config(ga__generations=1), **options).record.id

    assert get_id(jobs=1) == get_id(jobs=2, out="study")
    others = [
        get_id(load_small_config()),
        get_id(load_small_config(simulation__seed=1)),
        get_id(cost=lambda runs: runs.miss_m.max()),
    ]
    assert len({get_id(), *others}) == 4


@pytest.mark.parametrize(
    ("kind", "covered", "excluded"),
    [
        (
            "tune",
            "engagement.model.guidance engagement.kernel.step tuner.study.selection "
            "tuner.methods.genetic "
            "tuner.runtime.jit.compiler tuner.runtime.random_streams",
            "engagement.bearings.fusion engagement.bearings.ekf experiments.commands.tune.report",
        ),
        (
            "track",
            "experiments.commands.track.compute engagement.bearings.ekf",
            "engagement.kernel.step",
        ),
        (
            "tune-problem",
            "tuner.methods.frugal.search tuner.objective.invocation",
            "engagement.kernel.step tuner.runtime.parallel.workers",
        ),
        (
            "reproduce",
            "experiments.commands.reproduce.verdicts experiments.commands.track.compute "
            "engagement.ranges.adaptive_sampling",
            "experiments.commands.reproduce.report experiments.views.rendering",
        ),
    ],
)
def test_the_id_covers_numerical_modules_but_not_reports_or_unused_models(kind, covered, excluded):
    modules = set(find_numerical_modules([get_command(kind).prepare.__module__]))
    assert set(covered.split()) <= modules
    assert not set(excluded.split()) & modules


WALK = np.random.default_rng(0).normal(size=(2, 200))
LEVEL = KalmanProblem(WALK[0].cumsum() + WALK[1], times=range(200), model="level", Q=1, R=1)
STUDIES = {
    "function": lambda **options: tune(
        Problem(compute_quadratic_cost, XY_PARAMETERS), repeats=2, **options
    ),
    "recordings": lambda **options: tune(
        Problem(
            lambda p, recording: (p["x"] - recording) ** 2, XY_PARAMETERS, recordings=np.eye(4, 90)
        ),
        **options,
    ),
    "kalman": lambda **options: tune(LEVEL, **options),
    "kalman sweep": lambda **options: sweep("tune", LEVEL, {"simulation.seed": [1]}, **options),
    "tune": lambda **options: tune(
        load_small_config(search__controls=["cmaes"], search__explain=True), **options
    ),
    "lesson": lambda **options: tune(
        load_config("lesson-stationary", {"search.budget": 300}), **options
    ),
    "simulate": lambda **options: simulate(
        load_small_config("dg-180-nf2"), factors="table1-nf2", **options
    ),
    "ranges": lambda **options: ranges(load_small_config(scan__step_km=20), **options),
    "envelope": lambda **options: envelope(
        load_small_config(scan__step_km=20, envelope__step_deg=90), **options
    ),
    "sweep": lambda **options: sweep(
        "track", load_config("lesson-dogleg"), {"simulation.runs": [3]}, **options
    ),
}


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_an_id_covers_every_module_that_runs_while_its_study_computes(study, monkeypatch):
    executed, root_modules, compute = set(), [], runner._StudyExecution.compute

    def compute_with_profiler(*arguments):
        sys.setprofile(lambda frame, *_: executed.add(frame.f_globals.get("__name__", "")))
        try:
            return compute(*arguments)
        finally:
            sys.setprofile(None)

    def record_modules(template, config, options, modules):
        root_modules.extend(modules)
        return build_provenance(template, config, options, modules)

    study(jobs=1)  # Importing and compiling are not computing.
    monkeypatch.setattr(runner._StudyExecution, "compute", compute_with_profiler)
    monkeypatch.setattr(runner, "build_provenance", record_modules)
    study(jobs=1)
    own_modules = {name for name in executed if name.partition(".")[0] in PACKAGES}
    assert len(own_modules) > 8
    excluded = {name for name in own_modules if not find_numerical_modules([name])}
    assert own_modules - excluded - set(find_numerical_modules(root_modules)) == {
        "experiments.runner"
    }


@pytest.mark.slow
def test_an_edit_to_the_code_changes_only_the_ids_that_it_computes():
    for package in (*PACKAGES, "configs"):
        shutil.copytree(ROOT / package, package, ignore=shutil.ignore_patterns("__pycache__"))
    script = (
        "from experiments.config.loader import load_config\n"
        "from experiments.commands.result import Provenance\n"
        "from experiments.storage.identity import build_provenance\n"
        "for study in 'tune', 'track':\n"
        "    module = f'experiments.commands.{study}.compute'\n"
        "    print(build_provenance(Provenance(), load_config('pn-30-nf2'), {}, [module]).id)"
    )

    def compute_ids():
        return subprocess.check_output([sys.executable, "-c", script], text=True).split()

    def append_text(text, *names):
        for name in names:
            with Path(name).open("a", encoding="utf-8") as file:
                file.write(text)

    before = compute_ids()
    shutil.copytree("engagement/model", "engagement/model/.ipynb_checkpoints")
    append_text("# A comment.\n\n'A docstring.'\n", "engagement/model/guidance.py")
    transport_modules = (
        "parallel/workers",
        "parallel/cluster",
        "parallel/serialization",
        "parallel/processes",
        "jit/cache",
    )
    append_text("EDIT = 1\n", *(f"tuner/runtime/{name}.py" for name in transport_modules))
    append_text("EDIT = 1\n", "experiments/commands/track/report.py", "experiments/views/table.py")
    for cache_path in Path("tuner/runtime").rglob("*.json"):
        cache_path.write_bytes(b"")
    assert compute_ids() == before
    append_text("EDIT = 1\n", "experiments/commands/track/compute.py")
    after = compute_ids()
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)


@pytest.mark.slow
def test_tuning_a_users_function_loads_no_compiler():
    code = (
        "import sys; from kftune import Parameter, Problem, tune\n"
        "tune(Problem(lambda p, rng: p['x'] + rng.random(), {'x': Parameter(0, 1, 1)}))\n"
        "print({'numba', 'llvmlite'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("finished", [True, False])
def test_a_stored_result_is_rejected_if_the_costs_data_changed(finished):
    config, table = load_small_config(scenario__range_km=8), {"floor": 0}

    def compute_floored_cost(runs):
        return max(runs.miss_m.mean(), table["floor"])

    (tune if finished else run_until_interrupted)(config, cost=compute_floored_cost, out="study")
    before, table["floor"] = read_directory_files("study"), 0.5
    with pytest.raises(InputError, match=r"function or its data has changed.* now"):
        tune(config, cost=compute_floored_cost, out="study")
    assert read_directory_files("study") == before


def test_an_edited_function_gets_the_next_default_directory_and_extends_nothing():
    out, scale = DefaultDirectory(Path("results"), "case"), [1]

    def compute_scaled_cost(runs):
        return scale[0] * runs.miss_m.mean()

    first = tune(load_small_config(), cost=compute_scaled_cost, out=out)
    scale[0] = 2
    assert (
        tune(
            load_small_config(ga__generations=5), cost=compute_scaled_cost, out=out
        ).resumed_from_generation
        == 0
    )
    second = tune(load_small_config(), cost=compute_scaled_cost, out=out)
    assert (second.folder.name, second.stored) == (f"{first.folder.name}-2", False)
    assert second.history == [2 * cost for cost in first.history]


def test_a_change_only_near_the_winner_is_detected():
    depth = [0]

    def compute_cost_with_local_dip(p, rng):
        return compute_quadratic_cost(p, rng) - depth[0] * (abs(p["x"] - 0.3) < 0.03)

    problem, over = Problem(compute_cost_with_local_dip, XY_PARAMETERS), {"simulation.seed": [1, 2]}
    tune(problem, out="study"), sweep("tune", problem, over, out="grid")
    assert tune(problem, out="study").stored and sweep("tune", problem, over, out="grid").stored
    depth[0] = 1
    with pytest.raises(InputError, match="has changed"):
        tune(problem, out="study")
    with pytest.raises(InputError, match="has changed: in the cell"):
        sweep("tune", problem, over, out="grid")


def test_a_cost_that_counts_its_calls_reuses_its_result():
    calls = [0]

    def compute_counted_cost(runs):
        calls[0] += 1
        return runs.miss_m.mean()

    first, second = (
        tune(load_small_config(), cost=compute_counted_cost, out="study") for _ in range(2)
    )
    assert second.stored
    assert dump_deterministic_fields(second) == dump_deterministic_fields(first)


def test_a_stored_config_requires_the_arguments_of_its_study():
    def compute_max_miss(runs):
        return runs.miss_m.max()

    first = tune(load_small_config(), cost=compute_max_miss, out="cost")
    assert "the function compute_max_miss" in str(load_result("cost"))
    with pytest.raises(InputError, match=r"--cost \(compute_max_miss\)"):
        tune(load_config("cost/config.toml"))
    assert tune(load_config("cost/config.toml"), cost=compute_max_miss).record.id == first.record.id
    simulate(load_small_config(), factors={"los_rate": [1.1, 1]}, out="factors")
    with pytest.raises(InputError, match="--factors"):
        simulate(load_config("factors/config.toml"))
    tune(Problem(compute_quadratic_cost, XY_PARAMETERS), out="problem")
    with pytest.raises(InputError, match="settings of the problem compute_quadratic_cost"):
        load_config("problem/config.toml")


def test_a_change_only_in_the_validation_recordings_is_detected():
    recordings = np.random.default_rng(0).normal(0.3, 0.1, 30).tolist()
    problem = Problem(
        lambda p, k: (p["x"] - recordings[k]) ** 2, XY_PARAMETERS, recordings=range(30)
    )
    recordings[tune(problem, out="study").recordings["validation"][-1]] += 1
    with pytest.raises(InputError, match="has changed"):
        tune(problem, out="study")
