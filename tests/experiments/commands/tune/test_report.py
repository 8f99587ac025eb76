"""The tables and sentences of the `tune` report, and the comparison of tuned designs."""

import math

import numpy as np
import pytest
from scipy.stats import t

from experiments.commands.result import Provenance
from experiments.commands.tune import design_comparison, repeat_tables, validation_text
from experiments.commands.tune_lesson.result import LessonResult
from kftune import Choice, Covariance, Parameter
from tests.support.figure_inspection import (
    get_axis_labels,
    index_by_name,
    make_interval,
    to_rounded_lists,
)
from tests.support.synthetic_results import (
    make_comparison,
    make_search,
    make_track_result,
    make_trial,
    make_tune_result,
)
from tuner.methods.history import SelectionRound
from tuner.space.search_space import SearchSpace
from tuner.statistics.held_out_gain import estimate_recording_gain
from tuner.statistics.paired_comparison import MeasureChange
from tuner.study.result import HoldOut

GAIN = "Gain on 1,200 runs independent of the search, with its paired 95% confidence interval: "
LAST_THIRD = [HoldOut(parameters={"x": 0.3}, recordings=[], steps=(2400, 3600), simulations=9)]
FOLDS = {
    "recordings": {"validation": list(range(6))},
    "hold_outs": [
        HoldOut(parameters={"x": 0.2}, recordings=[0, 2, 4], steps=None, simulations=9),
        HoldOut(parameters={"x": 0.3}, recordings=[1, 3, 5], steps=None, simulations=9),
    ],
}
FOLD_SENTENCE = (
    "The recordings were split into 2 folds, and each was scored with values tuned on the other "
    "folds only. The estimates were then fitted on all of them."
)
UNCHANGED = {"parameters": {"x": 0.5}, "searches": [make_search([0.5])]}


def get_table(result, name):
    return index_by_name(result.page().tables)[name]


def compute_expected_margin(samples):
    """Student's, and a few more runs like the farthest."""
    n, farthest = len(samples), np.abs(samples - np.mean(samples)).max()
    return t.ppf(0.975, n - 1) * np.std(samples, ddof=1) / n**0.5 + (2 + 20 / n) * farthest / n


def test_a_plain_page_has_the_gain_and_both_tables():
    page = make_tune_result().page()
    assert page.title == "Search: bowl"
    assert page.summary[:2] == [
        f"{GAIN}4 (3 to 5), or 40% of the baseline's 10.",
        "Tuning lowers the mean cost.",
    ]
    parameters, validation = page.tables
    assert parameters[:2] == ("parameters", "The tuned parameters.")
    assert parameters.brief is True
    assert parameters.rows == [
        {"parameter": "x", "baseline": 0.5, "tuned": 0.25, "low": 0, "high": 1, "scale": "linear"}
    ]
    assert validation[:3] == (
        "validation",
        "Means on 1,200 runs independent of the search. A change is tuned minus "
        "baseline, with its paired 95% confidence interval.",
        [{"quantity": "cost", "baseline": 10, "tuned": 6, "change": make_interval(-4, -5, -3)}],
    )
    assert not any(word in " ".join(page.summary) for word in ("repeat", "resumed", "finite"))


def test_a_score_that_rises_is_a_gain_and_a_positive_change():
    result = make_tune_result(make_comparison(8, 10, (1, 3), maximize=True), cost="accuracy")
    assert result.page().summary[:2] == [
        f"{GAIN}2 (1 to 3), or 25% of the baseline's 8.",
        "Tuning raises the mean score.",
    ]
    assert get_table(result, "validation").rows == [
        {"quantity": "accuracy", "baseline": 8, "tuned": 10, "change": make_interval(2, 1, 3)}
    ]
    assert "accuracy" in get_axis_labels(result.plot().axes[0])[1]


