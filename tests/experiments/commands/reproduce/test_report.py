"""The sentences, tables and figures of the `reproduce` report, from synthetic evidence."""

import math

import numpy as np
import pytest

from experiments.commands.reproduce import published_values, table_one
from experiments.commands.reproduce.claim_text import (
    CASE_LABELS,
    CLAIM_DESCRIPTIONS,
    LESSON_CITATION,
    PAPER_CITATION,
    VERDICT_DEFINITIONS,
    format_part_name,
    format_row_name,
)
from experiments.commands.reproduce.result import (
    CaseEvidence,
    Claim,
    PaperEvidence,
    ReproduceResult,
    Scans,
)
from experiments.config.schema import ReproduceConfig
from tests.support.figure_inspection import (
    draw_figure,
    find_line,
    get_chart_data,
    get_color,
    get_legend_texts,
    get_lines,
    index_by_name,
    make_interval,
    to_rounded_lists,
)
from tests.support.synthetic_results import (
    make_envelope,
    make_factor_trial,
    make_lesson_evidence,
    make_miss_comparison,
    make_monte_carlo,
    make_search,
)

RANGE_KM = [1, 10, 30, 40, 80, 105]
UNTUNED_M = np.array([8, 4, 2, 3, 4, 20])
DG1 = "DG, head-on, noise factor 1"


def make_scans(reductions_m, tuned_limits, crossing_km, **fields):
    """Six scans, in which both filters are alternately 0.5 m over and under their mean."""
    shared_fields = np.array([UNTUNED_M, UNTUNED_M - reductions_m])
    defaults = {
        "range_km": RANGE_KM,
        "mean_miss_m": [
            (shared_fields + perturbation).tolist() for perturbation in (0.5, -0.5) * 3
        ],
        "min_km": [[10, tuned_limits[0]]] * 6,
        "max_km": [[80, tuned_limits[1]]] * 6,
        "crossing_km": [[90.5, crossing_km + perturbation] for perturbation in (1, -1) * 3],
        "not_finite": 0,
    }
    return Scans(**defaults | fields)


COMPUTED = make_scans([5, 1, 1, 1, 1, 17], (1, 105), 110)
PUBLISHED = make_scans([0, 1, -1, -2, -3, 0.5], (10, 40), 60)


def make_case(name, km, **fields):
    table1 = published_values.CASES[name].table1
    winners = [
        {"closing_velocity": (closing, 1), "los_rate": (rate, 0.9)}
        for closing, rate in [(0.8, 1.2), (1.2, 1.1), (0.9, 1)]
    ]
    defaults = {
        "search_range_km": km,
        "first_search": make_search([1, 1, 1, 1]),
        "trials": [make_factor_trial(factors, repeat=k) for k, factors in enumerate(winners)],
        "printed_factors": table1,
        "printed_validation": table1 and make_miss_comparison(8, 9, (-2, 0)),
        "scans": COMPUTED,
        "printed_scans": table1 and PUBLISHED,
    }
    return CaseEvidence(**defaults | fields)


def make_paper_evidence(**overrides):
    cases = {name: make_case(name, 41 + k) for k, name in enumerate(published_values.CASES)}
    clean, noisy = (
        make_envelope(0, [0] * 3, [50] * 3, 900),
        make_envelope(4, [0, 9, 0], [50] * 3, 700),
    )
    middle = make_envelope(1, [0] * 3, [50] * 3, 800, not_finite=0)
    areas = {"pn": [[clean], [middle], [noisy]], "dg": [[clean]]}
    return PaperEvidence(peak_speed_mps=1100, cases=cases | overrides, areas=areas)


def make_claim(id, verdict="reproduced", **fields):
    defaults = {"quantity": "range (km)", "printed": None, "computed": 41.5, "interval": None}
    return Claim(id=id, verdict=verdict, **defaults | fields)


