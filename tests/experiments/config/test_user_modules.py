"""Loading a user's Python file, including ones that print, exit or change directory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from experiments.config.user_modules import load_user_object
from kftune import InputError, Problem, load_config, load_result, tune
from tests.support.helpers import (
    QUADRATIC_PROBLEM,
    SMALL_STUDY_SETTINGS,
    XY_PARAMETERS,
    build_set_arguments,
    load_small_config,
    run_kftune_process,
)

pytestmark = pytest.mark.usefixtures("stub_rendering")

SMALL_SETTINGS = {"search.budget": 200, "validation.runs": 200}
JUPYTER_ENVIRONMENT = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
MODULE_TEMPLATE = """import os, sys
from kftune import Parameter, Problem
{top}
def cost(p, rng):
    {inside}
    return (p["x"] - 0.3 + 0.01 * rng.normal()) ** 2
problem = Problem(cost, {{"x": Parameter(-1, 1, baseline=0)}})
"""


@pytest.fixture(autouse=True)
def _restore_sys_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def write_module(name="model.py", top="", inside="pass"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(MODULE_TEMPLATE.format(top=top, inside=inside), encoding="utf-8")
    return name


def run_python(*arguments, **environment):
    options = {"text": True, "env": os.environ | environment}
    return subprocess.check_output([sys.executable, *arguments], **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.py", "signal.py", "model.v2.py", "packaged.py"])
def test_numbas_cache_of_a_user_module_is_reused_by_a_later_process(name):
    compiled = """import numba
@numba.njit(cache=True)
def twice(x): return 2 * x
print(twice(2), sum(twice.stats.cache_hits.values()))"""
    write_module(f"own/{name}", compiled)
    if name == "packaged.py":
        Path("own/__init__.py").touch()
    load_code = (
        f"from experiments.config.user_modules import *; load_user_object('own/{name}', "
        f"'problem', object)"
    )
    assert run_python("-c", load_code) == "4 0\n"
    if name == "packaged.py":
        assert run_python("-c", "import own.packaged") == "4 1\n"
    else:  # Without -P, signal.py would shadow the standard library's from numba.
        safe = ["-P"] if name == "signal.py" else []
        assert run_python(*safe, f"own/{name}").endswith("4 1\n")


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="It calls the C library by its Unix name.")
def test_stdout_has_only_json_with_jobs_and_jupyters_environment():
    noisy = """import atexit, ctypes, functools, numba
