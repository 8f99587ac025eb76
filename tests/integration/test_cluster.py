"""Studies on a Dask cluster."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

from experiments.storage.identity import get_current_build
from kftune import InputError, ranges, sweep, tune
from tests.support.helpers import (
    KFTUNE,
    build_set_arguments,
    dump_deterministic_fields,
    load_small_config,
    wait_until,
)
from tests.support.loopback_cluster import start_cluster, start_worker
from tests.support.problem_kinds import KINDS
from tuner.objective.problem import annotate_errors
from tuner.runtime.parallel import cluster
from tuner.runtime.parallel.cluster import ClusterWorkers


@pytest.fixture(autouse=True)
def _extend_timeouts(monkeypatch):
    """Raise the timeouts, so that a slow scheduler does not fail these tests."""
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 90)
    monkeypatch.setattr(cluster, "HEARTBEAT_TIMEOUT_SECONDS", 90)


@pytest.mark.slow
@pytest.mark.slow
def test_a_cluster_gives_the_local_numbers_even_when_a_worker_is_killed(monkeypatch):
    with start_cluster(2) as (address, processes):
        for config in (
            load_small_config(),
            load_small_config(search__repeats=2, search__controls=["cmaes"]),
        ):
            options = {"cost": lambda runs: runs.miss_m.max()}
            assert dump_deterministic_fields(
                tune(config, scheduler=address, **options)
            ) == dump_deterministic_fields(tune(config, **options))
        coarse = load_small_config(scan__step_km=5)
        assert ranges(coarse, scheduler=address) == ranges(coarse)
        with Client(address, set_as_default=False) as client:
            for config in KINDS.values():
                assert dump_deterministic_fields(
                    tune(config, scheduler=client)
                ) == dump_deterministic_fields(tune(config))
            lock = threading.Lock()
            with pytest.raises(InputError, match="cannot be pickled"):
                tune(
                    load_small_config(search__repeats=2),
                    cost=lambda runs: lock.locked(),
                    scheduler=client,
                )
            with pytest.raises(ZeroDivisionError) as raised:
                tune(
                    load_small_config(search__repeats=2), cost=lambda runs: 1 / 0, scheduler=client
                )
            assert "los_rate_first" in raised.value.__notes__[0]
            assert client.submit(abs, -1).result() == 1

        def stop_worker(stage, fraction, remark):
            if fraction > 0.2:
                processes[1].kill()

        config, over = (
            load_small_config(ga__generations=12),
            {"simulation.seed": range(12)},
        )
        remote = sweep("tune", config, over, scheduler=address, progress=stop_worker, out="grid")
        assert processes[1].poll() is not None
        assert (remote.cells, remote.notes) == (sweep("tune", config, over).cells, [])

        monkeypatch.setitem(get_current_build(), "cpu", "abacus")
        assert "against abacus" in ranges(coarse, scheduler=address).notes[0]
        monkeypatch.setitem(get_current_build(), "source", "another")
        with pytest.raises(InputError, match="another kftune"):
            ranges(coarse, scheduler=address)


@pytest.mark.slow
def test_worker_receives_large_tasks_and_survives_exit_and_version_mismatch(monkeypatch):
    def make_adder(data):
        return lambda item: data.sum() + item

    def call_exit(item, workers):
        with annotate_errors({}):
            sys.exit(3)

    with (
        start_cluster(1) as (address, processes),
        ClusterWorkers(address, get_current_build, print) as workers,
    ):
        assert workers.processes == 1
        ones, twos = make_adder(np.ones(50_000)), make_adder(np.full(50_000, 2.0))
        for task, total in ((ones, 50_000), (twos, 100_000), (twos, 100_000), (ones, 50_000)):
            assert workers.map_in_processes(task, [0, 1]) == [total, total + 1]
        data = np.ones(50_000)
        results = dict(
            workers.map_unordered(lambda item, _: (item[0], id(item[1])), [(7, data), (8, data)])
        )
        assert results == {0: (7, results[0][1]), 1: (8, results[0][1])}
        with pytest.raises(RuntimeError, match=r"called sys.exit\(3\)"):
            workers.map(call_exit, [0])
        monkeypatch.setattr(cluster, "PYTHON_VERSION", "3.2")
        with pytest.raises(InputError, match=r"worker runs Python 3\.1\d, and this is Python 3\.2"):
            workers.map_in_processes(ones, [0])
        monkeypatch.setattr(cluster, "REMOTE_ENTRY_POINT", "not_installed.cluster:run")
        with pytest.raises(InputError, match="worker cannot import kftune: No module named"):
            workers.map_in_processes(ones, [0])
        assert processes[1].poll() is None


@pytest.mark.slow
def test_it_waits_for_a_first_worker_and_keeps_later_ones_busy():
    messages, started = [], []

    def run_task(item, workers):
        """The first worker does one, and no more until another has begun."""
        is_repeat = Path(f"began-{os.getpid()}").exists()
        Path(f"began-{os.getpid()}").touch()
        while is_repeat and len(list(Path().glob("began-*"))) < 2:
            time.sleep(0.02)
        time.sleep(0.1)  # Dask moves only tasks that are worth moving.
        return os.getpid()

    def count_tasks(dask_scheduler):
        return len(dask_scheduler.tasks)

    with start_cluster(0) as (address, processes):

        def log_message(message):
            messages.append(message)
            processes.append(start_worker())

        with (
            ClusterWorkers(address, get_current_build, log_message) as workers,
            Client(address) as client,
        ):
            for _, pid in workers.map_unordered(run_task, range(300)):
                if not started:
                    wait_until(lambda: client.run_on_scheduler(count_tasks) > 200)
                    processes.append(start_worker())
                started.append(pid)
                if started.count(processes[2].pid) == 5:
                    break
    assert len(messages) == 1
    assert "no workers yet" in messages[0]
    assert started.count(processes[2].pid) == 5


@pytest.mark.slow
def test_a_task_that_kills_its_worker_and_a_frozen_scheduler_are_errors_not_hangs(monkeypatch):
    with start_cluster(1, DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="0") as (
        address,
        processes,
    ):
        with ClusterWorkers(address, get_current_build, print) as workers:
            with pytest.raises(InputError, match=r"(?s)cluster failed.*died"):
                workers.map(lambda item, inner: os._exit(1), [1])
            processes[0].send_signal(signal.SIGSTOP)
            monkeypatch.setattr(cluster, "HEARTBEAT_TIMEOUT_SECONDS", 2)
            monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 1)
            with pytest.raises(InputError, match="did not respond for 2 s"):
                workers.map(lambda item, inner: item, [1])
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            tune(load_small_config(), scheduler=address)


def test_a_scheduler_that_is_absent_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            tune(
                load_small_config(),
                scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}",
                out="never",
            )
    with pytest.raises(InputError, match="must be an address"):
        tune(load_small_config(), scheduler=8786, out="never")
    assert not Path("never").exists()


@pytest.mark.slow
def test_an_interruption_frees_the_workers_and_a_lost_scheduler_is_one_message():
    long_settings = {"search.repeats": 2, "ga.generations": 30_000, "ga.mutation_rate": 0.5}
    with start_cluster(1) as (address, processes):
        command = [
            *KFTUNE,
            "tune",
            "dg-180-nf1",
            *build_set_arguments(long_settings),
            "--scheduler",
            address,
        ]
        with Client(address) as client:

            def is_busy():
                return any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values())

            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as killed:
                wait_until(is_busy)
                killed.kill()
            wait_until(lambda: not is_busy())
            process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            wait_until(is_busy)
        processes[0].kill()
        stderr = process.communicate(timeout=120)[1]
    assert process.returncode == 2
    assert "Traceback" not in stderr
    assert "the Dask cluster failed" in stderr.splitlines()[-1]
