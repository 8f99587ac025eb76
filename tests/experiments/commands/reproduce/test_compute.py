"""A small end-to-end reproduction, and the parameter fit."""

import json
import re
import runpy
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from engagement.model.parameters import Engagement
from engagement.ranges.scan import find_first_range_past_maximum
from experiments.commands.reproduce import paper_evidence, published_values
from experiments.commands.reproduce.lesson_evidence import evaluate_lesson_claims
from kftune import InputError, load_config, load_result, ranges, report, reproduce, sweep
from tests.support.helpers import ROOT, build_set_arguments
from tuner.runtime.parallel.workers import Workers

SMALL_SETTINGS = {
    "reproduce.searches": 2,
    "reproduce.scans": 2,
    "reproduce.area_scans": 2,
    "reproduce.variants": ["guidance.navigation_constant=2"],
    "reproduce.other_fits": [],
    "scan.step_km": 5,
    "ga.population": 4,
    "ga.generations": 2,
    "simulation.runs": 2,
    "validation.runs": 200,
}
TURN_GRID = {
    "route.legs.0.duration_s": [120],
    "route.legs.1.heading_deg": [30],
    "simulation.seed": [5],
}
CLAIM_IDS = (
    "peak-speed pn-30-nf2-max pn-30-nf2-min pn-30-nf4-max pn-30-nf4-min pn-area dg-180-nf1-max "
    "dg-180-nf1-min dg-180-nf2 dg-area table1-nf1 table1-nf2 shorter-ranges fusion one-bearing "
    "stationary ghosts dogleg"
)