atexit.register(print, "at exit")
print("from Python", os.environ["MPLBACKEND"]); print("past Python", file=sys.__stdout__)
ctypes.CDLL(None).puts(b"from C"); os.system("echo from a child")
@numba.njit(cache=True)
def twice(x): return 2 * x
@functools.cache
def once(): print("called in", os.getpid())"""
    command = (
        "tune",
        write_module(top=noisy, inside="once(), twice(1)"),
        *build_set_arguments(SMALL_SETTINGS),
        "--json",
    )
    completed = run_kftune_process(*command, "--jobs", "2", env=os.environ | JUPYTER_ENVIRONMENT)
    assert json.loads(completed.stdout)["parameters"]["x"] == pytest.approx(0.3, abs=0.05)
    for text in ("at exit", "from Python agg", "past Python", "from C", "from a child"):
        assert text in completed.stderr
    assert completed.stderr.count("called in") >= 2


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "expected"), [("not-installed", "None"), ("svg", "svg")])
def test_rendering_imports_with_any_mplbackend(backend, expected):
    code = (
        "import os; from experiments.views.rendering import mpl\n"
        "print(os.environ['MPLBACKEND'], mpl.rcParams._get_backend_or_none())"
    )
    assert run_python("-c", code, MPLBACKEND=backend).split() == [backend, expected]


def test_sys_exit_in_the_module_or_the_function_is_reported(run):
    status, stdout, stderr = run("tune", write_module(top="sys.exit(0)"))
    assert (status, stdout) == (2, "")
    assert stderr.startswith("model.py: called sys.exit(0) when executed. Put script-only")
    status, stdout, stderr = run("tune", write_module(inside="sys.exit()"))
    assert (status, stdout) == (1, "")
    assert stderr.splitlines()[1].endswith('model.py", line 5, in cost')
    assert "the function called sys.exit(None)" in stderr


@pytest.mark.slow
def test_sys_exit_in_the_function_raises_in_the_api():
    def call_exit(*arguments):
        sys.exit("enough")

    for study in (
        lambda: tune(Problem(call_exit, XY_PARAMETERS)),
        lambda: tune(load_small_config(search__repeats=2), cost=call_exit, jobs=2),
    ):
        with pytest.raises(RuntimeError, match=r"called sys.exit\('enough'\)") as raised:
            study()
        assert raised.traceback[-1].name == "call_exit"


def test_a_traceback_has_user_and_library_frames_but_none_of_kftunes(run):
    def get_frame_names(*arguments):
        status, _, stderr = run("tune", *arguments)
        assert (status, stderr.count("Traceback")) == (1, 1)
        return [line.split()[-1] for line in stderr.splitlines() if line.startswith("  File")]

    assert get_frame_names(write_module(top="import statistics", inside="statistics.mean([])")) == [
        "cost",
        "mean",
    ]
    assert get_frame_names(write_module(top="1 / 0")) == ["<module>"]
    assert get_frame_names(
        write_module(top="from kftune import configs", inside="configs('no')")
    ) == ["cost"]
    late = "calls = []\ndef cost(runs):\n    calls.append(1)\n    return 1 / (len(calls) < 9)"
    Path("late.py").write_text(late, encoding="utf-8")
    threads = "--cost", "late.py", "--repeats", "2", "--jobs", "2"
    assert get_frame_names("pn-30-nf4", *build_set_arguments(SMALL_STUDY_SETTINGS), *threads) == [
        "cost"
    ]


def test_chdir_in_a_module_applies_to_its_function_but_not_to_output_paths(run):
    initial_directory = Path.cwd()
    write_module("own/model.py", "os.chdir(os.path.dirname(__file__))", "open('log.csv').close()")
    Path("own/log.csv").touch()
    assert run("tune", "own/model.py", *build_set_arguments(SMALL_SETTINGS), "--out", "a")[
        1
    ].endswith("are in a\n")
    assert run("tune", "own/model.py", *build_set_arguments(SMALL_SETTINGS))[0] == 0
    config = load_config("own/model.py", SMALL_SETTINGS)
    assert tune(config, out="b").folder == Path("b")
    assert Path.cwd() == initial_directory
    assert {path.name for path in initial_directory.iterdir()} == {"own", "a", "b", "results"}
    assert {path.name for path in Path("own").iterdir()} == {"model.py", "log.csv"}


def test_chdir_in_a_function_does_not_affect_output_paths():
    initial_directory = Path.cwd()
    config = load_config(
        write_module("own/model.py", inside="os.chdir(os.path.dirname(__file__))"), SMALL_SETTINGS
    )
    best = tune(config, out="study")
    assert (Path.cwd(), best.folder) == (initial_directory, Path("study"))
    assert load_result("study").parameters == best.parameters
    assert list(Path("own").iterdir()) == [Path("own/model.py")]


def test_a_module_is_reloaded_without_arguments_and_replaces_no_other(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["kftune", "tune", "--json"])
    for name, number in (("edited.py", 1), ("edited.py", 2), ("json.py", 3), ("tuner.py", 4)):
        top = f"import argparse; argparse.ArgumentParser().parse_args(); number = {number}"
        assert load_user_object(write_module(name, top), "number", int) == number
    assert (sys.modules.pop("edited").number, sys.modules["json"]) == (2, json)
    assert sys.argv == ["kftune", "tune", "--json"]


@pytest.mark.parametrize(
    ("sibling", "top", "inside", "status"),
    [
        ("tuner.py", "from tuner import rate", "pass", 2),
        ("experiments/data.py", "import experiments.data", "pass", 2),
        ("engagement.py", "import engagement", "engagement.rate", 1),
    ],
)
def test_a_sibling_module_shadowed_by_kftune_is_reported(run, sibling, top, inside, status):
    write_module(sibling)
    path = Path(Path(sibling).parts[0]).resolve()
    actual_status, _, stderr = run("tune", write_module(top=top, inside=inside))
    assert actual_status == status
    assert stderr.endswith(f"and not {path}. Rename yours, for example to my_{path.name}\n")


def test_the_error_for_a_stale_lock_names_the_file_to_delete(monkeypatch):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)  # As where flock is missing.
    Path("study").mkdir()
    Path("study/.lock").write_text("4242\nanother-host\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"in use.*if none is running, delete") as raised:
        tune(QUADRATIC_PROBLEM, out="study")
    Path(str(raised.value).rpartition("delete ")[2]).unlink()
    assert tune(QUADRATIC_PROBLEM, out="study").finished
