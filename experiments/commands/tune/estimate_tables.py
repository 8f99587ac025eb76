"""Tables of the tuned values: a compact form for display, and every entry for export."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from experiments.commands.tune.result import TuneResult, flatten_parameters
from experiments.views.table import Table
from tuner.runtime.arrays import FloatArray
from tuner.space.covariance import Covariance
from tuner.space.parameters import Choice
from tuner.space.search_space import Tunable
from tuner.statistics.confidence_intervals import Interval, format_number

MAX_LISTED_COVARIANCES = 6  # A matrix with more off-diagonal entries is displayed as correlations.
MAX_CORRELATION_MATRIX_SIZE = 14
MAX_LISTED_CORRELATIONS = 10
MAX_LISTED_RECORDINGS = 6


class ParameterInterval(Interval):
    """An interval whose bounds are rounded separately if they differ by over a factor of 2."""

    def __str__(self) -> str:
        if not 0 <= 2 * self.low < self.high:
            return super().__str__()
        bounds = f"{format_number(self.low, 2)} to {format_number(self.high, 2)}"
        return f"{format_number(self.value)} ({bounds})"


def build_parameter_table(result: TuneResult) -> Table:
    """Tabulate every parameter and nonzero matrix entry, with its baseline, interval and bounds."""
    baseline, intervals = _get_baseline(result), _collect_intervals(result)
    rows = []
    for name, parameter in result.ranges.items():
        baseline_entries = flatten_parameters({name: baseline[name]})
        for entry, tuned in flatten_parameters({name: result.parameters[name]}).items():
            values = baseline_entries[entry], intervals.get(entry, tuned)
            if isinstance(parameter, Covariance) and not (baseline_entries[entry] or tuned):
                continue
            if isinstance(parameter, Choice):
                values = str(values[0]), str(values[1])
            row = {"parameter": entry, "baseline": values[0], "tuned": values[1]}
            rows.append(row | _get_range_columns(parameter))
    suffix = ", with 95% confidence intervals" if intervals else ""
    return Table("parameters", f"The tuned parameters{suffix}.", rows)


def build_estimate_tables(result: TuneResult, format_name: Callable[[str], str]) -> list[Table]:
    """Return the compact parameter table, then the correlations of each large full matrix."""
    full_table = build_parameter_table(result)
    dense_matrices = _select_dense_matrices(result.parameters)
    baseline, labels = _get_baseline(result), _get_entry_labels(result.parameters)
    rows = []
    for row in full_table.rows:
        if label := labels.get(row["parameter"]):
            estimate = {"tuned": row["tuned"], "baseline": row["baseline"], **_format_range(row)}
            if isinstance(choice := result.ranges.get(label), Choice):
                estimate = {
                    "tuned": repr(result.parameters[label]),
                    "baseline": repr(baseline[label]),
                    "range": ", ".join(map(repr, choice.options)),
                }
            rows.append({"parameter": format_name(label), **estimate})
    correlations = (_build_correlation_table(*item) for item in dense_matrices.items())
    return [full_table._replace(rows=rows), *correlations]


def build_hold_out_tables(result: TuneResult) -> list[Table]:
    """Tabulate the values that were validated, with a column for each split."""
    if not result.hold_outs:
        return []
    columns, caption = {}, "The validated values, each tuned without the data that it is scored on."
    for fold_number, hold_out in enumerate(result.hold_outs, start=1):
        if hold_out.steps:
            heading = f"without steps {hold_out.steps[0]} to {hold_out.steps[1] - 1}"
        else:
            heading = f"without fold {fold_number}"
            indices = ", ".join(map(str, hold_out.recordings[:MAX_LISTED_RECORDINGS]))
            ellipsis = ", ..." if len(hold_out.recordings) > MAX_LISTED_RECORDINGS else "."
            caption += f" Fold {fold_number}: recordings {indices}{ellipsis}"
        columns[heading] = flatten_parameters(hold_out.parameters)
    rows = [
        {"parameter": row["parameter"]}
        | {heading: values[row["parameter"]] for heading, values in columns.items()}
        for row in build_parameter_table(result).rows
    ]
    return [Table("hold-outs", caption, rows, brief=False)]


def _get_baseline(result: TuneResult) -> dict[str, Any]:
    return result.space.decode_candidate(result.space.baseline)


def _collect_intervals(result: TuneResult) -> dict[str, Interval]:
    """Return the confidence interval of each entry, omitting structural zeros."""
    values = flatten_parameters(result.parameters)
    lows, highs = (
        flatten_parameters({name: bounds[side] for name, bounds in result.parameter_ci.items()})
        for side in (0, 1)
    )
    return {
        name: ParameterInterval(value=values[name], low=lows[name], high=highs[name])
        for name in lows
        if np.any([values[name], lows[name], highs[name]])
    }


def _get_range_columns(parameter: Tunable) -> dict[str, Any]:
    if isinstance(parameter, Choice):
        return {"scale": "choice", "options": ", ".join(map(str, parameter.options))}
    if isinstance(parameter, Covariance):
        return {"scale": f"covariance, {parameter.form}"}
    scale = "log" if parameter.log else "linear"
    scale = f"integer, {scale}" if parameter.integer else scale
    scale = "fixed" if parameter.low == parameter.high else scale
    return {"low": parameter.low, "high": parameter.high, "scale": scale}


def _format_range(row: Mapping[str, Any]) -> dict[str, str]:
    """Merge a row's range columns into one. A value with a confidence interval needs none."""
    if row["scale"].endswith("fixed"):
        return {"range": "fixed"}
    if "low" not in row or isinstance(row["tuned"], Interval):
        return {}
    bounds = f"{row['low']:g} to {row['high']:g}"
    return {"range": f"{bounds}, {row['scale']}".removesuffix(", linear")}


