"""A page as plain text, for `print`."""

import re

from experiments.views.page import Page
from experiments.views.table import Table

MAX_TEXT_ROWS = 60


def format_page(page: Page) -> str:
    """Return the title and the overview of `page`, or its summary if it has no overview."""
    items = page.select_console_items() if page.overview else page.summary
    text = "\n".join(item if isinstance(item, str) else _format_table(item) for item in items)
    return re.sub(r"\n{3,}", "\n\n", f"{page.title}\n{text}").rstrip()


def _format_table(table: Table) -> str:
    """Return the caption, then the brief columns, aligned and indented."""
    brief = table.select_brief_rows(MAX_TEXT_ROWS)
    rows = [[" ".join(cell.split()) for cell in row] for row in brief.as_text()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligners = [str.rjust if is_numeric else str.ljust for is_numeric in brief.numeric]
    lines = [table.caption]
    for row in rows:
        cells = (
            align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)
        )
        lines.append(f"  {'  '.join(cells)}".rstrip())
    if (omitted_count := len(table.rows) - MAX_TEXT_ROWS) > 0:
        lines.append(f"  ... and {omitted_count:,} more, in frame({table.name!r})")
    return "\n".join(lines)
