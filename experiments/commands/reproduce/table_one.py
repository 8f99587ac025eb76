"""The paper's Table I: the published factors, the searches' factors, and their performance."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from engagement.model.parameters import HALVES
from engagement.ranges.effective_range import find_true_spans
from experiments.commands.common.factor_names import NamedFactors
from experiments.commands.ranges.report import format_intervals
from experiments.commands.reproduce import published_values
from experiments.commands.reproduce.claim_text import CASE_LABELS
from experiments.commands.reproduce.miss_reduction import MissReduction
from experiments.commands.reproduce.paper_claims import estimate_effective_range
from experiments.commands.reproduce.result import CaseEvidence, PaperEvidence, Scans
from experiments.commands.tune_factors.report import build_validation_row
from experiments.views.page import Section
from experiments.views.table import ExactNumber, Table, format_heading
from tuner.statistics.confidence_intervals import Interval, format_number

PRODUCT_LABEL = "closing velocity × LOS rate"
NOISE_FACTORS = dict(zip(published_values.TABLE1_CASES, (1, 2), strict=True))
SCANNED_KM = published_values.DG_BANDS_KM["low"][0], published_values.DG_BANDS_KM["long"][1]

CellGetter = Callable[[CaseEvidence, str, int], Any]


def build_tables(evidence: PaperEvidence) -> list[Table]:
    """Tabulate the published and the searched factors, and their validation at the search range."""
    cases = {name: evidence.cases[name] for name in published_values.TABLE1_CASES}
    search_count = len(next(iter(cases.values())).trials)
    return [
        Table(
            "table1",
            "Table I as printed: DG's factors, head-on, in each half of the range. NF is the noise "
            "factor. The last row is derived.",
            _build_factor_rows(cases, _get_published_factor),
        ),
        Table(
            "table1-found",
            f"The factors that our {search_count} searches find: their median, with the minimum "
            "and the maximum in parentheses.",
            _build_factor_rows(cases, _summarize_tuned_factor),
        ),
        Table(
            "table1-flown",
            "Table I's factors and the searches' factors against untuned, on independent noise, "
            "at the range of the searches only. Gains have paired 95% confidence intervals.",
            [row for name, case in cases.items() for row in _build_validation_rows(name, case)],
            brief=False,
            keys=("case",),
        ),
    ]


def build_section() -> Section:
    """Build the report section that contains the two tables of factors."""
    introduction = (
        "These are the only factors that the paper tabulates. Those on the closing velocity and on "
        "the rate of the line of sight (LOS) act only as their product. Many sets of factors are "
        "therefore one controller, and no search can be expected to return the same digits: "
        "compare the products."
    )
    return Section("Table I", [introduction], tables=["table1", "table1-found"], id="table-one")


def describe_published_factors(evidence: PaperEvidence) -> dict[str, str]:
    """Describe the scans of each published factor set, by the id of its claim."""
    return {
        published_values.CASES[name].table1_id: _describe_scans(noise_factor, scans)
        for name, noise_factor in NOISE_FACTORS.items()
        if (scans := evidence.cases[name].printed_scans)
    }


def _describe_scans(noise_factor: float, scans: Scans) -> str:
    subject = f"At noise factor {noise_factor:g}, Table I's factors"
    reduction = MissReduction.from_scans(scans, SCANNED_KM)
    if not reduction.is_complete or scans.open_ended:
        return f"{subject} cannot be judged at every range, since runs were cut off or failed."
    _, low, high = reduction.compute_simultaneous_intervals()

    def describe_ranges(is_significant: np.ndarray) -> str:
        if not is_significant.any():
            return "none"
        first, last = find_true_spans(is_significant)[-1]
        untuned_m, tuned_m = (
            miss_m[:, first : last + 1].mean()
            for miss_m in (reduction.untuned_m, reduction.tuned_m)
        )
        longest_span = format_intervals([(reduction.range_km[first], reduction.range_km[last])])
        return (
            f"{is_significant.sum()} (longest stretch {longest_span} km, from "
            f"{format_number(untuned_m)} "
            f"to {format_number(tuned_m)} m on average)"
        )

    (untuned_min, tuned_min, _), (untuned_max, tuned_max, _) = (
        estimate_effective_range(scans, limit) for limit in ("min", "max")
    )
    return (
        f"{subject} are effective from {tuned_min.value:g} to {tuned_max.value:g} km, against "
        f"{untuned_min.value:g} to {untuned_max.value:g} km untuned. Of {len(low)} ranges, they "
        f"clearly lower the mean miss at {describe_ranges(low > 0)}, and clearly raise it at "
        f"{describe_ranges(high < 0)}."
    )


def _add_product(factors: NamedFactors) -> dict[str, Any]:
    """Return `factors` by display name, with the closing-velocity × LOS-rate product added."""
    product = np.multiply(factors["closing_velocity"], factors["los_rate"])
    return {format_heading(name): halves for name, halves in factors.items()} | {
        PRODUCT_LABEL: product
    }


def _build_factor_rows(
    cases: dict[str, CaseEvidence], get_cell: CellGetter
) -> list[dict[str, Any]]:
    """Return a row for each factor, with a column for each half at each noise factor."""
    factors = _add_product(next(iter(cases.values())).trials[0].factors)
    return [
        {"factor": factor}
        | {
            f"NF {NOISE_FACTORS[name]}, {half} half": get_cell(case, factor, half_index)
            for name, case in cases.items()
            for half_index, half in enumerate(HALVES)
        }
        for factor in factors
    ]


def _get_published_factor(case: CaseEvidence, factor: str, half_index: int) -> float:
    value = float(_add_product(case.printed_factors or {})[factor][half_index])
    return value if factor == PRODUCT_LABEL else ExactNumber(value)


def _summarize_tuned_factor(case: CaseEvidence, factor: str, half_index: int) -> Interval:
    """Return the median of the searches' values, with their minimum and maximum as bounds."""
    values = [float(_add_product(trial.factors)[factor][half_index]) for trial in case.trials]
    return Interval.from_bounds(float(np.median(values)), (min(values), max(values)))


def _build_validation_rows(name: str, case: CaseEvidence) -> Iterator[dict[str, Any]]:
    validations = {"printed": case.printed_validation}
    validations |= {f"search {trial.repeat}": trial.validation for trial in case.trials}
    for source, validation in validations.items():
        if validation:
            yield {
                "case": name,
                "setting": CASE_LABELS[name],
                "range_km": case.search_range_km,
                "factors": source,
                **build_validation_row(validation),
            }