@pytest.mark.parametrize(
    ("result", "sentences"),
    [
        (
            make_tune_result(make_comparison(10, 14, (-5, -3))),
            [
                f"{GAIN}-4 (-5 to -3), or -40% of the baseline's 10.",
                "Tuning makes the mean cost worse.",
            ],
        ),
        (
            make_tune_result(make_comparison(10, 9, (-1, 3))),
            [
                f"{GAIN}1 (-1 to 3).",
                "The interval contains zero, so these runs show no gain from tuning.",
            ],
        ),
        (
            make_tune_result(make_comparison(ci=None, runs=1), noiseless=True),
            [
                "The function is deterministic, so each candidate was evaluated once, and the "
                "gain of 4, or 40% of the baseline's 10, has no interval. It holds only for the "
                "data inside the function."
            ],
        ),
        (
            make_tune_result(make_comparison(ci=None, runs=4)),
            [
                "Too few runs for an interval: the gain of 4 on these 4 cannot be claimed for "
                "others. An interval needs 5."
            ],
        ),
        (
            make_tune_result(make_comparison(ci=None, runs=5)),
            [
                "Every run gave the same cost, so the gain of 4, or 40% of the baseline's 10, has "
                "no interval."
            ],
        ),
        (
            make_tune_result(make_comparison(ci=None, tuned_not_finite=7)),
            ["The baseline fails on 0 of 1,200 runs, and the tuned values on 7."],
        ),
        (
            make_tune_result(make_comparison(ci=None, runs=6, baseline_not_finite=2), **FOLDS),
            ["The baseline fails on 2 of 6 recordings, and the tuned values on 0.", FOLD_SENTENCE],
        ),
        (
            make_tune_result(make_comparison(runs=0), recordings={"validation": []}),
            [
                "One recording leaves no validation data, so no gain can be claimed. Provide "
                "more, or return a cost for each step, so that the end of this one can be held out."
            ],
        ),
        (make_tune_result(make_comparison(10, 10, (0, 0)), **UNCHANGED), []),
        (
            make_tune_result(
                make_comparison(set_aside=3),
                trials=[make_trial(set_aside=1000), make_trial(set_aside=2)],
            ),
            [
                f"{GAIN}4 (3 to 5), or 40% of the baseline's 10.",
                "Tuning lowers the mean cost.",
                "Runs that failed for every evaluated candidate were excluded: 1,002 of the "
                "search's, and 3 of validation's.",
            ],
        ),
    ],
)
def test_validation_sentences_match_the_comparison(result, sentences):
    assert validation_text.describe_validation(result) == sentences


@pytest.mark.parametrize(
    ("validation", "clause"),
    [
        (make_comparison(10, 1e-5, (9, 11)), ", or over 99.9% of the baseline's 10"),
        (make_comparison(10, 0.02, (9, 11)), ", or 99.8% of the baseline's 10"),
        (make_comparison(10, 0, (9, 11)), ", or 100% of the baseline's 10"),
        (make_comparison(10, 20, (9, 11), maximize=True), ", or 100% of the baseline's 10"),
        (make_comparison(10, 9.5, (0.25, 0.75)), ", or 5% of the baseline's 10"),
        (make_comparison(10, 6, (0, 8)), ""),
        (make_comparison(10, 14, (-8, 0)), ""),
        (make_comparison(-2, -6), ""),
    ],
)
def test_gain_percentage_is_stated_only_if_defined_and_significant(validation, clause):
    assert validation_text.format_gain_percent(validation) == clause


@pytest.mark.parametrize(
    ("result", "data_description", "method_sentence", "held_out"),
    [
        (
            make_tune_result(make_comparison(in_time=True), hold_outs=LAST_THIRD, noiseless=True),
            "the last 1,200 steps",
            "Those steps were held out: their values were tuned on the first two thirds "
            "only. The interval allows for autocorrelation. The estimates were then fitted on all "
            "the data.",
            {"without steps 2400 to 3599": 0.3},
        ),
        (
            make_tune_result(make_comparison(runs=6), **FOLDS, **UNCHANGED),
            "all 6 recordings",
            FOLD_SENTENCE,
            {"without fold 1": 0.2, "without fold 2": 0.3},
        ),
        (
            make_tune_result(make_comparison(in_time=True), **FOLDS),
            "the 1,200 steps of these 6 recordings",
            f"{FOLD_SENTENCE} They are too few to estimate the variation between recordings.",
            {"without fold 1": 0.2, "without fold 2": 0.3},
        ),
    ],
)
def test_hold_out_reports_its_data_and_tuned_values(
    result, data_description, method_sentence, held_out
):
    gain, _, last = validation_text.describe_validation(result)
    assert gain.startswith(f"Gain on {data_description}, with")
    assert last == method_sentence
    assert get_table(result, "validation").caption.startswith(f"Means on {data_description}. ")
    caption = "The validated values, each tuned without the data that it is scored on."
    if result.recordings:
        caption += " Fold 1: recordings 0, 2, 4. Fold 2: recordings 1, 3, 5."
    assert get_table(result, "hold-outs")[1:4] == (caption, [{"parameter": "x", **held_out}], False)


