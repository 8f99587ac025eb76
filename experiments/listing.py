"""A listing of the results under a directory."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from experiments.commands.registry import get_command, get_result_types
from experiments.commands.result import Provenance
from experiments.config.loader import build_config, flatten_settings, read_preset
from experiments.config.presets import configs
from experiments.config.problem_schema import ProblemConfig
from experiments.config.schema import ReproduceConfig, infer_config_type
from experiments.files import (
    is_directory,
    list_directory,
    path_exists,
    validate_directory_path,
)
from experiments.storage.reader import (
    CHECKPOINT_FILENAME,
    RECORD_FILENAME,
    RESULT_FILENAME,
    open_result,
)
from experiments.views.display import Displayable
from experiments.views.page import Page
from experiments.views.table import Table, format_cell, format_heading
from tuner.runtime.errors import InputError

# The keys of a study's identity that hold its arguments.
ARGUMENT_KEYS = (
    "cost.name",
    "factors.names",
    "swept",
    "over",
    "fit.columns",
    "fit.model",
    "fit.robust",
)
MAX_DEPTH = 3  # Levels of subdirectories that are searched.


@dataclass(frozen=True, repr=False)
class Listing(Displayable):
    """The results under the directory `folder`, as `rows`, oldest first."""

    folder: Path
    rows: list[dict[str, Any]]

    def page(self) -> Page:
        """Return a page with the table of results."""
        rows = [
            row | {name: _format_values(row[name]) for name in ("changed", "headline")}
            for row in self.rows
        ]
        tables = [Table("results", "Oldest first.", rows)] if rows else []
        return Page(f"{len(rows)} results in {self.folder}", [], tables, [])

    def as_json(self) -> str:
        """Serialize the listing for `--json`."""
        return to_json({"folder": self.folder, "results": self.rows}, inf_nan_mode="null").decode()


def list_results(folder: str | PathLike[str] = "results") -> Listing:
    """List the stored results under a directory, without computing anything.

    Parameters
    ----------
    folder : str or path
        The directory to search, to a depth of three levels.

    Returns
    -------
    Listing
        A row for each result, with its date, case, changed settings, headline and state. The case
        is the preset from which it differs least.

    Raises
    ------
    InputError
        If `folder` is missing or unreadable.

    >>> from kftune import load_config, track
    >>> _ = track(load_config("lesson-dogleg", {"route.speed_mps": 150}), out="mine/slow")
    >>> [(row["case"], row["changed"]) for row in list_results("mine").rows]
    [('lesson-dogleg', {'route.speed_mps': 150.0})]
    """
    if not is_directory(directory := validate_directory_path(folder)):
        raise InputError(f"{directory}: there is no such directory")
    return Listing(
        directory, sorted(_collect_rows(directory, MAX_DEPTH), key=lambda row: row["date"])
    )


def _collect_rows(directory: Path, depth: int) -> Iterator[dict[str, Any]]:
    """Yield a row for each result, and each unreadable directory, down to `depth` levels below."""
    entries = list_directory(directory)
    if path_exists(directory / RECORD_FILENAME):
        yield _build_row(directory)
    for entry in entries if depth else ():
        try:
            yield from _collect_rows(entry, depth - 1)
        except InputError as error:
            yield _build_unreadable_row(entry, _format_modification_time(entry), error)


def _format_modification_time(path: Path) -> str:
    return datetime.fromtimestamp(path.lstat().st_mtime).isoformat(" ", "seconds")


def _build_unreadable_row(directory: Path, date: str, error: InputError) -> dict[str, Any]:
    return {
        "folder": str(directory),
        "date": date,
        "command": None,
        "case": None,
        "changed": {},
        "headline": {},
        "state": f"unreadable: {error}",
    }


def _build_row(directory: Path) -> dict[str, Any]:
    files = (directory / name for name in (RESULT_FILENAME, CHECKPOINT_FILENAME, RECORD_FILENAME))
    date = _format_modification_time(next(filter(path_exists, files)))
    row = {"folder": str(directory), "date": date}
    try:
        result = open_result(directory, get_result_types())
    except InputError as error:
        return _build_unreadable_row(directory, date, error)
    record, headline = result.record, result.get_headline()
    case, changed = _find_closest_case(record)
    main_columns = {
        name: headline[name]
        for name in get_command(record.kind).plotted_columns
        if name in headline
    }
    return row | {
        "command": record.command,
        "case": case,
        "changed": changed
        | {key: record.identity[key] for key in ARGUMENT_KEYS if key in record.identity},
        "headline": main_columns or {k: v for k, v in headline.items() if k != "state"},
        "state": "finished" if result.finished else "unfinished",
    }


def _find_closest_case(record: Provenance) -> tuple[str, dict[str, Any]]:
    """Return the closest preset or default config, and the settings that differ from it."""
    identity = record.identity
    if case_name := identity.get("problem.name") or identity.get("part"):
        defaults = ReproduceConfig() if "part" in identity else ProblemConfig()
        candidates = {case_name: flatten_settings(defaults.model_dump(mode="json"))}
    else:
        candidates = {name: _load_preset_settings(name) for name in configs()}

    def find_changes(name: str) -> dict[str, Any]:
        return {
            k: identity[k]
            for k, value in candidates[name].items()
            if identity.get(k, value) != value
        }

    nearest = min(
        candidates,
        key=lambda name: len(find_changes(name)) + len(candidates[name].keys() - identity.keys()),
    )
    return nearest, find_changes(nearest)


@cache
def _load_preset_settings(name: str) -> dict[str, Any]:
    tree = read_preset(name)
    return flatten_settings(build_config(infer_config_type(tree), tree).model_dump(mode="json"))


def _format_values(values: dict[str, Any]) -> str:
    return ", ".join(
        f"{format_heading(name)} = {format_cell(value)}" for name, value in values.items()
    )
