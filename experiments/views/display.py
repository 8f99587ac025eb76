"""The base class of objects that can be plotted, tabulated, printed and displayed in Jupyter."""

from collections.abc import Iterable, Mapping
from typing import Any

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from pandas import DataFrame

from experiments.views.figure_options import FigureOptions, validate_figure_options
from experiments.views.page import Page
from experiments.views.text import format_page
from tuner.runtime.errors import InputError
lazy from experiments.views import rendering


class Displayable:
    """An object whose `page()` supplies its text, tables and figures."""

    def page(self) -> Page:
        """Return the summary, tables and figures."""
        raise NotImplementedError

    def plot(
        self,
        name: str | None = None,
        *,
        ax: Axes | None = None,
        size: float | tuple[float, float] | None = None,
    ) -> Figure:
        """Draw one of the report's figures.

        Parameters
        ----------
        name : str, optional
            The figure's name in a result directory. The default is the main figure.
        ax : matplotlib.axes.Axes, optional
            Axes to draw on, in your own style. A multi-panel, polar or 3-D figure replaces them.
        size : float or (float, float), optional
            The width, or the width and height, in inches.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        InputError
            If there is no figure called `name`, or if both `ax` and `size` are passed.
        """
        chart = _get_by_name({chart.name: chart for chart in self.page().charts}, name, "figure")
        if ax is not None and size is not None:
            raise InputError("pass ax or size, not both: ax already has a size")
        if ax is not None:
            return rendering.draw_chart_on_axes(chart, ax)
        return rendering.draw_chart(
            chart,
            validate_figure_options(*(size[:2] if isinstance(size, tuple | list) else [size])),
        )

    def frame(self, name: str | None = None) -> DataFrame:
        """Return the table or figure data called `name`, by default the main table."""
        page = self.page()
        datasets: dict[str, Any] = {table.name: table.as_columns() for table in page.tables}
        datasets |= {chart.name: chart.data for chart in page.charts if chart.name not in datasets}
        return create_data_frame(_get_by_name(datasets, name, "table"))

    @property
    def storage_notes(self) -> list[str]:
        """Lines that state that the result was read from disk. They are displayed, not exported."""
        return []

    def __repr__(self) -> str:
        return "\n".join([format_page(self.page()), *self.storage_notes])

    __str__ = __repr__

    def _repr_html_(self) -> str:
        page = self.page()
        images = [
            rendering.render_chart(chart, page.stamp, FigureOptions())["png"]
            for chart in page.charts
        ]
        page = page._replace(summary=[*page.summary, *self.storage_notes])
        return page.as_html(images, is_document=False)


def create_data_frame(columns: Mapping[str, Iterable[Any]]) -> DataFrame:
    """Return `columns` of equal length as a pandas DataFrame."""
    try:
        return DataFrame({heading: list(cells) for heading, cells in columns.items()})
    except ImportError:
        raise InputError("frame() needs pandas: pip install pandas") from None


def _get_by_name[Item](items: Mapping[str, Item], name: str | None, kind: str) -> Item:
    """Return `items[name]`, or the first item if `name` is None."""
    name = next(iter(items), "") if name is None else name
    if name not in items:
        raise InputError(f"there is no {kind} {name}. There are: {', '.join(items) or 'none'}")
    return items[name]