def test_each_measure_states_its_run_count():
    measures = {
        "lag": MeasureChange(baseline=1, tuned=3, change=make_interval(2, 1, 3), runs=1200),
        "nees": MeasureChange(baseline=9, tuned=4, change=make_interval(-5, -6, -4), runs=1100),
    }
    full_table = get_table(
        make_tune_result(make_comparison(measures=measures, in_time=True)), "validation"
    )
    assert full_table.as_text()[2:] == [
        ["lag", "1", "3", "2 (1 to 3)"],
        ["nees (finite on 1,100)", "9", "4", "-5 (-6 to -4)"],
    ]
    assert full_table.caption.endswith("95% confidence interval.")
    aggregate_measures = {"peak": MeasureChange(baseline=2, tuned=1)}
    by_step = get_table(
        make_tune_result(make_comparison(measures=aggregate_measures, in_time=True)), "validation"
    )
    assert by_step.as_text()[2] == ["peak", "2", "1", "-"]
    assert by_step.caption == (
        f"{full_table.caption} A measure with no interval is not per step, and covers the whole "
        "series."
    )
    assert (
        get_table(
            make_tune_result(make_comparison(measures=aggregate_measures)), "validation"
        ).caption
        == full_table.caption
    )


def test_no_table_claims_a_validation_that_was_not_made():
    noiseless = get_table(make_tune_result(noiseless=True), "validation")
    assert noiseless.caption == "Baseline and tuned values, on the data inside the function."
    assert noiseless.as_text()[1][:3] == ["cost", "10", "6"]
    assert "validation" not in index_by_name(
        make_tune_result(make_comparison(runs=0)).page().tables
    )


def test_every_kind_of_parameter_has_its_baseline_beside_its_tuned_value():
    ranges = {
        "q": Parameter(0.1, 10, baseline=1, log=True),
        "age": Parameter(1, 9, baseline=3, integer=True),
        "dt": Parameter(4, 4, baseline=4),
        "order": Choice([1, 2], baseline=1),
        "R": Covariance([1, 4]),
    }
    values = {"q": 2.0, "age": 7, "dt": 4.0, "order": 2, "R": np.diag([3.0, 5.0])}
    searches = [make_search(SearchSpace(ranges).baseline.tolist())]
    result = make_tune_result(ranges=ranges, parameters=values, searches=searches)
    assert get_table(result, "parameters").as_text() == [
        ["parameter", "baseline", "tuned", "low", "high", "scale", "options"],
        ["q", "1", "2", "0.1", "10", "log", "-"],
        ["age", "3", "7", "1", "9", "integer, linear", "-"],
        ["dt", "4", "4", "4", "4", "fixed", "-"],
        ["order", "1", "2", "-", "-", "choice", "1, 2"],
        ["R[0,0]", "1", "3", "-", "-", "covariance, blocks", "-"],
        ["R[1,1]", "4", "5", "-", "-", "covariance, blocks", "-"],
    ]
    assert get_table(result, "parameters").rows[3]["tuned"] == "2"


def test_kept_baseline_is_reported():
    template = "No candidate improved on the baseline{}, so its values are returned."
    assert make_tune_result(**UNCHANGED).page().summary[0] == template.format("")
    final = SelectionRound(genes=[[0.5]], costs=[2], simulations=1, steps=0, not_finite=0)
    assert make_tune_result(searches=[make_search([0.5], final=final)]).page().summary[
        0
    ] == template.format(" in the final selection")
    assert (
        template.format("")
        not in make_tune_result(make_comparison(cut_off=1), **UNCHANGED).page().summary
    )


@pytest.mark.parametrize(
    ("data", "selection_data"), [({}, "separate selection runs"), (FOLDS, "all the data")]
)
def test_page_reports_failures_resumption_and_the_selected_repeat(data, selection_data):
    result = make_tune_result(
        trials=[make_trial(not_finite=1000), make_trial(repeat=1, not_finite=5)],
        searches=[make_search([0.1]), make_search([0.25], repeat=1)],
        winner=1,
        resumed_from_generation=7,
        **data,
    )
    assert result.page().summary[-3:] == [
        "1,005 runs of the search had a non-finite cost, and counted against their candidates.",
        "The search resumed from generation 7.",
        f"The best candidate is from repeat 1, selected on {selection_data}.",
    ]
    assert {"methods", "searches"} <= index_by_name(result.page().tables).keys()
    assert len(result.page().charts) == 1 + len(make_tune_result().page().charts)


