"""The definition of a command, a prepared study, and the context in which it computes."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import to_json

from experiments.commands.result import Result
from experiments.config.problem_schema import TuningConfig
from experiments.views.page import Chart
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.workers import Task
from tuner.runtime.records import Record
from tuner.study.context import StudyContext

SEARCH_SETTING_PREFIXES = ("ga.", "search.", "validation.")


def build_key_prefix(record_name: str, *inputs: object) -> str:
    """Return a checkpoint key prefix for records named `record_name` computed from `inputs`."""
    return f"{record_name}/{hashlib.sha256(to_json(inputs)).hexdigest()[:16]}"


@dataclass(frozen=True)
class CommandContext(StudyContext):
    """A `StudyContext` for a command.

    `previous_result` is a finished search that this one extends. `headline_only` is set for the
    cells of a sweep, which reads nothing else.
    """

    previous_result: Any = None
    headline_only: bool = False

    def map_with_checkpoint[Item, RecordT: Record](
        self,
        label: str,
        key_prefix: str,
        task: Task[Item, RecordT],
        items: list[Item],
        record_type: type[RecordT],
        *,
        holds_gil: bool = False,
        check: Callable[[RecordT], None] | None = None,
    ) -> list[RecordT]:
        """Run `task` on each item that is not in the checkpoint, and store each result there.

        `label` is for progress reports. `key_prefix` must identify `task` and `items` within the
        study. `check` may raise to reject a new result.
        """
        report_progress = self.begin_stage(label)
        keys = [f"{key_prefix}-{index}" for index in range(len(items))]
        stored = ((key, self.checkpoint.get(key, record_type)) for key in keys)
        records = {key: record for key, record in stored if record is not None}
        pending = [index for index, key in enumerate(keys) if key not in records]
        pending_items = [items[index] for index in pending]
        for index, record in self.workers.map_unordered(task, pending_items, holds_gil=holds_gil):
            if check:
                check(record)
            key = keys[pending[index]]
            records[key] = record
            self.checkpoint.put(key, partial(records.__getitem__, key))
            report_progress(len(records) / len(items))
        return [records[key] for key in keys]


class PreparedStudy(NamedTuple):
    """A study whose input has been validated.

    A study of a user's function has `verify_stored`, which describes any mismatch between stored
    results and the function, and `initialize`, which first calls the function before any directory
    is created.
    """

    config: TuningConfig
    compute: Callable[[CommandContext], Result]
    options: Mapping[str, Any] = {}  # Inputs to the study id, besides the config.
    required_arguments: Mapping[str, str] = {}  # Arguments that config.toml cannot hold.
    verify_stored: Callable[[Any], str] | None = None
    initialize: Callable[[], object] | None = None
    extendable_setting: str = ""  # The setting that a later study may raise to extend this one.
    modules: tuple[str, ...] = ()  # Modules that compute, besides the one that prepared the study.
    # Files that are too large for result.json, by path. Each function yields one from the result.
    attachments: Mapping[str, Callable[[Any], Iterable[bytes]]] = {}


class Command(NamedTuple):
    """An entry of the command registry."""

    name: str
    config: type[Any]
    prepare: Callable[..., PreparedStudy]  # Takes the config, and its `argument_names` by keyword.
    result: type[Result]
    argument_names: tuple[str, ...] = ()
    # The headline columns that a sweep plots. A command without any cannot be swept.
    plotted_columns: tuple[str, ...] = ()
    ignored_settings: tuple[str, ...] = ()  # Settings that would give a sweep equal cells.
    build_cell_charts: Callable[[list[Any]], list[Chart]] = lambda _: []  # From a sweep's cells.
    holds_gil: bool = False
    pdf: bool = False
    variant: str = ""  # Distinguishes commands of the same name.

    @property
    def kind(self) -> str:
        """The unique key of this command, as stored in `Provenance.kind`."""
        return f"{self.name}-{self.variant}" if self.variant else self.name


def validate_arguments(
    command: Command, config: TuningConfig, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `arguments` that are not None.

    Raise `InputError` if `command` does not accept one, or one in `config.needs` is missing.
    """
    supplied = {name: value for name, value in arguments.items() if value is not None}
    for name in supplied.keys() - set(command.argument_names):
        raise InputError(f"{name} does not go with {command.name} of a config like this")
    for name in config.needs.keys() & (set(command.argument_names) - supplied.keys()):
        raise InputError(
            f"this config is from a study with --{name} ({config.needs[name]}), and alone it would "
            f"run another. Give --{name} ({name}= in Python), or delete its [needs] table"
        )
    return supplied
