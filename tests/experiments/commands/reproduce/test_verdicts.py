"""Verdicts on synthetic evidence with known expected values."""

import math

import numpy as np
import pytest

from experiments.commands.envelope.result import Envelope
from experiments.commands.reproduce.paper_claims import (
    describe_empty_scans,
    estimate_effective_range,
    evaluate_paper_claims,
)
from experiments.commands.reproduce.result import (
    CaseEvidence,
    PaperEvidence,
    Scans,
    combine_verdicts,
)
from experiments.commands.reproduce.verdicts import (
    apply_alternative_fits,
    evaluate_gain_claim,
    evaluate_value_claim,
    require_reproduced_gain,
)
from kftune import load_result
from tests.support.helpers import FIXTURES
from tuner.statistics.confidence_intervals import (
    Interval,
    compute_mean_and_margin,
    compute_mean_interval,
)

PERTURBATIONS = np.array([-1, 1] * 4)


def make_interval(low, high):
    return Interval(value=(low + high) / 2, low=low, high=high)


@pytest.mark.parametrize(
    ("printed_value", "computed", "options", "verdict"),
    [
        (40, 42, {}, "reproduced"),
        (40, 42.1, {}, "not reproduced"),
        (40, 37.9, {}, "not reproduced"),
        (5, 6, {"min_tolerance": 1}, "reproduced"),
        (5, 6.5, {"min_tolerance": 1}, "not reproduced"),
        (40, 41, {"is_fitted": True}, "fitted"),
        (40, 50, {"is_fitted": True}, "not reproduced"),
        (40, math.nan, {}, "underdetermined"),
    ],
)
def test_value_verdict_follows_the_tolerance(printed_value, computed, options, verdict):
    assert evaluate_value_claim("", "", printed_value, computed, **options).verdict == verdict


@pytest.mark.parametrize(
    ("printed_value", "low", "high", "verdict"),
    [
        (3, 0.1, 1, "reproduced"),
        (3, 0, 1, "not reproduced"),
        (3, -1, 3, "underdetermined"),
        (None, -1, 1, "underdetermined"),
        (None, -2, -1, "not reproduced"),
        (None, math.nan, math.nan, "underdetermined"),
    ],
)
def test_gain_verdict_follows_the_interval(printed_value, low, high, verdict):
    gain = evaluate_gain_claim("", "", printed_value, make_interval(low, high))
    assert gain.verdict == verdict
    assert require_reproduced_gain(gain, evaluate_value_claim("", "", 41, 40)).verdict == verdict
    assert (
        require_reproduced_gain(gain, evaluate_value_claim("", "", 41, 30)).verdict
        == "not reproduced"
    )


@pytest.mark.parametrize(
    ("rows", "verdict"),
    [
        ("fitted,fitted", "fitted"),
        ("fitted,reproduced", "reproduced"),
        ("reproduced,underdetermined", "partly"),
        ("fitted,not reproduced,underdetermined", "not reproduced"),
        ("fitted,underdetermined", "underdetermined"),
    ],
)
def test_claim_verdict_aggregates_its_unfitted_rows(rows, verdict):
    assert combine_verdicts(rows.split(",")) == verdict


@pytest.mark.parametrize(
    ("default_fit_value", "other_fit_value", "peak", "verdict"),
    [
        (30, 40, 1100, "underdetermined"),
        (40, 30, 1100, "underdetermined"),
        (30, 30, 1100, "not reproduced"),
        (30, 40, 900, "not reproduced"),  # This fit misses the peak speed.
    ],
)
def test_a_verdict_that_another_fit_changes_is_underdetermined(
    default_fit_value, other_fit_value, peak, verdict
):
    fitted = evaluate_value_claim("peak-speed", "", 1100, peak, is_fitted=True)
    others = {"slower": [fitted, evaluate_value_claim("row", "", 40, other_fit_value)]}
    result = apply_alternative_fits(
        evaluate_value_claim("row", "", 40, default_fit_value, note="Its own."), others
    )
    assert (result.verdict, "with slower" in result.note) == (verdict, verdict == "underdetermined")
    assert result.note.endswith("Its own.")
    undefined = evaluate_value_claim("row", "", 40, math.nan)
    assert apply_alternative_fits(undefined, others) == undefined