def make_repeat_trials(method, gains, **fields):
    """Each validation has a margin of 2."""
    return [
        make_trial(
            make_comparison(10, 10 - gain, (gain - 2, gain + 2)), method=method, repeat=k, **fields
        )
        for k, gain in enumerate(gains)
    ]


@pytest.mark.parametrize(("unit", "suffix", "x"), [("", "", "parameters.x"), ("m", "_m", "x")])
def test_control_shortfall_is_the_paired_difference_of_gains(unit, suffix, x):
    main_gains, control = np.array([4, 5, 6, 7, 8]), np.array([1, 3, 2, 5, 4])
    trials = make_repeat_trials("ga", main_gains, label="GA") + make_repeat_trials(
        "random", control, simulations=90
    )
    methods, searches = repeat_tables.build_tables(trials, unit)
    assert methods[:2] == (
        "methods",
        "Means over 5 repeats on validation runs. From 5 repeats, they have 95% confidence "
        "intervals.",
    )

    def compute_expected_interval(gains):
        half = math.hypot(compute_expected_margin(gains), 2)
        return to_rounded_lists([gains.mean(), gains.mean() - half, gains.mean() + half])

    columns = {name: to_rounded_lists(cells) for name, cells in methods.as_columns().items()}
    gain, shortfall = (
        np.transpose([columns.pop(f"{end}{name}{suffix}") for end in ("", "low_", "high_")])
        for name in ("gain", "behind_ga")
    )
    assert gain.tolist() == [
        compute_expected_interval(main_gains),
        compute_expected_interval(control),
    ]
    assert shortfall.tolist() == [[None] * 3, compute_expected_interval(main_gains - control)]
    assert columns == {
        "method": ["GA", "random"],
        "simulations": [100, 90],
        "final_simulations": [20, 20],
        f"tuned_mean{suffix}": [4, 7],
    }
    assert searches.caption == "Each search's best candidate, on the same validation runs."
    assert (searches.name, searches.brief, len(searches.rows)) == ("searches", False, 10)
    assert searches.rows[6] == {
        "method": "random",
        "repeat": 1,
        "simulations": 90,
        "final_simulations": 20,
        "search_cost": 2,
        f"tuned_mean{suffix}": 7,
        f"gain{suffix}": make_interval(3, 1, 5),
        x: 0.25,
    }


def test_no_search_has_a_mean_over_runs_that_were_cut_off():
    trials = [
        make_trial(make_comparison(gain=math.nan, ci=None, cut_off=3)),
        make_trial(method="random"),
    ]
    for actual in repeat_tables.build_tables(trials, ""):
        assert to_rounded_lists(actual.as_columns()["tuned_mean"]) == [None, 6]


WORSE = np.array([10.0, 14, 11, 18, 12, 16, 13, 10])
BETTER = WORSE - [2, 3, 2, 3, 2, 3, 2, 3]
CAVEAT = "This assumes that their costs are comparable. Each gain below is over its own baseline."


def make_design(costs, seed=0, identity=None, validation=None, **fields):
    finite = np.mean(costs, where=np.isfinite(costs))
    return make_tune_result(
        make_comparison(99, finite, **{"runs": len(costs)} | (validation or {})),
        **{"validation_costs": list(costs)} | fields,
        record=Provenance(seed=seed, identity=identity or {}),
    )


def compute_lead(first, second):
    (actual,) = design_comparison.compare_designs({"second": second, "first": first})
    assert (actual.first, actual.second) == ("first", "second")
    return to_rounded_lists(
        [actual.lead.value, actual.lead.high - actual.lead.value, actual.paired]
    )