LEDGER = [
    make_claim("pn-30-nf2-max/untuned", "fitted", printed=40),
    make_claim("pn-30-nf2-max/tuned", printed=41, interval=(41, 43), note="so under a.b=2."),
    make_claim("pn-30-nf2-max/gain", "not reproduced", derived=1, quantity="gain"),
    make_claim("pn-30-nf4-max/untuned", "not reproduced", printed=38, note="on all."),
    make_claim("pn-area/30", in_words="notably"),
    make_claim("table1-nf1/gain"),
    make_claim("fusion/mean"),
]


def build_report_page(claims=LEDGER, **fields):
    defaults = {
        "modified": [],
        "variants": {},
        "paper": make_paper_evidence(),
        "lesson": make_lesson_evidence(),
    }
    return ReproduceResult(config=ReproduceConfig(), claims=claims, **defaults | fields).page()


def describe_table_one_scan(noise_factor):
    return (
        f"At noise factor {noise_factor}, Table I's factors are effective from 10 to 40 km, "
        "against 10 to 80 km untuned. Of 6 ranges, they clearly lower the mean miss at 2 (longest "
        "stretch 105 km, from 20 to 19.5 m on average), and clearly raise it at 3 (longest stretch "
        "30 to 80 km, from 3 to 5 m on average)."
    )


def test_the_summary_counts_the_verdicts_and_the_ranges_that_were_not_fitted():
    full_page = build_report_page()
    assert (full_page.title, full_page.verdicts) == ("Reproduction", VERDICT_DEFINITIONS)
    assert full_page.source == f"The paper: {PAPER_CITATION}. The lesson: {LESSON_CITATION}."
    assert full_page.summary == [
        "Of the paper's 4 claims: 2 reproduced, 1 partly reproduced, 1 not reproduced.",
        "Of the 2 ranges that it prints and that were not fitted, 1 is reproduced. PN, 30°, noise "
        "factor 2: range, is 41.5 km against 41.",
        describe_table_one_scan(1),
        describe_table_one_scan(2),
        "The paper omits much of its model, so these "
        "verdicts apply to one interpretation. The default interpretation was fitted to the peak "
        "speed and to the untuned 40 and 105 km, and the form of its process noise was chosen to "
        "reach the 105.",
        "Of the lesson's 1 claim: 1 reproduced.",
    ]
    assert build_report_page(LEDGER[2:4]).summary[:2] == [
        "Of the paper's 2 claims that this part tests: 2 not reproduced.",
        "Of the 1 range that it prints and that was not fitted, 0 are reproduced.",
    ]
    assert (
        build_report_page([LEDGER[1]] * 2)
        .summary[1]
        .endswith(
            "2 are reproduced. PN, 30°, noise factor 2: range, is 41.5 km against 41; "
            "PN, 30°, noise factor 2: range, is 41.5 km against 41."
        )
    )


def test_modified_settings_are_stated_with_every_verdict():
    modified = build_report_page(LEDGER[-1:], modified=["a.b", "c.d"], paper=None)
    assert (modified.title, modified.source) == (
        "Reproduction (modified)",
        f"The lesson: {LESSON_CITATION}.",
    )
    assert modified.summary == [
        "Modified from the defaults: a.b, c.d.",
        "Of the lesson's 1 claim: 1 reproduced.",
    ]
    assert all(table.caption.startswith("Modified. ") for table in modified.tables[:2])


def test_each_incomplete_run_is_counted_once():
    validation = make_miss_comparison(baseline_not_finite=1, tuned_not_finite=2, cut_off=1)
    case_with_failures = make_case(
        "dg-180-nf1",
        50,
        printed_validation=validation,
        trials=[make_factor_trial(validation=validation, not_finite=10, cut_off=20)],
        scans=COMPUTED.model_copy(update={"not_finite": 100, "cut_off": 200}),
        printed_scans=PUBLISHED.model_copy(update={"not_finite": 1000, "cut_off": 2000}),
    )
    areas = {"pn": [[make_envelope(0, [0] * 3, [9] * 3, 9, not_finite=10_000, cut_off=20_000)]]}
    evidence = make_paper_evidence(**{"dg-180-nf1": case_with_failures}).model_copy(
        update={"areas": areas}
    )
    assert build_report_page(LEDGER[:-1], paper=evidence).summary[-2:] == [
        "11,116 runs became non-finite, with an infinite cost.",
        "22,222 runs were cut off by simulation.time_limit_s.",
    ]