def make_scans(reduction=lambda km: 0 * km, lows=(8, 5), highs=(38, 40), step=1, **overrides):
    """Return eight searches' scans: untuned misses by 10 m, and tuned `reduction(km)` less."""
    km = np.arange(step, 111.0, step)
    misses = [
        [10 + 0 * km, 10 - reduction(km) - 0.01 * perturbation] for perturbation in PERTURBATIONS
    ]
    fields = {"min_km": [lows] * 8, "max_km": [highs] * 8, "not_finite": 0}
    return Scans(range_km=km.tolist(), mean_miss_m=np.array(misses).tolist(), **fields | overrides)


def build_ledger(name="", winner_scans=None, table1=None, areas=None, peak=None):
    case = CaseEvidence.model_construct(
        search_range_km=40, scans=winner_scans, printed_scans=table1
    )
    evidence = PaperEvidence.model_construct(
        peak_speed_mps=peak, cases={name: case} if name else {}, areas=areas or {}
    )
    return {row.id: row for row in evaluate_paper_claims(evidence)}


def summarize_rows(rows):
    return {id: (row.printed, round(row.computed, 6), row.verdict) for id, row in rows.items()}


def test_evidence_that_matches_the_paper_reproduces_it_and_the_opposite_does_not():
    crossings = [[38.5, 40.1]] * 8
    rows = build_ledger(
        "pn-30-nf4", make_scans(lambda km: 1 + km, crossing_km=crossings), peak=1090
    )
    assert summarize_rows(rows) == {
        "peak-speed": (1100, 1090, "fitted"),
        "pn-30-nf4-max/untuned": (38, 38, "reproduced"),
        "pn-30-nf4-max/tuned": (40, 40, "reproduced"),
        "pn-30-nf4-max/gain": (None, 2, "reproduced"),
        "pn-30-nf4-min/untuned": (8, 8, "reproduced"),
        "pn-30-nf4-min/tuned": (5, 5, "reproduced"),
        "pn-30-nf4-min/gain": (None, 3, "reproduced"),
        "pn-30-nf4-min/miss-low": (None, 2, "reproduced"),
        "shorter-ranges/pn-30-nf4": (None, 2, "reproduced"),
    }
    high, low = rows["pn-30-nf4-max/gain"], rows["pn-30-nf4-min/gain"]
    assert (high.derived, low.derived, high.direction_only) == (2, 3, True)
    assert (high.quantity, low.quantity) == (
        "rise in maximum range (km)",
        "fall in minimum range (km)",
    )
    assert high.interval == (2 - 4.5 / 8, 2 + 4.5 / 8)  # Allows for a grid step in one search.
    assert dict(high.off_grid) == pytest.approx(dict(compute_mean_interval([1.6] * 8, 0.1)))
    assert rows["pn-30-nf4-max/tuned"].note == ""
    assert (low.off_grid, low.note, "Off the grid" in high.note) == (None, "", True)
    opposite = summarize_rows(
        build_ledger("pn-30-nf4", make_scans(lambda km: -km, (5, 8), (41, 40)))
    )
    assert [row[1] for row in opposite.values()] == [41, 40, -1, 5, 8, -3, -10, -39]
    assert {row[2] for row in opposite.values()} == {"not reproduced"}


