"""The parts of the `tune` report that describe a filter's innovations."""

import math
from typing import Any, NamedTuple

from experiments.commands.tune.innovation_charts import build_innovation_chart
from experiments.commands.tune.result import TuneResult
from experiments.views.page import Block, Chart
from experiments.views.pluralization import format_count
from experiments.views.table import Table
from tuner.runtime.formatting import join_with_and
from tuner.statespace.diagnostics import ChannelDiagnostics, Diagnostics, Outlier
from tuner.statespace.hypothesis_tests import LAGS
from tuner.statistics.confidence_intervals import format_number

MAX_SUMMARY_ITEMS = 8  # Of each list of anomalies, findings or undetermined parameters.
MAX_LISTED_CHANNELS = 6
MAX_LISTED_OUTLIERS = 10


class _TestRow(NamedTuple):
    """The `ChannelDiagnostics` field that a test's row displays, and its expected value.

    `marker` is a field that is NaN unless the test was run.
    """

    statistic: str
    field: str
    expected: str
    marker: str


TEST_ROWS = {
    "NIS": _TestRow("mean square", "nis", "1", "nis"),
    "Ljung-Box": _TestRow("peak autocorrelation", "peak_autocorrelation", "0", "ljung_box"),
    "periodogram": _TestRow("period (steps)", "period", "none", "ljung_box"),
    # Results of format 3 record one outcome for both whiteness tests.
    "whiteness": _TestRow("lag-1 autocorrelation", "autocorrelation", "0", "autocorrelation"),
    "mean": _TestRow("mean", "bias", "0", "kurtosis"),
    "kurtosis": _TestRow("kurtosis", "kurtosis", "3", "kurtosis"),
    "cross-correlation": _TestRow("peak correlation", "correlation", "0", "correlation"),
}


def describe_anomalies(result: TuneResult) -> list[str]:
    """Describe the held values and likely angles in the measurements."""
    anomalies = result.diagnostics.anomalies if result.diagnostics else []
    return _truncate(list(map(str, anomalies)), "diagnostics.anomalies")


def describe_undetermined(result: TuneResult) -> list[str]:
    """Describe the parameters that the data do not determine, grouped by cause."""
    names_by_remark: dict[str, list[str]] = {}
    for name, remark in result.undetermined.items():
        names_by_remark.setdefault(remark, []).append(name)
    lines = [
        f"{'Each of ' if len(names) > 1 else ''}{join_with_and(names)}: {remark}."
        for remark, names in names_by_remark.items()
    ]
    return _truncate(lines, "undetermined")


def build_diagnostics_blocks(result: TuneResult) -> list[Block]:
    """Return the blocks of the innovation chart, the consistency tests and any outliers."""
    tuned, baseline = result.diagnostics, result.baseline_diagnostics
    if tuned is None:
        return []
    findings = _truncate(tuned.findings, "diagnostics.findings")
    if tuned.fitted and {"whiteness", "bias"} & set(tuned.failed):
        findings.append(
            "The estimates partly compensate for this model error, so they may differ from the "
            "true noise covariances, and the filter's state covariance may be inaccurate."
        )
    return [
        Block("Innovations", [_describe_consistency(tuned, baseline), *build_charts(result)]),
        Block("Consistency tests", [_build_test_table(tuned, baseline), *findings]),
        *_build_outlier_blocks(tuned),
    ]


def build_tables(result: TuneResult) -> list[Table]:
    """Return the tables of per-channel statistics, of outliers and of undetermined parameters."""
    if not result.diagnostics:
        return []
    tables = [_build_channel_table(result)]
    if result.diagnostics.outliers:
        caption = "The outliers. Innovations are in standard deviations, and steps count from 0."
        rows = _build_outlier_rows(result.diagnostics.outliers)
        tables.append(Table("outliers", caption, rows, brief=False))
    if result.undetermined:
        rows = [{"parameter": name, "remark": text} for name, text in result.undetermined.items()]
        caption = "Parameters that the data do not determine."
        tables.append(Table("undetermined", caption, rows, brief=False))
    return tables


def build_charts(result: TuneResult) -> list[Chart]:
    """Return the innovation chart, if the result has its data."""
    if not (result.panel and result.diagnostics):
        return []
    series_count = len(result.recordings.get("search", ()))
    chart = build_innovation_chart(result.panel, len(result.diagnostics.channels), series_count)
    if result.diagnostics.outlier_count:
        chart = chart._replace(caption=f"{chart.caption} The innovations exclude outliers.")
    return [chart]


