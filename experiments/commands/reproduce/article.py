"""Sections of the reproduction report: each claim with its rows, notes and figures."""

import statistics
from collections.abc import Iterator
from typing import Any

from experiments.commands.envelope.report import describe_grid, describe_minimum_range_loss
from experiments.commands.reproduce import published_values, table_one
from experiments.commands.reproduce.claim_text import (
    CASE_LABELS,
    CLAIM_DESCRIPTIONS,
    describe_claim,
    format_part_name,
)
from experiments.commands.reproduce.paper_figures import SEARCH_FIGURES
from experiments.commands.reproduce.result import (
    Claim,
    Finding,
    LessonEvidence,
    PaperEvidence,
    ReproduceResult,
)
from experiments.commands.sweep.report import format_assignment
from experiments.views.page import Section
from experiments.views.table import ExactNumber, Table
from tuner.statistics.confidence_intervals import Interval


def build_sections(result: ReproduceResult) -> Iterator[Section]:
    """Yield the paper's sections, with Table I before its claims, then the lesson's."""
    if paper := result.paper:
        yield _build_terms_section(result)
        introductions = _describe_areas(result, paper)
        introductions |= {
            id: [sentence] for id, sentence in table_one.describe_published_factors(paper).items()
        }
        for finding in result.summary:
            if finding.id == published_values.TABLE1_CLAIMS[0]:
                yield table_one.build_section()
            if finding.source == "paper":
                yield _build_claim_section(result, finding, introductions.get(finding.id, []))
        yield _build_search_section(result, paper)
    if lesson := result.lesson:
        yield from (
            _build_claim_section(result, lesson_finding, [])
            for lesson_finding in result.summary
            if lesson_finding.source == "lesson"
        )
        yield _build_consistency_section(lesson)


def build_claim_cells(row: Claim) -> dict[str, Any]:
    """Return the table cells for the source's statement, the computed value and the verdict."""
    source_statement: float | str = row.in_words or "a direction"
    if row.printed is not None:
        source_statement = ExactNumber(row.printed)
    elif row.derived is not None:
        source_statement = f"a direction ({row.derived:g}, derived)"
    computed = Interval.from_bounds(row.computed, row.interval)
    return {"source_says": source_statement, "computed": computed, "verdict": row.verdict}


def _build_terms_section(result: ReproduceResult) -> Section:
    config = result.config
    paragraphs = [
        "The paper has two guidance laws: proportional navigation (PN) and differential geometry "
        "(DG). The noise factor scales the sensor's noise, and a heading of 180° is head-on. "
        "Tuning multiplies the Kalman filter's outputs by factors that a genetic algorithm finds.",
        "A launch range is effective if the mean miss there is under the kill radius of "
        f"{config.scenario.kill_radius_m:g} m. The minimum and maximum range end the longest "
        "contiguous interval of such ranges.",
        f"Each case has {config.reproduce.searches} searches, and each one's best factors are "
        "scanned on independent noise. Parentheses contain 95% confidence intervals, and a value "
        "with zero variance has none. A change at one range is called clear if its simultaneous "
        "confidence interval, over all ranges, excludes zero. A derived gain is the difference of "
        "two printed ranges, and any gain above zero passes its row.",
    ]
    return Section("The paper's terms, and the evidence", paragraphs, id="terms")


def _describe_areas(result: ReproduceResult, paper: PaperEvidence) -> dict[str, list[str]]:
    """Return the introductory paragraphs of each area claim, by claim id."""
    introductions = {}
    for law, envelopes_by_noise in paper.areas.items():
        noiseless, noisiest = envelopes_by_noise[0][0], envelopes_by_noise[-1][0]
        introductions[f"{law}-area"] = [
            f"These are untuned ranges. {describe_grid(result.config)}",
            *describe_minimum_range_loss(noiseless, noisiest, result.config.envelope.full_circle),
        ]
    return introductions


def _build_claim_section(
    result: ReproduceResult, finding: Finding, introduction: list[str]
) -> Section:
    rows = result.get_claim_rows(finding.id)
    table = Table(
        "", "", [{"quantity": format_part_name(row)} | build_claim_cells(row) for row in rows]
    )
    heading = describe_claim(finding.id)
    return Section(
        f"The lesson. {heading}" if finding.source == "lesson" else heading,
        introduction,
        list(CLAIM_DESCRIPTIONS[finding.id].figures),
        finding.verdict,
        table,
        notes=list(_format_notes(rows, list(result.other_fits))),
        id=f"claim-{finding.id}",
    )


def _format_notes(rows: list[Claim], other_fits: list[str]) -> Iterator[str]:
    """Yield each distinct note, prefixed with the names of its rows unless all rows have it."""
    for note in dict.fromkeys(row.note for row in rows if row.note):
        names = [format_part_name(row) for row in rows if row.note == note]
        sentence = note
        for assignment in other_fits:
            sentence = sentence.replace(assignment, format_assignment(assignment))
        if len(names) < len(rows):
            sentence = f"{'; '.join(names)}. {sentence}"
        yield sentence[0].upper() + sentence[1:]


def _build_search_section(result: ReproduceResult, paper: PaperEvidence) -> Section:
    lines, figures = [], []
    for number, name in SEARCH_FIGURES.items():
        if case := paper.cases.get(name):
            figures.append(f"figure-{number:02}")
            line = (
                f"{CASE_LABELS[name]}: the paper's best individual is in generation "
                f"{published_values.CASES[name].best_generation}."
            )
            if generations := case.best_generations:
                line += (
                    f" Our {len(generations)} searches first found theirs in generations "
                    f"{min(generations)} to {max(generations)} of {result.config.ga.generations}, "
                    f"with a median of {statistics.median(generations):g}."
                )
            lines.append(line)
    lines.append("The paper states no population or mutation rate, so this gets no verdict.")
    return Section("The generation of the best individual", lines, figures, id="generations")


def _build_consistency_section(lesson: LessonEvidence) -> Section:
    monte_carlo_results = {
        name: track.monte_carlo for name, track in lesson.tracks.items() if track.monte_carlo
    }
    lines = [
        f"{name.capitalize()}: the EKF {errors.ekf.conclusion}"
        for name, errors in monte_carlo_results.items()
    ]
    figures = [f"lesson-{name.partition(',')[0]}-error-bars-plot" for name in monte_carlo_results]
    heading = "Beyond the lesson: is the filter consistent?"
    return Section(heading, lines, figures, id="error-bars")
