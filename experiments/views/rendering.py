"""Rendering of charts to matplotlib figures and image files, with no display and no pyplot."""

import io
import math
import textwrap
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from experiments.views.backend import ignore_backend_variable

with ignore_backend_variable():
    import matplotlib as mpl
import matplotlib.style
from matplotlib import rcsetup
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from experiments.views.chart import Chart
from experiments.views.figure_options import FigureOptions
from experiments.views.style import SERIES_COLORS
from experiments.views.style_overrides import apply_grayscale_style, set_faint_grid_color
from tuner.runtime.errors import InputError

STYLE: Any = {
    "axes.prop_cycle": rcsetup.cycler(color=SERIES_COLORS),
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "axes.formatter.useoffset": False,
    "legend.fontsize": "small",
    "legend.frameon": False,
    "lines.markersize": 4,
    "svg.hashsalt": "kftune",  # Makes SVG output reproducible.
}
# These override any style. Labels may contain a user's text, and journals reject Type 3 fonts.
REQUIRED_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
}
DOTS_PER_INCH, PRINT_DOTS_PER_INCH = 130, 300
NARROW_INCHES, NARROW_FONT_SIZE = 5, 8
MIN_PANEL_INCHES = 2.4  # Narrower panels are stacked.
CHARACTER_WIDTH_INCHES = 0.58 / 72  # Per point of font size.

_RC_LOCK = threading.RLock()  # matplotlib's rcParams are global to the process.
_active_options: list[FigureOptions] = []