def test_a_range_agrees_within_a_kilometre_and_an_unchanged_one_claims_no_gain():
    rows = summarize_rows(
        build_ledger("pn-30-nf2", make_scans(lambda km: 2 - km, (6, 7), (40, 40)))
    )
    assert rows["pn-30-nf2-max/untuned"] == (40, 40, "fitted")
    assert [row for id, row in rows.items() if "min" in id] == [
        (5, 6, "reproduced"),
        (5, 7, "not reproduced"),
        (None, 1, "reproduced"),
        (None, 0, "underdetermined"),
        (None, -1, "not reproduced"),
    ]


def test_all_ranges_claim_is_tested_per_range_and_a_band_by_its_mean():
    def compute_reduction(km):
        return np.where(km == 7, -1, km)

    row = build_ledger("pn-30-nf4", make_scans(compute_reduction))["pn-30-nf4-min/miss-low"]
    half_width = compute_mean_and_margin(0.01 * PERTURBATIONS, test_count=10)[1]
    assert (row.verdict, row.interval) == (
        "not reproduced",
        pytest.approx((-1 - half_width, -1 + half_width)),
    )
    assert row.note == (
        "Of 10 ranges, the mean miss clearly falls at 9, clearly rises at 1, and is in doubt at 0. "
        "Where it clearly rises, it reaches 11 m at most. "
        "It is lower at every range in 0 of the 8 winners' scans."
    )
    assert "at any range of 1-10 km" in row.quantity
    slight = build_ledger("pn-30-nf4", make_scans(lambda km: -0.001 + 0 * km))[
        "pn-30-nf4-min/miss-low"
    ]
    assert "clearly rises at 0, and is in doubt at 10. It is" in slight.note
    bands = build_ledger("dg-180-nf2", make_scans(compute_reduction))
    assert [row.computed for row in bands.values()] == pytest.approx([4.7, 40.5, 90.5, -1])
    assert bands["dg-180-nf2/medium"].quantity == "fall in mean miss over 11-70 km (m)"


def test_timed_out_or_unscanned_ranges_are_underdetermined():
    timed_out = make_scans(lambda km: np.where(km > 5, np.nan, 1), open_ended=True)
    rows = [*build_ledger("pn-30-nf4", timed_out).values()]
    rows += [
        row for id, row in build_ledger("pn-30-nf2", make_scans(step=20)).items() if "miss-at" in id
    ]
    rows += [build_ledger("pn-30-nf2", timed_out)["pn-30-nf2-max/miss-long"]]
    assert len(rows) == 12
    assert all(row.verdict == "underdetermined" and "no value" in row.note for row in rows)


def test_a_scan_with_no_effective_range_is_counted_not_dropped():
    fields = {"min_km": [[None, 2], [4, 2]], "max_km": [[None, 8], [6, 8]]}
    scans = Scans(range_km=[1, 5, 10], mean_miss_m=[], not_finite=0, **fields)
    assert [i.value for i in estimate_effective_range(scans, "max")] == [3, 8, 5]
    assert [i.value for i in estimate_effective_range(scans, "min")] == [7, 2, 5]
    assert describe_empty_scans(scans) == "1 of 2 untuned, 0 of 2 tuned"
    rows = build_ledger("pn-30-nf4", make_scans(lows=(8, None), highs=(38, None)))
    assert all("0 of 8 untuned, 8 of 8 tuned" in row.note for row in list(rows.values())[:6])


def test_format_1_pairs_each_winner_with_a_scan_of_its_own():
    stored = load_result(FIXTURES / "format-1" / "reproduce").paper.cases["dg-180-nf2"].scans
    highs = [[10, 11, 50], [20, 50, 23]]
    scans = stored.model_copy(update={"max_km": highs})
    assert [i.value for i in estimate_effective_range(scans, "max")] == [15, 17, 2]