def _select_dense_matrices(parameters: Mapping[str, Any]) -> dict[str, FloatArray]:
    return {
        name: value
        for name, value in parameters.items()
        if isinstance(value, np.ndarray)
        and np.count_nonzero(np.triu(value, 1)) > MAX_LISTED_COVARIANCES
    }


def _get_entry_labels(parameters: Mapping[str, Any]) -> dict[str, str]:
    """Map each displayed entry to its label. Dense matrices keep only their diagonals."""
    dense_matrices = _select_dense_matrices(parameters)
    labels: dict[str, str] = {}
    for name, value in parameters.items():
        entries = list(flatten_parameters({name: value}))
        if name in dense_matrices:
            entries = [f"{name}[{index},{index}]" for index in range(len(value))]
        labels |= {entry: entry if len(entries) > 1 else name for entry in entries}
    return labels


def _build_correlation_table(name: str, covariance: FloatArray) -> Table:
    """Tabulate the lower triangle of the correlation matrix, or its largest entries."""
    std, size = np.sqrt(covariance.diagonal()), len(covariance)
    scale = np.outer(std, std)
    correlations = np.divide(covariance, scale, out=np.full_like(scale, math.nan), where=scale > 0)
    rows: list[dict[str, Any]]
    if size <= MAX_CORRELATION_MATRIX_SIZE:
        subject = "Correlations"
        rows = [
            {"row": i} | {str(j): round(float(correlations[i, j]), 2) for j in range(i)}
            for i in range(1, size)
        ]
    else:
        pairs = sorted(
            zip(*np.nonzero(np.triu(covariance, 1)), strict=True),
            key=lambda pair: -abs(correlations[pair]),
        )[:MAX_LISTED_CORRELATIONS]
        subject = f"The {len(pairs)} largest correlations"
        rows = [
            {"entry": f"{name}[{i},{j}]", "correlation": round(float(correlations[i, j]), 2)}
            for i, j in pairs
        ]
    caption = f"{subject} of the tuned {name}. The exported table of parameters has every entry."
    return Table(f"{name}-correlations", caption, rows)
