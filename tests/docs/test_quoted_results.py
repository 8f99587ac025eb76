"""The results that the manual quotes match those that the code computes.

A full reproduction is too slow for a test. Its evidence is stored as a fixture, the ledger is
derived from that, and a sample of each kind of evidence is recomputed.
"""

import json
import re

import numpy as np
import pytest

from engagement.model.parameters import Factors
from experiments.commands.base import CommandContext
from experiments.commands.reproduce import paper_evidence
from experiments.commands.reproduce.paper_claims import evaluate_paper_claims
from experiments.commands.reproduce.result import ReproduceResult
from experiments.commands.reproduce.verdicts import apply_alternative_fits
from experiments.config.schema import ReproduceConfig
from experiments.storage.migrations import migrate_result
from kftune import load_config, ranges, tune
from tests.support.helpers import FIXTURES, ROOT
from tuner.runtime.parallel.workers import Workers
from tuner.statistics.confidence_intervals import Interval

EVIDENCE_PATH = FIXTURES / "evidence.json"
EVIDENCE = ReproduceResult.model_validate(
    migrate_result(EVIDENCE_PATH, json.loads(EVIDENCE_PATH.read_bytes()))
)
CASES = EVIDENCE.paper.cases


def read_normalized_text(name):
    return " ".join((ROOT / name).read_text(encoding="utf-8").replace("**", "").split())


def test_the_manual_and_the_readme_quote_the_ledger():
    assert EVIDENCE.config.model_copy(update={"needs": {}}) == ReproduceConfig()
    claims = [
        apply_alternative_fits(row, EVIDENCE.other_fits)
        for row in evaluate_paper_claims(EVIDENCE.paper)
    ]
    result, rows = EVIDENCE.model_copy(update={"claims": claims}), {row.id: row for row in claims}

    def format_values(id, parts, decimals):
        *leading, last = (f"{rows[f'{id}/{part}'].computed:.{decimals}f}" for part in parts.split())
        return f"{', '.join(leading)} and {last}"

    quotes = {
        id: [format_values(id, "untuned tuned", 0).replace("and", "→")]
        for id in (claim.id for claim in result.summary if claim.id.endswith(("min", "max")))
    }
    gain, edge = rows["dg-180-nf1-max/gain"], rows["pn-30-nf2-max/gain"].off_grid
    rises = rows["shorter-ranges/dg-180-nf2"].note.split(". ")[:2]
    long_range_row = rows["pn-30-nf2-max/miss-long"]
    quotes["dg-180-nf1-max"] += [str(Interval.from_bounds(gain.computed, gain.interval))]
    quotes["pn-30-nf2-max"] += [
        str(edge),
        str(Interval.from_bounds(long_range_row.computed, long_range_row.interval)),
    ]
    quotes["pn-30-nf2-min"] += [
        format_values("pn-30-nf2-min", "miss-at-1km miss-at-2km miss-at-3km", 1)
    ]
    quotes["pn-30-nf4-min"] += [rows["pn-30-nf4-min/miss-low"].note.rpartition(". ")[2]]
    quotes |= {
        "peak-speed": [f"{rows['peak-speed'].computed:.0f} m/s"],
        "dg-180-nf2": [format_values("dg-180-nf2", "low medium long", 1)],
        "pn-area": [format_values("pn-area", "nf1 nf2 nf4", 0)],
        "dg-area": [format_values("dg-area", "nf1 nf2", 0)],
        "shorter-ranges": [*rises, rows["shorter-ranges/dg-180-nf1"].note.partition(". ")[0]],
    }
    for id in ("table1-nf1", "table1-nf2"):
        quotes[id] = [format_values(id, "low medium long", 1)]
    before, after = (rows[id].computed for id in ("dg-180-nf1-max/untuned", "table1-nf1/max-tuned"))
    range_change = f"{before:g} → {after:g} km"
    quotes["table1-nf1"] += [range_change]
    manual, readme = read_normalized_text("docs/reproducing.md"), read_normalized_text("README.md")
    for claim in result.summary:
        cells = re.search(rf"\| `{claim.id}` \|.*?\| (.*?) \| (.*?) \|", manual)
        assert cells[2] == claim.verdict
        assert [quote for quote in quotes[claim.id] if quote not in cells[1]] == []
    page = result.page()
    counts, numbers, *table_one, _, variants = page.summary
    for quote in (counts, numbers.partition(".")[0]):
        assert quote in manual and quote in readme
    assert variants.rpartition(", the")[2] in manual
    for quote in (quotes["dg-180-nf1-max"][0], rises[0], range_change, f"{edge.value:.1f} km"):
        assert quote in readme
    for sentence in table_one:
        tuned, untuned, lower, higher = re.findall(
            r"\d+ to \d+ km(?:, from \S+ to \S+ m)?", sentence
        )
        assert f"| {untuned} | {tuned} | {lower} | {higher} |" in manual
    (winners_table,) = (table for table in page.tables if table.name == "table1-found")
    assert " | ".join(winners_table.as_text()[-1][1:]) in manual
    article = " ".join(line for section in page.sections for line in section.paragraphs)
    assert re.search(r"\d+% of the area lost", article)[0] in manual
    assert " and ".join(re.findall(r"in generations (\d+ to \d+)", article)) in manual


