"""The partial result of an interrupted study."""

from typing import Any, ClassVar

from pydantic import TypeAdapter

from experiments.commands.result import Headline, Result
from experiments.commands.sweep.result import Cell
from experiments.views.page import Page
from tuner.methods.history import SearchState
from tuner.space.search_space import SearchSpace, Tunable
from tuner.statistics.scores import SpotCheck
lazy from experiments.commands.unfinished.report import build_page


class UnfinishedResult(Result):
    """A checkpoint's searches and cells, with its other entries unparsed in `pieces`.

    None of it is validated. `earlier` lists the archived results of searches with fewer generations
    in the same directory.
    """

    JSON_EXCLUDED_FIELDS: ClassVar[set[str]] = {"pieces", "checks"}

    finished: bool = False
    searches: list[SearchState] = []
    cells: list[Cell] = []
    checks: list[SpotCheck] = []
    pieces: dict[str, Any] = {}
    earlier: list[str] = []

    @property
    def space(self) -> SearchSpace | None:
        """The search space of a user-defined problem, rebuilt from the record's identity."""
        identity, parameters = self.record.identity, {}
        key_parts = {key: key.rpartition(".") for key in identity}
        for name in identity.get("problem.order", ()):
            parameters[name] = {
                field: identity[key]
                for key, (prefix, _, field) in key_parts.items()
                if prefix == f"problem.parameters.{name}"
            }
        tunables = TypeAdapter(dict[str, Tunable]).validate_python(parameters)
        return SearchSpace(tunables) if tunables else None

    @property
    def maximize(self) -> bool:
        """Whether the stored costs are negated scores."""
        return bool(self.record.identity.get("problem.maximize"))

    def get_headline(self) -> Headline:
        """Return the numbers of completed generations, cells and other checkpoint entries."""
        completed_counts = {
            "generations": sum(len(search.generations) for search in self.searches),
            "cells": len(self.cells),
            "other_pieces": len(self.pieces),
        }
        return {"state": "unfinished"} | {
            name: count for name, count in completed_counts.items() if count
        }

    def _build_page(self) -> Page:
        return build_page(self)
