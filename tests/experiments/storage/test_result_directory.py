"""Result directories, checkpoints, and resuming after an interruption."""

import errno
import json
import os
import signal
import subprocess
import threading
import time
from importlib.metadata import version
from pathlib import Path

import pytest

from experiments.commands.tune_factors.result import FactorResult
from experiments.storage import checkpoint as checkpoints
from experiments.storage.checkpoint import Checkpoint, read_checkpoint_entries
from experiments.storage.reader import open_result, read_record
from experiments.storage.result_directory import DefaultDirectory, StudyDirectory
from kftune import (
    Choice,
    Covariance,
    InputError,
    Parameter,
    Problem,
    load_config,
    load_result,
    report,
    sweep,
    tune,
)
from tests.support.helpers import (
    KFTUNE,
    dump_deterministic_fields,
    load_small_config,
    make_interrupting_callback,
    read_directory_files,
    run_kftune_process,
    run_until_interrupted,
    wait_until,
)
from tuner.statistics.confidence_intervals import Interval

pytestmark = pytest.mark.usefixtures("stub_rendering")


def test_nothing_is_written_without_out():
    tune(load_small_config()).plot()
    assert not list(Path().iterdir())


def test_a_result_and_its_config_round_trip_through_the_directory():
    result = tune(load_small_config(), out="study")
    assert load_result("study") == result.model_copy(update={"stored": True})
    assert load_config("study/config.toml") == load_small_config()
    assert not Path("study/checkpoint.json").exists()
    for name in ("tables/validation.md", "tables/validation.tex", "figures/convergence.png"):
        assert f"id {result.record.id}, seed 0".encode() in Path("study", name).read_bytes()


def test_another_studys_directory_is_rejected_and_unmodified():
    tune(load_small_config(), out="study")
    before = read_directory_files("study")
    for key, old, new in [("sensor.noise_factor", 4.0, 3.0), ("ga.generations", 4, 3)]:
        with pytest.raises(InputError, match=f"{key} is {old} there and {new} here"):
            tune(load_small_config().changed({key: new}), out="study")
    assert read_directory_files("study") == before


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(
    ("stage", "fraction"), [("Searching", 0.3), ("Controls", 0.6), ("Validating", 0)]
)
def test_a_resumed_study_equals_an_uninterrupted_one(stage, fraction, jobs):
    config = load_small_config(
        search__repeats=3, search__controls=["cmaes", "random"], search__method="frugal"
    )
    run_until_interrupted(config, stage=stage, fraction=fraction, jobs=jobs)
    resumed = tune(config, out="study")
    assert resumed.resumed_from_generation > 0
    assert dump_deterministic_fields(resumed) == dump_deterministic_fields(tune(config))


def test_a_study_interrupted_while_drawing_is_drawn_again():
    run_until_interrupted(load_small_config(), stage="Drawing", fraction=0)
    assert tune(load_small_config(), out="study").stored
    assert Path("study/report.html").exists()


def test_finished_cells_are_shown_and_not_run_again():
    config, over = load_small_config(ga__generations=1), {"simulation.seed": [0, 1, 2, 3]}
    with pytest.raises(KeyboardInterrupt):
        sweep(
            "tune",
            config,
            over,
            out="grid",
            jobs=1,
            progress=make_interrupting_callback("Sweeping", 0.75),
        )
    unfinished, fractions = load_result("grid"), []
    assert (unfinished.get_headline(), unfinished.pieces) == (
        {"state": "unfinished", "cells": 3},
        {},
    )

    def record_progress(stage, fraction, remark):
        fractions.extend([fraction] * (stage == "Sweeping"))

    resumed = sweep("tune", config, over, out="grid", jobs=1, progress=record_progress)
    assert fractions == [0, 1]
    assert resumed.cells[:3] == unfinished.cells
    assert resumed.cells == sweep("tune", config, over).cells
    assert resumed.cells[2].results == tune(config.changed({"simulation.seed": 2})).get_headline()


def test_an_unfinished_search_opens_and_is_drawn_as_unfinished():
    run_until_interrupted(load_small_config())
    unfinished = load_result("study")
    assert (unfinished.finished, unfinished.stored, unfinished.folder) == (
        False,
        True,
        Path("study"),
    )
    assert (
        unfinished.searches[0].generations == tune(load_small_config()).searches[0].generations[:2]
    )
    report("study", out="study")
    assert "Unfinished" in Path("study/report.html").read_text(encoding="utf-8")
    assert tune(load_small_config(), out="study").resumed_from_generation == 2
    assert "Unfinished" not in Path("study/report.html").read_text(encoding="utf-8")
    assert not Path("study/tables/searches.csv").exists()


def test_an_unfinished_problem_reports_its_parameter_values_and_score():
    parameters = {
        "a.b": Parameter(3, 3, 3, integer=True),
        "motion": Choice(["still", "steady"], "still"),
        "R": Covariance([[2.0]]),
    }

    def compute_score(p, rng):
        return 7 if p["motion"] == "steady" and p["R"][0, 0] > 2 else 0

    run_until_interrupted(Problem(compute_score, parameters, maximize=True), method="ga")
    (row,) = load_result("study").page().tables[0].rows
    assert row["best_score"] == 7
    start, variance = row["its_values"].split("[[")
    assert start == "a.b = 3, motion = 'steady', R = " and float(variance.rstrip("]")) > 2


