"""Export of tables to LaTeX. It needs graphicx, and longtable for long text or many rows."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from experiments.views.table import Table

MAX_FLOATING_ROWS = 40
MAX_UNWRAPPED_WIDTH = 45  # In characters. A column with longer cells wraps.
LINE_WIDTH = 95  # Characters per line, at the font size of a longtable.
MAX_SCALED_WIDTH = 150  # A wider table would be illegible once scaled to the page.

_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "°": r"\textdegree{}",
    "√": r"\(\surd\)",
    "→": r"\(\to\)",
    # LaTeX's default font encoding lacks these four letters of Latin-1.
    **{
        letter: rf"\UseTextSymbol{{T1}}{{\{command}}}"
        for letter, command in {"Ð": "DH", "ð": "dh", "Þ": "TH", "þ": "th"}.items()
    },
    "\n": " ",
    "\r": " ",
}
_GREEK = {"lamda": "lambda", "omicron": "mathit{o}", "final sigma": "varsigma"}
_NUMBER = re.compile(r"(-?\d+)(\.\d+)?( \(.*\))?")


def escape_latex(text: str) -> str:
    """Escape `text` so that pdflatex typesets it literally."""
    return "".join(map(_escape_character, text))


class _Column(NamedTuple):
    """`head` and `cells` are LaTeX. `width` is the longest cell's length before escaping."""

    head: str
    cells: list[str]
    alignment: str
    width: int
    wraps: bool


def format_latex_table(table: Table, stamp: str) -> str:
    """Return a floating table, split by columns if it is wide, or a multi-page longtable."""
    columns = list(
        map(_build_column, zip(*table.as_text(), strict=True), table.numeric, strict=True)
    )
    # One document may include this table from several studies, so the label has a checksum.
    label = f"{table.name}-{zlib.crc32(stamp.encode()):08x}" if stamp else table.name
    caption = rf"\caption{{{escape_latex(table.caption)} ({stamp})}}\label{{tab:{label}}}"
    wrapped_count = sum(column.wraps for column in columns)
    fixed_width = _compute_width([column for column in columns if not column.wraps])
    if (
        wrapped_count or len(table.rows) > MAX_FLOATING_ROWS
    ) and fixed_width <= LINE_WIDTH - 20 * wrapped_count:
        lines = _format_longtable(
            columns, caption, (1 - fixed_width / LINE_WIDTH) / max(wrapped_count, 1) - 0.02
        )
    else:
        lines = _format_floats(columns, caption)
    return "\n".join([r"% Needs \usepackage{graphicx,longtable}", *lines, ""])


def _build_column(texts: Sequence[str], numeric: bool) -> _Column:
    head, *body = texts
    cells = _align_decimals(body) if numeric else list(map(escape_latex, body))
    wraps = not numeric and max(map(len, body), default=0) > MAX_UNWRAPPED_WIDTH
    return _Column(escape_latex(head), cells, "r" if numeric else "l", max(map(len, texts)), wraps)


def _compute_width(columns: list[_Column]) -> int:
    return sum(column.width + 2 for column in columns)


def _format_rows(columns: list[_Column]) -> list[str]:
    """Return the LaTeX lines of the headings and of each row."""
    rows = [[c.head for c in columns], *zip(*(c.cells for c in columns), strict=True)]
    return [" & ".join(row) + r" \\" for row in rows]


def _format_longtable(columns: list[_Column], caption: str, wrapped_fraction: float) -> list[str]:
    alignments = (
        rf"p{{{wrapped_fraction:.2f}\linewidth}}" if c.wraps else c.alignment for c in columns
    )
    heading, *rows = _format_rows(columns)
    header = rf"\hline {heading} \hline"
    return [
        r"\begingroup\footnotesize\setlength{\tabcolsep}{3pt}\sloppy",
        rf"\begin{{longtable}}{{{''.join(alignments)}}}",
        *(rf"{caption} \\", rf"{header} \endfirsthead", rf"{header} \endhead", r"\hline \endfoot"),
        *rows,
        r"\end{longtable}\endgroup",
    ]


def _format_floats(columns: list[_Column], caption: str) -> list[str]:
    """Return a float for each page of each column group."""
    lines: list[str] = []
    for part in _split_columns(columns):
        heading, *rows = _format_rows(part)
        for start in range(0, max(len(rows), 1), MAX_FLOATING_ROWS):
            page = rows[start : start + MAX_FLOATING_ROWS]
            lines += [
                r"\begin{table}\centering",
                *([] if lines else [caption]),
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{''.join(column.alignment for column in part)}}}",
                *(r"\hline", heading, r"\hline", *page, r"\hline"),
                r"\end{tabular}}",
                r"\end{table}",
            ]
    return lines


def _split_columns(columns: list[_Column]) -> list[list[_Column]]:
    """Split `columns` into groups that stay legible when scaled. Each repeats the key columns."""
    if _compute_width(columns) <= MAX_SCALED_WIDTH:
        return [columns]
    cells = [column.cells for column in columns]
    key_count = next(
        (n for n in (1, 2, 3) if len(set(zip(*cells[:n], strict=True))) == len(cells[0])), 1
    )
    parts = [columns[: key_count + 1]]
    for column in columns[key_count + 1 :]:
        if _compute_width([*parts[-1], column]) > MAX_SCALED_WIDTH:
            parts.append(columns[:key_count])
        parts[-1].append(column)
    return parts


def _align_decimals(cells: list[str]) -> list[str]:
    """Pad numbers on the right, so that their decimal points align."""
    matches = [_NUMBER.fullmatch(cell) for cell in cells]
    suffixes = [(m[2] or "") + (m[3] or "") for m in matches if m]
    widest = _format_minus_signs(max(suffixes, key=len, default=""))
    return [
        rf"{_format_minus_signs(m[1])}\rlap{{{_format_minus_signs(cell[m.end(1) :])}}}"
        rf"\hphantom{{{widest}}}"
        if m and widest
        else _format_minus_signs(cell)
        for cell, m in zip(cells, matches, strict=True)
    ]


def _format_minus_signs(number: str) -> str:
    return re.sub(r"(?<!e)-(?=\d)", r"\\(-\\)", escape_latex(number))


def _escape_character(character: str) -> str:
    if character in _ESCAPES or " " <= character <= "~" or "À" <= character <= "ÿ":
        return _ESCAPES.get(character, character)
    name, form = unicodedata.name(character, ""), unicodedata.decomposition(character)
    if form.startswith(("<sub>", "<super>")):
        plain = escape_latex(unicodedata.normalize("NFKC", character))
        return rf"\text{form[1 : form.index('>')]}script{{{plain}}}"
    if "α" <= character <= "ω":
        letter = name.removeprefix("GREEK SMALL LETTER ").lower()
        return rf"\(\{_GREEK.get(letter, letter)}\)"
    if character in "ΓΔΘΛΞΠΣΦΨΩ":
        letter = name.rpartition(" ")[2].lower()
        return rf"\(\{_GREEK.get(letter, letter).title()}\)"
    return character if character in "±·µ" else f"{{[}}U+{ord(character):04X}]"
