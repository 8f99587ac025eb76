"""The report of `fit`: the estimates and the smoothed series, then `tune`'s checks of the model."""

import math
import re

from experiments.commands.fit.charts import build_charts
from experiments.commands.fit.hints import describe_anomaly, format_entries, translate_hints
from experiments.commands.fit.result import STATES_FILENAME, FitResult, SeriesSummary
from experiments.commands.tune import likelihood_report
from experiments.commands.tune import report as tune_report
from experiments.commands.tune.estimate_tables import ParameterInterval, build_parameter_table
from experiments.views.page import Block, Chart, Page
from experiments.views.table import Table
from tuner.statespace.model import BUILT_IN_MODELS

BASELINE_DEFINITION = "The baseline is the method-of-moments estimate that the search starts from."


def build_page(result: FitResult) -> Page:
    """Build the report. Validation is displayed only with true values to validate against."""
    series, tune_page = result.series, tune_report.build_page(result)
    noise_table, *other_tables = _build_estimate_tables(result)
    estimates: list[str | Table | Chart] = [_describe_series(series), noise_table, *other_tables]
    if result.converged is False:
        estimates.append(
            "The search did not converge, so better values may exist. Another --model, or fewer "
            "options, may suit these data better."
        )
    estimates += likelihood_report.describe_undetermined(result)
    charts = build_charts(series)
    pointer = f"{STATES_FILENAME} has the filtered and smoothed estimates of every row."
    checks = likelihood_report.build_diagnostics_blocks(result)
    if result.measures:
        checks += [block for block in tune_page.overview if block.heading == "Validation"]
    if checks:
        checks[0].items.insert(0, BASELINE_DEFINITION)
    overview = [
        Block(block.heading, [_convert_item(item, series) for item in block.items])
        for block in (Block("Estimates", estimates), Block("Smoothed", [pointer, *charts]), *checks)
    ]
    anomalies = result.diagnostics.anomalies if result.diagnostics else []
    warnings = [describe_anomaly(anomaly, series) for anomaly in anomalies]
    sentences = [item for block in overview for item in block.items if isinstance(item, str)]
    tables = [_add_lines(table._replace(brief=False), series) for table in tune_page.tables]
    return Page(
        f"Fit: {result.name}",
        [*warnings, *sentences],
        [noise_table, *tables],
        [*charts, *likelihood_report.build_charts(result)],
        warnings=warnings,
        overview=overview,
        file_only_tables=("parameters", "hold-outs", "validation", "undetermined"),
    )


def _describe_series(series: SeriesSummary) -> str:
    text = f"The {series.model} model, on {series.row_count:,} rows"
    if not series.time_name:
        return f"{text} at even steps."
    text += f" with times from the column {series.time_name!r}."
    if series.is_seconds:
        return text
    return f"{text} Its unit is unknown, so rates are per unit; --time-unit makes them per second."


def _build_estimate_tables(result: FitResult) -> list[Table]:
    """Return each channel's variances, then any covariances and outlier parameters."""
    series, rows = result.series, []
    for index, channel in enumerate(series.channels):
        Q, R = (_get_variance(result, name, index) for name in "QR")
        sigma = ParameterInterval(**{field: math.sqrt(value) for field, value in R})
        rows.append({"channel": channel, "Q": Q, "R": R, "sigma": sigma})
        if any(series.std_names):
            rows[-1]["in multiples of"] = series.std_names[index] or "1"
    exponent = ("", "³", "⁵")[len(BUILT_IN_MODELS[series.model]) - 1]
    caption = (
        f"The fitted noise, with 95% confidence intervals. Q is the process noise, in unit²/"
        f"{series.time_unit}{exponent}, and sigma is the root of the measurement variance R."
    )
    tables = [Table("estimates", caption, rows)]
    others = [
        {"parameter": format_entries(row["parameter"], series), "estimate": row["tuned"]}
        for row in build_parameter_table(result).rows
        if not re.fullmatch(r"[QR]\[(\d+),\1\]", row["parameter"])
    ]
    return [*tables, Table("parameters", "The other parameters.", others)] if others else tables


def _get_variance(result: FitResult, name: str, index: int) -> ParameterInterval:
    bounds = [bound[index, index] for bound in result.parameter_ci.get(name, ())]
    low, high = bounds or (math.nan, math.nan)
    return ParameterInterval(value=result.parameters[name][index, index], low=low, high=high)


def _convert_item(item: str | Table | Chart, series: SeriesSummary) -> str | Table | Chart:
    if isinstance(item, str):
        return translate_hints(item, series)
    return _add_lines(item, series) if isinstance(item, Table) else item


def _add_lines(table: Table, series: SeriesSummary) -> Table:
    """Give each row that names a step its line in the file."""
    if "step" not in table.columns:
        return table
    return table._replace(rows=[{"line": series.lines[row["step"]], **row} for row in table.rows])
