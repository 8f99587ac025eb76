"""A study's result directory: locking, resuming and saving. docs/results.md has the format."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import tomli_w
lazy import filelock

from experiments.commands.result import Provenance, Result
from experiments.config.problem_schema import TuningConfig
from experiments.files import (
    ManagedDirectory,
    list_directory,
    path_exists,
    translate_os_errors,
    validate_directory_path,
    write_atomically,
)
from experiments.storage.identity import find_differing_settings, is_extension_of
from experiments.storage.reader import (
    ARCHIVE_PREFIX,
    CHECKPOINT_FILENAME,
    CONFIG_FILENAME,
    RECORD_FILENAME,
    RESULT_FILENAME,
    list_earlier_results,
    open_result,
    read_record,
)
from experiments.views.page import REPORT_OUTPUT_NAMES
from tuner.runtime.build import format_build_differences
from tuner.runtime.errors import InputError

LOCK_FILENAME = ".lock"


class DefaultDirectory(NamedTuple):
    """A placeholder for the default directory, `parent/<command>-<name>-<id>`."""

    parent: Path
    name: str


type Destination = str | PathLike[str] | DefaultDirectory


def resolve_destination(
    out: Destination | None,
) -> tuple[Destination | None, Callable[[Path], Path]]:
    """Make `out` absolute, so that `os.chdir` in user code cannot affect it.

    Also return a function that expresses a path under it relative to the original `out`.
    """
    if out is None:
        return None, Path
    original = out.parent if isinstance(out, DefaultDirectory) else validate_directory_path(out)
    with translate_os_errors(original):  # The working directory may have been deleted.
        absolute = original.absolute()
    destination = out._replace(parent=absolute) if isinstance(out, DefaultDirectory) else absolute
    return destination, lambda directory: original / directory.relative_to(absolute)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it. The OS releases the lock if the process dies."""
    with translate_os_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    lock_path = directory / LOCK_FILENAME
    try:
        lock = filelock.FileLock(lock_path).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"{directory} is in use by another kftune process. A job that died on another host can "
            f"leave its lock behind: if none is running, delete {lock_path}"
        ) from None
    except (OSError, NotImplementedError) as error:
        raise InputError(
            f"{lock_path}: cannot be locked: {getattr(error, 'strerror', None) or error}. "
            "Choose a directory that you can write to, on a file system with locks such as "
            "a local disk"
        ) from None
    with lock:
        yield


def check_no_foreign_files(directory: Path, names: tuple[str, ...]) -> None:
    """Raise `InputError` if `directory` already contains any of `names`."""
    if existing_names := [name for name in names if path_exists(directory / name)]:
        raise InputError(
            f"{directory} has a {existing_names[0]} that would be lost. Choose another directory"
        )


