"""The reproduction's tables of effective ranges and of searches."""

from collections.abc import Iterator
from typing import Any

from experiments.commands.reproduce import published_values
from experiments.commands.reproduce.claim_text import CASE_LABELS
from experiments.commands.reproduce.paper_claims import (
    describe_empty_scans,
    estimate_effective_range,
)
from experiments.commands.reproduce.result import CaseEvidence, PaperEvidence
from experiments.commands.tune.repeat_tables import build_trial_row
from experiments.views.table import Table

KEY_COLUMNS = ("case",)


def build_paper_tables(evidence: PaperEvidence) -> Iterator[Table]:
    """Yield the tables that `evidence` has the data for."""
    cases = evidence.cases
    if rows := [row for name, case in cases.items() for row in _build_range_rows(name, case)]:
        caption = (
            "Effective ranges: medians and the mean paired gain, with 95% confidence "
            "intervals over the scans."
        )
        yield Table("range-table", caption, rows, brief=False, keys=KEY_COLUMNS)
    rows = [
        {"case": name, "setting": CASE_LABELS[name], **build_trial_row(trial, "m")}
        for name, case in cases.items()
        for trial in case.trials
    ]
    yield Table("searches", "Each search's best factors.", rows, brief=False, keys=KEY_COLUMNS)


def _build_range_rows(name: str, case: CaseEvidence) -> Iterator[dict[str, Any]]:
    published = published_values.CASES[name]
    for factors, scans in (("our winners", case.scans), ("Table I", case.printed_scans)):
        if not scans:
            continue
        for limit, published_km in (("min", published.min_km), ("max", published.max_km)):
            untuned, tuned, gain = estimate_effective_range(scans, limit)  # type: ignore[arg-type]
            printed_untuned, printed_tuned = published_km or (None, None)
            yield {
                "case": name,
                "setting": CASE_LABELS[name],
                "factors": factors,
                "range": f"{limit}imum",
                "printed_untuned_km": printed_untuned,
                "untuned_km": untuned,
                "printed_tuned_km": printed_tuned,
                "tuned_km": tuned,
                "gain_km": gain,
                "scans_with_no_range": describe_empty_scans(scans),
            }
