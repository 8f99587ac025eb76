"""The paper's figures 5 to 18."""

from collections.abc import Iterator

import numpy as np

from engagement.model.parameters import Law
from experiments.commands.envelope.report import build_envelope_chart
from experiments.commands.ranges.report import MissBand, build_miss_chart
from experiments.commands.reproduce import published_values
from experiments.commands.reproduce.claim_text import CASE_LABELS
from experiments.commands.reproduce.miss_reduction import MissReduction
from experiments.commands.reproduce.result import CaseEvidence, PaperEvidence
from experiments.commands.tune_factors.factor_charts import (
    build_cost_surface_chart,
    build_factor_chart,
)
from experiments.config.schema import Config
from experiments.views.page import Chart
from tuner.runtime.arrays import FloatArray

AREA_FIGURES: dict[int, Law] = {5: "pn", 13: "dg"}
FACTOR_FIGURES = {8: "pn-30-nf2", 11: "pn-30-nf4"}
SEARCH_FIGURES = {12: "pn-30-nf4", 18: "dg-180-nf2"}
# By figure number: (case, first range in km, last range in km).
MISS_FIGURES = {
    6: ("pn-30-nf2", 0, 15),
    7: ("pn-30-nf2", 25, 43),
    9: ("pn-30-nf4", 0, 15),
    10: ("pn-30-nf4", 25, 43),
    14: ("dg-180-nf1", 71, 115),
    15: ("dg-180-nf1", 0, 70),
    16: ("dg-180-nf2", 71, 115),
    17: ("dg-180-nf2", 0, 70),
}


def build_paper_figures(evidence: PaperEvidence, config: Config) -> list[Chart]:
    """Build the figures that `evidence` has the data for, in the paper's order."""
    return [
        chart._replace(
            name=f"figure-{number:02}", caption=f"Figure {number}, {subject}. {chart.caption}"
        )
        for number, subject, chart in sorted(
            _build_numbered_charts(evidence, config), key=lambda figure: figure[0]
        )
    ]


def _build_numbered_charts(
    evidence: PaperEvidence, config: Config
) -> Iterator[tuple[int, str, Chart]]:
    """Yield (figure number, subject, chart), in no particular order."""
    cases = evidence.cases
    for number, law in AREA_FIGURES.items():
        if law in evidence.areas:
            envelopes = [scans[0] for scans in evidence.areas[law]]
            yield number, law.upper(), build_envelope_chart(envelopes, config.envelope.full_circle)
    for number, name in FACTOR_FIGURES.items():
        if case := cases.get(name):
            chart = build_factor_chart(case.trials[0].factors, case.search_range_km)
            yield number, f"{CASE_LABELS[name]}, first search", chart
    for number, name in SEARCH_FIGURES.items():
        if case := cases.get(name):
            yield (
                number,
                f"{CASE_LABELS[name]}, first search",
                build_cost_surface_chart(case.first_search, "mean miss (m)"),
            )
    for number, (name, start_km, end_km) in MISS_FIGURES.items():
        if (case := cases.get(name)) and case.scans:
            published_limits = (
                published_values.CASES[name].max_km
                if start_km
                else published_values.CASES[name].min_km
            )
            published_km = dict(zip(("untuned", "tuned"), published_limits or (), strict=False))
            chart = _build_case_miss_chart(
                case, (start_km, end_km), published_km, config.scenario.kill_radius_m
            )
            yield number, CASE_LABELS[name], chart


def _build_case_miss_chart(
    case: CaseEvidence,
    band: published_values.RangeBand,
    published_km: dict[str, float],
    kill_radius_m: float,
) -> Chart:
    """Plot the miss over `band` for untuned, the winners and any Table I factors.

    All factor sets share each scan's noise and grid.
    """
    bands: dict[str, MissBand] = {}
    crossings: dict[str, float] = {}
    for name, scans in (("tuned", case.scans), ("Table I", case.printed_scans)):
        if not scans:
            continue
        range_km, untuned, tuned = MissReduction.from_scans(scans, band)
        bands |= {"untuned": _summarize_scans(untuned), name: _summarize_scans(tuned)}
        if scans.crossing_km:
            crossings |= zip(("untuned", name), np.mean(scans.crossing_km, axis=0), strict=True)
    shading_caption = (
        f"Lines are means of {len(untuned)} scans, and shading runs from the lowest to the "
        "highest. Each uses a different search's tuned factors."
    )
    if band[0] < published_values.LOW_KM[1]:
        shading_caption += f" Ranges up to {published_values.LOW_KM[1]:g} km have more runs."
    visible_crossings = {name: km for name, km in crossings.items() if band[0] <= km <= band[1]}
    return build_miss_chart(
        range_km, bands, kill_radius_m, shading_caption, published_km, visible_crossings
    )


def _summarize_scans(miss_m: FloatArray) -> MissBand:
    """Return the mean, minimum and maximum over the scans of `miss_m`, which is [scan, range]."""
    return MissBand(miss_m.mean(axis=0), miss_m.min(axis=0), miss_m.max(axis=0))