@pytest.mark.parametrize("out", ["study", DefaultDirectory(Path("results"), "case")])
def test_more_generations_extend_a_search_and_keep_the_earlier_result(out):
    options = {"search__repeats": 2, "search__controls": ["random"]}
    short = tune(load_small_config(**options), out=out)
    longer = tune(load_small_config(ga__generations=7, **options), out=out)
    assert longer.resumed_from_generation == 4
    assert dump_deterministic_fields(longer) == dump_deterministic_fields(
        tune(load_small_config(ga__generations=7, **options))
    )
    earlier_directory = Path("study/earlier/generations-4") if out == "study" else short.folder
    assert dump_deterministic_fields(load_result(earlier_directory)) == dump_deterministic_fields(
        short
    )
    assert (earlier_directory / "figures" / "convergence.png").exists()


def test_more_generations_extend_an_unfinished_search():
    run_until_interrupted(load_small_config())
    longer = tune(load_small_config(ga__generations=6), out="study")
    assert longer.resumed_from_generation == 2
    assert dump_deterministic_fields(longer) == dump_deterministic_fields(
        tune(load_small_config(ga__generations=6))
    )


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda b: b[: len(b) // 2],
        lambda b: b"",
        lambda b: b"[]",
        lambda b: b.replace(b'"costs":[', b'"costs":[9'),
    ],
)
def test_a_corrupt_checkpoint_is_reported_and_preserved(corrupt):
    run_until_interrupted(load_small_config())
    path = Path("study/checkpoint.json")
    corrupted = corrupt(path.read_bytes())
    path.write_bytes(corrupted)
    with pytest.raises(InputError, match=r"checkpoint\.json is damaged \((?!None).*elete it"):
        tune(load_small_config(), out="study")
    assert path.read_bytes() == corrupted


def test_a_corrupt_record_is_reported():
    run_until_interrupted(load_small_config())
    Path("study/record.json").write_text("{", encoding="utf-8")
    with pytest.raises(InputError, match=r"record\.json is damaged"):
        load_result("study")


def test_an_extended_search_sums_the_time_of_both_runs():
    first = tune(load_small_config(), out="study")
    start_time = time.perf_counter()
    longer = tune(load_small_config(ga__generations=5), out="study")
    assert 0 < longer.search_seconds - first.search_seconds < time.perf_counter() - start_time


def test_a_full_disk_leaves_the_last_checkpoint_intact(monkeypatch):
    run_until_interrupted(load_small_config())
    before, sync = read_directory_files("study"), os.fsync

    def make_fsync_fail(stage, fraction, remark):
        def raise_disk_full(descriptor):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", raise_disk_full)

    with pytest.raises(InputError, match="cannot be written: No space"):
        tune(load_small_config(), out="study", progress=make_fsync_fail)
    assert read_directory_files("study").items() >= before.items()
    monkeypatch.setattr(os, "fsync", sync)
    assert dump_deterministic_fields(
        tune(load_small_config(), out="study")
    ) == dump_deterministic_fields(tune(load_small_config()))


def test_a_change_of_build_is_reported_on_resuming():
    run_until_interrupted(load_small_config())
    record = json.loads(Path("study/record.json").read_bytes())
    assert record["build"]["numpy"] == version("numpy")
    record["build"]["cpu"] = "abacus"
    Path("study/record.json").write_text(json.dumps(record), encoding="utf-8")
    assert "cpu abacus against" in str(tune(load_small_config(), out="study"))


def test_an_interruption_stops_the_threads():
    before = threading.active_count()
    run_until_interrupted(
        load_small_config(search__repeats=4, ga__generations=50_000), fraction=0.0001, jobs=2
    )
    wait_until(lambda: threading.active_count() <= before)


