"""The report of `tune`, for any problem. A `PageExtension` adds model-specific content."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from experiments.commands.tune import (
    estimate_tables,
    likelihood_report,
    repeat_tables,
    search_charts,
    search_text,
    validation_text,
)
from experiments.commands.tune.result import TuneResult
from experiments.views.page import Block, Chart, Page
from experiments.views.pluralization import format_count
from experiments.views.table import Table
from tuner.statistics.confidence_intervals import Interval


class PageExtension(NamedTuple):
    """Model-specific labels and content. A table replaces the generic one of the same name."""

    title: str = ""
    cost: str = ""
    unit: str = ""
    baseline: str = "the baseline"
    format_name: Callable[[str], str] = str  # Converts a parameter's name for display.
    findings: list[str] | None = None  # Replaces the generic description of the validation.
    estimates: Table | None = None  # Displayed in place of the table "parameters".
    main_charts: list[Chart] = []  # Displayed beside the convergence chart.
    remarks: list[str] = []
    tables: list[Table] = []
    charts: list[Chart] = []


def build_page(result: TuneResult, extension: PageExtension | None = None) -> Page:
    """Build the report: warnings, estimates, validation, the main figure, then diagnostics."""
    extension = extension or PageExtension()
    cost = extension.cost or result.cost or "cost"
    cost_label = f"{cost} ({extension.unit})" if extension.unit else cost
    convergence, *search_figures = _build_search_charts(result, cost_label, extension.format_name)

    generic_tables = [
        estimate_tables.build_parameter_table(result),
        *_build_validation_tables(result, cost),
        *likelihood_report.build_tables(result),
        *estimate_tables.build_hold_out_tables(result),
        *_build_search_tables(result, cost_label, extension),
    ]
    tables = {table.name: table for table in extension.tables}
    tables |= {table.name: table for table in generic_tables if table.name not in tables}

    findings = extension.findings
    findings = validation_text.describe_validation(result) if findings is None else findings
    findings = [*_describe_kept_baseline(result, extension.baseline), *findings]
    validation = Block("Validation", [*findings])
    if "validation" in tables:
        validation.items.append(tables["validation"])
    estimates = _build_estimate_block(result, extension)
    figure_blocks = likelihood_report.build_diagnostics_blocks(result) or [
        Block("Search", [convergence, *extension.main_charts])
    ]
    warnings = likelihood_report.describe_anomalies(result)
    overview_sentences = [
        item
        for block in (validation, *figure_blocks, estimates)
        for item in block.items
        if isinstance(item, str)
    ]
    kind = "Maximum-likelihood fit" if result.validation.likelihood else "Search"
    return Page(
        f"{kind}: {extension.title or result.name}",
        [*overview_sentences, *warnings, *_describe_searches(result), *extension.remarks],
        list(tables.values()),
        [
            *likelihood_report.build_charts(result),
            convergence,
            *search_figures,
            *extension.main_charts,
            *extension.charts,
        ],
        warnings=warnings,
        overview=[estimates, validation, *figure_blocks],
        file_only_tables=("parameters",),
    )


def _build_estimate_block(result: TuneResult, extension: PageExtension) -> Block:
    if extension.estimates:
        tables = [extension.estimates]
    else:
        tables = estimate_tables.build_estimate_tables(result, extension.format_name)
    return Block(
        "Estimates",
        [
            *tables,
            *likelihood_report.describe_undetermined(result),
            *search_text.describe_optimum(result, result.config.search, extension.format_name),
        ],
    )


def _build_search_charts(
    result: TuneResult, cost_label: str, format_name: Callable[[str], str]
) -> list[Chart]:
    """Return the convergence chart, then any profile and budget charts."""
    sign = -1 if result.maximize else 1
    charts = [search_charts.build_convergence_chart(result.search, cost_label, sign)]
    if slices := search_text.select_complete_slices(result):
        winner = dict(zip(result.space.names, result.search.best[1], strict=True))
        charts.append(
            search_charts.build_profile_chart(
                slices, result.space.coordinates, winner, cost_label, format_name, sign
            )
        )
    if len(result.trials) > 1:
        labels = {trial.method: repeat_tables.get_method_label(trial) for trial in result.trials}
        charts.append(search_charts.build_budget_chart(result.searches, labels, cost_label, sign))
    return charts


def _build_search_tables(
    result: TuneResult, cost_label: str, extension: PageExtension
) -> list[Table]:
    """Return any importance, method and search tables."""
    tables = []
    if slices := search_text.select_complete_slices(result):
        tables.append(
            search_text.build_importance_table(
                slices, cost_label, extension.format_name, maximize=result.maximize
            )
        )
    if len(result.trials) > 1:
        tables += repeat_tables.build_tables(result.trials, extension.unit)
    return tables


def _describe_kept_baseline(result: TuneResult, baseline: str) -> list[str]:
    if not result.kept_baseline or result.validation.cut_off:
        return []
    stage = " in the final selection" if result.search.final else ""
    return [f"No candidate improved on {baseline}{stage}, so its values are returned."]


def _describe_searches(result: TuneResult) -> list[str]:
    lines = []
    if failed_count := sum(trial.not_finite for trial in result.trials):
        candidates = "its candidate" if failed_count == 1 else "their candidates"
        lines.append(
            f"{format_count(failed_count, 'run')} of the search had a non-finite cost, and counted "
            f"against {candidates}."
        )
    if result.resumed_from_generation:
        lines.append(f"The search resumed from generation {result.resumed_from_generation}.")
    if any(trial.repeat for trial in result.trials):
        data = "all the data" if result.hold_outs else "separate selection runs"
        lines.append(
            f"The best candidate is from repeat {result.search.repeat}, selected on {data}."
        )
    return lines


def _build_validation_tables(result: TuneResult, cost: str) -> list[Table]:
    """Tabulate the cost and any other measures. The cost alone is already in a sentence."""
    validation = result.validation
    if not validation.runs:
        return []
    gain = validation.interval
    change = gain if result.maximize else Interval.from_bounds(-gain.value, (-gain.high, -gain.low))
    means = {"baseline": validation.baseline_mean, "tuned": validation.tuned_mean}
    rows: list[dict[str, Any]] = [{"quantity": cost, **means, "change": change}]
    for name, measure in validation.measures.items():
        rows.append({"quantity": name, **dict(measure)})
        if rows[-1].pop("runs") not in (0, validation.runs):
            rows[-1]["quantity"] = f"{name} (finite on {measure.runs:,})"
    if result.noiseless and not result.hold_outs:
        caption = "Baseline and tuned values, on the data inside the function."
    else:
        caption = (
            f"Means on {validation_text.describe_validation_data(result)}. A change is tuned minus "
            "baseline, with its paired 95% confidence interval."
        )
        measures = validation.measures.values()
        if validation.in_time and any(math.isnan(measure.change.low) for measure in measures):
            caption += " A measure with no interval is not per step, and covers the whole series."
    return [Table("validation", caption, rows, brief=bool(validation.measures))]