def test_ledger_separates_published_and_computed_values():
    ledger, claims, *_ = build_report_page().tables
    assert ledger[:2] == (
        "ledger",
        "The ledger, with 95% confidence intervals for the estimated values. A derived number is "
        "the difference of two that are printed.",
    )
    assert [row[1:] for row in ledger.as_text()[:7]] == [
        ["source says", "computed", "verdict"],
        ["40", "41.5", "fitted"],
        ["41", "41.5 (41.0 to 43.0)", "reproduced"],
        ["a direction (1, derived)", "41.5", "not reproduced"],
        ["38", "41.5", "not reproduced"],
        ["notably", "41.5", "reproduced"],
        ["a direction", "41.5", "reproduced"],
    ]
    assert [[row[key] for key in ("row", *ledger.keys)] for row in ledger.rows[1:3]] == [
        [
            "PN, 30°, noise factor 2: range (km)",
            LEDGER[1].id,
            "range (km)",
            41,
            None,
            "size",
            "so under a.b=2.",
        ],
        ["PN, 30°, noise factor 2: gain", LEDGER[2].id, "gain", None, 1, "direction", ""],
    ]
    assert ledger.rows[4]["tests"] == "statement"
    assert (ledger.brief, build_report_page(LEDGER[5:6]).tables[0].brief) == (False, True)
    assert (*claims[:2], claims.keys) == ("claims", "A verdict for each claim.", ("id",))
    assert claims.rows[1] == {
        "id": "pn-30-nf4-max",
        "source": "paper",
        "claim": "PN, 30°, noise factor 4: tuning takes the maximum range from 38 to 40 km",
        "verdict": "not reproduced",
    }


@pytest.mark.parametrize(
    ("id", "part", "row"),
    [
        ("shorter-ranges/dg-180-nf1", f"{DG1}: range (km)", f"{DG1}: range (km)"),
        ("ghosts/after-turn", "after a turn, range (km)", "Ghosts: after a turn, range (km)"),
    ],
)
def test_a_row_is_named_by_its_case_or_its_route(id, part, row):
    assert (format_part_name(make_claim(id)), format_row_name(make_claim(id))) == (part, row)


def test_only_verdicts_that_change_are_in_the_table_of_variants():
    same = make_claim("fusion/mean")
    variants = {
        "unchanged": [make_claim("peak-speed", "fitted"), same],
        "target.speed_mps=9": [
            make_claim("peak-speed", "underdetermined", computed=math.nan),
            same,
        ],
    }
    varied = build_report_page(variants=variants)
    table = index_by_name(varied.tables)["variants"]
    assert table.as_text() == [
        ["row", "unchanged", "target speed (m/s) = 9"],
        ["The interceptor: range (km)", "agrees: 41.5", "underdetermined"],
    ]
    assert (table.rows[0]["claim"], table.brief) == ("peak-speed", False)
    assert table.caption == (
        "Verdicts that change with an assumed parameter, with the computed value. Each column is a "
        "much smaller study than the ledger, so compare it with the unchanged column."
    )
    assert varied.summary[-2] == (
        "In small studies with an assumed parameter changed, the verdicts of 1 of the 2 rows "
        "change."
    )