def test_report_includes_every_paper_figure_and_terminal_output_includes_table_one():
    page = EVIDENCE.page()
    chart_names = {name for section in page.sections for name in section.charts}
    assert chart_names >= {f"figure-{number:02}" for number in range(5, 19)}
    assert [t.name for t in page.tables if t.brief] == ["claims", "table1", "table1-found"]
    assert list(EVIDENCE.frame("claims")["id"]) == [claim.id for claim in EVIDENCE.summary]
    captions = {chart.name: chart.caption for chart in page.charts}
    assert ["line is broken" in captions[f"figure-0{n}"] for n in (6, 7)] == [False, True]


def test_range_table_separates_untuned_tuned_and_table_one():
    table = EVIDENCE.frame("range-table").query("case == 'dg-180-nf1' and range == 'maximum'")
    for (_, row), scans in zip(
        table.iterrows(),
        (CASES["dg-180-nf1"].scans, CASES["dg-180-nf1"].printed_scans),
        strict=True,
    ):
        untuned, tuned = np.transpose(scans.max_km)
        assert (row["untuned_km"], row["tuned_km"]) == (np.median(untuned), np.median(tuned))
        assert (row["printed_untuned_km"], row["printed_tuned_km"]) == (105, 108)
        assert row["gain_km"] == np.mean(tuned - untuned)
    assert list(table["factors"]) == ["our winners", "Table I"]
    plotted = (
        EVIDENCE.frame("figure-14").query("range_km == 108").set_index("filter")["mean_miss_m"]
    )
    assert plotted["tuned"] < 5 < plotted["untuned"] < plotted["Table I"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pn-30-nf2", "dg-180-nf1"])
def test_stored_scans_match_recomputed_scans(name):
    case, base = CASES[name], ReproduceConfig()
    first = case.model_copy(update={"trials": case.trials[:1]})
    with Workers(None) as workers:
        recomputed = paper_evidence.scan_case(
            base, name, first, CommandContext(workers), name, verdicts_only=False
        )
    actual, expected = recomputed.scans, case.scans
    assert (actual.min_km[0], actual.max_km[0]) == (expected.min_km[0], expected.max_km[0])
    assert actual.crossing_km[0] == pytest.approx(expected.crossing_km[0])
    misses = (np.array(scans.mean_miss_m[0])[:, :40] for scans in (actual, expected))
    assert next(misses) == pytest.approx(next(misses), rel=1e-3)
    if case.printed_validation:
        assert recomputed.printed_scans.max_km[0] == case.printed_scans.max_km[0]
        assert recomputed.printed_validation.gain_m == pytest.approx(
            case.printed_validation.gain_m, 1e-3
        )


@pytest.mark.slow
def test_stored_search_and_area_match_recomputed_values():
    best = tune(load_config("pn-30-nf2", {"search.final": False, "validation.runs": 200}))
    assert Factors(**best.factors) == Factors(**CASES["pn-30-nf2"].trials[0].factors)
    ((outline,), curve) = (
        EVIDENCE.paper.areas["pn"][3],
        ranges(load_config("pn-30-nf4", {"scan.repeats": 20})),
    )
    assert (outline.max_km[1], outline.max_ci_km[1]) == (curve.max_km, curve.max_ci_km)


@pytest.mark.slow
def test_lesson_tuning_matches_the_manual():
    wide_prior = {"tracker.position_sigma_km": 12, "tracker.velocity_sigma_mps": 45}
    best = tune(load_config("lesson-straight", wide_prior))
    pairs = [(best.validation.baseline_mean, best.validation.tuned_mean), *best.measures.values()]
    for before, after in pairs:
        assert f"from {before:.1f} to {after:.1f}" in read_normalized_text("docs/lesson.md")
