"""The command line: JSON keys, exit statuses, result directories and imports at start-up."""

import json
import os
import subprocess
import sys
from datetime import date
from importlib.metadata import version
from pathlib import Path

import pytest

from kftune import configs, load_config, load_result, ranges
from tests.support.helpers import (
    QUADRATIC_PROBLEM,
    SMALL_STUDY_SETTINGS,
    build_set_arguments,
    run_kftune_process,
    run_until_interrupted,
)

SMALL_STUDY_ARGUMENTS = build_set_arguments(SMALL_STUDY_SETTINGS | {"scan.step_km": 10})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        (["simulate", "dg-180-nf1", *SMALL_STUDY_ARGUMENTS], "miss_m flight_time_s peak_speed_mps"),
        (
            [
                "tune",
                "pn-30-nf4",
                *SMALL_STUDY_ARGUMENTS,
                "--repeats",
                "2",
                "--controls",
                "--explain",
            ],
            "factors history steps search_seconds resumed_from_generation validation",
        ),
        (
            [
                "tune",
                "dg-180-nf2",
                *SMALL_STUDY_ARGUMENTS,
                "--explain",
                "--set",
                "search.method=frugal",
            ],
            "explanation",
        ),
        (
            ["ranges", "pn-30-nf2", *SMALL_STUDY_ARGUMENTS],
            "min_km max_km min_ci_km max_ci_km intervals_km",
        ),
        (["envelope", "dg-180-nf1", *SMALL_STUDY_ARGUMENTS, "--full-circle"], "envelopes"),
        (
            [
                "sweep",
                "tune",
                "pn-30-nf2",
                *SMALL_STUDY_ARGUMENTS,
                "--over",
                "guidance.law=[pn, dg]",
            ],
            "cells",
        ),
        (
            [
                "sweep",
                "ranges",
                "pn-30-nf2",
                *SMALL_STUDY_ARGUMENTS,
                "--over",
                "sensor.noise_factor=[0, 900]",
            ],
            "cells",
        ),
        (
            ["sweep", "track", "lesson-dogleg", "--over", "route.legs.1.heading_deg=[0, 45]"],
            "cells",
        ),
        (
            [
                "sweep",
                "envelope",
                "pn-30-nf2",
                *SMALL_STUDY_ARGUMENTS,
                "--over",
                "guidance.law=[pn, dg]",
            ],
            "cells",
        ),
        (["tune", "lesson-stationary", "--set", "search.budget=300"], "parameters validation"),
        (
            ["track", "lesson-dead-ahead", "--set", "simulation.runs=3"],
            "position_sigma_km exposure_s",
        ),
    ],
)
def test_each_command_prints_one_strict_json_object_and_stores_it(run, arguments, keys):
    status, stdout, stderr = run(*arguments, "--json")
    assert status == 0, stderr
    printed = json.loads(stdout, parse_constant=pytest.fail)
    assert printed.keys() >= set(keys.split())
    (directory,) = Path("results").iterdir()
    assert directory.name.startswith(arguments[0])
    assert directory.name.endswith(printed["record"]["id"])
    assert str(directory) in stderr
    assert json.loads(load_result(directory).as_json()) == printed | {"stored": True}

    status, stdout, stderr = run(*arguments, "--jobs", "1")
    assert "stored" in stderr
    assert str(directory) in stdout