def test_each_claim_has_a_section_with_its_rows_notes_and_figures():
    full_page = build_report_page(other_fits={"a.b=2": []})
    sections = {section.id: section for section in full_page.sections}
    assert list(sections) == [
        *("terms", "claim-pn-30-nf2-max", "claim-pn-30-nf4-max", "claim-pn-area", "table-one"),
        *("claim-table1-nf1", "generations", "claim-fusion", "error-bars"),
    ]
    first = sections["claim-pn-30-nf2-max"]
    assert first.heading.startswith("PN, 30°, noise factor 2: tuning takes the maximum range")
    assert (first.paragraphs, first.verdict) == ([], "partly")
    assert first.charts == ["figure-07", "figure-08"]
    assert first.table.columns == ["quantity", "source_says", "computed", "verdict"]
    assert first.table.as_text()[2] == ["range (km)", "41", "41.5 (41.0 to 43.0)", "reproduced"]
    assert first.notes == ["Range (km). so under a b = 2."]
    assert sections["claim-pn-30-nf4-max"].notes == ["On all."]
    assert sections["claim-table1-nf1"].paragraphs == [describe_table_one_scan(1)]
    grid, minima = sections["claim-pn-area"].paragraphs
    assert grid.startswith("These are untuned ranges. Areas are on headings 30° apart, mirrored")
    assert minima.startswith("From noise factor 0 to 4, 64% of the area lost")  # 81π / 2 of 200.
    assert (
        sections["claim-fusion"].heading
        == f"The lesson. Fusion: {CLAIM_DESCRIPTIONS['fusion'].says}"
    )
    assert sections["table-one"].tables == ["table1", "table1-found"]
    terms = " ".join(sections["terms"].paragraphs)
    assert "kill radius of 5 m. " in terms and "Each case has 8 searches, " in terms
    assert sections["error-bars"][:3] == (
        "Beyond the lesson: is the filter consistent?",
        [f"Dogleg, wide prior: the EKF {make_monte_carlo().ekf.conclusion}"],
        ["lesson-dogleg-error-bars-plot"],
    )
    assert {name for s in full_page.sections for name in s.charts} <= index_by_name(
        full_page.charts
    ).keys()


def test_best_generation_is_compared_with_the_paper():
    actual = make_case("pn-30-nf4", 40, best_generations=[9, 3, 28, 4])
    sections = build_report_page(paper=make_paper_evidence(**{"pn-30-nf4": actual})).sections
    assert next(section for section in sections if section.id == "generations")[:3] == (
        "The generation of the best individual",
        [
            "PN, 30°, noise factor 4: the paper's best individual is in generation 17. Our 4 "
            "searches first found theirs in generations 3 to 28 of 30, with a median of 6.5.",
            "DG, head-on, noise factor 2: the paper's best individual is in generation 16.",
            "The paper states no population or mutation rate, so this gets no verdict.",
        ],
        ["figure-12", "figure-18"],
    )


def test_table_one_has_median_products_and_simulated_factor_sets():
    as_printed, actual, simulated = table_one.build_tables(make_paper_evidence())
    assert as_printed.as_text()[::2] == [
        ["factor", *(f"NF {n}, {half} half" for n in (1, 2) for half in ("first", "second"))],
        ["LOS rate", "1.1355", "0.81", "1.161", "0.968"],
    ]
    assert actual.caption == (
        "The factors that our 3 searches find: their median, with the minimum and "
        "the maximum in parentheses."
    )
    assert [to_rounded_lists(dict(row["NF 2, first half"]).values()) for row in actual.rows] == [
        [0.9, 0.8, 1.2],
        [1.1, 1, 1.2],
        [0.96, 0.9, 1.32],
    ]
    assert (simulated.name, simulated.brief, len(simulated.rows)) == ("table1-flown", False, 8)
    assert simulated.caption == (
        "Table I's factors and the searches' factors against untuned, on independent noise, at "
        "the range of the searches only. Gains have paired 95% confidence intervals."
    )
    assert as_printed.caption == (
        "Table I as printed: DG's factors, head-on, in each half of the range. NF is the noise "
        "factor. The last row is derived."
    )
    assert simulated.rows[0]["case"] == "dg-180-nf1"
    assert simulated.as_text()[:3] == [
        ["setting", "range (km)", "factors", "untuned (m)", "tuned (m)", "gain (m)"],
        [DG1, "43", "printed", "8", "9", "-1 (-2 to 0)"],
        [DG1, "43", "search 0", "8", "3", "5 (4 to 6)"],
    ]


