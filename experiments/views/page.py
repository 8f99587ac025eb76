"""A report's content, and its export to CSV, Markdown, LaTeX, image and HTML files."""

import base64
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

lazy from jinja2 import Template

from experiments.files import ManagedDirectory
from experiments.views.chart import Chart as Chart
from experiments.views.figure_options import FigureOptions
from experiments.views.latex import format_latex_table
from experiments.views.table import Table, to_csv
lazy from experiments.views import rendering

REPORT_FILENAME, TABLES, FIGURES = REPORT_OUTPUT_NAMES = "report.html", "tables", "figures"
MAX_HTML_ROWS = 300


class Block(NamedTuple):
    """A part of a page's overview: a heading, then paragraphs, tables and charts in order.

    Its charts must be among the page's. A table is displayed in place of the page's table of the
    same name, if there is one, and so may be an abridged form of it.
    """

    heading: str
    items: list[str | Table | Chart]

    @property
    def charts(self) -> list[Chart]:
        """The items that are charts."""
        return [item for item in self.items if isinstance(item, Chart)]


class Section(NamedTuple):
    """A section of an article. `charts` and `tables` are names of the page's charts and tables.

    `notes` follow `table`. A section with a `verdict` and an `id` is listed in the index.
    """

    heading: str
    paragraphs: list[str]
    charts: list[str] = []
    verdict: str = ""
    table: Table | None = None
    tables: list[str] = []
    notes: list[str] = []
    id: str = ""


class Page(NamedTuple):
    """The content of a result's report.

    `summary`, `tables` and `charts` hold every sentence, exported table and figure. `warnings`,
    `overview` and `sections` are displayed first, in that order, and select from those lists.
    The remaining items follow them, except for the tables named in `file_only_tables`.
    """

    title: str
    summary: list[str]
    tables: list[Table]
    charts: list[Chart]
    stamp: str = ""
    figure_column_count: int = 1
    sections: list[Section] = []
    source: str = ""
    verdicts: dict[str, str] = {}  # The definition of each verdict.
    warnings: list[str] = []
    overview: list[Block] = []
    file_only_tables: tuple[str, ...] = ()

    @property
    def remaining_summary(self) -> list[str]:
        """The sentences of `summary` that are in neither `warnings` nor `overview`."""
        displayed = [*self.warnings, *(item for block in self.overview for item in block.items)]
        return [line for line in self.summary if line not in displayed]

    @property
    def remaining_tables(self) -> list[Table]:
        """The tables to display that are in neither `overview` nor `sections`."""
        items = (item for block in self.overview for item in block.items)
        excluded = {item.name for item in items if isinstance(item, Table)}
        excluded.update(self.file_only_tables, *(section.tables for section in self.sections))
        return [table for table in self.tables if table.name not in excluded]

    def select_console_items(self) -> list[str | Table]:
        """Return the sentences and brief tables to print below the title, in order."""
        items: list[str | Table] = [f"Warning: {line}" for line in self.warnings]
        for block in self.overview:
            items += ["", *(item for item in block.items if not isinstance(item, Chart))]
        items += [*(self.remaining_tables if self.overview else self.tables), ""]
        items += self.remaining_summary
        return [item for item in items if isinstance(item, str) or item.brief]

    def write(
        self,
        directory: Path | ManagedDirectory,
        *,
        pdf: bool = False,
        figure_options: FigureOptions | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> list[str]:
        """Write the tables, the figures and then the report. Return any file conflict messages."""
        managed = (
            directory
            if isinstance(directory, ManagedDirectory)
            else ManagedDirectory(Path(directory))
        )
        figure_options = figure_options or FigureOptions(
            formats=("png", "pdf") if pdf else ("png",)
        )
        for table in self.tables:
            managed.write(f"{TABLES}/{table.name}.csv", _encode_csv(table.as_csv()))
            managed.write(f"{TABLES}/{table.name}.md", table.as_markdown(self.stamp))
            managed.write(f"{TABLES}/{table.name}.tex", format_latex_table(table, self.stamp))
        images = []
        for chart in self.charts:
            files = rendering.render_chart(chart, self.stamp, figure_options)
            for suffix in figure_options.formats:
                managed.write(f"{FIGURES}/{chart.name}.{suffix}", files[suffix])
            managed.write(f"{FIGURES}/{chart.name}.csv", _encode_csv(to_csv(chart.data)))
            images.append(files["png"])
            if progress:
                progress(len(images) / len(self.charts))
        managed.write(REPORT_FILENAME, self.as_html(images, is_document=True))
        return managed.conflict_messages

    def as_html(self, images: list[bytes], *, is_document: bool) -> str:
        """Return a self-contained document or a fragment. `images` holds each chart's PNG."""
        figures = {
            chart.name: (chart, base64.b64encode(image).decode())
            for chart, image in zip(self.charts, images, strict=True)
        }
        first_sections: dict[str, Section] = {}  # Later sections link to the figure.
        for section in self.sections:
            for name in section.charts:
                first_sections.setdefault(name, section)
        displayed = {chart.name for block in self.overview for chart in block.charts}
        displayed.update(first_sections)
        return _load_template().render(
            page=self,
            figures=figures,
            first_sections=first_sections,
            remaining_figures=[name for name in figures if name not in displayed],
            tables={table.name: table for table in self.tables},
            is_document=is_document,
            max_rows=MAX_HTML_ROWS,
        )


def _encode_csv(csv: str) -> bytes:
    """Encode `csv`. Non-ASCII text gets a byte order mark, which Excel needs to detect UTF-8."""
    return csv.encode("ascii" if csv.isascii() else "utf-8-sig")


@cache
def _load_template() -> Any:
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return Template(source, autoescape=True, trim_blocks=True)