def test_better_design_is_first_with_its_paired_lead():
    actual = design_comparison.compare_designs(
        {"old": make_design(WORSE), "track": make_track_result(), "new": make_design(BETTER)}
    )
    assert design_comparison.describe_comparisons(actual) == [
        "Tuned, new is better than old: 10.5 against 13, a lead of 2.5 (1.8 to 3.2) with its "
        "paired 95% confidence interval.",
        CAVEAT,
    ]
    (winners_table,) = design_comparison.build_comparison_tables(actual)
    assert winners_table[:2] == (
        "winners",
        "The tuned designs compared on validation data, with 95% confidence intervals.",
    )
    assert winners_table.as_text()[1] == ["new", "old", "10.5", "13", "2.5 (1.8 to 3.2)", "true"]
    assert (
        design_comparison.describe_comparisons([])
        == design_comparison.build_comparison_tables([])
        == []
    )


def test_a_lead_is_paired_only_where_the_runs_are_shared():
    paired = to_rounded_lists([2.5, compute_expected_margin(WORSE - BETTER), True])
    recording_gain = estimate_recording_gain(WORSE, BETTER)
    assert compute_lead(
        make_design(BETTER, 1, **FOLDS), make_design(WORSE, 2, **FOLDS)
    ) == to_rounded_lists([2.5, recording_gain.high - 2.5, True])
    assert compute_lead(make_design([*BETTER, math.inf]), make_design([*WORSE, 13])) == paired
    unpaired_margin = math.hypot(compute_expected_margin(BETTER), compute_expected_margin(WORSE))
    assert compute_lead(
        make_design(BETTER, 1), make_design([*WORSE, math.inf], 2)
    ) == to_rounded_lists([2.5, unpaired_margin, False])
    twice = np.tile(WORSE, 2)
    assert compute_lead(make_design(BETTER), make_design(twice)) == to_rounded_lists(
        [2.5, compute_expected_margin(BETTER) + compute_expected_margin(twice), False]
    )
    assert compute_lead(make_design(BETTER, validation_costs=[]), make_design(WORSE)) == [
        2.5,
        None,
        False,
    ]
    failed = make_design(WORSE, validation={"tuned_not_finite": 1})
    assert compute_lead(make_design(BETTER), failed) == [None, None, False]


def test_the_higher_score_wins_when_both_were_maximized():
    high, low = (
        make_design(scores, validation={"maximize": True}, validation_costs=list(-scores))
        for scores in (WORSE, BETTER)
    )
    assert compute_lead(high, low) == to_rounded_lists(
        [2.5, compute_expected_margin(WORSE - BETTER), True]
    )


def test_insignificant_lead_is_not_reported_as_better():
    actual = [
        design_comparison.DesignComparison("a", "b", 1.2345, 2.3456, make_interval(1, 0, 2), False),
        design_comparison.DesignComparison("a", "c", 1, 3, make_interval(2, None, None), False),
    ]
    assert design_comparison.describe_comparisons(actual)[:2] == [
        "Tuned, a and b do not differ significantly: 1.234 against 2.346, a lead of 1 (0 to 2) "
        "with its unpaired 95% confidence interval.",
        "Tuned, a and c have 1 against 3, with no interval.",
    ]


@pytest.mark.parametrize(
    "other",
    [
        {"identity": {"problem.data": "other"}},
        {"identity": {"cost.name": "other"}},
        {"validation": {"maximize": True}},
        {"validation": {"in_time": True}},
        {"validation": {"cut_off": 1}},
        {"validation": {"runs": 0}},
        {"kind": LessonResult, "config": {}},
    ],
)
def test_designs_with_different_costs_are_not_compared(other):
    assert (
        design_comparison.compare_designs(
            {"a": make_design(BETTER), "b": make_design(WORSE, **other)}
        )
        == []
    )


def test_over_four_designs_are_compared_with_the_first_only():
    def list_pairs(names):
        actual = design_comparison.compare_designs(
            {name: make_design(WORSE + k) for k, name in enumerate(names)}
        )
        return [pair.first + pair.second for pair in actual]

    assert list_pairs("abcd") == ["ab", "ac", "ad", "bc", "bd", "cd"]
    assert list_pairs("abcde") == ["ab", "ac", "ad", "ae"]


@pytest.mark.parametrize(
    ("in_time", "data", "unit_noun"),
    [(True, FOLDS, "step"), (False, FOLDS, "recording"), (False, {}, "run")],
)
def test_likelihood_gain_states_its_unit(in_time, data, unit_noun):
    gain, *_ = validation_text.describe_validation(
        make_tune_result(make_comparison(likelihood=True, in_time=in_time), **data)
    )
    assert gain.endswith(f": 4 (3 to 5) in log likelihood per {unit_noun}.")