@pytest.mark.parametrize(
    ("simulated", "text"),
    [
        (
            make_scans([0] * 6, (10, 80), 90),
            "lower the mean miss at none, and clearly raise it at none.",
        ),
        (make_scans([0] * 6, (10, 80), 90, open_ended=True), "since runs were cut off or failed."),
        (make_scans([math.nan] * 6, (10, 80), 90), "since runs were cut off or failed."),
    ],
)
def test_table_one_description_claims_only_what_the_scans_support(simulated, text):
    evidence = make_paper_evidence(
        **{"dg-180-nf1": make_case("dg-180-nf1", 50, printed_scans=simulated)}
    )
    assert table_one.describe_published_factors(evidence)["table1-nf1"].endswith(text)


def test_range_table_pairs_published_and_computed_ranges():
    tables = index_by_name(build_report_page().tables)
    ranges, searches = tables["range-table"], tables["searches"]
    assert ranges.caption == (
        "Effective ranges: medians and the mean paired gain, with 95% confidence intervals over "
        "the scans."
    )
    assert ranges.columns == [
        *("setting", "factors", "range", "printed_untuned_km", "untuned_km", "printed_tuned_km"),
        *("tuned_km", "gain_km", "scans_with_no_range"),
    ]
    assert [row[:7] for row in ranges.as_text()[5:10]] == [
        [DG1, "our winners", "minimum", "41", "10", "7", "1"],
        [DG1, "our winners", "maximum", "105", "80", "108", "105"],
        [DG1, "Table I", "minimum", "41", "10", "7", "10"],
        [DG1, "Table I", "maximum", "105", "80", "108", "40"],
        ["DG, head-on, noise factor 2", "our winners", "minimum", "-", "10", "-", "1"],
    ]
    assert ranges.as_columns()["gain_km"][4:8] == [9, 25, 0, -40]
    assert ranges.rows[4]["scans_with_no_range"] == "0 of 6 untuned, 0 of 6 tuned"
    row = searches.rows[7]
    assert [row[key] for key in ("case", "setting", "repeat")] == ["dg-180-nf1", DG1, 1]
    assert (row["gain_m"], row["los_rate_first"]) == (make_interval(5, 4, 6), 1.1)
    assert (ranges.rows[4]["case"], "case" in searches.columns) == ("dg-180-nf1", False)
    assert (ranges.brief, searches.brief, searches.caption) == (
        False,
        False,
        "Each search's best factors.",
    )
    only = make_paper_evidence(**{"dg-180-nf1": make_case("dg-180-nf1", 50, scans=None)})
    assert (
        index_by_name(build_report_page(paper=only).tables)["range-table"].rows[4]["factors"]
        == "Table I"
    )


def test_each_figure_has_the_papers_number_for_its_case_and_its_ranges():
    charts = build_report_page(lesson=None).charts
    pn2, pn4, dg2 = "PN, 30°, noise factor 2", "PN, 30°, noise factor 4", f"{DG1[:-1]}2"
    subjects = ["PN", pn2, pn2, f"{pn2}, first search", pn4, pn4, *[f"{pn4}, first search"] * 2]
    subjects += ["DG", DG1, DG1, dg2, dg2, f"{dg2}, first search"]
    assert [(chart.name, chart.caption.split(". ")[0]) for chart in charts] == [
        (f"figure-{number:02}", f"Figure {number}, {subject}")
        for number, subject in enumerate(subjects, start=5)
    ]
    figures = dict(enumerate(map(get_chart_data, charts), start=5))
    assert [sorted(set(figures[n]["range_km"])) for n in (6, 7, 14, 15)] == [
        [1, 10],
        [30, 40],
        [80, 105],
        [1, 10, 30, 40],
    ]
    assert figures[5]["noise_factor"][::3] == [0, 1, 4]
    assert (figures[11]["range_km"][0], figures[11]["los_rate"]) == (42, [1.2, 1.2, 0.9, 0.9])
    assert draw_figure(charts[-1]).axes[0].get_zlabel() == "mean miss (m)"