class Plot(Figure):
    """A figure that reapplies its style whenever it is drawn, and that Jupyter can display."""

    options = FigureOptions()

    def create_panels(self, count: int, column_count: int, **kwargs: Any) -> list[Any]:
        """Create `count` axes in `column_count` columns, or in fewer if the figure is narrow."""
        max_columns = max(1, min(column_count, int(self.get_figwidth() / MIN_PANEL_INCHES)))
        if max_columns < column_count and not self.options.height:
            column_count, aspect_ratio = max_columns, 1.0 if kwargs else 0.62
            self.set_figheight(
                math.ceil(count / column_count) * aspect_ratio * self.get_figwidth() / column_count
            )
        row_count = math.ceil(count / column_count)
        return [self.add_subplot(row_count, column_count, k + 1, **kwargs) for k in range(count)]

    def add_legend(self, title: str | None = None, max_entries: int | None = None) -> None:
        """Add a legend of the labelled artists above the axes, in as many columns as fit."""
        handles, names = _collect_legend_entries(self.axes, max_entries)
        if not names:
            return
        font_size = 0.84 * mpl.rcParams["font.size"]
        max_characters = int(self.get_figwidth() / (CHARACTER_WIDTH_INCHES * font_size))
        names = [textwrap.fill(name, max_characters - 8) for name in names]
        max_line_length = max(len(line) for name in names for line in name.splitlines() or [""])
        row_count = math.ceil(len(names) / max(1, max_characters // (max_line_length + 9)))
        self.legend(
            handles,
            names,
            loc="outside upper center",
            ncols=math.ceil(len(names) / row_count),
            title=title,
        )
        if not self.options.height:
            line_count = row_count + sum(name.count("\n") for name in names)
            self.set_figheight(self.get_figheight() + (line_count - 1) * 1.5 * font_size / 72)

    def draw(self, renderer: Any) -> None:
        """Draw with the figure's style applied, because ticks are created at draw time."""
        with _apply_style(self.options):
            super().draw(renderer)

    def savefig(self, *arguments: Any, **kwargs: Any) -> None:
        """Save with the figure's style applied, because fonts are selected at save time."""
        with _apply_style(self.options):
            super().savefig(*arguments, **kwargs)

    def _repr_png_(self) -> bytes:
        return _save_to_bytes(self, "png", {})


class _AxesAdapter:
    """Adapts one of the user's axes to the interface of `Plot`."""

    def __init__(self, ax: Any) -> None:
        self._ax, self._panels = ax, [ax]
        self.colorbar = ax.figure.colorbar

    def subplots(self) -> Any:
        return self._ax

    def create_panels(self, count: int, column_count: int, **kwargs: Any) -> list[Any]:
        if count > 1 or kwargs.get("projection", self._ax.name) != self._ax.name:
            figure, subplot_spec = self._ax.figure, self._ax.get_subplotspec()
            if subplot_spec is None:
                raise InputError("this figure needs other axes, so ax must come from subplots()")
            grid = subplot_spec.subgridspec(math.ceil(count / column_count), column_count)
            self._ax.remove()
            self._panels = [figure.add_subplot(grid[k], **kwargs) for k in range(count)]
        return self._panels

    def add_legend(self, title: str | None = None, max_entries: int | None = None) -> None:
        self._panels[0].legend(
            *_collect_legend_entries(self._panels, max_entries), title=title, fontsize="small"
        )


def draw_chart(chart: Chart, options: FigureOptions) -> Plot:
    """Return `chart` drawn on a new figure."""
    width = options.width or chart.size[0]
    height = options.height or chart.size[1] * (width / chart.size[0]) ** 0.7
    with _apply_style(options):
        figure = Plot((width, height), layout="constrained")
        figure.options = options
        chart.draw(figure)
        _wrap_labels(figure)
        apply_grayscale_style(figure)
    return figure


def draw_chart_on_axes(chart: Chart, ax: Any) -> Figure:
    """Draw `chart` on the user's axes `ax`, and return their figure."""
    if not hasattr(ax, "get_subplotspec"):
        raise InputError(f"ax is {ax!r:.60}, and must be one matplotlib Axes")
    figure = ax.figure
    with _RC_LOCK, mpl.rc_context({"text.parse_math": False}):
        chart.draw(_AxesAdapter(ax))
    return figure


def render_chart(chart: Chart, stamp: str, options: FigureOptions) -> dict[str, bytes]:
    """Return file contents by suffix, always including PNG, with `stamp` as metadata."""
    metadata: dict[str, Any] = {
        "png": {"Title": chart.caption, "Description": stamp},
        "pdf": {"Title": chart.caption, "Subject": stamp, "CreationDate": None},
        "svg": {"Title": chart.caption, "Description": stamp, "Date": None},
    }
    with _apply_style(options):
        figure = draw_chart(chart, options)
        # Compute the layout once. With an engine attached, each save would draw the figure twice.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        return {
            name: _save_to_bytes(figure, name, metadata[name]) for name in {"png", *options.formats}
        }


def check_style(options: FigureOptions) -> None:
    """Raise `InputError` if matplotlib cannot load `options.style`."""
    with _apply_style(options):
        pass


@contextmanager
def _apply_style(options: FigureOptions) -> Iterator[None]:
    """Apply the style of `options` within the block. Nested calls keep the outer style."""
    with _RC_LOCK:
        if _active_options:
            yield
            return
        narrow_style = (
            {"font.size": NARROW_FONT_SIZE, "lines.markersize": 3}
            if options.width and options.width < NARROW_INCHES
            else {}
        )
        with mpl.rc_context(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # Tables keep the exact text.
            try:
                mpl.style.use(["default", options.style or {}])
                has_grid = mpl.rcParams["axes.grid"]
                mpl.style.use(["default", STYLE, narrow_style, options.style or {}, REQUIRED_STYLE])
            except OSError, TypeError, ValueError, KeyError:
                names = ", ".join(name for name in mpl.style.available if "seaborn" not in name)
                raise InputError(
                    f"{options.style!r} is not a matplotlib style file, nor one of {names}"
                ) from None
            if not has_grid:
                set_faint_grid_color()
            _active_options.append(options)
            try:
                yield
            finally:
                _active_options.clear()


def _collect_legend_entries(
    axes: list[Any], max_entries: int | None
) -> tuple[list[Any], list[str]]:
    """Return the handles and labels of `axes`, without duplicate labels."""
    handles: dict[str, Any] = {}
    for panel in axes:
        for handle, name in zip(*panel.get_legend_handles_labels(), strict=True):
            handles.setdefault(name, handle)
    return list(handles.values())[:max_entries], list(handles)[:max_entries]


def _wrap_labels(figure: Plot) -> None:
    """Wrap each axis label that is longer than its panel."""
    for axes in figure.axes:
        subplot_spec = axes.get_subplotspec()
        row_count, column_count = (
            subplot_spec.get_gridspec().get_geometry() if subplot_spec else (1, 1)
        )
        inches = (figure.get_size_inches() - [0, 0.4]) / [column_count, row_count] - [0.6, 0.5]
        for label, length in zip((axes.xaxis.label, axes.yaxis.label), inches, strict=True):
            max_characters = max(
                12, int(length / (CHARACTER_WIDTH_INCHES * float(label.get_fontsize())))
            )
            label.set_text(
                textwrap.fill(label.get_text(), max_characters, max_lines=3, placeholder="…")
            )


def _save_to_bytes(figure: Plot, format: str, metadata: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    dpi = PRINT_DOTS_PER_INCH if figure.options.width else DOTS_PER_INCH
    figure.savefig(file, format=format, dpi=dpi, metadata=metadata)
    return file.getvalue()