@pytest.mark.slow
def test_unit_factors_give_no_gain(monkeypatch):
    monkeypatch.setattr(
        import_module("tuner.methods.genetic"),
        "decode_chromosomes",
        lambda rows, bits: np.full((len(rows), len(rows[0]) // bits), 0.5),
    )
    result = reproduce("ranges", SMALL_SETTINGS)
    tuning_claims = [
        c
        for c in result.claims
        if re.search("rise|fall", c.quantity) and not re.search("table1|miss-at", c.id)
    ]
    assert len(tuning_claims) == 13
    assert all(c.computed == 0 and c.verdict != "reproduced" for c in tuning_claims)
    assert not any(c.verdict == "reproduced" for c in result.claims if c.id.endswith("max/tuned"))


@pytest.mark.slow
def test_each_winner_is_paired_with_untuned_on_independent_noise():
    case = reproduce("ranges", SMALL_SETTINGS).paper.cases["pn-30-nf4"]
    config = load_config("pn-30-nf4", {"simulation.runs": 2, "scan.repeats": 2, "scan.step_km": 5})
    expected = ranges(config, factors=case.trials[0].factors)
    (untuned, tuned), (other, _) = np.array(case.scans.mean_miss_m)[..., 2:8].tolist()
    assert (untuned, tuned) == (expected.untuned.paired_miss_m[2:8], expected.paired_miss_m[2:8])
    assert not set(untuned) & set(other)
    assert case.scans.max_km[0] == [expected.untuned.max_km, expected.max_km]
    assert (case.first_search.final, case.first_search.method) == (None, "ga")
    assert (case.first_search.repeat, [trial.repeat for trial in case.trials]) == (0, [0, 1])
    assert np.abs(np.subtract(case.scans.crossing_km, case.scans.max_km) - 2.5).max() <= 2.5


@pytest.mark.slow
def test_table_one_is_printed_scanned_and_plotted(run, stub_rendering):
    status, out, _ = run(
        "reproduce", "table1", *build_set_arguments(SMALL_SETTINGS), "--out", "one"
    )
    lines = [" ".join(line.split()) for line in out.splitlines()]
    first = lines.index("target acceleration 1.2 0.929 0.8516 0.84")
    assert (status, lines[first + 1 : first + 5]) == (
        0,
        [
            "target lead angle 1.1 0.9806 1.084 1.2",
            "closing velocity 0.85 0.8 1.09 1.18",
            "LOS rate 1.1355 0.81 1.161 0.968",
            "closing velocity × LOS rate 0.9652 0.648 1.265 1.142",
        ],
    )
    assert "Of the paper's 2 claims that this part tests" in out
    result = load_result("one")
    case = result.paper.cases["dg-180-nf2"]
    config = load_config("dg-180-nf2", {"simulation.runs": 2, "scan.repeats": 2, "scan.step_km": 5})
    expected = ranges(config, factors="table1-nf2")
    untuned, tuned = np.array(case.printed_scans.mean_miss_m)[0, :, 2:20].tolist()
    assert (untuned, tuned) == (expected.untuned.paired_miss_m[2:20], expected.paired_miss_m[2:20])
    for number in (14, 15, 16, 17):
        assert set(result.frame(f"figure-{number}")["filter"]) == {"untuned", "tuned", "Table I"}
    best_costs = [min(generation.costs) for generation in case.first_search.generations]
    assert case.best_generations[0] == 1 + best_costs.index(min(best_costs))


@pytest.mark.slow
def test_small_reproduction_end_to_end(monkeypatch, run, stub_rendering):
    sizes = SMALL_SETTINGS | {"reproduce.other_fits": ["target.speed_mps=273.5"]}
    status, out, _ = run("reproduce", "all", *build_set_arguments(sizes), "--out", "all", "--json")
    claims, summary = (json.loads(out)[key] for key in ("claims", "summary"))
    assert (status, {entry["id"] for entry in summary}) == (0, set(CLAIM_IDS.split()))
    assert [entry["source"] for entry in summary] == ["paper"] * 13 + ["lesson"] * 5
    verdicts = {claim["id"]: claim["verdict"] for claim in claims}
    assert {verdicts[id] for id in published_values.FITTED_CLAIM_IDS} == {"fitted"}
    assert {
        id for id, v in verdicts.items() if v == "fitted" and "dogleg" not in id
    } == published_values.FITTED_CLAIM_IDS
    figure_names = {
        f"figure-{n:02}.{suffix}" for n in range(5, 19) for suffix in ("png", "pdf", "csv")
    }
    assert figure_names <= {path.name for path in Path("all/figures").iterdir()}
    tables = {
        f"{n}.{s}"
        for n in ("ledger", "table1", "range-table", "variants")
        for s in ("csv", "md", "tex")
    }
    assert tables <= {path.name for path in Path("all/tables").iterdir()}
    html = Path("all/report.html").read_text(encoding="utf-8")
    assert "Reproduction (modified)" in html
    assert html.count("<img") == html.count('src="data:image/png') > 20
    assert "guidance navigation constant = 2" in html
    assert "=273.5" not in html
    assert html.index("Zakaria") < html.index("Of the paper&#39;s 13 claims") < html.index("<table")
    assert "1.1355" in Path("all/tables/table1.md").read_text(encoding="utf-8")
    article = html[: html.index("<details")]
    assert "1.1355" in article
    links = re.findall(r'href="#(.*?)"', article)
    assert links[:18] == [f"claim-{entry['id']}" for entry in summary]
    assert all(html.count(f' id="{link}"') == 1 for link in links)
    stored = load_result("all")
    assert stored.paper.cases["pn-30-nf4"].search_range_km == 40
    assert list(stored.variants) == ["unchanged", "guidance.navigation_constant=2"]
    (other,) = stored.other_fits.values()
    assert [row.id for row in other] == list(verdicts)[: len(other)]
    assert [row.computed for row in other] != [row.computed for row in stored.claims[: len(other)]]

    monkeypatch.setattr("engagement.kernel.flights.advance", None)
    report("all", out="again")
    assert Path("again/report.html").read_text(encoding="utf-8") == html


@pytest.mark.slow
def test_nothing_is_fitted_once_the_model_changes():
    fit = {"reproduce.other_fits": ["target.speed_mps=273.5"]}
    changed = reproduce("ranges", SMALL_SETTINGS | fit | {"interceptor.mass_kg": 156})
    assert not changed.other_fits
    assert "interceptor.mass_kg" in changed.modified
    assert changed.claims[0].id == "peak-speed"
    assert changed.claims[0].verdict == "underdetermined"
    assert all(claim.verdict != "fitted" for claim in changed.claims)
    assert all(c.verdict != "fitted" for c in reproduce("lesson", {"route.speed_mps": 201}).claims)


def test_the_lesson_is_reproduced_but_its_dogleg_is_fitted():
    result = reproduce("lesson")
    assert not result.modified
    assert all(("fitted to them" in c.note) == ("dogleg" in c.id) for c in result.claims)
    rows = {c.id: c for c in result.claims}
    assert [(c.printed, c.in_words) for c in result.get_claim_rows("ghosts")] == [
        (None, "all"),
        (None, "only one"),
    ]
    # Two equal bearings add their information across the line of sight: 1/16 + 2 / (50 km · 1°)².
    across = (1 / 16 + 2 / (50 * np.radians(1)) ** 2) ** -0.5
    assert rows["one-bearing/second-across"].computed == pytest.approx(across, rel=0.01)
    assert rows["stationary/dead-ahead"].computed == pytest.approx(4)
    assert rows["stationary/across"].computed < 1
    legs = result.lesson.stationary
    swapped = dict(zip(legs, reversed(legs.values()), strict=True))
    swapped_claims = evaluate_lesson_claims(
        result.lesson.model_copy(update={"stationary": swapped})
    )
    assert {c.verdict for c in swapped_claims if c.claim == "stationary"} == {"not reproduced"}
    assert "143 s inside" in repr(result.lesson.tracks["dogleg"])
    assert all(c.verdict == ("fitted" if "dogleg" in c.id else "reproduced") for c in result.claims)


def test_lesson_evidence_uses_the_slides_examples_and_the_configured_seed():
    evidence = reproduce("lesson", {"simulation.seed": 5}).lesson
    assert evidence.estimates == {
        "prior": (52, 6),
        "cross-fix": (46, 3),
        "fused": pytest.approx((47.2, 7.2**0.5)),
    }
    assert {route: track.config.simulation.seed for route, track in evidence.tracks.items()} == {
        f"{route}{prior}": 5 for route in ("straight", "dogleg") for prior in ("", ", wide prior")
    }
    assert evidence.prior == ([30, 40], [[16, 0], [0, 16]])
    wide = evidence.tracks["straight, wide prior"].config
    assert (wide.tracker.position_sigma_km, wide.simulation.runs) == (10, 500)
    assert len(wide.route.legs) == 1
    cell = next(c for c in evidence.trade if list(c.settings.values()) == [120, 30])
    assert cell.results == sweep("track", load_config("lesson-dogleg"), TURN_GRID).cells[0].results


@pytest.mark.parametrize(
    ("part", "overrides", "cause"),
    [
        ("table1", {"sensor.noise_factor": 1}, r"sensor\.noise_factor is fixed"),
        ("table1", {"reproduce.other_fits": ["guidance.law=dg"]}, r"guidance\.law is fixed"),
        ("table1", {"reproduce.other_fits": ["simulation.runs=999999"]}, "runs"),
        ("table1", {"simulation.runs": 999_999, "reproduce.other_fits": []}, "runs"),
        ("table2", {}, "one of table1, ranges, figures, lesson, all, not table2"),
    ],
)
def test_invalid_reproduce_arguments_are_rejected(part, overrides, cause):
    with pytest.raises(InputError, match=cause):
        reproduce(part, overrides)


@pytest.mark.slow
def test_the_defaults_solve_the_fitting_scripts_equations():
    script = runpy.run_path(str(ROOT / "scripts" / "fit_parameters.py"))
    with Workers(None) as workers:
        speed, *edges = script["compute_residuals"](Engagement(), workers)
    assert np.abs([speed, *edges]).max() < 0.004  # The defaults are rounded to three figures.
    labelled = {
        f"{name}.{key}"
        for name, section in Engagement()
        for key, field in type(section).model_fields.items()
        if (field.json_schema_extra or {}).get("label") == "fitted"
    }
    assert labelled == script["INITIAL_VALUES"].keys()


def test_the_presets_are_the_defaults_at_the_papers_cases():
    for name in published_values.CASES:
        config = load_config(name)
        assert paper_evidence.build_case_config(type(config)(), name) == config
    config = load_config("dg-180-nf2")
    assert config.scenario.range_km == find_first_range_past_maximum(config)
