"""Reading a result directory, finished or not, without running user code."""

import json
from collections.abc import Mapping
from pathlib import Path

from experiments.commands.result import Provenance, Result
from experiments.commands.unfinished.result import UnfinishedResult
from experiments.files import is_directory, is_file, list_directory, path_exists
from experiments.storage.checkpoint import RECOVERY_HINT, read_checkpoint_entries
from experiments.storage.migrations import migrate_record, migrate_result, translate_read_errors
from tuner.runtime.errors import InputError
from tuner.study.spot_checks import SPOT_CHECK_KEY_PREFIX

RECORD_FILENAME = "record.json"
RESULT_FILENAME = "result.json"
CONFIG_FILENAME = "config.toml"
CHECKPOINT_FILENAME = "checkpoint.json"
ARCHIVE_PREFIX = "earlier/generations-"

type ResultTypes = Mapping[str, type[Result]]


def read_record(directory: Path) -> Provenance | None:
    """Return the record in `directory`, or None if there is none."""
    path = directory / RECORD_FILENAME
    with translate_read_errors(path):
        if not is_file(path):
            return None
        return Provenance.model_validate(migrate_record(path, json.loads(path.read_bytes())))


def open_result(directory: Path, result_types: ResultTypes) -> Result:
    """Return the result in `directory`, or an `UnfinishedResult` for an interrupted study.

    A finished result's kind must be a key of `result_types`.
    """
    path, record = directory / RESULT_FILENAME, read_record(directory)
    with translate_read_errors(path):
        if not is_directory(directory):
            raise InputError(f"{directory}: there is no such directory")
        if not path_exists(path):
            if record is None:
                raise InputError(
                    f"{directory} is not a result directory: it has no {RESULT_FILENAME}"
                )
            return _load_unfinished_result(directory, record)
        stored = migrate_result(path, json.loads(path.read_bytes()))
        if (kind := stored["record"]["kind"]) not in result_types:
            raise InputError(f"{directory} is from {kind}, not {' or '.join(result_types)}")
        return result_types[kind].model_validate(stored | {"folder": directory, "stored": True})


def list_earlier_results(directory: Path) -> list[Path]:
    """Return the directories of the shorter searches that the one in `directory` extended."""
    pattern = directory / ARCHIVE_PREFIX
    return list_directory(pattern.parent, pattern.name)


def _load_unfinished_result(directory: Path, record: Provenance) -> UnfinishedResult:
    entries = read_checkpoint_entries(directory / CHECKPOINT_FILENAME)
    with translate_read_errors(directory / CHECKPOINT_FILENAME, RECOVERY_HINT):
        sorted_keys = sorted(entries, key=lambda key: (len(key), key))
        checks = [
            entries.pop(key)["checks"]
            for key in list(entries)
            if key.startswith(SPOT_CHECK_KEY_PREFIX)
        ]
        searches = [entries.pop(key) for key in list(entries) if "generations" in entries[key]]
        cells = [entries.pop(key) for key in sorted_keys if "settings" in entries.get(key, ())]
        return UnfinishedResult(
            record=record,
            folder=directory,
            stored=True,
            searches=searches,
            cells=cells,
            checks=[check for group in checks for check in group],
            pieces=entries,
            earlier=list(map(str, list_earlier_results(directory))),
        )
