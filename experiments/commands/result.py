"""The base class of results, and their provenance."""

import math
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from experiments.views.display import Displayable
from experiments.views.page import Page
from tuner.runtime.records import Record
from tuner.statistics.confidence_intervals import Interval

FORMAT_VERSION = 4

type Headline = dict[str, float | str | None]


def get_bound_column_names(name: str) -> tuple[str, str]:
    """Return the names of a column's interval bounds: gain_m has gain_low_m and gain_high_m."""
    stem, _, unit = name.rpartition("_")
    return (
        (f"{stem}_low_{unit}", f"{stem}_high_{unit}") if stem else (f"{name}_low", f"{name}_high")
    )


def expand_interval_columns(name: str, interval: Interval) -> Headline:
    """Return `interval` as three columns, with None for NaN."""
    numbers = (None if math.isnan(number) else number for _, number in interval)
    return dict(zip((name, *get_bound_column_names(name)), numbers, strict=True))


class Provenance(Record):
    """The content of record.json. `id` is a digest of `identity`."""

    format_version: int = FORMAT_VERSION
    id: str = ""
    command: str = ""
    kind: str = ""  # The key of its command in the registry.
    grows: str = ""  # The setting that a later study may raise to extend this one.
    version: str = ""
    seed: int = 0
    build: dict[str, str] = {}
    identity: dict[str, Any] = {}

    @property
    def stamp(self) -> str:
        """The version, id and seed, for captions and figure metadata."""
        return f"kftune {self.version}, id {self.id}, seed {self.seed}" if self.id else ""


class Result(Displayable, Record):
    """The base class of every command's result.

    `folder` is its result directory, and `stored` is true if it was loaded from there. `kept` has a
    message for each user file there that kftune preserved instead of overwriting.
    """

    JSON_EXCLUDED_FIELDS: ClassVar[set[str]] = {"config"}  # In result.json, but left out of --json.

    record: Provenance = Provenance()
    notes: list[str] = []
    finished: bool = True
    folder: Path | None = None
    stored: bool = False
    kept: list[str] = Field([], exclude=True)

    def get_headline(self) -> Headline:
        """Return the main numbers, as a row of a sweep or a column of a comparison."""
        raise NotImplementedError

    def get_sweep_detail(self) -> dict[str, Any]:
        """Return the data that a sweep stores for its charts, besides the headline."""
        return {}

    @property
    def storage_notes(self) -> list[str]:
        """A line that names the directory, if the result was read from one."""
        note = f"This result is stored in {self.folder}. It was not computed again."
        return [note] if self.stored else []

    def page(self) -> Page:
        """Return the summary, tables and figures."""
        page = self._build_page()
        return page._replace(summary=[*page.summary, *self.notes], stamp=self.record.stamp)

    def as_json(self) -> str:
        """Serialize the result for `--json`."""
        return self.model_dump_json(exclude=self.JSON_EXCLUDED_FIELDS)

    def _build_page(self) -> Page:
        """Build the page of this result type, with the `report` module of its command."""
        raise NotImplementedError