def test_table_one_verdicts_use_its_own_scans():
    short_range_gain = make_scans(
        lambda km: np.where(km <= 70, 1, -2), lows=(41, 7), highs=(105, 102)
    )
    rows = build_ledger("dg-180-nf1", make_scans(), short_range_gain)
    assert {id: row for id, row in summarize_rows(rows).items() if id.startswith("table1")} == {
        "table1-nf1/low": (None, 1, "reproduced"),
        "table1-nf1/medium": (None, 1, "reproduced"),
        "table1-nf1/long": (None, -2, "not reproduced"),
        "table1-nf1/max-tuned": (108, 102, "not reproduced"),
        "table1-nf1/max-gain": (None, -3, "not reproduced"),
        "table1-nf1/min-tuned": (7, 7, "reproduced"),
        "table1-nf1/min-gain": (None, 34, "reproduced"),
    }
    bands = [f"table1-nf2/{band}" for band in ("low", "medium", "long")]
    assert list(build_ledger("dg-180-nf2", table1=short_range_gain)) == bands


def test_gain_of_a_different_size_is_reproduced_in_direction_with_a_note():
    larger, same = (
        build_ledger("dg-180-nf1", make_scans(highs=(105, km)))["dg-180-nf1-max/gain"]
        for km in (109, 108)
    )
    assert (larger.verdict, larger.printed, larger.derived) == ("reproduced", None, 3)
    assert larger.note == "The direction is the paper's, but its 3 km is outside the interval."
    assert same.note == ""


@pytest.mark.parametrize(
    ("lower_to", "higher_from", "interval", "verdict"),
    [
        (33, 34, (9, 9), "reproduced"),
        (32, 33, (8, 8), "not reproduced"),
        (30, 36, (6, 11), "underdetermined"),
    ],
)
def test_many_ranges_claim_requires_a_majority(lower_to, higher_from, interval, verdict):
    scans = make_scans(lambda km: np.select([km <= lower_to, km >= higher_from], [1, -1], 0))
    row = build_ledger("pn-30-nf2", scans)["pn-30-nf2-max/miss-long"]
    assert (row.interval, row.verdict, "of the 17" in row.quantity) == (interval, verdict, True)


def make_envelopes(noise_factor, area, lost_at_30_and_60=0):
    margin, highs = bool(noise_factor), [50, 50 - lost_at_30_and_60, 50 - lost_at_30_and_60, 50]
    envelope = Envelope.model_construct(
        noise_factor=noise_factor,
        area_km2=area,
        area_ci_km2=(area - margin, area + 2 * margin),
        headings_deg=[0, 30, 60, 90],
        max_km=highs,
        max_ci_km=[(km - margin, km) for km in highs],
    )
    return [envelope]


def test_area_loss_is_relative_to_zero_noise_and_dg_is_compared_with_pn():
    pn = [
        make_envelopes(0, 200),
        make_envelopes(1, 190),
        make_envelopes(2, 140),
        make_envelopes(4, 100, 10),
    ]
    rows = build_ledger(
        areas={
            "pn": pn,
            "dg": [make_envelopes(0, 100), make_envelopes(1, 85), make_envelopes(2, 80)],
        }
    )
    assert {id: (r.computed, *r.interval) for id, r in rows.items()} == {
        "pn-area/nf1": pytest.approx((5, 4, 5.5)),
        "pn-area/nf2": pytest.approx((30, 29, 30.5)),
        "pn-area/nf4": pytest.approx((50, 49, 50.5)),
        "pn-area/30-and-60": pytest.approx((20, 18, 22)),
        "dg-area/nf1": pytest.approx((15, 13, 16)),
        "dg-area/nf2": pytest.approx((20, 18, 21)),
        "dg-area/nf2-over-nf1": pytest.approx((-10, -14, -5)),
        "dg-area/over-pn-nf1": pytest.approx((10, 7.5, 12)),
        "dg-area/over-pn-nf2": pytest.approx((-10, -12.5, -8)),
    }
    assert all(row.direction_only for row in rows.values())
    pn[0] = make_envelopes(0, math.nan)
    censored = build_ledger(areas={"pn": pn, "dg": pn[:3]})
    assert {row.verdict for row in censored.values()} == {"underdetermined"}
