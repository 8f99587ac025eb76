"""The report of an interrupted study."""

from collections import Counter

from experiments.commands.tune.result import format_parameter_value
from experiments.commands.tune.search_charts import build_convergence_chart
from experiments.commands.unfinished.result import UnfinishedResult
from experiments.views.page import Page
from experiments.views.table import Table
from tuner.space.search_space import SearchSpace


def build_page(result: UnfinishedResult) -> Page:
    """Build the report of the completed generations, cells and other checkpoint entries."""
    summary = [
        "This study is unfinished, and nothing here is validated. Run its command "
        "again to resume it."
    ]
    summary += [f"A finished, shorter search is in {directory}." for directory in result.earlier]
    sign, cost = (-1, "score") if result.maximize else (1, "cost")
    space = result.space
    searches = [
        {
            "method": search.method,
            "repeat": search.repeat,
            "generations": len(search.generations),
            "simulations": search.simulations,
            f"best_{cost}": sign * search.best[0],
            "its_values": _format_values(search.best[1], space),
        }
        for search in result.searches
    ]
    stages = Counter(key.rpartition("/")[0] for key in result.pieces)
    tables = [
        Table("searches", "Unfinished: the searches at the checkpoint.", searches),
        Table(
            "cells",
            "Unfinished: the completed cells.",
            [cell.settings | cell.results for cell in result.cells],
        ),
        Table(
            "pieces",
            "Unfinished: other completed work.",
            [{"stage": stage, "pieces": count} for stage, count in stages.items()],
        ),
    ]
    charts = [build_convergence_chart(search, cost, sign) for search in result.searches[:1]]
    charts = [chart._replace(caption=f"Unfinished. {chart.caption}") for chart in charts]
    return Page(
        f"Unfinished: {result.record.command}",
        summary,
        [table for table in tables if table.rows],
        charts,
    )


def _format_values(row: list[float], space: SearchSpace | None) -> str:
    """Format `row` as named parameter values, or as plain numbers if `space` is None."""
    if space is None:
        return ", ".join(f"{value:.4g}" for value in row)
    return ", ".join(
        f"{name} = {format_parameter_value(value)}"
        for name, value in space.decode_candidate(row).items()
    )