@pytest.mark.slow
def test_factors_from_a_directory_are_compared_with_untuned(run):
    tuned = json.loads(
        run("tune", "pn-30-nf4", *SMALL_STUDY_ARGUMENTS, "--out", "best", "--json")[1]
    )
    untuned = json.loads(run("simulate", "pn-30-nf4", *SMALL_STUDY_ARGUMENTS, "--json")[1])
    both = json.loads(
        run("simulate", "pn-30-nf4", *SMALL_STUDY_ARGUMENTS, "--factors", "best", "--json")[1]
    )
    assert both["factors"] == tuned["factors"]
    assert both["untuned"]["miss_m"] == untuned["miss_m"] != both["miss_m"]
    assert "tuned" in run("envelope", "pn-30-nf4", *SMALL_STUDY_ARGUMENTS, "--factors", "best")[1]

    def get_error_message(preset, directory):
        status, stdout, stderr = run("ranges", preset, "--factors", directory)
        assert (status, stdout) == (2, "")
        return stderr

    assert 'tuned for law "pn"' in get_error_message("dg-180-nf1", "best")
    assert "no such directory" in get_error_message("pn-30-nf4", "nowhere")
    assert "from simulate, not tune" in get_error_message("pn-30-nf4", untuned["folder"])
    Path("best/result.json").write_text("{", encoding="utf-8")
    assert "result.json is damaged" in get_error_message("pn-30-nf4", "best")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            ["tune", "pn-30-nf2", "--set", "sensor.noise_facter=2"],
            "Did you mean sensor.noise_factor?",
        ),
        (["tune", "pn-30-nf2", "--set", "scenario.range_km=inf"], "finite"),
        (["tune", "pn-30-nf2", "--jobs", "0"], "jobs is 0"),
        (["tune", "pn-30-nf2", "--repeats", "0"], "search.repeats is 0"),
        (["tune", "missing.toml"], "missing.toml: there is no such file"),
        (["tune", "pn-30-nf2", "--out", "file/inside"], "cannot be written"),
        (["simulate", "lesson-dogleg"], "needs a config like"),
        (["tune", "pn-30-nf2", "--out", ""], "is not a directory"),
        (["tune", "pn-30-nf2", "--set", "search.method=best"], "is not a search method"),
        (["tune", "pn-30-nf2", "--set", "search.budget=30"], "needs at least 100"),
        (["tune", "pn-30-nf2", "--cost", "none.py:f"], "no such Python file"),
        (["report", ".", "--width", "0.5"], "width is 0.5"),
        (["report", ".", "--formats", "gif"], "png, pdf, svg"),
        (["sweep", "tune", "pn-30-nf2", "--over", "ga.bits=[4]", "--over", "ga.bits=[5]"], "twice"),
        (["report", "."], "is not a result directory"),
        (["configs", "nothing"], "pn-30-nf2"),
    ],
)
def test_bad_input_exits_2_with_one_message_before_any_work(run, arguments, cause):
    Path("file").touch()
    status, stdout, stderr = run(*arguments)
    assert (status, stdout, len(stderr.splitlines())) == (2, "", 1)
    assert cause in stderr
    assert not Path("results").exists()


@pytest.mark.slow
def test_tunes_flags_are_its_settings_and_a_users_file_loads_no_model():
    code = """from kftune import Parameter, Problem
def cost(p, rng):
    print("called")
    return (p["x"] - rng.random()) ** 2
problem = Problem(cost, {"x": Parameter(0, 1, baseline=1)})"""
    Path("own.py").write_text(code, encoding="utf-8")
    flags = ["--seed", "0", "--method", "random", "--repeats", "2", "--max-calls", "300"]
    command = ["tune", "own.py", "--set", "simulation.seed=5", *flags, "--json"]
    completed = run_kftune_process(*command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    identity = load_result(json.loads(completed.stdout)["folder"]).record.identity
    search = [identity[f"search.{key}"] for key in ("method", "repeats", "max_calls")]
    assert (identity["simulation.seed"], search) == (0, ["random", 2, 300])
    assert 150 < completed.stderr.count("called\n") <= 300
    loaded = {line.split()[-1].partition(".")[0] for line in completed.stderr.splitlines() if line}
    assert loaded & {"tuner", "engagement", "numba", "llvmlite"} == {"tuner"}


def test_version_and_configs(run):
    assert run("--version")[1] == f"kftune {version('kftune')}\n"
    assert [line.split()[0] for line in run("configs")[1].splitlines()] == list(configs())
    assert len(configs()) == 8


@pytest.mark.parametrize("arguments", [["--help"], ["tune", "--help"], ["configs"]])
def test_help_and_configs_import_neither_numba_nor_matplotlib(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "kftune", *arguments]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imported
    assert "numba" not in imported
    assert "matplotlib" not in imported


def test_parameter_models_and_stored_results_need_no_numba():
    code = "import sys; from kftune import load_config, report; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_list_has_the_case_changes_headline_and_state(run, stub_rendering):
    completed = ranges(load_config("dg-180-nf2", {"scan.step_km": 20}), out="results/done")
    run_until_interrupted(
        load_config(QUADRATIC_PROBLEM, {"simulation.seed": 4}), out="results/stopped"
    )
    Path("results/broken").mkdir()
    Path("results/broken/record.json").write_text("{", encoding="utf-8")
    rows = {Path(r["folder"]).name: r for r in json.loads(run("list", "--json")[1])["results"]}
    assert (rows["done"]["case"], rows["done"]["changed"]) == ("dg-180-nf2", {"scan.step_km": 20})
    assert (rows["done"]["headline"]["max_km"], rows["done"]["state"]) == (
        completed.max_km,
        "finished",
    )
    assert rows["done"]["date"].startswith(str(date.today().year))
    assert (rows["stopped"]["case"], rows["stopped"]["state"]) == (
        "compute_quadratic_cost",
        "unfinished",
    )
    assert rows["stopped"]["changed"] == {"simulation.seed": 4}
    assert "damaged" in rows["broken"]["state"]
    assert "dg-180-nf2" in run("list")[1]
