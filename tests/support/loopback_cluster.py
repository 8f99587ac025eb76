"""A real Dask cluster on loopback."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from distributed import Client

from tests.support.helpers import wait_until

DASK = [sys.executable, "-m", "dask"]
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def start_worker():
    """A worker for the scheduler that `start_cluster` started in this directory."""
    command = [*DASK, "worker", "--nthreads", "1", "--no-nanny", *LOCAL]
    return subprocess.Popen(
        [*command, "--scheduler-file", "scheduler.json"], stderr=subprocess.DEVNULL
    )


@contextmanager
def start_cluster(size, **environment):
    """The scheduler's address, and the processes: the scheduler, then each worker."""
    options = {"stderr": subprocess.DEVNULL, "env": os.environ | environment}
    file = Path("scheduler.json").resolve()
    common_arguments = [*LOCAL, "--scheduler-file", file]
    processes = [
        subprocess.Popen([*DASK, "scheduler", "--port", "0", *common_arguments], **options)
    ]
    processes += [start_worker() for _ in range(size)]
    try:
        wait_until(lambda: file.exists() and file.read_bytes().rstrip().endswith(b"}"))
        address = json.loads(file.read_bytes())["address"]
        if size:
            with Client(address) as client:
                client.wait_for_workers(size, timeout=90)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
