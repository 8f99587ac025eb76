"""Command-line output: progress on stderr, and a page on stdout."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress

from rich import box
from rich.console import Console
from rich.table import Table
lazy from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

lazy from experiments.views.page import Page
lazy from tuner.study.context import ProgressCallback

SECONDS_BETWEEN_LINES = 5
MAX_ROWS = 80
PIPED_WIDTH = 160


def print_to_stderr(message: str) -> None:
    """Write a line to stderr."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def isolate_stdout() -> Iterator[None]:
    """Reserve the process's standard output for `sys.stdout`, as UTF-8, within this block.

    Output of compiled code and child processes is redirected to stderr. That is never undone,
    because C and Fortran runtimes buffer output until the process exits.
    """
    if sys.stdout is not sys.__stdout__ or sys.stdout is None or sys.stderr is None:
        yield  # The caller has already redirected or closed a stream.
        return
    stream = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8", errors="replace")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with suppress(BrokenPipeError), stream, redirect_stdout(stream):
        yield


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a progress callback: a bar on a terminal, and otherwise periodic lines."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _LineProgress()
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.fields[remark]}", markup=False),
    )
    with Progress(*columns, console=console, transient=True, refresh_per_second=5) as bar:
        task = bar.add_task("Starting", total=1, remark="")

        def update_bar(stage: str, fraction: float, remark: str) -> None:
            if stage != bar.tasks[0].description:
                bar.reset(task, description=stage, remark="")
            bar.update(task, completed=fraction, remark=remark)

        yield update_bar


class _LineProgress:
    """Prints a progress line at each stage, and then at most every `SECONDS_BETWEEN_LINES`.

    Like the bar, it measures the rate from the stage's first nonzero fraction. The time before that
    may include compilation, and that fraction may include work restored from a checkpoint.
    """

    def __init__(self) -> None:
        self._stage, self._print_time = "", 0.0
        self._start_time = self._start_fraction = 0.0

    def __call__(self, stage: str, fraction: float, remark: str) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._start_fraction = stage, 0.0
            print_to_stderr(stage)
        if not self._start_fraction:
            self._start_fraction, self._start_time, self._print_time = fraction, now, now
        elif fraction > self._start_fraction and now - self._print_time > SECONDS_BETWEEN_LINES:
            self._print_time = now
            seconds_per_stage = (now - self._start_time) / (fraction - self._start_fraction)
            estimate = f"about {seconds_per_stage * (1 - fraction):.0f} s left"
            print_to_stderr(f"{stage}: {fraction:.0%}, {estimate}. {remark}".strip())


def print_page(page: Page, max_rows: int = MAX_ROWS) -> None:
    """Print the title, sentences and brief tables of `page`."""
    width = None if sys.stdout.isatty() else PIPED_WIDTH
    console = Console(markup=False, highlight=False, emoji=False, width=width)
    console.print(page.title, style="bold")
    previous: object = None
    for item in page.select_console_items():
        if isinstance(item, str):
            if item or previous != "":
                console.print(item, soft_wrap=True)
        else:
            headings, *rows = item.select_brief_rows(max_rows).as_text()
            grid = Table(box=box.SIMPLE_HEAD, show_edge=False)
            for heading in headings:
                grid.add_column(heading, overflow="fold")
            for row in rows:
                grid.add_row(*row)
            truncation = f" The first {max_rows} rows:" if len(item.rows) > max_rows else ""
            console.print(("" if previous == "" else "\n") + item.caption + truncation)
            console.print(grid)
        previous = item
