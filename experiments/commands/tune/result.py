"""The result of `tune`, for any problem."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
lazy from pandas import DataFrame

from experiments.commands.result import Headline, Result, expand_interval_columns
from experiments.config.problem_schema import ProblemConfig
from experiments.views.display import create_data_frame
from experiments.views.page import Page
from tuner.likelihood.block_costs import BlockCosts
from tuner.likelihood.result import LikelihoodResult
from tuner.statistics.confidence_intervals import format_number
from tuner.statistics.paired_comparison import Comparison
lazy from experiments.commands.tune.report import build_page

CANDIDATES = "candidates"


class TuneResult(LikelihoodResult, Result):
    """What `tune` returns. Printing it shows the estimates, validation and diagnostics.

    | Name | Holds |
    |---|---|
    | `parameters` | The tuned values by name, as your function takes them |
    | `validation` | A `Comparison` of them with the baseline, on held-out data |
    | `measures` | Each other measure's mean there, as (baseline, tuned) |
    | `converged` | Whether the search converged. It is None for a method that cannot tell. |
    | `kept_baseline` | Whether the tuned values equal the baseline |
    | `ranges` | Each `Parameter`, `Choice` and `Covariance`, as it was passed |
    | `hold_outs` | With recordings or one series: each split's held-out data and tuned values |
    | `trials` | Each repeat's and control's values and validation. `winner` indexes the best. |
    | `history` | The best cost so far, after each generation |
    | `profile` | The cost against each parameter, with the others held as tuned |
    | `simulations` | The number used by the searches and their final selections |
    | `notes` | Other remarks on the study, as sentences |

    If the function returns `Innovations`, as a `KalmanProblem`'s does, it also has these:

    | Name | Holds |
    |---|---|
    | `parameter_ci` | Each value's 95% confidence interval (low, high), by entry. NaN if unknown. |
    | `undetermined` | A remark on each value that the data do not determine |
    | `diagnostics` | The tests of the tuned filter's innovations: `consistent`, and `conclusion` |
    | `baseline_diagnostics` | The same before tuning, or None if the filter failed there |
    | `log_likelihood` | Of the tuned values, on all the data |
    """

    JSON_EXCLUDED_FIELDS: ClassVar[set[str]] = {
        "searches",
        "config",
        "checks",
        "validation_costs",
        "validation_blocks",
        "panel",
    }

    config: ProblemConfig
    validation_blocks: list[BlockCosts] = []  # The winner's, by series, for innovations.

    def get_headline(self) -> Headline:
        """Return the validation statistics and the tuned parameters."""
        validation = self.validation
        return {
            **build_gain_columns(validation),
            "simulations": self.simulations,
            "not_finite": validation.tuned_not_finite + validation.baseline_not_finite,
            **{f"measures.{name}": tuned for name, (_, tuned) in self.measures.items()},
            **{
                f"parameters.{name}": value
                for name, value in flatten_parameters(self.parameters).items()
            },
        }

    def frame(self, name: str | None = None) -> DataFrame:
        """Every candidate tried, as a pandas frame; or the table, or figure's data, of that name.

        A row has the search and generation, the mean `cost` (or `score`) on that generation's
        `runs`, and the values. Costs compare within a generation, whose candidates share its runs.
        """
        if name not in (None, CANDIDATES):
            return super().frame(name)
        sign, column = (-1, "score") if self.maximize else (1, "cost")
        metadata: list[dict[str, Any]] = []
        for search in self.searches:
            for number, batch in enumerate(search.batches, start=1):
                first, end = batch.runs or (0, 0)
                runs = getattr(batch, "runs_each", None) or [end - first or None] * len(batch.costs)
                shared = {"method": search.method, "repeat": search.repeat, "generation": number}
                shared["final"] = batch is search.final
                metadata += [
                    {**shared, "runs": count, column: sign * cost}
                    for count, cost in zip(runs, batch.costs, strict=True)
                ]
        rows = np.concatenate([b.genes for search in self.searches for b in search.batches])
        values = [*map(flatten_parameters, self.space.decode_candidates(rows))]
        columns = {key: [row[key] for row in metadata] for key in metadata[0]}
        for key in values[0]:
            columns[f"parameters.{key}" if key in metadata[0] else key] = [
                row[key] for row in values
            ]
        return create_data_frame(columns)

    def _build_page(self) -> Page:
        return build_page(self)


def build_gain_columns(comparison: Comparison) -> Headline:
    """Return the means and the gain of `comparison` as table columns."""
    return {
        "baseline_mean": comparison.baseline_mean,
        "tuned_mean": comparison.tuned_mean,
        **expand_interval_columns("gain", comparison.interval),
    }


def flatten_parameters(values: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten `values` to scalars by name. A matrix contributes its upper triangle."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            indices = zip(*np.triu_indices(len(value)), strict=True)
            flat |= {
                f"{name}[{row},{column}]": float(value[row, column]) for row, column in indices
            }
        else:
            flat[name] = value
    return flat


def format_parameter_value(value: Any) -> str:
    """Format `value` like a Python literal. A diagonal matrix is written as `diag([...])`."""
    if isinstance(value, np.ndarray):
        if value.ndim == 2 and len(value) > 1 and np.array_equal(value, np.diag(value.diagonal())):
            return f"diag({format_parameter_value(value.diagonal())})"
        return f"[{', '.join(map(format_parameter_value, value))}]"
    return format_number(value, 4) if isinstance(value, float) else repr(value)
