"""Comparison of tuned designs by their validation costs. Their gains have different baselines."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from experiments.commands.result import Result
from experiments.commands.tune.result import TuneResult
from experiments.views.table import Table
from tuner.likelihood.block_costs import compute_common_costs
from tuner.statistics.confidence_intervals import Interval, compute_mean_interval, format_number
from tuner.statistics.paired_comparison import compute_paired_interval

MAX_RESULTS_FOR_ALL_PAIRS = 4  # With more, each is compared with the first only.


class DesignComparison(NamedTuple):
    """Two tuned designs. `lead` is the improvement of the first mean over the second.

    If they predict different measurements, the means cover only the `common_measurements`.
    """

    first: str
    second: str
    first_mean: float
    second_mean: float
    lead: Interval
    paired: bool
    common_measurements: int | None = None


def compare_designs(results: Mapping[str, Result]) -> list[DesignComparison]:
    """Compare each pair of results that were validated on the same cost, the better one first."""
    tuned = [(name, result) for name, result in results.items() if isinstance(result, TuneResult)]
    pairs = list(itertools.combinations(tuned, 2))
    if len(tuned) > MAX_RESULTS_FOR_ALL_PAIRS:
        pairs = pairs[: len(tuned) - 1]
    comparisons = []
    for pair in pairs:
        (first, a), (second, b) = sorted(pair, key=lambda item: _get_mean_cost(item[1]))
        if not _is_comparable(a, b):
            continue
        if _has_different_measurements(a, b):
            comparisons += _compare_on_common_measurements({first: a, second: b})
        elif not a.validation.in_time or a.validation.runs == b.validation.runs:
            means = (result.validation.search_cost_comparison.tuned_mean for result in (a, b))
            comparisons.append(DesignComparison(first, second, *means, *_compute_lead(a, b)))  # type: ignore[call-arg, arg-type]
    return comparisons


def describe_comparisons(comparisons: list[DesignComparison]) -> list[str]:
    """Return a sentence for each pair, then a caveat."""
    lines = []
    for pair in comparisons:
        means = f"{format_number(pair.first_mean, 4)} against {format_number(pair.second_mean, 4)}"
        pairing = "paired" if pair.paired else "unpaired"
        lead = f"{means}, a lead of {pair.lead} with its {pairing} 95% confidence interval"
        if pair.common_measurements:
            lead += f", on {pair.common_measurements:,} measurements that both predict"
        if pair.lead.low > 0:
            lines.append(f"Tuned, {pair.first} is better than {pair.second}: {lead}.")
        elif math.isnan(pair.lead.low):
            lines.append(f"Tuned, {pair.first} and {pair.second} have {means}, with no interval.")
        else:
            lines.append(
                f"Tuned, {pair.first} and {pair.second} do not differ significantly: {lead}."
            )
    caveat = (
        "This assumes that their costs are comparable. Each gain below is over its own baseline."
    )
    return [*lines, caveat] if lines else []


def build_comparison_tables(comparisons: list[DesignComparison]) -> list[Table]:
    """Return a table with a row for each pair, or no table if there is no pair."""
    caption = "The tuned designs compared on validation data, with 95% confidence intervals."
    rows = [pair._asdict() for pair in comparisons]
    for row in () if any(pair.common_measurements for pair in comparisons) else rows:
        del row["common_measurements"]
    return [Table("winners", caption, rows)] if comparisons else []


def _get_mean_cost(result: TuneResult) -> float:
    mean = result.validation.search_cost_comparison.tuned_mean
    return -mean if result.maximize else mean


def _is_comparable(a: TuneResult, b: TuneResult) -> bool:
    def get_cost_signature(result: TuneResult) -> tuple[object, ...]:
        validation, identity = result.validation, result.record.identity
        data = identity.get("problem.data"), validation.in_time
        return type(result), result.maximize, identity.get("cost.name"), data

    are_validated = all(
        result.validation.runs and not result.validation.cut_off for result in (a, b)
    )
    return are_validated and get_cost_signature(a) == get_cost_signature(b)


def _has_shared_validation_data(a: TuneResult, b: TuneResult) -> bool:
    return bool(a.hold_outs) or a.record.seed == b.record.seed


def _has_different_measurements(a: TuneResult, b: TuneResult) -> bool:
    """Return whether two likelihoods are known to cover different measurements."""
    first, second = ([item.coverage for item in result.validation_blocks] for result in (a, b))
    if not (first and second):
        return False
    if _has_shared_validation_data(a, b):
        return any(item != other for item, other in zip(first, second, strict=False))
    # Independent simulations may have different gaps, but initialize at the same earliest step.
    return min(filter(None, first))[0][0] != min(filter(None, second))[0][0]


def _compare_on_common_measurements(results: Mapping[str, TuneResult]) -> list[DesignComparison]:
    """Return the pair, or nothing if a run failed or no measurement is common to both."""
    a, b = results.values()
    if a.validation.tuned_not_finite or b.validation.tuned_not_finite:
        return []
    count, in_time = min(len(a.validation_blocks), len(b.validation_blocks)), a.validation.in_time
    costs, measurement_count = compute_common_costs(
        a.validation_blocks[:count], b.validation_blocks[:count], per_step=in_time
    )
    if not measurement_count:
        return []
    (first, better), (second, worse) = sorted(
        zip(results, costs, strict=True), key=lambda item: item[1].mean()
    )
    # Pairing independent simulations by their index is valid too, and gains nothing.
    lead = compute_paired_interval(
        worse, better, is_time_series=in_time, per_recording=bool(a.hold_outs)
    )
    means = float(better.mean()), float(worse.mean())
    return [
        DesignComparison(
            first, second, *means, lead, _has_shared_validation_data(a, b), measurement_count
        )
    ]


def _compute_lead(a: TuneResult, b: TuneResult) -> tuple[Interval, bool]:
    """Return the lead of `a` over `b`, and whether its interval is paired.

    Results share validation data if they have the same seed, or hold out the same data.
    """
    first, second = np.array(a.validation_costs), np.array(b.validation_costs)
    if not (len(first) and len(second)):
        return Interval.from_estimate(_get_mean_cost(b) - _get_mean_cost(a)), False
    if a.validation.tuned_not_finite or b.validation.tuned_not_finite:
        return Interval.from_estimate(), False
    if len(first) == len(second) and _has_shared_validation_data(a, b):
        is_finite = np.isfinite(first) & np.isfinite(
            second
        )  # The other runs failed for every candidate.
        in_time, per_recording = a.validation.in_time, bool(a.hold_outs)
        return compute_paired_interval(
            second[is_finite], first[is_finite], is_time_series=in_time, per_recording=per_recording
        ), True
    first_mean, second_mean = (
        compute_mean_interval(costs[np.isfinite(costs)]) for costs in (first, second)
    )
    margins = first_mean.high - first_mean.value, second_mean.high - second_mean.value
    # Runs that are partly shared are not independent, so then the margins add in full.
    margin = sum(margins) if a.record.seed == b.record.seed else math.hypot(*margins)
    lead = second_mean.value - first_mean.value
    return Interval.from_bounds(lead, (lead - margin, lead + margin)), False