def test_miss_figure_marks_published_limits_and_visible_crossings():
    charts = index_by_name(build_report_page().charts)
    far, near = charts["figure-14"], charts["figure-15"]
    assert get_chart_data(far) == {
        "filter": ["untuned", "untuned", "tuned", "tuned", "Table I", "Table I"],
        "range_km": [80, 105] * 3,
        "mean_miss_m": [4, 20, 3, 3, 7, 19.5],
        "low_miss_m": [3.5, 19.5, 2.5, 2.5, 6.5, 19],
        "high_miss_m": [4.5, 20.5, 3.5, 3.5, 7.5, 20],
    }
    shading = (
        "Lines are means of 6 scans, and shading runs from the lowest to the highest. Each uses a "
        "different search's tuned factors."
    )
    assert f"{shading} A line is broken" in far.caption
    assert f"{shading} Ranges up to 10 km have more runs. " in near.caption
    assert far.caption.endswith(
        " Each × is the scans' mean crossing, simulated on a grid ten times finer."
    )
    (axes,) = draw_figure(far).axes
    assert get_lines(axes)[3:] == [
        ("kill radius, 5 m", [0, 1], [5, 5]),
        ("published limit, untuned: 105 km", [105], [5]),
        ("published limit, tuned: 108 km", [108], [5]),
        ("crossing, untuned: 90.50 km", [90.5], [5]),
        ("crossing, tuned: 110.00 km", [110], [5]),
    ]
    primary = [get_color(find_line(axes, name)) for name in ("untuned", "tuned")]
    assert [get_color(line) for line in axes.lines[4:]] == primary * 2
    assert axes.lines[-1].get_marker() == "x"
    assert get_legend_texts(draw_figure(near))[4:] == [
        "published limit, untuned: 41 km",
        "published limit, tuned: 7 km",
        "crossing, Table I: 60.00 km",
    ]


def test_each_claim_cites_the_figures_of_its_case_and_range_limit():
    charts = index_by_name(build_report_page().charts)

    def build_expected_caption(case, ends):
        return [
            name
            for name, chart in charts.items()
            if f"{CASE_LABELS[case]}. Mean miss" in chart.caption
            and ("min" if 1 in get_chart_data(chart)["range_km"] else "max") in ends
        ]

    factors = {"pn-30-nf2-max": ["figure-08"], "pn-30-nf4-max": ["figure-11"]}
    expected = {"pn-area": ["figure-05"], "dg-area": ["figure-13"]}
    for case, statement in published_values.CASES.items():
        if statement.table1:
            expected[statement.table1_id] = build_expected_caption(case, ["min", "max"])
        for end in ("min", "max") if statement.max_km else ():
            id = f"{case}-{end}"
            expected[id] = build_expected_caption(case, [end]) + factors.get(id, [])
            before, after = getattr(statement, f"{end}_km")
            text = f"from {before} to {after} km" if before != after else f"stays at {after} km"
            assert (
                text in CLAIM_DESCRIPTIONS[id].says
                and f"the {end}imum range" in CLAIM_DESCRIPTIONS[id].says
            )
            assert CLAIM_DESCRIPTIONS[id].subject == CASE_LABELS[case]
    expected["dg-180-nf2"] = expected["table1-nf2"]
    assert {id: list(CLAIM_DESCRIPTIONS[id].figures) for id in expected} == expected