def _describe_consistency(tuned: Diagnostics, baseline: Diagnostics | None) -> str:
    if baseline is None:
        baseline_text = "The baseline filter fails to run."
    else:
        baseline_text = f"The baseline filter fails {_format_tests(baseline)}."
    if tuned.consistent:
        return f"{baseline_text} After tuning, t{tuned.test_summary[1:]}"
    return f"{baseline_text} The tuned filter is inconsistent: it fails {_format_tests(tuned)}."


def _build_outlier_blocks(diagnostics: Diagnostics) -> list[Block]:
    """Return a block with a robust filter's outlier count and its largest outliers."""
    if diagnostics.outlier_count is None:
        return []
    sentence = f"The robust filter finds {format_count(diagnostics.outlier_count, 'outlier')}."
    if not diagnostics.outliers:
        return [Block("Outliers", [sentence])]
    largest = sorted(diagnostics.outliers, key=lambda outlier: -abs(outlier.innovation))
    caption = "The largest outliers. Innovations are in standard deviations."
    if len(largest) > MAX_LISTED_OUTLIERS:
        caption += f" The exported table of outliers has {len(largest):,}."
    table = Table("outliers", caption, _build_outlier_rows(largest[:MAX_LISTED_OUTLIERS]))
    return [Block("Outliers", [f"{sentence} The consistency tests exclude outliers.", table])]


def _build_outlier_rows(outliers: list[Outlier]) -> list[dict[str, Any]]:
    return [{name: value for name, value in outlier if value is not None} for outlier in outliers]


def _format_tests(diagnostics: Diagnostics) -> str:
    names = diagnostics.failed_tests
    return f"the {join_with_and(names)} test{'s' * (len(names) > 1)}" if names else "no test"


def _truncate(lines: list[str], attribute: str) -> list[str]:
    """Return a copy of at most `MAX_SUMMARY_ITEMS` lines, and a reference to the others."""
    omitted_count = len(lines) - MAX_SUMMARY_ITEMS
    reference = [f"The result's {attribute} has {omitted_count} more."]
    return lines[:MAX_SUMMARY_ITEMS] + (reference if omitted_count > 0 else [])


def _build_test_table(tuned: Diagnostics, baseline: Diagnostics | None) -> Table:
    """Build a row for each test that was run, with its statistic's range over the channels."""
    rows = []
    for name, (statistic, field, expected, marker) in TEST_ROWS.items():
        failed = [channel.name for channel in tuned.channels if name in channel.failed_tests]
        if name == "whiteness" and _format_range(tuned.channels, "ljung_box"):
            continue
        if failed or _format_range(tuned.channels, marker):
            rows.append(
                {
                    "test": name,
                    "result": _format_outcome(failed, len(tuned.channels)),
                    "statistic": statistic,
                    "tuned": _format_range(tuned.channels, field),
                    "baseline": _format_range(baseline.channels if baseline else [], field),
                    "expected": expected,
                }
            )
    caption = "Tests of the tuned filter's standardized innovations, on all the data."
    if len(tuned.channels) > 1:
        caption += " Ranges are over the channels."
    return Table("tests", caption, rows)


def _format_outcome(failed_channels: list[str], channel_count: int) -> str:
    if not failed_channels:
        return "pass"
    if len(failed_channels) == channel_count:
        return "fail" if channel_count == 1 else "fail: all channels"
    if len(failed_channels) > MAX_LISTED_CHANNELS:
        return f"fail: {len(failed_channels)} of {channel_count} channels"
    return f"fail: {', '.join(failed_channels)}"


def _format_range(channels: list[ChannelDiagnostics], field: str) -> str | None:
    """Format the minimum and maximum of `field`, or return None if no channel has a value."""
    values = [value for channel in channels if not math.isnan(value := getattr(channel, field))]
    if not values:
        return None
    bounds = (format_number(bound) for bound in (min(values), max(values)))
    return " to ".join(dict.fromkeys(bounds))


def _build_channel_table(result: TuneResult) -> Table:
    filters = {"baseline": result.baseline_diagnostics, "tuned": result.diagnostics}
    rows = [
        {
            "channel": channel.name,
            "filter": filter_name,
            "nis": channel.nis,
            "autocorrelation": channel.autocorrelation,
            "ljung_box": channel.ljung_box,
            "peak_lag": channel.peak_lag,
            "peak_autocorrelation": channel.peak_autocorrelation,
            "bias": channel.bias,
            "kurtosis": channel.kurtosis,
            "fails": ", ".join(channel.failed_tests) or "none",
        }
        for filter_name, diagnostics in filters.items()
        for channel in (diagnostics.channels if diagnostics else [])
    ]
    caption = (
        "Test statistics by channel. Autocorrelation is at lag 1, and bias is the mean. The "
        f"Ljung-Box statistic's expected value is its number of lags (at most {LAGS})."
    )
    return Table("diagnostics", caption, rows, brief=False)
