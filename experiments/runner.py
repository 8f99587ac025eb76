"""Execution of a study, with its workers, result directory and checkpoint."""

import itertools
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from experiments.commands.base import Command, CommandContext, PreparedStudy, validate_arguments
from experiments.commands.result import Provenance, Result
from experiments.config.problem_schema import TuningConfig
from experiments.config.user_modules import preserve_working_directory
from experiments.files import ManagedDirectory, path_exists, validate_directory_path
from experiments.storage.checkpoint import Checkpoint
from experiments.storage.identity import build_provenance, compute_family_id, get_current_build
from experiments.storage.reader import CHECKPOINT_FILENAME, CONFIG_FILENAME
from experiments.storage.result_directory import (
    DefaultDirectory,
    Destination,
    StudyDirectory,
    describe_build_changes,
    lock_directory,
    resolve_destination,
)
from experiments.views.page import REPORT_FILENAME
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.cluster import ClusterWorkers
from tuner.runtime.parallel.workers import Workers
from tuner.study.context import CheckpointStore, NullStore, ProgressCallback, ignore_progress


class RunOptions(NamedTuple):
    """How a study is executed. None of these options affects its numbers."""

    out: Destination | None
    jobs: int | None
    scheduler: Any
    progress: ProgressCallback | None


class _StaleResultError(InputError):
    """The directory has this study's id, but the user's function now returns other values."""


def run_command(
    command: Command, config: TuningConfig, arguments: Mapping[str, Any], options: RunOptions
) -> Any:
    """Compute the result of `command`, or load it if it is already stored."""
    Workers(options.jobs)  # Validate `jobs` before any work.
    out, make_relative = resolve_destination(options.out)
    with preserve_working_directory(getattr(config, "problem", None), arguments):
        result = _run_study(command, config, arguments, options._replace(out=out))
    return result.model_copy(update={"folder": make_relative(result.folder)}) if out else result


def _run_study(
    command: Command, config: TuningConfig, arguments: Mapping[str, Any], options: RunOptions
) -> Any:
    out = options.out
    path = (
        None if out is None or isinstance(out, DefaultDirectory) else validate_directory_path(out)
    )
    study = command.prepare(config, **validate_arguments(command, config, arguments))
    if study.initialize:
        study.initialize()
    template = Provenance(command=command.name, kind=command.kind, grows=study.extendable_setting)
    modules = command.prepare.__module__, *study.modules
    record = build_provenance(template, study.config, study.options, modules)
    with ExitStack() as stack:
        execution = _StudyExecution(command, study, options, stack)
        if path:
            return execution.run_in_directory(
                StudyDirectory(path, record, command.result), include_siblings=False
            )
        if not isinstance(out, DefaultDirectory):
            return execution.compute(record, NullStore(), None, [])
        name = f"{record.command}-{out.name}-{record.id}"
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        while True:
            with suppress(_StaleResultError):  # An edited function gets the next name.
                directory = StudyDirectory(out.parent / next(names), record, command.result)
                return execution.run_in_directory(directory, include_siblings=True)


def create_workers(jobs: int | None, scheduler: Any) -> Workers:
    """Return local workers, or those of the Dask cluster at `scheduler`."""
    if scheduler is None:
        return Workers(jobs)
    return ClusterWorkers(scheduler, get_current_build, partial(print, file=sys.stderr, flush=True))


class _StudyExecution:
    def __init__(
        self, command: Command, study: PreparedStudy, options: RunOptions, stack: ExitStack
    ) -> None:
        self._command, self._study, self._options, self._stack = command, study, options, stack
        self._progress = options.progress or ignore_progress
        self._config = study.config.model_copy(update={"needs": dict(study.required_arguments)})
        self._workers: Workers | None = None

    def run_in_directory(self, directory: StudyDirectory, *, include_siblings: bool) -> Result:
        """Load or compute the result, and write its report.

        A finished directory is only read, so it needs no lock and may be read-only.
        """
        result = self._verify_result(directory.load_finished_result(), directory)
        outputs = REPORT_FILENAME, *self._study.attachments
        if result and all(path_exists(directory.path / name) for name in outputs):
            return result
        if not result:
            self._get_workers()  # Connect first, so that a failure creates no directory.
        with lock_directory(directory.path):
            result = (
                result
                or self._verify_result(directory.load_finished_result(), directory)
                or self._compute_and_save(directory, include_siblings)
            )
            managed = ManagedDirectory(directory.path)
            for name, generate_chunks in self._study.attachments.items():
                self._progress(f"Writing {name}", 0, "")
                managed.write_chunks(name, generate_chunks(result))
            context = CommandContext(Workers(), progress=self._progress)
            conflict_messages = result.page().write(
                managed, pdf=self._command.pdf, progress=context.begin_stage("Drawing")
            )
            managed.remove_stale_files(exclude_prefix=Path(CONFIG_FILENAME).stem)
        return result.model_copy(
            update={"kept": [*directory.conflict_messages, *conflict_messages]}
        )

    def compute(
        self,
        record: Provenance,
        checkpoint: CheckpointStore,
        previous_result: Result | None,
        notes: list[str],
    ) -> Result:
        workers = self._get_workers()
        result = self._study.compute(
            CommandContext(workers, checkpoint, self._progress, previous_result)
        )
        metadata = {"record": record, "notes": [*result.notes, *notes, *sorted(workers.mismatches)]}
        if config := getattr(result, "config", None):
            metadata["config"] = config.model_copy(update={"needs": self._config.needs})
        return result.model_copy(update=metadata)

    def _compute_and_save(self, directory: StudyDirectory, include_siblings: bool) -> Result:
        record = directory.record
        resumed = self._verify_result(directory.load_resumable_result(), directory)
        previous_result = directory.find_previous_result(include_siblings=include_siblings)
        if (
            previous_result
            and previous_result != resumed
            and self._describe_mismatch(previous_result)
        ):
            previous_result = None
        source = resumed or previous_result
        directory.initialize(resumed)
        checkpoint_path = directory.path / CHECKPOINT_FILENAME
        with Checkpoint(checkpoint_path, compute_family_id(record)) as checkpoint:
            notes = describe_build_changes(source.record, record) if source else []
            result = self.compute(record, checkpoint, previous_result, notes)
            directory.save_result(result, self._config)
            checkpoint.discard()
        return result.model_copy(update={"folder": directory.path})

    def _verify_result(self, stored: Result | None, directory: StudyDirectory) -> Result | None:
        """Return `stored`, or raise `_StaleResultError` if its spot checks no longer reproduce."""
        if stored and (mismatch := self._describe_mismatch(stored)):
            raise _StaleResultError(
                f"{directory.path} holds another study. Choose another directory. "
                f"The function or its data has changed: {mismatch}"
            )
        return stored

    def _describe_mismatch(self, stored: Result) -> str:
        if not self._study.verify_stored:
            return ""
        self._progress("Checking the stored work", 0, "")
        return self._study.verify_stored(stored)

    def _get_workers(self) -> Workers:
        if self._workers is None:
            workers = create_workers(self._options.jobs, self._options.scheduler)
            self._workers = self._stack.enter_context(workers)
        return self._workers
