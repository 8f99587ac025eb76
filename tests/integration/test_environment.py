"""Results are independent of the user's environment."""

import json
import os
import random
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
from numpy.testing import assert_allclose

from kftune import configs, load_config, track, tune
from tests.support.helpers import ROOT, load_small_config, make_engagement, simulate_model

SIMULATION_SCRIPT = """
import json, sys
from engagement.kernel.flights import *
m = Engagement().changed({"guidance.law": "dg", "scenario.range_km": float(sys.argv[1])})
miss = simulate_flights(m, Cases.from_model(m), Noise(0, Purpose.EVALUATION,
    int(sys.argv[2]))).miss_m[0].tolist()
hits = getattr(advance.compiled, "stats", None)
print(json.dumps([miss, hits and sum(hits.cache_hits.values())]))
"""


def simulate_in_subprocess(km=30, runs=5, **environment):
    command = [sys.executable, "-c", SIMULATION_SCRIPT, str(km), str(runs)]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def copy_the_source():
    for package in ("engagement", "tuner", "experiments", "configs"):
        shutil.copytree(ROOT / package, package, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.mark.slow
def test_kernel_cache_detects_edits_and_corruption_and_generic_cpu_agrees():
    copy_the_source()
    Path("engagement/kernel/.#loop.py").symlink_to("nobody@nowhere")
    generic = {"NUMBA_CPU_NAME": "generic"}
    first, second = (
        simulate_in_subprocess(**generic),
        simulate_in_subprocess(**generic, OPENBLAS_CORETYPE="Nehalem"),
    )
    assert (first[1], second[1]) == (0, 1)
    assert first[0] == second[0]
    assert_allclose(
        first[0], simulate_model(make_engagement("dg", 30), 5).miss_m[0], rtol=0, atol=1e-6
    )
    (index,) = Path("engagement/model/__pycache__").glob("*.nbi")
    index.write_bytes(b"")
    assert simulate_in_subprocess(**generic)[0] == first[0]
    assert index.stat().st_size
    callee = Path("engagement/model/dynamics.py")
    source = callee.read_text(encoding="utf-8")
    callee.write_text(source.replace("per_metre * dot", "2 * per_metre * dot"), encoding="utf-8")
    assert min(simulate_in_subprocess(**generic)[0]) > 100


@pytest.mark.slow
def test_the_kernel_runs_as_plain_python():
    miss, _ = simulate_in_subprocess(0.05, 1, NUMBA_DISABLE_JIT="1")
    assert miss == pytest.approx(simulate_model(make_engagement("dg", 0.05)).miss_m[0], abs=1e-6)


@pytest.mark.skipif(os.name == "nt", reason="venv copies the interpreter there.")
def test_run_py_links_its_interpreter_as_venv_does(monkeypatch):
    def call_without_pip(command, **options):
        return 0 if "pip" in command else subprocess.run([*command, "--without-pip"]).returncode

    monkeypatch.setenv("KFTUNE_VENV", "made")
    monkeypatch.setattr(subprocess, "call", call_without_pip)
    runpy.run_path(str(ROOT / "run.py"))["install_checkout"]("")
    assert Path("made/bin/python").is_symlink()


def test_run_py_rejects_an_older_python(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 14, 2))
    with pytest.raises(SystemExit, match=r"requires Python 3\.15"):
        runpy.run_path(str(ROOT / "run.py"))


def test_files_beside_the_presets_are_not_presets(monkeypatch):
    expected = configs()
    shutil.copytree(ROOT / "configs", "presets")
    Path("presets/._pn-30-nf2.toml").write_bytes(b"\0\5\26\7\xff")
    monkeypatch.setattr("experiments.config.presets.PRESET_DIRECTORY", Path("presets"))
    assert configs() == expected


@pytest.mark.slow
def test_a_users_matplotlib_settings_change_nothing_and_are_left_alone():
    def render_study(out):
        result = track(load_config("lesson-stationary"), out=out)
        result.plot().savefig(f"{out}.png")
        return [Path(name).read_bytes() for name in (f"{out}/figures/route.png", f"{out}.png")]

    plain = render_study("plain")
    user_settings = {"text.usetex": True, "axes.formatter.use_mathtext": True, "font.size": 30}
    with mpl.rc_context(user_settings), ThreadPoolExecutor(3) as threads:
        before = dict(mpl.rcParams.copy())
        assert list(threads.map(render_study, "abc")) == [plain] * 3
        assert dict(mpl.rcParams.copy()) == before


def test_a_cost_that_draws_from_the_global_generators_does_not_change_the_search():
    def compute_cost_with_draws(runs):
        for _ in range(200):
            random.random()
        np.random.random()
        return runs.miss_m.mean()

    def compute_cost(runs):
        return runs.miss_m.mean()

    config = load_small_config(search__repeats=4, search__controls=["cmaes"], ga__population=24)
    assert (
        tune(config, cost=compute_cost_with_draws, jobs=2).trials
        == tune(config, cost=compute_cost, jobs=1).trials
    )
