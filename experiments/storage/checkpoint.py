"""The checkpoint file: a study's completed entries, from which the same command can resume."""

import hashlib
import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from experiments.commands.result import FORMAT_VERSION
from experiments.files import path_exists, write_atomically
from experiments.storage.migrations import (
    check_version,
    migrate_checkpoint_entries,
    translate_read_errors,
)
from tuner.runtime.errors import InputError
from tuner.runtime.records import Record

MIN_SECONDS_BETWEEN_SAVES = 1.0
MAX_SAVE_TIME_FRACTION = 0.02  # Bounds the CPU time spent on saving a large checkpoint.
MAX_CONSECUTIVE_FAILURES = 3
RECOVERY_HINT = "It has been kept. Move or delete it to start this study again"
_ENTRIES_MARKER = b',"pieces":'


class Checkpoint:
    """Records by key. With a `path`, they are saved periodically and on leaving `with`.

    `family` identifies the studies that may use the file: those that differ only in length.
    """

    def __init__(self, path: Path | None = None, family: str = "") -> None:
        self._path, self._family = path, family
        self._entries: dict[str, Any] = read_checkpoint_entries(path, family) if path else {}
        self._serialized_entries = {key: json.dumps(entry) for key, entry in self._entries.items()}
        self._unsaved: dict[str, Callable[[], Record]] = {}
        self._failures: list[InputError] = []  # Errors since the last successful save.
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._save_thread = threading.Thread(target=self._save_periodically, daemon=True)

    def __enter__(self) -> Self:
        self._save_thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._save_thread.join()
        self._save()

    def get[RecordT: Record](self, key: str, record_type: type[RecordT]) -> RecordT | None:
        """Return the entry stored under `key`, or None."""
        if key not in self._entries:
            return None
        with translate_read_errors(self._path or Path(), RECOVERY_HINT):
            entry = self._entries[key]
            return record_type.model_validate(entry() if callable(entry) else entry)

    def put(self, key: str, get_record: Callable[[], Record]) -> None:
        """Store an entry under `key`. `get_record` is called only when the entry is saved or read.

        After `MAX_CONSECUTIVE_FAILURES` failed saves, raise the last error, to stop the study
        early.
        """
        with self._lock:
            self._entries[key] = self._unsaved[key] = get_record
        if len(failures := self._failures) >= MAX_CONSECUTIVE_FAILURES:
            raise failures[-1]

    def discard(self) -> None:
        """Delete the file. Call this only after the result is stored."""
        self._closing.set()
        self._save_thread.join()
        self._unsaved, self._failures = {}, []
        if self._path:
            with suppress(OSError):  # A leftover checkpoint is ignored once the result exists.
                self._path.unlink()

    def _save_periodically(self) -> None:
        interval_s = MIN_SECONDS_BETWEEN_SAVES
        while not self._closing.wait(interval_s):
            start_time = time.thread_time()
            try:
                self._save()
                self._failures = []
            except InputError as error:
                self._failures.append(error)
            interval_s = max(
                MIN_SECONDS_BETWEEN_SAVES,
                (time.thread_time() - start_time) / MAX_SAVE_TIME_FRACTION,
            )

    def _save(self) -> None:
        with self._lock:
            changed, self._unsaved = self._unsaved, {}
        if not (self._path and (changed or self._failures)):
            return
        self._serialized_entries |= {
            key: get_record().model_dump_json() for key, get_record in changed.items()
        }
        body = (
            "{"
            + ",".join(f"{json.dumps(k)}:{text}" for k, text in self._serialized_entries.items())
            + "}}"
        )
        digest = hashlib.sha256(body.encode()).hexdigest()
        header = json.dumps(
            {"format_version": FORMAT_VERSION, "family": self._family, "sha256": digest}
        )
        write_atomically(
            self._path, header[:-1].encode() + _ENTRIES_MARKER + body.encode(), durable=True
        )


def read_checkpoint_entries(path: Path, family: str | None = None) -> dict[str, Any]:
    """Return a checkpoint file's entries by key. If `family` is given, the file's must match."""
    with translate_read_errors(path, RECOVERY_HINT):
        if not path_exists(path):
            return {}
        content = path.read_bytes()
        stored = json.loads(content)
        check_version(path, stored["format_version"])
        if hashlib.sha256(content.partition(_ENTRIES_MARKER)[2]).hexdigest() != stored["sha256"]:
            raise ValueError("its checksum does not match")
        if family not in (None, stored["family"]):
            raise ValueError("it belongs to another study")
        return migrate_checkpoint_entries(stored)
