"""Reports of stored results, alone or side by side. Nothing here simulates."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from experiments.commands.registry import get_result_types
from experiments.commands.result import Result
from experiments.commands.tune import design_comparison
from experiments.files import ManagedDirectory, validate_directory_path
from experiments.storage.identity import find_differing_settings
from experiments.storage.migrations import has_report_marker
from experiments.storage.reader import open_result, read_record
from experiments.storage.result_directory import (
    DefaultDirectory,
    Destination,
    check_no_foreign_files,
    lock_directory,
)
from experiments.views.display import Displayable
from experiments.views.figure_options import validate_figure_options
from experiments.views.page import REPORT_OUTPUT_NAMES, Page
from experiments.views.table import Table
from tuner.runtime.errors import InputError
lazy from experiments.views.rendering import check_style

MAX_COMPARED_RESULTS = 20


@dataclass(frozen=True, repr=False)
class Report(Displayable):
    """Stored results by directory name. `folder` is the report's output directory, if any."""

    results: dict[str, Result]
    folder: Path | None = None
    kept: list[str] = field(default_factory=list)

    def page(self) -> Page:
        """Return a single result's page, or several results' tables and figures side by side."""
        pages = [result.page() for result in self.results.values()]
        if len(pages) == 1:
            return pages[0]
        names = [f"{k}: {name}" for k, name in enumerate(self.results, start=1)]
        headlines = [result.get_headline() for result in self.results.values()]
        quantities = dict.fromkeys(itertools.chain(*headlines))
        headline_values = {key: [headline.get(key) for headline in headlines] for key in quantities}

        def build_rows(heading: str, values: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
            return [{heading: k, **dict(zip(names, row, strict=True))} for k, row in values.items()]

        settings = build_rows("setting", self.differences)
        comparisons = design_comparison.compare_designs(self.results)
        tables = design_comparison.build_comparison_tables(comparisons)
        tables += [Table("settings", "The settings that differ.", settings)] if settings else []
        tables.append(
            Table("headlines", "The main numbers.", build_rows("quantity", headline_values))
        )
        numbered_pages = list(enumerate(zip(names, pages, strict=True), start=1))
        tables += [
            table._replace(
                name=f"{k}-{table.name}", caption=f"{name}. {table.caption}", brief=False
            )
            for k, (name, page) in numbered_pages
            for table in page.tables
        ]
        columns = [
            [c._replace(name=f"{k}-{c.name}", caption=f"{name}. {c.caption}") for c in page.charts]
            for k, (name, page) in numbered_pages
        ]
        return Page(
            f"Comparison of {len(pages)} results",
            design_comparison.describe_comparisons(comparisons)
            + [
                f"{name}. {page.title}. {' '.join(page.summary)}"
                for _, (name, page) in numbered_pages
            ],
            tables,
            [chart for row in itertools.zip_longest(*columns) for chart in row if chart],
            stamp="; ".join(page.stamp for page in pages),
            figure_column_count=min(len(pages), 3),
        )

    @property
    def differences(self) -> dict[str, list[Any]]:
        """Each setting that differs among the results, with its value in each."""
        return find_differing_settings([result.record for result in self.results.values()])

    def as_json(self) -> str:
        """Serialize the report for `--json`."""
        results = [
            {
                "folder": name,
                "id": result.record.id,
                "finished": result.finished,
                "headline": result.get_headline(),
            }
            for name, result in self.results.items()
        ]
        output = {"folder": self.folder, "results": results, "differences": self.differences}
        output["winners"] = [
            comparison._asdict() for comparison in design_comparison.compare_designs(self.results)
        ]
        return to_json(output, inf_nan_mode="null").decode()


def report(
    *directories: str | PathLike[str],
    out: Destination | None = None,
    width: float | None = None,
    formats: str | Iterable[str] = ("png", "pdf"),
    style: str | PathLike[str] | None = None,
) -> Report:
    """Load one or more results, finished or not, and optionally write their report.

    Parameters
    ----------
    *directories : str or path
        1 to 20 result directories. Several are compared side by side.
    out : str or path, optional
        The output directory, which for a single result may be its own. Without it, nothing is
        written.
    width : float, optional
        The width of every figure, in inches.
    formats : str or iterable of str
        Figure formats, from "png", "pdf" and "svg".
    style : str or path, optional
        The name or file of a matplotlib style.

    Returns
    -------
    Report
        The results, and the settings in which they differ.

    Raises
    ------
    InputError
        If a directory holds no readable result, an option is invalid, or `out` holds another study.

    >>> from kftune import load_config, track
    >>> _ = [track(load_config(f"lesson-{name}"), out=name) for name in ("straight", "dogleg")]
    >>> report("straight", "dogleg").differences["route.legs.0.duration_s"]
    [None, 90.0]
    """
    if not 1 <= len(directories) <= MAX_COMPARED_RESULTS:
        raise InputError(
            f"report takes 1 to {MAX_COMPARED_RESULTS} result directories, not {len(directories)}"
        )
    figure_options = validate_figure_options(width, None, formats, style)
    results = {
        str(path): open_result(path, get_result_types())
        for path in map(validate_directory_path, directories)
    }
    if out is None:
        return Report(results)
    check_style(figure_options)
    ids = [result.record.id for result in results.values()]
    if isinstance(out, DefaultDirectory):
        out = directories[0] if len(ids) == 1 else out.parent / "-".join([out.name, *ids[:4]])
    path = validate_directory_path(out)
    with lock_directory(path):
        stored_record, managed = read_record(path), ManagedDirectory(path)
        if stored_record and (len(ids) > 1 or not path.samefile(directories[0])):
            raise InputError(f"{path} holds another study. Choose another directory")
        if not (stored_record or has_report_marker(path)):
            check_no_foreign_files(path, REPORT_OUTPUT_NAMES)
        Report(results).page().write(managed, figure_options=figure_options)
        if not stored_record:  # Files of an earlier report would appear to belong to this one.
            managed.remove_stale_files()
    return Report(results, path, managed.conflict_messages)