class StudyDirectory:
    """The directory of the study that `record` describes, whose result is a `result_type`."""

    def __init__(self, path: Path, record: Provenance, result_type: type[Result]) -> None:
        self.path, self.record, self._result_types = path, record, {record.kind: result_type}
        self.conflict_messages: list[str] = []

    def load_finished_result(self) -> Result | None:
        """Return this study's finished result, or None."""
        stored_record = read_record(self.path)
        if not (
            stored_record and stored_record.id == self.record.id and self._has_file(RESULT_FILENAME)
        ):
            return None
        result = open_result(self.path, self._result_types)
        return result if result.record.id == self.record.id else None

    def load_resumable_result(self) -> Result | None:
        """Return the stored result that this study can resume or extend, or None.

        Raise `InputError` if the directory holds another study, or conflicting user files.
        """
        stored_record = read_record(self.path)
        if not (
            stored_record
            and (
                self._has_file(RESULT_FILENAME)
                or self._has_file(CHECKPOINT_FILENAME)
                or list_earlier_results(self.path)
            )
        ):
            # `report` may have written files for a study that has no checkpoint.
            check_no_foreign_files(
                self.path,
                (
                    CHECKPOINT_FILENAME,
                    RESULT_FILENAME,
                    CONFIG_FILENAME,
                    *(() if stored_record else REPORT_OUTPUT_NAMES),
                ),
            )
            return None
        if stored_record.id != self.record.id and not self._can_replace(stored_record):
            changes = find_differing_settings([stored_record, self.record]).items()
            raise InputError(
                f"{self.path} holds another study. Choose another directory. What differs: "
                + "; ".join(f"{key} is {old} there and {new} here" for key, (old, new) in changes)
            )
        return open_result(self.path, self._result_types)

    def find_previous_result(self, *, include_siblings: bool) -> Result | None:
        """Return the longest finished search that this study extends, or None.

        With `include_siblings`, also search the sibling directories.
        """
        directories = [self.path, *list_earlier_results(self.path)]
        if include_siblings and self.record.grows:
            with suppress(InputError):  # Reusing a shorter search is optional.
                directories += list_directory(self.path.parent, f"{self.record.command}-")
        directory_by_length = {}
        for directory in directories:
            with suppress(InputError):  # Skip another study's corrupt directory.
                stored_record = read_record(directory)
                if (
                    stored_record
                    and is_extension_of(self.record, stored_record)
                    and path_exists(directory / RESULT_FILENAME)
                ):
                    directory_by_length[stored_record.identity[stored_record.grows]] = directory
        return (
            open_result(directory_by_length[max(directory_by_length)], self._result_types)
            if directory_by_length
            else None
        )

    def initialize(self, resumed: Result | None) -> None:
        """Write this study's record to the locked directory, keeping the build of `resumed`."""
        if resumed and resumed.finished:
            self._archive_result(resumed)
        build = (resumed.record if resumed else self.record).build
        _write_record(self.path, self.record.model_copy(update={"build": build}))

    def save_result(self, result: Result, config: TuningConfig) -> None:
        """Store `result`. Once result.json exists, the study is finished."""
        managed = ManagedDirectory(self.path)
        _write_config(managed, config)
        self.conflict_messages += managed.conflict_messages
        text = result.model_dump_json(exclude={"folder", "stored"})
        write_atomically(self.path / RESULT_FILENAME, text, durable=True)

    def _has_file(self, name: str) -> bool:
        return path_exists(self.path / name)

    def _can_replace(self, stored_record: Provenance) -> bool:
        """Return whether this study extends the stored one, or shortens an unfinished one."""
        is_interrupted_extension = is_extension_of(
            stored_record, self.record
        ) and not self._has_file(RESULT_FILENAME)
        return is_extension_of(self.record, stored_record) or (
            is_interrupted_extension
            and self.find_previous_result(include_siblings=False) is not None
        )

    def _archive_result(self, result: Result) -> None:
        """Move a shorter search's files to an archive subdirectory, with result.json last."""
        record, managed = result.record, ManagedDirectory(self.path)
        archive = ManagedDirectory(self.path / f"{ARCHIVE_PREFIX}{record.identity[record.grows]}")
        _write_record(archive.directory, record)
        managed.remove_stale_files(backup=archive)
        # The existing config.toml may have been edited, so it is written anew.
        _write_config(archive, getattr(result, "config"))  # noqa: B009
        with translate_os_errors(self.path / RESULT_FILENAME, "moved"):
            (self.path / RESULT_FILENAME).replace(archive.directory / RESULT_FILENAME)
        self.conflict_messages += archive.conflict_messages


def _write_record(directory: Path, record: Provenance) -> None:
    write_atomically(directory / RECORD_FILENAME, record.model_dump_json(indent=1), durable=True)


def _write_config(managed: ManagedDirectory, config: TuningConfig) -> None:
    tables = config.model_dump(mode="json", exclude_none=True)
    managed.write(
        CONFIG_FILENAME, tomli_w.dumps({name: table for name, table in tables.items() if table})
    )


def describe_build_changes(previous: Provenance, current: Provenance) -> list[str]:
    """Return a note if a study is resumed on another build, whose rounding may differ."""
    changes = format_build_differences(previous.build, current.build)
    return [f"This study was started on another build: {changes}."] if changes else []
