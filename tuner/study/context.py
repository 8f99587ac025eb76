"""The execution context of a study. It does not affect the results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from tuner.runtime.parallel.workers import Workers
from tuner.runtime.records import Record

# Receives the stage's label, the fraction of it that is complete, and a status message.
type ProgressCallback = Callable[[str, float, str], None]


class CheckpointStore(Protocol):
    """Stores intermediate results, from which a study can resume."""

    def get[T: Record](self, key: str, record_type: type[T], /) -> T | None:
        """Return the record stored under `key`, or None."""

    def put(self, key: str, build_record: Callable[[], Record], /) -> None:
        """Store a record under `key`. `build_record` is called only when the record is needed."""


class NullStore:
    """A `CheckpointStore` that stores nothing."""

    def get[T: Record](self, key: str, record_type: type[T], /) -> T | None:
        """Return None."""
        return None

    def put(self, key: str, build_record: Callable[[], Record], /) -> None:
        """Discard the record."""


def ignore_progress(stage: str, fraction: float, message: str) -> None:
    """Discard a progress update."""


@dataclass(frozen=True)
class StudyContext:
    """A study's workers, checkpoint and progress callback."""

    workers: Workers
    checkpoint: CheckpointStore = field(default_factory=NullStore)
    progress: ProgressCallback = ignore_progress

    def begin_stage(self, label: str) -> Callable[[float], None]:
        """Report the start of a stage, and return a function that reports its fraction complete."""
        self.progress(label, 0, "")
        return lambda fraction: self.progress(label, fraction, "")
