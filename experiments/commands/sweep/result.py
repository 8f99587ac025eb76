"""The result of `sweep`."""

from typing import Any

from experiments.commands.result import Headline, Result
from experiments.views.page import Page
from tuner.runtime.records import Record
from tuner.statistics.scores import SpotCheck
lazy from experiments.commands.registry import get_command
lazy from experiments.commands.sweep.report import build_page


class Cell(Record):
    """One grid point of a sweep, with its headline values. A non-finite value is None."""

    settings: dict[str, Any]
    results: dict[str, bool | int | float | str | None]
    detail: dict[str, Any] = {}
    checks: list[SpotCheck] = []  # Costs of a user-defined function, to verify on resuming.


class SweepResult(Result):
    """The results of a command over a grid, with the last key varying fastest."""

    swept: str
    swept_kind: str = ""  # The swept command's key in the command registry.
    cells: list[Cell]

    def as_json(self) -> str:
        """Serialize the result for `--json`, without the cells' spot checks."""
        return self.model_dump_json(exclude={"cells": {"__all__": {"checks"}}})

    def get_headline(self) -> Headline:
        """Return the number of cells."""
        return {"cells": len(self.cells)}

    def _build_page(self) -> Page:
        swept = get_command(self.swept_kind)
        return build_page(self, swept.plotted_columns, swept.build_cell_charts(self.cells))
