"""The report of `reproduce`: a summary, a section for each claim, and the tables."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from experiments.commands.common import engagement_text
from experiments.commands.reproduce import published_values, table_one
from experiments.commands.reproduce.article import build_claim_cells, build_sections
from experiments.commands.reproduce.claim_text import (
    LESSON_CITATION,
    PAPER_CITATION,
    VERDICT_DEFINITIONS,
    describe_claim,
    format_row_name,
)
from experiments.commands.reproduce.lesson_figures import (
    build_consistency_table,
    build_lesson_figures,
)
from experiments.commands.reproduce.paper_figures import build_paper_figures
from experiments.commands.reproduce.paper_tables import build_paper_tables
from experiments.commands.reproduce.result import Claim, PaperEvidence, ReproduceResult
from experiments.commands.sweep.report import format_assignment
from experiments.views.page import Page
from experiments.views.pluralization import format_count
from experiments.views.table import Table
from tuner.statistics.confidence_intervals import format_number


def build_page(result: ReproduceResult) -> Page:
    """Build the report: the verdicts, each claim with its evidence, then the tables."""
    caption_prefix = "Modified. " if result.modified else ""
    claim_rows = [
        {
            "id": finding.id,
            "source": finding.source,
            "claim": describe_claim(finding.id),
            "verdict": finding.verdict,
        }
        for finding in result.summary
    ]
    tables = [
        _build_ledger_table(result, caption_prefix),
        Table("claims", f"{caption_prefix}A verdict for each claim.", claim_rows, keys=("id",)),
    ]
    charts, sources = [], []
    if result.variants:
        tables.append(_build_variant_table(result.variants))
    if paper := result.paper:
        tables += [*table_one.build_tables(paper), *build_paper_tables(paper)]
        charts += build_paper_figures(paper, result.config)
        sources.append(f"The paper: {PAPER_CITATION}.")
    if lesson := result.lesson:
        tables.append(build_consistency_table(lesson))
        charts += build_lesson_figures(lesson)
        sources.append(f"The lesson: {LESSON_CITATION}.")
    return Page(
        "Reproduction (modified)" if result.modified else "Reproduction",
        list(_summarize_verdicts(result)),
        tables,
        charts,
        figure_column_count=2,
        sections=list(build_sections(result)),
        source=" ".join(sources),
        verdicts=VERDICT_DEFINITIONS,
    )


def _build_ledger_table(result: ReproduceResult, caption_prefix: str) -> Table:
    rows = [
        {"claim": claim.id, "row": format_row_name(claim), "quantity": claim.quantity}
        | {"printed": claim.printed, "derived": claim.derived}
        | build_claim_cells(claim)
        | {"tests": _classify_test(claim), "note": claim.note}
        for claim in result.claims
    ]
    caption = (
        f"{caption_prefix}The ledger, with 95% confidence intervals for the estimated values. A "
        "derived number is the difference of two that are printed."
    )
    only_table_one = all(claim.claim in published_values.TABLE1_CLAIMS for claim in result.claims)
    keys = "claim", "quantity", "printed", "derived", "tests", "note"
    return Table("ledger", caption, rows, brief=only_table_one, keys=keys)


def _classify_test(row: Claim) -> str:
    """Return what `row` tests: "direction", "statement" or "size"."""
    if row.direction_only:
        return "direction"
    return "statement" if row.in_words else "size"


def _summarize_verdicts(result: ReproduceResult) -> Iterator[str]:
    if result.modified:
        yield f"Modified from the defaults: {', '.join(result.modified)}."
    for source in dict.fromkeys(finding.source for finding in result.summary):
        counts = Counter[str](
            finding.verdict for finding in result.summary if finding.source == source
        )
        verdict_counts = ", ".join(
            f"{counts[verdict]} {verdict.replace('partly', 'partly reproduced')}"
            for verdict in VERDICT_DEFINITIONS
            if counts[verdict]
        )
        all_tested = source == "lesson" or bool(result.get_claim_rows("pn-area"))
        scope_clause = "" if all_tested else " that this part tests"
        yield (
            f"Of the {source}'s {format_count(counts.total(), 'claim')}{scope_clause}: "
            f"{verdict_counts}."
        )
        if source == "paper" and result.paper:
            yield from _summarize_paper(result, result.paper)


def _summarize_paper(result: ReproduceResult, paper: PaperEvidence) -> Iterator[str]:
    yield from _describe_published_ranges(result.claims)
    yield from table_one.describe_published_factors(paper).values()
    yield (
        "The paper omits much of its model, so these "
        "verdicts apply to one interpretation. The default interpretation was fitted to the peak "
        "speed and to the untuned 40 and 105 km, and the form of its process noise was chosen to "
        "reach the 105."
    )
    if result.variants:
        changed_count, row_count = (
            len(_build_variant_table(result.variants).rows),
            len(next(iter(result.variants.values()))),
        )
        yield (
            f"In small studies with an assumed parameter changed, the verdicts of {changed_count} "
            f"of the {row_count} rows change."
        )
    not_finite, cut_off = (
        sum(counts) for counts in zip(*_count_incomplete_runs(paper), strict=True)
    )
    yield from engagement_text.describe_incomplete_runs(not_finite, cut_off)


def _describe_published_ranges(ledger: list[Claim]) -> Iterator[str]:
    """Describe how many published ranges are reproduced, excluding the fitted ones.

    Gains are not published values, and Table I's rows repeat two ranges, so neither counts.
    """
    rows = [
        row
        for row in ledger
        if row.id.endswith(("/untuned", "/tuned"))
        and row.id not in published_values.FITTED_CLAIM_IDS
    ]
    if not rows:
        return
    reproduced_rows = [row for row in rows if row.verdict == "reproduced"]
    details = "; ".join(
        f"{format_row_name(row).removesuffix(' (km)')}, is {row.computed:g} km against "
        f"{row.printed:g}"
        for row in reproduced_rows
    )
    count_phrase = "1 is" if len(reproduced_rows) == 1 else f"{len(reproduced_rows)} are"
    range_phrase, verb = format_count(len(rows), "range"), "was" if len(rows) == 1 else "were"
    line = (
        f"Of the {range_phrase} that it prints and that {verb} not fitted, {count_phrase} "
        "reproduced."
    )
    yield f"{line} {details}." if reproduced_rows else line


def _build_variant_table(ledgers: dict[str, list[Claim]]) -> Table:
    def format_verdict(claim: Claim) -> str:
        verdict = "agrees" if claim.verdict == "fitted" else claim.verdict
        return (
            verdict if math.isnan(claim.computed) else f"{verdict}: {format_number(claim.computed)}"
        )

    headings = [format_assignment(change) for change in ledgers]
    rows: list[dict[str, Any]] = [
        {"claim": claims[0].id, "row": format_row_name(claims[0])}
        | dict(zip(headings, map(format_verdict, claims), strict=True))
        for claims in zip(*ledgers.values(), strict=True)
        if len({claim.verdict for claim in claims}) > 1
    ]
    caption = (
        "Verdicts that change with an assumed parameter, with the computed value. Each column is a "
        "much smaller study than the ledger, so compare it with the unchanged column."
    )
    return Table("variants", caption, rows, brief=False, keys=("claim",))


def _count_incomplete_runs(paper: PaperEvidence) -> Iterator[tuple[int, int]]:
    """Yield (non-finite runs, cut-off runs) for every search, validation and scan."""
    for case in paper.cases.values():
        validations = filter(None, [case.printed_validation, *(t.validation for t in case.trials)])
        yield from (
            (validation.tuned_not_finite + validation.untuned_not_finite, validation.cut_off)
            for validation in validations
        )
        yield from ((trial.not_finite, trial.cut_off) for trial in case.trials)
        yield from (
            (scan.not_finite, scan.cut_off) for scan in (case.scans, case.printed_scans) if scan
        )
    for rows in paper.areas.values():
        yield from ((envelope.not_finite, envelope.cut_off) for scans in rows for envelope in scans)