BLOCKING_PROBLEM_SOURCE = """
import itertools, os, time
from kftune import Parameter, Problem

calls = itertools.count()

def cost(p, rng):
    while next(calls) > 600 and os.path.exists("block"):  # Block during the search.
        time.sleep(0.01)
    return (p["x"] - rng.random()) ** 2

problem = Problem(cost, {"x": Parameter(0, 1, baseline=1)})
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_signalled_process_releases_its_lock_on_exit(name, status):
    Path("mine.py").write_text(BLOCKING_PROBLEM_SOURCE, encoding="utf-8")
    Path("block").touch()
    command = ["tune", "mine.py", "--out", "study", "--json"]
    restore_sigint = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        [*KFTUNE, *command, "--jobs", "1"], stderr=subprocess.PIPE, preexec_fn=restore_sigint
    ) as first:
        wait_until(Path("study/checkpoint.json").exists)
        first.send_signal(signal.SIGSTOP)
        try:
            second = run_kftune_process(*command)
        finally:
            first.send_signal(getattr(signal, name))
            first.send_signal(signal.SIGCONT)
        assert b"Traceback" not in first.stderr.read()
    assert (second.returncode, "in use" in second.stderr) == (2, True)
    assert first.returncode == status
    Path("block").unlink()
    resumed = tune(load_config("mine.py"), out="study")
    assert 0 < resumed.resumed_from_generation < len(resumed.history)
    assert dump_deterministic_fields(resumed) == dump_deterministic_fields(
        tune(load_config("mine.py"))
    )


@pytest.mark.parametrize("generations", [4, 6])
def test_an_interrupted_extension_can_be_shortened(generations):
    tune(load_small_config(), out="study")
    Path("study/config.toml").write_text("[ga]\ngenerations = 20", encoding="utf-8")
    run_until_interrupted(load_small_config(ga__generations=20))
    assert "generations-4" in str(load_result("study"))
    config = load_small_config(ga__generations=generations)
    assert dump_deterministic_fields(tune(config, out="study")) == dump_deterministic_fields(
        tune(config)
    )
    assert load_config("study/earlier/generations-4/config.toml") == load_small_config()


def test_the_longest_shorter_search_is_the_one_extended():
    out = DefaultDirectory(Path("results"), "case")
    for generations in (2, 5, 9):
        tune(load_small_config(ga__generations=generations), out=out)
    tune(load_small_config(ga__generations=6, simulation__seed=1), out=out)
    Path("results/tune-broken").mkdir()
    Path("results/tune-broken/record.json").touch()
    assert tune(load_small_config(ga__generations=7), out=out).resumed_from_generation == 5
    assert (
        tune(load_small_config(ga__generations=7), out="results/own").resumed_from_generation == 0
    )


def make_entry(value):
    return lambda: Interval(value=value, low=0, high=9)


@pytest.fixture
def save_errors(monkeypatch):
    """A list of errors, each of which makes one checkpoint save fail."""
    failures, write = [], checkpoints.write_atomically

    def write_or_fail(*arguments, **options):
        if failures:
            raise failures.pop()
        write(*arguments, **options)

    monkeypatch.setattr(checkpoints, "MIN_SECONDS_BETWEEN_SAVES", 0.005)
    monkeypatch.setattr(checkpoints, "write_atomically", write_or_fail)
    return failures


def test_failed_saves_are_retried_and_the_count_resets_on_success(save_errors):
    path = Path("checkpoint.json")
    with Checkpoint(path, "family") as checkpoint:
        for value in (1, 2, 3):
            save_errors += [InputError("full")] * 2
            checkpoint.put(str(value), make_entry(value))
            wait_until(lambda value=value: len(read_checkpoint_entries(path)) == value)
    assert Checkpoint(path, "family").get("2", Interval) == make_entry(2)()
    assert Checkpoint(path, "family").get("4", Interval) is None
    with pytest.raises(InputError, match=r"belongs to another study\). It has been kept"):
        Checkpoint(path, "another")


def test_consecutive_failed_saves_stop_the_study(save_errors):
    save_errors += [InputError("full")] * 10_000
    with Checkpoint(Path("c.json")) as checkpoint:
        with pytest.raises(InputError, match="full"):
            wait_until(lambda: checkpoint.put("key", make_entry(1)))
        save_errors.clear()


def test_lock_and_rename_errors_name_the_file(monkeypatch):
    def raise_lock_error(*arguments, **options):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    with monkeypatch.context() as patch:
        patch.setattr("filelock.FileLock.acquire", raise_lock_error)
        with pytest.raises(InputError, match=r"\.lock: cannot be locked: No locks.*local disk"):
            tune(load_small_config(), out="study")
    monkeypatch.setattr(Path, "replace", raise_lock_error)
    with pytest.raises(
        InputError, match=r"record\.json: cannot be written.*choose another directory"
    ):
        tune(load_small_config(), out="study")
    assert not read_directory_files("study")


def test_an_invalid_result_directory_is_reported():
    Path("empty").mkdir()
    for name, cause in [("absent", "no such directory"), ("empty", "has no result.json")]:
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            load_result(name)
    tune(load_small_config(), out="study")
    stored = json.loads(Path("study/result.json").read_bytes())
    damaged = {
        "{": r"\(Expecting",
        "{}": r"\(no 'record'\)\.$",
        json.dumps(
            stored | {"validation": stored["validation"] | {"runs": "x"}}
        ): r"\(validation\.runs: ",
    }
    for text, cause in damaged.items():
        Path("study/result.json").write_text(text, encoding="utf-8")
        with pytest.raises(InputError, match=rf"result\.json is damaged {cause}"):
            load_result("study")


def test_a_result_whose_id_differs_from_the_record_is_not_loaded():
    tune(load_small_config(), out="study")
    tune(load_small_config(simulation__seed=1), out="other")
    Path("other/result.json").replace("study/result.json")
    assert (
        StudyDirectory(
            Path("study"), read_record(Path("study")), FactorResult
        ).load_finished_result()
        is None
    )


def test_a_result_of_another_kind_is_rejected():
    tune(load_small_config(), out="study")
    with pytest.raises(InputError, match=r"study is from tune, not ranges or track$"):
        open_result(Path("study"), dict.fromkeys(["ranges", "track"]))
