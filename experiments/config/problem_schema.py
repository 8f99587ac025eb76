"""The settings common to all tuning, and the config of a user-defined problem.

These are apart from `schema`, whose classes inherit from the built-in models' parameters.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from tuner.likelihood.method import LIKELIHOOD_METHODS
from tuner.methods import get_method
from tuner.methods.settings import TuningSettings
from tuner.objective.problem import Problem
from tuner.runtime.errors import InputError
from tuner.runtime.random_streams import MAX_RUNS, SEED_SETTING
from tuner.runtime.settings import Section, define_setting

MAX_RUNS_IN_MEMORY = 20_000_000  # 40 bytes each.
MAX_STORED_CANDIDATES = 2_000_000  # About 1 kB each.


class TuningConfig(TuningSettings):
    """The sections common to every tunable config, which follow those of its model."""

    EXAMPLE_SOURCE: ClassVar[str] = "a Problem"  # A `load_config` source that gives this type.

    # Arguments of the study that config.toml cannot hold, such as a cost function.
    needs: dict[str, str] = {}

    def check_search_size(
        self, runs: int, repeats: int | None = None, extra_candidate_count: int = 0
    ) -> None:
        """Raise `InputError` if the settings together exceed a memory limit.

        `extra_candidate_count` is the number of candidates that `search.explain` runs at once.
        """
        search_count = (repeats or self.search.repeats) * (1 + len(self.search.controls))
        names = self.search.method, *self.search.controls
        methods = [get_method(name, LIKELIHOOD_METHODS) for name in names]
        population = self.ga.population if any(m.budget_fraction is None for m in methods) else 1
        budget = self.search.budget or (self.search.max_calls or 0) // search_count
        sizes = {
            "ga.population x simulation.runs": (
                max(population, extra_candidate_count) * runs,
                MAX_RUNS_IN_MEMORY,
            ),
            "ga.population x ga.generations x searches (search.repeats and search.controls)": (
                population * self.ga.generations * search_count,
                MAX_STORED_CANDIDATES,
            ),
            "search.budget / simulation.runs x searches (search.repeats and search.controls)": (
                budget // runs * search_count,
                MAX_STORED_CANDIDATES,
            ),
            "validation.runs x winners (search.repeats, controls and explain)": (
                self.validation.runs * (max(search_count, extra_candidate_count) + 1),
                MAX_RUNS_IN_MEMORY,
            ),
        }
        for name, (size, limit) in sizes.items():
            if size > limit:
                raise InputError(f"{name} is {size:,}, and the limit is {limit:,}")


class SimulationSettings(Section):
    """The noise of a problem of your own."""

    runs: int = define_setting(
        20, "assumed", "", "Runs behind each cost, for all methods but frugal.", ge=1, le=MAX_RUNS
    )
    seed: int = SEED_SETTING


class ProblemConfig(TuningConfig):
    """The config of a user-defined problem."""

    simulation: SimulationSettings = SimulationSettings()
    _problem: Problem | None = None

    @property
    def problem(self) -> Problem | None:
        """The problem to tune. None in a config read from a result, which stores no code."""
        return self._problem

    def with_problem(self, problem: Problem | None) -> Self:
        """Return a copy of the settings, for `problem`."""
        config = self.model_copy()
        config._problem = problem
        return config

    def changed(self, values: Mapping[str, Any]) -> Self:
        """Return a validated copy with `values` replaced, by dotted key."""
        return super().changed(values).with_problem(self.problem)
